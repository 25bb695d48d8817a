"""Today's cycle for a frozen spec."""

from pathlib import Path

from tarebook.calendar import get_calendar
from tarebook.data import clock
from tarebook.errors import TarebookError
from tarebook.harness.plan import Plan
from tarebook.shadow.hours import open_day
from tarebook.shadow.live import open_live
from tarebook.shadow.runner import Runner, recording_failure
from tarebook.shadow.store import FORWARD
from tarebook.workspace.frozen import require_frozen

RAN, ALREADY_RUN, NOT_DUE = "ran", "already run", "not due"


def run_today(plan: Plan, book: Path, *, offline: bool = False) -> str:
    """Trade today, if it is time and the book has not. A failure is recorded, and raised."""
    day = open_day(get_calendar(plan.file.spec.calendar), clock.now())
    if day is None or not book.exists():
        require_frozen(plan)
    if day is None:
        return NOT_DUE
    if offline:
        raise TarebookError(
            "Today's cycle needs live quotes. Drop --offline, or rehearse with --on."
        )
    runner = Runner(book, plan, FORWARD)
    with recording_failure(runner, day):
        require_frozen(plan)
        state = runner.state()
        if state and state.day >= day:
            return ALREADY_RUN
        return RAN if runner.run(open_live(plan, day), day) else ALREADY_RUN
