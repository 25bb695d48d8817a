import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlite_utils import Migrations

from tarebook.workspace.store import (
    EARLIER,
    StoreError,
    StoreLost,
    begun_stores,
    is_begun,
    open_store,
    start_again,
    transaction,
)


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


def test_the_release_that_wrote_a_migrated_store_can_open_its_copy(tmp_path):
    with open_store(tmp_path / "s.db", version(1)) as db:
        db["t0"].insert({"x": 7})

    def upgrade(_):
        with open_store(tmp_path / "s.db", version(2)) as db:
            db["t0"].insert({"x": 8})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upgrade, range(4)))
    (copy,) = (tmp_path / EARLIER).iterdir()
    with open_store(copy, version(1)) as db:
        assert list(db["t0"].rows) == [{"x": 7}]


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


def begin(workspace, name="books/s.db"):
    with open_store(workspace.home / name, version(1), workspace=workspace) as db:
        db["t0"].insert({"x": 7})
    return workspace.home / name


LOSSES = {
    "missing": lambda path: path.unlink(),
    "missing,": lambda path: shutil.rmtree(path.parent.parent),
    "empty": lambda path: path.write_bytes(b""),
    "damaged": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "damaged ": lambda path: path.write_text("not a database, though long enough to be one" * 9),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_store_is_refused_until_it_is_given_up(workspace, loss):
    path = begin(workspace)
    LOSSES[loss](path)
    left = path.read_bytes() if path.exists() else None
    with pytest.raises(StoreLost, match=f"is {loss}.*tarebook restore.*tarebook start-again"):
        begin(workspace)
    kept = start_again(workspace, path)
    assert (kept and kept.read_bytes()) == left
    assert not is_begun(workspace, path)
    assert begun_stores(workspace) == [] and [begin(workspace)] == begun_stores(workspace)


def test_a_store_from_before_there_were_marks_gets_one_when_it_is_first_seen(workspace):
    path = begin(workspace)
    shutil.rmtree(workspace.research / "record")
    assert is_begun(workspace, path)
    assert begun_stores(workspace) == [path]


def test_a_file_outside_the_private_folder_leaves_no_mark(workspace, tmp_path):
    with open_store(tmp_path / "s.db", version(1), workspace=workspace):
        assert begun_stores(workspace) == []


def test_many_at_once_make_one_store_and_none_finds_it_empty(workspace):
    with ThreadPoolExecutor(8) as pool:
        (path,) = set(pool.map(begin, [workspace] * 8))
    with open_store(path, version(1)) as db:
        assert db["t0"].count == 8
    assert list(path.parent.iterdir()) == [path]


def test_a_store_that_cannot_be_made_leaves_no_file(tmp_path):
    migrations = Migrations("notebook")
    migrations(name="broken")(lambda db: db.execute("NOT SQL"))
    with pytest.raises(StoreError, match="Cannot make"), open_store(tmp_path / "s.db", migrations):
        pass
    assert not list(tmp_path.iterdir())
