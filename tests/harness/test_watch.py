"""State that rules keep outside `memory`, and knowledge that they hold from later days."""

import sqlite3
import sys
from contextlib import closing
from functools import wraps
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.harness import watch
from tarebook.sleeves.rules import BUILT_IN
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace.code.reach import MAX_ITEMS, MAX_OBJECTS, Reach, causes
from tests.markets import random_walks

PRICES = random_walks(700, 8)
NAMES = list(PRICES)
MARKET = tb.load(PRICES, cash_rate=0)
HEAD = """
import collections, datetime, functools, itertools, logging, pathlib, re
import numpy as np, pandas as pd, tarebook as tb
def fit(view): return view.ret(60)
"""


def later_knowledge(rule, params, symbols):
    return causes([Reach({"the rule": rule}), Reach(params, rule)], tuple(symbols))


def cell(source):
    """What a notebook's cell defines."""
    names = {"__name__": "__main__", "prices": PRICES, "NAMES": NAMES, "market": MARKET}
    exec(HEAD + dedent(source), names)
    return names


STATEFUL = {
    "a model refitted when the year is later": """
        CACHE = {"year": 0}
        def rule(view, top=3):
            if view.today.year > CACHE["year"]:
                CACHE.update(year=view.today.year, model=fit(view))
            return tb.top(CACHE["model"], top)""",
    "a model refitted when the year differs": """
        YEAR = None
        def rule(view, top=3):
            global YEAR, MODEL
            if view.today.year != YEAR:
                YEAR, MODEL = view.today.year, fit(view)
            return tb.top(MODEL, top)""",
    "a running sum in an array": """
        TOTAL = np.zeros(8)
        def rule(view, top=3):
            TOTAL[:] += np.nan_to_num(view.ret(21))
            return tb.top(TOTAL, top)""",
    "a running sum in a Series": """
        TOTAL = pd.Series(0.0, NAMES)
        def rule(view, top=3):
            TOTAL.iloc[:] += np.nan_to_num(view.ret(21))
            return tb.top(TOTAL, top)""",
    "a counter in a closure": """
        def make(calls):
            def rule(view, top=3):
                nonlocal calls
                calls += 1
                return {NAMES[calls % 7]: 1}
            return rule
        rule = make(0)""",
    "a mutable default": """
        def rule(view, top=3, past=collections.deque(maxlen=3)):
            past.append(np.nan_to_num(view.ret(21)))
            return tb.top(sum(past), top)""",
    "a function's attribute": """
        def rule(view, top=3):
            rule.first = getattr(rule, "first", view.close())
            return tb.top(view.close() / rule.first, top)""",
    "an object's attribute": """
        class Smooth:
            def __call__(self, view, top=3):
                self.last = (getattr(self, "last", 0) + tb.top(view.close(), top)) / 2
                return self.last
        rule = Smooth()""",
    "a class's attribute": """
        class State: pass
        def rule(view, top=3):
            State.calls = getattr(State, "calls", 0) + 1
            return {NAMES[State.calls % 7]: 1}""",
    "a list in a dict of settings": """
        CONFIG = {"start": "2001-05-01", "calls": []}
        def rule(view, top=3):
            CONFIG["calls"].append(1)
            return {NAMES[len(CONFIG["calls"]) % 7]: 1}""",
    "a set of what was once held": """
        SPENT = set()
        def rule(view, held, top=3):
            SPENT.update(np.flatnonzero(held)[:1].tolist())
            return tb.top([np.nan if x in SPENT else 1 for x in range(8)], top)""",
    "a generator function's own variables": """
        def turns(calls=0):
            while True: yield (calls := calls + 1)
        TURNS = turns()
        def rule(view, top=3): return {NAMES[next(TURNS) % 7]: 1}""",
    "a seeded generator": """
        DICE = np.random.default_rng(0)
        def rule(view, top=3): return tb.top(DICE.random(8), top)""",
    "orders on the first call": """
        CALLS = itertools.count()
        def rule(view, top=3): return [tb.Order("S000", 1 + next(CALLS))]""",
    "a cached table that the audit would not see through": """
        KEPT = {}
        @tb.vectorized
        def rule(market, top=3):
            later = market.total_return().pct_change().shift(-1)
            return KEPT.setdefault("weights", tb.top(later, top))""",
}


@pytest.mark.parametrize("name", STATEFUL)
def test_state_outside_memory_stops_every_backtest_and_sweep(name):
    rule = cell(STATEFUL[name])["rule"]
    for _ in range(2):
        with pytest.raises(RuleError, match="parameter named `memory`"):
            tb.backtest(rule, MARKET, start="2001-05-01")
    with pytest.raises(RuleError, match="parameter named `memory`"):
        tb.sweep(rule, MARKET, {"top": [3, 5]}, start="2001-05-01")


def test_state_in_a_parameter_is_found_too():
    def rule(view, calls):
        calls.append(1)
        return {NAMES[len(calls) % 7]: 1}

    with pytest.raises(RuleError, match="keeps state"):
        tb.backtest(rule, MARKET, params={"calls": []})


CACHED = """
    CACHE = {}
    def rule(view, days=60, top=3):
        if (key := KEY) not in CACHE:
            CACHE[key] = view.ret(days)
        return tb.top(CACHE[key], top)"""


def test_a_harmless_cache_stops_nothing_and_is_no_later_knowledge():
    rule = cell(CACHED.replace("KEY", "(view.today, days)"))["rule"]
    plain = tb.backtest(lambda view: tb.top(view.ret(60), 3), MARKET)
    for _ in range(2):
        run = tb.backtest(rule, MARKET)
        assert run.nav.equals(plain.nav) and run.later_knowledge == ()
    grid = {"days": [20, 60]}
    assert tb.walk_forward(rule, MARKET, grid, train=200, test=200).later_knowledge == ()
    assert tb.backtest(rule, MARKET).later_knowledge == ()


def test_a_cache_that_gives_one_variant_or_market_anothers_values_is_refused():
    with pytest.raises(RuleError, match="keeps state"):
        tb.sweep(cell(CACHED.replace("KEY", "view.today"))["rule"], MARKET, {"days": [20, 60]})
    rule = cell(CACHED.replace("KEY", "view.today"))["rule"]
    tb.backtest(rule, MARKET)
    with pytest.raises(RuleError, match="keeps state"):
        tb.backtest(rule, tb.load(random_walks(700, 8, seed=1)))


def test_a_log_of_calls_has_only_the_runs_own_and_few_rules_are_remembered(monkeypatch):
    monkeypatch.setattr(watch, "RULES_REMEMBERED", 1)
    for _ in range(2):
        names = cell("""
            SEEN = []
            def rule(view, memory):
                SEEN.append(view.today)
                if view.today.year == 2001: memory["picks"] = {"S000": 1}
                return memory["picks"]""")
        tb.backtest(names["rule"], MARKET)
        assert names["SEEN"] == sorted(set(names["SEEN"]))
    assert len(watch._unfilled) == 1


def causes_of(source, **params):
    return later_knowledge(cell(source)["rule"], params, NAMES)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("prices.rolling(21, center=True).mean()", "the table X"),
        ("prices.to_numpy()", "the table X"),
        ("prices.S000.to_dict()", "the table X"),
        ("tuple(prices.S000)", "the table X"),
        ("prices.to_csv()", "the table X"),
        ("(prices.S000 > 100).tolist()", "the table X"),
        ("''.join('01'[x] for x in prices.S000 > 100)", "the table X"),
        ("prices.idxmax(axis=1).tolist()", "the table X"),
        ("[None] * 252 + prices.idxmax(axis=1).tolist()", "the table X"),
        ("[[] for _ in range(252)] + prices.to_numpy().tolist()", "the table X"),
        ("list((prices.S000 > 100).to_numpy())", "the table X"),
        ("range(2002, 2004)", "the year 2002, in X"),
        ("[NAMES[at % 2 :][:2] for at in range(8)]", "the table X"),
        ("'S000,S001;' * 6", "the table X"),
        ("type('Box', (), {'inner': [{'deep': prices}]})", "the table inner"),
        ("functools.partial(np.dot, prices.to_numpy())", "the table X"),
        ("prices.S000.get", "the table X"),
        ("prices.mean().to_numpy()", "a number for each symbol, in X"),
        ("prices.mean().head(3).to_dict()", "a number for each symbol, in X"),
        ("prices.mean().rank().astype(int)", "a number for each symbol, in X"),
        ("{2002: 'S000'}", "the year 2002, in X"),
        ("['2002-03-15']", "the date 2002-03-15, in X"),
        ("datetime.date(2002, 3, 15)", "the date 2002-03-15, in X"),
        ("pd.Series(['S000'], pd.to_datetime(['2002-03-15']))", "the date 2002-03-15, in X"),
        ("market", "the prices in X"),
        ("prices.to_numpy().tobytes()", "the table X"),
        ("3**700", "the table X"),
        ("__import__('pyarrow').table(prices)", "the table X"),
        ("pathlib.Path('scores')", "a file"),
        ("'picks.parquet'", "a file"),
        ("__import__('urllib.request').request", "the network"),
        ("tb.llm.ask", "a model call"),
    ],
)
def test_data_is_found_in_any_container_and_by_any_route(value, cause):
    routes = [
        f"X = {value}\ndef helper(): return X\ndef rule(view): return helper(), view.today.year",
        f"rule = (lambda X: lambda view: (X, view.today.year))({value})",
        f"def rule(view, X={value}): return view.today.year",
        f"rule = functools.partial(lambda view, X: view.today.year, X={value})",
    ]
    for source in routes:
        assert cause in causes_of(source), source
    given = cell(f"X = {value}")["X"]
    assert cause in causes_of("def rule(view, X): return view.today.year", X=given)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("view.today.year in (2008, 2018, 2022)", "the year 2008, written into the rule"),
        ("view.today > pd.Timestamp('2008-09-15')", "the date 2008-09-15, written into the rule"),
        ("view.today < datetime.datetime(2020, 2, 1)", "the year 2020, written into the rule"),
        ("str(view.today)[:4] == '2008'", "the year 2008, written into the rule"),
        (str(PRICES.mean().round(1).to_dict()), "a number for each symbol, written into the rule"),
        (str(list(range(40))), "a table written into the rule"),
        (str([["S000", "S001", "S002"]] * 5), "a table written into the rule"),
        ("pd.read_csv(NAMES[0])", "a file"),
        ("open(NAMES[0])", "a file"),
        ("tb.load('sample')", "a file"),
        ("tb.llm.ask(str(view.today))", "a model call"),
        ("globals()['prices']", "a name that is looked up as the rule runs"),
        ("__import__(NAMES[0]).prices", "a name that is looked up as the rule runs"),
    ],
)
def test_what_a_rules_body_holds_or_calls_is_found(body, cause):
    assert causes_of(f"def rule(view): return {body}") == [cause]


def test_a_model_fitted_beforehand_is_found_and_one_fitted_in_memory_is_not():
    source = """
        from sklearn.base import clone
        from sklearn.ensemble import RandomForestRegressor
        from sklearn.pipeline import make_pipeline
        MODEL = make_pipeline(RandomForestRegressor(2))FITTED
        def rule(view, memory):
            from sklearn.linear_model import Ridge
            if memory.get("year") != view.today.year:
                rows = view.history(1260)
                memory.update(year=view.today.year, model=clone(MODEL).fit(rows, rows[:, 0]))"""
    assert causes_of(source.replace("FITTED", "")) == []
    fitted = source.replace("FITTED", ".fit([[1], [2]], [1, 2])")
    assert causes_of(fitted) == ["the fitted model MODEL"]


@pytest.mark.parametrize(
    "value",
    [
        "(21, 63, 126, 252)",
        "[5, 10, 21, 42, 63, 126, 189, 252]",
        "2000",
        "'debate@openai:gpt-4o-2024-08-06#1a2b3c4d', float('inf')",
        "{'S000': 0.6, 'S001': 0.4}",
        "dict.fromkeys(NAMES[:3], 1 / 3)",
        "np.array([12, 4, 2, 1]) / 19",
        "NAMES * 2",
        "{name: f'Sector {at % 3}' for at, name in enumerate(NAMES * 100)}",
        "{'Energy': NAMES[:4], 'Utilities': NAMES[4:]}",
        "pd.Series('Energy', NAMES)",
        "dict.fromkeys(NAMES, 'S000')",
        "__import__('scipy.stats').stats.norm",
        "logging.getLogger('mine'), re.compile('^S'), pd.offsets.MonthEnd(), market.calendar",
        "functools.cache(lambda days: np.exp(-np.arange(days)))",
        "tb.Order('S000', 5), tb.KEEP, tb.top",
    ],
)
def test_parameters_are_no_later_knowledge(value):
    body = "X, fit(view), view.history(5, 'open', frame=True).open"
    assert causes_of(f"X = {value}\ndef rule(view):\n 'As in 2008-09.'\n return {body}") == []


def test_a_ticker_that_looks_like_a_year_is_a_ticker():
    assert later_knowledge(lambda view: {"2002": 1.0}, {}, ["2002", "2330"]) == []


def test_our_own_rules_and_signals_are_clean():
    assert not any(later_knowledge(x, {}, NAMES) for x in [*BUILT_IN.values(), *SIGNALS.values()])


@pytest.mark.parametrize(
    "read", ["my_picks.RANKS", "getattr(my_picks, view.symbols[0])", "vars(my_picks)['RANKS']"]
)
def test_a_helper_in_another_module_is_followed(tmp_path, monkeypatch, read):
    (tmp_path / "my_picks.py").write_text("RANKS = list(range(30))\nCALLS = 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_picks", raising=False)
    assert causes_of(f"def rule(view):\n import my_picks\n return {read}") == ["the table RANKS"]
    assert causes_of("def rule(view):\n import my_picks\n return my_picks.CALLS") == []
    del sys.modules["my_picks"]


def test_a_huge_container_is_only_sampled():
    nested = [[[list(range(60)) for _ in range(60)] for _ in range(60)]]
    for value in (nested, np.zeros((5000, 500)), dict.fromkeys(range(2 * MAX_ITEMS), 0.5)):
        (group,) = Reach({"X": value}).groups
        assert len(group.values) <= (60 * MAX_OBJECTS if value is nested else 2 * MAX_ITEMS)
        assert later_knowledge(len, {"X": value}, NAMES) == ["the table X"]


def test_what_is_too_large_to_look_through_is_not_taken_on_trust():
    chain = PRICES
    for _ in range(MAX_OBJECTS):
        chain = [chain]
    assert later_knowledge(len, {"X": chain}, NAMES) == ["the table X"]


CONFIG = """{"start": "2001-05-01", "last_year": 2002, "data": "prices.csv", "top": 2}"""


@pytest.mark.parametrize(
    ("made", "read"),
    [
        (CONFIG, "X['top']"),
        (CONFIG, "X.get('top', 3)"),
        (CONFIG, "max(X['top'] for _ in 'ab')"),
        (f"__import__('types').SimpleNamespace(**{CONFIG})", "X.top"),
        (f"type('Config', (), {CONFIG})", "X.top"),
        (f"type('Config', (), {{}})(); vars(X).update({CONFIG})", "X.top"),
    ],
)
def test_a_setting_that_is_kept_beside_the_parameters_and_never_read_is_no_cause(made, read):
    body = f"view.today.year and tb.top(view.ret(20), {read})"
    for rule in (
        f"lambda view: {body}",
        f"(lambda X: lambda view: {body})(X)",
        f"lambda view, X=X: {body}",
        f"functools.partial(lambda view, X: {body}, X=X)",
    ):
        names = cell(f"X = {made}\nrule = {rule}")
        assert later_knowledge(names["rule"], {}, NAMES) == [], rule
    rule, config = eval(f"lambda view, X: {body}", names), names["X"]
    assert tb.backtest(rule, MARKET, params={"X": config}).later_knowledge == ()
    assert tb.sweep(rule, MARKET, {"X": [config]}).later_knowledge == ()


@pytest.mark.parametrize(
    "read",
    [
        "X['start']",
        "X['top'], X.get('start')",
        "X['top'], [*X.values()]",
        "X['top'], X[view.symbols[0]]",
        "X['top'], X.get('st' + view.symbols[0])",
        "X['top'], getattr(X, 'top')",
        "X['top'], dict(**X)",
        "X['top'], [X[key] for key in view.symbols]",
        "X['top'], helper()",
    ],
)
def test_a_date_that_the_rule_may_read_from_its_settings_is_one(read):
    source = f"X = {CONFIG}\ndef helper(): return X['start']\ndef rule(view): return {read}"
    assert causes_of(source) == ["the date 2001-05-01, in X"]


def test_a_setting_that_only_a_rules_decorator_reads_is_a_cause():
    def rule(view, config):
        return tb.top(view.ret(20), config["top"])

    @wraps(rule)
    def screened(view, config):
        return rule(view, config) * (config["prices"].iloc[-1] > 100).to_numpy()

    params = {"config": {"top": 2, "prices": PRICES}}
    assert tb.backtest(screened, MARKET, params=params).later_knowledge == ("the table config",)


def test_the_one_attribute_that_is_read_of_a_fitted_model_is_still_its():
    source = """
        class Line:
            def fit(self): self.slope_ = 0.5
        X = Line()
        X.fit()
        def rule(view): return X.slope_"""
    assert causes_of(source) == ["the fitted model X"]


def test_a_rule_that_looks_today_up_in_a_global_table_never_beats():
    rule = cell("""
        SMOOTH = prices.rolling(21, center=True).mean().shift(-10)
        def rule(view, top=2): return tb.top(SMOOTH.loc[view.today] / view.close(), top)""")["rule"]
    run, grid = tb.backtest(rule, MARKET, every="week"), {"top": [2, 3]}
    walked = tb.walk_forward(rule, MARKET, grid, train=200, test=200)
    for result in (run, run["2002":], walked, walked.sweep):
        assert result.later_knowledge == ("the table SMOOTH",)
    verdict = tb.judge(run)
    assert verdict.label == "unchecked" and "the table SMOOTH" in verdict.causes


def test_a_sweep_answers_for_every_value_of_its_grid():
    def rule(view, skip):
        return {"S000": float(view.today.year != skip)}

    assert tb.sweep(rule, MARKET, {"skip": [0, 2002]}).later_knowledge == (
        "the year 2002, in skip",
    )


@pytest.mark.parametrize("size", [15, 30_000])
def test_state_in_a_pandas_object_is_refused_every_time(size):
    market, high = tb.load(random_walks(200, 4)), pd.Series(np.zeros(size))

    def rule(view):
        high[:4] = np.fmax(high[:4], view.close())
        return tb.top(-view.close() / high[:4].to_numpy(), 1)

    for _ in range(2):
        with pytest.raises(RuleError, match="`memory`"):
            tb.backtest(rule, market)
        assert not high.any()


@pytest.mark.parametrize(
    "day", ["2008-9-15", "Sep 15, 2008", "15 September 2008", "09-15-2008", "2008/09", "15.09.2008"]
)
def test_a_date_is_later_knowledge_however_it_is_spelled(day):
    assert later_knowledge(lambda view: view.today > pd.Timestamp(day), {}, ["A"])


def test_so_are_a_database_an_open_file_and_a_list_of_days_to_trade_on(tmp_path):
    (tmp_path / "picks").write_text("A")
    with closing(sqlite3.connect(":memory:")) as database, (tmp_path / "picks").open() as file:
        for source in (database, file):
            assert later_knowledge(lambda view, source=source: None, {}, ["A"]) == ["a file"]
    run = tb.backtest("equal_weight", tb.load(random_walks(30, 2)), every=["2001-01-19"])
    assert run.later_knowledge == ("your own list of dates",)


@pytest.mark.parametrize(
    "rule",
    [
        lambda view: view.today.year and view.history(8 * 252),
        lambda view: 0.95 * view.close() / (view.close().sum() + 1e-9),
        lambda view: {"A": 2 / 3, "B": 1 / 3},
    ],
)
def test_a_long_window_a_guard_and_simple_fractions_are_not(rule):
    assert later_knowledge(rule, {}, ["A", "B"]) == []
