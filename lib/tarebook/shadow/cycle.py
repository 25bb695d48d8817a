"""One run of a book: recorded inputs in, fills and the next state out. No I/O and no clock."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tarebook.market.actions import Actions
from tarebook.shadow.old_step.breakers import Breaker
from tarebook.shadow.old_step.gate import Universe
from tarebook.shadow.old_step.ledger import Book, Days
from tarebook.shadow.old_step.orders import Decision, Fills, Order, Orders, Requests, fill_in_full
from tarebook.shadow.old_step.sizing import CASH_SHORT, NO_PRICE, Quotes
from tarebook.shadow.old_step.step import Step, Terms, step
from tarebook.shadow.records import CATCH_UP, Adjustment, Fill, Inputs, Owed, State
from tarebook.sleeves.decisions import read_decision

NOT_FILLED = "not filled by the broker"
DELISTING = "delisting"
Broker = Callable[[Orders], Fills]


class Close(NamedTuple):
    """A book at an official close. `traded_on` is empty while part of a rebalance is owed."""

    date: str
    nav: float
    cost: float
    timing: float
    corrected: float
    traded_on: str


@dataclass
class Result:
    """`orders` passed the gate. `cuts` are (symbol, shares, reason) for what did not trade."""

    state: State
    terms: Terms
    orders: list[Order] = field(default_factory=list)
    fills: list[Fill] = field(default_factory=list)
    cuts: list[tuple[str, float, str]] = field(default_factory=list)
    entries: list[Adjustment] = field(default_factory=list)
    closes: list[Close] = field(default_factory=list)
    unfilled: list[str] = field(default_factory=list)


def advance(before: State | None, inputs: Inputs, broker: Broker = fill_in_full) -> Result:
    """The book after one run. `before` is None for a book that is still to be seeded."""
    seed = inputs.seed
    seeded = State(day=inputs.day, cash=seed, nav=seed, breaker=Breaker(peak=seed))
    return _Run((before or seeded).model_copy(), inputs, broker).finish()


def by_name(symbols: list[str], values: np.ndarray) -> dict[str, float]:
    """The values that are not zero."""
    return {name: value for name, value in zip(symbols, values.tolist(), strict=True) if value}


def in_order(symbols: list[str], values: Mapping[str, float], absent: float = 0.0) -> np.ndarray:
    return np.array([values.get(name, absent) for name in symbols], float)


class _Run:
    """Turns names into the step's arrays and back, changing its own copy of the state."""

    def __init__(self, state: State, inputs: Inputs, broker: Broker) -> None:
        self.state, self.inputs, self.broker = state, inputs, broker
        self.result = Result(state, self._terms())
        self.columns = {symbol: column for column, symbol in enumerate(inputs.symbols)}
        self.shares = in_order(inputs.symbols, state.positions)
        self.marks = np.array(inputs.marks)

    def finish(self) -> Result:
        state, inputs = self.state, self.inputs
        self._book_the_past()
        breaker = Breaker(peak=state.nav) if inputs.rearm else state.breaker
        # Retrying legs is no new rebalance, so it neither rearms a breaker nor serves its term.
        retry = inputs.legs is not None
        held = breaker._replace(served=breaker.served and not retry)
        book = Book(state.cash, self.shares, state.nav, held, state.has_traded)
        terms = self.result.terms
        done = step(book, self._days(), self._decision(), self._quotes(), terms, self._fill)
        for date, nav in zip(inputs.dates[:-1], done.nav.tolist(), strict=False):
            self._close(date, nav)
        self._list_actions(done)
        fills = zip(*(values.tolist() for values in done.fills), strict=True)
        named = [Fill(inputs.symbols[column], *rest) for column, *rest in fills]
        self.result.fills = sorted(named, key=lambda fill: fill.quantity > 0)
        state.open_fills = state.open_fills + self.result.fills
        state.cost += float(done.fills.cost.sum())
        state.cash, shares, state.nav, state.breaker, traded = done.book
        if retry:
            state.breaker = state.breaker._replace(served=breaker.served)
        state.has_traded, state.positions = traded, by_name(inputs.symbols, shares)
        state.day, state.closed, state.suspects = inputs.day, inputs.closed, inputs.suspects
        state.marks = by_name(inputs.symbols, self.marks[-1])
        if inputs.rebalance:
            self._settle_rebalance(done)
        if inputs.closed:
            self._close(inputs.day, state.nav, self.marks[-1])
        return self.result

    def _book_the_past(self) -> None:
        """Corrections, then the last run's day at its official close."""
        state, inputs = self.state, self.inputs
        marks = np.array(inputs.last_close or in_order(inputs.symbols, state.marks))
        for entry in inputs.adjustments:
            if entry.action and not inputs.pays_income:
                entry = entry._replace(cash=0.0)
            state.cash += entry.cash
            state.corrected += entry.cash
            if entry.shares:
                column = self.columns[entry.symbol]
                was = self.shares[column] * state.marks.get(entry.symbol, marks[column])
                self.shares[column] += entry.shares
                state.corrected += float(self.shares[column] * marks[column] - was)
            self.result.entries.append(entry)
        if inputs.last_close:
            state.nav = state.cash + float(self.shares.dot(marks))
            if not state.closed:
                self._close(state.day, state.nav, marks)

    def _days(self) -> Days:
        inputs, actions = self.inputs, None
        if inputs.actions:
            dates, symbols, ratio, cash = zip(*inputs.actions, strict=True)
            row, column = np.searchsorted(inputs.dates, dates), [self.columns[s] for s in symbols]
            paid = np.where(inputs.pays_income | (np.array(ratio) == 0), cash, 0.0)
            actions = Actions(row, np.array(column), np.array(ratio), paid)
        earns = inputs.interest and inputs.pays_income
        return Days(self.marks, actions, np.array(inputs.interest) if earns else None)

    def _decision(self) -> Decision:
        inputs = self.inputs
        answer = inputs.targets if inputs.orders is None else inputs.orders
        return read_decision(answer, self.columns) if inputs.rebalance else None

    def _quotes(self) -> Quotes:
        inputs = self.inputs
        allowed = set(inputs.legs or inputs.symbols) - set(inputs.unquoted)
        return Quotes(
            np.array(inputs.price),
            np.array(inputs.cost_rate),
            np.array([symbol in allowed for symbol in inputs.symbols]),
            in_order(inputs.symbols, inputs.max_shares, np.inf),
            inputs.bar and tuple(np.array(inputs.bar, float)),  # type: ignore[arg-type]
        )

    def _terms(self) -> Terms:
        inputs = self.inputs
        members, sector = (x if x is None else np.array(x) for x in (inputs.members, inputs.sector))
        universe = Universe(members, sector)
        return Terms(inputs.limits, universe, inputs.whole_shares, inputs.account, inputs.halt)

    def _fill(self, orders: Orders) -> Fills:
        limits = np.full(len(orders.column), np.nan) if orders.limit is None else orders.limit
        passed = Requests(orders.column, orders.quantity, limits)
        self.result.orders = passed.named(self.inputs.symbols)
        fills = self.inputs.broker_fills
        if fills is None:
            return self.broker(orders)
        numbers = np.array([fill[1:] for fill in fills], float).reshape(-1, 3)
        return Fills(np.array([self.columns[fill[0]] for fill in fills], int), *numbers.T)

    def _list_actions(self, done: Step) -> None:
        for action, held in zip(self.inputs.actions, done.entitled.tolist(), strict=True):
            reason = {0.0: DELISTING, 1.0: "distribution"}.get(action.ratio, "split")
            paid = held * action.cash if self.inputs.pays_income or not action.ratio else 0.0
            entry = Adjustment(action.symbol, held * (action.ratio - 1), paid, reason, action)
            self.result.entries.append(entry)

    def _settle_rebalance(self, done: Step) -> None:
        """Note what did not trade, and whether a catch-up is still owed for it."""
        state, inputs, result = self.state, self.inputs, self.result
        for reason, columns, quantities, _ in (*done.unfilled, *done.refused):
            names = (inputs.symbols[column] for column in columns)
            cuts = zip(names, quantities.tolist(), strict=True)
            legs = inputs.legs or self.columns
            result.cuts += [(name, shares, reason) for name, shares in cuts if name in legs]
        left = {order.symbol: order.quantity for order in result.orders}
        for fill in result.fills:
            left[fill.symbol] = left.get(fill.symbol, 0.0) - fill.quantity
        result.cuts += [(name, left.get(name, 0.0), NOT_FILLED) for name in inputs.unfilled]
        missed = [cut for cut in result.cuts if cut[2] in (NO_PRICE, NOT_FILLED)]
        result.unfilled = sorted({name for name, _, _ in missed})
        starved = any(shares < 0 for _, shares, _ in missed)
        short = {name for name, _, reason in result.cuts if starved and reason == CASH_SHORT}
        spent = inputs.rebalance == CATCH_UP and len(done.fills.column) > 0
        owed = Owed(inputs.due, result.unfilled, sorted({*result.unfilled, *short}))
        state.owed = owed if missed and not spent else None
        state.sleeves, state.targets = inputs.sleeves, inputs.targets
        if inputs.targets is not None or inputs.orders is not None:
            state.traded_on = inputs.day

    def _close(self, date: str, nav: float, marks: np.ndarray | None = None) -> None:
        state = self.state
        if marks is not None:
            for symbol, quantity, price, _ in state.open_fills:
                state.timing += quantity * (float(marks[self.columns[symbol]]) - price)
            state.open_fills = []
        traded_on = "" if state.owed else state.traded_on
        close = Close(date, nav, state.cost, state.timing, state.corrected, traded_on)
        self.result.closes.append(close)
