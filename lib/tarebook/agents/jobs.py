"""From what a user asked for to the market, the dates and the series to analyse."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from tarebook import clock, llm
from tarebook.agents.analysts import ANALYSTS
from tarebook.agents.calls import TASK
from tarebook.agents.evidence.archive import moment
from tarebook.agents.known import close_of
from tarebook.agents.models import PROMPTS, model_series, with_inputs
from tarebook.calendar import DateLike, as_day
from tarebook.data.load import load
from tarebook.data.scores import CLEAN, ScoreSeries, find_series, save_opinions, series_read
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.market.market import Market
from tarebook.workspace.folders import Workspace

KEYLESS = (*ANALYSTS, "fusion")


def keyless_series(tag: str = "") -> list[ScoreSeries]:
    if not re.fullmatch(r"[\w.-]*", tag):
        raise TarebookError(f"The tag {tag!r} may have only letters, digits, dots and dashes.")
    return [ScoreSeries(role, tag) for role in KEYLESS]


def decision_days(
    market: Market, on: DateLike | None = None, through: DateLike | None = None, every: str = "day"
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


def named_market(symbols: Sequence[str], universe: str | None, data: str, offline: bool) -> Market:
    if not (symbols or universe) and data == "yahoo":
        raise TarebookError("Name the symbols to analyse, or give --universe, --spec or --data.")
    return load(data, symbols=symbols or None, universe=universe, offline=offline)


def chosen_series(
    workspace: Workspace, model: str | None, roles: Sequence[str], tag: str, masked: bool
) -> list[ScoreSeries]:
    """The keyless series, which are the baseline, and then the model's for `roles`."""
    series = keyless_series(tag)
    if not roles:
        return series
    if model in (None, "default"):
        chain = llm.links(TASK)
        if not chain:
            raise TarebookError("Give --model PROVIDER:MODEL, or a chain in research/llm.toml.")
        # One link for the whole run: falling back would mix two models in one series.
        model = llm.estimate(["Which link can be asked?"], TASK).link or chain[0].name
    for role in roles:
        if role not in PROMPTS:
            raise TarebookError(f"There is no role {role!r}. Choose from {', '.join(PROMPTS)}.")
        one = model_series(workspace, role, str(model), tag, masked or role == "probe")
        series += with_inputs(one)
    return series


def spec_job(
    workspace: Workspace, name: str, data: str | None, offline: bool
) -> tuple[Market, list[ScoreSeries]]:
    """What a spec reads, with each name's stored model and prompts, whatever the files now say."""
    plan = load_plan(name)
    series: list[ScoreSeries] = []
    for wanted in series_read(plan.file.spec):
        baseline = keyless_series(wanted.partition("@")[0].removesuffix(CLEAN).partition(".")[2])
        save_opinions(workspace, baseline, [])
        series += [*baseline, *with_inputs(find_series(workspace, wanted))]
    if not series:
        raise TarebookError(f"{plan.file.path} reads no scores: no rule has a `scores` parameter.")
    return load_market(plan, data, offline=offline), series
