import os
import subprocess
import sys
import threading
from functools import partial
from itertools import count
from reprlib import recursive_repr
from runpy import run_path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.sleeves.signals import SIGNALS
from tarebook.sleeves.table import WeightsTable
from tarebook.workspace import release_0_1
from tarebook.workspace.code.identity import MAX_DEPTH, digest, is_library
from tests.markets import wide

SOURCE = """
import functools
import numpy as np
import tarebook as tb

SKIP = 21
LIMITS = {"low": [0.1]}
TILT = np.array([1.0, 2.0])
UNUSED = 1

class Smoother:
    SPAN = 4
    def __init__(self, rate):
        self.rate = rate
    def __call__(self, x):
        return x * self.rate / self.SPAN

SMOOTH = Smoother(0.5)

@functools.lru_cache
def cached():
    return 7

def helper(view, days):
    return view.ret(days, SKIP) * TILT * cached()

def unused():
    return 1

def make(scale):
    def rule(view, top=5, *, days=252):
        if top < 1:
            raise ValueError("too few")
        scores = [SMOOTH(x) + LIMITS["low"][0] for x in helper(view, days)]
        return tb.top(np.sort(scores) * scale, top)
    return rule

rule = functools.partial(make(3), days=100)
"""
BOTH = pytest.mark.parametrize("portable", [False, True])


@pytest.fixture
def digest_of(tmp_path):
    numbers = count()

    def of(source, portable):
        path = tmp_path / f"rules{next(numbers)}.py"
        path.write_text(dedent(source))
        names = {"__name__": "rules"}
        exec(compile(path.read_text(), path, "exec"), names)
        return digest(names["rule"], portable=portable)

    return of


@BOTH
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SKIP = 21", "SKIP = 22"),
        ("[0.1]", "[0.2]"),
        ("[1.0, 2.0]", "[1.0, 2.5]"),
        ("SPAN = 4", "SPAN = 5"),
        ("Smoother(0.5)", "Smoother(0.6)"),
        ("x * self.rate", "x + self.rate"),
        ("return 7", "return 8"),
        ("* TILT", "/ TILT"),
        ("top=5", "top=6"),
        ("days=252", "days=251"),
        ("make(3)", "make(4)"),
        ("days=100", "days=101"),
        ("np.sort", "np.cumsum"),
        ("top < 1", "top <= 1"),
    ],
)
def test_whatever_changes_behaviour_changes_the_digest(digest_of, portable, old, new):
    assert old in SOURCE
    assert digest_of(SOURCE.replace(old, new), portable) != digest_of(SOURCE, portable)


@BOTH
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import functools", "# A remark.\n\n\nimport functools"),
        ("def helper(view, days):", 'def helper(view, days: int) -> float:\n    """Why."""\n'),
        ("ret(days, SKIP)", "ret(\n        days,  # long\n        SKIP,\n    )"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("def unused():\n    return 1", "def unused():\n    return 2"),
    ],
)
def test_layout_and_unused_code_do_not(digest_of, portable, old, new):
    assert old in SOURCE
    assert digest_of(SOURCE.replace(old, new), portable) == digest_of(SOURCE, portable)


def test_rewording_an_error_does_not_stop_a_frozen_rule(digest_of):
    assert digest_of(SOURCE.replace("too few", "not enough"), True) == digest_of(SOURCE, True)


@pytest.fixture
def with_helpers(digest_of, tmp_path, monkeypatch):
    """The digest of a rule, given what its module's two helpers return."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def of(source, portable, used, other):
        text = f"def used():\n    return {used}\ndef other():\n    return {other}\n"
        text += "import sys\ndef pick(name):\n    return getattr(sys.modules[__name__], name)\n"
        (tmp_path / "my_helpers.py").write_text(text)
        found = digest_of(source, portable)
        del sys.modules["my_helpers"]
        return found

    return of


@BOTH
@pytest.mark.parametrize(
    "source",
    [
        "import my_helpers\nrule = lambda view: my_helpers.used()",
        "def rule(view):\n    from my_helpers import used\n    return used()",
        "import my_helpers\nrule = lambda view, name: getattr(view, name)(my_helpers.used())",
        "import my_helpers as used\nrule = lambda view: used.used()",
        "import my_helpers\ndef rule(view):\n    short = my_helpers\n    return short.used()",
        "def rule(view):\n    import my_helpers as h\n    return lambda: [h.used() for _ in view]",
    ],
)
def test_only_the_used_part_of_a_users_module_counts(with_helpers, portable, source):
    found = [with_helpers(source, portable, *given) for given in [(1, 1), (1, 22), (333, 1)]]
    assert found[0] == found[1] != found[2]


@BOTH
@pytest.mark.parametrize(
    "source",
    [
        "import my_helpers\nrule = lambda view, name: getattr(my_helpers, name)()",
        "import my_helpers as h\nrule = lambda view, name: h.other() + vars(h)[name]()",
        "import my_helpers\nrule = lambda view, name: my_helpers.__dict__[name]()",
        "import my_helpers\nrule = lambda view, names: [getattr(my_helpers, x) for x in names]",
        "def rule(view, name):\n    import my_helpers as h\n    return getattr(h, name)()",
        "def rule(view, name):\n    import my_helpers as h\n    return lambda: getattr(h, name)",
        "import my_helpers\ncall = lambda module: module.used()\nrule = lambda v: call(my_helpers)",
        "import my_helpers\nALL = {'a': my_helpers}\nrule = lambda view: ALL['a'].used()",
        "import my_helpers\nrule = lambda view, module=my_helpers: module.used()",
        "from my_helpers import *\nrule = lambda view, name: globals()[name]()",
        "from my_helpers import used\nrule = lambda view, name: eval(name)()",
        "from my_helpers import pick\nrule = lambda view, name: pick(name)()",
    ],
)
def test_a_helper_that_is_looked_up_as_the_rule_runs_counts(with_helpers, portable, source):
    found = [with_helpers(source, portable, *given) for given in [(1, 1), (1, 1), (333, 1)]]
    assert found[0] == found[1] != found[2]


def test_a_notebooks_results_are_no_part_of_a_rule_that_looks_up_its_helper():
    names = {"__name__": "__main__"}
    exec("rule = lambda view, name: globals()[name]()\nhelper = lambda: 1", names)
    before = digest(names["rule"])
    exec("Out = {1: 'a result'}", names)
    assert digest(names["rule"]) == before
    exec("helper = lambda: 2", names)
    assert digest(names["rule"]) != before


def test_a_rule_with_no_source_file_has_a_digest_but_no_portable_one():
    one, two = eval("lambda view: 1"), eval("lambda view: 2")
    assert digest(one) != digest(two)
    with pytest.raises(RuleError, match="no source file"):
        digest(one, portable=True)


def test_a_file_edited_after_loading_is_not_pinned(tmp_path):
    (tmp_path / "r.py").write_text("def rule(view):\n    return 1\n")
    rule = run_path(tmp_path / "r.py")["rule"]
    before = digest(rule)
    (tmp_path / "r.py").write_text("\ndef rule(view):\n    return 2\n")
    assert digest(rule) == before
    with pytest.raises(RuleError, match="edited after"):
        digest(rule, portable=True)


def test_the_portable_digest_is_the_same_on_every_python_and_in_every_process(repository):
    # A change here stops every frozen spec.
    expected = "aa444da9a4df0fca8ae6e927aa4048b6f0a53a87dd7ad9ce5bb2ee4d46de58f9"
    path = repository / "tests" / "fixtures" / "pinned_rules.py"
    script = (
        "import runpy, sys; from tarebook.workspace.code.identity import digest;"
        "print(digest(runpy.run_path(sys.argv[1])['rule'], portable=True))"
    )
    seeded = os.environ | {"PYTHONHASHSEED": "7"}
    fresh = subprocess.check_output([sys.executable, "-c", script, path], env=seeded, text=True)
    assert fresh.strip() == digest(run_path(path)["rule"], portable=True) == expected


def test_different_values_have_different_digests(tmp_path):
    prices = wide(A=[1, 2, 3], B=[1, 2, 4])
    market = tb.load(prices)
    (tmp_path / "a").mkdir()
    (tmp_path / "w.csv").write_text("1")
    (tmp_path / "a" / "w.csv").write_text("2")
    values = [
        *(1, 1.0, True, "1", b"1", (1,), [1], {1}, {1: 1}, ((1,), 2), (1, (2,)), None),
        *(np.ones(2), np.ones((1, 2)), np.array(["a"]), np.array(["b"]), np.sin, np.cos),
        *(prices, prices * 2, prices.rename(columns={"A": "C"}), prices.shift(1, "D"), prices.A),
        *(market, tb.load(prices * 2), pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-02")),
        *(WeightsTable(prices / x, market) for x in (10, 20)),
        *(np.random.default_rng(1), np.random.default_rng(2), threading.Lock()),
        *({"a": 1}.get, {"a": 2}.get, partial(max, 1), partial(max, 2)),
        *(np.vectorize(max), np.vectorize(min), recursive_repr("a"), recursive_repr("b")),
        *(tmp_path / "w.csv", tmp_path / "a" / "w.csv"),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_equal_values_have_equal_digests_and_cycles_end():
    loop = []
    loop.append(loop)
    assert digest(loop) == digest(loop) != digest([[]])
    assert digest(np.int64(5)) == digest(5)
    shared = [1]
    assert digest([shared, shared]) == digest([shared, shared])


def test_libraries_are_told_from_the_users_code():
    assert [is_library(name) for name in ("numpy.linalg", "json")] == [True, True]
    assert not any(map(is_library, ["tarebook.sleeves.rules", "__main__", "tests.markets", None]))


def test_the_digest_of_the_first_release_can_still_be_computed(repository):
    rule = run_path(repository / "tests" / "fixtures" / "pinned_rules.py")["rule"]
    assert release_0_1.ReleasedWalker(portable=True).walk(rule).digest == (
        "382d93df8966e86ec6a87c658128b69956a8b50041bf2c18404fe027b7133fbf"
    )


@BOTH
def test_our_own_code_is_known_by_its_name_alone(digest_of, portable, monkeypatch):
    source = "from tarebook.sleeves.signals import SIGNALS\n" + SOURCE.replace(
        "TILT *", "SIGNALS *"
    )
    before = digest_of(source, portable)
    monkeypatch.setattr(tb.top, "__code__", (lambda scores, count: None).__code__)
    monkeypatch.setitem(SIGNALS, "another", lambda view: 1)
    assert digest_of(source, portable) == before


def test_deeply_nested_code_is_pinned_whole(digest_of):
    source = "def rule(view): return view.ret(20)" + " + 1" * MAX_DEPTH
    assert digest_of(source, True) != digest_of(source.replace("20", "21"), True)


@pytest.mark.parametrize(
    ("name", "given_by_0_1"),
    [
        ("ordering", "712c3306e562eb87"),
        ("vetoed", "343c5aad33bb299c"),
        ("every_signal", "2642a4a7600e3e9b"),
        ("built_in", "40b717e36a3036a8"),
        ("from_a_file", "5572698458fe1666"),
    ],
)
def test_the_first_releases_digest_holds_however_a_rule_reaches_our_code(
    repository, name, given_by_0_1
):
    rule = run_path(repository / "tests" / "fixtures" / "rules_of_0_1.py")[name]
    assert release_0_1.ReleasedWalker(portable=True).walk(rule).digest.startswith(given_by_0_1)
