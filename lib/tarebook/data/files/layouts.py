"""Find each symbol's rows in a table, whether it is long, wide or has two levels of columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import OWN_DATES, Calendar, get_calendar
from tarebook.data.files import vendors
from tarebook.data.files.headings import are_words, how_to_declare, why_not_symbols
from tarebook.data.history import BASES, COLUMNS, NO_ACTION, History
from tarebook.errors import DataError
from tarebook.market.market import AS_TRADED_MARK
from tarebook.market.symbols import spelling
from tarebook.tables import dated
from tarebook.tables.cells import numbers, numeric_columns
from tarebook.tables.dated import key, keyed
from tarebook.text import listed

# What a heading may be declared to mean.
MEANINGS = ("date", "symbol", *COLUMNS, *vendors.COLUMNS)
ALIASES = dated.aliases_of(
    close=["close_last", "close_price", "closing_price", "px_last", "last", "price"],
    adj_close=["adjusted_close", "adjclose", "adjustedclose", "close_adj", "closeadj", "adjusted"],
    open=["open_price", "px_open"],
    high=["high_price", "px_high"],
    low=["low_price", "px_low"],
    volume=["vol", "px_volume"],
    dividend=["dividends", "dividend_amount", "divcash", "ex_dividend", "div", "distribution"],
    capital_gain=["capital_gains"],
    split=["stock_splits", "splits", "split_coefficient", "splitfactor", "split_ratio"],
    unadjusted_close=["closeunadj"],
    symbol=dated.SYMBOL_NAMES[1:],
) | {"ret": "return", "returns": "return"}
RETURN_UNITS = {"returns": 1.0, "percent_returns": 0.01}
MAX_SYMBOLS = 20_000
MAX_VALUES = 300_000_000
_CLOSES = {"close", "adj_close"}


@dataclass(frozen=True)
class Declared:
    """What the user said of a source, as the options of `tb.load`."""

    symbols: tuple[str, ...] = ()
    prices: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    calendar: str = OWN_DATES
    start: np.datetime64 | None = None

    @property
    def exchange(self) -> Calendar | None:
        return None if self.calendar == OWN_DATES else get_calendar(self.calendar)

    @property
    def return_unit(self) -> float | None:
        return RETURN_UNITS.get(self.prices or "")


def read_histories(table: Any, where: str, declared: Declared, name: str) -> list[History]:
    """`name` is the symbol of a table that has fields for one and does not name it."""
    if table.attrs.get(AS_TRADED_MARK):
        raise DataError(
            f"{where} comes from market.table(), whose prices drop at every split and dividend. "
            'Use market.total_return(), or keep the whole market with market.save("NAME.parquet").'
        )
    if isinstance(table, pd.Series):
        unnamed = table.name is None or table.index.nlevels > 1
        table = table.to_frame("close" if unnamed else table.name)
    if table.empty:
        raise DataError(f"{where} has no rows of prices.")
    refuse_past_limits(table.shape[1], table.size, where)
    if declared.columns:
        table = _with_meanings(table, declared.columns, where)
    if vendors.is_crsp(table):
        table = vendors.from_crsp(table, where, declared.exchange)
        declared = replace(declared, prices="returns")
    if table.columns.nlevels > 1:
        histories = list(_two_levels(table, where, declared))
    elif _has_fields(table, declared):
        dates, table = dated.split_dates(table, where, declared.exchange)
        histories = list(_long(table, dates, where, declared, name))
    else:
        histories = _wide(table, where, declared)
    for history in histories:
        history.basis = declared.prices if declared.prices in BASES else None
        vendors.make_prices(history, declared.return_unit)
    return histories


def refuse_past_limits(symbols: int, values: int, where: str) -> None:
    if symbols > MAX_SYMBOLS or values > MAX_VALUES:
        raise DataError(
            f"{where} is over the limit of {MAX_SYMBOLS:,} symbols or {MAX_VALUES:,} values "
            "(days x symbols x fields). Load fewer symbols or days."
        )


def _with_meanings(table: pd.DataFrame, columns: Mapping[str, str], where: str) -> pd.DataFrame:
    """The table under the headings that the user declared. One declared as "" is left out."""
    labels = [*table.columns.to_frame().to_numpy().ravel(), *table.index.names]
    meanings = {}
    for heading, given in columns.items():
        meaning = key(given or "")
        meanings[key(heading)] = ALIASES.get(meaning, meaning)
        if meaning not in ("", *MEANINGS, *ALIASES):
            known = ", ".join(MEANINGS)
            raise DataError(f"columns= calls {heading} {given!r}. Choose from {known}.")
        if key(heading) not in map(key, labels):
            known = listed(table.columns, 20)
            raise DataError(f"{where} has no heading {heading}. It has {known}.")
    # A column that was called close gives way to the one that is declared to be.
    meanings = dict.fromkeys(filter(None, meanings.values()), "") | meanings
    names = {x: meanings[key(x)] or "-" for x in labels if key(x) in meanings}
    table = table.rename(columns=names).rename_axis([names.get(x, x) for x in table.index.names])
    return table.drop(columns="-", errors="ignore")


def _has_fields(table: pd.DataFrame, declared: Declared) -> bool:
    """Whether a column is the close, or the return. Among tickers, LAST or PRICE is one more."""
    wanted = _CLOSES | {"return"} if declared.return_unit else _CLOSES
    if set(declared.columns.values()) - {"", "date"} or wanted & set(map(key, table.columns)):
        return True
    labels = dict(zip(keyed(table, ALIASES), map(str, table.columns), strict=True))
    aliased = [labels[name] for name in wanted & labels.keys()]
    others = [labels[name] for name in labels.keys() - {*COLUMNS, *dated.DATE_NAMES}]
    tickers = sum(label.isupper() and len(label) <= 5 for label in others)
    among_tickers = "symbol" not in labels and 2 * tickers > len(labels.keys() - dated.DATE_NAMES)
    return bool(aliased) and not (among_tickers and all(map(str.isupper, aliased)))


def _two_levels(table: pd.DataFrame, where: str, declared: Declared) -> Iterator[History]:
    dates, table = dated.split_dates(table, where, declared.exchange)
    fields, symbols = (table.columns.get_level_values(level) for level in (0, 1))
    if _CLOSES.isdisjoint(map(key, fields)):
        fields, symbols = symbols, fields
    if table.columns.nlevels > 2 or _CLOSES.isdisjoint(map(key, fields)):
        raise DataError(f"{where} needs one level of columns for symbols and one with a close.")
    table = table.set_axis(fields, axis=1)
    for symbol in symbols.unique():
        yield from _long(table.loc[:, symbols == symbol], dates, where, declared, str(symbol))


def _long(
    table: pd.DataFrame, dates: np.ndarray, where: str, declared: Declared, name: str
) -> Iterator[History]:
    """A table with a column a field. With no column of symbols, it is all `name`'s."""
    headings, table = frozenset(map(key, table.columns)), keyed(table, ALIASES)
    present = [x for x in MEANINGS[1:] if x in table and (x != "return" or declared.return_unit)]
    needed = [] if {"adj_close", "return"} & {*present} else ["close"]
    dated.require(table, [*needed, *present], where)
    values = {column: _values(table[column], where) for column in present if column != "symbol"}
    if "adj_close" in values:
        values.setdefault("close", values["adj_close"])
    groups: Mapping[str, Any] = {name: slice(None)}
    if "symbol" in table:
        groups = dated.rows_by_symbol(table["symbol"], where)
    refuse_past_limits(len(groups), 0, where)
    for symbol, rows in groups.items():
        days, own = dates[rows], {column: cells[rows] for column, cells in values.items()}
        order = dated.distinct_rows(days, own.items(), table.index[rows], f"{where}, {symbol}")
        own = _without_blanks({column: cells[order] for column, cells in own.items()})
        yield History(symbol, days[order], own, where, headings)


def _values(column: pd.Series, where: str) -> np.ndarray:
    if column.name != "split" or column.dtype != "str":
        return numbers(column, where)
    # A split may be written "3:2" or "3/2".
    ratios = column.str.fullmatch(r"\d+[:/][1-9]\d*")
    values = np.array(numbers(column.mask(ratios), where))
    values[ratios] = [float(Fraction(ratio.replace(":", "/"))) for ratio in column[ratios]]
    return values


def _without_blanks(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Drop the optional columns that are empty, and fill the gaps in the actions."""
    has_adjusted = not np.isnan(values.get("adj_close", np.nan)).all()
    for name in values.keys() & {"adj_close", *NO_ACTION}:
        cells = values[name]
        blank = np.isnan(cells) | (cells == 0) if name == "split" else np.isnan(cells)
        # A blank dividend column says nothing against an adj_close that has dividends.
        if blank.all() and (name != "dividend" or has_adjusted):
            del values[name]
        elif name in NO_ACTION and blank.any():
            values[name] = np.where(blank, NO_ACTION[name], cells)
    return values


def _wide(table: pd.DataFrame, where: str, declared: Declared) -> list[History]:
    """A table with a column a symbol. Fields under unknown headings look alike, and are refused."""
    labels = [str(x) for x in table.columns if key(x) not in (*dated.UNNAMED_KEYS, "date")]
    keys, advice = set(map(key, labels)), how_to_declare(labels)
    # Aliases are left alone, as TIC and VOL may be tickers.
    if keys & {"symbol", "ticker", "volume"} or keys >= {"open", "high", "low"}:
        raise DataError(f"{where} needs one close column and has 0. {advice}")
    try:
        dates, table = dated.split_dates(table, where, declared.exchange)
        # A saved row number is not a symbol.
        table = table.loc[:, [key(label) not in dated.UNNAMED_KEYS for label in table.columns]]
        table = dated.by_date(dates, *numeric_columns(table, where), table.index, where)
    except DataError as error:
        raise DataError(f"{error} {advice}" if are_words(labels) else str(error)) from None
    named = declared.symbols and {*map(spelling, declared.symbols)} <= {*map(spelling, table)}
    if not (named or declared.return_unit) and (why := why_not_symbols(table)):
        raise DataError(
            f"{where} does not have a column a symbol: {why}. {advice} "
            "If its columns really are securities, name them in symbols=."
        )
    dates, closes = table.index.to_numpy("datetime64[D]"), zip(table, table.values.T, strict=True)
    return [History(symbol, dates, {"close": close}, where) for symbol, close in closes]
