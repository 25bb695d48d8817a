"""Statistics that stand beside a verdict, and decide nothing."""

from functools import cache
from itertools import combinations
from math import e, inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tarebook.verdict.bootstrap import NEGLIGIBLE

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


BLOCKS = 16
CELLS_AT_ONCE = 50_000


@cache
def splits(blocks: int = BLOCKS) -> np.ndarray:
    """A row for each way to take half of the blocks, with 1 for those taken."""
    taken = np.array(list(combinations(range(blocks), blocks // 2)))
    return np.eye(blocks)[taken].sum(axis=1)


def overfitting_probability(returns: np.ndarray, blocks: int = BLOCKS) -> float:
    """How often the best Sharpe ratio in one half of the days is below the median in the other.

    A winner that lands on the median counts as half, so that noise gives 0.5 for any count.
    """
    if returns.shape[1] < 2 or len(returns) < 2 * blocks:
        return np.nan
    parts = np.array_split(returns, blocks)
    sums = np.array([part.sum(axis=0) for part in parts])
    squares = np.array([np.square(part).sum(axis=0) for part in parts])
    # Each split is the mirror of another, so half of them, used both ways round, make all.
    halves = splits(blocks)[splits(blocks)[:, 0] == 1]
    overfit = 0.0
    for half in np.array_split(halves, 1 + len(halves) * returns.shape[1] // CELLS_AT_ONCE):
        # This rises with the Sharpe ratio, and only the order matters.
        one, other = (
            side @ sums / np.sqrt(side @ squares + NEGLIGIBLE**2) for side in (half, 1 - half)
        )
        for chosen_on, tested_on in ((one, other), (other, one)):
            winner = np.take_along_axis(tested_on, chosen_on.argmax(axis=1)[:, None], axis=1)
            overfit += np.heaviside(np.sign(tested_on - winner).sum(axis=1), 0.5).sum()
    return float(overfit / (2 * len(halves)))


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


# Groups that are correlated at least this much on average, either way, are one bet.
SAME_BET = 0.5


class Bets(NamedTuple):
    """`group` numbers each column's bet from 1, and `order` puts a bet's columns side by side.

    `effective` needs no threshold: it is the participation ratio of the correlations'
    eigenvalues, which is n for n unrelated columns and 1 for copies of one.
    """

    correlation: np.ndarray
    group: np.ndarray
    order: np.ndarray
    effective: float


def independent_bets(returns: np.ndarray, same_bet: float = SAME_BET) -> Bets:
    """Cluster the columns by average linkage (Sokal and Michener 1958)."""
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

    scaled = (returns - returns.mean(axis=0)) / np.maximum(returns.std(axis=0), NEGLIGIBLE)
    correlation = (scaled.T @ scaled / len(returns)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    count = len(correlation)
    if count == 1:
        return Bets(correlation, np.ones(1, int), np.zeros(1, int), 1.0)
    tree = linkage(1 - abs(correlation[np.triu_indices(count, 1)]), "average")
    group = fcluster(tree, 1 - same_bet, "distance")
    return Bets(correlation, group, leaves_list(tree), float(count**2 / (correlation**2).sum()))
