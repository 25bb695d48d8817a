"""Turn whatever names prices into histories: a frame, a file, a folder, the sample or Yahoo."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tarebook.data.files.layouts import UNNAMED, Declared, read_histories, refuse_past_limits
from tarebook.data.files.reader import SUFFIXES, first_table, read_tables
from tarebook.data.history import SPLIT_ADJUSTED, TOTAL_RETURN, History
from tarebook.errors import DataError
from tarebook.market.market import AS_TRADED_MARK, Finding
from tarebook.market.symbols import spelling
from tarebook.tables.dated import DATE_NAMES, key
from tarebook.text import listed
from tarebook.workspace.folders import Workspace

YAHOO = "yahoo"
SNAPSHOT_NAME = re.compile("yahoo-[0-9a-f]{16}")
# Each sample's file in the skfolio package, and what a reader must know of it.
SAMPLES = {
    "sample": (
        "sp500_dataset",
        "holds adjusted closes of 20 survivors: stocks picked because they lasted",
    ),
    "sample_index": ("sp500_index", "is a price index, which leaves out dividends"),
    "sample_factors": (
        "factors_dataset",
        "holds adjusted closes of five factor funds, all survivors",
    ),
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


def open_source(source: Any, declared: Declared, workspace: Workspace) -> Opened:
    if isinstance(source, pd.DataFrame | pd.Series):
        name = declared.symbols[0] if len(declared.symbols) == 1 else UNNAMED
        return Opened("a table", _histories(source, "The table", declared, name))
    if not isinstance(source, str | Path):
        raise DataError(
            f'Cannot load prices from a {type(source).__name__}. Give "sample", "yahoo", a file, '
            "a folder or a DataFrame."
        )
    if isinstance(source, str) and source in SAMPLES:
        note = f"The sample {SAMPLES[source][1]}. "
        note += "Its makers (skfolio) call it stale and for examples only."
        histories = _known(read_sample(source), source, TOTAL_RETURN)
        return Opened(source, histories, (Finding("note", "sample", note),))
    path = Path(source).expanduser()
    if path.is_dir():
        return _open_folder(path, declared)
    if not path.exists():
        # A notebook runs in its own folder, which is seldom where the file was put.
        meant = workspace.root / path
        advice = (
            f"Did you mean {relpath(meant)}?"
            if meant.exists()
            else 'Give a path, "sample" or "yahoo".'
        )
        where = "" if path.is_absolute() else f" in {Path.cwd()}"
        raise DataError(f"There is no file or folder {path}{where}. {advice}")
    return Opened(path.name, _each_symbol_once(_read_file(path, declared)))


def open_yahoo(
    source: str,
    symbols: tuple[str, ...] | None,
    nav_tickers: Mapping[str, str],
    workspace: Workspace,
    *,
    offline: bool,
) -> Opened:
    from tarebook.data.yahoo.pulls import open_prices
    from tarebook.workspace.events import read_events

    table, snapshot, findings = open_prices(workspace, source, symbols, nav_tickers, offline)
    histories = _known(table, snapshot, SPLIT_ADJUSTED)
    return Opened("Yahoo", histories, tuple(findings), snapshot, read_events(workspace).delisted)


def read_sample(name: str) -> pd.DataFrame:
    """Straight from skfolio's file, as importing the package takes a second."""
    package = find_spec("skfolio")
    if package is None or package.origin is None:
        raise DataError("The sample comes with skfolio. Run `pip install skfolio`.")
    path = Path(package.origin).parent / "datasets" / "data" / f"{SAMPLES[name][0]}.csv.gz"
    return pd.read_csv(path, index_col=0, parse_dates=True)


def _known(table: pd.DataFrame, where: str, basis: str) -> list[History]:
    histories = read_histories(table, where, Declared(tuple(table.columns)))
    for history in histories:
        history.basis = basis
    return histories


def _histories(table: Any, where: str, declared: Declared, name: str) -> list[History]:
    if table.attrs.get(AS_TRADED_MARK):
        raise DataError(
            f"{where} comes from market.table(), whose prices drop at every split and dividend. "
            'Use market.total_return(), or keep the whole market with market.save("NAME.parquet").'
        )
    return read_histories(table, where, declared, name)


def _symbol_of(name: str) -> str:
    """A download is often called something like HistoricalData_AAPL.csv or aapl_us_d.csv.

    `symbols=` is ignored here, or the same prices could get two names, and two sets of trials.
    """
    words = re.split(r"[_ ]+", name.strip())
    telling = [word for word in words if not FILLER.fullmatch(word)]
    capitals = [word for word in telling or words if word.isupper()]
    if len(telling) == 1:
        return telling[0]
    # BRK_B is not BRK.
    return capitals[0] if len(capitals) == 1 and not name.isupper() else name.strip()


def _named_by(path: Path) -> str:
    return _symbol_of(Path(path.name.removesuffix(".gz")).stem)


def _open_folder(folder: Path, declared: Declared) -> Opened:
    """Each file of prices in it or, if it has none of its own, in its folders, as Stooq's has."""
    files = _price_files(folder, "*") or _price_files(folder, "*/**/*")
    if not files:
        raise DataError(f"{folder} has no CSV, Parquet or Excel files.")
    refuse_past_limits(len(files), 0, str(folder))
    names = {file: spelling(_named_by(file)) for file in files}
    if declared.symbols and (wanted := set(map(spelling, declared.symbols))) <= set(names.values()):
        files = [file for file in files if names[file] in wanted]
    histories, left_out, values = [], [], 0
    only_text = all(file.suffix.lower() == ".txt" for file in files)
    for file in files:
        try:
            found = _read_file(file, declared)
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
    return Opened(f"{folder.resolve().name}/", _each_symbol_once(histories), findings)


def _price_files(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        file
        for file in folder.glob(pattern)
        if file.name.lower().endswith((*SUFFIXES, ".txt"))
        and not any(part.startswith((".", "~$", "_")) for part in file.relative_to(folder).parts)
    )


def _each_symbol_once(histories: list[History]) -> list[History]:
    homes: dict[str, str] = {}
    for history in histories:
        if (home := homes.setdefault(spelling(history.symbol), history.where)) != history.where:
            raise DataError(f"{history.symbol} is in both {home} and {history.where}. Keep one.")
    return histories


def _read_file(path: Path, declared: Declared) -> list[History]:
    """A table with no symbols in it is named by its file, or by its sheet if there are several."""
    tables = read_tables(path, header=(*DATE_NAMES, *map(key, declared.columns)), floats=True)
    if len(tables) == 1:
        table = tables.popitem()[1]
        return _histories(
            first_table(table) if declared.returns else table, str(path), declared, _named_by(path)
        )
    histories = []
    for title, table in tables.items():
        name = _symbol_of(title)
        found = _histories(table, f"{path}, sheet {title}", declared, name)
        # Sheet1 and Sheet2, or 2020 and 2021, may be two parts of one history.
        is_symbol = name.isupper() or spelling(name) in map(spelling, declared.symbols)
        if found[0].symbol == name and not is_symbol:
            raise DataError(
                f"{path} has tables on sheets {listed(tables)}. Name each sheet by its symbol, in "
                "capitals, or save each as its own file."
            )
        histories += found
    return histories
