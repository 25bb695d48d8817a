"""The stationary bootstrap (Politis and Romano 1994), kept as how often each day was drawn.

Every resampled mean is then one matrix product, and every statistic shares the same draws.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

# A column that is zero on all but fewer days than this has no spread that a resample can measure.
MIN_ACTIVE_DAYS = 20
# A daily difference this small is rounding.
NEGLIGIBLE = 1e-12
COLUMNS_AT_ONCE = 500
MAX_AUTOCORRELATION = 0.99


class Draws(NamedTuple):
    """`counts` has a row a draw, with the number of times that it holds each day."""

    counts: np.ndarray
    block: int

    @property
    def widening(self) -> float:
        """Few blocks give a spread that is too small, by block / days, and noisy besides.

        The noise costs up to twice as much again in the far tail, where many variants put the bar.
        """
        return 1 + 3 * self.block / self.counts.shape[1]

    def carry_over(self, rho: np.ndarray) -> np.ndarray:
        """Each block's end cuts the link to the day after, which hides some of a mean's spread.

        This is the true spread over the drawn one, for a first-order autoregression.
        """
        rho = rho.clip(0, MAX_AUTOCORRELATION)
        kept = rho * (1 - 1 / self.block)
        return np.sqrt((1 + rho) / (1 - rho) * (1 - kept) / (1 + kept))


class Resampled(NamedTuple):
    """Each column's t-statistic, and a row a draw of what it would be with no edge."""

    t: np.ndarray
    null_t: np.ndarray


def block_length(values: np.ndarray) -> int:
    """The mean length of a block: the cube root of the days, or more if the series is persistent.

    The stretch is Politis and White's (2004) optimum for a first-order autoregression.
    """
    rho = min(max(autocorrelation(values[:, None])[0], 0), MAX_AUTOCORRELATION)
    stretch = max((2 * rho / (1 - rho**2)) ** (2 / 3), 1)
    return max(round(min(len(values) ** (1 / 3) * stretch, len(values) / 4)), 1)


def autocorrelation(columns: np.ndarray) -> np.ndarray:
    """Each column's correlation with its own day before; 0 if it never varies."""
    centred = columns - columns.mean(axis=0)
    spread = np.einsum("ij,ij->j", centred, centred)
    return np.einsum("ij,ij->j", centred[1:], centred[:-1]) / (spread + NEGLIGIBLE**2)


@lru_cache(maxsize=1)
def draw_days(days: int, block: int, draws: int, seed: int) -> Draws:
    """Blocks start anywhere, have a geometric length with mean `block`, and wrap at the end."""
    rng = np.random.default_rng(seed)
    counts = np.empty((draws, days), np.float32)
    for row in counts:
        ends = rng.geometric(1 / block, 2 * days // block + 20).cumsum().clip(max=days)
        ends[-1] = days
        offsets = np.repeat(rng.integers(days, size=len(ends)), np.diff(ends, prepend=0))
        row[:] = np.bincount((offsets + np.arange(days)) % days, minlength=days)
    counts.flags.writeable = False
    return Draws(counts, block)


def resample(active: np.ndarray, draws: Draws) -> Resampled:
    """Scale each mean, real or drawn, by its own standard deviation, as fat tails require."""
    blocks = range(0, active.shape[1], COLUMNS_AT_ONCE)
    parts = [_resample(active[:, first : first + COLUMNS_AT_ONCE], draws) for first in blocks]
    return Resampled(*map(np.hstack, zip(*parts, strict=True)))


def _resample(active: np.ndarray, draws: Draws) -> Resampled:
    days, mean = len(active), active.mean(axis=0)
    differs = abs(active) > NEGLIGIBLE
    active_days = differs.sum(axis=0)
    spread = np.maximum(active.std(axis=0), NEGLIGIBLE)
    scale = np.where(active_days >= MIN_ACTIVE_DAYS, 1 / spread, 0)
    # The edge comes out of the days that had it. Taken from every day, a draw that missed a short
    # trial's dates would have a mean and no spread, and so set a bar that nothing could clear.
    no_edge = (active - mean * days / np.maximum(active_days, 1)).astype(np.float32)
    no_edge *= differs
    no_edge *= scale.astype(np.float32)
    sums = draws.counts @ no_edge
    squares = draws.counts @ np.square(no_edge, out=no_edge) - sums**2 / days
    widening = (draws.widening * draws.carry_over(autocorrelation(active))).astype(np.float32)
    null_t = sums / np.sqrt(np.maximum(squares, NEGLIGIBLE)) * widening
    return Resampled(mean * scale * days**0.5, null_t)


def tail_share(null: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
    """The p-value: the share of draws, the real one among them, that reach what was observed."""
    return (1 + (null >= observed).sum(axis=0)) / (1 + len(null))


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


# The work grows with the number of pairs.
MAX_VARIANTS = 2_000


def confidence_p_values(returns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A column is in the set, and cannot be told from the best, at any size below its p-value."""
    mean = returns.mean(axis=0)
    noise = ((returns - mean).T @ counts.T) / len(returns)
    products = noise @ noise.T / len(counts)
    variance = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    precision = 1 / np.sqrt(np.maximum(variance, NEGLIGIBLE**2))
    order, gaps = _eliminate((mean - mean[:, None]) * precision)
    # Who leaves when depends on no draw. So the sets are built from the winner outwards, and
    # each pair is visited once, not once a step.
    noise, precision = noise[order], precision[np.ix_(order, order)]
    widest, p_values = np.zeros(len(counts)), np.ones(len(order))
    for step in reversed(range(len(order) - 1)):
        apart = abs(noise[step + 1 :] - noise[step])
        apart *= precision[step, step + 1 :, None]
        widest = np.maximum(widest, apart.max(axis=0))
        p_values[step] = tail_share(widest, gaps[step])
    return np.maximum.accumulate(p_values)[np.argsort(order)]


def _eliminate(behind: np.ndarray) -> tuple[list[int], list[float]]:
    """Drop the column furthest behind another, until none is left. Gives each, with its gap."""
    order, gaps = [], []
    rows, leader = np.arange(len(behind)), behind.argmax(axis=1)
    for _ in rows:
        worst = int(behind[rows, leader].argmax())
        order.append(worst)
        gaps.append(behind[worst, leader[worst]])
        behind[worst] = behind[:, worst] = -np.inf
        orphaned = leader == worst
        leader[orphaned] = behind[orphaned].argmax(axis=1)
    return order, gaps
