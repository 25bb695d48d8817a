import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.specs import load_market, load_plan
from tarebook.data.studies import study
from tarebook.errors import TarebookError
from tarebook.harness.freezing import freeze as freezing
from tarebook.harness.holdout import WORKSPACE_FILE
from tarebook.harness.study import earned
from tarebook.verdict.verdict import LEVEL
from tarebook.workspace.ledger.record import Names
from tarebook.workspace.starter import init_workspace
from tarebook.workspace.trials import current_ledger
from tests.essays import run_essay
from tests.markets import random_walks

SPEC = """
hypothesis = "Winners <b>keep</b> winning."
symbols = ["S000", "S001", "S002", "S003"]
data = "prices.parquet"
[[sleeve]]
rule = "momentum"
params = { lookback = 20, skip = 0, top = 1 }
[study]
random_portfolios = 5
vouch = "Made up."
"""
FULL = """
grid = { lookback = [10, 20, 40, 60], top = [1, 2, 3] }
train = 100
test = 100
holdout = 2003-01-02
benchmark = { S004 = 0.6, S000 = 0.4 }
match_volatility = true
factors = "factors.csv"
"""


@pytest.fixture
def write(workspace):
    """Writes the spec. Until 2003 each name in turn gains 1% a day, and then S000 see-saws."""
    prices = random_walks(800, 5)
    late = prices.index.year >= 2003
    turns = (np.arange(800) // 125 % 4)[:, None] == np.arange(5)
    prices *= np.exp((0.01 * turns * ~late[:, None]).cumsum(axis=0))
    prices.loc[late, "S000"] *= np.where(prices.index[late].month % 2, 1.5, 1)
    prices.to_parquet("prices.parquet")
    (100 * prices[["S001"]].pct_change()).rename(columns={"S001": "SMB"}).to_csv("factors.csv")

    def spec(more="", old="", new=""):
        (workspace.research / "specs" / "mine.toml").write_text((SPEC + more).replace(old, new))

    return spec


@pytest.fixture
def freeze(monkeypatch):
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    return lambda: freezing.freeze(load_plan("mine"), load_market(load_plan("mine")))


def test_a_study_keeps_out_of_the_holdout_and_counts_all_that_it_tried(write):
    write(FULL)
    done = study("mine")
    assert done.run.market.index[-1] == done.walk.nav.index[-1] == pd.Timestamp("2002-12-31")
    assert {trial["last_day"] for trial in current_ledger().listing()} == {"2002-12-31"}
    assert done.verdict.trials == len(current_ledger().listing()) == 12 + 2
    assert (done.label, done.passed, done.stamps, done.held_out) == ("beats", True, [], None)
    assert list(done.neighbours.index) == [
        f"lookback={days}, top={top}" for days in (10, 20, 40) for top in (1, 2)
    ]
    mix, matched = "60% S004 + 40% S000", " at the same volatility"
    assert list(done.baselines) == [mix, f"equal weight{matched}", mix + matched]
    assert list(done.attribution.index) == ["alpha", "SMB"]
    page = run_essay("study", spec="mine")
    assert "from 2003-01-02 on are sealed" in page.text
    assert "of the 6 within one step" in page.text
    assert page.study.to_dict() == done.to_dict()
    own, equal = (x["2002-12-31"] / x["2001-12-31"] for x in (done.run.nav, done.run.benchmark))
    assert page.years[2002] == pytest.approx(own - equal)


def test_a_failed_holdout_takes_away_beats_for_good(write, freeze):
    write("holdout = 2003-01-02")
    assert freeze().verdict == "no study yet"
    study("mine")
    assert freeze().verdict == "beats"
    opened = study("mine", open_holdout=True)
    assert opened.held_out["days"] == (pd.read_parquet("prices.parquet").index.year >= 2003).sum()
    assert opened.checks.met.tolist() == [True, True, False]
    assert (opened.verdict.label, opened.label, opened.stamps) == ("beats", "no evidence", [])
    sealed = study("mine")
    assert (sealed.label, freeze().verdict) == ("no evidence", "no evidence")
    assert "opened once" in sealed.stamps[0]
    page = run_essay("study", spec="mine", open_holdout=True)
    assert "! The holdout has been opened 2 times" in page.text
    again = page.study
    assert again.answer.startswith("No evidence: mine misses its pass mark")
    assert again.answer.endswith("The report is stamped.")


@pytest.mark.parametrize(
    ("more", "old", "new"),
    [
        ("holdout = 2003-01-02", "[[sleeve]]", "cost_bps = 4\n[[sleeve]]"),
        ("holdout = 2003-01-02", "portfolios = 5", "portfolios = 6"),
        ("holdout = 2003-01-02", ', "S003"]', ', "S004"]'),
        ("", "[[sleeve]]", "end = 2002-12-31\n[[sleeve]]"),
    ],
)
def test_no_edit_or_new_name_shakes_off_an_opened_holdout(write, workspace, more, old, new):
    write("holdout = 2003-01-02")
    opened = study("mine", open_holdout=True).held_out
    write(more, old, new)
    (workspace.research / "specs/mine.toml").rename(workspace.research / "specs/fresh.toml")
    later = study("fresh")
    assert (later.label, later.holdout) == ("no evidence", np.datetime64("2003-01-02"))
    assert later.held_out["days"] == opened["days"]
    assert later.checks.met.tolist()[-2:] == [True, False]


def test_a_study_from_before_the_opening_earns_nothing_after_it(write, freeze):
    write("holdout = 2003-01-02")
    study("mine")
    write("holdout = 2003-01-02", "top = 1", "top = 2")
    study("mine", open_holdout=True)
    write("holdout = 2003-01-02")
    assert freeze().verdict == "no study yet"


def test_data_cut_short_of_an_opened_holdout_misses_the_pass_mark(write):
    write("holdout = 2003-01-02")
    study("mine", open_holdout=True)
    cut = study("mine", pd.read_parquet("prices.parquet")[:"2002"])
    assert cut.checks.iloc[-1].tolist()[::2] == ["not in this data", False]


def test_a_later_holdout_stays_sealed_while_the_opened_one_is_scored(write):
    write("holdout = 2003-01-02")
    study("mine", pd.read_parquet("prices.parquet")[:"2003-06"], open_holdout=True)
    write("holdout = 2003-10-01")
    assert f"{study('mine').opened['2003-01-02'].returns.index[-1]:%F}" == "2003-09-30"


@pytest.fixture
def half_opened(write, workspace):
    """The workspace's holdout, opened while the data ended in June. Gives a way to move it."""

    def hide(day):
        (workspace.research / WORKSPACE_FILE).write_text(f"holdout = {day}")

    write()
    hide("2003-01-02")
    study("mine", pd.read_parquet("prices.parquet")[:"2003-06"], open_holdout=True)
    return hide


def test_scoring_an_opened_holdout_on_later_days_is_a_look_at_them(half_opened):
    last = study("mine").opened["2003-01-02"].returns.index[-1]
    study("mine")
    looks = [x["last_day"] for x in current_ledger().entries("opening")]
    assert looks == ["2003-06-30", f"{last:%F}"]
    half_opened("2003-07-01")
    assert "opened 2 times" in study("mine", open_holdout=True).stamps[0]


def test_a_holdout_after_the_last_day_seen_is_clean_and_the_old_one_still_counts(half_opened):
    half_opened("2003-07-01")
    (stamp,) = study("mine").stamps
    assert "opened once" in stamp
    first = study("mine", open_holdout=True)
    assert (first.stamps, sorted(first.opened)) == ([], ["2003-01-02", "2003-07-01"])
    (stamp,) = study("mine", open_holdout=True).stamps
    assert "opened 2 times" in stamp


def test_a_later_holdout_that_a_trial_saw_is_stamped(half_opened):
    half_opened("2030-01-01")
    tb.backtest("momentum", tb.load("prices.parquet"))
    half_opened("2003-07-01")
    for opening in (False, True):
        stamp = study("mine", open_holdout=opening).stamps[-1]
        assert "1 trial on these symbols saw days from 2003-07-01" in stamp


def test_an_opening_that_noted_no_first_day_opens_the_holdout_that_it_reached(write):
    names, days = Names(["S000"], False), {"first_day": None, "last_day": "2003-06-02"}
    current_ledger().note("opening", rule="old", spec=None, names=names, **days)
    write("holdout = 2003-10-01")
    assert study("mine").opened == {}
    write("holdout = 2003-01-02")
    assert list(study("mine").opened) == ["2003-01-02"]


def test_other_data_for_the_same_spec_is_scored_on_its_own_holdout(write):
    write("holdout = 2003-01-02", 'symbols = ["S000", "S001", "S002", "S003"]', "")
    study("mine", open_holdout=True)
    other = tb.load(random_walks(800, 4, seed=7).add_prefix("X"))
    found = study("mine", other)
    with tb.private_ledger():
        params = {"lookback": 20, "skip": 0, "top": 1}
        own = tb.backtest("momentum", other, params=params, start="2003-01-02")
    assert found.held_out["active_return"] == pytest.approx(
        (own.returns - own.benchmark_returns).mean() * 252
    )
    assert "opened once" in found.stamps[0]


@pytest.mark.parametrize(
    "other", [{"data": random_walks(800, 5, seed=3)}, {"cost_bps": 0}, {"cash_rate": 0.09}]
)
def test_only_a_verdict_on_the_specs_own_data_and_terms_is_earned(write, other):
    write()
    plan, ledger = load_plan("mine"), current_ledger()
    own = study("mine").to_dict()
    assert study("mine", **other).to_dict() != own
    assert earned(ledger, plan) == earned(ledger, plan, load_market(plan)) == own
    for changed in (random_walks(800, 5, seed=4), random_walks(80, 5, start="2010-01-04")):
        assert earned(ledger, plan, load_market(plan, changed)) is None


def test_a_verdict_on_a_list_that_was_dated_by_hand_is_not_the_specs(write):
    write()
    plan = load_plan("mine")
    study("mine", tb.load("prices.parquet", as_of="2000-01-03"))
    assert earned(current_ledger(), plan, load_market(plan)) is None


def test_a_rule_is_studied_with_no_spec_file_as_its_spec_would_be(write):
    write("holdout = 2003-01-02\ngrid = { top = [1, 2] }\ntrain = 100")
    market = tb.load("prices.parquet", symbols=["S000", "S001", "S002", "S003"])
    terms = {
        "holdout": "2003-01-02",
        "grid": {"top": np.arange(1, 3)},
        "train": 100,
        "vouch": "Yes.",
    }
    params = {"lookback": 20, "skip": 0, "top": 1}
    done = tb.study("momentum", market, hypothesis="<b>Winners</b> win.", params=params, **terms)
    assert (done.name, done.spec) == ("momentum", None)
    assert done.checks.equals(study("mine").checks)
    assert done.answer in repr(done)
    assert "<td>yes</td>" in done._repr_html_()
    with pytest.raises(TarebookError, match="Study a rule as"):
        tb.study(lambda view: None, market)
    with pytest.raises(TarebookError, match="'trian' is not a"):
        tb.study("momentum", market, hypothesis="x", trian=5)


def test_beating_in_hindsight_is_not_enough(write):
    write("holdout = 2003-01-02\ngrid = { top = [1, 2] }\ntrain = 300")
    done = study("mine")
    assert (done.verdict.label, done.walk_verdict.label) == ("beats", "too little data")
    assert (done.checks.met.tolist(), done.label) == ([True, False, True, True], "no evidence")


def test_a_verdict_belongs_only_to_the_spec_that_earned_it(write, freeze):
    write(old="[[sleeve]]", new="end = 2002-12-31\n[[sleeve]]")
    assert study("mine").label == "beats"
    write(old="top = 1", new="top = 2")
    assert freeze().verdict == "no study yet"


def test_a_verdict_on_simulated_prices_is_not_frozen_for_real_ones(write, freeze):
    write("holdout = 2003-01-02")
    assert study("mine", tb.load("prices.parquet", simulated=True)).answer.startswith("SIMULATED")
    assert freeze().verdict == "no study yet"


@pytest.mark.parametrize("mark", ["active_return = 0.99", "p_value = 0.0001"])
def test_a_stricter_pass_mark_is_held_to(write, mark):
    write(f"holdout = 2003-01-02\npass_mark = {{ {mark} }}", "top = 1", "top = 2")
    done = study("mine")
    assert (done.verdict.label, done.label, done.passed) == ("beats", "no evidence", False)


def test_an_old_pass_mark_of_five_percent_is_held_to_the_verdicts_own_level(write):
    for mark in ("pass_mark = { p_value = 0.05 }", f"pass_mark = {{ p_value = {LEVEL} }}", ""):
        write(mark)
        done = study("mine")
        assert (done.checks.needed.iloc[0], done.stamps) == (f"beats, p <= {LEVEL}", [])


def test_a_study_that_lacks_only_the_researchers_word_is_unchecked(write):
    market = tb.load("prices.parquet").until("2002-12-31")
    table = tb.top(market.total_return().pct_change(20)[20:], 1)
    terms = {"hypothesis": "Trends last."}
    assert tb.study(table, market, **terms).label == "unchecked"
    assert tb.study(table, market, pass_mark={"p_value": 1e-9}, **terms).label == "no evidence"
    vouched = tb.study(table, market, vouch="I made it up.", **terms)
    assert vouched.label == "beats"
    assert 'vouches: "I made it up."' in vouched.answer


def test_moving_the_goalposts_or_peeking_is_stamped(write):
    write("pass_mark = { active_return = 0.5 }")
    assert study("mine").stamps == []
    write("holdout = 2003-01-02", "keep", "go on")
    assert study("mine").stamps == [
        *(
            f"Its {x} has changed since an earlier study of mine."
            for x in ("hypothesis", "pass mark", "holdout")
        ),
        "1 trial on these symbols saw days from 2003-01-02 on without opening the holdout, "
        "so those days are not unseen.",
    ]


def test_a_specs_backtest_keeps_out_of_its_holdout_too(write):
    write("holdout = 2003-01-02")
    assert load_plan("mine").backtest(tb.load("prices.parquet")).nav.index[-1].year == 2002


@pytest.mark.parametrize(
    ("more", "old", "options", "message"),
    [
        ("", "Winners <b>keep</b> winning.", {}, "write hypothesis"),
        ("holdout = 2030-01-01", "#", {"open_holdout": True}, "no holdout to open"),
        ("pass_mark = { p_value = 0.1 }", "#", {}, "study.pass_mark.p_value"),
        ("benchmark = { S000 = 0.6, S001 = 0.6 }", "#", {}, "total at most 1"),
        ("holdout = 2022", "#", {}, "study.holdout"),
        ("grid = { top = [] }", "#", {}, "study.grid.top"),
    ],
)
def test_a_study_that_cannot_be_run_says_why(write, more, old, options, message):
    write(more, old, "")
    with pytest.raises(TarebookError, match=message):
        study("mine", **options)


def test_cash_earns_a_given_rate_in_the_second_benchmark_too(write):
    write("benchmark = { S000 = 1e-9 }")
    Path("rate.csv").write_text("observation_date,DTB3\n2000-12-29,4.0\n2005-01-03,4.0\n")
    done = study("mine", cash_rate="rate.csv")
    assert set(done.run.market.cash_rate) == {0.04}
    (nav,) = done.baselines.values()
    assert nav.iloc[252] / nav.iloc[0] == pytest.approx(1.04)


def test_a_spec_off_the_grid_has_the_nearest_value_as_its_centre(write):
    write("grid = { lookback = [5, 10, 22, 40, 60] }\ntrain = 100")
    assert study("mine").neighbours.lookback.tolist() == [10, 22, 40]


def test_sections_with_nothing_to_show_say_so(write):
    write('benchmark = "X"\nbenchmark_data = "x.parquet"', "portfolios = 5", "portfolios = 0")
    pd.read_parquet("prices.parquet")[["S004"]].rename(columns={"S004": "X"}).to_parquet(
        "x.parquet"
    )
    page = run_essay("study", spec="mine", cost_bps=40)
    assert (list(page.study.baselines), page.run.settings.cost_bps) == (["X"], 40)
    for reason in ("has no grid", "No days of this data are held", "No random", "No factors"):
        assert reason in page.text


def test_the_command_publishes_a_study_of_a_rule_that_cannot_be_pickled(write, workspace, tarebook):
    rule = (
        "import threading\nfrom tarebook.sleeves.rules import momentum\nLOCK = threading.Lock()\n"
    )
    rule += "def mine(view, lookback, skip, top):\n    with LOCK:\n"
    (workspace.research / "rules.py").write_text(
        f"{rule}        return momentum(view, lookback, skip, top)"
    )
    write(FULL, '"momentum"', '"rules.py:mine"')
    done = tarebook("study", "mine", "--data", workspace.root / "prices.parquet", "--json")
    assert done.returncode == 0, done.stderr
    result, page = json.loads(done.stdout), (workspace.reports / "study-mine.html").read_text()
    assert result["answer"] in page
    assert "Winners &lt;b&gt;keep&lt;/b&gt; winning." in page
    assert str(workspace.root) not in page
    assert page.count("<img") == 7
    assert current_ledger().count() == result["as_written"]["trials"] == 14


def test_outside_a_workspace_a_study_still_opens_its_holdout_and_says_it_went_unrecorded():
    market = tb.load(random_walks(600, 4))
    done = tb.study(
        "trend", market, hypothesis="Trends last.", holdout="2003-01-02", open_holdout=True
    )
    assert done.held_out["days"] == 100
    assert done.stamps == ["Outside a workspace, looks at the holdout are not recorded."]


def test_a_spec_is_not_studied_away_from_its_own_trials(workspace):
    desk = init_workspace(workspace.root / "desk")
    with chdir(desk.root):
        tb.backtest("momentum", tb.load("sample", end="1992"))
    with pytest.raises(tb.TarebookError, match="whose trials would not be counted"):
        tb.study(desk.research / "specs/momentum.toml")
