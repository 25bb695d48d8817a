"""Keep the held-out days from a run, and put every look at them on record."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from tarebook.calendar import DateLike, as_day
from tarebook.errors import TarebookError
from tarebook.harness.tape import Tape
from tarebook.harness.trials import names_of
from tarebook.market.market import Finding
from tarebook.text import counted
from tarebook.workspace.folders import find_workspace
from tarebook.workspace.ledger.record import Names
from tarebook.workspace.trials import current_ledger

WORKSPACE_FILE = "workspace.toml"
# Pass this as `open_holdout` to run the held-out days without recording another look.
ON_RECORD: Any = object()
_recorded_day: ContextVar[np.datetime64 | None] = ContextVar("holdout", default=None)


@contextmanager
def as_recorded(day: DateLike) -> Iterator[None]:
    """Within this, the holdout starts on `day`, whatever has been set since."""
    token = _recorded_day.set(as_day(day))
    try:
        yield
    finally:
        _recorded_day.reset(token)


def first_hidden_day(own: DateLike | None = None) -> np.datetime64 | None:
    """The earlier of the workspace's holdout and a spec's or a call's `own`."""
    if (recorded := _recorded_day.get()) is not None:
        return recorded
    days = [own]
    if (workspace := find_workspace()) and (path := workspace.research / WORKSPACE_FILE).exists():
        from tarebook.workspace.study_plan import read_holdout

        days.append(read_holdout(path))
    return min((as_day(day) for day in days if day is not None), default=None)


def guard(tape: Tape, rule: str, own: DateLike | None, opening: bool) -> tuple[Tape, bool]:
    """The tape that a run may see, with a note on its market, and whether that opened a holdout."""
    market, day = tape.market, first_hidden_day(own)
    if day is None or market.dates[-1] < day:
        return tape, False
    if opening:
        names = names_of(market)
        if opening is not ON_RECORD:
            record_opening(rule, names, day, market.dates[-1])
        note = " ".join([f"The holdout, from {day}, is open.", *stamps(names, day, opened=True)])
    elif max(market.dates[0], as_day(tape.settings.start or market.dates[0])) >= day:
        raise TarebookError(
            f"This run lies wholly in the holdout, which hides the days from {day} on. Start "
            "earlier, or open it with open_holdout=True (--open-holdout), which goes on record."
        )
    else:
        market, note = market.until(day - 1), f"The holdout hides the days from {day} on."
        market = replace(market, findings=tuple(_without_later(x, day) for x in market.findings))
    market = replace(market, findings=(*market.findings, Finding("note", "holdout", note)))
    return Tape(market, tape.settings), bool(opening)


def _without_later(finding: Finding, day: np.datetime64) -> Finding:
    """A warning lists a symbol's jumps together, which would give away the held-out ones."""
    if finding.severity != "warning" or finding.last is None or finding.last < day:
        return finding
    subject = finding.symbol or "Every symbol"
    shown = f"{subject}: the checks warn of {finding.kind!r}, first on {finding.date}."
    return replace(finding, message=shown)


def record_opening(
    rule: str, names: Names, first: DateLike, last: DateLike, spec: str | None = None
) -> None:
    """Record a look before it is taken. A private ledger would lose it, so use the workspace's."""
    if ledger := current_ledger(shared=True):
        span = {"first_day": str(first), "last_day": str(last)}
        ledger.note("opening", rule=rule, spec=spec, names=names, **span)


def stamps(names: Names, day: np.datetime64, *, opened: bool) -> list[str]:
    """What has spoiled a holdout, apart from the look that has just `opened` it."""
    ledger = current_ledger(shared=opened)
    if ledger is None:
        return ["Outside a workspace, looks at the holdout are not recorded."]
    times = [entry["at"] for entry in ledger.openings(names) if entry["last_day"] >= str(day)]
    lines = []
    if len(times) > opened:
        count = "once" if len(times) == 1 else f"{len(times):,} times"
        lines.append(
            f"The holdout has been opened {count}, first on {times[0][:10]}. "
            "Only the first look was out of sample."
        )
    # Once it has been opened, its days are known to be seen.
    if trials := ledger.trials_that_saw(names, str(day), min(times, default=None)):
        lines.append(
            f"{counted(trials, 'trial')} on these symbols saw days from {day} on without "
            "opening the holdout, so those days are not unseen."
        )
    return lines
