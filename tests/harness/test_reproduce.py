"""A colleague with a clone and the same prices gets the recorded verdict, or is told why not."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import tarebook as tb
from tarebook.cli.main import app
from tarebook.data.studies import reproduce
from tarebook.harness.holdout import WORKSPACE_FILE
from tarebook.harness.study import reproduce as reproducing
from tarebook.harness.study.reproduce import CANNOT_TRY, DIFFERS, SAME
from tarebook.workspace.ledger import record
from tests.markets import random_walks

PRICES = random_walks(650, 4)
RULE = "import tarebook as tb\ndef mine(view, top=1):\n    return tb.top(view.ret(20), top)\n"
SPEC = """
hypothesis = "Winners keep winning."
data = "prices.parquet"
[[sleeve]]
rule = "rules.py:mine"
[study]
grid = { top = [1, 2] }
train = 100
holdout = 2003-01-02
"""


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    """A workspace whose study counted trials that the spec does not run, and that study."""
    root = tmp_path_factory.mktemp("author")
    (root / "research/specs").mkdir(parents=True)
    (root / "research/specs/mine.toml").write_text(SPEC)
    (root / "research/rules.py").write_text(RULE)
    PRICES.to_parquet(root / "prices.parquet")
    with chdir(root):
        tb.sweep("trend", tb.load(PRICES[:500]), {"window": range(5, 60, 10)})
        return root, tb.study("mine", open_holdout=True).to_dict()


@pytest.fixture
def study(authors, tmp_path, monkeypatch):
    """The author's study, seen from a copy that has none of their private state."""
    shutil.copytree(authors[0], tmp_path / "clone", ignore=shutil.ignore_patterns(".tarebook"))
    monkeypatch.chdir(tmp_path / "clone")
    return authors[1]


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_clone_gets_the_recorded_verdict_and_adds_nothing_to_the_record(study):
    before = record.sizes(Path("research/record"))
    done = CliRunner().invoke(app, ["reproduce", "mine", "--json"])
    assert done.exit_code == SAME, done.output
    result = json.loads(done.stdout)
    assert result["differences"] == {}
    for part in ("as_written", "walk_forward", "holdout"):
        assert result["found"][part]["p_value"] == study[part]["p_value"]
    assert record.sizes(Path("research/record")) == before
    # Without the recorded draws, the trials that the spec does not run count more harshly.
    assert tb.study("mine").verdict.p_value > study["as_written"]["p_value"]


def test_later_trials_rows_and_versions_are_named_but_change_nothing(study, monkeypatch):
    tb.backtest("momentum", tb.load(PRICES))
    later = random_walks(700, 4)[650:]
    pd.concat([PRICES, later]).to_parquet("prices.parquet")
    monkeypatch.setattr(reproducing, "described", lambda: "tarebook 9")
    done = reproduce("research/specs/mine.toml")
    assert (done.exit_code, list(done.differences)) == (SAME, ["trials", "version"])
    assert "Trials: A new study would count 1 trial more." in repr(done)


@pytest.mark.parametrize(
    ("change", "what", "words"),
    [
        (lambda: (PRICES**1.01).to_parquet("prices.parquet"), "data", "prices.parquet"),
        (lambda: edit("research/rules.py", "20", "21"), "code", "the code of rules.py:mine"),
        (lambda: edit("research/specs/mine.toml", "100", "120"), "code", "the spec's study"),
    ],
)
def test_it_says_what_differs(study, change, what, words):
    change()
    done = reproduce("mine")
    assert done.exit_code == DIFFERS
    assert words in done.differences[what]
    assert done.differences.keys() <= {what, "trials"}
    assert study["answer"] in repr(done)


def hide(day):
    Path("research", WORKSPACE_FILE).write_text(f"holdout = {day}")


def test_a_holdout_that_was_set_since_changes_nothing_and_still_holds(study):
    hide("2002-06-03")
    before = record.sizes(Path("research/record"))
    done = reproduce("mine")
    assert (done.exit_code, done.differences, done.found["answer"]) == (SAME, {}, study["answer"])
    assert record.sizes(Path("research/record")) == before
    assert tb.backtest("momentum", tb.load(PRICES)).nav.index[-1] == pd.Timestamp("2002-05-31")


def test_a_holdout_that_was_lifted_since_changes_nothing(study):
    hide("2002-06-03")
    tb.study("mine")
    hide("2030-01-01")
    done = reproduce("mine")
    assert (done.exit_code, done.differences) == (SAME, {})


def test_it_is_no_way_to_try_another_rule_on_held_out_days(study):
    hide("2002-06-03")
    edit("research/rules.py", "20", "21")
    before = record.sizes(Path("research/record"))
    done = reproduce("mine")
    assert (done.exit_code, list(done.differences)) == (CANNOT_TRY, ["code"])
    assert "the holdout now hides its days from 2002-06-03" in done.answer
    assert record.sizes(Path("research/record")) == before


def test_a_record_that_lacks_trials_does_not_pass(study):
    (path,) = Path("research/record").glob("*.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if '"window":15' not in line))
    done = reproduce("mine")
    assert done.exit_code == DIFFERS
    assert "lacks 1 trial" in done.differences["trials"]


def test_with_no_study_or_no_data_it_cannot_try(study, tmp_path):
    assert CliRunner().invoke(app, ["reproduce", "other"]).exit_code == CANNOT_TRY
    moved = Path("prices.parquet").rename(tmp_path / "copy.parquet")
    done = reproduce("mine")
    assert (done.exit_code, "Give your copy with --data" in done.answer) == (CANNOT_TRY, True)
    assert reproduce("mine", moved).exit_code == SAME


def test_a_study_keeps_the_bill_rates_that_it_used(study):
    done = reproduce("mine", tb.load("prices.parquet", cash_rate=0.2))
    assert (done.exit_code, done.differences) == (SAME, {})


def test_a_study_keeps_its_rates_and_costs_and_no_path_from_outside(study, tmp_path):
    PRICES.to_parquet(tmp_path / "mine.parquet")
    Path("rate.csv").write_text("date,DTB3\n2000-12-29,4.0\n2002-03-05,2.5\n2005-01-03,1.0\n")
    tb.study("mine", tmp_path / "mine.parquet", cash_rate="rate.csv", cost_bps=25)
    assert not any(str(tmp_path) in x.read_text() for x in Path("research/record").glob("*.jsonl"))
    Path("rate.csv").unlink()
    (tmp_path / "mine.parquet").rename("mine.parquet")
    done = reproduce("mine")
    assert (done.exit_code, done.differences) == (SAME, {})
