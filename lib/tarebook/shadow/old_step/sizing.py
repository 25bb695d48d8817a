"""Turn a decision into the orders that the fill day's prices, volume and cash allow."""

from typing import NamedTuple

import numpy as np

from tarebook.shadow.old_step.orders import (
    DUST,
    Cut,
    Orders,
    Requests,
    affordable,
    reduce_to,
    whole,
)

DEFAULT_VOLUME_CAP = 0.10

NO_PRICE = "no price"
LIMIT_NOT_REACHED = "limit not traded through"
VOLUME_CAP = "volume cap"
CASH_SHORT = "cash short"
UNDER_ONE_SHARE = "under one share"


class Quotes(NamedTuple):
    """The fill day, by symbol. Every `price` is positive: one that cannot trade has its mark.

    `tradable` and `max_shares` may be None for "all" and "no cap". `bar` is the day's open,
    high and low, against which a limit order rests; without it only `price` is known.
    """

    price: np.ndarray
    cost_rate: np.ndarray
    tradable: np.ndarray | None = None
    max_shares: np.ndarray | None = None
    bar: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None


def size(
    decision: np.ndarray | Requests,
    quotes: Quotes,
    shares: np.ndarray,
    cash: float,
    nav: float,
    whole_shares: bool,
) -> tuple[Orders, list[Cut]]:
    """The orders to put to the gate, and what expires unfilled."""
    cuts: list[Cut] = []
    if isinstance(decision, Requests):
        orders = _from_requests(decision, quotes, shares, whole_shares, cuts)
    else:
        orders = _from_weights(decision, quotes, shares, nav, whole_shares, cuts)
    if quotes.tradable is not None:
        allowed = orders.quantity * quotes.tradable[orders.column]
        orders = reduce_to(orders, allowed, NO_PRICE, cuts, whole_shares)
    if quotes.max_shares is not None:
        cap = quotes.max_shares[orders.column]
        allowed = np.minimum(np.maximum(orders.quantity, -cap), cap)
        orders = reduce_to(orders, allowed, VOLUME_CAP, cuts, whole_shares)
    shrunk = affordable(orders, cash, nav)
    if shrunk is not None:
        orders = reduce_to(orders, shrunk, CASH_SHORT, cuts, whole_shares)
    return orders, cuts


def _from_weights(
    weights: np.ndarray,
    quotes: Quotes,
    shares: np.ndarray,
    nav: float,
    whole_shares: bool,
    cuts: list[Cut],
) -> Orders:
    target = weights * nav / quotes.price
    if whole_shares:
        target = _rounded(np.arange(len(target)), target, quotes, cuts)
    change = target - shares
    column = (abs(change * quotes.price) > DUST * nav).nonzero()[0]
    return Orders(column, change[column], quotes.price[column], quotes.cost_rate[column])


def _from_requests(
    requests: Requests, quotes: Quotes, shares: np.ndarray, whole_shares: bool, cuts: list[Cut]
) -> Orders:
    column, quantity, limit = requests
    if whole_shares:
        quantity = _rounded(column, quantity, quotes, cuts)
    # An exit that misses the holding only by rounding is neither a short nor leaves a crumb.
    held = shares[column]
    quantity = np.where(abs(held + quantity) <= DUST * held, -held, quantity)
    price = first = high = low = quotes.price[column]
    if quotes.bar is not None:
        first, high, low = (np.where(np.isnan(x[column]), price, x[column]) for x in quotes.bar)
    side = np.sign(quantity)
    at_market = np.isnan(limit)
    reached = at_market | (side * np.where(side > 0, low, high) < side * limit)
    # A resting order gets its own limit, unless the day opened better.
    limit_price = side * np.minimum(side * first, side * limit)
    price = np.where(reached & ~at_market, limit_price, price)
    orders = Orders(column, quantity, price, quotes.cost_rate[column], limit).take(quantity != 0)
    allowed = (quantity * reached)[quantity != 0]
    return reduce_to(orders, allowed, LIMIT_NOT_REACHED, cuts, whole_shares)


def _rounded(
    column: np.ndarray, quantity: np.ndarray, quotes: Quotes, cuts: list[Cut]
) -> np.ndarray:
    """Whole shares. Rounding is routine, and is reported only where it leaves nothing."""
    rounded = whole(quantity)
    lost = (rounded == 0) & (quantity != 0)
    if lost.any():
        cuts.append(Cut(UNDER_ONE_SHARE, column[lost], quantity[lost], quotes.price[column[lost]]))
    return rounded
