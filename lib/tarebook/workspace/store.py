"""Versioned SQLite stores, and the refusal to take a lost one for a new one.

A store's version is the list of migrations applied to it. A store that cannot be rebuilt leaves a
mark in research/, which travels in git, so its loss is noticed even if all of .tarebook/ is gone.
"""

import os
import secrets
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlite_utils import Database, Migrations

from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace

BUSY_TIMEOUT_SECONDS = 30.0
EARLIER = "earlier"
# Where SQLite's header has the application id: a number drawn when the store was made.
SERIAL_BYTES = slice(68, 72)
MARKS, MARK_SUFFIX = "record/stores", ".begun"
# Version 0.1 left no marks, so these of its stores are marked when the workspace is next used.
UNMARKED = ("books/*.sqlite", "books/paper/*.sqlite", "books/paper/*.db", "modes.db", "llm.sqlite")


class StoreError(TarebookError):
    """A store is locked, full, of another kind or from a newer version."""


class StoreLost(StoreError):
    """A store that once held something is missing, empty or damaged."""

    @classmethod
    def at(cls, path: Path, state: str) -> "StoreLost":
        file = shlex.quote(str(path))
        return cls(
            f"{path} is {state}, and nothing was started in its place. Put it back with "
            f"`tarebook restore BACKUP --only {file}`, or give up what it held with "
            f"`tarebook start-again {file}`."
        )


@contextmanager
def open_store(
    path: Path,
    migrations: Migrations,
    *,
    read_only: bool = False,
    workspace: Workspace | None = None,
    create: bool = True,
) -> Iterator[Database]:
    """A connection of its own. Unless `read_only`, the store is first made or brought up to date.

    `migrations.name` says what kind of store it is. A file of another kind, or from a newer
    version, is refused untouched. Give the `workspace` of a store that cannot be rebuilt.
    Without `create`, a store that was never begun reads as an empty one and leaves no file.
    A store that is migrated is first copied to earlier/, for the release that wrote it.
    """
    begun = is_begun(workspace, path)
    if not (begun or create):
        with closing(Database(memory=True, execute_plugins=False)) as db:
            migrations.apply(db)
            yield db
        return
    if not (begun or read_only):
        _create(path, migrations)
        _mark(workspace, path)
    with connect(path, migrations.name) as db:
        # Unlike mode=ro, this lets SQLite roll back what a killed writer left half done.
        db.execute(f"PRAGMA query_only = {int(read_only)}")
        if _outdated(db, migrations, path) and not read_only:
            with transaction(db):
                # Asked again, as another process may have migrated it while this one waited.
                if _outdated(db, migrations, path):
                    version = f"{path.stem}-version-{len(migrations.applied(db))}"
                    copy_store(path, path.parent / EARLIER / f"{version}{path.suffix}")
                    migrations.apply(db)
        yield db


@contextmanager
def connect(path: Path, kind: str = "store", *, check: bool = False) -> Iterator[Database]:
    """A connection to a store of any kind and version. `check` reads all of it for damage."""
    address = f"{path.resolve().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as link:
            db = Database(link, execute_plugins=False)
            if not db.table_names():
                raise StoreLost.at(path, "empty")
            if check and db.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise StoreLost.at(path, "damaged")
            yield db
    except sqlite3.DatabaseError as cause:
        # A corrupt file raises DatabaseError itself. Other faults raise its subclasses.
        if type(cause) is sqlite3.DatabaseError:
            raise StoreLost.at(path, f"damaged ({cause})") from cause
        raise StoreError(f"Cannot use the {kind} {path}: {cause}.") from cause


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Take the write lock before reading, and commit whole or not at all."""
    db.execute("BEGIN IMMEDIATE")
    with db.conn:
        yield


def is_begun(workspace: Workspace | None, path: Path) -> bool:
    """False if the store was never made. One that was made and is gone raises `StoreLost`."""
    # The mark is written after the store, so it must be looked for first.
    marked = (mark := _mark_of(workspace, path)) is not None and mark.exists()
    if path.exists():
        if workspace and mark and not marked:  # It dates from 0.1, and so may the others.
            _mark(workspace, path)
            begun_stores(workspace)
        return True
    if marked:
        raise StoreLost.at(path, "missing")
    return False


def begun_stores(workspace: Workspace) -> list[Path]:
    """Where each store that cannot be rebuilt should be."""
    for pattern in UNMARKED:
        for path in workspace.home.glob(pattern):
            _mark(workspace, path)
    marks = workspace.research / MARKS
    found = sorted(marks.rglob(f"*{MARK_SUFFIX}"))
    return [workspace.home / mark.relative_to(marks).with_suffix("") for mark in found]


def start_again(workspace: Workspace | None, path: Path) -> Path | None:
    """Let a new store begin at `path`. Gives the place where what was there is now kept."""
    kept = put_aside(path) if path.exists() else None
    if mark := _mark_of(workspace, path):
        mark.unlink(missing_ok=True)
    return kept


def copy_store(path: Path, to: Path) -> None:
    """SQLite's own backup sees whole transactions only, whoever is writing."""
    to.parent.mkdir(exist_ok=True)
    with connect(path, check=True) as db, closing(sqlite3.connect(to)) as copy:
        db.conn.backup(copy)


def put_aside(path: Path) -> Path:
    """Move a file, unchanged, into earlier/ beside it."""
    folder = path.parent / EARLIER
    folder.mkdir(exist_ok=True)
    names = (folder / f"{path.stem}-{number}{path.suffix}" for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    # Left behind, a killed writer's rollback journal would be played into the next file.
    with suppress(FileNotFoundError):
        Path(f"{path}-journal").rename(f"{kept}-journal")
    return kept


def _create(path: Path, migrations: Migrations) -> None:
    """The store appears whole, so an empty file is never one that is still being made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".tmp", ".", path.parent) as folder:
        scratch = Path(folder) / "new"
        try:
            with closing(Database(scratch, execute_plugins=False)) as db, transaction(db):
                migrations.apply(db)
                db.execute(f"PRAGMA application_id = {secrets.randbits(31)}")
        except sqlite3.DatabaseError as cause:
            raise StoreError(f"Cannot make the {migrations.name} {path}: {cause}.") from cause
        # Unlike a rename, a link does not replace a store that another process has just made.
        with suppress(FileExistsError):
            os.link(scratch, path)


def _mark_of(workspace: Workspace | None, path: Path) -> Path | None:
    """None for a file that is not among a workspace's private state."""
    if workspace and (path := path.resolve()).is_relative_to(home := workspace.home.resolve()):
        return workspace.research / MARKS / f"{path.relative_to(home)}{MARK_SUFFIX}"
    return None


def _mark(workspace: Workspace | None, path: Path) -> None:
    if (mark := _mark_of(workspace, path)) and not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_text("This store was begun. If it is lost, tarebook will not start it afresh.\n")


def _outdated(db: Database, migrations: Migrations, path: Path) -> bool:
    applied = {migration.name for migration in migrations.applied(db)}
    if not applied:
        raise StoreError(f"{path} is not a tarebook {migrations.name}. It was left untouched.")
    known = {migration.name for migration in migrations._migrations}
    if applied - known:
        raise StoreError(
            f"The {migrations.name} {path} was written by a newer tarebook. "
            "It was left untouched; upgrade to open it."
        )
    return applied != known
