"""What a trade costs: basis points of traded value a side, flat or by symbol."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError
from tarebook.market.symbols import spelling, ticker_of
from tarebook.text import listed

BPS_PER_UNIT = 10_000
HALF_SPREAD_BPS = 1.5
SLIPPAGE_BPS = 2.0
DEFAULT_COST_BPS = HALF_SPREAD_BPS + SLIPPAGE_BPS

CostBps: TypeAlias = float | Mapping[str, float] | pd.Series


def cost_rates(cost_bps: CostBps, symbols: Sequence[str]) -> np.ndarray:
    """Each symbol's cost as a fraction. A table may give a "default" for symbols it lacks."""
    given: Any = [cost_bps]
    if isinstance(cost_bps, Mapping | pd.Series):
        given = _by_symbol(dict(cost_bps), symbols)
    try:
        bps = np.full(len(symbols), [*map(float, given)])
    except (TypeError, ValueError):
        raise TarebookError("cost_bps must be a number, or a table of them by symbol.") from None
    wrong = ~((bps >= 0) & (bps < BPS_PER_UNIT))
    if wrong.any():
        at = int(wrong.argmax())
        raise TarebookError(
            f"The cost of {symbols[at]} is {bps[at]} bps. "
            f"It must be at least 0 and under {BPS_PER_UNIT:,}."
        )
    return bps / BPS_PER_UNIT


def _by_symbol(table: dict, symbols: Sequence[str]) -> list:
    spelled = {spelling(name): bps for name, bps in table.items() if name != "default"}
    tickers = {symbol: spelling(ticker_of(symbol)) for symbol in symbols}
    table = {x: spelled[ticker] for x, ticker in tickers.items() if ticker in spelled} | table
    lacking = [symbol for symbol in symbols if symbol not in table]
    if lacking and "default" not in table:
        raise TarebookError(
            f"The cost table has no entry for {listed(lacking)}. "
            'Add one for each, or a "default" entry.'
        )
    return [table.get(symbol, table.get("default")) for symbol in symbols]
