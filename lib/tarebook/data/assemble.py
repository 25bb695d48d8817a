"""Take each symbol's history through the calendar, corrections and checks, into one Market."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from tarebook.calendar import MAX_DAILY_SPACING, OWN_DATES, Calendar, spacing, week_numbers
from tarebook.data.checks import bars, basis, corrections, cross_check, distributions, moves
from tarebook.data.files.layouts import Declared, refuse_past_limits
from tarebook.data.history import History, gaps
from tarebook.data.sources import Opened
from tarebook.errors import DataError
from tarebook.market.actions import DELISTED_AFTER_DAYS, Actions
from tarebook.market.market import FIELDS, Finding, Market
from tarebook.market.symbols import spelled_as, spelling
from tarebook.text import listed

SEVERITIES = ("fault", "corrected", "note", "warning")
# Each check sees what those before it corrected, and passes over what they made a fault.
CHECKS = (
    bars.repair_closes,
    distributions.check,
    cross_check.check,
    bars.check_ranges,
    moves.check,
    cross_check.check_navs,
    bars.check_runs,
)
# When this share of the names lacks a price for a few days, their exchange was shut.
SHUT_SHARE = 0.25


def assemble(source: Opened, declared: Declared, lines: Mapping[str, pd.DataFrame]) -> Market:
    """A Market of the declared symbols' whole histories, so that no date range can hide a fault.

    `lines` are each symbol's corrections.
    """
    chosen = _chosen(source, declared.symbols)
    calendar = _calendar(source, declared.exchange)
    dates = calendar.between(min(x.dates[0] for x in chosen), max(x.dates[-1] for x in chosen))
    names = [name for name in FIELDS if any(name in history.values for history in chosen)]
    refuse_past_limits(len(chosen), len(dates) * len(chosen) * len(names), source.name)
    taken = set(chosen)
    for _, table in groupby(source.histories, lambda history: history.where):
        _check_table(list(table), taken, calendar, lines)
    priced = [history for history in chosen if len(history.priced)]
    if not priced:
        symbols, code = listed([history.symbol for history in chosen]), calendar.code
        raise DataError(f"{source.name} has no prices for {symbols} on a trading day of {code}.")
    chosen = priced if declared.symbols else chosen
    # Each history's first row in the market.
    starts = {x: int(dates.searchsorted(x.dates[0])) if len(x.dates) else 0 for x in chosen}
    fields = {name: _field(name, starts, len(dates)) for name in names}
    missing = _flag_missing_days(starts, dates)
    if calendar.code == OWN_DATES or not np.is_busday(dates[-30:]).all():
        calendar = _without_shut_days(calendar, fields["close"], dates)
    market = Market(
        dates,
        tuple(history.symbol for history in chosen),
        fields,
        calendar,
        _actions(starts),
        findings=(*source.findings, *_findings(chosen, declared.start), *missing),
        source=source.name,
        snapshot=source.snapshot,
    )
    # As Market.select does, a choice of symbols keeps only the days that they cover.
    whole = len(chosen) == len(source.histories)
    first = min(x.dates[0 if whole else x.priced[0]] for x in priced)
    # Blank last rows delist nobody, unless they are those of a lone symbol.
    last = max(x.dates[-1 if whole and len(priced) == 1 else x.priced[-1]] for x in priced)
    return market.between(first, last)


def _chosen(source: Opened, wanted: tuple[str, ...]) -> list[History]:
    """The wanted symbols that the data has, under the names by which they were asked for."""
    found = {history.symbol: history for history in source.histories}
    chosen = [] if wanted else list(found.values())
    for symbol, own in zip(wanted, spelled_as(wanted, found), strict=True):
        if own in found and (own == symbol or own not in wanted):
            chosen.append(found.pop(own))
            chosen[-1].symbol = symbol
    if not chosen:
        asked, has = listed(wanted) or "any symbol", listed(found) or "none"
        raise DataError(f"{source.name} has no prices for {asked}. It has {has}.")
    return chosen


def _calendar(source: Opened, exchange: Calendar | None) -> Calendar:
    # Only priced rows count, as one that only lists a dividend is no period of its own.
    if exchange is None:
        priced = np.concatenate([history.dates[history.priced] for history in source.histories])
        days = np.sort(pd.unique(priced.view("i8"))).view(priced.dtype)
        return Calendar.from_dates(days if len(days) else source.histories[0].dates)
    longest = max(source.histories, key=lambda history: len(history.dates))
    rows = longest.priced if "dividend" in longest.values else slice(None)
    if len(days := longest.dates[rows]) > 2 and spacing(days) > MAX_DAILY_SPACING:
        raise DataError(
            f"{source.name} is not daily: its rows are weeks or months apart, and on "
            f"{exchange.code} the days between would be gaps and delistings. "
            f'Set calendar="{OWN_DATES}" to keep its dates.'
        )
    return exchange


def _check_table(
    table: list[History],
    chosen: set[History],
    calendar: Calendar,
    lines: Mapping[str, pd.DataFrame],
) -> None:
    # The basis is the whole table's, so the splits of symbols left out count too.
    for history in table:
        if history in chosen or "split" in history.values:
            history.place_on(calendar)
            if spelling(history.symbol) in lines:
                corrections.correct(history, lines[spelling(history.symbol)])
            bars.drop_impossible(history)
    applied = basis.splits_are_applied(table)
    for history in chosen.intersection(table):
        basis.convert(history, applied=applied)
        if not len(history.priced):
            history.flag("warning", "no prices", "there are no prices.")
            continue
        for check in CHECKS:
            check(history)


def _flag_missing_days(starts: dict[History, int], dates: np.ndarray) -> list[Finding]:
    """Flag each symbol's own missing days. Those that most symbols lack are one finding."""
    live, lacking, missing = np.zeros(len(dates)), np.zeros(len(dates)), []
    for history, start in starts.items():
        if len(priced := history.priced):
            rows = np.flatnonzero(np.isnan(history.close[priced[0] : priced[-1]])) + priced[0]
            live[start + priced[0] : start + priced[-1] + 1] += 1
            lacking[start + rows] += 1
            missing.append((history, rows, len(priced)))
    common = (lacking > live / 2) & (lacking > 1)
    for history, rows, found in missing:
        text = f"{found + len(rows):,} trading days were expected and {found:,} found. "
        text += "There is no price on {days}."
        history.flag("warning", "missing days", text, rows[~common[starts[history] + rows]])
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


def _field(name: str, starts: dict[History, int], days: int) -> np.ndarray:
    table, columns = np.empty((days, len(starts))), list(starts.items())
    # Writing a column at a time would miss the cache on every cell.
    width = 64
    for first in range(0, len(columns), width):
        block = np.full((min(width, len(columns) - first), days), np.nan)
        for row, (history, start) in zip(block, columns[first:], strict=False):
            row[start : start + len(history.dates)] = history.values.get(name, np.nan)
        table[:, first : first + width] = block.T
    table.flags.writeable = False
    return table


def _actions(starts: dict[History, int]) -> Actions:
    parts = []
    for column, (history, start) in enumerate(starts.items()):
        split, dividend = history.action("split"), history.action("dividend")
        rows = np.flatnonzero((split != 1) | (dividend != 0))
        parts.append((rows + start, np.full(len(rows), column), split[rows], dividend[rows]))
    return Actions(*map(np.concatenate, zip(*parts, strict=True))).in_order()


def _findings(histories: list[History], start: np.datetime64 | None) -> Iterator[Finding]:
    """Those that reach `start`, worst first. One that symbols share may be said once for all."""
    sharing: dict[Finding, list[str]] = defaultdict(list)
    for history in histories:
        for found in history.findings:
            if start is None or found.last is None or found.last >= start:
                sharing[found].append(history.symbol)
    for found in sorted(sharing, key=lambda found: SEVERITIES.index(found.severity)):
        text, symbols, is_note = found.message, sharing[found], found.severity == "note"
        shared = len(symbols) > 1 and found.severity != "corrected"
        if len(symbols) == len(histories) and (shared or is_note):
            yield replace(found, message=text[0].upper() + text[1:])
        elif shared and is_note:
            yield replace(found, message=f"{listed(symbols)}: {text}")
        else:
            yield from (replace(found, message=f"{name}: {text}", symbol=name) for name in symbols)
