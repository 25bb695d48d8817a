"""Bring the archive up to date from each service, and open it together with the user's files."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from hashlib import sha256
from textwrap import shorten

from tarebook.agents.evidence import filings, macro, news
from tarebook.agents.evidence.archive import (
    Archive,
    Record,
    read_fetches,
    read_records,
    save_records,
)
from tarebook.progress import progress
from tarebook.text import needs_extra
from tarebook.workspace.agent_settings import read_agent_settings
from tarebook.workspace.folders import Workspace

TRADE_WINDOW_DAYS = 90
# Two quarterly reports, the newer of which may be nearly a quarter old.
HOLDING_WINDOW_DAYS = 230
# A service that fails this many times running is left alone until the next run.
MAX_FAILURES = 3

Fetch = tuple[str, Callable[[], list[Record]]]


class Gatherer:
    """Fetches what an analysis of `first` to `last` needs. `by` is the last day's close.

    Nothing fetched since `by` is asked for again. A failure becomes one of `notes`.
    """

    def __init__(
        self, workspace: Workspace, symbols: Sequence[str], first: date, last: date, by: str
    ) -> None:
        self.workspace, self.symbols = workspace, symbols
        self.first, self.last, self.by = first, last, by
        self.settings = read_agent_settings(workspace)
        self.path = workspace.home / "evidence.sqlite"
        self.fetched = read_fetches(self.path)
        self.notes: list[str] = []
        self._companies: dict[str, tuple[int, str]] = {}

    def refresh(self) -> None:
        """Services are asked side by side, and each of them one request at a time."""
        services = [self._yahoo(), self._fred(), self._sec()]
        services += [self._feed(*numbered) for numbered in enumerate(self.settings.feeds, 1)]
        with ThreadPoolExecutor(len(services)) as pool:
            list(pool.map(self._drain, services))

    def archive(self) -> Archive:
        """A user's files are read afresh each time, so that correcting one takes effect."""
        subjects = {"", *self.symbols, *map(filings.bare, self.symbols)}
        records = read_records(self.path, subjects)
        for name in self.settings.news_files:
            headlines, dropped = news.file_news(self.workspace.root / name)
            spelled = {filings.bare(symbol): symbol for symbol in ("", *self.symbols)}
            records += [
                headline._replace(subject=spelled[bare])
                for headline in headlines
                if (bare := filings.bare(headline.subject)) in spelled
            ]
            if dropped:
                self.notes.append(f"{name}: left out {dropped:,} rows with no date or title.")
        for name in self.settings.macro_files:
            records += macro.file_series(self.workspace.root / name)
        followed = set(map(str, self.settings.managers))
        dated = {record.item for record in records if record.source == macro.VINTAGE}
        return Archive(
            record._replace(subject=record.item) if record.kind == "macro" else record
            for record in records
            if not (record.kind in ("holding", "report") and record.item not in followed)
            and not (record.source == macro.LAGGED and record.item in dated)
        )

    def _drain(self, fetches: Iterator[Fetch]) -> None:
        failures = 0
        for name, fetch in fetches:
            if self.fetched.get(name, "") >= self.by:
                continue
            try:
                save_records(self.path, fetch(), name)
                failures = 0
            except ImportError:
                self.notes.append(needs_extra(name, "agents"))
                return
            except Exception as cause:  # Each library has failures of its own.
                kind = type(cause).__name__
                self.notes.append(f"{name} failed: {shorten(str(cause), 200) or kind}.")
                failures += 1
                if failures == MAX_FAILURES or kind in ("YFRateLimitError", "TooManyRequestsError"):
                    self.notes.append(f"After {name}, that service was asked nothing more.")
                    return

    def _each(self, label: str) -> Iterator[str]:
        return progress(self.symbols, len(self.symbols), label)

    def _yahoo(self) -> Iterator[Fetch]:
        for symbol in self._each("Yahoo news") if self.settings.yahoo_news else ():
            yield f"Yahoo news for {symbol}", partial(news.yahoo_news, symbol)

    def _feed(self, number: int, address: str) -> Iterator[Fetch]:
        # An address can hold a key, so the archive knows a feed by a digest of it.
        label = f"Feed {number} ({sha256(address.encode()).hexdigest()[:6]})"
        for symbol in self._each(label) if "{symbol}" in address else [""]:
            yield f"{label} for {symbol or 'the market'}", partial(news.feed_news, address, symbol)

    def _fred(self) -> Iterator[Fetch]:
        if not os.environ.get("FRED_API_KEY"):
            self.notes.append("FRED was not asked: set FRED_API_KEY, which is free.")
            return
        for name in macro.RELEASE_LAG_DAYS:
            yield f"FRED series {name}", partial(macro.fred_series, name)

    def _sec(self) -> Iterator[Fetch]:
        if not os.environ.get("EDGAR_IDENTITY"):
            self.notes.append("The SEC was not asked: set EDGAR_IDENTITY to your name and email.")
            return
        span = f"{self.first} to {self.last}"
        for symbol in self._each("SEC filings"):
            yield f"SEC facts for {symbol}", partial(self._facts, symbol)
            yield f"SEC Form 4 for {symbol}, {span}", partial(self._trades, symbol)
        for cik in self.settings.managers:
            read = partial(self._filings, cik, "13F-HR", HOLDING_WINDOW_DAYS, filings.holdings)
            yield f"SEC 13F for manager {cik}, {span}", read

    def _company(self, symbol: str) -> tuple[int, str]:
        self._companies = self._companies or filings.companies()
        return self._companies.get(filings.bare(symbol), (0, ""))

    def _facts(self, symbol: str) -> list[Record]:
        cik, name = self._company(symbol)
        named = Record("name", symbol, "0", name, "SEC")
        return [named, *filings.company_facts(symbol, cik)] if cik else []

    def _trades(self, symbol: str) -> list[Record]:
        cik, _ = self._company(symbol)
        read = partial(filings.insider_trades, symbol)
        return self._filings(cik, "4", TRADE_WINDOW_DAYS, read, symbol) if cik else []

    def _filings(
        self, cik: int, form: str, window: int, read: Callable[..., list[Record]], symbol: str = ""
    ) -> list[Record]:
        """Saves each filing as it comes, so that an interrupted run resumes."""
        first = self.first - timedelta(window)
        for filing in filings.list_filings(cik, form, str(first), str(self.last)):
            name = f"Form {form} {filing.accession} {symbol}".strip()
            if name not in self.fetched:
                text = filings.submission(filing)
                try:
                    save_records(self.path, read(filing, text), name)
                except ValueError as cause:
                    self.notes.append(f"{name} could not be read: {cause}.")
        return []
