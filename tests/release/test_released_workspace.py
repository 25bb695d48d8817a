"""What 0.1.0 stored opens, replays and runs on under today's code, with no step by hand.

Only commands and names that its manual shows are used. Every expected value came from 0.1.0.
"""

import numpy as np
import pytest
from pytest import approx

import tarebook as tb
from tests.release.desk import BOOKS, NEXT_DAY, command, recorded


def test_every_book_opens_and_replays(released):
    for book, then in released["status"].items():
        now = command("status", "--book", BOOKS[book])
        assert (now["mode"], now["override"]) == (then["mode"], then["override"])
        for key in ("days", "nav", "expected_nav"):
            assert now[key] == approx(then[key], rel=1e-12), (book, key)
        replayed = command("replay", "--book", BOOKS[book])
        assert (replayed["days"], replayed["differences"]) == (then["days"], [])


@pytest.mark.parametrize("book", ["forward built_in", "forward own"])
def test_recorded_decisions_are_made_again_from_the_kept_snapshots(released, book):
    assert command("replay", "--book", BOOKS[book], "--decide")["differences"] == []


@pytest.mark.parametrize("book", BOOKS)
def test_each_book_runs_its_next_day_on_its_old_terms(released, desk, book):
    desk.open(NEXT_DAY)
    desk.trade(book, NEXT_DAY)
    assert recorded(book, NEXT_DAY) == approx(released["next_day"][book], rel=1e-9)
    assert command("replay", "--book", BOOKS[book])["differences"] == []


def test_every_trial_is_still_counted(released):
    def kept(trials):
        keys = ("rule", "params", "first_day", "last_day", "opened")
        return sorted(str([trial.get(key) for key in keys]) for trial in trials)

    assert kept(command("trials")) == kept(released["trials"])


def test_the_holdout_is_still_opened(released):
    study = tb.study("built_in", released["snapshot"], offline=True)
    assert study.to_dict()["holdout"] is not None


def test_the_snapshot_and_the_scores_are_there(released):
    market = tb.load(released["snapshot"], offline=True)
    assert market.close[-1].tolist() == released["last_closes"]
    scores = tb.with_scores(market, "technical").scores["technical"]
    assert scores[~np.isnan(scores)].tolist() == released["scores"]


def test_what_models_cost_is_remembered(released, set_clock):
    set_clock("2025-03-27 18:00")
    assert command("spend")["spent_usd"] == released["spend"]["spent_usd"] > 0
