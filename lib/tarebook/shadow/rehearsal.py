"""The daily cycle on past days, each filled as the backtest fills it."""

import sys
from contextlib import suppress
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
from tarebook.shadow.runner import Overtaken, Runner
from tarebook.shadow.source import Source
from tarebook.shadow.store import REHEARSAL, BookFile
from tarebook.sleeves.strategy import name_of

# Each commit runs the backtest again. A rehearsal that is killed loses no more days than this.
DAYS_A_COMMIT = 1_000


def rehearse(
    plan: Plan,
    data: Any,
    book: Path | str,
    on: DateLike,
    through: DateLike | None = None,
    *,
    offline: bool = False,
) -> list[str]:
    """Run each trading day from `on` to `through` that the book has not reached. Gives them.

    >>> rehearse(load_plan("momentum"), "sample", "momentum.sqlite", "2019-01-02", "2019-03-29")
    """
    runner, ran = Runner(Path(book), plan, REHEARSAL), list[str]()
    read = runner.read()
    market, days = _load(runner.plan, data, on, through, offline)
    if ahead := _still_to_run(read, days, book):
        _record_look(runner.plan, market.until(ahead[-1]))
    while ahead:
        source = Source(runner.plan, market, read, _address(data))
        # Two rehearsals of one book take turns: the one that is overtaken reads it again.
        with runner.recording(ahead[0]), suppress(Overtaken):
            _run(runner, source, ahead, ran)
            break
        ahead = _still_to_run(read := runner.read(), days, book)
    return ran


def _load(
    plan: Plan, data: Any, on: DateLike, through: DateLike | None, offline: bool
) -> tuple[Market, list[str]]:
    first, last = as_day(on), as_day(through or on)
    if first > last:
        raise TarebookError(f"--through {last} comes before --on {first}.")
    market = load_market(plan, data, offline=offline)
    days = market.calendar.between(first, last).astype(str).tolist()
    if not days:
        raise TarebookError(f"There is no trading day from {first} to {last} in {market!r}.")
    if not str(market.dates[0]) < days[0] <= days[-1] <= str(market.dates[-1]):
        raise TarebookError(
            f"A rehearsal from {days[0]} to {days[-1]} needs prices for those days and the close "
            f"before them, but has {market!r}."
        )
    # A fault on a later day is no reason to refuse these.
    faults = [x.date for x in market.findings if x.severity == "fault" and x.date is not None]
    return market.until(min(faults) - 1) if faults and min(faults) > last else market, days


def _still_to_run(book: BookFile, days: list[str], path: Path | str) -> list[str]:
    reached, done = book.state.day if book.state else "", {run["date"] for run in book.good_runs}
    if passed := [day for day in days if day < reached and day not in done]:
        raise TarebookError(
            f"{path} has run to {reached} without {passed[0]}, and a day that has passed gets no "
            "trades afterwards. Start later, or start a new book with --restart."
        )
    return [day for day in days if day > reached]


def _run(runner: Runner, source: Source, days: list[str], ran: list[str]) -> None:
    """The days before one that fails, or that is interrupted, are kept."""
    state = source.state
    try:
        for count, day in enumerate(progress(days, len(days), "Rehearsing"), 1):
            state = runner.add(state, runner.serve(source, state, day)).state
            if count % DAYS_A_COMMIT == 0:
                ran += runner.commit(source)
    finally:
        ran += runner.commit(source)


def _record_look(plan: Plan, seen: Market) -> None:
    """A rehearsal shows how the rules did, so one that reaches the holdout opens it."""
    tape, holdout = Tape(seen, plan.settings), plan.file.spec.study.holdout
    tape, opened = guard(tape, name_of(plan.sleeves), holdout, opening=True)
    if opened:
        message = tape.market.findings[-1].message
        print(
            f"This rehearsal runs on held-out days, which goes on record. {message}",
            file=sys.stderr,
        )


def _address(data: Any) -> str | None:
    """How to load the data again: "" for the spec's own, and None if it has no name."""
    if not isinstance(data, str | Path):
        return "" if data is None else None
    return str(Path(data).resolve() if Path(data).exists() else data)
