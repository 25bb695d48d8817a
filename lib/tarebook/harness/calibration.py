"""Try the verdict on simulated worlds, where the truth is known."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binomtest

from tarebook.calendar import TRADING_DAYS_PER_YEAR
from tarebook.display import formatted
from tarebook.errors import TarebookError
from tarebook.harness.judge import weekdays
from tarebook.harness.workers import map_tasks
from tarebook.verdict import hindsight
from tarebook.verdict.bootstrap import rivals_of
from tarebook.verdict.statistics import CONFIDENCE, NORMAL
from tarebook.verdict.verdict import LEVEL
from tarebook.verdict.weigh import Background, Variants, take_tares

TAIL_DEGREES = 4
# Log volatility wanders with this standard deviation, and keeps this much of itself each day.
VOLATILITY_SWING, VOLATILITY_MEMORY = 0.4, 0.98
STYLES = 4
# Fewer than a verdict takes, as their error averages out over the worlds.
WORLD_DRAWS = 999


@dataclass(frozen=True)
class Worlds:
    """Daily returns above a benchmark. The first variant has `information_ratio`; the rest, 0.

    Shocks are Student's t, all variants share one clustering volatility, and each follows one of
    a few styles, with 10% to 90% of its variance. Their own volatilities run from 2% to 20%.
    Each day keeps `autocorrelation` of the noise of the day before, as with stale prices.

    >>> Worlds(variants=20, information_ratio=1.25).draw(0)
    """

    variants: int = 100
    days: int = 10 * TRADING_DAYS_PER_YEAR
    information_ratio: float = 0.0
    seed: int = 0
    autocorrelation: float = 0.0

    def draw(self, number: int) -> np.ndarray:
        """A world depends on the seed and its number alone, so any worker draws the same one."""
        rng = np.random.default_rng([self.seed, number])
        shocks = rng.standard_t(TAIL_DEGREES, (STYLES + self.variants, self.days))
        shared = rng.uniform(0.1, 0.9, (self.variants, 1))
        returns = shocks[rng.integers(STYLES, size=self.variants)] * np.sqrt(shared)
        returns += shocks[STYLES:] * np.sqrt(1 - shared)
        memory = VOLATILITY_MEMORY ** np.arange(TRADING_DAYS_PER_YEAR)
        news = rng.standard_normal(self.days + len(memory) - 1)
        mood = np.convolve(news, memory / np.linalg.norm(memory), "valid") * VOLATILITY_SWING
        # Scaled to a true variance of one, so that the planted ratio is the true one.
        returns *= np.exp(mood - VOLATILITY_SWING**2) * np.sqrt(1 - 2 / TAIL_DEGREES)
        if rho := self.autocorrelation:
            returns = lfilter([np.sqrt(1 - rho**2)], [1, -rho], returns)
        returns[0] += self.information_ratio / TRADING_DAYS_PER_YEAR**0.5
        return returns.T * rng.uniform(0.02, 0.2, self.variants) / TRADING_DAYS_PER_YEAR**0.5


def calibrate(worlds: Worlds, count: int = 500, *, workers: Any = None) -> pd.DataFrame:
    """How often each method claims an edge in `count` worlds, as `rates` gives it.

    Where an edge is planted, a claim counts only if it is about the variant that has it.

    >>> calibrate(Worlds(variants=100), 500)
    """
    if count < 1 or worlds.variants < 1 or worlds.days < TRADING_DAYS_PER_YEAR:
        raise TarebookError("Calibration needs a world, a variant and 252 days, at least.")
    claims = map_tasks(_claims, worlds, range(count), workers=workers, label="Worlds")
    ours, naive = zip(*claims, strict=True)
    return rates({"tb.judge": ours, "t-test of the best": naive})


def rates(claims: Mapping[str, Iterable[bool]]) -> pd.DataFrame:
    """For each name, the `rate` of its claims, in Wilson's 95% interval from `low` to `high`.

    >>> rates({"heads": [True, False, False, True]})
    """
    made = (np.fromiter(x, bool) for x in claims.values())
    tests = [binomtest(int(x.sum()), len(x)) for x in made]
    rows = [(test.statistic, *test.proportion_ci(CONFIDENCE, "wilson")) for test in tests]
    return formatted(pd.DataFrame(rows, list(claims), ["rate", "low", "high"]), "{:.1%}")


def book_beats(returns: np.ndarray, weights: np.ndarray, size: np.ndarray | None = None) -> bool:
    """Whether a book beats equal weight, with no costs and a cash rate that is known to be zero.

    It takes the tares of `tb.judge` on bare arrays, at a small part of a backtest's cost. Each has
    a row a day and a column a name, and `weights` are those held through the day. With `size`, the
    list may be one of survivors, so its tilts are taken off too.

    >>> book_beats(returns, weights, size=np.cumprod(1 + returns, axis=0))
    """
    book = np.vecdot(returns, weights)[:, None]
    variants = _variants(book, returns.mean(axis=1))
    fixed = hindsight.held_fixed(weights, returns, variants.cash)
    tilts = None if size is None else hindsight.tilts(variants.days, returns, size)
    return _beats(variants, fixed=fixed, tilts=tilts, vouch="")


def any_beats(leads: np.ndarray) -> bool:
    """Whether someone who judges each column in turn, counting those before it, ever sees `beats`.

    `leads` has daily returns above the benchmark. A column may start late, with NaN before.

    >>> any_beats(Worlds(variants=20).draw(0))
    """
    days, zero = weekdays(len(leads)), np.zeros(len(leads))
    t = np.nansum(leads, axis=0) / np.sqrt(np.nansum(leads**2, axis=0))
    starts = np.isnan(leads).sum(axis=0)
    # A t-statistic this low cannot pass at 1% even alone, so it needs no draws.
    for column in np.flatnonzero(t > 1.5):
        own = slice(starts[column], None)
        variants = _variants(leads[own, [column]], zero[own], days[own])
        if not _beats(variants):
            continue
        earlier = (
            (days[first:], leads[first:, :column][:, starts[:column] == first], zero[first:])
            for first in np.unique(starts[:column])
        )
        if _beats(variants, rivals=rivals_of(earlier, 0, variants.draws)):
            return True
    return False


def _claims(worlds: Worlds, number: int) -> tuple[bool, bool]:
    variants = _variants(worlds.draw(number), np.zeros(worlds.days))
    on_target = variants.best == 0 or not worlds.information_ratio
    naive = variants.resampled.t.max() > NORMAL.inv_cdf(1 - LEVEL)
    return on_target and _beats(variants), bool(on_target and naive)


def _beats(variants: Variants, vouch: str = "Simulated.", **known: Any) -> bool:
    """With a `vouch`, a false alarm counts even where it is steady enough to be `unchecked`."""
    tares = take_tares(variants, Background(vouch=vouch, **known))
    return all(tare.passed for tare in tares.values())


def _variants(returns: np.ndarray, benchmark: np.ndarray, days: Any = None) -> Variants:
    days = weekdays(len(returns)) if days is None else days
    cash, known = np.zeros(len(days)), np.ones(len(days), bool)
    return Variants(days, returns, benchmark, cash, known, TRADING_DAYS_PER_YEAR, WORLD_DRAWS)
