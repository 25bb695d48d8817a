"""The book, and the only two things that change it: corporate actions and fills."""

from typing import NamedTuple

import numpy as np

from tarebook.market.actions import Actions
from tarebook.shadow.old_step.breakers import Breaker
from tarebook.shadow.old_step.orders import DUST, Fills

DEFAULT_SEED = 100_000.0
_NOTHING_HELD = np.zeros(0)


class Book(NamedTuple):
    """Cash and as-traded shares, with the NAV at which they were last marked."""

    cash: float
    shares: np.ndarray
    nav: float
    breaker: Breaker
    has_traded: bool = False

    @classmethod
    def seeded(cls, seed: float, symbols: int) -> "Book":
        return cls(float(seed), np.zeros(symbols), float(seed), Breaker(peak=float(seed)))


class Days(NamedTuple):
    """The days since the book was last marked: a row of closing marks for each.

    The actions' rows count from the first of these days. `interest` is each day's return on cash.
    """

    marks: np.ndarray
    actions: Actions | None = None
    interest: np.ndarray | None = None


def hold(book: Book, days: Days) -> tuple[np.ndarray | float, np.ndarray, np.ndarray, np.ndarray]:
    """Carry the book through days without trading.

    Gives each day's cash (one number if it never moves), each day's NAV, the last day's shares,
    and the shares that each action applied to.
    """
    marks, actions, interest = days
    shares = held = book.shares
    cash: np.ndarray | float = book.cash
    income: np.ndarray | float = 0.0
    entitled = _NOTHING_HELD
    if actions is not None:
        row, column, ratio, per_share = actions
        entitled = shares[column]
        splits = (ratio != 1).nonzero()[0]
        if len(splits):
            path = np.tile(shares, (len(marks) + 1, 1))
            for at in splits:
                path[row[at] + 1 :, column[at]] *= ratio[at]
            entitled, held, shares = path[row, column], path[1:], path[-1].copy()
        income = np.bincount(row, entitled * per_share, len(marks))
    if interest is not None:
        growth = np.multiply.accumulate(1 + interest)
        cash = growth * (cash + np.add.accumulate(income / growth))
    elif actions is not None:
        cash = cash + np.add.accumulate(income)
    # Row by row, so a day's value does not depend on how many days are marked with it.
    return cash, np.vecdot(marks, held) + cash, shares, entitled


def settle(cash: float, shares: np.ndarray, fills: Fills, nav: float) -> tuple[float, np.ndarray]:
    """Cash and shares after fills, of which a symbol has at most one."""
    cash -= float(fills.quantity.dot(fills.price) + np.add.reduce(fills.cost))
    shares = shares.copy()
    shares[fills.column] += fills.quantity
    # Buys that were shrunk to the cash leave none, not a rounding error.
    return (0.0 if abs(cash) <= DUST * nav else cash), shares
