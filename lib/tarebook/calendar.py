"""Trading days, half days, close times and the days on which a schedule rebalances."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError

NYSE = "XNYS"
OWN_DATES = "data"
TRADING_DAYS_PER_YEAR = 252
DAYS_IN_YEAR = 365.25
# Rows that are usually further apart than a long weekend are not daily.
MAX_DAILY_SPACING = 4
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
SCHEDULES = ("day", "week", *_MONTHS_IN, "never")
# exchange-calendars' default bounds move with the clock; these do not.
FIRST_DAY = pd.Timestamp("1925-01-01")
LAST_DAY = pd.Timestamp("2060-12-31")
# An exchange's days in a year are counted over these years, whose holidays are all known.
_DECADE = np.array(["2015", "2025"], "datetime64[D]")

DateLike = str | date | np.datetime64


def as_day(value: DateLike) -> np.datetime64:
    """The date as written, with no time-zone shift. Text must start with the year."""
    if type(value) is np.datetime64 and value.dtype == "datetime64[D]" and value == value:
        return value
    try:
        stamp = pd.to_datetime(value, format="ISO8601")
        return np.datetime64(stamp.date(), "D")
    except (ValueError, TypeError, AttributeError):
        raise TarebookError(f"{value!r} is not a date. Write it as YYYY-MM-DD.") from None


def spacing(dates: np.ndarray) -> float:
    """The usual number of days from one of these sorted dates to the next."""
    return float(np.median(np.diff(dates).astype(int))) if len(dates) > 1 else 1.0


def rows_per_year(dates: np.ndarray) -> int:
    """How many of these sorted dates fall in a year: 12 if monthly, about 243 in Shanghai."""
    if spacing(dates) > MAX_DAILY_SPACING:
        return max(round(DAYS_IN_YEAR / spacing(dates)), 1)
    years = (dates[-1] - dates[0]).astype(int) / DAYS_IN_YEAR
    if years < 1:
        # Too few days to count the holidays.
        return TRADING_DAYS_PER_YEAR if np.is_busday(dates).mean() > 0.75 else 365
    measured = round((len(dates) - 1) / years)
    # New York's own count varies by this much from year to year.
    return TRADING_DAYS_PER_YEAR if abs(measured - TRADING_DAYS_PER_YEAR) <= 2 else measured


def week_numbers(days: np.ndarray) -> np.ndarray:
    """Day 0 was a Thursday, so adding three starts each week on Monday."""
    return (days.astype(int) + 3) // 7


@dataclass(frozen=True, eq=False)
class Calendar:
    """Trading days, as datetime64[D]. `full` marks those on which a schedule may rebalance.

    Opens and closes are UTC, and absent for a file's own dates.
    """

    code: str
    days: np.ndarray
    full: np.ndarray
    days_per_year: int = TRADING_DAYS_PER_YEAR
    opens: pd.DatetimeIndex | None = None
    closes: pd.DatetimeIndex | None = None
    zone: str = "UTC"

    @classmethod
    def from_dates(cls, dates: np.ndarray) -> "Calendar":
        """Treat a file's own sorted dates as the trading days."""
        return cls(OWN_DATES, dates, np.ones(len(dates), bool), rows_per_year(dates))

    def between(self, first: DateLike, last: DateLike) -> np.ndarray:
        """The trading days from `first` to `last`, both included."""
        return self.days[
            self.days.searchsorted(as_day(first)) : self.days.searchsorted(as_day(last), "right")
        ]

    def is_trading_day(self, day: DateLike) -> bool:
        return len(self.between(day, day)) == 1

    def next_day(self, day: DateLike) -> np.datetime64:
        return self._day_at(self.days.searchsorted(as_day(day), "right"), day)

    def previous_day(self, day: DateLike) -> np.datetime64:
        return self._day_at(self.days.searchsorted(as_day(day)) - 1, day)

    def close_time(self, day: DateLike) -> pd.Timestamp:
        return self._close_times()[self._position(day)]

    def last_closed_day(self, now: datetime) -> np.datetime64:
        """The newest day whose bar is complete at `now`, which must carry a time zone."""
        return self._day_at(self._close_times().searchsorted(now, "right") - 1, now)

    @lru_cache(maxsize=16)  # noqa: B019, as a calendar is small and most are kept anyway
    def rebalance_days(self, every: str) -> np.ndarray:
        """Every day, or the last full trading day of each week, month, quarter or year, or none."""
        if every not in SCHEDULES:
            raise TarebookError(f"every={every!r} is not one of {', '.join(SCHEDULES)}.")
        if every == "day":
            return self.days
        if every == "never":
            return self.days[:0]
        # Add the day after the last, so that the final period counts only if it has really ended.
        days = np.append(self.days[self.full], self.days[-1] + 1)
        if every == "week":
            period = week_numbers(days)
        else:
            period = days.astype("datetime64[M]").astype(int) // _MONTHS_IN[every]
        return days[:-1][period[:-1] != period[1:]]

    def _position(self, day: DateLike) -> int:
        if not self.is_trading_day(day):
            raise TarebookError(f"{as_day(day)} is not a trading day on {self.code}.")
        return int(self.days.searchsorted(as_day(day)))

    def _day_at(self, position: int | np.integer, near: DateLike) -> np.datetime64:
        if not 0 <= position < len(self.days):
            raise TarebookError(
                f"{as_day(near)} is at or past the edge of the {self.code} calendar, "
                f"which runs from {self.days[0]} to {self.days[-1]}."
            )
        return self.days[position]

    def _close_times(self) -> pd.DatetimeIndex:
        if self.closes is None:
            raise TarebookError("A file's own dates have no trading hours. Name an exchange.")
        return self.closes


@cache
def get_calendar(code: str = NYSE) -> Calendar:
    """An exchange's calendar, by its exchange-calendars code."""
    import exchange_calendars

    if code not in exchange_calendars.get_calendar_names():
        raise TarebookError(
            f"There is no calendar {code!r}. Use an exchange code such as XNYS or XLON, "
            f'or "{OWN_DATES}" for the file\'s own dates.'
        )
    first, last = FIRST_DAY, LAST_DAY
    if code != NYSE:
        # Some exchanges' holidays are known only within bounds.
        kind = exchange_calendars.get_calendar(code)
        first, last = max(first, kind.bound_min() or first), min(last, kind.bound_max() or last)
    exchange = exchange_calendars.get_calendar(code, start=first, end=last)
    days = exchange.sessions.to_numpy("datetime64[D]")
    return Calendar(
        code,
        days,
        ~exchange.sessions.isin(exchange.early_closes),
        rows_per_year(days[(days >= _DECADE[0]) & (days < _DECADE[1])]),
        opens=pd.DatetimeIndex(exchange.opens),
        closes=pd.DatetimeIndex(exchange.closes),
        zone=str(exchange.tz),
    )
