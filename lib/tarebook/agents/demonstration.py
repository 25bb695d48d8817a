"""A made-up world for the example notebooks: simulated prices, evidence and scripted replies."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, chdir
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tarebook.agents.analysis import Analysis
from tarebook.agents.evidence.archive import Archive, Record, end_of
from tarebook.agents.jobs import chosen_series, decision_days
from tarebook.calendar import get_calendar
from tarebook.data.load import load
from tarebook.market.market import Market
from tarebook.workspace.folders import Workspace
from tarebook.workspace.starter import init_workspace

MODEL = "local:scripted"
LABEL = (
    "SIMULATED prices, made-up evidence and SCRIPTED replies at a made-up price. "
    "This shows how the page works, and supports no claim about any model."
)
FIRST_DAY, FIRST_SCORE, CUTOFF, LAST_DAY = "2021-10-01", "2023-01-03", "2023-02-28", "2024-03-28"
USD_A_CALL = 0.002
HEADLINES = ("wins a large order", "warns of weak demand", "names a new auditor")
_until_exit = ExitStack()


def demonstration(symbols: int, first: str = FIRST_SCORE) -> tuple[Workspace, Market]:
    """Move this process to a temporary workspace, and analyse the made-up world weekly there."""
    workspace = init_workspace(Path(_until_exit.enter_context(TemporaryDirectory())))
    os.environ.pop("TAREBOOK_HOME", None)
    _until_exit.enter_context(chdir(workspace.root))
    (workspace.research / "llm.toml").write_text(f'[cutoffs]\n"{MODEL}" = {CUTOFF}\n')
    dates = get_calendar().between(FIRST_DAY, LAST_DAY)
    steps = np.random.default_rng(0).normal(0.0003, 0.015, (len(dates), symbols))
    names = [f"SIM{number:02}" for number in range(1, symbols + 1)]
    closes = pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), dates, names)
    market = load(closes, prices="total_return", simulated=True)
    days = decision_days(market, first, LAST_DAY, "week")
    series = chosen_series(workspace, MODEL, ["fusion", "debate"], "", masked=True)
    Analysis(workspace, market, _evidence(names, dates[::5].astype(str)), days, series).run(_script)
    return workspace, market


def _evidence(symbols: list[str], weeks: np.ndarray) -> Archive:
    dice = Random(0)
    records = []
    for day in weeks:
        at = end_of(day)
        records.append(Record("macro", "VIXCLS", at, "", "", day, value=dice.uniform(12, 28)))
        for symbol in symbols:
            records.append(Record("news", symbol, at, f"{symbol} {dice.choice(HEADLINES)}", ""))
            if dice.random() < 0.2:
                shares = dice.choice([1000, -1000])
                records.append(Record("trade", symbol, at, day, "", value=shares, price=100))
    for symbol in symbols:
        for year in (2020, 2021, 2022, 2023):
            for concept, low, high in (("Revenues", 90, 120), ("NetIncomeLoss", -5, 20)):
                filed = ("fact", symbol, end_of(f"{year + 1}-02-15"), concept, "")
                span = (f"{year}-12-31", f"{year}-01-01", "USD")
                records.append(Record(*filed, *span, dice.uniform(low, high)))
    return Archive(records)


def _script(
    model: str, prompt: str, schema: type[BaseModel], check: Callable[[Any], None]
) -> tuple[Any, float]:
    """A random score, with a claim that repeats a random piece of the evidence."""
    data = prompt.rpartition("DATA:\n")[2]
    dice = Random(prompt)
    item = dice.choice(json.loads(data)["evidence"])
    score = round(dice.uniform(-1, 1), 2)
    claim = {"text": f"(Scripted) {item.get('fact') or item['headline']}", "evidence": [item["id"]]}
    action = "buy" if score > 0.2 else "sell" if score < -0.2 else "hold"
    reply = {"claims": [claim], "action": action, "score": score, "confidence": 0.5, "risk": "low"}
    return schema.model_validate(reply), USD_A_CALL
