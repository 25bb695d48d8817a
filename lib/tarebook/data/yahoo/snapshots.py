"""Immutable Parquet snapshots of Yahoo's history, named by the hash of their content.

A file holds only the rows that differ from an earlier snapshot, and names that one as a parent,
so a day's pull costs a day's rows. The name does not depend on how the rows are stored.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tarebook.errors import DataError
from tarebook.market.market import canonical
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace, find_workspace

FORMAT = 1
NAME = "yahoo-[0-9a-f]{16}"
VALUES = ("open", "high", "low", "close", "volume", "dividend", "capital_gain", "split", "nav")
# A longer chain of parents saves space and slows loading.
MAX_DEPTH = 40
ROW_GROUP = 100_000


class Status(NamedTuple):
    """What is known of a symbol besides its rows. A failure is the reason its last fetch failed.

    `delisted` means that Yahoo's own history of it has ended.
    """

    nav_ticker: str | None = None
    failure: str | None = None
    nav_failure: str | None = None
    delisted: bool = False


class History(NamedTuple):
    """`bars` has VALUES by date. `snapshot` is where it was read from, if it was."""

    bars: pd.DataFrame
    status: Status
    snapshot: str | None = None


class Entry(NamedTuple):
    """A symbol's first `kept` rows are its parent's. The rest start at `offset` in this file."""

    digest: str
    status: Status
    rows: int
    parent: str | None
    kept: int
    offset: int


class Header(NamedTuple):
    depth: int
    entries: dict[str, Entry]

    @property
    def parents(self) -> set[str]:
        return {entry.parent for entry in self.entries.values() if entry.parent}


def is_name(source: object) -> bool:
    return isinstance(source, str) and re.fullmatch(NAME, source) is not None


def owner() -> Workspace:
    """Outside a workspace, the current folder stands in for one."""
    return find_workspace() or Workspace(Path.cwd())


def folder() -> Path:
    return owner().home / "snapshots"


def path_of(name: str) -> Path:
    return folder() / f"{name}.parquet"


def cite(name: str) -> None:
    """Keep a snapshot for good, on behalf of something that pruning cannot read, like a book."""
    read_header(name)
    path_of(name).with_suffix(".cited").touch()


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise DataError(f"{path} was written by a newer tarebook. Upgrade to open it.")


def read_header(name: str) -> Header:
    with _opened(name) as file:
        header = json.loads(file.metadata.metadata[b"tarebook"])
        require_known_format(header["format"], path_of(name))
        entries = {
            symbol: Entry(digest, Status(*status), *layout)
            for symbol, (digest, status, *layout) in header["symbols"].items()
        }
        if _name_of(entries) != name:
            raise ValueError("its content does not match its name")
    return Header(header["depth"], entries)


def read(name: str, symbols: Iterable[str] | None = None) -> tuple[pd.DataFrame, dict[str, Entry]]:
    """A long table of those `symbols` that the snapshot has, checked against its hashes."""
    header_of = cache(read_header)
    entries = header_of(name).entries
    if symbols is not None:
        entries = {symbol: entries[symbol] for symbol in sorted(entries.keys() & set(symbols))}
    pieces = [piece for symbol in entries for piece in _pieces(name, symbol, header_of)]
    columns = _gather(pieces)
    counts = [entry.rows for entry in entries.values()]
    for (symbol, entry), end in zip(entries.items(), np.cumsum(counts), strict=True):
        if _digest(column[end - entry.rows : end] for column in columns.values()) != entry.digest:
            raise _damaged(name, f"the rows of {symbol} do not match their hash")
    named = pd.Categorical.from_codes(np.repeat(np.arange(len(counts)), counts), list(entries))
    table = pd.DataFrame({"date": columns.pop("date"), "symbol": named, **columns}, copy=False)
    return table, entries


def read_histories(name: str, symbols: Iterable[str]) -> dict[str, History]:
    table, entries = read(name, symbols)
    bars, histories, first = table.set_index("date")[list(VALUES)], {}, 0
    for symbol, entry in entries.items():
        histories[symbol] = History(bars.iloc[first : first + entry.rows], entry.status, name)
        first += entry.rows
    return histories


def save(histories: Mapping[str, History], stored: Mapping[str, History]) -> str:
    """Write a snapshot whole or not at all, sharing rows with `stored`, and return its name."""
    sources = {history.snapshot for history in stored.values() if history.snapshot}
    depth = max((read_header(source).depth + 1 for source in sources), default=0)
    parents = stored if depth <= MAX_DEPTH else {}
    entries, added, offset = {}, [], 0
    for symbol, (bars, status, _) in sorted(histories.items()):
        columns = _columns(bars)
        kept = _shared_rows(columns, _columns(parents[symbol].bars)) if symbol in parents else 0
        parent = parents[symbol].snapshot if kept else None
        entries[symbol] = Entry(_digest(columns), status, len(bars), parent, kept, offset)
        added.append([column[kept:] for column in columns])
        offset += len(bars) - kept
    name = _name_of(entries)
    # With nothing stored to go by, a file of this name may be a damaged one.
    if not stored or not path_of(name).exists():
        _write(name, Header(depth if parents else 0, entries), added)
    return name


def _write(name: str, header: Header, added: list[list[np.ndarray]]) -> None:
    dates, *values = (np.concatenate(parts) for parts in zip(*added, strict=True))
    named = np.repeat(list(header.entries), [len(columns[0]) for columns in added])
    table = pa.table([dates, named, *values], names=["date", "symbol", *VALUES])
    about = {"format": FORMAT, "depth": header.depth, "symbols": header.entries}
    options = {"compression": "zstd", "use_dictionary": ["date", "symbol"], "store_schema": False}
    with (
        replacing(path_of(name)) as scratch,
        pq.ParquetWriter(scratch, table.schema, **options) as writer,
    ):
        writer.write_table(table, row_group_size=ROW_GROUP)
        writer.add_key_value_metadata({"tarebook": json.dumps(about, separators=(",", ":"))})


def _pieces(
    name: str, symbol: str, header_of: Callable[[str], Header]
) -> list[tuple[str, int, int]]:
    """Where a symbol's rows lie, oldest first, as (snapshot, first row, row after the last)."""
    pieces, wanted = [], header_of(name).entries[symbol].rows
    for _ in range(header_of(name).depth + 1):
        entry = header_of(name).entries[symbol]
        if wanted > entry.kept:
            pieces.append((name, entry.offset, entry.offset + wanted - entry.kept))
        if not entry.parent:
            break
        name, wanted = entry.parent, min(wanted, entry.kept)
    return pieces[::-1]


def _gather(pieces: list[tuple[str, int, int]]) -> dict[str, np.ndarray]:
    """Copy the pieces end to end, reading only the row groups that they touch."""
    size = sum(end - first for _, first, end in pieces)
    columns = {"date": np.empty(size, "datetime64[us]")} | {key: np.empty(size) for key in VALUES}
    moves: dict[tuple[str, int], list[tuple[int, int, int]]] = {}
    target = 0
    for name, first, end in pieces:
        while first < end:
            group, source = divmod(first, ROW_GROUP)
            count = min(end - first, ROW_GROUP - source)
            moves.setdefault((name, group), []).append((source, target, count))
            first, target = first + count, target + count
    for (name, group), spans in moves.items():
        with _opened(name) as file:
            table = file.read_row_group(group, list(columns), use_threads=False)
            sources, targets, counts = np.array(spans).T
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            taken, placed = (np.repeat(starts, counts) + within for starts in (sources, targets))
            for key, column in columns.items():
                column[placed] = table[key].to_numpy()[taken]
    return columns


@contextmanager
def _opened(name: str) -> Iterator[pq.ParquetFile]:
    path = path_of(name)
    if not path.is_file():
        raise DataError(
            f"There is no snapshot {name} in {path.parent}. It was pruned, or pulled elsewhere. "
            "`tarebook data snapshots` lists those that are here."
        )
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except DataError:
        raise
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as cause:
        raise _damaged(name, str(cause)) from cause


def _damaged(name: str, why: str) -> DataError:
    return DataError(
        f"The snapshot {path_of(name)} is damaged ({why}). Restore its folder from a backup, "
        "or start again with `tarebook data pull --afresh`."
    )


def _columns(bars: pd.DataFrame) -> list[np.ndarray]:
    dates = bars.index.to_numpy("datetime64[us]")
    return [dates, *(canonical(bars[key].to_numpy(float)) for key in VALUES)]


def _shared_rows(new: list[np.ndarray], old: list[np.ndarray]) -> int:
    count = min(len(new[0]), len(old[0]))
    same = [a[:count].view("i8") == b[:count].view("i8") for a, b in zip(new, old, strict=True)]
    return int(np.append(np.all(same, axis=0), False).argmin())


def _digest(columns: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for column in columns:
        digest.update(np.ascontiguousarray(column).view("u1").data)
    return digest.hexdigest()[:32]


def _name_of(entries: Mapping[str, Entry]) -> str:
    content = [(symbol, entry.digest, entry.status) for symbol, entry in entries.items()]
    return f"yahoo-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"
