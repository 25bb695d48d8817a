"""Turn whatever names prices into histories: a frame, a file, a folder, the sample or Yahoo."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tarebook.data.files.layouts import Declared, read_histories, refuse_past_limits
from tarebook.data.files.reader import SUFFIXES, first_table, read_sheets
from tarebook.data.history import SPLIT_ADJUSTED, TOTAL_RETURN, History
from tarebook.errors import DataError
from tarebook.market.market import Finding
from tarebook.market.symbols import spelling
from tarebook.tables.dated import DATE_NAMES, key
from tarebook.text import listed
from tarebook.workspace.folders import Workspace

YAHOO = "yahoo"
SNAPSHOT_NAME = re.compile("yahoo-[0-9a-f]{16}")
# Each sample's file in the skfolio package.
SAMPLES = {
    "sample": "sp500_dataset",
    "sample_index": "sp500_index",
    "sample_factors": "factors_dataset",
}
SAMPLE_NOTES = {
    "sample": "holds adjusted closes of 20 survivors: stocks picked because they lasted",
    "sample_index": "is a price index, which leaves out dividends",
    "sample_factors": "holds adjusted closes of five factor funds, all survivors",
}
# The words of a file's name that are no part of its symbol. D is a ticker, and Stooq's d is not.
FILLER = re.compile(
    r"(?i:daily|1d|eod|us|my|etf|stock|prices?|quotes|history|(historical)?(data)?)|d"
    r"|(19|20)\d\d(-?\d\d){0,2}|\(\d+\)"
)


class Opened(NamedTuple):
    """A source's histories. `name` goes into published reports, so it is never a path.

    `delisted` is the cash a share that the user has declared for names that Yahoo has dropped.
    """

    name: str
    histories: list[History]
    findings: tuple[Finding, ...] = ()
    snapshot: str | None = None
    delisted: Mapping[str, float] = {}


def is_yahoo(source: Any) -> bool:
    return isinstance(source, str) and (source == YAHOO or bool(SNAPSHOT_NAME.fullmatch(source)))


def is_named_source(source: str) -> bool:
    """Whether this is the sample, Yahoo or a snapshot, and not a path."""
    return source in SAMPLES or is_yahoo(source)


def open_source(
    source: Any, declared: Declared, navs: Mapping[str, str], workspace: Workspace, offline: bool
) -> Opened:
    """`navs` are the tickers under which Yahoo has each fund's NAV."""
    if isinstance(source, pd.DataFrame | pd.Series):
        name = declared.symbols[0] if len(declared.symbols) == 1 else "asset"
        return Opened("a table", read_histories(source, "The table", declared, name))
    if not isinstance(source, str | Path):
        raise DataError(
            f'Cannot load prices from a {type(source).__name__}. Give "sample", "yahoo", a file, '
            "a folder or a DataFrame."
        )
    if isinstance(source, Path) or not is_named_source(source):
        return _open_path(Path(source).expanduser(), declared, workspace)
    if source in SAMPLES:
        table = read_sample(source)
        note = f"The sample {SAMPLE_NOTES[source]}. "
        note += "Its makers (skfolio) call it stale and for examples only."
        histories = read_histories(table, source, Declared(tuple(table), TOTAL_RETURN), source)
        return Opened(source, histories, (Finding("note", "sample", note),))
    from tarebook.data.yahoo.pulls import open_prices
    from tarebook.workspace.events import read_events

    table, snapshot, found = open_prices(workspace, source, declared.symbols or None, navs, offline)
    histories = read_histories(table, snapshot, Declared(prices=SPLIT_ADJUSTED), source)
    return Opened("Yahoo", histories, tuple(found), snapshot, read_events(workspace).delisted)


def read_sample(name: str) -> pd.DataFrame:
    """Straight from skfolio's file, as importing the package takes a second."""
    package = find_spec("skfolio")
    if package is None or package.origin is None:
        raise DataError("The sample comes with skfolio. Run `pip install skfolio`.")
    path = Path(package.origin).parent / "datasets" / "data" / f"{SAMPLES[name]}.csv.gz"
    return pd.read_csv(path, index_col=0, parse_dates=True)


def _open_path(path: Path, declared: Declared, workspace: Workspace) -> Opened:
    if not path.exists():
        # A notebook runs in its own folder, which is seldom where the file was put.
        meant, advice = workspace.root / path, 'Give a path, "sample" or "yahoo".'
        if meant.exists():
            advice = f"Did you mean {relpath(meant)}?"
        where = "" if path.is_absolute() else f" in {Path.cwd()}"
        raise DataError(f"There is no file or folder {path}{where}. {advice}")
    opened = _open_folder(path, declared) if path.is_dir() else _open_file(path, declared)
    homes: dict[str, str] = {}
    for history in opened.histories:
        if (home := homes.setdefault(spelling(history.symbol), history.where)) != history.where:
            raise DataError(f"{history.symbol} is in both {home} and {history.where}. Keep one.")
    return opened


def _open_file(path: Path, declared: Declared) -> Opened:
    """A table with no symbols in it is named by its file, or by its sheet if there are several."""
    sheets = read_sheets(path, (*DATE_NAMES, *map(key, declared.columns)), [], fast=True)
    histories = []
    for title, table in sheets.items():
        name = _symbol_of(title or _stem(path))
        table = first_table(table) if declared.return_unit else table
        where = f"{path}, sheet {title}" if title else str(path)
        found = read_histories(table, where, declared, name)
        # Sheet1 and Sheet2, or 2020 and 2021, may be two parts of one history.
        is_symbol = name.isupper() or spelling(name) in map(spelling, declared.symbols)
        if title and found[0].symbol == name and not is_symbol:
            raise DataError(
                f"{path} has tables on sheets {listed(sheets)}. Name each sheet by its symbol, in "
                "capitals, or save each as its own file."
            )
        histories += found
    return Opened(path.name, histories)


def _open_folder(folder: Path, declared: Declared) -> Opened:
    """Each file of prices in it or, if it has none of its own, in its folders, as Stooq's has."""
    files = _price_files(folder, "*") or _price_files(folder, "*/**/*")
    if not files:
        raise DataError(f"{folder} has no CSV, Parquet or Excel files.")
    refuse_past_limits(len(files), 0, str(folder))
    names = {file: spelling(_symbol_of(_stem(file))) for file in files}
    if declared.symbols and (wanted := set(map(spelling, declared.symbols))) <= set(names.values()):
        files = [file for file in files if names[file] in wanted]
    histories, left_out, values = [], [], 0
    only_text = all(file.suffix.lower() == ".txt" for file in files)
    for file in files:
        try:
            found = _open_file(file, declared).histories
        except DataError as error:
            # Beside CSV files, a text file is most often a note. Stooq's are empty for dead names.
            if file.suffix.lower() == ".txt" and not (only_text and file.stat().st_size):
                left_out.append(file.name)
                continue
            raise DataError(
                f"{error}\nIf {file.name} holds no prices, move it out of {folder}, or start its "
                "name with an underscore."
            ) from None
        histories += found
        values += sum(len(history.dates) * len(history.values) for history in found)
        refuse_past_limits(len(histories), values, str(folder))
    message = f"These files were left out, as no prices could be read in them: {listed(left_out)}."
    findings = (Finding("warning", "stray files", message),) if left_out else ()
    return Opened(f"{folder.resolve().name}/", histories, findings)


def _price_files(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        file
        for file in folder.glob(pattern)
        if file.name.lower().endswith((*SUFFIXES, ".txt"))
        and not any(part.startswith((".", "~$", "_")) for part in file.relative_to(folder).parts)
    )


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _symbol_of(name: str) -> str:
    """A download is often called something like HistoricalData_AAPL or aapl_us_d.

    `symbols=` is ignored here, or the same prices could get two names, and two sets of trials.
    """
    words = re.split(r"[_ ]+", name.strip())
    telling = [word for word in words if not FILLER.fullmatch(word)]
    capitals = [word for word in telling or words if word.isupper()]
    if len(telling) == 1:
        return telling[0]
    # BRK_B is not BRK.
    return capitals[0] if len(capitals) == 1 and not name.isupper() else name.strip()
