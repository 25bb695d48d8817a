"""The trial ledger: every variant tried, every opening of a holdout and every study."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlite_utils import Database

from tarebook.workspace.folders import Workspace
from tarebook.workspace.ledger import trial_store
from tarebook.workspace.ledger.record import Entry, Names, Scope, Trial, checksum, new_entry
from tarebook.workspace.trials import LEDGER_FILE


@dataclass(frozen=True)
class OtherTrials:
    """What else bears on a result. `missing` of the `count` have no returns at hand.

    `from_a_run` is whether a judged table holds returns that a recorded run made.
    """

    groups: Callable[[], Iterator[trial_store.Group]]
    count: int
    missing: int
    private: bool
    from_a_run: bool


class Activity(NamedTuple):
    """`total` is the trials by the last day. A study is (day, spec, JSON or None if unfinished)."""

    new: int
    total: int
    studies: list[tuple]
    openings: list[tuple]


class _Indexed(NamedTuple):
    """A trial as a search needs it. `block` and `place` say where its returns are, if anywhere."""

    scope: str
    checksum: str
    lineage: list[str]
    opened: bool
    block: Any
    place: Any


@dataclass(frozen=True)
class Ledger:
    """`record` is the folder that travels in git. A `private` ledger is an example's own."""

    path: Path
    record: Path
    private: bool = False

    @classmethod
    def of(cls, workspace: Workspace) -> "Ledger":
        return cls(workspace.home / LEDGER_FILE, workspace.record)

    def record_trials(self, scope: Scope, trials: Iterable[Trial]) -> None:
        with self._open() as db:
            trial_store.add_trials(db, scope, trials)

    def note(self, kind: str, identity: Any = None, /, **facts: Any) -> Entry:
        """Enter an event. A fact that is a `Names` is entered once, and given by its key."""
        names = {name: x.entry() for name, x in facts.items() if isinstance(x, Names)}
        entry = new_entry(kind, identity, **facts | {name: x["key"] for name, x in names.items()})
        with self._open() as db:
            trial_store.add(db, [*names.values(), entry])
        return entry

    def entries(self, kind: str, last: int | None = None) -> list[Entry]:
        """All of one kind, or the `last` few, oldest first."""
        sql = "SELECT body FROM entries WHERE kind = ? ORDER BY at DESC, rowid DESC LIMIT ?"
        return [json.loads(body) for (body,) in reversed(self._rows(sql, kind, last or -1))]

    def studies(self) -> list[Entry]:
        """Those that finished, oldest first. Each has its `spec`, `result` and time `at`."""
        return self.entries("study")

    def count(self) -> int:
        return sum(n for (n,) in self._rows("SELECT count(*) FROM entries WHERE kind = 'trial'"))

    def listing(self, last: int | None = None) -> list[dict[str, Any]]:
        """Every trial or the `last` few, oldest first, without their returns."""
        trials, scopes, names = self.entries("trial", last), self._scopes(), self.names()
        return [
            {"id": number, "recorded_at": trial["at"]}
            | {key: trial[key] for key in ("rule", "code", "params", "settings")}
            | {key: scope[key] for key in ("first_day", "last_day", "source", "fingerprint")}
            | {"symbols": names[scope["names"]].symbols, "opened": trial["opened"]}
            | trial["measures"]
            for number, trial in enumerate(trials, self.count() - len(trials) + 1)
            for scope in [scopes[trial["scope"]]]
        ]

    def others(self, scope: Scope, judged: list[Trial]) -> OtherTrials:
        """Record what is `judged`, if it is new, and find the trials that share a symbol or rule.

        Returns that are a recorded run's take on that run's symbols and rule.
        """
        scopes, names, trials = self._scopes(), self.names(), self._indexed()
        sums = [checksum(scope.days, trial.returns) for trial in judged]
        benchmark, wanted = checksum(scope.days, scope.benchmark), set(sums)
        same = [(x, names[scopes[x.scope]["names"]]) for x in trials if x.checksum in wanted]
        if same and not scope.names.symbols:
            scope = scope._replace(names=same[0][1])
        same = [(x, theirs) for x, theirs in same if theirs.simulated == scope.names.simulated]

        def is_judged(trial: _Indexed) -> bool:
            return trial.checksum in wanted and scopes[trial.scope]["benchmark"] == benchmark

        known = {trial.checksum for trial, _ in same if is_judged(trial)}
        if new := [trial for trial, own in zip(judged, sums, strict=True) if own not in known]:
            self.record_trials(scope, new)

        lineage = {x for trial, _ in same for x in trial.lineage} | {*judged[0].facts["lineage"]}
        alike = {key for key, x in names.items() if x.simulated == scope.names.simulated}
        near = self._sharing(scope.names)
        # A table from another tool could be of any symbols.
        near |= {key for key in alike if not (names[key].symbols and scope.names.symbols)}
        related = [
            trial
            for trial in trials
            if (key := scopes[trial.scope]["names"]) in alike
            and (key in near or lineage.intersection(trial.lineage))
            and not is_judged(trial)
        ]
        count = len(related) + len(self.untested_series(near))
        places = [(x.scope, x.block, x.place) for x in related if x.block is not None]
        groups = partial(trial_store.read_returns, self.path, places)
        from_a_run = any({*trial.lineage} != {*judged[0].facts["lineage"]} for trial, _ in same)
        return OtherTrials(groups, count, count - len(places), self.private, from_a_run)

    def record_series(
        self, name: str, symbols: Iterable[str], simulated: bool, first: str, last: str
    ) -> None:
        """Note that a prompt and model were tried on these days."""
        facts = {"name": name, "names": Names(list(symbols), simulated)}
        self.note("series", (facts, first, last), **facts, first_day=first, last_day=last)

    def untested_series(self, near: Collection[str] | None = None) -> list[dict[str, str]]:
        """The prompts and models that no backtest stands for: all, or those on the names `near`."""
        by_name = defaultdict(list)
        for entry in self.entries("series"):
            if near is None or entry["names"] in near:
                by_name[entry["name"]].append(entry)
        scopes = self._scopes() if by_name else {}
        # The opening quote and the prompts' hash, which ends a name, make the match exact.
        sql = "SELECT json_extract(body, '$.scope') FROM entries WHERE kind = 'trial' AND "
        sql += "instr(json_extract(body, '$.params'), '\"' || ?)"
        return [
            {
                "series": name,
                "recorded_at": entries[0]["at"],
                "first_day": min(entry["first_day"] for entry in entries),
                "last_day": max(entry["last_day"] for entry in entries),
            }
            for name, entries in by_name.items()
            if not any(near is None or scopes[x]["names"] in near for (x,) in self._rows(sql, name))
        ]

    def openings(self, names: Names, spec: str | None = None) -> list[Entry]:
        """The holdouts opened for any of these symbols, or by a study of `spec`, oldest first."""
        known, marks = self.names(), names.marks
        return [
            entry | {"names": theirs}
            for entry in self.entries("opening")
            if (theirs := known[entry["names"]]).simulated == names.simulated
            and (marks & theirs.marks or (spec and entry["spec"] == spec))
        ]

    def trials_that_saw(self, names: Names, day: str) -> int:
        """How many on these symbols ran on days from `day` on, without opening a holdout."""
        near, scopes = self._sharing(names), self._scopes().items()
        late = {key for key, scope in scopes if scope["names"] in near and scope["last_day"] >= day}
        return sum(trial.scope in late and not trial.opened for trial in self._indexed())

    def activity(self, first: str, last: str) -> Activity:
        """What was entered on the days from `first` to `last`."""

        def during(kind: str) -> list[Entry]:
            return [entry for entry in self.entries(kind) if first <= entry["at"][:10] <= last]

        days = [at[:10] for (at,) in self._rows("SELECT at FROM entries WHERE kind = 'trial'")]
        results = {study["promised"]: json.dumps(study["result"]) for study in self.studies()}
        return Activity(
            sum(first <= day <= last for day in days),
            sum(day <= last for day in days),
            [(x["at"][:10], x["spec"], results.get(x["key"])) for x in during("promise")],
            [(x["at"][:10], x["rule"]) for x in during("opening")],
        )

    def _sharing(self, names: Names) -> set[str]:
        """The keys of the sets of names that share a symbol. Simulated ones are kept apart."""
        marks = names.marks
        return {
            key
            for key, theirs in self.names().items()
            if theirs.simulated == names.simulated and marks & theirs.marks
        }

    def names(self) -> dict[str, Names]:
        return {x["key"]: Names(*map(x.__getitem__, Names._fields)) for x in self.entries("names")}

    def _scopes(self) -> dict[str, Entry]:
        return {entry["key"]: entry for entry in self.entries("scope")}

    def _indexed(self) -> list[_Indexed]:
        facts = "json_extract(body, '$.scope', '$.checksum', '$.lineage', '$.opened')"
        rows = self._rows(f"SELECT {facts}, block, place FROM entries WHERE kind = 'trial'")
        return [_Indexed._make([*json.loads(facts), *where]) for facts, *where in rows]

    def _open(self) -> AbstractContextManager[Database]:
        return trial_store.synchronised(self.path, self.record)

    def _rows(self, sql: str, *values: Any) -> list[tuple]:
        if not (self.path.exists() or self.record.exists()):
            return []
        with self._open() as db:
            return db.execute(sql, values).fetchall()
