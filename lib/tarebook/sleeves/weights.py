"""Helpers with which a rule turns scores into weights."""

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tarebook.errors import RuleError


def top(scores: ArrayLike, count: int) -> Any:
    """Equal weights on the `count` highest scores, or on all that are known if there are fewer.

    NaN is never picked. Names tied for the last place share it, so their order cannot matter.
    Scores in a Series give weights in one, a DataFrame is taken row by row, and the rest give an
    array.

    >>> tb.top([0.3, -0.1, 0.2], 2)
    array([0.5, 0. , 0.5])
    """
    if type(scores) is not np.ndarray or scores.dtype.char != "d":
        if isinstance(scores, pd.Series):
            return pd.Series(top(scores.to_numpy(float), count), scores.index)
        if isinstance(scores, pd.DataFrame):
            rows = [top(row, count) for row in np.ascontiguousarray(scores.to_numpy(float))]
            weights = np.array(rows).reshape(scores.shape)
            return pd.DataFrame(weights, scores.index, scores.columns, copy=False)
        scores = np.asarray(scores, dtype=float)
    if count < 1 or count != int(count) or scores.ndim != 1:
        raise RuleError(
            f"top needs one score a symbol and a whole count from 1, "
            f"not shape {scores.shape} and count {count}"
        )
    count = int(count)
    # NaN sorts last, so the scores are negated and the best come first.
    ranked = -scores
    ranked.sort()
    if count >= len(scores) or isnan(cutoff := -ranked.item(count - 1)):
        return equally(~np.isnan(scores))
    weights = (scores >= cutoff).astype(float)
    weights *= 1 / count
    if -ranked.item(count) == cutoff:
        tied = scores == cutoff
        weights[tied] *= 1 - (np.count_nonzero(weights) - count) / np.count_nonzero(tied)
    return weights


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
