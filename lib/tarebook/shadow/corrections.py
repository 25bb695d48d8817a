"""Set a vendor's data against what a book has recorded.

A split or distribution that is new, changed or withdrawn is believed only if prices bear it out.
One that is believed, and is not as it was booked, becomes a correcting entry.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress, islice
from math import isclose
from statistics import median, median_low

import numpy as np

from tarebook.data.yahoo.client import NO_ACTION, Action
from tarebook.errors import DataError
from tarebook.market.actions import Actions, last_priced, size
from tarebook.market.market import PRICE_FIELDS, Market
from tarebook.shadow import formats
from tarebook.shadow.day import (
    ACCEPTED,
    CORRECTION,
    DELISTING,
    DOUBTED_ACTION,
    RESCALED,
    REVISED,
    Adjustment,
    BookState,
    Note,
    Repair,
)
from tarebook.shadow.store import BookFile
from tarebook.workspace.events import Events

# Yahoo rounds each dividend to six places after restating it for later splits.
SAME_AMOUNT = 1e-4
SAME_PRICE = 1e-6
# Closes that were rescaled alike differ by up to this factor, once they are rounded to cents.
SAME_FACTOR = 1.002
# An ordinary day's move is within this many standard deviations, measured over so many days.
DEVIATIONS, DEVIATION_DAYS = 3, 60
# A price gap within this factor proves nothing, however steady the prices usually are.
LEAST_TELLING = 1.02
# How many of a book's latest closes are compared with the vendor's.
CLOSES_COMPARED = 5
# Those of a file lie this many closes back, so that a run of wrong ones does not cover them all.
CLOSES_BACK = (0, 1, 2, 10, 60)


# The date, the symbol and whether it is a delisting, which may share its day with a distribution.
_Key = tuple[str, str, bool]


def usual_move(closes: np.ndarray) -> float:
    """The factor within which a price with these latest closes moves on all but a rare day."""
    moves = abs(np.diff(np.log(closes[closes > 0][-DEVIATION_DAYS - 1 :])))
    # A split does not sway the median, which for normal moves is 0.67 standard deviations.
    return float(np.exp(DEVIATIONS * np.median(moves) / 0.6745)) if len(moves) else 1.0


def doubt_actions(
    market: Market, book: BookFile, events: Events, *, only_changes: bool
) -> tuple[list[Repair], list[Note]]:
    """Repairs for the actions, since the book began, that prices contradict.

    With `only_changes`, those on days that the book has not reached are taken as they come.
    """
    if book.state is None:
        return [], []
    booked, posted = _booked(book), _posted(market)
    repairs, notes = list[Repair](), list[Note]()
    last = book.state.day if only_changes else str(market.dates[-1])
    # Newest first, as a split that the vendor adds or withdraws restates all the days before it.
    for key in sorted(booked.keys() | posted.keys(), reverse=True):
        (date, symbol, delisting), was = key, booked.get(key, NO_ACTION)
        now, day = posted.get(key, NO_ACTION), np.datetime64(date)
        if delisting or not book.seed["date"] < date <= last or symbol not in market.symbols:
            continue
        if (only_changes and _is_same(now, was)) or day in events.accepted.get(symbol, ()):
            continue
        closes, row = market.close[:, market.symbols.index(symbol)], market.dates.searchsorted(day)
        scale = _restatement(market, book, symbol, date, [now.ratio / was.ratio, now.ratio])
        rejected = day in events.rejected.get(symbol, ())
        if scale != 1:
            # The vendor has only rescaled closes that the book saw trade.
            best = was if scale == now.ratio / was.ratio else NO_ACTION
        elif rejected:
            best = NO_ACTION if _is_same(now, was) else was
        else:
            best = _believed(now, was, closes[:row], closes[row:], trusting=only_changes)
        if best != now:
            facts = {"date": date, "posted": now, "kept": best}
            notes += [] if rejected else [Note(DOUBTED_ACTION, symbol, facts)]
            repairs.append(Repair(date, symbol, *best, scale))
            market = repaired(market, repairs[-1:])
            posted = _posted(market)
    return repairs, notes


def repaired(market: Market, repairs: Iterable[Repair]) -> Market:
    """The market with each repair's action, and the prices before it as they traded."""
    for date, symbol, ratio, per_share, scale in repairs:
        day = np.datetime64(date)
        row, column = int(market.dates.searchsorted(day)), market.symbols.index(symbol)
        divisor = np.ones(market.close.shape)
        divisor[:row, column] = scale
        fields = {
            name: values / divisor if name in PRICE_FIELDS else values * divisor
            for name, values in market.fields.items()
        }
        actions = market.actions.take(
            (market.actions.row != row) | (market.actions.column != column)
        )
        actions = actions._replace(cash=actions.cash / divisor[actions.row, actions.column])
        if row < len(market.dates) and (ratio, per_share) != NO_ACTION:
            actions = Actions(*map(np.append, actions, (row, column, ratio, per_share)))
        # A repair settles what was found about that day's action, but not that it has no close.
        is_hole = np.isnan(market.close[row : row + 1, column]).any()
        findings = [x for x in market.findings if (x.symbol, x.date) != (symbol, day) or is_hole]
        market = replace(market, fields=fields, actions=actions.in_order(), findings=(*findings,))
    return market


def restated(market: Market, book: BookFile, events: Events) -> list[str]:
    """The symbols whose past closes the vendor has rescaled, with no split to account for it."""
    found = []
    for name in market.symbols:
        # An action that the user accepts may have rescaled the closes before it.
        since = str(max(events.accepted.get(name, ()), default=""))
        ours = (close for close in book.trusted_closes(name) if close[0] >= since)
        ratios = list(islice(_vendors_over_ours(market, name, ours), CLOSES_COMPARED))
        if ratios and size(median(ratios)) > LEAST_TELLING:
            found.append(name)
    return found


def late_actions(
    market: Market, book: BookFile, payouts: Mapping[str, float | None] | None = None
) -> list[Adjustment]:
    """An entry for each action, up to the book's last day, that is not as it was booked.

    `payouts` has the cash for each delisted share, or None to leave that delisting as it is.
    """
    if book.state is None:
        return []
    booked, posted, entries = _booked(book), _posted(market), []
    # A history that stops short says nothing about the days that it lacks.
    ends = dict(zip(market.symbols, market.dates[last_priced(market.close).clip(0)], strict=True))
    first = max(book.seed["date"], str(market.dates[0]))
    for key in sorted(booked.keys() | posted.keys()):
        (date, symbol, delisting), was = key, booked.get(key, NO_ACTION)
        now, known = posted.get(key, NO_ACTION), min(str(ends.get(symbol, "")), book.state.day)
        if delisting and payouts is not None and was.ratio == 0:
            cash = payouts.get(symbol)
            now = NO_ACTION if symbol not in payouts else was if cash is None else Action(0.0, cash)
        elif delisting or not first <= date <= known:
            continue
        if _is_same(now, was):
            continue
        fills = [(x["date"], x["quantity"]) for x in book.tables["fills"] if x["symbol"] == symbol]
        accepted = (x for x in book.tables["actions"] if x["reason"] == ACCEPTED)
        fills += [(x["date"], x["shares"]) for x in accepted if x["symbol"] == symbol]
        before = _holding(fills, booked, symbol)
        booked[key] = now
        shares, cash = _holding(fills, booked, symbol) - before
        # Shares sold that a reverse split had already taken away are paid back, not held short.
        if before[0] >= 0 > (short := before[0] + shares) and not delisting:
            row = market.dates.searchsorted(np.datetime64(known))
            shares -= short
            cash += short * market.carried[0][row, market.symbols.index(symbol)]
        code = DELISTING if delisting else CORRECTION
        entries.append(Adjustment(symbol, float(shares), float(cash), code, date, *now))
    return entries


def require_same_delistings(market: Market, book: BookFile, state: BookState) -> None:
    """Only later days tell a halt from a delisting, so a longer file may end a holding otherwise.

    No entry could put that right, since the cash has earned interest or been spent.
    """
    rows = (x for x in book.tables["actions"] if x["ratio"] == 0 and x["shares"])
    sold = {x["symbol"]: (x["date"], Action(0.0, x["per_share"])) for x in rows}
    ended = {
        market.symbols[column]: (date, Action(0.0, cash))
        for row, column, ratio, cash in zip(*market.carried[1], strict=True)
        if ratio == 0 and (date := str(market.dates[row])) <= state.day
    }
    priced = compress(market.symbols, last_priced(market.close) >= 0)
    for symbol in sorted({*sold, *state.positions}.intersection(priced)):
        was, now = (x.get(symbol, ("", NO_ACTION)) for x in (sold, ended))
        if was[0] != now[0] or not _is_same(was[1], now[1]):
            ours, theirs = (
                f"delisted on {date} at ${terms.cash:g} a share" if date else "still listed"
                for date, terms in (was, now)
            )
            raise DataError(
                f"The book has {symbol} as {ours}, but the data now has it as {theirs}. No day "
                f"was run. Rehearse again with --restart --on {book.seed['date']}."
            )


def sample_closes(market: Market, state: BookState) -> dict[str, dict[str, float]]:
    """A few of each holding's real closes up to the book's day, newest first."""
    end, samples = market.dates.searchsorted(np.datetime64(state.day), "right"), {}
    for symbol in state.positions:
        closes = market.close[:end, market.columns[symbol]]
        rows = np.flatnonzero(closes > 0)[::-1]
        rows = rows.take(CLOSES_BACK, mode="clip") if len(rows) else rows
        samples[symbol] = {str(market.dates[row]): float(closes[row]) for row in rows}
    return samples


def rescalings(market: Market, book: BookFile, state: BookState) -> Iterator[Adjustment]:
    """Entries for the holdings that the file now values otherwise on the book's last day.

    Each new payout or split rewrites all earlier adjusted prices, which is no gain or loss. If any
    close stands, the others were only corrected or filled in, and the shares stand too.
    """
    samples = formats.load_inputs(book.good_runs[-1]["inputs"]).samples
    marks = market.carried[0][market.dates.searchsorted(np.datetime64(state.day))]
    for symbol, shares, was, now in zip(
        state.symbols, state.book.shares.tolist(), state.marks, marks, strict=True
    ):
        if not shares:
            continue
        ours = samples[symbol].items() if symbol in samples else book.trusted_closes(symbol)
        ratios = list(islice(_vendors_over_ours(market, symbol, ours), CLOSES_COMPARED))
        if ratios and not any(isclose(x, 1, rel_tol=SAME_PRICE) for x in ratios):
            # The newest close gives the factor, unless it was corrected as well.
            factor = next(x for x in ratios if size(x / median_low(ratios)) < SAME_FACTOR)
            yield Adjustment(symbol, shares * (1 / factor - 1), 0.0, RESCALED)
        elif not isclose(now, was, rel_tol=SAME_PRICE):
            yield Adjustment(symbol, 0.0, 0.0, REVISED)


def _is_same(one: Action, other: Action) -> bool:
    return all(isclose(a, b, rel_tol=SAME_AMOUNT) for a, b in zip(one, other, strict=True))


def _booked(book: BookFile) -> dict[_Key, Action]:
    rows = (row for row in book.tables["actions"] if row["ratio"] is not None)
    return {
        (row["date"], row["symbol"], row["reason"] == DELISTING): Action(
            row["ratio"], row["per_share"]
        )
        for row in rows
    }


def _posted(market: Market) -> dict[_Key, Action]:
    return {
        (str(market.dates[row]), market.symbols[column], False): Action(ratio, cash)
        for row, column, ratio, cash in zip(*(x.tolist() for x in market.actions), strict=True)
    }


def _believed(
    now: Action, was: Action, before: np.ndarray, after: np.ndarray, *, trusting: bool
) -> Action:
    """The posted terms, unless the closes around them clearly fit the booked ones, or none, better.

    Unless `trusting`, a withdrawn action is kept until the closes clearly fit its absence better.
    """
    before, after, usual = before[before > 0], after[after > 0], usual_move(before)
    if not (len(before) and len(after)):
        return now
    growth = {x: (after[0] * x.ratio + x.cash) / before[-1] for x in (was, NO_ACTION, now)}

    def is_better(one: Action, other: Action, least: float = 1 + SAME_AMOUNT) -> bool:
        misfit, apart = size(growth[other]), size(growth[other] / growth[one])
        return size(growth[one]) < misfit and min(misfit, apart) > max(usual, least)

    if now == NO_ACTION and not trusting:
        return now if is_better(now, was) else was
    better = [NO_ACTION] if is_better(NO_ACTION, now, LEAST_TELLING) else []
    if was != NO_ACTION and is_better(was, now):
        better.append(was)
    return min(better, key=lambda terms: size(growth[terms]), default=now)


def _restatement(market: Market, book: BookFile, symbol: str, date: str, ratios: list) -> float:
    """The factor by which the vendor has rescaled prices before `date`: one of `ratios`, or 1."""
    state = book.state
    if set(ratios) == {1} or state is None or symbol not in state.symbols:
        return 1.0
    # The last run's quote serves only until the book has an official close.
    quoted = state.day, state.marks[state.symbols.index(symbol)]
    ours = (close for close in [*book.trusted_closes(symbol), quoted] if close[0] < date)
    seen = next(_vendors_over_ours(market, symbol, ours), 1.0)
    if size(seen) <= LEAST_TELLING:
        return 1.0
    return min([1.0, *ratios], key=lambda ratio: size(seen / ratio))


def _vendors_over_ours(
    market: Market, symbol: str, ours: Iterable[tuple[str, float]]
) -> Iterator[float]:
    """For each of our dated prices that the vendor has too, its close as a multiple of ours."""
    closes = market.close[:, market.symbols.index(symbol)]
    theirs = dict(zip(map(str, market.dates.tolist()), closes.tolist(), strict=True))
    return (theirs[day] / price for day, price in ours if price * theirs.get(day, 0) > 0)


def _holding(fills: list[tuple[str, float]], booked: dict[_Key, Action], symbol: str) -> np.ndarray:
    """The shares and the income that one symbol's fills and actions lead to."""
    shares = income = 0.0
    # The sort is stable, so a day goes: distribution or split, delisting, fills.
    events = [(key[0], *terms, 0.0) for key, terms in sorted(booked.items()) if key[1] == symbol]
    events += [(date, 1.0, 0.0, quantity) for date, quantity in fills]
    for _, ratio, cash, bought in sorted(events, key=lambda event: event[0]):
        shares, income = shares * ratio + bought, income + shares * cash
    return np.array([shares, income])
