"""Named lists of symbols in research/universes, with sectors, NAV tickers and membership."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from tarebook.calendar import FIRST_DAY, LAST_DAY
from tarebook.data.files.reader import read_table
from tarebook.data.listings import Spells
from tarebook.errors import DataError
from tarebook.market.symbols import spelling, ticker_of
from tarebook.tables.cells import days
from tarebook.tables.dated import SYMBOL_NAMES, keyed, require, symbol_codes
from tarebook.workspace.folders import Workspace

_SPELLINGS = {
    "symbol": SYMBOL_NAMES[1:],
    "start": ("start_date", "from", "first", "joined", "added", "date_added"),
    "end": ("end_date", "to", "last", "left", "removed", "date_removed"),
    "sector": ("gics_sector",),
}
_ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases}


@dataclass(frozen=True)
class Universe:
    """Names that the data may lack. `spells` has each one's first and last days as a member."""

    symbols: tuple[str, ...] = ()
    sectors: Mapping[str, str] = field(default_factory=dict)
    nav_tickers: Mapping[str, str] = field(default_factory=dict)
    spells: Spells = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    as_of: date | None = None


def read_universe(name: str | Path, workspace: Workspace, near: Path = Path()) -> Universe:
    """A universe by its name in research/universes, or by its path from `near`."""
    # These load pydantic, which plain prices do not need.
    from tarebook.workspace.files import read_toml
    from tarebook.workspace.universe_file import UniverseFile

    folder = workspace.research / "universes"
    places = [folder / f"{name}.toml"]
    if str(name).endswith(".toml"):
        places = [near / name, folder / name]
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        known = sorted(file.stem for file in folder.glob("*.toml"))
        raise DataError(
            f"There is no universe {name}. research/universes has: {', '.join(known) or 'none'}."
        )
    file = read_toml(path, UniverseFile)
    sectors = {symbol: sector for sector, names in file.sectors.items() for symbol in names}
    symbols = tuple(dict.fromkeys(file.symbols or [*sectors, *file.nav_tickers]))
    spells: Spells = {}
    if file.membership:
        spells = read_spells(path.parent / file.membership, symbols)
        symbols = tuple(file.symbols or spells)
    if not symbols:
        raise DataError(f"{path} names no symbols. Give it symbols, [sectors] or membership.")
    return Universe(symbols, sectors, file.nav_tickers, spells, file.renamed, file.as_of)


def read_spells(source: Any, symbols: tuple[str, ...] = ()) -> Spells:
    """A table of symbol, start and end. Each of `symbols` that it lacks is never a member."""
    table, where = _read(source, "membership", ("symbol", "start", "end"))
    bounds = []
    for name, default in (("start", FIRST_DAY), ("end", LAST_DAY)):
        given = table[name].notna() & (table[name].astype(str).str.strip() != "")
        dates = pd.Series(str(default.date()), range(len(table)))
        dates[given.to_numpy()] = days(table[name][given], where).astype(str)
        bounds.append(dates)
    spells: dict[str, tuple[tuple[str, str], ...]] = dict.fromkeys(map(ticker_of, symbols), ())
    for row, symbol, first, last in zip(
        table.index, _names(table, where, symbols), *bounds, strict=True
    ):
        if last < first:
            raise DataError(f"{where}, row {row}: {symbol} leaves on {last}, before it joins.")
        spells[symbol] = (*spells.get(symbol, ()), (first, last))
    return spells


def read_sectors(source: Any, symbols: tuple[str, ...]) -> dict[str, str]:
    """A mapping, or a table of symbol and sector."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["symbol", "sector"])
    table, where = _read(source, "sectors", ("symbol", "sector"))
    table = table[table["sector"].notna()]
    sectors = table["sector"].astype(str).str.strip()
    return dict(zip(_names(table, where, symbols), sectors, strict=True))


def _read(source: Any, what: str, columns: tuple[str, ...]) -> tuple[pd.DataFrame, str]:
    if not isinstance(source, pd.DataFrame | str | Path):
        raise DataError(f"{what} must be a file or a DataFrame with {', '.join(columns)}.")
    if not isinstance(source, pd.DataFrame):
        what, source = str(source), read_table(source, header=SYMBOL_NAMES)
    table = keyed(source, _ALIASES)
    require(table, columns, what)
    return table, what


def _names(table: pd.DataFrame, where: str, symbols: tuple[str, ...]) -> list[str]:
    """Each row's symbol as the prices spell it."""
    codes, written = symbol_codes(table["symbol"], where)
    spelled = {spelling(symbol): symbol for symbol in symbols}
    return [spelled.get(spelling(written[code]), written[code]) for code in codes]
