"""Read a file of bids and asks."""

from pathlib import Path

import pandas as pd

from tarebook.calendar import Calendar
from tarebook.data.files.reader import read_table
from tarebook.errors import DataError
from tarebook.tables import cells, dated

_ALIASES = {
    **dict.fromkeys(["bid_price", "bidprice", "bp", "best_bid"], "bid"),
    **dict.fromkeys(["ask_price", "askprice", "ap", "best_ask", "ofr", "offer"], "ask"),
    **dict.fromkeys(["timestamp", "datetime", "date_time", "dt", "t", "time_m"], "time"),
    **dict.fromkeys(["ticker", "sym_root"], "symbol"),
    **dict.fromkeys(["ex", "exchange"], "venue"),
}


def read_quotes(path: str | Path, calendar: Calendar, venue: str | None = None) -> pd.DataFrame:
    """Symbol, bid, ask, when each row was `seen`, and since when it had been `quoted`.

    One venue's quote is not the market's best, so only each symbol's busiest venue is kept.
    """
    where = str(path)
    hints = ["bid", *(alias for alias, name in _ALIASES.items() if name == "bid")]
    table = dated.keyed(read_table(path, header=hints), _ALIASES)
    if "time" not in table:
        table = table.rename(columns={"date": "time"})
    dated.require(table, ("time", "bid", "ask"), where)
    if table.empty:
        raise DataError(f"{where} has no quotes.")
    if "date" in table and table["time"].astype(str).str.match(r"\s*\d\d?:").all():
        table["time"] = table["date"].astype(str) + " " + table["time"].astype(str).str.strip()
    seen = cells.times(table["time"], where)
    if seen.tz is None:
        seen = seen.tz_localize(calendar.zone, ambiguous=True, nonexistent="shift_forward")
    labels = {"symbol": Path(path).name.partition(".")[0], "venue": ""}
    quotes = pd.DataFrame(
        {key: table[key].astype(str).str.strip() if key in table else labels[key] for key in labels}
        | {side: cells.numbers(table[side], where) for side in ("bid", "ask")}
        | {"seen": seen.tz_convert("UTC")},
        table.index,
    ).fillna({"venue": ""})
    if quotes["symbol"].isna().any():
        raise DataError(f"Row {quotes['symbol'].isna().idxmax()} of {where} has no symbol.")
    if venue is not None and venue not in set(quotes["venue"]):
        known = ", ".join(sorted(set(quotes["venue"]))) or "none"
        raise DataError(f"{where} has no quotes from the venue {venue}. Its venues: {known}.")
    counts = quotes.groupby(["symbol", "venue"]).size()
    busiest = dict(counts.groupby("symbol").idxmax().tolist())
    quotes = quotes[quotes["venue"] == (venue or quotes["symbol"].map(busiest))]
    quotes = quotes.sort_values(["symbol", "seen"])
    # A feed that has stopped goes on repeating its last quote.
    state = quotes[["symbol", "bid", "ask"]].assign(day=quotes["seen"].dt.normalize())
    return quotes.assign(quoted=quotes["seen"].where((state != state.shift()).any(axis=1)).ffill())
