import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tarebook.data.specs import load_plan
from tarebook.shadow import day, store
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.replay import RELATIVE_TOLERANCE, differences, replay
from tarebook.shadow.status import read_status
from tarebook.shadow.store import BookError
from tests.shadow.books import HALVES, flat, frame, move, query, without, write

PRICES = move(move(flat(), "A", "2025-01-30", 120), "B", "2025-01-29", dividend=0.2)
LAST = "date = '2025-02-04'"
RULE = """
from pathlib import Path

def rule(view):
    assert not Path("broken").exists()
    return {"A": 50 / view.close("A"), "B": 0.25}
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    plan = load_plan(write(folder / "spec.toml", f"cost_bps = 3.5\ncash_rate = 0\n{HALVES}"))
    rehearse(plan, PRICES, folder / "book", "2025-01-28", "2025-01-31")
    rehearse(plan, PRICES, folder / "book", "2025-02-04")
    return folder / "book"


@pytest.fixture
def copy(original, book):
    return shutil.copy(original, book)


def test_exit_codes_and_a_book_left_as_it_was(command, copy):
    before = copy.read_bytes()
    assert command("replay", "--book", copy, "--json").json["days"] == 5
    codes = {"2025-01-31": 0, "2025-02-03": 2, "2025-02-01": 2, "soon": 2}
    assert {day: command("replay", day, "--book", copy).code for day in codes} == codes
    assert copy.read_bytes() == before


@pytest.mark.parametrize("content", [None, "", "not a database, though long enough to be one" * 9])
def test_a_file_with_no_book_never_exits_0(command, book, content):
    if content is not None:
        book.write_text(content)
    assert command("replay", "--book", book).code == 2
    assert command("status", "--book", book).code == 1
    assert (book.read_text() if book.exists() else None) == content


def test_one_fill_changed_by_a_part_in_a_million(tarebook, copy):
    query(copy, "UPDATE fills SET quantity = quantity * 1.000001 WHERE rowid = 3")
    done = tarebook("replay", "2025-01-31", "--book", copy)
    assert done.returncode == 1
    assert "2025-01-31: fills 1 (A) quantity: recorded -40.8" in done.stdout


@pytest.mark.parametrize(
    "edit",
    [
        ["UPDATE fills SET price = price * (1 + 1e-14)"],
        ["DELETE FROM fills WHERE rowid = 4"],
        ["DELETE FROM fills"],
        ["INSERT INTO fills VALUES ('2025-01-31', 'A', 1, 1, 0)"],
        ["INSERT INTO fills VALUES ('2030-01-02', 'A', 1, 1, 0)"],
        ["INSERT INTO snapshots (cycle, date) VALUES (99, '2025-02-05')"],
        ["DELETE FROM snapshots WHERE " + LAST],
        ["DELETE FROM cycle_inputs WHERE outcome = 'missed'"],
        ["DELETE FROM cycle_inputs WHERE id = 1"],
        ["DELETE FROM cycle_inputs"],
        ["UPDATE cycle_inputs SET id = 0 WHERE id = 1"],
        ["INSERT INTO cycle_inputs (id, date) VALUES (-1, '2025-01-02')"],
        ["UPDATE book SET kind = 'forward'"],
        ["DELETE FROM book"],
        ["DROP TABLE fills"],
        ["ALTER TABLE snapshots DROP COLUMN cash"],
        [
            f"DELETE FROM {table} WHERE {LAST}"
            for table in ("cycle_inputs", "snapshots", "closes", "expected_closes", "equal_closes")
        ],
    ],
)
def test_any_edit_exits_1_whichever_day_is_asked_for(command, copy, edit):
    for statement in edit:
        query(copy, statement)
    assert command("replay", "--book", copy).code == 1
    assert command("replay", "2025-01-29", "--book", copy).code == 1
    assert command("status", "--book", copy).code == 1


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), value=st.sampled_from([None, 0, 7.5, "", "{", "{}", "x", b"\xff"]))
def test_any_cell_set_to_anything_is_noticed(original, book, data, value):
    shutil.copy(original, book)
    table = data.draw(st.sampled_from(["fills", "snapshots", "cycle_inputs", "actions", "seed"]))
    rows = frame(book, table)
    column = data.draw(st.sampled_from([name for name in rows if name != "id"]))
    row = data.draw(st.integers(1, len(rows)))
    query(book, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", value, row)
    unchanged = query(book, f"SELECT * FROM {table}") == query(original, f"SELECT * FROM {table}")
    assert replay(book).exit_code == (0 if unchanged else 1)


def test_an_edited_book_is_not_built_on(copy, original):
    query(copy, "DELETE FROM fills WHERE rowid = 1")
    with pytest.raises(BookError, match="2025-01-28: run 1"):
        rehearse(load_plan(original.with_name("spec.toml")), PRICES, copy, "2025-02-05")
    assert frame(copy, "snapshots").date.max() == "2025-02-04"


def test_a_vacuum_and_a_table_of_ones_own_are_no_edit(copy):
    query(copy, "CREATE TABLE mine AS SELECT * FROM fills")
    query(copy, "VACUUM")
    assert replay(copy).exit_code == 0


def test_a_change_in_the_engine_shows_though_the_chain_is_whole(copy, monkeypatch):
    real = day.advance

    def dearer(book, days, *rest):
        return real(book, days._replace(cost_rate=days.cost_rate * 2), *rest)

    monkeypatch.setattr(day, "advance", dearer)
    found = replay(copy, "2025-01-28", "2025-01-28")
    assert found.exit_code == 1
    assert any(line.startswith("2025-01-28: fills 2 (B) cost") for line in found.differences)
    assert any(line.startswith("2025-01-28: snapshots 1 nav") for line in found.differences)


def test_numbers_are_compared_at_the_tolerance():
    assert list(differences("x", [1.0], [1 + RELATIVE_TOLERANCE * 0.9])) == []
    assert len(list(differences("x", [1.0], [1 + RELATIVE_TOLERANCE * 1.1]))) == 1


@pytest.mark.parametrize(
    ("was", "now", "lines"),
    [
        ('{"A": 1.0}', '{"A": 2.0}', ["x A: recorded 1.0, replayed 2.0"]),
        ('{"A": 1.0}', None, ['x: recorded {"A": 1.0}, replayed None']),
        ("{}", "ok", ["x: recorded {}, replayed ok"]),
        ("A", "B", ["x: recorded A, replayed B"]),
        ([1.0], [1.0, 2.0], ["x 2: recorded None, replayed 2.0"]),
        ([1.0], None, ["x: recorded [1.0], replayed None"]),
        (None, {"A": 1.0}, ["x: recorded None, replayed {'A': 1.0}"]),
        ({}, {"A": 1.0}, ["x A: recorded None, replayed 1.0"]),
    ],
)
def test_each_difference_is_named(was, now, lines):
    assert list(differences("x", was, now)) == lines


def test_an_edited_book_differs_before_any_rule_is_asked(copy):
    query(copy, "UPDATE cycle_inputs SET inputs = '{' WHERE id = 1")
    found = replay(copy, decide=True)
    assert (found.exit_code, found.notes) == (1, [])
    assert "2025-01-28: the recorded run cannot be rebuilt" in found.differences[1]


@pytest.fixture
def decided(command, book):
    write("rules.py", RULE)
    write("spec.toml", '[[sleeve]]\nrule = "rules.py:rule"')
    PRICES.to_csv("prices.csv", index=False)
    days = ("--on", "2025-01-28", "--through", "2025-02-04")
    assert command("shadow", "spec.toml", "--data", "prices.csv", "--book", book, *days).code == 0
    return lambda: command("replay", "--book", book, "--decide", "--json")


def test_replay_uses_the_recorded_decision_and_never_the_rule(command, book, decided):
    write("broken", "")
    assert command("replay", "--book", book).code == 0
    assert "the rule rule failed" in decided().err


def test_decide_finds_nothing_changed(decided):
    found = decided()
    assert (found.code, found.json["notes"]) == (0, ["Neither the code nor the data changed."])


def test_decide_blames_the_code(decided):
    write("rules.py", RULE.replace("0.25", "0.2"))
    found = decided()
    assert (found.code, [note[:16] for note in found.json["notes"]]) == (1, ["The code changed"])
    assert found.json["differences"][0] == "2025-01-28: targets B: recorded 0.25, replayed 0.2"


def test_decide_blames_the_data(decided):
    move(PRICES, "A", "2025-01-30", 125).to_csv("prices.csv", index=False)
    found = decided()
    assert (found.code, [note[:16] for note in found.json["notes"]]) == (1, ["The data changed"])
    assert len(found.json["differences"]) == 1


@pytest.mark.parametrize("spec", ["research/specs/one.toml", "one.toml"])
def test_decide_in_a_copied_workspace_reads_the_copys_files(
    command, workspace, tmp_path_factory, monkeypatch, spec
):
    def decide():
        found = command("replay", "--decide", "--json")
        return found.code, [note[:16] for note in found.json["notes"]]

    write("research/rules.py", RULE)
    write(spec, '[[sleeve]]\nrule = "rules.py:rule"')
    PRICES.to_csv("prices.csv", index=False)
    days = ("--on", "2025-01-28", "--through", "2025-02-04")
    assert command("shadow", spec, "--data", "prices.csv", "--no-report", *days).code == 0
    copied = shutil.copytree(workspace.root, tmp_path_factory.mktemp("copy") / "workspace")
    monkeypatch.chdir(copied)
    assert decide() == (0, ["Neither the code"])
    write("research/rules.py", RULE.replace("0.25", "0.2"))
    assert decide() == (1, ["The code changed"])
    write("research/rules.py", RULE)
    move(PRICES, "A", "2025-01-30", 125).to_csv("prices.csv", index=False)
    assert decide() == (1, ["The data changed"])
    (copied / spec).unlink()
    assert "There is no spec one" in command("replay", "--decide").err


def test_decide_needs_prices_that_were_kept(command, copy):
    found = command("replay", "--book", copy, "--decide")
    assert (found.code, "came from no file" in found.err) == (2, True)


def test_the_first_releases_book_still_opens_and_replays(repository, book):
    shutil.copy(repository / "tests/fixtures/book.sqlite", book)
    assert (replay(book).exit_code, read_status(book).days) == (0, 3)
    assert store.read_book(book).inputs[-1].decision.tolist() == [0.5, 0.5]


def test_a_book_from_a_newer_release_is_refused(command, copy):
    query(copy, "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('book', 'later')")
    assert "newer tarebook" in command("replay", "--book", copy).err


def test_an_engine_that_no_longer_trades_at_all_shows_in_the_fills(copy, monkeypatch):
    real = day.advance
    monkeypatch.setattr(day, "advance", lambda book, days, _, *rest: real(book, days, {}, *rest))
    found = replay(copy, "2025-01-28", "2025-01-28")
    assert any(line.startswith("2025-01-28: fills 1") for line in found.differences)


def test_a_key_that_a_later_format_adds_is_no_difference():
    was, now = '{"format": 2, "cash": 1.0}', '{"format": 3, "cash": 1.0, "added": 0}'
    assert list(differences("state", was, now)) == []


def test_decide_gives_each_day_its_own_memory_and_data_and_does_not_ask_on_a_retry(book):
    rule = """
def rule(view, memory):
    memory["calls"] = memory.get("calls", 0) + 1
    return {"A": 0.1 * memory["calls"], "B": 0.1 * memory["calls"]}
"""
    write("rules.py", rule)
    plan = load_plan(write("spec.toml", 'every = "week"\n[[sleeve]]\nrule = "rules.py:rule"'))
    # B has no price on the first Friday, so its order is tried again on the Monday.
    prices = without(PRICES, "B", "2025-01-31")
    prices[prices.date <= "2025-02-04"].to_csv("early.csv", index=False)
    prices.to_csv("late.csv", index=False)
    rehearse(plan, "early.csv", book, "2025-01-28", "2025-02-04")
    rehearse(plan, "late.csv", book, "2025-02-05", "2025-02-14")
    assert read_status(book).rebalances["2025-01-31"] == "fired late"
    found = replay(book, decide=True)
    assert (found.differences, found.notes) == ([], ["Neither the code nor the data changed."])
