"""Stored scores, from the store through the two rules to a verdict."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.agents import worth
from tarebook.agents.evidence.archive import read_records
from tarebook.agents.opinions import Opinion, abstain, scored
from tarebook.data.scores import (
    CLEAN,
    OLD_AFTER_DAYS,
    ScoreSeries,
    read_opinions,
    save_opinions,
    stored_series,
    with_scores,
)
from tarebook.errors import DataError
from tarebook.workspace.trials import current_ledger
from tests.markets import random_walks, wide

KEYLESS = ScoreSeries("fusion")
MODEL = ScoreSeries("debate", model="local:scripted", prompts={"judge": "Decide."})


def put(workspace, series, opinion, symbol="A", day="2021-03-01"):
    where = {"series": series.name, "symbol": symbol, "day": day}
    save_opinions(workspace, [series], [where | opinion.as_row()])


def plant(workspace, series, table, cost_usd=0.0):
    rows = (
        {"series": series.name, "symbol": symbol, "day": f"{day:%Y-%m-%d}"}
        | scored(score, 1, cost_usd=cost_usd).as_row()
        for (day, symbol), score in table.stack().dropna().items()
    )
    save_opinions(workspace, [series], rows)


def set_cutoff(workspace, day):
    (workspace.research / "llm.toml").write_text(f'[cutoffs]\n"{MODEL.model}" = {day}')


def kinds(market):
    return [one.kind for one in market.findings if one.kind in ("contaminated", "old scores")]


def test_a_score_is_never_overwritten_but_may_follow_a_failure(workspace):
    for opinion in (abstain("none"), Opinion("failed"), scored(0.5, 1), scored(-1, 1), abstain("")):
        put(workspace, KEYLESS, opinion)
    field = with_scores(tb.load(wide(A=[1, 1], B=[1, 1])), "fusion").scores["fusion"]
    np.testing.assert_array_equal(field, [[0.5, np.nan], [np.nan, np.nan]])
    assert [row["score"] for row in read_opinions(workspace, "A")] == [0.5]
    with closing(sqlite3.connect(workspace.home / "scores.sqlite")) as db:
        for change in ("UPDATE opinions SET score = 1", "DELETE FROM opinions"):
            with pytest.raises(sqlite3.IntegrityError, match="never changed"):
                db.execute(change)


def test_what_was_stored_later_can_be_left_out(workspace, set_clock):
    then = set_clock("2021-03-01 17:00")
    put(workspace, KEYLESS, scored(0.5, 1))
    set_clock("2021-04-01 17:00")
    put(workspace, KEYLESS, scored(0.9, 1), "B")
    market = with_scores(tb.load(wide(A=[1, 1], B=[1, 1])), "fusion", made_by=then)
    np.testing.assert_array_equal(market.scores["fusion"][0], [0.5, np.nan])


def test_an_unknown_series_is_refused_with_the_known_ones(workspace):
    put(workspace, KEYLESS, scored(0.5, 1))
    with pytest.raises(DataError, match=r"'fuson'.*Stored so far: fusion\."):
        with_scores(tb.load(wide(A=[1, 1])), "fuson")


@pytest.mark.parametrize(
    ("cutoff", "expected"),
    [(None, ["contaminated"]), ("2021-03-01", ["contaminated"]), ("2021-02-28", [])],
)
def test_a_models_score_is_clean_only_after_a_known_cutoff(workspace, cutoff, expected):
    put(workspace, MODEL, scored(0.5, 1))
    if cutoff:
        set_cutoff(workspace, cutoff)
    market = tb.load(wide(A=[1, 1]))
    assert kinds(with_scores(market, MODEL.name)) == expected
    clean = with_scores(market, MODEL.name + CLEAN)
    assert np.isnan(clean.scores[MODEL.name + CLEAN]).all() == bool(expected)
    assert "contaminated" not in kinds(clean)


@pytest.mark.parametrize(("more", "expected"), [(0, []), (1, ["old scores"])])
def test_a_market_that_outlasts_its_scores_says_so(workspace, more, expected):
    put(workspace, KEYLESS, scored(0.5, 1))
    assert kinds(with_scores(tb.load(wide(A=[1] * (OLD_AFTER_DAYS + more))), "fusion")) == expected


def test_the_first_released_stores_still_open(workspace, repository):
    shutil.copytree(repository / "tests" / "fixtures" / "agents", workspace.home)
    assert stored_series(workspace) == {"debate@local:scripted#ae56aaec": MODEL}
    assert Opinion.from_row(read_opinions(workspace, "A")[0]) == scored(0.5, 1)
    assert [one.item for one in read_records(workspace.home / "evidence.sqlite", ["A"])] == ["Up"]


@pytest.fixture
def world():
    table = random_walks(500, 10)
    noise = pd.DataFrame(np.random.default_rng(1).uniform(-1, 1, table.shape), *table.axes)
    # A decision at one close fills at the next, and earns the day after that.
    return tb.load(table), np.tanh(10 * (table.shift(-2) / table.shift(-1) - 1)), noise


def label(market, name):
    market = with_scores(market, name)
    run = tb.backtest("score_pick", market, params={"scores": name, "top": 3}, every="day")
    return tb.judge(run).label


def test_planted_foresight_beats_only_after_the_cutoff(workspace, world):
    market, foresight, _ = world
    plant(workspace, MODEL, foresight)
    assert label(market, MODEL.name) == "no evidence"
    set_cutoff(workspace, "2030-01-01")
    assert label(market, MODEL.name) == "no evidence"
    set_cutoff(workspace, "2001-06-29")
    assert label(market, MODEL.name) == "no evidence"
    assert label(market, MODEL.name + CLEAN) == "beats"
    set_cutoff(workspace, "2000-12-31")
    assert label(market, MODEL.name) == "beats"


def test_random_scores_do_not_beat(workspace, world):
    market, _, noise = world
    plant(workspace, KEYLESS, noise)
    assert label(market, "fusion") in ("no evidence", "worse")


def test_the_paired_gap_is_spearman_on_clean_dates(workspace, world):
    market, foresight, noise = world
    plant(workspace, KEYLESS, noise)
    plant(workspace, MODEL, foresight, cost_usd=0.01)
    waiting = worth.paired_gap(workspace, market, MODEL, 1)
    # By hand: (2.8016 x sqrt(2 / 9) / 0.02) squared is 4,360.5 dates, at ten cents each.
    assert (waiting.dates, waiting.more_dates) == (0, 4361)
    assert (waiting.more_years, waiting.more_usd) == pytest.approx((4361 / 252, 436.1))
    assert np.isnan([waiting.mean, waiting.low, waiting.high]).all()
    set_cutoff(workspace, "2001-12-31")
    gap = worth.paired_gap(workspace, market, MODEL, 1)
    daily = 1 - noise.corrwith(foresight, axis=1, method="spearman")["2002":].dropna()
    assert (gap.dates, gap.mean) == (len(daily), pytest.approx(daily.mean()))
    assert (gap.high - gap.low) / 2 == pytest.approx(1.97 * daily.sem(), rel=0.01)


@pytest.mark.parametrize(("cost_usd", "beats"), [(0.01, True), (1e3, False)])
def test_the_models_bills_come_out_of_its_return(workspace, world, cost_usd, beats):
    market, foresight, noise = world
    plant(workspace, KEYLESS, noise[:260])
    plant(workspace, ScoreSeries("macro"), noise[:260] * 0)
    plant(workspace, MODEL, foresight[:260], cost_usd)
    set_cutoff(workspace, "2000-12-31")
    series = worth.comparable(workspace, market)
    assert series == [KEYLESS, MODEL]
    table = worth.net_results(workspace, market, series, 3, every="day")
    row = table.loc[MODEL.name + CLEAN]
    assert (row["verdict"] == "beats") == beats
    assert row["model cost"] == pytest.approx(2600 * cost_usd)
    assert row["keyless baseline"] == table.loc["fusion", "net return"]


def test_prompts_that_were_only_read_raise_the_bar_as_independent_tries(workspace, world):
    market, foresight, noise = world
    plant(workspace, KEYLESS, 0.9 * noise + 0.1 * foresight * 3)
    params = {"scores": "fusion", "top": 3}
    run = tb.backtest("score_pick", with_scores(market, "fusion"), params=params, every="day")
    alone = tb.judge(run, draws=5000)
    for number in range(9):
        current_ledger().record_series(
            f"#{number}", market.symbols, False, "2000-01-01", "2009-01-01"
        )
    among_ten = tb.judge(run, draws=5000)
    assert (alone.label, among_ten.label, among_ten.trials) == ("beats", "no evidence", 10)
    # Sidak's correction for ten independent tries.
    assert among_ten.p_value == pytest.approx(1 - (1 - alone.p_value) ** 10, rel=0.25)
