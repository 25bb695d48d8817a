"""Ask a strategy for its decisions over past days, and give them to the driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from tarebook.book.driver import Progress, advance
from tarebook.book.ledger import Book, Daily
from tarebook.book.orders import WORDING, Decision, Decisions, Entries, Reason
from tarebook.calendar import as_day
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.machine_code import compiled_driver
from tarebook.harness.tape import Tape
from tarebook.harness.watch import Watch
from tarebook.sleeves.strategy import Sleeve, Strategy

# Decisions go to the driver in batches of about this many weights, which bounds the memory used.
CELLS_AT_ONCE = 100_000


class NothingFilled(TarebookError):
    """A run placed orders, and none of them traded."""


@dataclass(frozen=True, eq=False)
class RunRecord:
    """What a run did. `nav` and `cash` open on the row before `first_row`, at the seed.

    `scheduled` has the rows on which the schedule fills. `stretches` are the driver's results, by
    the row on which each began. `remarks` are the rules', by the row on which they decided.
    """

    first_row: int
    seed: float
    scheduled: np.ndarray
    stretches: Mapping[int, Progress]
    remarks: list[tuple[int, str]]
    scores_read: set[str]
    later_knowledge: tuple[str, ...] = ()

    @property
    def book(self) -> Book:
        """The book at the end."""
        return self.stretches[max(self.stretches)].book

    @cached_property
    def daily(self) -> Daily:
        """From `first_row` on."""
        parts = (stretch.daily for stretch in self.stretches.values())
        return Daily(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def nav(self) -> np.ndarray:
        return np.append(self.seed, self.daily.nav)

    @cached_property
    def cash(self) -> np.ndarray:
        return np.append(self.seed, self.daily.cash)

    @cached_property
    def log(self) -> Entries:
        """What became of every order, by the market's rows."""
        tables = [stretch.written for stretch in self.stretches.values()]
        log = Entries.of(np.concatenate(tables))
        return log._replace(row=log.row + np.repeat([*self.stretches], [*map(len, tables)]))

    @cached_property
    def fills(self) -> Entries:
        return self.log.fills


class _Batches:
    """Saves decisions up, so that the driver is called as seldom as the rules allow."""

    def __init__(self, tape: Tape, first_row: int, kept: Decisions | None) -> None:
        self.tape, self.next_row, self.kept = tape, first_row, kept
        self.compiled = compiled_driver(tape.marks[first_row:].size)
        self.book = Book.seeded(tape.settings.seed, len(tape.market.symbols))
        # By the row on which each was made.
        self.waiting: Decisions = {}
        self.stretches: dict[int, Progress] = {}

    def run_until(self, end: int) -> Book:
        """The book at the close of the row before `end`."""
        first, tape = self.next_row, self.tape
        if first < end:
            if self.kept is not None:
                self.kept |= {row + 1: decision for row, decision in self.waiting.items()}
            trading = None if tape.terms.retry else np.fromiter(self.waiting, int) + 1
            run = partial(advance, self.book, counted_from=first - 1, compiled=self.compiled)
            done = run(tape.days(first, end, trading), self.waiting, tape.terms)
            if done.book.balance.liquidating:
                # A margin call sells on unscheduled days, so run again with every day's costs.
                done = run(tape.days(first, end), self.waiting, tape.terms)
            self.book, self.stretches[first], self.next_row, self.waiting = done.book, done, end, {}
        return self.book


def simulate(
    sleeves: Sequence[Sleeve],
    tape: Tape,
    first_row: int | None = None,
    *,
    switches: Mapping[int, Sequence[Sleeve]] = {},
    audit: bool = True,
    frozen: bool = False,
    decisions: Decisions | None = None,
) -> RunRecord:
    """Run sleeves to the tape's end, from `first_row` or else from the settings' start.

    `switches` has other sleeves, by the row from which they trade the same book. `decisions`, if
    given, is filled with each decision, by the row on which it trades. A `frozen` rule can no
    longer be put right, so its empty rows are not refused.
    """
    market, settings = tape.market, tape.settings
    market.require_sound()
    watch, strategy = Watch(sleeves), Strategy(sleeves, market, settings, audit=audit)
    scheduled, read = fill_rows(strategy, tape), set[str]()
    opening = first_decision(strategy, tape, first_row)
    if watch.is_filled and first_row is None:
        # A cache filled by an earlier run hides the rule's warm-up, so find the start without it.
        with watch.aside():
            warm, _ = first_decision(Strategy(sleeves, market, settings, audit=False), tape)
        if warm > opening[0]:
            opening = first_decision(strategy, tape, warm)
    first_row, decision = opening
    if not frozen:
        strategy.refuse_empty_rows(first_row - 1)
    batches = _Batches(tape, first_row, decisions)
    batch_size = 1 + CELLS_AT_ONCE // len(market.symbols)
    asked: dict[int, Book | None] = {first_row - 1: None}
    if decision is not None:
        batches.waiting[first_row - 1] = decision
    due = np.union1d(scheduled, [*switches]) if switches else scheduled
    closes = (due[due > first_row] - 1).tolist()
    step, turns = 1 if strategy.wants_book else batch_size, [closes.index(x - 1) for x in switches]
    for first, end in pairwise(sorted({*range(0, len(closes), step), *turns, len(closes)})):
        rows, trades_on = closes[first:end], closes[first] + 1
        if trades_on in switches:
            read |= strategy.scores_read
            strategy = strategy.switched_to(switches[trades_on])
        wanted = strategy.wants_book or len(batches.waiting) >= batch_size
        book = batches.run_until(trades_on) if wanted else None
        asked |= dict.fromkeys(rows, book)
        batches.waiting |= strategy.decide_each(rows, book)
    batches.run_until(len(market.dates))
    remarks = [remark for remark in dict.fromkeys(strategy.remarks) if remark[0] >= first_row - 1]
    read |= strategy.scores_read
    seed, later = float(settings.seed), watch.finish(tape, asked)
    record = RunRecord(first_row, seed, scheduled, batches.stretches, remarks, read, later)
    if not record.book.balance.has_traded and len(record.log.row):
        row, column, reason = (values[0] for values in record.log[:3])
        raise NothingFilled(
            f"Every order in this run went unfilled, so it has no result. The first was for "
            f"{market.symbols[column]} on {market.dates[row]}: {WORDING[Reason(reason)]}."
        )
    return record


def fill_rows(strategy: Strategy, tape: Tape) -> np.ndarray:
    """The tape's rows on which a strategy rebalances, once its book is open."""
    if strategy.own_rows is None:
        return tape.scheduled
    return strategy.own_rows[strategy.own_rows < len(tape.market.dates) - 1] + 1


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
