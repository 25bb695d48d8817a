from dataclasses import replace

import numpy as np
import pytest

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.market.view import Feed
from tarebook.sleeves.scored import score_pick, score_veto
from tests.markets import wide

NAN = np.nan
NONE = [NAN] * 4
CASH = np.zeros(4)


def view_of(*rows, members=None):
    market = tb.load(wide(**{name: [10] * len(rows) for name in "ABCD"}))
    market = replace(market, scores={"s": np.array(rows, float)}, members=members)
    return Feed(market).view(len(rows) - 1)


def test_the_best_of_the_newest_scores_are_picked():
    view = view_of([0.9, 0.8, 0.1, 0.2], [-0.9, NAN, NAN, NAN])
    assert score_pick(view, "s", CASH, top=2).tolist() == [0, 0.5, 0, 0.5]
    assert score_pick(view, "s", CASH, top=9).tolist() == [0.25] * 4


def test_a_score_that_is_too_old_is_no_decision():
    view = view_of([0.9, 0.8, 0.1, 0.2], NONE, NONE)
    assert score_pick(view, "s", CASH, top=1, max_age=2).tolist() == [1, 0, 0, 0]
    assert score_pick(view, "s", CASH, top=1, max_age=1) is None
    assert score_veto(view, "s", "equal_weight", max_age=1) is None


def test_a_holding_with_no_score_is_neither_sold_nor_added_to():
    view, held = view_of([NAN, 0.1, 0.9, 0.2]), np.array([0.4, 0.6, 0, 0])
    assert score_pick(view, "s", held, top=2).tolist() == [0.4, 0, 0.6, 0]
    assert score_pick(view, "s", held, top=1) is None


def test_one_lucky_score_does_not_get_the_whole_book():
    assert score_pick(view_of([NAN, NAN, NAN, -0.9]), "s", CASH, top=2) is None


def test_a_holding_that_left_the_universe_is_sold():
    view = view_of([NAN, 0.1, 0.9, 0.2], members=np.array([[False, True, True, True]]))
    assert score_pick(view, "s", np.array([1.0, 0, 0, 0]), top=1).tolist() == [0, 0, 1, 0]


def test_a_veto_leaves_cash_and_flags_what_it_could_not_check():
    picks = score_veto(view_of([-0.01, 0, NAN, 0.5]), "s", "equal_weight")
    assert picks.tolist() == [0, 0.25, 0.25, 0.25]
    assert picks.remarks == ["C was picked with no fresh score"]


def test_a_veto_takes_any_rule_that_returns_weights():
    view = view_of([0.1, 0.3, 0, 0])
    picks = score_veto(view, "s", lambda view, w: {"A": w, "B": w}, {"w": 0.5}, below=0.2)
    assert picks.tolist() == [0, 0.5, 0, 0]
    assert score_veto(view, "s") is None  # momentum has too little history
    with pytest.raises(RuleError, match="not orders"):
        score_veto(view, "s", lambda view: [tb.Order("A", 1)])


def test_a_veto_drops_a_short_that_the_score_is_against_and_leaves_limits_to_the_book():
    def long_short(view):
        return {"A": -0.5, "B": -0.25, "C": -0.25, "D": 1.0}

    def vetoed(view):
        return score_veto(view, "s", long_short)

    row = [-0.3, 0.3, NAN, 0.3]
    picks = vetoed(view_of(row))
    assert picks.tolist() == [-0.5, 0, -0.25, 1]
    assert picks.remarks == ["C was picked with no fresh score"]
    assert score_veto(view_of(row), "s", long_short, below=0.4).tolist() == [0, 0, -0.25, 0]
    market = tb.load(wide(**{name: [10] * 4 for name in "ABCD"}))
    market = replace(market, scores={"s": np.array([row] * 4)})
    run = tb.backtest(vetoed, market, every="day", limits={"max_short": 1, "max_gross": 2})
    assert np.sign(run.positions.iloc[-1]).tolist() == [-1, 0, -1, 1]
    with pytest.raises(RuleError, match="long only, unless limits allow shorts"):
        tb.backtest(vetoed, market, every="day")


def test_a_veto_puts_a_long_books_rounding_right_and_refuses_a_nan():
    view = view_of([1, 1, 1, 1])
    assert score_veto(view, "s", lambda view: [0.5001, 0.5001, -1e-9, 0]).tolist() == pytest.approx(
        [0.5, 0.5, 0, 0], abs=1e-15
    )
    with pytest.raises(RuleError, match="NaN weight for B"):
        score_veto(view, "s", lambda view: [-0.5, NAN, 0, 0])


@pytest.mark.parametrize("wrong", [{"max_age": -1}, {"top": 0}])
def test_senseless_parameters_are_refused(wrong):
    with pytest.raises(RuleError, match=next(iter(wrong))):
        score_pick(view_of([1, 0, 0, 0]), "s", CASH, **wrong)
