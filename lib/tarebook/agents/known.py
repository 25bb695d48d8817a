"""All that an analyst may know: prices through one close, and what was public by then."""

from datetime import date, datetime, time, timedelta
from functools import cached_property

import numpy as np

from tarebook.agents.evidence.archive import Archive, Record, end_of, moment
from tarebook.calendar import Calendar
from tarebook.clock import NEW_YORK
from tarebook.market.view import MarketView

# Assumed for a file's own dates, which have no trading hours.
USUAL_CLOSE = time(16)


def close_of(calendar: Calendar, day: date) -> str:
    if calendar.closes is None:
        return moment(datetime.combine(day, USUAL_CLOSE))
    return moment(calendar.close_time(day))


class Known:
    """The cut-off is fixed here, and no analyst or model is given a way to move it."""

    def __init__(self, view: MarketView, archive: Archive, calendar: Calendar) -> None:
        self.view, self._archive, self._calendar = view, archive, calendar
        self.day: date = view.today.date()
        self._close = close_of(calendar, self.day)

    def records(self, kind: str, subject: str, days: int | None = None) -> list[Record]:
        """Oldest first; with `days`, only what came out in that many calendar days."""
        after = "" if days is None else end_of(self.day - timedelta(days))
        return self._archive.known(kind, subject, self._close, after)

    def days_since(self, day: str) -> int:
        return (self.day - date.fromisoformat(day)).days

    def growth(self, symbol: str, first: str, last: str) -> float:
        """The total-return multiple between two past dates; NaN if unknown."""
        back = self._calendar.days.searchsorted(np.array([first, last, self.day], "M8[D]"), "right")
        returns = self.view.ret(int(back[2] - back[0]), int(back[2] - back[1]))
        return 1 + returns[self.columns[symbol]]

    @cached_property
    def columns(self) -> dict[str, int]:
        return {symbol: column for column, symbol in enumerate(self.view.symbols)}


def public_day(record: Record) -> str:
    return str(datetime.fromisoformat(record.public_at).astimezone(NEW_YORK).date())
