"""Helpers with which a rule turns scores into weights."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import inf, isnan, nan
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tarebook.errors import RuleError


def top(scores: ArrayLike | Mapping[str, float], count: int) -> Any:
    """Equal weights on the `count` highest scores, or on all that are known if there are fewer.

    NaN and -inf are never picked. Names tied for the last place share it, so their order cannot
    matter. Scores in a Series or a mapping give weights in a Series, a DataFrame is taken row by
    row, and the rest give an array.

    >>> tb.top([0.3, -0.1, 0.2], 2)
    array([0.5, 0. , 0.5])
    """
    if type(scores) is not np.ndarray or scores.dtype.char != "d":
        if isinstance(scores, Mapping | pd.Series):
            named = pd.Series(scores)
            return pd.Series(top(named.to_numpy(float), count), named.index)
        if isinstance(scores, pd.DataFrame):
            rows = [top(row, count) for row in np.ascontiguousarray(scores.to_numpy(float))]
            weights = np.array(rows).reshape(scores.shape)
            return pd.DataFrame(weights, scores.index, scores.columns, copy=False)
        scores = np.asarray(scores, dtype=float)
    if scores.ndim != 1:
        raise RuleError(f"top needs one score a symbol, not shape {scores.shape}")
    (count, none_or_share), ranked = _places(float(count)), scores.copy()
    ranked.sort()
    # NaN sorts last.
    known = len(ranked) if len(ranked) and not isnan(ranked.item(-1)) else ranked.searchsorted(nan)
    if count >= known or ranked.item(known - count) == -inf:
        return equally(scores > -inf)
    # With the dots it stays an array, which numpy compares faster than a number.
    cutoff = ranked[known - count, ...]
    weights = none_or_share.take(scores >= cutoff)
    if ranked.item(known - count - 1) == cutoff.item():
        tied = scores == cutoff
        weights[tied] *= 1 - (np.count_nonzero(weights) - count) / np.count_nonzero(tied)
    return weights


@cache
def _places(count: float) -> tuple[int, np.ndarray]:
    """How many there are, and the weights of a name without one and with one."""
    if count < 1 or not count.is_integer():
        raise RuleError(f"top needs a whole count from 1, not {count:g}")
    return int(count), np.array([0, 1 / count])


def equally(picked: np.ndarray) -> np.ndarray:
    """Equal weights where `picked` is true, and all cash if it never is."""
    return picked / float(np.count_nonzero(picked) or 1)


class Flagged(np.ndarray):
    """Weights that carry remarks for the run's summary."""

    remarks: Sequence[str] = ()


def flag(weights: np.ndarray, remarks: Sequence[str]) -> np.ndarray:
    flagged = weights.view(Flagged)
    flagged.remarks = remarks
    return flagged
