"""Take each symbol's history through the calendar, corrections and checks, into one Market."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from tarebook.calendar import (
    MAX_DAILY_SPACING,
    OWN_DATES,
    Calendar,
    DateLike,
    as_day,
    get_calendar,
    spacing,
    week_numbers,
)
from tarebook.data import checks
from tarebook.data.checks import basis
from tarebook.data.checks.bars import drop_impossible
from tarebook.data.checks.corrections import Correction, correct
from tarebook.data.files.layouts import refuse_past_limits
from tarebook.data.history import History, gaps
from tarebook.data.sources import Opened
from tarebook.errors import DataError
from tarebook.market.actions import DELISTED_AFTER_DAYS, Actions
from tarebook.market.market import FIELDS, Finding, Market
from tarebook.market.symbols import spelling
from tarebook.text import listed

SEVERITIES = ("fault", "corrected", "note", "warning")
# When this share of the names lacks a price for a few days, their exchange was shut.
SHUT_SHARE = 0.25


def assemble(
    source: Opened,
    wanted: tuple[str, ...] | None,
    code: str,
    declared: str | None,
    corrections: Mapping[str, list[Correction]],
    start: DateLike | None,
) -> Market:
    """A Market of the wanted symbols' whole histories, so that no date range can hide a fault.

    Findings that end before `start` are left out.
    """
    chosen = _chosen(source.histories, wanted)
    if not chosen:
        has = listed([history.symbol for history in source.histories]) or "none"
        raise DataError(
            f"{source.name} has no prices for {listed(wanted or ()) or 'any symbol'}. It has {has}."
        )
    calendar = _calendar(code, source.histories, source.name)
    first = min(history.dates[0] for history in chosen)
    dates = calendar.between(first, max(history.dates[-1] for history in chosen))
    names = [name for name in FIELDS if any(name in history.values for history in chosen)]
    refuse_past_limits(len(chosen), len(dates) * len(chosen) * len(names), source.name)
    taken = set(chosen)
    for _, table in groupby(source.histories, lambda history: history.where):
        _check_table(list(table), taken, calendar, declared, corrections)
    priced = [history for history in chosen if len(history.priced)]
    if not priced:
        symbols = listed([history.symbol for history in chosen])
        raise DataError(f"{source.name} has no prices for {symbols} on a trading day of {code}.")
    chosen = priced if wanted else chosen
    # As Market.select does, a choice of symbols keeps only the days that they cover.
    whole = len(chosen) == len(source.histories)
    spans = [history.dates[[0, -1] if whole else history.priced[[0, -1]]] for history in priced]
    offsets = [int(dates.searchsorted(it.dates[0])) if len(it.dates) else 0 for it in chosen]
    fields = {name: _field(name, chosen, offsets, len(dates)) for name in names}
    missing = _flag_missing_days(chosen, offsets, dates)
    if code == OWN_DATES or not np.is_busday(dates[-30:]).all():
        calendar = _without_shut_days(calendar, fields["close"], dates)
    market = Market(
        dates,
        tuple(history.symbol for history in chosen),
        fields,
        calendar,
        _actions(chosen, offsets),
        findings=(*source.findings, *_findings(chosen, start), *missing),
        source=source.name,
        snapshot=source.snapshot,
    )
    return market.between(np.min(spans), np.max(spans))


def _chosen(histories: list[History], wanted: tuple[str, ...] | None) -> list[History]:
    """The wanted symbols that the data has, under the names by which they were asked for."""
    found = {history.symbol: history for history in histories}
    asked = set(wanted or found)
    spare = {spelling(symbol): history for symbol, history in found.items() if symbol not in asked}
    chosen = []
    for symbol in wanted or found:
        if history := found.get(symbol) or spare.pop(spelling(symbol), None):
            history.symbol = symbol
            chosen.append(history)
    return chosen


def _calendar(code: str, histories: list[History], where: str) -> Calendar:
    # A row that only lists a dividend is no period of its own.
    if code == OWN_DATES:
        priced = np.concatenate([history.dates[history.priced] for history in histories])
        return Calendar.from_dates(
            np.sort(pd.unique(priced.view("i8"))).view(priced.dtype)
            if len(priced)
            else histories[0].dates
        )
    longest = max(histories, key=lambda history: len(history.dates))
    rows = longest.priced if "dividend" in longest.values else slice(None)
    if len(dates := longest.dates[rows]) > 2 and spacing(dates) > MAX_DAILY_SPACING:
        raise DataError(
            f"{where} is not daily: its rows are weeks or months apart, and on {code} the days "
            f'between would be gaps and delistings. Set calendar="{OWN_DATES}" to keep its dates.'
        )
    return get_calendar(code)


def _check_table(
    table: list[History],
    chosen: set[History],
    calendar: Calendar,
    declared: str | None,
    corrections: Mapping[str, list[Correction]],
) -> None:
    # The basis is the whole table's, so the splits of symbols left out count too.
    for history in table:
        history.basis = history.basis or declared
        if history in chosen or "split" in history.values:
            history.place_on(calendar)
            correct(history, corrections.get(spelling(history.symbol), []))
            drop_impossible(history)
    applied = basis.splits_are_applied(table)
    for history in chosen.intersection(table):
        basis.convert(history, applied=applied)
        checks.check(history)


def _flag_missing_days(
    histories: list[History], offsets: list[int], dates: np.ndarray
) -> list[Finding]:
    """Flag each symbol's own missing days. Those that most symbols lack are one finding."""
    live, lacking, missing = np.zeros(len(dates)), np.zeros(len(dates)), []
    for history, offset in zip(histories, offsets, strict=True):
        if len(priced := history.priced):
            rows = np.flatnonzero(np.isnan(history.close[priced[0] : priced[-1]])) + priced[0]
            live[offset + priced[0] : offset + priced[-1] + 1] += 1
            lacking[offset + rows] += 1
            missing.append((history, offset, rows, len(priced)))
    common = (lacking > live / 2) & (lacking > 1)
    for history, offset, rows, found in missing:
        text = f"{found + len(rows):,} trading days were expected and {found:,} found. "
        text += "There is no price on {days}."
        history.flag("warning", "missing days", text, rows[~common[offset + rows]])
    days = dates[common]
    message = f"Most symbols have no price on {listed(days)}."
    return [Finding("warning", "missing days", message, None, *days[[0, -1]])] if len(days) else []


def _without_shut_days(calendar: Calendar, close: np.ndarray, dates: np.ndarray) -> Calendar:
    """Keep rebalances off the days when some names cannot trade, such as a stock's Sundays."""
    if spacing(dates) > MAX_DAILY_SPACING:
        return calendar
    priced, weekday = ~np.isnan(close), dates.astype(int) % 7
    # A name is seen to rest on a weekday only after some weeks of prices.
    seasoned = priced[:, priced.sum(axis=0) >= 2 * DELISTED_AFTER_DAYS]
    rests = np.array([not seasoned[weekday == day].any(axis=0).all() for day in range(7)])
    resting = np.zeros(len(dates))
    for column in close.T:
        for first, end in gaps(column):
            # Count only short gaps. Moving a rebalance ahead of a halt would use later knowledge.
            resting[first:end] += end - first < DELISTED_AFTER_DAYS // 2
    shut = pd.Series(rests[weekday] | (resting > SHUT_SHARE * (resting + priced.sum(axis=1))))
    shut &= ~shut.groupby(week_numbers(dates)).transform("all")
    return replace(calendar, full=calendar.full & ~np.isin(calendar.days, dates[shut]))


def _field(name: str, histories: list[History], offsets: list[int], days: int) -> np.ndarray:
    table = np.empty((days, len(histories)))
    # Writing a column at a time would miss the cache on every cell.
    width = 64
    for first in range(0, len(histories), width):
        block = np.full((min(width, len(histories) - first), days), np.nan)
        for row, history, offset in zip(block, histories[first:], offsets[first:], strict=False):
            row[offset : offset + len(history.dates)] = history.values.get(name, np.nan)
        table[:, first : first + width] = block.T
    table.flags.writeable = False
    return table


def _actions(histories: list[History], offsets: list[int]) -> Actions:
    parts = []
    for column, (history, offset) in enumerate(zip(histories, offsets, strict=True)):
        split, dividend = history.action("split"), history.action("dividend")
        rows = np.flatnonzero((split != 1) | (dividend != 0))
        parts.append((rows + offset, np.full(len(rows), column), split[rows], dividend[rows]))
    return Actions(*map(np.concatenate, zip(*parts, strict=True))).in_order()


def _findings(histories: list[History], start: DateLike | None) -> Iterator[Finding]:
    """Worst first. A note that several symbols share, or a warning that all do, is said once."""
    since = None if start is None else as_day(start)
    sharing: dict[Finding, list[str]] = defaultdict(list)
    for history in histories:
        for found in history.findings:
            if since is None or found.last is None or found.last >= since:
                sharing[found].append(history.symbol)
    for found in sorted(sharing, key=lambda found: SEVERITIES.index(found.severity)):
        text, symbols, is_note = found.message, sharing[found], found.severity == "note"
        if (
            len(symbols) == len(histories)
            and (is_note or len(symbols) > 1)
            and found.severity != "corrected"
        ):
            yield replace(found, message=text[0].upper() + text[1:])
        elif len(symbols) > 1 and is_note:
            yield replace(found, message=f"{listed(symbols)}: {text}")
        else:
            yield from (replace(found, message=f"{name}: {text}", symbol=name) for name in symbols)
