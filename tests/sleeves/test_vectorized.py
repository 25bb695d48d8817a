from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.harness.backtest import prepare
from tarebook.harness.engine import simulate
from tarebook.sleeves import table as tables
from tarebook.sleeves.strategy import EMPTY_ROW, Strategy
from tests.markets import eventful, random_walks, wide

FREE = {"cost_bps": 5}
MARKET = tb.load(random_walks(420, 6), cash_rate=0)


def held_if(condition):
    return condition / condition.shape[1]


def trend(prices, window=40):
    return held_if(prices > prices.rolling(window).mean())


def run_of(weights, market=MARKET, **settings):
    """A backtest of a function from prices to weights."""
    rule = tb.vectorized(lambda market: weights(market.total_return()))
    return tb.backtest(rule, market, **FREE | settings)


def fitted_on_everything(prices):
    returns = prices.pct_change().fillna(0)
    slope = (returns * returns.shift(1)).sum() / (returns**2).sum()
    return tb.top(returns * slope, 2)


LEAKS = {
    "centred window": lambda p: held_if(p < p.rolling(21, center=True).mean()),
    "mean of all days": lambda p: held_if(p < p.mean()),
    "z-score of all days": lambda p: tb.top(-(p - p.mean()) / p.std(), 2),
    "tomorrow": lambda p: tb.top(p.pct_change().shift(-1), 2),
    "tomorrow, filled": lambda p: held_if(p.shift(-1).ffill() > p),
    "back-filled month ends": lambda p: tb.top(
        p.resample("ME").last().pct_change().reindex(p.index, method="bfill"), 2
    ),
    "month labelled by its start": lambda p: tb.top(p.resample("MS").last().pct_change(), 2),
    "model of all days": fitted_on_everything,
}
HONEST = {
    "moving average": trend,
    "month ends": lambda p: tb.top(p.resample("ME").last().pct_change(3), 2),
    "month starts, lagged": lambda p: tb.top(p.resample("MS").last().pct_change(3).shift(1), 2),
    "week ends": lambda p: tb.top(p.resample("W").last().pct_change(4), 2),
    "last day of each month": lambda p: trend(p).groupby(p.index.to_period("M")).tail(1),
    "expanding z-score": lambda p: tb.top((p - p.expanding(20).mean()) / p.expanding(20).std(), 2),
    "inverse volatility": lambda p: (x := 1 / p.pct_change().ewm(span=30).std()).div(
        x.sum(axis=1), axis=0
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_the_audit_names_the_date_and_symbol_of_a_look_ahead(leak):
    with pytest.raises(RuleError, match=r"looks ahead. Its weight for S00\d on 200\d-\d\d-\d\d is"):
        run_of(LEAKS[leak])


@pytest.mark.parametrize("rule", HONEST)
def test_the_audit_passes_an_honest_rule(rule):
    assert len(run_of(HONEST[rule]).fills)


def test_a_back_filled_gap_is_caught_though_it_is_one_day_of_one_symbol():
    prices = random_walks(420, 6)
    prices.iloc[333, 2] = np.nan
    market = tb.load(prices, cash_rate=0)

    def by_price(prices):
        return prices.div(prices.sum(axis=1), axis=0).fillna(0)

    assert len(run_of(lambda p: by_price(p.ffill()), market).fills)
    with pytest.raises(RuleError, match=f"looks ahead.* on {prices.index[333]:%Y-%m-%d}"):
        run_of(lambda p: by_price(p.bfill()), market)


def test_todays_nav_is_a_look_ahead_as_funds_post_it_late():
    market = tb.load(eventful(120, 4, gaps=False), cash_rate=0)

    @tb.vectorized
    def cheapest(market, lag):
        return tb.top(-(market.table() / market.table("nav")).shift(lag), 1)

    assert len(tb.backtest(cheapest, market, params={"lag": 1}).fills)
    with pytest.raises(RuleError, match="looks ahead"):
        tb.backtest(cheapest, market, params={"lag": 0})


def test_a_month_that_ends_on_a_weekend_trades_on_the_monday():
    # 2001-06-30 was a Saturday, and 2001-07-31 a Tuesday.
    days = run_of(HONEST["month ends"]).fills.date.dt.strftime("%F").unique().tolist()
    assert days[2:4] == ["2001-07-02", "2001-08-01"]


@pytest.mark.parametrize("rule", ["last day of each month", "month ends"])
def test_on_the_days_so_far_a_monthly_rule_decides_only_when_its_month_is_over(rule):
    sleeves = [tb.Sleeve(tb.vectorized(lambda market: HONEST[rule](market.total_return())))]

    def newest_decision(today):
        return str(
            MARKET.dates[
                Strategy(sleeves, MARKET.until(today), audit=False, so_far=True).own_rows[-1]
            ]
        )

    days = ["2001-06-28", "2001-06-29", "2001-07-02", "2001-07-03"]
    assert list(map(newest_decision, days)) == ["2001-05-31", *["2001-06-29"] * 3]


def test_month_end_picks_that_are_carried_from_day_to_day_are_the_same_on_the_days_so_far():
    @tb.vectorized
    def carried(market):
        gains = market.total_return().pct_change(5)
        ends = gains.groupby(gains.index.to_period("M")).tail(1)
        return tb.top(ends, 2).reindex(gains.index).ffill()

    whole = Strategy([tb.Sleeve(carried)], MARKET)
    for row in range(55, 70):
        so_far = Strategy(
            [tb.Sleeve(carried)], MARKET.until(MARKET.dates[row]), audit=False, so_far=True
        )
        assert so_far.decide(row).tolist() == whole.decide(row).tolist()


def shared_among_the_rising(prices):
    rising = trend(prices[["S000", "S001"]])
    return rising.div(rising.sum(axis=1), axis=0)


def test_rows_that_are_empty_by_a_division_by_zero_are_refused_with_both_ways_out():
    table = shared_among_the_rising(MARKET.total_return())
    inside = table.loc[table.first_valid_index() : table.last_valid_index()]
    empty = inside.index[inside.S000.isna()]
    with pytest.raises(RuleError, match=f"On {empty[0]:%F} the rule <lambda> left its row empty"):
        run_of(shared_among_the_rising)
    fill_day = MARKET.index[MARKET.index.get_loc(empty[0]) + 1]
    in_cash = run_of(lambda p: shared_among_the_rising(p).fillna(0))
    held_on = run_of(lambda p: shared_among_the_rising(p).dropna(how="all"))
    assert in_cash.weights.loc[fill_day].sum() == 0
    assert held_on.weights.loc[fill_day].sum() == pytest.approx(1)


def test_empty_rows_mean_no_decision_in_a_sparse_table_and_in_one_made_elsewhere():
    sparse = run_of(lambda p: trend(p)[p.index.day == 15].reindex(p.index))
    assert not any("empty row" in note for note in sparse.notes)
    run = tb.backtest(shared_among_the_rising(MARKET.total_return()), MARKET)
    assert any("empty row of weights kept the holdings" in note for note in run.notes)


def test_an_empty_row_does_not_stop_a_forward_book():
    rule = tb.vectorized(lambda market: shared_among_the_rising(market.total_return()))
    newest = shared_among_the_rising(MARKET.total_return()).dropna().iloc[-1]
    decision = Strategy([tb.Sleeve(rule)], MARKET, so_far=True).decide(len(MARKET.dates) - 1)
    assert decision[:2].tolist() == newest.tolist()
    expected = simulate(*prepare(rule, MARKET, {}, {}), audit=False, frozen=True)
    assert EMPTY_ROW in dict(expected.remarks).values()


def test_a_large_market_is_audited_within_a_few_times_its_size(monkeypatch):
    monkeypatch.setattr(tables, "AUDIT_CELLS", 0)
    market, lengths = tb.load(random_walks(3_000, 4), cash_rate=0), []

    def counted(market):
        lengths.append(len(market.dates))
        return trend(market.total_return())

    table = tables.table_of(counted, market, {})
    assert not tables.find_look_ahead(lambda cut: tables.table_of(counted, cut, {}), table, market)
    assert len(lengths) >= tables.MIN_CUTS
    assert sum(lengths[1:]) <= tables.AUDIT_MARKETS * lengths[0]
    assert max(lengths[1:]) > 0.95 * lengths[0]


STEPS = [
    lambda x, n: x.rolling(n).mean(),
    lambda x, n: x - x.ewm(span=n).mean(),
    lambda x, n: x.diff(n),
    lambda x, n: x.shift(n % 3),
    lambda x, n: x / x.rolling(n + 1).std(),
    lambda x, n: x - x.expanding(n).mean(),
    lambda x, n: x.sub(x.mean(axis=1), axis=0),
    lambda x, n: x + x.resample("W").last().reindex(x.index, method="ffill"),
]
PLANTED = [
    lambda x, n: x.shift(-1 - n % 3),
    lambda x, n: x - x.rolling(2 * n + 1, center=True, min_periods=1).mean(),
    lambda x, n: (x - x.mean()) / x.std(),
    lambda x, n: x.resample("ME").last().reindex(x.index, method="bfill"),
    lambda x, n: x.resample("MS").last().reindex(x.index, method="ffill"),
    lambda x, n: x[::-1].cumsum()[::-1],
]
SHORT_MARKET = MARKET.until(MARKET.dates[160])


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(2, 15)), max_size=3),
    st.tuples(st.sampled_from(PLANTED), st.integers(2, 15)),
)
def test_causal_pipelines_pass_and_each_is_caught_once_a_leak_is_planted(steps, leak):
    def pipeline(steps):
        def weights(prices):
            scores = prices.pct_change()
            for step, days in steps:
                scores = step(scores, days)
            return tb.top(scores, 2)

        return weights

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "MAX_CUTS", tables.MIN_CUTS)
        assert len(run_of(pipeline(steps), SHORT_MARKET, every="month").fills)
        with pytest.raises(RuleError, match="looks ahead"):
            run_of(pipeline([*steps, leak]), SHORT_MARKET, every="month")


@pytest.mark.parametrize("every", ["day", "month"])
def test_a_vectorized_rule_and_its_view_twin_give_the_same_nav(every):
    market = tb.load(eventful(300, 5, gaps=False), cash_rate=0.02)

    def twin(view):
        return tb.top(view.ret(60), 2)

    ours = run_of(lambda prices: tb.top(prices.pct_change(60), 2), market, every=every)
    theirs = tb.backtest(twin, market, every=every, **FREE)
    assert ours.nav.index[1] == market.index[61]
    assert_allclose(ours.nav, theirs.nav, rtol=1e-12)
    assert_allclose(ours.benchmark, theirs.benchmark, rtol=1e-12)


def test_with_no_schedule_the_benchmark_trades_on_the_tables_own_days():
    run = run_of(HONEST["week ends"])
    assert set(run.equal_weight.fills.date) == set(run.fills.date)
    assert run.fills.date.dt.day_name().mode()[0] == "Monday"


def test_an_early_start_waits_in_cash_and_says_so():
    run = run_of(trend, start=MARKET.dates[5])
    assert run.fills.date.min() == MARKET.index[40]
    assert any("more history than there was" in note for note in run.notes)


@tb.vectorized
def shifted(market, window, lag):
    return tb.top(market.total_return().pct_change(window).shift(lag), 2)


def test_a_sweep_audits_every_value_and_a_walk_forward_trades_the_chosen_tables():
    grid = {"window": [5, 20, 60], "lag": [0, 1]}
    with pytest.raises(RuleError, match=r"With window=60, lag=-1: .* looks ahead"):
        tb.sweep(shifted, MARKET, grid | {"lag": [0, 1, -1]})

    def twin(view, window, lag):
        return tb.top(view.ret(window + lag, lag), 2)

    walks = [
        tb.walk_forward(rule, MARKET, grid, train=100, test=60, every="week", **FREE)
        for rule in (shifted, twin)
    ]
    assert walks[0].choices.variant.nunique() > 1
    assert_allclose(walks[0].nav, walks[1].nav, rtol=1e-12)


def test_the_variant_that_is_judged_is_audited():
    @tb.vectorized
    def sly(market, window, top):
        lag = -6 if (window, top) == (5, 2) else 0
        return tb.top(market.total_return().pct_change(window).shift(lag), top)

    runs = tb.sweep(sly, MARKET, {"window": [5, 20], "top": [1, 2]}, **FREE)
    with pytest.raises(RuleError, match=r"With window=5, top=2: .* looks ahead"):
        tb.judge(runs)


def test_the_audit_can_be_turned_off_but_then_nothing_beats():
    rule = tb.vectorized(audit=False)(lambda market: shifted(market, 1, -2))
    assert tb.judge(tb.backtest(rule, MARKET, **FREE)).label == "unchecked"


def test_mistakes_in_a_vectorized_rule_are_named():
    with pytest.raises(RuleError, match="returned a ndarray, where a vectorized rule returns"):
        run_of(lambda prices: trend(prices).to_numpy())
    with pytest.raises(RuleError, match=r"failed: KeyError: 'SPY' \(in <lambda>, line"):
        run_of(lambda prices: prices["SPY"])
    with pytest.raises(RuleError, match="cannot be called with a market"):
        tb.backtest(shifted, MARKET)
    with pytest.raises(RuleError, match=r"Put @tb\.vectorized above"):
        tb.backtest(lambda view: view.history(1, frame=True), MARKET)
    with pytest.raises(RuleError, match="total 6, above 1"):
        run_of(lambda prices: prices > 0)


def test_one_symbols_weights_may_be_a_series_and_sleeves_may_mix_both_kinds_of_rule():
    market = tb.load(wide(A=[10, 10, 20, 20], B=[10, 10, 10, 5]), cash_rate=0)
    all_in = tb.vectorized(lambda market: market.table()["A"] > 0)
    sleeves = [
        tb.Sleeve(all_in, 0.5, symbols=["A"]),
        tb.Sleeve("equal_weight", 0.25, symbols=["B"]),
    ]
    run = tb.backtest(sleeves, market, cost_bps=0, seed=100)
    assert run.nav.tolist() == [100, 100, 150, 137.5]


def test_top_takes_a_table_row_by_row():
    scores = pd.DataFrame([[3, 1, 2], [np.nan] * 3, [1, 1, np.nan], [5, 2, 2]], columns=list("ABC"))
    weights = [[0.5, 0, 0.5], [0, 0, 0], [0.5, 0.5, 0], [0.5, 0.25, 0.25]]
    assert tb.top(scores, 2).equals(pd.DataFrame(weights, columns=list("ABC")))


def test_only_the_scores_that_a_vectorized_rule_reads_count_as_read():
    prices = random_walks(120, 3)
    market = tb.load(prices, scores={"mine": prices, "unread": -prices})
    rules = {
        lambda market: tb.top(market.table(), 1): set(),
        lambda market: tb.top(market.table("mine"), 1): {"mine"},
        lambda market: tb.top(market.table("mine:new"), 1): {"mine", "mine:new"},
        lambda market: tb.top(deepcopy(market).table("mine"), 1): set(market.scores),
        lambda market: tb.top(
            pd.DataFrame(market.scores["mine"], market.index, prices.columns), 1
        ): {"mine"},
    }
    for rule, read in rules.items():
        assert tb.backtest(tb.vectorized(rule), market).scores_read == read


def test_a_row_that_is_there_only_with_later_days_is_a_look_ahead():
    def on_days_before_a_rise(prices):
        return held_if(prices > 0)[prices.S000.shift(-1) > prices.S000]

    with pytest.raises(RuleError, match=r"is 0.1667, but none once the days after"):
        run_of(on_days_before_a_rise)


def test_the_audit_cuts_where_weights_change_and_where_a_holding_has_no_price():
    prices = random_walks(3_000, 4)
    prices.iloc[[1_234, 2_345], 1] = prices.iloc[777, 3] = np.nan
    market, lengths = tb.load(prices, cash_rate=0), []
    changes = np.arange(100, 3_000, 100)

    def every_hundred_days(market):
        lengths.append(len(market.dates))
        turn = np.arange(len(market.dates)) // 100
        held = {"S000": (turn % 2) * 0.5, "S001": (turn > 0) * 0.5}
        return pd.DataFrame(held, market.index)

    tb.backtest(tb.vectorized(every_hundred_days), market)
    assert {length - 1 for length in lengths[1:]} == {*changes, 1_234, 2_345}


def test_a_small_market_gets_the_most_cuts_evenly_spread_and_none_on_its_last_day():
    lengths = []

    def restless(market):
        lengths.append(len(market.dates))
        return pd.DataFrame({"S000": np.arange(1, len(market.dates) + 1) / 1_000}, market.index)

    tb.backtest(tb.vectorized(restless), MARKET)
    days, cuts = len(MARKET.dates), np.array(lengths[1:])
    assert tables.MAX_CUTS <= len(cuts) <= tables.MAX_CUTS + tables.MIN_CUTS // 2
    assert (cuts[0], cuts[-1]) == (1, days - 1)
    assert np.diff(cuts).max() <= 1 + days // tables.MAX_CUTS


def test_a_rule_that_never_holds_anything_has_no_day_to_audit():
    with pytest.raises(RuleError, match="made no decision"):
        run_of(lambda prices: held_if(prices < 0))


def audited_rows(weights_on, market):
    """The last row of each shortened market on which a rule is called."""
    rows = []

    def rule(market):
        rows.append(len(market.dates) - 1)
        return pd.DataFrame({"S000": weights_on(np.arange(len(market.dates)))}, market.index)

    tb.backtest(tb.vectorized(rule), market)
    return rows[1:]


def test_with_no_time_to_spare_the_audit_keeps_its_early_cuts_and_its_last(monkeypatch):
    monkeypatch.setattr(tables, "AUDIT_CELLS", 0)
    monkeypatch.setattr(tables, "AUDIT_MARKETS", 0)
    rows = audited_rows(lambda day: (day + 1) / 2_000, tb.load(random_walks(1_001, 2)))
    # By hand: the first four changes, the last, and 1,000 x (k / 7) ** 5.125 for k under 7.
    assert rows == [0, 1, 2, 3, 13, 56, 178, 453, 999]


def test_a_wider_market_gets_fewer_cuts(monkeypatch):
    monkeypatch.setattr(tables, "AUDIT_CELLS", 20_000)
    narrow, wider = (
        audited_rows(lambda day: (day + 1) / 1_000, tb.load(random_walks(400, width)))
        for width in (2, 10)
    )
    assert len(narrow) >= tables.MAX_CUTS > len(wider)
    assert sum(wider) <= tables.AUDIT_CELLS / 10


def test_a_table_that_seldom_changes_is_also_cut_between_its_changes():
    def changing(times):
        return audited_rows(lambda day: (np.minimum(day // 20, times - 1) + 1) / 100, MARKET)

    assert changing(tables.MIN_CUTS) == list(range(0, 20 * tables.MIN_CUTS, 20))
    assert len(changing(tables.MIN_CUTS - 1)) >= tables.MAX_CUTS


def test_of_many_gaps_the_audit_cuts_at_the_first_and_at_one_a_third_of_the_way_on():
    prices, gaps = random_walks(420, 2), np.arange(15, 135, 10)
    prices.iloc[gaps, 0] = np.nan
    rows = audited_rows(lambda day: (day // 20 + 1) / 100, tb.load(prices))
    assert [row for row in rows if row in gaps] == [gaps[0], gaps[5]]


def test_a_rule_that_needs_tomorrow_only_to_keep_todays_row_looks_ahead():
    with pytest.raises(RuleError, match="but none once the days after"):
        run_of(lambda prices: trend(prices)[prices.S000.shift(-1).notna()])


def with_weights_on(rows, **settings):
    table = pd.DataFrame({"S000": 0.5}, MARKET.index[list(rows)])
    return run_of(lambda prices: table.reindex(prices.index), **settings)


@pytest.mark.parametrize("rows", [range(250), [*range(60), *range(380, 420)], range(3), range(418)])
def test_empty_rows_after_a_run_of_filled_ones_are_refused_however_many_and_at_the_end_too(rows):
    first_empty = min({*range(420)} - {*rows})
    with pytest.raises(RuleError, match=f"On {MARKET.dates[first_empty]} .* left its row empty"):
        with_weights_on(rows)


def test_empty_rows_pass_in_a_sparse_table_and_where_the_run_cannot_trade_them():
    assert with_weights_on([0, 1, 5, 6]).fills.date.nunique() == 4
    assert with_weights_on(range(419)).fills.date.max() == MARKET.index[-1]
    later = [*range(50), *range(60, 420)]
    assert with_weights_on(later, start=MARKET.dates[61]).nav.index[0] == MARKET.index[60]
    with pytest.raises(RuleError, match="left its row empty"):
        with_weights_on(later, start=MARKET.dates[60])


def test_a_sweep_refuses_empty_rows_in_a_variant_that_it_does_not_audit():
    @tb.vectorized
    def rule(market, a, b):
        table = shared_among_the_rising(market.total_return())
        return table if (a, b) == (0, 1) else table.fillna(0)

    with pytest.raises(RuleError, match=r"With a=0, b=1: .* left its row empty"):
        tb.sweep(rule, MARKET, {"a": [0, 1], "b": [0, 1]})


def test_only_a_market_of_one_symbol_takes_a_series_and_it_takes_a_table_too():
    alone = MARKET.select(["S000"])
    assert run_of(trend, alone).nav.equals(run_of(lambda p: trend(p).S000, alone).nav)
    with pytest.raises(RuleError, match="returned a Series"):
        run_of(lambda prices: trend(prices).S000)


def test_on_a_files_own_dates_a_row_from_the_day_after_its_last_is_not_yet_known():
    market = tb.load(wide(A=[10] * 3), calendar="data")
    days = [market.index[0], market.index[-1] + pd.Timedelta(days=1)]
    assert tables.WeightsTable(pd.DataFrame({"A": [0.5, 1]}, days), market).rows.tolist() == [0]


def test_a_reused_tickers_weight_goes_to_the_company_that_had_it_and_the_other_gets_none():
    prices = wide(**{"A": [None, None, 10, 10], "A~2021-03-02": [5, 5, None, None]})
    market = tb.load(prices, cash_rate=0)
    table = tables.WeightsTable(pd.DataFrame({"A": 0.5}, market.index), market)
    weights = pd.DataFrame(table.weights, columns=market.symbols)
    assert weights["A"].tolist() == [0, 0, 0.5, 0.5]
    assert weights["A~2021-03-02"].tolist() == [0.5, 0.5, 0, 0]
