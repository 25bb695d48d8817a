import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tarebook import clock
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freeze import freeze
from tarebook.report import weekly, weekly_page
from tarebook.report.week import Week
from tarebook.report.weekly_books import OTHER
from tarebook.report.weekly_example import EXAMPLE_SPEC
from tarebook.report.weekly_notes import MAX_NOTE_BYTES, read_notes
from tarebook.shadow import store
from tarebook.shadow.day import ACCEPTED, Entry
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.shadow.status import ROUTINE_SHORTFALL
from tarebook.workspace import modes
from tarebook.workspace.frozen import pins
from tarebook.workspace.trials import current_ledger
from tests.report.weekly_example import WEEK, rehearsed, write_spec


def only_book(workspace, week=WEEK):
    (book,) = weekly.gather(workspace, week).books
    return book


def test_a_weeks_returns_and_each_sleeves_part_by_hand(workspace):
    rehearsed(workspace)
    book = only_book(workspace)
    # $60,000 of A gains 10% across its split. The second sleeve has $20,000 of A too, and $20,000
    # of B, which falls 5% and pays 1%. Equal weight has a third in each, and C stands still.
    assert book.sleeves == pytest.approx({"1. first": 6000, "2. both": 2000 - 1000 + 200})
    assert book.returns.tolist() == pytest.approx([0.072, 0.072, (0.10 - 0.04) / 3])
    assert (book.replay.days, book.replay.differences, book.incidents) == (5, [], [])
    assert weekly.gather(workspace, WEEK).answer == (
        "2021-W23: Yes. pair (rehearsal) returned +7.20%, against +7.20% expected and +2.00% for "
        "equal weight. Incidents: 0."
    )


@pytest.mark.parametrize(("gaps", "word"), [(0.99, "Yes"), (1.01, "Not"), (-1.01, "Not")])
def test_a_week_far_from_the_expected_return_does_not_pass(workspace, gaps, word):
    rehearsed(workspace)
    report = weekly.gather(workspace, WEEK)
    (book,) = report.books
    book.after = book.after.copy()
    book.after["nav"] += gaps * weekly.MAX_GAP * book.before.nav
    assert report.answer.startswith(f"{WEEK}: {word}")


def test_the_first_week_starts_at_the_seed_and_pays_the_opening_costs(workspace):
    rehearsed(workspace, cost_bps=10)
    report = weekly.gather(workspace, "2021-W22")
    # By hand: $100,000 buys 1/1.001 of that, and the rest is cost.
    cost = 100_000 - 100_000 / 1.001
    assert report.books[0].sleeves == pytest.approx(
        {"1. first": -0.6 * cost, "2. both": -0.4 * cost}
    )
    assert "From the seed to the close of 2021-06-04 it returned -0.10%" in report.facts
    assert "Trades: 2, worth $99,900.10, at a booked cost of $99.90, or 10.0 bps." in report.facts
    assert "Sleeve 1. first gained -$59.94, or -0.06% of the book." in report.facts


def test_a_week_of_the_sample_agrees_with_the_backtest(workspace):
    (workspace.research / "specs/blend.toml").write_text(EXAMPLE_SPEC)
    plan = load_plan("blend")
    path = store.book_path(workspace, "blend", store.REHEARSAL)
    rehearse(plan, "sample", path, "2022-11-30", "2022-12-20")
    run = plan.backtest(load_market(plan, "sample"), start="2022-11-30")
    own, equal = (nav["2022-12-16"] / nav["2022-12-09"] - 1 for nav in (run.nav, run.benchmark))
    book, friday = only_book(workspace, "2022-12-12"), pd.Timestamp("2022-12-16")
    assert book.returns.tolist() == pytest.approx([own, own, equal])
    assert OTHER not in book.sleeves
    assert book.fills.cost.sum() == pytest.approx(run.fills[run.fills.date == friday].cost.sum())


@pytest.mark.parametrize("week", ["2021-W21", "2021-W30"])
def test_a_book_outside_its_weeks_has_no_return(workspace, week):
    rehearsed(workspace)
    report = weekly.gather(workspace, week)
    assert report.answer == f"{week}: No book has a close in this week. Incidents: 0."
    assert "nothing to replay" in report.facts


class BeforeTheClose(Source):
    at_close = False


def test_a_forward_books_missed_days_failures_and_adjustments(workspace, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: datetime(2021, 6, 12, 15, tzinfo=UTC))
    plan = write_spec(workspace)
    runner = Runner(store.book_path(workspace, "pair"), plan, store.FORWARD)
    for day in "2021-06-04", "2021-06-07", "2021-06-09", "2021-06-10":
        source = BeforeTheClose(plan, load_market(plan, None), runner.read())
        inputs = runner.serve(source, source.state, day)
        if day == "2021-06-09":
            runner.record_failure("2021-06-08", store.FAILED, "No quotes.")
            inputs.entries = [Entry("", 0, 50, ACCEPTED)]
        runner.add(source.state, inputs)
        runner.commit(source)
    report = weekly.gather(workspace)
    (book,) = report.books
    assert book.incidents == [
        "2021-06-08: Run failed. No quotes.",
        "2021-06-08: Run missed.",
        "2021-06-09: Cash takes the broker's balance, accepted by rearm (+0.0000 shares, "
        "+50.00 cash).",
        "2021-06-11: Run missed.",
    ]
    assert book.sleeves == pytest.approx({"1. first": 6000, "2. both": 1200, OTHER: 50})
    assert "The close of 2021-06-10 will be added" in report.facts
    assert "moved by +$50.00: cost +$0.00, timing +$0.00" in report.facts
    assert "pair (forward): 0 of 5 exit criteria are met." in report.facts
    assert report.answer.endswith("Incidents: 4.")
    assert "Not entirely." in report.answer
    assert only_book(workspace, "2021-W22").incidents == []


def test_a_book_whose_only_run_failed_is_reported(workspace):
    runner = Runner(store.book_path(workspace, "pair"), write_spec(workspace), store.FORWARD)
    runner.record_failure("2021-06-08", store.CRASHED, "Out of memory.")
    report = weekly.gather(workspace, WEEK)
    assert report.books[0].incidents == ["2021-06-08: Run crashed. Out of memory."]
    assert "It has no official close in this week. Its last run: 2021-06-08." in report.facts
    weekly_page.show_books(report)


def test_long_lists_are_cut_and_say_so(workspace, capsys):
    rehearsed(workspace)
    report = weekly.gather(workspace, "2021-W22")
    (book,) = report.books
    book.fills = pd.concat([book.fills[:1]] * (weekly.MAX_LINES + 2), ignore_index=True)
    book.incidents = [f"Incident {n}." for n in range(weekly.MAX_LINES + 3)]
    weekly_page.show_books(report)
    shown = capsys.readouterr().out
    assert "2 more trades" in shown and "And 3 more." in shown
    assert f"Incident {weekly.MAX_LINES}." not in shown


def test_a_late_rebalance_is_an_incident_and_a_dropped_name_stays_its_sleeves(workspace):
    plan = write_spec(workspace)
    rules = workspace.research / "rules.py"
    switch = 'return {"A" if str(view.today) < "2021-06-04" else "C": 1.0}'
    rules.write_text(rules.read_text().replace('return {"A": 1.0}', switch))
    plan.file.path.write_text(plan.file.path.read_text().replace("month", "week"))
    plan = load_plan("pair")
    path = store.book_path(workspace, "pair", store.REHEARSAL)
    for day in "2021-06-03", "2021-06-09", "2021-06-11":
        rehearse(plan, None, path, day)
    assert (
        "The rebalance due on 2021-06-04: fired late." in only_book(workspace, "2021-W22").incidents
    )
    # The first sleeve held A through its rise on the 8th, and C after it.
    assert only_book(workspace).sleeves == pytest.approx({"1. first": 6000, "2. both": 1200})


def test_what_the_gate_refused_is_an_incident(workspace):
    rehearsed(workspace, more="[limits]\nmax_position = 0.5")
    (incident,) = only_book(workspace, "2021-W22").incidents
    assert incident.startswith("2021-06-04: not traded, ") and incident.endswith(": A.")


@pytest.mark.parametrize(("times", "count"), [(0.5, 0), (2, 1)])
def test_a_cash_shortfall_is_an_incident_once_it_is_more_than_routine(workspace, times, count):
    rehearsed(workspace, cost_bps=times * ROUTINE_SHORTFALL * 1e4)
    incidents = only_book(workspace, "2021-W22").incidents
    assert incidents == ["2021-06-04: not traded, cash short: A, B."] * count


def test_an_edited_book_is_an_incident_and_the_others_are_still_reported(workspace):
    path = rehearsed(workspace)
    (elsewhere := workspace.root / "copy.sqlite").write_bytes(path.read_bytes())
    with closing(sqlite3.connect(elsewhere)) as db, db:
        db.execute("UPDATE fills SET price = price + 1")
    report = weekly.gather(workspace, "", [elsewhere, path])
    assert (len(report.books), report.answer[:8], report.answer[-13:]) == (1, WEEK, "Incidents: 1.")
    assert report.faults[0].startswith("The book copy cannot be reported")


def test_a_replay_that_differs_is_counted(workspace, monkeypatch):
    from tarebook.shadow import replay

    rehearsed(workspace)
    run_day = replay.run_day
    monkeypatch.setattr(replay, "run_day", lambda _, inputs: run_day(None, inputs))
    report = weekly.gather(workspace, WEEK)
    assert "Replay: DIFFERS" in report.facts
    assert not report.answer.endswith("Incidents: 0.")


@pytest.mark.parametrize(
    ("now", "week"),
    [
        ("2027-01-02 15:00", "2026-W53"),
        ("2027-01-05 02:00", "2026-W53"),
        ("2027-01-05 15:00", "2027-W01"),
    ],
)
def test_the_default_week_is_yesterdays_in_new_york(workspace, monkeypatch, now, week):
    monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(now).replace(tzinfo=UTC))
    assert str(weekly.gather(workspace).week) == week


def test_a_claim_is_supported_only_by_a_study_of_the_spec_as_it_stands(workspace):
    def conclude(**result):
        number, _ = ledger.register("pair", {}, pins(plan).digest)
        ledger.conclude(number, {"answer": "Found.", "data": "made up", "stamps": [], **result})
        return weekly.gather(workspace, today).research

    plan, ledger, today = write_spec(workspace), current_ledger(), str(clock.now().date())
    plan.backtest(market := load_market(plan, None))
    ledger.record_series("a prompt", ["A"], False, "2021-06-01", "2021-06-18")
    ledger.record_opening("first", ["A"], False, "2021-06-18")
    assert not conclude(verdict="no evidence", simulated=False).supported
    assert not conclude(verdict="beats", simulated=True).supported
    research = conclude(verdict="beats", simulated=False, stamps=["Seen before."])
    assert [claim.finding for claim in research.supported] == [
        "pair (not frozen): Found. Data: made up. Seen before."
    ]
    assert research.activity[:2] == [
        "Trials: 2 new this week, 2 by its end. Studies: 3.",
        f"{today}: Found.",
    ]
    assert research.activity[-1] == f"{today}: a holdout was opened for first."
    assert weekly.gather(workspace, WEEK).research.activity == [
        "Trials: 0 new this week, 0 by its end. Studies: 0."
    ]
    freeze(plan, market)
    ledger.path.unlink()
    assert "(frozen on" in weekly.gather(workspace).research.supported[0].finding
    write_spec(workspace, cost_bps=1)
    (workspace.research / "specs/typo.toml").write_text("evry = 1")
    research = weekly.gather(workspace).research
    assert not research.supported
    changed, typo = (claim.finding for claim in research.unproven)
    assert "changed since it was frozen" in changed and "no study" in changed
    assert typo.startswith("typo cannot be read")


def test_the_mode_and_the_weeks_changes_to_it_are_told(workspace):
    modes.activate(workspace, "pair", "digest", override="I feel lucky")
    lines = weekly.gather(workspace, str(clock.now().date())).mode
    assert (len(lines), "I feel lucky" in lines[1]) == (3, True)
    assert weekly.gather(workspace, WEEK).mode == lines[:2]


def test_a_model_is_given_no_note_and_no_hypothesis(workspace):
    write_spec(workspace, hypothesis="It makes 77% a year.")
    (workspace.research / f"{WEEK}.md").write_text("I expect 88%.")
    report = weekly.gather(workspace, WEEK)
    assert report.notes and "77%" in str(report.unproven[0])
    assert "77" not in report.facts and "88" not in report.facts


@pytest.mark.parametrize("text", ["2021-W23", "2021w23", " 2021-06-07", "2021-06-13", "2021-W23-5"])
def test_a_week_is_named_or_dated(text):
    assert Week.parse(text) == Week(date(2021, 6, 7))


@pytest.mark.parametrize("text", ["23", "2021-W53", "2021-W0", "06/07/2021", "../x", "9999-12-31"])
def test_anything_else_is_no_week(text):
    with pytest.raises(TarebookError, match="is no week"):
        Week.parse(text)


@given(st.dates(date(1900, 1, 1), date(2200, 1, 1)))
def test_every_day_is_in_the_week_that_its_name_gives(day):
    week = Week.parse(str(Week.parse(str(day))))
    assert str(day) in week
    assert week.monday.weekday() == 0


def test_notes_are_found_by_the_week_or_a_day_in_their_name(workspace):
    kept = ["notes/2021-W23.md", "2021w23 ideas.TXT", "diary/2021-06-07.md", "diary/2021-06-13.md"]
    left = ["notes/2021-W2.md", "notes/2021-W230.md", "diary/2021-06-14.md", "2021-06-08.csv"]
    for name in [*kept, *left, "notes/.ipynb_checkpoints/2021-W23-checkpoint.md"]:
        (workspace.research / name).parent.mkdir(exist_ok=True)
        (workspace.research / name).write_bytes("\ufeffcaf\u00e9\r\n".encode())
    notes = read_notes(workspace.research, Week.parse(WEEK))
    assert notes == {f"research/{name}": "caf\u00e9\n" for name in kept}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"caf\xe9", "Save it as UTF-8"), (b"x" * (MAX_NOTE_BYTES + 1), "limit")],
    ids=["latin", "long"],
)
def test_a_note_that_cannot_be_read_is_named(workspace, content, message):
    (workspace.research / f"{WEEK}.md").write_bytes(content)
    with pytest.raises(TarebookError, match=f"{WEEK}.md.*{message}"):
        weekly.gather(workspace, WEEK)
