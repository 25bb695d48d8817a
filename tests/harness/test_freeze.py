import json
import os
import shutil
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.errors import RuleError, TarebookError
from tarebook.harness import freeze as freezing
from tarebook.harness.freeze import freeze
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace.frozen import (
    FORMAT,
    NO_STUDY,
    changes,
    frozen_path,
    pins,
    read_frozen,
    require_frozen,
)
from tests.markets import random_walks

SPEC = """
universe = "few"
cost_bps = "mine"
[[sleeve]]
rule = "rules.py:rule"
params = { top = 2 }
[exit]
min_days = 90
"""
RULES = """
DAYS = 20
def rule(view, top):
    return (view.ret(DAYS) > 0) / (top + 1)
def other(view):
    return None
"""
FILES = {
    "specs/mine.toml": SPEC,
    "rules.py": RULES,
    "universes/few.toml": 'symbols = ["S000", "S001", "S002"]\n[sectors]\nEnergy = ["S000"]\n',
    "costs/mine.csv": "symbol,cost_bps\nS000,4\ndefault,6\n",
}
DAY = date(2024, 5, 6)


@pytest.fixture(scope="module")
def market():
    return tb.load(random_walks(200, 3))


@pytest.fixture
def research(workspace):
    for name, text in FILES.items():
        (workspace.research / name).parent.mkdir(exist_ok=True)
        (workspace.research / name).write_text(text)
    return workspace.research


@pytest.fixture
def frozen(research, market, monkeypatch):
    """Frozen without the slow check, which has tests of its own."""
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    return freeze(load_plan("mine"), market, DAY)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_spec_with_no_study_freezes_and_says_so(research, tarebook):
    random_walks(200, 3).to_csv("prices.csv")
    with pytest.raises(TarebookError, match=r"not frozen\. Run `tarebook freeze mine`"):
        require_frozen(load_plan("mine"))
    done = tarebook("freeze", "mine", "--data", "prices.csv", "--json")
    record = require_frozen(load_plan("mine"))
    assert json.loads(done.stdout)["digest"] == record.digest
    assert (record.verdict, record.frozen_on, record.exit.min_days) == (NO_STUDY, date.today(), 90)
    assert record.pins.costs == {"S000": 4, "default": 6}
    assert str(research) not in (research / "frozen" / "mine.json").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("specs/mine.toml", "top = 2", "top = 1", "the spec's sleeve"),
        ("specs/mine.toml", "= 90", "= 60", "the spec's exit"),
        ("rules.py", "DAYS = 20", "DAYS = 21", "the code of rules.py:rule"),
        ("universes/few.toml", ', "S002"', "", "its universe"),
        ("universes/few.toml", "Energy", "Utilities", "its universe"),
        ("costs/mine.csv", "S000,4", "S000,3", "its cost table"),
    ],
)
def test_any_change_is_refused_by_name(frozen, research, file, old, new, named):
    edit(research / file, old, new)
    with pytest.raises(TarebookError, match=f"frozen on 2024-05-06: {named}. Undo"):
        require_frozen(load_plan("mine"))


def test_comments_other_rules_and_the_shadow_switch_are_no_change(frozen, research):
    edit(
        research / "specs/mine.toml",
        "universe",
        '# Note.\nshadow = true\nevery = "month"\nuniverse',
    )
    edit(research / "rules.py", "DAYS = 20", "# A month.\n\nDAYS = 20")
    edit(research / "rules.py", "return None", "return {}")
    assert require_frozen(load_plan("mine")) == frozen


def test_only_the_signal_that_a_spec_names_is_pinned(research, monkeypatch):
    (research / "specs/mine.toml").write_text('[[sleeve]]\nrule="signal"\nparams={name="low_beta"}')
    before = pins(load_plan("mine"))
    monkeypatch.setitem(SIGNALS, "another", lambda view: 1)
    assert pins(load_plan("mine")) == before
    monkeypatch.setitem(SIGNALS, "low_beta", lambda view: 1)
    assert changes(before, pins(load_plan("mine"))) == ["the code of signal low_beta"]


def test_freezing_again_keeps_the_date_or_else_the_old_record(frozen, research, market):
    assert freeze(load_plan("mine"), market) == frozen
    before = (research / "frozen" / "mine.json").read_text()
    edit(research / "rules.py", "DAYS = 20", "DAYS = 21")
    again = freeze(load_plan("mine"), market, date(2024, 6, 7))
    assert (again.frozen_on, again.digest != frozen.digest) == (date(2024, 6, 7), True)
    assert [path.read_text() for path in (research / "frozen" / "earlier").iterdir()] == [before]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (NO_STUDY, "beats", "edited after it was frozen"),
        ("2024-05-06", "2023-05-06", "edited after it was frozen"),
        (f'"format": {FORMAT}', f'"format": {FORMAT + 1}', "newer tarebook"),
        ('"format"', "format", "not a frozen record"),
    ],
)
def test_an_altered_record_is_refused(frozen, research, old, new, message):
    edit(research / "frozen" / "mine.json", old, new)
    with pytest.raises(TarebookError, match=message):
        require_frozen(load_plan("mine"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_record_is_read_right_or_refused(frozen, research, data):
    file = load_plan("mine").file
    whole = frozen_path(file).read_bytes()
    at = data.draw(st.integers(0, len(whole)))
    frozen_path(file).write_bytes(whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + 2 :])
    try:
        assert read_frozen(file) == frozen
    except TarebookError as error:
        assert "mine.json" in str(error)
    frozen_path(file).write_bytes(whole)


def test_a_record_of_the_first_release_still_holds(research, repository):
    (research / "frozen").mkdir()
    shutil.copy(repository / "tests/fixtures/frozen_v1.json", research / "frozen" / "mine.json")
    assert require_frozen(load_plan("mine")).frozen_on == DAY


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("CALLS.append(1); return tb.top(view.ret(20), 1 + len(CALLS) % 2)", "decided differently"),
        ("return tb.top(np.random.random(3), top)", "decided differently"),
        ("return {next(iter(set(view.symbols))): 1.0}", "decided differently"),
        ("return None if STARTED < 0 else [1, 0, 0]", "built from values that differ"),
        ("return [1 / (os.getpid() == PARENT), 0, 0]", "fail in a fresh process.*ZeroDivision"),
    ],
)
def test_a_rule_that_differs_in_a_fresh_process_is_not_frozen(research, market, body, message):
    head = "import os, numpy as np, tarebook as tb\nCALLS, STARTED = [], os.getpid()\n"
    (research / "rules.py").write_text(f"{head}PARENT = {os.getpid()}\ndef rule(view, top): {body}")
    with pytest.raises(RuleError, match=message):
        freeze(load_plan("mine"), market)
    assert not (research / "frozen").exists()
