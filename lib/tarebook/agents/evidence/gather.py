"""Bring the archive up to date from each service, and open it together with the user's files."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import cache, partial
from hashlib import sha256
from textwrap import shorten
from typing import NamedTuple

from pydantic import Field

from tarebook import clock
from tarebook.agents.evidence import archive, feeds, filings
from tarebook.agents.evidence.archive import OWN, Archive, Record, end_of, moment, save_records
from tarebook.agents.masking import listed_names
from tarebook.progress import progress
from tarebook.text import listed, needs_extra
from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace

TRADE_WINDOW_DAYS = 90
# Two quarterly reports, the newer of which may be nearly a quarter old.
HOLDING_WINDOW_DAYS = 230
# A news feed keeps no story for longer, so its failure costs older dates nothing.
FEED_MEMORY = timedelta(days=30)
# A service that fails this many times running is left alone until the next run.
MAX_FAILURES = 3
# Ends the archive's name for a fetch that found no such company, and so is tried again.
NO_COMPANY = " (no such company)"
# How vendors mark a US listing. Any other ending may be another company's, abroad.
US_LISTING = re.compile(r"\.(US|OQ?|N)$", re.IGNORECASE)


class AgentSettings(Strict):
    """research/agents.toml. Files are named from the workspace's root."""

    yahoo_news: bool = True
    feeds: list[str] = Field(default_factory=list)
    news_files: list[str] = Field(default_factory=list)
    macro_files: list[str] = Field(default_factory=list)
    managers: list[int] = Field(default_factory=list)
    ciks: dict[str, list[int]] = Field(default_factory=dict)
    names: dict[str, list[str]] = Field(default_factory=dict)
    max_tokens: int = Field(default=1024, ge=64)


def read_settings(workspace: Workspace) -> AgentSettings:
    path = workspace.research / "agents.toml"
    return read_toml(path, AgentSettings) if path.exists() else AgentSettings()


class Fetch(NamedTuple):
    """What `analyst` needs for `symbol`, or for all if that is "", on closes after `since`."""

    name: str
    analyst: str
    symbol: str
    read: Callable[[], list[Record] | None]  # None if there is no such company
    since: str = ""
    span: str = ""  # ", FIRST to LAST", if it serves only those days


class Gatherer:
    """Fetches what an analysis of `first` to `last` needs. `by` is the last day's close.

    Nothing fetched since `by` is asked for again. A failure becomes one of `notes`.
    The SEC lists today's tickers, so if it has one of the `delisted`, that is another company's.
    """

    def __init__(
        self,
        workspace: Workspace,
        symbols: Sequence[str],
        first: date,
        last: date,
        by: str,
        delisted: Collection[str] = (),
    ) -> None:
        self.workspace, self.symbols, self.delisted = workspace, symbols, delisted
        self.first, self.last, self.by = first, last, by
        self.settings = read_settings(workspace)
        self.notes: list[str] = []
        # By name, the first and last close for which each earlier fetch is complete.
        self._fetched: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for name, at in archive.read_fetches(workspace).items():
            if span := re.fullmatch(r"(.+), (\S+) to (\S+)", name):
                self._fetched[span[1]].append((span[2], min(at, end_of(span[3]))))
            else:
                self._fetched[name].append(("", at))
        self._gaps: dict[tuple[str, str], list[Fetch]] = defaultdict(list)
        self._unknown: set[str] = set()
        self._companies = cache(filings.companies)

    def refresh(self, *, offline: bool = False) -> None:
        """Services are asked side by side, and each of them one request at a time.

        Offline none is, and whatever they would have been asked for is a gap.
        """
        services = [self._feed(*feed) for feed in enumerate(self.settings.feeds, 1)]
        if self.settings.yahoo_news:
            services.append(self._news("Yahoo news", feeds.yahoo_news, self.symbols))
        for service, variable, value, fetches in (
            ("FRED", "FRED_API_KEY", "a key, which is free", self._fred()),
            ("SEC", "EDGAR_IDENTITY", "your name and email", self._sec()),
        ):
            key = os.environ.get(variable)
            # A workspace that has used a service needs it, until its variable is set to nothing.
            needed = key != "" and any(name.startswith(service) for name in self._fetched)
            if key and not offline:
                services.append(fetches)
            elif needed:
                self._leave_gaps(fetches)
            if not (key or offline):
                way_out = ", or to nothing to score without it" if needed else ""
                self.notes.append(f"{service} was not asked: set {variable} to {value}{way_out}.")
        with ThreadPoolExecutor(len(services) or 1) as pool:
            list(pool.map(self._leave_gaps if offline else self._ask_service, services))
        if unknown := listed(sorted(self._unknown), 50):
            self.notes.append(
                f"The SEC lists no company as {unknown}, so none has filings. "
                "If one has changed its ticker or left, add it to [ciks] in research/agents.toml."
            )

    def missing(self, analyst: str, symbol: str, close: str) -> str:
        """The fetch, if any, without which this analyst's evidence has a gap."""
        for fetch in (*self._gaps.get((analyst, symbol), ()), *self._gaps.get((analyst, ""), ())):
            names = fetch.name, fetch.name + NO_COMPANY
            if close > fetch.since and not any(self._has(name, close, close) for name in names):
                return fetch.name
        return ""

    def archive(self) -> Archive:
        """A user's files are read afresh each time, so that correcting one takes effect."""
        spelled = {filings.sec_ticker(symbol): symbol for symbol in ("", *self.symbols)}
        records = [*self._stored(spelled), *self._own_headlines()]
        for name in self.settings.macro_files:
            figures = feeds.file_series(self.workspace.root / name)
            records += [one._replace(source=OWN + name) for one in figures]
        followed = set(map(str, self.settings.managers))
        dated = {record.item for record in records if record.source == feeds.VINTAGE}
        return Archive(
            record._replace(subject=record.item) if record.kind == "macro" else record
            for record in records
            if not (record.kind in ("holding", "report") and record.item not in followed)
            and not (record.file and record.kind == "macro" and record.item in dated)
        )

    def _own_headlines(self) -> Iterator[Record]:
        ticker = cache(lambda symbol: filings.sec_ticker(US_LISTING.sub("", symbol)))
        spelled, named = {ticker(symbol): symbol for symbol in ("", *self.symbols)}, set[str]()
        for name in self.settings.news_files:
            headlines, notes = feeds.file_news(self.workspace.root / name)
            self.notes += [f"{name}: {note}" for note in notes]
            for one in headlines:
                named.add(symbol := spelled.get(ticker(one.subject), one.subject))
                if ticker(one.subject) in spelled:
                    yield one._replace(subject=symbol, source=OWN + name)
        unmatched, bare = sorted(named - {*spelled.values()}), sorted({*self.symbols} - named)
        if unmatched and bare:
            self.notes.append(
                f"No headline in news_files is about {listed(bare)}. Those about "
                f"{listed(unmatched)} were left out, as no analysed symbol is spelled so."
            )

    def _stored(self, spelled: dict[str, str]) -> Iterator[Record]:
        """The symbols' records, without the filings of other companies that had their tickers."""
        filers = {self._filer(symbol): symbol for symbol in self.symbols}
        for record in archive.read_records(self.workspace, {*self.symbols, *spelled, *filers}):
            if record.kind in ("name", "fact", "trade"):
                if record.subject in filers:
                    yield record._replace(subject=filers[record.subject])
            elif not (
                record.kind == "holding"
                and spelled.get(record.subject) in self.delisted
                and record.subject in listed_names()
            ):
                yield record

    def _filer(self, symbol: str) -> str:
        """The archive's name for a symbol's company, which differs whenever the company may."""
        if ciks := self.settings.ciks.get(symbol):
            return " ".join(map(str, [symbol, *ciks]))
        return f"{symbol} (delisted)" if symbol in self.delisted else symbol

    def _has(self, name: str, first: str, last: str) -> bool:
        return any(start <= first and last <= end for start, end in self._fetched.get(name, ()))

    def _leave_gaps(self, fetches: Iterable[Fetch]) -> None:
        for fetch in fetches:
            self._gaps[fetch.analyst, fetch.symbol].append(fetch)

    def _ask_service(self, fetches: Iterator[Fetch]) -> None:
        failures = 0
        for fetch in (one for one in fetches if not self._has(one.name, str(self.first), self.by)):
            try:
                records = fetch.read()
                ending = NO_COMPANY if records is None else fetch.span
                save_records(self.workspace, records or [], fetch.name + ending)
                failures = 0
            except ImportError:
                self.notes.append(needs_extra(fetch.name, "agents"))
                self._leave_gaps([fetch, *fetches])
            except Exception as cause:  # Each library has failures of its own.
                kind, failures = type(cause).__name__, failures + 1
                self.notes.append(f"{fetch.name} failed: {shorten(str(cause), 200) or kind}.")
                self._leave_gaps([fetch])
                if failures == MAX_FAILURES or kind in ("YFRateLimitError", "TooManyRequestsError"):
                    self.notes.append(f"After {fetch.name}, that service was asked nothing more.")
                    self._leave_gaps(fetches)

    def _feed(self, number: int, address: str) -> Iterator[Fetch]:
        # An address can hold a key, so the archive knows a feed by a digest of it.
        label = f"Feed {number} ({sha256(address.encode()).hexdigest()[:6]})"
        symbols = self.symbols if "{symbol}" in address else [""]
        return self._news(label, partial(feeds.feed_news, address), symbols)

    def _news(self, label: str, read: Callable, symbols: Sequence[str]) -> Iterator[Fetch]:
        since = moment(clock.now() - FEED_MEMORY)
        for symbol in progress(symbols, len(symbols), label):
            name = f"{label} for {symbol or 'the market'}"
            analyst = "sentiment" if symbol else "macro"
            yield Fetch(name, analyst, symbol, partial(read, symbol), since)

    def _fred(self) -> Iterator[Fetch]:
        for name in feeds.RELEASE_LAG_DAYS:
            yield Fetch(f"FRED series {name}", "macro", "", partial(feeds.fred_series, name))

    def _sec(self) -> Iterator[Fetch]:
        span = f", {self.first} to {self.last}"
        for symbol in progress(self.symbols, len(self.symbols), "SEC filings"):
            name = self._filer(symbol)
            facts, trades = partial(self._facts, symbol), partial(self._trades, symbol)
            yield Fetch(f"SEC accounts of {name}", "fundamental", symbol, facts)
            yield Fetch(f"SEC Form 4 of {name}", "smart_money", symbol, trades, span=span)
        for cik in self.settings.managers:
            read = partial(self._filings, [cik], "13F-HR", HOLDING_WINDOW_DAYS, filings.holdings)
            yield Fetch(f"SEC 13F for manager {cik}", "smart_money", "", read, span=span)

    def _company(self, symbol: str) -> tuple[list[int], str]:
        """Every CIK that the company has filed under, and its name."""
        companies = {} if symbol in self.delisted else self._companies()
        cik, name = companies.get(filings.sec_ticker(symbol), (0, ""))
        ciks = self.settings.ciks.get(symbol) or (filings.with_earlier_ciks(cik) if cik else [])
        if not ciks:
            self._unknown.add(self._filer(symbol))
        return ciks, name

    def _facts(self, symbol: str) -> list[Record] | None:
        (ciks, name), filer = self._company(symbol), self._filer(symbol)
        facts = [fact for cik in ciks for fact in filings.company_facts(filer, cik)]
        return [Record("name", filer, "0", name, "SEC"), *facts] if ciks else None

    def _trades(self, symbol: str) -> list[Record] | None:
        read = partial(filings.insider_trades, filer := self._filer(symbol))
        return self._filings(self._company(symbol)[0], "4", TRADE_WINDOW_DAYS, read, filer)

    def _filings(
        self, ciks: list[int], form: str, window: int, read: Callable, filer: str = ""
    ) -> list[Record] | None:
        """Saves each filing as it comes, so that an interrupted run resumes."""
        span = str(self.first - timedelta(window)), str(self.last)
        for filing in (one for cik in ciks for one in filings.list_filings(cik, form, *span)):
            name = f"Form {form} {filing.accession} {filer}".strip()
            if name not in self._fetched:
                text = filings.submission(filing)
                try:
                    save_records(self.workspace, read(filing, text), name)
                except ValueError as cause:
                    self.notes.append(f"{name} could not be read: {cause}.")
        return [] if ciks else None
