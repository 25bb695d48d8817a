"""Rules and runs for tests."""

import tarebook as tb


def script(market, *decisions):
    """A rule that gives these decisions on the market's first days, and then none."""
    by_day = dict(zip(market.index, decisions, strict=False))
    return lambda view: by_day.get(view.today)


def scripted(table, *decisions, **settings):
    """A daily run of `script` from the second day, at no cost unless one is given."""
    market = (
        table if isinstance(table, tb.Market) else tb.load(table, cash_rate=0, prices="as_traded")
    )
    defaults = {"every": "day", "cost_bps": 0, "seed": 1_000, "start": market.dates[1]}
    return tb.backtest(script(market, *decisions), market, **defaults | settings)


def trades(table, *columns):
    """Rows of fills, refusals or unfilled orders, rounded for comparing."""
    rows = table[list(columns or ("symbol", "quantity"))]
    rows = rows.round(dict.fromkeys(rows.select_dtypes("number"), 6))
    return list(rows.itertuples(index=False, name=None))
