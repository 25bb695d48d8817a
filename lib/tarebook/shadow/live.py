"""Today, served live: fresh history with one more row, made of quotes and today's actions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from math import isnan

import numpy as np

from tarebook import clock
from tarebook.data import specs
from tarebook.data.costs import quotes
from tarebook.data.yahoo import pulls
from tarebook.data.yahoo.snapshots import Snapshots
from tarebook.errors import DataError
from tarebook.harness.plan import Plan
from tarebook.market.actions import DELISTED_AFTER_DAYS, Actions, carry_forward
from tarebook.market.market import Market
from tarebook.shadow.cycle import by_name, in_order
from tarebook.shadow.old_step.tape import Tape
from tarebook.shadow.records import Action, Adjustment, Inputs, Served, State
from tarebook.shadow.source import Source
from tarebook.sleeves.strategy import WARMING_UP
from tarebook.workspace.events import how_to_confirm, how_to_delist, read_events
from tarebook.workspace.folders import here

# A move within this share of 3 for 2, or of any whole ratio from 2, looks like a split.
SPLIT_LIKENESS = 0.05
# A suspect stays one until its price is back within this factor of its last good mark.
BACK_IN_RANGE = 1.25
REAL_MOVE_DAYS = 30


class StaleData(DataError):
    """History or quotes that are too old to act on."""


def open_live(plan: Plan, day: str) -> "Live":
    """Pull history, then quotes, so that the quotes are as fresh as they can be."""
    history, today = open_history(plan)
    calendar, yesterday = history.calendar, history.calendar.previous_day(day)
    if history.dates[-1] < yesterday:
        raise StaleData(
            f"The price history ends on {history.dates[-1]}, before {yesterday}. Nothing was "
            "traded. Check the network, and run this again before the close."
        )
    found, now = quotes.live_quotes(history.symbols), clock.now()
    if now >= calendar.close_time(day):
        raise StaleData(f"The market closed on {day} before the quotes came. Nothing was traded.")
    served = {name: Served(None, problem="no quote") for name in history.symbols}
    for name, quote in found.items():
        price, bid, ask = (None if isnan(x) else x for x in (quote.price, quote.bid, quote.ask))
        problem = quote.why_unusable(now, calendar) or ""
        served[name] = Served(price, bid, ask, quote.time.isoformat(), problem)
    if all(quote.problem for quote in served.values()):
        problems = ", ".join(sorted({quote.problem for quote in served.values()}))
        raise StaleData(f"No quote can be used ({problems}). Nothing was traded. Try again.")
    return Live(plan, history.until(yesterday), day, today, served)


def open_history(plan: Plan) -> tuple[Market, Mapping[str, tuple[float, float]]]:
    """Yahoo's finished days, from a snapshot that is kept, and the actions of today's bar."""
    pull = pulls.pull(here(), *specs.needs(plan))
    if pull.snapshot is None:
        reasons = " ".join(pulls.describe_failures(pull.failures))
        raise StaleData(f"No prices came from Yahoo, and nothing was traded. {reasons}")
    Snapshots(here()).cite(pull.snapshot)
    market = specs.load_market(plan, pull.snapshot, offline=True)
    return with_outages(market, read_events().delisted), pull.today


def with_outages(market: Market, delisted: Iterable[str]) -> Market:
    """A failed fetch is no fault here. Rules stop seeing a symbol once the user delists it."""
    findings = [
        replace(x, severity="warning") if x.kind == pulls.NOT_FETCHED else x
        for x in market.findings
    ]
    gone, members = np.isin(market.symbols, list(delisted)), market.members
    if gone.any():
        priced_later = np.logical_or.accumulate(~np.isnan(market.close[::-1]))[::-1]
        members = (priced_later | ~gone) & (True if members is None else members)
    return replace(market, findings=tuple(findings), members=members)


class Live(Source):
    """`today` has each symbol's (ratio, cash) from its unfinished bar."""

    closed = False

    def __init__(
        self,
        plan: Plan,
        history: Market,
        day: str,
        today: Mapping[str, tuple[float, float]],
        served: dict[str, Served],
    ) -> None:
        super().__init__(plan, history)
        self.served, self.events = served, read_events()
        usable = {
            name: quote.price
            for name, quote in served.items()
            if quote.price and not quote.problem and name not in self.events.delisted
        }
        extended = _with_day(history, day, in_order(self.symbols, usable, np.nan), today)
        self.tape = Tape(extended, replace(plan.settings, fill="close"))

    def decide(self, state: State | None, inputs: Inputs) -> None:
        if inputs.outages and not inputs.legs:
            raise StaleData(
                f"The history of {', '.join(inputs.outages)} is not sound up to yesterday, so "
                f"nothing was traded and the rebalance stays owed. {' '.join(inputs.notes)}"
            )
        super().decide(state, inputs)
        if state is None and WARMING_UP in inputs.notes:
            raise DataError(f"{WARMING_UP}. No book was started on {self.history!r}.")
        if state is None and inputs.targets is None and inputs.orders is None:
            raise DataError("The rules made no decision, so no book was started. Try another day.")

    def _prices(self, state: State | None, day: str, seed: float, late: list[Adjustment]) -> Inputs:
        inputs = super()._prices(state, day, seed, late)
        held, delisted = state.positions if state else {}, self.events.delisted
        # A backtest takes a long gap for a delisting. Here only the user can say so.
        inputs.actions = [x for x in inputs.actions if x.ratio and x.symbol not in delisted]
        inputs.actions += [Action(day, x, 0.0, cash) for x, cash in delisted.items() if x in held]
        inputs.delisted = sorted(delisted.keys() & set(self.symbols))
        inputs.quotes = dict(self.served)
        for column, name in enumerate(self.symbols):
            price, bid, ask, _, problem = self.served[name]
            if price and bid and ask and not problem:
                # The midpoint and half the spread come to buying at the ask or selling at the bid.
                inputs.cost_rate[column] = (ask - bid) / 2 / price
            if problem and name in held and name not in delisted:
                inputs.notes.append(f"{name} is carried at its last price: {problem}.")
        self._find_outages(held, inputs)
        self._set_aside_splits(state, inputs)
        return inputs

    def _find_outages(self, held: Iterable[str], inputs: Inputs) -> None:
        history = self.history
        unfetched = [x.symbol or "" for x in history.findings if x.kind == pulls.NOT_FETCHED]
        missing = np.isnan(history.close[-DELISTED_AFTER_DAYS:])
        wanted = ~missing.all(axis=0) | np.isin(self.symbols, unfetched)
        wanted &= ~np.isnan(history.close).all(axis=0)
        wanted &= True if history.members is None else history.members[-1]
        out = missing[-1] & (wanted | np.isin(self.symbols, list(held)))
        inputs.outages = sorted({self.symbols[x] for x in out.nonzero()[0]} - set(inputs.delisted))
        for name in inputs.outages:
            inputs.notes.append(f"{name} has no close for yesterday. {how_to_delist(name)}")

    def _set_aside_splits(self, state: State | None, inputs: Inputs) -> None:
        """Neither trade nor mark a price that has moved as an unannounced split would move it."""
        market = self.tape.market
        window = market.between(state.day if state else self.history.dates[-1], inputs.day)
        marks = self.tape.marks[-len(window.dates) :]
        # Each price as it would be had only its actions moved it since the book last trusted it.
        corrected = {x.symbol for x in inputs.adjustments if x.shares or _is_split(x.action)}
        booked = {x: mark for x, mark in state.marks.items() if x not in corrected} if state else {}
        trusted = np.full(marks.shape, np.nan)
        trusted[0] = in_order(self.symbols, by_name(self.symbols, marks[0]) | booked)
        trusted = carry_forward(trusted, window.actions)[0]
        drift = np.log(np.vstack([np.ones(len(self.symbols)), marks / trusted]))
        move = np.exp(abs(np.diff(drift, axis=0)))
        nearest = np.where(move < 1.75, 1.5, move.round())
        far = abs(drift) > np.log(BACK_IN_RANGE)
        # Today's actions have passed no check yet: a spin-off can come as split and dividend both.
        watched = [x.symbol for x in inputs.actions if x.date == inputs.day]
        suspect = np.isin(self.symbols, watched + (state.suspects if state else []))
        suspect |= (abs(move / nearest - 1) < SPLIT_LIKENESS).any(axis=0)
        suspect &= far[-1] & ~np.isnan(market.until(window.dates[0]).close).all(axis=0)
        for column in suspect.nonzero()[0]:
            name, carried = self.symbols[column], trusted[:, column].tolist()
            confirmed = self.events.real_moves.get(name, date.min)
            if (date.fromisoformat(inputs.day) - confirmed).days <= REAL_MOVE_DAYS:
                continue
            for marked, mark in zip(inputs.marks[::-1], carried[::-1], strict=False):
                marked[column] = mark
            if inputs.last_close:
                inputs.last_close[column] = carried[0]
            inputs.price[column] = carried[-1]
            inputs.suspects.append(name)
            inputs.unquoted.append(name)
            # Once the move is in the history, a rule would read it as a crash.
            if far[-2, column]:
                inputs.outages.append(name)
            inputs.quotes[name] = inputs.quotes[name]._replace(problem="looks like a split")
            inputs.notes.append(
                f"{name} went from {carried[-1]:g} to {marks[-1, column]:g}, which looks like an "
                "unannounced split, so it is neither traded nor marked. "
                + how_to_confirm(name, inputs.day)
            )


def _is_split(action: Action | None) -> bool:
    return action is not None and action.ratio != 1


def _with_day(
    history: Market, day: str, prices: np.ndarray, today: Mapping[str, tuple[float, float]]
) -> Market:
    """The history, and a row for today that has only closes and actions."""
    blank = np.full(len(prices), np.nan)
    ratio, cash = np.array([today.get(name, (1.0, 0.0)) for name in history.symbols], float).T
    added = Actions.from_tables(cash[None], ratio[None])
    added = added._replace(row=added.row + len(history.dates))
    members, rate = (
        None if x is None else np.concatenate([x, x[-1:]])
        for x in (history.members, history.cash_rate)
    )
    return replace(
        history,
        dates=np.append(history.dates, np.datetime64(day, "D")),
        fields={
            name: np.vstack([values, prices if name == "close" else blank])
            for name, values in history.fields.items()
        },
        actions=Actions(*map(np.concatenate, zip(history.actions, added, strict=True))),
        scores={},
        members=members,
        cash_rate=rate,
    )
