"""An upgraded package in the workspace that 0.1.0 made, whose notebooks have lost their outputs."""

import shutil
from pathlib import Path

import nbformat
import pytest

from tarebook.report.runner import find_notebook
from tarebook.workspace import starter
from tarebook.workspace.folders import Workspace
from tests.release.desk import NEXT_DAY, command, run

DAILY, RULES = Path("notebooks/daily.ipynb"), Path("research/rules.py")
MOMENTUM, FUNDS = (
    Path("research/specs/momentum.toml"),
    Path("research/universes/asset_classes.toml"),
)


def add_cell(path, source):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(source, execution_count=3))
    nbformat.write(notebook, path)


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def later(tmp_path, monkeypatch):
    """The starter files of a later release, in which these four have changed."""
    root = tmp_path / "later"
    for folder in ("notebooks", "research"):
        shutil.copytree(starter.STARTER / folder, root / folder)
    monkeypatch.setattr(starter, "STARTER", root)
    add_cell(root / DAILY, "print('new')")
    for name in (RULES, MOMENTUM, FUNDS):
        append(root / name, "# New.\n")
    return root


def daily_to_run():
    return find_notebook(Workspace(Path.cwd()), "daily")


def test_an_old_workspace_publishes_its_daily_report_with_no_step_by_hand(released, desk):
    desk.open(NEXT_DAY)
    before = DAILY.read_bytes()
    command("shadow", "own")
    assert NEXT_DAY in Path("reports/daily-own.html").read_text()
    assert DAILY.read_bytes() == before


def test_a_notebook_that_was_only_run_gives_way_to_the_packages(released, later):
    add_cell(DAILY, "")
    DAILY.write_bytes(DAILY.read_bytes().replace(b"\n", b"\r\n"))
    assert daily_to_run() == later / DAILY
    assert "init --update" in run("notebook", "daily", "--in-place")[2]
    assert str(DAILY) in command("init", "--update")["updated"]
    assert DAILY.read_bytes() == (later / DAILY).read_bytes()
    assert daily_to_run() == DAILY.resolve()


@pytest.mark.parametrize("edit", [lambda x: add_cell(x, "mine = 1"), lambda x: append(x, "<<<<")])
def test_an_edited_notebook_is_used_and_never_overwritten(released, later, edit):
    edit(DAILY)
    mine = DAILY.read_bytes()
    assert str(DAILY) in command("init", "--update")["edited"]
    assert (daily_to_run(), DAILY.read_bytes()) == (DAILY.resolve(), mine)


def test_an_update_stops_no_frozen_spec_and_brings_back_no_deleted_one(released, later):
    Path("research/specs/trend.toml").unlink()
    DAILY.unlink()
    done = command("init", "--update")
    assert {str(RULES), str(FUNDS)} <= set(done["pinned"])
    assert {str(MOMENTUM), str(DAILY)} <= set(done["updated"])
    assert MOMENTUM.read_text().endswith("# New.\n") and "# New." not in FUNDS.read_text()
    assert not Path("research/specs/trend.toml").exists()
    assert command("init", "--update")["updated"] == []


def test_a_workspace_of_today_is_updated_by_the_next_release(later):
    command("init", "new")
    assert "Everything is up to date" in run("init", "new", "--update")[1]
    add_cell(later / DAILY, "print('newer')")
    append("new" / RULES, "# Mine.\n")
    assert run("init", "new", "--update")[1] == f"Brought up to date:\n  {DAILY}\n"


def test_init_needs_a_folder_and_an_update_a_workspace(workspace, tmp_path):
    assert "Name the folder" in run("init")[2]
    assert "is not a workspace" in run("init", tmp_path / "other", "--update")[2]


def test_our_record_of_trials_is_not_copied(later):
    (later / "research/record").mkdir(exist_ok=True)
    (later / "research/record/ours.jsonl").touch()
    command("init", "new")
    assert not Path("new/research/record").exists()
