"""Today's cycle for a frozen spec."""

import sys
from pathlib import Path

import pandas as pd

from tarebook import clock
from tarebook.calendar import OWN_DATES, get_calendar
from tarebook.data.sources import YAHOO
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.harness.plan import Plan
from tarebook.shadow import alerts, live
from tarebook.shadow.runner import Overtaken, Runner
from tarebook.shadow.store import FORWARD, book_path, outside_mark
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace, require_workspace
from tarebook.workspace.spec import SpecFile, read_spec
from tarebook.workspace.store import StoreLost, is_begun

RAN, ALREADY_RUN, NOT_DUE = "ran", "already run", "not due"


def run_today(plan: Plan, book: Path, *, offline: bool = False) -> str:
    """Trade today, if it is time and the book has not. A failure is recorded, and raised."""
    if plan.symbols is None or plan.file.spec.calendar == OWN_DATES:
        raise TarebookError(
            f"To run forward, {plan.file.path} must name its symbols and an exchange's calendar."
        )
    day = live.open_day(get_calendar(plan.file.spec.calendar), clock.now())
    if day is None or not book.exists():
        try:
            require_frozen(plan)
        except TarebookError as error:
            raise TarebookError(f"{error}\n{when_due(plan)[1]}") from None
    workspace = require_workspace(plan.file.path.parent)
    if day is None:
        await_first_cycle(workspace, plan.file, book)
        return NOT_DUE
    if offline:
        raise TarebookError("Today's cycle needs live quotes. Drop --offline, or rehearse.")
    runner = Runner(book, plan, FORWARD, workspace)
    with runner.recording(day):
        # This comes first, as to record any other failure would make a lost book's file anew.
        has_begun(workspace, book)
        require_frozen(plan)
        stored = runner.read()
        if stored.state and stored.state.day >= day:
            return ALREADY_RUN
        source = live.open_live(runner, day, None, stored)
        runner.add(source.state, runner.serve(source, source.state, day))
        try:
            runner.commit(source)
        except Overtaken:
            return ALREADY_RUN
    if mark := outside_mark(workspace, book):
        with replacing(mark) as scratch:
            scratch.write_text(f"{book.name} was begun, and is kept outside the private folder.\n")
    return RAN


def await_first_cycle(workspace: Workspace, file: SpecFile, book: Path) -> None:
    """From the next close on, a book that is still not begun is overdue."""
    if not has_begun(workspace, book):
        due = live.next_due(get_calendar(file.spec.calendar), clock.now())
        alerts.await_book(book, due + live.BEFORE_CLOSE)


def has_begun(workspace: Workspace, book: Path) -> bool:
    """False if the book was never made. One that is gone raises `StoreLost`, wherever it was."""
    if (mark := outside_mark(workspace, book)) and mark.exists() and not book.exists():
        raise StoreLost(
            f"{book} is missing, and nothing was started in its place. Put it back from a copy, "
            "or give up what it held by adding --restart."
        )
    return is_begun(workspace, book)


def when_due(plan: Plan) -> tuple[pd.Timestamp, str]:
    """The time of the next cycle, and words that say so and offer a rehearsal."""
    code, name, now = plan.file.spec.calendar, plan.file.name, clock.now()
    calendar = get_calendar(code)
    due, last = live.next_due(calendar, now), calendar.last_closed_day(now)
    # The spec's own data may have ended long before these days.
    data = "" if plan.file.spec.data == YAHOO else f" --data {YAHOO}"
    return due, (
        f"{name}: nothing was traded. The next cycle is due on {due:%A %Y-%m-%d at %H:%M} "
        f"{calendar.zone}.\n"
        f"To rehearse on past days: tarebook shadow {name}{data} --on {last - 90} --through {last}"
    )


def enrolled(workspace: Workspace) -> list[str]:
    """The specs with `shadow = true`. One that cannot be read counts if it has a book."""
    found = []
    for path in workspace.spec_paths:
        try:
            wanted = read_spec(path).spec.shadow
        except TarebookError as error:
            wanted = book_path(workspace, path.stem).exists()
            print(f"Warning: {error}", file=sys.stderr)
        if wanted:
            found.append(str(path))
    return found
