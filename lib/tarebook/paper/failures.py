"""Make a paper run's failure known, even one that comes before its day has begun."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tarebook import clock
from tarebook.calendar import get_calendar
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.shadow import hours, store
from tarebook.shadow.failures import is_recorded, notify, recording_failure
from tarebook.shadow.runner import Runner
from tarebook.workspace import modes
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import StoreError


@contextmanager
def reporting_failure(workspace: Workspace | None) -> Iterator[None]:
    """While ACTIVE, tell the webhook; and when a run is due, record it in the book as well."""
    mode = modes.current_mode(workspace) if workspace else modes.Mode()
    try:
        yield
    except TarebookError as error:
        # A book that could not be written has already been reported as such.
        told = is_recorded(error) or isinstance(error, StoreError)
        if told or workspace is None or mode.mode != modes.ACTIVE:
            raise
        if due := _due(workspace, mode.spec):
            with recording_failure(*due):
                raise
        notify(f"tarebook: the paper run of {mode.spec} failed. {error}")
        raise


def _due(workspace: Workspace, spec: str) -> tuple[Runner, str] | None:
    """The book and the day, if a run is due and the spec can still be read."""
    with suppress(TarebookError):
        plan = load_plan(spec)
        if today := hours.open_day(get_calendar(plan.file.spec.calendar), clock.now()):
            return Runner(store.book_path(workspace, spec, store.PAPER), plan, store.PAPER), today
    return None
