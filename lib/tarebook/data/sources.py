"""Turn whatever names prices into tables: a frame, a file, a folder, the sample or Yahoo."""

import re
from collections.abc import Mapping
from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tarebook.data.checks.basis import SPLIT_ADJUSTED, TOTAL_RETURN
from tarebook.data.files.layouts import (
    DATE_NAMES,
    UNNAMED,
    Sheet,
    read_sheet,
    refuse_past_limits,
    spelling,
)
from tarebook.data.files.reader import SUFFIXES, read_tables
from tarebook.data.sample import SAMPLES, read_sample, sample_note
from tarebook.errors import DataError
from tarebook.market.market import Finding
from tarebook.text import listed
from tarebook.workspace.folders import find_workspace

YAHOO = "yahoo"
# The words of a file's name that are no part of its symbol. D is a ticker, and Stooq's d is not.
FILLER = re.compile(
    r"(?i:daily|1d|eod|us|my|etf|stock|prices?|quotes|history|(historical)?(data)?)|d"
    r"|(19|20)\d\d(-?\d\d){0,2}|\(\d+\)"
)


class Source(NamedTuple):
    """`name` goes into published reports, so it is never a path. `prices` is a known basis."""

    name: str
    sheets: list[Sheet]
    prices: str | None = None
    findings: tuple[Finding, ...] = ()
    snapshot: str | None = None


def is_named_source(source: str) -> bool:
    """Whether this is the sample, Yahoo or a snapshot, and not a path."""
    if not source.startswith(YAHOO):
        return source in SAMPLES
    from tarebook.data.yahoo.snapshots import is_name

    return source == YAHOO or is_name(source)


def open_source(
    source: Any, symbols: tuple[str, ...] | None, nav_tickers: Mapping[str, str], *, offline: bool
) -> Source:
    if isinstance(source, pd.DataFrame | pd.Series):
        name = symbols[0] if symbols and len(symbols) == 1 else UNNAMED
        return Source("a table", [read_sheet(source, "The table", name)])
    if not isinstance(source, str | Path):
        raise DataError(
            f'Cannot load prices from a {type(source).__name__}. Give "sample", "yahoo", a file, '
            "a folder or a DataFrame."
        )
    if source in SAMPLES:
        sheet = read_sheet(read_sample(source), source)
        return Source(source, [sheet], TOTAL_RETURN, (sample_note(source),))
    if isinstance(source, str) and is_named_source(source):
        from tarebook.data.yahoo.pulls import open_prices

        table, snapshot, findings = open_prices(source, symbols, nav_tickers, offline)
        sheet = read_sheet(table, snapshot)
        return Source("Yahoo", [sheet], SPLIT_ADJUSTED, tuple(findings), snapshot)
    path = Path(source).expanduser()
    if path.is_dir():
        return Source(f"{path.resolve().name}/", _read_folder(path, symbols or ()))
    if not path.exists():
        raise _not_found(path)
    return Source(path.name, _each_symbol_once(_read_file(path, symbols or ())))


def _not_found(path: Path) -> DataError:
    advice = 'Give a path, "sample" or "yahoo".'
    # A notebook runs in its own folder, which is seldom where the file was put.
    if (workspace := find_workspace()) and (workspace.root / path).exists():
        advice = f"Did you mean {relpath(workspace.root / path)}?"
    where = "" if path.is_absolute() else f" in {Path.cwd()}"
    return DataError(f"There is no file or folder {path}{where}. {advice}")


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _symbol_of(stem: str) -> str:
    """A download is often called something like HistoricalData_AAPL.csv or aapl_us_d.csv.

    What was asked for has no say, or the same prices could have two names, and two sets of trials.
    """
    words = re.split(r"[_ ]+", stem.strip())
    telling = [word for word in words if not FILLER.fullmatch(word)]
    capitals = [word for word in telling or words if word.isupper()]
    if len(telling) == 1:
        return telling[0]
    # BRK_B is not BRK.
    return capitals[0] if len(capitals) == 1 and not stem.isupper() else stem.strip()


def _read_folder(folder: Path, symbols: tuple[str, ...]) -> list[Sheet]:
    files = sorted(
        file
        for file in folder.iterdir()
        if file.name.lower().endswith(SUFFIXES) and not file.name.startswith((".", "~$"))
    )
    if not files:
        raise DataError(f"{folder} has no CSV, Parquet or Excel files.")
    refuse_past_limits(len(files), 0, str(folder))
    names = {file: spelling(_symbol_of(_stem(file))) for file in files}
    if symbols and (wanted := set(map(spelling, symbols))) <= set(names.values()):
        files = [file for file in files if names[file] in wanted]
    sheets, values = [], 0
    for file in files:
        for sheet in _read_file(file, symbols):
            sheets.append(sheet)
            values += sum(len(found.dates) * len(found.values) for found in sheet.histories)
        refuse_past_limits(len(sheets), values, str(folder))
    return _each_symbol_once(sheets)


def _each_symbol_once(sheets: list[Sheet]) -> list[Sheet]:
    homes: dict[str, str] = {}
    for sheet in sheets:
        for history in sheet.histories:
            if (home := homes.setdefault(spelling(history.symbol), sheet.where)) != sheet.where:
                raise DataError(f"{history.symbol} is in both {home} and {sheet.where}. Keep one.")
    return sheets


def _read_file(path: Path, wanted: tuple[str, ...]) -> list[Sheet]:
    """A table with no symbols in it is named by its file, or by its sheet if there are several."""
    tables = read_tables(path, header=DATE_NAMES)
    if len(tables) == 1:
        return [read_sheet(tables.popitem()[1], str(path), _symbol_of(_stem(path)))]
    sheets = []
    for title, table in tables.items():
        name = _symbol_of(title)
        sheets.append(read_sheet(table, f"{path}, sheet {title}", name))
        # Sheet1 and Sheet2, or 2020 and 2021, may be two parts of one history.
        is_symbol = name.isupper() or spelling(name) in map(spelling, wanted)
        if sheets[-1].histories[0].symbol == name and not is_symbol:
            raise DataError(
                f"{path} has tables on sheets {listed(tables)}. Name each sheet by its symbol, in "
                "capitals, or save each as its own file."
            )
    return sheets
