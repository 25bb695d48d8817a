"""The cells of a CSV, Parquet or Excel file, within limits on its size."""

import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from tarebook.errors import DataError

MAX_FILE_BYTES = 2_000_000_000
MAX_EXCEL_BYTES = 50_000_000
MAX_UNPACKED_EXCEL_BYTES = 500_000_000
MAX_CELLS = 300_000_000
MAX_COLUMNS = 25_000
# Short rows are padded to the widest. Up to so many cells a byte, that costs what the file does.
CELLS_A_BYTE, SPARE_CELLS = 4, 10_000_000
PARQUET, EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".csv.gz", *PARQUET, *EXCEL)
# In order of preference: a file with semicolons may also have a comma in every number.
SEPARATORS = "\t;|,"
HEAD_ROWS = 100


@contextmanager
def reading(where: str | Path) -> Iterator[None]:
    """Turn whatever a file's reader raises into one error that names the file."""
    try:
        yield
    except UnicodeError:
        raise DataError(f'{where} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as cause:
        raise DataError(f"Cannot read {where}: {cause.strerror or cause}.") from None
    except (ValueError, KeyError, EOFError, zlib.error, csv.Error) as cause:
        raise DataError(f"Cannot read {where}: {str(cause).strip()}.") from None


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    _require_within(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    try:
        with pq.ParquetFile(path) as file:
            _require_within(file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
            table = file.read().to_pandas(date_as_object=False, split_blocks=True)
    except pa.ArrowException as cause:
        raise ValueError(cause) from None
    if isinstance(table.index, pd.RangeIndex):
        table.index = pd.RangeIndex(1, len(table) + 1)
    return table


def read_workbook(path: Path) -> dict[str, pd.DataFrame]:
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


def read_text(path: Path) -> pd.DataFrame:
    """The cells as text, by row number, split at the separator on which most rows agree."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        size = file.seek(MAX_FILE_BYTES + 1) if opener is gzip.open else path.stat().st_size
    _require_within(size, MAX_FILE_BYTES, "bytes")
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        lines = [file.readline(1_000_000) for _ in range(HEAD_ROWS)]
    if "\0" in "".join(lines):
        raise UnicodeError
    widths = {mark: [len(row) for row in csv.reader(lines, delimiter=mark)] for mark in SEPARATORS}

    def agreement(mark: str) -> int:
        return max(Counter(width for width in widths[mark] if width > 1).values(), default=0)

    mark = max(SEPARATORS, key=agreement)
    width = max(1, *widths[mark])
    _require_within(width, MAX_COLUMNS, "columns")
    most = min(CELLS_A_BYTE * size + SPARE_CELLS, MAX_CELLS)
    cells = pd.read_csv(
        path,
        sep=mark,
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
    cells.index += 1
    cells.attrs["separator"] = mark
    return cells


def _require_within(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"it is over the limit of {limit:,} {unit}. Split it by symbol")
