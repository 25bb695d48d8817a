"""Orders, fills and what was cut on the way from one to the other, as arrays."""

from typing import NamedTuple

import numpy as np

from tarebook.book.orders import Decision, Order, Requests  # noqa: F401

# Rounding error, as a share of NAV: smaller than this is neither an order nor an overdraft.
DUST = 1e-13
# So that 2.9999999999 shares counts as 3.
SHARE_ROUNDING = 1e-9


class Orders(NamedTuple):
    """At most one a symbol, priced for the fill day. `cost_rate` is a fraction of traded value."""

    column: np.ndarray
    quantity: np.ndarray
    price: np.ndarray
    cost_rate: np.ndarray
    limit: np.ndarray | None = None

    def take(self, which: np.ndarray) -> "Orders":
        column, quantity, price, cost_rate, limit = self
        limit = None if limit is None else limit[which]
        return Orders(column[which], quantity[which], price[which], cost_rate[which], limit)


class Fills(NamedTuple):
    column: np.ndarray
    quantity: np.ndarray
    price: np.ndarray
    cost: np.ndarray


NO_FILLS = Fills(np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(0))


class Cut(NamedTuple):
    """The signed shares taken off some orders, and why."""

    reason: str
    column: np.ndarray
    quantity: np.ndarray
    price: np.ndarray


def fill_in_full(orders: Orders) -> Fills:
    """The simulated broker: each order fills at its own price and pays its own cost."""
    column, quantity, price, cost_rate, _ = orders
    return Fills(column, quantity, price, abs(quantity * price) * cost_rate)


def whole(quantity: np.ndarray) -> np.ndarray:
    """Round towards zero."""
    return np.trunc(quantity + np.copysign(SHARE_ROUNDING, quantity))


def reduce_to(
    orders: Orders, allowed: np.ndarray, reason: str, cuts: list[Cut], whole_shares: bool
) -> Orders:
    """Shrink orders to the `allowed` quantities, and add what they lost to `cuts`."""
    column, quantity, price, cost_rate, limit = orders
    changed = allowed != quantity
    at = changed.nonzero()[0]
    if not len(at):
        return orders
    if whole_shares:
        allowed = np.where(changed, whole(allowed), allowed)
    cuts.append(Cut(reason, column[at], (quantity - allowed)[at], price[at]))
    orders = Orders(column, allowed, price, cost_rate, limit)
    left = allowed.nonzero()[0]
    return orders if len(left) == len(column) else orders.take(left)


def affordable(orders: Orders, cash: float, nav: float) -> np.ndarray | None:
    """Quantities with all buys shrunk by one factor to spend `cash` and the sells' proceeds.

    None if they can be paid for as they are.
    """
    value = orders.quantity * orders.price
    outlay = value + abs(value) * orders.cost_rate
    shortfall = np.add.reduce(outlay) - cash
    if shortfall <= DUST * nav:
        return None
    buying = value > 0
    buys = outlay.dot(buying)
    factor = 1 - shortfall / buys if buys > shortfall + DUST * nav else 0.0
    return np.where(buying, orders.quantity * factor, orders.quantity)
