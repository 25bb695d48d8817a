import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import TarebookError
from tests.markets import random_walks, wide, without_interest


def hold(view, name):
    return {name: 1.0}


def momentum(view, lookback, top):
    return tb.top(view.ret(lookback), top)


def turning():
    """A rises for the first 30 days of returns, and B for the next 30."""
    rises = np.tile([1.01, 1.02], 15)
    a, b = np.r_[1, 1, rises, np.ones(30)], np.r_[1, 1, np.ones(30), rises]
    return without_interest(wide(A=100 * a.cumprod(), B=100 * b.cumprod()))


def test_one_book_pays_for_the_switch():
    options = {"train": 10, "test": 10, "gap": 1, "every": "day", "cost_bps": 100}
    run = tb.walk_forward(hold, turning(), {"name": ["A", "B"]}, **options)
    assert run.choices.variant.tolist() == ["name=A"] * 3 + ["name=B"] * 2
    assert list(zip(run.fills.symbol, np.sign(run.fills.quantity), strict=True)) == [
        ("A", 1),
        ("A", -1),
        ("B", 1),
    ]
    assert run.fills.date.tolist()[1:] == [run.choices.test_start[3]] * 2
    # By hand: in at 1%, A's last 19 rises, out and in again at 1% each, and B's last 19.
    leg = 1.01**9 * 1.02**10
    assert run.nav.iloc[-1] == pytest.approx(100_000 / 1.01 * leg * 0.99 / 1.01 * leg)
    assert "Switches, each paid for: 1." in run.notes[0]


@pytest.mark.parametrize("anchored", [False, True])
def test_training_stops_a_gap_short_of_each_test_and_picks_the_best_ratio(anchored):
    market = tb.load(random_walks(600, 8))
    grid = {"lookback": [5, 20, 60], "top": [1, 4]}
    market = tb.load(market, cash_rate=0.02)
    run = tb.walk_forward(momentum, market, grid, train=100, test=60, gap=7, anchored=anchored)
    days, active = (
        run.sweep.returns.index,
        run.sweep.returns.sub(run.sweep.benchmark_returns, axis=0),
    )
    benchmark = run.sweep.benchmark_returns
    assert run.choices.variant.nunique() > 1
    assert run.returns.index[0] == run.choices.test_start[0] == days[107]
    assert run.choices.test_end.iloc[-1] == days[-1]
    month_ends = market.calendar.rebalance_days("month")
    for number, period in run.choices.iterrows():
        start, train = (
            days.get_loc(period.test_start),
            active[period.train_start : period.train_end],
        )
        assert days.get_loc(period.train_end) == start - 8
        assert len(train) == (start - 7 if anchored else 100)
        known = tb.judge(run.sweep.returns.loc[train.index], benchmark, market=market, draws=100)
        assert (period.variant, period.train_alpha) == (known.name, pytest.approx(known.alpha))
        assert period.train_active == pytest.approx(train[period.variant].mean() * 252)
        lead = (run.returns - run.benchmark_returns)[period.test_start : period.test_end]
        assert period.test_active == pytest.approx(lead.mean() * 252)
        if number:
            assert run.choices.test_end[number - 1] == days[start - 1]
            assert np.datetime64(period.test_start, "D") in month_ends


def test_later_prices_change_nothing_earlier():
    prices, grid = random_walks(500, 8), {"lookback": [5, 20, 60], "top": [1, 4]}
    other = pd.concat([prices[:350], random_walks(500, 8, seed=1)[350:] / 100 * prices.iloc[349]])
    one, two = (
        tb.walk_forward(momentum, tb.load(table), grid, train=60, test=20, gap=0)
        for table in (prices, other)
    )
    assert one.nav[: prices.index[349]].equals(two.nav[: prices.index[349]])
    assert one.nav.iloc[-1] != two.nav.iloc[-1]


def test_with_one_variant_it_is_the_backtest_and_the_rule_gets_its_holdings():
    def banded(view, held, band):
        target = tb.top(view.ret(10), 3)
        return target if abs(target - held).sum() > band else None

    market = tb.load(random_walks(300, 6))
    run = tb.walk_forward(banded, market, {"band": [0.8]}, train=50, test=30, every="week")
    alone = tb.backtest(banded, market, params={"band": 0.8}, start=run.nav.index[1], every="week")
    assert run.nav.equals(alone.nav)
    assert run.benchmark.equals(alone.benchmark)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": 1}, "train is a whole number of days from 2"),
        ({"test": 0}, "test is a whole"),
        ({"gap": -1}, "gap is a whole"),
        ({"train": 2.5}, "train is a whole"),
        ({"train": 60, "gap": 1}, "61 days, which leaves none"),
    ],
)
def test_bad_windows_are_refused(options, message):
    with pytest.raises(TarebookError, match=message):
        tb.walk_forward(hold, turning(), {"name": ["A"]}, **options)


def test_it_chooses_alpha_and_not_exposure_to_a_rising_market():
    rng = np.random.default_rng(0)
    rising = rng.normal(0.004, 0.005, (600, 1))
    returns = rising * [2, 0.5, 0.5] + rng.normal([0, 0.001, -0.001], 0.002, (600, 3))
    market = tb.load(wide(**dict(zip("ABC", (1 + returns).cumprod(axis=0).T, strict=True))))
    grid = {"symbol": ["A", "B"]}
    run = tb.walk_forward(lambda view, symbol: {symbol: 1}, market, grid, train=200, test=130)
    assert set(run.choices.variant) == {"symbol=B"}
    assert (run.choices.test_active < 0).all() and (run.choices.test_alpha > 0).all()
