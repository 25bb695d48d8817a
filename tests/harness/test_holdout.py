import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import TarebookError
from tarebook.harness.holdout import WORKSPACE_FILE
from tests.markets import random_walks

PRICES = random_walks(400, 4)
LAST_SEEN = pd.Timestamp("2002-01-02")


def momentum(view, top=2):
    return tb.top(view.ret(20), top)


@pytest.fixture(scope="module")
def market():
    return tb.load(PRICES)


def hide(workspace):
    (workspace.research / WORKSPACE_FILE).write_text("holdout = 2002-01-03")


def note(run):
    return " ".join(line for line in run.notes if "holdout" in line)


def test_it_hides_later_days_from_every_kind_of_run(workspace, market):
    hide(workspace)
    for result in (
        tb.backtest(momentum, market, end="2002-06-01"),
        tb.backtest(PRICES * 0 + 0.25, market),
        tb.sweep(momentum, market, {"top": [1, 2]}),
        tb.walk_forward(momentum, market, {"top": [1, 2]}, train=60),
    ):
        assert result.returns.index[-1] == result.market.index[-1] == LAST_SEEN
        assert note(result) == "The holdout hides the days from 2002-01-03 on."
    assert note(tb.backtest(momentum, market, end=LAST_SEEN, open_holdout=True)) == ""


def test_the_earlier_of_two_holdouts_holds(workspace, market):
    hide(workspace)
    assert tb.backtest(momentum, market, holdout="2002-05-01").nav.index[-1] == LAST_SEEN
    assert f"{tb.backtest(momentum, market, holdout='2001-06-01').nav.index[-1]:%m-%d}" == "05-31"


def test_a_run_wholly_inside_it_is_refused(workspace, market):
    hide(workspace)
    with pytest.raises(TarebookError, match="wholly in the holdout"):
        tb.backtest(momentum, market, start="2002-01-03")


def test_the_first_look_is_clean_and_later_ones_are_stamped(workspace, market):
    hide(workspace)
    first = tb.backtest(momentum, market, open_holdout=True)
    assert first.nav.index[-1] == PRICES.index[-1]
    assert note(first) == "The holdout, from 2002-01-03, is open."
    second = tb.sweep(momentum, market, {"top": [1, 2]}, open_holdout=True)
    assert "opened 2 times" in note(second)
    assert "opened 2 times" in " ".join(tb.judge(second).notes)
    assert "without opening" not in note(second)


def test_trials_that_saw_it_before_it_was_set_are_stamped(workspace, market):
    tb.backtest(momentum, market, end=LAST_SEEN)
    tb.backtest(momentum, market, end="2002-01-03")
    tb.backtest(momentum, tb.load(random_walks(400, 4, seed=1).add_prefix("X")))
    hide(workspace)
    assert "1 trial on these symbols saw" in note(tb.backtest(momentum, market, open_holdout=True))


def test_a_private_ledger_is_no_way_around_it(workspace, market):
    hide(workspace)
    with tb.private_ledger():
        assert tb.backtest(momentum, market).nav.index[-1] == LAST_SEEN
        tb.backtest(momentum, market, open_holdout=True)
    assert "opened 2 times" in note(tb.backtest(momentum, market, open_holdout=True))


def test_outside_a_workspace_it_says_that_looks_go_unrecorded(market):
    run = tb.backtest(momentum, market, holdout="2002-01-03", open_holdout=True)
    assert "not recorded" in note(run)


def test_a_misspelled_setting_does_not_quietly_open_it(workspace, market):
    (workspace.research / WORKSPACE_FILE).write_text("hold_out = 2002-01-03")
    with pytest.raises(TarebookError, match="hold_out: unknown key"):
        tb.backtest(momentum, market)
