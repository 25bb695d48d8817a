"""Two names held equally from $100,000, on flat true prices, while the vendor errs."""

import pytest
from pytest import approx

from tarebook.shadow.status import read_status
from tests.shadow.books import FLAT, RISEN, SPEC, flat, frame, move, said, without, write

SPLIT = move(FLAT, "A", "2025-02-04", 25, split=4)


def earlier(table, symbol, day, times):
    """A symbol's closes before `day`, restated."""
    before = (table.symbol == symbol) & (table.date < day)
    return table.assign(close=table.close.where(~before, table.close * times))


def test_a_split_that_is_withdrawn_from_adjusted_prices_stays_booked(cycle, yahoo, replays):
    yahoo.serve(SPLIT)
    for day in ("02-03", "02-04", "02-05"):
        cycle(day)
    yahoo.serve(move(earlier(SPLIT, "A", "2025-02-04", 1 / 4), "A", "2025-02-04", split=1))
    for day in ("02-06", "02-28"):
        last = cycle(day)
        assert (last["nav"], last["expected_nav"], last["positions"]["A"]) == (1e5, 1e5, 2000)
        assert "gives nothing on 2025-02-04, which prices do not bear" in last["attention"][0]
    assert 'rejected."A" = 2025-02-04' in last["attention"][0]
    write("research/events.toml", 'rejected."A" = 2025-02-04')
    last = cycle("03-03")
    assert (last["nav"], last["attention"]) == (100_000, [])


@pytest.mark.parametrize("restated", [1, 1.1])
@pytest.mark.parametrize("day", ["2025-02-04", "2025-02-05"], ids=["late", "today"])
def test_a_split_that_prices_do_not_show_is_not_booked(cycle, yahoo, replays, day, restated):
    cycle("02-03")
    cycle("02-04")
    yahoo.serve(move(earlier(FLAT, "A", day, restated), "A", day, split=1.1))
    for date in ("02-05", "02-06"):
        last = cycle(date)
        assert (last["nav"], last["expected_nav"]) == approx((100_000, 100_000))
        assert said(last) == ["doubted_action"]


def test_a_false_split_is_seen_through_in_a_price_that_moves_as_much_every_day(cycle, yahoo):
    wild = FLAT.assign(close=FLAT.close * 1.2 ** (FLAT.index % 2))
    yahoo.serve(wild)
    cycle("02-03")
    shares = cycle("02-04")["positions"]
    yahoo.serve(move(earlier(wild, "A", "2025-02-05", 1.1), "A", "2025-02-05", split=1.1))
    assert (said(last := cycle("02-05")), last["positions"]) == (["doubted_action"], shares)


def test_a_large_dividend_is_booked_only_on_the_users_word(cycle, yahoo, replays):
    cycle("02-03")
    yahoo.serve(move(FLAT, "B", "2025-02-04", dividend=2))
    assert (said(last := cycle("02-04")), last["nav"]) == (["doubted_action"], 100_000)
    write("research/events.toml", 'accepted."B" = [2025-02-04]')
    assert (said(last := cycle("02-05")), last["cash"]) == (["correction"], 2000)


@pytest.mark.parametrize(("then", "cash"), [(0, 250), (0.5, 250), (0.25, 250)])
def test_a_dividend_that_the_price_paid_is_not_changed(cycle, yahoo, then, cash):
    paid = move(FLAT, "B", "2025-02-04", 49.75, dividend=0.25)
    yahoo.serve(paid)
    cycle("02-03")
    cycle("02-04")
    yahoo.serve(move(paid, "B", "2025-02-04", dividend=then))
    last = cycle("02-05")
    assert (last["cash"], last["nav"], bool(last["attention"])) == (cash, 100_000, then != 0.25)


def test_a_dividend_that_the_price_never_paid_can_be_withdrawn(cycle, yahoo):
    yahoo.serve(move(FLAT, "B", "2025-02-04", dividend=0.25))
    cycle("02-03")
    assert cycle("02-04")["cash"] == 250
    yahoo.serve(FLAT)
    assert cycle("02-05")["nav"] == 100_000


def test_past_prices_that_are_rescaled_with_no_split_posted_book_no_loss(cycle, yahoo, replays):
    write("research/events.toml", 'accepted."A" = 2025-01-15')  # It is about another day.
    cycle("02-03")
    cycle("02-04")
    split = move(FLAT, "A", "2025-02-05", 100 / 1.1)
    yahoo.serve(earlier(split, "A", "2025-02-05", 1 / 1.1))
    for day in ("02-05", "02-06"):
        assert (said(last := cycle(day)), last["nav"]) == (["suspect"], 100_000)
    yahoo.serve(move(split, "A", "2025-02-05", split=1.1))
    assert (cycle("02-07")["nav"], cycle("02-10")["attention"]) == (approx(100_000), [])


def test_a_hole_in_a_reply_erases_no_close_and_no_split(cycle, yahoo):
    yahoo.serve(SPLIT)
    for day in ("02-03", "02-04", "02-05"):
        cycle(day)
    yahoo.serve(without(earlier(SPLIT, "A", "2025-02-04", 1 / 4), "A", "2025-02-03", "2025-02-04"))
    last = cycle("02-06")
    assert (last["nav"], last["expected_nav"], last["positions"]["A"]) == (1e5, 1e5, 2000)


@pytest.fixture
def quoted(alpaca_data):
    alpaca_data.quote("A", 100, 100)
    alpaca_data.quote("B", 50, 50)
    return alpaca_data


def test_a_tight_quote_that_is_42_percent_low_fills_nothing(cycle, quoted, replays):
    cycle("01-30")
    quoted.quote("A", 57.99, 58.01)
    assert cycle("01-31")["positions"] == {"A": 500, "B": 1000}
    quoted.quote("A", 100, 100)
    assert cycle("02-03")["nav"] == 100_000


def test_a_quote_that_is_30_percent_high_trips_no_breaker(cycle, freeze, quoted, book):
    freeze(f"{SPEC}[limits]\nmax_drawdown = 0.1")
    cycle("02-03")
    quoted.quote("A", 129.99, 130.01)
    assert cycle("02-04")["nav"] == 100_000
    quoted.quote("A", 100, 100)
    assert (cycle("02-05")["attention"], read_status(book).state.tripped) == ([], False)


def test_a_lone_price_far_from_all_others_waits_for_the_close(cycle, yahoo, replays):
    cycle("01-30")
    yahoo.last["A"] = (58, "2025-01-31 15:29")
    last = cycle("01-31")
    assert (last["nav"], last["positions"]) == (100_000, {"A": 500, "B": 1000})
    assert last["attention"][0].startswith("A is carried at its last price: unconfirmed.")


def test_one_exchanges_wide_quotes_give_way_and_the_cost_is_measured_later(
    cycle, freeze, yahoo, alpaca_data, book, replays
):
    freeze(SPEC.replace("cost_bps = 0", "cost_bps = 2").replace(" = 4", " = 2"))
    yahoo.serve(move(FLAT, "A", "2025-01-02", 20))
    alpaca_data.quote("A", 19.99, 20.80)
    alpaca_data.quote("B", 47, 53)
    first = cycle("02-03")
    assert frame(book, "fills").price.tolist() == [20, 50]
    assert first["nav"] == approx(100_000 / 1.0002)
    # Until the whole market's quotes make sense, the estimate stands.
    assert cycle("02-04")["criteria"][2]["measured_as"] == "100% by an estimate from daily bars"
    alpaca_data.consolidated = {"A": (19.99, 20.01), "B": (49.995, 50.005)}
    for day in ("02-05", "02-06"):
        last = cycle(day)
        # By hand: half-spreads of 5 and 1 bps, on half of the book each, where 2 were charged.
        assert last["criteria"][2]["value"] == approx(3)
        assert last["nav"] == approx(100_000 / 1.0002 * (1 - 0.0001))
    assert last["criteria"][2]["measured_as"] == "100% by the whole market's quotes"
    assert (last["attention"], last["last_close"]["cost"]) == ([], approx(-10 / 1.0002))


def test_when_alpaca_is_down_yahoo_prices_the_day(cycle, alpaca_data):
    alpaca_data.status = 500
    first = cycle("02-03")
    assert first["positions"] == {"A": 500, "B": 1000}
    assert "HTTP 500" in first["attention"][1]


def test_a_rename_keeps_the_frozen_spec_and_the_book(cycle, yahoo, quoted, replays):
    cycle("01-28")
    del yahoo.tables["A"], quoted.quotes["A"]
    yahoo.serve(RISEN.replace({"symbol": {"A": "AA"}}))
    quoted.quote("AA", 120, 120)
    assert any('renamed."A" = "NEW"' in line for line in cycle("01-30")["attention"])
    write("research/events.toml", 'renamed."A" = "AA"')
    last = cycle("01-31")
    assert (last["nav"], last["attention"]) == (approx(110_000), [])
    assert last["positions"] == approx({"A": 55_000 / 120, "B": 1100})


def test_a_delisting_is_questioned_corrected_and_undone(cycle, yahoo, book, replays):
    def after(day, events):
        write("research/events.toml", events)
        last = cycle(day)
        return last["nav"], last["cash"], said(last)

    yahoo.serve(without(FLAT, "A", "2025-02-04", "2026"))
    cycle("02-03")
    assert after("02-04", 'delisted."A" = 1005.0')[::2] == (100_000, ["odd_payout", "carried"])
    assert after("02-05", 'delisted."A" = 1005.0')[:2] == (100_000, 0)
    assert after("02-06", 'delisted."A" = 100.5') == (100_250, 50_250, [])
    assert after("02-07", 'delisted."A" = 101') == (100_500, 50_500, ["delisting"])
    assert "delisted at $101 a share" in read_status(book).attention[0]
    assert after("02-10", 'delisted."A" = 10.1') == (100_500, 50_500, ["odd_payout"])
    confirmed = 'delisted."A" = 10.1\nreal_moves."A" = 2025-02-10'
    assert after("02-11", confirmed)[:2] == approx((55_050, 5050))
    yahoo.serve(FLAT)
    assert after("02-12", "") == (approx(100_000), approx(0), ["delisting"])
    assert after("02-13", "")[::2] == (approx(100_000), [])


def test_renames_in_a_circle_are_refused(cycle):
    write("research/events.toml", 'renamed."A" = "AA"\nrenamed."AA" = "A"')
    assert "A is renamed in a circle" in cycle("02-03", code=1)["error"]


def test_yahoos_own_open_does_not_confirm_it_against_alpaca(cycle, yahoo, quoted):
    cycle("01-30")
    yahoo.serve(move(FLAT, "A", "2025-01-31", 58))
    quoted.quote("A", 102, 102)
    assert cycle("01-31")["nav"] == approx(101_000)


@pytest.mark.parametrize("ran", [True, False], ids=["on a day run", "on a missed day"])
def test_one_bad_close_trips_no_breaker(cycle, freeze, yahoo, book, replays, ran):
    freeze(f"{SPEC}[limits]\nmax_daily_loss = 0.05\nmax_drawdown = 0.05")
    for day in ("02-10", "02-11")[: 1 + ran]:
        cycle(day)
    yahoo.serve(move(move(FLAT, "A", "2025-02-11", 120), "A", "2025-02-12", 100))
    assert "odd_close" in said(cycle("02-12"))
    assert (set(frame(book, "closes").nav), read_status(book).state.tripped) == ({100_000}, False)


def test_a_late_dividend_leaves_no_loss_in_the_forward_verdict(cycle, yahoo, book):
    cycle("02-03")
    yahoo.serve(move(FLAT, "B", "2025-02-04", 49.5))
    cycle("02-05")
    assert frame(book, "forward_returns").strategy.iloc[-1] == approx(-0.005)
    yahoo.serve(move(FLAT, "B", "2025-02-04", 49.5, dividend=0.5))
    cycle("02-07")
    growth = (1 + frame(book, "forward_returns")[["strategy", "benchmark"]]).prod()
    assert growth.tolist() == approx([1, 1])


def test_a_new_ticker_with_no_past_is_joined_to_the_stored_history(cycle, yahoo):
    table = flat(600, "2023-01-03")
    yahoo.serve(table)
    cycle("02-04")
    del yahoo.tables["A"]
    yahoo.serve(table[(table.symbol == "A") & (table.date >= "2025-02-04")].assign(symbol="AA"))
    write("research/events.toml", 'renamed."A" = "AA"')
    last = cycle("02-28")
    assert (last["rebalances"]["2025-02-28"], last["expected_nav"]) == ("fired", 100_000)


def test_a_payout_for_a_share_that_still_trades_at_another_price_is_questioned(cycle):
    cycle("02-03")
    write("research/events.toml", 'delisted."A" = 140')
    assert (said(last := cycle("02-04")), last["nav"]) == (["odd_payout"], 100_000)


def test_a_dividend_that_only_the_adjusted_close_shows_is_booked_on_its_day(cycle, yahoo, replays):
    fallen = move(FLAT.assign(unlisted=0.0), "B", "2025-02-04", 49.5)
    yahoo.serve(move(fallen, "B", "2025-02-04", unlisted=0.5))
    cycle("02-03")
    assert (cycle("02-04")["cash"], cycle("02-05")["nav"]) == approx((500, 100_000))
    yahoo.serve(move(fallen, "B", "2025-02-04", dividend=0.5))
    assert ((last := cycle("02-06"))["nav"], last["attention"]) == (approx(100_000), [])


def test_a_dividend_that_is_listed_late_names_the_closes_that_lack_it(cycle, yahoo, book, webhook):
    yahoo.serve(move(FLAT, "B", "2025-02-04", 49.5))
    for day in ("02-03", "02-05", "02-06"):
        cycle(day)
    yahoo.serve(move(FLAT, "B", "2025-02-04", 49.5, dividend=0.5))
    cycle("02-07")
    assert "closes from 2025-02-04 to 2025-02-05 stay as recorded" in webhook.texts[-1]
    assert frame(book, "closes").nav.tolist() == [100_000, 99_500, 99_500, 100_000]


def test_a_failed_fetch_is_flagged_though_the_stored_history_reaches_yesterday(
    cycle, yahoo, quoted, command, set_clock
):
    cycle("02-03")
    set_clock("2025-02-03 20:00")
    command("data", "pull", "A", "B")
    yahoo.fail("B", 429)
    (line,) = cycle("02-04")["attention"]
    assert line.startswith("B keeps its stored history, which ends on 2025-02-03")


@pytest.mark.parametrize("cash", ["100,5", '"100,5"', "1,005.00"])
def test_a_payout_with_a_comma_is_refused_and_says_how_to_write_it(cycle, cash):
    write("research/events.toml", f'delisted."A" = {cash}')
    assert "with no comma and no quotes" in cycle("02-03", code=1)["error"]


def test_a_hole_that_may_hide_a_dividend_is_flagged_until_it_is_filled(cycle, yahoo):
    paid = move(FLAT, "B", "2025-02-04", 49.5, dividend=0.5)
    yahoo.serve(without(paid, "B", "2025-02-04"))
    cycle("02-03")
    cycle("02-06")
    assert (said(last := cycle("02-07")), last["nav"]) == (["hole"], 99_500)
    yahoo.serve(paid)
    assert (said(last := cycle("02-10")), last["nav"]) == (["correction"], 100_000)


def test_a_close_that_is_missing_on_the_day_of_a_booked_dividend_is_still_flagged(cycle, yahoo):
    paid = move(FLAT, "B", "2025-02-04", 49.5, dividend=0.5)
    yahoo.serve(paid)
    cycle("02-03")
    cycle("02-04")
    yahoo.serve(without(paid, "B", "2025-02-04"))
    last = cycle("02-07")
    assert (sorted(said(last)), last["nav"]) == (["doubted_action", "missed", "text"], 100_000)
