"""Bring the archive up to date from each service, and open it together with the user's files."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import cache, partial
from hashlib import sha256
from textwrap import shorten
from typing import NamedTuple

from pydantic import Field

from tarebook import clock
from tarebook.agents.evidence import archive, feeds, filings
from tarebook.agents.evidence.archive import Archive, Record, moment, save_records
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
    read: Callable[[], list[Record] | None]  # None if there is nothing to ask for
    since: str = ""


class Gatherer:
    """Fetches what an analysis of `first` to `last` needs. `by` is the last day's close.

    Nothing fetched since `by` is asked for again. A failure becomes one of `notes`.
    """

    def __init__(
        self, workspace: Workspace, symbols: Sequence[str], first: date, last: date, by: str
    ) -> None:
        self.workspace, self.symbols = workspace, symbols
        self.first, self.last, self.by = first, last, by
        self.settings = read_settings(workspace)
        self.fetched = archive.read_fetches(self.workspace)
        self.notes: list[str] = []
        self._failed: dict[tuple[str, str], list[Fetch]] = {}
        self._unknown: dict[str, None] = {}
        self._companies = cache(filings.companies)

    def refresh(self) -> None:
        """Services are asked side by side, and each of them one request at a time."""
        services = [self._fred(), self._sec()]
        if self.settings.yahoo_news:
            services.append(self._news("Yahoo news", feeds.yahoo_news, self.symbols))
        for number, address in enumerate(self.settings.feeds, 1):
            # An address can hold a key, so the archive knows a feed by a digest of it.
            label = f"Feed {number} ({sha256(address.encode()).hexdigest()[:6]})"
            symbols = self.symbols if "{symbol}" in address else [""]
            services.append(self._news(label, partial(feeds.feed_news, address), symbols))
        with ThreadPoolExecutor(len(services)) as pool:
            list(pool.map(self._ask_service, services))
        if self._unknown:
            self.notes.append(
                f"The SEC lists no company as {listed(self._unknown, 50)}, so none has filings. "
                "If one has changed its ticker or left, add it to [ciks] in research/agents.toml."
            )

    def missing(self, analyst: str, symbol: str, close: str) -> str:
        """The failed fetch, if any, without which this analyst's evidence has a gap."""
        failed = (one for key in (symbol, "") for one in self._failed.get((analyst, key), ()))
        gaps = (
            one.name for one in failed if close > max(one.since, self.fetched.get(one.name, ""))
        )
        return next(gaps, "")

    def archive(self) -> Archive:
        """A user's files are read afresh each time, so that correcting one takes effect."""
        spelled = {filings.sec_ticker(symbol): symbol for symbol in ("", *self.symbols)}
        records = archive.read_records(self.workspace, {*self.symbols, *spelled})
        for name in self.settings.news_files:
            headlines, dropped = feeds.file_news(self.workspace.root / name)
            records += [
                headline._replace(subject=spelled[ticker])
                for headline in headlines
                if (ticker := filings.sec_ticker(headline.subject)) in spelled
            ]
            if dropped:
                self.notes.append(f"{name}: left out {dropped:,} rows with no date or title.")
        for name in self.settings.macro_files:
            records += feeds.file_series(self.workspace.root / name)
        followed = set(map(str, self.settings.managers))
        dated = {record.item for record in records if record.source == feeds.VINTAGE}
        return Archive(
            record._replace(subject=record.item) if record.kind == "macro" else record
            for record in records
            if not (record.kind in ("holding", "report") and record.item not in followed)
            and not (record.source == feeds.LAGGED and record.item in dated)
        )

    def _ask_service(self, fetches: Iterator[Fetch]) -> None:
        failures = 0
        for fetch in (one for one in fetches if self.fetched.get(one.name, "") < self.by):
            try:
                if failures < MAX_FAILURES:
                    if (records := fetch.read()) is not None:
                        save_records(self.workspace, records, fetch.name)
                    failures = 0
                    continue
            except ImportError:
                self.notes.append(needs_extra(fetch.name, "agents"))
                failures = MAX_FAILURES
            except Exception as cause:  # Each library has failures of its own.
                kind = type(cause).__name__
                self.notes.append(f"{fetch.name} failed: {shorten(str(cause), 200) or kind}.")
                failures += 1
                if failures == MAX_FAILURES or kind in ("YFRateLimitError", "TooManyRequestsError"):
                    self.notes.append(f"After {fetch.name}, that service was asked nothing more.")
                    failures = MAX_FAILURES
            self._failed.setdefault((fetch.analyst, fetch.symbol), []).append(fetch)

    def _news(self, label: str, read: Callable, symbols: Sequence[str]) -> Iterator[Fetch]:
        since = moment(clock.now() - FEED_MEMORY)
        for symbol in progress(symbols, len(symbols), label):
            name, analyst = (
                f"{label} for {symbol or 'the market'}",
                "sentiment" if symbol else "macro",
            )
            yield Fetch(name, analyst, symbol, partial(read, symbol), since)

    def _fred(self) -> Iterator[Fetch]:
        if not os.environ.get("FRED_API_KEY"):
            self.notes.append("FRED was not asked: set FRED_API_KEY, which is free.")
            return
        for name in feeds.RELEASE_LAG_DAYS:
            yield Fetch(f"FRED series {name}", "macro", "", partial(feeds.fred_series, name))

    def _sec(self) -> Iterator[Fetch]:
        if not os.environ.get("EDGAR_IDENTITY"):
            self.notes.append("The SEC was not asked: set EDGAR_IDENTITY to your name and email.")
            return
        span = f"{self.first} to {self.last}"
        for symbol in progress(self.symbols, len(self.symbols), "SEC filings"):
            # With the user's CIKs in its name, a fetch is made again when they change.
            name = " ".join(map(str, [symbol, *self.settings.ciks.get(symbol, ())]))
            facts, trades = partial(self._facts, symbol), partial(self._trades, symbol)
            yield Fetch(f"SEC accounts of {name}", "fundamental", symbol, facts)
            yield Fetch(f"SEC Form 4 of {name}, {span}", "smart_money", symbol, trades)
        for cik in self.settings.managers:
            read = partial(self._filings, [cik], "13F-HR", HOLDING_WINDOW_DAYS, filings.holdings)
            yield Fetch(f"SEC 13F for manager {cik}, {span}", "smart_money", "", read)

    def _company(self, symbol: str) -> tuple[list[int], str]:
        """Every CIK that the company has filed under, and its name."""
        cik, name = self._companies().get(filings.sec_ticker(symbol), (0, ""))
        ciks = self.settings.ciks.get(symbol) or (filings.with_earlier_ciks(cik) if cik else [])
        if not ciks:
            self._unknown[symbol] = None
        return ciks, name

    def _facts(self, symbol: str) -> list[Record] | None:
        ciks, name = self._company(symbol)
        facts = [fact for cik in ciks for fact in filings.company_facts(symbol, cik)]
        return [Record("name", symbol, "0", name, "SEC"), *facts] if ciks else None

    def _trades(self, symbol: str) -> list[Record] | None:
        read = partial(filings.insider_trades, symbol)
        return self._filings(self._company(symbol)[0], "4", TRADE_WINDOW_DAYS, read, symbol)

    def _filings(
        self, ciks: list[int], form: str, window: int, read: Callable, symbol: str = ""
    ) -> list[Record] | None:
        """Saves each filing as it comes, so that an interrupted run resumes."""
        span = str(self.first - timedelta(window)), str(self.last)
        for filing in (one for cik in ciks for one in filings.list_filings(cik, form, *span)):
            name = f"Form {form} {filing.accession} {symbol}".strip()
            if name not in self.fetched:
                text = filings.submission(filing)
                try:
                    save_records(self.workspace, read(filing, text), name)
                except ValueError as cause:
                    self.notes.append(f"{name} could not be read: {cause}.")
        return [] if ciks else None
