"""The slips that a new user makes, and what each is told."""

from pathlib import Path

import pytest
from IPython.lib.pretty import pretty

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.shadow.status import read_status
from tarebook.workspace.code.version import source_hash
from tests.markets import wide

SPEC = 'data = "sample"\n[[sleeve]]\nrule = "momentum"\n'


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (f"{SPEC}[study]\nshadow = true", "study.shadow: .* move it above the first"),
        ('[sleeve]\nrule = "trend"', r"head each of its tables \[\[sleeve\]\]"),
    ],
)
def test_a_misplaced_line_of_a_spec_is_told_where_to_go(workspace, text, advice):
    (workspace.research / "specs/mine.toml").write_text(text)
    with pytest.raises(tb.TarebookError, match=advice):
        load_plan("mine.toml")


def test_a_notebook_is_shown_the_way_to_a_file_at_the_root(workspace, monkeypatch):
    Path("mine.csv").touch()
    monkeypatch.chdir(workspace.notebooks)
    with pytest.raises(tb.TarebookError, match=r"notebooks\. Did you mean \.\./mine\.csv"):
        tb.load("mine.csv")


def test_a_market_shows_its_fault_before_anything_is_run():
    assert "exactly reversed" in pretty(tb.load(wide(A=[0.14, 14.5, 0.15])))


def test_a_rules_error_is_one_message_that_names_its_line():
    def helper(view):
        return view.history(5).pct_change()

    with pytest.raises(tb.TarebookError) as raised:
        tb.backtest(lambda view: helper(view), tb.load(wide(A=[1, 1])))
    (shown,) = raised.value._render_traceback_()
    assert shown.endswith(f"'pct_change' (in helper, line {helper.__code__.co_firstlineno + 1}).")


def test_swapped_arguments_are_named():
    with pytest.raises(tb.TarebookError, match="rule comes first"):
        tb.backtest(tb.load(wide(A=[1, 1])), "trend")


def test_a_rehearsal_starts_again_after_an_edit(workspace, tarebook):
    spec, books = workspace.research / "specs/mine.toml", workspace.home / "books/rehearsal"
    rehearse = ("shadow", "mine", "--on", "2021-03-01", "--no-report")
    spec.write_text(SPEC)
    assert tarebook(*rehearse).returncode == 0
    spec.write_text(f"{SPEC}params = {{ top = 2 }}")
    assert "--restart" in tarebook(*rehearse).stderr
    assert tarebook(*rehearse, "--restart").returncode == 0
    held = [len(read_status(books / x).positions) for x in ("earlier/mine-1.sqlite", "mine.sqlite")]
    assert held == [5, 2]


def test_the_command_names_its_code(tarebook):
    assert tarebook("--version").stdout.strip().endswith(source_hash())
