import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import tarebook as tb
from tarebook.report.page import ANSWER_KEY
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.starter import STARTER, init_workspace
from tests.essays import code_cells, run_essay
from tests.markets import random_walks

NOTEBOOKS = sorted(path.stem for path in (STARTER / "notebooks").glob("*.ipynb"))
SPEC = """hypothesis = "Winners keep winning."
data = "../../notebooks/prices.parquet"
sleeve = [{ rule = "momentum", params = { lookback = 20, skip = 0, top = 1 } }]
study = { random_portfolios = 2 }
"""
REHEARSE = """
from tarebook.cli.main import app
command = "shadow mine --on 2001-06-01 --through 2001-06-08 --no-report"
app(command.split(), standalone_mode=False)
"""
ANALYZE = """
import tarebook as tb
days = {"on": "2022-01-03", "through": "2022-12-20", "every": "month"}
tb.analyze(["AAPL", "MSFT", "KO", "GE"], data="sample", offline=True, quiet=True, **days)
"""
LEAVERS = """
import pandas as pd
prices = pd.read_parquet("prices.parquet")
prices.assign(S000=prices.S000[:200]).to_parquet("leavers.parquet")
"""
MINE = {"data": "prices.parquet", "params": {"lookback": 20, "skip": 0, "top": 1}}
# For each notebook: what its user does first, their parameters, and the trials that then count.
SECOND_RUNS = {
    "agents": (ANALYZE, {"data": "sample", "top": 1, "every": "month"}, 2),
    "backtest": ("", {**MINE, "index": None}, 1),
    "calibration": ("", {"worlds": 2, "route_worlds": 1, "leak_worlds": 1, "years": 2}, 0),
    "closed_end_funds": ("", {"funds": 12, "days": 1200, "half_lives": [20]}, 0),
    "cookbook": ("", {"start": "2022-06-01"}, 8),
    "costs": ("", {**MINE, "costs_bps": [0, 10]}, 2),
    "daily": (REHEARSE, {"book": "mine"}, 0),
    "data_check": ("", {"data": "prices.parquet"}, 0),
    "dossier": (ANALYZE, {"symbol": "AAPL"}, 0),
    "signals": ("", {"data": "prices.parquet", "signals": ["low_skew", "oversold"]}, 2),
    "study": ("", {"spec": "mine"}, 1),
    "survivorship": (LEAVERS, {"data": "leavers.parquet", "signals": ["low_skew"]}, 2),
    "tour": ("", {"cost_bps": 10}, 0),
    "weekly": (REHEARSE, {"week": "2001-W23"}, 0),
}


def nbval(path):
    options = ["--nbval", "--nbval-current-env", "-q", "-p", "no:cacheprovider"]
    options += ["--nbval-sanitize-with", Path(__file__).with_name("nbval.cfg")]
    quiet = os.environ | {"TQDM_DISABLE": "1"}
    command = [sys.executable, "-m", "pytest", *options, path]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=quiet)


def unchecked_cell(source):
    return new_code_cell(source, execution_count=1, metadata={"tags": ["nbval-ignore-output"]})


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_gives_its_saved_outputs_and_then_runs_on_the_users_parameters(name, tmp_path):
    workspace = init_workspace(tmp_path)
    random_walks(300, 5).to_parquet(workspace.notebooks / "prices.parquet")
    (workspace.research / "specs" / "mine.toml").write_text(SPEC)
    setup, parameters, trials = SECOND_RUNS[name]
    files = f"sorted(__import__('pathlib').Path({str(tmp_path)!r}).rglob('*'))"
    second = [f"assert {files} == _before, 'the example left something in the workspace'", setup]
    for cell in code_cells(name):
        second.append(cell.source)
        if "parameters" in cell.metadata.get("tags", ()):
            second += [f"{key} = {value!r}" for key, value in parameters.items()]
    # The private ledger must be gone too for whatever the user types next.
    second.append("import tarebook as tb\ntb.backtest('trend', tb.load('prices.parquet'))")
    cells = [unchecked_cell(f"_before = {files}"), *code_cells(name), *map(unchecked_cell, second)]
    nbformat.write(new_notebook(cells=cells), path := workspace.notebooks / "twice.ipynb")

    result = nbval(path)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout.splitlines()[-1]
    assert Ledger.of(workspace).count() == trials + 1


@pytest.mark.parametrize("name", ["backtest", "costs"])
@pytest.mark.parametrize("change", [{"rule": "trend"}, {"every": "year"}, {"cost_bps": 1}])
def test_the_sample_with_any_setting_changed_is_the_users_trial(name, change, workspace):
    assert run_essay(name, **change).answer["kind"] != "example"
    assert Ledger.of(workspace).count() > 0


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_imports_only_what_is_on_tb_or_in_the_manual(name, repository):
    manual = "".join(path.read_text("utf-8") for path in (repository / "docs").glob("*.md"))
    for node in (node for cell in code_cells(name) for node in ast.walk(ast.parse(cell.source))):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("tarebook.") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            assert not re.match("_[a-z]", node.attr)
            assert getattr(node.value, "id", "") != "tb" or node.attr in dir(tb)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tarebook"):
            for used in (alias.name for alias in node.names):
                module = re.escape(node.module)
                shown = re.search(rf"{module}(\.| import [\w, ]*)\b{used}\b", manual)
                assert shown or (node.module == "tarebook" and used in dir(tb)), (node.module, used)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_was_run_in_order_and_has_a_question_parameters_and_an_answer(name):
    text = (STARTER / "notebooks" / f"{name}.ipynb").read_text("utf-8")
    code = code_cells(name)
    # nbval passes a notebook that was never run, having nothing to compare.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert re.match(r"# .+\?$", nbformat.reads(text, 4).cells[0].source, re.MULTILINE)
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in code) == 1
    marks = [output.get("metadata", {}) for cell in code for output in cell.outputs]
    assert [mark[ANSWER_KEY]["kind"] for mark in marks if ANSWER_KEY in mark] == ["example"]
    assert not re.search("nbval[-_]", text, re.IGNORECASE), "no cell may be exempt from the check"


@pytest.mark.parametrize(("printed", "exit_code"), [("1.25", 0), ("1.26", 1)])
def test_output_is_compared_by_value_and_not_by_flush(printed, exit_code, tmp_path):
    source = f"import time\nprint('sharpe', flush=True)\ntime.sleep(0.3)\nprint({printed})"
    saved = new_output("stream", name="stdout", text="sharpe\n1.25\n")
    cell = new_code_cell(source, execution_count=1, outputs=[saved])
    nbformat.write(new_notebook(cells=[cell]), tmp_path / "case.ipynb")
    assert nbval(tmp_path / "case.ipynb").returncode == exit_code
