"""What an analyst answers, how that is stored, and the table in which users get it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from tarebook.calendar import DateLike, as_day
from tarebook.data.scores import read_opinions, stored_series, training_cutoff
from tarebook.workspace.folders import Workspace, require_workspace

SCORED, ABSTAINED, FAILED, WAITING = "scored", "abstained", "failed", "waiting"
COLUMNS = ("status", "score", "confidence", "action", "reason", "cost_usd")
# A keyless score within this of zero is called a hold.
HOLD_BAND = 0.2


class Evidence(NamedTuple):
    """`public` is the date on which it came out. Only a headline is someone else's words."""

    id: str
    text: str
    public: str
    headline: bool = False


class Observation(NamedTuple):
    """One input of a keyless analyst, and its vote from -1 to 1 if it has one."""

    text: str
    public: str
    vote: float | None = None
    headline: bool = False
    files: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Opinion:
    """Only a SCORED one has a score. A WAITING one lacks evidence or a reply that may yet come.

    `said` has each usable model reply by its prompt's name, and `raw` the text of an unusable one.
    `files` are the user's own that it rests on, whose dates and figures cannot be checked.
    """

    status: str
    score: float | None = None
    confidence: float | None = None
    action: str = ""
    reason: str = ""
    cost_usd: float = 0.0
    evidence: tuple[Evidence, ...] = ()
    said: Mapping[str, Any] = field(default_factory=dict)
    raw: str = ""
    files: frozenset[str] = frozenset()

    def as_row(self) -> dict[str, Any]:
        row = vars(self) | {"files": "\n".join(sorted(self.files))}
        detail = {key: value for key in ("evidence", "said", "raw") if (value := row.pop(key))}
        return {**row, "detail": json.dumps(detail) if detail else "{}"}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Opinion":
        detail = json.loads(row.get("detail", "{}"))
        detail["evidence"] = tuple(Evidence(*item) for item in detail.get("evidence", ()))
        detail["files"] = frozenset(row.get("files", "").splitlines())
        return cls(*(row[column] for column in COLUMNS), **detail)


def abstain(reason: str) -> Opinion:
    return Opinion(ABSTAINED, reason=reason)


def scored(score: float, confidence: float, **rest: Any) -> Opinion:
    action = "buy" if score > HOLD_BAND else "sell" if score < -HOLD_BAND else "hold"
    return Opinion(SCORED, score, confidence, action, **rest)


def vote(letter: str, readings: Iterable[Observation], full: int, otherwise: str) -> Opinion:
    """The mean of the votes. Confidence is their number, as a share of a `full` set."""
    readings = list(readings)
    votes = [reading.vote for reading in readings if reading.vote is not None]
    if not votes:
        return abstain(otherwise)
    evidence = tuple(
        Evidence(f"{letter}{number}", reading.text, reading.public, reading.headline)
        for number, reading in enumerate(readings, 1)
    )
    files = files_of(readings)
    return scored(fmean(votes), min(len(votes) / full, 1.0), evidence=evidence, files=files)


def files_of(parts: Iterable[Observation | Opinion]) -> frozenset[str]:
    return frozenset(name for part in parts for name in part.files)


def as_table(workspace: Workspace, rows: pd.DataFrame) -> pd.DataFrame:
    """Stored rows by date and symbol, with whether each score's model may remember its date."""
    cutoffs = {name: training_cutoff(workspace, x) for name, x in stored_series(workspace).items()}
    remembered = rows["day"] <= rows["series"].map(cutoffs).astype(str)
    table = rows.astype({"score": float, "confidence": float}).rename(columns={"day": "date"})
    table["date"] = pd.to_datetime(table["date"])
    table["contaminated"] = remembered & (rows["status"] == SCORED)
    return table.sort_values(["date", "symbol"], kind="stable", ignore_index=True)


def opinions(
    symbols: str | Sequence[str], on: DateLike | None = None, *, workspace: Workspace | None = None
) -> pd.DataFrame:
    """What is stored on some symbols at their newest date, or their newest by `on`.

    The columns are those of `tb.analyze`, and `evidence` and `said`. It asks no model.

        tb.opinions("AAPL").set_index("series").score
    """
    workspace = workspace or require_workspace()
    symbols = [symbols] if isinstance(symbols, str) else symbols
    last = read_opinions(workspace, symbols, last=str(as_day(on)) if on else "9999")["day"].max()
    rows = read_opinions(workspace, symbols, str(last), str(last), details=True)
    found = [Opinion.from_row(row) for row in rows.to_dict("records")]
    rows["evidence"], rows["said"] = [x.evidence for x in found], [x.said for x in found]
    return as_table(workspace, rows.drop(columns=["detail", "files"]))
