"""What could be earned just by choosing the names with hindsight.

`returns` has a row a day and a column a symbol, and is NaN where a symbol could not be held.
"""

from itertools import pairwise

import numpy as np

# Each tilt holds this share of the names. No one cut stands in for the others.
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
    squares, counts = (np.add.reduceat(x, starts, dtype=float) for x in (known**2, listed))
    tilted = np.zeros((len(days), 2 * len(TILT_SHARES)))
    for number, (start, end) in enumerate(pairwise([*starts[1:], len(days)]), 1):
        year = slice(max(number - VOLATILITY_MONTHS, 0), number)
        seen = counts[year].sum(axis=0)
        names = np.flatnonzero(listed[start] & (seen > 0))
        if not len(names):
            continue
        variance = squares[year].sum(axis=0)[names] / seen[names]
        ranks = np.argsort([size[start - 1, names], -variance], kind="stable").argsort()
        held = np.maximum(np.round(TILT_SHARES * len(names)), 1)[:, None]
        weights = (ranks[:, None] < held) / held - 1 / len(names)
        tilted[start:end] = known[start:end, names] @ weights.reshape(-1, len(names)).T
    return tilted
