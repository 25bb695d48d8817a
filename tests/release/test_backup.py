"""Losing private state, backing it up and restoring it, on the workspace that 0.1.0 filled."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

import tarebook as tb
from tarebook.workspace.trials import LEDGER_FILE
from tests.markets import random_walks
from tests.release.desk import BOOKS, NEXT_DAY, command, run

HOME, MODES, BOOK = Path(".tarebook"), Path(".tarebook/modes.db"), Path(BOOKS["forward own"])
SNAPSHOT = HOME / "snapshots" / "yahoo-0123456789abcdef.parquet"


def refusal(*arguments):
    code, _, errors = run(*arguments)
    assert code == 1
    return errors


def test_everything_comes_back_from_a_backup(released):
    before = command("status")
    command("backup", "../all.zip")
    shutil.rmtree(HOME)
    assert "tarebook restore" in refusal("status")
    assert not any(command("restore", "../all.zip")["restored"].values())
    assert command("status") == before
    assert command("replay", "--book", BOOK, "--decide")["differences"] == []


def test_a_backup_has_nothing_of_a_transaction_that_is_still_open(released):
    before = command("status", "--book", BOOK)
    with closing(sqlite3.connect(BOOK)) as writer:
        writer.execute("DELETE FROM snapshots")
        command("backup", "../all.zip")
    BOOK.write_bytes(b"")
    assert list(command("restore", "../all.zip", "--only", BOOK)["restored"]) == [
        "books/own.sqlite"
    ]
    assert command("status", "--book", BOOK) == before


def test_restoring_keeps_what_it_replaces_and_lifts_no_halt(released):
    command("backup", "../all.zip")
    command("halt", "--offline")
    BOOK.write_bytes(b"newer")
    restored = command("restore", "../all.zip")["restored"]
    assert Path(restored["books/own.sqlite"]).read_bytes() == b"newer"
    assert command("status")["mode"] == "HALTED"
    MODES.write_bytes(b"")
    command("restore", "../all.zip")
    assert command("status")["mode"] == "ACTIVE"


@pytest.mark.parametrize("loss", ["missing", "empty", "damaged"])
def test_a_good_backup_is_not_replaced_by_one_that_lacks_a_store(released, loss):
    command("backup", "../all.zip")
    good, whole = Path("../all.zip").read_bytes(), MODES.read_bytes()
    MODES.write_bytes(whole[:-4096] + b"\xff" * 4096 if loss == "damaged" else b"")
    if loss == "missing":
        MODES.unlink()
    assert f"modes.db is {loss}" in refusal("backup", "../all.zip")
    assert Path("../all.zip").read_bytes() == good


def test_a_slip_of_the_file_name_changes_nothing(released):
    prices = Path("prices.csv").read_bytes()
    ZipFile("photos.zip", "w").close()
    assert "not a backup" in refusal("backup", "prices.csv")
    assert "not a backup" in refusal("restore", "photos.zip")
    assert "another folder" in refusal("backup", HOME / "all.zip")
    assert "not a book" in refusal("start-again", "prices.csv")
    command("backup", "../all.zip")
    assert "no copy of" in refusal("restore", "../all.zip", "--only", "prices.csv")
    assert Path("prices.csv").read_bytes() == prices


def test_a_damaged_backup_restores_nothing(released):
    command("backup", "../all.zip")
    whole = Path("../all.zip").read_bytes()
    middle = len(whole) // 2
    Path("../all.zip").write_bytes(whole[:middle] + bytes(200) + whole[middle + 200 :])
    shutil.rmtree(HOME)
    assert "is damaged" in refusal("restore", "../all.zip")
    assert not list(HOME.iterdir())


def test_a_lost_mode_log_stops_paper_trading_until_it_is_given_up(released, desk):
    MODES.unlink()
    assert "modes.db is missing" in refusal("paper", "--no-report")
    assert "modes.db is missing" in refusal("promote", "own", "--override", "Why not")
    assert desk.account.writes == []
    assert command("replay")["exit_code"] == 0
    assert command("start-again", MODES)["kept"] is None
    assert command("status")["mode"] == "INDEXED"


def test_a_book_that_is_given_up_is_kept(released):
    whole = BOOK.read_bytes()
    assert Path(command("start-again", BOOK)["kept"]).read_bytes() == whole
    assert not BOOK.exists()


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("books/own.sqlite", ["shadow", "own", "--no-report"]),
        ("books/paper/own.sqlite", ["paper", "--no-report"]),
        ("books/paper/own.orders.db", ["paper", "--no-report"]),
        ("llm.sqlite", ["spend"]),
    ],
)
def test_a_lost_store_stops_only_what_needs_it_until_it_is_restored(
    released, desk, name, arguments, lose
):
    command("backup", "../all.zip")
    lose(HOME / name)
    desk.open(NEXT_DAY)
    assert "tarebook restore" in refusal(*arguments)
    assert desk.account.writes == []
    command("status", "--book", BOOKS["forward built_in"])
    command("restore", "../all.zip", "--only", HOME / name)
    command(*arguments)


def test_a_backup_of_nothing_does_not_replace_one_of_something(workspace):
    tb.backtest("momentum", tb.load(random_walks(300, 6)))
    command("backup", "all.zip")
    good = Path("all.zip").read_bytes()
    shutil.rmtree(HOME)
    assert "tarebook restore all.zip" in refusal("backup", "all.zip")
    assert Path("all.zip").read_bytes() == good


def rebuild(lose):
    """The trial ledger comes back from the record under its own name, but without its returns."""
    lose(HOME / LEDGER_FILE)
    command("trials")


@pytest.mark.parametrize(
    "change",
    [
        lambda: rebuild(Path.unlink),
        lambda: rebuild(lambda path: path.write_bytes(path.read_bytes()[:200])),
        lambda: rebuild(lambda _: shutil.rmtree(HOME)),
        lambda: SNAPSHOT.unlink(),
        lambda: SNAPSHOT.write_bytes(b"damaged"),
        lambda: command("start-again", HOME / LEDGER_FILE),
    ],
)
def test_a_backup_with_the_only_copy_of_something_is_kept_and_the_job_goes_on(workspace, change):
    tb.backtest("momentum", tb.load(random_walks(300, 6)))
    SNAPSHOT.parent.mkdir()
    SNAPSHOT.write_bytes(b"prices")
    command("backup", "all.zip")
    good = Path("all.zip").read_bytes()
    change()
    kept = command("backup", "all.zip")["kept"]
    assert Path(kept).read_bytes() == good
    assert command("backup", "all.zip")["kept"] is None
    assert command("restore", "all.zip")["kept"] == [kept]


def test_a_days_work_leaves_no_old_backup_behind(released, desk):
    command("status")
    command("trials")
    command("backup", "../all.zip")
    desk.open(NEXT_DAY)
    command("shadow", "own", "--no-report")
    tb.backtest("momentum", tb.load(random_walks(300, 6)))
    assert command("backup", "../all.zip")["kept"] is None
