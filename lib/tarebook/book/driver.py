"""The one driver. A backtest, a forward day, the expected NAV and a replay are each a call of it.

A step has three parts. `mark` holds the book up to a day, `propose` sizes that day's decision and
puts it to the gate, and `settle` books what filled.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tarebook.book import compilable
from tarebook.book.gate import gate, has_breakers, watch_breakers
from tarebook.book.ledger import Balance, Book, Daily, first_from, mark, settle, value_of
from tarebook.book.orders import (
    Decisions,
    Entries,
    Fills,
    Log,
    Orders,
    Reason,
    Requests,
    Scratch,
    write,
)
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


class _Packed(NamedTuple):
    """A row of `amounts` for each of `rows`: weights, or shares to trade at `limit_prices`."""

    rows: np.ndarray
    in_shares: np.ndarray
    amounts: np.ndarray
    limit_prices: np.ndarray


def advance(
    book: Book,
    days: Days,
    decisions: Decisions,
    terms: Terms,
    broker: Execution | None = None,
    *,
    counted_from: int = 0,
    compiled: Callable | None = None,
) -> Progress:
    """Take a book through `days`. Nothing that it is given is changed.

    `decisions` are in order, by the day on which they trade, and the first day is `counted_from`.
    Each was made at the close before. With no `broker`, every order that passes the gate fills in
    full at its own price, and `compiled` may stand in for `drive`.
    """
    book, count, symbols = book.copy(), len(days.dates), len(book.shares)
    daily = Daily(*map(np.empty, [count] * 4 + [len(days.actions.row)]))
    given = days, _packed(decisions, days, counted_from), terms
    run = compiled or partial(drive, broker=broker and partial(_at_broker, broker))
    if compiled:
        book, given = book._replace(balance=_as_record(book.balance)), _read_only(given)
    table = np.empty(((_ENTRIES_A_SYMBOL + len(decisions)) * symbols, len(Entries._fields)))
    first, written = 0, [table[:0]]
    while first < count:
        log = Log(table, np.zeros(1, np.int64))
        first = run(book, *given, daily, log, Scratch.of(symbols), first)
        written.append(table[: log.size[0]].copy())
    # By way of a record, so that the balance holds Python's own numbers whichever way it ran.
    record: Any = book.balance if compiled else _as_record(book.balance)
    return Progress(book._replace(balance=Balance(*record.item())), daily, np.concatenate(written))


@compilable
def drive(
    book: Book,
    days: Days,
    decisions: _Packed,
    terms: Terms,
    daily: Daily,
    log: Log,
    scratch: Scratch,
    first: int,
    broker: Any,
) -> int:
    """Run from row `first` until the days end or the log is full, and give the row reached."""
    balance, limits, count = book.balance, terms.limits, len(days.dates)
    on_margin, guarded = limits.max_short > 0 or limits.max_gross > 1, has_breakers(limits)
    turn, room = first_from(decisions.rows, first), _ENTRIES_A_SYMBOL * len(book.shares)
    while first < count and log.size[0] + room <= len(log.table):
        due = decisions.rows[turn] if turn < len(decisions.rows) else count
        # Skip to the next decision, unless a margin call or a retry could trade before it.
        missed = scratch.missed[: _find(book.missed, scratch.missed) if terms.retry else 0]
        row = first if on_margin or len(missed) else min(due, count - 1)
        held = scratch.held[: _find(book.shares, scratch.held)]
        mark(book, held, days, first, row + 1, terms, daily)
        for quiet in range(first, row):
            if guarded:
                watch_breakers(balance, daily.nav[quiet], limits)
            balance.nav = daily.nav[quiet]
        rebalancing, retrying = row == due and not balance.liquidating, False
        for column in missed:
            retrying |= days.quotes[row, column] > 0
        if rebalancing or retrying or balance.liquidating:
            amounts, limit_prices = book.pending, scratch.zeros[:0]
            if balance.liquidating:
                amounts = scratch.zeros
            elif rebalancing:
                amounts = decisions.amounts[turn]
                if decisions.in_shares[turn]:
                    limit_prices = decisions.limit_prices[turn]
            logged = log.size[0]
            nav = balance.cash + value_of(book.shares, held, days.prices[row])[0]
            orders = propose(
                book, amounts, limit_prices, days, row, nav, rebalancing, terms, log, scratch
            )
            fills = _in_full(orders, scratch) if broker is None else broker(book, orders, log)
            settle(book, fills, days.dates, row, nav, log)
            held = scratch.held[: _find(book.shares, scratch.held)]
            value, balance.short_value = value_of(book.shares, held, days.marks[row])
            daily.cash[row], daily.nav[row] = balance.cash, balance.cash + value
            if terms.retry:
                _note_missed(
                    book, amounts, len(limit_prices) > 0, rebalancing, log, logged, scratch
                )
        if guarded:
            watch_breakers(balance, daily.nav[row], limits)
        balance.nav = daily.nav[row]
        gross = balance.nav - balance.cash + 2 * balance.short_value
        if on_margin and balance.nav < terms.maintenance_margin * gross:
            balance.liquidating = True
        first, turn = row + 1, turn + (row == due)
    return first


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
    scratch: Scratch,
) -> Orders:
    """The orders that may be sent on `row`, when the book is worth `nav` at its fill prices."""
    balance = book.balance
    if has_breakers(terms.limits):
        # A trip holds back one rebalance, and rearms at the next with a new peak.
        if rebalancing and balance.held_back:
            balance.peak, balance.tripped = nav, 0
        watch_breakers(balance, nav, terms.limits)
        if rebalancing:
            balance.held_back = balance.tripped != 0
    orders = size(book, amounts, limit_prices, days, row, nav, terms, log, scratch)
    gate(orders, book, days, nav, terms, log, scratch)
    return orders


@compilable
def _in_full(orders: Orders, scratch: Scratch) -> Fills:
    cost = scratch.sums[0][: len(orders.column)]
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
def _find(values: np.ndarray, found: np.ndarray) -> int:
    """Write the columns of the values that are not 0 at the start of `found`, and count them."""
    count = 0
    for column in range(len(values)):
        found[count] = column
        count += values[column] != 0
    return count


@compilable
def _note_missed(
    book: Book,
    weights: np.ndarray,
    in_shares: bool,
    rebalancing: bool,
    log: Log,
    first: int,
    scratch: Scratch,
) -> None:
    """Save for a retry the weights that did not fill, and the buys that a failed sale left short.

    A retry that fills anything is the last. Orders in shares are for their day alone.
    """
    unpriced, lacked_cash, unsold, filled = scratch.sums[0], scratch.sums[1], False, False
    unpriced[:] = lacked_cash[:] = 0
    for at in range(first, log.size[0]):
        column, reason, quantity = int(log.table[at, 1]), log.table[at, 2], log.table[at, 3]
        filled |= reason == Reason.FILLED.value
        if reason == Reason.NO_PRICE.value or reason == Reason.NOT_FILLED.value:
            unpriced[column] = 1
            unsold |= quantity < 0
        elif reason == Reason.CASH_SHORT.value:
            lacked_cash[column] = 1
    again = not in_shares and (rebalancing or not filled)
    for column in range(len(weights)):
        book.missed[column] = again and unpriced[column] == 1
        wanted = book.missed[column] or (again and unsold and lacked_cash[column] == 1)
        book.pending[column] = weights[column] if wanted else np.nan


def _packed(decisions: Decisions, days: Days, counted_from: int) -> _Packed:
    rows = np.fromiter(decisions, np.int64, len(decisions)) - counted_from
    in_shares, symbols = np.zeros(len(rows), bool), days.marks.shape[1]
    if len(rows) and Requests not in map(type, decisions.values()):
        amounts = np.concatenate([*decisions.values()], dtype=float).reshape(-1, symbols)
        return _Packed(rows, in_shares, amounts, amounts[:0])
    amounts, limit_prices = np.zeros((len(rows), symbols)), np.full((len(rows), symbols), np.nan)
    for turn, (row, decision) in enumerate(zip(rows, decisions.values(), strict=True)):
        if isinstance(decision, Requests):
            # An order placed before a split is restated in the new shares, as a broker would do.
            ratio, splits = np.ones(symbols), (days.actions.row == row) & (days.actions.ratio > 0)
            ratio[days.actions.column[splits]] = days.actions.ratio[splits]
            amounts[turn, decision.column] = decision.quantity * ratio[decision.column]
            limit_prices[turn, decision.column] = decision.limit / ratio[decision.column]
            in_shares[turn] = True
        else:
            amounts[turn] = decision
    return _Packed(rows, in_shares, amounts, limit_prices)


def _as_record(balance: Balance) -> Any:
    """Compiled code takes a numpy record where Python takes an object with the same names."""
    return np.array([tuple(vars(balance).values())], _BALANCE)[0]


def _read_only(value: Any) -> Any:
    """numba compiles afresh for each mix of writable and read-only arrays, so give it one."""
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value).view()
        value.setflags(write=False)
    elif type(value) is tuple:
        value = tuple(map(_read_only, value))
    elif isinstance(value, tuple):
        value = type(value)(*map(_read_only, value))
    return value
