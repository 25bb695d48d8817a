"""Numbers and dates as people write them. What could be read two ways is refused."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tarebook.calendar import Calendar
from tarebook.errors import DataError

DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
# Bloomberg writes "#N/A N/A".
MISSING = ("", ".", *DASHES, "na", "n/a", "#n/a", "#n/an/a", "nan", "null", "none")
MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
EXCEL_DAY_ZERO = pd.Timestamp("1899-12-30")
# A number whose decimal mark is D, with its thousands perhaps grouped by G.
_NUMBER = r"[-+]?(([1-9]#{0,2}(G#{2,3})*G#{3}|#+)(D#*)?|D#+)(e[-+]?#+)?".replace("#", "[0-9]")
_NUMBERS = {
    ".": _NUMBER.replace("D", r"\.").replace("G", ","),
    ",": _NUMBER.replace("D", ",").replace("G", r"\."),
}
_EXCEL_SERIAL = r"[1-6][0-9]{4}(\.[0-9]*)?"
_WITH_MONTH_NAME = r"([A-Za-z]+,? )?(\d+\W*[A-Za-z]{3,}\W*|[A-Za-z]{3,}\W*\d+\W+)\d+"
_CLOCK = r"[T ,]+\d{1,2}:\d\d.*"
_UTC_CLOCK = r"[T ,](\d{1,2}:\d\d(?::\d\d)?)[.\d]* ?(?:Z|UTC|GMT|\+00:?0?0?)$"
_OFFSET = r"(?i) *(?:UTC|GMT)? *([-+]) ?(\d\d?):?(\d\d)?(?: \(.*\))?$"
_UNIX = r"\d{9,10}|\d{12,13}"
_QUARTERS = {"1": "-03", "2": "-06", "3": "-09", "4": "-12"}
_A_TIME = "2024-01-31T16:00-05:00"


def numbers(column: pd.Series, where: str) -> np.ndarray:
    """Floats, with NaN for a missing value. "5%" is 5.

    A file's column has that file's decimal mark in `attrs["decimal"]`: None if it shows none.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    text, usual = column.astype(str), column.attrs.get("decimal", "")
    if usual is None:
        # 1.010 after 995 may be a thousand and ten.
        grouped, short = text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}"), text.str.fullmatch(r"\d{3}")
        if short.any() and (grouped | short | text.isna()).all():
            _refuse(column, grouped, where, "could have a decimal or a thousands point", "1234.5")
    if usual != ",":
        with suppress(pa.ArrowInvalid):
            return pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False)
    text = _bare(text)
    scale = text.str[-1:].map(MULTIPLES).fillna(1.0).to_numpy(float)
    text = text.str.replace(r"(\d)[kmb]$", r"\1", regex=True)
    mark = usual if usual == "," else decimal_mark(text) or usual
    if not mark:
        grouped = text.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")
        _refuse(column, grouped, where, "could have a decimal or a thousands comma", "1234.5")
    wrong = text.notna() & ~text.str.fullmatch(_NUMBERS[mark or "."])
    _refuse(column, wrong, where, "is not a number", "1234.5, or leave it empty")
    text = text.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False) * scale


def numeric_columns(table: pd.DataFrame, where: str) -> tuple[np.ndarray, list[str]]:
    """The table as numbers, and its columns' names. Remarks, with no digit, are left out."""
    names = pd.Index([str(label).strip() for label in table.columns])
    if not names.is_unique:
        raise DataError(f"{where} has two columns called {names[names.duplicated()][0]}. Keep one.")
    if len(names) and all(kind.kind in "fiub" for kind in set(table.dtypes)):
        return table.to_numpy(float, na_value=np.nan), list(names)
    found = {}
    for name, (_, column) in zip(names, table.items(), strict=True):
        try:
            found[name] = numbers(column, where)
        except DataError:
            # A spreadsheet's #REF! stands where a number should.
            if column.astype(str).str.contains(r"\d|^#").any():
                raise
    if not found:
        raise DataError(f"{where} has no column of numbers beside its dates.")
    return np.array(list(found.values())).T, list(found)


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that more of these cells can only be read with, or None if they do not say."""
    text = _bare(text)
    point, comma = (text.str.fullmatch(pattern).sum() for pattern in _NUMBERS.values())
    return None if point == comma else "." if point > comma else ","


def _bare(text: pd.Series) -> pd.Series:
    """Without spaces, currency or percent signs, with a plain minus, and NaN if missing."""
    text = text.str.normalize("NFKC").str.lower().str.replace("[\\s$€£¥%'\u2019]", "", regex=True)
    text = text.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return text.mask(text.isin(MISSING))


def days(column: pd.Series, where: str, calendar: Calendar | None = None) -> np.ndarray:
    """Dates as datetime64[D]. Every cell needs one, and a period's label means its last day.

    A date is taken as written, but a time in UTC lands on its day at the calendar's exchange.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.end_time
    _refuse(column, column.isna(), where, "has no date", "YYYY-MM-DD")
    if column.dtype.kind == "M":
        stamps = pd.DatetimeIndex(column)
        if str(stamps.tz).upper() in ("UTC", "ETC/UTC", "GMT"):
            stamps = _at_exchange(stamps, where, calendar)
        return stamps.tz_localize(None).to_numpy().astype("datetime64[D]")
    codes, written = pd.factorize(column)
    # Most files are written this way, and need none of the slower readings below.
    with suppress(pa.ArrowException):
        iso = pc.cast(pa.array(written, pa.large_string()), pa.date32())
        return iso.to_numpy(zero_copy_only=False)[codes]
    whole = pd.Series([str(cell).strip() for cell in written], dtype=str).str.normalize("NFKC")
    text = whole.str.replace(_CLOCK, "", regex=True).str.replace(r"^(\d+)\.0*$", r"\1", regex=True)
    found = _plain_dates(text)
    unordered = text[text.str.fullmatch(r"\d{1,2}([-/.] ?)\d{1,2}[-/.] ?(\d\d|\d{4})")]
    if len(unordered):
        best, *others = _readings(unordered)
        if others:
            differs = np.isin(codes, best.index[best != others[0]])
            why = "could be day-first or month-first"
            _refuse(column, differs, where, why, "YYYY-MM-DD in every row")
        found[best.index] = best
    _refuse(column, found.isna().to_numpy()[codes], where, "is not a date", "YYYY-MM-DD")
    clock = whole.str.extract(_UTC_CLOCK, expand=False)
    clock = clock.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    in_utc = clock.notna() | text.str.fullmatch(_UNIX)
    if in_utc.any():
        stamps = pd.DatetimeIndex((found + pd.to_timedelta(clock.fillna("0s")))[in_utc], tz="UTC")
        found[in_utc] = _at_exchange(stamps, where, calendar).to_numpy()
    return found.to_numpy().astype("datetime64[D]")[codes]


def _at_exchange(
    stamps: pd.DatetimeIndex, where: str, calendar: Calendar | None
) -> pd.DatetimeIndex:
    """UTC stamps on the exchange's clock. Midnight in UTC is how many vendors write a bare date."""
    bare = stamps == stamps.normalize()
    local = stamps.tz_convert(calendar.zone if calendar else "UTC").tz_localize(None)
    weekdays = set(local[~bare].day_name())
    weekends = calendar and calendar.opens is not None and not np.is_busday(calendar.days).all()
    if "Sunday" in weekdays and "Friday" not in weekdays and not weekends:
        raise DataError(
            f"{where} has times in UTC that fall on Sundays and never on Fridays, so they are "
            'a day early. Name their exchange, as in calendar="XETR", or use tz_convert.'
        )
    return local.where(~bare, stamps.tz_localize(None))


def _plain_dates(text: pd.Series) -> pd.Series:
    """The spellings that have one reading; NaT for the rest."""

    def ends(cells: pd.Series, period: str) -> pd.Series:
        return _parsed(cells).dt.to_period(period).dt.end_time.dt.normalize()

    readers = {
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}": lambda cells: _parsed(cells, "ISO8601"),
        # A period's figure is not known before the period is over.
        r"\d{4}[-/M]?\d\d": lambda cells: ends(cells.str[:4] + "-" + cells.str[-2:], "M"),
        r"[A-Za-z]{3,}\W*\d{4}": lambda cells: ends(cells, "M"),
        r"\d{4}\W?Q[1-4]": lambda cells: ends(cells.str[:4] + cells.str[-1].map(_QUARTERS), "Q"),
        r"(19|20)\d\d": lambda cells: ends(cells, "Y"),
        _EXCEL_SERIAL: _from_serials,
        r"\d{9,10}": lambda cells: pd.to_datetime(cells.astype("int64"), unit="s"),
        r"\d{12,13}": lambda cells: pd.to_datetime(cells.astype("int64"), unit="ms"),
        _WITH_MONTH_NAME: _parsed,
    }
    found = pd.Series(pd.NaT, text.index, "datetime64[us]")
    for pattern, reader in readers.items():
        fits = text.str.fullmatch(pattern)
        if fits.any():
            found[fits] = reader(text[fits])
        if fits.all():
            break
    return found


def _parsed(text: pd.Series, layout: str = "mixed", *, utc: bool = False) -> pd.Series:
    return pd.to_datetime(text, format=layout, utc=utc, errors="coerce")


def _from_serials(text: pd.Series) -> pd.Series:
    """Excel counts days, and keeps the time as their fraction."""
    return (EXCEL_DAY_ZERO + pd.to_timedelta(text.astype(float), "D")).dt.round("ms")


def _readings(text: pd.Series) -> list[pd.Series]:
    """Each order of day, month and year that fits every cell, or else the one that fits most."""
    text = text.str.replace(r"\D+", "/", regex=True)
    short = text.str.fullmatch(r".*/\d\d")

    def read(layout: str) -> pd.Series:
        in_full, found = _parsed(text, layout.replace("y", "Y")), _parsed(text[short], layout)
        # Two digits would otherwise put 1962 in 2062.
        found = found.mask(found.dt.year >= 2050, found - pd.DateOffset(years=100))
        return in_full.mask(short, found).astype("datetime64[us]")

    readings = [read("%m/%d/%y"), read("%d/%m/%y")]
    whole = [reading for reading in readings if reading.notna().all()]
    if short.all():
        year_first = read("%y/%m/%d")
        spans = [reading.max() - reading.min() for reading in (year_first, *whole)]
        if year_first.notna().all() and spans[0] == min(spans):
            whole.insert(0, year_first)
    return whole or [max(readings, key=pd.Series.count)]


def times(column: pd.Series, where: str) -> pd.DatetimeIndex:
    """Dates with their times: in UTC if they name a zone, and otherwise as written."""
    if column.dtype.kind == "M" and column.notna().all():
        return pd.DatetimeIndex(column)
    text = column.astype(str).str.strip()
    if text.str.fullmatch(_EXCEL_SERIAL).all():
        return pd.DatetimeIndex(_from_serials(text))
    if text.str.fullmatch(_UNIX).all():
        unit = "ms" if text.str.len().max() > 10 else "s"
        return pd.DatetimeIndex(pd.to_datetime(text.astype("int64"), unit=unit, utc=True))
    clock = text.str.extract(f"({_CLOCK})", expand=False).fillna("00:00").str.lstrip("T ,")
    # pandas would read "GMT-4" as POSIX does, as four hours ahead.
    clock = clock.str.replace("\u2212", "-")
    clock = clock.str.replace(_OFFSET, lambda x: f"{x[1]}{x[2]:0>2}:{x[3] or '00'}", regex=True)
    zoned = clock.str.contains(r"(?:Z|UTC|GMT|[-+]\d\d:\d\d)$")
    _refuse(column, ~zoned & zoned.any(), where, "has no time zone, as others do", _A_TIME)
    dates = days(text.str.replace(_CLOCK, "", regex=True), where).astype(str)
    layout = "mixed" if clock.str.contains(r"^\d:|[AaPpGU]", flags=re.ASCII).any() else "ISO8601"
    found = _parsed(dates + (" " + clock), layout, utc=bool(zoned.any()))
    _refuse(column, found.isna(), where, "is not a time", _A_TIME)
    return pd.DatetimeIndex(found)


def _refuse(column: pd.Series, wrong: Any, where: str, why: str, form: str) -> None:
    """Stop at the first `wrong` cell, if there is one."""
    if wrong.any():
        row, cell = next(iter(column[np.asarray(wrong)].items()))
        shown = "an empty cell" if pd.isna(cell) else repr(str(cell)[:40])
        raise DataError(
            f"{where}, row {row}, column {column.name}: {shown} {why}. Write it as {form}."
        )
