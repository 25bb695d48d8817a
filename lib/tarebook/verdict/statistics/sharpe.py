"""How far a Sharpe ratio can be trusted (Bailey and Lopez de Prado 2012, 2014).

Ratios are per period, not annual, and kurtosis is raw: 3 for normal returns.
"""

from math import e, inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tarebook.verdict.statistics.bootstrap import NEGLIGIBLE

NORMAL = NormalDist()


class Sharpe(NamedTuple):
    ratio: float
    periods: int
    skew: float = 0.0
    kurtosis: float = 3.0

    @classmethod
    def of(cls, returns: np.ndarray) -> "Sharpe":
        if returns.std() < NEGLIGIBLE:
            return cls(0.0, len(returns))
        z = (returns - returns.mean()) / returns.std()
        ratio = returns.mean() / returns.std(ddof=1)
        return cls(float(ratio), len(returns), float(np.mean(z**3)), float(np.mean(z**4)))

    @property
    def variance(self) -> float:
        """The variance of the estimate, times the periods less one."""
        return max(1 - self.skew * self.ratio + (self.kurtosis - 1) * self.ratio**2 / 4, NEGLIGIBLE)

    def probabilistic(self, bar: float = 0.0) -> float:
        """The confidence that the true ratio is above `bar`."""
        return NORMAL.cdf((self.ratio - bar) * sqrt((self.periods - 1) / self.variance))

    def deflated(self, trials: int, trial_variance: float) -> float:
        """The confidence that it is above the best that so many trials would give by luck."""
        return self.probabilistic(expected_maximum(trials, trial_variance))

    def min_track_record(self, bar: float = 0.0, confidence: float = 0.95) -> float:
        """The periods needed to show that a ratio like this one is above `bar`."""
        if self.ratio <= bar:
            return inf
        return 1 + self.variance * (NORMAL.inv_cdf(confidence) / (self.ratio - bar)) ** 2


def expected_maximum(trials: int, variance: float = 1.0) -> float:
    """The expected largest of independent normal draws with mean zero."""
    if trials < 2:
        return 0.0
    near, far = NORMAL.inv_cdf(1 - 1 / trials), NORMAL.inv_cdf(1 - 1 / (trials * e))
    return ((1 - np.euler_gamma) * near + np.euler_gamma * far) * sqrt(variance)


def resampled_ratios(returns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ratio in each draw; NaN where the returns never vary."""
    centred = returns - returns.mean()
    shift, square = np.einsum("ij,kj->ki", counts, [centred, centred**2]) / len(returns)
    variance = square - shift**2
    return (returns.mean() + shift) / np.sqrt(np.where(variance > NEGLIGIBLE**2, variance, np.nan))
