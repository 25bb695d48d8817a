import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import TarebookError
from tarebook.harness import journal
from tarebook.harness.counting import other_trials
from tarebook.harness.grid import Grid
from tarebook.workspace import trial_ledger, trials
from tarebook.workspace.trials import LEDGER_FILE, current_ledger, use_private_ledger
from tests.markets import random_walks

PRICES = random_walks(400, 6)
TOPS = {"top": [1, 2, 3, 4, 5]}


def momentum(view, top=2, lookback=20):
    return tb.top(view.ret(lookback), top)


@pytest.fixture(scope="module")
def market():
    return tb.load(PRICES)


@pytest.fixture
def private(monkeypatch):
    monkeypatch.setattr(trials, "_private", [])
    return use_private_ledger


def listed():
    return current_ledger().listing()


def others(result):
    return np.hstack([np.zeros((len(result.returns), 0)), *other_trials(result)])


def test_outside_a_workspace_nothing_is_written_or_loaded(tmp_path):
    script = (
        "import sys, tarebook as tb; m = tb.load('sample').until('1992-01-01');"
        "tb.backtest('momentum', m); tb.sweep('momentum', m, {'top': [1, 2]});"
        "print({'sqlite_utils', 'pydantic', 'scipy', 'matplotlib', 'loky'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert list(tmp_path.iterdir()) == []


def test_a_backtest_is_recorded_once_however_it_is_rerun(workspace, market):
    run = tb.backtest(momentum, market, params={"top": 3}, cost_bps=5)
    tb.backtest(
        momentum, tb.load(PRICES), params={"top": np.int64(3), "lookback": 20}, cost_bps=5.0
    )
    tb.sweep(momentum, market, {"top": [3]}, cost_bps=5)
    (trial,) = listed()
    assert (trial["rule"], trial["params"]) == ("momentum", {"top": 3})
    assert trial["settings"] == {"every": "month", "cost_bps": 5, "fill": "close"}
    assert (trial["fingerprint"], trial["symbols"]) == (market.fingerprint, list(PRICES))
    assert (trial["first_day"], trial["last_day"]) == (str(market.dates[21]), str(market.dates[-1]))
    assert trial["active_return"] == pytest.approx(
        (run.returns - run.benchmark_returns).mean() * 252
    )
    assert others(run).shape[1] == 0


def test_other_parameters_settings_code_or_scores_are_new_trials(workspace, market):
    def scaled(by):
        return lambda view: momentum(view) * by

    tb.backtest(momentum, market)
    tb.backtest(momentum, market, params={"top": 1})
    tb.backtest(momentum, market, cost_bps=9)
    tb.backtest(momentum, market, limits={"max_position": 0.2})
    for by in (0.5, 0.6):
        tb.backtest(scaled(by), market)
        tb.backtest(momentum, tb.load(PRICES, scores={"tone": PRICES * by}))
    assert len(listed()) == 8
    assert len({trial["code"] for trial in listed()}) == 3
    assert listed()[3]["settings"]["max_position"] == 0.2


def test_a_result_that_changes_behind_the_codes_back_is_a_new_trial(workspace, market):
    def from_file(view):
        return momentum(view, int(Path("top.txt").read_text()))

    for top in "121":
        Path("top.txt").write_text(top)
        tb.backtest(from_file, market)
    assert len(listed()) == 2


def test_others_count_against_their_own_benchmark_and_only_on_their_own_days(
    workspace, market, monkeypatch
):
    monkeypatch.setattr(trial_ledger, "BLOCK_TRIALS", 2)
    days = market.index
    run = tb.backtest(
        momentum, market.select(["S000", "S001", "S002"]), start=days[100], end=days[300]
    )
    counted = [
        tb.backtest(momentum, market, start=days[200], cost_bps=50),
        tb.backtest(momentum, market.select(["S002", "S003", "S004"]), end=days[100]),
        tb.backtest(momentum, market, start=days[300]),
    ]
    tb.backtest(momentum, market, end=days[99])
    tb.backtest(momentum, market, start=days[301])
    tb.backtest(momentum, market.select(["S003", "S004", "S005"]))
    tb.backtest(momentum, tb.load(PRICES * 2, simulated=True))
    expected = pd.concat([x.returns - x.benchmark_returns for x in counted], axis=1, sort=True)
    assert np.array_equal(others(run), expected.reindex(run.returns.index).fillna(0))


def test_a_verdict_counts_them_and_borrows_nothing_from_a_good_one(workspace, market):
    future = PRICES.shift(-2) / PRICES.shift(-1)
    run = tb.backtest(momentum, market)
    alone = tb.judge(run)
    oracle = tb.backtest(future.eq(future.max(axis=1), axis=0).astype(float), market)
    runs = tb.sweep(momentum, market, TOPS)
    assert tb.judge(oracle).label == "beats"
    assert (alone.trials, tb.judge(run).trials, tb.judge(runs).other_trials) == (1, 6, 1)
    assert tb.judge(run).p_value > alone.p_value > 0.05


def test_a_walk_forward_and_its_variants_are_all_trials(workspace, market):
    run = tb.walk_forward(momentum, market, TOPS, train=60, test=40)
    assert [trial["rule"] for trial in listed()] == ["momentum"] * 5 + ["momentum (walk-forward)"]
    assert others(run).shape[1] == 5


def test_a_private_ledger_neither_reads_nor_writes_the_workspaces(workspace, market, private):
    tb.backtest(momentum, market, params={"top": 1})
    private()
    run = tb.backtest(momentum, market)
    assert others(run).shape[1] == 0
    assert [trial["params"] for trial in listed()] == [{}]
    assert [trial["params"] for trial in current_ledger(shared=True).listing()] == [{"top": 1}]


class Interrupted:
    """Sweeps that stop at their fourth variant, as they would on Ctrl-C."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch

    def __call__(self, *arguments, **keywords):
        whole = Grid.run

        def run(grid, label, *rest):
            if label == "top=4":
                raise KeyboardInterrupt
            return whole(grid, label, *rest)

        with self.monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Grid, "run", run)
            tb.sweep(*arguments, **keywords)


@pytest.fixture
def interrupt(workspace, monkeypatch):
    return Interrupted(monkeypatch)


def test_an_interrupted_sweep_resumes_and_a_finished_one_runs_anew(interrupt, market):
    interrupt(momentum, market, TOPS)
    assert len(listed()) == 3
    resumed, again = tb.sweep(momentum, market, TOPS), tb.sweep(momentum, market, TOPS)
    assert (resumed.resumed, again.resumed, len(listed())) == (2, 0, 5)
    assert resumed.returns.equals(again.returns)
    assert resumed.table.equals(again.table)


def test_nothing_is_resumed_after_a_change_of_code_data_settings_or_engine(
    interrupt, market, monkeypatch
):
    def late_change(by):
        return lambda view, top: (
            momentum(view, top) * (by if top == 2 and view.today.year > 2001 else 1)
        )

    interrupt(late_change(1), market, TOPS)
    assert tb.sweep(late_change(0.5), market, TOPS).resumed == 0
    assert tb.sweep(late_change(1), market, TOPS, volume_cap=0.2).resumed == 0
    assert tb.sweep(late_change(1), tb.load(PRICES, scores={"x": PRICES}), TOPS).resumed == 0
    with monkeypatch.context() as patch:
        patch.setattr(journal, "engine_version", lambda: "newer")
        assert tb.sweep(late_change(1), market, TOPS).resumed == 0
    assert tb.sweep(late_change(1), market, TOPS).resumed == 2


@pytest.mark.parametrize(("edited", "resumed"), [(1, 0), (2, 1)])
def test_a_file_that_a_rule_reads_cannot_leave_a_stale_result(interrupt, market, edited, resumed):
    def from_file(view, top):
        return momentum(view, top) * float(Path(f"{top}.txt").read_text())

    for top in TOPS["top"]:
        Path(f"{top}.txt").write_text("1")
    interrupt(from_file, market, TOPS)
    Path(f"{edited}.txt").write_text("0.5")
    runs = tb.sweep(from_file, market, TOPS)
    assert runs.resumed == resumed
    assert runs.returns.equals(tb.sweep(from_file, market, TOPS).returns)


def test_a_sweep_saves_as_it_goes(workspace, market, monkeypatch):
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)

    def watching(view, top):
        if top == 4 and view.today == PRICES.index[20]:
            Path("seen.txt").write_text(str(len(listed())))
        return momentum(view, top)

    tb.sweep(watching, market, TOPS, workers=1)
    assert Path("seen.txt").read_text() == "3"


def test_a_ledger_of_the_first_release_opens(workspace, market, repository):
    workspace.home.mkdir()
    shutil.copy(repository / "tests" / "fixtures" / "trials_v1.db", workspace.home / LEDGER_FILE)
    assert [trial["params"] for trial in listed()] == [{"top": 1}, {"top": 2}]
    short = tb.load(PRICES[:60])
    first = tb.backtest(momentum, short, params={"top": 1})
    lead = (first.returns - first.benchmark_returns).to_numpy()
    assert others(tb.backtest(momentum, short, params={"top": 3}))[:, 0] == pytest.approx(lead)


def test_a_run_that_cannot_be_counted_gives_no_result(workspace, market):
    workspace.home.mkdir()
    with closing(sqlite3.connect(workspace.home / LEDGER_FILE)) as link:
        link.execute("CREATE TABLE other (x)")
    with pytest.raises(TarebookError, match="not a tarebook trial ledger"):
        tb.backtest(momentum, market)


def test_naming_a_folders_symbols_does_not_drop_its_trials(workspace):
    Path("prices").mkdir()
    names = ["aapl_daily", "ko_us_d", "brk.b 2021"]
    for name, (_, closes) in zip(names, random_walks(300, 3).items(), strict=True):
        closes.rename("close").to_csv(f"prices/{name}.csv")
    tb.sweep("momentum", tb.load("prices"), {"top": [1, 2]})
    for symbols in (["AAPL", "KO"], ["BRK-B"]):
        run = tb.backtest("trend", tb.load("prices", symbols=symbols))
        assert tb.judge(run).other_trials == 2
