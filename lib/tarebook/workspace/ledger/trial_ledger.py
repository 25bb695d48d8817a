"""The trial ledger: every variant tried, every opening of a holdout and every study."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tarebook.workspace.folders import Workspace
from tarebook.workspace.ledger import trial_store
from tarebook.workspace.ledger.record import Entry, Names, Scope, Trial, checksum, new_entry
from tarebook.workspace.trials import LEDGER_FILE


@dataclass(frozen=True)
class OtherTrials:
    """What else bears on a result. `groups` gives the returns of all `count` but the `missing`.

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

    scope: Entry
    checksum: str
    lineage: list[str]
    opened: bool
    at: str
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
        with trial_store.synchronised(self.path, self.record) as db:
            trial_store.add_trials(db, scope, trials)

    def note(self, kind: str, identity: Any = None, /, **facts: Any) -> Entry:
        """Enter an event. A fact that is a `Names` is entered once, and given by its key."""
        names = {name: x.entry() for name, x in facts.items() if isinstance(x, Names)}
        entry = new_entry(kind, identity, **facts | {name: x["key"] for name, x in names.items()})
        with trial_store.synchronised(self.path, self.record) as db:
            trial_store.add(db, [*names.values(), entry])
        return entry

    def entries(self, kind: str, last: int | None = None) -> list[Entry]:
        """All of one kind, or the `last` few, oldest first."""
        sql = "SELECT body FROM entries WHERE kind = ? ORDER BY at DESC, rowid DESC LIMIT ?"
        return [json.loads(body) for (body,) in reversed(self._rows(sql, kind, last or -1))]

    def studies(self) -> list[Entry]:
        """Those that finished, oldest first. Each has its `spec`, `result` and time `at`."""
        return self.entries("study")

    def names(self) -> dict[str, Names]:
        """Each set of symbols, by its key."""
        entries = self.entries("names")
        return {x["key"]: Names(x["symbols"], x["simulated"], x["prints"]) for x in entries}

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

        Returns that are a recorded run's, its twin's, take on that run's symbols and rule.
        """
        trials, names = self._indexed(), self.names()
        checksums = [checksum(scope.days, trial.returns) for trial in judged]
        wanted, benchmark = set(checksums), checksum(scope.days, scope.benchmark)
        twins = [trial for trial in trials if trial.checksum in wanted]
        if twins and not scope.names.symbols:
            scope = scope._replace(names=names[twins[0].scope["names"]])
        # Simulated data is kept apart from real.
        alike = {key: x for key, x in names.items() if x.simulated == scope.names.simulated}
        twins = [twin for twin in twins if twin.scope["names"] in alike]
        known = {twin.checksum for twin in twins if twin.scope["benchmark"] == benchmark}
        if new := [trial for trial, own in zip(judged, checksums, strict=True) if own not in known]:
            self.record_trials(scope, new)

        rule = set(judged[0].facts["lineage"])
        lineage = rule.union(*(twin.lineage for twin in twins))
        # A table from another tool has no symbols, and could be of any.
        near = {
            key
            for key, theirs in alike.items()
            if not (theirs.symbols and scope.names.symbols) or theirs.overlaps(scope.names)
        }
        related = [
            trial
            for trial in trials
            if trial.scope["names"] in (alike if lineage.intersection(trial.lineage) else near)
            and not (trial.checksum in wanted and trial.scope["benchmark"] == benchmark)
        ]
        count = len(related) + len(self.untested_series(near))
        places = [(x.scope["key"], x.block, x.place) for x in related if x.block is not None]
        groups = partial(trial_store.read_returns, self.path, places)
        from_a_run = any(set(twin.lineage) != rule for twin in twins)
        return OtherTrials(groups, count, count - len(places), self.private, from_a_run)

    def record_series(
        self, name: str, symbols: Iterable[str], simulated: bool, first: str, last: str
    ) -> None:
        """Note that a prompt and model were tried on these days."""
        facts = {"name": name, "names": Names(list(symbols), simulated)}
        self.note("series", (facts, first, last), **facts, first_day=first, last_day=last)

    def untested_series(self, near: Collection[str] | None = None) -> list[dict[str, str]]:
        """The prompts and models that no backtest stands for: all, or those on the names `near`."""
        by_name: dict[str, list[Entry]] = {}
        for entry in self.entries("series"):
            if near is None or entry["names"] in near:
                by_name.setdefault(entry["name"], []).append(entry)
        scopes = self._scopes() if by_name else {}
        # A backtest has the series among its parameters. A name ends in its prompts' hash, so
        # with the opening quote the match is exact.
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
        known = self.names()
        looks = [entry | {"names": known[entry["names"]]} for entry in self.entries("opening")]
        return [
            look
            for look in looks
            if names.overlaps(look["names"])
            or (spec and look["spec"] == spec and look["names"].simulated == names.simulated)
        ]

    def trials_that_saw(self, names: Names, day: str, by: str | None = None) -> int:
        """How many on these symbols ran on days from `day` on, unopened, and `by` that time."""
        near = {key for key, theirs in self.names().items() if theirs.overlaps(names)}
        scopes = (x.scope for x in self._indexed() if not x.opened and x.at <= (by or x.at))
        return sum(scope["names"] in near and scope["last_day"] >= day for scope in scopes)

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

    def _scopes(self) -> dict[str, Entry]:
        return {entry["key"]: entry for entry in self.entries("scope")}

    def _indexed(self) -> list[_Indexed]:
        """There may be a great many, so SQLite picks out the few facts that are needed."""
        facts = "json_extract(body, '$.scope', '$.checksum', '$.lineage', '$.opened', '$.at')"
        rows = self._rows(f"SELECT {facts}, block, place FROM entries WHERE kind = 'trial'")
        scopes, trials = self._scopes(), ([*json.loads(text), *where] for text, *where in rows)
        return [_Indexed(scopes[scope], *rest) for scope, *rest in trials]

    def _rows(self, sql: str, *values: Any) -> list[tuple]:
        if not (self.path.exists() or self.record.exists()):
            return []
        with trial_store.synchronised(self.path, self.record) as db:
            return db.execute(sql, values).fetchall()
