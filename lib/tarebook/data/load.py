"""`tb.load`: prices from wherever they are, checked and as traded, as a Market."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tarebook.calendar import NYSE, DateLike, as_day
from tarebook.data import listings, series
from tarebook.data.assemble import assemble
from tarebook.data.checks.corrections import read_corrections
from tarebook.data.files.layouts import RETURN_UNITS, Declared
from tarebook.data.files.reader import read_saved
from tarebook.data.history import BASES
from tarebook.data.sources import is_yahoo, open_source
from tarebook.data.universes import Universe, read_sectors, read_spells, read_universe
from tarebook.errors import DataError
from tarebook.market.market import Market
from tarebook.market.symbols import spelled_as, ticker_of
from tarebook.text import listed
from tarebook.workspace.folders import Workspace, here

BILLS = "bills"


def load(
    source: Any,
    *,
    symbols: Iterable[str] | None = None,
    universe: str | Path | Universe | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    as_of: DateLike | None = None,
    calendar: str = NYSE,
    prices: str | None = None,
    columns: Mapping[str, str] | None = None,
    scores: Mapping[str, Any] | None = None,
    membership: Any = None,
    sectors: Any = None,
    cash_rate: Any = None,
    renamed: Mapping[str, str] | None = None,
    delisting_return: float | Mapping[str, float] | None = None,
    corrections: str | Path | None = None,
    simulated: bool = False,
    offline: bool = False,
    workspace: Workspace | None = None,
) -> Market:
    """Load and check prices. What the checks found is in the result's `findings`.

    >>> market = tb.load("sample", symbols=["KO", "PEP"], start="2010-01-04")

    `source` is "sample", "yahoo", a snapshot's name, a file, a folder, a DataFrame, a Series or a
    Market. Each of `symbols` must be there; a `universe`'s names may be missing.
    `as_of` is the day on which the list of names was drawn.
    `calendar` is an exchange's code, or "data" for the source's own dates.
    `prices` declares the closes "as_traded", "split_adjusted" or "total_return", or the table to
    hold "returns" or "percent_returns".
    `columns` says what unknown headings mean, as in {"Schlusskurs": "close"}.
    `scores` are dated Series, tables or files, which a rule reads as fields.
    `membership` is a table of symbol, start and end; `sectors` maps symbols to sectors.
    `cash_rate` is an annual fraction, a Series of them or a FRED file. By default cash earns the
    US bill rate on the NYSE calendar, and with 0 it earns nothing.
    `renamed` maps old tickers to new ones. `delisting_return` is what a name that never trades
    again returns after its last price: one fraction, or one for each symbol.
    `corrections` is a file, by default the workspace's research/corrections.csv.
    """
    workspace = workspace or here()
    if prices not in (None, *BASES, *RETURN_UNITS):
        raise DataError(f"prices={prices!r} is not one of {', '.join([*BASES, *RETURN_UNITS])}.")
    if not isinstance(columns or {}, Mapping):
        raise DataError('columns must say what each heading means, as in {"Schlusskurs": "close"}.')
    wanted: tuple[str, ...] = ()
    if symbols is not None:
        wanted = tuple(dict.fromkeys(map(str, [symbols] if isinstance(symbols, str) else symbols)))
        if not wanted:
            raise DataError("symbols is an empty list. Name some, or leave it out to load all.")
    if isinstance(universe, str | Path):
        universe = read_universe(universe, workspace)
        wanted = wanted or universe.symbols
    universe = universe or Universe()
    renamed = {**universe.renamed, **(renamed or {})}
    market = source if isinstance(source, Market) else read_saved(source)
    delisted: Mapping[str, float] = {}
    if market is None:
        first = None if start is None else as_day(start)
        # Yahoo moves a history to its new ticker, and may give the old one to another security.
        tickers = wanted if is_yahoo(source) else _all_tickers(wanted, renamed)
        declared = Declared(tickers, prices, columns or {}, calendar, first)
        lines = read_corrections(corrections, workspace)
        try:
            opened = open_source(source, declared, universe.nav_tickers, workspace, offline)
            market, delisted = assemble(opened, declared, lines), opened.delisted
        except MemoryError:
            raise DataError(
                "There is not enough memory to load these prices. Split the file by symbol, save "
                "it as Parquet, or leave out the columns that you do not need."
            ) from None
        if cash_rate is None and calendar == NYSE:
            cash_rate = BILLS
    market = listings.with_renames(market, renamed, wanted).between(start, end)
    market = _selected(market, wanted, universe)
    spells = universe.spells if membership is None else read_spells(membership, market.symbols)
    market = listings.with_former_companies(listings.with_members(market, spells, renamed))
    if delisting_return is not None:
        delisted = listings.last_payments(market, delisting_return)
    if delisted:
        market = listings.with_last_payments(market, delisted)
    for name, score in (scores or {}).items():
        market = series.with_score(market, name, score)
    if isinstance(cash_rate, str) and cash_rate == BILLS:
        market = series.with_cash_rate(market, series.bill_rates(workspace), "the US bill rate")
    elif cash_rate is not None:
        market = series.with_cash_rate(market, cash_rate, "the given rate")
    known = {**market.sectors, **universe.sectors}
    if sectors is not None:
        known |= read_sectors(sectors, market.symbols)
    as_of = as_of or universe.as_of or market.as_of
    return replace(
        market,
        sectors={x: known[ticker_of(x)] for x in market.symbols if ticker_of(x) in known},
        findings=tuple(dict.fromkeys(market.findings)),
        simulated=market.simulated or simulated,
        as_of=None if as_of is None else as_day(as_of),
    )


def _all_tickers(wanted: tuple[str, ...], renamed: Mapping[str, str]) -> tuple[str, ...]:
    """A renamed security's prices lie under each of the tickers that it has had."""
    found = dict.fromkeys(wanted)
    # Once for each rename, as they may form a chain.
    for pair in [*renamed.items()] * len(renamed):
        if found.keys() & pair:
            found |= dict.fromkeys(pair)
    return tuple(found)


def _selected(market: Market, wanted: tuple[str, ...], universe: Universe) -> Market:
    """The wanted symbols in order. Only a universe's names may be absent, and not all of them."""
    present, optional = set(market.symbols), set(universe.symbols)
    names = spelled_as(wanted, market.symbols)
    absent = [symbol for symbol in names or universe.symbols if symbol not in present]
    if required := [symbol for symbol in absent if symbol not in optional]:
        raise DataError(f"{market.source} has no prices for {listed(required)}.")
    if absent and absent != names:
        market = listings.with_unpriced(market, absent)
    return market.select(names) if names else market
