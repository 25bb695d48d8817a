"""Schedules, and the benchmark that keeps them."""

import numpy as np
import pytest

import tarebook as tb
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import DataError
from tests.markets import random_walks, wide
from tests.rules import scripted, trades

MARKET = tb.load(random_walks(530, 3), cash_rate=0)


def days_traded(run):
    return run.fills.date.dt.strftime("%F").unique().tolist()


@pytest.mark.parametrize(
    ("every", "later"),
    [
        ("never", []),
        ("year", ["2001-12-31", "2002-12-31"]),
        ("quarter", ["2001-03-30", "2001-06-29", "2001-09-28"]),
        (["2001-07-04", "2002-02-01"], ["2001-07-05", "2002-02-01"]),
    ],
)
def test_both_books_keep_the_schedule(every, later):
    run = tb.backtest(lambda view: {"S000": 0.5}, MARKET, every=every, benchmark={"S001": 0.5})
    for book in (run, run.equal_weight, run.benchmark_run):
        assert days_traded(book)[:4] == ["2001-01-03", *later]


def test_a_mix_is_a_book_at_the_runs_costs_and_equal_weight_is_still_shown():
    prices = wide(A=[10, 10, 10], SPY=[100, 100, 110], AGG=[50, 50, 49])
    mix = {"SPY": 0.6, "AGG": 0.3}
    run = scripted(prices, {"A": 1}, benchmark=mix, cost_bps=10, every="never")
    # $900 is bought, for 90 cents; it then gains $60 and loses $6.
    assert run.benchmark.tolist() == pytest.approx([1_000, 999.1, 1_053.1])
    assert run.benchmark_name == "60% SPY + 30% AGG"
    assert {"strategy", "equal_weight", "benchmark"} <= set(run.summary.columns)
    assert run.recharge(0).benchmark_total_return.item() == pytest.approx(0.054, abs=1e-4)


def test_cash_as_the_benchmark_earns_the_cash_rate():
    market = tb.load(random_walks(253, 2), cash_rate=0.05)
    run = tb.backtest("equal_weight", market, benchmark="cash", seed=100)
    assert run.benchmark.iloc[-1] == pytest.approx(105)


def test_the_chosen_benchmark_decides_a_verdict_and_a_sweep():
    prices = random_walks(800, 3)
    prices["DUD"] = prices.S000 * np.exp(
        np.random.default_rng(1).normal(0.002, 0.002, 800).cumsum()
    )
    market = tb.load(prices, cash_rate=0)
    sleeves = [tb.Sleeve(lambda view, share=1: {"S000": share}, symbols=["S000", "S001"])]
    run = tb.backtest(sleeves, market, benchmark="DUD")
    verdict = tb.judge(run)
    assert (verdict.against, verdict.label) == ("DUD", "worse")
    assert set(run.equal_weight.fills.symbol) == {"S000", "S001"}
    runs = tb.sweep(sleeves, market, {"share": [0.5, 1]}, benchmark="DUD")
    assert runs.benchmark_returns.equals(run.benchmark_returns)


def test_a_benchmark_that_lists_late_is_refused():
    run = scripted(wide(A=[10] * 4, B=[None, None, 10, 10]), {"A": 1}, benchmark="B")
    with pytest.raises(DataError, match="benchmark's B lacks prices for part of"):
        _ = run.benchmark


def test_a_benchmark_whose_one_order_meets_a_holiday_buys_the_day_after():
    prices = wide(A=[None, 10, 11, 11], B=[5, None, 5, 6])
    run = scripted(prices, {"A": 1}, every="never")
    assert trades(run.equal_weight.fills, "date", "symbol") == [(prices.index[2], "B")]


def test_a_spec_names_dates_shorts_a_benchmark_and_symbols_to_watch(workspace):
    random_walks(60, 4).to_csv(workspace.root / "prices.csv")
    (workspace.research / "rules.py").write_text(
        "def pair(view):\n    view.close('S002')\n    return {'S000': 1, 'S001': -1}\n"
    )
    (workspace.research / "specs" / "pair.toml").write_text(
        'data = "prices.csv"\nsymbols = ["S000", "S001"]\nwatch = ["S002"]\nbenchmark = "S003"\n'
        "every = [2001-02-01]\nborrow_rate = 0.02\nlimits = { max_short = 1, max_gross = 2 }\n"
        '[[sleeve]]\nrule = "rules.py:pair"\n'
    )
    plan = load_plan("pair")
    run = plan.backtest(load_market(plan))
    assert days_traded(run) == ["2001-01-03", "2001-02-01"]
    assert run.positions.S001.iloc[-1] < 0
    assert set(run.benchmark_run.fills.symbol) == {"S003"}
    assert set(run.equal_weight.fills.symbol) == {"S000", "S001"}
