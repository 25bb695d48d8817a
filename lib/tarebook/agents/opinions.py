"""What an analyst is asked about, and what it answers."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

# A keyless score within this of zero is called a hold.
HOLD_BAND = 0.2


class Evidence(NamedTuple):
    """`public` is the date on which it came out. Only a headline is someone else's words."""

    id: str
    text: str
    public: str
    headline: bool = False


class Reading(NamedTuple):
    """One input of a keyless analyst, and its vote from -1 to 1 if it has one."""

    text: str
    public: str
    vote: float | None = None
    headline: bool = False


@dataclass(frozen=True)
class Opinion:
    """`status` is "scored", "abstained" or "failed", and only the first has a score.

    `said` has each usable model reply by its node, and `raw` the text of an unusable one.
    """

    status: str
    score: float | None = None
    confidence: float | None = None
    action: str = ""
    reason: str = ""
    cost_usd: float = 0.0
    evidence: Sequence[Evidence] = ()
    said: Mapping[str, Any] = field(default_factory=dict)
    raw: str = ""

    def as_row(self) -> dict[str, Any]:
        row = dict(vars(self))
        detail = {key: value for key in ("evidence", "said", "raw") if (value := row.pop(key))}
        return {**row, "detail": json.dumps(detail)}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Opinion":
        detail = json.loads(row["detail"])
        detail["evidence"] = tuple(Evidence(*item) for item in detail.get("evidence", ()))
        columns = ("status", "score", "confidence", "action", "reason", "cost_usd")
        return cls(*(row[column] for column in columns), **detail)


@dataclass(frozen=True)
class Case:
    """One symbol at one close, with the five keyless views and their evidence."""

    symbol: str
    day: str
    views: Mapping[str, Opinion]

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return tuple(item for view in self.views.values() for item in view.evidence)


def abstain(reason: str) -> Opinion:
    return Opinion("abstained", reason=reason)


def scored(score: float, confidence: float, **rest: Any) -> Opinion:
    action = "buy" if score > HOLD_BAND else "sell" if score < -HOLD_BAND else "hold"
    return Opinion("scored", score, confidence, action, **rest)


def vote(letter: str, readings: Iterable[Reading], full: int, otherwise: str) -> Opinion:
    """The mean of the votes. Confidence is their number, as a share of a `full` set."""
    readings = list(readings)
    votes = [reading.vote for reading in readings if reading.vote is not None]
    if not votes:
        return abstain(otherwise)
    evidence = tuple(
        Evidence(f"{letter}{number}", reading.text, reading.public, reading.headline)
        for number, reading in enumerate(readings, 1)
    )
    return scored(fmean(votes), min(len(votes) / full, 1.0), evidence=evidence)
