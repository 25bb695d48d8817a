import pytest

import tarebook as tb
from tarebook.book.costs import cost_rates
from tarebook.book.orders import WORDING, Reason, closing_part
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tarebook.sleeves.decisions import read_answer
from tests.markets import long, random_walks, wide
from tests.rules import scripted, trades

LIMIT_NOT_REACHED = WORDING[Reason.LIMIT_NOT_REACHED]
BARS = long(
    A={
        "open": [50, 50, 50, 40],
        "high": [50, 50, 53, 60],
        "low": [50, 50, 47, 40],
        "close": [50] * 4,
    }
)


@pytest.mark.parametrize(
    ("quantity", "limit", "price"),
    [(1, 48, 48), (1, 47, None), (1, 55, 50), (-1, 52, 52), (-1, 53, None), (-1, 45, 50)],
)
def test_a_limit_order_fills_only_if_traded_through_and_expires_with_the_day(
    quantity, limit, price
):
    run = scripted(BARS, [tb.Order("A", 5)], [tb.Order("A", quantity, limit)])
    assert trades(run.fills, "quantity", "price")[1:] == [(quantity, price)] * bool(price)
    assert trades(run.unfilled, "quantity", "reason") == [(quantity, LIMIT_NOT_REACHED)] * (
        not price
    )


def test_with_closes_alone_a_limit_order_fills_at_a_close_beyond_it():
    order = [tb.Order("A", 1, limit=50)]
    run = scripted(wide(A=[50, 51, 50, 49]), order, order, order)
    assert trades(run.fills, "date", "price") == [(run.nav.index[3], 49)]


def test_a_market_order_fills_at_the_close_whatever_the_bar():
    run = scripted(BARS, None, None, [tb.Order("A", 1)])
    assert trades(run.fills, "quantity", "price") == [(1, 50)]


def test_an_order_that_pends_over_a_split_is_restated():
    table = long(A={"close": [100, 100, 49], "split": [1, 1, 2]}, B={"close": [1, 1, 1]})
    run = scripted(table, None, [tb.Order("A", 3, limit=99), tb.Order("B", 7)])
    assert trades(run.fills, "quantity", "price") == [(6, 49), (7, 1)]


def test_an_earlier_split_does_not_restate_an_order():
    table = long(A={"close": [100, 100, 50, 50], "split": [1, 1, 2, 1]})
    assert trades(scripted(table, None, None, [tb.Order("A", 3)]).fills) == [("A", 3)]


def test_orders_for_one_symbol_are_netted_and_an_empty_list_trades_nothing():
    orders = [tb.Order("A", 5), tb.Order("A", -2), tb.Order("B", 0)]
    run = scripted(wide(A=[10] * 4, B=[10] * 4), orders, [], tb.Order("A", 1))
    assert trades(run.fills) == [("A", 3), ("A", 1)]


def test_an_exit_that_is_off_by_rounding_leaves_nothing_and_is_no_short():
    run = scripted(wide(A=[10] * 4), *([tb.Order("A", size)] for size in (0.1, 0.2, -0.3)))
    assert run.record.book.shares.tolist() == [0]
    assert run.refusals.empty


def test_whole_shares_round_orders_towards_zero():
    run = scripted(wide(A=[10] * 3), [tb.Order("A", 5.9)], [tb.Order("A", -2.9)], whole_shares=True)
    assert trades(run.fills) == [("A", 5), ("A", -2)]


@pytest.mark.parametrize(("ratio", "close", "limit"), [(2, 50, 99), (0.5, 200, 101)])
def test_a_limit_is_restated_with_its_split(ratio, close, limit):
    table = long(A={"close": [100, 100, close], "split": [1, 1, ratio]})
    run = scripted(table, [tb.Order("A", 1)], [tb.Order("A", 2, limit)])
    # The price is 100 in the old shares, so only the limit above that is reached.
    assert trades(run.fills)[1:] == [("A", 2 * ratio)] * (limit > 100)


def test_only_an_order_that_rounds_to_nothing_is_reported():
    orders = [tb.Order("A", 1.5), tb.Order("B", 0.5), tb.Order("C", 0)]
    run = scripted(wide(A=[10] * 2, B=[10] * 2, C=[10] * 2), orders, whole_shares=True)
    assert trades(run.unfilled, "symbol", "quantity", "reason") == [
        ("B", 0.5, WORDING[Reason.UNDER_ONE_SHARE])
    ]


def test_orders_keep_their_limits_on_the_way_to_a_book_and_back():
    orders = [tb.Order("A", 5, limit=0.25), tb.Order("B", -2)]
    assert read_answer(orders, {"A": 0, "B": 1})[0].named(["A", "B"]) == orders


def test_a_holding_under_the_minimum_trade_can_be_closed_but_not_doubled():
    prices = wide(A=[100, 100, 10, 10])
    run = scripted(prices, [tb.Order("A", 1)], [tb.Order("A", 1)], {}, min_trade=100)
    assert trades(run.fills) == [("A", 1), ("A", -1)]
    assert trades(run.unfilled, "reason") == [(WORDING[Reason.UNDER_MIN_TRADE],)]


def test_a_holding_is_entered_when_it_is_opened_or_crosses_zero_and_not_when_it_grows():
    prices, limits = wide(A=[10] * 4, B=[10] * 4), {"max_short": 1, "max_gross": 2}
    decisions = {"A": 0.001, "B": 0.1}, {"A": 0.002, "B": -0.1}, {"A": 0.002, "B": -0.2}
    entered = scripted(prices, *decisions, limits=limits).record.book.entered
    assert entered.tolist() == [prices.index[1].date(), prices.index[2].date()]


def test_a_limit_under_a_dollar_is_a_limit():
    run = scripted(wide(A=[0.6, 0.6], B=[1, 1]), [tb.Order("A", 10, limit=0.5), tb.Order("B", 1)])
    assert trades(run.unfilled, "symbol", "reason") == [("A", "limit not traded through")]


def test_selling_out_in_whole_shares_is_not_reported_as_under_one_share():
    run = scripted(wide(A=[10] * 3), {"A": 0.5}, {"A": 0}, whole_shares=True)
    assert (trades(run.fills), len(run.unfilled)) == ([("A", 50), ("A", -50)], 0)


@pytest.mark.parametrize(
    ("quantity", "held", "closing"),
    [(-3, -0.5, 0), (3, -0.5, 0.5), (-3, 0.5, -0.5), (3, 0.5, 0), (-1, 4, -1), (2, 0, 0)],
)
def test_the_closing_part_of_an_order_takes_a_holding_to_zero_and_no_further(
    quantity, held, closing
):
    assert closing_part(quantity, held) == closing


def test_a_buy_that_lacks_cash_covers_its_short_in_full_and_shrinks_only_the_rest():
    orders = [tb.Order("A", -20)], [tb.Order("A", 120), tb.Order("B", 100)]
    run = scripted(wide(A=[10] * 3, B=[10] * 3), *orders, limits={"max_short": 1}, borrow_rate=0)
    # By hand: covering leaves $1,000 of $1,200, for buys of $2,000, so each is halved.
    assert trades(run.fills)[1:] == [("A", 70), ("B", 50)]
    assert trades(run.unfilled) == [("A", 50), ("B", 50)]


def test_a_large_book_that_spends_all_its_cash_has_exactly_none_left():
    market = tb.load(random_walks(60, 7), cash_rate=0)
    run = tb.backtest("equal_weight", market, every="day", seed=1e9, cost_bps=7)
    assert set(run.cash.iloc[1:]) == {0}


def test_only_what_fills_has_a_cost():
    weights = {"A": 0.5, "B": 0.001, "C": 0.2}
    prices = wide(A=[10, 10], B=[10, 10], C=[10, None])
    log = scripted(prices, weights, whole_shares=True, cost_bps=10).record.log
    assert (len(log.unfilled.row), log.cost.sum()) == (2, pytest.approx(0.5))


def test_an_order_on_the_day_of_a_delisting_is_reported_as_having_no_price():
    prices = wide(A=[10] * (DELISTED_AFTER_DAYS + 2), B=[10] + [None] * (DELISTED_AFTER_DAYS + 1))
    waiting = [None] * (DELISTED_AFTER_DAYS - 2)
    run = scripted(prices, [tb.Order("A", 1)], *waiting, [tb.Order("B", 5)])
    assert trades(run.unfilled, "symbol", "quantity", "reason") == [("B", 5, "no price")]


def test_a_table_of_costs_may_spell_a_symbol_another_way():
    rates = cost_rates({"brk.b": 20, "default": 5}, ["BRK-B", "KO"])
    assert rates.tolist() == pytest.approx([0.002, 0.0005])
