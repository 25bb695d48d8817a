"""Charge a finished run's orders another cost, without asking its rule again.

Each order is held fixed as a share of the book. The extra cost of a day's fills comes out of that
day's return, and later returns compound on what is left. Held fixed in dollars instead, a cost
paid in a run's first year would vanish beside its last year's NAV.
"""

import numpy as np

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.harness.engine import RunRecord

# Past this, a break-even cost says nothing about any market that exists.
MAX_BREAK_EVEN_BPS = 1_000.0


def recharged_nav(record: RunRecord, cost_rate: np.ndarray) -> np.ndarray:
    """Daily NAV had each fill paid its symbol's `cost_rate`. A book that hits zero stays there."""
    row, column, _, quantity, price, paid = record.fills
    extra = abs(quantity * price) * cost_rate[column] - paid
    by_day = np.bincount(row - record.first_row + 1, extra, len(record.nav))
    return record.nav * np.cumprod(np.maximum(1 - by_day / record.nav, 0))


def break_even_bps(run: RunRecord, benchmark: RunRecord) -> float:
    """The lowest flat cost at which the run no longer ends ahead of its benchmark, charged alike.

    0 if it is not ahead even at no cost; infinite if it still is at `MAX_BREAK_EVEN_BPS`.
    """
    from scipy.optimize import brentq

    # In a slice such as run["2008"], the two books start at different NAVs.
    scale = run.seed / benchmark.seed

    def lead(bps: float) -> float:
        rate = np.full(len(run.book.shares), bps / BPS_PER_UNIT)
        return float(recharged_nav(run, rate)[-1] - scale * recharged_nav(benchmark, rate)[-1])

    if lead(0) <= 0:
        return 0.0
    low = 0.0
    for high in np.geomspace(1, MAX_BREAK_EVEN_BPS, 13):
        if lead(high) <= 0:
            return float(brentq(lead, low, high))
        low = high
    return np.inf
