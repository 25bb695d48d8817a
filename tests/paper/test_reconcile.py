from datetime import date
from decimal import Decimal
from threading import Thread

import pytest
from filelock import FileLock

from tarebook.errors import TarebookError
from tarebook.paper.broker import Account, AccountActivity
from tarebook.paper.journal import journal_path
from tarebook.paper.reconcile import (
    CASH_TOLERANCE_USD,
    POSTING_DELAY,
    Check,
    Holdings,
    Reconciliation,
)
from tarebook.shadow.replay import replay
from tarebook.shadow.status import read_status
from tarebook.workspace import modes
from tarebook.workspace.backup import PAPER_LOCK, backup, restore
from tarebook.workspace.store import start_again
from tests.paper.world import DAYS, either, on_ibkr

TODAY = date(2025, 3, 3)
BOOK = Holdings(cash=100, positions={"A": 10}, nav=200, marks={"A": 20, "B": 50})
FRIDAY = date(2025, 2, 28)
LAST = Check(
    account="PA1", outside_cash=50, foreign={"A": 2}, activities_from=FRIDAY - POSTING_DELAY
)
FOUR_FOR_ONE = {"close": [20, 5, 5, 5, 5, 5], "split": [1, 4, 1, 1, 1, 1]}
SPLIT = {"close": [20, 60, 60, 60, 60, 60], "split": [1, 1 / 3, 1, 1, 1, 1]}


def reconcile(cash, shares=12, activities=(), last=LAST, book=BOOK):
    return Reconciliation(last, book, Account("PA1", cash, {"A": shares}), activities, TODAY)


@pytest.mark.parametrize("side", [1, -1])
def test_cash_may_differ_only_by_rounding(side):
    def found(difference):
        return reconcile(150 + side * difference).check.mismatches

    assert found(CASH_TOLERANCE_USD) == []
    assert "in cash, not $150.00" in found(CASH_TOLERANCE_USD + 0.01)[0]


@pytest.mark.parametrize(
    ("cash", "shares", "entries", "outside", "foreign"),
    [
        (400, 12, [], 300, {"A": 2}),  # A deposit is not the book's.
        (110, 12, [], 10, {"A": 2}),  # A withdrawal takes the outside cash first,
        (70, 12, [("", 0, -30)], 0, {"A": 2}),  # and then the book's,
        (-20, 12, [("", 0, -100)], -20, {"A": 2}),  # which is never overdrawn.
        (150, 15, [], 50, {"A": 5}),  # Shares that appear are not adopted.
        (170, 11, [], 70, {"A": 1}),  # Foreign shares are the first to go.
        (310, 4, [("A", -6, 0), ("", 0, 160)], 50, {}),
        (150, -3, [("A", -10, 0)], 50, {"A": -3}),
    ],
)
def test_accepting_the_brokers_figures(cash, shares, entries, outside, foreign):
    first = reconcile(cash, shares)
    first.accept_if_rearmed()
    assert first.check.mismatches and not first.changes
    halted = LAST.model_copy(update={"differences": first.check.differences})
    found = reconcile(cash, shares, last=halted)
    found.accept_if_rearmed()
    assert [change[:3] for change in found.changes] == entries
    check = found.check
    assert (check.outside_cash, check.foreign, check.mismatches) == (outside, foreign, [])


@pytest.mark.parametrize(
    ("kind", "cash", "symbol", "ours"),
    [
        ("fee", -1.2, "", -1.2),
        ("fee", -6, "TSLA", 0),
        ("interest", 3, "", 2),  # The book has 100 of the account's 150 dollars,
        ("dividend", 6, "A", 5),  # and 10 of its 12 shares.
        ("dividend", 6, "B", 0),
        ("transfer", 500, "", 0),
        ("transfer", -50, "", 0),
    ],
)
def test_the_book_takes_its_own_share_of_an_activity_once(kind, cash, symbol, ours):
    activities = [AccountActivity("id", str(TODAY), kind, cash, symbol)]
    found = reconcile(150 + cash, activities=activities)
    assert sum(change.cash for change in found.changes) == pytest.approx(ours)
    assert found.check.outside_cash == pytest.approx(50 + cash - ours)
    again = reconcile(150 + cash, 12, activities, found.check, BOOK._replace(cash=100 + ours))
    assert (found.check.differences, again.changes, again.check.differences) == ({}, [], {})


def test_a_withdrawal_that_reaches_the_books_cash_is_a_difference():
    found = reconcile(70, activities=[AccountActivity("id", str(TODAY), "transfer", -80)])
    assert found.check.differences == {"": -80}


@pytest.mark.parametrize(
    ("moved", "booked"),
    [
        (300, {"dividend": 300}),
        (900, {"dividend": 500, "interest": 40}),
        (-50, {"fee": -50}),
        (-5_000, None),
        (50_000, None),
    ],
)
def test_with_no_list_of_activities_only_plausible_sums_are_explained(moved, booked):
    last = LAST.model_copy(update={"outside_cash": 454_500, "unpaid": 500})
    book = BOOK._replace(cash=50_000, nav=60_000)
    found = reconcile(504_500 + moved, activities=None, last=last, book=book)
    assert {change.code: change.cash for change in found.changes} == pytest.approx(booked or {})
    assert bool(found.check.differences) == (booked is None)


def inferred(moved, read_on, today, positions=(), **last):
    """A book with a tenth of the account's $500,000, at a broker that lists no activities."""
    last = Check(
        account="DU1", outside_cash=450_000, activities_from=read_on - POSTING_DELAY, **last
    )
    account = Account("DU1", 500_000 + moved, {"A": 10, **dict(positions)})
    return Reconciliation(last, BOOK._replace(cash=50_000, nav=60_000), account, None, today)


@pytest.mark.parametrize(
    ("read_on", "today", "explained"),
    [
        ("2025-03-04", "2025-03-05", True),
        ("2025-03-05", "2025-03-05", False),  # It moved during a run.
        ("2025-03-18", "2025-03-19", False),
        ("2025-03-28", "2025-04-01", False),
        ("2025-03-18", "2025-04-22", True),  # The account was halted meanwhile.
    ],
)
def test_a_months_interest_is_inferred_only_when_it_can_have_been_posted(read_on, today, explained):
    found = inferred(2_000, date.fromisoformat(read_on), date.fromisoformat(today))
    assert [change.cash for change in found.changes] == pytest.approx([200] * explained)
    assert found.check.differences == ({} if explained else {"": 2_000})
    assert any("+2,000.00 dollars with no trade" in line for line in found.warnings) == explained


@pytest.mark.parametrize(("moved", "shares"), [(400, 3), (-40, 6)])
def test_cash_from_a_trade_made_by_hand_is_no_dividend_interest_or_fee(moved, shares):
    found = inferred(moved, FRIDAY, TODAY, {"TSLA": shares}, foreign={"TSLA": 5}, unpaid=100)
    assert (found.changes, found.check.differences) == ([], {"": moved})


def test_cash_that_comes_during_a_run_is_no_dividend():
    assert inferred(100, TODAY, TODAY, unpaid=100).check.differences == {"": 100}


def test_a_gain_that_halted_trading_does_not_later_pass_for_interest():
    found = inferred(2_000, FRIDAY, TODAY, differences={"": 2_000})
    found.accept_if_rearmed()
    assert (found.changes, found.check.outside_cash, found.check.differences) == ([], 452_000, {})


def test_an_unlisted_fee_within_the_rounding_allowed_is_still_the_books():
    (fee,) = inferred(-0.35, FRIDAY, TODAY).changes
    assert (fee.code, fee.cash) == ("fee", pytest.approx(-0.35))


def test_a_fraction_that_a_split_left_does_not_keep_interest_from_the_book():
    found = inferred(2_000, FRIDAY, TODAY, {"A": 9.5}, unapplied={"A": 0.5})
    assert [change.cash for change in found.changes] == [pytest.approx(200, abs=2.1)]


def test_positions_and_cash_that_are_not_ours_are_reported_and_left_alone(world):
    world.account.positions.update({"A": 7, "TSLA": 5})
    world.promote({"A": 1.0}, {"B": 1.0}, seed=10_000)
    world.run(0)
    notes = world.run(2).notes
    assert "The account holds 5 TSLA that this book did not open, and will not sell." in notes
    assert world.account.held == {"A": 7, "TSLA": 5, "B": world.book.positions["B"]}
    assert world.account.lowest_cash >= 90_000


def test_a_small_account_seeds_a_small_book(world):
    world.account.cash = Decimal(4_000)
    world.promote({"A": 0.5})
    assert "The seed is $4,000.00, all of the account's cash" in " ".join(world.run().notes)
    assert (world.book.nav, world.account.held) == (4_000, {"A": 100})


def test_a_split_is_explained_and_an_exit_after_it_leaves_nothing(world):
    world.serve(A=SPLIT)
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    world.account.positions["A"] = Decimal("833.333333332")
    assert "A split 0.333333-for-1, in the book and at the broker." in world.run(1).notes
    world.run(2)
    assert list(world.book.positions) == list(world.account.held) == ["B"]


@either
@pytest.mark.parametrize(
    "split", [FOUR_FOR_ONE, {"close": [20, 40, 40, 40, 40, 40], "split": [1, 0.5, 1, 1, 1, 1]}]
)
def test_a_split_that_the_broker_ignores_puts_no_loss_in_the_record(world, split):
    world.serve(A=split)
    world.promote({"A": 0.2}, {"B": 0.5})
    world.run(0)
    assert "has not applied the" in " ".join(world.run(1).notes)
    world.run(2)
    world.run(3)
    commissions = read_status(world.path).fills.cost.sum()
    assert (world.book.nav, list(world.book.positions)) == (pytest.approx(1e5 - commissions), ["B"])
    assert world.account.held.get("A", 0) == (0 if split == FOUR_FOR_ONE else 500)
    assert (world.mode.mode, replay(world.path).exit_code) == (modes.ACTIVE, 0)


def test_a_split_that_is_applied_late_or_comes_while_halted_is_explained(world):
    world.serve(A=FOUR_FOR_ONE)
    world.promote({"A": 0.2}, {"B": 0.5}, every=["2025-04-02"])
    world.run(0)
    modes.halt(world.workspace, "Away")
    with pytest.raises(TarebookError, match="HALTED"):
        world.run(1)
    world.rearm()
    assert "has not applied the 4-for-1 split" in " ".join(world.run(2).notes)
    world.account.positions["A"] *= 4
    world.run(4)
    assert (world.account.held, world.book.cash) == ({"B": 1000}, world.account.cash)


@on_ibkr
def test_a_fraction_that_a_split_leaves_is_paid_in_cash_and_loses_nothing(world):
    world.serve(A=SPLIT)
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    world.account.positions["A"] = Decimal(833)
    world.account.post("CIL", 20)
    world.run(2)
    commissions = read_status(world.path).fills.cost.sum()
    assert world.book.nav == pytest.approx(1e5 - commissions, abs=0.01)
    assert list(world.book.positions) == list(world.account.held) == ["B"]


@either
@pytest.mark.parametrize("applied", [True, False])
def test_a_rename_leaves_nav_unchanged(world, applied):
    world.promote({"A": 0.5}, {"A": 0.25})
    world.run(0)
    nav, world.account.prices["AA"] = world.book.nav, 20
    if applied:
        world.account.positions["AA"] = world.account.positions.pop("A")
        # Until the rename is entered, not even a rearm writes the shares off.
        for _ in range(2):
            with pytest.raises(TarebookError, match=r'add renamed\."A" = "AA"'):
                world.run(1)
            world.rearm()
    (world.workspace.research / "events.toml").write_text('renamed."A" = "AA"')
    world.run(1)
    assert world.book.nav == nav
    world.run(2)
    world.run(3)
    assert world.book.positions["A"] == pytest.approx(1250, abs=1)
    assert world.account.held == ({"AA": world.book.positions["A"]} if applied else {"A": 2500})


def test_a_delisting_that_the_broker_ignores_puts_no_loss_in_the_record(world):
    world.promote({"A": 0.5}, every="never")
    world.run(0)
    (world.workspace.research / "events.toml").write_text('delisted."A" = 20.0')
    assert "still holds A" in " ".join(world.run(1).notes)
    world.account.positions.clear()
    world.account.post("MA", 50_000)
    world.run(2)
    assert (world.book.cash, world.mode.mode) == (100_000, modes.ACTIVE)


@either
def test_a_fee_and_a_dividend_are_booked_once_they_are_paid(world):
    world.serve(A={"close": [20, *[19.5] * 5], "dividend": [0, 0.5, 0, 0, 0, 0]})
    world.promote({"A": 0.5}, every="never")
    world.run(0)
    cash = world.book.cash
    world.account.post("FEE", -1.20)
    assert "Dividends of +1,250.00 dollars fell due" in " ".join(world.run(1).notes)
    assert world.book.cash == pytest.approx(cash - 1.20)
    world.account.post("DIV", 1250, "A")
    for day in (2, 3):
        world.run(day)
        assert world.book.cash == pytest.approx(cash + 1248.80)
    assert (read_status(world.path).attention, replay(world.path).exit_code) == ([], 0)


def test_a_mismatch_halts_and_rearm_accepts_that_mismatch_only(world):
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    for left in (2000, 1500):
        world.account.positions["A"] = Decimal(left)
        world.account.cash += 10_000
        with pytest.raises(TarebookError, match=f"holds {left:,} A, not 2,500"):
            world.run(2)
        assert (world.mode.mode, len(world.account.orders)) == (modes.HALTED, 1)
        world.rearm()
    world.run(2)
    assert world.book.positions == world.account.held == {"B": 1000}
    assert (world.book.cash, replay(world.path).exit_code) == (50_000, 0)


def test_a_mismatch_that_arises_during_a_run_halts_after_it(world):
    world.promote({"A": 0.5})
    world.account.plan = lambda order: world.account.positions.update(A=1) or [1]
    with pytest.raises(TarebookError, match="holds 2,501 A, not 2,500"):
        world.run()
    assert (world.mode.mode, world.book.positions) == (modes.HALTED, {"A": 2500})
    world.rearm()
    assert "Accepted by rearm: The broker holds 2,501 A" in world.run(1).notes[0]
    assert (world.book.positions, world.mode.mode) == ({"A": 2500}, modes.ACTIVE)


def test_a_lost_journal_hides_no_mismatch(world):
    world.promote({"A": 0.5})
    world.run(0)
    start_again(world.workspace, journal_path(world.path))
    world.account.positions["A"] -= 500
    with pytest.raises(TarebookError, match="holds 2,000 A, not 2,500"):
        world.run(1)
    world.rearm()
    world.run(1)
    assert world.book.positions == {"A": 2000}


def test_other_keys_do_not_move_a_book_to_another_account(world):
    world.promote({"A": 0.5})
    world.run(0)
    world.account.number = "PAOTHER"
    with pytest.raises(TarebookError, match="but the book trades PA3"):
        world.run(1)


@pytest.mark.parametrize("ratio", [0.1, 4])
def test_a_split_that_the_broker_applies_before_yahoo_posts_it_is_waited_for(world, ratio):
    closes = [20, *[20 / ratio] * 5]
    world.serve(A={"close": closes})
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    world.account.positions["A"] *= Decimal(str(ratio))
    assert "Yahoo has yet to post it" in " ".join(world.run(1).notes)
    assert world.book.nav == 100_000
    world.serve(A={"close": closes, "split": [1, ratio, 1, 1, 1, 1]})
    world.run(2)
    assert world.book.positions == world.account.held == {"B": 1000}
    assert world.book.cash == pytest.approx(50_000) == float(world.account.cash)


def test_what_looks_like_a_split_is_not_written_off_by_a_rearm(world):
    world.promote({"A": 0.5})
    world.run(0)
    world.account.positions["A"] /= 10
    for _ in range(2):
        with pytest.raises(TarebookError, match="looks like a rename or a split"):
            world.run(1)
        world.rearm()


def test_an_ignored_split_that_is_applied_after_a_trade_is_explained(world):
    world.serve(A=FOUR_FOR_ONE)
    world.promote({"A": 0.5}, {"A": 0.45})
    for day in range(3):
        world.run(day)
    world.account.positions["A"] *= 4
    assert "applied a split late" in " ".join(world.run(3).notes)
    assert world.book.nav == 100_000


def test_a_late_split_applies_to_the_shares_that_a_rearm_left(world):
    world.promote({"A": 0.5}, every="never")
    world.run(0)
    world.account.positions["A"] -= 500
    with pytest.raises(TarebookError, match=r"NAV from \$100,000.00 to \$90,000.00"):
        world.run(1)
    world.rearm()
    world.run(1)
    closes = [20, 20, 5, 5, 5, 5]
    world.serve(A={"close": closes})
    world.open(2)
    world.account.positions["A"] *= 4
    world.run()
    world.serve(A={"close": closes, "split": [1, 1, 4, 1, 1, 1]})
    world.run(3)
    assert (world.book.positions, world.book.nav) == ({"A": 8000}, 90_000)


@on_ibkr
def test_a_rebalance_that_a_restore_and_the_gateway_both_lost_is_accepted_whole(world, tmp_path):
    world.account.cash = Decimal(1_000_000)
    world.promote({"A": 1.0}, {"B": 1.0})
    world.run(0)
    backup(world.workspace, tmp_path / "backup.zip")
    world.run(2)
    nav, held = world.book.nav, world.account.held
    restore(world.workspace, tmp_path / "backup.zip")
    with pytest.raises(TarebookError, match=f"to .{nav:,.2f}"):
        world.run(3)
    world.rearm()
    world.account.plan = lambda order: ["expired"]
    world.run()
    assert (world.book.positions, world.book.nav) == (held, pytest.approx(nav))


@on_ibkr
def test_a_dividend_that_yahoo_posts_late_is_booked_when_it_is_paid(world):
    closes = [50, *[49.5] * 5]
    world.account.cash = Decimal(1_000_000)
    world.serve(B={"close": closes})
    world.promote({"B": 0.5}, every="never")
    world.run(0)
    world.run(1)
    world.serve(B={"close": closes, "dividend": [0, 0.5, 0, 0, 0, 0]})
    world.run(2)
    cash = world.book.cash
    world.account.post("DIV", 500, "B")
    world.run(3)
    assert world.book.cash == pytest.approx(cash + 500)


def test_a_book_restored_without_its_journal_takes_in_the_activities_since(world, tmp_path):
    world.promote({"B": 0.5}, every="never")
    world.run(0)
    backup(world.workspace, tmp_path / "backup.zip")
    world.open(1)
    world.account.post("DIV", 500, "B")
    world.run()
    restore(world.workspace, tmp_path / "backup.zip", world.path)
    world.run(2)
    assert (world.book.cash, world.mode.mode) == (50_500, modes.ACTIVE)


def test_a_book_restored_on_the_day_that_it_sold_an_ignored_split_books_it_once(world, tmp_path):
    world.serve(A=FOUR_FOR_ONE)
    world.promote({"A": 0.2}, {"B": 0.5})
    world.run(0)
    world.run(1)
    backup(world.workspace, tmp_path / "backup.zip")
    world.run(2)
    restore(world.workspace, tmp_path / "backup.zip", world.path)
    world.run()
    world.run(3)
    assert (world.book.positions, world.book.nav) == ({"B": 1000}, 100_000)


def test_a_restore_waits_for_a_run_in_flight(world, tmp_path):
    world.promote({"B": 0.5})
    world.run(0)
    backup(world.workspace, tmp_path / "backup.zip")
    world.run(1)
    restoring = Thread(target=restore, args=(world.workspace, tmp_path / "backup.zip"))
    with FileLock(world.workspace.home / PAPER_LOCK):
        restoring.start()
        restoring.join(0.3)
        assert world.book.day == DAYS[1]
    restoring.join()
    assert world.book.day == DAYS[0]
