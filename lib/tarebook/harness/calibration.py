"""Try the verdict on simulated worlds, where the truth is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binomtest

from tarebook.calendar import TRADING_DAYS_PER_YEAR
from tarebook.errors import TarebookError
from tarebook.harness.workers import map_tasks
from tarebook.verdict.bootstrap import stepm_p_values
from tarebook.verdict.statistics import NORMAL
from tarebook.verdict.verdict import MIN_DAYS, SIZE
from tarebook.verdict.weigh import resample_own

TAIL_DEGREES = 4
# Log volatility wanders with this standard deviation, and keeps this much of itself each day.
VOLATILITY_SWING, VOLATILITY_MEMORY = 0.4, 0.98
STYLES = 4


@dataclass(frozen=True)
class Worlds:
    """Daily returns above a benchmark. The first variant has `information_ratio`; the rest, 0.

    Shocks are Student's t, all variants share one clustering volatility, and each follows one of
    a few styles, with 10% to 90% of its variance. Their own volatilities run from 2% to 20%.
    Each day keeps `autocorrelation` of the noise of the day before, as with stale prices.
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
        rho = self.autocorrelation
        returns = lfilter([np.sqrt(1 - rho**2)], [1, -rho], returns)
        returns[0] += self.information_ratio / TRADING_DAYS_PER_YEAR**0.5
        return returns.T * rng.uniform(0.02, 0.2, self.variants) / TRADING_DAYS_PER_YEAR**0.5


def calibrate(worlds: Worlds, count: int = 500, *, workers: Any = None) -> pd.DataFrame:
    """How often each method claims an edge: its `rate`, in a 95% interval from `low` to `high`.

    Where an edge is planted, a claim counts only if it is about the variant that has it.
    """
    if count < 1 or worlds.variants < 1 or worlds.days < MIN_DAYS:
        raise TarebookError(f"Calibration needs a world, a variant and {MIN_DAYS} days, at least.")
    claims = map_tasks(_claims, worlds, range(count), workers=workers, label="Worlds")
    tests = [binomtest(int(made), count) for made in np.sum(list(claims), axis=0)]
    rows = [(test.statistic, *test.proportion_ci(1 - SIZE, "wilson")) for test in tests]
    return pd.DataFrame(rows, ["tb.judge", "t-test of the best"], ["rate", "low", "high"])


def _claims(worlds: Worlds, number: int) -> tuple[bool, bool]:
    """The StepM p-value alone, as the rest of a verdict can only withhold its `beats`."""
    own, _ = resample_own(worlds.draw(number))
    best = own.t.argmax()
    on_target = best == 0 or not worlds.information_ratio
    naive = own.t[best] > NORMAL.inv_cdf(1 - SIZE)
    return bool(on_target and stepm_p_values(own)[best] <= SIZE), bool(on_target and naive)
