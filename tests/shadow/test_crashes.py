"""Whatever interrupts a run, a rerun gives the book that an undisturbed run gives."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tarebook.shadow import rehearsal, store
from tarebook.shadow.replay import replay
from tarebook.workspace import store as stores
from tests.markets import eventful
from tests.shadow import children
from tests.shadow.books import HALVES, dump, frame, query, write
from tests.shadow.children import wait

KILLS = int(os.environ.get("SHADOW_KILLS", 8))
OTHERS = max(KILLS // 4, 2)
REHEARSAL = "shadow spec.toml --data prices.parquet --on 2019-01-28 --through 2019-02-12 --book"


def start(book, most_bytes=None):
    return children.start(f"{REHEARSAL} {book}", most_bytes)


@pytest.fixture
def undisturbed(command, monkeypatch):
    monkeypatch.setattr(rehearsal, "DAYS_A_COMMIT", 3)
    write("spec.toml", 'every = "week"\n' + HALVES)
    eventful(days=40, symbols=4, gaps=False).to_parquet("prices.parquet")
    assert command(*REHEARSAL.split(), "undisturbed").code == 0
    return contents("undisturbed")


def contents(book):
    return [line for line in dump(book) if "_sqlite_migrations" not in line]


def duration():
    began = time.monotonic()
    assert wait(start("timed")) == 0
    return time.monotonic() - began


def test_kills_at_random_moments(undisturbed):
    rng, longest, kills, trial, reached = random.Random(0), duration(), 0, 0, set()
    while kills < KILLS:
        child = start(book := f"killed{(trial := trial + 1)}")
        time.sleep(rng.uniform(0, longest))
        os.kill(child, signal.SIGKILL)
        if wait(child) == 0:
            longest *= 0.9
            continue
        kills += 1
        if os.path.isfile(book):  # noqa: PTH113
            left = replay(book)
            assert left.differences == []
            reached.add(left.days)
        assert wait(start(book)) == 0
        assert contents(book) == undisturbed
    print(f"{kills} kills, after {sorted(reached)} days")


@pytest.mark.parametrize("kill", [False, True])
def test_two_cycles_racing(undisturbed, kill):
    rng, longest = random.Random(1), duration()
    for trial in range(OTHERS):
        first, second = start(book := f"raced{trial}"), start(book)
        if kill:
            time.sleep(rng.uniform(0, longest))
            os.kill(first, signal.SIGKILL)
        assert wait(first) in (0, -signal.SIGKILL * kill)
        assert wait(second) == 0
        assert contents(book) == undisturbed


def test_a_reader_sees_nothing_of_a_run_before_its_commit(undisturbed, command, monkeypatch, book):
    append, seen = store.append, []

    def append_then_read(*arguments):
        append(*arguments)
        seen.extend([query(book, "SELECT seed FROM seed"), replay(book).exit_code])

    monkeypatch.setattr(store, "append", append_then_read)
    assert command(*REHEARSAL.split(), book).code == 0
    assert seen[:2] == [[], 2]
    assert contents(book) == undisturbed


@pytest.mark.parametrize("lock", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN"])
def test_a_locked_book(undisturbed, command, monkeypatch, book, lock):
    monkeypatch.setattr(stores, "BUSY_TIMEOUT_SECONDS", 0.05)
    assert command(*REHEARSAL.replace("02-12", "01-30").split(), book).code == 0
    with closing(sqlite3.connect(book)) as other:
        other.execute(lock)
        other.execute("SELECT * FROM fills").fetchall()
        refused = command(*REHEARSAL.split(), book)
    assert (refused.code, "locked" in refused.err) == (1, True)
    assert command(*REHEARSAL.split(), book).code == 0
    assert contents(book) == undisturbed


def test_a_full_disk(undisturbed, tmp_path):
    """No file may grow past a limit, so a write fails part way as it does on a full disk."""
    rng, size = random.Random(2), (tmp_path / "undisturbed").stat().st_size
    for trial in range(OTHERS):
        book = f"full{trial}"
        assert wait(start(book, rng.randrange(size - 40_000, size - 8192))) == 1
        assert wait(start(book)) == 0
        assert replay(book).exit_code == 0
        for table in ("fills", "snapshots", "actions", "expected_closes"):
            now, was = (
                frame(x, table).drop(columns="cycle", errors="ignore")
                for x in (book, "undisturbed")
            )
            assert now.equals(was)
