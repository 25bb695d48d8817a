"""Errors that allow for overlapping or persistent observations (Newey and West 1987)."""

import numpy as np
from numpy.typing import ArrayLike


def long_run_covariance(scores: np.ndarray, lags: int | None = None) -> np.ndarray:
    """Of the columns, about their means. `lags` defaults to Newey and West's (1994) rule."""
    centred = scores - scores.mean(axis=0)
    if lags is None:
        lags = int(4 * (len(scores) / 100) ** (2 / 9))
    total = centred.T @ centred
    for lag in range(1, min(lags + 1, len(scores))):
        lagged = centred[lag:].T @ centred[:-lag]
        total += (1 - lag / (lags + 1)) * (lagged + lagged.T)
    return total / len(scores)


def mean_error(values: ArrayLike, lags: int | None = None) -> float:
    """The standard error of a series' mean, leaving out NaN."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return np.nan
    return float(np.sqrt(long_run_covariance(known[:, None], lags).item() / len(known)))
