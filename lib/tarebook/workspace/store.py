"""Open a versioned SQLite store. Its version is the list of migrations applied to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlite_utils import Database, Migrations

from tarebook.errors import TarebookError

BUSY_TIMEOUT_SECONDS = 30.0


class StoreError(TarebookError):
    """A store is locked, full, damaged, of another kind or from a newer version."""


@contextmanager
def open_store(
    path: Path, migrations: Migrations, *, read_only: bool = False
) -> Iterator[Database]:
    """A connection of its own, on a store brought up to date unless it is `read_only`.

    `migrations.name` says what kind of store it is. A file of another kind, or from a newer
    version, is refused untouched.
    """
    if not read_only:
        path.parent.mkdir(parents=True, exist_ok=True)
    address = f"{path.resolve().as_uri()}?mode={'rw' if read_only else 'rwc'}"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as link:
            db = Database(link, execute_plugins=False)
            # Unlike mode=ro, this lets SQLite roll back what a killed writer left half done.
            db.execute(f"PRAGMA query_only = {int(read_only)}")
            if _outdated(db, migrations, path) and not read_only:
                with transaction(db):
                    migrations.apply(db)
            yield db
    except sqlite3.DatabaseError as cause:
        raise StoreError(f"Cannot use the {migrations.name} {path}: {cause}.") from cause


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Take the write lock before reading, and commit whole or not at all."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.conn.commit()
    except BaseException:
        db.conn.rollback()
        raise


def _outdated(db: Database, migrations: Migrations, path: Path) -> bool:
    tables = db.table_names()
    applied = {migration.name for migration in migrations.applied(db)}
    if tables and not applied:
        raise StoreError(f"{path} is not a tarebook {migrations.name}. It was left untouched.")
    known = {migration.name for migration in migrations._migrations}
    if applied - known:
        raise StoreError(
            f"The {migrations.name} {path} was written by a newer tarebook. "
            "It was left untouched; upgrade to open it."
        )
    return applied != known
