"""The keyless fundamental analyst: ratios from the newest report, as it had been filed."""

from collections.abc import Iterator
from datetime import date
from math import tanh

from tarebook.agents.evidence.archive import Record
from tarebook.agents.evidence.filings import CONCEPTS
from tarebook.agents.known import Known, public_day
from tarebook.agents.opinions import Opinion, Reading, vote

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

Facts = dict[tuple[str, str, str, str], Record]


def fundamental(known: Known, symbol: str) -> Opinion:
    filed = known.records("fact", symbol, MAX_AGE_DAYS + 365)
    # A later filing replaces an earlier one's figure, from the day that it is filed.
    facts = {(fact.item, fact.start, fact.period, fact.unit): fact for fact in filed}
    why = f"no filed accounts of the last {MAX_AGE_DAYS} days are in the archive"
    return vote("F", _readings(known, facts) if facts else (), len(RATIOS) + 2, why)


def _readings(known: Known, facts: Facts) -> Iterator[Reading]:
    newest = {name: _newest(known, facts, name) for name in ("revenue", "assets")}
    if (pair := _with_year_before(facts, newest["revenue"])) and pair[1] > 0:
        growth = pair[0] / pair[1] - 1
        text = f"Revenue against a year before: {growth:+.1%}"
        yield _reading(known, pair[2], text, (growth - 0.05) / 0.2)
    earnings = _newest(known, facts, "earnings per share")
    if (pair := _with_year_before(facts, earnings)) and (pair[0] or pair[1]):
        # Against the larger of the two, as a percentage of a loss or of nothing has no meaning.
        change = (pair[0] - pair[1]) / max(abs(pair[0]), abs(pair[1]))
        text = f"Change in earnings per share over a year, against the larger: {change:+.1%}"
        yield _reading(known, pair[2], text, change / 0.5)
    for top, bottom, neutral, scale in RATIOS:
        if (base := newest[bottom]) is None or not base.value or base.value < 0:
            continue
        keys = ((concept, base.start, base.period, base.unit) for concept in CONCEPTS[top])
        if part := next((facts[key] for key in keys if key in facts), None):
            ratio = (part.value or 0) / base.value
            text = f"{top.capitalize()} as a share of {bottom}: {ratio:+.1%}"
            yield _reading(known, max(part, base), text, (ratio - neutral) / scale)


def _newest(known: Known, facts: Facts, figure: str) -> Record | None:
    """The longest span to the latest date: the year so far, for which cash flow is also given."""
    concepts = CONCEPTS[figure]
    recent = [
        fact
        for fact in facts.values()
        if fact.item in concepts and 0 <= known.days_since(fact.period) <= MAX_AGE_DAYS
    ]
    return max(recent, key=lambda f: (f.period, _span(f), -concepts.index(f.item)), default=None)


def _with_year_before(facts: Facts, now: Record | None) -> tuple[float, float, Record] | None:
    for fact in facts.values() if now else ():
        if (
            now
            and (fact.item, fact.unit) == (now.item, now.unit)
            and abs(_days(fact.period, now.period) - 365) <= SLACK_DAYS
            and abs(_span(fact) - _span(now)) <= SLACK_DAYS
        ):
            return now.value or 0, fact.value or 0, max(now, fact)
    return None


def _reading(known: Known, fact: Record, text: str, size: float) -> Reading:
    span = f"{round(_span(fact) / 30.4)} months to " if fact.start else ""
    when = f"{span}{known.days_since(fact.period)} days ago"
    return Reading(f"{text} ({when}).", public_day(fact), tanh(size))


def _span(fact: Record) -> int:
    return _days(fact.start or fact.period, fact.period)


def _days(first: str, last: str) -> int:
    return (date.fromisoformat(last) - date.fromisoformat(first)).days
