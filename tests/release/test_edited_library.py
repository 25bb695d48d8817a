"""Which edits, to a copy of the library or to the user's own code, stop a running book."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.harness.freezing import freeze as freezing
from tarebook.market.view import MarketView
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace import release_0_1
from tests.release.desk import NEXT_DAY, command, recorded, run


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.fixture
def shadow_after(released, desk, tmp_path, monkeypatch):
    """Run the two books of 0.1, and one frozen today, under a copy of the library with an edit."""
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    Path("research/specs/shadow.toml").unlink()
    shutil.copy("research/specs/own.toml", "research/specs/new.toml")
    command("freeze", "new", "--data", "prices.csv")
    desk.open("2025-03-27")
    command("shadow", "new", "--no-report")
    desk.open(NEXT_DAY)

    def shadow(file, old, new):
        copy = shutil.copytree(Path(tb.__file__).parent, tmp_path / "edited" / "tarebook")
        edit(copy / file, old, new)
        path = os.pathsep.join([str(copy.parent), os.environ["PYTHONPATH"]])
        arguments = [sys.executable, "-m", "tarebook", "shadow", "--no-report"]
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run(arguments, env=environment, capture_output=True, text=True)

    return shadow


def test_renaming_a_local_variable_of_ours_stops_no_book(released, shadow_after):
    done = shadow_after("sleeves/weights.py", "cutoff", "last_place")
    assert done.returncode == 0, done.stderr
    assert recorded("forward own", NEXT_DAY) == approx(released["next_day"]["forward own"])
    assert command("status", "--book", ".tarebook/books/new.sqlite")["days"] == 2


def test_negating_the_views_returns_stops_every_book(shadow_after):
    done = shadow_after("market/view.py", "growth - _ONE", "_ONE - growth")
    assert done.returncode == 1
    for name in ("built_in", "new", "own"):
        assert f"{name} does not behave as it did" in done.stderr
    assert done.stderr.count("its weight in") == 3
    assert command("status", "--book", ".tarebook/books/own.sqlite")["days"] == 5


@pytest.mark.parametrize(
    ("old", "new"),
    [("DAYS = 40", "DAYS = 41"), ("nanstd", "std"), ("len(closes) <= DAYS", "len(closes) < DAYS")],
)
def test_an_edit_to_a_rule_frozen_by_0_1_stops_it_though_no_decision_changes(released, old, new):
    edit("research/my_rules.py", old, new)
    assert "the code of my_rules.py:calm_risers" in run("shadow", "own", "--no-report")[2]


def test_a_new_hypothesis_or_study_stops_no_book_of_0_1(released, desk):
    edit("research/specs/own.toml", "keep rising", "go on rising")
    edit("research/specs/own.toml", "gap = 5", "gap = 10")
    desk.open(NEXT_DAY)
    for book in ("forward own", "paper own", "rehearsal own"):
        desk.trade(book, NEXT_DAY)


def test_a_revised_signal_stops_only_the_specs_of_0_1_that_name_it(released, monkeypatch):
    monkeypatch.setitem(SIGNALS, "low_volatility", SIGNALS["low_beta"])
    freezing.require_frozen(load_plan("own"))
    with pytest.raises(tb.TarebookError, match=r"tests low_volatility, on .* its weight in"):
        freezing.require_frozen(load_plan("waiting"))


def test_a_spec_of_0_1_is_held_to_its_own_behaviour_from_its_first_check(released, monkeypatch):
    freezing.require_frozen(load_plan("own"))
    monkeypatch.setattr(freezing, "libraries_hash", lambda: "with another NumPy")
    monkeypatch.setattr("numpy.nanstd", lambda values, axis: -values.std(axis))
    with pytest.raises(tb.TarebookError, match="does not behave as it did"):
        freezing.require_frozen(load_plan("own"))


def test_a_book_of_0_1_does_not_go_on_under_a_record_that_replaced_its_own(
    released, desk, monkeypatch
):
    honest = MarketView.ret
    monkeypatch.setattr(MarketView, "ret", lambda *given: -honest(*given))
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    command("freeze", "own", "--data", "prices.csv")
    desk.open(NEXT_DAY)
    assert "started with another spec" in run("shadow", "own", "--no-report")[2]


def test_the_shipped_spec_still_holds_by_its_first_record(released, repository):
    shipped = (repository / "research/frozen/shadow.json").read_bytes()
    assert shipped == Path("research/frozen/shadow.json").read_bytes()
    command("init", "../new")
    assert freezing.require_frozen(load_plan("../new/research/specs/shadow.toml")).format == 1


@pytest.mark.parametrize("name", ["price_delay", "steady_volume"])
def test_a_spec_of_0_1_on_a_signal_whose_formula_was_corrected_is_stopped(released, name):
    edit("research/specs/waiting.toml", "low_volatility", name)
    assert f"tests {name}, on " in freezing._drift_from_0_1(load_plan("waiting"))


def test_every_other_built_in_rule_signal_and_limit_trades_as_in_0_1(released):
    unchanged = release_0_1.released()["behaviour"].keys() - {"price_delay", "steady_volume"}
    edit("research/specs/waiting.toml", "low_volatility", " ".join(unchanged))
    assert freezing._drift_from_0_1(load_plan("waiting")) is None
