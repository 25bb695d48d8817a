"""The gate that every order passes, in a backtest, a shadow book and a paper account."""

from collections.abc import Callable
from math import isfinite
from typing import NamedTuple

import numpy as np

from tarebook.book.terms import Limits
from tarebook.errors import TarebookError
from tarebook.shadow.old_step.orders import DUST, Cut, Orders, affordable, reduce_to

REPLAY_ACCOUNT = "DU-REPLAY"
# Interactive Brokers' paper accounts start with DU, and Alpaca's with PA.
PAPER_PREFIXES = ("DU", "PA")


class Universe(NamedTuple):
    """By symbol: whether it may be bought (None for all), and its sector as a number."""

    members: np.ndarray | None = None
    sector: np.ndarray | None = None


class Context(NamedTuple):
    """The book at fill prices. A non-empty `halt` is the reason why it may only sell."""

    account: str
    cash: float
    nav: float
    shares: np.ndarray
    price: np.ndarray
    opening: bool = False
    halt: str = ""
    whole_shares: bool = False


def evaluate(
    proposal: Orders, context: Context, limits: Limits, universe: Universe
) -> tuple[Orders, list[Cut]]:
    """The part of a proposal that may trade, and each refusal with its reason.

    An order that breaks a limit is trimmed to it; only the excess is refused.
    """
    refused: list[Cut] = []
    orders, lots = proposal, context.whole_shares
    if not context.account.startswith(PAPER_PREFIXES):
        nothing = np.zeros(len(orders.column))
        return reduce_to(orders, nothing, "not a paper account", refused, lots), refused
    if not (isfinite(orders.quantity.dot(orders.price)) and isfinite(context.nav)):
        finite = np.isfinite(orders.quantity) & np.isfinite(orders.price) & isfinite(context.nav)
        allowed = np.where(finite, orders.quantity, 0.0)
        orders = reduce_to(orders, allowed, "size is not finite", refused, lots)
    if universe.members is not None:
        allowed = np.minimum(orders.quantity, np.where(universe.members[orders.column], np.inf, 0))
        orders = reduce_to(orders, allowed, "not in the universe", refused, lots)
    allowed = np.maximum(orders.quantity, -context.shares[orders.column])
    orders = reduce_to(orders, allowed, "short sale", refused, lots)
    if context.halt:
        orders = reduce_to(orders, np.minimum(orders.quantity, 0), context.halt, refused, lots)
    for name, reason, check in _CHECKS:
        if (limit := getattr(limits, name)) is None:
            continue
        within = check(orders, context, limit * context.nav, universe)
        if within is not None:
            # An order that sits on a limit to within rounding is not over it.
            over = abs(orders.quantity - within) * orders.price > DUST * context.nav
            orders = reduce_to(
                orders, np.where(over, within, orders.quantity), reason, refused, lots
            )
    # Last, since a refused sell leaves less to buy with.
    paid_for = affordable(orders, context.cash, context.nav)
    if paid_for is not None:
        orders = reduce_to(orders, paid_for, "leverage", refused, lots)
    return orders, refused


def _order_size(orders: Orders, book: Context, most: float, _: Universe) -> np.ndarray | None:
    if book.opening:
        return None
    return np.copysign(np.minimum(abs(orders.quantity), most / orders.price), orders.quantity)


def _position(orders: Orders, book: Context, most: float, _: Universe) -> np.ndarray | None:
    room = most / orders.price - book.shares[orders.column]
    return np.minimum(orders.quantity, np.maximum(room, 0))


def _turnover(orders: Orders, book: Context, most: float, _: Universe) -> np.ndarray | None:
    one_way = abs(orders.quantity).dot(orders.price) / 2
    return None if book.opening or one_way <= most else orders.quantity * (most / one_way)


def _sector(orders: Orders, book: Context, most: float, universe: Universe) -> np.ndarray | None:
    if universe.sector is None:
        raise TarebookError("max_sector needs each symbol's sector. Use a universe that has them.")
    sector, buys = universe.sector[orders.column], np.maximum(orders.quantity, 0)
    sells = orders.quantity - buys
    held = np.bincount(universe.sector, book.shares * book.price)
    room = np.maximum(most - held - np.bincount(sector, sells * orders.price, len(held)), 0)
    wanted = np.bincount(sector, buys * orders.price, len(held))
    factor = np.divide(room, wanted, out=np.ones(len(held)), where=wanted > room)
    return sells + buys * factor[sector]


def _cash_floor(orders: Orders, book: Context, least: float, _: Universe) -> np.ndarray | None:
    return affordable(orders, book.cash - least, book.nav)


# Takes its limit in dollars; gives the quantities within it, or None if all are.
_Check = Callable[[Orders, Context, float, Universe], np.ndarray | None]
# Those that can trim a sell come before those that count on the sells.
_CHECKS: list[tuple[str, str, _Check]] = [
    ("max_order", "order size limit", _order_size),
    ("max_position", "position limit", _position),
    ("max_turnover", "turnover limit", _turnover),
    ("max_sector", "sector limit", _sector),
    ("min_cash", "cash floor", _cash_floor),
]
