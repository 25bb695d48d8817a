"""What a signal is, and the pieces that several are made of."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tarebook.errors import RuleError
from tarebook.market.view import MarketView
from tarebook.sleeves.windows import listed, window_mean

WEEK, MONTH, YEAR = 5, 21, 252


@dataclass(frozen=True)
class Signal:
    """Scores each symbol of a view: higher where its source expects a higher return."""

    score: Callable[[MarketView], np.ndarray]
    family: str
    source: str
    needs: tuple[str, ...]

    def __call__(self, view: MarketView) -> np.ndarray:
        """NaN for a symbol that is not listed, or has too little history."""
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = self.score(view)
        except RuleError as cause:
            needs = " and ".join(self.needs)
            raise RuleError(f"the signal {self.score.__name__} needs {needs}; {cause}") from None
        return np.where(np.isfinite(scores) & listed(view), scores, np.nan)


def published(family: str, source: str, *needs: str) -> Callable[..., Signal]:
    """`needs` names the fields that the signal reads, other than the close."""
    return lambda score: Signal(score, family, source, needs)


def window(view: MarketView, days: int, field: str = "close") -> np.ndarray:
    """Exactly `days` rows, all NaN until there are that many."""
    rows = view.history(days, field)
    return rows if len(rows) == days else np.full((days, rows.shape[1]), np.nan)


def daily(view: MarketView, days: int) -> np.ndarray:
    """The last `days` total returns."""
    closes = window(view, days + 1)
    return closes[1:] / closes[:-1] - 1


def mean(rows: np.ndarray) -> np.ndarray:
    return window_mean(rows, len(rows))


def centred(rows: np.ndarray) -> np.ndarray:
    return rows - mean(rows)


def spread(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(mean(centred(rows) ** 2))


def highest(rows: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(mean(rows)), np.nan, np.fmax.reduce(rows))


def market(returns: np.ndarray) -> np.ndarray:
    """The view's own symbols in equal weight, as one column. It stands in for a market index."""
    unknown = np.isnan(returns)
    total = np.where(unknown, 0, returns).sum(axis=1) if unknown.any() else returns.sum(axis=1)
    return (total / (returns.shape[1] - np.count_nonzero(unknown, axis=1)))[:, None]


def beta(returns: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return mean(centred(returns) * centred(factor)) / spread(factor) ** 2


def correlation(returns: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return beta(returns, factor) * spread(factor) / spread(returns)


def residuals(returns: np.ndarray) -> np.ndarray:
    """What a regression on the market leaves."""
    factor = market(returns)
    return centred(returns) - beta(returns, factor) * centred(factor)
