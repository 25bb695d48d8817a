"""Entries that bring a book into line with data that has changed since it was booked."""

from functools import partial
from math import isclose

import numpy as np
from sqlite_utils import Database

from tarebook.market.market import Market
from tarebook.shadow import store
from tarebook.shadow.records import Action, Adjustment, State
from tarebook.shadow.source import Source

CORRECTION = "correction"
# Yahoo rounds each dividend to six places after restating it for later splits.
SAME_AMOUNT = 1e-4
SAME_PRICE = 1e-6


def corrections(db: Database, prefix: str, state: State, source: Source) -> list[Adjustment]:
    """What the ledger in the tables named by `prefix` needs before it can go on."""
    entries = _late_actions(db, prefix, state, source.history)
    if store.name_and_kind(db)[1] == store.REHEARSAL:
        explained = {entry.symbol for entry in entries if entry.shares}
        restated = _restated_prices(state, source.history, source.row(state.day))
        entries += [entry for entry in restated if entry.symbol not in explained]
    return entries


def _late_actions(db: Database, prefix: str, state: State, market: Market) -> list[Adjustment]:
    """An entry for each split or distribution, up to the book's last day, that is not as booked."""
    first = store.first_day(db)
    rows = db.execute(
        f"SELECT date, symbol, ratio, per_share FROM {prefix}actions "
        "WHERE ratio IS NOT NULL ORDER BY rowid"
    )
    # A delisting is kept apart from the same day's distribution, and is never revised.
    booked = {(*row[:2], row[2] == 0): Action(*row) for row in rows}
    dates, priced = market.dates.astype(str).tolist(), ~np.isnan(market.close)
    posted = {}
    for row, column, *terms in zip(*(part.tolist() for part in market.actions), strict=True):
        action = Action(dates[row], market.symbols[column], *terms)
        posted[action.date, action.symbol, False] = action
    # A history that stops short says nothing about the days that it lacks.
    ends = np.where(priced.any(axis=0), len(dates) - 1 - priced[::-1].argmax(axis=0), 0)
    known = {
        name: min(dates[end], state.day) for name, end in zip(market.symbols, ends, strict=True)
    }
    entries, alike = [], partial(isclose, rel_tol=SAME_AMOUNT)
    for key in sorted(booked.keys() | posted.keys()):
        date, symbol, delisting = key
        nothing = Action(date, symbol, 1.0, 0.0)
        was, now = booked.get(key, nothing), posted.get(key, nothing)
        same = alike(was.ratio, now.ratio) and alike(was.cash, now.cash)
        if same or delisting or not max(first, dates[0]) <= date <= known.get(symbol, ""):
            continue
        query = f"SELECT date, quantity FROM {prefix}fills WHERE symbol = ?"
        fills = db.execute(query, [symbol]).fetchall()
        before = _holding(fills, [x for x in booked.values() if x.symbol == symbol])
        booked[key] = now
        shares, cash = _holding(fills, [x for x in booked.values() if x.symbol == symbol]) - before
        # Shares sold that a reverse split had already taken away are paid back, not held short.
        short = min(before[0] + shares, 0.0)
        cash += short * market.carried[0][dates.index(known[symbol]), market.symbols.index(symbol)]
        reason = f"{CORRECTION}: {_words(now)} on {date}, booked as {_words(was)}"
        entries.append(Adjustment(symbol, float(shares - short), float(cash), reason, now))
    return entries


def _restated_prices(state: State, market: Market, row: int) -> list[Adjustment]:
    """Rescale holdings whose file now gives another price for the book's last day.

    Adjusted prices are rewritten by each new payout or split. That is no gain or loss.
    """
    entries = []
    for symbol, close in zip(market.symbols, market.close[row].tolist(), strict=True):
        was = state.marks.get(symbol, close)
        if symbol in state.positions and close > 0 and not isclose(close, was, rel_tol=SAME_PRICE):
            reason = f"{CORRECTION}: the close of {state.day} is now {close:g}, not {was:g}"
            entries.append(
                Adjustment(symbol, state.positions[symbol] * (was / close - 1), 0, reason)
            )
    return entries


def _holding(fills: list[tuple[str, float]], actions: list[Action]) -> np.ndarray:
    """The shares and the income that one symbol's fills and actions lead to."""
    shares = income = 0.0
    # The sort is stable, so a day goes: distribution or split, delisting, fills.
    ordered = sorted(actions, key=lambda action: action.ratio == 0)
    events = [(date, ratio, cash, 0.0) for date, _, ratio, cash in ordered]
    events += [(date, 1.0, 0.0, quantity) for date, quantity in fills]
    for _, ratio, cash, bought in sorted(events, key=lambda event: event[0]):
        shares, income = shares * ratio + bought, income + shares * cash
    return np.array([shares, income])


def _words(action: Action) -> str:
    parts = []
    if action.ratio != 1:
        parts.append(f"a split of {action.ratio:g} for 1")
    if action.cash:
        parts.append(f"${action.cash:g} a share")
    return " and ".join(parts) or "nothing"
