"""Stored scores, from the store through the two rules to a verdict."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.agents.evidence.archive import Record, read_records, save_records
from tarebook.agents.opinions import Opinion, abstain, scored
from tarebook.data.scores import (
    CLEAN,
    FINANCE_SENTIMENT,
    FROM_FILES,
    OLD_AFTER_DAYS,
    ScoreSeries,
    save_opinions,
    stored_series,
    with_scores,
)
from tarebook.errors import DataError, TarebookError
from tarebook.workspace.starter import STARTER
from tarebook.workspace.trials import current_ledger
from tests.agents.worlds import data_of, prices, reply
from tests.markets import random_walks, wide

KEYLESS = ScoreSeries("fusion")
MODEL = ScoreSeries("debate", model="local:scripted", prompts={"judge": "Decide."})


def put(workspace, series, opinion, symbol="A", day="2021-03-01"):
    where = {"series": series.name, "symbol": symbol, "day": day}
    save_opinions(workspace, [series], [where | opinion.as_row()])


def plant(workspace, series, table, **about):
    rows = (
        {"series": series.name, "symbol": symbol, "day": f"{day:%Y-%m-%d}"}
        | scored(score, 1, **about).as_row()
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
    assert tb.opinions("A").score.tolist() == [0.5]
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


def test_each_day_can_have_its_own_deadline(workspace, set_clock):
    set_clock("2021-03-02 17:00")
    for day in ("2021-03-01", "2021-03-02", "2021-04-01"):
        put(workspace, KEYLESS, scored(0.5, 1), day=day)
    deadlines = pd.DatetimeIndex(["2021-03-02 20:30", "2021-03-03 20:30"], tz="UTC")
    market = with_scores(tb.load(wide(A=[1, 1])), "fusion", made_by=deadlines)
    np.testing.assert_array_equal(market.scores["fusion"][:, 0], [np.nan, 0.5])


def test_the_trained_baseline_has_a_cutoff_and_vader_has_none(workspace):
    market = tb.load(wide(A=[1, 1]))
    for role, expected in ("sentiment", []), (FINANCE_SENTIMENT, ["contaminated"]):
        put(workspace, ScoreSeries(role), scored(0.5, 1))
        assert kinds(with_scores(market, role)) == expected


def test_a_market_that_has_a_series_reads_it_again_with_its_findings(workspace):
    def state(market):
        return np.nansum(market.scores[MODEL.name]), sorted(kinds(market))

    plain = tb.load(wide(A=[1] * (OLD_AFTER_DAYS + 1)))
    put(workspace, MODEL, scored(0.5, 1))
    set_cutoff(workspace, "2020-01-01")
    market = with_scores(plain, MODEL.name)
    assert state(market) == (0.5, ["old scores"])
    put(workspace, MODEL, scored(0.25, 1), day=str(plain.dates[-1]))
    set_cutoff(workspace, "2022-01-01")
    market = with_scores(with_scores(market, MODEL.name), MODEL.name)
    assert state(market) == (0.75, ["contaminated"])
    set_cutoff(workspace, "2020-01-01")
    assert with_scores(market, MODEL.name).findings == plain.findings


def test_reading_one_series_again_keeps_the_findings_on_others(workspace):
    for series in (MODEL, KEYLESS, ScoreSeries("fusion", "new")):
        for day in ("2021-03-01", "2022-03-01"):
            put(workspace, series, scored(0.5, 1, files={"news.csv"}), day=day)
    market = with_scores(tb.load(wide(A=[1, 1])), stored_series(workspace))
    for name in ("fusion", MODEL.name + CLEAN):
        assert set(with_scores(market, name).findings) >= set(market.findings)
    assert "1 scores of fusion.new were made afterwards" in market.findings[-1].message


def test_the_users_own_score_of_the_same_name_is_never_replaced(workspace):
    put(workspace, KEYLESS, scored(0.5, 1))
    market = tb.load(wide(A=[1, 1]), scores={"fusion": wide(A=[7, 7])})
    assert with_scores(market, "fusion") is market
    assert with_scores(market, "fusion", made_by=pd.Timestamp("2100", tz="UTC")) is market


def test_a_market_keeps_its_scores_where_they_are_not_stored(workspace):
    with tb.scratch_workspace() as scratch:
        put(scratch, KEYLESS, scored(0.5, 1))
        market = with_scores(tb.load(wide(A=[1, 1])), "fusion", workspace=scratch)
    assert with_scores(market, "fusion") is market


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
    assert tb.opinions("A").loc[0, ["score", "confidence", "action"]].tolist() == [0.5, 1, "buy"]
    assert [one.item for one in read_records(workspace, ["A"])] == ["Up"]


@pytest.fixture
def world():
    table = random_walks(500, 10)
    noise = pd.DataFrame(np.random.default_rng(1).uniform(-1, 1, table.shape), *table.axes)
    # A decision at one close fills at the next, and earns the day after that.
    return tb.load(table), np.tanh(10 * (table.shift(-2) / table.shift(-1) - 1)), noise


def picks(market, name):
    market, params = with_scores(market, name), {"scores": name, "top": 3}
    return tb.backtest("score_pick", market, params=params, every="day", cost_bps=3.5)


def label(market, name, vouch=""):
    return tb.judge(picks(market, name), vouch=vouch).label


MONTHS = pd.date_range("2019-01-01", "2021-04-01", freq="MS")
INFLATION = pd.Series(range(100, 128), MONTHS, name="CPIAUCSL").to_csv()
OWN_FILES = [
    ("macro_files", INFLATION, {"macro"}),
    ("macro_files", "date,VIXCLS\n2021-05-24,20\n", {"macro"}),
    ("news_files", "date,title\n2021-05-24,Stocks gain\n", {"macro"}),
    ("news_files", "date,symbol,title\n2021-05-24,A,Wins\n", {"sentiment", FINANCE_SENTIMENT}),
]


def analysed_with_a_file(workspace, settings, setting, text, **options):
    (workspace.root / "own.csv").write_text(text)
    settings(f'{setting} = ["own.csv"]')
    market = tb.load(prices(["A", "B"], "2021-06-01"))
    tb.analyze(market, on="2021-05-27", offline=True, **options)
    return market


def marked(workspace, market):
    """The files behind each stored series that has any, by its name without its model."""
    found = with_scores(market, stored_series(workspace)).findings
    pairs = (finding.kind.partition(FROM_FILES) for finding in found)
    return {name.partition(":")[0]: files for name, _, files in pairs if files}


@pytest.fixture
def model(workspace):
    shutil.copytree(STARTER / "research" / "prompts", workspace.research / "prompts")
    return lambda prompt: reply(cites=data_of(prompt)["evidence"][0]["id"])


@pytest.mark.parametrize(("setting", "text", "readers"), OWN_FILES)
def test_scores_made_afterwards_name_the_files_they_read(
    workspace, settings, model, setting, text, readers
):
    market = analysed_with_a_file(workspace, settings, setting, text, model=model, role="debate")
    expected = {*readers, "fusion", "debate@python"}
    assert marked(workspace, market) == dict.fromkeys(expected, "own.csv")


def test_a_models_fusion_is_marked_by_the_stored_opinion_that_it_reads(workspace, settings, model):
    options = {"model": model, "role": "macro"}
    market = analysed_with_a_file(workspace, settings, "macro_files", INFLATION, **options)
    settings()
    tb.analyze(market, on="2021-05-27", offline=True, model=model)
    assert marked(workspace, market)["fusion@python"] == "own.csv"


@pytest.mark.parametrize(("setting", "text"), [case[:2] for case in OWN_FILES])
@pytest.mark.parametrize(("now", "late"), [("2021-05-28 09:00", False), ("2021-05-29 09:00", True)])
def test_a_score_made_in_time_to_trade_is_not_marked(
    workspace, settings, set_clock, setting, text, now, late
):
    set_clock(now)
    assert bool(marked(workspace, analysed_with_a_file(workspace, settings, setting, text))) == late


def test_a_fetched_headline_marks_nothing(workspace, settings):
    save_records(workspace, [Record("news", "A", "2021-05-24T12:00:00Z", "Wins", "Yahoo")], "news")
    market = analysed_with_a_file(workspace, settings, "news_files", "date,title\n2030-01-02,Up")
    assert tb.opinions("A").set_index("series").score["sentiment"] > 0
    assert not marked(workspace, market)


@pytest.mark.parametrize(
    ("analyst", "text", "from_a_file"),
    [
        ("macro", "Inflation over a year: +5.0% (as later revised).", True),
        ("macro", "VIX: 20.0.", False),
        ("macro", "Mean tone of 3 market headlines, from -1 to 1: +0.10.", True),
        ("sentiment", "A headline that the archive lacks", True),
        ("sentiment", "Up", False),
    ],
)
def test_what_0_1_scored_from_files_is_marked_and_stays_unchangeable(
    workspace, repository, analyst, text, from_a_file
):
    shutil.copytree(repository / "tests" / "fixtures" / "agents", workspace.home)
    save_records(workspace, [Record("macro", "", "2021", "VIXCLS", "")], "FRED")
    evidence = json.dumps({"evidence": [["X1", text, "", False]]})
    with closing(sqlite3.connect(workspace.home / "scores.sqlite")) as db, db:
        for name, tag in ((analyst, ""), ("fusion", ""), ("technical", ""), ("fusion.new", "new")):
            role, detail = name.partition(".")[0], evidence if name == analyst else "{}"
            db.execute("INSERT INTO series VALUES (?, ?, ?, '', '{}', 1)", [name, role, tag])
            row = [name, "B", "2021-03-01", "scored", 0.5, 1, "buy", "", 0, detail, "2026-01-01"]
            db.execute(f"INSERT INTO opinions VALUES ({', '.join('?' * len(row))})", row)
    found = marked(workspace, tb.load(wide(B=[1, 1])))
    assert set(found) == ({analyst, "fusion"} if from_a_file else set())
    put(workspace, KEYLESS, scored(0.1, 1))
    with (
        closing(sqlite3.connect(workspace.home / "scores.sqlite")) as db,
        pytest.raises(sqlite3.IntegrityError, match="never changed"),
    ):
        db.execute("UPDATE opinions SET files = ''")


def test_a_lead_that_rests_on_the_users_files_is_unchecked_until_vouched_for(workspace, world):
    market, foresight, noise = world
    table = 0.9 * noise + 0.36 * foresight
    plant(workspace, KEYLESS, table)
    plant(workspace, ScoreSeries("macro"), table, files={"b.csv", "a.csv"})
    # The marked series is in the market, and this rule does not read it.
    assert label(with_scores(market, "macro"), "fusion") == "beats"
    verdict = tb.judge(picks(market, "macro"))
    assert verdict.label == "unchecked" and "your a.csv, b.csv" in verdict.causes[0]
    assert label(market, "macro", "Each row has its time of release.") == "beats"


def test_no_word_lets_planted_foresight_beat_before_the_cutoff(workspace, world):
    market, foresight, _ = world
    plant(workspace, MODEL, foresight)
    assert label(market, MODEL.name, "Trust me.") != "beats"
    set_cutoff(workspace, "2001-06-29")
    assert label(market, MODEL.name, "Trust me.") != "beats"
    assert label(market, MODEL.name + CLEAN, "Trust me.") == "beats"
    set_cutoff(workspace, "2000-12-31")
    assert label(market, MODEL.name, "Trust me.") == "beats"


def test_random_scores_do_not_beat(workspace):
    table = random_walks(300, 10)
    market, labels = tb.load(table), []
    for seed in range(8):
        noise = pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, table.shape), *table.axes)
        plant(workspace, series := ScoreSeries("fusion", f"draw{seed}"), noise[::5])
        labels.append(label(market, series.name))
    assert set(labels) <= {"no evidence", "worse"}


def test_the_ic_gain_is_spearman_on_clean_dates(workspace, world):
    def row():
        return tb.evaluate_agents(market, horizon=1, every="month").iloc[-1]

    market, foresight, noise = world
    plant(workspace, KEYLESS, noise)
    plant(workspace, MODEL, foresight, cost_usd=0.01)
    waiting = row()
    # By hand: (2.8016 x sqrt(2 / 9) / 0.02) squared is 4,360.5 dates, at ten cents each.
    assert (waiting.clean_dates, waiting.more_dates, waiting.contaminated) == (0, 4361, True)
    assert (waiting.more_years, waiting.more_usd) == pytest.approx((4361 / 252, 436.1))
    assert waiting[["ic_gain", "ic_low", "ic_high"]].isna().all()
    set_cutoff(workspace, "2001-12-31")
    gain = row()
    daily = 1 - noise.corrwith(foresight, axis=1, method="spearman")["2002":].dropna()
    assert (gain.clean_dates, gain.ic_gain) == (len(daily), pytest.approx(daily.mean()))
    assert (gain.ic_high - gain.ic_low) / 2 == pytest.approx(1.97 * daily.sem(), rel=0.01)


@pytest.mark.parametrize(("cost_usd", "verdict"), [(0.01, "beats"), (20, "no evidence")])
def test_a_clean_edge_beats_unless_the_models_bills_eat_it(workspace, world, cost_usd, verdict):
    market, foresight, noise = world
    plant(workspace, KEYLESS, -noise)
    plant(workspace, ScoreSeries("macro"), noise[:9] * 0)
    plant(workspace, MODEL, (0.9 * noise + 0.36 * foresight), cost_usd=cost_usd)
    set_cutoff(workspace, "2000-12-31")
    table = tb.evaluate_agents(market, every="day", cost_bps=3.5)
    assert list(table.index) == ["fusion", MODEL.name + CLEAN]
    row, run = table.iloc[1], picks(market, MODEL.name + CLEAN)
    # Ten bills on each of the 498 days that have a score, each out of that day's NAV.
    assert (row.verdict, row.model_usd) == (verdict, pytest.approx(4980 * cost_usd))
    a_year = 252 * (10 * cost_usd / run.nav).mean()
    assert tb.judge(run).alpha - row.alpha == pytest.approx(a_year, rel=0.02)
    assert row.baseline_return == table.total_return["fusion"]


def test_a_models_sentiment_must_beat_the_finance_baseline_after_both_cutoffs(workspace):
    table = random_walks(60, 4).set_axis(prices("A", "2022-01-31", 60).index)
    noise = pd.DataFrame(np.random.default_rng(1).uniform(-1, 1, table.shape), *table.axes)
    model = ScoreSeries("sentiment", model=MODEL.model)
    set_cutoff(workspace, "2000-12-31")
    plant(workspace, model, -noise)
    # January 2022 has 20 trading days, and the last two have no return after their fill.
    for baseline, dates in ("sentiment", 58), (FINANCE_SENTIMENT, 18):
        plant(workspace, ScoreSeries(baseline), noise)
        row = tb.evaluate_agents(table, horizon=1, top=1).loc[model.name + CLEAN]
        assert (row.baseline, row.clean_dates) == (baseline, dates)


def test_the_evaluation_sees_only_scored_symbols_and_no_held_out_day(workspace, monkeypatch):
    table = random_walks(40, 5)
    with pytest.raises(TarebookError, match="No scores are stored"):
        tb.evaluate_agents(table)
    plant(workspace, KEYLESS, table.iloc[:, :2] / 1000)
    with pytest.raises(TarebookError, match="No series ranks three symbols"):
        tb.evaluate_agents(table)
    plant(workspace, KEYLESS, table.iloc[:, :4] / 1000)
    (workspace.research / "workspace.toml").write_text("holdout = 2001-02-01")
    table.rename_axis("date").to_csv("prices.csv")
    monkeypatch.chdir(workspace.notebooks)
    data = tb.evaluate_agents("prices.csv", top=1).attrs["notes"][0]
    assert "4 symbols" in data and "to 2001-01-31" in data


def test_prompts_that_were_only_read_raise_the_bar_as_independent_tries(workspace, world):
    market, foresight, noise = world
    plant(workspace, KEYLESS, 0.9 * noise + 0.34 * foresight)
    run = picks(market, "fusion")
    alone = tb.judge(run, draws=20_000)
    for number in range(9):
        current_ledger().record_series(
            f"#{number}", market.symbols, False, "2000-01-01", "2009-01-01"
        )
    among_ten = tb.judge(run, draws=20_000)
    assert (alone.label, among_ten.label, among_ten.trials) == ("beats", "no evidence", 10)
    # About Sidak's correction for ten independent tries, erring on the harsh side.
    assert 0.75 < among_ten.p_value / (1 - (1 - alone.p_value) ** 10) < 2.5
