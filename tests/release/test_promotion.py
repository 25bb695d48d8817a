"""Which verdict a freeze takes, and what a promotion then asks for."""

from pathlib import Path

import pytest

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.harness.freezing import freeze as freezing
from tarebook.paper import promotion
from tarebook.workspace.frozen import NO_STUDY, frozen_path, read_frozen, write_frozen
from tests.release.desk import command, run

UNSEEN = "has not won on days that were kept from it"


def give_verdict(name, verdict, **study):
    file = load_plan(name).file
    record = read_frozen(file)
    update = {"verdict": verdict, "study": record.study | study}
    write_frozen(record.model_copy(update=update), frozen_path(file))


def lacking(name):
    code, _, errors = run("promote", name)
    assert code == 1
    return errors


def test_beats_is_not_enough_without_an_opened_holdout(released):
    for name in ("own", "built_in"):
        give_verdict(name, "beats")
    assert UNSEEN in lacking("own")
    assert "verdict" not in lacking("built_in")


def test_a_study_that_failed_since_freezing_is_not_hidden_by_the_frozen_verdict(released, desk):
    give_verdict("built_in", "beats")
    desk.open("2025-03-27")
    assert (verdict := tb.study("built_in", offline=True).label) != "beats"
    assert f'A study since it was frozen gave "{verdict}"' in lacking("built_in")


@pytest.mark.parametrize(
    ("verdict", "since", "said"),
    [
        ("unchecked", "no evidence", 'frozen verdict is "unchecked"'),
        ("unchecked", "beats", None),
        ("beats", "worse", 'since freezing is "worse"'),
    ],
)
def test_the_days_since_freezing_can_earn_or_lose_it(released, monkeypatch, verdict, since, said):
    give_verdict("own", verdict, holdout={"label": "beats"})
    status = promotion.read_status("own")
    vars(status).update(criteria=[], forward=status.forward._replace(label=since))
    monkeypatch.setattr(promotion, "read_status", lambda _: status)
    if said:
        assert said in lacking("own")
    assert command("promote", "own", "--override", "Why")["override"] == ("Why" if said else "")


def test_only_a_study_of_the_specs_own_data_gives_a_verdict(released, desk, monkeypatch):
    monkeypatch.setattr(freezing, "require_repeatable", lambda *_: None)
    desk.open("2025-03-27")
    Path("research/specs/new.toml").write_text(Path("research/specs/own.toml").read_text())
    tb.study("new", "prices.csv")
    assert command("freeze", "new", "--data", "prices.csv")["verdict"] == NO_STUDY
    first = command("freeze", "new", "--offline")
    assert first["verdict"] == NO_STUDY
    before = Path("research/frozen/new.json").read_bytes()
    label = tb.study("new", offline=True).label
    with monkeypatch.context() as upgraded:
        upgraded.setattr(freezing, "described", lambda: "a later tarebook")
        assert command("freeze", "new", "--offline")["verdict"] == NO_STUDY
    again = command("freeze", "new", "--offline")
    assert (again["verdict"], again["digest"]) == (label, first["digest"])
    assert [x.read_bytes() for x in Path("research/frozen/earlier").iterdir()] == [before]
