from dataclasses import replace

import numpy as np
import pytest

import tarebook as tb
from tarebook.book.costs import BPS_PER_UNIT
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.book.liquidity import WINDOW as VOLUME_WINDOW
from tarebook.book.orders import DUST, WORDING, Log, Orders, Reason, spend_at_most
from tarebook.book.settings import DEFAULT_VOLUME_CAP
from tarebook.errors import TarebookError
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tests.markets import long, wide, without_interest
from tests.rules import scripted, trades

NAN = np.nan


def test_a_rise_is_acted_on_the_next_day():
    def after_an_up_day(view):
        return {"A": 1} if view.ret(1)[0] > 0 else None

    market = without_interest(wide(A=[100, 120, 120]))
    run = tb.backtest(after_an_up_day, market, every="day", cost_bps=0, seed=1_200)
    assert trades(run.fills, "date", "quantity", "price") == [(market.index[2], 10, 120)]
    assert run.nav.iloc[-1] == 1_200


@pytest.mark.parametrize("later", [55, 41])
def test_a_gap_is_carried_at_the_last_price_and_cannot_trade(later):
    run = scripted(wide(A=[40, 40, NAN, later]), {"A": 0.8}, {"A": 0}, seed=500)
    assert run.nav.tolist() == [500, 500, 500, 100 + 10 * later]
    assert trades(run.fills) == [("A", 10)]
    assert trades(run.unfilled, "quantity", "value", "reason") == [
        (-10, 400, WORDING[Reason.NO_PRICE])
    ]
    assert trades(run.stale, "date", "symbol") == [(run.nav.index[2], "A")]
    assert any("Stale marks: A" in note for note in run.notes)


def test_a_delisted_name_is_carried_then_closed_and_cannot_be_bought():
    table = wide(A=[30] * 14, B=[42, 42] + [NAN] * 12)
    run = scripted(table, [tb.Order("A", 10), tb.Order("B", 5)], [tb.Order("B", 1)], seed=710)
    assert run.nav.tolist() == [710] * 14
    assert trades(run.fills) == [("A", 10), ("B", 5)]
    closed_on = run.nav.index[1 + DELISTED_AFTER_DAYS]
    assert trades(run.actions, "date", "kind", "shares", "cash") == [
        (closed_on, "delisting", -5, 210)
    ]
    assert run.cash[closed_on] == 410
    assert any("delisted and closed at its last price: B (" in note for note in run.notes)


def test_a_split_in_adjusted_closes_is_not_applied_again():
    run = scripted(
        without_interest(long(A={"close": [30, 30, 30], "split": [0, 0, 3]})), {"A": 1}, seed=300
    )
    assert run.nav.tolist() == pytest.approx([300, 300, 300])
    assert run.positions.A.tolist() == pytest.approx([0, 10 / 3, 10])


def test_a_dividend_restated_for_a_later_split_pays_what_it_paid():
    feed = {"close": [25, 25, 24.5, 24.5], "dividend": [0, 0, 0.5, 0], "split": [0, 0, 0, 4]}
    run = scripted(without_interest(long(A=feed)), {"A": 1})
    assert trades(run.actions, "kind", "shares", "cash") == [
        ("distribution", 0, 20),
        ("split", 30, 0),
    ]


def test_later_reverse_splits_do_not_round_a_holding_to_nothing():
    feed = {"close": [20_000, 20_000, 22_000, 22_000], "split": [0, 0, 0, 1e-4]}
    run = scripted(without_interest(long(A=feed)), {"A": 1}, seed=5_000, whole_shares=True)
    assert trades(run.fills, "quantity", "price") == [(2_500, 2)]
    assert run.nav.tolist() == pytest.approx([5_000, 5_000, 5_500, 5_500])


@pytest.mark.parametrize("order", [["A", "Z"], ["Z", "A"]])
def test_sells_settle_before_buys(order):
    run = scripted(wide(A=[25] * 3, Z=[50] * 3)[order], {"Z": 1}, {"A": 1}, seed=500)
    assert trades(run.fills) == [("Z", 10), ("Z", -10), ("A", 20)]
    assert run.cash.iloc[-1] == 0


@pytest.mark.parametrize(("whole", "shares", "cash"), [(True, 19, 11.012), (False, 19.211558, 0)])
def test_a_buy_that_cannot_be_paid_for_is_cut_and_reported(whole, shares, cash):
    run = scripted(wide(A=[50, 52]), [tb.Order("A", 20)], cost_bps=10, whole_shares=whole)
    assert trades(run.fills) == [("A", shares)]
    assert run.cash.iloc[-1] == pytest.approx(cash, abs=0, rel=1e-9)
    assert trades(run.unfilled, "quantity", "reason") == [
        (round(20 - shares, 6), WORDING[Reason.CASH_SHORT])
    ]


def test_buys_shrink_by_one_factor_and_sells_not_at_all():
    table = wide(A=[10] * 3, B=[10] * 3, C=[10] * 3)
    costs = {"A": 100, "B": 200, "C": 0}
    run = scripted(table, {"C": 1}, {"A": 0.75, "B": 0.25}, cost_bps=costs)
    # By hand: $750 and $250 would cost 757.50 + 255 = 1,012.50, and there is 1,000.
    assert run.fills.quantity.tolist() == pytest.approx([100, -100, 75 / 1.0125, 25 / 1.0125])
    assert run.cash.iloc[-1] == 0


def test_targets_are_sized_at_fill_prices_before_costs():
    run = scripted(wide(A=[10, 10, 20]), {"A": 0.5}, {"A": 0.5}, cost_bps=100)
    # By hand: 495 in cash and 50 shares at 20 make 1,495, so 747.50 stays and 252.50 is sold.
    assert trades(run.fills, "quantity", "cost") == [(50, 5), (-12.625, 2.525)]
    assert run.nav.tolist() == pytest.approx([1_000, 995, 1_492.475])


def test_an_unchanged_target_places_no_order():
    run = scripted(wide(A=[3.3, 7.1, 7.7, 6.9, 9.1]), *[{"A": 1}] * 4, cost_bps=7)
    assert len(run.fills) == 1


def test_whole_shares_round_down_but_not_past_a_whole_number():
    run = scripted(wide(A=[0.1] * 2, B=[300] * 2), {"A": 0.0003, "B": 0.89}, whole_shares=True)
    assert trades(run.fills) == [("A", 3), ("B", 2)]


def test_a_distribution_goes_to_the_shares_held_the_day_before():
    table = long(A={"close": [10, 9, 8, 8], "dividend": [0, 1, 1, 0]})
    run = scripted(table, [tb.Order("A", 10)], [tb.Order("A", -10)])
    assert trades(run.actions, "date", "cash") == [(run.nav.index[2], 10)]
    assert run.nav.tolist() == [1_000] * 4


def test_actions_on_quiet_days_compound_in_order():
    feed = {
        "close": [100, 100, 49, 48, 192],
        "split": [1, 1, 2, 1, 0.25],
        "dividend": [0, 0, 2, 1, 0],
    }
    run = scripted(long(A=feed), {"A": 1})
    assert run.positions.A.tolist() == [0, 10, 20, 20, 5]
    assert run.cash.tolist() == [1_000, 0, 20, 40, 40]
    assert run.nav.tolist() == [1_000] * 5


def test_filling_at_the_open_knows_nothing_of_that_days_close():
    table = long(
        A={"open": [10, 10, 20], "close": [10, 10, 25]},
        B={"open": [10, 10, NAN], "close": [10, 10, 6], "split": [1, 1, 2]},
    )
    run = scripted(table, {"B": 0.5}, {"A": 0.5, "B": 0.4}, fill="open")
    # By hand: B has no open, so its 100 shares are worth yesterday's 500, and half of NAV is 500.
    assert trades(run.fills, "symbol", "quantity", "price") == [("B", 50, 10), ("A", 25, 20)]
    assert run.nav.iloc[-1] == 25 * 25 + 100 * 6


def test_cash_earns_the_given_rate_and_so_do_dividends():
    market = without_interest(long(A={"close": [10, 10, 9, 9], "dividend": [0, 0, 1, 0]}))
    run = scripted(replace(market, cash_rate=np.full(4, 1.01**252 - 1)), [tb.Order("A", 1)])
    assert run.cash.tolist() == pytest.approx([1_000, 1_000, 1_011, 1_021.11])


def capped(volume, split=None):
    days = len(volume) + 1
    split = np.array(split or [1] * days)
    table = long(A={"close": 10 / split.cumprod(), "volume": [*volume, 1e9], "split": split})
    return scripted(table, *[None] * (days - 2), {"A": 1}, seed=DEFAULT_SEED)


@pytest.mark.parametrize(
    ("volume", "median"),
    [
        ([1e9] * 30 + list(range(100, 100 * VOLUME_WINDOW + 1, 100)), 50 * VOLUME_WINDOW + 50),
        ([100, NAN, 900, 200], 200),
        ([0, 0, 500, 700], 250),
    ],
)
def test_a_fill_is_capped_by_the_median_of_earlier_volume(volume, median):
    run, most = capped(volume), DEFAULT_VOLUME_CAP * median
    assert trades(run.fills) == [("A", most)]
    assert trades(run.unfilled, "value", "reason") == [
        (DEFAULT_SEED - 10 * most, WORDING[Reason.VOLUME_CAP])
    ]
    assert any(f"${DEFAULT_SEED - 10 * most:,.0f}" in note for note in run.notes)


def test_the_volume_cap_is_in_the_fill_days_shares():
    assert trades(capped([100, 100], [1, 1, 4]).fills) == [("A", 400 * DEFAULT_VOLUME_CAP)]


def test_the_volume_cap_holds_sells_too():
    table = long(A={"close": [10] * 4, "volume": [1_000, 100, 100, 100]})
    assert trades(scripted(table, {"A": 1}, None, {}).fills) == [("A", 100), ("A", -10)]


@pytest.mark.parametrize("volume", [[0, 0, 0], [NAN, NAN], [0, NAN]])
def test_unknown_volume_caps_nothing(volume):
    assert capped(volume).unfilled.empty


def test_a_run_whose_orders_all_go_unfilled_is_an_error():
    with pytest.raises(TarebookError, match=r"unfilled.* B on 2021-03-02: no price"):
        scripted(wide(A=[1, 1, 1], B=[1, NAN, NAN]), {"B": 1}, {"B": 1})


def test_a_run_too_poor_for_one_whole_share_is_an_error():
    with pytest.raises(TarebookError, match=r"unfilled.* A on 2021-03-02"):
        scripted(wide(A=[5_000, 5_000]), {"A": 1}, whole_shares=True)


def test_a_buy_of_under_a_dollar_shrinks_with_the_rest():
    run = scripted(wide(A=[1] * 2, B=[1] * 2), {"A": 0.9995, "B": 0.0005}, cost_bps=2_500)
    assert run.fills.quantity.tolist() == pytest.approx([999.5 * 0.8, 0.5 * 0.8])


@pytest.mark.parametrize(("share_of_dust", "fills"), [(0.5, 1), (2, 2)])
def test_only_a_change_smaller_than_rounding_error_is_no_order(share_of_dust, fills):
    run = scripted(wide(A=[100] * 3), {"A": 0.5}, {"A": 0.5 + share_of_dust * DUST})
    assert len(run.fills) == fills


def test_a_split_on_the_last_of_several_quiet_days_changes_the_book():
    run = scripted(long(A={"close": [100, 100, 100, 50], "split": [1, 1, 1, 2]}), {"A": 1})
    assert run.record.book.shares.tolist() == [20]


@pytest.mark.parametrize("bps", [-1, BPS_PER_UNIT])
def test_one_impossible_cost_in_a_table_is_named(bps):
    with pytest.raises(TarebookError, match="The cost of B"):
        scripted(wide(A=[1, 1], B=[1, 1]), cost_bps={"A": 1, "B": bps})


def test_buys_that_overdraw_by_a_rounding_error_of_a_large_book_are_not_cut():
    nav = 1e9

    def bought(quantity, cash):
        orders = Orders(0, False, np.array([0]), *np.array([[quantity], [0], [1], [0], [np.nan]]))
        spend_at_most(orders, cash, nav, Reason.CASH_SHORT, Log(np.zeros((1, 6)), np.zeros(1, int)))
        return orders.quantity[0]

    assert bought(nav, nav * (1 - DUST / 2)) == nav
    assert bought(nav, nav * (1 - 2 * DUST)) < nav
    # Nor does what rounding leaves of the cash buy a crumb.
    assert bought(1, nav * DUST / 2) == 0
