"""Charge a finished run's orders another cost, without asking its rule again.

Each order is held fixed as a share of the book. The extra cost of a day's fills comes out of that
day's return, and later returns compound on what is left. Held fixed in dollars instead, a cost
paid in a run's first year would vanish beside its last year's NAV.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT, cost_rates
from tarebook.book.liquidity import BENCHMARK_DOLLARS, Liquidity
from tarebook.display import formatted

if TYPE_CHECKING:
    from tarebook.harness.results.run import Run

# Past this, a break-even cost says nothing about any market that exists.
MAX_BREAK_EVEN_BPS = 1_000.0


def recharge(run: "Run", cost_bps: Any) -> pd.DataFrame:
    """The same orders at other costs, flat or by symbol, with the benchmark charged alike.

    >>> run.recharge([0, 10, 50])
    """
    is_one = isinstance(cost_bps, Mapping | pd.Series) or not isinstance(cost_bps, Iterable)
    labels, rows = [], []
    for cost in [cost_bps] if is_one else cost_bps:
        rate = cost_rates(cost, run.market.symbols)
        own, other = (run.performance_of(_nav_at(book, rate)) for book in (run, run.benchmark_run))
        growths = {"growth": own["growth"], "benchmark_growth": other["growth"]}
        rows.append(growths | own | {"benchmark_total_return": other["total_return"]})
        labels.append(cost if np.isscalar(cost) else "per symbol")
    return formatted(pd.DataFrame(rows, pd.Index(labels, name="cost_bps")))


def break_even_bps(run: "Run") -> float:
    """The lowest flat cost at which it no longer ends ahead of its benchmark, charged alike.

    0 if it is not ahead even at no cost; infinite if it still is at 1,000 bps.
    """
    from scipy.optimize import brentq

    # In a slice such as run["2008"], the two books start at different NAVs.
    scale = run.record.seed / run.benchmark_run.record.seed

    def lead(bps: float) -> float:
        rate = np.full(len(run.market.symbols), bps / BPS_PER_UNIT)
        return float(_nav_at(run, rate)[-1] - scale * _nav_at(run.benchmark_run, rate)[-1])

    if lead(0) <= 0:
        return 0.0
    for low, high in pairwise([0, *np.geomspace(1, MAX_BREAK_EVEN_BPS, 13)]):
        if lead(high) <= 0:
            return float(brentq(lead, low, high))
    return np.inf


def undercharge(run: "Run") -> pd.Series:
    """What else each day would have cost, had a volume that is unknown been a typical stock's.

    For want of a volume, the default cost is the lowest that there is. This is a share of NAV.
    """
    fills, liquidity = run.record.fills, Liquidity.of(run.market)
    rows, at = np.unique(fills.row, return_inverse=True)
    rate = liquidity.cost_at(rows, BENCHMARK_DOLLARS)[at, fills.column]
    if "volume" in run.market.fields:
        known = liquidity.volume(rows)[fills.row, fills.column] < np.inf
        rate[known] = liquidity.cost_rate(rows)[fills.row, fills.column][known]
    return pd.Series(_extra_cost(run, rate), run.nav.index)


def _nav_at(run: "Run", cost_rate: np.ndarray) -> np.ndarray:
    """Daily NAV had each fill paid its symbol's `cost_rate`. A book that hits zero stays there."""
    extra = _extra_cost(run, cost_rate[run.record.fills.column])
    return run.record.nav * np.cumprod(np.maximum(1 - extra, 0))


def _extra_cost(run: "Run", rate_by_fill: np.ndarray) -> np.ndarray:
    record = run.record
    row, _, _, quantity, price, paid = record.fills
    extra = abs(quantity * price) * rate_by_fill - paid
    return np.bincount(row - record.first_row + 1, extra, len(record.nav)) / record.nav
