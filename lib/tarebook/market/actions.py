"""Splits, distributions and delistings, and what they do to carried and adjusted prices."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

# In trading days of New York, so two weeks.
DELISTED_AFTER_DAYS = 10
# The smallest split that prices alone reveal. A smaller one looks like an ordinary day's move.
TELLING_SPLIT = 5 / 4
# Nobody holds a symbol before it lists; any positive mark keeps the arithmetic finite.
UNLISTED_MARK = 1.0


class Actions(NamedTuple):
    """Sorted by row. Each share held the day before becomes `ratio` shares and `cash` dollars.

    A delisting is the case of ratio 0, with the last price as its cash.
    """

    row: np.ndarray
    column: np.ndarray
    ratio: np.ndarray
    cash: np.ndarray

    @classmethod
    def from_tables(cls, dividend: np.ndarray, split: np.ndarray) -> "Actions":
        """From day-by-symbol tables that hold 0 and 1 where nothing happened."""
        row, column = np.nonzero((dividend != 0) | (split != 1))
        return cls(row, column, split[row, column].astype(float), dividend[row, column] * 1.0)

    def in_order(self) -> "Actions":
        return self.take(np.lexsort((self.column, self.row)))

    def take(self, which: np.ndarray | slice) -> "Actions":
        return Actions(self.row[which], self.column[which], self.ratio[which], self.cash[which])


NO_ACTIONS = Actions.from_tables(np.zeros((0, 0)), np.ones((0, 0)))


def size(ratio: Any) -> Any:
    """How far a ratio is from 1, either way: a halving and a doubling are both 2."""
    return np.maximum(ratio, 1 / ratio)


def split_ratio(move: float, within: float = 1.03) -> float | None:
    """The ratio such as 3:2 or 1:10 that a move nearly is, if any: 0.495 gives 0.5."""
    large = float(size(move))
    # Small splits are made in quarters and thirds, then halves, and large ones in whole numbers.
    finest = 4 if large < 1.7 else 2 if large < 3 else 1
    simple = float(Fraction(large).limit_denominator(finest))
    if size(large / simple) >= within:
        return None
    return simple if move > 1 else 1 / simple


def ex_price(price: np.ndarray, ratio: np.ndarray, cash: np.ndarray) -> np.ndarray:
    """The price after an action that leaves a holder no richer and no poorer."""
    return (price - cash) / ratio


def last_priced(close: np.ndarray) -> np.ndarray:
    """The row of each column's last price, or -1 if it has none."""
    priced = ~np.isnan(close[::-1])
    return np.where(priced.any(axis=0), len(close) - 1 - priced.argmax(axis=0), -1)


def carry_forward(
    close: np.ndarray, actions: Actions, wait: int = DELISTED_AFTER_DAYS, halted: Sequence[int] = ()
) -> tuple[np.ndarray, Actions]:
    """Marks with no holes, and the actions with a delisting `wait` rows after each last price.

    A gap takes the last price before it, never a later one. The `halted` columns trade again
    after these rows, so they are not delisted.
    """
    missing = np.isnan(close)
    if not missing.any():
        return close, actions
    marks = close.copy()
    marks[0, missing[0]] = UNLISTED_MARK
    in_gaps = actions.take(missing[actions.row, actions.column])
    # What comes before a symbol's first price has no price to change.
    listed = [not missing[:row, column].all() for row, column in zip(*in_gaps[:2], strict=True)]
    in_gaps = in_gaps.take(np.array(listed, bool))
    eventful = set(in_gaps.row.tolist())
    for row in (np.flatnonzero(missing[1:].any(axis=1)) + 1).tolist():
        np.copyto(marks[row], marks[row - 1], where=missing[row])
        if row in eventful:
            _, column, ratio, cash = in_gaps.take(in_gaps.row == row)
            marks[row, column] = ex_price(marks[row, column], ratio, cash)
    last = last_priced(close)
    last[list(halted)] = -1
    ended = np.flatnonzero((last >= 0) & (last + wait < len(close)))
    gone = _delistings(last[ended] + wait, ended, marks, in_gaps)
    actions = Actions(*map(np.concatenate, zip(actions, gone, strict=True)))
    return marks, actions.take(np.argsort(actions.row, kind="stable"))


def _delistings(
    row: np.ndarray, column: np.ndarray, marks: np.ndarray, in_gaps: Actions
) -> Actions:
    cash = marks[row, column]
    # The cash is paid on yesterday's shares, so undo any split that the mark took in today.
    for at, symbol, ratio, _ in zip(*in_gaps, strict=True):
        cash[(row == at) & (column == symbol)] *= ratio
    return Actions(row, column, np.zeros(len(row)), cash)


def compound(actions: Actions, multiplier: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The running product of a multiplier for each action. Row t depends on no later row."""
    factor = np.ones(shape)
    np.multiply.at(factor, (actions.row, actions.column), multiplier)
    # Row by row is several times faster than accumulating down the columns.
    for before, row in pairwise(factor):
        row *= before
    return factor
