"""The keyless smart-money analyst: insiders' trades, and changes in managers' holdings."""

from collections import defaultdict
from collections.abc import Iterator
from math import isfinite, log, log10, tanh
from statistics import fmean

import numpy as np

from tarebook.agents.known import Known, public_day
from tarebook.agents.opinions import Opinion, Reading, vote
from tarebook.data.evidence import Record
from tarebook.data.filings import bare
from tarebook.data.gather import HOLDING_WINDOW_DAYS, TRADE_WINDOW_DAYS

# Insiders sell for many reasons and buy for one.
SALE_WEIGHT = 0.25
# A gap this wide between a filing's price change and the market's is a split.
SPLIT_RATIO = 1.2


def smart_money(known: Known, symbol: str) -> Opinion:
    why = f"no open-market insider trade in {TRADE_WINDOW_DAYS} days, and no 13F to compare"
    return vote("I", [*_insiders(known, symbol), *_managers(known, symbol)], 2, why)


def _insiders(known: Known, symbol: str) -> Iterator[Reading]:
    """Counts people, so that one founder's sale does not outvote a board's purchases."""
    trades = known.records("trade", symbol, TRADE_WINDOW_DAYS)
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
        yield Reading(
            text, public_day(trades[-1]), tanh((len(bought) - SALE_WEIGHT * len(sold)) / 2)
        )


def _managers(known: Known, symbol: str) -> Iterator[Reading]:
    """Each followed manager's change between its last two reports, from -1 (left) to 1 (new)."""
    positions = {record.source: record for record in known.records("holding", bare(symbol))}
    reports: dict[str, dict[str, Record]] = defaultdict(dict)
    for report in known.records("report", "", HOLDING_WINDOW_DAYS) if positions else ():
        reports[report.item][report.period] = report
    changes = []
    for periods in reports.values():
        pair = [periods[period] for period in sorted(periods)[-2:]]
        held = [positions.get(report.source) for report in pair]
        if len(pair) == 2 and any(held):
            before, after = ((record.value or 0) if record else 0 for record in held)
            if held[0] and held[1]:
                before *= _split(known, symbol, held[0], held[1])
            if isfinite(before):
                changes.append(((after - before) / max(after, before), public_day(pair[1])))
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
    return round(ratio * 2) / 2 if ratio > 1.4 else 1 / round(1 / ratio) if ratio < 0.6 else ratio
