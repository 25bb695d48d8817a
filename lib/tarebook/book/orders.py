"""Orders, fills, and the log of what became of each order."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tarebook.book import compilable

# Rounding error, as a share of NAV: smaller than this is neither an order nor an overdraft.
DUST = 1e-13
# So that 2.9999999999 shares counts as 3.
SHARE_ROUNDING = 1e-9


class Reason(IntEnum):
    """What became of part of an order. Books store the names, so none is ever renamed.

    `WORDING` must list them in this order, as a run looks their words up by position.
    """

    FILLED = 0
    NO_PRICE = 1
    LIMIT_NOT_REACHED = 2
    VOLUME_CAP = 3
    CASH_SHORT = 4
    UNDER_ONE_SHARE = 5
    UNDER_MIN_TRADE = 6
    NOT_FILLED = 7
    # From here on, the gate refused it.
    NOT_PAPER = 8
    NOT_FINITE = 9
    NOT_MEMBER = 10
    SHORT_SALE = 11
    HALTED = 12
    DAILY_LOSS = 13
    DRAWDOWN = 14
    ORDER_SIZE = 15
    POSITION = 16
    TURNOVER = 17
    SECTOR = 18
    SHORT_LIMIT = 19
    CASH_FLOOR = 20
    LEVERAGE = 21


FIRST_REFUSAL = Reason.NOT_PAPER
WORDING = {
    Reason.FILLED: "filled",
    Reason.NO_PRICE: "no price",
    Reason.LIMIT_NOT_REACHED: "limit not traded through",
    Reason.VOLUME_CAP: "volume cap",
    Reason.CASH_SHORT: "cash short",
    Reason.UNDER_ONE_SHARE: "under one share",
    Reason.UNDER_MIN_TRADE: "under the minimum trade",
    Reason.NOT_FILLED: "not filled by the broker",
    Reason.NOT_PAPER: "not a paper account",
    Reason.NOT_FINITE: "size is not finite",
    Reason.NOT_MEMBER: "not in the universe",
    Reason.SHORT_SALE: "short sale",
    Reason.HALTED: "halted",
    Reason.DAILY_LOSS: "daily loss breaker",
    Reason.DRAWDOWN: "drawdown breaker",
    Reason.ORDER_SIZE: "order size limit",
    Reason.POSITION: "position limit",
    Reason.TURNOVER: "turnover limit",
    Reason.SECTOR: "sector limit",
    Reason.SHORT_LIMIT: "short limit",
    Reason.CASH_FLOOR: "cash floor",
    Reason.LEVERAGE: "leverage",
}


@dataclass(frozen=True)
class Order:
    """A DAY order for `quantity` shares, negative to sell; at the market unless it has a limit.

    >>> tb.backtest(lambda view: [tb.Order("KO", 10, limit=0.99 * view.close("KO"))], market)
    """

    symbol: str
    quantity: float
    limit: float | None = None


class Requests(NamedTuple):
    """A rule's orders as arrays, in the shares and prices of the day on which it decided.

    `limit` is NaN for an order at the market.
    """

    column: np.ndarray
    quantity: np.ndarray
    limit: np.ndarray

    def named(self, symbols: Sequence[str]) -> list[Order]:
        return [
            Order(symbols[column], float(quantity), float(limit) if limit > 0 else None)
            for column, quantity, limit in zip(*self, strict=True)
        ]


# Weights in symbol order, in which NaN keeps a holding as it is; or orders; or no decision.
Decision = np.ndarray | Requests | None
# Those that were made, by row and in order.
Decisions = dict[int, np.ndarray | Requests]


class Orders(NamedTuple):
    """One day's orders, at most one a symbol. Sizing and the gate shrink `quantity` in place.

    `held` is the shares that the book has before them. `cost_rate` is a fraction of traded value.
    """

    row: int
    whole_shares: bool
    column: np.ndarray
    quantity: np.ndarray
    held: np.ndarray
    price: np.ndarray
    cost_rate: np.ndarray
    limit: np.ndarray


class Fills(NamedTuple):
    column: np.ndarray
    quantity: np.ndarray
    price: np.ndarray
    cost: np.ndarray


class Entries(NamedTuple):
    """Parts of orders: each one's day, symbol, `Reason`, signed shares, price and cost."""

    row: np.ndarray
    column: np.ndarray
    reason: np.ndarray
    quantity: np.ndarray
    price: np.ndarray
    cost: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> "Entries":
        return cls(*table.T[:3].astype(np.int64), *table.T[3:])

    def take(self, which: np.ndarray) -> "Entries":
        chosen = which.nonzero()[0]
        return self if len(chosen) == len(which) else Entries(*(values[chosen] for values in self))

    @property
    def fills(self) -> "Entries":
        return self.take(self.reason == Reason.FILLED)

    @property
    def unfilled(self) -> "Entries":
        """What lacked a price, volume or cash."""
        return self.take((self.reason != Reason.FILLED) & (self.reason < FIRST_REFUSAL))

    @property
    def refused(self) -> "Entries":
        return self.take(self.reason >= FIRST_REFUSAL)


class Log(NamedTuple):
    """`Entries` as they are written: the first `size[0]` rows of a table with room to spare."""

    table: np.ndarray
    size: np.ndarray


class Scratch(NamedTuple):
    """Arrays with an entry a symbol, for the driver to work in.

    `column` and the rows of `numbers` become a day's `Orders`. `zeros` is never written to.
    """

    held: np.ndarray
    missed: np.ndarray
    column: np.ndarray
    numbers: np.ndarray
    sums: np.ndarray
    zeros: np.ndarray

    @classmethod
    def of(cls, symbols: int) -> "Scratch":
        held, missed, column = np.empty((3, symbols), np.int64)
        return cls(
            held, missed, column, np.empty((5, symbols)), np.empty((2, symbols)), np.zeros(symbols)
        )


@compilable
def write(
    log: Log, row: int, column: int, reason: Reason, quantity: float, price: float, cost: float
) -> None:
    table, at = log.table, log.size[0]
    table[at, 0], table[at, 1], table[at, 2] = row, column, reason.value
    table[at, 3], table[at, 4], table[at, 5] = quantity, price, cost
    log.size[0] = at + 1


@compilable
def whole(quantity: float) -> float:
    """Round towards zero."""
    return np.trunc(quantity + np.copysign(SHARE_ROUNDING, quantity))


@compilable
def reduce_to(orders: Orders, at: int, allowed: float, reason: Reason, log: Log) -> None:
    """Shrink one order to the `allowed` quantity, and log what it lost."""
    quantity = orders.quantity[at]
    if allowed != quantity:
        allowed = whole(allowed) if orders.whole_shares else allowed
        write(log, orders.row, orders.column[at], reason, quantity - allowed, orders.price[at], 0.0)
        orders.quantity[at] = allowed


@compilable
def closing_part(quantity: float, held: float) -> float:
    """The part of an order that takes a holding towards zero. The rest adds exposure."""
    return min(max(quantity, min(-held, 0.0)), max(-held, 0.0))


@compilable
def spend_at_most(orders: Orders, cash: float, nav: float, reason: Reason, log: Log) -> None:
    """Shrink all buys by one factor, to spend no more than `cash` and the sells' proceeds.

    A buy that covers a short is never shrunk.
    """
    _, _, _, quantity, held, price, cost_rate, _ = orders
    outlay = buys = 0.0
    for at in range(len(quantity)):
        value = quantity[at] * price[at]
        outlay += value + abs(value) * cost_rate[at]
        if value > 0:
            value = (quantity[at] - closing_part(quantity[at], held[at])) * price[at]
            buys += value + value * cost_rate[at]
    shortfall = outlay - cash
    if shortfall > DUST * abs(nav):
        factor = 1 - shortfall / buys if buys > shortfall + DUST * abs(nav) else 0.0
        for at in range(len(quantity)):
            if quantity[at] > 0:
                cover = closing_part(quantity[at], held[at])
                reduce_to(orders, at, cover + (quantity[at] - cover) * factor, reason, log)
