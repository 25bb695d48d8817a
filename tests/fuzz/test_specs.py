from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.workspace.spec import Spec, read_spec
from tests.fuzz.capped import attempt, damaged, fuzzed
from tests.markets import wide

SPEC = """hypothesis = "Trend beats holding."
symbols = ["A", "B"]
cost_bps = 5
seed = 1000
[[sleeve]]
rule = "trend"
params = { window = 2 }
[limits]
max_position = 0.5
[study]
grid = { window = [2, 3] }
"""
PRICES = wide(A=[10, 11, 12, 13], B=[10, 9, 10, 11])
PIECES = [*'[]{}="\n.,-#019', "true", "nan", "inf", "1e999", "2021-03-02", "9" * 30, "\\u0000"]
pieces = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4)
scalars = st.one_of(
    st.booleans(),
    st.integers(-2, 300),
    st.floats(),
    st.dates(),
    st.sampled_from(["", "A", "day", "open", "5", "XLON", "../..", "x" * 300, "\0"]),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("A"), inner)
)


def run(content):
    """The spec as read and its backtest, or None for a clear error."""

    def backtest():
        plan = load_plan("fuzzed.toml")
        return plan.file.spec, plan.backtest(tb.load(PRICES))

    Path("fuzzed.toml").write_bytes(content)
    return attempt(backtest, error=TarebookError)


@fuzzed
@given(st.sampled_from(sorted(Spec.model_fields.keys() - {"sleeve"})), values)
def test_a_key_takes_the_value_written_or_is_refused(key, value):
    found = run(tomli_w.dumps({key: value, "sleeve": [{"rule": "equal_weight"}]}).encode())
    if found and value != {}:
        taken = getattr(found[0], key)
        assert taken == value and isinstance(taken, bool) == isinstance(value, bool)
        assert found[1].nav.iloc[0] == found[0].seed and (found[1].nav > 0).all()


@fuzzed
@given(st.data())
def test_a_damaged_spec_gives_a_run_or_a_clear_error(data):
    if found := run(damaged(SPEC.encode(), pieces, data.draw)):
        assert found[1].nav.iloc[0] == found[0].seed and (found[1].nav > 0).all()


SHAPES = {
    "nested arrays": "symbols = " + "[" * 400_000 + "]" * 400_000,
    "many unknown keys": "".join(f"key{number} = 1\n" for number in range(50_000)),
    "many wrong symbols": "symbols = [" + "1," * 400_000 + "]",
    "a long number": "seed = " + "9" * 900_000,
    "a long key": "k" * 900_000 + " = 1",
    "too long": "#" * 5_000_000,
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_spec_of_an_extreme_shape_is_refused_within_the_caps(name):
    Path("fuzzed.toml").write_text(SHAPES[name])
    assert attempt(read_spec, "fuzzed.toml", error=TarebookError, naming="fuzzed.toml") is None
