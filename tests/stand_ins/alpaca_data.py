"""Alpaca's market data for the real alpaca-py, in the shapes that its documentation gives."""

import pandas as pd

from tarebook import clock
from tests.stand_ins.server import Server
from tests.stand_ins.yahoo import ZONE


class AlpacaData(Server):
    def __init__(self):
        super().__init__()
        self.quotes = {}
        self.status = 200
        self.trades = {}  # symbol: its last price on IEX
        self.consolidated = {}  # symbol: the whole market's (bid, ask), where IEX's is another

    def quote(self, symbol, bid, ask, at=None):
        """Quote a symbol from now on. It is always fresh, unless made `at` a New York time."""
        self.quotes[symbol] = (bid, ask, at and pd.Timestamp(at, tz=ZONE))

    def answer(self, method, path, query, headers, body):
        if not (headers["APCA-API-KEY-ID"] and headers["APCA-API-SECRET-KEY"]):
            return 403, {"message": "forbidden."}
        if self.status != 200:
            return self.status, {"message": "refused"}
        symbols = query["symbols"].split(",")
        if not all(symbol.replace(".", "").isalnum() for symbol in symbols):
            return 400, {"message": "code=400, message=invalid symbol"}
        known = [symbol for symbol in symbols if symbol in self.quotes]
        if path == "/v2/stocks/quotes/latest":
            return 200, {"quotes": {symbol: self._raw(symbol, clock.now()) for symbol in known}}
        if path == "/v2/stocks/trades/latest":
            now = clock.now().isoformat()
            known = self.trades.keys() & symbols
            return 200, {"trades": {x: {"t": now, "p": self.trades[x], "s": 1} for x in known}}
        start, end = pd.Timestamp(query["start"]), pd.Timestamp(query["end"])
        if query.get("feed") == "sip" and clock.now() - end < pd.Timedelta(minutes=15):
            return 403, {"message": "subscription does not permit querying recent SIP data"}
        known = [symbol for symbol in known if start <= (self.quotes[symbol][2] or end) <= end]
        found = {symbol: [self._raw(symbol, end)] for symbol in known}
        for symbol in self.consolidated.keys() & found.keys():
            found[symbol][0] |= dict(zip(("bp", "ap"), self.consolidated[symbol], strict=True))
        return 200, {"quotes": found, "next_page_token": None}

    def _raw(self, symbol, now):
        bid, ask, at = self.quotes[symbol]
        time = f"{pd.Timestamp(at or now).tz_convert('UTC'):%Y-%m-%dT%H:%M:%S.%f}000Z"
        return {"t": time, "bp": bid, "bs": 1, "bx": "V", "ap": ask, "as": 1, "ax": "V", "z": "B"}
