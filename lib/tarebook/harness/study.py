"""A spec's study: what it promised, what came of it, and how well that holds up."""

import inspect
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError
from tarebook.harness import holdout, robustness
from tarebook.harness.attribution import attribution
from tarebook.harness.baselines import at_volatility_of, fixed_mix
from tarebook.harness.chance import random_portfolios
from tarebook.harness.judge import judge
from tarebook.harness.plan import Plan
from tarebook.harness.run import Run
from tarebook.harness.sweep import Sweep, sweep
from tarebook.harness.walk_forward import WalkForward, walk
from tarebook.market.market import Market
from tarebook.text import counted, with_notes
from tarebook.verdict.verdict import BEATS, NO_EVIDENCE, Verdict
from tarebook.workspace.frozen import pins
from tarebook.workspace.spec import Spec
from tarebook.workspace.trials import current_ledger


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """`run` is the spec as written, on the days before any holdout.

    `held_out` is the verdict on the holdout as a dict, from this study or an earlier one that
    opened it. `baselines` has the NAV of each benchmark beyond equal weight.
    """

    name: str
    spec: Spec
    run: Run
    verdict: Verdict
    walk: WalkForward | None
    walk_verdict: Verdict | None
    holdout: np.datetime64 | None
    held_out: dict[str, Any] | None
    stamps: list[str]
    baselines: dict[str, pd.Series]
    rebalance_days: pd.Series
    random_portfolios: pd.DataFrame
    attribution: pd.DataFrame | None

    @property
    def checks(self) -> pd.DataFrame:
        """Each part of the pass mark: what was found, what was needed, and whether it was met."""
        mark, rows = self.spec.study.pass_mark, {}
        records = {"as written": self.verdict, "walking forward": self.walk_verdict}
        leads = {where: verdict.active_return for where, verdict in records.items() if verdict}
        for where, verdict in records.items():
            if verdict:
                met = verdict.label == BEATS and verdict.p_value <= mark.p_value
                found = f"{verdict.label}, p = {verdict.p_value:.3f}"
                rows[f"Verdict, {where}"] = (found, f"{BEATS}, p <= {mark.p_value:g}", met)
        if self.held_out:
            leads["in the holdout"] = self.held_out["active_return"]
        for where, lead in leads.items():
            needed = f"above {mark.active_return:.2%}"
            rows[f"Lead a year, {where}"] = (f"{lead:+.2%}", needed, lead > mark.active_return)
        return pd.DataFrame(rows.values(), list(rows), ["found", "needed", "met"])

    @property
    def passed(self) -> bool:
        return bool(self.checks.met.all())

    @property
    def label(self) -> str:
        """The verdict's label, except that `beats` needs the whole pass mark."""
        return (
            NO_EVIDENCE if self.verdict.label == BEATS and not self.passed else self.verdict.label
        )

    @property
    def answer(self) -> str:
        own, walked = self.verdict, self.walk_verdict
        leads = [f"{own.active_return:+.2%} a year as written (p = {own.p_value:.3f})"]
        if walked:
            leads.append(f"{walked.active_return:+.2%} walking forward (p = {walked.p_value:.3f})")
        if self.held_out:
            leads.append(f"{self.held_out['active_return']:+.2%} in the holdout")
        simulated = "SIMULATED data. " if own.simulated else ""
        stamped = " The report is stamped." if self.stamps else ""
        return (
            f"{simulated}{self.label.capitalize()}: {self.name} "
            f"{'meets' if self.passed else 'misses'} its pass mark, with "
            f"{counted(own.trials, 'trial')} counted. Its lead over equal weight after costs was "
            f"{', '.join(leads)}.{stamped}"
        )

    @cached_property
    def neighbours(self) -> pd.DataFrame | None:
        """The grid's variants within one step of the spec's own value of every parameter."""
        if self.walk is None:
            return None
        runs = self.walk.sweep
        steps = np.indices([len(x) for x in runs.grid.values.values()]).reshape(-1, len(runs.table))
        own = [_place(runs, name) for name in runs.grid.values]
        near = [abs(step - at) <= 1 for step, at in zip(steps, own, strict=True) if at is not None]
        return runs.table[np.all(near, axis=0)] if near else runs.table

    def to_dict(self) -> dict[str, Any]:
        return {
            "spec": self.name,
            "hypothesis": self.spec.hypothesis,
            "verdict": self.label,
            "passed": self.passed,
            "answer": self.answer,
            "data": repr(self.run.market),
            "snapshot": self.run.market.snapshot,
            "simulated": self.run.market.simulated,
            "stamps": self.stamps,
            "as_written": self.verdict.to_dict(),
            "walk_forward": self.walk_verdict and self.walk_verdict.to_dict(),
            "holdout": self.held_out,
        }

    def save(self, path: Path) -> None:
        """Pickle it for a report to show, with each rule reduced to its name."""
        names = {id(sleeve.rule): sleeve.name for sleeve in self.run.sleeves}
        _ = self.neighbours  # the one part that asks the rules anything

        class WithoutRules(pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if id(value) not in names:
                    return NotImplemented
                return SimpleNamespace, (), {"__name__": names[id(value)]}

        with path.open("wb") as file:
            WithoutRules(file).dump(self)

    def __repr__(self) -> str:
        return with_notes(self.answer, self.checks.to_string(), notes=self.stamps)


def run_study(
    plan: Plan,
    market: Market,
    *,
    benchmark: Market | None = None,
    factors: pd.DataFrame | None = None,
    open_holdout: bool = False,
    workers: Any = None,
) -> Study:
    """`benchmark` has the second benchmark's prices, where `market` does not."""
    name, spec, ledger = plan.file.name, plan.file.spec, current_ledger()
    terms, day = spec.study, holdout.first_hidden_day(spec.study.holdout)
    if not spec.hypothesis.strip():
        raise TarebookError(f'Before a study runs, write hypothesis = "..." in {plan.file.path}.')
    last = market.until(spec.end).dates[-1] if spec.end else market.dates[-1]
    day = day if day is not None and day <= last else None
    if open_holdout and day is None:
        raise TarebookError(
            f"{name} has no holdout to open before {last}. Set holdout = YYYY-MM-DD in its [study]."
        )
    stamps, earlier = [], None
    if ledger:
        pinned, promise = pins(plan).digest, _promise(spec)
        earlier = ledger.latest_study(pinned)
        number, promises = ledger.register(name, promise, pinned)
        moved = [key for key in promise if any(x.get(key) != promise[key] for x in promises)]
        stamps += [f"Its {key} has changed since an earlier study of {name}." for key in moved]

    run = plan.backtest(market)
    # What can fail on a user's file comes before the long work, and before the holdout is spent.
    baselines = _baselines(run, spec, benchmark or market)
    explained = None if factors is None else attribution(run, factors)
    walked = None
    if terms.grid:
        runs = sweep(
            plan.sleeves, market, terms.grid, holdout=day, workers=workers, **plan.keywords
        )
        walked = walk(runs, terms.train, terms.test, terms.gap, terms.anchored)
    days = robustness.by_rebalance_day(run, workers)
    chance = random_portfolios(run, terms.random_portfolios, workers)
    verdict, walk_verdict = judge(run), judge(walked) if walked else None

    held_out = earlier and earlier["holdout"]
    if open_holdout:
        held_out = judge(plan.backtest(market, start=day, open_holdout=True)).to_dict()
    if day is not None:
        stamps += holdout.stamps(run.market, day, opened=open_holdout)
    results = (verdict, walked, walk_verdict, day, held_out, stamps, baselines)
    study = Study(name, spec, run, *results, days, chance, explained)
    if ledger:
        ledger.conclude(number, study.to_dict())
    return study


def benchmark_weights(spec: Spec) -> dict[str, float]:
    named = spec.study.benchmark or {}
    return {named: 1.0} if isinstance(named, str) else named


def _promise(spec: Spec) -> dict[str, Any]:
    """What must be fixed before any result is seen."""
    terms = spec.study.model_dump(mode="json")
    return {
        "hypothesis": spec.hypothesis,
        "pass mark": terms["pass_mark"],
        "holdout": terms["holdout"],
        "walk-forward": [terms[key] for key in ("train", "test", "gap", "anchored")],
    }


def _baselines(run: Run, spec: Spec, prices: Market) -> dict[str, pd.Series]:
    navs = {}
    if weights := benchmark_weights(spec):
        parts = (f"{share:.0%} {name}".removeprefix("100% ") for name, share in weights.items())
        navs[" + ".join(parts)] = fixed_mix(run, prices, weights)
    if spec.study.match_volatility:
        for name, nav in {"equal weight": run.benchmark, **navs}.items():
            navs[f"{name} at the same volatility"] = at_volatility_of(run, nav)
    return navs


def _place(runs: Sweep, name: str) -> int | None:
    """Where the spec's own value of a parameter lies in the grid, or the nearest if none is it."""
    values = list(runs.grid.values[name].values())
    for sleeve in runs.grid.sleeves:
        declared = inspect.signature(sleeve.rule).parameters.get(name)
        own = sleeve.params.get(name, declared and declared.default)
        if own in values:
            return values.index(own)
        if all(isinstance(value, int | float) for value in (own, *values)):
            return int(np.abs(np.subtract(values, own)).argmin())
    return None
