"""Turn a decision into the orders that the fill day's prices, volume and cash allow."""

import numpy as np

from tarebook.book import compilable
from tarebook.book.ledger import Book
from tarebook.book.orders import (
    DUST,
    Log,
    Orders,
    Reason,
    Scratch,
    reduce_to,
    spend_at_most,
    whole,
    write,
)
from tarebook.book.terms import Days, Terms, on_day


@compilable
def size(
    book: Book,
    amounts: np.ndarray,
    limit_prices: np.ndarray,
    days: Days,
    row: int,
    nav: float,
    terms: Terms,
    log: Log,
    scratch: Scratch,
) -> Orders:
    """The orders to put to the gate.

    By symbol, `amounts` are shares to trade at `limit_prices`, or target weights if that is empty.
    """
    in_shares = len(limit_prices) > 0
    orders = _wanted(book.shares, amounts, in_shares, days, row, nav, terms, log, scratch)
    quotes, max_shares = days.quotes[row], days.max_shares[on_day(days.max_shares, row)]
    _, _, columns, quantity, held, price, _, _ = orders
    for at, column in enumerate(columns):
        if in_shares and limit_prices[column] > 0:
            _rest_at_limit(orders, at, limit_prices[column], days, log)
        # A holding may always be closed, however little is left of it.
        if abs(quantity[at] * price[at]) < terms.min_trade and quantity[at] != -held[at]:
            reduce_to(orders, at, 0.0, Reason.UNDER_MIN_TRADE, log)
        if not quotes[column] > 0:
            reduce_to(orders, at, 0.0, Reason.NO_PRICE, log)
        if abs(quantity[at]) > max_shares[column]:
            cap = np.copysign(max_shares[column], quantity[at])
            reduce_to(orders, at, cap, Reason.VOLUME_CAP, log)
    if terms.limits.max_gross <= 1:
        spend_at_most(orders, book.balance.cash, nav, Reason.CASH_SHORT, log)
    return orders


@compilable
def _wanted(
    shares: np.ndarray,
    amounts: np.ndarray,
    in_shares: bool,
    days: Days,
    row: int,
    nav: float,
    terms: Terms,
    log: Log,
    scratch: Scratch,
) -> Orders:
    prices, cost_rates = days.prices[row], days.cost_rate[on_day(days.cost_rate, row)]
    columns, numbers, count = scratch.column, scratch.numbers, 0
    quantity, held, price, cost_rate = numbers[0], numbers[1], numbers[2], numbers[3]
    for column in range(len(shares)):
        amount, have = amounts[column], shares[column]
        if (amount == 0 and (in_shares or have == 0)) or np.isnan(amount):
            continue
        wanted = amount if in_shares else amount * nav / prices[column]
        if terms.whole_shares:
            # Rounding is routine, and is reported only where it leaves nothing.
            if whole(wanted) == 0 and wanted != 0:
                write(log, row, column, Reason.UNDER_ONE_SHARE, wanted, prices[column], 0.0)
            wanted = whole(wanted)
        if in_shares:
            # An exit that misses the holding only by rounding leaves no crumb, long or short.
            change = -have if abs(have + wanted) <= DUST * abs(have) else wanted
        else:
            change = wanted - have if abs((wanted - have) * prices[column]) > DUST * nav else 0.0
        if change != 0:
            columns[count], quantity[count], held[count] = column, change, have
            price[count], cost_rate[count] = prices[column], cost_rates[column]
            numbers[4, count] = np.nan
            count += 1
    return Orders(
        row,
        terms.whole_shares,
        columns[:count],
        quantity[:count],
        held[:count],
        price[:count],
        cost_rate[:count],
        numbers[4][:count],
    )


@compilable
def _rest_at_limit(orders: Orders, at: int, limit: float, days: Days, log: Log) -> None:
    """A limit order fills only if traded through: at its limit, unless the day opened better."""
    side, row, column = 1.0 if orders.quantity[at] > 0 else -1.0, orders.row, orders.column[at]
    opens, highs, lows = days.bar
    day = on_day(opens, row)
    first, best = opens[day, column], (lows if side > 0 else highs)[day, column]
    first = orders.price[at] if np.isnan(first) else first
    best = orders.price[at] if np.isnan(best) else best
    orders.limit[at] = limit
    if side * best < side * limit:
        orders.price[at] = side * min(side * first, side * limit)
    else:
        reduce_to(orders, at, 0.0, Reason.LIMIT_NOT_REACHED, log)
