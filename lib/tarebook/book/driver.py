"""The one driver. A backtest, a forward day, the expected NAV and a replay are each a call of it.

A step has three parts. `mark` holds the book up to a day, `propose` sizes that day's decision and
puts it to the gate, and `settle` books what filled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tarebook.book import compilable
from tarebook.book.gate import gate, has_breakers, watch_breakers
from tarebook.book.ledger import Balance, Book, Daily, mark, settle, value_of
from tarebook.book.orders import Entries, Fills, Log, Orders, Reason, Requests, with_room, write
from tarebook.book.sizing import size
from tarebook.book.terms import Days, Terms

# Takes the marked book and the orders that passed the gate. Gives its fills, and the columns of
# the orders that it failed to complete.
Execution = Callable[[Book, Orders], tuple[Fills, Sequence[int]]]
_BALANCE = np.dtype([(entry.name, entry.type) for entry in fields(Balance)], align=True)
# The most that one symbol can add to the log in a day: a cut for every reason, and its fills.
_ENTRIES_A_SYMBOL = len(Reason) + 4


class Progress(NamedTuple):
    """The book after some days, its `daily` figures on them, and what became of every order."""

    book: Book
    daily: Daily
    written: np.ndarray

    @property
    def log(self) -> Entries:
        return Entries.of(self.written)


class _Decisions(NamedTuple):
    """A row of `amounts` for each of `rows`: weights, or shares to trade at `limits`."""

    rows: np.ndarray
    in_shares: np.ndarray
    amounts: np.ndarray
    limits: np.ndarray


def advance(
    book: Book,
    days: Days,
    decisions: Mapping[int, np.ndarray | Requests],
    terms: Terms,
    broker: Execution | None = None,
    *,
    compiled: Callable | None = None,
) -> Progress:
    """Take a book through `days`. Nothing that it is given is changed.

    `decisions` are by the row on which they trade, in order: each was made at the close before.
    With no `broker`, every order that passes the gate fills in full at its own price, and
    `compiled` may stand in for `drive`.
    """
    book, count = book.copy(), len(days.dates)
    daily = Daily(*map(np.empty, [count] * 4 + [len(days.actions.row)]))
    log = Log(np.empty((0, len(Entries._fields))), np.zeros(1, np.int64))
    packed = _packed(decisions, days)
    if compiled:
        record, given = _as_record(book.balance), map(_read_only, (days, packed, terms))
        log = compiled(book._replace(balance=record), *given, daily, log)
    else:
        log = drive(book, days, packed, terms, daily, log, broker and partial(_at_broker, broker))
        record = _as_record(book.balance)
    book = book._replace(balance=Balance(*record.item()))
    return Progress(book, daily, log.table[: log.size[0]])


@compilable
def drive(
    book: Book, days: Days, decisions: _Decisions, terms: Terms, daily: Daily, log: Log, broker: Any
) -> Log:
    balance, limits, count = book.balance, terms.limits, len(days.dates)
    on_margin, guarded = limits.max_short > 0 or limits.max_gross > 1, has_breakers(limits)
    no_limits, first, turn = decisions.limits[0][:0], 0, 0
    while first < count:
        due = decisions.rows[turn] if turn < len(decisions.rows) else count
        # Skip to the next decision, unless a margin call or a retry could trade before it.
        owed = terms.retry and _any(book.missed)
        row = first if on_margin or owed else min(due, count - 1)
        mark(book, days, first, row + 1, terms, daily)
        for quiet in range(first, row):
            if guarded:
                watch_breakers(balance, daily.nav[quiet], limits)
            balance.nav = daily.nav[quiet]
        rebalancing = row == due and not balance.closed
        if rebalancing or balance.closed or (owed and _can_retry(book, days, row)):
            amounts, limit_prices = (
                decisions.amounts[min(turn, len(decisions.amounts) - 1)],
                no_limits,
            )
            if not rebalancing:
                amounts = np.zeros(len(book.shares)) if balance.closed else book.pending
            elif decisions.in_shares[turn]:
                limit_prices = decisions.limits[turn]
            log = with_room(log, _ENTRIES_A_SYMBOL * len(book.shares))
            logged = log.size[0]
            nav = (
                balance.cash + value_of(book.shares, book.shares.nonzero()[0], days.prices[row])[0]
            )
            orders = propose(book, amounts, limit_prices, days, row, nav, rebalancing, terms, log)
            fills = _fill_in_full(orders) if broker is None else broker(book, orders, log)
            settle(book, fills, days, row, nav, daily, log)
            if terms.retry:
                _note_missed(book, amounts, len(limit_prices) > 0, rebalancing, log, logged)
        if guarded:
            watch_breakers(balance, daily.nav[row], limits)
        balance.nav = daily.nav[row]
        gross = balance.nav - balance.cash + 2 * balance.short_value
        if on_margin and balance.nav < terms.maintenance_margin * gross:
            balance.closed = True
        first, turn = row + 1, turn + (row == due)
    return log


@compilable
def propose(
    book: Book,
    amounts: np.ndarray,
    limit_prices: np.ndarray,
    days: Days,
    row: int,
    nav: float,
    rebalancing: bool,
    terms: Terms,
    log: Log,
) -> Orders:
    """The orders that may be sent on `row`, when the book is worth `nav` at its fill prices."""
    balance = book.balance
    if has_breakers(terms.limits):
        # A trip holds back one rebalance, and rearms at the next with a new peak.
        if rebalancing and balance.served:
            balance.peak, balance.tripped = nav, 0
        watch_breakers(balance, nav, terms.limits)
        if rebalancing:
            balance.served = balance.tripped != 0
    orders = size(book, amounts, limit_prices, days, row, nav, terms, log)
    gate(orders, book, days, nav, terms, log)
    return orders


@compilable
def _fill_in_full(orders: Orders) -> Fills:
    cost = np.empty(len(orders.column))
    for at in range(len(cost)):
        cost[at] = abs(orders.quantity[at] * orders.price[at]) * orders.cost_rate[at]
    return Fills(orders.column, orders.quantity, orders.price, cost)


def _at_broker(broker: Execution, book: Book, orders: Orders, log: Log) -> Fills:
    passed = orders.quantity != 0
    orders = Orders(orders.row, orders.whole_shares, *(values[passed] for values in orders[2:]))
    fills, failed = broker(book, orders)
    for at in np.flatnonzero(np.isin(orders.column, failed)):
        column = orders.column[at]
        left = orders.quantity[at] - fills.quantity[fills.column == column].sum()
        write(log, orders.row, column, Reason.NOT_FILLED, left, orders.price[at], 0.0)
    return fills


@compilable
def _any(flags: np.ndarray) -> bool:
    return len(flags.nonzero()[0]) > 0


@compilable
def _can_retry(book: Book, days: Days, row: int) -> bool:
    for column in book.missed.nonzero()[0]:  # noqa: SIM110, as numba has no any()
        if days.quotes[row, column] > 0:
            return True
    return False


@compilable
def _note_missed(
    book: Book, weights: np.ndarray, in_shares: bool, rebalancing: bool, log: Log, first: int
) -> None:
    """Save for a retry the weights that did not fill, and the buys that a failed sale left short.

    A retry that fills anything is the last. Orders in shares are for their day alone.
    """
    # A symbol's state is 2 if its order found no price or fill, and 1 if it lacked cash.
    state, unsold, filled = np.zeros(len(weights), np.int64), False, False
    for entry in log.table[first : log.size[0]]:
        column, reason = int(entry[1]), entry[2]
        filled |= reason == Reason.FILLED.value
        if reason == Reason.NO_PRICE.value or reason == Reason.NOT_FILLED.value:
            state[column] = 2
            unsold |= entry[3] < 0
        elif reason == Reason.CASH_SHORT.value:
            state[column] = max(state[column], 1)
    again = not in_shares and (rebalancing or not filled)
    for column in range(len(weights)):
        book.missed[column] = again and state[column] == 2
        wanted = book.missed[column] or (again and unsold and state[column] == 1)
        book.pending[column] = weights[column] if wanted else np.nan


def _packed(decisions: Mapping[int, np.ndarray | Requests], days: Days) -> _Decisions:
    rows, symbols = np.fromiter(decisions, np.int64, len(decisions)), days.marks.shape[1]
    in_shares = np.array([type(each) is Requests for each in decisions.values()], bool)
    if len(rows) and not in_shares.any():
        return _Decisions(rows, in_shares, np.array([*decisions.values()]), np.empty((1, symbols)))
    amounts = np.zeros((len(rows) + 1, symbols))
    limits = np.full(amounts.shape, np.nan)
    for turn, (row, decision) in enumerate(decisions.items()):
        if isinstance(decision, Requests):
            # An order placed before a split is restated in the new shares, as a broker would do.
            ratio, splits = np.ones(symbols), (days.actions.row == row) & (days.actions.ratio > 0)
            ratio[days.actions.column[splits]] = days.actions.ratio[splits]
            amounts[turn, decision.column] = decision.quantity * ratio[decision.column]
            limits[turn, decision.column] = decision.limit / ratio[decision.column]
        else:
            amounts[turn] = decision
    return _Decisions(rows, in_shares, amounts, limits)


def _as_record(balance: Balance) -> Any:
    """Compiled code takes a numpy record where Python takes an object with the same names."""
    return np.array([tuple(vars(balance).values())], _BALANCE)[0]


def _read_only(value: Any) -> Any:
    """numba compiles afresh for each mix of writable and read-only arrays, so give it one."""
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value).view()
        value.flags.writeable = False
    elif type(value) is tuple:
        value = tuple(map(_read_only, value))
    elif isinstance(value, tuple):
        value = type(value)(*map(_read_only, value))
    return value
