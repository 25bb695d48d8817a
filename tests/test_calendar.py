from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

from tarebook.calendar import (
    TRADING_DAYS_PER_YEAR,
    Calendar,
    as_day,
    get_calendar,
    rows_per_year,
    spacing,
)
from tarebook.errors import TarebookError

NYSE = get_calendar()


def rebalances(every, first, last, calendar=NYSE):
    return [str(day) for day in calendar.rebalance_days(every) if first <= str(day) <= last]


def last_full_day_by_the_rule_book(year, month):
    """Only these holidays and one half day can fall near a month's end."""
    thanksgiving = next(
        date(year, 11, d) for d in range(22, 29) if date(year, 11, d).weekday() == 3
    )
    memorial_day = next(date(year, 5, d) for d in range(25, 32) if date(year, 5, d).weekday() == 0)
    not_full = {
        easter(year) - timedelta(2),
        memorial_day,
        thanksgiving,
        thanksgiving + timedelta(1),
    }
    day = date(year + month // 12, month % 12 + 1, 1) - timedelta(1)
    while day.weekday() > 4 or day in not_full:
        day -= timedelta(1)
    return str(day)


def test_every_month_from_2020_to_2040_rebalances_on_its_last_full_day():
    months = [(year, month) for year in range(2020, 2041) for month in range(1, 13)]
    expected = [last_full_day_by_the_rule_book(*month) for month in months]
    assert rebalances("month", "2020", "2041") == expected


def test_a_saturday_new_year_has_no_friday_holiday():
    assert NYSE.is_trading_day("2021-12-31")
    assert rebalances("month", "2027-12", "2028") == ["2027-12-31"]


def test_a_half_day_is_not_a_rebalance_day_unless_the_schedule_is_daily():
    assert rebalances("month", "2025-11", "2025-12") == ["2025-11-26"]
    assert rebalances("week", "2025-11-17", "2025-12-07") == [
        "2025-11-21",
        "2025-11-26",
        "2025-12-05",
    ]
    assert rebalances("day", "2025-11-26", "2025-11-30") == ["2025-11-26", "2025-11-28"]


def test_a_day_of_mourning_is_closed():
    assert NYSE.next_day("2025-01-08") == as_day("2025-01-10")
    assert (
        NYSE.previous_day("2025-01-10") == NYSE.previous_day("2025-01-09") == as_day("2025-01-08")
    )
    assert len(NYSE.between("2025-01-01", "2025-01-31")) == 20
    assert len(NYSE.between("2025-01-01", "2025-12-31")) == 250


def test_half_days_close_at_one():
    now = datetime(2025, 11, 28, 13, 30, tzinfo=ZoneInfo("America/New_York"))
    assert NYSE.last_closed_day(now) == as_day("2025-11-28")
    assert NYSE.next_day(now) == as_day("2025-12-01")
    for day, hour in (("2025-11-28", 18), ("2025-07-03", 17), ("2025-12-24", 18)):
        assert np.datetime64(day) in NYSE.days[~NYSE.full]
        assert NYSE.close_time(day) == pd.Timestamp(f"{day} {hour}:00Z")
    assert np.datetime64("2025-11-26") in NYSE.days[NYSE.full]
    assert not NYSE.is_trading_day("2025-11-27")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_the_close_moves_with_new_york_daylight_time(zone):
    def last_closed(day, hour, minute):
        now = datetime(2025, 3, day, hour, minute, tzinfo=UTC).astimezone(ZoneInfo(zone))
        return str(NYSE.last_closed_day(now))

    assert last_closed(7, 20, 30) == "2025-03-06"
    assert last_closed(7, 21, 0) == "2025-03-07"
    assert last_closed(10, 20, 30) == "2025-03-10"
    assert pd.Timestamp("2025-03-10 13:30Z") in NYSE.opens


def test_a_date_is_taken_as_written():
    assert str(as_day("2025-03-07 23:30:00-08:00")) == "2025-03-07"


@pytest.mark.parametrize("text", ["01/02/2024", "soon", "", None])
def test_an_ambiguous_date_is_refused(text):
    with pytest.raises(TarebookError, match="YYYY-MM-DD"):
        as_day(text)


def test_other_exchanges_have_their_own_holidays():
    assert not get_calendar("XLON").is_trading_day("2022-06-02")
    assert get_calendar("XLON").is_trading_day("2022-07-04")
    assert not get_calendar("XTKS").is_trading_day("2022-01-03")


@pytest.mark.parametrize(
    ("frequency", "days"), [("B", TRADING_DAYS_PER_YEAR), ("D", 365), ("W", 52), ("ME", 12)]
)
def test_a_files_own_dates_set_the_length_of_its_year(frequency, days):
    dates = pd.date_range("2020-01-01", periods=60, freq=frequency).to_numpy("datetime64[D]")
    assert Calendar.from_dates(dates).days_per_year == days


def test_where_a_files_own_dates_stop_is_not_a_periods_end():
    def own(last):
        return Calendar.from_dates(np.arange(as_day("2024-01-25"), as_day(last) + 1))

    assert rebalances("month", "2024", "2025", own("2024-02-28")) == ["2024-01-31"]
    assert rebalances("month", "2024", "2025", own("2024-02-29")) == ["2024-01-31", "2024-02-29"]
    assert rebalances("week", "2024", "2025", own("2024-02-03")) == ["2024-01-28"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: get_calendar("NOWHERE"), "no calendar 'NOWHERE'"),
        (lambda: NYSE.rebalance_days("monthly"), "day, week, month"),
        (lambda: NYSE.close_time("2025-01-09"), "2025-01-09 is not a trading day"),
        (lambda: NYSE.next_day(NYSE.days[-1]), "edge of the XNYS calendar"),
        (lambda: NYSE.previous_day(NYSE.days[0]), "edge of the XNYS calendar"),
        (lambda: Calendar.from_dates(NYSE.days[:1]).close_time(NYSE.days[0]), "no trading hours"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(TarebookError, match=message):
        call()


def test_the_first_day_can_be_reached():
    assert NYSE.previous_day(NYSE.days[1]) == NYSE.days[0]


def test_dates_more_than_a_long_weekend_apart_are_not_daily():
    assert (
        Calendar.from_dates(NYSE.between("2024-01-08", "2024-01-16")[[0, 4]]).days_per_year == 252
    )
    dates = np.array(["2024-01-05", "2024-01-10"], "datetime64[D]")
    assert Calendar.from_dates(dates).days_per_year == 73
    assert NYSE.days_per_year == len(NYSE.between("2019-01-01", "2019-12-31"))


def test_an_exchange_known_only_for_some_years_has_just_those():
    shanghai = get_calendar("XSHG")
    assert shanghai.is_trading_day("2020-01-02")
    assert not shanghai.is_trading_day("2059-01-02")


@pytest.mark.parametrize(
    ("every", "expected"),
    [
        # Good Friday closed the market on 2024-03-29.
        ("quarter", ["2024-03-28", "2024-06-28", "2024-09-30", "2024-12-31"]),
        ("year", ["2024-12-31"]),
        ("never", []),
    ],
)
def test_the_long_schedules_rebalance_at_their_periods_ends(every, expected):
    days = get_calendar().rebalance_days(every).astype(str)
    assert [day for day in days if day.startswith("2024")] == expected


def test_a_numpy_time_is_cut_to_its_day_and_a_missing_one_is_refused():
    assert repr(as_day(np.datetime64("2025-03-07T15:30"))) == repr(np.datetime64("2025-03-07"))
    with pytest.raises(TarebookError, match="not a date"):
        as_day(np.datetime64("NaT", "D"))


def spread_over(days, rows):
    return as_day("2020-01-01") + np.linspace(0, days, rows).round().astype(int)


@pytest.mark.parametrize(
    ("measured", "expected"), [(243, 243), (249, 249), (250, 252), (254, 252), (255, 255)]
)
def test_a_year_within_two_days_of_new_yorks_is_taken_as_new_yorks(measured, expected):
    # Four years are 1,461 days.
    assert rows_per_year(spread_over(1_461, 4 * measured + 1)) == expected


@pytest.mark.parametrize(("days", "rows", "expected"), [(366, 241, 240), (365, 241, 365)])
def test_the_rows_of_a_year_are_counted_only_once_there_is_a_whole_year(days, rows, expected):
    assert rows_per_year(spread_over(days, rows)) == expected


def test_dates_years_apart_are_one_a_year_and_a_lone_date_is_daily():
    assert rows_per_year(spread_over(3_653, 3)) == 1
    assert spacing(spread_over(0, 1)) == 1


def test_a_new_calendar_has_every_schedule():
    days = NYSE.between("2024-01-01", "2024-07-05")
    own = Calendar.from_dates(days)
    assert np.array_equal(own.rebalance_days("day"), days)
    assert len(own.rebalance_days("never")) == 0
    assert rebalances("quarter", "2024", "2025", own) == ["2024-03-28", "2024-06-28"]


def test_another_exchange_has_its_own_half_days_and_its_present_length_of_year():
    london = get_calendar("XLON")
    assert rebalances("year", "2024", "2025", london) == ["2024-12-30"]
    # Seoul also traded on Saturdays until 1998.
    seoul = get_calendar("XKRX")
    assert seoul.days_per_year == round(len(seoul.between("2015-01-01", "2024-12-31")) / 10)
