"""Which security a column is, and when: members, renames, reused tickers and delistings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from tarebook.data.files.vendors import LEAST_LEFT
from tarebook.data.history import gaps
from tarebook.errors import DataError
from tarebook.market.actions import last_priced, size
from tarebook.market.market import Finding, Market
from tarebook.market.symbols import FORMER, spelled_as, spelling, ticker_of
from tarebook.text import listed

# Two closes of one security on one day are within this ratio of each other.
SAME_SECURITY = 1.02
# Each symbol's first and last days as a member.
Spells = Mapping[str, tuple[tuple[str, str], ...]]


def with_unpriced(market: Market, symbols: list[str]) -> Market:
    """Add columns with no prices, so that a sleeve may name them and never holds them."""
    message = (
        f"{len(symbols):,} of the universe's names have no prices in {market.source} and are "
        f"left out: {listed(symbols)}."
    )
    return _rearranged(market, symbols).noting(Finding("note", "universe", message))


def with_renames(market: Market, renamed: Mapping[str, str], wanted: Iterable[str]) -> Market:
    """Join each old ticker's prices to the new one's, under the name that is wanted or the new."""
    for old, new in renamed.items():
        old, new = spelled_as([old, new], market.symbols)
        kept, dropped = (old, new) if old in wanted and new not in wanted else (new, old)
        if dropped not in market.symbols or (old in wanted and new in wanted):
            continue
        rows, added = slice(None), [] if kept in market.symbols else [kept]
        if not added:
            closes = market.close[:, [market.symbols.index(x) for x in (old, new)]]
            ends = last_priced(closes)
            if ends[0] > ends[1]:
                raise DataError(f"{old} is renamed to {new}, but has prices after {new}'s last.")
            if size(np.divide(*closes[ends[1]])) > SAME_SECURITY:
                raise DataError(
                    f"{old} is renamed to {new}, but both trade on {market.dates[ends[1]]} at "
                    f"different prices. If {old} is now another security, take it out of the data."
                )
            rows = slice(ends[0] + 1) if kept == new else slice(ends[0] + 1, None)
        market = _rearranged(market, added, [(dropped, kept, rows)])
        findings = [replace(x, symbol=kept) if x.symbol == dropped else x for x in market.findings]
        note = Finding("note", "renamed", f"{old} became {new}, and is {kept} throughout.", kept)
        market = replace(market, findings=(*findings, note))
        market = market.select([x for x in market.symbols if x != dropped], trim=False)
    return market


def with_members(market: Market, spells: Spells, renamed: Mapping[str, str]) -> Market:
    """A symbol with an entry is a member during its spells, and one with none is so always."""
    spells = dict(spells)
    # A list of members shows a rename as one name leaving and another joining.
    for old, new in renamed.items():
        kept, dropped = (old, new) if old in market.symbols else (new, old)
        if dropped in spells and dropped not in market.symbols:
            spells[kept] = (*spells.get(kept, ()), *spells.pop(dropped))
    if spells.keys().isdisjoint(market.symbols):
        return market
    members = np.ones(market.close.shape, bool)
    columns: dict[str, list[int]] = {}
    for column, symbol in enumerate(market.symbols):
        columns.setdefault(ticker_of(symbol), []).append(column)
    past, unpriced = 0, []
    for symbol, spans in spells.items():
        within = np.zeros(len(market.dates), bool)
        for first, last in np.array(spans, "datetime64[D]").reshape(-1, 2):
            within |= (first <= market.dates) & (market.dates <= last)
        own = columns.get(symbol, [])
        members[:, own] = within[:, None]
        if within.any():
            past += 1
            if np.isnan(market.close[:, own][within]).all():
                unpriced.append(symbol)
    if past == len(unpriced):
        raise DataError(f"No member has a price while it is one, in {market!r}.")
    message = (
        f"Membership is point in time. Of the {past:,} members from {market.dates[0]} to "
        f"{market.dates[-1]}, {len(unpriced):,} have no prices"
    )
    message += f" ({listed(unpriced)}), so some survivorship remains." if unpriced else "."
    market = replace(market, members=members, unpriced_members=len(unpriced))
    return market.noting(*_rejoinings(market, members), Finding("note", "membership", message))


def _rejoinings(market: Market, members: np.ndarray) -> Iterable[Finding]:
    """A ticker that stops trading, leaves the list and returns in a new spell is a new company."""
    for column in np.flatnonzero((members[1:] > members[:-1]).any(axis=0)):
        symbol, member = market.symbols[column], members[:, column]
        for first, end in gaps(market.close[:, column]):
            if end - first >= market.delisting_wait and member[end] and not member[first:end].all():
                day = market.dates[end]
                message = f"{symbol}: it joins again on {day}, and is taken for a new security."
                yield Finding("corrected", "reused ticker", message, symbol, day, day)


def with_former_companies(market: Market) -> Market:
    """Give each company that had a ticker before it was reused a column of its own."""
    reused = {(str(x.symbol), str(x.date)) for x in market.findings if x.kind == "reused ticker"}
    moves, starts = [], dict.fromkeys(market.symbols, 0)
    for symbol, day in sorted(x for x in reused if x[0] in starts):
        rows = slice(starts[symbol], int(market.dates.searchsorted(np.datetime64(day))))
        priced = market.dates[rows][~np.isnan(market.close[rows, market.symbols.index(symbol)])]
        if len(priced):
            moves.append((symbol, f"{symbol}{FORMER}{priced[-1]}", rows))
            starts[symbol] = rows.stop
    return _rearranged(market, [former for _, former, _ in moves], moves) if moves else market


def last_payments(market: Market, returns: Any) -> dict[str, float]:
    """What a share pays, from a return for each symbol, or one for all that were delisted."""
    given = returns.values() if isinstance(returns, Mapping) else [returns]
    if not all(isinstance(value, Real) and -1 <= float(value) < np.inf for value in given):
        raise DataError(
            "delisting_return must be a fraction from -1 up, such as -0.3, or one for each symbol."
        )
    if not isinstance(returns, Mapping):
        actions = market.carried[1]
        returns = {market.symbols[column]: returns for column in actions.column[actions.ratio == 0]}
    returns = {spelling(symbol): value for symbol, value in returns.items()}
    prices = market.close[last_priced(market.close), range(len(market.symbols))]
    return {
        symbol: price * (1 + returns[spelling(symbol)])
        for symbol, price in zip(market.symbols, prices, strict=True)
        if spelling(symbol) in returns
    }


def with_last_payments(market: Market, cash: Mapping[str, float]) -> Market:
    """End each of these names, if it never trades again, with one more price: what a share paid."""
    close, findings = market.close.copy(), []
    spared = market.halted | {x.symbol for x in market.findings if x.kind == "delisting return"}
    for column, (symbol, row) in enumerate(zip(market.symbols, last_priced(close), strict=True)):
        if symbol in cash and symbol not in spared and 0 <= row < len(close) - 1:
            price, day = close[row, column], market.dates[row + 1]
            close[row + 1, column] = max(cash[symbol], price * LEAST_LEFT)
            change = f"{cash[symbol] / price - 1:+.1%}"
            message = f"{symbol}: it was delisted on {day}, with a declared return of {change}."
            findings.append(Finding("corrected", "delisting return", message, symbol, day, day))
    close.flags.writeable = False
    return replace(market, fields={**market.fields, "close": close}).noting(*findings)


def _rearranged(
    market: Market, added: list[str], moves: Iterable[tuple[str, str, slice]] = ()
) -> Market:
    """The market with empty columns added, and some rows of one symbol moved to another."""
    symbols = (*market.symbols, *added)
    moved = [(symbols.index(source), symbols.index(target), rows) for source, target, rows in moves]

    def changed(array: np.ndarray, empty: Any = np.nan) -> np.ndarray:
        array = np.pad(array, ((0, 0), (0, len(added))), constant_values=empty)
        for source, target, rows in moved:
            array[rows, target] = array[rows, source]
            array[rows, source] = empty
        array.flags.writeable = False
        return array

    actions = market.actions._replace(column=market.actions.column.copy())
    for source, target, rows in moved:
        within = np.isin(actions.row, np.arange(len(market.dates))[rows])
        overwritten = within & (actions.column == target)
        actions.column[within & (actions.column == source)] = target
        actions = actions.take(~overwritten)
    return replace(
        market,
        symbols=symbols,
        fields={name: changed(array) for name, array in market.fields.items()},
        scores={name: x if x.shape[1] == 1 else changed(x) for name, x in market.scores.items()},
        members=None if market.members is None else changed(market.members, False),
        actions=actions.in_order(),
    )
