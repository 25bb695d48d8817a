"""Drive the step over past days, and keep what it did."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tarebook.book.ledger import Book
from tarebook.book.orders import Cut, Decision, Fills, Requests
from tarebook.book.step import Step, step
from tarebook.calendar import as_day
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.tape import Tape
from tarebook.sleeves.strategy import Sleeve, Strategy


@dataclass(frozen=True)
class Record:
    """What a run did. `nav` and `cash` open on the row before `first_row`, at the seed."""

    first_row: int
    nav: np.ndarray
    cash: np.ndarray
    book: Book
    fill_rows: np.ndarray
    fills: Fills
    entitled: np.ndarray
    unfilled: list[tuple[int, Cut]]
    refused: list[tuple[int, Cut]]
    remarks: list[tuple[int, str]]


class _Recorder:
    """Steps a book along a tape, and keeps the results."""

    def __init__(self, tape: Tape, first_row: int) -> None:
        self.tape, self.first_row, self.next_row = tape, first_row, first_row
        self.book = Book.seeded(tape.settings.seed, len(tape.market.symbols))
        self.nav, self.cash = np.full((2, len(tape.marks)), self.book.cash)
        self.rows: list[int] = []
        self.fills: list[Fills] = []
        self.entitled: list[np.ndarray] = []
        self.unfilled: list[tuple[int, Cut]] = []
        self.refused: list[tuple[int, Cut]] = []

    def advance(self, row: int, decision: Decision) -> None:
        tape, first, end = self.tape, self.next_row, row + 1
        if first >= end:
            return
        quotes = None if decision is None else tape.quotes(row, with_bar=type(decision) is Requests)
        done: Step = step(self.book, tape.days(first, end), decision, quotes, tape.terms(row))
        self.book, self.nav[first:end], self.cash[first:end], entitled, fills, unfilled, refused = (
            done
        )
        self.cash[row], self.next_row = self.book.cash, end
        self.rows.append(row)
        self.fills.append(fills)
        self.entitled.append(entitled)
        for cut in unfilled:
            self.unfilled.append((row, cut))
        for cut in refused:
            self.refused.append((row, cut))

    def record(self, remarks: list[tuple[int, str]]) -> Record:
        return Record(
            self.first_row,
            self.nav[self.first_row - 1 :],
            self.cash[self.first_row - 1 :],
            self.book,
            np.repeat(self.rows, [len(fills.column) for fills in self.fills]),
            Fills(*map(np.concatenate, zip(*self.fills, strict=True))),
            np.concatenate(self.entitled),
            self.unfilled,
            self.refused,
            [remark for remark in dict.fromkeys(remarks) if remark[0] >= self.first_row - 1],
        )


def simulate(sleeves: Sequence[Sleeve], tape: Tape, first_row: int | None = None) -> Record:
    """Run sleeves to the tape's end, from `first_row` or else from the settings' start."""
    market = tape.market
    market.require_sound()
    strategy = Strategy(sleeves, market)
    first_row, decision = first_decision(strategy, tape, first_row)
    recorder = _Recorder(tape, first_row)
    recorder.advance(first_row, decision)
    for row in tape.scheduled[tape.scheduled > first_row].tolist():
        held = None
        if strategy.wants_held:
            recorder.advance(row - 1, None)
            held = recorder.book.shares * tape.marks[row - 1] / recorder.book.nav
        decision = strategy.decide(row - 1, held)
        if decision is not None:
            recorder.advance(row, decision)
    recorder.advance(len(market.dates) - 1, None)
    record = recorder.record(strategy.remarks)
    if not record.book.has_traded and (record.unfilled or record.refused):
        row, cut = min(record.unfilled + record.refused, key=lambda entry: entry[0])
        raise TarebookError(
            f"Every order in this run went unfilled, so it has no result. The first was for "
            f"{market.symbols[cut.column[0]]} on {market.dates[row]}: {cut.reason}."
        )
    return record


def first_decision(strategy: Strategy, tape: Tape, row: int | None = None) -> tuple[int, Decision]:
    """The row of a run's first day, and what was decided at the close before it."""
    market, start = tape.market, tape.settings.start
    if row is None and start is not None:
        # The data's first day has no close before it on which to decide.
        row = max(int(market.dates.searchsorted(as_day(start))), 1)
    if (row or 1) >= len(market.dates):
        raise TarebookError(f"No day can fill from {start or 'the start'} on in {market!r}.")
    if row is not None:
        return row, strategy.decide(row - 1)
    for row in range(1, len(market.dates)):
        decision = strategy.decide(row - 1)
        if decision is not None and not strategy.warming_up:
            return row, decision
    cause = "asked for more history than there is" if strategy.warming_up else "returned None"
    raise RuleError(
        f"The rule made no decision from {market.dates[0]} to {market.dates[-2]}: it {cause}."
    )
