"""The rank information coefficient: how well each day's scores order the returns that follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError
from tarebook.market.market import Market

# Two symbols are always ordered perfectly, one way or the other.
MIN_SYMBOLS = 3
CELLS_AT_ONCE = 50_000


def rank_ic(
    scores: pd.DataFrame | Mapping[Any, pd.DataFrame], forward_returns: pd.DataFrame
) -> pd.Series | pd.DataFrame:
    """Spearman's correlation on each date of `forward_returns`, over the symbols known in both.

    Tables have a row a date and a column a symbol. A mapping of them gives a column for each.
    A date with too few symbols, or with nothing but ties, gives NaN.

    >>> prices = market.total_return()
    >>> tb.rank_ic(prices.pct_change(252), prices.shift(-22) / prices.shift(-1) - 1).mean()
    """
    if not isinstance(scores, Mapping):
        return rank_ic({"rank_ic": scores}, forward_returns)["rank_ic"]
    returns = _aligned("forward_returns", forward_returns, forward_returns)
    tables = [_aligned(name, table, forward_returns) for name, table in scores.items()]
    ic = np.full((len(returns), len(tables)), np.nan)
    step = 1 + CELLS_AT_ONCE // returns.shape[1]
    for first in range(0, len(returns), step):
        rows = slice(first, first + step)
        known = np.isfinite(returns[rows])
        shared = centred_ranks(returns[rows], known)
        for column, table in enumerate(tables):
            both, y = known & np.isfinite(table[rows]), shared
            narrower = (both != known).any(axis=1)
            if narrower.any():
                y = shared.copy()
                y[narrower] = centred_ranks(returns[rows][narrower], both[narrower])
            x = centred_ranks(table[rows], both)
            size = np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
            enough = (size > 0) & (both.sum(axis=1) >= MIN_SYMBOLS)
            np.divide(np.vecdot(x, y), size, out=ic[rows, column], where=enough)
    return pd.DataFrame(ic, forward_returns.index, list(scores))


def forward_returns(market: Market, days: int, after: int = 0) -> pd.DataFrame:
    """For each date, the total return over `days`, starting `after` days past its fill.

    A score trades at the next close, so the move to that close is not its to earn. A delisted
    symbol ends at its last price, so that losers do not drop out of the ranks.
    """
    level = market.total_return().ffill()
    return level.shift(-1 - after - days) / level.shift(-1 - after) - 1


def _aligned(name: Any, table: pd.DataFrame, like: pd.DataFrame) -> np.ndarray:
    if not (isinstance(table, pd.DataFrame) and table.index.is_unique and table.columns.is_unique):
        raise TarebookError(f"{name} must be a DataFrame with one row a date, one column a symbol.")
    if table.index.intersection(like.index).empty or not table.columns.isin(like.columns).any():
        raise TarebookError(f"{name} shares no date, or no symbol, with forward_returns.")
    try:
        return table.reindex(index=like.index, columns=like.columns).to_numpy(float)
    except (TypeError, ValueError) as cause:
        raise TarebookError(f"{name} must hold only numbers: {cause}.") from None


def centred_ranks(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Ranks along each row, less their mean. Ties share a rank, and an unknown value gets 0."""
    # Infinity sorts last as NaN does, but stays on numpy's vectorised sort.
    values = np.ascontiguousarray(np.where(known, values, np.inf))
    count, width = values.shape
    order = values.argsort(axis=1)
    order += width * np.arange(count)[:, None]
    ranked = values.take(order)
    places = np.broadcast_to(np.arange(width, dtype=float), values.shape)
    starts = np.ones(values.shape, bool)
    starts[:, 1:] = (ranked[:, 1:] != ranked[:, :-1]) | (ranked[:, 1:] == np.inf)
    if not starts.all():
        first = np.flatnonzero(starts)
        length = np.diff(first, append=starts.size)
        places = np.repeat(first % width + (length - 1) / 2, length).reshape(values.shape)
    ranks = np.empty(values.shape)
    ranks.ravel()[order] = places - (known.sum(axis=1, keepdims=True) - 1) / 2
    ranks *= known
    return ranks
