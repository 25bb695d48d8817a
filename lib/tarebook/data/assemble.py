"""Take each symbol's rows through the calendar, corrections and checks, into one Market."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from tarebook.calendar import OWN_DATES, Calendar, DateLike, as_day, get_calendar
from tarebook.data import checks
from tarebook.data.checks import basis
from tarebook.data.checks.bars import drop_impossible
from tarebook.data.checks.corrections import Correction, correct
from tarebook.data.files.history import Flag, History
from tarebook.data.files.layouts import Sheet, refuse_past_limits, spelling
from tarebook.data.sources import Source
from tarebook.errors import DataError
from tarebook.market.actions import Actions
from tarebook.market.market import FIELDS, Finding, Market
from tarebook.text import listed

# Rows that are usually further apart than a long weekend are not daily.
MAX_DAILY_SPACING = 4
SEVERITIES = ("fault", "corrected", "note", "warning")


def assemble(
    source: Source,
    wanted: tuple[str, ...] | None,
    code: str,
    declared: str | None,
    corrections: Mapping[str, list[Correction]],
    start: DateLike | None,
    end: DateLike | None,
) -> Market:
    """The checks see all of a symbol's days, so that `start` and `end` cannot hide a fault."""
    found = {history.symbol: history for sheet in source.sheets for history in sheet.histories}
    chosen = _chosen(found, wanted)
    if not chosen:
        raise DataError(
            f"{source.name} has no prices for {listed(wanted or ()) or 'any symbol'}. "
            f"It has {listed(list(found))}."
        )
    calendar = _calendar(code, list(found.values()), source.name)
    first = min(history.dates[0] for history in chosen)
    dates = calendar.between(first, max(history.dates[-1] for history in chosen))
    names = [name for name in FIELDS if any(name in history.values for history in chosen)]
    refuse_past_limits(len(chosen), len(dates) * len(chosen) * len(names), source.name)
    for sheet in source.sheets:
        _prepare(sheet, set(chosen), calendar, declared, corrections)
    priced = [history for history in chosen if len(history.priced)]
    if not priced:
        symbols = listed([history.symbol for history in chosen])
        raise DataError(f"{source.name} has no prices for {symbols} on a trading day of {code}.")
    chosen = priced if wanted else chosen
    # As Market.select does, a choice of symbols keeps only the days that they cover.
    whole = len(chosen) == len(found)
    spans = [history.dates[[0, -1] if whole else history.priced[[0, -1]]] for history in priced]
    offsets = [int(dates.searchsorted(it.dates[0])) if len(it.dates) else 0 for it in chosen]
    market = Market(
        dates,
        tuple(history.symbol for history in chosen),
        {name: _field(name, chosen, offsets, len(dates)) for name in names},
        calendar,
        _actions(chosen, offsets),
        findings=(*source.findings, *_findings(chosen, start)),
        source=source.name,
        snapshot=source.snapshot,
    )
    return market.between(np.min(spans), np.max(spans)).between(start, end)


def _prepare(
    sheet: Sheet,
    chosen: set[History],
    calendar: Calendar,
    declared: str | None,
    corrections: Mapping[str, list[Correction]],
) -> None:
    # The basis is the whole file's, so the splits of symbols left out count too.
    for history in sheet.histories:
        if history in chosen or "split" in history.values:
            history.place_on(calendar)
            correct(history, corrections.get(spelling(history.symbol), []))
            drop_impossible(history, sheet.where)
    applied = basis.splits_are_applied(sheet, declared)
    for history in chosen.intersection(sheet.histories):
        basis.convert(history, sheet, declared, applied=applied)
        checks.check(history)


def _chosen(found: dict[str, History], wanted: tuple[str, ...] | None) -> list[History]:
    """The wanted symbols that the data has, under the names by which they were asked for."""
    asked = set(wanted or found)
    spare = {spelling(symbol): history for symbol, history in found.items() if symbol not in asked}
    chosen = []
    for symbol in wanted or found:
        if history := found.get(symbol) or spare.pop(spelling(symbol), None):
            history.symbol = symbol
            chosen.append(history)
    return chosen


def _calendar(code: str, histories: list[History], where: str) -> Calendar:
    if code == OWN_DATES:
        shared = {id(history.dates): history.dates for history in histories}
        return Calendar.from_dates(np.unique(np.concatenate(list(shared.values()))))
    longest = max((history.dates for history in histories), key=len)
    if len(longest) > 2 and np.median(np.diff(longest).astype(int)) > MAX_DAILY_SPACING:
        raise DataError(
            f"{where} is not daily: its rows are weeks or months apart, and on {code} the days "
            f'between would be gaps and delistings. Set calendar="{OWN_DATES}" to keep its dates.'
        )
    return get_calendar(code)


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
    actions = Actions(*map(np.concatenate, zip(*parts, strict=True)))
    return actions.take(np.argsort(actions.row, kind="stable"))


def _findings(histories: list[History], start: DateLike | None) -> Iterator[Finding]:
    """Worst first. What is so of every symbol, and a note that several share, is said once."""
    since = None if start is None else as_day(start)
    sharing: dict[Flag, list[str]] = defaultdict(list)
    for history in histories:
        for flag in history.flags:
            if since is None or flag.last is None or flag.last >= since:
                sharing[flag].append(history.symbol)
    for flag in sorted(sharing, key=lambda flag: SEVERITIES.index(flag.severity)):
        (severity, kind, text, first, last), symbols = flag, sharing[flag]
        if len(symbols) == len(histories) and (len(symbols) > 1 or severity == "note"):
            yield Finding(severity, kind, text[0].upper() + text[1:], None, first, last)
        elif len(symbols) > 1 and severity == "note":
            yield Finding(severity, kind, f"{listed(symbols)}: {text}", None, first, last)
        else:
            for name in symbols:
                yield Finding(severity, kind, f"{name}: {text}", name, first, last)
