import gc
import re
from dataclasses import replace
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.market.view import Feed, new_scores
from tests.markets import eventful, long, trading_days, wide

NAN = np.nan


def view_of(table, row, **options):
    return Feed(tb.load(table, prices="as_traded", **options)).view(row)


def test_the_view_has_exactly_five_members():
    view = view_of(wide(A=[1, 2]), 0)
    public = {name for name in dir(view) if not name.startswith("_")}
    assert public == {"close", "history", "ret", "symbols", "today"}
    assert not hasattr(view, "__dict__")


def reachable_numbers(*roots):
    seen, waiting, numbers = set(), list(roots), [np.zeros(0)]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or isinstance(thing, type | ModuleType):
            continue
        seen.add(id(thing))
        if isinstance(thing, np.ndarray):
            numbers.append(thing.astype(float).ravel())
            waiting.append(thing.base)
        elif isinstance(thing, float):
            numbers.append([thing])
        elif isinstance(thing, FunctionType):
            waiting += [cell.cell_contents for cell in thing.__closure__ or ()]
        else:
            waiting += gc.get_referents(thing)
    return np.concatenate(numbers)


def test_nothing_reachable_from_the_view_holds_a_later_price():
    market = tb.load(eventful(120, gaps=False), prices="as_traded")
    checked = []

    def snoop(view):
        row = market.index.get_loc(view.today)
        found = reachable_numbers(view, view.close, view.close(), view.history(5), view.ret(1))
        assert np.isin(market.close[row], found).all()
        for field in ("open", "high", "low", "close"):
            assert not np.isin(market.fields[field][row + 1 :], found).any()
        assert not np.isin(market.fields["nav"][row:], found).any()
        checked.append(row)
        return {"S000": 1}

    tb.backtest(snoop, market, every="week")
    assert len(checked) > 20


def test_today_symbols_and_closes():
    view = view_of(wide(B=[10, 11, 12], A=[20, 21, 22]), 1)
    assert view.today == pd.Timestamp("2021-03-02")
    assert view.symbols == ("B", "A")
    assert view.close().tolist() == [11, 21]
    assert view.close("A") == 21


def test_history_is_the_last_rows_and_cannot_be_written():
    view = view_of(wide(A=[10, 11, 12, 13]), 2)
    assert view.history(1).tolist() == [[12]]
    assert view.history(2).tolist() == [[11], [12]]
    assert view.history(99).tolist() == [[10], [11], [12]]
    with pytest.raises(ValueError, match="read-only"):
        view.history(2)[0] = 0
    view.close()[0] = 0
    assert view.close("A") == 12


def test_returns_skip_and_are_nan_where_unknown():
    view = view_of(wide(A=[100, 110, 121, 125], B=[NAN, 10, NAN, 12]), 3)
    assert_allclose(view.ret(3), [0.25, NAN])
    assert_allclose(view.ret(2), [125 / 110 - 1, 0.2])
    assert_allclose(view.ret(3, skip=1), [0.21, NAN])
    assert_allclose(view.ret(0), [0, 0])
    assert_array_equal(view.ret(4), [NAN, NAN])


SPLIT_THEN_DIVIDEND = long(
    A={
        "close": [100, 104, 52, 50],
        "open": [98, 102, 51, 50],
        "nav": [125, 130, 65, 63],
        "volume": [1e6, 1e6, 3e6, 2e6],
        "split": [1, 1, 2, 1],
        "dividend": [0, 0, 0, 2],
    }
)


def test_history_is_adjusted_only_for_actions_known_today():
    assert view_of(SPLIT_THEN_DIVIDEND, 1).history(9).ravel().tolist() == [100, 104]
    assert view_of(SPLIT_THEN_DIVIDEND, 2).history(9).ravel().tolist() == [50, 52, 52]
    view = view_of(SPLIT_THEN_DIVIDEND, 3)
    # By hand: $2 on a $50 share is 4% more shares, so earlier prices are divided by 1.04.
    assert_allclose(view.history(9).ravel(), [50 / 1.04, 50, 50, 50])
    assert_allclose(view.history(9, "open").ravel(), [49 / 1.04, 51 / 1.04, 51 / 1.04, 50])
    assert view.history(9, "volume").ravel().tolist() == [2e6, 2e6, 3e6, 2e6]
    assert view.close("A") == 50
    assert_allclose(view.ret(3), [0.04])


def test_nav_arrives_a_day_late_and_keeps_its_ratio_to_the_close():
    feed = Feed(tb.load(SPLIT_THEN_DIVIDEND, prices="as_traded"))
    assert_array_equal(feed.view(0).history(9, "nav"), [[NAN]])
    assert_array_equal(feed.view(1).history(9, "nav"), [[125], [NAN]])
    view = feed.view(3)
    assert_allclose((view.history(9) / view.history(9, "nav")).ravel(), [0.8, 0.8, 0.8, NAN])


def test_a_dated_series_is_a_field_for_every_symbol():
    vix = pd.Series([15.0, 30.0, 45.0], trading_days(3))
    view = view_of(wide(A=[1, 1, 1], B=[2, 2, 2]), 1, scores={"vix": vix})
    assert view.history(5, "vix").tolist() == [[15, 15], [30, 30]]


def test_a_name_is_hidden_until_it_joins():
    market = tb.load(wide(A=[10, 11, 12], B=[20, 21, 22]))
    feed = Feed(replace(market, members=np.array([[1, 0], [1, 0], [1, 1]], bool)))
    view = feed.view(1)
    assert np.isnan([view.close("B"), view.ret(1)[1], *view.history(2)[:, 1]]).all()
    assert view.close("A") == 11
    assert feed.view(2).history(2)[:, 1].tolist() == [21, 22]


def test_history_starts_when_the_first_symbol_lists():
    market = tb.load(wide(A=[1, 1, 1, 1], B=[NAN, NAN, 5, 6])).select(["B"], trim=False)
    feed = Feed(market)
    assert_array_equal(feed.view(0).history(3), [[NAN]])
    feed.view(1)
    assert feed.seen.short
    feed.view(2)
    assert not feed.seen.short
    view = feed.view(3)
    view.history(2), view.ret(1)
    assert not feed.seen.short
    assert view.history(3).tolist() == [[5], [6]]
    assert feed.seen.short
    feed.view(3).ret(2)
    assert feed.seen.short


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda view: view.ret(5, skip=-1), "0 <= skip <= n"),
        (lambda view: view.ret(-1), "0 <= skip <= n"),
        (lambda view: view.ret(1, skip=2), "0 <= skip <= n"),
        (lambda view: view.history(0), "at least one row"),
        (lambda view: view.history(1, "volume"), r"no 'volume' field \(it has close\)"),
        (lambda view: view.close("Z"), "'Z' is not one of"),
    ],
)
def test_asking_for_the_future_or_the_absent_is_an_error(ask, message):
    with pytest.raises(RuleError, match=message):
        ask(view_of(wide(A=[1, 2, 3]), 1))


@pytest.mark.parametrize(("first", "second"), [(2, 1), (0, -1)])
def test_a_feed_cannot_go_back(first, second):
    feed = Feed(tb.load(wide(A=[1, 2, 3])))
    feed.view(first)
    with pytest.raises(ValueError, match="cannot go back"):
        feed.view(second)


def test_a_return_that_starts_after_a_split_is_not_touched_by_it():
    assert_allclose(view_of(SPLIT_THEN_DIVIDEND, 3).ret(1), [0], atol=1e-15)


def test_volume_needs_no_split_and_a_score_takes_none():
    table = long(A={"close": [10, 10], "volume": [5, 7]})
    assert view_of(table, 1).history(2, "volume").tolist() == [[5], [7]]
    scores = {"mood": pd.Series(1.0, trading_days(4))}
    assert view_of(SPLIT_THEN_DIVIDEND, 3, scores=scores).history(4, "mood").tolist() == [[1]] * 4


def test_a_view_opened_on_a_splits_day_has_earlier_navs_and_volume_in_new_shares():
    view = view_of(SPLIT_THEN_DIVIDEND, 2)
    assert_array_equal(view.history(3, "nav").ravel(), [62.5, 65, NAN])
    assert view.history(3, "volume").ravel().tolist() == [2e6, 2e6, 3e6]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("close", 5), "history(5, 'close')"),
        (("A",), "history(N, frame=True)['A']"),
        ((5, "A"), "history(5, frame=True)['A']"),
    ],
)
def test_history_called_the_wrong_way_shows_the_right_one(arguments, advice):
    with pytest.raises(RuleError, match=re.escape(advice)):
        view_of(wide(A=[1, 2]), 1).history(*arguments)


def test_a_frame_of_history_has_dates_and_symbols_and_is_the_rules_own():
    table = wide(A=[1.0, 2, 3], B=[4.0, 5, 6])
    view = view_of(table, 1)
    frame = view.history(5, frame=True)
    assert frame.to_dict() == table[:2].to_dict()
    frame.iloc[0, 0] = 99
    assert view.history(2)[0, 0] == 1


def test_yesterdays_nav_shows_today_though_it_was_hidden_yesterday():
    feed = Feed(tb.load(long(A={"close": [10, 10], "nav": [11, 12]}), prices="as_traded"))
    assert np.isnan(feed.view(0).history(1, "nav")).all()
    assert_array_equal(feed.view(1).history(2, "nav"), [[11], [NAN]])


def test_a_score_that_is_only_carried_forward_is_not_new():
    table = wide(A=[1, 1, 1])
    view = view_of(table, 2, scores={"mine": pd.Series([0.5], table.index[1:2])})
    assert_array_equal(view.history(2, "mine"), [[0.5], [0.5]])
    assert_array_equal(new_scores(view, 2, "mine"), [[0.5], [NAN]])
