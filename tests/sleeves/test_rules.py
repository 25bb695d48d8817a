import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tarebook.market.view import Feed
from tarebook.sleeves import rules
from tests.markets import long, wide

NAN = np.nan


def last_view(table):
    market = tb.load(table, prices="as_traded")
    return Feed(market).view(len(market.dates) - 1)


@pytest.mark.parametrize(
    ("scores", "count", "weights"),
    [
        ([1, 4, 3, 2], 2, [0, 0.5, 0.5, 0]),
        ([NAN, -4, -3, NAN], 1, [0, 0, 1, 0]),
        ([NAN, 4, 3, NAN], 3, [0, 0.5, 0.5, 0]),
        ([1, 2], 2, [0.5, 0.5]),
        ([1, 2], 9, [0.5, 0.5]),
        ([NAN, NAN], 1, [0, 0]),
        ([3, 1, 1, 0], 2, [0.5, 0.25, 0.25, 0]),
    ],
)
def test_top_picks_the_best_and_never_nan(scores, count, weights):
    assert tb.top(scores, count).tolist() == weights


@given(
    st.lists(st.sampled_from([NAN, -np.inf, -1, 0, 2, 3, np.inf]), max_size=9), st.integers(1, 9)
)
def test_top_gives_each_name_its_share_of_the_places_that_its_score_reaches(scores, count):
    known = [score for score in scores if score > -np.inf]
    places = min(count, len(known))
    expected = [
        np.clip((places - sum(x > score for x in known)) / known.count(score), 0, 1) / places
        if score in known
        else 0
        for score in scores
    ]
    assert tb.top(scores, count).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("scores", "count"), [([1, 2], 0), ([1, 2], 1.5), ([[1, 2]], 1)])
def test_top_refuses_what_it_cannot_rank(scores, count):
    with pytest.raises(RuleError, match="top needs"):
        tb.top(scores, count)


@pytest.mark.parametrize("count", [np.float32(3), np.array(3), 3.0])
def test_top_takes_a_count_of_any_numeric_type(count):
    assert tb.top([1, 2, 3, 4], count).tolist() == [0, 1 / 3, 1 / 3, 1 / 3]


@pytest.mark.parametrize("count", [2, 3, 9])
def test_top_never_picks_a_name_that_is_masked_with_minus_infinity(count):
    assert tb.top([1, -np.inf, -np.inf, np.nan], count).tolist() == [1, 0, 0, 0]


def test_top_takes_a_mapping():
    assert tb.top({"A": 1, "B": 2}, 1).to_dict() == {"A": 0, "B": 1}


def test_top_keeps_the_labels_of_a_series_in_any_order():
    scores = pd.Series({"B": 2, "A": 1})
    run = tb.backtest(lambda view: tb.top(scores, 1), tb.load(wide(A=[1, 1], B=[1, 1])))
    assert run.fills.symbol.tolist() == ["B"]


def test_an_unlabelled_series_of_weights_is_read_in_symbol_order():
    def rule(view):
        return tb.top(pd.DataFrame(view.history(1)).mean(), 1)

    assert tb.backtest(rule, tb.load(wide(A=[1, 1], B=[2, 2]))).fills.symbol.tolist() == ["B"]


def test_equal_weight_holds_a_name_in_a_gap_but_not_one_that_is_gone_or_yet_to_come():
    gone = [1] + [NAN] * DELISTED_AFTER_DAYS
    table = wide(A=[1] * len(gone), GAP=[1, *gone[:-1]], GONE=gone, LATE=[NAN] * len(gone))
    table.loc["2021-03-16"] = [1, NAN, NAN, 1]
    view = Feed(tb.load(table)).view(len(gone) - 1)
    assert rules.equal_weight(view).tolist() == [0.5, 0.5, 0, 0]


def test_momentum_skips_the_latest_days():
    view = last_view(wide(A=[10, 12, 11], B=[10, 11, 14]))
    assert rules.momentum(view, lookback=2, skip=1, top=1).tolist() == [1, 0]
    assert rules.momentum(view, lookback=3, skip=1) is None


def test_trend_leaves_a_falling_assets_slot_in_cash():
    table = wide(UP=[10, 11, 12], DOWN=[12, 11, 10], FLAT=[0.7] * 3, NEW=[NAN, 10, 12])
    assert rules.trend(last_view(table), window=3).tolist() == [0.25, 0, 0, 0]
    assert rules.trend(last_view(table), window=4) is None


def test_trend_is_not_fooled_by_a_split_a_dividend_or_a_gap():
    rising = np.linspace(100, 102, 20)
    table = long(
        SPLIT={"close": [*rising[:-1], 51], "split": [1] * 19 + [2]},
        PAYS={"close": [*rising[:-1], 97], "dividend": [0] * 19 + [5]},
        GAP={"close": [*rising[:-1], NAN]},
    )
    assert_allclose(rules.trend(last_view(table), window=20), [1 / 3] * 3)


def fund(discounts, nav=None):
    moving = 10 + 0.01 * np.arange(len(discounts))
    return {"close": moving * (1 - np.array(discounts)), "nav": moving if nav is None else nav}


USUAL = [0.01, -0.01] * 10


def test_the_discount_is_judged_against_its_own_history_a_day_late():
    table = long(
        ALWAYS_WIDE=fund([*np.add(USUAL, 0.2), 0.2, 0.2]),
        WIDENED=fund([*USUAL, 0.05, 0]),
        WIDENED_TODAY=fund([*USUAL, 0, 0.1]),
    )
    assert rules.cef_discount(last_view(table), window=20, top=1).tolist() == [0, 1, 0]
    assert rules.cef_discount(last_view(table), window=22) is None


@pytest.mark.parametrize("how", ["missing", "frozen"])
def test_a_fund_with_a_stale_nav_is_flagged_and_not_bought(how):
    discounts = [*USUAL * 3, *[0.1] * 6]
    nav = 10 + 0.01 * np.arange(len(discounts))
    if how == "missing":
        nav[-rules.NAV_MISSING_DAYS - 2 :] = NAN
    else:
        nav[-rules.NAV_FROZEN_DAYS - 2 :] = 10.6
    market = tb.load(long(STALE=fund(discounts, nav), FRESH=fund([*USUAL * 3, *USUAL[:6]])))
    run = tb.backtest("cef_discount", market, params={"window": 60}, start=market.dates[-1])
    assert run.fills.symbol.tolist() == ["FRESH"]
    assert any("STALE had a stale NAV" in note for note in run.notes)


def test_the_discount_rule_says_when_there_are_no_navs():
    with pytest.raises(RuleError, match="no 'nav' field"):
        tb.backtest("cef_discount", tb.load(wide(A=[1, 1])))
