"""Run days on a book's file: read it, run each day, and commit them whole. Record what fails."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from sqlite_utils import Database

from tarebook import clock
from tarebook.book.orders import WORDING
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import book_terms, resume
from tarebook.harness.plan import Plan
from tarebook.harness.results.run import Run
from tarebook.shadow import alerts, corrections, expected, formats, store
from tarebook.shadow.day import BACKTEST_FAILED, BookState, Inputs, Note, Result, by_name, run_day
from tarebook.shadow.source import Source
from tarebook.shadow.store import EQUAL, EXPECTED, BookFile, Row, Rows
from tarebook.workspace.code.version import described
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import ever_frozen, read_frozen
from tarebook.workspace.ledger import record
from tarebook.workspace.store import StoreError, is_begun, open_store, transaction


class WrongBook(TarebookError):
    """The file holds another book. Nothing is written to it, not even the failure."""


class Overtaken(TarebookError):
    """Another process ran the book between this one's reading and its commit."""


class Runner:
    """One spec's book. Days are `add`ed to it in memory, and `commit` writes them."""

    def __init__(
        self, path: Path, plan: Plan, kind: str, workspace: Workspace | None = None
    ) -> None:
        self.path, self.plan, self.kind, self.workspace = Path(path), plan, kind, workspace
        self.seed, self.day, self._restarts = float(plan.settings.seed), "", 0
        # A rehearsal can be run again, so the workspace does not guard against losing it.
        self._keeper = None if kind == store.REHEARSAL else workspace
        self._frozen = None if kind == store.REHEARSAL else read_frozen(plan.file)
        self._added: list[tuple[BookState | None, Inputs, Result]] = []

    def read(self) -> BookFile:
        """The book as it stands, unless it is lost, edited, or another spec's.

        Afterwards `plan` has the defaults that the book began with.
        """
        if not is_begun(self._keeper, self.path):
            return BookFile()
        book = store.read_book(self.path)
        self._require_kind(book.kind)
        if book.seed:
            self.plan = resume(self.plan, book.seed["code"], book.seed.get("terms"))
            self.seed = book.seed["seed"]
        return book

    def serve(
        self, source: Source, state: BookState | None, day: str, trade: bool = True
    ) -> Inputs:
        """What `day` brings to the book. Nothing is recorded."""
        if state and day < state.day:
            raise TarebookError(f"{self.path} has run to {state.day}, so it cannot run {day}.")
        self.day = day
        inputs = source.serve(state, day, self.seed, trade)
        inputs.pays_income = self.kind != store.PAPER
        return inputs

    def add(self, state: BookState | None, inputs: Inputs) -> Result:
        result = run_day(state, inputs)
        if not result.state.book.balance.has_traded and result.cuts:
            symbol, _, reason = result.cuts[0]
            raise TarebookError(
                f"No order filled on {inputs.day}, so the book would be empty "
                f"({symbol}: {WORDING[reason]}). Nothing was booked."
            )
        self._added.append((state, inputs, result))
        return result

    def commit(self, source: Source | None) -> list[str]:
        """Write the days that were added, whole or not at all, and give them.

        With no `source`, the expected NAV waits for a later run.
        """
        added, self._added = self._added, []
        if not added:
            return []
        if source and source.at_close:
            _, inputs, result = added[-1]
            inputs.samples = corrections.sample_closes(source.history, result.state)
        with self._writing() as db:
            before = store.last_row(db, "snapshots").get("state")
            if progress_of(before and formats.load_state(before)) != progress_of(added[0][0]):
                raise Overtaken(f"Another process has just run {self.path}. Run this again.")
            seed = store.last_row(db, "seed") or self._seed_row(added[0][1])
            nav = store.last_row(db, f"{EXPECTED}closes").get("nav", seed["seed"])
            backtests, runs = self._backtest_rows(db, source, seed, added), list[tuple[Row, Rows]]()
            about = self._about(source) | {"code": seed["code"]}
            if source and source.overlooked and added[0][0] is source.state:
                day = source.overlooked
                runs.append(({"date": day, "outcome": store.MISSED, "due": day}, {}))
            for (_, inputs, result), rows in zip(added, backtests, strict=True):
                for day in inputs.days.dates[:-1].astype(str).tolist():
                    missed = {"date": day, "outcome": store.MISSED, "at": about["at"]}
                    missed["due"] = day if source and day in source.scheduled else ""
                    runs.append((missed, {}))
                rows |= store.rows_of(result) | ({} if before else {"seed": [seed]})
                nav = rows.get(f"{EXPECTED}closes", [{"nav": nav}])[-1]["nav"]
                run = about | _run_row(inputs) | {"before": before, "expected_nav": nav}
                runs.append((run, rows))
                before = rows["snapshots"][0]["state"]
            store.append(db, self.plan.file.name, self.kind, runs)
        if self._keeper and seed["date"] not in self._first_days(seed["code"]):
            facts = {"first_day": seed["date"], "frozen": seed["code"]}
            record.begin_book(self._keeper, self.plan.file.name, self.kind, **facts)
        return [inputs.day for _, inputs, _ in added]

    def record_failure(self, day: str, outcome: str, message: str) -> None:
        with self._writing() as db:
            run = {"date": day, "outcome": outcome, "message": message, "seed": self.seed}
            run["before"] = store.last_row(db, "snapshots").get("state")
            store.append(db, self.plan.file.name, self.kind, [(self._about(None) | run, {})])

    @contextmanager
    def recording(self, day: str) -> Iterator[None]:
        """Record whatever goes wrong on `day`, or on a later one that is served, and post it."""
        self.day = day
        try:
            yield
        except Exception as error:
            foreseen = isinstance(error, TarebookError | OSError)
            message = str(error) if foreseen else f"{type(error).__name__}: {error}"
            # These say that the file is not one to write to.
            if not isinstance(error, WrongBook | StoreError | store.BookError):
                outcome = store.FAILED if foreseen else store.CRASHED
                with suppress(StoreError, WrongBook):
                    self.record_failure(self.day, outcome, message)
            if self.kind != store.REHEARSAL:
                alerts.notify(f"tarebook: {self.plan.file.name} failed on {self.day}. {message}")
            raise

    @contextmanager
    def _writing(self) -> Iterator[Database]:
        with open_store(self.path, store.migrations, workspace=self._keeper) as db, transaction(db):
            self._require_kind(store.last_row(db, "book").get("kind"))
            yield db

    def _require_kind(self, kind: str | None) -> None:
        if kind and kind != self.kind:
            raise WrongBook(
                f"{self.path} is a {kind} book, and {self.kind} days never mix into one. "
                "It was left untouched. Give another file with --book."
            )

    def _seed_row(self, inputs: Inputs) -> Row:
        spec, settings = self.plan.file.spec, self.plan.settings
        code, terms = book_terms(self.plan)
        return {
            "date": inputs.day,
            "seed": inputs.seed,
            "code": code,
            "terms": terms,
            "criteria": spec.exit.model_dump_json(),
            "calendar": spec.calendar,
            "every": settings.schedule or formats.as_json(settings.every),
            "sleeves": json.dumps([(sleeve.name, sleeve.share) for sleeve in self.plan.sleeves]),
        }

    def _about(self, source: Source | None) -> Row:
        """The columns that all the runs of one commit share."""
        context: dict[str, Any] = {"simulated": bool(source and source.history.simulated)}
        if self._frozen and self.workspace:
            study = self._frozen.study or {}
            context |= {key: study.get(key) for key in ("break_even_bps", "information_ratio")}
            context["benchmark"] = self.plan.settings.benchmark_name
            context["specs"] = len(ever_frozen(self.workspace)) + self._restarts
        return {
            "at": None if self.kind == store.REHEARSAL else clock.now().isoformat(),
            "spec": str(self.plan.file.path.resolve()),
            "version": described(),
            "context": formats.as_json(context),
        }

    def _backtest_rows(
        self, db: Database, source: Source | None, seed: Row, added: list
    ) -> list[Rows]:
        """For each added run, the backtests' rows up to its last official close."""
        shares: list[Rows] = [{} for _ in added]
        _, inputs, result = added[-1]
        # A recorded value never changes, so it waits for prices that can be trusted.
        if source is None or inputs.outages:
            return shares
        ends = [source.dates[source.row(x.day) - (not x.at_close)] for _, x, _ in added]
        rows: Rows = {}
        # A book that began on the day after freezing needs only one backtest for both.
        backtest_from = cache(partial(expected.backtest, source, ends[-1]))
        try:
            if seed["date"] <= ends[-1]:
                tables = (f"{EXPECTED}closes", f"{EQUAL}closes")
                recorded = {table: store.last_row(db, table) for table in tables}
                rows |= expected.expected_rows(*backtest_from(seed["date"], seed["seed"]), recorded)
            if self._frozen and (frozen_on := str(self._frozen.frozen_on)) < ends[-1]:
                first = source.dates[max(bisect_right(source.dates, frozen_on), 1)]
                run, _ = backtest_from(first, float(self.plan.settings.seed))
                rows["forward_returns"] = self._forward_rows(db, run, seed, result)
        except TarebookError as error:
            if self.kind == store.REHEARSAL:
                raise
            # The book's own day stands, and on paper it has already traded.
            inputs.notes.append(Note(BACKTEST_FAILED, "", {"error": str(error)}))
        for table, new in rows.items():
            for row in new:
                shares[bisect_left(ends, row["date"])].setdefault(table, []).append(row)
        return shares

    def _forward_rows(self, db: Database, run: Run, seed: Row, result: Result) -> list[Row]:
        """The forward verdict's new days.

        A rule that reads anything but the view could be told the future by the time that it is
        asked again. For such a rule only the book's own record is evidence.
        """
        own = None
        if run.market.own_scores or run.later_knowledge:
            own = dict(db.execute("SELECT date, nav FROM closes").fetchall())
            own |= {close.date: close.nav for close in result.closes}
            # Each book that was given up for these terms was one more try.
            self._restarts = len(self._first_days(seed["code"]) - {seed["date"]})
        return expected.forward_rows(run, own, list(db.query("SELECT * FROM forward_returns")))

    def _first_days(self, code: str) -> set[str]:
        """Those of the books of this kind that the workspace has begun on these terms."""
        begun = record.books_begun(self._keeper) if self._keeper else []
        ours = (self.plan.file.name, self.kind, code)
        return {x["first_day"] for x in begun if (x["spec"], x["kind"], x.get("frozen")) == ours}


def progress_of(state: BookState | None) -> tuple[str, str] | None:
    """How far a book has run, and how far it has followed its schedule. Each run moves one on."""
    return (state.day, state.scheduled_to) if state else None


def _run_row(inputs: Inputs) -> Row:
    weights = inputs.decision if isinstance(inputs.decision, np.ndarray) else None
    return inputs.origin | {
        "date": inputs.day,
        "outcome": store.OK,
        "seed": inputs.seed,
        "rebalance": inputs.rebalance,
        "due": inputs.due,
        "targets": None if weights is None else formats.as_json(by_name(inputs.symbols, weights)),
        "memory": inputs.memory or None,
        "inputs": formats.dump_inputs(replace(inputs, origin={}, memory="")),
    }
