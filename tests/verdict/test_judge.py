import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tarebook as tb
from tarebook.errors import DataError, TarebookError
from tarebook.harness import judge as judge_module
from tarebook.harness.judge import MAX_ANNUAL_MOVE
from tarebook.market.market import Finding
from tarebook.verdict import bootstrap
from tarebook.verdict.bootstrap import MIN_ACTIVE_DAYS, Resampled, stepm_p_values
from tarebook.verdict.statistics import Sharpe
from tarebook.verdict.verdict import MIN_DAYS, POWER, SIZE, WEEKS_PER_YEAR
from tarebook.verdict.weigh import DRAWS, MAX_DRAWS, MIN_DRAWS, resample_own
from tests.markets import random_walks, trading_days

NOISE = 0.005


def leads(ts, days=1_000, seed=0):
    """Normal daily leads with exactly these t-statistics."""
    draws = np.random.default_rng(seed).normal(size=(days, len(ts)))
    return (stats.zscore(draws) + np.array(ts) / days**0.5) * NOISE


def world(ts, days=1_000, seed=0):
    dates = trading_days(days)
    benchmark = pd.Series(np.random.default_rng(99).normal(4e-4, 0.01, days), dates)
    names = [f"v{number}" for number in range(len(ts))]
    return pd.DataFrame(leads(ts, days, seed), dates, names).add(benchmark, axis=0), benchmark


@pytest.fixture(scope="module")
def market():
    """S000 gains half a percent a day on the rest, and S001 a quarter."""
    prices = random_walks(1_001, 8)
    return tb.load(prices * np.exp(np.outer(range(1_001), [0.005, 0.0025, *[0] * 6])))


def hold(view, symbol):
    return {symbol: 1.0}


@pytest.fixture
def judge_among(market, monkeypatch):
    """Judge a run with a set t-statistic, as if the ledger held these blocks of other trials."""

    def judge(t, *blocks):
        returns, benchmark = world([t])
        result = SimpleNamespace(market=market, returns=returns.v0, benchmark_returns=benchmark)
        monkeypatch.setattr(judge_module, "other_trials", lambda _: (b for x in blocks for b in x))
        return tb.judge(result)

    return judge


@pytest.mark.parametrize(
    ("t", "label"),
    [(2.0, "beats"), (1.3, "no evidence"), (-1.6, "no evidence"), (-2.4, "worse")],
)
def test_one_column_is_labelled_by_its_lead(t, label):
    verdict = tb.judge(*world([t]))
    assert verdict.label == label
    assert verdict.p_value == pytest.approx(stats.norm.sf(t), abs=0.03)
    assert verdict.paragraph.startswith(f"{label.capitalize()}. Over 1,000 days, v0 returned")


def test_the_label_turns_exactly_at_its_marks():
    verdict = tb.judge(*world([1]))
    assert replace(verdict, p_value=SIZE).label == "beats"
    assert replace(verdict, p_value=SIZE + 1e-9).label == "no evidence"
    assert replace(verdict, active_interval=(-1, 0)).label == "no evidence"
    assert replace(verdict, active_interval=(-1, -1e-9)).label == "worse"
    assert tb.judge(*world([6], MIN_DAYS)).label == "beats"
    short = tb.judge(*world([6], MIN_DAYS - 1))
    assert short.label == "too little data" and f"at least {MIN_DAYS} days" in short.paragraph


def test_the_figures_are_those_of_normal_theory():
    returns, benchmark = world([1.0], 5_000)
    verdict = tb.judge(returns.v0, benchmark, draws=4_000)
    error = NOISE / 5_000**0.5 * 252
    assert verdict.active_return == pytest.approx(error)
    assert np.divide(verdict.active_interval, error) == pytest.approx([-0.96, 2.96], abs=0.2)
    assert verdict.pass_mark / error == pytest.approx(stats.norm.isf(SIZE), abs=0.15)
    needed = stats.norm.isf(SIZE) + stats.norm.ppf(POWER)
    assert verdict.detectable_edge / error == pytest.approx(needed, abs=0.2)
    assert f"an edge of {verdict.detectable_edge:.1%} a year" in verdict.paragraph
    assert verdict.information_ratio == pytest.approx((252 / 5_000) ** 0.5, rel=1e-3)
    assert verdict.dsr == verdict.psr == pytest.approx(stats.norm.cdf(1), abs=1e-3)
    assert verdict.min_track_record_years == pytest.approx(1.645**2 * 5_000 / 252, rel=0.01)
    gap = (returns.v0.mean() / returns.v0.std() - benchmark.mean() / benchmark.std()) * 252**0.5
    assert verdict.sharpe_gap == pytest.approx(gap)
    # Jobson and Korkie's error, for ratios near zero.
    reach = 1.96 * (2 * (1 - returns.v0.corr(benchmark)) * 252 / 5_000) ** 0.5
    assert verdict.sharpe_gap_interval == pytest.approx([gap - reach, gap + reach], abs=0.012)


def test_a_lead_that_passes_alone_fails_as_the_best_of_many():
    ts = [*np.linspace(-2, 2, 49), 2.4]
    returns, benchmark = world(ts)
    assert tb.judge(returns.v49, benchmark).label == "beats"
    verdict = tb.judge(returns, benchmark)
    assert (verdict.label, verdict.name, verdict.trials) == ("no evidence", "v49", 50)
    assert verdict.p_value == pytest.approx(1 - stats.norm.cdf(2.4) ** 50, abs=0.07)
    variance = np.var(ts, ddof=1) / 1_000
    lead = Sharpe.of((returns.v49 - benchmark).to_numpy())
    assert verdict.dsr == pytest.approx(lead.deflated(50, variance))
    assert verdict.other_trials is None and "counts only the returns given" in str(verdict)


def test_the_best_column_is_the_surest_not_the_largest():
    returns, benchmark = world([1.0, 4.0])
    returns["v0"] = benchmark + 10 * (returns.v0 - benchmark)
    assert tb.judge(returns, benchmark).name == "v1"


@pytest.mark.parametrize("ts", [[2.2, 1, 0, 0, -1, -1], [6, 4.5, 0.5, 0, -6, -7], [1, 0, -8, -8]])
def test_spa_stepm_and_the_confidence_set_agree_with_arch(ts):
    from arch.bootstrap import MCS, SPA, StepM

    returns, benchmark = world(ts)
    verdict = tb.judge(returns, benchmark, draws=2_000)
    shared = {"block_size": 10, "reps": 1_000, "seed": 1}
    spa, stepm = SPA(-benchmark, -returns, **shared), StepM(-benchmark, -returns, **shared)
    best_set = MCS(-returns, SIZE, method="R", **shared)
    for procedure in (spa, stepm, best_set):
        procedure.compute()
    for ours, theirs in ((verdict.spa_p_value, "consistent"), (verdict.p_value, "upper")):
        error = (ours * (1 - ours) * (1 / 1_000 + 1 / 2_000)) ** 0.5
        assert ours == pytest.approx(spa.pvalues[theirs], abs=3 * error + 0.005)
    assert list(verdict.p_values.index[verdict.p_values <= SIZE]) == stepm.superior_models
    assert list(verdict.confidence_set) == best_set.included


def test_a_verdict_is_the_same_in_another_process_and_moves_with_the_seed():
    returns, benchmark = world([1.5, 1, 0])
    returns.assign(benchmark=benchmark).to_pickle("returns.pickle")
    script = (
        "import json, pandas, tarebook; table = pandas.read_pickle('returns.pickle');"
        "print(json.dumps(tarebook.judge(table, table.pop('benchmark')).to_dict()))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(printed) == tb.judge(returns, benchmark).to_dict()
    assert tb.judge(returns, benchmark, seed=1).p_value != json.loads(printed)["p_value"]


@given(st.floats(-3, 5), st.lists(st.floats(-9, 9), min_size=1, max_size=6), st.integers(1, 9))
def test_one_more_trial_never_lowers_a_p_value(t, others, seed):
    family, _ = resample_own(leads([t, *others], 300, seed), MIN_DRAWS)
    p_values = [
        stepm_p_values(Resampled(family.t[:count], family.null_t[:, :count]))[0]
        for count in range(1, len(others) + 2)
    ]
    assert p_values == sorted(p_values)


def test_a_good_trial_lends_nothing_and_poor_ones_raise_the_bar(judge_among):
    stars, duds = leads([8, 9, 10], seed=1), leads([0] * 40, seed=2)
    alone, among_stars = judge_among(1.2), judge_among(1.2, [stars])
    assert (alone.other_trials, among_stars.other_trials, among_stars.trials) == (0, 3, 4)
    for figure in ("label", "p_value", "spa_p_value", "active_interval", "pass_mark"):
        assert getattr(among_stars, figure) == getattr(alone, figure)
    assert among_stars.label == "no evidence" and among_stars.dsr < alone.dsr
    assert judge_among(2.3).label == judge_among(2.3, [stars]).label == "beats"
    among_duds = judge_among(2.3, [duds])
    assert among_duds.label == "no evidence" and among_duds.pass_mark > among_duds.active_return
    assert judge_among(2.3, [duds, stars]).p_value == among_duds.p_value


def test_trials_that_barely_overlap_cannot_put_the_bar_out_of_reach(judge_among):
    brief = np.zeros((1_000, 40))
    for days in range(40):
        brief[:days, days] = leads([-3], 40, days)[:days, 0]
    assert judge_among(4.5, [brief]).label == "beats"


def test_ten_thousand_trials_are_never_all_in_memory(judge_among):
    blocks = (np.random.default_rng(seed).normal(size=(1_000, 500)) for seed in range(20))
    tracemalloc.start()
    verdict = judge_among(3.0, blocks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (verdict.label, verdict.trials) == ("no evidence", 10_001)
    assert peak < 3.5 * 10_000 * DRAWS * np.float32().nbytes


def test_a_workspace_counts_what_was_run_before(workspace, market):
    run = tb.backtest(hold, market, params={"symbol": "S005"})
    alone = tb.judge(run)
    runs = tb.sweep(hold, market, grid={"symbol": ["S000", "S001", "S002", "S003"]})
    after = tb.judge(run)
    assert (alone.trials, after.trials, tb.judge(runs).trials) == (1, 5, 5)
    assert after.p_value >= alone.p_value and after.label != "beats"
    assert (tb.judge(runs).label, tb.judge(runs).name) == ("beats", "symbol=S000")
    assert "Other trials on these symbols and dates: 4." in after.notes
    assert tb.judge(runs.returns, runs.benchmark_returns).trials == 4
    other = tb.judge(runs, runs.returns["symbol=S000"], against="the winner")
    assert (other.label, other.trials) == ("no evidence", 5) and "the winner" in other.paragraph


def test_a_walk_forward_is_judged_on_its_own_record(market):
    run = tb.walk_forward(hold, market, grid={"symbol": ["S000", "S005"]})
    verdict = tb.judge(run)
    assert verdict.returns.equals(run.returns) and verdict.variants == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [1, 2, 60])
def test_a_very_short_record_is_too_little_data(days):
    assert tb.judge(*(part[:days] for part in world([1, 0]))).label == "too little data"


def test_contaminated_scores_cannot_earn_beats_and_stamps_are_shown(market):
    def judged(*findings, **changes):
        stamped = replace(market, findings=findings, **changes)
        return tb.judge(tb.backtest(hold, stamped, params={"symbol": "S000"}))

    clean = judged(Finding("note", "holdout", "The holdout is open."), Finding("note", "x", "No."))
    assert (clean.label, clean.stamps) == ("beats", ("The holdout is open.",))
    assert "than equal weight" in clean.paragraph and "SIMULATED" not in str(clean)
    spoiled = judged(Finding("warning", "contaminated", "Before the <cutoff>."), simulated=True)
    assert (spoiled.label, spoiled.p_value) == ("no evidence", clean.p_value)
    assert spoiled.paragraph.startswith("SIMULATED data.") and "cannot count" in spoiled.paragraph
    assert "SIMULATED" in spoiled.figure().get_suptitle()
    assert "<li>Before the &lt;cutoff&gt;.</li>" in spoiled._repr_html_()


def test_the_sample_and_a_lone_close_are_owned_up_to(market):
    assert "survivors" in tb.judge(tb.backtest("momentum", tb.load("sample", end="1992"))).notes[0]
    assert "dividends" in tb.judge(tb.backtest("momentum", market)).notes[0].lower()


def test_the_sharpe_gap_is_above_the_markets_cash_rate(market):
    run = tb.backtest(
        hold, replace(market, cash_rate=np.full(1_001, 0.05)), params={"symbol": "S000"}
    )
    sharpe = run.summary.loc["sharpe"]
    assert tb.judge(run).sharpe_gap == pytest.approx(sharpe.strategy - sharpe.equal_weight)


def test_a_lead_that_compounds_to_less_is_pointed_out():
    returns, benchmark = world([0.2])
    assert "compounds to less" not in str(tb.judge(returns, benchmark))
    assert "compounds to less" in str(tb.judge(benchmark + 8 * (returns.v0 - benchmark), benchmark))


def test_a_book_that_ends_with_less_money_never_beats():
    # By hand: up 10% and down 9.5% is ahead by 0.25% a day, and loses 0.45% each time round.
    dates = trading_days(8_000)
    swings = pd.Series(np.random.default_rng(0).permutation([0.10, -0.095] * 4_000), dates)
    verdict = tb.judge(swings, swings * 0)
    assert verdict.p_value <= SIZE and verdict.label == "no evidence"
    assert "ends with less money" in replace(verdict, p_value=SIZE).paragraph
    assert "luck alone" in replace(verdict, p_value=2 * SIZE).paragraph
    # Up 5% and down 4.75% has the same t-statistic, and gains 0.0125% each time round.
    assert tb.judge(swings / 2, swings * 0).label == "beats"


def test_the_figure_draws_the_lead_and_its_interval():
    returns, benchmark = world([1.0])
    verdict = tb.judge(returns, benchmark)
    path, scale = verdict.figure().axes
    assert path.lines[0].get_ydata()[-1] == pytest.approx((returns.v0 - benchmark).sum())
    assert tuple(scale.lines[-1].get_xdata()) == verdict.active_interval
    assert scale.patches[0].get_width() == verdict.pass_mark


def test_past_its_limit_the_confidence_set_is_left_out(monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_VARIANTS", 2)
    assert tb.judge(*world([0, 0])).confidence_set == ("v0", "v1")
    assert "No confidence set" in str(tb.judge(*world([0, 0, 0])))


SAME_TABLE = {
    "newest first": lambda r, b: (r[::-1], b),
    "shuffled benchmark": lambda r, b: (r, b.sample(frac=1, random_state=0)),
    "time zone": lambda r, b: (r.tz_localize("Asia/Tokyo"), b),
    "time of day": lambda r, b: (r, b.shift(16, freq="h")),
    "text dates": lambda r, b: (r.set_axis(r.index.strftime("%Y-%m-%d")), b),
    "date column": lambda r, b: (r.rename_axis("Date").reset_index(), b.to_frame()),
    "periods": lambda r, b: (r.to_period("D"), b),
    "no dates": lambda r, b: (r.reset_index(drop=True), b.to_numpy()),
    "empty first row": lambda r, b: (r.reindex([pd.Timestamp("2020-01-02"), *r.index]), b),
    "empty undated row": lambda r, b: (r.reindex([*r.index[:9], pd.NaT, *r.index[9:]]), b),
    "nullable": lambda r, b: (r.convert_dtypes(), b),
    "longer benchmark": lambda r, b: (r, pd.concat([b, b.shift(5_000, freq="D")])),
}


@pytest.mark.parametrize("change", SAME_TABLE.values(), ids=SAME_TABLE)
def test_another_layout_gives_the_same_verdict(change):
    returns, benchmark = world([1.5, 0], 300)
    assert tb.judge(*change(returns, benchmark)).to_dict() == tb.judge(returns, benchmark).to_dict()


def at(table, row, value):
    return table.mask(pd.Series(table.index == table.index[row], table.index), value, axis=0)


BAD_TABLE = {
    "benchmark has no value on 1 .*2021-03-08": lambda r, b: (r, b.drop(b.index[5])),
    "returns have no value on 1 .*2021-03-08": lambda r, b: (r.drop(r.index[5]), b),
    "benchmark has no value on 10 ": lambda r, b: (r, b[10:]),
    "do not line up": lambda r, b: (r.shift(1, freq="D"), b),
    "returns have no value .*row 299": lambda r, b: (r.to_numpy()[1:], b.to_numpy()),
    "Only one of": lambda r, b: (r, b.to_numpy()),
    "'v1' of the returns is NaN .*2021-03-01": lambda r, b: (r.assign(v1=r.v1.shift()), b),
    "benchmark is NaN or infinite on 1 days": lambda r, b: (r, at(b, 5, np.inf)),
    "'v0' .* like prices": lambda r, b: (100 * (1 + r).cumprod(), b),
    "benchmark runs .* like prices": lambda r, b: (r, 1 + b),
    "running totals": lambda r, b: (r.cumsum() / 10, b),
    "from 0.002 to 0.003 ": lambda r, b: (r.assign(v0=np.linspace(0.002, 0.003, 300)), b),
    "or percent": lambda r, b: (r * 100, b),
    "from -1.01 ": lambda r, b: (at(r, 5, -1.01), b),
    "duplicate columns named 'v0'": lambda r, b: (r[["v0", "v0"]], b),
    "duplicate rows for 2021-03-01": lambda r, b: (pd.concat([r, r[:1]]), b),
    "only numbers": lambda r, b: (r.assign(v1="n/a"), b),
    "YYYY-MM-DD": lambda r, b: (r.set_axis(r.index.strftime("%d/%m/%Y")), b),
    "a row with no date": lambda r, b: (r.set_axis([pd.NaT, *r.index[1:]]), b),
    "is empty": lambda r, b: (r[[]], b),
    "has 2 columns": lambda r, b: (r, r),
    "is a list": lambda r, b: ([0.01], b),
    "by a constant 0.0001 a day": lambda r, b: (r.assign(v1=b + 1e-4), b),
}


@pytest.mark.parametrize(("message", "change"), BAD_TABLE.items(), ids=BAD_TABLE)
def test_a_bad_table_gets_a_clear_error(message, change):
    with pytest.raises(DataError, match=message):
        tb.judge(*change(*world([1.5, 0], 300)))


def test_a_bad_call_gets_a_clear_error():
    returns, benchmark = world([0], 300)
    with pytest.raises(TarebookError, match="a DataFrame alone"):
        tb.judge(returns)
    for draws in (MIN_DRAWS - 1, MAX_DRAWS + 1, 500.0):
        with pytest.raises(TarebookError, match="draws is"):
            tb.judge(returns, benchmark, draws=draws)


def test_duplicate_columns_add_no_luck():
    returns, benchmark = world([0, 2.0])
    once = tb.judge(returns, benchmark)
    twice = tb.judge(returns[["v0"]].assign(w0=returns.v0, v1=returns.v1, w1=returns.v1), benchmark)
    for figure in ("name", "p_value", "spa_p_value", "dsr", "pbo", "active_interval"):
        assert getattr(twice, figure) == getattr(once, figure)
    assert twice.p_values.tolist() == once.p_values.repeat(2).tolist()
    assert (twice.duplicates, twice.confidence_set) == (2, ("v0", "w0", "v1", "w1"))
    assert "Duplicate variants, which add no luck: 2." in twice.notes


@pytest.mark.filterwarnings("error")
def test_constant_columns_get_a_right_answer():
    returns, benchmark = world([4.0])
    table = returns.assign(cash=0.0, bills=np.linspace(1e-4, 2e-4, 1_000), same=benchmark)
    assert tb.judge(table.assign(fee=benchmark - 1e-5), benchmark).name == "v0"
    cash = tb.judge(table.cash, benchmark).to_dict()
    assert cash["active_return"] == pytest.approx(-252 * benchmark.mean())
    assert (cash["sharpe_gap"], cash["sharpe_gap_interval"]) == (None, [None, None])
    same = tb.judge(benchmark * (1 + 1e-14) + 1e-16, benchmark)
    assert (same.label, same.p_value, same.active_return) == ("no evidence", 1, 0)
    assert "<img" in same._repr_html_() and json.dumps(same.to_dict(), allow_nan=False)


@pytest.mark.parametrize("lead", [0.01, -0.01])
def test_a_few_different_days_prove_nothing(lead):
    _, benchmark = world([0])
    verdict = tb.judge(benchmark + lead * (np.arange(1_000) < MIN_ACTIVE_DAYS - 1), benchmark)
    assert verdict.label == "no evidence" and "too few to test" in verdict.paragraph


def test_monthly_returns_are_annualised_by_twelve():
    returns, benchmark = world([1.0], 300)
    months = pd.date_range("1990-01-31", periods=300, freq="ME")
    verdict = tb.judge(returns.set_axis(months), benchmark.set_axis(months))
    assert verdict.active_return == pytest.approx(12 * (returns.v0 - benchmark).mean())


@pytest.mark.filterwarnings("error")
@given(st.integers(1, 60), st.lists(st.tuples(st.integers(0, 59), st.floats()), max_size=4))
def test_any_table_gets_a_verdict_or_a_clear_error(days, edits):
    returns, benchmark = (part[:days].copy() for part in world([0, 0], 60))
    for row, value in edits:
        returns.iloc[row % days, row % 2] = value
    try:
        verdict = tb.judge(returns, benchmark, draws=MIN_DRAWS)
    except DataError:
        return
    assert verdict.label == "too little data" and 0 < verdict.p_value <= 1
    json.dumps(verdict.to_dict(), allow_nan=False)


def test_the_block_length_follows_the_best_variant_alone():
    calm, loud = leads([3, 2]).T
    persistent = pd.Series(calm).rolling(20, min_periods=1).mean().to_numpy()
    assert resample_own(np.column_stack([loud * 9, persistent]))[1].block > 30
    assert resample_own(np.column_stack([-persistent, loud]))[1].block == 10


def test_calibration_takes_the_p_value_that_the_verdict_does():
    returns, benchmark = world([1.0, 0.5])
    own, _ = resample_own(leads([1.0, 0.5]))
    assert tb.judge(returns, benchmark).p_values.tolist() == stepm_p_values(own).tolist()


def test_the_minimum_of_different_days_is_enough_to_test():
    returns, benchmark = world([40])
    brief = returns.v0.where(np.arange(1_000) < MIN_ACTIVE_DAYS, benchmark)
    assert np.isfinite(tb.judge(brief, benchmark).active_interval).all()


def test_the_interval_leans_towards_rare_losses():
    _, benchmark = world([0])
    verdict = tb.judge(
        benchmark + leads([0])[:, 0] / 9 - 0.05 * (np.arange(1_000) % 97 == 0), benchmark
    )
    low, high = np.subtract(verdict.active_interval, verdict.active_return)
    assert -low > 1.1 * high > 0


def test_the_paragraph_and_details_give_the_figures():
    figures = {"active_return": -0.012, "active_interval": (-0.03, 0.004), "p_value": 0.9}
    verdict = replace(tb.judge(*world([1])), **figures, detectable_edge=0.05, pbo=np.nan)
    assert verdict.paragraph == (
        "No evidence. Over 1,000 days, v0 returned 1.20% a year less than the benchmark (95% "
        "interval -3.00% to +0.40%). With 1 trial counted, luck alone would do as well 90.0% of "
        "the time; the pass mark is 5% or less. This record would probably have shown an edge of "
        "5.0% a year, and could well miss a smaller one."
    )
    assert replace(verdict, active_interval=(-0.03, -0.01)).paragraph.endswith("be bad luck.")
    for low, ending in ((1e-9, "5% or less."), (0, "interval includes zero.")):
        assert replace(verdict, p_value=SIZE, active_interval=(low, 1)).paragraph.endswith(ending)
    assert "cannot count" in replace(verdict, p_value=SIZE, contaminated=True).paragraph
    assert verdict.details.iloc[[0, 2, 7]].tolist() == ["0.900", "1 of 1", "n/a"]
    assert verdict.notes == ["It counts only the returns given here, not whatever else was tried."]
    assert "v1, the best of 2 variants, returned" in tb.judge(*world([0, 1])).paragraph
    plain = verdict.to_dict()
    assert (plain["active_interval"], plain["pbo"], plain["days"]) == ([-0.03, 0.004], None, 1_000)
    assert verdict != tb.judge(*world([0])) and len({verdict, verdict}) == 1
    assert not {"returns", "benchmark_returns", "p_values"} & plain.keys()


def test_wild_but_real_returns_are_not_taken_for_prices():
    returns, benchmark = world([0], 300)
    wild = returns * 0.9 * MAX_ANNUAL_MOVE / 252**0.5 / returns.abs().mean()
    assert tb.judge(at(wild, 299, -1.0), benchmark).days == 300
    with pytest.raises(DataError, match="like prices"):
        tb.judge(wild.clip(-0.7) * 1.2, benchmark)


def test_the_sharpe_gap_interval_is_the_middle_of_its_draws():
    returns, benchmark = world([1.0], 300)
    pair = np.column_stack([returns.v0, benchmark])
    counts = resample_own(pair[:, :1] - pair[:, 1:])[1].counts.astype(int)
    drawn = [pair.repeat(days, axis=0) for days in counts]
    gaps = [np.subtract(*(x.mean(axis=0) / x.std(axis=0))) * 252**0.5 for x in drawn]
    interval = tb.judge(returns, benchmark).sharpe_gap_interval
    assert interval == pytest.approx(np.percentile(gaps, [2.5, 97.5]))


def test_the_interval_leaves_the_same_share_of_draws_on_each_side():
    verdict = tb.judge(*world([1], days=300), draws=MAX_DRAWS)
    own, _ = resample_own(leads([1], days=300), MAX_DRAWS)
    drawn = verdict.active_return - own.null_t[:, 0] * NOISE / 300**0.5 * 252
    low, high = verdict.active_interval
    assert [(drawn < low).mean(), (drawn > high).mean()] == pytest.approx([SIZE / 2] * 2, abs=1e-3)


def test_two_trials_are_enough_to_deflate():
    verdict = tb.judge(*world([2, 0]))
    # By hand: the t-statistics vary by 2, and the luckier of two is 0.52 of a deviation up.
    assert verdict.dsr == pytest.approx(stats.norm.cdf(2 - 0.5198 * 2**0.5), abs=5e-3)


def test_a_tie_is_not_ahead_and_gets_no_note():
    _, benchmark = world([0])
    verdict = tb.judge(benchmark.rename("same"), benchmark)
    assert not verdict.ends_ahead and "compounds to less" not in str(verdict)


def test_rows_are_called_days_only_if_they_are_closer_than_weeks():
    verdict = tb.judge(*world([0]))
    for rows_a_year, unit in ((WEEKS_PER_YEAR, "periods"), (WEEKS_PER_YEAR + 1, "days")):
        assert f"1,000 {unit}" in replace(verdict, days_per_year=rows_a_year).paragraph


def test_jupyter_folds_the_statistics_into_a_table_with_no_heading_row():
    html = tb.judge(*world([0]))._repr_html_()
    assert "<summary>The statistics</summary><table" in html and "<thead>" not in html
