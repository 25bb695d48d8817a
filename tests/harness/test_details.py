import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tarebook as tb
from tarebook.errors import DataError, TarebookError
from tests.markets import random_walks, wide

SHORTS = {"max_short": 1.0, "max_gross": 2.0}


def hold_a(closes, **more):
    """$100,000 of A, bought at the second close for nothing."""
    market = tb.load(wide(A=closes), cash_rate=0)
    return tb.backtest("equal_weight", market, cost_bps=0, **more)


def eventful(seed):
    """A long-short book that flips at random through a split, dividends and a delisting."""
    dice, closes = np.random.default_rng(seed), random_walks(90, 4)
    rows = closes.rename_axis(index="date", columns="symbol").stack().to_frame("close")
    rows = rows.assign(split=1.0, dividend=0.0).reset_index()
    days = closes.index
    rows.loc[(rows.symbol == "S000") & (rows.date >= days[30]), "close"] /= 2
    rows.loc[(rows.symbol == "S000") & (rows.date == days[30]), "split"] = 2
    rows.loc[(rows.symbol == "S001") & rows.date.isin(days[[20, 41, 60]]), "dividend"] = 0.25
    rows = rows[(rows.symbol != "S003") | (rows.date < days[50])]
    targets = dice.choice([-0.2, 0, 0.2, 0.45], (len(days), 4))

    def rule(view):
        row = days.get_loc(view.today)
        return dict(zip(closes.columns, targets[row] * [1, 1, 1, row < 48], strict=True))

    market = tb.load(rows, cash_rate=0.05)
    return tb.backtest(rule, market, every="week", cost_bps=20, limits=SHORTS, borrow_rate=0.1)


@pytest.fixture(scope="module")
def run():
    return tb.backtest("momentum", tb.load("sample", start="2005", end="2011"), cost_bps=5)


def test_drawdowns_by_hand():
    run = hold_a([100, 100, 90, 95, 100, 110, 88, 99])
    days = run.nav.index
    assert run.drawdowns.depth.tolist() == pytest.approx([-0.2, -0.1])
    assert run.drawdowns.drop(columns="depth").to_numpy().tolist() == [
        [days[5], days[6], pd.NaT, 2],
        [days[1], days[2], days[4], 3],
    ]
    assert hold_a([100, 100, 101]).drawdowns.empty


def test_sortino_and_calmar_by_hand():
    summary = hold_a([100, 100, 110, 99, 108.9]).summary.strategy
    # Returns of 0, +10%, -10% and +10%: a mean of 2.5%, and a shortfall of sqrt(0.01 / 4) = 5%.
    assert summary.sortino == pytest.approx(0.5 * 252**0.5)
    assert summary.calmar == pytest.approx((1.089 ** (252 / 4) - 1) / 0.1)


def test_a_book_that_is_half_the_benchmark_and_half_cash_has_half_its_beta_and_no_alpha(run):
    market = tb.load(random_walks(300, 1), cash_rate=0.05)
    summary = tb.backtest(lambda view: {"S000": 0.5}, market, every="day", cost_bps=0).summary
    assert summary.loc["beta"].tolist() == pytest.approx([0.5, 1], abs=1e-6)
    assert summary.loc["alpha"].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert run.summary.strategy.alpha == pytest.approx(tb.judge(run).alpha)


def test_months_are_the_change_from_one_months_end_to_the_next(run):
    assert run.monthly.loc[2008, "Oct"] == pytest.approx(
        run.nav["2008-10-31"] / run.nav["2008-09-30"] - 1
    )
    assert (1 + run.monthly).prod().prod() == pytest.approx(run.nav.iloc[-1] / run.nav.iloc[0])
    assert re.search(r"^2008( +[-+]\d+\.\d%){12}$", str(run.monthly), re.MULTILINE)


def test_a_flip_from_long_to_short_is_two_trades_by_hand():
    market = tb.load(wide(A=[100, 100, 110, 99, 99], B=[1] * 5), cash_rate=0)
    orders = iter([[tb.Order("A", 100)], [tb.Order("A", -300)], None, None])
    plan = dict(zip(market.index, orders, strict=False))
    run = tb.backtest(
        lambda view: plan[view.today],
        market,
        every="day",
        cost_bps=10,
        limits=SHORTS,
        borrow_rate=0,
    )
    # 100 shares gain $10 each, and pay $10 to buy and $11 to sell. Then 200 short gain $11 each,
    # and pay $22 to open.
    trades = run.trades
    assert trades.gain.tolist() == pytest.approx([1000 - 21, 2200 - 22])
    assert trades["return"].tolist() == pytest.approx([979 / 10_000, 2178 / 22_000])
    assert trades[["side", "entry", "exit", "days"]].to_numpy().tolist() == [
        ["long", market.index[1], market.index[2], 1],
        ["short", market.index[2], pd.NaT, 2],
    ]
    assert run.contribution.to_dict() == pytest.approx({"A": 979 + 2178})
    held = {"weight": -19_800 / 103_157, "value": -19_800, "shares": -200, "price": 99}
    assert run.holdings().loc["A"].to_dict() == pytest.approx(held)
    assert "-$19,800" in str(run.holdings())


def test_each_short_bears_its_own_borrow_fee():
    market = tb.load(wide(A=[10] * 4, B=[10] * 4, C=[10] * 4), cash_rate=0)
    rule = lambda view: {"A": -0.3, "B": -0.1, "C": 0.5}  # noqa: E731
    run = tb.backtest(rule, market, cost_bps=0, limits=SHORTS, borrow_rate=0.1)
    two_nights = 2 * (1.1 ** (1 / 252) - 1)
    expected = {"C": 0, "B": -10_000 * two_nights, "A": -30_000 * two_nights}
    assert run.contribution.to_dict() == pytest.approx(expected)


@settings(max_examples=10, phases=[Phase.generate])
@given(st.integers(0, 99), st.integers(0, 80), st.integers(0, 88))
def test_every_dollar_is_accounted_for_in_a_whole_run_and_in_any_part(seed, first, length):
    whole = eventful(seed)
    days = whole.returns.index[first : first + length + 1]
    part = whole[days[0] : days[-1]]
    assert part.returns.equals(whole.returns[days])
    assert part.benchmark_returns.equals(whole.benchmark_returns[days])
    for name in "fills", "actions", "unfilled":
        rows = getattr(whole, name)
        assert getattr(part, name).equals(rows[rows.date.isin(days)].reset_index(drop=True))
    for run in whole, part:
        gains = run.contribution
        assert gains.sum() == pytest.approx(run.nav.iloc[-1] - run.nav.iloc[0], abs=1e-6)
        by_symbol = run.trades.groupby("symbol").gain.sum().to_dict()
        assert by_symbol == pytest.approx(gains.drop("interest", errors="ignore").to_dict())
        assert run.holdings().value.sum() + run.cash.iloc[-1] == pytest.approx(run.nav.iloc[-1])


def test_a_part_is_measured_on_its_own_days_and_shows_as_a_run(run):
    part = run["2008":"2009"]
    for name, nav in ("strategy", run.nav), ("equal_weight", run.benchmark):
        assert part.summary[name].total_return == pytest.approx(
            nav["2009-12-31"] / nav["2007-12-31"] - 1
        )
    assert part["2009"].summary.equals(run[2009].summary)
    assert run[:].summary.equals(run.summary)
    assert part.recharge(5).growth[5] == pytest.approx(part.summary.strategy.growth)
    even = run["2010":].recharge(run["2010":].break_even_bps).iloc[0]
    assert even.growth == pytest.approx(even.benchmark_growth)
    assert "2008-01-02 to 2009-12-31" in repr(part)
    own, equal = part.figure().axes[0].lines
    assert own.get_ydata()[0] == pytest.approx(equal.get_ydata()[0])


@pytest.mark.parametrize("days", ["1999", "soon", 0, slice("2009", "2008"), slice(None, None, 2)])
def test_days_outside_a_run_are_refused(run, days):
    with pytest.raises(TarebookError, match="Give days within the run, from 2006"):
        run[days]


def test_judging_a_part_is_a_trial_and_hides_no_later_knowledge(workspace):
    prices = random_walks(600, 3)
    run = tb.backtest(lambda view: {prices.iloc[-1].idxmax(): 1}, tb.load(prices))
    part = run["2002":]
    assert len(part.summary) and tb.judge(run).trials == 1
    assert tb.judge(part).causes == tb.judge(run).causes != ()
    assert tb.judge(run).trials == 2


def test_a_book_that_never_trades_or_loses_everything_can_still_be_looked_at():
    market = tb.load(wide(A=[10, 10, 14, 19, 26, 26, 26]), cash_rate=0)
    idle = tb.backtest(lambda view: {}, market)
    assert all(x.empty for x in (idle.trades, idle.contribution, idle.holdings(), idle.drawdowns))
    limits = {"max_short": 2.0, "max_gross": 2.0}
    ruined = tb.backtest(lambda view: {"A": -2.0}, market, cost_bps=0, limits=limits, borrow_rate=0)
    # By hand: 20,000 shares short at $10 are bought back at $19, the day after the margin call.
    assert pytest.approx(-180_000) == ruined.contribution.A
    assert ruined.drawdowns.depth.tolist() == pytest.approx([-1.8])
    assert "was closed" in repr(ruined) and "was closed" not in repr(ruined[: market.index[1]])


def test_holdings_are_those_of_the_last_close_and_never_of_a_day_outside_the_run(run):
    held = run.holdings("2008-10-12")
    friday = run.weights.loc["2008-10-10"]
    assert held.weight.to_dict() == pytest.approx(friday[friday > 0].to_dict())
    for day in "2001-01-01", "2015-01-01":
        with pytest.raises(TarebookError, match="outside the run"):
            run.holdings(day)


def test_a_rolling_row_is_the_summary_of_its_window(run):
    days = run.returns.index
    row, window = run.rolling(100).loc[days[299]], run[days[200] : days[299]]
    for name in "growth", "volatility", "sharpe":
        assert row[name] == pytest.approx(window.summary.strategy[name])
    own, other = (x - window.cash_returns for x in (window.returns, window.benchmark_returns))
    assert row.same_day_beta == pytest.approx(np.polyfit(other, own, 1)[0])
    assert len(run.rolling(100)) == len(days) - 99
    with pytest.raises(TarebookError, match="number of days"):
        run.rolling("1y")


def test_factor_loadings_are_of_the_return_above_the_tables_own_rate(run):
    noise = pd.Series(np.random.default_rng(0).normal(0, 0.01, len(run.returns)), run.returns.index)
    rate = 0.0001
    market = pd.DataFrame({"Mkt-RF": (run.returns - rate - 0.5 * noise) / 2, "RF": rate})
    (100 * market).rename_axis("Date").to_csv("market.csv")
    table = run.factors("market.csv", noise.rename("Mom"), "market.csv")
    assert table.loading[1:].to_dict() == pytest.approx({"Mkt-RF": 2, "Mom": 0.5})
    assert table.a_year.alpha == pytest.approx(0, abs=1e-9)
    span = f"{market.index[0]:%F} to {market.index[39]:%F}"
    assert span in str(few := run.factors(market[:40])) and span in few._repr_html_()
    for tables, message in [
        ([100 * market], "percent"),
        ([market, market / 2], "different returns for Mkt-RF"),
        ([market, noise.resample("ME").sum()], "all daily, or all monthly"),
    ]:
        with pytest.raises(DataError, match=message):
            run.factors(*tables)


def test_runs_are_compared_on_their_common_days_only(run):
    late = tb.backtest("momentum", tb.load("sample", start="2008", end="2013"), cost_bps=5)
    table = tb.compare(run, late, again=run)
    assert list(table) == ["momentum (1)", "momentum (2)", "again"]
    first, last = late.nav.index[0], run.nav.index[-1]
    expected = [one.nav[last] / one.nav[first] - 1 for one in (run, late, run)]
    assert table.loc["total_return"].tolist() == pytest.approx(expected)
    assert f"to {last:%F}" in str(table)
    with pytest.raises(TarebookError, match="share no day"):
        tb.compare(run["2007"], late)
    with pytest.raises(TarebookError, match="two runs or more"):
        tb.compare([run, late])


def test_a_report_is_one_page_in_which_names_stay_text(tmp_path):
    market = tb.load(random_walks(300, 3).rename(columns={"S000": "<i>"}))
    run = tb.backtest("equal_weight", market)
    page = run.report("pages/mine.html", vouch="<b>Honest</b>").read_text()
    assert "&lt;b&gt;Honest" in page
    assert "&lt;i&gt;" in page and "<th><i>" not in page
    assert tb.judge(run).label in page
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="(.*?)"', page))
    (tmp_path / "rules.py").write_text("mine")
    with pytest.raises(TarebookError, match=r"\.html"):
        run.report("rules.py")


def test_completion_offers_only_documented_members_and_the_run_says_what_is_next(run):
    offered = [name for name in dir(run) if not name.startswith("_")]
    assert {"monthly", "summary"} <= set(offered) and "tape" not in offered
    assert all(getattr(type(run), name).__doc__ for name in offered)
    for module in tb.page, tb.figures:
        assert all(hasattr(module, name) for name in dir(module)) and "escape" not in dir(module)
    runs = tb.sweep("trend", run.market.until("2005-03"), {"window": [5]}, workers=1)
    assert "table" in dir(runs) and "tape" not in dir(runs)
    for shown in repr(run), run._repr_html_():
        assert all(name in offered for name in re.findall(r"\brun\.([a-z]+)", shown))
        assert "tb.judge(run)" in shown


@pytest.mark.peers
@pytest.mark.shared_data
def test_the_measures_agree_with_empyrical(shared_data):
    import empyrical

    rate = 0.02
    funds = ["SPY", "EFA", "IEF", "GLD"]
    market = tb.load(shared_data / "etf/etf.parquet", symbols=funds, cash_rate=rate)
    run = tb.backtest("trend", market, cost_bps=3.5, start="2007")
    returns, daily = run.returns, (1 + rate) ** (1 / 252) - 1
    theirs = {
        "total_return": empyrical.cum_returns_final(returns),
        "growth": empyrical.annual_return(returns),
        "volatility": empyrical.annual_volatility(returns),
        "sharpe": empyrical.sharpe_ratio(returns, daily),
        "sortino": empyrical.sortino_ratio(returns, daily),
        "calmar": empyrical.calmar_ratio(returns),
        "max_drawdown": empyrical.max_drawdown(returns),
    }
    assert run.summary.strategy[list(theirs)].to_dict() == pytest.approx(theirs, rel=1e-9)
    months = empyrical.aggregate_returns(returns, "monthly")
    assert run.monthly.stack().dropna().tolist() == pytest.approx(months.tolist(), abs=1e-12)
    ours, other = run.rolling(252), run.benchmark_returns
    sharpe = empyrical.roll_sharpe_ratio(returns, 252, risk_free=daily)
    assert ours.sharpe.tolist() == pytest.approx(sharpe.tolist(), abs=1e-6)
    # Their beta is the same day's slope alone, and their alpha is compounded.
    alpha, beta = empyrical.alpha_beta(returns, other, daily)
    summary, premium = run.summary.strategy, (other.mean() - daily) * 252
    at_their_beta = summary.alpha + (summary.beta - beta) * premium
    assert (1 + at_their_beta / 252) ** 252 - 1 == pytest.approx(alpha, rel=1e-6)
    beta = empyrical.roll_beta(returns, other, 252)
    assert ours.same_day_beta.tolist() == pytest.approx(beta.tolist(), abs=1e-6)
