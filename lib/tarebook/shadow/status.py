"""How a book stands: its NAV against the expected one, its criteria, and what needs attention."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.book.orders import WORDING, Reason
from tarebook.book.settings import Settings
from tarebook.calendar import NYSE, SCHEDULES, get_calendar
from tarebook.errors import TarebookError
from tarebook.shadow import criteria, day, formats, store
from tarebook.shadow.criteria import Attempt
from tarebook.shadow.day import Adjustment, BookState, FillCost, Inputs, Note
from tarebook.shadow.store import EQUAL, EXPECTED, BookFile
from tarebook.workspace.events import EVENTS_FILE, how_to_confirm, how_to_delist
from tarebook.workspace.exit_criteria import ExitCriteria
from tarebook.workspace.folders import find_workspace
from tarebook.workspace.modes import HALTED, Mode, current_mode
from tarebook.workspace.store import StoreError

# Targets that differ by more than this share of NAV were decided on different data.
SAME_TARGET = 0.01
# Paying a rebalance's costs shrinks its buys by less than this share of NAV.
ROUTINE_SHORTFALL = 0.01
MAX_FAILURES = 3
FAILURE, OVERDUE = "failure", "overdue"
REHEARSED = "This is a rehearsal on past days, none of which counts towards the exit criteria."
_EVENTS = f"research/{EVENTS_FILE}"
CHECK_JOB = "See that the job runs in the half hour before the close: `tarebook doctor` checks."
# For each code that a note may have: what happened, and what to do.
_NOTES = {
    day.CARRIED: (
        "{symbol} is carried at its last price: {problem}.",
        "The next run marks it at its official close.",
    ),
    day.OUTAGE: ("{symbol} has no close for yesterday.", how_to_delist("{symbol}")),
    day.HOLE: (
        "{symbol} still has no prices for {date}, so any split or distribution of that day is "
        "not booked.",
        "If Yahoo lists one later, it is booked then.",
    ),
    day.SUSPECT: (
        "{symbol} went from {was:g} to {now:g}, which looks like an unannounced split, so it is "
        "neither traded nor marked.",
        how_to_confirm("{symbol}", "{day}"),
    ),
    day.DOUBTED_ACTION: (
        "{symbol}: the data gives {posted} on {date}, which prices do not bear out. The book keeps "
        "{kept}.",
        f'Add rejected."{{symbol}}" = {{date}} to {_EVENTS} if the book is right, or '
        'accepted."{symbol}" = {date} if the data is.',
    ),
    day.ODD_PAYOUT: (
        "{symbol} is delisted at {cash:g} a share, but last traded at {last:g}, so that is not "
        "booked.",
        f'Correct it in {_EVENTS} or, if it is right, add real_moves."{{symbol}}" = {{day}}.',
    ),
    day.ODD_CLOSE: (
        "{symbol}'s close of {close:g} on {date} is far from its prices before and after, so it is "
        "marked at {kept_at:g}.",
        "Nothing is needed if the close was wrong. A rebalance waits for the next one.",
    ),
    day.NO_BID_AND_ASK: (
        "Fills have no bid and ask, so their cost is estimated from daily bars, and not measured.",
        "The cost criterion can be met on that estimate. To measure it, set Alpaca's free keys.",
    ),
    day.QUOTES_FAILED: ("One source of quotes failed, and the other was used.", "{error}"),
    day.BACKTEST_FAILED: ("The expected NAV waits, as the backtest failed.", "{error}"),
}


class Concern(NamedTuple):
    """Something that needs attention, and what to do about it."""

    code: str
    text: str
    advice: str = ""
    symbol: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".rstrip()


class _Cut(NamedTuple):
    """The dollars of an order that were refused or left unfilled."""

    date: str
    symbol: str
    reason: str
    value: float


class Status:
    """`nav` is as last marked. `expected_nav` is at the last official close, as are `closes`.

    `concerns` are what needs attention, and `attention` has each as a sentence or two.
    """

    meaning = criteria.MEANING

    def __init__(self, path: Path, book: BookFile, halt: str = "") -> None:
        self.path, self._book, self.state = path, book, book.state
        self.name, self.kind = book.name, book.kind
        self.seed, self.first_day = book.seed.get("seed"), book.seed.get("date")
        self.sleeves = [tuple(sleeve) for sleeve in json.loads(book.seed.get("sleeves", "[]"))]
        state, last = book.state, book.good_runs[-1] if book.state else {}
        snapshot = book.tables["snapshots"][-1] if state else {}
        self.last_day, self.nav, self.cash = (snapshot.get(x) for x in ("date", "nav", "cash"))
        self.expected_nav, self.data = last.get("expected_nav"), last.get("source") or ""
        context = json.loads(last.get("context") or "{}")
        # Format 1 says so only in its description of the data.
        self.simulated = context.get("simulated", self.data.startswith("SIMULATED"))
        self._runs, self.closes, self._cuts = _runs(book), _closes(book), _cuts(book)
        ran = {run["date"] for run in book.good_runs}
        missed = {run.date for run in self._runs if run.outcome == store.MISSED}
        # A day that ran is also noted as missed if its rebalance came to light only later.
        self._ran, self.days, self.missed_days = ran, len(ran), len(missed - ran)
        self.not_traded: dict[str, float] = {}
        for cut in self._cuts:
            self.not_traded[cut.reason] = self.not_traded.get(cut.reason, 0) + cut.value
        self.causes = [
            x for x in criteria.CAUSES if x != criteria.UNPAID or self.kind == store.PAPER
        ]
        owed = state.due if state and state.owed else None
        self.rebalances = criteria.rebalance_log(self._runs, owed)
        counts = self.kind != store.REHEARSAL
        self.idle_days = self._idle_days() if counts and state else []
        self._goal = ExitCriteria.model_validate_json(book.seed.get("criteria", "{}"))
        if (break_even := context.get("break_even_bps")) is not None:
            limit = min(break_even, self._goal.max_execution_cost_bps)
            self._goal = self._goal.model_copy(update={"max_execution_cost_bps": limit})
        counted = self._runs if counts else []
        navs = np.column_stack([self.closes.nav, self.closes.expected_nav])
        navs = np.vstack([[self.seed or 1] * 2, navs])
        year = get_calendar(book.seed["calendar"] if counts and state else NYSE).days_per_year
        self.criteria = criteria.score(
            self._goal, counted, navs, _costs(book), self.rebalances, year
        )
        self.criteria_met = all(entry.state == criteria.MET for entry in self.criteria)
        self.beyond_repair = criteria.beyond_repair(counted, self.rebalances if counts else {})
        self.forward = None
        if counts and state:
            # The count never falls, whatever is later deleted from the workspace.
            contexts = {run.get("context") or "{}" for run in book.good_runs}
            returns = book.tables["forward_returns"]
            self.forward = criteria.forward_verdict(
                np.array([(x["strategy"], x["benchmark"], x["cash"]) for x in returns]),
                max(json.loads(text).get("specs", 1) for text in contexts),
                context.get("information_ratio"),
                context.get("benchmark", Settings().benchmark_name),
                year,
            )
        self.concerns = list(self._concerns())
        # A halt that a run met is already among the failures.
        if halt and not any(concern.code == FAILURE for concern in self.concerns):
            self.concerns.insert(0, Concern(FAILURE, halt))
        self.attention = list(map(str, self.concerns))

    def __repr__(self) -> str:
        table = self.criteria_table.to_string(index=False)
        return f"{self.summary}\n\n{table}\n{self.meaning}"

    @property
    def headline(self) -> str:
        count = len(self.attention)
        needs = {0: "Nothing needs", 1: "One thing needs"}.get(count, f"{count} things need")
        latest = max(run.date for run in self._runs)
        return f"{needs} attention in the {self.kind} book {self.name}, as of {latest}."

    @property
    def summary(self) -> str:
        return "\n".join([self.headline, *(f"  ! {x}" for x in self.attention), *self.standing])

    @property
    def standing(self) -> list[str]:
        """Where the book stands, a sentence or two a line."""
        if not self.state:
            return ["No run has succeeded yet, so the book is not seeded."]
        lines = [
            f"NAV ${self.nav:,.2f} on {self.last_day}, of which ${self.cash:,.2f} is cash; "
            f"seeded with ${self.seed:,.2f} on {self.first_day}. "
            f"Days run: {self.days:,}; missed: {self.missed_days:,}."
        ]
        if len(self.closes):
            last = self.closes.iloc[-1].round(2) + 0.0
            causes = ", ".join(f"{x.replace('_', ' ')} {last[x]:+,.2f}" for x in self.causes)
            lines.append(
                f"At the close of {self.closes.index[-1]:%Y-%m-%d}: ${last.nav:,.2f} against an "
                f"expected ${last.expected_nav:,.2f}, a gap of {last.gap:+,.2f} ({causes})."
            )
        lines.append(f"Data: {self.data}")
        if self.not_traded:
            amounts = ", ".join(f"${usd:,.2f} ({why})" for why, usd in self.not_traded.items())
            lines.append(f"Not traded since the first day: {amounts}.")
        return [*lines, self.forward.answer if self.forward else REHEARSED]

    @cached_property
    def runs(self) -> pd.DataFrame:
        return pd.DataFrame(self._runs)

    @cached_property
    def fills(self) -> pd.DataFrame:
        return self._book.frame("fills")

    @cached_property
    def actions(self) -> pd.DataFrame:
        return self._book.frame("actions")

    @property
    def positions(self) -> pd.DataFrame:
        state = self.state
        rows = zip(state.symbols, state.book.shares, state.marks, strict=True) if state else ()
        table = pd.DataFrame([x for x in rows if x[1]], columns=["symbol", "shares", "price"])
        table["value"] = table.shares * table.price
        return table.assign(weight=table.value / (self.nav or 1)).set_index("symbol")

    @property
    def last_fills(self) -> pd.DataFrame:
        """The fills of the last day that had any."""
        return self.fills[self.fills.date == self.fills.date.max()].set_index("symbol")

    @property
    def criteria_table(self) -> pd.DataFrame:
        rows = [
            (name.replace("_", " "), "n/a" if x is None else f"{round(x, 1):g}", target, state, how)
            for name, state, x, target, how in self.criteria
        ]
        return pd.DataFrame(rows, columns=["criterion", "so far", "target", "state", "measured as"])

    @property
    def prices(self) -> pd.DataFrame:
        """The official closes that the book was given, by date and symbol."""
        return self._book.prices

    @cached_property
    def sleeve_targets(self) -> list[pd.DataFrame]:
        """For each sleeve, its weights by the day on which they traded and by symbol."""
        decided = {each.day: each.sleeves for each in self._book.inputs if each.sleeves}
        return [
            pd.DataFrame({date: targets[number] for date, targets in decided.items()}).T.fillna(0.0)
            for number in range(len(self.sleeves))
        ]

    @cached_property
    def incidents(self) -> pd.DataFrame:
        """The date and text of all that has ever needed attention."""
        failed = (run for run in self._runs if run.outcome != store.OK)
        failed = (x for x in failed if x.outcome != store.MISSED or x.date not in self._ran)
        found = [(x.date, f"Run {x.outcome}. {x.message}".rstrip()) for x in failed]
        found += [(date, f"Run {store.MISSED}.") for date in self.idle_days]
        late = ((date, x) for date, x in self.rebalances.items() if x != criteria.FIRED)
        found += [(date, f"The rebalance due on {date}: {fate}.") for date, fate in late]
        found += [(x.day, concern.text) for x in self._book.inputs for concern in _served(x)]
        for (date, reason), cuts in _by_day_and_reason(self._cuts):
            found.append((date, f"Not traded, {reason}: {', '.join(x.symbol for x in cuts)}."))
        return pd.DataFrame(sorted(found, key=lambda x: x[0]), columns=["date", "text"])

    def as_dict(self) -> dict[str, Any]:
        plain = (
            "name kind data seed first_day last_day days missed_days nav expected_nav cash "
            "rebalances criteria_met beyond_repair not_traded attention"
        )
        closes, forward = self.closes, self.forward
        close = {"date": closes.index[-1].date(), **closes.iloc[-1]} if len(closes) else None
        return {
            "book": str(self.path),
            **{key: getattr(self, key) for key in plain.split()},
            "last_close": close,
            "positions": self.state.positions if self.state else {},
            "criteria": [criterion._asdict() for criterion in self.criteria],
            "concerns": [concern._asdict() for concern in self.concerns],
            "forward": forward and forward._asdict() | {"answer": forward.answer},
        }

    def _idle_days(self) -> list[str]:
        """A book that has stopped has not recorded the days and rebalances that it misses."""
        calendar, every = get_calendar(self._book.seed["calendar"]), self._book.seed["every"]
        idle = calendar.between(str(self.last_day), calendar.last_closed_day(clock.now()))[1:]
        if not len(idle):
            return []
        dates = calendar.rebalance_days(every) if every in SCHEDULES else json.loads(every)
        for date in np.intersect1d(idle, np.array(dates, "datetime64[D]")).astype(str).tolist():
            last, fate = max(self.rebalances.items(), default=("", ""))
            if fate == criteria.OWED:
                self.rebalances[last] = criteria.LAPSED
            self.rebalances[date] = criteria.OWED
        return idle.astype(str).tolist()

    def _concerns(self) -> Iterator[Concern]:
        for x in criteria.unhandled_failures(self._runs)[-MAX_FAILURES:]:
            yield Concern(FAILURE, f"The run of {x.date} {x.outcome}: {x.message}")
        if self.idle_days:
            text = f"Days missed since the run of {self.last_day}: {len(self.idle_days)}."
            yield Concern(OVERDUE, text, CHECK_JOB)
        if self.state:
            yield from self._of_the_last_run(self.state)
        if self.beyond_repair and self.kind == store.FORWARD:
            text = (
                f"This book cannot meet its exit criteria, as {' and '.join(self.beyond_repair)}."
            )
            advice = f"To count afresh, run `tarebook shadow {self.name} --restart`."
            yield Concern("beyond_repair", text, advice)
        cost, limit = self.criteria[2].value, self._goal.max_execution_cost_bps
        if cost is not None and cost >= limit:
            text = f"Trading costs more than the {limit:.1f} bps that its criterion allows."
            yield Concern("cost", text, "Study the spec again at the cost that status shows.")
        if self.forward and self.forward.edge_ruled_out:
            text = "The days since freezing rule out the edge that the study found."
            yield Concern("edge_ruled_out", text, "Think about retiring the spec.")

    def _of_the_last_run(self, state: BookState) -> Iterator[Concern]:
        run = self._book.good_runs[-1]
        inputs = formats.load_inputs(run["inputs"])
        earlier = [x["date"] for x in self._book.tables["closes"] if x["cycle"] < run["id"]]
        yield from _served(inputs, earlier)
        if len(missed := inputs.days.dates[:-1]):
            text = f"Days missed before this run: {len(missed)}, from {missed[0]}."
            yield Concern("missed", text, "" if self.kind == store.REHEARSAL else CHECK_JOB)
        due, fate = max(self.rebalances.items(), default=("", criteria.FIRED))
        if fate not in (criteria.FIRED, criteria.LATE) or inputs.rebalance == day.CATCH_UP:
            legs = f" ({', '.join(state.owed)} did not trade)" if state.owed else ""
            advice = "The next run that can trade it will." if fate == criteria.OWED else ""
            yield Concern("rebalance", f"The rebalance due on {due}: {fate}{legs}.", advice)
        balance = state.book.balance
        if balance.tripped:
            text = f"The {WORDING[Reason(balance.tripped)]} has tripped, so the book only sells."
            yield Concern("breaker", text, "It holds back one rebalance, and then rearms.")
        if balance.liquidating:
            text = "The book fell below its maintenance margin, and was closed."
            yield Concern("closed", text, "It will not trade again.")
        elif not state.positions:
            yield Concern("cash", "The book holds nothing but cash.", "See that the rules mean it.")
        for (_, reason), cuts in _by_day_and_reason(x for x in self._cuts if x.date == state.day):
            lost, symbols = sum(x.value for x in cuts), ", ".join(x.symbol for x in cuts)
            yield Concern("not_traded", f"Not traded, {reason}: ${lost:,.2f} of {symbols}.")


def read_status(book: Path | str) -> Status:
    """How a book stands. `book` is its file, or its name in the workspace.

    >>> read_status("trend").attention
    """
    workspace = find_workspace()
    path = store.find_book(book, workspace)
    if not (read := store.read_book(path, workspace)).runs:
        raise TarebookError(f"{path} has no run yet. `tarebook shadow` adds one.")
    with suppress(StoreError):
        mode = current_mode(workspace) if workspace and read.kind == store.PAPER else Mode()
        if mode.mode == HALTED and mode.spec == read.name:
            return Status(path, read, mode.lines[0])
    return Status(path, read)


def concern_of(note: Note) -> Concern:
    """A note in words. One with a code of its own brings them as its facts."""
    code, symbol, facts = note
    if code not in _NOTES:
        return Concern(code, facts["text"].rstrip(".") + ".", facts.get("advice", ""), symbol)
    actions = {key: _action(*facts[key]) for key in ("posted", "kept") if key in facts}
    text, advice = (words.format(symbol=symbol, **facts | actions) for words in _NOTES[code])
    return Concern(code, text, advice, symbol)


def _served(inputs: Inputs, closes: Sequence[str] = ()) -> Iterator[Concern]:
    """A run's notes and entries. `closes` are the days that were recorded before it."""
    yield from map(concern_of, inputs.notes)
    routine = (day.SPREAD, day.FEE, day.INTEREST, day.DIVIDEND)
    for entry in inputs.entries:
        if (entry.shares or entry.cash) and entry.code not in routine:
            change = f"{entry.shares:+,.4f} shares, {entry.cash:+,.2f} cash"
            text = f"{entry.symbol or 'Cash'} {_entry(entry)} ({change})."
            advice = "It is booked. See that it is right."
            if wrong := [date for date in closes if entry.date and date >= entry.date]:
                advice += (
                    f" The closes from {wrong[0]} to {wrong[-1]} stay as recorded, without it."
                )
            yield Concern(entry.code, text, advice)


def _entry(entry: Adjustment) -> str:
    if entry.ratio is not None:
        return f"correction: {_action(entry.ratio, entry.per_share or 0)} on {entry.date}"
    if entry.code == day.ACCEPTED:
        return "takes the broker's balance, accepted by rearm"
    return "correction: its past prices were rewritten"


def _action(ratio: float, cash: float) -> str:
    if ratio == 0:
        return f"delisted at ${cash:g} a share"
    parts = [f"a split of {ratio:g} for 1"] * (ratio != 1) + [f"${cash:g} a share"] * (cash != 0)
    return " and ".join(parts) or "nothing"


def _runs(book: BookFile) -> list[Attempt]:
    unfilled = {row["cycle"]: row["unfilled"] for row in book.tables["snapshots"]}
    return [
        Attempt._make([*(run[x] or "" for x in Attempt._fields[:-1]), unfilled.get(run["id"], "")])
        for run in book.runs
    ]


def _closes(book: BookFile) -> pd.DataFrame:
    ours = {run["date"]: run["targets"] for run in book.good_runs if run["targets"]}
    theirs = ((x["date"], x["targets"]) for x in book.tables[f"{EXPECTED}states"] if x["targets"])
    revised = {date for date, targets in theirs if _differ(ours.get(date) or targets, targets)}
    closes = criteria.split_gap(book.tables["closes"], list(_with_unpaid(book)), revised)
    equal = [close["nav"] for close in book.tables[f"{EQUAL}closes"]]
    closes["equal_weight_nav"] = np.array(equal[: len(closes)], float)
    return closes


def _with_unpaid(book: BookFile) -> Iterator[store.Row]:
    """The expected closes, each with the income so far that a paper account has not paid."""
    owed, days = defaultdict[str, float](float), ["", *(x["date"] for x in book.tables["closes"])]
    for action in book.tables[f"{EXPECTED}actions"]:
        if action["reason"] in (day.DISTRIBUTION, day.SPLIT):
            owed[action["date"]] += action["cash"]
    for action in book.tables["actions"]:
        if action["reason"] in (day.DIVIDEND, day.INTEREST):
            # A run books its entries on the close before it.
            owed[days[bisect_left(days, action["date"]) - 1]] -= action["cash"]
    dividends = 0.0
    for close in book.tables[f"{EXPECTED}closes"]:
        dividends += owed[close["date"]]
        unpaid = dividends + (close.get("interest") or 0.0)
        yield close | {"unpaid": unpaid if book.kind == store.PAPER else 0.0}


def _differ(one: str, other: str) -> bool:
    if one == other:
        return False
    first, second = json.loads(one), json.loads(other)
    gaps = ((first.get(x) or 0) - (second.get(x) or 0) for x in first | second)
    return any(abs(gap) > SAME_TARGET for gap in gaps)


def _costs(book: BookFile) -> list[FillCost]:
    """The newest measure of each fill's cost. Format 1 has one total a day, of quoted fills."""
    basis = day.FILLED if book.kind == store.PAPER else day.QUOTED
    early = (x for x in book.tables["snapshots"] if x["quoted_value"])
    costs = [FillCost(x["date"], "", basis, x["quoted_value"], x["slippage"]) for x in early]
    costs += (FillCost._make(x[key] for key in FillCost._fields) for x in book.tables["costs"])
    return list({(cost.date, cost.symbol): cost for cost in costs}.values())


def _cuts(book: BookFile) -> list[_Cut]:
    """All that did not trade, but for the routine room made for costs."""
    cuts = []
    for snapshot in (x for x in book.tables["snapshots"] if x["cuts"] != "[]"):
        marks = json.loads(snapshot["state"])["marks"]
        lost: list[tuple[str, Any, float]] = [
            (symbol, formats.reason_of(code) or code, abs(shares or 0) * marks[symbol])
            for symbol, shares, code in json.loads(snapshot["cuts"])
        ]
        short = sum(value for _, reason, value in lost if reason == Reason.CASH_SHORT)
        cuts += [
            _Cut(snapshot["date"], symbol, WORDING.get(reason, reason), value)
            for symbol, reason, value in lost
            if reason != Reason.CASH_SHORT or short > ROUTINE_SHORTFALL * snapshot["nav"]
        ]
    return cuts


def _by_day_and_reason(cuts: Iterable[_Cut]) -> list[tuple[tuple[str, str], list[_Cut]]]:
    groups = defaultdict(list)
    for cut in cuts:
        groups[cut.date, cut.reason].append(cut)
    return sorted(groups.items())
