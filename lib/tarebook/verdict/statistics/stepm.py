"""Tests of many variants at once, on studentised statistics."""

import numpy as np

from tarebook.verdict.statistics.bootstrap import Resampled, tail_share


def stepm_p_values(family: Resampled) -> np.ndarray:
    """Each column's step-down adjusted p-value (Romano and Wolf 2005, 2016).

    A column is tested against the luckiest of itself and all that did worse, and never gets a
    lower p-value than one that did better. That is the largest p-value of any subset that holds
    it, so adding a column, however good, cannot lower another's.
    """
    order = np.argsort(family.t, kind="stable")
    luckiest = family.null_t[:, order]
    np.maximum.accumulate(luckiest, axis=1, out=luckiest)
    p_values = np.empty(len(order))
    p_values[order[::-1]] = np.maximum.accumulate(tail_share(luckiest, family.t[order])[::-1])
    return p_values


def spa_p_value(family: Resampled, days: int) -> float:
    """Whether any column has an edge: Hansen's (2005) consistent test of superior ability.

    Unlike StepM, it lets a plainly losing column keep its loss, so that it adds no luck.
    """
    losing = family.t < -np.sqrt(2 * np.log(np.log(max(days, 3))))
    null = family.null_t + np.where(losing, family.t, 0).astype(np.float32)
    return float(tail_share(null.max(axis=1).clip(min=0), max(family.t.max(), 0)))
