"""Serve a day to a book: its prices, which rebalance is due, and the rules' decision."""

import pickle
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections import defaultdict

import numpy as np

from tarebook.book.settings import RETRY
from tarebook.errors import DataError, RuleError
from tarebook.harness.backtest import prepare
from tarebook.harness.engine import fill_rows
from tarebook.harness.plan import Plan
from tarebook.market.market import Market
from tarebook.shadow import corrections
from tarebook.shadow.day import (
    CATCH_UP,
    OPENING,
    SCHEDULED,
    TEXT,
    Adjustment,
    BookState,
    Inputs,
    Note,
    Repair,
    book_at_last_close,
    by_name,
    in_order,
)
from tarebook.shadow.store import BookFile
from tarebook.sleeves.strategy import Strategy
from tarebook.workspace.events import Events


class Source:
    """A market's own days, served as a backtest trades them, to the `book` as it was read.

    `history` is the market after `repairs`, and `data` is how to load it again. `overlooked` is the
    book's last day, if that turns out to have been due a rebalance.
    """

    at_close = True

    def __init__(self, plan: Plan, market: Market, book: BookFile, data: str | None = None) -> None:
        self.plan, self.book, self.state = plan, book, book.state
        self.repairs, self.notes = self._doubts(market)
        market = corrections.repaired(market, self.repairs)
        market.require_sound()
        # A book begins on its own first day and has no last, and it retries what found no price.
        keywords = plan.keywords | {"start": None, "end": None, "no_price": RETRY}
        self.sleeves, self.tape = prepare(plan.sleeves, market, {}, keywords)
        self.history = history = self.tape.market
        self.symbols, self.dates = list(history.symbols), history.dates.astype(str).tolist()
        self.strategy = Strategy(self.sleeves, history, self.tape.settings, so_far=True)
        self.scheduled = [self.dates[row] for row in fill_rows(self.strategy, self.tape)]
        # A file's own dates show that a day ended its week or month only once a later one is in.
        last = self.state.scheduled_to if self.state and self.at_close else ""
        known = any(run["due"] == last for run in book.runs)
        self.overlooked = last if last in self.scheduled and not known else ""
        self._findings = defaultdict(list)
        for finding in history.findings:
            self._findings[str(finding.date)].append(Note(TEXT, "", {"text": finding.message}))
        general = [x.message for x in history.findings if x.symbol is None and x.date is None]
        self.origin = {
            "data": history.snapshot or data,
            "source": " ".join([f"{history!r}.", *general]),
            "history_sha256": history.fingerprint,
            "history_first": self.dates[0],
            "history_last": self.dates[-1],
        }

    def row(self, day: str) -> int:
        row = bisect_right(self.dates, day) - 1
        if self.dates[row] != day:
            raise DataError(f"The book needs the prices of {day}, but has {self.history!r}.")
        return row

    def serve(self, state: BookState | None, day: str, seed: float, trade: bool = True) -> Inputs:
        """Everything that `day` brings to a book in `state`."""
        if state and state.symbols != self.symbols:
            if lacking := sorted(state.positions.keys() - set(self.symbols)):
                raise DataError(f"The book holds {', '.join(lacking)}, which the data lacks.")
            state = state.over(self.symbols)
        inputs = self._prices(state, day, seed, trade)
        if inputs.rebalance:
            self.decide(state, inputs)
        elif state and (inputs.days.quotes[-1][state.book.missed] > 0).any():
            inputs.rebalance, inputs.due, inputs.is_retry = CATCH_UP, state.due, True
        return inputs

    def decide(self, state: BookState | None, inputs: Inputs) -> None:
        """Fill in what the rules decide at the close before the day, and what they keep."""
        strategy, symbols = self.strategy, self.symbols
        strategy.last[:] = [in_order(symbols, x) for x in (state and state.sleeves) or [{}]]
        memory = state.memory if state else ""
        strategy.memories = _recall(memory) if memory else [{} for _ in self.sleeves]
        strategy.remarks.clear()
        book = book_at_last_close(state, inputs) if state and strategy.wants_book else None
        inputs.decision = strategy.decide(bisect_left(self.dates, inputs.day) - 1, book)
        inputs.sleeves = [by_name(symbols, weights) for weights in strategy.last]
        if (memory or any(strategy.memories)) and (kept := _keep(strategy.memories)) != memory:
            inputs.memory = kept
        remarks = dict.fromkeys(remark for _, remark in strategy.remarks)
        inputs.notes += [Note(TEXT, "", {"text": remark}) for remark in remarks]

    def _doubts(self, market: Market) -> tuple[list[Repair], list[Note]]:
        return corrections.doubt_actions(market, self.book, Events(), only_changes=True)

    def _late_entries(self, state: BookState) -> list[Adjustment]:
        corrections.require_same_delistings(self.history, self.book, state)
        entries = corrections.late_actions(self.history, self.book)
        explained = {entry.symbol for entry in entries if entry.shares}
        changed = corrections.rescalings(self.history, self.book, state) if state.at_close else ()
        return entries + [entry for entry in changed if entry.symbol not in explained]

    def _due(self, state: BookState | None, day: str) -> tuple[str, str]:
        """The kind of rebalance that the rules must decide, and the day on which it fell due."""
        if state is None or not state.scheduled_to:
            return OPENING, day
        passed = bisect_right(self.scheduled, day)
        due = self.scheduled[passed - 1] if passed else ""
        if due > state.scheduled_to or due == state.scheduled_to == self.overlooked:
            return (SCHEDULED if due == day else CATCH_UP), due
        return "", ""

    def _prices(self, state: BookState | None, day: str, seed: float, trade: bool) -> Inputs:
        tape, row = self.tape, self.row(day)
        last = self.row(state.day) if state else row - 1
        rebalance, due = self._due(state, day) if trade else ("", "")
        limits, owes = tape.terms.limits, state and state.book.missed.any()
        # A book on margin may have to sell out on any day.
        on_margin = limits.max_short or limits.max_gross > 1
        trading = [row] if trade and (rebalance or on_margin or owes) else []
        days = tape.days(min(last + 1, row), row + 1, np.array(trading, int))
        # A day on which the book did not run gets no trades afterwards.
        quotes = np.full(days.marks.shape, np.nan)
        quotes[-1] = days.quotes[-1] if trading else np.nan
        days, terms = days._replace(quotes=quotes), tape.terms
        if last == row:
            # The day's first run has booked its actions, interest and fees.
            terms = terms._replace(borrow_fee=0.0)
            nothing, none = np.zeros(1), days.actions.take(slice(0))
            days = days._replace(actions=none, interest=nothing, margin_interest=nothing)
        inputs = Inputs(seed, self.symbols, days, terms, self.at_close, may_trade=trade)
        inputs.rebalance, inputs.due = rebalance, due
        inputs.origin, inputs.repairs = self.origin, self.repairs
        # One source may serve many days. Only the first gets the corrections to the stored book.
        if (state and state.day) == (self.state and self.state.day):
            inputs.entries = self._late_entries(state) if state else []
            inputs.notes = list(self.notes)
        if state and last < row and (inputs.entries or not state.at_close):
            inputs.last_close = tape.marks[last]
        new = self.dates[last + (not state or state.at_close) : row + 1]
        inputs.notes += [note for date in new for note in self._findings.get(date, ())]
        return inputs


def _keep(memories: list[dict]) -> str:
    """The rules' memories as text. cloudpickle takes classes that a rules file defines, too."""
    import cloudpickle

    try:
        return b64encode(zlib.compress(cloudpickle.dumps(memories))).decode()
    except (TypeError, pickle.PicklingError) as cause:
        raise RuleError(
            f"A rule's memory cannot be stored in its book ({cause}). Keep in it only what can be "
            "pickled, such as numbers, tables and fitted models."
        ) from cause


def _recall(text: str) -> list[dict]:
    return pickle.loads(zlib.decompress(b64decode(text)))
