"""`tb.load`: prices from wherever they are, checked and as traded, as a Market."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tarebook.calendar import NYSE, DateLike
from tarebook.data import extras
from tarebook.data.assemble import assemble
from tarebook.data.checks.basis import BASES
from tarebook.data.checks.corrections import find_corrections, read_corrections
from tarebook.data.sources import open_source
from tarebook.data.universes import Universe, read_sectors, read_spells, read_universe
from tarebook.errors import DataError
from tarebook.market.market import Market
from tarebook.text import listed


def load(
    source: Any,
    *,
    symbols: Iterable[str] | None = None,
    universe: str | Path | Universe | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    calendar: str = NYSE,
    prices: str | None = None,
    scores: Mapping[str, Any] | None = None,
    membership: Any = None,
    sectors: Any = None,
    cash_rate: Any = None,
    corrections: str | Path | None = None,
    simulated: bool = False,
    offline: bool = False,
) -> Market:
    """Load and check prices. What the checks found is in the result's `findings`.

    `source` is "sample", "yahoo", a snapshot's name, a file, a folder, a DataFrame, a Series or a
    Market. Each of `symbols` must be there; a `universe`'s names may be missing.
    `calendar` is an exchange's code, or "data" for the source's own dates.
    `prices` declares the closes "as_traded", "split_adjusted" or "total_return".
    `scores` are dated Series, tables or files, which a rule reads as fields.
    `membership` is a table of symbol, start and end; `sectors` maps symbols to sectors.
    `cash_rate` is an annual fraction, a Series of them or a FRED file.
    `corrections` is a file, by default the workspace's research/corrections.csv.
    """
    if prices not in (None, *BASES):
        raise DataError(f"prices={prices!r} is not one of {', '.join(BASES)}.")
    wanted = None
    if symbols is not None:
        wanted = tuple(dict.fromkeys(map(str, [symbols] if isinstance(symbols, str) else symbols)))
        if not wanted:
            raise DataError("symbols is an empty list. Name some, or leave it out to load all.")
    if isinstance(universe, str | Path):
        universe = read_universe(universe)
        wanted = universe.symbols if wanted is None else wanted
    universe = universe or Universe()
    if isinstance(source, Market):
        market = source.between(start, end)
    else:
        opened = open_source(source, wanted, universe.nav_tickers, offline=offline)
        lines = read_corrections(corrections or find_corrections())
        market = assemble(opened, wanted, calendar, opened.prices or prices, lines, start, end)
    market = _selected(market, wanted, universe)
    for name, score in (scores or {}).items():
        market = extras.with_score(market, name, score)
    if cash_rate is not None:
        market = extras.with_cash_rate(market, cash_rate)
    spells = universe.spells if membership is None else read_spells(membership, market.symbols)
    if spells.keys() & market.symbols:
        market = extras.with_members(market, spells)
    known = {**market.sectors, **universe.sectors}
    if sectors is not None:
        known |= read_sectors(sectors, market.symbols)
    known = {symbol: known[symbol] for symbol in market.symbols if symbol in known}
    findings = tuple(dict.fromkeys(market.findings))
    return replace(
        market, sectors=known, findings=findings, simulated=market.simulated or simulated
    )


def _selected(market: Market, wanted: tuple[str, ...] | None, universe: Universe) -> Market:
    """The wanted symbols in order. Only a universe's names may be absent, and not all of them."""
    present, optional = set(market.symbols), set(universe.symbols)
    absent = [symbol for symbol in wanted or universe.symbols if symbol not in present]
    if required := [symbol for symbol in absent if symbol not in optional]:
        raise DataError(f"{market.source} has no prices for {listed(required)}.")
    if absent and (wanted is None or len(absent) < len(wanted)):
        market = extras.with_unpriced(market, absent)
    return market if wanted is None else market.select(wanted)
