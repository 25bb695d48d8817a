import pytest

from tarebook.errors import TarebookError
from tarebook.workspace import modes
from tarebook.workspace.modes import ACTIVE, HALTED, INDEXED, current_mode, mode_log


def test_a_new_workspace_is_indexed_and_reading_that_makes_no_file(workspace):
    assert current_mode(workspace).mode == INDEXED
    assert "keeps what it holds" in current_mode(workspace).lines[0]
    assert not workspace.home.exists()


def test_every_change_is_logged_and_an_override_outlives_a_halt(workspace):
    modes.activate(workspace, "trend", "abc", override="Testing the plumbing")
    assert modes.halt(workspace, "Odd fills.").lines == [
        "Mode HALTED: Odd fills. No paper order is sent until `tarebook rearm`.",
        "trend was promoted by override: Testing the plumbing",
    ]
    modes.rearm(workspace, "They were fine")
    assert [entry[:5] for entry in mode_log(workspace)] == [
        (ACTIVE, "trend", "abc", "Testing the plumbing", "promoted"),
        (HALTED, "trend", "abc", "Testing the plumbing", "Odd fills."),
        (ACTIVE, "trend", "abc", "Testing the plumbing", "They were fine"),
    ]
    assert all(entry.at.endswith("+00:00") for entry in mode_log(workspace))


def test_rearming_never_promotes(workspace):
    modes.halt(workspace, "why not")
    assert modes.rearm(workspace, "done").mode == INDEXED


def test_one_spec_trades_the_account_until_it_is_retired(workspace):
    modes.activate(workspace, "trend", "abc")
    with pytest.raises(TarebookError, match="trend already trades"):
        modes.activate(workspace, "other", "def")
    modes.halt(workspace, "switching")
    with pytest.raises(TarebookError, match="while halted"):
        modes.activate(workspace, "trend", "abc")
    assert modes.rearm(workspace, "switching", indexed=True)[:4] == (INDEXED, "", "", "")
    assert modes.activate(workspace, "other", "def").lines == [
        "Mode ACTIVE: other trades the paper account."
    ]


def test_rearm_needs_a_halt_and_a_reason(workspace):
    with pytest.raises(TarebookError, match="no halt"):
        modes.rearm(workspace, "just in case")
    modes.halt(workspace, "stop")
    with pytest.raises(TarebookError, match="Write down why"):
        modes.rearm(workspace, " ")
    assert [entry.mode for entry in mode_log(workspace)] == [HALTED]
