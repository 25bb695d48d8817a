"""Statistics that stand beside a verdict, and decide nothing."""

from functools import cache
from itertools import combinations
from math import e, inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tarebook import metrics
from tarebook.verdict.alpha import NEGLIGIBLE
from tarebook.verdict.bootstrap import Draws

NORMAL = NormalDist()
# What every interval covers.
CONFIDENCE = 0.95
DRAWDOWN_DRAWS = 400
BLOCKS = 16
CELLS_AT_ONCE = 50_000
# Groups that are correlated at least this much on average, either way, are one bet.
SAME_BET = 0.5


class Sharpe(NamedTuple):
    """How far a Sharpe ratio can be trusted (Bailey and Lopez de Prado 2012, 2014).

    Ratios are per period, not annual, and kurtosis is raw: 3 for normal returns.
    """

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

    def min_track_record(self, bar: float = 0.0) -> float:
        """The periods needed to show that a ratio like this one is above `bar`."""
        if self.ratio <= bar:
            return inf
        return 1 + self.variance * (NORMAL.inv_cdf(CONFIDENCE) / (self.ratio - bar)) ** 2


def expected_maximum(trials: int, variance: float = 1.0) -> float:
    """The expected largest of independent normal draws with mean zero."""
    if trials < 2:
        return 0.0
    near, far = NORMAL.inv_cdf(1 - 1 / trials), NORMAL.inv_cdf(1 - 1 / (trials * e))
    return ((1 - np.euler_gamma) * near + np.euler_gamma * far) * sqrt(variance)


def sharpe_gap(
    days: np.ndarray, own: np.ndarray, other: np.ndarray, draws: Draws, per_year: int
) -> tuple[float, tuple[float, float]]:
    """The difference of two annual Sharpe ratios, and its interval. Returns are above cash."""
    pair = np.column_stack([own, other])
    spread = pair.std(axis=0)
    if spread.min() < NEGLIGIBLE:
        return np.nan, (np.nan, np.nan)
    pair /= spread
    sums = draws.sums(days, np.column_stack([pair, pair**2, np.ones(len(days))]))
    mean, square = np.split(sums[:, :-1] / np.maximum(sums[:, -1:], 1), 2, axis=1)
    ratios = mean / np.sqrt(np.maximum(square - mean**2, NEGLIGIBLE)) * per_year**0.5
    gap = metrics.sharpe(own, per_year) - metrics.sharpe(other, per_year)
    return gap, _middle(ratios[:, 0] - ratios[:, 1])


def drawdown_gap(own: np.ndarray, other: np.ndarray) -> tuple[float, tuple[float, float]]:
    """The difference of two worst drawdowns, and its interval.

    A drawdown depends on the order of the days, so the draws are paths made of long blocks.
    """
    periods, block = len(own), round(len(own) ** (2 / 3))
    starts = np.random.default_rng(0).integers(periods, size=(DRAWDOWN_DRAWS, periods // block + 1))
    drawn = (starts[:, :, None] + np.arange(block)).reshape(DRAWDOWN_DRAWS, -1)[:, :periods]
    paths = np.vstack([np.arange(periods), drawn])

    def worst(returns: np.ndarray) -> np.ndarray:
        nav = (1 + returns).take(paths, mode="wrap").cumprod(axis=1)
        return (nav / np.maximum.accumulate(nav, axis=1).clip(1)).min(axis=1)

    gaps = worst(own) - worst(other)
    return float(gaps[0]), _middle(gaps[1:])


def _middle(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


@cache
def splits(blocks: int = BLOCKS) -> np.ndarray:
    """A row for each way to take half of the blocks, with 1 for those taken."""
    taken = np.array(list(combinations(range(blocks), blocks // 2)))
    return np.eye(blocks)[taken].sum(axis=1)


def overfitting_probability(returns: np.ndarray, blocks: int = BLOCKS) -> float:
    """How often the best Sharpe ratio in one half of the days is below the median in the other.

    This is the probability of backtest overfitting (Bailey, Borwein, Lopez de Prado and Zhu 2017).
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
    """The columns' covariance, allowing for overlap or persistence (Newey and West 1987).

    `lags` defaults to Newey and West's (1994) rule.
    """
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


class Bets(NamedTuple):
    """How few independent bets some strategies make.

    `group` numbers each column's bet from 1, and `order` puts a bet's columns side by side.
    `effective` needs no threshold: it is the participation ratio of the correlations'
    eigenvalues, which is n for n unrelated columns and 1 for copies of one.
    """

    correlation: np.ndarray
    group: np.ndarray
    order: np.ndarray
    effective: float


def independent_bets(returns: np.ndarray) -> Bets:
    """Cluster the columns by average linkage (Sokal and Michener 1958)."""
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

    scaled = (returns - returns.mean(axis=0)) / np.maximum(returns.std(axis=0), NEGLIGIBLE)
    correlation = (scaled.T @ scaled / len(returns)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    count = len(correlation)
    if count == 1:
        return Bets(correlation, np.ones(1, int), np.zeros(1, int), 1.0)
    tree = linkage(1 - abs(correlation[np.triu_indices(count, 1)]), "average")
    group = fcluster(tree, 1 - SAME_BET, "distance")
    return Bets(correlation, group, leaves_list(tree), float(count**2 / (correlation**2).sum()))
