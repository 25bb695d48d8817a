import sqlite3
from contextlib import closing

import pytest
from sqlite_utils import Migrations

from tarebook.workspace.store import StoreError, open_store, transaction


def version(count, kind="notebook"):
    migrations = Migrations(kind)
    for number in range(count):
        migrations(name=f"step_{number}")(lambda db, n=number: db[f"t{n}"].create({"x": int}))
    return migrations


def test_an_older_store_is_migrated_with_its_rows(tmp_path):
    with open_store(tmp_path / "s.db", version(1)) as db:
        db["t0"].insert({"x": 7})
    with open_store(tmp_path / "s.db", version(2)) as db:
        assert (list(db["t0"].rows), db["t1"].count) == ([{"x": 7}], 0)


@pytest.mark.parametrize(
    ("written", "message"),
    [(version(2), "newer tarebook"), (version(1, "other"), "not a tarebook")],
)
def test_a_newer_or_foreign_store_is_refused_untouched(tmp_path, written, message):
    with open_store(tmp_path / "s.db", written):
        before = (tmp_path / "s.db").read_bytes()
    with pytest.raises(StoreError, match=message), open_store(tmp_path / "s.db", version(1)):
        pass
    assert (tmp_path / "s.db").read_bytes() == before


def test_reading_neither_creates_nor_writes(tmp_path):
    path = tmp_path / "s.db"
    with pytest.raises(StoreError), open_store(path, version(1), read_only=True):
        pass
    assert not path.exists()
    with open_store(path, version(1)):
        pass
    with (
        pytest.raises(StoreError, match="readonly"),
        open_store(path, version(1), read_only=True) as db,
    ):
        db["t0"].insert({"x": 1})


def test_a_transaction_holds_the_write_lock_and_commits_whole_or_not_at_all(tmp_path):
    with open_store(tmp_path / "s.db", version(1)) as db:
        with pytest.raises(KeyboardInterrupt), transaction(db):
            other = sqlite3.connect(tmp_path / "s.db", timeout=0)
            with closing(other), pytest.raises(sqlite3.OperationalError, match="locked"):
                other.execute("BEGIN IMMEDIATE")
            db["t0"].insert({"x": 1})
            raise KeyboardInterrupt
        assert db["t0"].count == 0
