"""Bring Yahoo's history into a snapshot, and decide when `tb.load("yahoo")` needs to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.calendar import as_day, get_calendar
from tarebook.data.series import bill_rates, later_bills_path
from tarebook.data.sources import YAHOO
from tarebook.data.yahoo import client as yahoo
from tarebook.data.yahoo.revisions import revisions, split_since, without_holes
from tarebook.data.yahoo.snapshots import VALUES, FetchStatus, Snapshots, Stored
from tarebook.errors import DataError
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tarebook.market.market import Finding
from tarebook.workspace.events import Events, how_to_delist, read_events
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace

NOT_FETCHED = "not fetched"
NOT_PULLED = "it was left out of later pulls"
CUT_SHORT = "Yahoo sent less history than is stored"
# A reply with fewer rows than this share of those stored is an outage, and no revision.
LEAST_SHARE_OF_STORED = 0.5
# The 13-week bill's discount rate, in percent.
BILL_TICKER = "^IRX"
LEAST_BILL_DAYS = 10

_NOTHING = Stored(
    pd.DataFrame(index=pd.DatetimeIndex([]), columns=VALUES, dtype=float), FetchStatus()
)


@dataclass
class Pull:
    """`today` has the actions of the unfinished bars. `snapshot` is None if nothing has a price."""

    snapshot: str | None = None
    failures: dict[str, str] = field(default_factory=dict)
    revisions: list[str] = field(default_factory=list)
    today: dict[str, yahoo.Action] = field(default_factory=dict)
    last_day: dict[str, np.datetime64] = field(default_factory=dict)


def pull(
    workspace: Workspace,
    symbols: Iterable[str],
    nav_tickers: Mapping[str, str] | None = None,
    *,
    now: datetime | None = None,
    only: Iterable[str] | None = None,
    afresh: bool = False,
) -> Pull:
    """Fetch the symbols, or `only` some of them, and snapshot them all.

    One that fails keeps its stored history. A kill or a full disk leaves the last snapshot in use.
    """
    wanted, now, result = sorted(set(symbols)), now or clock.now(), Pull()
    asked = wanted if only is None else sorted(set(only))
    yahoo.require_tickers(wanted)
    snapshots, events = Snapshots(workspace), read_events(workspace)
    with snapshots.lock():
        newest, stored = snapshots.newest(), {} if afresh else snapshots.stored(wanted)
        histories = {symbol: stored.get(symbol, _NOTHING) for symbol in wanted}
        through = {symbol: newest[symbol].through if symbol in stored else "" for symbol in wanted}
        navs = {symbol: history.status.nav_ticker for symbol, history in histories.items()}
        navs |= nav_tickers or {}
        # A renamed symbol is asked for by its new ticker, and stored under its old one.
        tickers = {x: events.ticker(x) for x in [*asked, *filter(None, map(navs.get, asked))]}
        answers, failures = yahoo.fetch(tickers.values())
        replies = {name: answers[x] for name, x in tickers.items() if x in answers}
        result.failures = {name: failures[x] for name, x in tickers.items() if x in failures}
        for symbol in asked:
            old = _with_status(histories[symbol], nav_ticker=navs[symbol])
            histories[symbol] = _refreshed(
                symbol, old, replies, now, result, symbol in events.renamed
            )
            if _is_final(result.failures.get(symbol)):
                through[symbol] = _last_close(now)
        latest = max(through.values(), default="")
        for symbol, history in histories.items():
            if through[symbol] < latest and not history.status.failure:
                history = _with_status(history, failure=NOT_PULLED)
            if symbol in result.failures and _is_delisted(symbol, history.status, events):
                del result.failures[symbol]
            if len(history.bars):
                result.last_day[symbol] = as_day(history.bars["close"].last_valid_index())
            elif afresh:
                # The fetch failed, so leave the symbol pointing at its older snapshot.
                del through[symbol]
            histories[symbol] = history
        if result.last_day:
            result.snapshot = snapshots.put(histories, stored, through)
        if replies:
            _extend_bills(workspace, now)
    return result


def open_prices(
    workspace: Workspace,
    source: str,
    symbols: Iterable[str] | None,
    nav_tickers: Mapping[str, str] | None = None,
    offline: bool = False,
) -> tuple[pd.DataFrame, str, list[Finding]]:
    """The split-adjusted long table, name and findings of a snapshot, or of "yahoo" as of now."""
    wanted = None if symbols is None else list(symbols)
    snapshots, events = Snapshots(workspace), read_events(workspace)
    if source == YAHOO:
        if not wanted:
            raise DataError('Yahoo needs symbols: name them in the spec, or pass symbols=["SPY"].')
        source = _current(workspace, wanted, nav_tickers or {}, offline)
    table, entries = snapshots.read(source, wanted)
    lacking = {symbol: entry.status.failure for symbol, entry in entries.items() if not entry.rows}
    # Past members of an index are often unknown to Yahoo. Any other hole would pass for one.
    if table.empty or set(lacking.values()).difference(yahoo.GONE):
        raise _no_prices(lacking or dict.fromkeys(wanted or (), f"it is not in {source}"))
    findings = [
        finding
        for symbol, entry in entries.items()
        for finding in _findings(symbol, entry.status, table, events)
    ]
    snapshots.note_use(source)
    table["symbol"] = table["symbol"].cat.remove_categories(list(lacking))
    return table if table["nav"].notna().any() else table.drop(columns="nav"), source, findings


def _current(
    workspace: Workspace, symbols: list[str], nav_tickers: Mapping[str, str], offline: bool
) -> str:
    """The newest snapshot of these symbols, after fetching any that are out of date."""
    snapshots, events = Snapshots(workspace), read_events(workspace)
    newest = snapshots.newest()
    names = {newest[symbol].snapshot for symbol in symbols if symbol in newest}
    entries = {name: snapshots.header(name).entries for name in names}
    last_close = _last_close(clock.now())
    absent, due = [], []
    for symbol in symbols:
        status = entries[newest[symbol].snapshot][symbol].status if symbol in newest else None
        if status is None or nav_tickers.get(symbol, status.nav_ticker) != status.nav_ticker:
            absent.append(symbol)
        elif not offline and (
            newest[symbol].through < last_close or _may_recover(symbol, status, events)
        ):
            due.append(symbol)
    if offline and absent:
        raise _no_prices(dict.fromkeys(absent, "it has not been pulled, and this run is offline"))
    due += absent
    if not due and len(names) == 1:
        return names.pop()
    result = pull(workspace, symbols, nav_tickers, only=due)
    if result.snapshot is None:
        raise _no_prices(result.failures or dict.fromkeys(symbols, "none are stored"))
    return result.snapshot


def _refreshed(
    symbol: str,
    old: Stored,
    replies: Mapping[str, yahoo.Chart],
    now: datetime,
    result: Pull,
    renamed: bool,
) -> Stored:
    """The symbol's history with Yahoo's replies taken in. Notes what it finds in `result`."""
    nav_ticker = old.status.nav_ticker
    if symbol in replies:
        bars, today = yahoo.finished(replies[symbol], now)
        # Yahoo may start a new ticker without the old one's history, which is then kept.
        stored = old.bars["close"]
        if _cut_short(stored.dropna()[-1:] if renamed else stored, bars["close"]):
            result.failures[symbol] = CUT_SHORT
    if symbol in result.failures:
        result.failures.pop(nav_ticker or "", None)
        if old.bars.empty and old.status.failure in yahoo.GONE:
            # An outage does not turn a name that Yahoo never had into a hole in the data.
            result.failures[symbol] = old.status.failure
        return _with_status(old, failure=result.failures[symbol])
    if today != yahoo.NO_ACTION:
        result.today[symbol] = today
    bars = without_holes(old.bars, bars)
    navs = old.bars["nav"] / split_since(old.bars, bars)
    if nav_ticker and nav_ticker in replies:
        # A NAV series may not list its fund's split, so the fund's decides.
        reply = replies[nav_ticker]
        posted = yahoo.finished(reply._replace(bars=reply.bars.assign(split=0.0)), now)[0]["close"]
        if _cut_short(navs, posted):
            result.failures[nav_ticker] = CUT_SHORT
        else:
            closes = bars["close"].to_numpy()
            navs = posted * yahoo.restatement(posted.to_numpy(), closes, today.ratio)
    bars = bars.assign(nav=navs)
    result.revisions += revisions(symbol, old.bars, bars)
    silent_days = get_calendar().between(bars["close"].last_valid_index(), _last_close(now))[1:]
    nav_failure = result.failures.get(nav_ticker or "")
    return Stored(
        bars, FetchStatus(nav_ticker, None, nav_failure, len(silent_days) >= DELISTED_AFTER_DAYS)
    )


def _with_status(history: Stored, **changes: Any) -> Stored:
    return history._replace(status=history.status._replace(**changes))


def _is_final(failure: str | None) -> bool:
    """Whether asking again before the next close would get the same answer."""
    return failure is None or failure in yahoo.GONE


def _may_recover(symbol: str, status: FetchStatus, events: Events) -> bool:
    return not (
        _is_final(status.failure or status.nav_failure) or _is_delisted(symbol, status, events)
    )


def _is_delisted(symbol: str, status: FetchStatus, events: Events) -> bool:
    """By Yahoo's own history, or on the user's word."""
    return status.delisted or symbol in events.delisted


def _cut_short(old: pd.Series, new: pd.Series) -> bool:
    stored, sent = (x.index.to_numpy()[~np.isnan(x.to_numpy())] for x in (old, new))
    too_few = len(sent) < max(LEAST_SHARE_OF_STORED * len(stored), 1)
    return too_few or bool((stored[-1:] > sent[-1]).any())


def _findings(
    symbol: str, status: FetchStatus, table: pd.DataFrame, events: Events
) -> Iterable[Finding]:
    if status.nav_failure:
        message = f"The NAVs of {symbol} ({status.nav_ticker}) are not fresh: {status.nav_failure}."
        yield Finding("warning", "NAV not fetched", message, symbol)
    if not status.failure or _is_delisted(symbol, status, events):
        return
    priced = table["date"][(table["symbol"] == symbol) & table["close"].notna()]
    if priced.empty:
        yield Finding("warning", NOT_FETCHED, f"{symbol} has no prices: {status.failure}.", symbol)
        return
    last = priced.iloc[-1]
    message = f"{symbol} keeps its stored history, which ends on {last:%Y-%m-%d}: {status.failure}."
    yield Finding("warning", NOT_FETCHED, message, symbol)
    later = np.unique(table["date"][table["date"] > last].to_numpy("datetime64[D]"))
    if len(later) >= DELISTED_AFTER_DAYS:
        message = (
            f"{symbol} has not been fetched since {last:%Y-%m-%d}, and a backtest would sell it as "
            "delisted. Run `tarebook data pull` again, or end the run on that day. "
            + how_to_delist(symbol)
        )
        yield Finding("fault", NOT_FETCHED, message, symbol, later[DELISTED_AFTER_DAYS - 1])


def _extend_bills(workspace: Workspace, now: datetime) -> None:
    """Add the months that have ended since the last known one. None is ever rewritten."""
    known, this_month = (
        bill_rates(workspace).index[-1],
        pd.Timestamp(_last_close(now)).to_period("M"),
    )
    if known.to_period("M") + 1 < this_month and (
        reply := yahoo.fetch([BILL_TICKER])[0].get(BILL_TICKER)
    ):
        months = reply.bars["close"].resample("ME").agg(["mean", "count"])
        months = months[(months.index > known) & (months.index < this_month.start_time)]
        # A month with a hole, or one that Yahoo has not finished, is asked for again next time.
        whole = (months["count"] >= LEAST_BILL_DAYS).cummin()
        path = later_bills_path(workspace)
        lines = [f"{day:%Y-%m-%d},{rate:.2f}\n" for day, rate in months["mean"][whole].items()]
        with replacing(path) as scratch:
            scratch.write_text(
                (path.read_text() if path.exists() else "date,percent\n") + "".join(lines)
            )


def _last_close(now: datetime) -> str:
    return str(get_calendar().last_closed_day(now - yahoo.SETTLING))


def _no_prices(reasons: Mapping[str, str | None]) -> DataError:
    lines = describe_failures(reasons)
    advice = "Check the symbols, and run `tarebook data pull` when online; or use other data."
    return DataError("\n".join(["There are no prices for these symbols.", *lines, advice]))


def describe_failures(reasons: Mapping[str, str | None]) -> list[str]:
    """A line for each reason, naming its symbols."""
    return [
        f"{', '.join(symbol for symbol in reasons if reasons[symbol] == reason)}: {reason}."
        for reason in dict.fromkeys(reasons.values())
    ]
