"""Immutable Parquet snapshots of Yahoo's history, named by the hash of their content.

A file holds only the rows that differ from an earlier snapshot, and names that one as a parent,
so a day's pull costs a day's rows. The name does not depend on how the rows are stored.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import BaseFileLock, FileLock

from tarebook.data.sources import SNAPSHOT_NAME
from tarebook.errors import DataError
from tarebook.market.market import canonical
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace

FORMAT = 1
VALUES = ("open", "high", "low", "close", "volume", "dividend", "capital_gain", "split", "nav")
# A longer chain of parents saves space and slows loading.
MAX_DEPTH = 40
ROW_GROUP = 100_000
# Files up to this size, such as one day's, stay in memory once they are read.
SMALL_BYTES = 250_000
_SCHEMA = pa.schema({"date": pa.timestamp("us"), **dict.fromkeys(VALUES, pa.float64())})
# Empty files beside a snapshot: nothing has loaded it yet, or a book rests on it.
UNUSED, CITED = ".unused", ".cited"


class FetchStatus(NamedTuple):
    """What is known of a symbol besides its rows. A failure is the reason its last fetch failed.

    `delisted` means that Yahoo's own history of it has ended.
    """

    nav_ticker: str | None = None
    failure: str | None = None
    nav_failure: str | None = None
    delisted: bool = False


class Stored(NamedTuple):
    """`bars` has VALUES by date. `snapshot` is where it was read from, if it was."""

    bars: pd.DataFrame
    status: FetchStatus
    snapshot: str | None = None


class Entry(NamedTuple):
    """A symbol's first `kept` rows are its parent's. The rest start at `offset` in this file."""

    digest: str
    status: FetchStatus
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


class Newest(NamedTuple):
    """`through` is the last close for which Yahoo has answered, or "" if it never has."""

    snapshot: str
    through: str


class _File:
    """One snapshot's Parquet file, whose row groups are read as they are needed."""

    def __init__(self, source: Path | bytes) -> None:
        self._parquet = pq.ParquetFile(source if isinstance(source, Path) else pa.py_buffer(source))
        self._groups: dict[int, list[np.ndarray]] = {}
        self.about = json.loads(self._parquet.metadata.metadata[b"tarebook"])

    @cached_property
    def header(self) -> Header:
        entries = {
            symbol: Entry(digest, FetchStatus(*status), *layout)
            for symbol, (digest, status, *layout) in self.about["symbols"].items()
        }
        return Header(self.about["depth"], entries)

    def rows(self, first: int, end: int) -> Iterator[list[np.ndarray]]:
        """The columns of these rows, a row group at a time."""
        for group in range(first // ROW_GROUP, (end - 1) // ROW_GROUP + 1):
            if group not in self._groups:
                table = self._parquet.read_row_group(group, _SCHEMA.names, use_threads=False)
                self._groups[group] = [column.to_numpy() for column in table.cast(_SCHEMA).columns]
            start = group * ROW_GROUP
            yield [column[max(first - start, 0) : end - start] for column in self._groups[group]]


# A day's cycle reads its chain of parents twice. They are found by content, so none goes stale.
_small_file = lru_cache(MAX_DEPTH + 2)(_File)


class Snapshots:
    """A workspace's snapshots, and which of them is the newest for each symbol."""

    def __init__(self, workspace: Workspace) -> None:
        self.folder = workspace.home / "snapshots"

    def path(self, name: str, suffix: str = ".parquet") -> Path:
        return self.folder / f"{name}{suffix}"

    def lock(self) -> BaseFileLock:
        """Held while pulling or pruning. The system releases it if the process dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock", is_singleton=True)

    def names(self) -> list[str]:
        """Every snapshot, newest first."""
        paths = [x for x in self.folder.glob("*.parquet") if SNAPSHOT_NAME.fullmatch(x.stem)]
        return [path.stem for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)]

    def newest(self) -> dict[str, Newest]:
        if not (path := self.path("newest", ".json")).exists():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            raise DataError(f"{path} is damaged. Delete it and run `tarebook data pull`.") from None
        _require_known_format(content["format"], path)
        return {symbol: Newest(*newest) for symbol, newest in content["symbols"].items()}

    def header(self, name: str) -> Header:
        return self._open(name).header

    def read(
        self, name: str, symbols: Iterable[str] | None = None
    ) -> tuple[pd.DataFrame, dict[str, Entry]]:
        """A long table of those `symbols` that the snapshot has, checked against its hashes."""
        file_of = cache(self._open)
        entries = file_of(name).header.entries
        if symbols is not None:
            entries = {symbol: entries[symbol] for symbol in sorted(entries.keys() & set(symbols))}
        parts = [[column.to_numpy() for column in _SCHEMA.empty_table().columns]]
        for symbol in entries:
            for home, first, end in _pieces(name, symbol, file_of):
                with self._reading(home):
                    parts += file_of(home).rows(first, end)
        columns = dict(
            zip(_SCHEMA.names, map(np.concatenate, zip(*parts, strict=True)), strict=True)
        )
        counts = [entry.rows for entry in entries.values()]
        for (symbol, entry), end in zip(entries.items(), np.cumsum(counts), strict=True):
            if _digest(x[end - entry.rows : end] for x in columns.values()) != entry.digest:
                raise self._damaged(name, f"the rows of {symbol} do not match their hash")
        named = pd.Categorical.from_codes(np.repeat(np.arange(len(counts)), counts), list(entries))
        table = pd.DataFrame({"date": columns.pop("date"), "symbol": named, **columns}, copy=False)
        return table, entries

    def stored(self, symbols: Collection[str]) -> dict[str, Stored]:
        """The newest history of each of these symbols that has one."""
        newest, found = self.newest(), {}
        homes = {symbol: newest[symbol].snapshot for symbol in symbols if symbol in newest}
        for name in set(homes.values()):
            table, entries = self.read(name, [symbol for symbol in homes if homes[symbol] == name])
            bars, first = table.set_index("date")[list(VALUES)], 0
            for symbol, entry in entries.items():
                found[symbol] = Stored(bars.iloc[first : first + entry.rows], entry.status, name)
                first += entry.rows
        return found

    def put(
        self,
        histories: Mapping[str, Stored],
        stored: Mapping[str, Stored],
        through: Mapping[str, str],
    ) -> str:
        """Save a snapshot that shares rows with `stored`, and only then make it the newest."""
        try:
            name = self._save(histories, stored)
            newest = self.newest() | {symbol: Newest(name, day) for symbol, day in through.items()}
            with replacing(self.path("newest", ".json")) as scratch:
                scratch.write_text(json.dumps({"format": FORMAT, "symbols": newest}))
        except OSError as cause:
            raise DataError(
                f"Cannot save a snapshot in {self.folder}: {cause}. The last good one is still "
                "in use. If the disk is full, `tarebook data prune` may free some of it."
            ) from None
        for left_by_a_kill in self.folder.glob(".*.tmp"):
            left_by_a_kill.unlink()
        return name

    def note_use(self, name: str) -> None:
        """Keep a snapshot from pruning, since a result may now name it."""
        # Nothing can be pruned from a folder that cannot be written.
        with suppress(OSError):
            self.path(name, UNUSED).unlink()

    def cite(self, name: str) -> None:
        """Keep a snapshot for good, as a book rests on it."""
        self.header(name)
        self.path(name, CITED).touch()

    def listing(self, named: Mapping[str, str]) -> list[dict[str, object]]:
        """A row for each snapshot, with what keeps it. `named` has the specs that name one."""
        needed = self._needed(named)
        return [
            {
                "name": name,
                "written": f"{datetime.fromtimestamp(file.st_mtime):%Y-%m-%d %H:%M}",
                "symbols": len(self.header(name).entries),
                "bytes": file.st_size,
                "cited_by": needed.get(name, "" if self.path(name, UNUSED).exists() else "a run"),
            }
            for name in self.names()
            for file in [self.path(name).stat()]
        ]

    def prune(
        self, named: Mapping[str, str], keep: int = 0, also: Collection[str] = ()
    ) -> list[str]:
        """Delete what nothing has loaded, and `also` these, but for the `keep` newest."""
        with self.lock():
            present, headers = self.names(), {}
            for name in present:
                # One that cannot be read is left for the user to look at.
                with suppress(DataError):
                    headers[name] = self.header(name)
            kept = {
                name for name in present if not (name in also or self.path(name, UNUSED).exists())
            }
            kept |= {*present[:keep], *self._needed(named)}
            # Children before parents: one pass finds every ancestor, and a kill orphans nothing.
            deleted = []
            for name in sorted(headers, key=lambda name: -headers[name].depth):
                if name in kept:
                    kept |= headers[name].parents
                else:
                    self.path(name).unlink()
                    self.path(name, UNUSED).unlink(missing_ok=True)
                    deleted.append(name)
            return deleted

    def _needed(self, named: Mapping[str, str]) -> dict[str, str]:
        reasons = {newest.snapshot: "the newest" for newest in self.newest().values()}
        return (
            reasons | {path.stem: "a book" for path in self.folder.glob(f"*{CITED}")} | dict(named)
        )

    def _save(self, histories: Mapping[str, Stored], stored: Mapping[str, Stored]) -> str:
        sources = {history.snapshot for history in stored.values() if history.snapshot}
        depth = max((self.header(source).depth + 1 for source in sources), default=0)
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
        is_new = not self.path(name).exists()
        # With nothing stored to go by, a file of this name may be a damaged one.
        if is_new or not stored:
            _write(self.path(name), Header(depth if parents else 0, entries), added)
        if is_new:
            self.path(name, UNUSED).touch()
        return name

    def _open(self, name: str) -> _File:
        path = self.path(name)
        if not path.is_file():
            raise DataError(
                f"There is no snapshot {name} in {path.parent}. It was pruned, or pulled "
                "elsewhere. `tarebook data snapshots` lists those that are here."
            )
        with self._reading(name):
            is_small = path.stat().st_size <= SMALL_BYTES
            file = _small_file(path.read_bytes()) if is_small else _File(path)
            _require_known_format(file.about["format"], path)
            if _name_of(file.header.entries) != name:
                raise ValueError("its content does not match its name")
        return file

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as cause:
            raise self._damaged(name, str(cause)) from cause

    def _damaged(self, name: str, why: str) -> DataError:
        return DataError(
            f"The snapshot {self.path(name)} is damaged ({why}). Restore its folder from a backup, "
            "or start again with `tarebook data pull --afresh`."
        )


def _require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise DataError(f"{path} was written by a newer tarebook. Upgrade to open it.")


def _write(path: Path, header: Header, added: list[list[np.ndarray]]) -> None:
    dates, *values = (np.concatenate(parts) for parts in zip(*added, strict=True))
    named = np.repeat(list(header.entries), [len(columns[0]) for columns in added])
    table = pa.table([dates, named, *values], names=["date", "symbol", *VALUES])
    about = {"format": FORMAT, "depth": header.depth, "symbols": header.entries}
    options = {"compression": "zstd", "use_dictionary": ["date", "symbol"], "store_schema": False}
    with (
        replacing(path) as scratch,
        pq.ParquetWriter(scratch, table.schema, **options) as writer,
    ):
        writer.write_table(table, row_group_size=ROW_GROUP)
        writer.add_key_value_metadata({"tarebook": json.dumps(about, separators=(",", ":"))})


def _pieces(name: str, symbol: str, file_of: Callable[[str], _File]) -> list[tuple[str, int, int]]:
    """Where a symbol's rows lie, oldest first, as (snapshot, first row, row after the last)."""
    pieces, wanted = [], file_of(name).header.entries[symbol].rows
    for _ in range(file_of(name).header.depth + 1):
        entry = file_of(name).header.entries[symbol]
        if wanted > entry.kept:
            pieces.append((name, entry.offset, entry.offset + wanted - entry.kept))
        if not entry.parent:
            break
        name, wanted = entry.parent, min(wanted, entry.kept)
    return pieces[::-1]


def _columns(bars: pd.DataFrame) -> list[np.ndarray]:
    values = bars.to_numpy(float).T[[bars.columns.get_loc(key) for key in VALUES]]
    return [bars.index.to_numpy("datetime64[us]"), *canonical(values)]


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
