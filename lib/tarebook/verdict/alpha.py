"""Alpha: the return above the benchmark held at the strategy's own beta, with the rest in cash.

Returns are fractions a period. A table of them has a row a period and a column a strategy.
"""

from typing import Any, NamedTuple

import numpy as np

# A return, or a difference of returns, that is this small is rounding.
NEGLIGIBLE = 1e-12
# Stale prices follow the market late. Beta sums the slopes on this many periods either side of
# the benchmark's own (Dimson 1979), or that late move would pass for alpha.
LAGS = 2
# Fewer periods than this give no beta, and neither does a benchmark as still as cash.
MIN_BETA_PERIODS = 20
CASH_LIKE_DEVIATION = 0.0005


class AlphaBeta(NamedTuple):
    """Alpha and its ratio to its own volatility are annual."""

    alpha: Any
    beta: Any
    information_ratio: Any


def alpha_beta(returns: np.ndarray, benchmark: np.ndarray, cash: Any, per_year: int) -> AlphaBeta:
    """Numbers for one strategy, or arrays for a table. `cash` is what cash earned each period.

    Where there is no beta it is NaN, and alpha is the plain return above the benchmark.
    """
    alphas, beta = regress(returns.reshape(len(returns), -1), benchmark, cash)
    ratio = np.where(alphas.std(axis=0) > NEGLIGIBLE, signal_to_noise(alphas), np.nan)
    found = alphas.mean(axis=0) * per_year, beta, ratio * per_year**0.5
    return AlphaBeta(*(found if returns.ndim == 2 else (float(x[0]) for x in found)))


def regress(
    returns: np.ndarray, benchmark: np.ndarray, cash: Any, controls: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's daily alphas, a series whose mean is its alpha, and each column's beta.

    A day's value is alpha plus that day's influence on the estimate. Resampling them therefore
    allows for the slopes being estimated too, with no need to fit them again in each draw.
    `controls` are further returns, such as long-short portfolios, to take out.
    """
    periods, excess = len(benchmark), benchmark - cash
    alphas, beta = returns - benchmark[:, None], np.full(returns.shape[1], np.nan)
    if periods < MIN_BETA_PERIODS:
        return alphas, beta
    lags = range(-LAGS, LAGS + 1) if excess.std() > CASH_LIKE_DEVIATION else range(0)
    # Shifts wrap around, so that each has the benchmark's own mean.
    columns = [np.ones(periods), *(np.roll(excess, lag) for lag in lags)]
    design = np.column_stack(columns if controls is None else [*columns, controls])
    inverse = np.linalg.pinv(design.T @ design, 1e-12, hermitian=True) @ design.T
    slopes = inverse @ alphas
    alphas -= (slopes.T @ design.T).T
    # Residuals are a little smaller than the true noise, by one period for each slope.
    alphas *= inverse[0][:, None] * periods * (periods / (periods - design.shape[1])) ** 0.5
    alphas += slopes[0]
    return alphas, 1 + slopes[1 : 1 + len(lags)].sum(axis=0) if lags else beta


def with_beta_floor(alphas: np.ndarray, beta: np.ndarray, unrated: np.ndarray) -> np.ndarray:
    """`alphas` with beta taken as at least 1 where no cash rate is known, if that scores worse.

    `unrated` is the benchmark's return above cash in those periods, and 0 in the others. Without
    this, the interest that a bill fund earns would pass for alpha.
    """
    if not unrated.any():
        return alphas
    floored = alphas + np.outer(np.fmin(beta - 1, 0), unrated).T
    return np.where(signal_to_noise(floored) < signal_to_noise(alphas), floored, alphas)


def signal_to_noise(alphas: np.ndarray) -> np.ndarray:
    """Each column's mean over its standard deviation."""
    mean = alphas.mean(axis=0)
    variance = np.einsum("ij,ij->j", alphas, alphas) / len(alphas) - mean**2
    return mean / np.sqrt(np.maximum(variance, NEGLIGIBLE**2))
