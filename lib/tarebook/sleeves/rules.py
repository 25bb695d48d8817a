"""The built-in rules. Their default parameters are common choices, not fitted ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tarebook.errors import RuleError
from tarebook.market.view import MarketView, delisting_wait
from tarebook.sleeves import weights, windows
from tarebook.sleeves.scored import score_pick, score_veto
from tarebook.sleeves.signals import signal

# A NAV is stale if it was last posted longer ago than this, or has barely moved for that long.
NAV_MISSING_DAYS = 3
NAV_FROZEN_DAYS = 15


def equal_weight(view: MarketView) -> np.ndarray | None:
    """Hold every listed symbol in equal weight. This is the default benchmark."""
    listed = windows.listed(view)
    return weights.equally(listed) if listed.any() else None


def fixed_mix(view: MarketView, weights: Mapping[str, float]) -> Mapping[str, float]:
    """Hold the same weights throughout, as a benchmark such as 60/40 does."""
    return weights


def momentum(
    view: MarketView, lookback: int = 252, skip: int = 21, top: int = 5
) -> np.ndarray | None:
    """Hold the `top` best returns from `lookback` to `skip` days ago (Jegadeesh, Titman 1993)."""
    returns = view.ret(lookback, skip)
    if np.isnan(returns).all():
        return None
    return weights.top(np.where(windows.listed(view), returns, np.nan), top)


def trend(view: MarketView, window: int = 210) -> np.ndarray | None:
    """Give each asset an equal slot, in cash unless it is above its moving average (Faber 2007)."""
    closes = view.history(window)
    average = windows.window_mean(closes, window)
    if np.isnan(average).all():
        return None
    listed = windows.listed(view)
    # Rounding must not lift a flat price above its own average.
    above = windows.latest(closes[-delisting_wait(view) :]) > average * (1 + 1e-12)
    return weights.equally(listed) * above


def cef_discount(view: MarketView, window: int = 252, top: int = 5) -> np.ndarray | None:
    """Hold the `top` funds whose discount to NAV is widest against its own last `window` days.

    The measure is the z-score of close / NAV, each pair from one date. Today's NAV is not yet
    posted, so the newest pair is yesterday's.
    """
    navs = view.history(window + 1, "nav")[:-1]
    ratio = view.history(window + 1)[:-1] / navs
    deviation = ratio - windows.window_mean(ratio, window)
    spread = np.sqrt(windows.window_mean(deviation**2, window))
    if np.isnan(spread).all():
        return None
    cheapness = -windows.latest(deviation[-NAV_MISSING_DAYS:]) / np.where(
        spread > 1e-12, spread, np.nan
    )
    # One move is allowed, as adjusting for a distribution makes even a frozen NAV step once.
    recent = navs[-NAV_FROZEN_DAYS:]
    moves = (np.diff(np.sort(recent, axis=0), axis=0) > 1e-9 * windows.latest(recent)).sum(axis=0)
    frozen = (moves <= 1) & (len(recent) == NAV_FROZEN_DAYS)
    listed = windows.listed(view)
    stale = listed & (frozen | np.isnan(navs[-NAV_MISSING_DAYS:]).all(axis=0))
    picks = weights.top(np.where(listed & ~stale, cheapness, np.nan), top)
    names = (view.symbols[column] for column in np.flatnonzero(stale))
    return weights.flag(picks, [f"{name} had a stale NAV and was not bought" for name in names])


BUILT_IN: dict[str, Callable[..., Any]] = {
    rule.__name__: rule
    for rule in (cef_discount, equal_weight, momentum, score_pick, score_veto, signal, trend)
}


def built_in(name: str) -> Callable[..., Any]:
    if name not in BUILT_IN:
        raise RuleError(
            f"There is no built-in rule {name!r}. Choose from {', '.join(BUILT_IN)}; "
            'a spec names one of your own as "rules.py:my_rule".'
        )
    return BUILT_IN[name]
