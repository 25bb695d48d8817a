import json
import os
import shutil
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import create_model

import tarebook as tb
from tarebook import clock
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.data.specs import load_plan
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.freezing import freeze as freezing
from tarebook.harness.freezing.behaviour import SAME_NAV, SAME_WEIGHT, first_difference
from tarebook.harness.freezing.freeze import book_terms, freeze, require_frozen, resume
from tarebook.market.view import MarketView
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import (
    FORMAT,
    NO_STUDY,
    ever_frozen,
    frozen_path,
    pins_as_of_0_1,
    read_frozen,
    write_frozen,
)
from tarebook.workspace.spec import Spec
from tests.markets import random_walks
from tests.release.desk import run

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
    today = clock.now().astimezone(clock.NEW_YORK).date()
    assert json.loads(done.stdout)["digest"] == record.digest
    assert (record.verdict, record.frozen_on, record.exit.min_days) == (NO_STUDY, today, 90)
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


def test_the_hypothesis_and_the_study_are_no_change(frozen, research):
    edit(research / "specs/mine.toml", "universe", 'hypothesis = "Reworded."\nuniverse')
    edit(research / "specs/mine.toml", "[exit]", "[study]\ngap = 3\n[exit]")
    assert require_frozen(load_plan("mine")) == frozen


LOOKUP = """
def rising(view):
    return view.ret(20) > 0
def rule(view, top, name="rising"):
    return globals()[name](view) / (top + 1)
"""


def test_an_edit_to_a_helper_that_is_looked_up_stops_the_book(frozen, research, market):
    (research / "rules.py").write_text(LOOKUP)
    before = freeze(load_plan("mine"), market)
    assert require_frozen(load_plan("mine")) == before
    edit(research / "rules.py", "> 0", "< 0")
    with pytest.raises(TarebookError, match=r"the code of rules\.py:rule"):
        require_frozen(load_plan("mine"))
    assert freeze(load_plan("mine"), market).digest != before.digest


def test_it_stops_a_spec_of_0_1_too_though_its_pins_miss_the_helper(frozen, research):
    (research / "rules.py").write_text(LOOKUP)
    plan = load_plan("mine")
    old = frozen.model_copy(update={"format": 1, "pins": pins_as_of_0_1(plan), "behaviour": None})
    write_frozen(old, frozen_path(plan.file))
    assert require_frozen(load_plan("mine")) == old
    edit(research / "rules.py", "> 0", "< 0")
    with pytest.raises(TarebookError, match="does not behave as it did"):
        require_frozen(load_plan("mine"))
    edit(research / "rules.py", "< 0", "> 0")
    assert require_frozen(load_plan("mine")) == old


def upgrade(monkeypatch):
    monkeypatch.setattr(freezing, "libraries_hash", lambda: "of a later day")


def test_behaviour_is_tested_once_for_each_version(frozen, monkeypatch):
    require_frozen(load_plan("mine"))
    honest = MarketView.ret
    monkeypatch.setattr(MarketView, "ret", lambda *given: -honest(*given))
    assert require_frozen(load_plan("mine")) == frozen
    upgrade(monkeypatch)
    with pytest.raises(TarebookError, match=r"its weight in S00. was [\d.]+% and is now [\d.]+%"):
        require_frozen(load_plan("mine"))


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ({"2020-01-03": {}}, "on 2020-01-02 it traded then but not now"),
        ({"2020-01-01": {}}, "on 2020-01-01 it traded now but not then"),
        ({"nav": 100_000.02}, "on 2020-01-02 its NAV was $100,000.00 and is now $100,000.02"),
        ({"benchmark": 5}, "on 2020-01-02 its benchmark's NAV was $100,000.00 and is now $5.00"),
        ({"nav": 100_000 * (1 + SAME_NAV / 2), "weights": {"A": 1 - SAME_WEIGHT / 2}}, None),
    ],
)
def test_the_first_difference_is_named_and_rounding_is_none(now, said):
    day = {"nav": 100_000, "benchmark": 100_000, "weights": {"A": 1}}
    now = {"2020-01-02": day | now} if now.keys() <= day.keys() else now
    assert first_difference({"2020-01-02": day}, now) == said


def test_a_rule_of_0_1_that_reads_every_signal_is_held_to_them_all(
    research, repository, monkeypatch
):
    shutil.copy(repository / "tests/fixtures/rules_of_0_1.py", research / "rules.py")
    (research / "specs/mine.toml").write_text('[[sleeve]]\nrule = "rules.py:every_signal"')
    monkeypatch.setitem(SIGNALS, "momentum_12_1", SIGNALS["low_beta"])
    assert "tests momentum_12_1" in freezing._drift_from_0_1(load_plan("mine"))


def test_a_rule_that_fails_after_an_upgrade_is_stopped(frozen, monkeypatch):
    monkeypatch.delattr(MarketView, "ret")
    with pytest.raises(TarebookError, match=r"it now fails.*has no attribute 'ret'"):
        require_frozen(load_plan("mine"))


def test_a_spec_frozen_anew_for_its_behaviour_needs_a_new_book(frozen, market, monkeypatch):
    code, terms = book_terms(load_plan("mine"))
    assert code == frozen.digest
    honest = MarketView.ret
    monkeypatch.setattr(MarketView, "ret", lambda *given: -honest(*given))
    assert freeze(load_plan("mine"), market).digest != code
    with pytest.raises(TarebookError, match="frozen anew"):
        resume(load_plan("mine"), code, terms)


def test_a_rule_that_cannot_trade_made_up_prices_still_pins_the_book(research, market, monkeypatch):
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    (research / "rules.py").write_text("def rule(view, top): return (view.close() > 1e9) / 3")
    random_walks(200, 3).to_csv("prices.csv")
    _, said, _ = run("freeze", "mine", "--data", "prices.csv")
    assert "could not trade made-up prices" in said
    record = require_frozen(load_plan("mine"))
    assert all(len(day["weights"]) > 1 for day in record.behaviour.outline.values())


def move_default(monkeypatch, key, value):
    """As a later release would."""

    later = create_model("Spec", __base__=Spec, **{key: (type(value), value)})
    for module in ("spec", "frozen"):
        monkeypatch.setattr(f"tarebook.workspace.{module}.Spec", later)


def test_a_frozen_spec_keeps_its_defaults_until_it_is_changed(frozen, research, monkeypatch):
    move_default(monkeypatch, "seed", 5.0)
    assert require_frozen(plan := load_plan("mine")) == frozen
    assert plan.settings.seed == DEFAULT_SEED
    edit(research / "rules.py", "DAYS = 20", "DAYS = 21")
    assert load_plan("mine").settings.seed == 5
    with pytest.raises(TarebookError, match=r"06: the code of rules\.py:rule\. Undo"):
        require_frozen(load_plan("mine"))


def test_a_book_of_an_unfrozen_spec_keeps_its_defaults_too(research, monkeypatch):
    code, terms = book_terms(load_plan("mine"))
    move_default(monkeypatch, "seed", 5.0)
    assert resume(load_plan("mine"), code, terms).settings.seed == DEFAULT_SEED
    edit(research / "specs/mine.toml", "top = 2", "top = 1")
    with pytest.raises(TarebookError, match="before mine changed: the spec's sleeve"):
        resume(load_plan("mine"), code, terms)


def test_deleting_a_key_is_a_change(frozen, research):
    edit(research / "specs/mine.toml", "min_days = 90", "")
    with pytest.raises(TarebookError, match="the spec's exit"):
        require_frozen(load_plan("mine"))


def test_freezing_again_keeps_the_date_or_else_the_old_record(frozen, research, market):
    assert freeze(load_plan("mine"), market) == frozen
    before = (research / "frozen" / "mine.json").read_text()
    edit(research / "rules.py", "DAYS = 20", "DAYS = 21")
    again = freeze(load_plan("mine"), market, date(2024, 6, 7))
    assert (again.frozen_on, again.digest != frozen.digest) == (date(2024, 6, 7), True)
    assert [path.read_text() for path in (research / "frozen" / "earlier").iterdir()] == [before]
    assert ever_frozen(Workspace(research.parent)) == [frozen, again]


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


@pytest.mark.parametrize(("number", "known_as"), [(1, "67c5dfd3256d"), (2, "46073848ae57")])
def test_a_record_of_each_format_still_holds(research, repository, number, known_as):
    (research / "frozen").mkdir()
    kept = repository / f"tests/fixtures/frozen_v{number}.json"
    shutil.copy(kept, research / "frozen" / "mine.json")
    assert require_frozen(load_plan("mine")).digest.startswith(known_as)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return tb.top(np.random.random(3), top)", "decided differently"),
        ("return {next(iter(set(view.symbols))): 1.0}", "decided differently"),
        ("return None if STARTED < 0 else [1, 0, 0]", "built from values that differ"),
        ("return [1 / (os.getpid() == PARENT), 0, 0]", "fail in a fresh process.*ZeroDivision"),
    ],
)
def test_a_rule_that_differs_in_a_fresh_process_is_not_frozen(research, market, body, message):
    head = "import os, numpy as np, tarebook as tb\nnp.random.seed(0)\nSTARTED = os.getpid()\n"
    (research / "rules.py").write_text(f"{head}PARENT = {os.getpid()}\ndef rule(view, top): {body}")
    with pytest.raises(RuleError, match=message):
        freeze(load_plan("mine"), market)
    assert not (research / "frozen").exists()


def test_rules_with_memory_positions_and_tables_are_frozen(research, market):
    (research / "rules.py").write_text(
        """import tarebook as tb
def counting(view, memory, positions):
    memory["calls"] = memory.get("calls", 0) + 1
    return {view.symbols[(memory["calls"] + len(positions)) % 3]: 1.0}
@tb.vectorized
def rising(market):
    return (market.total_return().pct_change(20) > 0) / 3
"""
    )
    sleeves = (f'[[sleeve]]\nrule = "rules.py:{x}"\nshare = 0.5\n' for x in ("counting", "rising"))
    (research / "specs/mine.toml").write_text('universe = "few"\n' + "".join(sleeves))
    assert freeze(load_plan("mine"), market).behaviour.by_rules
    require_frozen(load_plan("mine"))
    edit(research / "rules.py", "(20)", "(21)")
    with pytest.raises(TarebookError, match=r"the code of rules\.py:rising"):
        require_frozen(load_plan("mine"))
