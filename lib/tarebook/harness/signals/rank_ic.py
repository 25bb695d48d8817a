"""The rank information coefficient: how well each day's scores order the returns that follow."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError
from tarebook.market.market import Market

# Two symbols are always ordered perfectly, one way or the other.
MIN_SYMBOLS = 3
CELLS_AT_ONCE = 100_000
# Sorts last. Infinity will not do, as any change to its bits makes it NaN.
UNKNOWN = 2.0**1023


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

    def fill(first: int) -> None:
        rows = slice(first, first + step)
        known = np.isfinite(returns[rows], order="C")
        ranked = centred_ranks(returns[rows], known)
        for column, table in enumerate(tables):
            ic[rows, column] = _spearman(np.ascontiguousarray(table[rows]), ranked, known)

    # numpy sorts without holding the interpreter, so threads use every core.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(fill, range(0, len(returns), step)))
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
    if table.index.intersection(like.index).empty or table.columns.intersection(like.columns).empty:
        raise TarebookError(f"{name} shares no date, or no symbol, with forward_returns.")
    try:
        return table.reindex(index=like.index, columns=like.columns).to_numpy(float)
    except (TypeError, ValueError) as cause:
        raise TarebookError(f"{name} must hold only numbers: {cause}.") from None


def _spearman(scores: np.ndarray, ranked: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each row. `ranked` has the centred ranks of the returns that are `known`."""
    both = known & np.isfinite(scores)
    count = both.sum(axis=1)
    enough = count >= MIN_SYMBOLS
    if (narrower := enough & (both != known).any(axis=1)).any():
        ranked = ranked.copy()
        ranked[narrower] = centred_ranks(ranked[narrower], both[narrower])
    order, ranks, ties = _in_order(scores, both)
    size = np.sqrt((count**3 - count - ties) / 12 * np.vecdot(ranked, ranked))
    return np.vecdot(ranks, ranked.take(order)) / np.where(enough & (size > 0), size, np.nan)


def centred_ranks(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Ranks along each row, less their mean. Ties share a rank, and an unknown value gets 0."""
    order, ranks, _ = _in_order(values, known)
    centred = np.empty(values.shape)
    centred.ravel()[order] = ranks - (known.sum(axis=1, keepdims=True) - 1) / 2
    return np.multiply(centred, known, out=centred)


def _in_order(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Each row's flat positions from its lowest value up, with the unknown last, and their ranks.

    The third is Spearman's correction: the sum of t ** 3 - t over a row's groups of t ties.
    """
    count, width = values.shape
    starts, low_bits = width * np.arange(count)[:, None], 2 ** width.bit_length() - 1
    # Sorting is over twice as fast as argsort, so each value carries its column in its last bits.
    keys = np.ascontiguousarray(values.clip(-UNKNOWN / 2, UNKNOWN / 2))
    keys[~known] = UNKNOWN
    bits = keys.view(np.int64)
    bits &= ~low_bits
    bits |= np.arange(width)
    keys.sort()
    order = bits & low_bits
    bits ^= order
    order += starts
    lower, higher = keys.ravel()[:-1], keys.ravel()[1:]
    if not (lower[lower == higher] < UNKNOWN).any():
        return order, np.arange(width, dtype=float), 0
    # Some values are equal, or differ only in the bits that were given up.
    values = np.ascontiguousarray(np.where(known, values, np.nan))
    ordered = values.take(order)
    if (wrong := (ordered[:, 1:] < ordered[:, :-1]).any(axis=1)).any():
        order[wrong] = values[wrong].argsort(axis=1) + starts[wrong]
        ordered = values.take(order)
    is_new = np.ones(values.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(is_new)
    tied = np.diff(first, append=is_new.size)
    ranks = np.repeat(first % width + (tied - 1) / 2, tied).reshape(values.shape)
    return order, ranks, np.bincount(first // width, tied**3 - tied)
