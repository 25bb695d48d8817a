"""The daily cycle on past days, each filled as the backtest fills it."""

import sys
from pathlib import Path
from typing import Any

from tarebook.calendar import DateLike, as_day
from tarebook.data.specs import load_market
from tarebook.errors import TarebookError
from tarebook.harness.holdout import guard
from tarebook.harness.plan import Plan
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.progress import progress
from tarebook.shadow.failures import recording_failure
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.shadow.store import REHEARSAL, read_book
from tarebook.sleeves.strategy import name_of


def rehearse(
    plan: Plan,
    data: Any,
    book: Path,
    on: DateLike,
    through: DateLike | None = None,
    *,
    offline: bool = False,
) -> list[str]:
    """Run each trading day from `on` to `through` that the book has not reached. Gives them."""
    first, last = as_day(on), as_day(through or on)
    market = load_market(plan, data, offline=offline)
    days = market.calendar.between(first, last).astype(str).tolist()
    if first > last:
        raise TarebookError(f"--through {last} comes before --on {first}.")
    if days and not str(market.dates[0]) < days[0] <= days[-1] <= str(market.dates[-1]):
        raise TarebookError(
            f"A rehearsal from {days[0]} to {days[-1]} needs prices for those days and the close "
            f"before them, but has {market!r}."
        )
    if not days:
        raise TarebookError(f"There is no trading day from {first} to {last} in {market!r}.")
    # A fault on a later day is no reason to refuse these.
    faults = [x.date for x in market.findings if x.severity == "fault" and x.date is not None]
    if faults and min(faults) > last:
        market = market.until(min(faults) - 1)
    source = Source(plan, market, _address(data))
    runner, ran = Runner(book, plan, REHEARSAL), []
    if state := runner.state():
        with read_book(runner.path) as db:
            done = {date for (date,) in db.execute("SELECT date FROM snapshots")}
        if passed := [day for day in days if day < state.day and day not in done]:
            raise TarebookError(
                f"{book} has run to {state.day} without {passed[0]}, and a day that has passed "
                "gets no trades afterwards. Start later, or start a new book with --restart."
            )
        days = [day for day in days if day > state.day]
    if days:
        _record_look(plan, market.until(days[-1]))
    for day in progress(days, len(days), "Rehearsing"):
        with recording_failure(runner, day):
            if runner.run(source, day):
                ran.append(day)
    return ran


def _record_look(plan: Plan, seen: Market) -> None:
    """A rehearsal shows how the rules did, so one that reaches the holdout opens it."""
    tape, holdout = Tape(seen, plan.settings), plan.file.spec.study.holdout
    tape, opened = guard(tape, name_of(plan.sleeves), holdout, opening=True)
    if opened:
        print(f"This rehearsal is a look. {tape.market.findings[-1].message}", file=sys.stderr)


def _address(data: Any) -> str | None:
    """How to load the data again: "" for the spec's own, and None if it has no name."""
    if not isinstance(data, str | Path):
        return "" if data is None else None
    return str(Path(data).resolve() if Path(data).exists() else data)
