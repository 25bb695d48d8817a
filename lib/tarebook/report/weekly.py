"""The facts of the weekly write-up. Its sentences are in notebooks/weekly.ipynb."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.study import earned
from tarebook.report.daily import page_name
from tarebook.shadow import store
from tarebook.shadow.replay import replay
from tarebook.shadow.status import Status, read_status
from tarebook.verdict.verdict import BEATS
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import changes, read_frozen
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.modes import HALTED, mode_log

# The furthest that a week's return may be from the expected one, as the notebook states.
MAX_GAP = 0.005
MAX_NOTE_BYTES = 1_000_000
NAVS = ["nav", "expected_nav", "equal_weight_nav"]
OTHER = "interest and corrections"
YEARS = range(1800, 2260)
WEEK_PATTERN = r"(\d{4})[-_ ]?[Ww](\d\d?)(?!\d)"


@dataclass(frozen=True)
class Week:
    """An ISO week such as 2021-W23, with its Monday and its Sunday."""

    name: str
    first: str
    last: str

    @classmethod
    def parse(cls, text: str) -> "Week":
        with suppress(ValueError):
            if named := re.fullmatch(WEEK_PATTERN, text.strip()):
                day = date.fromisocalendar(int(named[1]), int(named[2]), 1)
            else:
                day = date.fromisoformat(text.strip())
            if day.year in YEARS:
                monday = day - timedelta(days=day.weekday())
                return cls(f"{monday:%G-W%V}", str(monday), str(monday + timedelta(days=6)))
        raise TarebookError(
            f"{text!r} is no week. Give an ISO week such as 2021-W23, or a day in it such as "
            "2021-06-11."
        )

    def __contains__(self, time: str) -> bool:
        return self.first <= time[:10] <= self.last


class BookWeek:
    """What one book did in a week, from its file alone.

    `before` and `after` are rows of its closes, and the same row if the week has none. `sleeves`
    is each one's gain in dollars, and adds up to the change in NAV. `holdings` are as of `after`.
    """

    def __init__(self, path: Path, week: Week) -> None:
        self.status = status = read_status(path)
        self.title = f"{status.name} ({status.kind}{', SIMULATED data' * status.simulated})"
        self.daily_page = page_name(status)
        closes, fills = status.closes, status.fills
        seeded = pd.Series(0.0, closes.columns, name="the seed")
        seeded[NAVS] = status.seed
        self.before, self.after = before, after = [
            rows.iloc[-1] if len(rows) else seeded
            for rows in (closes[closes.index < week.first], closes[: week.last])
        ]
        self.has_closes = before.name != after.name
        self.returns = after[NAVS] / before[NAVS] - 1
        self.sleeves: dict[str, float] = {}
        held = pd.Series(dtype=float)
        if self.has_closes:
            last, (values, gains) = f"{after.name:%Y-%m-%d}", _values_and_gains(status)
            held = values.loc[last].round(2).loc[lambda dollars: dollars != 0]
            held = held.sort_values(ascending=False, kind="stable")
            held["cash"] = after.nav - held.sum()
            gains = _by_sleeve(status, values, gains)[week.first : last].sum()
            self.sleeves = gains.to_dict()
            if round(rest := after.nav - before.nav - gains.sum(), 2):
                self.sleeves[OTHER] = rest
        self.holdings = pd.DataFrame({"weight": held / after.nav, "value": held})
        fills = fills[fills.date.between(week.first, week.last)]
        self.fills = fills.sort_values(["date", "symbol"], ignore_index=True)
        self.incidents = [f"{day}: {text}" for day, text in status.incidents.values if day in week]
        self.replay = replay(path, week.first, week.last)


class SpecStanding(NamedTuple):
    """`study` is the newest of the spec as it stands, as `Study.to_dict` gives it."""

    name: str
    hypothesis: str
    frozen_on: date | None
    changed: bool  # since it was frozen
    study: dict[str, Any] | None

    @property
    def supported(self) -> bool:
        return bool(self.study and self.study["verdict"] == BEATS and not self.study["simulated"])


class Weekly:
    """`attention`, `mode` and `specs` are as they stand today, whichever week is reported.

    `faults` has the name and error of each book that cannot be read, and `spec_faults` of each
    spec. `studies` has each one's day, spec and answer, and `openings` each holdout's day and rule.
    """

    def __init__(self, workspace: Workspace, week: Week, paths: Iterable[Path]) -> None:
        self.week, self.notes = week, read_notes(workspace.research, week)
        self.mode, self.attention = _mode(workspace, week)
        self.books: list[BookWeek] = []
        self.faults: list[tuple[str, str]] = []
        for path in paths:
            try:
                self.books.append(book := BookWeek(path, week))
                if book.status.kind != store.REHEARSAL:
                    self.attention += [f"{book.title}: {line}" for line in book.status.attention]
            except TarebookError as error:
                self.faults.append((path.stem, str(error)))
        ledger = Ledger.of(workspace)
        new, total, studies, self.openings = ledger.activity(week.first, week.last)
        self.studies = [(day, spec, x and json.loads(x)["answer"]) for day, spec, x in studies]
        untested = [one["recorded_at"][:10] for one in ledger.untested_series()]
        self.new_trials = new + sum(day in week for day in untested)
        self.trials = total + sum(day <= week.last for day in untested)
        self.specs: list[SpecStanding] = []
        self.spec_faults: list[tuple[str, str]] = []
        used = {study["spec"] for study in ledger.studies()} | {x.status.name for x in self.books}
        for path in (path for path in workspace.spec_paths if path.stem in used):
            try:
                self.specs.append(_standing(path, ledger))
            except TarebookError as error:
                self.spec_faults.append((path.stem, str(error)))

    @property
    def incidents(self) -> int:
        return len(self.faults) + sum(len(x.incidents + x.replay.differences) for x in self.books)

    @property
    def passed(self) -> bool:
        near = (abs(book.returns.nav - book.returns.expected_nav) <= MAX_GAP for book in self.books)
        return all(near) and not self.incidents and not self.attention

    @property
    def answer(self) -> str:
        wording = "{} returned {:+z.2%}, against {:+z.2%} expected and {:+z.2%} for equal weight."
        results = [wording.format(x.title, *x.returns) for x in self.books if x.has_closes]
        word = ["Not entirely."] if not self.passed else ["Yes."] if results else []
        urgent = [f"Needing attention now: {len(self.attention)}."] if self.attention else []
        parts = [*word, *urgent, *(results or ["No book has a close in this week."])]
        return f"{self.week.name}: {' '.join(parts)} Incidents: {self.incidents}."


def gather(workspace: Workspace, week: str = "", books: Iterable[str | Path] = ()) -> Weekly:
    """A week of every book in the workspace, and of any other `books`. It uses no network.

    >>> weekly.gather(require_workspace(), "2021-W23").answer
    """
    paths = _book_paths(workspace, books)
    return Weekly(workspace, choose_week(workspace, week, paths), paths)


def choose_week(workspace: Workspace, week: str, books: Iterable[str | Path]) -> Week:
    """The one named, or else yesterday's. If every book is a rehearsal, their last week."""
    if week:
        return Week.parse(week)
    statuses = []
    for path in _book_paths(workspace, books):
        with suppress(TarebookError):
            statuses.append(read_status(path))
    if statuses and all(status.kind == store.REHEARSAL for status in statuses):
        return Week.parse(max(status.runs.date.max() for status in statuses))
    return Week.parse(str(clock.now().astimezone(clock.NEW_YORK).date() - timedelta(days=1)))


def read_notes(research: Path, week: Week) -> dict[str, str]:
    """Each .md or .txt file under research/ that is named for the week or a day in it."""
    notes = {}
    for path in sorted(research.rglob("*")):
        weeks = [f"{year}-W{number:0>2}" for year, number in re.findall(WEEK_PATTERN, path.stem)]
        days = re.findall(r"\d{4}-\d\d-\d\d", path.stem)
        named = week.name in weeks or any(day in week for day in days)
        name = path.relative_to(research.parent).as_posix()
        # Jupyter and editors keep their copies in hidden files and folders.
        if named and path.suffix.lower() in (".md", ".txt") and "/." not in name:
            if path.stat().st_size > MAX_NOTE_BYTES:
                raise TarebookError(f"{path} is over a note's limit of {MAX_NOTE_BYTES:,} bytes.")
            try:
                notes[name] = path.read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise TarebookError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return notes


def _book_paths(workspace: Workspace, books: Iterable[str | Path]) -> list[Path]:
    return list(dict.fromkeys(Path(x).resolve() for x in (*store.list_books(workspace), *books)))


def _mode(workspace: Workspace, week: Week) -> tuple[list[str], list[str]]:
    """Lines on the paper account's mode, if there is one: the ordinary ones, then the urgent."""
    try:
        log = mode_log(workspace)
    except TarebookError as error:
        return [], [str(error)]
    if not log:
        return [], []
    lines = [*log[-1].lines, *(f"{x.at}: {x.mode}, {x.reason}" for x in log if x.at in week)]
    return (lines[1:], lines[:1]) if log[-1].mode == HALTED else (lines, [])


def _standing(path: Path, ledger: Ledger) -> SpecStanding:
    plan = load_plan(path)
    frozen, study = read_frozen(plan.file), earned(ledger, plan)
    changed = bool(frozen and changes(frozen.pins, plan))
    if frozen and not changed:
        study = study or frozen.study
    frozen_on = frozen.frozen_on if frozen else None
    return SpecStanding(path.stem, plan.file.spec.hypothesis, frozen_on, changed, study)


def _values_and_gains(status: Status) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By day and symbol: the dollars held at the close, and those gained after costs."""
    prices = status.prices

    def daily(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
        totals = values.astype(float).groupby([rows.date, rows.symbol]).sum()
        return totals.unstack(fill_value=0.0).reindex_like(prices).fillna(0.0)

    fills, actions = status.fills, status.actions
    value = (daily(fills, fills.quantity) + daily(actions, actions.shares)).cumsum() * prices
    paid = daily(fills, fills.quantity * fills.price + fills.cost) - daily(actions, actions.cash)
    value = value.fillna(0.0)
    return value, value - value.shift(fill_value=0.0) - paid


def _by_sleeve(status: Status, value: pd.DataFrame, gain: pd.DataFrame) -> pd.DataFrame:
    """Each symbol's gain, split between the sleeves as their last targets for it were."""
    names = [f"{number}. {name}" for number, (name, _) in enumerate(status.sleeves, 1)]
    if len(names) == 1:
        return gain.sum(axis=1).to_frame(names[0])
    targets = [
        x * share for x, (_, share) in zip(status.sleeve_targets, status.sleeves, strict=True)
    ]
    targets = [table.reindex(columns=value.columns).fillna(0.0) for table in targets]
    gains, total = {}, pd.DataFrame(sum(targets)).replace(0, np.nan)
    for name, table in zip(names, targets, strict=True):
        # A day's move belongs to those who held overnight, and a new name's cost to its buyers.
        part = (table / total).reindex_like(value).astype(float).ffill()
        part = part.shift().where(value.shift(fill_value=0.0) != 0, part)
        gains[name] = (gain * part).sum(axis=1)
    return pd.DataFrame(gains)
