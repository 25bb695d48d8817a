"""The two keyless analysts that read SEC filings: fundamental and smart money."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby
from math import isfinite, log10, tanh
from operator import attrgetter
from statistics import fmean

import numpy as np

from tarebook.agents.evidence.archive import AsOf, Record
from tarebook.agents.evidence.filings import CONCEPTS, NEW_HOLDINGS, OFF_MARKET, sec_ticker
from tarebook.agents.evidence.gather import HOLDING_WINDOW_DAYS, TRADE_WINDOW_DAYS
from tarebook.agents.opinions import Observation, Opinion, vote
from tarebook.market.actions import size, split_ratio

# An annual filer's figures can be 16 months old on the day before its next report.
MAX_AGE_DAYS = 550
# Fiscal years of 52 and 53 weeks end this near the same date.
SLACK_DAYS = 14
# Numerator, denominator, the neutral ratio and the change that counts.
RATIOS = (
    ("income", "revenue", 0.05, 0.15),
    ("cash flow", "revenue", 0.10, 0.15),
    ("equity", "assets", 0.30, 0.30),
)
# Insiders sell for many reasons and buy for one.
SALE_WEIGHT = 0.25
# A gap this wide between a filing's price change and the market's is a split.
SPLIT_RATIO = 1.2
QUARTER_DAYS = 92

Facts = dict[tuple[str, str, str, str], Record]


def fundamental(as_of: AsOf, symbol: str) -> Opinion:
    """Ratios from the newest report, as it had been filed."""
    filed = as_of.records("fact", symbol, MAX_AGE_DAYS + 365)
    # A later filing replaces an earlier one's figure, from the day that it is filed.
    facts = {(fact.item, fact.start, fact.period, fact.unit): fact for fact in filed}
    why = f"no filed accounts of the last {MAX_AGE_DAYS} days are in the archive"
    return vote("F", _ratios(as_of, facts) if facts else (), len(RATIOS) + 2, why)


def _ratios(as_of: AsOf, facts: Facts) -> Iterator[Observation]:
    newest = {name: _newest(as_of, facts, name) for name in ("revenue", "assets")}
    now, before, filed = _with_year_before(facts, newest["revenue"])
    if filed and before > 0:
        growth = now / before - 1
        text = f"Revenue against a year before: {growth:+.1%}"
        yield _reading(as_of, filed, text, (growth - 0.05) / 0.2)
    now, before, filed = _with_year_before(facts, _newest(as_of, facts, "earnings per share"))
    if filed and (now or before):
        # Against the larger of the two, as a percentage of a loss or of nothing has no meaning.
        change = (now - before) / max(abs(now), abs(before))
        text = f"Change in earnings per share over a year, against the larger: {change:+.1%}"
        yield _reading(as_of, filed, text, change / 0.5)
    for top, bottom, neutral, scale in RATIOS:
        if (base := newest[bottom]) is None or not base.value or base.value < 0:
            continue
        keys = ((concept, base.start, base.period, base.unit) for concept in CONCEPTS[top])
        if part := next((facts[key] for key in keys if key in facts), None):
            ratio = (part.value or 0) / base.value
            text = f"{top.capitalize()} as a share of {bottom}: {ratio:+.1%}"
            yield _reading(as_of, max(part, base), text, (ratio - neutral) / scale)


def _newest(as_of: AsOf, facts: Facts, figure: str) -> Record | None:
    """The longest span to the latest date: the year so far, for which cash flow is also given."""
    concepts = CONCEPTS[figure]
    recent = [
        fact
        for fact in facts.values()
        if fact.item in concepts and 0 <= as_of.days_since(fact.period) <= MAX_AGE_DAYS
    ]
    return max(recent, key=lambda f: (f.period, _span(f), -concepts.index(f.item)), default=None)


def _with_year_before(facts: Facts, now: Record | None) -> tuple[float, float, Record | None]:
    """A figure, the same one a year before, and whichever was filed last, if there are both."""
    for fact in facts.values():
        if (
            now
            and (fact.item, fact.unit) == (now.item, now.unit)
            and abs(_days(fact.period, now.period) - 365) <= SLACK_DAYS
            and abs(_span(fact) - _span(now)) <= SLACK_DAYS
        ):
            return now.value or 0, fact.value or 0, max(now, fact)
    return 0, 0, None


def _reading(as_of: AsOf, fact: Record, text: str, strength: float) -> Observation:
    span = f"{round(_span(fact) / 30.4)} months to " if fact.start else ""
    when = f"{span}{as_of.days_since(fact.period)} days ago"
    return Observation(f"{text} ({when}).", fact.public_day, tanh(strength))


def _span(fact: Record) -> int:
    return _days(fact.start or fact.period, fact.period)


def _days(first: str, last: str) -> int:
    return (date.fromisoformat(last) - date.fromisoformat(first)).days


def smart_money(as_of: AsOf, symbol: str) -> Opinion:
    """Insiders' trades, and changes in the followed managers' holdings."""
    why = f"no open-market insider trade in {TRADE_WINDOW_DAYS} days, and no 13F to compare"
    return vote("I", [*_insiders(as_of, symbol), *_managers(as_of, symbol)], 2, why)


def _insiders(as_of: AsOf, symbol: str) -> Iterator[Observation]:
    """Counts people, so that one founder's sale does not outvote a board's purchases."""
    trades = _as_amended(as_of, as_of.records("trade", symbol, TRADE_WINDOW_DAYS))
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
        yield Observation(text, max(trades).public_day, tanh(lead / 2))


def _as_amended(as_of: AsOf, lines: list[Record]) -> list[Record]:
    """A Form 4/A may repeat, correct or add a line, and does not say which.

    So each of its lines replaces the owner's most alike earlier one, if any is nearly the same.
    """
    standing = [line for line in lines if not line.start]
    opens = str(as_of.day - timedelta(TRADE_WINDOW_DAYS))
    # An amendment does not make an old trade new.
    amended = sorted((line for line in lines if line.start > opens), key=_filing)
    for _, filed in groupby(amended, _filing):
        new = list(filed)
        for line in new:
            own = (old for old in standing if old.item == line.item)
            closest = min(own, key=lambda old: len(_terms(line) - _terms(old)), default=None)
            if closest and len(_terms(line) - _terms(closest)) <= 1:
                standing.remove(closest)
        standing += new
    return [line for line in standing if line.unit != OFF_MARKET]


def _filing(line: Record) -> tuple[str, str]:
    return line.public_at, line.source.partition(":")[0]


def _terms(line: Record) -> set[tuple[int, object]]:
    """A line's date, kind, size and price, numbered so that only like can equal like."""
    shares = line.value or 0
    return set(enumerate((line.period, line.unit or shares > 0, abs(shares), line.price)))


def _quarters(as_of: AsOf) -> Iterator[tuple[list[Record], list[Record]]]:
    """Each manager's last two quarters, if adjacent: a report, and then what was added to it."""
    managers: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    reports = as_of.records("report", "", HOLDING_WINDOW_DAYS)
    for report in sorted(reports, key=attrgetter("public_at", "unit", "source")):
        quarters = managers[report.item]
        if report.unit != NEW_HOLDINGS:
            quarters[report.period] = [report]
        elif report.period in quarters:
            quarters[report.period].append(report)
    for quarters in managers.values():
        *earlier, last = sorted(quarters) or [""]
        # Old quarters can be restated years later, which is no news of a trade.
        recent = earlier and as_of.days_since(last) <= HOLDING_WINDOW_DAYS
        if recent and _days(earlier[-1], last) <= QUARTER_DAYS:
            yield quarters[earlier[-1]], quarters[last]


def _managers(as_of: AsOf, symbol: str) -> Iterator[Observation]:
    """Each followed manager's change between its last two reports, from -1 (left) to 1 (new)."""
    positions = {record.source: record for record in as_of.records("holding", sec_ticker(symbol))}
    changes = []
    for pair in _quarters(as_of) if positions else ():
        old, new = ([positions[x.source] for x in part if x.source in positions] for part in pair)
        before, after = (sum(record.value or 0 for record in held) for held in (old, new))
        if old and new:
            before *= _split(as_of, symbol, old[0], new[0])
        if (old or new) and isfinite(before):
            public = max(reports[-1].public_day for reports in pair)
            changes.append(((after - before) / max(after, before), public))
    if changes:
        sizes = [change for change, _ in changes]
        text = (
            f"Of {len(sizes)} followed managers with a position, {sum(s > 0 for s in sizes)} added "
            f"and {sum(s < 0 for s in sizes)} cut last quarter; mean change {fmean(sizes):+.0%}."
        )
        yield Observation(text, max(day for _, day in changes), fmean(sizes))


def _split(as_of: AsOf, symbol: str, before: Record, after: Record) -> float:
    """What a share became between two reports, so that a split is not read as buying."""
    ratio = as_of.growth(symbol, before.period, after.period)
    if not (before.price and after.price and isfinite(ratio)):
        return np.nan
    ratio *= before.price / after.price
    # Values were once reported in thousands of dollars, and some managers still do so.
    ratio /= 1000 ** round(log10(ratio) / 3)
    # Dividends blur the ratio, so a round one near it is taken.
    return 1.0 if size(ratio) < SPLIT_RATIO else split_ratio(ratio, within=1.1) or ratio
