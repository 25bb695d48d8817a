"""A Yahoo for the real yfinance, which rewrites history at each split as the real one does."""

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.calendar import get_calendar
from tests.stand_ins.server import Server

ZONE = "America/New_York"
CHART = "/v8/finance/chart/"
BAR = ("open", "high", "low", "close")
BLANKS = {"volume": 1_000_000, "dividend": 0, "capital_gain": 0, "split": 1, "unlisted": 0}


class Yahoo(Server):
    def __init__(self):
        super().__init__()
        self.tables = {}
        self.replies = {}  # ticker: a whole chart reply, served as it is
        self.last = {}  # ticker: (price, New York time), in place of today's close
        self.routes = {}  # end of a path: function(query, body) -> (status, body)
        self.restates_today = True
        self._failures = {}

    def serve(self, table, nav_tickers=None):
        """Take a long as-traded table. Its rows appear as the clock reaches them.

        One with an `unlisted` column gets an adjusted close, which alone shows that cash.
        """
        for symbol, rows in table.groupby("symbol"):
            rows = rows.set_index("date").sort_index()
            self.tables[symbol] = rows
            if symbol in (nav_tickers or {}):
                navs = rows.reindex(columns=["nav", "split"]).rename(columns={"nav": "close"})
                self.tables[nav_tickers[symbol]] = navs.assign(volume=0, posted_late=True)

    def fail(self, ticker, status=429, times=None):
        """Refuse the ticker's next `times` requests, or all of them. `times=0` ends it."""
        self._failures[ticker] = [status, np.inf if times is None else times]

    def asked_for(self, ticker):
        return [query for path, query in self.requests if path == CHART + ticker]

    def answer(self, method, path, query, headers, body):
        for ending, route in self.routes.items():
            if path.endswith(ending):
                return route(query, body)
        if not path.startswith(CHART):
            return 200, "crumb" if path.endswith("getcrumb") else {}
        ticker = path.removeprefix(CHART)
        failure = self._failures.get(ticker, [200, 0])
        if failure[1] > 0:
            failure[1] -= 1
            return _error(failure[0])
        if ticker in self.replies:
            return 200, self.replies[ticker]
        return self._chart(ticker, query) if ticker in self.tables else _error(404)

    def _chart(self, ticker, query):
        now, calendar = pd.Timestamp(clock.now()).tz_convert(ZONE), get_calendar()
        today = calendar.opens.searchsorted(now, "right") - 1
        day, opens, closes = calendar.days[today], calendar.opens[today], calendar.closes[today]
        table = self.tables[ticker]
        dates = table.index.to_numpy("datetime64[D]")
        dates = dates[dates <= day]

        def column(key):
            values = table[key].to_numpy(float) if key in table else np.full(len(table), np.nan)
            return np.where(np.isnan(values), BLANKS.get(key, np.nan), values)[: len(dates)]

        close, split = column("close"), column("split")
        if "posted_late" in table and now < closes + pd.Timedelta(hours=2):
            close[dates == day] = np.nan
        if not len(priced := np.flatnonzero(~np.isnan(close))):
            return _error(404)
        price = close[priced[-1]]
        time = min(now, calendar.closes[calendar.days.searchsorted(dates[priced[-1]])])
        if ticker in self.last:
            price, time = self.last[ticker][0], pd.Timestamp(self.last[ticker][1], tz=ZONE)
        split[split == 0] = 1
        later = _product_after(np.where(self.restates_today | (dates < day), split, 1))
        bars = {key: (column(key) if key in table else close) / later for key in BAR}
        bars |= {"close": close / later, "volume": (column("volume") * later).round()}
        # A table's cash is for each share held the day before; Yahoo's is in today's shares.
        cash = {key: column(key) / (later * split) for key in ("dividend", "capital_gain")}
        starts = pd.DatetimeIndex(dates + np.timedelta64(570, "m")).tz_localize(ZONE)
        starts = starts.as_unit("s").asi8
        recent = slice(-int(query["range"][0]), None) if "range" in query else slice(None)
        indicators = {"quote": [{key: _json(values[recent]) for key, values in bars.items()}]}
        if "unlisted" in table:
            yields = (column("dividend") + column("unlisted")) / np.roll(close, 1)
            adjusted = bars["close"] * _product_after(1 - np.nan_to_num(yields))
            indicators["adjclose"] = [{"adjclose": _json(adjusted[recent])}]

        def events(values, nothing, describe):
            pairs = zip(starts[recent].tolist(), values[recent].tolist(), strict=True)
            return {at: {"date": at, **describe(value)} for at, value in pairs if value != nothing}

        hours = {"start": int(opens.timestamp()), "end": int(closes.timestamp())}
        result = {
            "meta": {
                "currency": "USD",
                "symbol": ticker,
                "instrumentType": "ETF",
                "exchangeTimezoneName": ZONE,
                "regularMarketPrice": price,
                "regularMarketTime": int(time.timestamp()),
                "currentTradingPeriod": {"regular": hours | {"timezone": "", "gmtoffset": 0}},
                "dataGranularity": "1d",
                "validRanges": ["1d", "5d", "max"],
            },
            "timestamp": starts[recent].tolist(),
            "events": {
                "dividends": events(cash["dividend"], 0, lambda value: {"amount": value}),
                "capitalGains": events(cash["capital_gain"], 0, lambda value: {"amount": value}),
                "splits": events(split, 1, lambda value: {"numerator": value, "denominator": 1}),
            },
            "indicators": indicators,
        }
        return 200, {"chart": {"result": [result], "error": None}}


def _product_after(factors):
    return factors[::-1].cumprod()[::-1] / factors


def _json(values):
    return [None if value != value else value for value in values.tolist()]


def _error(status):
    if status == 429:
        return status, "Too Many Requests"
    why = "No data found, symbol may be delisted" if status == 404 else "Internal Server Error"
    return status, {"chart": {"result": None, "error": {"code": str(status), "description": why}}}
