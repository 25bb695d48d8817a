"""How tests/fixtures/release_0_1.tar.xz was made: a workspace filled by tarebook 0.1.0.

Its prices are made up. With commit 1939fb6 checked out and installed in RELEASE:

    PYTHONPATH=RELEASE RELEASE/.venv/bin/python tests/release/make_0_1.py

The archive has the workspace, the prices that Yahoo's stand-in served, and expected.json: what
that release said of the workspace, and what it went on to book on the next day.
"""

import json
import os
import shutil
import socket
import tarfile
from contextlib import ExitStack, chdir
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from desk import BOOKS, NEXT_DAY, Desk, command, recorded
from tarebook.data.alpaca import DATA_URL_VARIABLE

import tarebook as tb
from tarebook.workspace.folders import Workspace
from tests import markets
from tests.agents.worlds import citing_the_first
from tests.stand_ins import llm
from tests.stand_ins.alpaca_broker import PaperAccount
from tests.stand_ins.alpaca_data import AlpacaData
from tests.stand_ins.site import stand_in_hooks as hooks
from tests.stand_ins.yahoo import ZONE, Yahoo

ARCHIVE = Path(__file__).resolve().parents[1] / "fixtures" / "release_0_1.tar.xz"
# A book seals the full path of its spec, so it is made in a folder that any machine could have.
FOLDER = Path("/tmp/tarebook-0.1")
SYMBOLS = ["AAA", "BBB", "CCC", "DDD", "EEE"]
# An opening, a partial rebalance, its catch-up, dividends and, after a missed day, splits.
DAYS = ["2025-03-20", "2025-03-21", "2025-03-24", "2025-03-25", "2025-03-27"]
GAP = "2025-03-21", "BBB"
DIVIDENDS = ["2023-09-15", "2024-09-13", "2025-03-25", NEXT_DAY]
SPLITS = {"AAA": "2024-05-06", "BBB": "2025-03-27", "CCC": "2025-03-27"}

RULES = '''"""A rule of the user's own, with a helper and a constant."""

import numpy as np

import tarebook as tb

DAYS = 40


def swings(closes):
    return np.nanstd(closes[1:] / closes[:-1], axis=0)


def calm_risers(view, top=3):
    closes = view.history(DAYS + 1)
    if len(closes) <= DAYS:
        return None
    return tb.top(view.ret(10) / swings(closes), top)
'''
STUDY = "[study]\ntrain = 126\ntest = 63\ngap = 5\nrandom_portfolios = 5\n"
SPECS = {
    "built_in": f"""hypothesis = "Winners keep winning."
symbols = {json.dumps(SYMBOLS)}
every = "week"
shadow = true

[[sleeve]]
rule = "momentum"
params = {{ lookback = 60, skip = 5, top = 3 }}

[limits]
max_position = 0.3

{STUDY}holdout = 2024-10-01
grid = {{ top = [2, 3] }}

[exit]
min_days = 5
""",
    "own": f"""hypothesis = "Calm risers keep rising."
universe = "five"
every = "week"
shadow = true

[[sleeve]]
rule = "my_rules.py:calm_risers"
params = {{ top = 3 }}

[limits]
min_cash = 0.1
max_sector = 0.7
max_drawdown = 0.5

{STUDY}""",
    "waiting": f"""symbols = {json.dumps(SYMBOLS)}
every = "week"

[[sleeve]]
rule = "trend"
share = 0.5
params = {{ window = 50 }}

[[sleeve]]
rule = "signal"
share = 0.4
params = {{ name = "low_volatility", fraction = 0.4 }}
""",
    "unfrozen": f"""symbols = {json.dumps(SYMBOLS)}
every = "week"

[[sleeve]]
rule = "equal_weight"
share = 0.8
""",
}
UNIVERSE = f"""symbols = {json.dumps(SYMBOLS)}

[sectors]
Energy = ["AAA", "BBB"]
Utilities = ["CCC", "DDD", "EEE"]
"""


def made_up_prices():
    walks, parts = markets.random_walks(470, len(SYMBOLS), seed=3, start="2023-06-01"), []
    for symbol, (_, walk) in zip(SYMBOLS, walks.items(), strict=True):
        split = np.where(walk.index == SPLITS.get(symbol, "1990-01-01"), 2.0, 1.0)
        paid = np.where(walk.index.isin(pd.to_datetime(DIVIDENDS)), 0.005, 0.0)
        close = (walk * np.cumprod((1 - paid) / split)).round(2)
        columns = {"close": close, "dividend": (close * paid).round(2), "split": split}
        # Thin enough that a cost which follows liquidity would not be 3.5 bps.
        volume = (20_000 * np.cumprod(split)).astype(int)
        parts.append(pd.DataFrame({"symbol": symbol, **columns, "volume": volume}))
    return pd.concat(parts).reset_index()


def write_research():
    command("init", "workspace")
    prices = made_up_prices()
    prices.to_csv("yahoo.csv", index=False)
    os.chdir("workspace")
    prices[(prices.date != GAP[0]) | (prices.symbol != GAP[1])].to_csv("prices.csv", index=False)
    Path("research/my_rules.py").write_text(RULES)
    Path("research/universes/five.toml").write_text(UNIVERSE)
    Path("research/agents.toml").write_text("yahoo_news = false\n")
    for name, text in SPECS.items():
        Path(f"research/specs/{name}.toml").write_text(text)
    for path in Path("notebooks").glob("*.ipynb"):
        # As after "Clear all outputs", which keeps the archive small.
        notebook = nbformat.read(path, 4)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.update(outputs=[], execution_count=None)
        nbformat.write(notebook, path)


def set_clock(time):
    now = pd.Timestamp(time, tz=ZONE).tz_convert("UTC").to_pydatetime()
    os.environ[hooks.NOW] = now.isoformat()
    return now


def research():
    set_clock("2025-03-19 18:00")
    market = tb.load("yahoo", symbols=SYMBOLS)
    tb.sweep("trend", market.until("2024-09-30"), grid={"window": [20, 50, 100]})
    tb.study("built_in")
    tb.study("built_in", open_holdout=True)
    tb.study("own")
    frozen = {name: command("freeze", name)["verdict"] for name in ("built_in", "own", "waiting")}
    dates = ("--on", "2025-02-03", "--through", "2025-03-19", "--every", "week")
    command("analyze", *SYMBOLS, *dates, "--offline")
    llm.configure(Workspace(Path.cwd()), [llm.PAID], cap=5)
    command("analyze", "AAA", "--on", "2025-03-19", "--model", llm.PAID, "--role", "technical")
    scores = tb.with_scores(market, "technical").scores["technical"]
    return {
        "verdicts": frozen,
        "snapshot": market.snapshot,
        "last_closes": market.close[-1].tolist(),
        "scores": scores[~np.isnan(scores)].tolist(),
    }


def fill(stack):
    yahoo, quotes = stack.enter_context(Yahoo()), stack.enter_context(AlpacaData())
    account, provider = stack.enter_context(PaperAccount()), stack.enter_context(llm.Provider())
    # Whatever is not sent to a stand-in goes to a port of ours that refuses it.
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    os.environ.update(http_proxy=proxy, https_proxy=proxy, no_proxy="127.0.0.1")
    provider.answer = citing_the_first
    os.environ.update(account.environment | provider.environment)
    os.environ.update({hooks.YAHOO: yahoo.url, DATA_URL_VARIABLE: quotes.url})
    set_clock("2025-03-19 18:00")
    hooks.install(setattr)
    desk = Desk(yahoo, quotes, account, set_clock)
    expected = research()
    command("promote", "own", "--override", "Trying the plumbing")
    for day in DAYS:
        desk.open(day, unquoted=GAP[1] if day == GAP[0] else None)
        for book in BOOKS:
            if book != "forward waiting":
                desk.trade(book, day)
    command("halt", "--reason", "A drill")
    command("rearm", "--reason", "The drill is over")
    books = {name: path for name, path in BOOKS.items() if Path(path).exists()}
    expected |= {
        "trials": command("trials"),
        "spend": command("spend"),
        "status": {name: command("status", "--book", path) for name, path in books.items()},
        "account": {
            "cash": str(account.cash),
            "positions": {name: str(held) for name, held in account.positions.items()},
        },
    }
    shutil.copytree(".", FOLDER / "kept", ignore=shutil.ignore_patterns("__pycache__"))
    desk.open(NEXT_DAY)
    for book in BOOKS:
        desk.trade(book, NEXT_DAY)
    return expected | {"next_day": {book: recorded(book, NEXT_DAY) for book in BOOKS}}


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    FOLDER.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, FOLDER)
        stack.enter_context(chdir(FOLDER))
        os.environ["XDG_CACHE_HOME"] = str(FOLDER / "cache")
        write_research()
        (FOLDER / "expected.json").write_text(json.dumps(fill(stack), indent=1))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(FOLDER / "kept", "workspace", filter=anonymous)
            for name in ("yahoo.csv", "expected.json"):
                archive.add(FOLDER / name, name, filter=anonymous)
