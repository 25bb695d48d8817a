"""Named lists of symbols in research/universes, with sectors, NAV tickers and membership."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import FIRST_DAY, LAST_DAY
from tarebook.data.files.reader import read_table
from tarebook.data.listings import Spells
from tarebook.errors import DataError
from tarebook.market.symbols import spelled_as, ticker_of
from tarebook.tables import dated
from tarebook.tables.cells import days
from tarebook.workspace.folders import Workspace

_ALIASES = dated.aliases_of(
    symbol=dated.SYMBOL_NAMES[1:],
    start=["start_date", "from", "first", "joined", "added", "date_added"],
    end=["end_date", "to", "last", "left", "removed", "date_removed"],
    sector=["gics_sector"],
)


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
        known = ", ".join(sorted(file.stem for file in folder.glob("*.toml"))) or "none"
        raise DataError(f"There is no universe {name}. research/universes has: {known}.")
    file, sectors = read_toml(path, UniverseFile), dict[str, str]()
    for sector, names in file.sectors.items():
        if twice := sectors.keys() & names:
            raise DataError(f"{path}: {min(twice)} is in two sectors.")
        sectors |= dict.fromkeys(names, sector)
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
    for name, default in (("start", FIRST_DAY), ("end", LAST_DAY)):
        given = table[name].notna() & (table[name].astype(str).str.strip() != "")
        dates = np.full(len(table), str(default.date()))
        dates[given] = days(table[name][given], where).astype(str)
        table[name] = dates
    dated.refuse_rows(table["end"] < table["start"], where, "the symbol leaves before it joins")
    spans = table[["start", "end"]].to_numpy()
    return dict.fromkeys(map(ticker_of, symbols), ()) | {
        symbol: tuple(map(tuple, spans[rows])) for symbol, rows in _rows(table, where, symbols)
    }


def read_sectors(source: Any, symbols: tuple[str, ...]) -> dict[str, str]:
    """A mapping, or a table of symbol and sector."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["symbol", "sector"])
    table, where = _read(source, "sectors", ("symbol", "sector"))
    table = table[table["sector"].notna()]
    sectors = table["sector"].astype(str).str.strip().to_numpy()
    return {symbol: sectors[rows][-1] for symbol, rows in _rows(table, where, symbols)}


def _read(source: Any, what: str, columns: tuple[str, ...]) -> tuple[pd.DataFrame, str]:
    if isinstance(source, str | Path):
        what, source = str(source), read_table(source, header=dated.SYMBOL_NAMES)
    if not isinstance(source, pd.DataFrame):
        raise DataError(f"{what} must be a file or a DataFrame with {', '.join(columns)}.")
    table = dated.keyed(source, _ALIASES)
    dated.require(table, columns, what)
    return table, what


def _rows(table: pd.DataFrame, where: str, symbols: tuple[str, ...]) -> Iterable[tuple[str, Any]]:
    """Each symbol as the prices spell it, and its rows."""
    rows = dated.rows_by_symbol(table["symbol"], where)
    return zip(spelled_as(rows, symbols), rows.values(), strict=True)
