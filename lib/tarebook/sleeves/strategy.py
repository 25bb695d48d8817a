"""Ask each sleeve's rule for its decision, and combine them by share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from traceback import walk_tb
from typing import Any

import numpy as np

from tarebook.book.orders import Decision, Requests
from tarebook.errors import RuleError
from tarebook.market.market import Market
from tarebook.market.view import Feed
from tarebook.sleeves.decisions import WEIGHT_TOLERANCE, read_decision
from tarebook.sleeves.rules import equal_weight
from tarebook.sleeves.weights import Flagged

WARMING_UP = "A rule held nothing while it asked for more history than there was"
RAN_SHORT = "A rule traded on less history than it asked for"


@dataclass(frozen=True)
class Sleeve:
    """A rule with its parameters, its share of the book and, optionally, its own symbols."""

    rule: Callable[..., Any]
    share: float = 1.0
    params: Mapping[str, Any] = field(default_factory=dict)
    symbols: Sequence[str] | None = None

    @property
    def name(self) -> str:
        rule = self.rule.func if isinstance(self.rule, partial) else self.rule
        return getattr(rule, "__name__", type(rule).__name__)

    def benchmark(self) -> "Sleeve":
        """The same names and share, in equal weight."""
        return replace(self, rule=equal_weight, params={})


def name_of(sleeves: Sequence[Sleeve]) -> str:
    return " + ".join(sleeve.name for sleeve in sleeves)


class _Asker:
    """One sleeve, with a view of its own symbols."""

    def __init__(self, sleeve: Sleeve, market: Market) -> None:
        self.sleeve = sleeve
        own = market.select(sleeve.symbols or market.symbols, trim=False)
        self.feed = Feed(own)
        self.columns = {symbol: column for column, symbol in enumerate(own.symbols)}
        everywhere = {symbol: column for column, symbol in enumerate(market.symbols)}
        self.in_book = np.array([everywhere[symbol] for symbol in own.symbols])
        try:
            signature = inspect.signature(sleeve.rule)
            self.wants_held = "held" in signature.parameters
            signature.bind("view", **sleeve.params, **({"held": 0} if self.wants_held else {}))
        except TypeError as cause:
            raise RuleError(
                f"The rule {sleeve.name} cannot be called with a view and the parameters "
                f"{dict(sleeve.params)}: {cause}."
            ) from None


class Strategy:
    """Sleeves on a market, asked in date order.

    `last` has each sleeve's newest weights over all the market's symbols. It is the only state
    between days, and a forward book stores it. `remarks` holds (row, text) for what rules flagged.
    """

    def __init__(self, sleeves: Sequence[Sleeve], market: Market) -> None:
        self.shares = np.array([sleeve.share for sleeve in sleeves], float)
        if not (0 < self.shares.sum() <= 1 + WEIGHT_TOLERANCE and self.shares.min() > 0):
            raise RuleError(
                f"The sleeves' shares are {self.shares.tolist()}. "
                "There must be at least one, each above 0, and they may total at most 1."
            )
        self.market = market
        self.askers = [_Asker(sleeve, market) for sleeve in sleeves]
        self.last = np.zeros((len(sleeves), len(market.symbols)))
        self.remarks: list[tuple[int, str]] = []
        self.warming_up = False
        self.wants_held = any(asker.wants_held for asker in self.askers)
        first = self.askers[0]
        self._undivided = self.shares.tolist() == [1] and tuple(first.columns) == market.symbols

    def decide(self, row: int, held: np.ndarray | None = None) -> Decision:
        """The decision at the close of `row`. `held` is the book's weights then; None for cash.

        Afterwards `warming_up` says whether a sleeve held nothing for want of history.
        """
        self.warming_up = False
        answers = [self._ask(number, row, held) for number in range(len(self.askers))]
        if isinstance(answers[0], Requests) and len(answers) == 1:
            return answers[0]._replace(column=self.askers[0].in_book[answers[0].column])
        if self._undivided and answers[0] is not None:
            self.last[0] = answers[0]
            return answers[0]
        for last, asker, answer in zip(self.last, self.askers, answers, strict=True):
            if isinstance(answer, Requests):
                raise self._error(asker, row, "returned orders, which need a single sleeve")
            if answer is not None:
                last[asker.in_book] = answer
        if all(answer is None for answer in answers):
            return None
        return (self.shares[:, None] * self.last).sum(axis=0)

    def _ask(self, number: int, row: int, held: np.ndarray | None) -> Decision:
        asker = self.askers[number]
        view, params = asker.feed.view(row), asker.sleeve.params
        if asker.wants_held:
            params = {**params, "held": self._sleeve_held(number, held)[asker.in_book]}
        try:
            answer = asker.sleeve.rule(view, **params)
        except Exception as cause:
            kind = "" if isinstance(cause, RuleError) else f"{type(cause).__name__}: "
            raise self._error(asker, row, f"failed: {kind}{cause}{_place(cause)}") from cause
        if type(answer) is Flagged:
            self.remarks += [(row, remark) for remark in answer.remarks]
        try:
            decision = read_decision(answer, asker.columns)
        except RuleError as fault:
            raise self._error(asker, row, str(fault)) from None
        if asker.feed.ran_short:
            wanted = decision.quantity if isinstance(decision, Requests) else decision
            if wanted is None or not wanted.any():
                self.warming_up = True
                self.remarks.append((row, WARMING_UP))
            elif asker.sleeve.rule is not equal_weight:
                self.remarks.append((row, RAN_SHORT))
        return decision

    def _sleeve_held(self, number: int, held: np.ndarray | None) -> np.ndarray:
        """A sleeve's part of each holding, by its last targets, as weights of its own capital."""
        if held is None:
            return np.zeros(len(self.market.symbols))
        if len(self.askers) > 1:
            targets = self.shares[:, None] * self.last
            held = held * targets[number] / np.where(targets[number] > 0, targets.sum(axis=0), 1)
        return held / max(self.shares[number], held.sum())

    def _error(self, asker: _Asker, row: int, what: str) -> RuleError:
        return RuleError(f"On {self.market.dates[row]} the rule {asker.sleeve.name} {what}.")


def _place(error: Exception) -> str:
    """The last line that ran in the rule's own file, unless that is one of ours."""
    frames = list(walk_tb(error.__traceback__))[1:]
    if not frames or str(frames[0][0].f_globals.get("__name__")).startswith("tarebook."):
        return ""
    frame, line = [x for x in frames if x[0].f_globals is frames[0][0].f_globals][-1]
    return f" (in {frame.f_code.co_name}, line {line})"
