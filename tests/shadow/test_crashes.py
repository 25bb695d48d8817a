"""Whatever interrupts a run, a rerun gives the book that an undisturbed run gives."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tarebook.shadow import runner, store
from tarebook.shadow.checks import BookError
from tarebook.shadow.replay import replay
from tarebook.workspace import store as stores
from tests.markets import eventful
from tests.shadow import children
from tests.shadow.books import HALVES, dump, flat, frame, query, write
from tests.shadow.children import wait

KILLS = int(os.environ.get("SHADOW_KILLS", 12))
OTHERS = max(KILLS // 4, 3)
REHEARSAL = "shadow spec.toml --data prices.parquet --on 2019-01-28 --through 2019-02-12 --book"


def start(book, most_bytes=None):
    return children.start(f"{REHEARSAL} {book}", most_bytes)


@pytest.fixture
def undisturbed(command):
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


def test_a_reader_between_the_seeds_insert_and_its_commit(undisturbed, command, monkeypatch, book):
    insert, seen = store.insert, []

    def insert_then_read(db, table, rows):
        insert(db, table, rows)
        if table == "seed":
            seen.append(query(book, "SELECT seed FROM seed"))
            seen.append(replay(book).exit_code)

    monkeypatch.setattr(store, "insert", insert_then_read)
    assert command(*REHEARSAL.split(), book).code == 0
    assert seen == [[], 2]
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
        assert wait(start(book, rng.randrange(size // 2, size - 8192))) == 1
        assert wait(start(book)) == 0
        assert replay(book).exit_code == 0
        for table in ("fills", "snapshots", "actions", "expected_closes"):
            now, was = (
                frame(x, table).drop(columns="cycle", errors="ignore")
                for x in (book, "undisturbed")
            )
            assert now.equals(was)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda result: setattr(result.state, "nav", 99_000.0), "worth 100,000.00"),
        (lambda result: result.fills.pop(), "holds 1000 B, but its fills and actions come to 0"),
        (lambda result: result.state.__dict__.update(nav=0.0, positions={}), "NAV is 0.00"),
    ],
)
def test_a_run_that_does_not_add_up_is_rolled_back(rehearsed, book, monkeypatch, fault, message):
    advance = runner.advance

    def faulty(*arguments):
        fault(result := advance(*arguments))
        return result

    monkeypatch.setattr(runner, "advance", faulty)
    with pytest.raises(BookError, match=message):
        rehearsed(flat(), "2025-01-28")
    assert query(book, "SELECT outcome FROM cycle_inputs") == [("crashed",)]
    assert query(book, "SELECT * FROM snapshots") == query(book, "SELECT * FROM seed") == []


@pytest.mark.parametrize("earlier_days", [False, True])
def test_a_commit_that_silently_kept_nothing_is_no_success(rehearsed, monkeypatch, earlier_days):
    if earlier_days:
        rehearsed(flat(), "2025-01-28")
    check = runner.check_book

    def check_then_lose(db, seed, *since):
        check(db, seed, *since)
        if seed:
            db.conn.rollback()

    monkeypatch.setattr(runner, "check_book", check_then_lose)
    with pytest.raises(BookError, match="after its commit" if earlier_days else r"\$100,000.00"):
        rehearsed(flat(), "2025-01-29")


def test_the_work_of_recording_a_day_does_not_grow_with_the_book(rehearsed, monkeypatch):
    """Counted in SQLite's own instructions, which a scan of any table would add to."""
    steps, connect, commit = [0], sqlite3.connect, runner.Runner.commit

    def count():
        steps[-1] += 1

    def counting(*arguments, **options):
        link = connect(*arguments, **options)
        link.set_progress_handler(count, 10)
        return link

    monkeypatch.setattr(sqlite3, "connect", counting)
    monkeypatch.setattr(runner.Runner, "commit", lambda *x: (commit(*x), steps.append(0))[0])
    rehearsed(flat(210), "2025-01-28", "2025-11-14")
    assert steps[200] == pytest.approx(steps[10], rel=0.03)
