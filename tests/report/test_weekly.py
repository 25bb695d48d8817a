import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tarebook as tb
from tarebook import clock
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import freeze
from tarebook.report import daily, weekly
from tarebook.report.weekly import MAX_NOTE_BYTES, OTHER, Week, read_notes
from tarebook.shadow import store
from tarebook.shadow.day import ACCEPTED, Adjustment
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.shadow.status import ROUTINE_SHORTFALL
from tarebook.workspace import modes
from tarebook.workspace.starter import init_workspace
from tarebook.workspace.trials import current_ledger
from tests.essays import run_essay
from tests.report.weekly_example import WEEK, rehearsed, write_spec

BLEND = """every = "week"
cash_rate = 0
sleeve = [{ rule = "momentum", share = 0.6 }, { rule = "trend", share = 0.4 }]"""


def page_of(week=WEEK):
    return run_essay("weekly", week=week)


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
    assert book.holdings.value.to_dict() == pytest.approx({"A": 88_000, "B": 19_000, "cash": 200})
    assert weekly.gather(workspace, WEEK).answer == (
        "2021-W23: Yes. pair (rehearsal) returned +7.20%, against +7.20% expected and +2.00% for "
        "equal weight. Incidents: 0."
    )


@pytest.mark.parametrize(("gaps", "word"), [(0.99, "Yes"), (1.01, "Not"), (-1.01, "Not")])
def test_a_week_far_from_the_expected_return_does_not_pass(workspace, gaps, word):
    rehearsed(workspace)
    report = weekly.gather(workspace, WEEK)
    (book,) = report.books
    book.returns["nav"] += gaps * weekly.MAX_GAP
    assert report.answer.startswith(f"{WEEK}: {word}")


def test_the_first_week_starts_at_the_seed_and_pays_the_opening_costs(workspace):
    rehearsed(workspace, cost_bps=10)
    report = weekly.gather(workspace, "2021-W22")
    # By hand: $100,000 buys 1/1.001 of that, and the rest is cost.
    cost = 100_000 - 100_000 / 1.001
    assert report.books[0].sleeves == pytest.approx(
        {"1. first": -0.6 * cost, "2. both": -0.4 * cost}
    )
    text = page_of("2021-W22").text
    assert "From the seed to the close of 2021-06-04 it returned -0.10%" in text
    assert "Trades: 2, worth $99,900.10, at a booked cost of $99.90, or 10.0 bps." in text
    assert "1. first -$59.94 -0.06%" in " ".join(text.split())


def test_the_page_is_silent_on_what_is_not_used_and_links_to_the_daily_one(tmp_path):
    rehearsed(workspace := init_workspace(tmp_path))
    text = page_of().text
    for unused in "paper", "mode ", "model", "spen", "momentum", "shadow", "daily":
        assert unused not in text.lower()
    (workspace.reports / "daily-pair-rehearsal.html").touch()
    assert "daily-pair-rehearsal.html" in page_of().text


def test_a_week_of_the_sample_agrees_with_the_backtest(workspace):
    (workspace.research / "specs/blend.toml").write_text(BLEND)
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
    assert "nothing to replay" in page_of(week).text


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
            inputs.entries = [Adjustment("", 0, 50, ACCEPTED)]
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
    page = page_of()
    assert "The close of 2021-06-10 will be added" in page.text
    assert "moved by +$50.00: cost +$0.00, timing +$0.00" in page.text
    assert "pair (forward): 0 of 5 exit criteria are met." in page.text
    assert report.answer.endswith("Incidents: 4.")
    assert (page.answer["label"], "Not entirely." in report.answer) == ("needs attention", True)
    today = run_essay("daily", book="pair")
    assert today.answer["label"] == "needs attention"
    for text in page.text, today.text:
        assert text.count(book.status.forward.answer) == 1
        assert text.splitlines()[1].startswith("! ")
    # A good week long past does not say "Yes" of a book that has since stopped.
    assert "Not entirely. Needing attention now:" in weekly.gather(workspace, "2021-W22").answer
    assert only_book(workspace, "2021-W22").incidents == []


def test_a_book_whose_only_run_failed_is_reported(workspace):
    runner = Runner(store.book_path(workspace, "pair"), write_spec(workspace), store.FORWARD)
    runner.record_failure("2021-06-08", store.CRASHED, "Out of memory.")
    report = weekly.gather(workspace, WEEK)
    assert report.books[0].incidents == ["2021-06-08: Run crashed. Out of memory."]
    assert "It has no official close in this week. Its last run: 2021-06-08." in page_of().text
    assert "is not seeded" in run_essay("daily", book="pair").text


def test_long_lists_are_cut_and_say_so(workspace, monkeypatch):
    rehearsed(workspace)
    report = weekly.gather(workspace, "2021-W22")
    (book,) = report.books
    book.fills = pd.concat([book.fills[:1]] * 500, ignore_index=True)
    book.incidents = [f"Incident {n}." for n in range(500)]
    monkeypatch.setattr(weekly, "gather", lambda *_: report)
    page = page_of()
    assert f"the first {page.MAX_LINES}" in page.text
    assert f"And {500 - page.MAX_LINES} more." in page.text
    assert f"Incident {page.MAX_LINES}." not in page.text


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
    late = "2021-06-04: The rebalance due on 2021-06-04: fired late."
    assert late in only_book(workspace, "2021-W22").incidents
    # The first sleeve held A through its rise on the 8th, and C after it.
    assert only_book(workspace).sleeves == pytest.approx({"1. first": 6000, "2. both": 1200})


def test_what_the_gate_refused_is_an_incident(workspace):
    rehearsed(workspace, more="[limits]\nmax_position = 0.5")
    (incident,) = only_book(workspace, "2021-W22").incidents
    assert incident.startswith("2021-06-04: Not traded, ") and incident.endswith(": A.")


@pytest.mark.parametrize(("times", "count"), [(0.5, 0), (2, 1)])
def test_a_cash_shortfall_is_an_incident_once_it_is_more_than_routine(workspace, times, count):
    rehearsed(workspace, cost_bps=times * ROUTINE_SHORTFALL * 1e4)
    incidents = only_book(workspace, "2021-W22").incidents
    assert incidents == ["2021-06-04: Not traded, cash short: A, B."] * count


def test_an_edited_book_is_an_incident_and_the_others_are_still_reported(workspace):
    path = rehearsed(workspace)
    (elsewhere := workspace.root / "copy.sqlite").write_bytes(path.read_bytes())
    with closing(sqlite3.connect(elsewhere)) as db, db:
        db.execute("UPDATE fills SET price = price + 1")
    report = weekly.gather(workspace, "", [elsewhere, path])
    assert (len(report.books), report.answer[:8], report.answer[-13:]) == (1, WEEK, "Incidents: 1.")
    page = run_essay("weekly", week=WEEK, books=[elsewhere])
    assert page.answer["facts"]["unreadable"][0].startswith("The book copy cannot be reported")
    assert "! The book copy cannot be reported" in page.text


def test_a_replay_that_differs_is_counted(workspace, monkeypatch):
    from tarebook.shadow import replay

    rehearsed(workspace)
    run_day = replay.run_day
    monkeypatch.setattr(replay, "run_day", lambda _, inputs: run_day(None, inputs))
    report = weekly.gather(workspace, WEEK)
    assert "Replay: DIFFERS" in page_of().text
    assert "Nothing needs" not in daily.gather(workspace, "pair").status.headline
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
    assert weekly.gather(workspace).week.name == week


def test_a_claim_is_supported_only_by_a_study_of_the_spec_as_it_stands(workspace):
    def specs():
        return weekly.gather(workspace, today).specs

    plan = write_spec(workspace, more="[study]\nholdout = 2021-06-14")
    ledger, today = current_ledger(), str(clock.now().date())
    assert specs() == []
    ledger.record_series("a prompt", ["A"], False, "2021-06-01", "2021-06-11")
    study = tb.study("pair", open_holdout=True)
    ledger.note("promise", spec="cut short", promise={})
    report = weekly.gather(workspace, today)
    assert (report.new_trials, report.trials) == (ledger.count() + 1,) * 2
    assert page_of(today).activity[1:] == [
        f"{today}: {study.answer}",
        f"{today}: cut short did not finish.",
        f"{today}: a holdout was opened for {study.run.name}.",
    ]
    assert page_of().activity == ["Trials: 0 new this week, 0 by its end."]
    (spec,) = report.specs
    assert (spec.study["answer"], spec.supported) == (study.answer, False)
    assert f"pair (not frozen): {study.answer}" in page_of(today).text
    for simulated in True, False:
        won = spec._replace(study={"verdict": "beats", "simulated": simulated})
        assert won.supported != simulated
    freeze(plan, load_market(plan, None))
    assert f"pair (frozen on {specs()[0].frozen_on}): {study.answer}" in page_of(today).text
    write_spec(workspace, cost_bps=1)
    assert specs()[0].study is None
    assert "pair (changed since it was frozen on 20" in page_of(today).text
    plan.file.path.write_text("evry = 1")
    assert "pair cannot be read" in page_of(today).text


def test_the_mode_is_told_once_it_is_used_and_a_halt_needs_attention(workspace):
    assert weekly.gather(workspace, WEEK).mode == []
    modes.activate(workspace, "pair", "digest", override="I feel lucky")
    lines = weekly.gather(workspace, str(clock.now().date())).mode
    assert (len(lines), "I feel lucky" in lines[1]) == (3, True)
    assert weekly.gather(workspace, WEEK).mode == lines[:2]
    modes.halt(workspace, "A mismatch")
    runner = Runner(store.book_path(workspace, "pair"), write_spec(workspace), store.FORWARD)
    runner.record_failure("2021-06-08", store.FAILED, "No quotes.")
    for report in weekly.gather(workspace, WEEK), daily.gather(workspace, "pair").status:
        assert "A mismatch" in report.attention[0]
    modes.log_path(workspace).unlink()
    for report in weekly.gather(workspace, WEEK), daily.gather(workspace, "pair").status:
        assert "tarebook restore" in report.attention[0]


def test_a_model_is_given_no_note_and_no_hypothesis(workspace):
    rehearsed(workspace, hypothesis="It makes 77.7% a year.")
    (workspace.research / f"{WEEK}.md").write_text("I expect 88.8%.")
    page = page_of()
    for mine in "77.7", "88.8":
        assert mine in page.text and mine not in " ".join(page.computed)


@pytest.mark.parametrize("text", ["2021-W23", "2021w23", " 2021-06-07", "2021-06-13", "2021-W23-5"])
def test_a_week_is_named_or_dated(text):
    assert Week.parse(text) == Week("2021-W23", "2021-06-07", "2021-06-13")


@pytest.mark.parametrize("text", ["23", "2021-W53", "2021-W0", "06/07/2021", "../x", "9999-12-31"])
def test_anything_else_is_no_week(text):
    with pytest.raises(TarebookError, match="is no week"):
        Week.parse(text)


@given(st.dates(date(1900, 1, 1), date(2200, 1, 1)))
def test_every_day_is_in_the_week_that_its_name_gives(day):
    week = Week.parse(Week.parse(str(day)).name)
    assert str(day) in week
    assert date.fromisoformat(week.first).weekday() == 0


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
