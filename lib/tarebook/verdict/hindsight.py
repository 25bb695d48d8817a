"""What could be earned just by choosing the names with hindsight.

`returns` has a row a day and a column a symbol, and is NaN where a symbol could not be held.
"""

from itertools import pairwise

import numpy as np

# The shares of the names that the tilts hold. A single cut-off would miss books at the others.
TILT_SHARES = np.array([1 / 20, 1 / 10, 1 / 5, 1 / 3, 1 / 2])
VOLATILITY_MONTHS = 12


def held_fixed(weights: np.ndarray, returns: np.ndarray, cash: np.ndarray) -> np.ndarray:
    """The daily return of holding a book's average weights, with the rest in cash.

    A symbol's average is over the days on which it could be held, so that a late listing that
    was then always held counts in full.
    """
    listed = ~np.isnan(returns)
    average = weights.sum(axis=0, where=listed) / np.maximum(listed.sum(axis=0), 1)
    return cash + np.where(listed, returns - cash[:, None], 0) @ average


def tilts(days: np.ndarray, returns: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The daily returns of the smallest and the most volatile names, each less equal weight.

    On a list drawn up late, such names are there because they went on to rise. Each month's ten
    portfolios are formed on the `size` at the end of the month before, and a year's volatility.
    """
    month = days.astype("datetime64[M]").astype(int)
    starts = np.flatnonzero(np.diff(month, prepend=month[0] - 1))
    listed = ~np.isnan(returns)
    known = np.where(listed, returns, 0)
    squares, counts = (
        _over_a_year(np.add.reduceat(x, starts, dtype=float))[:-1] for x in (known**2, listed)
    )
    starts = starts[1:]
    names = (listed[starts] & (counts > 0))[:, None]
    scores = np.stack([size[starts - 1], -squares / np.maximum(counts, 1)], axis=1)
    # An unknown size ranks after the known ones, and a name that cannot be held after that.
    ranks = np.where(names, np.nan_to_num(scores, nan=1e300), np.inf).argsort().argsort()
    count = names.sum(axis=2, keepdims=True).clip(1)
    held = np.maximum(np.round(TILT_SHARES[:, None] * count), 1)[:, None]
    weights = ((ranks[:, :, None] < held) / held - 1 / count[:, None]) * names[:, None]
    tilted = np.zeros((len(days), 2 * len(TILT_SHARES)))
    for (start, end), each in zip(pairwise([*starts, len(days)]), weights, strict=True):
        tilted[start:end] = known[start:end] @ np.concatenate(each).T
    return tilted


def _over_a_year(monthly: np.ndarray) -> np.ndarray:
    """Each month's sum with those before it, up to a year's."""
    totals = monthly.cumsum(axis=0)
    totals[VOLATILITY_MONTHS:] -= totals[:-VOLATILITY_MONTHS].copy()
    return totals
