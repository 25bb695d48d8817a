from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tarebook as tb
from tarebook.book.costs import SLIPPAGE_BPS
from tarebook.calendar import get_calendar
from tarebook.data.costs import spreads
from tarebook.data.costs.spreads import read_quotes
from tarebook.errors import DataError
from tests.markets import long, wide

QUOTES = """time,symbol,bid,ask
2025-03-10 09:00:00,A,90,110
2025-03-10 10:00:00,A,99.99,100.01
2025-03-10 10:00:00,NA,49.9,50.1
2025-03-10 10:01:00,A,0,100
2025-03-10 10:02:00,A,101,100
2025-03-10 10:03:00,A,99.98,100.02
2025-03-10 11:00:00,A,99,101
2025-03-10 11:30:00,A,99,101
2025-03-10 12:00:00,A,99,101
2025-03-10 16:30:00,A,90,110
"""


def measured(text, name="quotes.csv", venue=None):
    Path(name).write_text(text)
    return spreads.from_quotes(read_quotes(name, get_calendar(), venue), get_calendar())


def test_the_median_of_usable_quotes_plus_slippage():
    table, ignored = measured(QUOTES)
    # By hand: A's usable half-spreads are 1, 2 and 100 bps; NA's is 10 cents in $50.
    assert table["half_spread_bps"].to_dict() == {"A": 2, "NA": 20}
    assert table["cost_bps"].tolist() == [2 + SLIPPAGE_BPS, 20 + SLIPPAGE_BPS]
    assert table["observations"].tolist() == [3, 1]
    assert ignored == {"after hours": 2, "stale": 2, "zero": 1, "crossed": 1}


def test_other_ways_to_write_the_same_quotes():
    header, *rows = QUOTES.splitlines()
    newest_first = "\n".join(["Timestamp,Ticker,Bid Price,OFR", *rows[::-1]])
    two_columns = QUOTES.replace("time", "date,time").replace(" ", ",")
    for text in (
        newest_first,
        two_columns,
        QUOTES.replace(":00,", ":00-04:00,"),
        QUOTES.replace(",", ";").replace(".", ","),
        QUOTES.replace(header, "date,symbol,bid,ask"),
    ):
        assert measured(text)[0].equals(measured(QUOTES)[0])


def test_a_quote_that_is_the_same_the_next_day_is_not_stale():
    text = "time,bid,ask\n2025-03-10 15:00,91.5,91.51\n2025-03-11 15:00,91.5,91.51\n"
    assert measured(text, "BIL.csv")[0]["observations"].to_dict() == {"BIL": 2}


def test_the_busiest_venue_counts_unless_one_is_named():
    rows = ["10:00,N,99.99,100.01", "10:01,N,99.99,100.01", "10:02,V,99,101"]
    text = "time,ex,bid,ask\n" + "".join(f"2025-03-10 {row}\n" for row in rows)
    assert measured(text)[0]["half_spread_bps"].tolist() == [1]
    assert measured(text, venue="V")[0]["half_spread_bps"].tolist() == [100]
    with pytest.raises(DataError, match="Its venues: N, V"):
        measured(text, venue="Q")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,bid\n2025-03-10 10:00,1\n", "needs one ask column"),
        ("time,bid,ask\n", "has no quotes"),
        ("time,symbol,bid,ask\n2025-03-10 10:00,A,1,2\n2025-03-10 10:00,,1,2\n", "row 3: .*symbol"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(text, message):
    with pytest.raises(DataError, match=message):
        measured(text)


@given(st.integers(0, len(QUOTES)), st.text(',;\n.-:19A "', max_size=4))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
def test_a_mangled_file_gives_valid_costs_or_a_clear_error(at, text):
    try:
        assert (
            measured(QUOTES[:at] + text + QUOTES[at + 2 :])[0]["cost_bps"] >= SLIPPAGE_BPS
        ).all()
    except DataError as error:
        assert "quotes.csv" in str(error)


def test_alpaca_is_sampled_before_each_recent_close(alpaca_data, set_clock):
    set_clock("2025-12-02 12:00")
    alpaca_data.quote("BRK.B", 99.97, 100.03)
    alpaca_data.quote("ZERO", 0, 5)
    quotes = spreads.sample_alpaca(["BRK-B", "ZERO", "NONE", "^VIX"], days=2)
    table, ignored = spreads.from_quotes(quotes, get_calendar())
    assert (table["half_spread_bps"].to_dict(), ignored) == ({"BRK-B": 3}, {"zero": 2})
    asked = [(query["feed"], query["end"][:16]) for _, query in alpaca_data.requests[:2]]
    assert asked == [("sip", "2025-11-28T17:30"), ("sip", "2025-12-01T20:30")]
    assert spreads.from_quotes(spreads.sample_alpaca(["NONE"]), get_calendar())[0].empty


def test_alpacas_rate_limit_is_waited_out(alpaca_data, set_clock, monkeypatch):
    set_clock("2025-12-02 12:00")
    alpaca_data.quote("A", 1, 2)
    alpaca_data.status = 429

    def sleep(seconds):
        if seconds == spreads.RATE_LIMIT_WAIT_SECONDS:
            alpaca_data.status = 200

    monkeypatch.setattr(spreads.time, "sleep", sleep)
    assert len(spreads.sample_alpaca(["A"], days=1)) == 1
    alpaca_data.status = 403
    with pytest.raises(DataError, match="HTTP 403"):
        spreads.sample_alpaca(["A"])


def bounce(days, half_spread, seed=0):
    """Bars of a random walk whose every trade is at the bid or the ask."""
    rng = np.random.default_rng(seed)
    middle = 50 * np.exp(rng.normal(0, 0.001, days * 100).cumsum()).reshape(days, 100)
    trades = middle * (1 + half_spread * rng.choice([-1, 1], middle.shape))
    high, low = trades.max(axis=1), trades.min(axis=1)
    return {"open": trades[:, 0], "high": high, "low": low, "close": trades[:, -1]}


def test_bars_give_back_a_known_spread_across_a_split():
    days = spreads.ESTIMATE_DAYS + 50
    later = np.arange(days) >= 400
    bars = {name: prices / (1 + later) for name, prices in bounce(days, 0.005).items()}
    bars["split"] = 1 + (np.arange(days) == 400)
    enough = spreads.MIN_ESTIMATE_DAYS
    table = long(A=bars, YOUNG=bounce(enough, 0.005), YOUNGER=bounce(enough - 1, 0.005))
    costs = spreads.from_bars(tb.load(table))
    assert costs.loc["A", "half_spread_bps"] == pytest.approx(50, rel=0.1)
    assert costs["observations"].to_dict() == {"A": spreads.ESTIMATE_DAYS, "YOUNG": enough}


def test_closes_alone_cannot_be_measured():
    with pytest.raises(DataError, match="lacks open, high or low"):
        spreads.from_bars(tb.load(wide(A=[1, 1.1])))


@pytest.mark.shared_data
def test_the_real_quotes_have_a_full_spread_near_2_5_bps(shared_data):
    path = shared_data / "quotes" / "taq_quotes_2018-01.parquet"
    quotes = read_quotes(path, get_calendar())
    assert set(quotes["venue"]) == {"N"}
    table, _ = spreads.from_quotes(quotes, get_calendar())
    assert 2 * table["half_spread_bps"].item() == pytest.approx(2.5, abs=0.1)
