"""Read a window of history in which some days have no price."""

import numpy as np

from tarebook.market.view import MarketView, delisting_wait

# A window with more holes than this says too little about a symbol.
MIN_WINDOW_COVERAGE = 0.9


def listed(view: MarketView) -> np.ndarray:
    """A symbol in a short gap is still listed; selling it for that would be a false signal."""
    priced = ~np.isnan(view.close())
    return priced if priced.all() else ~np.isnan(view.history(delisting_wait(view))).all(axis=0)


def latest(rows: np.ndarray) -> np.ndarray:
    """Each column's last known value."""
    return rows[len(rows) - 1 - np.isnan(rows[::-1]).argmin(axis=0), np.arange(rows.shape[1])]


def window_mean(rows: np.ndarray, window: int) -> np.ndarray:
    """Each column's mean, or NaN unless the window is there and mostly known."""
    if len(rows) < window:
        return np.full(rows.shape[1], np.nan)
    missing = np.isnan(rows)
    if not missing.any():
        return rows.sum(axis=0) / len(rows)
    count = len(rows) - missing.sum(axis=0)
    enough = count >= MIN_WINDOW_COVERAGE * window
    return np.where(missing, 0, rows).sum(axis=0) / np.where(enough, count, np.nan)
