"""Freeze a spec, once its rules are seen to decide alike in a fresh process."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tarebook.errors import RuleError, TarebookError
from tarebook.harness.backtest import prepare
from tarebook.harness.engine import first_decision
from tarebook.harness.plan import Plan
from tarebook.harness.study import earned
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve, Strategy
from tarebook.workspace import frozen
from tarebook.workspace.identity import digest
from tarebook.workspace.spec import SpecFile
from tarebook.workspace.trials import current_ledger

DAYS_COMPARED = 24
# Each orders sets of symbols differently, whichever order this process happens to have.
HASH_SEEDS = ("1", "2")


def freeze(plan: Plan, market: Market, today: date | None = None) -> frozen.Frozen:
    """Pin a plan with its verdict so far. A record of an earlier version is kept beside it."""
    path, old, pins = (
        frozen.frozen_path(plan.file),
        frozen.read_frozen(plan.file),
        frozen.pins(plan),
    )
    require_repeatable(plan, market, pins.rules)
    ledger = current_ledger()
    study = earned(ledger, plan, market) if ledger else None
    if study and study["simulated"] and not market.simulated:
        study = None  # made-up prices earn no verdict for real ones
    verdict: dict[str, Any] = {
        "verdict": study["verdict"] if study else frozen.NO_STUDY,
        "study": study,
    }
    if old and not frozen.changes(old.pins, pins):
        record = old.model_copy(update=verdict) if study else old
    else:
        if old:
            frozen.write_frozen(old, path.parent / "earlier" / f"{old.name}-{old.digest[:12]}.json")
        record = frozen.Frozen(
            name=plan.file.name,
            frozen_on=today or date.today(),
            data=repr(market),
            fingerprint=market.fingerprint,
            snapshot=market.snapshot,
            pins=pins,
            **verdict,
        )
    frozen.write_frozen(record, path)
    return record


def require_repeatable(plan: Plan, market: Market, code: dict[str, str]) -> None:
    """Ask the rules day after day, as a backtest does, then as a forward book does: afresh."""
    market.require_sound()
    sleeves, tape = prepare(plan.sleeves, market, {}, plan.keywords)
    first, _ = first_decision(Strategy(sleeves, tape.market), tape)
    rows = [first - 1, *(tape.scheduled[tape.scheduled > first] - 1).tolist()]
    here = [_decisions(sleeve, tape.market, rows) for sleeve in sleeves]
    sample = sorted({rows[int(at)] for at in np.linspace(0, len(rows) - 1, DAYS_COMPARED)})
    file = replace(plan.file, path=plan.file.path.resolve())
    job = pickle.dumps((file, [sleeve.symbols for sleeve in sleeves], tape.market, sample))
    for seed in HASH_SEEDS:
        answers = _in_fresh_process(job, seed)
        for spec, mine, (their_code, theirs) in zip(file.spec.sleeve, here, answers, strict=True):
            differing = [row for row in sample if mine[row] != theirs[row]]
            if differing or their_code not in code.items():
                what = "is built from values that differ"
                if differing:
                    what = f"decided differently on {tape.market.dates[differing[0]]}"
                raise RuleError(
                    f"{file.name} was not frozen: the rule {spec.rule} {what} in a fresh process. "
                    "Each forward day is one, so a rule must not keep state between calls, draw "
                    "unseeded random numbers, read the clock or depend on the order of a set."
                )


def _decisions(sleeve: Sleeve, market: Market, rows: list[int]) -> dict[int, str]:
    strategy = Strategy([replace(sleeve, share=1.0)], market)
    # A rule that reads its holdings is tried both in cash and invested.
    invested = np.full(len(market.symbols), 1 / len(market.symbols))
    return {row: digest(strategy.decide(row, invested if row % 2 else None)) for row in rows}  # type: ignore[arg-type]


def _in_fresh_process(job: bytes, seed: str) -> list[tuple]:
    with TemporaryDirectory() as folder:
        reply = Path(folder) / "reply"
        done = subprocess.run(
            [sys.executable, "-m", __name__, reply],
            input=job,
            capture_output=True,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuleError(f"Nothing was frozen, as the rules fail in a fresh process. {cause}")
        return pickle.loads(reply.read_bytes())


def _answer(file: SpecFile, symbols: list, market: Market, rows: list[int]) -> list[tuple]:
    """Each sleeve's code and decisions: newest first, and the rule loaded anew for each."""
    answers = []
    for spec, own in zip(file.spec.sleeve, symbols, strict=True):
        code, decisions = frozen.pinned_code(file, spec), dict[int, str]()
        for row in reversed(rows):
            decisions |= _decisions(Sleeve(file.rule(spec), 1.0, spec.params, own), market, [row])
        answers.append((code, decisions))
    return answers


if __name__ == "__main__":
    try:
        Path(sys.argv[1]).write_bytes(pickle.dumps(_answer(*pickle.load(sys.stdin.buffer))))
    except TarebookError as error:
        sys.exit(str(error))
