import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
from typer.testing import CliRunner

import tarebook as tb
from tarebook.cli.main import app
from tarebook.harness import trials as recording
from tarebook.harness.grid import Grid
from tarebook.harness.trials import HIDDEN, TABLE, other_trials
from tarebook.workspace import trials
from tarebook.workspace.ledger import trial_store
from tarebook.workspace.ledger.trial_store import LEAD_STEPS
from tarebook.workspace.trials import current_ledger
from tests.markets import random_walks

PRICES = random_walks(400, 6)
TOPS = {"top": [1, 2, 3, 4, 5]}


def momentum(view, top=2, lookback=20):
    return tb.top(view.ret(lookback), top)


@pytest.fixture(scope="module")
def market():
    return tb.load(PRICES)


def reversal(view):
    return tb.top(-view.ret(5), 1)


def listed():
    return current_ledger().listing()


def others(result):
    return other_trials(pd.DataFrame(result.returns), result.benchmark_returns, result)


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
    assert trial["settings"].items() >= {"every": "month", "cost_bps": 5, "fill": "close"}.items()
    assert (trial["fingerprint"], trial["symbols"]) == (market.fingerprint, list(PRICES))
    assert (trial["first_day"], trial["last_day"]) == (str(market.dates[21]), str(market.dates[-1]))
    assert trial["active_return"] == pytest.approx(
        (run.returns - run.benchmark_returns).mean() * 252
    )
    assert others(run).count == 0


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


@pytest.mark.parametrize(
    "params",
    [
        {"key": "from-the-environment"},
        {"api_key": "typed-in-a-cell"},
        {"config": {"user": "me", "password": "typed-in-a-cell"}},
        {"url": "https://example.com/rates?token=typed-in-a-cell"},
        {"url": "postgresql://me:typed-in-a-cell@localhost/prices"},
    ],
)
def test_a_secret_that_is_passed_as_a_parameter_is_recorded_nowhere(
    workspace, market, monkeypatch, params
):
    monkeypatch.setenv("VENDOR_API_KEY", "from-the-environment")
    plain = {"sort_key": "dollar_volume", "token": "BTC-USDT"}
    tb.backtest(lambda view, **_: momentum(view), market, params=params | plain)
    assert listed()[0]["params"] == dict.fromkeys(params, HIDDEN) | plain
    written = b"".join(path.read_bytes() for path in workspace.root.rglob("*.*") if path.is_file())
    assert b"dollar_volume" in written
    assert b"from-the-environment" not in written and b"typed-in-a-cell" not in written


def test_a_secret_in_a_grid_is_in_no_label_and_recorded_nowhere(workspace, market, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "from-the-environment")
    grid = {"api_key": ["typed-in-a-cell", "typed-in-another"], "key": ["from-the-environment"]}
    runs = tb.sweep(lambda view, **_: momentum(view), market, grid)
    assert list(runs.returns) == [f"api_key={HIDDEN} #{number}, key={HIDDEN}" for number in (1, 2)]
    assert len(listed()) == 2
    assert set(runs.table.api_key) == {HIDDEN}
    # Against another benchmark, the variants are entered again under their labels.
    tb.judge(runs, PRICES["S000"].pct_change())
    assert "judged" in {name for trial in listed() for name in trial["params"]}
    written = b"".join(path.read_bytes() for path in workspace.root.rglob("*.*") if path.is_file())
    assert b"from-the-environment" not in written and b"typed-in-a" not in written


def test_a_result_that_changes_behind_the_codes_back_is_a_new_trial(workspace, market):
    def from_file(view):
        return momentum(view, int(Path("top.txt").read_text()))

    for top in "121":
        Path("top.txt").write_text(top)
        tb.backtest(from_file, market)
    assert len(listed()) == 2


def test_all_that_shares_a_symbol_or_the_rule_counts_on_any_dates(workspace, market, monkeypatch):
    monkeypatch.setattr(trial_store, "BLOCK_TRIALS", 2)
    days, apart = market.index, market.select(["S003", "S004", "S005"])
    run = tb.backtest(momentum, market.select(["S000", "S001", "S002"]), start=days[200])
    counted = [
        tb.backtest(reversal, market.select(["S002", "S003"]), end=days[100], cost_bps=50),
        tb.backtest(momentum, apart, end=days[150]),
        tb.sweep(momentum, apart, {"lookback": [5, 10, 15]}),
    ]
    tb.backtest(reversal, apart)
    tb.backtest(momentum, tb.load(PRICES * 2, simulated=True))
    found = others(run)
    assert (found.count, found.missing, found.private) == (5, 0, False)
    kept = [
        pd.Series(column - group.benchmark, group.days)
        for group in found.groups()
        for column in group.returns.T
    ]
    leads = [pd.DataFrame(x.returns).sub(x.benchmark_returns, axis=0) for x in counted]
    true = [lead for table in leads for _, lead in table.items()]
    for lead, exact in zip(sorted(kept, key=sum), sorted(true, key=sum), strict=True):
        step = exact.abs().max() / LEAD_STEPS
        assert list(lead.index) == list(exact.index)
        assert abs(lead.cumsum().to_numpy() - exact.cumsum().to_numpy()).max() <= step * 0.501


def test_renaming_columns_and_the_rule_starts_no_new_count(workspace, market):
    tb.sweep(momentum, market, TOPS)
    renamed = tb.load(PRICES[["S001", "S004"]].set_axis(["A", "B"], axis=1)[:-30])
    assert others(tb.backtest(reversal, renamed)).count == 5
    unrelated = tb.load(random_walks(400, 2, seed=9).add_prefix("X"))
    assert others(tb.backtest(lambda view: reversal(view), unrelated)).count == 0


def test_a_benchmark_is_no_trial_and_joins_no_counts_but_each_choice_is_one(workspace, market):
    def run(rule, symbols, **settings):
        return tb.backtest([tb.Sleeve(rule, symbols=symbols)], market, **settings)

    run(reversal, ["S002", "S003"], benchmark="S005")
    assert others(run(momentum, ["S000", "S001"], benchmark="S005")).count == 0
    assert others(run(momentum, ["S000", "S001"])).count == 1
    assert [trial["settings"].get("benchmark") for trial in listed()] == ["S005", "S005", None]


def test_tables_from_other_tools_are_trials_whatever_they_are_called(workspace, market):
    returns = random_walks(400, 4, seed=5).pct_change()[1:]
    benchmark = returns.pop("S000")
    for number, name in enumerate([*returns, "S003"]):
        found = other_trials(returns[[name]].set_axis([f"try {number}"], axis=1), benchmark)
        assert found.count == min(number, 2)
    assert [trial["rule"] for trial in listed()] == [TABLE] * 3
    # Nothing says what they held, so they count in every verdict.
    assert others(tb.backtest(momentum, market)).count == 3
    undated = returns.reset_index(drop=True)
    assert other_trials(undated[["S001"]], undated.S002).count == 4


def test_returns_that_are_a_recorded_runs_count_as_that_run(workspace, market):
    runs = tb.sweep(momentum, market, TOPS)
    tb.backtest(reversal, tb.load(random_walks(400, 2, seed=9).add_prefix("X")))
    runs.returns.to_csv("returns.csv")
    best = pd.read_csv("returns.csv", index_col=0, parse_dates=True)[["top=2"]]
    assert other_trials(best, runs.benchmark_returns).count == 4
    assert len(listed()) == 6
    assert other_trials(best, runs.benchmark_returns * 0).count == 5
    assert len(listed()) == 7


def test_a_verdict_counts_them_and_borrows_nothing_from_a_good_one(workspace, market):
    future = PRICES.shift(-2) / PRICES.shift(-1)
    run = tb.backtest(momentum, market)
    alone = tb.judge(run)
    oracle = tb.backtest(future.eq(future.max(axis=1), axis=0).astype(float), market)
    runs = tb.sweep(momentum, market, TOPS)
    assert tb.judge(oracle).p_value < 0.01
    assert (alone.trials, tb.judge(run).trials, tb.judge(runs).other_trials) == (1, 6, 1)
    assert tb.judge(run).p_value > alone.p_value > 0.05


def test_a_walk_forward_and_its_variants_are_all_trials(workspace, market):
    run = tb.walk_forward(momentum, market, TOPS, train=60, test=40)
    assert [trial["rule"] for trial in listed()] == ["momentum"] * 5 + ["momentum (walk-forward)"]
    assert others(run).count == 5


def test_a_private_ledger_is_apart_from_the_workspaces_and_ends_with_its_block(workspace, market):
    tb.backtest(momentum, market, params={"top": 1})
    with pytest.raises(ZeroDivisionError), tb.private_ledger():
        found = others(tb.backtest(momentum, market))
        assert (found.count, found.private) == (0, True)
        assert [trial["params"] for trial in listed()] == [{}]
        raise ZeroDivisionError
    with tb.private_ledger(False):
        tb.backtest(momentum, market, params={"top": 3})
    assert [trial["params"] for trial in listed()] == [{"top": 1}, {"top": 3}]


@pytest.mark.parametrize("edited", [False, True])
def test_a_cells_private_ledger_ends_when_the_notebook_is_run_again(workspace, monkeypatch, edited):
    monkeypatch.setattr(trials, "_private", [])
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    cell = "import tarebook.workspace.trials as t\nif spec is None: t.use_private_ledger()"
    for spec, text in ((None, cell), (None, cell), ("mine", "pass" if edited else cell)):
        shell.run_cell(f"spec = {spec!r}")
        shell.run_cell(text, cell_id="second" if edited else None)
        shell.run_cell("pass")
        assert current_ledger().private == (spec is None)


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

        with self.monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
            patch.setattr(Grid, "run", run)
            tb.sweep(*arguments, **keywords)
        return stop.value


@pytest.fixture
def interrupt(workspace, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    return Interrupted(monkeypatch)


def test_an_interrupted_sweep_resumes_and_a_finished_one_runs_anew(interrupt, workspace, market):
    assert interrupt(momentum, market, TOPS)._render_traceback_() == [
        "The sweep stopped after 3 of 5 variants. "
        "They count as trials, and running it again resumes."
    ]
    assert len(listed()) == 3
    resumed, again = tb.sweep(momentum, market, TOPS), tb.sweep(momentum, market, TOPS)
    assert (resumed.resumed, again.resumed, len(listed())) == (2, 0, 5)
    assert resumed.returns.equals(again.returns)
    assert resumed.table.equals(again.table)
    assert not list((workspace.home / "unfinished").iterdir())


def test_a_script_prints_one_line_for_it_and_other_errors_as_usual(interrupt, market, capsys):
    stop = interrupt(momentum, market, TOPS)
    sys.excepthook(type(stop), stop, stop.__traceback__)
    assert capsys.readouterr().err == f"{stop}\n"
    sys.excepthook(KeyError, KeyError("other"), None)
    assert "KeyError: 'other'" in capsys.readouterr().err


def test_the_study_command_says_how_many_trials_count(interrupt, market, monkeypatch):
    def publish(*_, **__):
        raise interrupt(momentum, market, TOPS)

    monkeypatch.setattr("tarebook.report.publish.publish", publish)
    done = CliRunner().invoke(app, ["study"])
    assert done.exit_code == 130
    assert done.stderr.startswith("The study stopped after 3 new trials")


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
        patch.setattr(recording, "source_hash", lambda: "newer")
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
    interrupt(from_file, market, TOPS)
    Path("3.txt").write_text("none")
    with pytest.raises(tb.TarebookError, match="With top=3"):
        tb.sweep(from_file, market, TOPS)


def test_a_sweep_saves_as_it_goes(workspace, market, monkeypatch):
    monkeypatch.setattr(recording, "SAVE_SECONDS", 0)

    def watching(view, top):
        if top == 4 and view.today == PRICES.index[20]:
            Path("seen.txt").write_text(str(len(listed())))
        return momentum(view, top)

    tb.sweep(watching, market, TOPS, workers=1)
    assert Path("seen.txt").read_text() == "3"


def test_the_command_lists_the_last_few_or_all(workspace, market):
    assert current_ledger().listing() == []
    assert not list(workspace.root.rglob("*.*"))
    tb.sweep(momentum, market, TOPS)
    current_ledger().record_series("a prompt", ["S000"], False, "2001-02-01", "2001-03-01")
    lines = CliRunner().invoke(app, ["trials", "--last", "2"]).stdout.splitlines()
    assert lines[1].split()[0] == "4" and "top=4" in lines[1]
    assert "5 trials in this workspace; these are the last 2." in lines
    assert "a prompt" in lines[-1]
    assert len(json.loads(CliRunner().invoke(app, ["trials", "--json"]).stdout)) == 6


def test_naming_a_folders_symbols_does_not_drop_its_trials(workspace):
    Path("prices").mkdir()
    names = ["aapl_daily", "ko_us_d", "brk.b 2021"]
    for name, (_, closes) in zip(names, random_walks(300, 3).items(), strict=True):
        closes.rename("close").to_csv(f"prices/{name}.csv")
    tb.sweep("momentum", tb.load("prices"), {"top": [1, 2]})
    for symbols, rule in ((["AAPL", "KO"], "trend"), (["BRK-B"], reversal)):
        run = tb.backtest(rule, tb.load("prices", symbols=symbols))
        assert tb.judge(run).other_trials == 2
