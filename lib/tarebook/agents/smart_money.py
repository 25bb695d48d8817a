"""The keyless smart-money analyst: insiders' trades, and changes in managers' holdings."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import groupby
from math import isfinite, log, log10, tanh
from operator import attrgetter, ne
from statistics import fmean

import numpy as np

from tarebook.agents.evidence.archive import Record
from tarebook.agents.evidence.filings import NEW_HOLDINGS, OFF_MARKET, bare
from tarebook.agents.evidence.gather import HOLDING_WINDOW_DAYS, TRADE_WINDOW_DAYS
from tarebook.agents.known import Known, public_day
from tarebook.agents.opinions import Opinion, Reading, vote

# Insiders sell for many reasons and buy for one.
SALE_WEIGHT = 0.25
# A gap this wide between a filing's price change and the market's is a split.
SPLIT_RATIO = 1.2
QUARTER_DAYS = 92


def smart_money(known: Known, symbol: str) -> Opinion:
    why = f"no open-market insider trade in {TRADE_WINDOW_DAYS} days, and no 13F to compare"
    return vote("I", [*_insiders(known, symbol), *_managers(known, symbol)], 2, why)


def _insiders(known: Known, symbol: str) -> Iterator[Reading]:
    """Counts people, so that one founder's sale does not outvote a board's purchases."""
    trades = _as_amended(known, known.records("trade", symbol, TRADE_WINDOW_DAYS))
    net_usd: dict[str, float] = defaultdict(float)
    for trade in trades:
        net_usd[trade.item] += (trade.value or 0) * (trade.price or 0)
    bought = [usd for usd in net_usd.values() if usd > 0]
    sold = [-usd for usd in net_usd.values() if usd < 0]
    if bought or sold:
        text = (
            f"Insiders on the open market in {TRADE_WINDOW_DAYS} days: {len(bought)} bought "
            f"${sum(bought):,.0f} and {len(sold)} sold ${sum(sold):,.0f}."
        )
        lead = len(bought) - SALE_WEIGHT * len(sold)
        yield Reading(text, max(map(public_day, trades)), tanh(lead / 2))


def _as_amended(known: Known, lines: list[Record]) -> list[Record]:
    """A Form 4/A may repeat, correct or add a line, and does not say which.

    So each of its lines replaces the owner's most alike earlier one, if any is nearly the same.
    """
    standing = [line for line in lines if not line.start]
    opens = str(known.day - timedelta(TRADE_WINDOW_DAYS))
    # An amendment does not make an old trade new.
    amended = sorted((line for line in lines if line.start > opens), key=_filing)
    for _, filed in groupby(amended, _filing):
        new = list(filed)
        for line in new:
            own = (old for old in standing if old.item == line.item)
            closest = min(own, key=partial(_differences, line), default=None)
            if closest and _differences(line, closest) <= 1:
                standing.remove(closest)
        standing += new
    return [line for line in standing if line.unit != OFF_MARKET]


def _filing(line: Record) -> tuple[str, str]:
    return line.public_at, line.source.partition(":")[0]


def _differences(one: Record, other: Record) -> int:
    """In how many of date, kind, size and price two lines differ."""

    def terms(line: Record) -> tuple[object, ...]:
        shares = line.value or 0
        return line.period, line.unit or shares > 0, abs(shares), line.price

    return sum(map(ne, terms(one), terms(other)))


def _quarters(known: Known) -> Iterator[tuple[list[Record], list[Record]]]:
    """Each manager's last two quarters, if adjacent: a report, and then what was added to it."""
    managers: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    reports = known.records("report", "", HOLDING_WINDOW_DAYS)
    for report in sorted(reports, key=attrgetter("public_at", "unit", "source")):
        quarters = managers[report.item]
        if report.unit != NEW_HOLDINGS:
            quarters[report.period] = [report]
        elif report.period in quarters:
            quarters[report.period].append(report)
    for quarters in managers.values():
        *earlier, last = sorted(quarters) or [""]
        # Old quarters can be restated years later, which is no news of a trade.
        if earlier and known.days_since(last) <= HOLDING_WINDOW_DAYS:
            gap = known.days_since(earlier[-1]) - known.days_since(last)
            if gap <= QUARTER_DAYS:
                yield quarters[earlier[-1]], quarters[last]


def _managers(known: Known, symbol: str) -> Iterator[Reading]:
    """Each followed manager's change between its last two reports, from -1 (left) to 1 (new)."""
    positions = {record.source: record for record in known.records("holding", bare(symbol))}
    changes = []
    for pair in _quarters(known) if positions else ():
        old, new = ([positions[x.source] for x in part if x.source in positions] for part in pair)
        before, after = (sum(record.value or 0 for record in held) for held in (old, new))
        if old and new:
            before *= _split(known, symbol, old[0], new[0])
        if (old or new) and isfinite(before):
            public = max(public_day(reports[-1]) for reports in pair)
            changes.append(((after - before) / max(after, before), public))
    if changes:
        sizes = [size for size, _ in changes]
        text = (
            f"Of {len(sizes)} followed managers with a position, {sum(s > 0 for s in sizes)} added "
            f"and {sum(s < 0 for s in sizes)} cut last quarter; mean change {fmean(sizes):+.0%}."
        )
        yield Reading(text, max(day for _, day in changes), fmean(sizes))


def _split(known: Known, symbol: str, before: Record, after: Record) -> float:
    """What a share became between two reports, so that a split is not read as buying."""
    ratio = known.growth(symbol, before.period, after.period)
    if not (before.price and after.price and isfinite(ratio)):
        return np.nan
    ratio *= before.price / after.price
    # Values were once reported in thousands of dollars, and some managers still do so.
    ratio /= 1000 ** round(log10(ratio) / 3)
    if abs(log(ratio)) < log(SPLIT_RATIO):
        return 1.0
    # Dividends blur the ratio, so it is rounded to the usual 3-for-2, N-for-1 or 1-for-N.
    if ratio > 1.4:
        return round(ratio * 2) / 2
    return 1 / round(1 / ratio) if ratio < 0.6 else ratio
