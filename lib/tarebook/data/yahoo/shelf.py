"""Which snapshot is the newest for each symbol, which are cited, and pruning of the rest."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock

from tarebook.data.yahoo import snapshots
from tarebook.data.yahoo.snapshots import History
from tarebook.errors import DataError
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import FOLDERS, PRIVATE

# Uncited snapshots that a pull spares, since a run that is still open may be about to cite one.
KEPT_UNCITED = 10
CITING_SUFFIXES = (".toml", ".json", ".md", ".txt", ".py", ".ipynb", ".html")


class Newest(NamedTuple):
    """`through` is the last close for which Yahoo has answered, or "" if it never has."""

    snapshot: str
    through: str


def lock() -> BaseFileLock:
    """Held while pulling or pruning. The system releases it if the process dies."""
    snapshots.folder().mkdir(parents=True, exist_ok=True)
    return FileLock(snapshots.folder() / "lock", is_singleton=True)


def read_newest() -> dict[str, Newest]:
    path = snapshots.folder() / "newest.json"
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise DataError(f"{path} is damaged. Delete it and run `tarebook data pull`.") from None
    snapshots.require_known_format(content["format"], path)
    return {symbol: Newest(*newest) for symbol, newest in content["symbols"].items()}


def put(
    histories: Mapping[str, History], stored: Mapping[str, History], through: Mapping[str, str]
) -> str:
    """Save a snapshot, and only then make it the newest for the symbols of `through`."""
    try:
        name = snapshots.save(histories, stored)
        newest = read_newest() | {symbol: Newest(name, day) for symbol, day in through.items()}
        with replacing(snapshots.folder() / "newest.json") as scratch:
            scratch.write_text(json.dumps({"format": snapshots.FORMAT, "symbols": newest}))
    except OSError as cause:
        raise DataError(
            f"Cannot save a snapshot in {snapshots.folder()}: {cause}. The last good one is still "
            "in use. If the disk is full, `tarebook data prune` may free some of it."
        ) from None
    note_use(name)
    prune()
    return name


def note_use(name: str) -> None:
    """Workspaces may share a TAREBOOK_HOME, so each signs for what it may go on to cite."""
    root = snapshots.owner().root
    path = snapshots.path_of(name).with_suffix(".users")
    if snapshots.folder().parent != root / PRIVATE and root not in _users(path):
        # Nothing can be pruned from a folder that cannot be written.
        with suppress(OSError), path.open("a", encoding="utf-8") as file:
            print(root, file=file)


def _users(path: Path) -> list[Path]:
    return list(map(Path, path.read_text("utf-8").splitlines())) if path.exists() else []


def names() -> list[str]:
    """Every snapshot, newest first."""
    paths = [path for path in snapshots.folder().glob("*.parquet") if snapshots.is_name(path.stem)]
    return [path.stem for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)]


def citations() -> dict[str, str]:
    """For each snapshot that must stay, one reason why."""
    reasons = {newest.snapshot: "the newest" for newest in read_newest().values()}
    reasons |= {path.stem: "a book" for path in snapshots.folder().glob("*.cited")}
    here = snapshots.owner().root
    # The workspace in which the home lies does not sign, so that it is free to move.
    roots = {here, snapshots.folder().resolve().parent.parent}
    for path in snapshots.folder().glob("*.users"):
        for root in _users(path):
            roots.add(root)
            if not root.is_dir():
                reasons[path.stem] = f"{root}, which cannot be searched"
    files = (path for root in roots for folder in FOLDERS for path in (root / folder).rglob("*"))
    for path in sorted(files):
        if path.suffix in CITING_SUFFIXES and path.is_file():
            shown = path.relative_to(here) if path.is_relative_to(here) else path
            for name in re.findall(snapshots.NAME.encode(), path.read_bytes()):
                reasons[name.decode()] = shown.as_posix()
    return reasons


def listing() -> list[dict[str, object]]:
    reasons = citations()
    return [
        {
            "name": name,
            "written": f"{datetime.fromtimestamp(file.st_mtime):%Y-%m-%d %H:%M}",
            "symbols": len(snapshots.read_header(name).entries),
            "bytes": file.st_size,
            "cited_by": reasons.get(name, ""),
        }
        for name in names()
        for file in [snapshots.path_of(name).stat()]
    ]


def prune(keep: int = KEPT_UNCITED) -> list[str]:
    """Delete all but the `keep` newest of what nothing cites, sparing parents of what stays."""
    with lock():
        for scratch in snapshots.folder().glob(".*.tmp"):
            scratch.unlink()
        present = names()
        if len(present) <= keep:
            return []
        headers = {}
        for name in present:
            # One that cannot be read is left for the user to look at.
            with suppress(DataError):
                headers[name] = snapshots.read_header(name)
        kept = {*present[:keep], *citations()}
        # Children before parents: one pass finds every ancestor, and a kill orphans nothing.
        doomed = []
        for name in sorted(headers, key=lambda name: -headers[name].depth):
            if name in kept:
                kept |= headers[name].parents
            else:
                snapshots.path_of(name).unlink()
                snapshots.path_of(name).with_suffix(".users").unlink(missing_ok=True)
                doomed.append(name)
        return doomed
