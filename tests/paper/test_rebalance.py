"""The form in which orders reach a broker: fractions, dust, limits, and shorts."""

from decimal import Decimal

import pytest

from tarebook.paper.journal import read_journal
from tarebook.shadow.replay import replay
from tarebook.shadow.status import read_status
from tests.paper.world import DAYS, either

MONTH_END = 2
LONG_SHORT = {"max_short": 1.0, "max_gross": 2.0}


def sent(world, day):
    """The signed shares of each order that the broker took on a day, by the end of its id."""
    signs = {"buy": 1, "sell": -1}
    return {
        name.removeprefix(f"tarebook-{DAYS[day]}-"): float(x["qty"]) * signs[x["side"]]
        for name, x in world.account.orders.items()
        if DAYS[day] in name
    }


def test_a_refused_fractional_limit_goes_as_whole_shares_and_a_fraction_at_the_market(world):
    world.account.fractional_limits = False
    world.promote({"A": 0.0107, "B": 0.00025})
    world.run(0)
    assert sent(world, 0) == {"A-whole": 53, "A-part": 0.5, "B-part": 0.5}
    assert [order["limit_price"] for order in world.account.orders.values()] == ["20.1", None, None]
    assert (world.book.positions, world.book.owed) == ({"A": 53.5, "B": 0.5}, [])


def test_a_rules_own_limit_is_never_given_up_for_a_fraction(world):
    world.account.fractional_limits = False
    world.promote([["A", 10.5, 20.05]])
    world.run(0)
    assert sent(world, 0) == {"A-whole": 10}


def test_with_fractional_trading_off_orders_are_whole(world):
    world.account.fractional_trading = False
    world.promote({"A": 0.0107})
    world.run(0)
    assert (sent(world, 0), world.book.owed) == ({"A": 53}, [])


def test_dust_is_sold(world):
    world.serve(A={"close": [20, 19, 19, 19, 19, 19]})
    world.promote({"A": 0.00001, "B": 0.5}, {"B": 0.5})
    world.run(0)
    world.run(MONTH_END)
    assert (sent(world, MONTH_END), list(world.account.held)) == ({"A": -0.05}, ["B"])


@either
def test_a_rules_limit_rests_and_the_shorter_wait_is_reported(world, monkeypatch):
    monkeypatch.setattr("tarebook.paper.follow.FILL_POLLS", 30)
    world.promote([["A", 100, 19.9], ["B", 10, 49.5]])
    world.account.plan = lambda order: ["new", "new", (1, 19.9)] * (order["symbol"] == "A")
    world.run(0)
    assert world.book.positions == {"A": 100}
    said = "B was cancelled after at most 1 minutes. The backtest lets it rest all day"
    assert any(said in line for line in read_status(world.path).attention)


@either
def test_a_short_is_whole_shares_and_a_flip_closes_before_it_opens(world):
    world.promote({"A": 0.50001, "B": -0.3001}, {"A": -0.2, "B": 0.4}, limits=LONG_SHORT)
    world.run(0)
    held = world.book.positions["A"]
    assert list(sent(world, 0).items()) == [("B", -600), ("A", held)]
    world.run(MONTH_END)
    orders = sent(world, MONTH_END)
    assert list(orders) == ["A", "B", "A-2", "B-2"] and (orders["A"], orders["B"]) == (-held, 600)
    assert world.book.positions == pytest.approx({"A": -1000, "B": 800}, abs=1)
    assert world.book.positions == world.account.held and orders["A-2"] % 1 == 0
    assert world.book.cash == pytest.approx(float(world.account.cash))
    assert replay(world.path).exit_code == 0


@either
def test_a_name_that_cannot_be_borrowed_is_not_sent_and_is_tried_again(world):
    world.account.hard_to_borrow = {"B"}
    world.promote({"A": 0.5, "B": -0.3}, limits=LONG_SHORT)
    assert any("cannot be sold short" in note for note in world.run(0).notes)
    assert (list(sent(world, 0)), world.book.owed) == (["A"], ["B"])
    world.account.hard_to_borrow = set()
    world.run(1)
    assert world.account.held["B"] == pytest.approx(-600, abs=1)


def test_a_flip_whose_close_fails_opens_nothing(world):
    world.promote({"A": 0.5}, {"A": -0.5}, limits=LONG_SHORT)
    world.run(0)
    world.account.plan = lambda order: [0.5, "expired"]
    world.run(MONTH_END)
    assert (sent(world, MONTH_END), world.book.owed) == ({"A": -2500}, ["A"])


def test_a_short_never_sells_shares_that_are_the_users_own(world):
    world.account.positions["B"] = Decimal(700)
    world.promote({"A": 0.5, "B": -0.3}, limits=LONG_SHORT)
    world.run(0)
    assert (world.account.held["B"], world.orders(0)["B"].reason) == (700, "other_side")


def test_a_short_that_is_not_covered_leaves_less_room_for_another(world):
    world.promote({"A": -0.5}, {"B": -0.5}, limits={"max_short": 0.5})
    world.run(0)
    world.account.plan = lambda order: [0.4, "expired"] if order["symbol"] == "A" else [1]
    world.run(MONTH_END)
    assert world.account.held == {"A": -1500, "B": -400}


def test_the_proceeds_of_the_users_own_short_do_not_seed_a_book(world):
    world.account.positions["B"], world.account.cash = Decimal(-100), Decimal(9_000)
    world.promote({"A": 0.5})
    world.run(0)
    assert world.book.nav == 4_000


def test_a_levered_book_borrows_what_the_gate_allows_within_buying_power(world):
    world.promote({"A": 1.5}, {"A": 1.5, "B": 1.5}, limits={"max_gross": 3.0})
    world.run(0)
    assert world.book.positions["A"] == pytest.approx(150_000 / 20.1)
    world.run(MONTH_END)
    assert 199_000 < world.account.worth(1) <= 200_000 and "B" in world.book.owed


def test_the_borrow_fees_and_dividends_that_a_short_is_not_charged_are_reported(world):
    world.serve(B={"close": [50, 49, 49, 49, 49, 49], "dividend": [0, 1, 0, 0, 0, 0]})
    world.promote({"B": -0.5}, limits=LONG_SHORT, borrow_rate=0.0252)
    world.run(0)
    notes = " ".join(world.run(1).notes)
    # By hand: $1 on each of 1,000 shares, and 50,000 x (1.0252 ** (1 / 252) - 1).
    assert "Dividends of -1,000.00 dollars" in notes and "Borrow fees of $4.94" in notes
    with read_journal(world.path) as journal:
        check = journal.last_check()
    assert (check.unpaid, check.borrow_fees) == (-1000, pytest.approx(4.94, abs=0.01))
    assert world.book.cash == 150_000


@either
def test_the_account_borrows_only_what_an_ignored_split_cost_it(world):
    world.serve(A={"close": [20, 5, 5, 5, 5, 5], "split": [1, 4, 1, 1, 1, 1]})
    world.promote({"A": 0.2, "B": 0.8}, {"B": 1.0})
    world.run(0)
    bought = world.account.held["A"]
    for day in (1, 2, 3):
        world.run(day)
    # The book sold four shares for each one, at $5, and the account had only the one.
    assert float(world.account.cash) == pytest.approx(world.book.cash - 3 * bought * 5)
    assert 0 <= world.book.cash < 0.005 * world.book.nav
