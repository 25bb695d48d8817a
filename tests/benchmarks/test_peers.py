import pytest
from numpy.testing import assert_allclose

import tarebook as tb
from tests.benchmarks import workloads


@pytest.mark.peers
@pytest.mark.parametrize("name", "ABH")
def test_daily_nav_agrees_with_vectorbt(name):
    assert_allclose(workloads.ours(name)(), workloads.vectorbt(name)(), rtol=1e-9)


def test_the_sample_ends_where_vectorbt_and_ml4t_backtest_both_end():
    market = tb.load("sample", cash_rate=0)
    month_ends = set(market.index.to_series().resample("ME").last())

    def rule(view):
        return workloads.momentum(view, 252, 5) if view.today in month_ends else None

    run = tb.backtest(rule, market, every="day", cost_bps=5, start="1991-01-02")
    assert run.nav.iloc[-1] == pytest.approx(114_812_629.891851, rel=1e-9)
