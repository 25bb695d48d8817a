"""The gate that every order passes, in a backtest, a shadow book and a paper account.

An order that breaks a limit is trimmed to it, and only the excess is refused. Limits on holdings
bind the part of an order that adds exposure, so none forces a trade or stops a book from closing
a holding, long or short.
"""

import numpy as np

from tarebook.book import compilable
from tarebook.book.ledger import Balance, Book
from tarebook.book.orders import (
    DUST,
    Log,
    Orders,
    Reason,
    Scratch,
    closing_part,
    reduce_to,
    spend_at_most,
)
from tarebook.book.terms import Bounds, Days, Terms, on_day


@compilable
def gate(
    orders: Orders, book: Book, days: Days, nav: float, terms: Terms, log: Log, scratch: Scratch
) -> None:
    """Shrink the orders to what may trade. `nav` is the book's at the day's fill prices."""
    balance, limits = book.balance, terms.limits
    members = days.members[on_day(days.members, orders.row)]
    _, _, columns, quantity, held, price, _, _ = orders
    halt = Reason.DAILY_LOSS if balance.tripped == Reason.DAILY_LOSS.value else Reason.DRAWDOWN
    for at, column in enumerate(columns):
        if not terms.paper:
            reduce_to(orders, at, 0.0, Reason.NOT_PAPER, log)
        if not np.isfinite(quantity[at] * price[at] * nav):
            reduce_to(orders, at, 0.0, Reason.NOT_FINITE, log)
        if limits.max_short == 0 and quantity[at] < -max(held[at], 0.0):
            reduce_to(orders, at, -max(held[at], 0.0), Reason.SHORT_SALE, log)
        if not members[column] or terms.halted or balance.tripped:
            why = Reason.HALTED if terms.halted else halt
            why = why if members[column] else Reason.NOT_MEMBER
            reduce_to(orders, at, closing_part(quantity[at], held[at]), why, log)
    if not balance.liquidating:
        _apply_limits(orders, book, days.prices[orders.row], nav, terms, log, scratch)


@compilable
def _apply_limits(
    orders: Orders,
    book: Book,
    prices: np.ndarray,
    nav: float,
    terms: Terms,
    log: Log,
    scratch: Scratch,
) -> None:
    """Order matters: limits that can trim a closing order go before those that use its room."""
    limits, cash, opening = terms.limits, book.balance.cash, not book.balance.has_traded
    _, _, _, quantity, held, price, _, _ = orders
    if limits.max_order < np.inf and not opening:
        for at in range(len(quantity)):
            most = limits.max_order * nav / price[at]
            _trim(orders, at, min(max(quantity[at], -most), most), nav, Reason.ORDER_SIZE, log)
    if limits.max_position < np.inf:
        for at in range(len(quantity)):
            most = limits.max_position * nav / price[at]
            low, high = min(-most - held[at], 0.0), max(most - held[at], 0.0)
            _trim(orders, at, min(max(quantity[at], low), high), nav, Reason.POSITION, log)
    if limits.max_turnover < np.inf and not opening:
        one_way = 0.0
        for at in range(len(quantity)):
            one_way += abs(quantity[at]) * price[at] / 2
        if one_way > limits.max_turnover * nav:
            factor = limits.max_turnover * nav / one_way
            for at in range(len(quantity)):
                _trim(orders, at, quantity[at] * factor, nav, Reason.TURNOVER, log)
    if limits.max_sector < np.inf:
        _cap(orders, book, prices, terms, limits.max_sector, nav, Reason.SECTOR, log, scratch)
    if limits.max_short > 0 or limits.max_gross != 1:
        _cap(orders, book, prices, terms, limits.max_short, nav, Reason.SHORT_LIMIT, log, scratch)
        _cap(orders, book, prices, terms, limits.max_gross, nav, Reason.LEVERAGE, log, scratch)
    if limits.min_cash > -np.inf:
        spend_at_most(orders, cash - limits.min_cash * nav, nav, Reason.CASH_FLOOR, log)
    if limits.max_gross <= 1:
        # Sizing did this too, but a sell that has been refused since leaves less to buy with.
        spend_at_most(orders, cash, nav, Reason.LEVERAGE, log)


@compilable
def _cap(
    orders: Orders,
    book: Book,
    prices: np.ndarray,
    terms: Terms,
    limit: float,
    nav: float,
    reason: Reason,
    log: Log,
    scratch: Scratch,
) -> None:
    """Hold each group's gross exposure to a limit, by shrinking all that adds to it alike.

    The groups are the sectors, or else there is one. The short limit counts the short side alone.
    """
    _, _, columns, quantity, held, price, _, _ = orders
    both_sides, by_sector = reason != Reason.SHORT_LIMIT, reason == Reason.SECTOR
    shares, sector, exposure, added = book.shares, terms.sector, scratch.sums[0], scratch.sums[1]
    exposure[:] = added[:] = 0
    for column in range(len(shares)):
        if both_sides or shares[column] < 0:
            exposure[sector[column] if by_sector else 0] += abs(shares[column]) * prices[column]
    for at, column in enumerate(columns):
        group, closing = sector[column] if by_sector else 0, closing_part(quantity[at], held[at])
        if both_sides or held[at] < 0:
            exposure[group] -= abs(closing) * price[at]
        if both_sides or quantity[at] < 0:
            added[group] += abs(quantity[at] - closing) * price[at]
    for at, column in enumerate(columns):
        group, closing = sector[column] if by_sector else 0, closing_part(quantity[at], held[at])
        room = max(limit * nav - exposure[group], 0.0)
        if added[group] > room and (both_sides or quantity[at] < 0):
            allowed = closing + (quantity[at] - closing) * (room / added[group])
            _trim(orders, at, allowed, nav, reason, log)


@compilable
def _trim(orders: Orders, at: int, allowed: float, nav: float, reason: Reason, log: Log) -> None:
    """An order that sits on a limit to within rounding is not over it."""
    if abs(orders.quantity[at] - allowed) * orders.price[at] > DUST * nav:
        reduce_to(orders, at, allowed, reason, log)


@compilable
def has_breakers(limits: Bounds) -> bool:
    return limits.max_daily_loss < np.inf or limits.max_drawdown < np.inf


@compilable
def watch_breakers(balance: Balance, nav: float, limits: Bounds) -> None:
    """Trip a breaker if `nav` is too far below the book's last close, or below its peak."""
    if not balance.tripped:
        balance.peak = max(balance.peak, nav)
        if nav < balance.nav * (1 - limits.max_daily_loss):
            balance.tripped = Reason.DAILY_LOSS.value
        elif nav < balance.peak * (1 - limits.max_drawdown):
            balance.tripped = Reason.DRAWDOWN.value
