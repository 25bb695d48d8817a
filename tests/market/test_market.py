from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tarebook as tb
from tarebook.errors import DataError
from tarebook.market.actions import (
    DELISTED_AFTER_DAYS,
    NO_ACTIONS,
    Actions,
    carry_forward,
    last_priced,
    split_ratio,
)
from tarebook.market.market import Finding
from tests.markets import eventful, wide

NAN = np.nan


def test_selecting_equals_loading_only_those_symbols():
    table = eventful(seed=3)
    picked = tb.load(table, prices="as_traded").select(["S003", "S001"])
    alone = tb.load(table[table.symbol.isin(picked.symbols)], prices="as_traded")
    assert picked.symbols == ("S003", "S001")
    assert picked.table().equals(alone.table()[["S003", "S001"]])
    runs = [tb.backtest("equal_weight", market).nav for market in (picked, alone)]
    np.testing.assert_allclose(*runs, rtol=1e-12)


def test_a_missing_symbol_or_span_is_named():
    market = tb.load(wide(A=[1, 2]))
    with pytest.raises(DataError, match=r"no prices for Z\. It has A"):
        market.select(["A", "Z"])
    with pytest.raises(DataError, match="No day lies"):
        market.until("2020-01-01")


def test_a_fault_stops_only_the_runs_that_touch_it():
    market = tb.load(wide(A=[1, 1, 1, 1], B=[2, 2, 2, 2]))
    fault = Finding("fault", "slip", "B is wrong; fix it so.", "B", market.dates[3])
    market = replace(market, findings=(fault,))
    with pytest.raises(DataError, match="B is wrong; fix it so"):
        tb.backtest("equal_weight", market)
    assert len(tb.backtest("equal_weight", market.select("A")).nav) == 4
    assert len(tb.backtest("equal_weight", market, end=market.dates[2]).nav) == 3


def test_the_fingerprint_follows_the_data_and_not_its_name():
    market = tb.load(wide(A=[1, NAN, 1.1]))
    assert replace(market, source="other").fingerprint == market.fingerprint
    assert tb.load(wide(A=[1, NAN, 1.1 + 1e-15])).fingerprint != market.fingerprint
    assert replace(market, scores={"x": np.ones((3, 1))}).fingerprint != market.fingerprint


def test_a_gap_is_carried_through_its_own_split_and_dividend():
    close = np.array([[100], [NAN], [NAN], [NAN], [47]])
    actions = Actions.from_tables(np.c_[[0, 0, 0, 2, 1]], np.c_[[1, 1, 2, 1, 1]])
    assert carry_forward(close, actions)[0].ravel().tolist() == [100, 100, 50, 48, 47]


@pytest.mark.parametrize("gap", [DELISTED_AFTER_DAYS - 1, DELISTED_AFTER_DAYS])
def test_only_a_long_gap_after_listing_is_a_delisting(gap):
    close = np.c_[[NAN] * 12 + [7] + [NAN] * gap]
    _, actions = carry_forward(close, Actions.from_tables(np.c_[[0]], np.c_[[1]]))
    expected = [[12 + gap], [0], [0], [7]] if gap == DELISTED_AFTER_DAYS else [[]] * 4
    assert_array_equal(actions, expected)


def test_a_split_on_the_day_of_delisting_loses_the_holder_nothing():
    close = np.c_[[8] + [NAN] * DELISTED_AFTER_DAYS]
    split = np.c_[[1] * DELISTED_AFTER_DAYS + [2]]
    marks, actions = carry_forward(close, Actions.from_tables(0 * split, split))
    assert (marks[-1, 0], actions.ratio.tolist(), actions.cash.tolist()) == (4, [2, 0], [0, 8])


def test_a_dividend_before_the_first_price_leaves_marks_positive():
    actions = Actions.from_tables(np.c_[[0, 5, 0]], np.c_[[1, 1, 1]])
    assert carry_forward(np.c_[[NAN, NAN, 9]], actions)[0].min() > 0


def test_one_symbols_gap_and_split_leave_its_neighbours_alone():
    close = np.c_[[8] + [NAN] * DELISTED_AFTER_DAYS, [6] + [NAN] * DELISTED_AFTER_DAYS]
    close = np.c_[close, np.arange(1, len(close) + 1)]
    split = np.ones(close.shape)
    split[3, 0] = split[-1, 1] = 2
    marks, actions = carry_forward(close, Actions.from_tables(0 * split, split))
    assert marks[-1].tolist() == [4, 3, len(close)]
    assert actions.cash[actions.ratio == 0].tolist() == [4, 6]


def test_prices_with_no_gap_are_not_copied():
    market = tb.load(wide(A=[1, 2]))
    assert market.carried[0] is market.close


@pytest.mark.parametrize(
    ("move", "ratio"),
    [
        *[(1.251, 5 / 4), (1.33, 4 / 3), (1.51, 3 / 2), (2.49, 5 / 2), (10.1, 10)],
        *[(0.495, 1 / 2), (0.667, 2 / 3), (0.1001, 1 / 10)],
        # No company splits 7 for 5, 7 for 4, 7 for 3 or 7 for 2.
        *[(1.4, None), (1.75, None), (2.33, None), (3.5, None)],
    ],
)
def test_a_move_is_a_split_only_at_a_ratio_that_companies_use(move, ratio):
    assert split_ratio(move) == pytest.approx(ratio)


def test_a_column_with_no_price_has_no_last_row():
    assert last_priced(np.array([[1, np.nan], [np.nan, np.nan]])).tolist() == [0, -1]


def test_a_name_that_is_known_to_trade_again_is_not_delisted():
    close = np.array([[1.0], *[[np.nan]] * 20])
    assert len(carry_forward(close, NO_ACTIONS)[1].row) == 1
    assert len(carry_forward(close, NO_ACTIONS, halted=[0])[1].row) == 0
