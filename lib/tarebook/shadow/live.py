"""Today, served live: fresh history with one more row, made of quotes and today's actions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.book.costs import BPS_PER_UNIT
from tarebook.calendar import Calendar
from tarebook.data import specs
from tarebook.data.costs import alpaca, quotes, spreads
from tarebook.data.costs.quotes import Quote
from tarebook.data.yahoo import pulls
from tarebook.data.yahoo.client import NO_ACTION, asking_once
from tarebook.data.yahoo.snapshots import Snapshots
from tarebook.errors import DataError
from tarebook.harness.plan import Plan
from tarebook.harness.tape import Tape
from tarebook.market.actions import Actions, carry_forward, ex_price, last_priced, size, split_ratio
from tarebook.market.market import Market
from tarebook.shadow import corrections, formats
from tarebook.shadow.day import (
    CARRIED,
    CONSOLIDATED,
    HOLE,
    NO_BID_AND_ASK,
    ODD_CLOSE,
    ODD_PAYOUT,
    OUTAGE,
    QUOTES_FAILED,
    SPREAD,
    SUSPECT,
    TEXT,
    Adjustment,
    BookState,
    FillCost,
    Inputs,
    Note,
    Repair,
)
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.shadow.status import concern_of
from tarebook.shadow.store import FORWARD, BookFile
from tarebook.sleeves.strategy import WARMING_UP
from tarebook.workspace.events import Events, read_events
from tarebook.workspace.folders import here

BEFORE_CLOSE = timedelta(minutes=30)
# A price that no second source confirms may always be this far from the last known one.
LEAST_USUAL_MOVE = 1.05
# A move within this factor of 3 for 2, or of a whole ratio, looks like a split.
SPLIT_LIKENESS = 1.05
# A suspected split is cleared once the price is back within this factor of its last good mark.
BACK_IN_RANGE = 1.25
# The cash for a delisted share is questioned beyond this factor of its last price.
USUAL_PAYOUT = 1.5
# For this many days after the user confirms a move, the symbol is not suspected of a split.
REAL_MOVE_DAYS = 30
# For how many runs the real cost of a fill is asked for, and the widest spread that is believed.
COST_RUNS, MAX_MARKET_SPREAD = 5, 0.05


class StaleData(DataError):
    """History or quotes that are too old to act on."""


def next_due(calendar: Calendar, now: datetime) -> pd.Timestamp:
    """When the next cycle opens, in the exchange's zone; in the past while one may run."""
    close = calendar.close_time(calendar.next_day(calendar.last_closed_day(now)))
    return (close - BEFORE_CLOSE).tz_convert(calendar.zone)


def open_day(calendar: Calendar, now: datetime) -> str | None:
    """The trading day whose cycle may run at `now`, if there is one."""
    day = calendar.next_day(calendar.last_closed_day(now))
    return str(day) if now >= next_due(calendar, now) else None


@asking_once()
def open_live(
    runner: Runner,
    day: str,
    own_quotes: quotes.QuoteSource | None = None,
    book: BookFile | None = None,
) -> "Live":
    """Pull history, then quotes, so that the quotes are as fresh as they can be.

    `book` is the runner's, if the caller has read it already.
    """
    book, events = book or runner.read(), read_events(runner.workspace)
    history, today = open_history(runner)
    calendar, yesterday = history.calendar, history.calendar.previous_day(day)
    if history.dates[-1] < yesterday:
        raise StaleData(
            f"The price history ends on {history.dates[-1]}, before {yesterday}. Nothing was "
            "traded. Check the network, and run this again before the close."
        )
    history = history.until(yesterday)
    measured = _consolidated_costs(book, events) if runner.kind == FORWARD else []
    tickers = [events.ticker(name) for name in history.symbols]
    offers, failures = quotes.live_quotes(tickers, calendar, own_quotes)
    if clock.now() >= calendar.close_time(day):
        raise StaleData(f"The market closed on {day} before the quotes came. Nothing was traded.")
    chosen = {}
    for column, name in enumerate(history.symbols):
        last_close = ex_price(history.carried[0][-1, column], *np.array(today.get(name, NO_ACTION)))
        usual = max(corrections.usual_move(history.close[:, column]), LEAST_USUAL_MOVE)
        chosen[name] = quotes.choose(offers[tickers[column]], float(last_close), usual)
    problems = {quote.problem for quote in chosen.values()}
    if not problems & {"", quotes.UNCONFIRMED}:
        raise StaleData(
            f"No quote can be used ({', '.join(sorted(problems))}). Nothing was traded. "
            f"{' '.join(failures) or 'Try again.'}"
        )
    source = Live(runner.plan, history, book, day, chosen, today, events)
    source.measured = measured
    source.notes += [Note(QUOTES_FAILED, "", {"error": error}) for error in failures]
    return source


def open_history(runner: Runner) -> tuple[Market, Mapping[str, tuple[float, float]]]:
    """Yahoo's finished days, from a snapshot that is kept, and the actions of today's bar."""
    workspace = runner.workspace or here()
    pull = pulls.pull(workspace, *specs.needs(runner.plan))
    if pull.snapshot is None:
        reasons = " ".join(pulls.describe_failures(pull.failures))
        raise StaleData(f"No prices came from Yahoo, and nothing was traded. {reasons}")
    Snapshots(workspace).cite(pull.snapshot)
    return specs.load_market(runner.plan, pull.snapshot, offline=True), pull.today


def with_outages(market: Market, delisted: Iterable[str]) -> Market:
    """A failed fetch is no fault here. Rules stop seeing a symbol once the user delists it."""
    findings = [
        replace(x, severity="warning") if x.kind == pulls.NOT_FETCHED else x
        for x in market.findings
    ]
    gone, members = np.isin(market.symbols, list(delisted)), market.members
    if gone.any():
        trading = np.arange(len(market.dates))[:, None] <= last_priced(market.close)
        members = (trading | ~gone) & (True if members is None else members)
    return replace(market, findings=tuple(findings), members=members)


class Live(Source):
    """`today` has each symbol's (ratio, cash) from its unfinished bar.

    `payouts` has the cash for each share that the user has delisted: None while it is questioned.
    """

    at_close = False
    measured: Sequence[FillCost] = ()

    def __init__(
        self,
        plan: Plan,
        history: Market,
        book: BookFile,
        day: str,
        quotes: dict[str, Quote],
        today: Mapping[str, tuple[float, float]] = {},
        events: Events = Events(),  # noqa: B008
    ) -> None:
        self.day, self.quotes, self.today, self.events = day, quotes, dict(today), events
        self.payouts: dict[str, Any] = {
            x: cash for x, cash in events.delisted.items() if x in history.symbols
        }
        super().__init__(plan, with_outages(history, self.payouts), book)
        self.today |= {x.symbol: (x.ratio, x.per_share) for x in self.repairs if x.date == day}
        market, settings = self._with_today(self.history), self.tape.settings
        self.tape, self.dates = Tape(market, replace(settings, fill="close")), [*self.dates, day]
        own_rows = self.strategy.own_rows
        rows = self.tape.scheduled if own_rows is None else own_rows + 1
        self.scheduled = [self.dates[row] for row in rows]
        self._question_payouts()

    def decide(self, state: BookState | None, inputs: Inputs) -> None:
        if inputs.outages:
            said = " ".join(str(concern_of(note)) for note in inputs.notes)
            raise StaleData(
                f"The history of {', '.join(inputs.outages)} is not sound up to yesterday, so "
                f"nothing was traded and the rebalance stays owed. {said}"
            )
        super().decide(state, inputs)
        if state is None and self.strategy.warming_up:
            raise DataError(f"{WARMING_UP}. No book was started on {self.history!r}.")
        if state is None and inputs.decision is None:
            raise DataError("The rules made no decision, so no book was started. Try another day.")

    def _doubts(self, market: Market) -> tuple[list[Repair], list[Note]]:
        market = self._with_today(market)
        return corrections.doubt_actions(market, self.book, self.events, only_changes=False)

    def _late_entries(self, state: BookState) -> list[Adjustment]:
        entries = corrections.late_actions(self.history, self.book, self.payouts)
        charged = {(x["date"], x["symbol"]): x["cost"] for x in self.book.tables["fills"]}
        for day, symbol, _, _, paid in self.measured:
            if round(refund := charged[day, symbol] - paid, 2):
                entries.append(Adjustment(symbol, 0.0, refund, SPREAD))
        return entries

    def _prices(self, state: BookState | None, day: str, seed: float, trade: bool) -> Inputs:
        inputs = super()._prices(state, day, seed, trade)
        days, held = inputs.days, state.positions if state else {}
        inputs.delisted, inputs.measured = sorted(self.payouts), list(self.measured)
        inputs.quotes = {name: self.quotes[name] for name in self.symbols}
        # A backtest takes a long gap for a delisting. Here only the user can say so.
        actions = days.actions.take(days.actions.ratio > 0)
        cost_rate = days.cost_rate[-1:].copy()
        for column, (name, (price, bid, ask, _, problem, *_)) in enumerate(inputs.quotes.items()):
            if name in held and (cash := self.payouts.get(name)) is not None:
                actions = Actions(
                    *map(np.append, actions, (len(days.dates) - 1, column, 0.0, cash))
                )
            elif name in held and problem:
                inputs.notes.append(Note(CARRIED, name, {"problem": problem}))
            if price and bid and ask and not problem:
                # The midpoint and half the spread come to buying at the ask or selling at the bid.
                cost_rate[0, column] = (ask - bid) / 2 / price
        marks = days.marks.copy()
        inputs.days = days._replace(actions=actions, cost_rate=cost_rate, marks=marks, prices=marks)
        self._find_outages(held, inputs)
        inputs.notes += self._holes(state) if state else []
        self._set_aside_splits(state, inputs)
        self._estimate_spreads(inputs)
        return inputs

    def _with_today(self, history: Market) -> Market:
        """The history, and a row for today that has only closes and actions."""
        symbols, found = history.symbols, self.quotes
        usable = {x: q.price for x, q in found.items() if not q.problem and x not in self.payouts}
        blank = np.full(len(symbols), np.nan)
        fields = {name: np.vstack([values, blank]) for name, values in history.fields.items()}
        fields["close"][-1] = [usable.get(name, np.nan) for name in symbols]
        # A loaded market has a delisted share's cash as one last close. A book is paid it instead.
        for column, row in enumerate(last_priced(history.close)):
            if history.close[row, column] == self.events.delisted.get(symbols[column]):
                fields["close"][row, column] = np.nan
        ratio, cash = np.array([self.today.get(name, NO_ACTION) for name in symbols], float).T
        added = Actions.from_tables(cash[None], ratio[None])
        added = added._replace(row=added.row + len(history.dates))
        members, rate = (
            None if x is None else np.concatenate([x, x[-1:]])
            for x in (history.members, history.cash_rate)
        )
        return replace(
            history,
            dates=np.append(history.dates, np.datetime64(self.day, "D")),
            fields=fields,
            actions=Actions(*map(np.concatenate, zip(history.actions, added, strict=True))),
            scores={},
            members=members,
            cash_rate=rate,
        )

    def _question_payouts(self) -> None:
        """Hold back a delisting payout far from the last price, as it may be a typing error."""
        booked = {
            x["symbol"]: x["per_share"] for x in self.book.tables["actions"] if x["ratio"] == 0
        }
        for name, cash in self.payouts.items():
            column = self.symbols.index(name)
            last, row = self.tape.marks[-1, column], last_priced(self.tape.market.close)[column]
            confirmed = str(self.events.real_moves.get(name, "")) > self.dates[row]
            quote, within = self.quotes[name], USUAL_PAYOUT
            if quote.price and not quote.problem:
                # It still trades, so the payout can hardly differ from its price.
                last, within = quote.price, quotes.AGREEMENT
            usual = last / within <= cash <= last * within
            if not (usual or booked.get(name) == cash or confirmed or row < 0):
                self.payouts[name] = None
                self.notes.append(
                    Note(ODD_PAYOUT, name, {"cash": cash, "last": last, "day": self.day})
                )

    def _find_outages(self, held: Iterable[str], inputs: Inputs) -> None:
        history = self.history
        unfetched = {x.symbol: x.message for x in history.findings if x.kind == pulls.NOT_FETCHED}
        priced = last_priced(history.close)
        silent = len(history.dates) - 1 - priced
        wanted = (silent < history.delisting_wait) | [name in unfetched for name in self.symbols]
        wanted &= priced >= 0
        wanted &= True if history.members is None else history.members[-1]
        out = (silent > 0) & (wanted | np.isin(self.symbols, list(held)))
        names = sorted({self.symbols[column] for column in out.nonzero()[0]} - set(self.payouts))
        inputs.notes += [Note(OUTAGE, name) for name in names]
        # Stored history that reaches yesterday still lacks any split or distribution of today.
        for name, days in zip(self.symbols, silent, strict=True):
            if name in unfetched and not days:
                advice = "Any split or distribution of today is booked by a later run."
                inputs.notes.append(Note(TEXT, name, {"text": unfetched[name], "advice": advice}))
        inputs.outages = names + [name for name, cash in self.payouts.items() if cash is None]

    def _holes(self, state: BookState) -> Iterator[Note]:
        """Recent days that the book has passed, and that a holding's history still skips."""
        history, held = self.history, state.positions
        for row in range(self.row(state.day))[-history.delisting_wait :]:
            for column in np.flatnonzero(np.isnan(history.close[row]) & (history.close[-1] > 0)):
                name, day = self.symbols[column], self.dates[row]
                if name in held and day > self.book.seed["date"]:
                    yield Note(HOLE, name, {"date": day})

    def _set_aside_splits(self, state: BookState | None, inputs: Inputs) -> None:
        """Neither trade nor mark a price that has moved as an unannounced split would move it."""
        days, symbols = inputs.days, self.symbols
        window = self.tape.market.between(state.day if state else self.history.dates[-1], self.day)
        marks = self.tape.marks[-len(window.dates) :]
        # `trusted` has each price as it would be had only its actions moved it since the last run.
        trusted = np.full(marks.shape, np.nan)
        corrected = [x.symbol for x in inputs.entries if x.shares or x.ratio not in (None, 1)]
        booked = np.where(np.isin(symbols, corrected), 0, state.marks if state else 0)
        trusted[0] = np.where(booked > 0, booked, marks[0])
        trusted = carry_forward(trusted, window.actions)[0]
        drift = np.vstack([np.ones(len(symbols)), marks / trusted])
        far = size(drift) > BACK_IN_RANGE
        listed = last_priced(self.tape.market.until(window.dates[0]).close) >= 0
        # Today's actions have passed no check yet: a spin-off can come as split and dividend both.
        watched = {*self.today, *(state.suspects if state else ())}
        restated = corrections.restated(self.history, self.book, self.events)
        for column, name in enumerate(symbols):
            suspect = far[-1, column] and listed[column]
            moves = drift[1:, column] / drift[:-1, column]
            suspect = suspect and (name in watched or any(map(_is_like_a_split, moves)))
            since = date.fromisoformat(self.day) - self.events.real_moves.get(name, date.min)
            if not (suspect or name in restated) or since.days <= REAL_MOVE_DAYS:
                self._set_aside_odd_closes(inputs, column, drift[:, column], marks[:, column])
                continue
            carried = trusted[:, column]
            days.marks[:, column], days.quotes[:, column] = carried[-len(days.dates) :], np.nan
            if inputs.last_close is not None:
                inputs.last_close = np.where(np.equal(symbols, name), carried[0], inputs.last_close)
            inputs.suspects.append(name)
            # Once the move is in the history, a rule would read it as a crash.
            if far[-2, column] or name in restated:
                inputs.outages.append(name)
            facts = {"was": carried[-1], "now": marks[-1, column], "day": self.day}
            inputs.notes.append(Note(SUSPECT, name, facts))

    def _set_aside_odd_closes(
        self, inputs: Inputs, column: int, drift: np.ndarray, marks: np.ndarray
    ) -> None:
        """Mark no close that is far from the prices on both sides of it, while those agree.

        `marks` run from the last run's day to today. `drift` has the last run's quote and then each
        of them, as a multiple of that quote after any actions.
        """
        name, dates = self.symbols[column], self.dates[-len(marks) :]
        usual = max(corrections.usual_move(self.history.close[:, column]), LEAST_USUAL_MOVE)
        for at, (before, close, after) in enumerate(zip(drift, drift[1:], drift[2:], strict=False)):
            if min(size(close / before), size(close / after)) > usual >= size(after / before):
                kept = marks[at] * before / close
                if at:
                    inputs.days.marks[at - 1, column] = kept
                elif inputs.last_close is not None:
                    inputs.last_close = inputs.last_close.copy()
                    inputs.last_close[column] = kept
                # If that close is yesterday's, a rule would decide on it, so the rebalance waits.
                inputs.outages += [name] if at == len(marks) - 2 else []
                facts = {"close": marks[at], "date": dates[at], "kept_at": kept}
                inputs.notes.append(Note(ODD_CLOSE, name, facts))

    def _estimate_spreads(self, inputs: Inputs) -> None:
        """Where there is no bid and ask, the cost criterion uses an estimate from daily bars."""
        tradable = zip(inputs.quotes.items(), inputs.days.quotes[-1] > 0, strict=True)
        unquoted = [name for (name, quote), trades in tradable if trades and not quote.bid]
        if unquoted and self.history.fields.keys() >= {"open", "high", "low"}:
            estimates = spreads.from_bars(self.history.select(unquoted, trim=False))
            inputs.estimates = (estimates["half_spread_bps"] / BPS_PER_UNIT).to_dict()
        if self.state is None and unquoted and not any(x.bid for x in inputs.quotes.values()):
            inputs.notes.insert(0, Note(NO_BID_AND_ASK))


def _is_like_a_split(move: float) -> bool:
    ratio = split_ratio(size(move), SPLIT_LIKENESS) or 0
    return ratio == 1.5 or (ratio > 1 and ratio % 1 == 0)


def _consolidated_costs(book: BookFile, events: Events) -> list[FillCost]:
    """What recent fills would have paid at the whole market's best quotes, which are free later."""
    recent = {run["date"]: run for run in book.good_runs[-COST_RUNS:]}
    newest = {(row["date"], row["symbol"]): row for row in book.tables["costs"]}
    wanted = [x for x in newest.values() if x["basis"] != CONSOLIDATED and x["date"] in recent]
    wanted = [x for x in wanted if alpaca.could_list(events.ticker(x["symbol"]))]
    found: list[FillCost] = []
    if not (wanted and alpaca.keys()):
        return found
    # An account may not be entitled to them. The record then says how its costs were measured.
    with suppress(DataError), alpaca.market_data() as client:
        for row in wanted:
            day, symbol, ticker = row["date"], row["symbol"], events.ticker(row["symbol"])
            at = datetime.fromisoformat(recent[day]["at"])
            raw = spreads.quotes_before(client, alpaca.to_alpaca(ticker), at)
            bid, ask = np.array([(x["bp"], x["ap"]) for x in raw], float).reshape(-1, 2).T
            quote = formats.load_inputs(recent[day]["inputs"]).quotes[symbol]
            middle, filled = (bid + ask) / 2, quote.price or np.nan
            sound = (bid > 0) & (bid <= ask) & (ask - bid <= MAX_MARKET_SPREAD * middle)
            sound &= (middle <= filled * quotes.AGREEMENT) & (middle >= filled / quotes.AGREEMENT)
            if sound.any():
                half = np.median((ask - bid)[sound] / 2 / middle[sound])
                found.append(FillCost(day, symbol, CONSOLIDATED, row["value"], row["value"] * half))
    return found
