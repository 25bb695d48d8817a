"""`tb.load`: prices from wherever they are, checked and as traded, as a Market."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tarebook.calendar import NYSE, OWN_DATES, DateLike, as_day, get_calendar
from tarebook.data import listings, series
from tarebook.data.assemble import assemble
from tarebook.data.checks.corrections import read_corrections
from tarebook.data.files.layouts import Declared
from tarebook.data.files.reader import read_saved
from tarebook.data.history import BASES
from tarebook.data.sources import is_yahoo, open_source, open_yahoo
from tarebook.data.universes import Universe, read_sectors, read_spells, read_universe
from tarebook.errors import DataError
from tarebook.market.market import Market
from tarebook.market.symbols import spelling, ticker_of
from tarebook.text import listed
from tarebook.workspace.folders import Workspace, here

BILLS = "bills"
RETURN_UNITS = {"returns": 1.0, "percent_returns": 0.01}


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
    wanted = None
    if symbols is not None:
        wanted = tuple(dict.fromkeys(map(str, [symbols] if isinstance(symbols, str) else symbols)))
        if not wanted:
            raise DataError("symbols is an empty list. Name some, or leave it out to load all.")
    if isinstance(universe, str | Path):
        universe = read_universe(universe, workspace)
        wanted = universe.symbols if wanted is None else wanted
    universe = universe or Universe()
    renamed = {**universe.renamed, **(renamed or {})}
    market = source if isinstance(source, Market) else read_saved(source)
    delisted: Mapping[str, float] = {}
    if market is None:
        # A renamed security's prices lie under both of its tickers.
        asked = wanted and _with_other_tickers(wanted, renamed)
        lines = read_corrections(corrections, workspace)
        with _within_memory():
            if is_yahoo(source):
                opened = open_yahoo(
                    source, wanted, universe.nav_tickers, workspace, offline=offline
                )
            else:
                exchange = None if calendar == OWN_DATES else get_calendar(calendar)
                unit = RETURN_UNITS.get(prices or "")
                opened = open_source(
                    source, Declared(asked or (), columns or {}, unit, exchange), workspace
                )
            market = assemble(
                opened, asked, calendar, prices if prices in BASES else None, lines, start
            )
        delisted = opened.delisted
        if cash_rate is None and calendar == NYSE:
            cash_rate = BILLS
    market = listings.with_renames(market, renamed, wanted or ()).between(start, end)
    market = _with_listings(_selected(market, wanted, universe), universe, membership, renamed)
    if delisting_return is not None:
        market = listings.with_delisting_returns(market, delisting_return)
    elif delisted:
        market = listings.with_last_payments(market, delisted)
    for name, score in (scores or {}).items():
        market = series.with_own_score(market, name, score)
    if isinstance(cash_rate, str) and cash_rate == BILLS:
        market = series.with_cash_rate(market, series.bill_rates(workspace), "the US bill rate")
    elif cash_rate is not None:
        market = series.with_cash_rate(market, cash_rate)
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


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DataError(
            "There is not enough memory to load these prices. Split the file by symbol, save it as "
            "Parquet, or leave out the columns that you do not need."
        ) from None


def _with_other_tickers(wanted: tuple[str, ...], renamed: Mapping[str, str]) -> tuple[str, ...]:
    found = dict.fromkeys(wanted)
    # Once for each rename, as they may form a chain.
    for pair in [*renamed.items()] * len(renamed):
        if found.keys() & pair:
            found |= dict.fromkeys(pair)
    return tuple(found)


def _selected(market: Market, wanted: tuple[str, ...] | None, universe: Universe) -> Market:
    """The wanted symbols in order. Only a universe's names may be absent, and not all of them."""
    present, optional = set(market.symbols), set(universe.symbols)
    spelled = {spelling(symbol): symbol for symbol in market.symbols}
    wanted = wanted and tuple(x if x in present else spelled.get(spelling(x), x) for x in wanted)
    absent = [symbol for symbol in wanted or universe.symbols if symbol not in present]
    if required := [symbol for symbol in absent if symbol not in optional]:
        raise DataError(f"{market.source} has no prices for {listed(required)}.")
    if absent and (wanted is None or len(absent) < len(wanted)):
        market = listings.with_unpriced(market, absent)
    return market if wanted is None else market.select(wanted)


def _with_listings(
    market: Market, universe: Universe, membership: Any, renamed: Mapping[str, str]
) -> Market:
    spells = dict(
        universe.spells if membership is None else read_spells(membership, market.symbols)
    )
    # A list of members shows a rename as one name leaving and another joining.
    for old, new in renamed.items():
        kept, dropped = (old, new) if old in market.symbols else (new, old)
        if dropped in spells and dropped not in market.symbols:
            spells[kept] = (*spells.get(kept, ()), *spells.pop(dropped))
    if spells.keys() & market.symbols:
        market = listings.with_members(market, spells)
    return listings.with_former_companies(market)
