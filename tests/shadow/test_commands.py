import pytest
from pytest import approx

from tarebook.errors import TarebookError
from tarebook.shadow.criteria import MEANING
from tarebook.shadow.store import REHEARSAL, book_path
from tarebook.workspace.trials import current_ledger
from tests.shadow.books import HALVES, flat, move, query, write

REHEARSE = "shadow spec.toml --data prices.csv --book book"
DAY = ("shadow", "--data", "prices.csv", "--no-report", "--on", "2025-01-28")


@pytest.fixture
def files():
    def make(spec="spec.toml"):
        write(spec, "shadow = true\ncost_bps = 3.5\ncash_rate = 0\n" + HALVES)
        flat().to_csv("prices.csv", index=False)

    return make


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (REHEARSE, "Add --on"),
        (f"{REHEARSE} --on 2025-02-01", "no trading day"),
        (f"{REHEARSE} --on 2025-01-27", "the close before"),
        (f"{REHEARSE} --on 2025-01-28 --through 2026-01-05", "needs prices for those days"),
        (f"{REHEARSE} --on 2025-01-29 --through 2025-01-28", "comes before"),
        (f"{REHEARSE} --on 28/01/2025", "not a date"),
        ("shadow spec.toml --data prices.csv --on 2025-01-28", "--book FILE"),
        ("shadow spec.toml --data prices.csv --on 2025-01-28 --book prices.csv", "not a tarebook"),
        ("shadow spec.toml --data prices.csv --on 2025-01-28 --book .", "Cannot use the book"),
        ("status", "not in a workspace"),
        ("schedule", "not in a workspace"),
    ],
)
def test_a_mistake_is_one_message_and_no_book(command, files, tmp_path, arguments, message):
    files()
    done = command(*arguments.split())
    assert (done.code, message in done.err) == (1, True), done.err
    assert not (tmp_path / "book").exists()


def test_status_before_any_book(command, workspace):
    status = command("status", "--json").json
    assert [status[key] for key in ("mode", "days", "nav", "criteria")] == ["INDEXED", 0, None, []]
    assert "no book yet" in command("status").out
    assert command("replay").code == 2
    assert "No spec is enrolled" in command("shadow").err


def test_a_workspaces_books_are_found_and_reported(command, workspace, files, monkeypatch):
    published = []
    monkeypatch.setattr(
        "tarebook.report.daily.publish_daily", lambda _, book: published.append(book.stem)
    )
    files("research/specs/one.toml")
    files("research/specs/two.toml")
    rehearse = ("shadow", "--data", "prices.csv", "--on", "2025-01-28", "--through", "2025-02-01")
    assert command(*rehearse).code == 0
    assert "already run" in command(*rehearse).out
    assert command(*rehearse, "one", "--book", "apart").code == 0
    assert "a book of its own" in command(*rehearse, "--book", "apart").err
    assert published == ["one", "two"] * 2
    status = command("status", "--json").json
    assert (status["days"], [book["name"] for book in status["books"]]) == (4, ["one", "two"])
    assert command("replay", "--json").json["days"] == 8
    query(book_path(workspace, "one", "rehearsal"), "DELETE FROM fills")
    damaged = command("status")
    assert (damaged.code, "one.sqlite does not add up" in damaged.err) == (1, True)
    assert command("status", "--json").json["nav"] is None
    assert MEANING in damaged.out
    assert "NAV $99,965.01 on 2025-01-31" in damaged.out


def test_an_unreadable_book_hides_no_difference_and_is_no_match(command, workspace, files):
    files("research/specs/one.toml")
    command("shadow", "--data", "prices.csv", "--on", "2025-01-28", "--no-report")
    write(book_path(workspace, "broken"), "This is no database. " * 10)
    unread = command("replay")
    assert (unread.code, "matches" in unread.out, "broken" in unread.err) == (2, True, True)
    query(book_path(workspace, "one", "rehearsal"), "UPDATE fills SET price = price * 1.000001")
    assert command("replay").code == 1
    assert command("replay", "--book", "absent", "--json").json["exit_code"] == 2


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("research/workspace.toml", "holdout = 2025-02-03"),
        ("spec.toml", f"{HALVES}[study]\nholdout = 2025-02-03"),
    ],
)
def test_a_rehearsal_of_held_out_days_is_a_recorded_look(command, workspace, files, path, text):
    def looks_after(through):
        done = command(*REHEARSE.split(), "--on", "2025-01-28", "--through", through)
        assert done.code == 0
        times = current_ledger().entries("opening")
        return len(times), "The holdout, from 2025-02-03, is open" in done.err

    files()
    write(path, text)
    assert looks_after("2025-02-02") == (0, False)
    assert looks_after("2025-02-03") == (1, True)
    assert looks_after("2025-02-03") == (1, False)


def test_what_the_gate_refused_stays_in_every_summary(command, files):
    files()
    write("spec.toml", f"cost_bps = 0\ncash_rate = 0\n{HALVES}[limits]\nmax_position = 0.4")
    rehearse = (*REHEARSE.split(), "--on", "2025-01-28", "--through", "2025-02-04")
    # By hand: $10,000 too much of each of two names, at two rebalances.
    assert command(*rehearse, "--json").json["not_traded"] == {"position limit": approx(40_000)}
    assert "first day: $40,000.00 (position limit)" in command(*rehearse).out


def test_a_fault_stops_only_a_rehearsal_that_reaches_it(command, files):
    files()
    move(flat(), "A", "2025-03-03", 100, dividend=500).to_csv("prices.csv", index=False)
    rehearse = (*REHEARSE.split(), "--on", "2025-01-28", "--through")
    assert command(*rehearse, "2025-03-03").code == 1
    assert command(*rehearse, "2025-02-28").code == 0
    assert command("replay", "--book", "book", "--decide").code == 0


def test_a_report_that_fails_is_an_error_of_its_own(command, workspace, files, monkeypatch):
    def fail(*_):
        raise TarebookError("No kernel.")

    monkeypatch.setattr("tarebook.report.daily.publish_daily", fail)
    files()
    done = command(*REHEARSE.split(), "--on", "2025-01-28", "--report")
    assert (done.code, done.err) == (
        1,
        "Error: The report on book was not published. No kernel.",
    )


@pytest.mark.parametrize("named", ["mom.v2", "mom.v2.toml", "research/specs/mom.v2.toml"])
def test_a_spec_with_a_dot_in_its_name_has_its_own_book(command, workspace, files, named):
    files("research/specs/mom.toml")
    files("research/specs/mom.v2.toml")
    assert command(*DAY, "mom").code == 0
    before = book_path(workspace, "mom", REHEARSAL).read_bytes()
    assert command(*DAY, named).code == command(*DAY, named, "--restart").code == 0
    assert book_path(workspace, "mom", REHEARSAL).read_bytes() == before
    for name in ("mom.v2", "mom.v2-rehearsal"):
        assert command("status", "--book", name, "--json").json["name"] == "mom.v2"


def test_a_book_is_begun_and_carried_on_by_its_name(command, workspace, files):
    files("research/specs/one.toml")
    for days, name in enumerate(["one-rehearsal", "one-rehearsal", "one"], 1):
        done = command(*DAY, "--through", f"2025-01-{27 + days}", "--book", name, "--json").json
        assert (done["book"], done["days"]) == (str(book_path(workspace, "one", REHEARSAL)), days)
    for typo in ("onne-rehearsal", "one.v2-rehearsal"):
        assert f"There is no book {typo}" in command(*DAY, "--book", typo).err
    assert list(workspace.root.glob("on*")) == []


def test_a_file_that_is_no_book_is_left_alone(command, workspace, files):
    files("research/specs/one.toml")
    prices = workspace.root / "prices.csv"
    before = prices.read_bytes()
    for words in (DAY, (*DAY, "one", "--restart"), ["status"], ["replay"]):
        assert "prices.csv is not a tarebook book" in command(*words, "--book", "prices.csv").err
    assert prices.read_bytes() == before


def test_a_damaged_book_can_still_be_given_up(command, workspace, files):
    files("research/specs/one.toml")
    own, apart = book_path(workspace, "one", REHEARSAL), workspace.root / "apart"
    for book, damage in ((own, lambda x: bytes(len(x))), (apart, lambda x: x[:5000])):
        assert command(*DAY, "--book", book).code == 0
        book.write_bytes(damage(book.read_bytes()))
        assert "is damaged" in command(*DAY, "--book", book).err
        assert command(*DAY, "one", "--book", book, "--restart").code == 0
