"""Each way to look good without skill, through real backtests, and the skill that must survive."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import TarebookError
from tarebook.harness.trials import RECORDED
from tarebook.market.actions import Actions
from tarebook.market.market import Finding
from tarebook.sleeves.signals import SIGNALS
from tarebook.verdict import hindsight
from tarebook.verdict.alpha import alpha_beta, regress
from tarebook.verdict.verdict import ADJUSTED_LEVELS, LEVEL
from tarebook.verdict.weigh import MAX_INFORMATION_RATIO
from tests.markets import trading_days
from tests.verdict.worlds import benchmark_of, judge, leads

DAYS = 2_000
WEIGHTS, TILTS = "hindsight: average weights", "hindsight: tilts"


def priced(returns, *, fair=True, cash_rate=0.02, **options):
    """A market with these daily returns. A `fair` list of names was drawn before the start."""
    prices = pd.DataFrame(50 * np.cumprod(1 + returns, axis=0), trading_days(len(returns), "2005"))
    market = tb.load(prices.add_prefix("S"), cash_rate=cash_rate, prices="total_return", **options)
    return replace(market, as_of=market.dates[0]) if fair else market


def noise(names, seed=0, days=DAYS):
    rng = np.random.default_rng(seed)
    return rng.normal(4e-4, 0.008, (days, 1)) + rng.normal(0, 0.01, (days, names))


def trending(names=12):
    """Each name has a drift of its own for a quarter, so a month's winners go on winning."""
    drifts = np.random.default_rng(5).normal(0, 0.0016, (DAYS // 63 + 1, names))
    return noise(names) + drifts.repeat(63, axis=0)[:DAYS]


def winners(view, top=3):
    returns = view.ret(21)
    return None if np.isnan(returns).all() else tb.top(returns, top)


def hold(view, symbol):
    return {symbol: 1.0}


def run_of(rule, market, **options):
    return tb.backtest(rule, market, **{"cost_bps": 3.5} | options)


def failed(verdict):
    return list(verdict.tares.index[~verdict.tares.passed])


@pytest.fixture(scope="module")
def skilled():
    return run_of(winners, priced(trending()), every="week")


def test_alpha_and_beta_are_those_of_a_regression_on_two_days_either_side():
    from statsmodels.api import OLS, add_constant

    excess, cash = benchmark_of(3_000), np.linspace(0, 2e-4, 3_000)
    own = 0.5 * excess + 0.2 * excess.shift(2, fill_value=0) + leads([3], 3_000)[:, 0]
    shifted = pd.concat([excess.shift(lag, fill_value=0) for lag in range(-2, 3)], axis=1)
    fit = OLS(own.to_numpy(), add_constant(shifted.to_numpy())).fit(cov_type="HC1")
    arrays = own.to_numpy() + cash, excess.to_numpy() + cash, cash
    alpha, beta, ratio = alpha_beta(*arrays, 252)
    assert (alpha, beta) == pytest.approx((252 * fit.params[0], fit.params[1:].sum()), rel=0.01)
    assert ratio * (3_000 / 252) ** 0.5 == pytest.approx(fit.tvalues[0], rel=0.01)
    series = regress(arrays[0][:, None], *arrays[1:])[0]
    assert series.std() / 3_000**0.5 == pytest.approx(fit.bse[0], rel=1e-3)


def test_skill_passes_every_tare_on_any_list(skilled):
    verdict = tb.judge(skilled)
    assert (verdict.label, verdict.causes) == ("beats", ()) and "freeze" in verdict.next_step
    assert verdict.information_ratio < MAX_INFORMATION_RATIO
    assert verdict.tares.note[TILTS] == "not tested"
    survivors = tb.judge(run_of(winners, priced(trending(), fair=False), every="week"))
    assert survivors.label == "beats" and survivors.tares.p_value[TILTS] <= LEVEL


def test_the_first_tares_are_interest_and_costs():
    def half(view):
        return {"S0": 0.5}

    market = priced(noise(2), cash_rate=0.04)
    charged, free = (run_of(half, market, every="day", cost_bps=bps) for bps in (50, 0))
    lead = tb.judge(charged).tares.lead
    assert lead["cash"] - lead["names"] == pytest.approx(np.log(1.04) / 2, rel=0.01)
    assert lead["cash"] == pytest.approx(tb.judge(free).active_return, abs=1e-4)
    assert lead["costs"] == pytest.approx(
        (charged.returns - charged.benchmark_returns).mean() * 252
    )
    # Twenty calendar days, with their weekends, and one from before the run.
    dates = ["1999-01-04", *pd.date_range("2006-03-01", periods=20).strftime("%Y-%m-%d")]
    billed = tb.judge(charged, fees=pd.Series(0.01, dates)).tares.lead
    assert (lead - billed)[["cash", "costs"]].tolist() == pytest.approx([0, 0.2 * 252 / (DAYS - 1)])


@pytest.mark.parametrize("fee", [-0.0005, 1, 20])
def test_a_fee_with_a_minus_sign_or_in_dollars_is_refused(skilled, fee):
    with pytest.raises(TarebookError, match=f"fees has {fee} on 2006-03-01.*share of NAV"):
        tb.judge(skilled, fees=pd.Series({"2006-02-01": 0, "2006-03-01": fee}))


def with_volume(market, shares=1e9):
    volume = np.broadcast_to(shares, market.close.shape) * 1.0
    return replace(market, fields={**market.fields, "volume": volume})


def test_a_lead_that_needs_the_lowest_cost_does_not_beat_if_volume_is_unknown(skilled):
    def losers(view):
        return tb.top(-view.ret(1), 3)

    moves = np.random.default_rng(0).normal(0, 0.02, (DAYS, 12))
    market = priced(moves - 0.06 * np.roll(moves, 2, axis=0))
    verdict = judge(tb.backtest(losers, market, every="day"))
    assert (verdict.label, failed(verdict)) == ("no evidence", ["costs"])
    assert "cost_bps" in verdict.next_step
    assert judge(run_of(losers, market, every="day")).label == "beats"
    for shares, label in ((1e9, "beats"), (np.nan, "no evidence")):
        assert judge(tb.backtest(losers, with_volume(market, shares), every="day")).label == label
    assert tb.judge(tb.backtest(winners, skilled.market, every="week")).label == "beats"


def test_a_lead_on_closes_in_cents_does_not_beat_until_their_dividends_are_settled(skilled):
    def judged(table, **declared):
        return tb.judge(run_of(winners, tb.load(table, as_of="2004", **declared), every="week"))

    adjusted = skilled.market.table()
    verdict = judged(adjusted.round(2))
    assert (verdict.label, failed(verdict)) == ("no evidence", ["names"])
    assert "total_return" in verdict.next_step
    assert judged(adjusted.round(2), prices="total_return").label == "beats"
    assert judged(adjusted).label == "beats"
    # A split leaves the closes before it in parts of a cent, and a dividend those before it.
    for days_in_cents, label in ((300, "no evidence"), (200, "beats")):
        table = pd.concat([adjusted[:-days_in_cents], adjusted[-days_in_cents:].round(2)])
        assert judged(table).label == label


def test_more_beta_in_a_rising_market_is_no_skill():
    benchmark = benchmark_of(DAYS) + 0.001
    verdict = judge(1.5 * benchmark + leads([0.5], DAYS)[:, 0] / 4, benchmark)
    assert verdict.active_interval[0] > 0 and verdict.beta == pytest.approx(1.5)
    assert verdict.label == "no evidence"


def test_alpha_at_a_low_beta_beats_only_where_the_cash_rate_is_known():
    benchmark, cash = benchmark_of(DAYS) + 0.001, 1.03 ** (1 / 252) - 1
    returns = cash + 0.3 * (benchmark - cash) + leads([4], DAYS)[:, 0]
    prices = (1 + benchmark).cumprod().rename("A")
    verdict = judge(returns, benchmark, market=tb.load(prices, cash_rate=0.03))
    assert (verdict.label, verdict.beta) == ("beats", pytest.approx(0.3))
    assert verdict.active_return < 0 and "it earned less" in verdict.paragraph
    for market in (None, tb.load(prices, cash_rate=0)):
        unrated = judge(returns, benchmark, market=market)
        assert unrated.label == "no evidence" and "beta is taken as 1" in unrated.paragraph
        assert unrated.tares.lead["market exposure"] == pytest.approx(unrated.active_return)


def test_beta_is_taken_as_one_on_just_the_days_with_no_rate():
    benchmark = benchmark_of(DAYS) + 0.001
    market = tb.load((1 + benchmark).cumprod().rename("A")[:1_500], cash_rate=1e-9)
    verdict = judge(0.3 * benchmark + leads([4], DAYS)[:, 0], benchmark, market=market)
    forgone = 0.7 * benchmark[1_500:].sum() / DAYS * 252
    assert verdict.tares.lead["market exposure"] == pytest.approx(verdict.alpha - forgone)


@pytest.mark.parametrize("drift", [4e-4, -1e-3])
def test_a_bill_fund_is_no_skill_when_cash_earns_nothing(drift):
    returns = noise(2) - 4e-4 + drift
    returns[:, 0] = np.random.default_rng(1).normal(1e-4, 1e-4, DAYS)
    run = run_of(hold, priced(returns, cash_rate=0), params={"symbol": "S0"})
    assert tb.judge(run).information_ratio > 9
    assert (judge(run).label == "beats") == (drift < 0) and tb.judge(run).label == "no evidence"


def test_stale_prices_are_no_skill():
    market = np.random.default_rng(0).normal(0.002, 0.01, DAYS)
    stale = (market + np.roll(market, 1)) / 2 + np.random.default_rng(1).normal(0, 0.001, DAYS)
    slope, intercept = np.polyfit(market, stale, 1)
    assert slope < 0.6 and intercept * 252 > 0.2
    alpha, beta, _ = alpha_beta(stale, market, 0.0, 252)
    assert (alpha, beta) == pytest.approx((0, 1), abs=0.02)


def test_against_cash_there_is_no_beta():
    run = run_of(winners, priced(trending()), benchmark="cash")
    verdict = tb.judge(run)
    assert np.isnan(verdict.beta) and verdict.alpha == pytest.approx(verdict.active_return)
    assert "for cash. Its alpha" in verdict.paragraph


def test_always_holding_the_winner_is_hindsight_unless_vouched_for():
    returns = noise(6)
    returns[:, 0] += 0.0016
    returns[:900, 0] = np.nan
    prices = pd.DataFrame(np.nancumprod(1 + returns, axis=0), trading_days(DAYS)).add_prefix("S")
    market = tb.load(prices.mask(np.isnan(returns)), cash_rate=0.02)

    def favourite(view):
        return {"S0" if view.close()[0] > 0 else "S1": 1.0}

    returns[:900, 0] = 0
    run = run_of(hold, priced(returns), params={"symbol": "S0"}, start="2009")
    verdict = tb.judge(run)
    assert (verdict.label, failed(verdict)) == ("no evidence", [WEIGHTS])
    assert abs(verdict.tares.lead[WEIGHTS]) < verdict.alpha / 20 and "vouch" in verdict.next_step
    vouched = tb.judge(run, vouch="Bought on a tip in 2004.")
    assert vouched.label == "beats" and '"Bought on a tip in 2004."' in vouched.paragraph
    assert "all in what it always holds" in vouched.paragraph
    assert tb.judge(run, vouch=" ").label == "no evidence"
    late = tb.judge(run_of(favourite, market))
    assert late.tares.lead[WEIGHTS] < late.alpha / 3


def test_the_best_of_many_cannot_pass_a_hindsight_test_by_luck():
    def favourite_and_dice(view, seed):
        dice = np.random.default_rng([seed, view.today.toordinal()])
        return {"S0": 0.5, f"S{dice.integers(1, 12)}": 0.5}

    returns = noise(12, days=1_000)
    returns[:, 0] += 0.0016
    runs = tb.sweep(favourite_and_dice, priced(returns), {"seed": range(80)}, cost_bps=0, workers=1)
    verdict = tb.judge(runs)
    alone = tb.judge(runs.run(verdict.name))
    assert failed(verdict) == [WEIGHTS]
    assert verdict.tares.p_value[WEIGHTS] > 10 * alone.tares.p_value[WEIGHTS]


def test_the_cheapest_names_of_a_list_drawn_at_the_end_are_hindsight():
    def cheapest(view):
        return tb.top(-view.close(), 8)

    returns = np.random.default_rng(0).normal(0, 0.02, (DAYS, 400))
    starts = np.random.default_rng(1).lognormal(3, 1, 400)
    prices = pd.DataFrame(starts * np.cumprod(1 + returns, axis=0), trading_days(DAYS))
    market = tb.load(prices[prices.iloc[-1].nlargest(40).index].add_prefix("S"), cash_rate=0.02)
    verdict = judge(run_of(cheapest, market))
    assert (verdict.label, failed(verdict)) == ("no evidence", [TILTS])
    assert "as_of" in verdict.next_step
    for row, label in ((1, "beats"), (2, "no evidence")):
        assert judge(run_of(cheapest, replace(market, as_of=market.dates[row]))).label == label


def cheapest_and_their_list():
    """Twenty names with no edge, whose prices all end at $50, as adjusted ones might."""
    walks = np.cumprod(1 + np.random.default_rng(0).normal(0, 0.02, (DAYS, 20)), axis=0)
    prices = pd.DataFrame(50 * walks / walks[-1], trading_days(DAYS)).add_prefix("S")
    return lambda view, top=5: tb.top(-view.close(), top), tb.load(prices, cash_rate=0.02)


@pytest.mark.parametrize("rows", ["ME", "MS", "W-FRI", "B"])
def test_a_table_of_any_period_is_tested_for_the_tilts_of_its_market(rows):
    rule, market = cheapest_and_their_list()
    run = run_of(rule, market)
    pair = [(1 + x).resample(rows).prod() - 1 for x in (run.returns, run.benchmark_returns)]
    verdict = judge(*pair, market=market)
    assert (verdict.label, failed(verdict)) == ("no evidence", [TILTS])
    assert abs(verdict.tares.lead[TILTS]) < verdict.alpha / 5


def test_a_rule_that_reads_the_levels_of_adjusted_prices_is_unchecked(skilled):
    rule, market = cheapest_and_their_list()
    market = with_volume(replace(market, as_of=market.dates[0]))
    run = run_of(rule, market)
    walk = tb.walk_forward(lambda view, top: rule(view, top), market, {"top": [4, 5]}, cost_bps=0)
    for result in (run, run["2023":], walk):
        verdict = tb.judge(result)
        assert (verdict.label, verdict.causes) == ("unchecked", (ADJUSTED_LEVELS,))
        assert "with their splits" in verdict.next_step
    assert tb.judge(run, vouch="None of them has ever split.").label == "beats"
    split = Actions(*(np.array([x]) for x in (1, 0, 2.0, 0.0)))
    for known in ({"simulated": True}, {"snapshot": "yahoo-0"}, {"actions": split}):
        assert tb.judge(run_of(rule, replace(market, **known), start="2022")).label == "beats"
    assert tb.judge(run_of(winners, with_volume(skilled.market), every="week")).label == "beats"


def test_asking_a_rule_about_other_prices_leaves_nothing_in_its_cache(skilled):
    seen = {}

    def logging_winners(view):
        seen[view.today] = view.close()[0]
        return winners(view)

    run = run_of(logging_winners, with_volume(skilled.market), every="week")
    before = dict(seen)
    assert tb.judge(run).label == "beats" and seen == before


def test_the_tilts_by_hand():
    days = np.array(["2020-01-30", "2020-01-31", "2020-02-03", "2020-03-02"], "datetime64[D]")
    returns = np.array([[0.01, 0.05, 0.02, np.nan]] * 2 + [[0.1, 0.2, 0.6, 0.9], [np.nan] * 4])
    found = hindsight.tilts(days, returns, np.array([[9, 9, 9, 0], [3, 2, 1, 0]] * 2))
    # The three with a history average 0.3. A half of them rounds to two, and any less to one.
    smallest, wildest = [0.6] * 4 + [0.4], [0.2] * 4 + [0.4]
    assert found[2] == pytest.approx(np.subtract([*smallest, *wildest], 0.3))
    assert not found[[0, 1, 3]].any()


def test_size_is_dollar_volume_and_only_members_that_can_be_held_are_tilts():
    market = priced(noise(12, days=600), fair=False)
    volume = 1e9 * 10.0 ** np.arange(12) * np.ones((600, 1))
    members = np.arange(12) != np.ones((600, 1))
    market = replace(market, fields={**market.fields, "volume": volume}, members=members)
    run = run_of(hold, market, params={"symbol": "S2"}, watch=["S0"], start="2005-03")
    assert tb.judge(run).tares.needed[TILTS] < tb.judge(run).pass_mark / 10


def test_a_table_of_weights_or_of_returns_is_unchecked_until_vouched_for(skilled):
    table = run_of(skilled.weights.shift(-1).dropna().clip(0).mul(0.99), skilled.market)
    for given, cause in (
        ([table], "weights"),
        ([skilled.returns, skilled.benchmark_returns], "returns"),
    ):
        verdict = tb.judge(*given)
        assert (verdict.label, failed(verdict)) == ("unchecked", ["later knowledge"])
        assert cause in verdict.paragraph.partition("rests on")[2]
        assert "tb.vectorized" in verdict.next_step and judge(*given).label == "beats"


@pytest.mark.parametrize("field", ["mine", "mine:new"])
def test_a_users_scores_are_unchecked_only_if_the_rule_reads_them(skilled, field):
    def by_score(view):
        scores = view.history(1, field)[0]
        return None if np.isnan(scores).all() else tb.top(scores, 3)

    market = priced(trending(), scores={"mine": skilled.market.total_return().pct_change(21)})
    assert tb.judge(run_of(winners, market, every="week")).label == "beats"
    verdict = tb.judge(run_of(by_score, market, every="week"))
    assert (verdict.label, verdict.causes) == ("unchecked", ("your own scores 'mine'",))


def test_a_vectorized_rule_is_unchecked_without_its_audit(skilled):
    def monthly_winners(market):
        return (market.total_return().pct_change(21).rank(axis=1) > 9) / 3

    for audit, label in ((True, "beats"), (False, "unchecked")):
        rule = tb.vectorized(monthly_winners, audit=audit)
        assert tb.judge(run_of(rule, skilled.market, every="week")).label == label


def test_a_result_too_steady_to_be_true_is_unchecked():
    drifts = np.random.default_rng(5).normal(0, 0.004, (8, 12)).repeat(63, axis=0)
    verdict = tb.judge(run_of(winners, priced(noise(12, days=504) + drifts), every="week"))
    assert verdict.information_ratio > MAX_INFORMATION_RATIO
    assert verdict.label == "unchecked" and "information ratio of" in verdict.paragraph


def test_no_word_clears_contaminated_scores_and_stamps_are_shown(skilled):
    def judged(*findings, **changes):
        market = replace(skilled.market, findings=findings, **changes)
        return judge(run_of(winners, market, every="week"))

    clean = judged(Finding("note", "holdout", "The holdout is open."), Finding("note", "x", "No."))
    assert (clean.label, clean.stamps) == ("beats", ("The holdout is open.",))
    assert "for equal weight" in clean.paragraph and "SIMULATED" not in str(clean)
    spoiled = judged(Finding("warning", "contaminated", "Before the <cutoff>."), simulated=True)
    assert (spoiled.label, spoiled.p_value) == ("no evidence", clean.p_value)
    assert spoiled.paragraph.startswith("SIMULATED data.") and "cannot count" in spoiled.paragraph
    assert "SIMULATED" in spoiled.figure().get_suptitle()
    assert "<li>Before the &lt;cutoff&gt;.</li>" in spoiled._repr_html_()


def test_the_sample_is_owned_up_to():
    assert "survivors" in tb.judge(tb.backtest("momentum", tb.load("sample", end="1992"))).notes[0]


def test_the_sharpe_gap_is_above_the_markets_cash_rate(skilled):
    sharpe = skilled.summary.loc["sharpe"]
    assert tb.judge(skilled).sharpe_gap == pytest.approx(sharpe.strategy - sharpe.equal_weight)


def test_a_run_is_judged_against_another_on_the_days_that_they_share(skilled):
    other = run_of("momentum", skilled.market, end="2011")
    verdict = tb.judge(skilled, other)
    assert verdict.against == "momentum" and verdict.benchmark_returns.equals(other.returns)
    assert verdict.returns.equals(skilled.returns[other.returns.index])
    assert tb.judge(other, skilled, against="mine").against == "mine"
    with pytest.raises(TarebookError, match="no day in common"):
        tb.judge(other, run_of(winners, skilled.market, start="2012"))


def test_a_benchmarks_name_alone_is_never_ignored(skilled):
    for call in (lambda: tb.judge(skilled, against="S0"), lambda: tb.judge(skilled, "S0")):
        with pytest.raises(TarebookError, match="A name alone is no benchmark"):
            call()


def test_a_sweeps_verdict_names_its_rule_and_a_walk_forward_has_its_own_record(skilled):
    run = tb.walk_forward(winners, skilled.market, {"top": [3, 11]}, every="week", workers=1)
    verdict = tb.judge(run.sweep)
    assert (verdict.rule, verdict.name, verdict.variants) == ("winners", "top=3", 2)
    assert "winners (top=3), the best of 2" in verdict.paragraph
    assert tb.judge(run).returns.equals(run.returns)


def test_a_workspace_counts_the_same_rule_on_other_names_and_dates(workspace):
    market = priced(trending())
    run = run_of(winners, market.select(market.symbols[:6]).until("2008"))
    alone = tb.judge(run)
    run_of(winners, market.select(market.symbols[6:]).between("2009", None))
    run_of(hold, market.select(market.symbols[6:]), params={"symbol": "S7"})
    after = tb.judge(run)
    assert (alone.trials, after.trials) == (1, 2) and after.p_value > alone.p_value
    assert "Other trials of this rule or these symbols: 1." in after.notes


def test_in_a_workspace_a_runs_own_returns_are_judged_as_that_run(workspace, skilled):
    runs = tb.sweep(winners, skilled.market, {"top": [2, 3, 4]}, every="week", workers=1)
    whole, renamed = tb.judge(runs), runs.returns.set_axis(list("abc"), axis=1)
    assert tb.judge(renamed, runs.benchmark_returns).to_dict() == whole.to_dict()
    one = tb.judge(runs.returns[whole.name].rename("mine"), runs.benchmark_returns)
    assert (one.label, one.trials, one.alpha) == ("beats", 3, pytest.approx(whole.alpha))
    run = run_of(hold, skilled.market, params={"symbol": "S0"})
    assert tb.judge(run.returns, run.benchmark_returns).to_dict() == tb.judge(run).to_dict()


def test_a_runs_returns_are_judged_no_more_kindly_once_the_run_is_gone(workspace, skilled):
    run = run_of(winners, skilled.market, every="week")
    returns, benchmark = run.returns, run.benchmark_returns
    RECORDED.clear()
    verdict = judge(returns, benchmark, market=skilled.market)
    assert (verdict.label, failed(verdict), verdict.trials) == ("no evidence", [TILTS], 1)
    assert "Run that backtest again" in verdict.next_step
    again = tb.judge(run_of(winners, skilled.market, every="week"))
    assert (again.label, again.trials) == ("beats", 1)
    # A table from another tool is a recorded trial too, from its first verdict on.
    assert [judge(returns * 0.99, benchmark).label for _ in range(2)] == ["beats", "beats"]


@pytest.mark.shared_data
class TestRealPrices:
    @pytest.fixture
    def french(self, shared_data):
        def load(name):
            table = pd.read_csv(shared_data / "portfolios" / name, index_col=0)
            table.index = pd.to_datetime(table.index.astype(str))
            rates = tb.load_rates(shared_data / "macro/DFF.csv")
            prices = (1 + table["1963":] / 100).cumprod()
            return tb.load(prices, calendar="data", cash_rate=rates, prices="total_return")

        return load

    def test_the_top_momentum_decile_beats_and_the_bottom_is_worse(self, french):
        market = french("10_Portfolios_Prior_12_2_Daily.csv")
        market = replace(market, as_of=market.dates[0])
        bottom, top = (
            judge(run_of(hold, market, params={"symbol": market.symbols[at]}, start="1963-07"))
            for at in (0, -1)
        )
        assert (bottom.label, top.label) == ("worse", "beats")
        assert top.alpha == pytest.approx(0.062, abs=0.003)

    def test_industry_momentum_beats_even_as_a_list_with_no_date(self, french):
        market = french("10_Industry_Portfolios_Daily.csv")
        verdict = tb.judge(run_of(winners, market, start="1963-07"))
        assert verdict.label == "beats" and verdict.tares.p_value[TILTS] <= LEVEL
        assert verdict.alpha == pytest.approx(0.028, abs=0.003)

    def test_high_beta_and_the_best_stock_of_the_large_caps_are_no_evidence(self, shared_data):
        def high_beta(view):
            betas = -SIGNALS["low_beta"](view)
            return None if np.isnan(betas).all() else tb.top(betas, 25)

        rates = shared_data / "macro/DTB3.csv"
        market = tb.load(shared_data / "stocks/large_cap.parquet", cash_rate=rates)
        market = market.select(symbol for symbol in market.symbols if symbol != "SPY")
        verdict = tb.judge(run_of(high_beta, market))
        assert (verdict.label, verdict.beta) == ("no evidence", pytest.approx(1.47, abs=0.05))
        assert failed(tb.judge(run_of(hold, market, params={"symbol": "NVDA"}))) == [WEIGHTS]

    def test_illiquid_small_caps_have_nothing_left_after_the_tilts(self, shared_data):
        market = tb.load(shared_data / "stocks/small_cap.parquet")
        verdict = tb.judge(run_of("signal", market, params={"name": "illiquidity"}, cost_bps=20))
        assert failed(verdict) == [TILTS]
        assert verdict.tares.lead[TILTS] == pytest.approx(-0.01, abs=0.01)

    @pytest.mark.parametrize(
        ("held", "other", "span", "rated"),
        [
            ("SPY", "BIL", {"start": "2007-06"}, True),
            ("BIL", "SPY", {"start": "2007-06"}, False),
            ("IEF", "SPY", {"end": "2020"}, True),
        ],
    )
    def test_one_fund_of_two_is_no_evidence(self, shared_data, held, other, span, rated):
        rates = shared_data / "macro/DTB3.csv" if rated else 0
        market = tb.load(
            shared_data / "etf/etf.parquet", symbols=[held, other], cash_rate=rates, **span
        )
        run = run_of(hold, replace(market, as_of=market.dates[0]), params={"symbol": held})
        assert tb.judge(run).label == "no evidence"
