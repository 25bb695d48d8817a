from decimal import Decimal

import pytest
from tarebook.shadow.old_step.breakers import Breaker
from tarebook.shadow.records import State

from tarebook.errors import TarebookError
from tarebook.paper.broker import Account
from tarebook.paper.journal import journal_path
from tarebook.paper.reconcile import CASH_TOLERANCE_USD, Check, accept, reconcile
from tarebook.shadow.replay import replay
from tarebook.workspace import modes

BOOK = State(day="2025-03-03", cash=100, nav=300, breaker=Breaker(), positions={"A": 10})
LAST = Check(account="PA1", outside_cash=50, foreign={"A": 2})
SPLIT = {"close": [20, 60, 60, 60, 60, 60], "split": [1, 1 / 3, 1, 1, 1, 1]}


@pytest.mark.parametrize("side", [1, -1])
def test_cash_may_differ_only_by_rounding(side):
    def found(difference):
        return reconcile(BOOK, Account("PA1", 150 + side * difference, {"A": 12}), LAST).mismatches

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
    check = reconcile(BOOK, Account("PA1", cash, {"A": shares}), LAST)
    assert check.mismatches
    accepted, made = accept(BOOK, check, LAST)
    assert [entry[:3] for entry in made] == entries
    assert (accepted.outside_cash, accepted.foreign, accepted.mismatches) == (outside, foreign, [])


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
    assert "The seed is $4,000.00, all of the account's cash" in world.run().notes[0]
    assert (world.book.nav, world.account.held) == (4_000, {"A": 100})


def test_a_split_is_explained_and_an_exit_after_it_leaves_nothing(world):
    world.serve(A=SPLIT)
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    world.account.positions["A"] = Decimal("833.333333332")
    assert "A split 0.333333-for-1, in the book and at the broker." in world.run(1).notes
    world.run(2)
    assert list(world.book.positions) == list(world.account.held) == ["B"]


def test_a_split_that_the_broker_has_not_applied_is_named_and_halts(world):
    world.serve(A=SPLIT)
    world.promote({"A": 0.5})
    world.run(0)
    with pytest.raises(TarebookError, match=r"HALTED.*has not applied the 0.333333-for-1 split"):
        world.run(1)


@pytest.mark.parametrize(
    ("paid", "said"),
    [
        (0, "Dividends of $1,250.00 fell due, which the paper account does not pay."),
        (1250, "The account gained $1,250.00, which dividends explain."),
    ],
)
def test_a_dividend_is_explained_and_never_spent(world, paid, said):
    world.serve(A={"close": [20, *[19.5] * 5], "dividend": [0, 0.5, 0, 0, 0, 0]})
    world.promote({"A": 0.5})
    world.run(0)
    world.account.cash += paid
    assert world.run(1).notes[:-1] == [said]
    assert world.book.cash == 50_000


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
    assert "The account holds 1 A" in world.run(1).notes[-2]


def test_a_lost_journal_hides_no_mismatch(world):
    world.promote({"A": 0.5})
    world.run(0)
    journal_path(world.path).unlink()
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
