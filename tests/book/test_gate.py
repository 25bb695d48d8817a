from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tarebook as tb
from tarebook.book.driver import advance
from tarebook.book.gate import gate as put_to_the_gate
from tarebook.book.ledger import Book
from tarebook.book.orders import DUST, WORDING, Entries, Log, Orders, Reason, Scratch
from tarebook.book.settings import Settings
from tarebook.book.terms import Limits
from tarebook.errors import TarebookError
from tarebook.harness.tape import Tape
from tests.markets import wide, without_interest
from tests.rules import scripted, trades

DAILY_LOSS, DRAWDOWN = WORDING[Reason.DAILY_LOSS], WORDING[Reason.DRAWDOWN]
PRICE = np.array([10.0, 10.0, 10.0])
LONG_SHORT = {"max_short": 1, "max_gross": 2}


@cache
def flat():
    return Tape(without_interest(wide(A=[10] * 2, B=[10] * 2, C=[10] * 2)), Settings())


def gate(quantity, *, held=(0, 0, 0), limits=None, cost=0.0, nav=1_000.0, **terms):
    """A $1,000 book of three $10 names. Gives what passed, and what each reason refused."""
    book = Book.seeded(1_000, 3)._replace(shares=np.array(held, float))
    book.balance.cash -= book.shares @ PRICE
    book.balance.has_traded = not terms.pop("opening", False)
    days = flat().days(0, 1)._replace(members=np.array([terms.pop("members", [True] * 3)]))
    terms = flat().terms._replace(limits=Limits(**limits or {}).bounds, **terms)
    numbers = np.array([quantity, held, PRICE, [cost] * 3, [np.nan] * 3], float)
    orders = Orders(0, terms.whole_shares, np.arange(3), *numbers)
    log = Log(np.zeros((20, 6)), np.zeros(1, int))
    put_to_the_gate(orders, book, days, nav, terms, log, Scratch.of(3))
    assert book.shares.tolist() == list(held)
    cuts = Entries.of(log.table[: log.size[0]])
    refused = {WORDING[x]: cuts.quantity[cuts.reason == x].round(9).tolist() for x in cuts.reason}
    return orders.quantity.round(9).tolist(), refused


def test_an_account_that_is_not_paper_may_not_even_sell():
    assert gate([100, 0, 0]) == ([100, 0, 0], {})
    result = gate([5, -5, 0], held=(0, 5, 0), paper=False)
    assert result == ([0, 0, 0], {"not a paper account": [5, -5]})


@pytest.mark.parametrize("size", [np.nan, np.inf, -np.inf])
def test_a_size_that_is_not_finite_is_refused(size):
    passed, refused = gate([size, 5, 0])
    assert (passed, list(refused)) == ([0, 5, 0], ["size is not finite"])


def test_nothing_trades_on_a_book_of_unknown_value():
    assert gate([5, 0, 0], nav=np.nan) == ([0, 0, 0], {"size is not finite": [5]})


def test_a_name_outside_the_universe_may_be_sold_but_not_bought():
    result = gate([5, -5, 5], held=(0, 5, 0), members=[False, False, True])
    assert result == ([0, -5, 5], {"not in the universe": [5]})


def test_no_shorts():
    assert gate([-8, -1, 0], held=(5, 0, 0)) == ([-5, 0, 0], {"short sale": [-3, -1]})


def test_no_leverage_counting_costs_and_sells():
    assert gate([60, 60, 0]) == ([50, 50, 0], {"leverage": [10, 10]})
    assert gate([100, 0, 0], cost=0.25) == ([80, 0, 0], {"leverage": [20]})
    assert gate([100, -100, 0], held=(0, 100, 0), cost=0.25) == ([60, -100, 0], {"leverage": [40]})


def test_a_halt_stops_entries_and_lets_exits_through():
    assert gate([5, -5, 0], held=(0, 5, 0), halted=True) == ([0, -5, 0], {"halted": [5]})


def test_a_halt_lets_a_book_cover_but_not_go_short_or_cross_zero():
    result = gate([8, -5, -9], held=(-5, 0, 6), limits=LONG_SHORT, halted=True)
    assert result == ([5, 0, -6], {"halted": [3, -5, -3]})


def test_the_short_limit_counts_what_is_short_already_less_what_is_covered():
    limits = {"max_short": 0.5, "max_gross": 2}
    assert gate([-40, -20, 60], limits=limits)[0] == pytest.approx([-100 / 3, -50 / 3, 60])
    result = gate([10, -40, 0], held=(-40, 0, 0), limits=limits)
    assert result == ([10, -20, 0], {"short limit": [-20]})
    # The 30 that close a long holding are no short sale.
    assert gate([-90, 0, 0], held=(30, 0, 0), limits=limits) == (
        [-80, 0, 0],
        {"short limit": [-10]},
    )


def test_the_gross_limit_shrinks_both_sides_and_no_closing_order():
    assert gate([100, -100, 0], limits=LONG_SHORT, cost=0.01) == ([100, -100, 0], {})
    result = gate([200, -100, -50], held=(0, 0, 100), limits=LONG_SHORT)
    assert result == ([100, -50, -50], {"leverage": [100, -50]})
    assert gate([80, 0, 0], limits={"max_gross": 0.5}) == ([50, 0, 0], {"leverage": [30]})


def test_position_and_sector_limits_bind_shorts_too():
    limits = LONG_SHORT | {"max_position": 0.3}
    result = gate([-40, 90, 0], held=(0, -50, 0), limits=limits)
    assert result == ([-30, 80, 0], {"position limit": [-10, 10]})
    limits = LONG_SHORT | {"max_sector": 0.4}
    result = gate([40, -40, 0], limits=limits, sector=np.array([0, 0, 1]))
    assert result == ([20, -20, 0], {"sector limit": [20, -20]})


def test_want_of_cash_never_stops_a_cover():
    result = gate([10, 10, 0], held=(-10, 0, 110), limits={"max_short": 1, "min_cash": 0.5})
    assert result[0] == [10, 0, 0]


def test_the_position_limit_trims_buys_and_forces_no_sale():
    result = gate([20, 5, 30], held=(20, 40, 0), limits={"max_position": 0.3})
    assert result == ([10, 0, 30], {"position limit": [10, 5]})
    assert gate([0, -1, 0], held=(0, 40, 0), limits={"max_position": 0.3}) == ([0, -1, 0], {})


def test_the_sector_limit_counts_holdings_and_sells():
    options = {"limits": {"max_sector": 0.4}, "sector": np.array([0, 0, 1])}
    assert gate([30, 20, 40], **options) == ([24, 16, 40], {"sector limit": [6, 4]})
    assert gate([30, -10, 0], held=(0, 30, 0), **options) == ([20, -10, 0], {"sector limit": [10]})
    assert gate([5, -1, 5], held=(0, 50, 0), **options) == ([0, -1, 5], {"sector limit": [5]})
    assert gate([0, -1, 0], held=(0, 50, 0), **options) == ([0, -1, 0], {})
    with pytest.raises(TarebookError, match="sector"):
        scripted(wide(A=[10] * 2), {"A": 1}, limits={"max_sector": 0.4})


def test_order_size_and_turnover_limits_spare_the_opening():
    move = {"quantity": [40, -30, 10], "held": (0, 30, 0)}
    assert gate(**move, limits={"max_order": 0.1}) == (
        [10, -10, 10],
        {"order size limit": [30, -20]},
    )
    assert gate(**move, limits={"max_turnover": 0.2}) == (
        [20, -15, 5],
        {"turnover limit": [20, -15, 5]},
    )
    assert gate(**move, limits={"max_turnover": 0.4}) == ([40, -30, 10], {})
    limits = {"max_order": 0.1, "max_turnover": 0.1}
    assert gate(**move, limits=limits, opening=True) == ([40, -30, 10], {})


def test_the_cash_floor_trims_buys_and_forces_no_sale():
    assert gate([50, 50, 0], limits={"min_cash": 0.2}) == ([40, 40, 0], {"cash floor": [10, 10]})
    result = gate([5, -5, 0], held=(0, 100, 0), limits={"min_cash": 0.2})
    assert result == ([0, -5, 0], {"cash floor": [5]})


def test_a_refused_sell_does_not_pay_for_buys():
    result = gate([20, 20, -40], held=(0, 0, 100), limits={"max_order": 0.2})
    assert result == ([10, 10, -20], {"order size limit": [-20], "leverage": [10, 10]})


@pytest.mark.parametrize("limit", ["max_position", "max_order", "max_sector"])
def test_an_order_is_over_a_limit_only_by_more_than_rounding(limit):
    options = {"limits": {limit: 0.3}, "sector": np.arange(3)}
    # The book is $1,000 and a share $10, so dust is 100 times DUST in shares.
    assert gate([30 + 50 * DUST, 0, 0], **options)[1] == {}
    assert len(gate([30 + 200 * DUST, 0, 0], **options)[1]) == 1


def test_trimming_keeps_whole_shares_whole():
    result = gate([40, 0, 0], limits={"max_position": 0.255}, whole_shares=True)
    assert result == ([25, 0, 0], {"position limit": [15]})


@pytest.mark.parametrize("value", [25, 1.01, -0.1, np.nan])
def test_a_limit_is_a_fraction(value):
    with pytest.raises(TarebookError, match=r"max_position.*0\.25 for 25%"):
        Limits(max_position=value)


def test_limits_of_zero_and_one_are_limits():
    assert gate([5, 0, 0], limits={"max_position": 0}) == ([0, 0, 0], {"position limit": [5]})
    assert gate([100, 0, 0], limits={"max_position": 1}) == ([100, 0, 0], {})


def test_refusals_show_in_the_summary_and_spare_the_benchmark():
    market = replace(without_interest(wide(A=[10] * 3, B=[10] * 3)), sectors={"A": "x", "B": "x"})
    run = scripted(market, {"A": 0.5, "B": 0.5}, limits={"max_sector": 0.6})
    assert trades(run.refusals, "symbol", "value") == [("A", 200), ("B", 200)]
    assert "Refused by the gate (sector limit): $400 in 2 orders" in repr(run)
    assert run.summary.equal_weight.exposure == 1


def test_only_the_first_trade_is_the_opening():
    run = scripted(wide(A=[10] * 4), None, {"A": 0.5}, {"A": 1}, limits={"max_order": 0.1})
    assert trades(run.fills) == [("A", 50), ("A", 10)]


def test_a_name_cannot_be_bought_before_it_joins():
    market = without_interest(wide(A=[10] * 4, B=[10] * 4))
    market = replace(market, members=np.array([[1, 0], [1, 0], [1, 1], [1, 1]], bool))
    run = scripted(market, {"A": 0.5, "B": 0.5})
    assert trades(run.refusals, "symbol", "reason") == [("B", "not in the universe")]
    assert run.equal_weight.positions.B.tolist() == [0, 0, 0, 50]


def with_breaker(closes, rebalance_rows, **limits):
    """Hold A from the second day, and on each rebalance sell one of it and buy one B."""
    table = wide(A=closes, B=[1] * len(closes))
    swap = [tb.Order("A", -0.001), tb.Order("B", 0.01)]
    decisions = [swap if row in rebalance_rows else None for row in range(2, len(closes))]
    run = scripted(table, {"A": 1}, *decisions, limits=limits)
    assert (run.fills.quantity < 0).sum() == len(rebalance_rows)
    return [
        (run.nav.index.get_loc(day), why) for day, why in trades(run.refusals, "date", "reason")
    ]


def test_a_days_loss_holds_back_one_rebalance_and_then_rearms():
    closes = [100, 100, 94, 100, 100, 100, 100]
    assert with_breaker(closes, [4, 5, 6], max_daily_loss=0.05) == [(4, DAILY_LOSS)]
    assert with_breaker(closes, [2, 4], max_daily_loss=0.05) == [(2, DAILY_LOSS)]
    assert with_breaker(closes, [4, 5, 6], max_daily_loss=0.07) == []


def test_a_loss_on_the_day_of_rearming_trips_again():
    assert with_breaker([100, 100, 94, 88], [2, 3], max_daily_loss=0.05) == [
        (2, DAILY_LOSS),
        (3, DAILY_LOSS),
    ]


def test_a_loss_of_exactly_the_limit_does_not_trip():
    assert with_breaker([100, 100, 75, 75], [3], max_daily_loss=0.25, max_drawdown=0.25) == []


def test_drawdown_counts_from_the_peak_and_rearms_with_a_new_one():
    closes = [100, 100, 120, 113, 107, 107, 104, 100, 96, 93]
    assert with_breaker(closes, [5, 6, 8, 9], max_drawdown=0.1) == [(5, DRAWDOWN), (9, DRAWDOWN)]


def test_one_days_loss_is_measured_from_the_day_before():
    assert with_breaker([100, 100, 97, 94, 91, 91], [5], max_daily_loss=0.05) == []
    assert with_breaker([100, 100, 110, 104, 104], [4], max_daily_loss=0.05) == [(4, DAILY_LOSS)]


def test_drawdown_counts_from_the_seed():
    assert with_breaker([100, 100, 94, 89], [3], max_drawdown=0.1) == [(3, DRAWDOWN)]


def test_a_loss_after_the_open_on_a_rebalance_day_trips_too():
    table = wide(open=[10, 10, 9], close=[10, 9, 9]).assign(symbol="A").reset_index()
    run = scripted(table, {"A": 0.9}, {"A": 1}, fill="open", limits={"max_daily_loss": 0.05})
    assert run.refusals.reason.tolist() == [DAILY_LOSS]


def test_a_breaker_trips_on_a_quiet_day_stepped_alone_and_trims_by_fractions():
    settings = Settings(cost_bps=0, limits=Limits(max_daily_loss=0.05, max_position=0.255))
    tape = Tape(tb.load(wide(A=[10, 7]), cash_rate=0), settings)
    seeded = Book.seeded(1_000, 1)
    book = advance(seeded, tape.days(0, 1), {0: np.ones(1)}, tape.terms).book
    assert (book.shares.tolist(), seeded.shares.tolist()) == ([25.5], [0])
    assert advance(book, tape.days(1, 2), {}, tape.terms).book.balance.tripped == Reason.DAILY_LOSS
    assert not book.balance.tripped


def test_a_loss_spread_over_the_days_up_to_a_rebalance_is_not_one_days():
    assert with_breaker([100, 100, 100, 97, 94], [4], max_daily_loss=0.05) == []
    assert with_breaker([100, 100, 100, 110, 104], [4], max_daily_loss=0.05) == [(4, DAILY_LOSS)]


def test_a_short_over_its_limit_may_not_grow_and_is_not_forced_back():
    limits = LONG_SHORT | {"max_position": 0.3}
    assert gate([-5, 0, 0], held=(-40, 0, 0), limits=limits) == (
        [0, 0, 0],
        {"position limit": [-5]},
    )
    assert gate([0.5, 0, 0], held=(-40, 0, 0), limits=limits) == ([0.5, 0, 0], {})


def test_turnover_within_its_limit_is_left_alone():
    assert gate([10, 0, 0], limits={"max_turnover": 0.5}) == ([10, 0, 0], {})


@pytest.mark.parametrize(
    ("quantity", "held", "limits", "passed"),
    [
        ([-60, 0, 0], (0, 0, 0), {"max_short": 0.5}, [-50, 0, 0]),
        ([300, 0, 0], (0, 0, 0), {"max_gross": 2}, [200, 0, 0]),
        ([-60, 0, 0], (0, 0.5, 0), {"max_short": 0.5}, [-50, 0, 0]),
        ([-60, -0.5, 0], (0, 0.5, 0), {"max_short": 0.5}, [-50, -0.5, 0]),
        ([-60, 0.5, 0], (0, 0, 0), {"max_short": 0.5}, [-50, 0.5, 0]),
    ],
)
def test_each_exposure_limit_binds_alone_and_part_of_a_long_share_is_no_short(
    quantity, held, limits, passed
):
    assert gate(quantity, held=held, limits=limits)[0] == passed


def test_a_refusal_is_never_counted_as_unfilled():
    log = Entries.of(np.array([[0, 0, reason, 1, 1, 0] for reason in Reason], float))
    assert Reason.NOT_PAPER in log.refused.reason
    assert sorted([*log.fills.reason, *log.unfilled.reason, *log.refused.reason]) == [*Reason]
