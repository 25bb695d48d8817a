import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.grid import MAX_VARIANTS
from tests.markets import eventful, random_walks, wide, without_interest

GRID = {"lookback": [20, 60, 40], "top": [1, 3]}


def momentum(view, lookback=20, top=2):
    return tb.top(view.ret(lookback), top)


@pytest.fixture(scope="module")
def market():
    return tb.load(eventful(400, 6))


def test_each_column_is_that_variants_backtest_from_the_slowest_ones_start(market):
    runs = tb.sweep(momentum, market, GRID, cost_bps=7)
    start = tb.backtest(momentum, market, params={"lookback": 60}).returns.index[0]
    assert list(runs.returns)[:3] == [
        f"lookback={x}" for x in ("20, top=1", "20, top=3", "60, top=1")
    ]
    for label, row in runs.table.iterrows():
        params = {"lookback": int(row.lookback), "top": int(row.top)}
        alone = tb.backtest(momentum, market, params=params, start=start, cost_bps=7)
        pd.testing.assert_series_equal(runs.returns[label], alone.returns, check_names=False)
        assert runs.benchmark_returns.equals(alone.benchmark_returns)
        assert runs.run(label).fills.equals(alone.fills)
        for name in ("growth", "sharpe", "max_drawdown", "turnover"):
            assert row[name] == pytest.approx(alone.summary.strategy[name])
        active = alone.returns - alone.benchmark_returns
        assert row.active_return == pytest.approx(active.mean() * 252)
        verdict = tb.judge(alone, draws=100)
        for name in ("alpha", "beta", "information_ratio"):
            assert row[name] == pytest.approx(getattr(verdict, name))
        assert row.unfilled == pytest.approx(alone.unfilled.value.sum())


def test_a_given_start_is_kept(market):
    runs = tb.sweep(momentum, market, GRID, start="2019-02-01")
    assert runs.returns.index[0] == pd.Timestamp("2019-02-01")


def test_rules_that_decide_on_different_days_do_not_push_the_start_on():
    def sometimes(view, day):
        return [0.5, 0.5] if view.today.day == day else None

    prices = tb.load(random_walks(200, 2, start="2021-03-01"))
    runs = tb.sweep(sometimes, prices, {"day": [2, 3, 4, 9]}, every="day")
    assert runs.returns.index[0] == pd.Timestamp("2021-03-10")


def test_what_the_gate_refuses_is_in_the_table():
    prices = without_interest(wide(A=[10, 10, 10], B=[10, 10, 10]))
    runs = tb.sweep(lambda view, x: [x, 0], prices, {"x": [0.2, 0.5]}, limits={"max_position": 0.3})
    assert runs.table.refused.tolist() == pytest.approx([0, 20_000])


def test_a_parameter_goes_only_to_the_sleeves_that_take_it(market):
    def half(view):
        return np.full(len(view.symbols), 0.1)

    runs = tb.sweep([tb.Sleeve(momentum, 0.5), tb.Sleeve(half, 0.5)], market, {"top": [1]})
    alone = tb.backtest([tb.Sleeve(momentum, 0.5, {"top": 1}), tb.Sleeve(half, 0.5)], market)
    assert runs.returns["top=1"].tolist() == alone.returns.tolist()


def test_repeated_values_run_once_and_unprintable_ones_stay_apart(market):
    def rule(view, score, top):
        return tb.top(score(view.ret(5)), top)

    grid = {"score": [lambda x: x, lambda x: -x], "top": np.array([2, 2])}
    labels = list(tb.sweep(rule, market, grid).returns)
    assert labels == ["score=<lambda> #1, top=2", "score=<lambda> #2, top=2"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "each parameter its values"),
        ([1, 2], "each parameter its values"),
        ({"top": 3}, "must be a list"),
        ({"top": "35"}, "must be a list"),
        ({"top": []}, "no values"),
        ({"tpo": [1]}, r"parameter 'tpo'\.$"),
        ({"cost_bps": [1]}, "share one benchmark"),
        ({"top": range(10**12)}, f"more than {MAX_VARIANTS:,}"),
        ({"top": range(1000), "lookback": range(101)}, "101,000 variants"),
    ],
)
def test_a_bad_grid_is_refused(market, grid, message):
    with pytest.raises(TarebookError, match=message):
        tb.sweep(momentum, market, grid)


def test_a_failure_names_its_variant(market):
    with pytest.raises(RuleError, match=r"With top=0: On \d+"):
        tb.sweep(momentum, market, {"top": [1, 0, 2]})
    with pytest.raises(TarebookError, match="no variant 'top=9'"):
        tb.sweep(momentum, market, {"top": [1]}).run("top=9")


def test_it_shows_the_best_first_and_keeps_text_as_text(market):
    runs = tb.sweep(
        lambda view, top, tag: momentum(view, top=top), market, {"top": [1, 5], "tag": ["<b>"]}
    )
    best, worst = runs.table.information_ratio.sort_values(ascending=False).index
    assert repr(runs).startswith("2 variants of <lambda>")
    assert repr(runs).index(best) < repr(runs).index(worst)
    html = runs._repr_html_()
    assert "<img" in html
    assert "tag=&lt;b&gt;" in html
    assert "tag=<b>" not in html
