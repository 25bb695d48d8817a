"""The JSON in which a book stores its state and each run's inputs.

The keys are written out here, by symbol, so that no class elsewhere decides what is stored. A key
is left out when it has its default, and a new key's default must leave old runs as they were.
Format 1, which tarebook 0.1 wrote, has no "format" key, and holds sentences in place of some codes.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from tarebook.book.ledger import Balance, Book, value_of
from tarebook.book.orders import Decision, Reason, Requests
from tarebook.book.terms import Bounds, Days, Terms
from tarebook.data.costs.quotes import Quote
from tarebook.market.actions import NO_ACTIONS, Actions
from tarebook.shadow.day import (
    ACCEPTED,
    CORRECTION,
    TEXT,
    Adjustment,
    BookState,
    Fill,
    FillCost,
    Inputs,
    Note,
    Repair,
    by_name,
    in_order,
)
from tarebook.text import jsonable

FORMAT = 2
# What is stored as it is, with the default of each.
_STATE = {
    "traded_on": "",
    "sleeves": [],
    "suspects": [],
    "cost": 0.0,
    "timing": 0.0,
    "corrected": 0.0,
}
_INPUTS = {
    **dict.fromkeys(["rebalance", "due", "memory"], ""),
    **dict.fromkeys(["may_trade", "pays_income"], True),
    **dict.fromkeys(["is_retry", "rearm"], False),
    **{key: [] for key in ("sleeves", "delisted", "outages", "suspects", "unfilled")},
    **{key: {} for key in ("origin", "estimates", "samples")},
}
_TERMS = {
    **dict.fromkeys(["whole_shares", "retry", "halted"], False),
    **dict.fromkeys(["min_trade", "borrow_fee", "maintenance_margin"], 0.0),
    "paper": True,
}
_LISTS: dict[str, Any] = {
    "entries": Adjustment,
    "notes": Note,
    "repairs": Repair,
    "measured": FillCost,
}


def as_json(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def code_of(reason: int) -> str:
    return Reason(reason).name.lower() if reason else ""


def reason_of(code: str) -> Reason | None:
    """The Reason for a stored code, or for format 1's words, such as "daily loss breaker"."""
    return Reason.__members__.get(code.removesuffix(" breaker").replace(" ", "_").upper())


def dump_state(state: BookState) -> str:
    symbols, (balance, shares, entered, pending, missed) = state.symbols, state.book
    held = shares.nonzero()[0]
    stored = {
        "format": FORMAT,
        "day": state.day,
        "cash": balance.cash,
        "nav": balance.nav,
        "breaker": [balance.peak, code_of(balance.tripped), balance.held_back],
        "has_traded": balance.has_traded,
        "sold_out": balance.liquidating,
        "positions": by_name(symbols, shares),
        "entered": entered[held].tolist(),
        "marks": dict(zip(symbols, state.marks.tolist(), strict=True)),
        "closed": state.at_close,
        "scheduled_to": state.scheduled_to,
        "due": state.due,
        "open_fills": state.open_fills,
        **_unless_default(state, _STATE),
    }
    if missed.any():
        legs = {symbols[column]: pending[column] for column in np.flatnonzero(pending == pending)}
        stored |= {"owed": [state.due, state.owed, list(legs)], "targets": legs}
    return as_json(stored)


def load_state(text: str | dict) -> BookState:
    stored = from_json(text) if isinstance(text, str) else text
    symbols, day = list(stored["marks"]), stored["day"]
    shares, marks = (in_order(symbols, stored[key]) for key in ("positions", "marks"))
    (peak, tripped, held_back), held = stored["breaker"], shares.nonzero()[0]
    balance = Balance(
        cash=stored["cash"],
        nav=stored["nav"],
        peak=peak,
        short_value=float(value_of(shares, held, marks)[1]),
        tripped=int(reason_of(tripped) or 0),
        held_back=held_back,
        has_traded=stored["has_traded"],
        liquidating=stored.get("sold_out", False),
    )
    book = Book.seeded(1, len(symbols))._replace(balance=balance, shares=shares)
    book.entered[held] = stored.get("entered", day)
    due, missed, legs = stored.get("owed") or (stored.get("due", ""), [], [])
    if missed and stored["targets"] is not None:
        book.missed[:] = np.isin(symbols, missed)
        book.pending[:] = in_order(
            symbols, {x: stored["targets"].get(x, 0.0) for x in legs}, np.nan
        )
    return BookState(
        day,
        symbols,
        book,
        marks,
        at_close=stored["closed"],
        scheduled_to=stored.get("scheduled_to", day),
        due=due,
        open_fills=[Fill(*fill) for fill in stored["open_fills"]],
        **_or_default(stored, _STATE),
    )


def dump_inputs(inputs: Inputs) -> str:
    symbols, days = inputs.symbols, inputs.days
    dates = days.dates.tolist()
    stored = {
        "format": FORMAT,
        "day": dates[-1],
        "seed": inputs.seed,
        "symbols": symbols,
        "dates": dates,
        "marks": days.marks.tolist(),
        "closed": inputs.at_close,
        "interest": days.interest.tolist(),
        "margin_interest": days.margin_interest.tolist(),
        "limits": _unless_default(inputs.terms.limits, Bounds._field_defaults),
        **_unless_default(inputs.terms, _TERMS),
        **_unless_default(inputs, _INPUTS),
        **decision_of(inputs),
        **{key: rows for key in [*_LISTS, "quotes"] if (rows := getattr(inputs, key))},
    }
    if len(days.actions.row):
        actions = zip(*(values.tolist() for values in days.actions), strict=True)
        stored["actions"] = [(dates[row], symbols[column], *rest) for row, column, *rest in actions]
    if inputs.last_close is not None:
        stored["last_close"] = inputs.last_close.tolist()
    if inputs.fills is not None:
        stored["broker_fills"] = inputs.fills
    if isinstance(inputs.decision, Requests):
        stored["bar"] = [table[-1].tolist() for table in days.bar]
    if (quoted := days.quotes[-1] > 0).any():
        stored["price"], stored["cost_rate"] = days.prices[-1].tolist(), days.cost_rate[-1].tolist()
        stored["unquoted"] = [symbols[column] for column in np.flatnonzero(~quoted)]
        stored["max_shares"] = dict(zip(symbols, days.max_shares[-1].tolist(), strict=True))
        stored["members"], stored["sector"] = (
            days.members[-1].tolist(),
            inputs.terms.sector.tolist(),
        )
    return as_json(stored)


def decision_of(inputs: Inputs) -> dict[str, Any]:
    """The "orders" or the "targets", by symbol. A target of None keeps a holding as it is."""
    decision, symbols = inputs.decision, inputs.symbols
    if isinstance(decision, Requests):
        return {"orders": [vars(order) for order in decision.named(symbols)]}
    return {} if decision is None else {"targets": jsonable(by_name(symbols, decision))}


def load_inputs(text: str | dict) -> Inputs:
    stored = from_json(text) if isinstance(text, str) else text
    stored = {key: value for key, value in stored.items() if value is not None}
    if "format" not in stored:
        stored = _from_format_1(stored)
    symbols = stored["symbols"]
    decision: Decision = None
    if "orders" in stored:
        orders = [(symbols.index(x["symbol"]), x["quantity"], x["limit"]) for x in stored["orders"]]
        column, quantity, limit = np.array(orders, float).reshape(-1, 3).T
        decision = Requests(column.astype(int), quantity, limit)
    elif "targets" in stored:
        decision = in_order(symbols, stored["targets"])
    limits = {name: value for name, value in stored.get("limits", {}).items() if value is not None}
    sector = np.array(stored.get("sector", [0] * len(symbols)), np.int64)
    rest = _or_default(stored, _INPUTS)
    rest |= {key: [kind(*row) for row in stored.get(key, ())] for key, kind in _LISTS.items()}
    return Inputs(
        stored["seed"],
        symbols,
        _load_days(stored),
        Terms(Bounds(**limits), sector, **_or_default(stored, _TERMS)),
        at_close=stored["closed"],
        last_close=np.array(stored["last_close"]) if "last_close" in stored else None,
        decision=decision,
        quotes={name: Quote(*quote) for name, quote in stored.get("quotes", {}).items()},
        fills=[Fill(*x) for x in stored["broker_fills"]] if "broker_fills" in stored else None,
        **rest,
    )


def load_closes(texts: Iterable[str]) -> tuple[dict[str, dict[str, float]], dict[str, set[str]]]:
    """By date, the official closes in a book's inputs, and the symbols that were then in doubt."""
    closes, doubted, last_day = {}, defaultdict[str, set[str]](set), ""
    for stored in map(from_json, texts):
        dates, marks = [last_day, *stored["dates"]], [stored.get("last_close"), *stored["marks"]]
        for date, prices in zip(dates if stored["closed"] else dates[:-1], marks, strict=False):
            if prices is not None:
                closes[date] = dict(zip(stored["symbols"], prices, strict=True))
        for date in dates:
            doubted[date].update(stored.get("outages") or (), stored.get("suspects") or ())
        last_day = dates[-1]
    return closes, doubted


def _load_days(stored: dict[str, Any]) -> Days:
    symbols, dates, marks = stored["symbols"], stored["dates"], np.array(stored["marks"], float)
    prices, quotes, actions = marks.copy(), np.full(marks.shape, np.nan), NO_ACTIONS
    if "price" in stored:
        prices[-1] = quotes[-1] = stored["price"]
        quotes[-1, [symbols.index(name) for name in stored.get("unquoted", ())]] = np.nan
    if rows := stored.get("actions"):
        rows = [(dates.index(date), symbols.index(name), *rest) for date, name, *rest in rows]
        actions = Actions(*map(np.array, zip(*rows, strict=True)))
    caps = in_order(symbols, stored.get("max_shares", {}), np.nan)
    opens, highs, lows = np.array(stored.get("bar", [[None] * len(symbols)] * 3), float)[:, None]
    interest = stored.get("interest", [0.0] * len(dates))
    return Days(
        dates=np.array(dates, "datetime64[D]"),
        marks=marks,
        quotes=quotes,
        prices=prices,
        cost_rate=np.array([stored.get("cost_rate", [0.0] * len(symbols))]),
        max_shares=np.where(np.isnan(caps), np.inf, caps)[None],
        members=np.array([stored.get("members", [True] * len(symbols))]),
        bar=(opens, highs, lows),
        actions=actions,
        interest=np.array(interest),
        margin_interest=np.array(stored.get("margin_interest", interest)),
    )


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"notes": [(TEXT, "", {"text": text}) for text in old.get("notes", ())]}
    new["entries"] = [
        (symbol, shares, cash, CORRECTION, action[0], *action[2:])
        if action
        else (symbol, shares, cash, CORRECTION if old.get("pays_income", True) else ACCEPTED)
        for symbol, shares, cash, _, action in old.get("adjustments", ())
    ]
    new["retry"] = bool(old.get("rebalance"))
    if "legs" in old:
        new["unquoted"] = [*old.get("unquoted", ()), *set(old["symbols"]) - set(old["legs"])]
        new["is_retry"] = new.pop("targets", None) is not None
    return new


def _unless_default(source: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: x for key, default in defaults.items() if (x := getattr(source, key)) != default}


def _or_default(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return from_json(as_json(defaults)) | {key: stored[key] for key in defaults if key in stored}
