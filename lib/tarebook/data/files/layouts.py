"""Find each symbol's rows in a table, whether it is long, wide or has two levels of columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from tarebook.data.files.history import BAR, NO_ACTION, History
from tarebook.errors import DataError
from tarebook.market.symbols import spelling  # noqa: F401
from tarebook.tables.cells import numbers, numeric_columns
from tarebook.tables.dated import (  # noqa: F401
    DATE_NAMES,
    SYMBOL_NAMES,
    UNNAMED_KEYS,
    distinct_rows,
    key,
    keyed,
    require,
    split_dates,
    symbol_codes,
)

COLUMNS = (*BAR, "adj_close", "volume", "nav", *NO_ACTION)
_SPELLINGS = {
    "close": ("close_last", "close_price", "closing_price", "px_last", "last", "price"),
    "adj_close": ("adjusted_close", "adjclose", "adjustedclose", "close_adj", "adjusted"),
    "open": ("open_price", "px_open"),
    "high": ("high_price", "px_high"),
    "low": ("low_price", "px_low"),
    "volume": ("vol", "px_volume"),
    "dividend": ("dividends", "dividend_amount", "divcash", "ex_dividend", "div", "distribution"),
    "capital_gain": ("capital_gains",),
    "split": ("stock_splits", "splits", "split_coefficient", "splitfactor", "split_ratio"),
    "symbol": SYMBOL_NAMES[1:],
}
ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases}
_PRICES = {"close", "adj_close"}
UNNAMED = "asset"
MAX_SYMBOLS = 20_000
MAX_VALUES = 300_000_000


@dataclass(frozen=True)
class Sheet:
    """One table's histories, and its own column keys, which can tell who wrote it."""

    where: str
    histories: list[History]
    keys: frozenset[str]


def read_sheet(table: pd.DataFrame | pd.Series, where: str, name: str = UNNAMED) -> Sheet:
    """`name` is the symbol of a table that has fields for one and does not name it."""
    if isinstance(table, pd.Series):
        unnamed = table.name is None or table.index.nlevels > 1
        table = table.to_frame("close" if unnamed else table.name)
    if table.empty:
        raise DataError(f"{where} has no rows of prices.")
    refuse_past_limits(table.shape[1], table.size, where)
    dates, table = split_dates(table, where)
    keys = frozenset(key(label) for labels in _levels(table) for label in labels)
    if table.columns.nlevels > 1:
        histories = list(_two_levels(table, dates, where))
    elif _has_price_field(table):
        histories = list(_long(keyed(table, ALIASES), dates, where, name))
    else:
        histories, keys = list(_wide(table, dates, where)), frozenset()
    return Sheet(where, histories, keys)


def _has_price_field(table: pd.DataFrame) -> bool:
    """Whether a column is the close. Among tickers, LAST or PRICE is one more of them."""
    names = keyed(table[:0], ALIASES).columns
    if _PRICES & set(map(key, table.columns)) or "symbol" in names:
        return bool(_PRICES & set(names))
    others = [str(label) for label in table.columns[~names.isin(COLUMNS)]]
    tickers = sum(bool(re.fullmatch(r"[A-Z]{1,5}([.-][A-Z]+)?", label)) for label in others)
    spelled_alike = all(str(label).isupper() for label in table.columns[names.isin(_PRICES)])
    return bool(_PRICES & set(names)) and not (spelled_alike and 2 * tickers > len(names))


def refuse_past_limits(symbols: int, values: int, where: str) -> None:
    if symbols > MAX_SYMBOLS or values > MAX_VALUES:
        raise DataError(
            f"{where} is over the limit of {MAX_SYMBOLS:,} symbols or {MAX_VALUES:,} values "
            "(days x symbols x fields). Load fewer symbols or days."
        )


def _levels(table: pd.DataFrame) -> list[pd.Index]:
    return [table.columns.get_level_values(level) for level in range(table.columns.nlevels)]


def _two_levels(table: pd.DataFrame, dates: np.ndarray, where: str) -> Iterator[History]:
    levels = _levels(table)
    holds_prices = [bool(_PRICES & {key(label) for label in labels}) for labels in levels]
    if len(levels) > 2 or not any(holds_prices):
        raise DataError(f"{where} needs one level of columns for symbols and one with a close.")
    symbols = levels[1 - holds_prices.index(True)]
    table = table.set_axis(levels[holds_prices.index(True)], axis=1)
    for symbol in symbols.unique():
        yield from _long(keyed(table.loc[:, symbols == symbol], ALIASES), dates, where, str(symbol))


def _wide(table: pd.DataFrame, dates: np.ndarray, where: str) -> Iterator[History]:
    # Aliases are left alone, as TIC and VOL may be tickers.
    keys = set(map(key, table.columns))
    if keys & {"symbol", "ticker", "volume"} or keys >= {"open", "high", "low"} or not keys:
        require(table.rename(columns=key), ["close"], where)
    # A saved row number is not a symbol.
    table = table.loc[:, [key(label) not in UNNAMED_KEYS for label in table.columns]]
    for symbol, close in numeric_columns(table, where).items():
        yield _in_order(History(symbol, dates, {"close": close}), table.index, where)


def _long(table: pd.DataFrame, dates: np.ndarray, where: str, name: str) -> Iterator[History]:
    present = [column for column in (*COLUMNS, "symbol") if column in table.columns]
    require(table, present if "adj_close" in present else ["close", *present], where)
    values = {column: _values(table[column], where) for column in present if column != "symbol"}
    if "close" not in values:
        values["close"] = values["adj_close"]
    codes, symbols = np.zeros(len(table), int), [name]
    if "symbol" in table:
        codes, symbols = symbol_codes(table["symbol"], where)
    refuse_past_limits(len(symbols), 0, where)
    order = None if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
    ends = np.bincount(codes).cumsum()
    for symbol, first, end in zip(symbols, [0, *ends], ends, strict=False):
        rows = slice(first, end) if order is None else order[first:end]
        history = History(
            symbol, dates[rows], {name: cells[rows] for name, cells in values.items()}
        )
        yield _in_order(history, table.index[rows], where)


def _values(column: pd.Series, where: str) -> np.ndarray:
    if column.name == "split" and column.dtype == "str":
        # A split may be written "3:2" or "3/2".
        ratios = column.str.fullmatch(r"\d+[:/][1-9]\d*")
        written = column[ratios].str.replace(":", "/")
        values = np.array(numbers(column.mask(ratios), where))
        values[ratios] = [float(Fraction(ratio)) for ratio in written]
        return values
    return numbers(column, where)


def _in_order(history: History, labels: pd.Index, where: str) -> History:
    """Oldest first, with each date once and a value in every cell of the actions."""
    if not (history.dates[1:] > history.dates[:-1]).all():
        rows = distinct_rows(history.dates, history.values, labels, f"{where}, {history.symbol}")
        history.dates = history.dates[rows]
        history.values = {name: cells[rows] for name, cells in history.values.items()}
    has_adjusted = not np.isnan(history.values.get("adj_close", np.nan)).all()
    for name in history.values.keys() & {"adj_close", *NO_ACTION}:
        cells = history.values[name]
        blank = np.isnan(cells) | (cells == 0) if name == "split" else np.isnan(cells)
        # A blank dividend column says nothing against an adj_close that has dividends.
        if blank.all() and (name != "dividend" or has_adjusted):
            del history.values[name]
        elif name in NO_ACTION and blank.any():
            history.values[name] = np.where(blank, NO_ACTION[name], cells)
    return history
