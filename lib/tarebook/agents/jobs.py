"""`tb.analyze`: from what a user asked for to the market, the dates and the series to analyse."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.agents.analysis import Analysis
from tarebook.agents.analysts import KEYLESS
from tarebook.agents.evidence.archive import close_of, moment
from tarebook.agents.roles import TASK, model_series, with_inputs
from tarebook.calendar import DateLike, as_day
from tarebook.data.load import load
from tarebook.data.scores import CLEAN, ScoreSeries, find_series, save_opinions, series_read
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.llm.client import Client
from tarebook.llm.messages import Request
from tarebook.market.market import Market
from tarebook.workspace.folders import PRIVATE, Workspace, require_workspace
from tarebook.workspace.starter import STARTER

# The tag of scores of made-up prices, which must never answer for a real symbol of the same name.
SIMULATED = "simulated"


def analyze(
    symbols: str | Sequence[str] | Market | None = None,
    *,
    data: Any = None,
    universe: str | None = None,
    spec: str | None = None,
    on: DateLike | None = None,
    through: DateLike | None = None,
    every: str = "day",
    model: str | Callable[[str], str] | None = None,
    role: str | Sequence[str] = (),
    mask: bool = True,
    tag: str = "",
    max_cost: float = 1.0,
    estimate: bool = False,
    offline: bool = False,
    quiet: bool = False,
    workspace: Workspace | None = None,
) -> Any:
    """Ask the analysts, store their scores, and return a row for each date, symbol and series.

    The keywords are the options of `tarebook analyze`. `symbols` may be a Market, and `model` a
    function from a prompt to its reply. With `estimate`, the result is the cost alone. The run's
    notes are in the table's `attrs["notes"]`, and are printed unless it is `quiet`.

        tb.analyze(["AAPL", "MSFT"], data="sample", on="2021-06-01", offline=True)
    """
    workspace = workspace or require_workspace()
    client = Client(workspace, max_cost)
    if isinstance(symbols, Market | pd.DataFrame):
        symbols, data = None, symbols
    symbols = [symbols] if isinstance(symbols, str) else [] if symbols is None else list(symbols)
    if spec and (symbols or universe or model or role or tag or not mask):
        raise TarebookError("--spec fixes the symbols, model and prompts. Leave the others out.")
    if spec:
        market, series = _of_spec(workspace, spec, data, offline)
    elif symbols or universe or (data is not None and str(data) != "yahoo"):
        source = "yahoo" if data is None else data
        market = load(
            source, symbols=symbols or None, universe=universe, offline=offline, workspace=workspace
        )
        series = _chosen(client, model, [role] if isinstance(role, str) else role, tag, mask)
    else:
        raise TarebookError("Name the symbols to analyse, or give --universe, --spec or --data.")
    series = [replace(one, tag=SIMULATED) for one in series] if market.simulated else series
    days, function = _decision_days(market, on, through, every), model if callable(model) else None
    job = Analysis(client, market, series, days, function, catch_up=not on, offline=offline)
    if estimate:
        return job.cost()
    if job.has_models and not offline and not function:
        print(cost := job.cost(), file=sys.stderr)
        # A backlog must not keep the newest day from being done. The limit still ends the run.
        if cost.likely_usd > max_cost and not job.backlog:
            raise TarebookError(f"That is over --max-cost {max_cost:g}. No model was asked.")
    table = job.run()
    for note in () if quiet else table.attrs["notes"]:
        print(note, file=sys.stderr)
    return table


class _Scratch(Workspace):
    @property
    def home(self) -> Path:
        return self.root / PRIVATE  # whatever TAREBOOK_HOME says


@contextmanager
def scratch_workspace() -> Iterator[Workspace]:
    """A temporary workspace with the shipped prompts, so that an example leaves yours alone.

    >>> with tb.scratch_workspace() as scratch:
    ...     tb.analyze("AAPL", data="sample", offline=True, workspace=scratch)
    """
    with TemporaryDirectory() as folder:
        copytree(STARTER / "research" / "prompts", Path(folder, "research", "prompts"))
        yield _Scratch(Path(folder))


def _decision_days(
    market: Market, on: DateLike | None, through: DateLike | None, every: str
) -> list[date]:
    """The closes to analyse. Over a range, those on which the schedule `every` decides."""
    if on is None and through is not None:
        raise TarebookError("--through needs --on, the first date of the range.")
    first = market.dates[-1] if on is None else as_day(on)
    calendar = market.calendar
    # A weekend after the last close is fine; a trading day with no prices is not.
    skipped = calendar.closes is None or len(calendar.between(market.dates[-1] + 1, first))
    if first > market.dates[-1] and skipped:
        raise TarebookError(f"There are no prices for {first} in {market!r}.")
    if through is None:
        days = market.until(first).dates[-1:]
    else:
        deciding = calendar.days[:-1][np.isin(calendar.days[1:], calendar.rebalance_days(every))]
        days = market.between(first, through).dates
        days = days if every == "day" else np.intersect1d(days, deciding)
    if not len(days):
        raise TarebookError(f"No {every}'s decision falls from {first} to {through}.")
    if close_of(market.calendar, days[-1].item()) > moment(clock.now()):
        raise TarebookError(f"{days[-1]} has not closed yet. Analyse the day before it.")
    return days.tolist()


def _chosen(
    client: Client, model: str | Callable | None, roles: Sequence[str], tag: str, mask: bool
) -> list[ScoreSeries]:
    """The keyless series, which are the baseline, and then the model's for `roles`."""
    if not re.fullmatch(r"[\w.-]*", tag):
        raise TarebookError(f"The tag {tag!r} may have only letters, digits, dots and dashes.")
    series, roles = [ScoreSeries(role, tag) for role in KEYLESS], roles or ["fusion"] * bool(model)
    if roles and model in (None, "default"):
        # One link for the whole run: falling back would mix two models in one series.
        priced = client.estimate([Request("Which link can be asked?", TASK, 1)], TASK, None)
        model = priced.link or client.config.chain(TASK)[0].name
    for role in roles:
        series += with_inputs(model_series(client.workspace, role, model or "", tag, mask))
    return series


def _of_spec(
    workspace: Workspace, name: str, data: Any, offline: bool
) -> tuple[Market, list[ScoreSeries]]:
    """What a spec reads, with each name's stored model and prompts, whatever the files now say."""
    plan = load_plan(name)
    series: list[ScoreSeries] = []
    for wanted in series_read(plan.file.spec):
        tag = wanted.partition("@")[0].removesuffix(CLEAN).partition(".")[2]
        series += [ScoreSeries(role, tag) for role in KEYLESS]
        # Names the keyless series, so that a spec can read one before it has a score.
        save_opinions(workspace, series, [])
        series += with_inputs(find_series(workspace, wanted))
    if not series:
        raise TarebookError(f"{plan.file.path} reads no scores: no rule has a `scores` parameter.")
    return load_market(plan, data, offline=offline), series
