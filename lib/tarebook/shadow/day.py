"""One run of a book: its state and the day's inputs in, fills and the next state out.

The driver does the trading. This adds what only a book that runs day by day needs: late entries,
yesterday's official close, and running totals. There is no I/O and no clock here, so replay calls
exactly what the run called.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tarebook.book.driver import Execution, Progress, advance
from tarebook.book.ledger import Book, value_of
from tarebook.book.orders import Decision, Fills, Orders, Reason
from tarebook.book.terms import Days, Terms
from tarebook.data.costs.quotes import Quote

# Books store all of these codes, so none is ever changed.
OPENING, SCHEDULED, CATCH_UP = "opening", "scheduled", "catch-up"
SPLIT, DISTRIBUTION, DELISTING = "split", "distribution", "delisting"
CORRECTION, RESCALED, REVISED, SPREAD = "correction", "rescaled", "revised", "spread"
FEE, INTEREST, DIVIDEND, ACCEPTED = "fee", "interest", "dividend", "accepted"
CARRIED, OUTAGE, SUSPECT, DOUBTED_ACTION = "carried", "outage", "suspect", "doubted_action"
ODD_PAYOUT, NO_BID_AND_ASK, TEXT, HOLE = "odd_payout", "no_bid_and_ask", "text", "hole"
QUOTES_FAILED, BACKTEST_FAILED, ODD_CLOSE = "quotes_failed", "backtest_failed", "odd_close"
# How a fill's cost is known.
FILLED, CONSOLIDATED, QUOTED, ESTIMATED = "filled", "consolidated", "quoted", "estimated"


class Fill(NamedTuple):
    symbol: str
    quantity: float
    price: float
    cost: float = 0.0


class Adjustment(NamedTuple):
    """A change in shares and cash that is no trade.

    For a corporate action, each share held before `date` became `ratio` shares and `per_share`
    dollars. A ratio of 0 is a delisting.
    """

    symbol: str
    shares: float
    cash: float
    code: str
    date: str = ""
    ratio: float | None = None
    per_share: float | None = None


class Note(NamedTuple):
    """Something for the user to look at. `status.py` has the words for each code."""

    code: str
    symbol: str = ""
    facts: dict[str, Any] = {}  # noqa: RUF012


class FillCost(NamedTuple):
    """The dollars `paid` beyond the midpoint on a fill worth `value`, and how that is known."""

    date: str
    symbol: str
    basis: str
    value: float
    paid: float


class Repair(NamedTuple):
    """The action that stands in place of one that prices do not bear out.

    The vendor's earlier prices are `scale` times those that traded.
    """

    date: str
    symbol: str
    ratio: float
    per_share: float
    scale: float


class Close(NamedTuple):
    """A book at an official close. `traded_on` is empty while part of a rebalance is owed."""

    date: str
    nav: float
    cost: float
    timing: float
    corrected: float
    traded_on: str


@dataclass
class BookState:
    """A book after its last run, whose `marks` were official closes only if `at_close`.

    The schedule has been followed up to `scheduled_to`. `due` is the day on which the last decision
    fell due. `sleeves` and `memory` are what the rules keep. `cost`, `timing` and `corrected` are
    running totals in dollars, and `open_fills` have not yet been set against a close.
    """

    day: str
    symbols: list[str]
    book: Book
    marks: np.ndarray
    at_close: bool = True
    scheduled_to: str = ""
    due: str = ""
    traded_on: str = ""
    sleeves: list[dict[str, float]] = field(default_factory=list)
    memory: str = ""
    suspects: list[str] = field(default_factory=list)
    cost: float = 0.0
    timing: float = 0.0
    corrected: float = 0.0
    open_fills: list[Fill] = field(default_factory=list)

    @property
    def cash(self) -> float:
        return self.book.balance.cash

    @property
    def nav(self) -> float:
        return self.book.balance.nav

    @property
    def tripped(self) -> bool:
        return self.book.balance.tripped != 0

    @property
    def positions(self) -> dict[str, float]:
        return by_name(self.symbols, self.book.shares)

    @property
    def owed(self) -> list[str]:
        """The symbols that the last rebalance could not trade, and that will be tried again."""
        return [self.symbols[column] for column in self.book.missed.nonzero()[0]]

    def over(self, symbols: list[str]) -> "BookState":
        """A copy with a column for each of `symbols`, which must include all that is held."""
        if symbols == self.symbols:
            return replace(self, book=self.book.copy())
        book, marks = Book.seeded(1, len(symbols)), np.zeros(len(symbols))
        _, ours, theirs = np.intersect1d(self.symbols, symbols, return_indices=True)
        for new, old in zip([*book[1:], marks], [*self.book[1:], self.marks], strict=True):
            new[theirs] = old[ours]
        book = book._replace(balance=replace(self.book.balance))
        return replace(self, symbols=symbols, book=book, marks=marks)


@dataclass
class Inputs:
    """Everything that one run was served.

    `days` are those since the last run. Only the last can trade, and its marks are official
    closes only if `at_close`. `last_close` is that of the last run's day, if the book lacks it.
    """

    seed: float
    symbols: list[str]
    days: Days
    terms: Terms
    at_close: bool = True
    last_close: np.ndarray | None = None
    entries: list[Adjustment] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # The decision, and what the rules keep after it. A retry asks them nothing.
    may_trade: bool = True
    rebalance: str = ""
    due: str = ""
    is_retry: bool = False
    decision: Decision = None
    sleeves: list[dict[str, float]] = field(default_factory=list)
    memory: str = ""
    # The data: where it came from, what was changed in it, and which symbols it fails.
    origin: dict[str, Any] = field(default_factory=dict)
    repairs: list[Repair] = field(default_factory=list)
    delisted: list[str] = field(default_factory=list)
    outages: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)
    # Some of a file's closes, by holding and date, from which the next run can tell a rewrite.
    samples: dict[str, dict[str, float]] = field(default_factory=dict)
    # A live day's quotes, half-spreads estimated for want of them, and earlier fills' real costs.
    quotes: dict[str, Quote] = field(default_factory=dict)
    estimates: dict[str, float] = field(default_factory=dict)
    measured: list[FillCost] = field(default_factory=list)
    # A broker's part. With no `fills`, orders fill in full at the day's prices.
    pays_income: bool = True
    rearm: bool = False
    fills: list[Fill] | None = None
    unfilled: list[str] = field(default_factory=list)

    @property
    def day(self) -> str:
        return str(self.days.dates[-1])


@dataclass
class Result:
    """`cuts` are the shares that did not trade, and why. `orders` are those put to a broker.

    `dividends` and `borrow_fee` are what a book that is paid no income went without.
    """

    state: BookState
    fills: list[Fill] = field(default_factory=list)
    cuts: list[tuple[str, float, Reason]] = field(default_factory=list)
    entries: list[Adjustment] = field(default_factory=list)
    closes: list[Close] = field(default_factory=list)
    costs: list[FillCost] = field(default_factory=list)
    orders: Orders | None = None
    dividends: float = 0.0
    borrow_fee: float = 0.0

    @property
    def unfilled(self) -> list[str]:
        """The symbols that had no price, or that the broker did not fill."""
        missed = (Reason.NO_PRICE, Reason.NOT_FILLED)
        return sorted({symbol for symbol, _, reason in self.cuts if reason in missed})


def run_day(before: BookState | None, inputs: Inputs) -> Result:
    """The book after one run. `before` is None for a book that is still to be seeded."""
    result = _book_the_past(before, inputs)
    state, (days, terms) = result.state, _as_traded(inputs)
    decisions = {} if inputs.decision is None else {len(days.dates) - 1: inputs.decision}
    broker = None if inputs.fills is None else _recorded_broker(inputs, result)
    done = advance(state.book, days, decisions, terms, broker)
    for date, nav in zip(days.dates[:-1], done.daily.nav.tolist(), strict=False):
        _close(result, str(date), nav)
    for entry in action_entries(inputs.symbols, inputs.days, done.daily.entitled):
        if entry.ratio and not inputs.pays_income:
            result.dividends, entry = result.dividends + entry.cash, entry._replace(cash=0.0)
        result.entries.append(entry)
    fee = inputs.terms.borrow_fee - terms.borrow_fee
    result.borrow_fee = state.book.balance.short_value * fee * len(days.dates)
    state.day, state.book, state.marks = inputs.day, done.book, days.marks[-1]
    state.at_close, state.suspects = inputs.at_close, inputs.suspects
    state.scheduled_to = state.day if inputs.may_trade else state.scheduled_to
    _note_trades(result, inputs, done)
    if inputs.at_close:
        _close(result, state.day, state.nav, state.marks)
    return result


def propose(before: BookState | None, inputs: Inputs) -> Result:
    """The book as it stands before the day's trades, and the orders that pass the gate."""
    return run_day(before, replace(inputs, fills=[], unfilled=[]))


def book_at_last_close(before: BookState, inputs: Inputs) -> Book:
    """The book at the close before the day, which is what a rule decides on."""
    book, (days, terms) = _book_the_past(before, inputs).state.book, _as_traded(inputs)
    if earlier := len(days.dates) - 1:
        actions = days.actions.take(days.actions.row < earlier)
        days = days._replace(
            dates=days.dates[:earlier], marks=days.marks[:earlier], actions=actions
        )
        book = advance(book, days, {}, terms).book
    return book


def action_entries(symbols: list[str], days: Days, entitled: np.ndarray) -> list[Adjustment]:
    """What each of the days' actions did to the shares that were `entitled` to it."""
    entries = []
    for row, column, ratio, cash, held in zip(
        *(x.tolist() for x in (*days.actions, entitled)), strict=True
    ):
        code = {0.0: DELISTING, 1.0: DISTRIBUTION}.get(ratio, SPLIT)
        change = held * (ratio - 1), held * cash
        entries.append(
            Adjustment(symbols[column], *change, code, str(days.dates[row]), ratio, cash)
        )
    return entries


def by_name(symbols: list[str], values: np.ndarray) -> dict[str, float]:
    """The values that are not zero."""
    return {name: value for name, value in zip(symbols, values.tolist(), strict=True) if value}


def in_order(symbols: list[str], values: dict[str, Any], absent: float = 0.0) -> np.ndarray:
    return np.array([values.get(name, absent) for name in symbols], float)


def _book_the_past(before: BookState | None, inputs: Inputs) -> Result:
    """The late entries, and then the last run's day at its official close."""
    symbols = inputs.symbols
    if before is None:
        book = Book.seeded(inputs.seed, len(symbols))
        state = BookState(inputs.day, symbols, book, np.zeros(len(symbols)))
    else:
        state = before.over(symbols)
    result, balance, shares = Result(state), state.book.balance, state.book.shares
    marks = state.marks if inputs.last_close is None else inputs.last_close
    for entry in inputs.entries:
        if entry.code == CORRECTION and not inputs.pays_income:
            result.dividends, entry = result.dividends + entry.cash, entry._replace(cash=0.0)
        balance.cash += entry.cash
        if entry.code in (SPREAD, FEE):
            state.cost -= entry.cash
        elif entry.code not in (INTEREST, DIVIDEND):
            state.corrected += entry.cash
        if entry.shares or entry.code == REVISED:
            column = symbols.index(entry.symbol)
            was = shares[column] * state.marks[column]
            if not shares[column]:
                state.book.entered[column] = state.day
            shares[column] += entry.shares
            state.corrected += float(shares[column] * marks[column] - was)
        result.entries.append(entry)
    if inputs.entries or inputs.last_close is not None:
        value, balance.short_value = value_of(shares, shares.nonzero()[0], marks)
        balance.nav = float(balance.cash + value)
    if inputs.last_close is not None and not state.at_close:
        _close(result, state.day, balance.nav, marks)
    if inputs.rearm:
        balance.peak, balance.tripped, balance.held_back = balance.nav, 0, False
    return result


def _as_traded(inputs: Inputs) -> tuple[Days, Terms]:
    """The driver's inputs. At a broker, no income accrues, and every limit order may be sent."""
    days, terms = inputs.days, inputs.terms
    if not inputs.pays_income:
        actions = days.actions._replace(cash=days.actions.cash * (days.actions.ratio == 0))
        nothing = np.zeros(len(days.dates))
        days = days._replace(actions=actions, interest=nothing, margin_interest=nothing)
        terms = terms._replace(borrow_fee=0.0)
    if inputs.fills is not None:
        opens, highs, lows = np.full(
            (3, len(inputs.symbols), 1), [[[np.nan]], [[np.inf]], [[0]]]
        ).mT
        days = days._replace(bar=(opens, highs, lows))
    return days, terms


def _recorded_broker(inputs: Inputs, result: Result) -> Execution:
    def answer(_: Book, orders: Orders) -> tuple[Fills, list[int]]:
        result.orders, fills = orders, inputs.fills or []
        columns = np.array([inputs.symbols.index(fill.symbol) for fill in fills], int)
        numbers = np.array([fill[1:] for fill in fills], float).reshape(-1, 3)
        return Fills(columns, *numbers.T), [inputs.symbols.index(x) for x in inputs.unfilled]

    return answer


def _note_trades(result: Result, inputs: Inputs, done: Progress) -> None:
    state, result.costs = result.state, list(inputs.measured)
    for row, column, reason, quantity, price, cost in done.written.tolist():
        symbol = inputs.symbols[int(column)]
        if reason == Reason.FILLED:
            result.fills.append(Fill(symbol, quantity, price, cost))
        # Skip the cuts of missed days: a margin call could not sell then, as nothing ran.
        elif row == len(inputs.days.dates) - 1:
            result.cuts.append((symbol, quantity, Reason(int(reason))))
    result.fills.sort(key=lambda fill: fill.quantity > 0)
    result.costs += [
        _cost_of(fill, inputs) for fill in result.fills if fill.symbol in inputs.quotes
    ]
    state.open_fills = state.open_fills + result.fills
    state.cost += sum(fill.cost for fill in result.fills)
    if inputs.rebalance and not inputs.is_retry:
        state.sleeves, state.memory = inputs.sleeves, inputs.memory or state.memory
    if inputs.decision is not None or inputs.is_retry:
        state.due, state.traded_on = inputs.due, state.day
        # A rebalance that was itself late has had its second chance.
        if inputs.rebalance == CATCH_UP and result.fills:
            state.book.missed[:], state.book.pending[:] = False, np.nan


def _cost_of(fill: Fill, inputs: Inputs) -> FillCost:
    symbol, quantity, price, cost = fill
    quote, value = inputs.quotes[symbol], abs(quantity) * price
    if inputs.fills is not None:
        paid = quantity * (price - (quote.price or price)) + cost
        return FillCost(inputs.day, symbol, FILLED, value, paid)
    if quote.bid:
        return FillCost(inputs.day, symbol, QUOTED, value, cost)
    paid = max(cost, value * inputs.estimates.get(symbol, 0.0))
    return FillCost(inputs.day, symbol, ESTIMATED, value, paid)


def _close(result: Result, date: str, nav: float, marks: np.ndarray | None = None) -> None:
    state = result.state
    if marks is not None and state.open_fills:
        closes = dict(zip(state.symbols, marks.tolist(), strict=True))
        for symbol, quantity, price, _ in state.open_fills:
            state.timing += quantity * (closes[symbol] - price)
        state.open_fills = []
    traded_on = "" if state.book.missed.any() else state.traded_on
    result.closes.append(Close(date, nav, state.cost, state.timing, state.corrected, traded_on))
