"""The facts of the weekly write-up. Its sentences are in notebooks/weekly.ipynb."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from tarebook import clock
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.study import earned
from tarebook.report.daily import page_name
from tarebook.report.week import WEEK_PATTERN, BookWeek, Week, read_week
from tarebook.shadow import store
from tarebook.shadow.status import read_status
from tarebook.verdict.verdict import BEATS
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import changes, read_frozen
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.modes import HALTED, mode_log

# The furthest that a week's return may be from the expected one, as the notebook states.
MAX_GAP = 0.005
MAX_NOTE_BYTES = 1_000_000


class SpecStanding(NamedTuple):
    """`study` is the newest of the spec as it stands, as `Study.to_dict` gives it."""

    name: str
    hypothesis: str
    state: str
    study: dict[str, Any] | None

    @property
    def supported(self) -> bool:
        return bool(self.study and self.study["verdict"] == BEATS and not self.study["simulated"])


@dataclass
class Weekly:
    """`faults` are the books that cannot be read, and `events` the week's studies and holdouts.

    `attention`, `mode` and `specs` are as they stand today, whichever week is reported.
    """

    week: Week
    books: list[BookWeek] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    attention: list[str] = field(default_factory=list)
    mode: list[str] = field(default_factory=list)
    new_trials: int = 0
    trials: int = 0
    events: list[str] = field(default_factory=list)
    specs: list[SpecStanding] = field(default_factory=list)
    unreadable_specs: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def incidents(self) -> int:
        return len(self.faults) + sum(len(x.incidents + x.replay.differences) for x in self.books)

    @property
    def passed(self) -> bool:
        near = (abs(book.returns.nav - book.returns.expected_nav) <= MAX_GAP for book in self.books)
        return all(near) and not self.incidents and not self.attention

    @property
    def answer(self) -> str:
        results = [
            "{} returned {:+z.2%}, against {:+z.2%} expected and {:+z.2%} for equal weight.".format(
                book.title, *book.returns
            )
            for book in self.books
            if book.has_closes
        ]
        word = ["Not entirely."] if not self.passed else ["Yes."] if results else []
        urgent = [f"Needing attention now: {len(self.attention)}."] if self.attention else []
        results = results or ["No book has a close in this week."]
        return " ".join(
            [f"{self.week}:", *word, *urgent, *results, f"Incidents: {self.incidents}."]
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "week": str(self.week),
            "answer": self.answer,
            "books": [book.to_dict() for book in self.books],
            "unreadable": self.faults,
            "attention": self.attention,
        }


def gather(workspace: Workspace | None, week: str = "", books: Iterable[str | Path] = ()) -> Weekly:
    """A week of every book in the workspace, and of any other `books`. It uses no network.

    >>> weekly.gather(require_workspace(), "2021-W23").answer
    """
    paths = _book_paths(workspace, books)
    facts = Weekly(choose_week(workspace, week, paths))
    for path in paths:
        try:
            facts.books.append(book := read_week(path, facts.week))
        except TarebookError as error:
            facts.faults.append(f"The book {path.stem} cannot be reported: {error}")
            continue
        if book.status.kind != store.REHEARSAL:
            facts.attention += [f"{book.title}: {line}" for line in book.status.attention]
        daily = page_name(book.status)
        if workspace and (workspace.reports / f"{daily}.html").exists():
            book.daily_page = daily
    if workspace:
        try:
            _add_mode(facts, workspace)
        except TarebookError as error:
            facts.attention.insert(0, str(error))
        _add_research(facts, workspace)
        facts.notes = read_notes(workspace.research, facts.week)
    return facts


def choose_week(workspace: Workspace | None, week: str, books: Iterable[str | Path]) -> Week:
    """The one named, or else yesterday's. If every book is a rehearsal, their last week."""
    if week:
        return Week.parse(week)
    statuses = []
    for path in _book_paths(workspace, books):
        with suppress(TarebookError):
            statuses.append(read_status(path))
    if statuses and all(status.kind == store.REHEARSAL for status in statuses):
        return Week.parse(max(status.runs.date.max() for status in statuses))
    return Week.of(clock.now().astimezone(clock.NEW_YORK).date() - timedelta(days=1))


def read_notes(research: Path, week: Week) -> dict[str, str]:
    """Each .md or .txt file under research/ that is named for the week or a day in it."""
    notes = {}
    for path in sorted(research.rglob("*")):
        weeks = [f"{year}-W{number:0>2}" for year, number in re.findall(WEEK_PATTERN, path.stem)]
        days = re.findall(r"\d{4}-\d\d-\d\d", path.stem)
        named = str(week) in weeks or any(day in week for day in days)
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


def _book_paths(workspace: Workspace | None, books: Iterable[str | Path]) -> list[Path]:
    own = store.list_books(workspace) if workspace else []
    return list(dict.fromkeys(Path(path).resolve() for path in (*own, *books)))


def _add_mode(facts: Weekly, workspace: Workspace) -> None:
    """Nothing, for someone who has never promoted a spec to a paper account."""
    if log := mode_log(workspace):
        this_week = (f"{x.at}: {x.mode}, {x.reason}" for x in log if x.at in facts.week)
        facts.mode = [*log[-1].lines, *this_week]
        if log[-1].mode == HALTED:
            facts.attention.insert(0, facts.mode.pop(0))


def _add_research(facts: Weekly, workspace: Workspace) -> None:
    """Of the specs, only those that have been studied or have a book."""
    ledger, week = Ledger.of(workspace), facts.week
    new, total, studies, openings = ledger.activity(week.first, week.last)
    untested = [one["recorded_at"][:10] for one in ledger.untested_series()]
    facts.new_trials = new + sum(day in week for day in untested)
    facts.trials = total + sum(day <= week.last for day in untested)
    for day, spec, result in studies:
        found = json.loads(result)["answer"] if result else f"{spec} did not finish."
        facts.events.append(f"{day}: {found}")
    facts.events += [f"{day}: a holdout was opened for {rule}." for day, rule in openings]
    used = {study["spec"] for study in ledger.studies()} | {x.status.name for x in facts.books}
    for path in (path for path in workspace.spec_paths if path.stem in used):
        try:
            plan = load_plan(path)
            frozen = read_frozen(plan.file)
        except TarebookError as error:
            facts.unreadable_specs.append(f"{path.stem} cannot be read: {error}")
            continue
        state, study = "not frozen", earned(ledger, plan)
        if frozen and changes(frozen.pins, plan):
            state = f"changed since it was frozen on {frozen.frozen_on}"
        elif frozen:
            state, study = f"frozen on {frozen.frozen_on}", study or frozen.study
        facts.specs.append(SpecStanding(path.stem, plan.file.spec.hypothesis, state, study))
