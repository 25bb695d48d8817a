"""The research record: files of JSON lines under research/record, which travel in git.

A process appends only to a file of its own, so the work of two clones merges with no conflict.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from tarebook import clock
from tarebook.errors import TarebookError
from tarebook.market.symbols import spelling
from tarebook.workspace.folders import Workspace

FORMAT = 1
BOOKS = "books"
# Returns that agree to this many decimals are the same, whatever machine rounded them.
SAME_DECIMALS = 8
KEY_CHARACTERS = 16
Entry = dict[str, Any]
# For each process and folder, its file and the size at which it left it.
_own_files: dict[tuple[int, Path], tuple[Path, int]] = {}


class Names(NamedTuple):
    """A set of symbols. `prints` are hashes of their returns, which identify a renamed column."""

    symbols: Sequence[str]
    simulated: bool
    prints: Sequence[int] = ()

    def overlaps(self, other: "Names") -> bool:
        """Whether they share a symbol, however spelled. Simulated data is kept apart from real."""
        own, theirs = ({*map(spelling, names.symbols), *names.prints} for names in (self, other))
        return self.simulated == other.simulated and not own.isdisjoint(theirs)

    def entry(self) -> Entry:
        return new_entry("names", self, **self._asdict())


class Scope(NamedTuple):
    """What trials on the same data, days and benchmark share. `benchmark` is its returns."""

    names: Names
    fingerprint: str
    source: str
    days: np.ndarray
    benchmark: np.ndarray


class Trial(NamedTuple):
    """`facts` go in the record, and `returns` stay private.

    `facts` has the `rule`'s name and, as `lineage`, the names and code hashes by which other
    trials of the same rule are found. `chosen` is the parameters that are not at their defaults.
    """

    facts: Entry
    chosen: dict[str, Any]
    returns: np.ndarray


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:KEY_CHARACTERS]


def checksum(days: np.ndarray, returns: np.ndarray) -> str:
    whole = np.rint(np.where(np.isfinite(returns), returns, 0) * 10**SAME_DECIMALS).astype("<i8")
    span = f"{days[0]} {days[-1]}".encode()
    return hashlib.sha256(span + whole.tobytes()).hexdigest()[:KEY_CHARACTERS]


def new_entry(kind: str, identity: Any = None, /, **facts: Any) -> Entry:
    """Entries of one kind and `identity` are kept once. With none, each is a new event."""
    entry = {"kind": kind, "at": clock.stamp(clock.now()), **facts}
    unique = uuid4().hex if identity is None else identity
    return entry | {"key": key_of(kind, unique)}


def sizes(folder: Path) -> dict[str, int]:
    """Each file's name and size, oldest first."""
    return {path.name: path.stat().st_size for path in sorted(folder.glob("*.jsonl"))}


def append(folder: Path, lines: Iterable[str]) -> tuple[str, int]:
    """Add lines to this process's file, and give its name and size."""
    path, size = _own_files.get((os.getpid(), folder), (folder, None))
    # Once git has changed the file, as on another branch, adding to it could cause a conflict.
    if not (path.is_file() and path.stat().st_size == size):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{clock.now():%Y-%m-%d-%H%M%S}-{uuid4().hex[:12]}.jsonl"
        lines = [json.dumps({"format": FORMAT}), *lines]
    with path.open("ab") as file:
        file.writelines(f"{line}\n".encode() for line in lines)
        _own_files[os.getpid(), folder] = path, file.tell()
        return path.name, file.tell()


def read(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = json.loads(line)
            except ValueError:
                # A process that was killed while it wrote leaves half a last line.
                if line.isspace() or not line.endswith(b"\n"):
                    continue
                entry = None
            if not isinstance(entry, dict) or not entry.keys() & {"format", "kind"}:
                raise TarebookError(
                    f"Line {number:,} of {path} is damaged, so what was tried cannot be counted. "
                    "Restore the file from git."
                )
            if entry.get("format", FORMAT) > FORMAT:
                raise TarebookError(f"{path} was written by a newer tarebook. Upgrade to read it.")
            if "kind" in entry:
                yield entry


def begin_book(workspace: Workspace, spec: str, kind: str, **facts: Any) -> None:
    """Note that a forward or paper book was begun, so that its loss is never a fresh start."""
    append(workspace.record / BOOKS, [json.dumps(new_entry(kind, spec=spec, **facts))])


def books_begun(workspace: Workspace) -> list[Entry]:
    """Oldest first. Reading these needs no private state."""
    folder = workspace.record / BOOKS
    entries = (entry for name in sizes(folder) for entry in read(folder / name))
    return sorted(entries, key=lambda entry: entry["at"])
