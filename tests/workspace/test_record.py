"""The record in git: clones, merges, lost private state, and ledgers of earlier versions."""

import shutil
import sqlite3
import subprocess
from contextlib import chdir, closing

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import TarebookError
from tarebook.harness.trials import names_of, other_trials
from tarebook.workspace.folders import Workspace, find_workspace
from tarebook.workspace.ledger import record
from tarebook.workspace.ledger.record import FORMAT, Names, Scope, Trial
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.trials import current_ledger
from tests.markets import random_walks

PRICES = random_walks(400, 6)


def momentum(view, top=2, lookback=20):
    return tb.top(view.ret(lookback), top)


@pytest.fixture(scope="module")
def market():
    return tb.load(PRICES)


def git(*arguments):
    who = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *who, *map(str, arguments)], text=True)


def commit():
    git("add", "--all")
    git("commit", "--quiet", "--message=Work")


@pytest.fixture
def clone(workspace, tmp_path):
    """Commits the workspace, and clones it."""
    git("init", "--quiet", "--initial-branch=main")
    (workspace.root / ".gitignore").write_text(".tarebook/\n")

    def make():
        commit()
        git("clone", "--quiet", workspace.root, tmp_path / "clone")
        return Workspace(tmp_path / "clone")

    return make


def tops():
    return sorted(trial["params"]["top"] for trial in current_ledger().listing())


def others(run):
    return other_trials(run.returns.to_frame(), run.benchmark_returns, run)


def test_two_clones_that_both_worked_merge_with_no_conflict(workspace, market, clone):
    tb.sweep(momentum, market, {"top": [1, 2]})
    theirs = clone()
    assert find_workspace(theirs.research) == theirs and not theirs.reports.exists()
    for place, tried in ((workspace, [3, 4]), (theirs, [4, 5])):
        with chdir(place.root):
            tb.sweep(momentum, market, {"top": tried}, holdout="2002-01-03", open_holdout=True)
            record.begin_book(place, "mine", "forward", first_day="2002-08-01")
            commit()
    git("pull", "--quiet", "--no-rebase", "--no-edit", theirs.root, "main")
    assert tops() == [1, 2, 3, 4, 5]
    assert len(current_ledger().openings(Names(["s000"], False))) == 2
    assert [book["first_day"] for book in record.books_begun(workspace)] == ["2002-08-01"] * 2
    assert git("status", "--porcelain") == ""


def test_one_kernel_that_works_on_two_branches_leaves_no_conflict(market, clone):
    tb.backtest(momentum, market, params={"top": 1})
    clone()
    for branch, top in (("one", 2), ("two", 3)):
        git("switch", "--quiet", "--create", branch, "main")
        tb.backtest(momentum, market, params={"top": top})
        commit()
    git("merge", "--quiet", "--no-edit", "one")
    assert tops() == [1, 2, 3]


@pytest.mark.parametrize("loss", ["clone", "deleted", "emptied", "damaged"])
def test_without_its_private_state_a_verdict_is_never_kinder(workspace, market, clone, loss):
    grid = {"top": [1, 2, 3], "lookback": [5, 10, 20, 40]}
    runs = tb.sweep(momentum, market, grid)
    best = runs.run(runs.table.information_ratio.idxmax())
    authors, place, path = tb.judge(best), workspace, current_ledger().path
    if loss == "clone":
        place = clone()
    elif loss == "deleted":
        shutil.rmtree(workspace.home)
    else:
        path.write_bytes(b"" if loss == "emptied" else path.read_bytes()[:5000])
    with chdir(place.root):
        assert (others(best).count, others(best).missing) == (11, 11)
        assert tb.judge(best).p_value >= authors.p_value
        tb.sweep(momentum, market, grid)
        assert (tb.judge(best).p_value, tb.judge(best).trials) == (authors.p_value, 12)


def test_a_record_that_git_discards_is_written_again(workspace, market):
    tb.sweep(momentum, market, {"top": [1, 2]})
    shutil.rmtree(workspace.record)
    tb.backtest(momentum, market, params={"top": 3})
    shutil.rmtree(workspace.home)
    assert tops() == [1, 2, 3]


def test_damaged_returns_stop_a_verdict(workspace, market):
    tb.sweep(momentum, market, {"top": [1, 3]})
    with closing(sqlite3.connect(current_ledger().path)) as link, link:
        link.execute("UPDATE blocks SET content = substr(content, 1, 99)")
    with pytest.raises(TarebookError, match="is damaged"):
        tb.judge(tb.backtest(momentum, market))


def test_an_empty_ledger_with_no_record_to_rebuild_it_from_is_refused(workspace, market):
    workspace.home.mkdir()
    current_ledger().path.touch()
    with pytest.raises(TarebookError, match="is empty"):
        tb.backtest(momentum, market)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("\n", "\r\n\n"), None),
        (str.rstrip, None),
        (lambda text: text + '{"kind":"tri', None),
        (lambda text: text + "<<<<<<< HEAD\n", "Line 5 of .* is damaged"),
        (lambda text: text.replace(f": {FORMAT}}}", f": {FORMAT + 1}}}"), "newer tarebook"),
    ],
)
def test_a_changed_file_of_the_record_is_read_whole_or_refused(workspace, market, edit, message):
    tb.backtest(momentum, market, params={"top": 1})
    (path,) = workspace.record.iterdir()
    path.write_text(edit(path.read_text()), newline="")
    shutil.rmtree(workspace.home)
    if message is None:
        assert tops() == [1]
    else:
        with pytest.raises(TarebookError, match=message):
            tops()


def test_a_trial_takes_under_a_thousand_bytes_of_git_and_a_quarter_of_its_floats(workspace, market):
    count, days = 500, 5000
    tb.sweep(momentum, market, {"top": [1]})
    (facts,) = current_ledger().entries("trial")
    facts = {key: facts[key] for key in facts.keys() - {"kind", "key", "scope", "checksum"}}
    returns = np.random.default_rng(0).normal(0, 0.01, (count, days))
    dates = np.arange(days).astype("datetime64[D]")
    scope = Scope(Names(["A"], False), "", "", dates, np.zeros(days))
    trials = (Trial(facts, {"n": number}, row) for number, row in enumerate(returns))
    current_ledger().record_trials(scope, trials)
    assert current_ledger().count() == count + 1
    assert sum(record.sizes(workspace.record).values()) < 1000 * count
    assert current_ledger().path.stat().st_size < returns.nbytes / 4


def test_a_ledger_of_the_first_version_moves_into_the_record(workspace, repository):
    workspace.home.mkdir()
    shutil.copy(repository / "tests/fixtures/trials_v1.db", current_ledger().path)
    assert tops() == [1, 2]
    short, terms = tb.load(PRICES[:60], cash_rate=0), {"cost_bps": 3.5}
    with tb.private_ledger():
        first = tb.backtest(momentum, short, params={"top": 1}, **terms)
    (group,) = others(tb.backtest(momentum, short, params={"top": 3}, **terms)).groups()
    assert group.returns[:, 0] == pytest.approx(first.returns.to_numpy(), abs=1e-4)
    assert list(pd.DatetimeIndex(group.days)) == list(first.returns.index)
    shutil.rmtree(workspace.home)
    assert tops() == [1, 2, 3]


def test_a_folder_called_research_is_not_a_workspace_by_that_alone(tmp_path):
    (tmp_path / "research" / "specs").mkdir(parents=True)
    assert find_workspace() is None
    (tmp_path / "research" / "specs" / "mine.toml").touch()
    assert Ledger.of(find_workspace()).record == tmp_path / "research" / "record"


def test_the_first_format_of_the_record_and_its_index_opens(workspace, repository):
    """It was written on PRICES[:300], by a sweep of `top` over 1 and 2 that opened a holdout."""
    shutil.copytree(repository / "tests/fixtures/record_v1", workspace.record)
    renamed = tb.load(PRICES[:300].add_prefix("X"))
    run = tb.backtest(lambda view: momentum(view, 3), renamed)
    assert (others(run).count, others(run).missing) == (2, 2)
    assert [x["first_day"] for x in current_ledger().openings(names_of(renamed))] == ["2002-01-03"]
    assert [book["spec"] for book in record.books_begun(workspace)] == ["mine"]
    shutil.copy(repository / "tests/fixtures/trials_v2.db", current_ledger().path)
    (group,) = others(run).groups()
    with tb.private_ledger():
        first = tb.backtest(
            momentum, tb.load(PRICES[:300], cash_rate=0), params={"top": 1}, cost_bps=5
        )
    assert group.returns[:, 0] == pytest.approx(first.returns.to_numpy(), abs=1e-4)
