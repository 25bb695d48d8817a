"""Returns whose alphas and t-statistics are set by hand."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import tarebook as tb
from tarebook.verdict.alpha import LAGS
from tests.markets import trading_days

NOISE = 0.005
# A bare table is otherwise `unchecked` at best.
judge = partial(tb.judge, vouch="Simulated.")


def benchmark_of(days):
    return pd.Series(np.random.default_rng(99).normal(4e-4, 0.01, days), trading_days(days))


def leads(ts, days=1_000, seed=0):
    """Normal daily leads with exactly these t-statistics, and no slope on `benchmark_of(days)`."""
    draws = np.random.default_rng(seed).normal(size=(days, len(ts)))
    moves = stats.zscore(benchmark_of(days).to_numpy())
    shifted = np.column_stack([np.roll(moves, lag) for lag in range(-LAGS, LAGS + 1)])
    draws -= shifted @ np.linalg.lstsq(shifted, draws)[0]
    return (stats.zscore(draws) + np.array(ts) / days**0.5) * NOISE


def world(ts, days=1_000, seed=0):
    benchmark, names = benchmark_of(days), [f"v{number}" for number in range(len(ts))]
    table = pd.DataFrame(leads(ts, days, seed), benchmark.index, names)
    return table.add(benchmark, axis=0), benchmark
