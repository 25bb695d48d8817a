"""The label, the count of trials and the figures, on returns whose t-statistics are known."""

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
from tarebook.harness import judge as judge_module
from tarebook.harness.judge import MAX_DRAWS
from tarebook.verdict import bootstrap
from tarebook.verdict.bootstrap import MIN_ACTIVE_DAYS
from tarebook.verdict.statistics import CONFIDENCE, Sharpe
from tarebook.verdict.verdict import LEVEL, MIN_LEAD, POWER, WEEKS_PER_YEAR
from tests.markets import trading_days
from tests.verdict.worlds import NOISE, benchmark_of, judge, leads, world


def group(ts, days=1_000, seed=1, start="2021-03-01"):
    """Other trials, as the record gives them."""
    returns, benchmark = world(ts, days, seed)
    dates = trading_days(days, start).to_numpy("datetime64[D]")
    return dates, returns.to_numpy(), benchmark.to_numpy()


def judge_among(t, groups=(), missing=0, **options):
    others = SimpleNamespace(
        groups=lambda: groups, missing=missing, private=False, from_a_run=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judge_module, "other_trials", lambda *_: others)
        return judge(*world([t]), **options)


@pytest.mark.parametrize(
    ("t", "label"),
    [(2.7, "beats"), (2.1, "no evidence"), (-1.6, "no evidence"), (-2.4, "worse")],
)
def test_one_column_is_labelled_by_its_alpha(t, label):
    verdict = judge(*world([t]))
    assert verdict.label == label and verdict.tares.passed.all() == (label == "beats")
    assert verdict.p_value == pytest.approx(stats.norm.sf(t), abs=0.012)
    assert verdict.paragraph.startswith(f"{label.capitalize()}. Over 1,000 days, v0 grew")


def test_the_label_turns_at_the_pass_mark_and_at_a_year():
    returns, benchmark = world([2])
    first = judge(returns, benchmark)
    for share, label in ((1.03, "beats"), (0.97, "no evidence")):
        moved = judge(returns + (share * first.pass_mark - first.alpha) / 252, benchmark)
        assert (moved.label, moved.p_value <= LEVEL) == (label, label == "beats")
    assert judge(*world([6], 252)).label == "beats"
    short = judge(*world([6], 251))
    assert short.label == "too little data" and "needs a year of returns" in short.paragraph


@pytest.mark.parametrize(
    ("share", "label"), [(1.02, "beats"), (0.98, None), (-0.98, None), (-1.02, "worse")]
)
def test_an_alpha_within_the_error_of_costs_is_no_lead_however_sure(share, label):
    steady = leads([0])[:, 0] / 40 + share * MIN_LEAD / 252
    verdict = judge(benchmark_of(1_000) + steady, benchmark_of(1_000))
    assert verdict.label == (label or "no evidence") and abs(verdict.information_ratio) > 2
    assert ("That is no lead" in verdict.paragraph) == (share == 0.98)


def test_the_figures_are_those_of_normal_theory():
    returns, benchmark = world([1.0], 5_000)
    verdict = judge(returns.v0, benchmark)
    error = NOISE / 5_000**0.5 * 252
    assert (verdict.alpha, verdict.active_return, verdict.beta) == pytest.approx((error, error, 1))
    for interval in (verdict.alpha_interval, verdict.active_interval):
        assert np.divide(interval, error) == pytest.approx([-0.96, 2.96], abs=0.2)
    assert verdict.pass_mark / error == pytest.approx(stats.norm.isf(LEVEL), abs=0.2)
    needed = stats.norm.isf(LEVEL) + stats.norm.ppf(POWER)
    assert verdict.detectable_edge / error == pytest.approx(needed, abs=0.25)
    assert f"an alpha of {verdict.detectable_edge:.1%} a year" in verdict.paragraph
    assert verdict.information_ratio == pytest.approx((252 / 5_000) ** 0.5, rel=0.01)
    assert verdict.dsr == verdict.psr == pytest.approx(stats.norm.cdf(1), abs=3e-3)
    assert verdict.min_track_record_years == pytest.approx(1.645**2 * 5_000 / 252, rel=0.02)
    assert verdict.growth == pytest.approx((1 + returns.v0).prod() ** (252 / 5_000) - 1)
    gap = (returns.v0.mean() / returns.v0.std() - benchmark.mean() / benchmark.std()) * 252**0.5
    assert verdict.sharpe_gap == pytest.approx(gap)
    # Jobson and Korkie's error, for ratios near zero.
    reach = 1.96 * (2 * (1 - returns.v0.corr(benchmark)) * 252 / 5_000) ** 0.5
    assert verdict.sharpe_gap_interval == pytest.approx([gap - reach, gap + reach], abs=0.02)


def test_half_the_exposure_has_the_smaller_drawdown_in_every_draw():
    benchmark = benchmark_of(1_000)
    verdict = judge(benchmark / 2 + leads([0])[:, 0] / 100, benchmark)
    navs = (pd.Series([1, *(1 + x).cumprod()]) for x in (verdict.returns, benchmark))
    own, other = ((nav / nav.cummax()).min() for nav in navs)
    low, high = verdict.drawdown_gap_interval
    assert 0 < low < verdict.drawdown_gap == pytest.approx(own - other) and high > own - other


def test_a_lead_that_passes_alone_fails_as_the_best_of_many():
    ts = [*np.linspace(-2, 2, 49), 2.8]
    returns, benchmark = world(ts)
    assert judge(returns.v49, benchmark).label == "beats"
    verdict = judge(returns, benchmark)
    assert (verdict.label, verdict.name, verdict.trials) == ("no evidence", "v49", 50)
    assert verdict.p_value == verdict.p_values.v49
    assert verdict.p_value == pytest.approx(1 - stats.norm.cdf(2.8 / 1.03) ** 50, abs=0.05)
    lead = Sharpe.of((returns.v49 - benchmark).to_numpy())
    assert verdict.dsr == pytest.approx(lead.deflated(50, np.var(ts, ddof=1) / 1_000), abs=0.01)
    assert verdict.other_trials is None and "counts only the returns given" in str(verdict)


def test_the_best_column_is_the_surest_not_the_largest():
    returns, benchmark = world([1.0, 4.0])
    returns["v0"] = benchmark + 10 * (returns.v0 - benchmark)
    assert tb.judge(returns, benchmark).name == "v1"


@pytest.mark.parametrize("ts", [[2.0, 1, 0, 0, -1, -1], [6, 4.5, 0.5, 0, -6, -7], [1, 0, -8, -8]])
def test_spa_stepm_and_the_confidence_set_agree_with_arch(ts):
    from arch.bootstrap import MCS, SPA, StepM

    returns, benchmark = world(ts)
    verdict = tb.judge(returns, benchmark)
    shared = {"block_size": 10, "reps": 1_000, "seed": 1}
    spa, stepm = SPA(-benchmark, -returns, **shared), StepM(-benchmark, -returns, **shared)
    best_set = MCS(-returns, 0.05, method="R", **shared)
    for procedure in (spa, stepm, best_set):
        procedure.compute()
    for ours, theirs in ((verdict.spa_p_value, "consistent"), (verdict.p_value, "upper")):
        error = (ours * (1 - ours) * (1 / 1_000 + 1 / 5_000)) ** 0.5
        assert ours == pytest.approx(spa.pvalues[theirs], abs=3 * error + 0.005)
    assert list(verdict.p_values.index[verdict.p_values <= 0.05]) == stepm.superior_models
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


@given(st.floats(0, 5), st.lists(st.integers(1, 900), min_size=1, max_size=3), st.integers(1, 9))
def test_neither_one_more_trial_nor_losing_the_returns_lowers_a_p_value(t, spans, seed):
    groups = [group([0], 30 + days, seed + days, f"{2018 + days % 6}-01-02") for days in spans]
    p_values = [judge_among(t, some, draws=500).p_value for some in (groups[:-1], groups)]
    p_values.append(judge_among(t, missing=len(groups), draws=500).p_value)
    assert p_values == sorted(p_values)


def test_a_good_trial_lends_nothing_and_every_trial_raises_the_bar():
    alone, among_stars = judge_among(2), judge_among(2, [group([8, 9, 10])])
    assert (alone.other_trials, among_stars.other_trials, among_stars.trials) == (0, 3, 4)
    assert among_stars.p_value == pytest.approx(4 * alone.p_value, rel=0.25)
    assert among_stars.dsr < alone.dsr and among_stars.spa_p_value == alone.spa_p_value
    among_duds = judge_among(2.8, [group([0] * 40)])
    assert judge_among(2.8).label == "beats" and among_duds.label == "no evidence"
    assert among_duds.pass_mark > among_duds.alpha


def test_a_copy_adds_no_luck_and_the_same_returns_on_other_dates_add_a_try():
    alone, copy = judge_among(2).p_value, judge_among(2, [group([2], seed=0)]).p_value
    earlier = judge_among(2, [group([2], seed=0, start="2001-03-01")]).p_value
    assert (copy, earlier) == (pytest.approx(alone, abs=5e-4), pytest.approx(2 * alone, rel=0.2))


def test_trials_whose_returns_are_lost_still_count_and_say_so():
    lost = judge_among(3.2, missing=40)
    assert (lost.label, lost.trials) == ("no evidence", 41) and "not at hand: 40" in str(lost)
    half = judge_among(3.2, [group([0] * 20)], missing=20)
    assert judge_among(3.2, [group([0] * 20), group([0] * 20, seed=2)]).p_value < half.p_value
    assert judge_among(5.5, missing=40).label == "beats"


def test_recorded_rivals_give_the_same_verdict_with_no_record():
    first = judge_among(3, [group([0] * 5)], missing=2)
    again = judge(*world([3]), rivals=json.loads(json.dumps(first.rivals)))
    assert again.to_dict() == first.to_dict() and again.trials == 8


def test_brief_trials_and_rare_traders_cannot_put_the_bar_out_of_reach():
    assert judge_among(4.5, [group([-3], days, days) for days in range(8, 48)]).label == "beats"
    returns, benchmark = world([4.5])
    rare = (leads([0], seed=3)[:, 0] - NOISE) * (np.arange(1_000) < 25)
    assert judge(returns.assign(picks=benchmark + rare, holds=rare), benchmark).label == "beats"


def test_memory_does_not_grow_with_the_trials():
    def peak(count):
        tracemalloc.start()
        verdict = judge_among(3.0, (group([0] * 100, 300) for _ in range(count)), draws=500)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert verdict.trials == 100 * count + 1
        return most

    assert peak(30) < 1.5 * peak(2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [1, 2, 20, 60])
def test_a_very_short_record_is_too_little_data(days):
    assert tb.judge(*(part[:days] for part in world([1, 0]))).label == "too little data"


def test_a_book_that_compounds_to_less_than_its_exposure_never_beats():
    # By hand: up 10% and down 9.5% is ahead by 0.25% a day, and loses 0.45% each time round.
    swings = np.random.default_rng(0).permutation([0.10, -0.095] * 8_000)
    verdict = judge(swings, swings * 0, draws=500)
    assert verdict.p_value <= LEVEL and verdict.label == "no evidence"
    assert "compound to more than the benchmark" in verdict.paragraph
    # Up 5% and down 4.75% has the same t-statistic, and gains 0.0125% each time round.
    assert judge(swings / 2, swings * 0, draws=500).label == "beats"


def test_past_its_limit_the_confidence_set_is_left_out(monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_SET_VARIANTS", 2)
    assert tb.judge(*world([0, 0])).confidence_set == ("v0", "v1")
    assert "No confidence set" in str(tb.judge(*world([0, 0, 0])))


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
    assert (cash["label"], cash["sharpe_gap_interval"]) == ("no evidence", [None, None])
    same = tb.judge(benchmark * (1 + 1e-14) + 1e-16, benchmark)
    assert (same.label, same.p_value) == ("no evidence", 1)
    assert "<img" in same._repr_html_() and json.dumps(same.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("lead", "label"), [(0.01, "beats"), (-0.01, "worse")])
def test_it_takes_the_minimum_of_different_days_to_prove_anything(lead, label):
    benchmark, spaced = benchmark_of(1_000), np.arange(1_000)
    few, enough = (
        judge(benchmark + lead * (spaced % 40 == 0) * (spaced < 40 * days), benchmark)
        for days in (MIN_ACTIVE_DAYS - 1, MIN_ACTIVE_DAYS)
    )
    assert few.label == "no evidence" and "too few to test" in few.paragraph
    assert enough.label == label


def test_the_interval_leans_towards_rare_losses():
    benchmark = benchmark_of(1_000)
    verdict = tb.judge(
        benchmark + leads([0])[:, 0] / 9 - 0.05 * (np.arange(1_000) % 97 == 0), benchmark
    )
    low, high = np.subtract(verdict.active_interval, verdict.active_return)
    assert -low > 1.1 * high > 0


def test_an_interval_misses_the_truth_about_as_often_as_it_says():
    """The benchmark's own Sharpe ratio is 8, so an error in beta matters as much as the noise."""
    rng, missed = np.random.default_rng(0), []
    for _ in range(120):
        benchmark = rng.normal(0.005, 0.01, 252)
        low, high = tb.judge(
            benchmark + rng.normal(0, NOISE, 252), benchmark, draws=400
        ).alpha_interval
        missed.append(not low < 0 < high)
    assert 0 < np.mean(missed) < 2 * (1 - CONFIDENCE)


def test_the_paragraph_and_details_give_the_figures():
    figures = {"alpha": -0.012, "alpha_interval": (-0.03, 0.004), "p_value": 0.9, "beta": 1.2}
    verdict = replace(tb.judge(*world([1])), **figures, detectable_edge=0.05, pbo=np.nan)
    assert verdict.paragraph == (
        f"No evidence. Over 1,000 days, v0 grew {verdict.growth:+.2%} a year, against "
        f"{verdict.benchmark_growth:+.2%} for the benchmark. At a beta of 1.20, its alpha was "
        "-1.20% a year (95% interval -3.00% to +0.40%). With 1 trial counted, luck alone would do "
        "as well 90.00% of the time; 1% or less passes. This record would probably have shown an "
        "alpha of 5.0% a year, and could well miss a smaller one."
    )
    assert replace(verdict, alpha_interval=(-0.03, -0.01)).paragraph.endswith("be bad luck.")
    assert verdict.details.iloc[[0, 2, 8]].tolist() == ["0.9000", "1 of 1", "n/a"]
    assert "v1, the best of 2 variants, grew" in tb.judge(*world([0, 1])).paragraph
    plain = verdict.to_dict()
    assert (plain["alpha_interval"], plain["pbo"], plain["days"]) == ([-0.03, 0.004], None, 1_000)
    assert list(plain["tares"]) == list(verdict.tares.index)
    assert verdict != tb.judge(*world([0])) and len({verdict, verdict}) == 1
    assert not {"returns", "benchmark_returns", "p_values", "rivals"} & plain.keys()


def test_the_most_draws_resolve_a_p_value_of_one_in_twenty_thousand():
    assert judge(*world([9], days=300), draws=MAX_DRAWS).p_value == 1 / (MAX_DRAWS + 1)


def test_two_trials_are_enough_to_deflate():
    verdict = tb.judge(*world([2, 0]))
    # By hand: the t-statistics vary by 2, and the luckier of two is 0.52 of a deviation up.
    assert verdict.dsr == pytest.approx(stats.norm.cdf(2 - 0.5198 * 2**0.5), abs=5e-3)


def test_rows_are_called_days_only_if_they_are_closer_than_weeks():
    verdict = tb.judge(*world([0]))
    for rows_a_year, unit in ((WEEKS_PER_YEAR, "periods"), (WEEKS_PER_YEAR + 1, "days")):
        assert f"1,000 {unit}" in replace(verdict, days_per_year=rows_a_year).paragraph


def test_it_shows_the_tares_and_what_to_do_next_with_a_users_words_as_text():
    verdict = tb.judge(*world([1.0]), vouch="<b>Mine</b>")
    html, (axes,) = verdict._repr_html_(), verdict.figure().axes
    assert "&lt;b&gt;Mine" in html and "<b>Mine" not in html
    assert html.index("<img") < html.index(verdict.next_step) < html.index("<details>")
    assert f"{verdict.alpha:+.2%}" in str(verdict.tares) and verdict.next_step in str(verdict)
    luck, *bars = sorted(axes.patches, key=lambda bar: (-bar.get_height(), bar.get_y()))
    assert luck.get_width() == verdict.pass_mark
    assert [bar.get_width() for bar in bars] == pytest.approx(verdict.tares.lead[:-1].tolist())
    assert len({bar.get_facecolor() for bar in bars}) == 3
