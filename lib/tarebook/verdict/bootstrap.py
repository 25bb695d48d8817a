"""What luck alone would give: the stationary bootstrap, and the tests that share its draws.

A draw is kept as how often it holds each calendar week, so a resampled sum is one matrix product.
A week's count depends only on its date and the seed. Trials on different dates are thus resampled
together over the union of their days, and adding a trial changes no other trial's draws.
"""

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from math import erfc
from typing import NamedTuple, TypedDict

import numpy as np

from tarebook.calendar import week_numbers
from tarebook.verdict.alpha import NEGLIGIBLE, regress

# A strategy that acts on fewer days than this has no spread that a resample can measure.
MIN_ACTIVE_DAYS = 20
MAX_AUTOCORRELATION = 0.99
# Draws are made for this many weeks at a time.
ERA_WEEKS = 256
# A trial whose returns are missing is taken to be normal, with this many times the usual spread.
MISSING_MARGIN = 1.1
# Columns are resampled in batches of this size. Smaller batches take nearly as long each.
COLUMNS_AT_ONCE = 50
# The confidence set's work grows with the draws and with the pairs of variants.
SET_DRAWS, MAX_SET_VARIANTS = 1_000, 2_000


class Draws(NamedTuple):
    """`number` draws of the stationary bootstrap (Politis and Romano 1994).

    Blocks have a geometric length: on average `weeks` weeks, which hold `block` periods of the
    result being judged. How many make up a draw is Poisson, and not fixed.
    """

    weeks: int
    block: float
    number: int
    seed: int

    def sums(self, days: np.ndarray, values: np.ndarray, first: int | None = None) -> np.ndarray:
        """Each column's sum in each draw, or in the `first` so many. `values` has a row a day."""
        week = week_numbers(days)
        starts = np.flatnonzero(np.diff(week, prepend=week[0] - 1))
        weekly = np.zeros((week[-1] - week[0] + 1, values.shape[1]), np.float32)
        weekly[week[starts] - week[0]] = np.add.reduceat(values, starts)
        total = np.float32(0)
        for era in range(week[0] // ERA_WEEKS, week[-1] // ERA_WEEKS + 1):
            offset = era * ERA_WEEKS - week[0]
            part = weekly[max(offset, 0) : offset + ERA_WEEKS]
            counts = week_counts(era, self.weeks, self.number, self.seed)
            total += counts[max(-offset, 0) :][: len(part), :first].T @ part
        return np.asarray(total)


class Resampled(NamedTuple):
    """Each column's t-statistic, and a row a draw of what it would be with no edge."""

    t: np.ndarray
    null_t: np.ndarray


class Rivals(TypedDict):
    """All that a verdict takes from other trials, in a form that JSON can hold.

    `missing` of the `count` have no returns at hand. `maxima` has the luckiest of the rest in each
    draw, in standard errors, as base64 of half-precision floats.
    """

    count: int
    missing: int
    maxima: str


def draws_for(days: np.ndarray, alphas: np.ndarray, number: int, seed: int) -> Draws:
    """Blocks average the cube root of the periods, or more if the daily alphas are persistent.

    The stretch is Politis and White's (2004) optimum for a first-order autoregression.
    """
    rho = persistence(alphas[:, None])[0]
    stretch = max((2 * rho / (1 - rho**2)) ** (2 / 3), 1)
    block = min(len(days) ** (1 / 3) * stretch, len(days) / 4)
    a_week = len(days) / (np.ptp(week_numbers(days)) + 1)
    weeks = max(round(block / a_week), 1)
    return Draws(weeks, max(weeks * a_week, 1), number, seed)


@lru_cache(maxsize=16)
def week_counts(era: int, weeks: int, draws: int, seed: int) -> np.ndarray:
    """A row for each week of an era, with the number of each draw's blocks that cover it."""
    rng, cells = np.random.default_rng([seed, era % 2**32]), ERA_WEEKS * draws
    under_way = rng.integers(draws, size=draws - draws // weeks)
    starts = np.append(under_way, np.sort(rng.integers(cells, size=cells // weeks)))
    ends = starts + draws * rng.geometric(1 / weeks, len(starts))
    steps = np.bincount(starts, minlength=cells) - np.bincount(ends[ends < cells], minlength=cells)
    counts = steps.reshape(ERA_WEEKS, draws).cumsum(axis=0, dtype=np.float32)
    counts.flags.writeable = False
    return counts


def resample(days: np.ndarray, alphas: np.ndarray, active: np.ndarray, draws: Draws) -> Resampled:
    """Scale each mean, real or drawn, by its own standard deviation, as fat tails require.

    `alphas` has a column of daily alphas for each strategy, and `active` the days on which it acts.
    """
    periods, columns = alphas.shape
    mean, active_days = alphas.mean(axis=0), active.sum(axis=0)
    spread = np.maximum(alphas.std(axis=0), NEGLIGIBLE)
    scale = np.where(active_days >= MIN_ACTIVE_DAYS, 1 / spread, 0)
    values = np.ones((periods, 2 * columns + 1), np.float32, order="F")
    no_edge = np.multiply(alphas, scale, out=values[:, :columns])
    rho = persistence(no_edge)
    # The edge comes out of the active days. Taken from every day, a draw that missed a rare
    # trader's days would have a mean and no spread, and so set a bar that nothing could clear.
    no_edge -= active * (mean * scale * periods / np.maximum(active_days, 1)).astype(np.float32)
    np.square(no_edge, out=values[:, columns:-1])
    sums, squares, drawn = np.split(draws.sums(days, values), [columns, -1], axis=1)
    null_t = sums / np.sqrt(np.maximum(squares - sums**2 / np.maximum(drawn, 1), 1e-3))
    # Few blocks give a spread that is too small, by block / periods, and noisy besides. The noise
    # costs up to twice as much again in the far tail, where many variants put the bar.
    null_t *= 1 + 3 * draws.block / periods
    # Blocks lose the autocorrelation across their ends. Restore that variance, as for AR(1).
    kept = rho * (1 - 1 / draws.block)
    null_t *= np.sqrt((1 + rho) / (1 - rho) * (1 - kept) / (1 + kept))
    return Resampled(mean * scale * periods**0.5, null_t)


def active_days(returns: np.ndarray, benchmark: np.ndarray, cash: np.ndarray) -> np.ndarray:
    """The days on which each column differs from the benchmark, or from cash if those are fewer."""
    picks, holds = (abs(returns - other[:, None]) > NEGLIGIBLE for other in (benchmark, cash))
    return np.where(holds.sum(axis=0) < picks.sum(axis=0), holds, picks)


def persistence(columns: np.ndarray) -> np.ndarray:
    """Each column's correlation with its own day before, or 0 if that is not positive."""
    centred = columns - columns.mean(axis=0)
    spread = np.einsum("ij,ij->j", centred, centred)
    rho = np.einsum("ij,ij->j", centred[1:], centred[:-1]) / (spread + NEGLIGIBLE**2)
    return rho.clip(0, MAX_AUTOCORRELATION)


def tail_share(null: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
    """The p-value: the share of draws, the real one among them, that reach what was observed."""
    return (1 + (null >= observed).sum(axis=0)) / (1 + len(null))


def rivals_of(groups: Iterable[tuple[np.ndarray, ...]], missing: int, draws: Draws) -> Rivals:
    """Each group is some trials' days, returns and benchmark. Few are in memory at a time."""
    count, maxima = missing, np.full(draws.number, -np.inf)
    for days, returns, benchmark in _joined(groups):
        # Cash moves a trial's alpha, but not its noise, and only the noise counts here.
        cash = np.zeros(len(days))
        alphas, active = regress(returns, benchmark, cash)[0], active_days(returns, benchmark, cash)
        null_t = resample(days, alphas, active, draws).null_t
        null_t /= np.maximum(_root_mean_square(null_t), NEGLIGIBLE)
        count, maxima = count + returns.shape[1], np.maximum(maxima, null_t.max(axis=1))
    packed = b64encode(maxima.astype("<f2").tobytes()).decode() if count > missing else ""
    return {"count": count, "missing": missing, "maxima": packed}


def _joined(groups: Iterable[tuple[np.ndarray, ...]]) -> Iterator[tuple[np.ndarray, ...]]:
    """Put small neighbouring groups side by side, if they share their days and benchmark."""
    for _, alike in groupby(groups, lambda group: (group[0].tobytes(), group[2].tobytes())):
        waiting: list[np.ndarray] = []
        for days, returns, benchmark in alike:
            if sum(part.shape[1] for part in waiting) >= COLUMNS_AT_ONCE:
                yield days, np.hstack(waiting), benchmark
                waiting = []
            waiting.append(returns)
        yield days, np.hstack(waiting), benchmark


class Luck:
    """How often luck reaches a t-statistic, once the other trials are counted too."""

    def __init__(self, rivals: Rivals | None, null_t: np.ndarray) -> None:
        """Each rival gets the spread of `null_t`, the draws of the variant being judged."""
        self.rivals = rivals or {"count": 0, "missing": 0, "maxima": ""}
        self.spread = max(float(_root_mean_square(null_t)), NEGLIGIBLE)
        maxima = np.frombuffer(b64decode(self.rivals["maxima"]), "<f2").astype(np.float32)
        self.maxima = maxima[:, None] * self.spread if len(maxima) else np.float32(-np.inf)

    def p_values(self, t: np.ndarray, null_t: np.ndarray) -> np.ndarray:
        """For each of `t`, against its column of draws and the luckiest rival.

        A missing trial adds its own chance in full (Bonferroni's bound). The answer is capped at
        what it would be with every trial missing, so that losing their returns never lowers it.
        """
        each = np.array([erfc(x / 2**0.5) / 2 for x in t / (MISSING_MARGIN * self.spread)])
        at_hand = tail_share(np.maximum(null_t, self.maxima), t) + self.rivals["missing"] * each
        return np.minimum(at_hand, tail_share(null_t, t) + self.rivals["count"] * each).clip(0, 1)

    def bar(self, null_t: np.ndarray, level: float) -> float:
        """The least t-statistic, to a thousandth, that passes against these draws."""

        def passes(thousandths: int) -> bool:
            return self.p_values(np.array([thousandths / 1000]), null_t[:, None])[0] <= level

        return bisect_left(range(1_000_000), True, key=passes) / 1000

    def stepm_p_values(self, variants: Resampled) -> np.ndarray:
        """Each variant's step-down adjusted p-value (Romano and Wolf 2005, 2016).

        A variant is tested against the luckiest of itself, all that did worse and the rivals. It
        never gets a lower p-value than one that did better.
        """
        order = np.argsort(variants.t, kind="stable")
        luckiest = variants.null_t[:, order]
        np.maximum.accumulate(luckiest, axis=1, out=luckiest)
        best_first = self.p_values(variants.t[order], luckiest)[::-1]
        return np.maximum.accumulate(best_first)[::-1][np.argsort(order)]


def spa_p_value(variants: Resampled, periods: int) -> float:
    """Whether any column has an edge: Hansen's (2005) consistent test of superior ability.

    Unlike StepM, it lets a plainly losing column keep its loss, so that it adds no luck.
    """
    losing = variants.t < -np.sqrt(2 * np.log(np.log(max(periods, 3))))
    null = variants.null_t + np.where(losing, variants.t, 0).astype(np.float32)
    return float(tail_share(null.max(axis=1).clip(0), max(variants.t.max(), 0)))


def confidence_p_values(days: np.ndarray, alphas: np.ndarray, draws: Draws) -> np.ndarray:
    """The model confidence set (Hansen, Lunde and Nason 2011), by the range statistic.

    A column is in the set, and cannot be told from the best, at any level below its p-value.
    """
    mean = alphas.mean(axis=0)
    noise = draws.sums(days, alphas - mean, SET_DRAWS).T.astype(float) / len(alphas)
    products = noise @ noise.T / noise.shape[1]
    variance = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    precision = 1 / np.sqrt(np.maximum(variance, NEGLIGIBLE**2))
    # The column furthest behind another is dropped first. By the triangle inequality that other is
    # still there, so one sort gives the order. The sets are then built from the winner outwards.
    gaps = ((mean - mean[:, None]) * precision).max(axis=1)
    order = np.argsort(-gaps, kind="stable")
    noise = np.ascontiguousarray(noise[order], np.float32)
    precision = precision[np.ix_(order, order)].astype(np.float32)
    widest, p_values = np.zeros(noise.shape[1]), np.ones(len(order))
    for step in reversed(range(len(order) - 1)):
        apart = noise[step + 1 :] - noise[step]
        apart *= precision[step, step + 1 :, None]
        widest = np.maximum(widest, np.abs(apart, out=apart).max(axis=0))
        p_values[step] = tail_share(widest, gaps[order[step]])
    return np.maximum.accumulate(p_values)[np.argsort(order)]


def _root_mean_square(draws: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(draws).mean(axis=0))
