from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tarebook as tb
from tarebook.book.settings import Settings
from tarebook.harness.signals.measure import DECAY_MONTHS, REPEATS, measure_signals
from tarebook.sleeves.signals import signal
from tarebook.verdict.verdict import LEVEL
from tests.markets import random_walks, trading_days

NAMES = ["momentum_6_1", "sharpe_momentum", "monthly_reversal", "low_skew"]


@pytest.fixture(scope="module")
def prices():
    """Each symbol keeps its own drift, so momentum is real and reversal loses."""
    return random_walks(900, 20) * np.exp(np.outer(range(900), np.linspace(-0.004, 0.004, 20)))


@pytest.fixture(scope="module")
def study(prices):
    names = [*NAMES, "illiquidity", "wide_spread"]
    return measure_signals(tb.load(prices), names, cost_bps=10, workers=1, vouch="Planted.")


def test_a_planted_signal_is_found_and_its_twin_is_the_same_bet(study):
    table = study.table
    assert study.verdict.name in NAMES[:2] and study.verdict.title == study.verdict.name
    assert (table.p_value <= LEVEL).tolist() == [True, True, False, False]
    assert table.ic.momentum_6_1 > 5 * table.ic_error.momentum_6_1
    assert table.ic.monthly_reversal < 0
    assert table.turnover.monthly_reversal > 2 * table.turnover.momentum_6_1
    assert sorted(study.groups) == [["low_skew"], NAMES[:2], ["monthly_reversal"]]
    assert str(study).split("\n\n")[1].splitlines()[1].startswith(study.verdict.name)
    assert f"{table.ic.low_skew:+.3f}" in study._repr_html_() and "repeats" not in table


def test_a_signal_that_cannot_be_measured_says_why(study, prices):
    assert "- illiquidity needs volume, which the data lacks." in str(study)
    assert "needs high and low" in study.skipped["wide_spread"]
    with pytest.raises(tb.TarebookError, match="same_month needs a longer"):
        measure_signals(tb.load(prices[:700]), "same_month")
    with pytest.raises(tb.TarebookError, match="3 symbols"):
        measure_signals(tb.load(prices.iloc[:, :2]))
    with pytest.raises(tb.TarebookError, match="step is 0"):
        measure_signals(tb.load(prices), step=0)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (None, {"quantiles": 1}, "quantiles is 1"),
        (None, {"neutral": "industry"}, 'can be "sector"'),
        (None, {"neutral": "sector"}, "needs sectors"),
        ({"mine": 5}, {}, "mine must be"),
        ({"mine": lambda view: {"S00": 1}}, {}, "scores S00, which the market does not have"),
        ({"mine": tb.vectorized(lambda market: market.table())}, {}, "function of the view"),
        (
            {"mine": lambda view: view.history(1)},
            {},
            "signal mine; it must give one score a symbol",
        ),
        (random_walks(9, 2).add_prefix("X"), {}, "XS000, XS001, and none of the market"),
    ],
)
def test_a_mistake_with_ones_own_signal_is_named(prices, names, options, message):
    with pytest.raises(tb.TarebookError, match=message):
        measure_signals(tb.load(prices), names, **options)


@pytest.mark.parametrize("month", DECAY_MONTHS[:3])
def test_the_ic_is_against_returns_that_start_at_the_next_close(study, prices, month):
    close, expected = prices.to_numpy(), []
    for day in range(126, len(close) - 1 - 21 * month, 5):
        end = day + 1 + 21 * month
        ahead = close[end] / close[end - 21]
        expected.append(stats.spearmanr(close[day - 21] / close[day - 126], ahead)[0])
    assert study.ic(month).momentum_6_1.dropna().tolist() == pytest.approx(expected)
    assert study.decay[month].momentum_6_1 == pytest.approx(np.mean(expected))


def test_splits_and_dividends_count_in_the_returns_ahead(study, prices):
    long = prices.stack().rename("close").rename_axis(["date", "symbol"]).reset_index()
    own, day = long.symbol == "S019", prices.index[400]
    long["split"] = np.where(own & (long.date == day), 4.0, 1.0)
    long.loc[own & (long.date >= day), "close"] /= 4
    split = measure_signals(tb.load(long, prices="as_traded"), NAMES[0], workers=1)
    assert split.table.ic.iloc[0] == pytest.approx(study.table.ic.iloc[0])


def test_the_net_lead_is_the_backtests(study, prices):
    start = study.runs.returns.index[0]
    run = tb.backtest(
        signal, tb.load(prices), params={"name": "low_skew"}, cost_bps=10, start=start
    )
    lead = (run.returns - run.benchmark_returns).mean() * 252
    assert study.table.active_return.low_skew == pytest.approx(lead)
    assert study.table.turnover.low_skew == pytest.approx(run.summary.strategy.turnover)


def test_the_error_allows_for_overlap():
    """A score that never changes has daily ICs that overlap by 21 days."""
    days = 6_000
    steps = np.random.default_rng(0).normal(size=(days, 10)) * 0.001 * 1.3 ** np.arange(10)
    market = tb.load(pd.DataFrame(np.exp(steps.cumsum(axis=0)), trading_days(days)).add_prefix("S"))
    study = measure_signals(market, "low_volatility", step=1, workers=1)
    ic = study.ic().low_volatility.dropna()
    assert study.table.ic_error.iloc[0] == pytest.approx(stats.sem(ic[::21]), rel=0.25)


def test_a_holdout_hides_later_days_from_the_ic_too(workspace, prices):
    hidden = prices.index[600]
    study = measure_signals(tb.load(prices), NAMES[0], holdout=hidden, workers=1)
    assert study.ic().dropna().index[-1] < prices.index[600 - 22]
    assert any("holdout" in note for note in study.notes)


def test_unfilled_orders_are_noted(prices):
    market = tb.load(prices)
    thin = replace(market, fields={**market.fields, "volume": np.full(prices.shape, 500.0)})
    assert "left unfilled" in measure_signals(thin, NAMES[0], workers=1).notes[-1]


def test_the_family_is_judged_against_an_index(study, prices):
    verdict = study.against(tb.load(prices, symbols=["S010"]))
    lead = study.runs.returns[f"name={verdict.name}"] - prices.S010.pct_change()
    assert (verdict.against, verdict.active_return) == ("S010", pytest.approx(252 * lead.mean()))
    assert any(note.startswith("S010: There is no dividend") for note in verdict.notes)
    with pytest.raises(tb.TarebookError, match="one symbol"):
        study.against(tb.load(prices))


def test_signals_that_share_a_name_are_refused_and_none_is_dropped(prices):
    for twins in ([lambda view: view.ret(5), lambda view: view.ret(9)], [prices, -prices]):
        with pytest.raises(tb.TarebookError, match="Two signals are called"):
            measure_signals(tb.load(prices), twins)


def test_a_watched_symbol_is_in_none_of_a_signals_figures(prices):
    costs = {"S000": 300, "S005": 40, "default": 5}
    watching, without = (
        measure_signals(tb.load(table), {"dips": dips}, cost_bps=costs, workers=1, watch=watch)
        for table, watch in ((prices, ["S000", "S019"]), (prices.iloc[:, 1:19], []))
    )
    pd.testing.assert_frame_equal(watching.table, without.table, check_frame_type=False)


def test_the_spread_of_a_signal_of_ones_and_zeros_is_the_ones_less_the_zeros(prices):
    study = measure_signals(tb.load(prices), {"up": lambda view: view.ret(21) > 0}, workers=1)
    scores = study.scores["up"]
    ahead = (prices.shift(-22) / prices.shift(-1) - 1).loc[scores.index]
    ones, zeros = (ahead.where(scores == value).mean(axis=1) for value in (1, 0))
    assert study.table.spread.up == pytest.approx(12 * (ones - zeros).mean())


def dips(view):
    return -view.ret(20)


def test_ones_own_signal_is_measured_as_a_published_one_and_says_which_it_repeats(prices):
    def by_symbol(view):
        return dict(zip(view.symbols[::-1], -view.ret(21)[::-1], strict=True))

    def dice(view):
        return np.random.default_rng(view.today.toordinal()).random(len(view.symbols))

    signals = {"monthly_reversal": "monthly_reversal", "mine": by_symbol, "dice": dice}
    signals["table"] = -prices.pct_change(21).rename(columns=str.lower)
    study = measure_signals(tb.load(prices), signals, workers=1)
    table = study.table.drop(columns="repeats")
    for twin in ("mine", "table"):
        assert table.loc[twin].tolist() == pytest.approx(table.loc["monthly_reversal"].tolist())
    assert study.table.repeats.mine.startswith("monthly_reversal")
    assert study.table.repeats.dice == study.table.repeats.monthly_reversal == ""
    assert study.likeness.mine.monthly_reversal == pytest.approx(1)
    assert study.likeness.dice.abs().max() < REPEATS / 4


def test_a_table_of_scores_stops_scoring_when_its_rows_stop(prices):
    table = prices.pct_change(21)[21:400:20]
    scores = measure_signals(tb.load(prices), table, step=1, workers=1).scores["scores"]
    assert scores.loc[prices.index[390]].tolist() == table.iloc[-1].tolist()
    assert scores[prices.index[410] :].isna().all(axis=None)


def test_each_signal_and_its_neutral_form_is_a_trial(workspace, prices):
    market = tb.load(prices[:300], sectors={name: name[-1] for name in prices})
    assert measure_signals(market, [dips, "low_skew"], workers=1).verdict.trials == 2
    assert measure_signals(market, dips, workers=1, neutral="sector").verdict.trials == 3


def test_quantile_returns_and_the_spread_after_costs_by_hand():
    """Four names grow at their own steady rates, and the scores swap ends every 20 days."""
    rates = np.array([0, 0.001, 0.002, 0.005])
    prices = pd.DataFrame((1 + rates) ** np.arange(303)[:, None], trading_days(303), list("ABCD"))
    month = (1 + rates) ** 21 - 1
    swapping = pd.DataFrame(np.outer((-1) ** (np.arange(303) // 20), rates), *prices.axes)
    signals = {"steady": lambda view: rates, "swapping": swapping}
    options = {"quantiles": 2, "cost_bps": 10, "borrow_rate": 0.03, "workers": 1}
    study = measure_signals(tb.load(prices), signals, **options)
    spread = 12 * (month[2:].mean() - month[:2].mean())
    assert study.quantile_returns.loc["steady"].tolist() == pytest.approx([-spread / 2, spread / 2])
    # Each side sells all that it holds and buys as much, 12.6 times a year, at 10 bps.
    # The short side also pays the fee for its shares.
    costs = study.table.spread - study.table.net_spread
    assert costs.tolist() == pytest.approx([0.03, 0.03 + 2 * 2 * 12.6 * 0.001])
    assert study.runs.run("name=steady").weights.iloc[1].round(2).tolist() == [0, 0, 0.5, 0.5]


def test_a_bet_on_a_sector_has_nothing_left_when_neutral():
    prices = random_walks(600, 20) * np.exp(np.outer(range(600), [0.01] * 10 + [0] * 10))
    market = tb.load(prices, sectors=dict.fromkeys(prices.columns[:10], "rising"))
    plain, neutral = (
        measure_signals(market, "momentum_6_1", neutral=form, workers=1)
        for form in (None, "sector")
    )
    assert plain.table.ic.iloc[0] > 0.5 and abs(neutral.table.ic.iloc[0]) < 0.1
    assert abs(neutral.table.spread.iloc[0]) < plain.table.spread.iloc[0] / 10
    held = neutral.runs.run("name=momentum_6_1").positions.iloc[-1] > 0
    assert (held[:10].sum(), held[10:].sum()) == (2, 2)


@pytest.mark.peers
@pytest.mark.shared_data
@pytest.mark.parametrize("neutral", [None, "sector"])
def test_it_agrees_with_alphalens_on_real_prices(shared_data, neutral):
    from alphalens import performance, utils

    sectors = pd.read_csv(shared_data / "stocks/sectors.csv").set_index("symbol").sector
    market = tb.load(shared_data / "stocks/large_cap.parquet", start="2022", end="2022-06")
    market = tb.load(market.select(sorted({*market.symbols} - {"SPY"})), sectors=sectors.to_dict())
    study = measure_signals(market, dips, step=1, neutral=neutral, cost_bps=10, workers=1)
    # alphalens trades at the close that made the score, so it is given the next day's prices.
    prices, scores = market.total_return().shift(-1)[:-1], study.scores["dips"]
    theirs = utils.get_clean_factor_and_forward_returns(
        scores.stack().dropna(), prices, dict(market.sectors), periods=(21,), filter_zscore=None
    )
    adjusted = {"group_adjust": bool(neutral)}
    ic = performance.factor_information_coefficient(theirs, **adjusted).iloc[:, 0].dropna()
    assert study.ic().dips.dropna().tolist() == pytest.approx(ic.tolist(), abs=1e-9)
    means = performance.mean_return_by_quantile(theirs, **adjusted)[0].iloc[:, 0]
    assert study.quantile_returns.iloc[0].tolist() == pytest.approx((12 * means).tolist(), abs=1e-9)
    if not neutral:
        changed = (performance.quantile_turnover(theirs.factor_quantile, q, 21) for q in (1, 5))
        cost = sum(x.mean() for x in changed) * 2 * 12 * 0.001
        trading = (study.table.spread - study.table.net_spread).dips - Settings().borrow_rate
        assert trading == pytest.approx(cost, rel=0.03)


def test_ones_own_table_of_scores_is_unchecked_and_a_function_of_the_view_is_not(prices):
    market = tb.load(prices[:300], sectors={name: name[-1] for name in prices})

    def causes(signal, **options):
        return measure_signals(market, signal, workers=1, **options).verdict.causes

    table = prices.pct_change(21)
    assert not causes(dips) and not causes(["low_skew", dips], neutral="sector")
    assert causes(table) and causes(lambda view: table.loc[view.today], neutral="sector")
