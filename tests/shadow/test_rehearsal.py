"""The schedule, corrections and the gap, on prices simple enough to follow by hand."""

import pytest
from pytest import approx

from tarebook.errors import RuleError, TarebookError
from tarebook.shadow.criteria import CAUSES
from tarebook.shadow.replay import replay
from tarebook.shadow.status import read_status
from tarebook.shadow.store import read_book
from tarebook.sleeves.strategy import WARMING_UP
from tests.shadow.books import FREE, HALVES, dump, flat, frame, move, query, states, without, write

# From 500 A and 1,000 B, A's rise to 120 makes the month end sell 41.667 A for 100 B.
RISEN = move(flat(), "A", "2025-01-30", 120)


def traded(status):
    return [(x.date, x.symbol, round(x.quantity, 3)) for x in status.fills[2:].itertuples()]


def said(status):
    return [concern.text for concern in status.concerns]


def gap(status):
    return status.closes.iloc[-1][list(CAUSES)].round(6).to_dict()


def only(**dollars):
    return approx(dict.fromkeys(CAUSES, 0) | dollars)


def test_the_first_day_is_seeded_and_rebalances(rehearsed, book):
    status = rehearsed(flat(), "2025-01-28", spec="cost_bps = 10\ncash_rate = 0\n" + HALVES)
    # By hand: $100,000 buys 100,000 / 1.001 of shares.
    assert status.nav == status.expected_nav == approx(100_000 / 1.001)
    assert status.positions.shares.to_dict() == approx({"A": 500 / 1.001, "B": 1000 / 1.001})
    assert (status.seed, status.cash, status.days, status.attention) == (100_000, 0, 1, [])
    assert status.sleeves == [("equal_weight", 1)]
    (run,) = frame(book, "cycle_inputs").to_dict("records")
    assert (run["before"], run["seed"], run["rebalance"]) == (None, 100_000, "opening")
    assert run["targets"] == '{"A":0.5,"B":0.5}'
    assert (run["history_first"], len(run["history_sha256"])) == ("2025-01-27", 64)


def test_a_day_run_twice_changes_nothing(rehearsed, book):
    rehearsed(RISEN, "2025-01-28", "2025-01-31")
    before = dump(book)
    status = rehearsed(RISEN, "2025-01-31")
    assert dump(book) == before
    assert traded(status) == [("2025-01-31", "A", -41.667), ("2025-01-31", "B", 100)]


def test_a_missed_month_end_has_one_catch_up(rehearsed):
    table = move(RISEN, "B", "2025-02-03", 55)
    rehearsed(table, "2025-01-28", "2025-01-29")
    status = rehearsed(table, "2025-02-04")
    assert said(status)[-2:] == [
        "Days missed before this run: 3, from 2025-01-30.",
        "The rebalance due on 2025-01-31: fired late.",
    ]
    status = rehearsed(move(table, "A", "2025-02-05", 121), "2025-02-05", "2025-02-06")
    assert set(status.fills.date) == {"2025-01-28", "2025-02-04"}
    assert status.runs.outcome.tolist() == ["ok"] * 2 + ["missed"] * 3 + ["ok"] * 3
    assert status.days == 5
    # The backtest held 100 more B as it rose $5; then the book 20.833 more A as it rose $1.
    assert gap(status) == only(missed_trades=-500 + 20.833333)


def test_a_rebalance_lapses_when_the_next_is_due(rehearsed):
    rehearsed(RISEN, "2025-01-28")
    status = rehearsed(RISEN, "2025-02-28", "2025-03-04")
    assert list(status.rebalances.values()) == ["fired", "missed", "fired"]
    assert set(status.fills.date) == {"2025-01-28", "2025-02-28"}


def until(table, day):
    return table[table.date <= day]


@pytest.mark.parametrize(
    ("resumed", "fate"), [("2025-02-03", "fired late"), ("2025-02-07", "missed")]
)
def test_a_week_that_a_files_own_dates_end_only_later_is_owed(rehearsed, resumed, fate):
    spec = f'{FREE}calendar = "data"\nevery = "week"\n{HALVES}'
    assert traded(rehearsed(until(RISEN, "2025-01-31"), "2025-01-28", "2025-01-31", spec)) == []
    status = rehearsed(RISEN, resumed, "2025-02-10", spec)
    assert traded(status) == [(resumed, "A", -41.667), (resumed, "B", 100)]
    assert status.rebalances["2025-01-31"] == fate
    assert status.days + status.missed_days == 10
    incidents = status.incidents.query("date == '2025-01-31'").text.tolist()
    assert incidents == [f"The rebalance due on 2025-01-31: {fate}."]


def test_a_rebalance_on_a_books_last_day_is_not_asked_again(rehearsed):
    write("rules.py", "def rule(view):\n    return {'A': 1} if view.today.day == 27 else None")
    spec = f'{FREE}[[sleeve]]\nrule = "rules.py:rule"'
    rehearsed(RISEN, "2025-01-28", "2025-01-31", spec)
    assert rehearsed(RISEN, "2025-02-03", spec=spec).runs.rebalance.iloc[-1] == ""


def test_a_missed_day_gets_no_trades_afterwards(rehearsed, book):
    rehearsed(RISEN, "2025-01-28")
    rehearsed(RISEN, "2025-02-03")
    before = dump(book)
    with pytest.raises(TarebookError, match="without 2025-01-31"):
        rehearsed(RISEN, "2025-01-31")
    assert dump(book) == before


def test_a_catch_up_retries_the_unquoted_sell_and_the_buy_that_it_starved(rehearsed):
    table = without(RISEN, "A", "2025-01-31", "2025-02-03")
    status = rehearsed(table, "2025-01-28", "2025-02-03")
    assert traded(status) == []
    assert said(status) == ["The rebalance due on 2025-01-31: owed (A did not trade)."]
    status = rehearsed(table, "2025-02-04", "2025-02-06")
    assert traded(status) == [("2025-02-04", "A", -41.667), ("2025-02-04", "B", 100)]
    assert status.rebalances["2025-01-31"] == "fired late"


def test_a_catch_up_leaves_alone_the_legs_that_traded(rehearsed):
    table = move(without(RISEN, "B", "2025-01-31"), "A", "2025-02-03", 110)
    status = rehearsed(table, "2025-01-28", "2025-01-31")
    assert "Not traded, no price: $5,000.00 of B." in said(status)
    status = rehearsed(table, "2025-02-03")
    # NAV is 458.333 x 110 + 50,000 + 5,000 = 105,416.67, half of which is 1,054.167 B.
    assert traded(status) == [("2025-01-31", "A", -41.667), ("2025-02-03", "B", 54.167)]


def test_there_is_never_a_second_catch_up(rehearsed):
    table = without(RISEN, "B", "2025-02-03")
    rehearsed(table, "2025-01-28")
    status = rehearsed(table, "2025-02-03", "2025-02-06")
    assert traded(status) == [("2025-02-03", "A", -41.667)]
    assert status.rebalances["2025-01-31"] == "partial"


def test_a_catch_up_does_not_rearm_a_breaker(rehearsed):
    table = without(move(flat(), "A", "2025-01-30", 80), "A", "2025-01-31")
    spec = "cost_bps = 0\ncash_rate = 0\n[limits]\nmax_drawdown = 0.05\n" + HALVES
    status = rehearsed(table, "2025-01-28", "2025-02-03", spec)
    assert traded(status) == [("2025-01-31", "B", -100)]
    assert "The drawdown breaker has tripped, so the book only sells." in said(status)
    assert traded(rehearsed(table, "2025-02-04", "2025-02-28", spec))[1:] == [
        ("2025-02-28", "A", 62.5)
    ]


def test_a_late_dividend_is_paid_once_to_the_shares_held_then(rehearsed, book):
    rehearsed(RISEN, "2025-01-28", "2025-02-03")
    recorded = frame(book, "expected_closes")
    for day, dividend, cash in [("04", 0.5, 250), ("05", 0.5, 250), ("06", 0.4, 200), ("07", 0, 0)]:
        status = rehearsed(move(RISEN, "A", "2025-01-29", dividend=dividend), f"2025-02-{day}")
        assert status.cash == approx(cash, abs=1e-9)
        assert status.expected_nav == approx(110_000 + cash)
    assert status.actions.cash.tolist() == approx([250, -50, -200])
    assert said(status) == ["A correction: nothing on 2025-01-29 (+0.0000 shares, -200.00 cash)."]
    assert frame(book, "expected_closes")[: len(recorded)].equals(recorded)
    assert replay(book).exit_code == 0


def test_a_dividend_that_only_one_ledger_held_for_is_a_data_revision(rehearsed):
    rehearsed(RISEN, "2025-01-28")
    rehearsed(RISEN, "2025-02-04")
    status = rehearsed(move(RISEN, "B", "2025-02-03", dividend=0.25), "2025-02-05")
    assert gap(status) == only(data_revisions=-100 * 0.25)


def test_a_rounded_dividend_is_no_revision(rehearsed):
    rehearsed(move(flat(), "A", "2025-01-29", dividend=1 / 3), "2025-01-28", "2025-01-29")
    status = rehearsed(move(flat(), "A", "2025-01-29", dividend=0.333333), "2025-01-30")
    assert status.actions.reason.tolist() == ["distribution"]


def test_a_late_split_also_earns_the_dividends_since(rehearsed):
    table = move(move(flat(), "A", "2025-01-29", 80), "A", "2025-01-30", dividend=0.2)
    rehearsed(table, "2025-01-28", "2025-01-30")
    status = rehearsed(move(table, "A", "2025-01-29", split=1.25), "2025-01-31")
    assert status.actions.iloc[-1][["shares", "cash"]].tolist() == approx([125, 25])
    assert status.nav == status.expected_nav == approx(100_125)


def test_a_late_reverse_split_never_leaves_a_short(rehearsed):
    write("rules.py", 'def leave(view):\n    return {"A": float(view.today.day < 29)}')
    spec = 'cost_bps = 0\ncash_rate = 0\n[[sleeve]]\nrule = "rules.py:leave"'
    table = move(flat(), "A", "2025-01-29", 125)
    assert rehearsed(table, "2025-01-28", "2025-01-31", spec).cash == approx(125_000)
    status = rehearsed(move(table, "A", "2025-01-29", split=0.8), "2025-02-03", spec=spec)
    assert (status.cash, len(status.positions)) == (approx(100_000), 0)


def test_adjusted_prices_that_are_rewritten_book_no_loss(rehearsed):
    rehearsed(flat(), "2025-01-28")
    status = rehearsed(flat(A=80, B=50), "2025-01-29")
    assert status.nav == status.expected_nav == approx(100_000)
    assert status.positions.shares["A"] == approx(625)


def scaled(table, symbol, factor, first="2025", last="2026"):
    rows = (table.symbol == symbol) & table.date.between(first, last)
    return table.assign(close=table.close.mask(rows, table.close * factor))


# A is bought at 100 on the 28th, steps to 110 on the 5th, and ends at 120.
STEPS = move(move(flat(), "A", "2025-02-05", 110), "A", "2025-02-07", 120)
MISTAKES = {
    "none": STEPS,
    "a wrong last close": scaled(STEPS, "A", 1.1, "2025-02-06"),
    "a week of wrong closes": scaled(STEPS, "A", 1.1, "2025-01-30"),
    "late rows": without(STEPS, "A", "2025-02-04", "2026"),
}


@pytest.mark.parametrize(
    ("mistake", "factor"),
    [(name, 1) for name in MISTAKES] + [(name, 0.8) for name in MISTAKES if "week" not in name],
)
def test_only_a_rewrite_of_earlier_closes_changes_the_shares(rehearsed, book, mistake, factor):
    spec = f'{FREE}every = "never"\n{HALVES}'
    rehearsed(until(MISTAKES[mistake], "2025-02-06"), "2025-01-28", "2025-02-06", spec)
    status = rehearsed(scaled(STEPS, "A", factor), "2025-02-07", spec=spec)
    # By hand: half of the book has risen by a fifth.
    assert (status.nav, status.expected_nav) == approx((110_000, 110_000))
    assert status.positions.shares["A"] == approx(500 / factor)
    assert (gap(status), replay(book).exit_code) == (only(), 0)


def test_rewrites_on_successive_days_and_in_a_gap_book_no_loss(rehearsed):
    table = without(flat(), "A", "2025-02-04", "2025-02-06")
    rehearsed(table, "2025-01-28", "2025-02-03")
    for count, day in enumerate(["04", "05", "06", "07"], 1):
        status = rehearsed(scaled(table, "A", 0.9**count), f"2025-02-{day}")
        assert (status.nav, status.positions.shares["A"]) == approx((100_000, 500 / 0.9**count))


def test_a_rewrite_that_is_rounded_to_cents_books_no_gain(rehearsed):
    table = move(move(flat(A=20, B=50), "A", "2025-01-29", 20.37), "A", "2025-01-30", 20.71)
    nav = rehearsed(table, "2025-01-28", "2025-01-30").nav
    table = scaled(table, "A", 0.9937).round({"close": 2})
    assert rehearsed(table, "2025-01-31").nav == approx(nav, rel=1e-12)


@pytest.mark.parametrize("factor", [1, 0.8])
def test_a_book_that_kept_no_sample_of_the_file_uses_its_own_closes(rehearsed, monkeypatch, factor):
    spec = f'{FREE}every = "never"\n{HALVES}'
    with monkeypatch.context() as patch:
        patch.setattr("tarebook.shadow.corrections.sample_closes", lambda *_: {})
        rehearsed(MISTAKES["a wrong last close"], "2025-01-28", "2025-02-06", spec)
    assert rehearsed(scaled(STEPS, "A", factor), "2025-02-07", spec=spec).nav == approx(110_000)


def test_a_long_gap_is_a_delisting_as_in_the_backtest(rehearsed):
    status = rehearsed(without(flat(), "B", "2025-02-03", "2026"), "2025-01-28", "2025-02-20")
    assert (status.cash, list(status.positions.index)) == (50_000, ["A"])


def test_a_holding_sold_as_delisted_that_trades_again_stops_the_book(rehearsed, book):
    table = move(without(flat(), "B", "2025-02-03", "2025-02-24"), "B", "2025-02-25", 40)
    assert rehearsed(until(table, "2025-02-20"), "2025-01-28", "2025-02-20").cash == 50_000
    with pytest.raises(TarebookError, match=r"B as delisted on 2025-02-14 .* --on 2025-01-28"):
        rehearsed(table, "2025-02-21", "2025-02-26")
    status = read_status(book)
    assert (status.last_day, "still listed" in status.attention[0]) == ("2025-02-20", True)
    book.unlink()
    # By hand: 500 A at 100, and 1,000 B at 40.
    assert rehearsed(table, "2025-01-28", "2025-02-26").nav == approx(90_000)


ENDED = without(flat(), "B", "2025-02-03", "2026")


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (ENDED, without(flat(), "B", "2025-02-04", "2026")),
        (ENDED, move(ENDED, "B", "2025-01-31", 45)),
        (without(flat(), "B", "2025-02-03", "2025-03-20"), ENDED),
    ],
    ids=["later", "at another price", "not a halt after all"],
)
def test_any_other_change_to_a_holdings_delisting_stops_it_too(rehearsed, first, then):
    rehearsed(first, "2025-01-28", "2025-02-20")
    with pytest.raises(TarebookError, match="now has it as delisted on"):
        rehearsed(then, "2025-02-21")


def test_a_delisting_that_stands_or_was_never_held_stops_nothing(rehearsed):
    write("rules.py", 'def rule(view):\n    return {"A": 0.5, "B": 0.5}')
    spec = f'{FREE}every = "never"\n[[sleeve]]\nrule = "rules.py:rule"'
    table = without(flat(A=100, B=50, C=10), "B", "2025-02-03", "2026")
    rehearsed(without(table, "C", "2025-02-03", "2026"), "2025-01-28", "2025-02-20", spec)
    status = rehearsed(table, "2025-02-21", spec=spec)
    assert (status.nav, status.cash, status.attention) == (100_000, 50_000, [])


def test_rehearsed_days_never_count(rehearsed):
    status = rehearsed(RISEN, "2025-01-28", "2025-02-10", HALVES + "[exit]\nmin_days = 2")
    assert (status.days, status.criteria[0].value, status.criteria_met) == (10, 0, False)
    assert set(states(status).values()) == {"too early", "not measured"}


def test_an_empty_book_is_no_success(rehearsed, book):
    with pytest.raises(TarebookError, match="would be empty"):
        rehearsed(flat(), "2025-01-28", spec="[limits]\nmax_position = 0\n" + HALVES)
    status = read_status(book)
    assert (status.runs.outcome.tolist(), status.nav, status.days) == (["failed"], None, 0)
    assert replay(book).exit_code == 2


def test_a_book_in_cash_says_so(rehearsed):
    status = rehearsed(flat(), "2025-01-28", spec='[[sleeve]]\nrule = "trend"')
    assert said(status) == [
        f"{WARMING_UP}.",
        "The book holds nothing but cash.",
    ]


def test_a_rule_that_fails_keeps_the_days_before_and_is_recorded(rehearsed, book):
    write("rules.py", 'def rule(view):\n    return {"A": (30 - view.today.day) ** -1}')
    with pytest.raises(RuleError):
        rehearsed(flat(), "2025-01-28", "2025-02-04", '[[sleeve]]\nrule = "rules.py:rule"')
    assert query(book, "SELECT outcome FROM cycle_inputs") == [("ok",)] * 3 + [("failed",)]
    assert "The run of 2025-01-31 failed: On 2025-01-30" in read_status(book).attention[0]


def test_a_book_refuses_another_spec_or_data_without_its_holdings(rehearsed, book):
    rehearsed(flat(), "2025-01-28")
    before = dump(book)
    with pytest.raises(TarebookError, match="another spec"):
        rehearsed(flat(), "2025-01-29", spec=HALVES)
    assert dump(book) == before
    with pytest.raises(TarebookError, match="holds B, which the data lacks"):
        rehearsed(flat(A=100), "2025-01-29")
    with pytest.raises(TarebookError, match="needs the prices of 2025-01-28"):
        rehearsed(flat(start="2025-02-03"), "2025-02-04")


def test_what_the_data_checks_find_on_a_day_needs_attention_that_day(rehearsed):
    table = move(flat(), "A", "2025-01-29", 37)
    assert "A: the price jumps" in rehearsed(table, "2025-01-28", "2025-01-29").attention[0]
    assert rehearsed(table, "2025-01-30").attention == []


def test_after_missed_days_a_rule_is_given_yesterdays_weights(rehearsed, book):
    write("rules.py", "def keep(view, held):\n    return held if held.any() else [0.5, 0.5]")
    spec = 'cost_bps = 0\ncash_rate = 0\n[[sleeve]]\nrule = "rules.py:keep"'
    table = move(move(flat(), "A", "2025-01-30", 60, split=2), "B", "2025-01-31", 49, dividend=1)
    rehearsed(table, "2025-01-28", spec=spec)
    rehearsed(table, "2025-01-31", spec=spec)
    assert read_book(book).inputs[-1].decision == approx([6 / 11, 5 / 11])


def test_a_short_pays_its_fee_and_a_book_below_its_margin_is_closed(rehearsed, book):
    write("rules.py", 'def rule(view):\n    return {"A": -1}')
    spec = f"{FREE}borrow_rate = 0.05\nlimits = {{ max_short = 1, max_gross = 1 }}\n"
    spec += '[[sleeve]]\nrule = "rules.py:rule"'
    table = move(move(flat(), "A", "2025-01-30", 130), "A", "2025-01-31", 170)
    fee = 100_000 * (1.05 ** (1 / 252) - 1)
    assert rehearsed(table, "2025-01-28", "2025-01-29", spec).nav == approx(100_000 - fee)
    status = rehearsed(table, "2025-02-04", "2025-02-05", spec)
    assert said(status) == ["The book fell below its maintenance margin, and was closed."]
    assert (len(status.positions), replay(book).exit_code) == (0, 0)
