"""Splits, distributions and delistings, and what they do to carried and adjusted prices."""

from typing import NamedTuple

import numpy as np

DELISTED_AFTER_DAYS = 10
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

    def take(self, which: np.ndarray | slice) -> "Actions":
        return Actions(self.row[which], self.column[which], self.ratio[which], self.cash[which])


NO_ACTIONS = Actions.from_tables(np.zeros((0, 0)), np.ones((0, 0)))


def ex_price(price: np.ndarray, ratio: np.ndarray, cash: np.ndarray) -> np.ndarray:
    """The price after an action that leaves a holder no richer and no poorer."""
    return (price - cash) / ratio


def carry_forward(close: np.ndarray, actions: Actions) -> tuple[np.ndarray, Actions]:
    """Marks with no holes, and the actions with a delisting added for each long gap.

    A gap takes the last price before it, never a later one.
    """
    missing = np.isnan(close)
    if not missing.any():
        return close, actions
    marks = close.copy()
    for column in np.flatnonzero(missing.any(axis=0)):
        marks[: np.append(missing[:, column], False).argmin(), column] = UNLISTED_MARK
    # Transposed, so that each gap's start and end come out as a pair.
    edges = np.diff(np.isnan(marks.T), prepend=False, append=False).nonzero()
    in_gaps = actions.take(missing[actions.row, actions.column])
    delistings = []
    for column, first, end in zip(edges[0][::2], edges[1][::2], edges[1][1::2], strict=True):
        marks[first:end, column] = marks[first - 1, column]
        for at in np.flatnonzero(in_gaps.column == column):
            if first <= in_gaps.row[at] < end:
                later = marks[in_gaps.row[at] : end, column]
                later[:] = ex_price(later, in_gaps.ratio[at], in_gaps.cash[at])
        if end - first >= DELISTED_AFTER_DAYS:
            row = first + DELISTED_AFTER_DAYS - 1
            # That day's own action is paid beside it, to the same shares.
            same_day = in_gaps.ratio[(in_gaps.row == row) & (in_gaps.column == column)]
            delistings.append((row, column, 0.0, marks[row, column] * same_day.prod()))
    if delistings:
        added = zip(actions, zip(*delistings, strict=True), strict=True)
        actions = Actions(*(np.concatenate(pair) for pair in added))
        actions = actions.take(np.argsort(actions.row, kind="stable"))
    return marks, actions


def compound(actions: Actions, multiplier: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The running product of a multiplier for each action. Row t depends on no later row."""
    factor = np.ones(shape)
    np.multiply.at(factor, (actions.row, actions.column), multiplier)
    return np.multiply.accumulate(factor, out=factor)
