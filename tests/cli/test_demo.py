import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tarebook.cli.demo import NOTEBOOKS
from tarebook.data.specs import load_plan
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.workspace.frozen import NO_STUDY
from tarebook.workspace.starter import init_workspace


def test_a_wheel_runs_the_demo_from_anywhere(repository, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=repository, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    def python(*arguments):
        command = [sys.executable, *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    starter = python("-c", "from tarebook.workspace.starter import STARTER; print(STARTER)")
    assert Path(starter.strip()).is_relative_to(tmp_path)
    done = json.loads(python("-m", "tarebook", "demo", "desk", "--json"))
    # By hand: 21 trading days in each of September, October and November 2021, and 19 to the 28th.
    assert done["days_replayed"] == 82
    index = Path(done["index"]).read_text()
    assert all(f'href="{name}.html"' in index for name in NOTEBOOKS)
    assert "equal weight" in Path("desk/reports/backtest.html").read_text()
    assert not Path("desk/research/record").exists(), "the demo is none of the user's trials"
    python("-m", "tarebook", "replay", "--book", done["book"])


def test_the_shipped_shadow_spec_is_frozen_on_todays_rules(tmp_path):
    init_workspace(tmp_path)
    plan = load_plan("shadow")
    assert require_frozen(plan).verdict == NO_STUDY
    assert [sleeve.name for sleeve in plan.sleeves] == ["cef_discount", "trend"]
