"""Two books on one account, each in a workspace of its own."""

import pytest

from tarebook.errors import TarebookError
from tarebook.paper.journal import read_journal
from tarebook.shadow import store
from tarebook.workspace import modes
from tarebook.workspace.backup import backup, restore
from tarebook.workspace.folders import FOLDERS, Workspace
from tests.paper.world import DAYS, either

MONTH_END = 2


def enter(world, workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    world.workspace, world.path = workspace, store.book_path(workspace, "plan", store.PAPER)


@either
@pytest.mark.parametrize("traded_first", [0, 1])
def test_a_book_halts_at_another_books_orders_and_takes_none(
    world, monkeypatch, tmp_path_factory, traded_first
):
    monkeypatch.delenv("TAREBOOK_HOME", raising=False)
    both = world.workspace, Workspace(tmp_path_factory.mktemp("second"))
    for folder in (*FOLDERS, "research/specs"):
        (both[1].root / folder).mkdir()
    world.promote({"A": 0.2}, {"B": 0.2})
    world.run(0)
    enter(world, both[1], monkeypatch)
    world.promote({"A": 0.1}, {"B": 0.1})
    world.run(1)
    enter(world, both[traded_first], monkeypatch)
    if traded_first == 0:
        # The first book is halted on the day when the second begins, and then accepts its shares.
        modes.halt(world.workspace, "Away")
        with pytest.raises(TarebookError, match="HALTED"):
            world.run()
        world.rearm()
        with pytest.raises(TarebookError, match="Book and broker differ"):
            world.run(MONTH_END)
        world.rearm()
    world.account.keeps_completed = True
    world.run(MONTH_END)
    enter(world, both[1 - traded_first], monkeypatch)
    held, sent = world.book.positions, len(world.account.orders)
    with pytest.raises(TarebookError, match="orders of another book"):
        world.run()
    assert (world.book.positions, len(world.account.orders)) == (held, sent)
    assert (world.orders(MONTH_END), world.mode.mode) == ({}, modes.HALTED)


def test_the_parts_of_a_refused_fraction_carry_the_books_first_day_too(world):
    world.account.positions["B"], world.account.fractional_limits = 7, False
    world.promote({"A": 0.0107})
    world.run(0)
    parts = [f"tarebook-{DAYS[0]}-A-{part}_250327" for part in ("whole", "part")]
    assert (list(world.account.orders), world.book.positions) == (parts, {"A": 53.5})


@either
def test_a_book_that_began_beside_other_holdings_knows_its_orders_after_a_restore(world, tmp_path):
    world.account.positions["B"] = 7
    world.promote({"A": 0.2}, {"B": 0.2})
    world.run(0)
    backup(world.workspace, tmp_path / "backup.zip")
    world.run(MONTH_END)
    held = world.book.positions
    restore(world.workspace, tmp_path / "backup.zip")
    world.account.keeps_completed = True
    world.run()
    assert (world.book.positions, world.mode.mode) == (held, modes.ACTIVE)
    assert list(world.account.orders) == [
        f"tarebook-{DAYS[day]}-{symbol}_250327" for day, symbol in ((0, "A"), (2, "A"), (2, "B"))
    ]


def test_a_journal_with_plain_ids_keeps_them_whatever_else_the_account_held(world, monkeypatch):
    world.account.positions["B"] = 7
    world.promote({"A": 0.2}, {"A": 0.1})
    with monkeypatch.context() as patch:
        patch.setattr("tarebook.paper.journal.OrderJournal.id_ending", lambda _: "")
        world.run(0)
    world.run(MONTH_END)
    with read_journal(world.path) as journal:
        (order,) = journal.orders(DAYS[MONTH_END])
    assert (order.client_id, order.filled) == (f"tarebook-{DAYS[MONTH_END]}-A", -500)
