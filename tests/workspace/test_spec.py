from pathlib import Path

import pytest

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.workspace.files import MAX_TOML_BYTES, replacing
from tarebook.workspace.spec import read_spec
from tests.markets import wide

SLEEVE = '\n[[sleeve]]\nrule = "equal_weight"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost = 5" + SLEEVE, "cost: unknown key"),
        (SLEEVE + "parms = {}", "sleeve.1.parms: unknown key"),
        (SLEEVE + "[limits]\nmax_postion = 0.1", "limits.max_postion: unknown key"),
        (SLEEVE + "[limits]\nmax_position = 25", "0.25 for 25%"),
        ('every = "monthly"' + SLEEVE, "every='monthly' is not one of .*month"),
        ('symbols = ["A"]\nuniverse = "etfs"' + SLEEVE, "not both"),
        ("start = 2020" + SLEEVE, "start: "),
        ("start = 0" + SLEEVE, "start: "),
        ("cost_bps = true" + SLEEVE, "cost_bps"),
        ('hypothesis = "No sleeve."', "sleeve: "),
        ("every = month", "line 1"),
        ('[[sleeve]]\nrule = "rules.py:mine"', "rules.py, which is not beside it"),
        ("#" * (MAX_TOML_BYTES + 1), "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_spec_names_its_file_and_fault(text, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(TarebookError, match=f"(?s)mine.toml.*{message}"):
        load_plan("mine.toml")


def test_a_spec_saved_on_windows_with_quoted_dates_reads_the_same():
    Path("clean.toml").write_text("start = 2020-01-02" + SLEEVE)
    Path("saved.toml").write_text('start = "2020-01-02"' + SLEEVE, "utf-8-sig", newline="\r\n")
    assert read_spec("saved.toml").spec == read_spec("clean.toml").spec


def test_a_users_rule_is_read_afresh_after_each_edit(workspace):
    (workspace.research / "specs/mine.toml").write_text('[[sleeve]]\nrule = "rules.py:mine"')
    market = tb.load(wide(A=[1, 1], B=[1, 1]))
    for symbol in "AB":
        (workspace.research / "rules.py").write_text(f"def mine(view): return {{'{symbol}': 1}}")
        assert load_plan("mine").backtest(market).fills.symbol.tolist() == [symbol]


@pytest.mark.parametrize(
    ("source", "message"), [("def other(view): ...", "no such function"), ("def (", "SyntaxError")]
)
def test_a_rule_that_cannot_be_loaded_says_why(source, message):
    Path("mine.toml").write_text('[[sleeve]]\nrule = "rules.py:mine"')
    Path("rules.py").write_text(source)
    with pytest.raises(TarebookError, match=message):
        load_plan("mine.toml")


def test_a_failed_write_leaves_the_old_file_and_no_scraps(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "kept") as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.mark.parametrize(
    "line", ["volume_cap", "limits.max_drawdown", "study.test", "exit.min_days"]
)
def test_true_is_not_the_number_one(line):
    Path("flag.toml").write_text(f"{line} = true\n{SLEEVE}")
    with pytest.raises(TarebookError, match=f"{line}(: Input should be a valid| is True)"):
        load_plan("flag.toml")
