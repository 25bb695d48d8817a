"""A book left alone: missed days, losses, the webhook, its costs and its forward verdict."""

import json
import shutil
from datetime import timedelta

import numpy as np
import pytest
from pytest import approx

from tarebook.data.specs import load_plan
from tarebook.shadow.live import open_live
from tarebook.shadow.runner import Runner
from tarebook.shadow.status import read_status
from tarebook.shadow.store import PAPER, book_path
from tarebook.workspace import modes
from tarebook.workspace.frozen import frozen_path, read_frozen, write_frozen
from tarebook.workspace.ledger import record
from tarebook.workspace.starter import init_workspace
from tests.shadow.books import FLAT, SPEC, frame, move, said, write


def studied(**study):
    file = load_plan("halves").file
    write_frozen(read_frozen(file).model_copy(update={"study": study}), frozen_path(file))


def test_a_job_that_runs_after_the_close_is_flagged_and_posted(cycle, command, webhook, heartbeat):
    cycle("02-03")
    cycle("02-04")
    assert "attention" not in cycle("02-04", "16:05")
    assert (command("status", "--check").code, len(webhook.texts)) == (0, 1)
    for count, day in enumerate(["02-05", "02-06"], 1):
        missed = f"Days missed since the run of 2025-02-04: {count}."
        assert cycle(day, "16:05")["attention"][0].startswith(missed)
        cycle(day, "16:20")
        assert (len(webhook.texts), missed in webhook.texts[-1]) == (1 + count, True)
    assert (command("status", "--check").code, command("status").code) == (1, 0)
    assert heartbeat.texts == ["/alive"] * 2


def test_a_job_that_has_always_run_too_late_is_flagged_too(cycle, command, webhook):
    assert "attention" not in cycle("02-03", "16:05")
    assert command("status", "--check").code == 0
    assert "missed every day since 2025-02-04" in cycle("02-04", "16:05")["attention"][0]
    assert (command("status", "--check").code, len(webhook.texts)) == (1, 1)
    cycle("02-05")
    cycle("02-06")
    assert command("status", "--check").code == 0


def test_an_item_is_posted_once_or_until_the_webhook_takes_it(cycle, yahoo, webhook, heartbeat):
    cycle("02-03")
    yahoo.serve(move(FLAT, "A", "2025-02-04", split=1.1))
    webhook.code, webhook.texts = 500, []
    cycle("02-04")
    webhook.code = 200
    cycle("02-05")
    cycle("02-06")
    assert ["prices do not bear out" in text for text in webhook.texts] == [True, True]
    yahoo.down = True
    cycle("02-07", code=1)
    assert len(heartbeat.texts) == 4


def test_a_halt_needs_attention_and_a_rehearsal_does_not(freeze, command):
    rehearse = ("shadow", "halves", "--data", "prices.parquet", "--no-report", "--on")
    command(*rehearse, "2025-01-28")
    assert "attention" in command(*rehearse, "2025-01-30").out
    assert command("status", "--check").code == 0
    assert command("status", "--check", "--book", "halves").code == 1
    assert "has: halves, halves-rehearsal." in command("replay", "--book", "halves-paper").err
    command("halt", "--offline")
    assert command("status", "--check", "--json").json["needs_attention"]


@pytest.mark.parametrize("loss", ["gone", "empty", "all gone"])
def test_a_lost_book_is_never_a_fresh_start(cycle, command, workspace, book, webhook, loss):
    cycle("01-29")
    cycle("01-30")
    (begun,) = record.books_begun(workspace)
    assert (begun["spec"], begun["kind"], begun["first_day"]) == ("halves", "forward", "2025-01-29")
    book.write_bytes(b"") if loss == "empty" else book.unlink()
    if loss == "all gone":
        shutil.rmtree(workspace.home)
    assert "`tarebook restore BACKUP" in cycle("01-31", code=1)["error"]
    assert "nothing was started in its place" in webhook.texts[-1]
    assert (command("status").code, command("replay").code) == (1, 2)
    assert command("shadow", "halves", "--restart", "--no-report", "--json").json["days"] == 1
    assert len(record.books_begun(workspace)) == 2


def test_a_book_with_no_keys_says_so_first_and_can_meet_its_criteria(cycle, yahoo, book):
    # Each open and close is at the bid or the ask of a market that is 20 bps wide.
    sides = np.random.default_rng(0).choice([0.999, 1.001], (2, len(FLAT)))
    bars = {"open": FLAT.close * sides[0], "close": FLAT.close * sides[1]}
    yahoo.serve(FLAT.assign(**bars, high=FLAT.close * 1.003, low=FLAT.close * 0.997))
    assert said(cycle("11-03")) == ["no_bid_and_ask"]
    for day in ("11-04", "11-05", "11-06"):
        last = cycle(day)
    assert (last["criteria_met"], last["attention"]) == (True, [])
    assert last["criteria"][2]["value"] == approx(10, rel=0.15)
    assert "100% by an estimate from daily bars" in repr(read_status(book))


def test_costs_above_the_studys_break_even_fail_the_criterion(cycle, alpaca_data):
    studied(break_even_bps=17.7)
    alpaca_data.quote("A", 99.75, 100.25)
    alpaca_data.quote("B", 49.875, 50.125)
    assert said(cycle("02-03")) == ["cost"]
    for day in ("02-04", "02-05", "02-06"):
        cost = cycle(day)["criteria"][2]
    assert (cost["state"], cost["value"], cost["target"]) == ("not met", approx(25), "< 17.7")


def test_a_backtest_that_fails_costs_the_book_nothing(cycle, freeze):
    rule = 'def rule(view):\n    return {"A": 1 + 0 / (str(view.today.date()) != "2025-01-24")}'
    write("research/rules.py", rule)
    freeze(SPEC.replace("equal_weight", "rules.py:rule"))
    first = cycle("02-03")
    assert (first["positions"], said(first)[1]) == ({"A": 1000}, "backtest_failed")


@pytest.fixture
def edge(freeze, yahoo):
    """A rule that holds A, which gains on B by `drift` a day, against a benchmark of B."""

    def serve(drift):
        rng, days = np.random.default_rng(0), len(FLAT) // 2
        market = rng.normal(0, 0.01, days)
        paths = 100 * np.exp([market + rng.normal(drift, 0.003, days), market]).cumprod(axis=1)
        yahoo.serve(FLAT.assign(close=paths.ravel()))

    write("research/rules.py", 'def rule(view):\n    return {"A": 1}')
    freeze('benchmark = "B"\n' + SPEC.replace("equal_weight", "rules.py:rule"))
    return serve


def test_the_forward_verdict_outlasts_sleep_and_a_restart(cycle, edge, command, book):
    edge(drift=0.002)
    assert cycle("01-28")["forward"]["label"] == "too little data"
    found = cycle("09-02")["forward"]
    # Two sets of terms were frozen under this name, and 150 trading days have closed since.
    assert (found["label"], found["specs"], found["days"]) == ("beats", 2, 150)
    assert found["low"] < 0.002 * 252 < found["high"]
    assert "Since freezing, over 150 days: beats. Alpha over B is +" in command("status").out
    again = command("shadow", "halves", "--restart", "--no-report", "--json").json
    assert again["forward"] == found


def test_a_rule_that_reads_a_file_gains_nothing_from_hindsight(cycle, freeze, yahoo, command, book):
    rule = 'from pathlib import Path\ndef rule(view):\n    return {Path("pick").read_text(): 1}'
    write("research/rules.py", rule), write("pick", "B")
    freeze(SPEC.replace("equal_weight", "rules.py:rule"))
    yahoo.serve(move(FLAT, "A", "2025-02-05", 110))
    cycle("02-03")
    write("pick", "A")
    last = cycle("02-07")
    assert last["expected_nav"] == approx(110_000)
    assert frame(book, "forward_returns").strategy.tolist() == [0, 0, 0]
    again = command("shadow", "halves", "--restart", "--no-report", "--json").json
    assert again["forward"]["specs"] == last["forward"]["specs"] + 1


def test_an_edge_that_is_ruled_out_needs_attention(cycle, edge):
    edge(drift=-0.001)
    studied(information_ratio=2.0)
    last = cycle("09-02")
    assert (last["forward"]["edge_ruled_out"], said(last)[-1]) == (True, "edge_ruled_out")


def test_each_run_records_the_version_that_made_it(cycle, book):
    cycle("02-03")
    (run,) = frame(book, "cycle_inputs").to_dict("records")
    assert (run["format"], run["version"][:9]) == (2, "tarebook ")
    assert json.loads(run["inputs"])["format"] == 2


def test_an_enrolled_spec_is_watched_until_it_is_retired(cycle, command, set_clock):
    assert command("status", "--check").code == 0
    set_clock("2025-01-27 18:00")
    assert "has never run" in (done := command("status", "--check")).out
    assert done.code == 1
    cycle("01-28")
    set_clock("2025-03-20 18:00")
    assert command("status", "--check").code == 1
    write("research/specs/halves.toml", SPEC.replace("shadow = true", "shadow = false"))
    assert command("status", "--check").code == 0


def test_a_second_doubted_action_of_one_symbol_is_posted_too(cycle, yahoo, webhook):
    table = FLAT
    cycle("02-03")
    for day in ("02-04", "02-05"):
        yahoo.serve(table := move(table, "A", f"2025-{day}", dividend=10))
        cycle(day)
        assert f"on 2025-{day}, which prices" in webhook.texts[-1]


def test_the_shadow_job_posts_a_paper_job_that_has_died(cycle, workspace, webhook):
    cycle("02-03")
    modes.activate(workspace, "halves", "digest")
    runner = Runner(book_path(workspace, "halves", PAPER), load_plan("halves"), PAPER, workspace)
    source = open_live(runner, "2025-02-03")
    runner.add(None, runner.serve(source, None, "2025-02-03"))
    runner.commit(source)
    cycle("02-04")
    cycle("02-05")
    assert "Days missed since the run of 2025-02-03: 1." in webhook.texts[-1]


def test_the_shipped_spec_is_awaited_only_once_it_is_scheduled(
    command, set_clock, tmp_path, monkeypatch
):
    def check_after(days):
        set_clock(f"{frozen_on + timedelta(days)} 18:00")
        return command("status", "--check").code

    monkeypatch.chdir(init_workspace(tmp_path / "new").root)
    spec = load_plan("shadow").file
    frozen_on = read_frozen(spec).frozen_on
    assert check_after(30) == 0
    assert command("schedule", "cron").code == 0
    assert (check_after(30), check_after(37)) == (0, 1)
    write(spec.path, spec.path.read_text().replace("shadow = true", "shadow = false"))
    assert check_after(37) == 0


def test_a_lost_book_that_was_kept_elsewhere_is_no_fresh_start(cycle, command, set_clock, tmp_path):
    def run(time, *options):
        set_clock(f"2025-{time}")
        return command("shadow", "halves", "--book", apart, "--no-report", "--json", *options)

    apart = tmp_path / "apart.sqlite"
    assert run("01-28 15:30").json["days"] == 1
    apart.unlink()
    for time in ("01-29 15:30", "01-29 18:00"):
        assert ("is missing" in run(time).err, apart.exists()) == (True, False)
    assert run("01-29 18:00", "--restart").code == 0
    assert run("01-30 15:30").json["first_day"] == "2025-01-30"
    apart.write_bytes(bytes(apart.stat().st_size))
    assert run("01-31 15:30", "--restart").json["first_day"] == "2025-01-31"
