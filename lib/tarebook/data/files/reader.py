"""Read a CSV, Parquet or Excel file as people save it: any separator, a title, blank rows."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from tarebook.errors import DataError
from tarebook.market import saved
from tarebook.market.market import Market
from tarebook.tables.cells import decimal_mark
from tarebook.tables.dated import SYMBOL_NAMES, key
from tarebook.text import listed

MAX_FILE_BYTES = 2_000_000_000
MAX_EXCEL_BYTES = 50_000_000
MAX_UNPACKED_EXCEL_BYTES = 500_000_000
MAX_CELLS = 300_000_000
MAX_COLUMNS = 25_000
# Short rows are padded to the widest, so cap the cells by the file's size to bound the memory.
CELLS_A_BYTE, SPARE_CELLS = 4, 10_000_000
PARQUET, EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".csv.gz", *PARQUET, *EXCEL)
# In order of preference: a file with semicolons may also have a comma in every number.
SEPARATORS = "\t;|,"
HEAD_ROWS = 100
_DATE = re.compile(r"\d{6,}|\d+[-/. ]\w+[-/. ]\d+.*|\w+ \d+,? \d{4}")
_NUMBER = re.compile(r"(-?\d+(\.\d+)?(e[-+]?\d+)?)?")
_REMARK = re.compile(r"\s*$|[^\d]{4}.* [^\W\d]")
_VALUE = re.compile(rf"[-+$]?[\d.,]*[.,]\d+%?|{_DATE.pattern}")


def read_table(
    path: str | Path, *, header: Collection[str] = (), names: Collection[str] = ()
) -> pd.DataFrame:
    """A CSV, Parquet or Excel file. Cells of text stay text; the index is each row's number.

    `header` has keys of which the header row holds one, which helps to tell it from a title.
    A file with no such row is read as having the columns `names`, if those are given.
    """
    sheets = read_sheets(path, header, list(names), fast=False)
    if len(sheets) > 1:
        raise DataError(f"{path} has tables on sheets {listed(sheets)}. Save each as its own file.")
    return sheets[""]


def read_sheets(
    path: str | Path, header: Collection[str], names: list[str], *, fast: bool
) -> dict[str, pd.DataFrame]:
    """As `read_table`: each table of a workbook by its sheet's title, or a lone one under "".

    With `fast`, columns may come as floats or categories instead of text.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix == ".xls":
            raise ValueError("it is in Excel's old format. Save it as .xlsx or CSV")
        if suffix in PARQUET:
            return {"": _read_parquet(path, fast=fast)}
        if suffix not in EXCEL:
            return {"": _read_text(path, header, names, fast=fast)}
        sheets = _read_workbook(path)
        titles = [title for title, cells in sheets.items() if min(cells.shape) > 1]
        if len(titles) < 2:
            return {"": _under_header(sheets[[*titles, *sheets][0]], header, names)}
    found = {}
    for title in titles:
        with _reading(f"{path}, sheet {title}"):
            found[title] = _under_header(sheets[title], header, names)
    return found


def first_table(table: pd.DataFrame) -> pd.DataFrame:
    """Ken French's files go on with more tables, each under a title of its own."""
    worded = table.iloc[:, 0].astype(str).str.match(r"\s*[A-Za-z]+ [A-Za-z]{3}")
    return table[~(worded & table.iloc[:, 1:].isna().all(axis=1)).cummax()]


def read_saved(source: Any) -> Market | None:
    """The market in a file that `Market.save` wrote, or None for any other source."""
    if not isinstance(source, str | Path) or Path(source).suffix.lower() != ".parquet":
        return None
    import pyarrow.parquet as pq

    path = Path(source).expanduser()
    # A file that is damaged, or was changed since, is read and checked as any other.
    with suppress(OSError, pa.ArrowException):
        attrs = (pq.read_metadata(path).metadata or {}).get(b"PANDAS_ATTRS", b"")
        if saved.ABOUT.encode() in attrs:
            return saved.from_table(pd.read_parquet(path), str(path))
    return None


def _under_header(
    cells: pd.DataFrame, hints: Collection[str], names: list[str], separator: str = ","
) -> pd.DataFrame:
    """The table among these cells, with the decimal mark that its first rows show."""
    cells = cells.dropna(how="all")
    if names and not any(key(cell) in hints for row in _head(cells) for cell in row):
        table = cells.reindex(columns=range(len(names))).astype(str).set_axis(names, axis=1)
    else:
        table = _headed(cells, hints)
    sample = pd.Series([cell for row in _head(table.iloc[:, :50]) for cell in row], dtype=str)
    table.attrs = {"decimal": decimal_mark(sample) or ("." if separator == "," else None)}
    return table


def _headed(cells: pd.DataFrame, hints: Collection[str]) -> pd.DataFrame:
    """The rows under the header and above any footer, with the header's names."""
    if cells.empty:
        raise ValueError("it is empty")
    # A table may start some columns in, and a spreadsheet may save thousands of empty ones.
    cells = cells.dropna(axis=1, how="all")
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    head = _head(cells)
    at = _header_row(head, hints)
    columns = pd.Index(head[at])
    if _DATE.fullmatch(columns[0]):
        raise ValueError(f"row {cells.index[at]} has values, and no headings above it. Add them")
    if _names_only_the_index(head, at, hints):
        # Excel merges the cells of a label that repeats.
        levels = [pd.Series([columns[0], *row[1:]]) for row in head[at - 2 : at]]
        columns = pd.MultiIndex.from_arrays([levels[0].replace("", None).ffill(), levels[1]])
    body, header = cells[at + 1 :], cells.iloc[at]
    # Files that were joined end to end repeat their header.
    repeats = body[body[0] == header[0]].fillna("") == header.fillna("")
    body = _without_footer(body.drop(repeats.index[repeats.all(axis=1)]) if len(repeats) else body)
    unnamed = np.array(columns.get_level_values(-1) == "")
    for column in np.flatnonzero(unnamed):
        filled = body[column].astype(str).str.contains(r"\d" if column else ".")
        if column and filled.any():
            raise ValueError(
                f"row {filled.idxmax()} has a value under no heading. Name that column, or put "
                "quotes around any value that holds the separator"
            )
        unnamed[column] = not filled.any()
    return body.set_axis(columns, axis=1).loc[:, ~unnamed]


def _without_footer(body: pd.DataFrame) -> pd.DataFrame:
    """Without the last rows that are blank or hold one remark, such as a copyright."""
    for _ in range(min(len(body), HEAD_ROWS) if body.shape[1] > 1 else 0):
        text = [str(cell) for cell in body.iloc[-1].dropna()]
        if len(text) > 1 or not _REMARK.match(text[0]):
            break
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


@contextmanager
def _reading(where: str | Path) -> Iterator[None]:
    """Turn whatever a file's reader raises into one error that names the file."""
    try:
        yield
    except UnicodeError:
        raise DataError(f'{where} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as cause:
        raise DataError(f"Cannot read {where}: {cause.strerror or cause}.") from None
    except (ValueError, KeyError, EOFError, zlib.error, csv.Error) as cause:
        raise DataError(f"Cannot read {where}: {str(cause).strip()}.") from None


def _read_parquet(path: Path, *, fast: bool) -> pd.DataFrame:
    import pyarrow.parquet as pq

    _require_within(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    try:
        about = pq.read_metadata(path)
        _require_within(about.num_rows * about.num_columns, MAX_CELLS, "cells")
        # As categories, a few symbols are not spelled out again on each of millions of rows.
        coded = [name for name in about.schema.names if fast and key(name) in ("symbol", "ticker")]
        with pq.ParquetFile(path, metadata=about, read_dictionary=coded) as file:
            table = file.read().to_pandas(date_as_object=False, split_blocks=True)
    except pa.ArrowException as cause:
        raise ValueError(cause) from None
    if isinstance(table.index, pd.RangeIndex):
        table.index = pd.RangeIndex(1, len(table) + 1)
    return table


def _read_workbook(path: Path) -> dict[str, pd.DataFrame]:
    """Each sheet's cells as text, by row number. Only the filled ones take any room."""
    from openpyxl import load_workbook

    _require_within(path.stat().st_size, MAX_EXCEL_BYTES, "bytes")
    sheets = {}
    try:
        with ZipFile(path) as parts:
            unpacked = sum(part.file_size for part in parts.infolist())
        _require_within(unpacked, MAX_UNPACKED_EXCEL_BYTES, "bytes, once unpacked")
        with path.open("rb") as file, closing(load_workbook(file, True, data_only=True)) as book:
            for sheet in book.worksheets:
                # A sheet's stated size is often wrong, and takes in cells that are only formatted.
                sheet.reset_dimensions()
                sheets[sheet.title] = {
                    number: {at: str(cell) for at, cell in enumerate(row) if cell not in (None, "")}
                    for number, row in enumerate(sheet.iter_rows(values_only=True), 1)
                    if row
                }
    except (OSError, ValueError, MemoryError):
        raise
    except Exception as cause:  # A damaged workbook fails anywhere in zipfile or openpyxl.
        raise ValueError(f"it is not a whole workbook ({type(cause).__name__})") from None
    return {
        name: pd.DataFrame(list(rows.values()), list(rows), dtype=str).sort_index(axis=1)
        for name, rows in sheets.items()
    }


def _read_text(path: Path, hints: Collection[str], names: list[str], *, fast: bool) -> pd.DataFrame:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        size = file.seek(MAX_FILE_BYTES + 1) if opener is gzip.open else path.stat().st_size
    _require_within(size, MAX_FILE_BYTES, "bytes")
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        separator, head = _split([file.readline(1_000_000) for _ in range(HEAD_ROWS)], names)
    width = max(1, *map(len, head))
    _require_within(width, MAX_COLUMNS, "columns")
    if fast and separator == "," and (table := _read_tidy(path, head, hints)) is not None:
        return table
    most = min(CELLS_A_BYTE * size + SPARE_CELLS, MAX_CELLS)
    cells = pd.read_csv(
        path,
        sep=separator,
        names=range(width),
        nrows=most // width + 1,
        dtype=str,
        encoding="utf-8-sig",
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    _require_within(cells.size, most, f"cells, with each row padded to the widest's {width:,}")
    return _under_header(cells.set_axis(cells.index + 1), hints, names, separator)


def _split(lines: list[str], names: list[str]) -> tuple[str, list[list[str]]]:
    """The separator on which most of these lines agree, and their cells."""
    if "\0" in (text := "".join(lines)):
        raise UnicodeError
    marks = [mark for mark in SEPARATORS if mark in text] or ["\t"]
    rows = {mark: list(csv.reader(lines, delimiter=mark)) for mark in marks}

    def agreement(mark: str) -> int:
        # Lines that need no header may leave their last columns out, and so differ in width.
        if names:
            return sum(len(row) > len(names) / 2 for row in rows[mark])
        return max(Counter(len(row) for row in rows[mark] if len(row) > 1).values(), default=0)

    mark = max(rows, key=agreement)
    return mark, rows[mark]


def _read_tidy(path: Path, head: list[list[str]], hints: Collection[str]) -> pd.DataFrame | None:
    """A long CSV file with headings in its first row and numbers below, or else None."""
    from pyarrow import csv as arrow

    names, *rows = head
    tidy = len(rows) == HEAD_ROWS - 1 and all(len(row) == len(names) for row in rows)
    headed = tidy and len(names) > 1 and all(map(str.strip, names[1:]))
    if not headed or _DATE.fullmatch(names[0]) or _header_row(head[:10], hints):
        return None
    # An id such as 0005, and a date such as 20240102, must stay as it was written.
    labels = {*hints, *SYMBOL_NAMES}
    numeric = [
        at > 0 and key(name) not in labels and all(map(_NUMBER.fullmatch, cells))
        for at, (name, *cells) in enumerate(zip(*head[:10], strict=True))
    ]
    types = {str(at): pa.float64() if x else pa.large_string() for at, x in enumerate(numeric)}
    # A repeated header or a cell such as "$1.50" fails here, and is left to the reader of text.
    with suppress(pa.ArrowInvalid):
        table = arrow.read_csv(
            path,
            arrow.ReadOptions(
                use_threads=False,
                block_size=max(len(names) * 8_000, 1 << 20),
                skip_rows=1,
                column_names=list(types),
            ),
            arrow.ParseOptions(ignore_empty_lines=False),
            arrow.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
        ).to_pandas(self_destruct=True, split_blocks=True)
        table.index += 2
        table.columns, table.attrs = pd.Index(map(str.strip, names)), {"decimal": "."}
        if any(numeric):
            return _without_footer(table.dropna(how="all") if table.iloc[:, 0].hasnans else table)
    return None


def _require_within(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"it is over the limit of {limit:,} {unit}. Split it by symbol")
