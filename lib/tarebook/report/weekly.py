"""The facts of the weekly write-up, in numbers and in words."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pandas as pd

from tarebook import clock
from tarebook.book.costs import BPS_PER_UNIT
from tarebook.clock import NEW_YORK
from tarebook.errors import TarebookError
from tarebook.report.week import Week
from tarebook.report.weekly_books import NAVS, BookWeek, read_week
from tarebook.report.weekly_notes import read_notes
from tarebook.report.weekly_research import Claim, Research, read_research
from tarebook.shadow import store
from tarebook.shadow.criteria import MEANING, MET
from tarebook.shadow.status import REHEARSED, read_status
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import current_mode, mode_log

MAX_LINES = 40
# The furthest that a week's return may be from the expected one, as the notebook states.
MAX_GAP = 0.005


@dataclass
class Weekly:
    """`faults` are the books that cannot be read; `mode` is the mode and the week's changes."""

    week: Week
    books: list[BookWeek]
    faults: list[str]
    mode: list[str]
    research: Research
    notes: dict[str, str]

    @property
    def answer(self) -> str:
        closed = [book for book in self.books if book.has_closes]
        results = " ".join(f"{book.title} {_against(book.returns)}." for book in closed)
        trouble = sum(len(book.incidents + book.replay.differences) for book in self.books)
        trouble += len(self.faults)
        gaps = [abs(book.returns.nav - book.returns.expected_nav) for book in closed]
        if not closed:
            results = "No book has a close in this week."
        elif trouble or not all(gap <= MAX_GAP for gap in gaps):
            results = f"Not entirely. {results}"
        else:
            results = f"Yes. {results}"
        return f"{self.week}: {results} Incidents: {trouble:,}."

    @property
    def unproven(self) -> list[Claim]:
        books = [f"{book.title}: {_operation(book)}" for book in self.books]
        return [*self.research.unproven, *map(Claim, [*books, MEANING])]

    @property
    def facts(self) -> str:
        """What a model may comment on: computed lines, and no note or hypothesis."""
        lines = [self.answer]
        for book in self.books:
            lines += [f"{book.title}:", *summary(book), *_sleeve_lines(book), *some(book.incidents)]
        claims = (claim.finding for claim in (*self.research.supported, *self.unproven))
        return "\n".join([*lines, *some(self.research.activity), *claims])


def gather(workspace: Workspace, week: str = "", books: Iterable[str | Path] = ()) -> Weekly:
    """Every book of the workspace, and any other `books`. Uses no network and writes nothing."""
    paths = list(dict.fromkeys(Path(x).resolve() for x in (*store.list_books(workspace), *books)))
    chosen = Week.parse(week) if week else _default_week(paths)
    read, faults = [], []
    for path in paths:
        try:
            read.append(read_week(path, chosen))
        except TarebookError as error:
            faults.append(f"The book {path.stem} cannot be reported: {error}")
    changes = [x for x in mode_log(workspace) if x.at in chosen]
    mode = [*current_mode(workspace).lines, *(f"{x.at}: {x.mode}, {x.reason}" for x in changes)]
    research, notes = read_research(workspace, chosen), read_notes(workspace.research, chosen)
    return Weekly(chosen, read, faults, mode, research, notes)


def summary(book: BookWeek) -> list[str]:
    status, fills, replay = book.status, book.fills, book.replay
    lines = [f"It has no official close in this week. Its last run: {status.runs.date.max()}."]
    if book.has_closes:
        start, end = (str(row.name).removesuffix(" 00:00:00") for row in (book.before, book.after))
        causes = ", ".join(f"{name.replace('_', ' ')} {usd(x)}" for name, x in book.gap.items())
        lines = [
            f"From {start} to the close of {end} it {_against(book.returns)}.",
            f"Its gap from the expected NAV moved by {usd(book.gap.sum())}: {causes}.",
            f"Since it was seeded it {_against(book.after[NAVS] / status.seed - 1)}. "
            f"NAV: ${book.after.nav:,.2f}.",
        ]
        if (last := status.last_day) and last > end and Week.parse(last) == Week.parse(end):
            lines.append(f"The close of {status.last_day} will be added by the book's next run.")
    trades = "Trades: none."
    if traded := (fills.quantity.abs() * fills.price).sum():
        cost = f"${fills.cost.sum():,.2f}, or {fills.cost.sum() / traded * BPS_PER_UNIT:.1f} bps"
        trades = f"Trades: {len(fills):,}, worth ${traded:,.2f}, at a booked cost of {cost}."
    result = "DIFFERS" if replay.differences else "matches" if replay.days else "nothing to replay"
    return [*lines, trades, f"Replay: {result}. Days replayed: {replay.days}."]


def _sleeve_lines(book: BookWeek) -> list[str]:
    return [
        f"Sleeve {name} gained {usd(gain)}, or {percent(gain / book.before.nav)} of the book."
        for name, gain in book.sleeves.items()
    ]


def _operation(book: BookWeek) -> str:
    if book.status.kind == store.REHEARSAL:
        return REHEARSED
    criteria = book.status.criteria
    return f"{sum(x.state == MET for x in criteria)} of {len(criteria)} exit criteria are met."


def _against(returns: pd.Series) -> str:
    own, expected, equal = map(percent, returns)
    return f"returned {own}, against {expected} expected and {equal} for equal weight"


def percent(fraction: float) -> str:
    return f"{fraction:+z.2%}"


def usd(dollars: float) -> str:
    return f"{'-' if round(dollars, 2) < 0 else '+'}${abs(dollars):,.2f}"


def some(lines: list[str]) -> list[str]:
    more = len(lines) - MAX_LINES
    return [*lines[:MAX_LINES], f"And {more:,} more."] if more > 0 else lines


def _default_week(paths: list[Path]) -> Week:
    """Yesterday's, so that Monday reports the week just ended. With only rehearsals, their last."""
    week = Week.of(clock.now().astimezone(NEW_YORK).date() - timedelta(days=1))
    books = []
    for path in paths:
        with suppress(TarebookError):
            books.append(read_status(path))
    if books and all(book.kind == store.REHEARSAL for book in books):
        return Week.parse(max(book.runs.date.max() for book in books))
    return week
