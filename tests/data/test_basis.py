import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import DataError
from tarebook.market.actions import TELLING_SPLIT
from tests.data.loading import earned, found, kinds, stock, true_growth
from tests.markets import long, wide

YFINANCE = {"dividend": "Dividends", "split": "Stock Splits"}


def test_a_split_adjusted_table_becomes_the_as_traded_one():
    traded, adjusted = tb.load(stock()), tb.load(stock(split_adjusted=True))
    for name in ("open", "high", "low", "close", "volume"):
        assert adjusted.fields[name].ravel() == pytest.approx(stock()[name].to_numpy())
    assert adjusted.actions.cash == pytest.approx(traded.actions.cash)
    assert adjusted.findings == traded.findings == ()


@pytest.mark.parametrize("split_adjusted", [False, True])
@pytest.mark.parametrize("without", [[], ["adj_close"], ["dividend"], ["dividend", "split"]])
def test_a_holder_earns_the_same_whatever_the_columns(split_adjusted, without):
    market = tb.load(stock(split_adjusted).drop(columns=without))
    assert earned(market) == pytest.approx(true_growth())
    assert market.findings == ()


def test_a_listed_split_is_not_applied_again():
    market = tb.load(long(A={"close": [30, 30, 30], "split": [0, 0, 3]}))
    assert market.close.ravel().tolist() == [90, 90, 30]
    assert earned(market) == pytest.approx([1])
    assert kinds(tb.load(long(A={"close": [10, 30], "split": [0, 3]})), "fault") == ["split"]


def test_a_dividend_is_paid_to_the_shares_of_its_day():
    columns = {"close": [25, 25, 24.5, 24.5], "dividend": [0, 0, 0.5, 0], "split": [0, 0, 0, 4]}
    run = tb.backtest("equal_weight", tb.load(long(A=columns), cash_rate=0), seed=1000, cost_bps=0)
    assert run.fills.quantity.tolist() == [10]
    assert run.market.actions.cash[0] * 10 == 20
    assert run.nav.iloc[-1] == pytest.approx(1000)


def test_whole_shares_are_counted_as_traded():
    columns = {"close": [20_000, 20_000, 22_000, 22_000], "split": [0, 0, 0, 1e-4]}
    market = tb.load(long(A=columns), cash_rate=0)
    run = tb.backtest("equal_weight", market, seed=5000, cost_bps=0, whole_shares=True)
    assert run.fills.quantity.tolist() == [2500]
    assert run.nav.iloc[2] == pytest.approx(5500)


def test_a_dividend_on_a_splits_day_goes_to_the_old_shares():
    columns = {"close": [50, 50, 49], "dividend": [0, 0, 1], "split": [0, 0, 2]}
    assert earned(tb.load(long(A=columns))) == pytest.approx([1])


@pytest.mark.parametrize(
    "columns",
    [
        {"Close": [100, 100, 99], "Adj Close": [99, 99, 99], "Dividends": [0, 0, 1]},
        {"Close": [99, 99, 99], "Dividends": [0, 0, 1], "Stock Splits": [0, 0, 0]},
        {"Close": [100, 100, 99], "Adj Close": [99, 99, 99]},
        {"Close": [100, 100, 99], "Adj Close": [99, 99, 99], "dividend": [np.nan] * 3},
        {"Adj Close": [99, 99, 99]},
        {"close": [100, 100, 99], "dividend": [0, 0, 1]},
        {"close": [100, 100, 99], "dividends": [0, 0, 1], "splits": [1, 1, 1]},
    ],
)
def test_a_dividend_is_earned_once(columns):
    assert earned(tb.load(wide(**columns))) == pytest.approx([1])


def test_a_declaration_beats_the_columns_names():
    table = wide(Close=[100, 100, 99], Dividends=[0, 0, 1])
    assert kinds(tb.load(table), "note") == ["price basis"]
    assert earned(tb.load(table, prices="split_adjusted")) == pytest.approx([1])
    paid = wide(close=[99, 99, 99], dividend=[0, 0, 1])
    assert earned(tb.load(paid, prices="total_return")) == pytest.approx([1])


def test_an_adj_close_that_copies_the_close_asks_for_a_declaration():
    table = wide(close=[99, 99, 99], adj_close=[99, 99, 99], dividend=[0, 0, 1])
    with pytest.raises(DataError, match=r'counted twice. Declare prices="total_return"'):
        earned(tb.load(table))
    assert earned(tb.load(table, prices="total_return")) == pytest.approx([1])
    assert earned(tb.load(table, prices="as_traded")) == pytest.approx([100 / 99])


def test_adj_close_scales_the_row_and_keeps_its_discount_and_traded_value():
    market = tb.load(
        wide(close=[100, 99], adj_close=[50, 50], open=[102, 99], nav=[110, 99], volume=[7, 7])
    )
    first = {name: cells[0, 0] for name, cells in market.fields.items()}
    assert first == pytest.approx({"close": 50, "open": 51, "nav": 55, "volume": 14})


def test_a_hole_in_adj_close_is_no_jump():
    market = tb.load(wide(close=[100, 101, 102, 103], adj_close=[np.nan, 50.5, np.nan, 51.5]))
    assert market.close.ravel() == pytest.approx([50, 50.5, 51, 51.5])
    assert kinds(market, "warning") == ["dividends"]


def test_a_lone_close_says_so_in_every_result_until_it_is_declared():
    def notes(**options):
        return " ".join(tb.backtest("equal_weight", tb.load(table, **options)).notes)

    table = wide(A=[1, 1.1, 1.2], B=[2, 2.1, 2.2])
    assert notes().count("dividends may be missing") == 1
    assert "dividend" not in notes(prices="total_return")
    assert "none are paid" in notes(prices="as_traded")


def test_only_the_symbols_with_a_lone_close_are_named():
    table = long(A={"close": [1], "adj_close": [1]}, B={"close": [1]}, C={"close": [1]})
    assert found(tb.load(table), "note")[0].message.startswith("B, C: there is no dividend")


def test_the_basis_is_the_whole_files_even_when_one_symbol_is_chosen():
    table = long(
        A={"close": [30, 30], "split": [0, 3]}, B={"close": [100, 100], "split": [0, 1.05]}
    )
    assert tb.load(table, symbols="B").close[0, 0] == pytest.approx(105)


def test_a_slight_split_decides_nothing_unless_another_column_does():
    def first_close(split, **more):
        return tb.load(wide(close=[100, 100], split=[0, split], dividend=0, **more)).close[0, 0]

    assert first_close(TELLING_SPLIT) == 100
    assert first_close(1.26) == pytest.approx(126)
    assert first_close(0.79) == pytest.approx(79)
    assert first_close(1.05, adj_close=[90, 90]) == pytest.approx(105)
    assert first_close(1.05, adj_close=[90, 94.5]) == 100
    yahoo = wide(close=[100, 100], split=[0, 1.05]).rename(columns=YFINANCE)
    assert tb.load(yahoo).close[0, 0] == pytest.approx(105)


def test_conflicting_evidence_asks_for_a_declaration():
    def table(agreeing):
        traded = {f"T{n}": {"close": [90, 30], "split": [1, 3]} for n in range(agreeing)}
        return long(ODD={"close": [30, 30], "split": [1, 3]}, **traded)

    with pytest.raises(DataError, match=r"T2 on 2021-03-02, but not .* ODD .*Declare prices="):
        tb.load(table(3))
    for market in (tb.load(table(4)), tb.load(table(3), prices="as_traded")):
        assert [(one.symbol, "prices=" in one.message) for one in found(market, "fault")] == [
            ("ODD", True)
        ]


def test_a_split_may_be_written_as_a_ratio():
    table = wide(close=[90, 60, 30, 15]).assign(split=pd.array(["", "3:2", "2/1", "2"], str))
    assert tb.load(table).actions.ratio.tolist() == [1.5, 2, 2]
