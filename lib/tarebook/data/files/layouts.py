"""Find each symbol's rows in a table, whether it is long, wide or has two levels of columns."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.data.files import vendors
from tarebook.data.files.headings import are_words, how_to_declare, why_not_symbols
from tarebook.data.history import BAR, NO_ACTION, History
from tarebook.errors import DataError
from tarebook.market.symbols import spelling
from tarebook.tables import dated
from tarebook.tables.cells import numbers, numeric_columns
from tarebook.tables.dated import key, keyed, require
from tarebook.text import listed

COLUMNS = (*BAR, "adj_close", "volume", "nav", *NO_ACTION)
# What a heading may be declared to mean.
MEANINGS = ("date", "symbol", *COLUMNS, *vendors.COLUMNS)
_SPELLINGS = {
    "close": ("close_last", "close_price", "closing_price", "px_last", "last", "price"),
    "adj_close": (
        "adjusted_close",
        "adjclose",
        "adjustedclose",
        "close_adj",
        "closeadj",
        "adjusted",
    ),
    "open": ("open_price", "px_open"),
    "high": ("high_price", "px_high"),
    "low": ("low_price", "px_low"),
    "volume": ("vol", "px_volume"),
    "dividend": ("dividends", "dividend_amount", "divcash", "ex_dividend", "div", "distribution"),
    "capital_gain": ("capital_gains",),
    "split": ("stock_splits", "splits", "split_coefficient", "splitfactor", "split_ratio"),
    "return": ("ret", "returns"),
    "unadjusted_close": ("closeunadj",),
    "symbol": dated.SYMBOL_NAMES[1:],
}
ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases}
_PRICES = {"close", "adj_close"}
UNNAMED = "asset"
MAX_SYMBOLS = 20_000
MAX_VALUES = 300_000_000


class Declared(NamedTuple):
    """What the user said of a source. `returns` is the unit of a table of them: 1, or 0.01."""

    symbols: tuple[str, ...] = ()
    columns: Mapping[str, str] = {}
    returns: float | None = None
    calendar: Calendar | None = None


def read_histories(
    table: pd.DataFrame | pd.Series, where: str, declared: Declared, name: str = UNNAMED
) -> list[History]:
    """`name` is the symbol of a table that has fields for one and does not name it."""
    if isinstance(table, pd.Series):
        unnamed = table.name is None or table.index.nlevels > 1
        table = table.to_frame("close" if unnamed else table.name)
    if table.empty:
        raise DataError(f"{where} has no rows of prices.")
    refuse_past_limits(table.shape[1], table.size, where)
    table = _with_meanings(table, declared.columns, where)
    if vendors.is_crsp(table):
        table, declared = vendors.from_crsp(table, where), declared._replace(returns=1.0)
    if table.columns.nlevels > 1:
        found = _two_levels(table, where, declared)
    elif _has_fields(table, declared):
        dates, table = dated.split_dates(table, where, declared.calendar)
        found = _by_symbol(table, dates, where, declared, name)
    else:
        found = _wide(table, where, declared)
    return [vendors.as_prices(history, declared.returns) for history in found]


def refuse_past_limits(symbols: int, values: int, where: str) -> None:
    if symbols > MAX_SYMBOLS or values > MAX_VALUES:
        raise DataError(
            f"{where} is over the limit of {MAX_SYMBOLS:,} symbols or {MAX_VALUES:,} values "
            "(days x symbols x fields). Load fewer symbols or days."
        )


def _with_meanings(table: pd.DataFrame, columns: Mapping[str, str], where: str) -> pd.DataFrame:
    """The table under the headings that the user declared. One declared as "" is left out."""
    if not columns:
        return table
    meanings = {key(heading): key(meaning or "") for heading, meaning in columns.items()}
    meanings = {heading: ALIASES.get(meaning, meaning) for heading, meaning in meanings.items()}
    present = _headings(table) | set(map(key, table.index.names))
    for heading, meaning in columns.items():
        if meanings[key(heading)] not in ("", *MEANINGS):
            raise DataError(
                f"columns= calls {heading} {meaning!r}. Choose from {', '.join(MEANINGS)}."
            )
        if key(heading) not in present:
            raise DataError(
                f"{where} has no heading {heading}. It has {listed(table.columns, 20)}."
            )

    # A column that was called close gives way to the one that is declared to be.
    meanings = dict.fromkeys(filter(None, meanings.values()), "") | meanings

    def meant(label: object) -> object:
        return meanings[key(label)] or "-" if key(label) in meanings else label

    table = table.rename(columns=meant).rename_axis([x and meant(x) for x in table.index.names])
    return table.drop(columns="-", errors="ignore")


def _headings(table: pd.DataFrame) -> frozenset[str]:
    return frozenset(key(label) for level in _levels(table) for label in level)


def _levels(table: pd.DataFrame) -> list[pd.Index]:
    return [table.columns.get_level_values(level) for level in range(table.columns.nlevels)]


def _has_fields(table: pd.DataFrame, declared: Declared) -> bool:
    """Whether a column is the close, or the return. Among tickers, LAST or PRICE is one more."""
    wanted = _PRICES | {"return"} if declared.returns else _PRICES
    names = dated.names(table.columns, ALIASES)
    if set(declared.columns.values()) - {"", "date"} or wanted & set(map(key, table.columns)):
        return True
    labels = {name: str(label) for name, label in zip(names, table.columns, strict=True)}
    aliased = [labels[name] for name in wanted & labels.keys()]
    others = [labels[name] for name in labels.keys() - {*COLUMNS, *dated.DATE_NAMES}]
    tickers = sum(label.isupper() and len(label) <= 5 for label in others)
    among_tickers = "symbol" not in names and 2 * tickers > len(labels.keys() - dated.DATE_NAMES)
    return bool(aliased) and not (among_tickers and all(map(str.isupper, aliased)))


def _two_levels(table: pd.DataFrame, where: str, declared: Declared) -> Iterator[History]:
    dates, table = dated.split_dates(table, where, declared.calendar)
    levels = _levels(table)
    holds_prices = [bool(_PRICES & {key(label) for label in labels}) for labels in levels]
    if len(levels) > 2 or not any(holds_prices):
        raise DataError(f"{where} needs one level of columns for symbols and one with a close.")
    symbols = levels[1 - holds_prices.index(True)]
    table = table.set_axis(levels[holds_prices.index(True)], axis=1)
    for symbol in symbols.unique():
        yield from _by_symbol(table.loc[:, symbols == symbol], dates, where, declared, str(symbol))


def _by_symbol(
    table: pd.DataFrame, dates: np.ndarray, where: str, declared: Declared, name: str
) -> Iterator[History]:
    headings, table = _headings(table), keyed(table, ALIASES)
    present = [x for x in MEANINGS[1:] if x in table and (x != "return" or declared.returns)]
    require(table, present if {"adj_close", "return"} & {*present} else ["close", *present], where)
    values = {column: _values(table[column], where) for column in present if column != "symbol"}
    if "adj_close" in values:
        values.setdefault("close", values["adj_close"])
    codes, symbols = np.zeros(len(table), int), [name]
    if "symbol" in table:
        codes, symbols = dated.symbol_codes(table["symbol"], where)
    refuse_past_limits(len(symbols), 0, where)
    # Sorting 16-bit codes takes one pass.
    order = None if (np.diff(codes) >= 0).all() else np.argsort(codes.astype("u2"), kind="stable")
    ends = np.bincount(codes).cumsum()
    for symbol, first, end in zip(symbols, [0, *ends], ends, strict=False):
        rows = slice(first, end) if order is None else order[first:end]
        own = {name: cells[rows] for name, cells in values.items()}
        yield _in_order(History(symbol, dates[rows], own, where, headings), table.index[rows])


def _values(column: pd.Series, where: str) -> np.ndarray:
    if column.name == "split" and column.dtype == "str":
        # A split may be written "3:2" or "3/2".
        ratios = column.str.fullmatch(r"\d+[:/][1-9]\d*")
        written = column[ratios].str.replace(":", "/")
        values = np.array(numbers(column.mask(ratios), where))
        values[ratios] = [float(Fraction(ratio)) for ratio in written]
        return values
    return numbers(column, where)


def _in_order(history: History, labels: pd.Index) -> History:
    """Oldest first, with each date once and a value in every cell of the actions."""
    if not (history.dates[1:] > history.dates[:-1]).all():
        where = f"{history.where}, {history.symbol}"
        rows = dated.distinct_rows(history.dates, history.values, labels, where)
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


def _wide(table: pd.DataFrame, where: str, declared: Declared) -> Iterator[History]:
    """A table with a column a symbol. Fields under unknown headings look alike, and are refused."""
    labels = [str(x) for x in table.columns if key(x) not in (*dated.UNNAMED_KEYS, "date")]
    keys, advice = set(map(key, labels)), how_to_declare(labels)
    # Aliases are left alone, as TIC and VOL may be tickers.
    if keys & {"symbol", "ticker", "volume"} or keys >= {"open", "high", "low"}:
        raise DataError(f"{where} needs one close column and has 0. {advice}")
    try:
        dates, table = dated.split_dates(table, where, declared.calendar)
        # A saved row number is not a symbol.
        table = table.loc[:, [key(label) not in dated.UNNAMED_KEYS for label in table.columns]]
        values, symbols = numeric_columns(table, where)
    except DataError as error:
        raise DataError(f"{error} {advice}" if are_words(labels) else str(error)) from None
    closes = dict(zip(symbols, values.T, strict=True))
    named = declared.symbols and {*map(spelling, declared.symbols)} <= {*map(spelling, symbols)}
    if not (named or declared.returns) and (why := why_not_symbols(closes, dates)):
        raise DataError(
            f"{where} does not have a column a symbol: {why}. {advice} "
            "If its columns really are securities, name them in symbols=."
        )
    for symbol, close in closes.items():
        yield _in_order(History(symbol, dates, {"close": close}, where), table.index)
