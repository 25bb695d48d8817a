"""Run analysts over symbols and dates, and store what they conclude."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from itertools import islice
from math import nan
from textwrap import shorten
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook.agents.analysts import Views, keyless_views
from tarebook.agents.evidence.archive import AsOf, close_of
from tarebook.agents.evidence.filings import sec_ticker
from tarebook.agents.evidence.gather import Gatherer
from tarebook.agents.masking import Mask, listed_names
from tarebook.agents.opinions import COLUMNS, FAILED, SCORED, WAITING, Opinion, as_table
from tarebook.agents.roles import TASK, Ask, Prompter, basis, with_inputs
from tarebook.data import scores
from tarebook.data.scores import ScoreSeries
from tarebook.llm.client import Client
from tarebook.llm.messages import Attempt, NoReply, Request
from tarebook.market.market import Market
from tarebook.market.view import Feed
from tarebook.progress import progress
from tarebook.text import counted, listed
from tarebook.workspace.ledger.trial_ledger import Ledger

WORKERS = 4
# Symbols times days between two saves.
KEYLESS_BATCH, MODEL_BATCH = 1000, 40
DAYS_TO_PRICE = 5
# How far back a run looks for opinions that earlier runs had to leave waiting.
CATCH_UP = timedelta(days=30)
NEAR_CONSTANT_SHARE, NEAR_CONSTANT_ANSWERS = 0.9, 20
# Vendors' prices differ in the last digits, which moves a keyless score by less than this.
SAME_SCORE = 0.01
# Stands for a reply that has not been made yet, at about a real one's length.
_FILLER = {
    "claims": [{"text": "word " * 30, "evidence": ["T1"]}] * 3,
    "action": "hold",
    "score": 0.0,
    "confidence": 0.0,
    "risk": "low",
    "company": "",
    "ticker": "",
}
KEY = ("day", "symbol", "series")

# Opinions by their KEY.
Opinions = dict[tuple[str, str, str], Opinion]
# A day, a symbol, and the keyless opinions on that symbol at that close.
Subject = tuple[str, str, Views]


class Cost(NamedTuple):
    """Of a job's new model calls. The dollars are NaN if a price is unknown."""

    calls: int
    likely_usd: float
    worst_usd: float
    days: int

    def __str__(self) -> str:
        usd = f"${self.likely_usd:.4f} likely, ${self.worst_usd:.4f} at worst"
        if np.isnan(self.likely_usd):
            usd = "the price is unknown. A link's goes under [prices] in research/llm.toml"
        quota = f" At this key's daily quota they take {self.days:,} days, counting today."
        return f"About {self.calls:,} new model calls: {usd}.{quota if self.days > 1 else ''}"


@dataclass
class Analysis:
    """Answers `series`, in their order, for each symbol on each of `days`.

    With a `function`, that answers the prompts in place of a provider. With `catch_up`, it goes on
    to what earlier runs left waiting.
    """

    client: Client
    market: Market
    series: Sequence[ScoreSeries]
    days: Sequence[date]
    function: Callable[[str], str] | None
    catch_up: bool
    offline: bool

    def __post_init__(self) -> None:
        market, last, self.workspace = self.market, self.days[-1], self.client.workspace
        market.until(last).require_sound()
        self._named = {one.name: one for one in self.series}
        self.has_models = any(one.model for one in self.series)
        self._asked = set(map(str, self.days))
        recent = self._stored(market.symbols, str(last - CATCH_UP), str(last))
        left = recent[(recent.status == WAITING) & ~recent.day.isin(self._asked) & self.catch_up]
        self.backlog = set(zip(left.day, left.symbol, strict=True))
        self._all_days = sorted({*self.days, *map(date.fromisoformat, left.day)})
        done = recent[(recent.status == SCORED) & (recent.series == self.series[-1].name)]
        self._last_scored = done.groupby("symbol").day.max().to_dict()
        first, close = self._all_days[0], close_of(market.calendar, last)
        actions = market.carried[1]
        delisted = {market.symbols[column] for column in actions.column[actions.ratio == 0]}
        self.gatherer = Gatherer(self.workspace, market.symbols, first, last, close, delisted)
        if not (self.offline and market.simulated):  # No service knows of a made-up company.
            self.gatherer.refresh(offline=self.offline)
        self.archive = self.gatherer.archive()
        self._masks = {name: self._mask(name) for name in market.symbols if self.has_models}
        self._bills: list[float] = []
        self._stopped: dict[str, Attempt] = {}
        self._outdated: dict[str, set[tuple[str, str]]] = {name: set() for name in self._named}
        self._turns: dict[tuple, Lock] = {}
        self._charged: set[tuple] = set()
        self._answered: dict[tuple, str] = {}

    def cost(self) -> Cost:
        """What the calls that are not on record would cost, scaled up from a few of the days."""
        new: dict[str, dict[tuple, Request]] = defaultdict(dict)

        def pretend(model: str, request: Request) -> tuple[Any, float]:
            if not self.function:
                with suppress(NoReply):
                    return self.client.ask(request, model, offline=True).parsed, 0.0
            new[model][request.hash, request.effort] = request
            return request.schema and request.schema.model_validate(_FILLER), 0.0

        # Counted from the end, since new dates are usually added there.
        sample = self._all_days[:: -max(len(self._all_days) // DAYS_TO_PRICE, 1)][::-1]
        list(self._answers(sample, pretend))
        scale = len(self._all_days) / len(sample)
        if self.function:
            return Cost(round(scale * sum(map(len, new.values()))), nan, nan, 1)
        quotes = [self.client.estimate([*of.values()], TASK, x, scale) for x, of in new.items()]
        return Cost(
            sum(quote.calls for quote in quotes),
            sum(quote.likely_usd if quote.link else nan for quote in quotes),
            sum(quote.worst_usd if quote.link else nan for quote in quotes),
            max((quote.days for quote in quotes), default=1),
        )

    def run(self) -> pd.DataFrame:
        """Every opinion of the job. Each is saved as it comes, and a stored score is kept."""
        columns, parts = [*KEY, *COLUMNS], []
        for found, stored in self._answers(self._all_days, self._ask):
            rows, new = [], []
            for key, opinion in found.items():
                kept = stored.get(key)
                rows.append([*key, *map(vars(kept or opinion).get, COLUMNS)])
                if kept is None:
                    new.append(dict(zip(KEY, key, strict=True)) | opinion.as_row())
            parts.append(pd.DataFrame(rows, columns=columns))
            self._enter_trials(parts[-1])
            scores.save_opinions(self.workspace, self.series, new)
        table = as_table(self.workspace, pd.concat(parts or [pd.DataFrame(columns=columns)]))
        quotas = [one.retry_at for one in self._stopped.values() if one.retry_at and not one.busy]
        table.attrs = {
            "data": repr(self.market),
            "first": self.days[0],
            "last": self.days[-1],
            "days": len(self.days),
            "notes": list(self._notes(table)),
            "spent_usd": sum(self._bills),
            "resume_at": max(quotas, default=None),
        }
        return table

    def _notes(self, table: pd.DataFrame) -> Iterator[str]:
        """What a reader of the run's table must know."""
        yield from sorted(self.gatherer.notes)
        for name, rows in table.groupby("series", sort=False):
            yield from self._notes_on(self._named[str(name)], rows)
        if unlisted := sorted({*self.market.symbols} - {*table.symbol.unique()}):
            yield f"Not listed on these dates, so not analysed: {', '.join(unlisted)}."
        for model, last in self._stopped.items():
            yield f"Stopped asking {model}: {last.why}. The same command goes on from here."
        if self._bills:
            yield f"This run spent ${sum(self._bills):.4f} on models."

    def _notes_on(self, series: ScoreSeries, rows: pd.DataFrame) -> Iterator[str]:
        answers, name = rows.action[rows.status == SCORED], series.name
        if series.role == "probe" and len(answers):
            named = (answers == "named").sum()
            yield f"{series.model} named the company in {named} of {len(answers)} masked cases."
        elif series.model and len(answers) >= NEAR_CONSTANT_ANSWERS:
            action, share = next(answers.value_counts(normalize=True).items())
            if share >= NEAR_CONSTANT_SHARE:
                yield f"{name} is near-constant: {share:.2%} of {len(answers):,} are {action}."
        if len(causes := rows.reason[rows.status.isin([FAILED, WAITING])]):
            yield (
                f"{name} has no answer in {counted(len(causes), 'case')}, which a rerun tries "
                f"again. The commonest cause: {shorten(causes.mode()[0], 200)}"
            )
        if outdated := [f"{symbol} on {day}" for day, symbol in sorted(self._outdated[name])]:
            yield (
                f"{len(outdated):,} stored scores of {name} were kept, and stay in use, though "
                f"their evidence has changed or gone: {listed(outdated, 3)}. "
                "--tag NAME starts a new series."
            )
        if count := rows.contaminated.sum():
            yield scores.contamination(self.workspace, series, count)

    def _subjects(self, days: Sequence[date]) -> Iterator[Subject]:
        """A quota may cut a model's run short, so it starts with what can still be traded: the
        newest day, and there the symbols that have gone longest without a score.
        """
        feed, days = Feed(self.market), days[::-1] if self.has_models else days
        for day in progress(days, len(days), "Dates"):
            feed = Feed(self.market) if self.has_models else feed  # a feed cannot go back
            view = feed.view(int(self.market.dates.searchsorted(np.datetime64(day))))
            as_of = AsOf(view, self.archive, self.market.calendar)
            found = dict(keyless_views(as_of, self.gatherer.missing))
            for symbol in sorted(found, key=lambda name: self._last_scored.get(name, "")):
                if str(day) in self._asked or (str(day), symbol) in self.backlog:
                    yield str(day), symbol, found[symbol]

    def _answers(self, days: Sequence[date], ask: Ask) -> Iterator[tuple[Opinions, Opinions]]:
        """In batches: the opinions as they come out now, and the scores already stored."""
        subjects, size = self._subjects(days), MODEL_BATCH if self.has_models else KEYLESS_BATCH
        with ThreadPoolExecutor(WORKERS) as pool:
            while batch := list(islice(subjects, size)):
                dates, symbols, _ = zip(*batch, strict=True)
                rows = self._stored(symbols, min(dates), max(dates), details=self.has_models)
                stored = {
                    (row["day"], row["symbol"], row["series"]): Opinion.from_row(row)
                    for row in rows[rows.status == SCORED].to_dict("records")
                }
                answer = partial(self._answer, stored=stored, ask=ask)
                found = pool.map(answer, batch) if self.has_models else map(answer, batch)
                yield {key: one for each in found for key, one in each.items()}, stored

    def _answer(self, subject: Subject, stored: Opinions, ask: Ask) -> Opinions:
        day, symbol, keyless = subject
        found: Opinions = {}
        for name, one in self._named.items():
            kept = stored.get((day, symbol, name))
            if kept and self._is_outdated(one, kept, subject):
                self._outdated[name].add((day, symbol))
            opinion = kept if one.model else keyless[one.role]
            if opinion is None:
                inputs = {x.role: found[day, symbol, x.name] for x in with_inputs(one)[:-1]}
                mask, max_tokens = self._masks[symbol], self.gatherer.settings.max_tokens
                opinion = Prompter(one, symbol, day, mask, ask, max_tokens).opinion(keyless, inputs)
            found[day, symbol, name] = opinion
        return found

    def _is_outdated(self, series: ScoreSeries, kept: Opinion, subject: Subject) -> bool:
        """A model is not asked again, so what it was shown is compared in place of its score."""
        case, now = subject[:2], basis(series.role, subject[2])
        if now.score is None:
            return now.status != WAITING
        if not series.model:
            return abs(now.score - (kept.score or 0)) > SAME_SCORE
        changed = {item.id[0] for item in {*now.evidence} ^ {*kept.evidence}}
        if case not in self._outdated[ScoreSeries("technical", series.tag).name]:
            changed.discard("T")  # The figures of prices differ in their last digit.
        return bool(changed) or any(case in self._outdated[x.name] for x in with_inputs(series))

    def _ask(self, model: str, request: Request) -> tuple[Any, float]:
        """The parsed reply and its cost. A model that is refused, or stays busy, is left alone."""
        # Symbols that share a prompt wait for the first, and then read its reply for nothing.
        with self._turns.setdefault(key := (model, request.hash, request.effort), Lock()):
            if self.function:
                if key not in self._answered:
                    self._answered[key] = _reply_of(self.function, request)
                return request.read(self._answered[key]), 0.0
            if model in self._stopped:
                raise NoReply(TASK, [Attempt("refused", self._stopped[model].why)])
            try:
                reply = self.client.ask(request, model, offline=self.offline)
            except NoReply as failure:
                self._bills.append(failure.cost_usd)
                if (last := failure.failures[-1]).busy or last.outcome == "refused":
                    self._stopped.setdefault(model, last)
                raise
            self._bills.append(reply.cost_usd)
            cost = 0.0 if key in self._charged else max(reply.cost_usd, reply.first_cost_usd)
            self._charged.add(key)
        return reply.parsed, cost

    def _stored(self, symbols: Sequence[str], *span: str, details: bool = False) -> pd.DataFrame:
        rows = scores.read_opinions(self.workspace, symbols, *span, details=details)
        return rows[rows.series.isin(self._named)]

    def _enter_trials(self, rows: pd.DataFrame) -> None:
        """Anyone who can read a prompt's scores can choose by them, so one score makes a trial."""
        ledger, market = Ledger.of(self.workspace), self.market
        for name, days in rows[rows.status == SCORED].groupby("series").day:
            if self._named[name].model and self._named[name].role != "probe":
                ledger.record_series(name, market.symbols, market.simulated, min(days), max(days))

    def _mask(self, symbol: str) -> Mask:
        names = [record.item for record in self.archive.known("name", symbol, by="9999")]
        names += self.gatherer.settings.names.get(symbol, ())
        name = "" if self.market.simulated else listed_names().get(sec_ticker(symbol), "")
        return Mask(symbol, [*names, name])


def _reply_of(function: Callable[[str], str], request: Request) -> str:
    """A function that raises is a provider that errs: its case waits, and the others go on."""
    try:
        answer = Attempt("ok", text=str(function(request.text)))
    except NoReply:
        raise
    except Exception as cause:
        answer = Attempt("error", f"{type(cause).__name__}: {cause}")
    if (answer := request.judge(answer)).outcome != "ok":
        raise NoReply(TASK, [answer])
    return answer.text
