"""Read a table as people save it: any separator, a title above the header, blank rows."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tarebook.data.files import formats
from tarebook.data.files.formats import HEAD_ROWS
from tarebook.errors import DataError
from tarebook.tables.cells import decimal_mark
from tarebook.tables.dated import key
from tarebook.text import listed

_DATE = re.compile(r"\d{6,}|\d+[-/. ]\w+[-/. ]\d+.*|\w+ \d+,? \d{4}")
_VALUE = re.compile(rf"[-+$]?[\d.,]*[.,]\d+%?|{_DATE.pattern}")


def read_table(
    path: str | Path, *, header: Collection[str] = (), names: Collection[str] = ()
) -> pd.DataFrame:
    """A CSV, Parquet or Excel file. Cells of text stay text; the index is each row's number.

    `header` has keys of which the header row holds one, which helps to tell it from a title.
    A file with no such row is read as having the columns `names`, if those are given.
    """
    found = read_tables(path, header=header, names=names)
    if len(found) > 1:
        raise DataError(f"{path} has tables on sheets {listed(found)}. Save each as its own file.")
    return found.popitem()[1]


def read_tables(
    path: str | Path, *, header: Collection[str] = (), names: Collection[str] = ()
) -> dict[str, pd.DataFrame]:
    """As `read_table`, for each sheet of a workbook that holds a table."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    with formats.reading(path):
        if suffix in formats.PARQUET:
            return {"": formats.read_parquet(path)}
        if suffix == ".xls":
            raise ValueError("it is in Excel's old format. Save it as .xlsx or CSV")
        if suffix in formats.EXCEL:
            sheets = formats.read_workbook(path)
        else:
            sheets = {"": formats.read_text(path)}
    titles = [name for name, cells in sheets.items() if min(cells.shape) > 1] or list(sheets)[:1]
    found = {}
    for title in titles:
        with formats.reading(f"{path}, sheet {title}" if len(titles) > 1 else path):
            found[title] = _under_header(sheets[title].dropna(how="all"), header, list(names))
    return found


def _under_header(cells: pd.DataFrame, hints: Collection[str], names: list[str]) -> pd.DataFrame:
    if names and not any(key(cell) in hints for row in _head(cells) for cell in row):
        return cells.reindex(columns=range(len(names))).astype(str).set_axis(names, axis=1)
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
    for _ in range(min(len(body), HEAD_ROWS)):
        if not _is_footer(body.iloc[-1]):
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


def _is_footer(row: pd.Series) -> bool:
    """A remark under the table, such as a copyright."""
    text = row.dropna()
    if len(text) > 1 or len(row) == 1:
        return False
    return not text.iloc[0].strip() or bool(re.match(r"[^\d]{4}.* [^\W\d]", text.iloc[0]))
