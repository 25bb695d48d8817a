"""Circuit breakers for a day's loss and for drawdown."""

from typing import NamedTuple

import numpy as np

from tarebook.shadow.old_step.gate import Limits

DAILY_LOSS = "daily loss breaker"
DRAWDOWN = "drawdown breaker"


class Breaker(NamedTuple):
    """`tripped` names the breaker. It has `served` once it has held back a rebalance."""

    peak: float = 0.0
    tripped: str = ""
    served: bool = False


def watch(breaker: Breaker, navs: np.ndarray, limits: Limits) -> Breaker:
    """Follow NAV along `navs`, whose first value is the close before the days in question."""
    if breaker.tripped or len(navs) < 2:
        return breaker
    before, after = navs[:-1], navs[1:]
    peaks = np.maximum.accumulate(np.maximum(after, breaker.peak))
    lost = after < before * _floor(limits.max_daily_loss)
    sunk = after < peaks * _floor(limits.max_drawdown)
    trips = np.flatnonzero(lost | sunk)
    if not len(trips):
        return Breaker(float(peaks[-1]))
    return Breaker(float(peaks[trips[0]]), DAILY_LOSS if lost[trips[0]] else DRAWDOWN)


def at_rebalance(breaker: Breaker, last_close: float, nav: float, limits: Limits) -> Breaker:
    """A trip holds back one rebalance's buys, and rearms at the next with a new peak."""
    if breaker.served:
        breaker = Breaker(peak=nav)
    breaker = watch(breaker, np.array([last_close, nav]), limits)
    return breaker._replace(served=bool(breaker.tripped))


def _floor(limit: float | None) -> float:
    return -np.inf if limit is None else 1 - limit
