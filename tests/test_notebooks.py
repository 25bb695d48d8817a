import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tarebook.report.page import ANSWER_KEY
from tarebook.workspace.starter import STARTER, init_workspace

NOTEBOOKS = sorted(path.name for path in (STARTER / "notebooks").glob("*.ipynb"))


def nbval(path):
    options = ["--nbval", "--nbval-current-env", "-q", "-p", "no:cacheprovider"]
    options += ["--nbval-sanitize-with", Path(__file__).with_name("nbval.cfg")]
    quiet = os.environ | {"TQDM_DISABLE": "1"}
    command = [sys.executable, "-m", "pytest", *options, path]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=quiet)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_reruns_to_its_saved_outputs_in_a_new_workspace(name, tmp_path):
    workspace = init_workspace(tmp_path)
    result = nbval(workspace.notebooks / name)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout.splitlines()[-1]
    assert not workspace.home.exists(), "a shipped notebook must leave the user's state alone"


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_was_run_in_order_and_has_a_question_parameters_and_an_answer(name):
    text = (STARTER / "notebooks" / name).read_text("utf-8")
    cells = nbformat.reads(text, 4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    # nbval passes a notebook that was never run, having nothing to compare.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert re.match(r"# .+\?$", cells[0].source, re.MULTILINE)
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in code) == 1
    outputs = [output for cell in code for output in cell.outputs]
    assert any(ANSWER_KEY in output.get("metadata", ()) for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs)
    assert not re.search("nbval[-_]", text, re.IGNORECASE), "no cell may be exempt from the check"


@pytest.mark.parametrize(("printed", "exit_code"), [("1.25", 0), ("1.26", 1)])
def test_b29_output_is_compared_by_value_and_not_by_flush(printed, exit_code, tmp_path):
    source = f"import time\nprint('sharpe', flush=True)\ntime.sleep(0.3)\nprint({printed})"
    saved = new_output("stream", name="stdout", text="sharpe\n1.25\n")
    cell = new_code_cell(source, execution_count=1, outputs=[saved])
    nbformat.write(new_notebook(cells=[cell]), tmp_path / "case.ipynb")
    assert nbval(tmp_path / "case.ipynb").returncode == exit_code
