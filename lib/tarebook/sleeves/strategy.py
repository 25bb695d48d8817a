"""Ask each sleeve's rule for its decision, and combine them by share."""

import inspect
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from traceback import walk_tb
from typing import Any

import numpy as np
import pandas as pd

from tarebook.book.ledger import Book
from tarebook.book.orders import Decision, Decisions, Requests
from tarebook.book.settings import WEIGHT_TOLERANCE, Settings
from tarebook.errors import RuleError
from tarebook.market.market import NEW, Market
from tarebook.market.view import Feed
from tarebook.sleeves.decisions import doubtful, read_answer, within_rounding
from tarebook.sleeves.positions import positions_of
from tarebook.sleeves.rules import BUILT_IN, equal_weight
from tarebook.sleeves.table import (
    Vectorized,
    WeightsTable,
    find_look_ahead,
    table_of,
    table_so_far,
)
from tarebook.sleeves.weights import Flagged

WARMING_UP = "A rule held nothing while it asked for more history than there was"
RAN_SHORT = "A rule traded on less history than it asked for"
EMPTY_ROW = "An empty row of weights kept the holdings, where fillna(0) would have sold them"
# What a rule is given if it has a parameter of that name.
EXTRAS = ("held", "positions", "memory", "sectors")
DEFAULTS = Settings()
FLOAT = np.dtype(float)
# Answers are checked many at once, which is far quicker: whenever their count has grown this many
# times, so that a slow rule's mistake still shows early.
CHECK_GROWTH = 8


@dataclass(frozen=True)
class Sleeve:
    """A rule with its parameters, its share of the book and, optionally, its own symbols.

    >>> tb.backtest([tb.Sleeve("momentum", share=0.6), tb.Sleeve("trend", share=0.4)], market)
    """

    rule: Any
    share: float = 1.0
    params: Mapping[str, Any] = field(default_factory=dict)
    symbols: Sequence[str] | None = None
    label: str = ""

    @property
    def function(self) -> Any:
        """The rule, out of any `functools.partial`."""
        return self.rule.func if isinstance(self.rule, partial) else self.rule

    @property
    def name(self) -> str:
        return self.label or getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def is_table(self) -> bool:
        return isinstance(self.function, Vectorized | WeightsTable)

    def benchmark(self) -> "Sleeve":
        """The same names and share, in equal weight."""
        return replace(self, rule=equal_weight, params={}, label="")


def name_of(sleeves: Sequence[Sleeve]) -> str:
    return " + ".join(sleeve.name for sleeve in sleeves)


class Strategy:
    """Sleeves on a market, asked in date order.

    All that it keeps between days is `last`, each sleeve's newest weights over the market's
    symbols, and `memories`, each sleeve's `memory`. A forward book stores both.

    If its sleeves are all tables that trade on their own dates, `own_rows` has the rows on which
    they decide; otherwise it is None. `remarks` holds (row, text) for what rules flagged.
    A forward book sets `so_far`, as more days will follow its market's last: see `table_so_far`.
    """

    def __init__(
        self,
        sleeves: Sequence[Sleeve],
        market: Market,
        settings: Settings = DEFAULTS,
        *,
        audit: bool = True,
        so_far: bool = False,
    ) -> None:
        self.shares = np.array([sleeve.share for sleeve in sleeves], float)
        if not (0 < self.shares.sum() <= 1 + WEIGHT_TOLERANCE and self.shares.min() > 0):
            raise RuleError(
                f"The sleeves' shares are {self.shares.tolist()}. "
                "There must be at least one, each above 0, and they may total at most 1."
            )
        self.sleeves, self.market, self.settings, self.audit = sleeves, market, settings, audit
        self.so_far, self.bounds = so_far, settings.limits.bounds
        self.last = np.zeros((len(sleeves), len(market.symbols)))
        self.memories: list[dict] = [{} for _ in sleeves]
        self.remarks: list[tuple[int, str]] = []
        self.warming_up = False
        self.askers = [
            (_TableAsker if sleeve.is_table else _RuleAsker)(self, number)
            for number, sleeve in enumerate(sleeves)
        ]
        self.wants_book = any({"held", "positions"} & set(x.extras) for x in self.askers)
        self.own_rows: np.ndarray | None = None
        tables = [asker.table for asker in self.askers if isinstance(asker, _TableAsker)]
        if len(tables) == len(sleeves) and (settings.every is None or settings.schedule == "day"):
            self.own_rows = np.unique(np.concatenate([table.rows for table in tables]))
        self._undivided = self.shares.tolist() == [1] and self.askers[0].seen is market

    def decide(self, row: int, book: Book | None = None) -> Decision:
        """The decision at the close of `row`, given the `book` then. No `book` means all cash.

        Afterwards `warming_up` says whether a sleeve held nothing for want of history.
        """
        return self.decide_each([row], book).get(row)

    def decide_each(self, rows: Sequence[int], book: Book | None = None) -> Decisions:
        """The decisions at several closes. Rules that want the book must be asked one at a time."""
        self.warming_up = False
        if self._undivided:
            return self.askers[0].ask(rows, book)
        # Day by day, or a sleeve could read what another had worked out on a later day.
        days = ((row, [asker.ask([row], book).get(row) for asker in self.askers]) for row in rows)
        return {
            row: self._combined(row, answers)
            for row, answers in days
            if any(answer is not None for answer in answers)
        }

    def _combined(self, row: int, answers: Sequence[Decision]) -> np.ndarray | Requests:
        keeps = np.zeros(self.last.shape, bool)
        for number, (asker, answer) in enumerate(zip(self.askers, answers, strict=True)):
            if isinstance(answer, Requests):
                if len(answers) > 1:
                    raise asker.error(row, "returned orders, which need a single sleeve")
                return answer._replace(column=asker.in_book[answer.column])
            if answer is not None:
                keeps[number][asker.in_book] = kept = np.isnan(answer)
                self.last[number][asker.in_book[~kept]] = answer[~kept]
        weights = (self.shares[:, None] * self.last).sum(axis=0)
        if np.count_nonzero(keeps):
            # One sleeve's KEEP holds only if no other sleeve has a weight in that symbol.
            weights[keeps.any(axis=0) & (keeps | (self.last == 0)).all(axis=0)] = np.nan
        return weights

    @property
    def scores_read(self) -> set[str]:
        """The market's scores that a rule has read, in full or only where they are new."""
        read = set[str]().union(*(asker.fields_read for asker in self.askers))
        return {name for name in self.market.scores if read & {name, NEW.format(name)}}

    def refuse_empty_rows(self, first: int) -> None:
        """From row `first` on, a vectorized rule must say what it means by a row that is empty."""
        for asker in self.askers:
            if isinstance(asker, _TableAsker) and isinstance(asker.sleeve.function, Vectorized):
                for row in (row for row in asker.table.odd_empty_rows if row >= first):
                    raise asker.error(
                        row,
                        "left its row empty after filling others, as 0 / 0 would. End it with "
                        '.fillna(0) to go to cash, or .dropna(how="all") to keep the last weights',
                    )

    def switched_to(self, sleeves: Sequence[Sleeve]) -> "Strategy":
        """Other sleeves for the same book. Each starts with an empty memory."""
        new = Strategy(sleeves, self.market, self.settings, audit=self.audit)
        new.last, new.remarks = self.last, self.remarks + new.remarks
        return new

    def held_by(self, number: int, row: int, book: Book | None) -> np.ndarray:
        """A sleeve's part of each holding, by its last targets, as weights of its own capital."""
        if book is None or book.balance.nav <= 0:
            return np.zeros(len(self.market.symbols))
        held = book.shares * self.market.carried[0][row] / book.balance.nav
        if len(self.askers) > 1:
            targets = self.shares[:, None] * self.last
            sizes = abs(targets).sum(axis=0)
            part = abs(targets[number]) / np.where(sizes > 0, sizes, 1)
            # Share each holding's drift from its target among the sleeves, by their targets' sizes.
            held = np.where(held != 0, targets[number] + (held - targets.sum(axis=0)) * part, 0)
        return held / max(self.shares[number], held.sum() / self.bounds.max_gross)


class _Asker:
    """One sleeve, with a market of the symbols that it may read."""

    extras: Sequence[str] = ()
    fields_read: Set[str]

    def __init__(self, strategy: Strategy, number: int) -> None:
        self.strategy, self.number, self.sleeve = strategy, number, strategy.sleeves[number]
        market, watch = strategy.market, strategy.settings.watch
        names = [*self.sleeve.symbols, *watch] if self.sleeve.symbols else list(market.symbols)
        if watch and any(self.sleeve.function is rule for rule in BUILT_IN.values()):
            names = [name for name in names if name not in watch]
        self.seen = market.select(names, trim=False)
        self.columns = self.seen.columns
        self.in_book = np.fromiter(map(market.columns.get, self.seen.symbols), int)
        self.watched = [self.columns[symbol] for symbol in watch if symbol in self.columns]
        self.signature = inspect.signature(self.sleeve.rule)

    def ask(self, rows: Sequence[int], book: Book | None) -> Decisions:
        raise NotImplementedError

    def error(self, row: int, what: str) -> RuleError:
        return RuleError(f"On {self.seen.dates[row]} the rule {self.sleeve.name} {what}.")

    def require_callable(self, first: str, extras: Sequence[str] = ()) -> None:
        params = self.sleeve.params
        try:
            self.signature.bind(first, **params, **dict.fromkeys(extras))
        except TypeError as cause:
            raise RuleError(
                f"The rule {self.sleeve.name} cannot be called with a {first} and the parameters "
                f"{dict(params)}: {cause}."
            ) from None

    def check(self, rows: Sequence[int], weights: np.ndarray) -> None:
        """Put right, in place, the rounding in the weights for `rows`, and refuse what is worse."""
        faulty = doubtful(weights)
        if self.watched:
            faulty = sorted({*faulty, *weights[:, self.watched].nonzero()[0].tolist()})
        for at in faulty:
            try:
                weights[at] = within_rounding(weights[at], self.seen.symbols, self.strategy.bounds)
            except RuleError as fault:
                raise self.error(rows[at], str(fault)) from None
            self.require_unwatched(rows[at], (x for x in self.watched if weights[at, x]))

    def require_unwatched(self, row: int, traded: Iterable[int]) -> None:
        for column in (column for column in traded if column in self.watched):
            raise self.error(row, f"would hold {self.seen.symbols[column]}, which it only watches")


class _RuleAsker(_Asker):
    """Calls a rule with the view."""

    def __init__(self, strategy: Strategy, number: int) -> None:
        super().__init__(strategy, number)
        self.feed, declared = Feed(self.seen), self.signature.parameters
        self.fields_read = self.feed.seen.read
        self.extras = [
            name for name in EXTRAS if name in declared and self._is_ours(declared[name])
        ]
        self.require_callable("view", self.extras)

    def ask(self, rows: Sequence[int], book: Book | None) -> Decisions:
        rule, params, feed = self.sleeve.rule, self.sleeve.params, self.feed
        weights, shape = np.zeros((len(rows), len(self.columns))), (len(self.columns),)
        decisions: Decisions = {}
        kept, checked, due = [], 0, CHECK_GROWTH
        for at, row in enumerate(rows):
            if at == due:
                self.check(rows[checked:at], weights[checked:at])
                checked, due = at, CHECK_GROWTH * at
            if self.extras:
                params = {**params, **{name: self._extra(name, row, book) for name in self.extras}}
            try:
                answer = rule(feed.view(row), **params)
            except Exception as cause:
                # An earlier answer that was bad may be why.
                self.check(rows[checked:], weights[checked:])
                raise self.error(row, _failure(cause)) from cause
            is_plain = type(answer) is np.ndarray and answer.dtype is FLOAT
            if not (is_plain and answer.shape == shape) or feed.seen.short:
                answer, keeps = self._read(row, answer)
                kept += [(at, keeps)] if keeps else []
                if not isinstance(answer, np.ndarray):
                    decisions |= {} if answer is None else {row: answer}
                    continue
            weights[at], decisions[row] = answer, weights[at]
        if decisions:
            self.check(rows[checked:], weights[checked:])
        for place in kept:
            weights[place] = np.nan
        return decisions

    def _read(self, row: int, answer: Any) -> tuple[Decision, list[int]]:
        """As `read_answer`, and note what the rule flagged, or that it ran short of history."""
        strategy = self.strategy
        if type(answer) is Flagged:
            strategy.remarks += [(row, remark) for remark in answer.remarks]
        try:
            decision, kept = (None, []) if answer is None else read_answer(answer, self.columns)
        except RuleError as fault:
            raise self.error(row, str(fault)) from None
        if isinstance(decision, Requests):
            self.require_unwatched(row, decision.column.tolist())
        if self.feed.seen.short:
            wanted = decision.quantity if isinstance(decision, Requests) else decision
            if wanted is None or not (kept or wanted.any()):
                strategy.warming_up = True
                strategy.remarks.append((row, WARMING_UP))
            elif self.sleeve.rule is not equal_weight:
                strategy.remarks.append((row, RAN_SHORT))
        return decision, kept

    def _is_ours(self, declared: inspect.Parameter) -> bool:
        """Whether to supply this extra. In `positions=5`, the rule uses the name for itself."""
        name, default = declared.name, declared.default
        unset = (
            default is declared.empty or name == "held" or (name == "memory" and default is None)
        )
        return unset and name not in self.sleeve.params

    def _extra(self, name: str, row: int, book: Book | None) -> Any:
        strategy = self.strategy
        if name == "memory":
            return strategy.memories[self.number]
        if name == "sectors":
            if not self.seen.sectors:
                raise self.error(row, "asks for sectors. Use a universe or tb.load(sectors=...)")
            return pd.Series(self.seen.sectors, dtype="str").reindex(self.seen.symbols)
        held = strategy.held_by(self.number, row, book)
        if name == "held":
            return held[self.in_book]
        held[np.setdiff1d(np.arange(len(held)), self.in_book, assume_unique=True)] = 0
        share = strategy.shares[self.number] if len(strategy.askers) > 1 else None
        return positions_of(strategy.market, row, book, held, share)


class _TableAsker(_Asker):
    """Gives the newest row of a table: the user's own, or one that a vectorized rule makes."""

    def __init__(self, strategy: Strategy, number: int) -> None:
        super().__init__(strategy, number)
        rule, self.warm_up_rows = self.sleeve.function, 0
        self.require_callable("market")
        if isinstance(rule, WeightsTable):
            self.table, self.weights = rule, rule.weights
            if self.seen is not strategy.market:
                self.weights = rule.weights[:, self.in_book]
        else:
            made_on, seen = self._made_on, self.seen
            self.table = table_so_far(made_on, seen) if strategy.so_far else made_on(seen)
            self.weights = self.table.weights
            # Until its windows have filled, such a rule holds nothing: that is no decision yet.
            self.warm_up_rows = int(np.append(self.weights.any(axis=1), True).argmax())
            if strategy.audit and rule.audit:
                self._audit()
        self.fields_read = self.table.scores_read
        strategy.remarks += [(row, EMPTY_ROW) for row in self.table.odd_empty_rows]
        days = np.arange(len(self.seen.dates))
        self.newest = (self.table.rows.searchsorted(days, "right") - 1).tolist()

    def ask(self, rows: Sequence[int], book: Book | None) -> Decisions:
        newest = self.newest
        if early := [row for row in rows if newest[row] < self.warm_up_rows]:
            self.strategy.warming_up = True
            self.strategy.remarks += [(row, WARMING_UP) for row in early if self.warm_up_rows]
            rows = [row for row in rows if newest[row] >= 0]
        if not rows:
            return {}
        weights = self.weights[[newest[row] for row in rows]]
        self.check(rows, weights)
        return dict(zip(rows, weights, strict=True))

    def _made_on(self, market: Market) -> WeightsTable:
        try:
            return table_of(self.sleeve.rule, market, self.sleeve.params)
        except Exception as cause:
            raise RuleError(
                f"On the days up to {market.dates[-1]} the rule {self.sleeve.name} "
                f"{_failure(cause).rstrip('.')}."
            ) from cause

    def _audit(self) -> None:
        if found := find_look_ahead(self._made_on, self.table, self.seen):
            raise RuleError(
                f"The rule {self.sleeve.name} looks ahead. {found}. Look for a centred window, a "
                "mean or a model of all days, shift(-1), bfill, a period labelled by its start, "
                "or random numbers with no seed."
            )


def _failure(error: Exception) -> str:
    """What a rule raised, with the last line that ran in its own file, unless that is ours."""
    kind = "" if isinstance(error, RuleError) else f"{type(error).__name__}: "
    frames = list(walk_tb(error.__traceback__))
    while frames and frames[0][0].f_globals.get("__name__") in (__name__, table_of.__module__):
        del frames[0]
    if not frames or str(frames[0][0].f_globals.get("__name__")).startswith("tarebook."):
        return f"failed: {kind}{error}"
    frame, line = [x for x in frames if x[0].f_globals is frames[0][0].f_globals][-1]
    return f"failed: {kind}{error} (in {frame.f_code.co_name}, line {line})"
