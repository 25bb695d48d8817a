"""Read a table as people save it: any separator, a title above the header, blank rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from tarebook.data.cells import decimal_mark
from tarebook.errors import DataError
from tarebook.words import listed

MAX_FILE_BYTES = 2_000_000_000
MAX_EXCEL_BYTES = 50_000_000
MAX_PARQUET_CELLS = 300_000_000
PARQUET, EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".csv.gz", *PARQUET, *EXCEL)
# In order of preference: a file with semicolons may also have a comma in every number.
SEPARATORS = "\t;|,"
HEAD_ROWS = 100
_DATE = re.compile(r"\d{6,}|\d+[-/. ]\w+[-/. ]\d+.*|\w+ \d+,? \d{4}")
_VALUE = re.compile(rf"[-+$]?[\d.,]*[.,]\d+%?|{_DATE.pattern}")


def key(name: Any) -> str:
    """A column's name with its case and punctuation dropped: "Adj Close" is "adj_close"."""
    return re.sub(r"\W+", "_", str(name).lower()).strip("_")


def keyed(frame: pd.DataFrame, aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """`frame` with its columns named by `key`. An alias applies only if its target is absent."""
    names = [key(name) for name in frame.columns]
    for alias, name in (aliases or {}).items():
        if name not in names:
            names = [name if found == alias else found for found in names]
    return frame.set_axis(names, axis=1)


def require(frame: pd.DataFrame, names: Collection[str], where: str) -> None:
    """Stop unless `frame` has each of these columns exactly once."""
    for name in names:
        count = list(frame.columns).count(name)
        if count != 1:
            found = listed(frame.columns, 12)
            raise DataError(f"{where} needs one {name} column and has {count}. It has: {found}.")


def read_table(
    path: str | Path, *, header: Collection[str] = (), names: Collection[str] = ()
) -> pd.DataFrame:
    """A CSV, Parquet or Excel file. Cells of text stay text; the index is each row's number.

    `header` has keys of which the header row holds one, which helps to tell it from a title.
    A file with no such row is read as having the columns `names`, if those are given.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    try:
        limit = MAX_EXCEL_BYTES if suffix in EXCEL else MAX_FILE_BYTES
        if path.stat().st_size > limit:
            raise ValueError(f"it is over the limit of {limit:,} bytes. Split it by symbol")
        if suffix in PARQUET:
            return _read_parquet(path)
        if suffix == ".xls":
            raise ValueError("it is in Excel's old format. Save it as .xlsx or CSV")
        cells = _read_excel(path) if suffix in EXCEL else _read_text(path)
        cells.index += 1
        return _under_header(cells.dropna(how="all"), header, list(names))
    except UnicodeError:
        raise DataError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as cause:
        raise DataError(f"Cannot read {path}: {cause.strerror or cause}.") from None
    except (ValueError, KeyError, EOFError, BadZipFile, csv.Error) as cause:
        raise DataError(f"Cannot read {path}: {str(cause).strip()}.") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
                raise ValueError(f"it is over the limit of {MAX_PARQUET_CELLS:,} cells")
            table = file.read().to_pandas(date_as_object=False, split_blocks=True)
    except pa.ArrowException as cause:
        raise ValueError(cause) from None
    if isinstance(table.index, pd.RangeIndex):
        table.index = pd.RangeIndex(1, len(table) + 1)
    return table


def _read_excel(path: Path) -> pd.DataFrame:
    """The one sheet that holds a table."""
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    tables = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1}
    if len(tables) > 1:
        raise ValueError(f"it has tables on sheets {', '.join(tables)}. Save each as its own file")
    return next(iter((tables or sheets).values())).replace("", None)


def _read_text(path: Path) -> pd.DataFrame:
    from pandas.io.common import get_handle

    with get_handle(path, "r", encoding="utf-8-sig", compression="infer") as opened:
        lines = [opened.handle.readline(1_000_000) for _ in range(HEAD_ROWS)]
    if "\0" in "".join(lines):
        raise UnicodeError
    widths = {mark: [len(row) for row in csv.reader(lines, delimiter=mark)] for mark in SEPARATORS}

    def agreement(mark: str) -> int:
        return max(Counter(width for width in widths[mark] if width > 1).values(), default=0)

    mark = max(SEPARATORS, key=agreement)
    cells = pd.read_csv(
        path,
        sep=mark,
        names=range(max(1, *widths[mark])),
        dtype=str,
        encoding="utf-8-sig",
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells.attrs["separator"] = mark
    return cells


def _under_header(cells: pd.DataFrame, hints: Collection[str], names: list[str]) -> pd.DataFrame:
    if names and not any(key(cell) in hints for row in _head(cells) for cell in row):
        return cells.reindex(columns=range(len(names))).astype(str).set_axis(names, axis=1)
    if cells.empty:
        raise ValueError("it is empty")
    # A table may start some columns in.
    while cells.iloc[:, 0].isna().all():
        cells = cells.iloc[:, 1:].set_axis(range(cells.shape[1] - 1), axis=1)
    head = _head(cells)
    at = _header_row(head, hints)
    columns = pd.Index(head[at])
    if _DATE.fullmatch(columns[0]):
        raise ValueError(f"row {cells.index[at]} has values, and no headings above it. Add them")
    if _names_only_the_index(head, at, hints):
        # Excel merges the cells of a label that repeats.
        levels = [pd.Series([columns[0], *row[1:]]) for row in head[at - 2 : at]]
        columns = pd.MultiIndex.from_arrays([levels[0].replace("", None).ffill(), levels[1]])
    body = _rows_under(cells, at)
    unnamed = np.array(columns.get_level_values(-1) == "")
    for column in np.flatnonzero(unnamed):
        filled = body[column].astype(str).str.contains(r"\d" if column else ".")
        if column and filled.any():
            raise ValueError(
                f"row {filled.idxmax()} has a value under no heading. Name that column, or put "
                "quotes around any value that holds the separator"
            )
        unnamed[column] = not filled.any()
    table = body.set_axis(columns, axis=1).loc[:, ~unnamed]
    commas_split = cells.attrs.get("separator", ",") == ","
    sample = pd.Series([cell for row in head[at + 1 :] for cell in row[:50]], dtype=str)
    table.attrs = {"decimal": decimal_mark(sample) or ("." if commas_split else None)}
    return table


def _rows_under(cells: pd.DataFrame, header_row: int) -> pd.DataFrame:
    body, header = cells[header_row + 1 :], cells.iloc[header_row]
    # Files that were joined end to end repeat their header.
    repeats = body[body[0] == header[0]].fillna("") == header.fillna("")
    if len(repeats):
        body = body.drop(repeats.index[repeats.all(axis=1)])
    while len(body) and _is_footer(body.iloc[-1]):
        body = body[:-1]
    return body


def _head(cells: pd.DataFrame) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in cells[:HEAD_ROWS].fillna("").to_numpy()]


def _names_only_the_index(head: list[list[str]], at: int, hints: Collection[str]) -> bool:
    """pandas saves such a row under two levels of columns."""
    return at >= 2 and key(head[at][0]) in hints and not any(head[at][1:])


def _header_row(head: list[list[str]], hints: Collection[str]) -> int:
    """The first full row that holds a hint, or else the last row of words above the values."""
    filled = [1 + sum(map(bool, row[1:])) for row in head]
    usual = sorted(filled)[len(filled) // 2]
    full = [at for at, count in enumerate(filled) if count >= usual]
    words = [at for at in full if not any(map(_VALUE.fullmatch, head[at]))]
    for at in range(len(head)):
        if _names_only_the_index(head, at, hints) and at - 1 in words and filled[at - 2] > 1:
            return at
    for at in words + full:
        if any(key(cell) in hints for cell in head[at]):
            return at
    values = [at for at in full if words and at > words[0] and at not in words]
    return max(at for at in words if at < values[0]) if values else (words or full)[0]


def _is_footer(row: pd.Series) -> bool:
    """A remark under the table, such as a copyright."""
    text = row.dropna()
    if len(text) > 1 or len(row) == 1:
        return False
    return not text.iloc[0].strip() or bool(re.match(r"[^\d]{4}.* [^\W\d]", text.iloc[0]))
