"""Thirty-one published price and volume signals, and the rule that trades any one of them."""

import numpy as np

from tarebook.errors import RuleError
from tarebook.market.view import MarketView
from tarebook.sleeves import weights
from tarebook.sleeves.signals import liquidity, returns, risk
from tarebook.sleeves.signals.parts import Signal

DEFAULT_FRACTION = 0.2
SIGNALS: dict[str, Signal] = {
    name: entry
    for module in (returns, risk, liquidity)
    for name, entry in vars(module).items()
    if isinstance(entry, Signal)
}


def signal_named(name: str) -> Signal:
    if name not in SIGNALS:
        raise RuleError(f"There is no signal {name!r}. Choose from {', '.join(SIGNALS)}.")
    return SIGNALS[name]


def signal(view: MarketView, name: str, fraction: float = DEFAULT_FRACTION) -> np.ndarray | None:
    """Hold, in equal weight, the best `fraction` of the symbols that the named signal scores."""
    if not 0 < fraction <= 1:
        raise RuleError(f"fraction is {fraction}, and must be above 0 and at most 1")
    scores = signal_named(name)(view)
    scored = np.count_nonzero(~np.isnan(scores))
    return weights.top(scores, max(round(fraction * scored), 1)) if scored else None
