"""Each of the cookbook's recipes is short, watched throughout, and rehearses as it backtests."""

import ast

import pytest
import tomli_w
from numpy.testing import assert_allclose

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.harness.watch import Watch
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.replay import replay
from tarebook.shadow.status import read_status
from tests.essays import code_cells

# Over the turn of a year, so that the model is fitted twice and every schedule falls due.
FIRST, MIDWAY, LAST = "2019-11-25", "2019-12-31", "2020-04-03"
MAX_LINES = 14
PARAMETERS, SET_UP, *CELLS = (cell.source for cell in code_cells("cookbook"))
RECIPES = [source for source in CELLS if "\nrecipes[" in source]


@pytest.fixture(scope="module")
def cookbook():
    """The notebook's variables, once every recipe is defined."""
    names = {}
    exec("\n".join([PARAMETERS, SET_UP, *RECIPES]), names)
    return names


def only(kinds, source):
    nodes = (node for node in ast.parse(source).body if isinstance(node, kinds))
    return "\n".join(map(ast.unparse, nodes))


def test_there_are_eight_recipes_of_under_fifteen_lines():
    assert len(RECIPES) == 8
    assert max(len(list(filter(None, source.splitlines()))) for source in RECIPES) <= MAX_LINES


@pytest.mark.parametrize("number", range(len(RECIPES)))
def test_a_recipe_rehearses_as_it_backtests_and_knows_nothing_later(number, cookbook, workspace):
    rule, market, settings = list(cookbook["recipes"].values())[number]
    run = tb.backtest(rule, market, start=FIRST, end=LAST, **settings)
    assert len(run.fills)
    assert not run.later_knowledge
    assert not Watch(run.sleeves).reads_levels(run.tape, run.record.fills.row - 1)

    code = [only(ast.Import | ast.ImportFrom, SET_UP), only(ast.FunctionDef, RECIPES[number])]
    (workspace.research / "rules.py").write_text("\n".join(code))
    spec = {**settings, "sleeve": [{"rule": f"rules.py:{rule.__name__}"}]}
    (workspace.research / "specs" / "recipe.toml").write_text(tomli_w.dumps(spec))
    for last in (MIDWAY, LAST):
        rehearse(load_plan("recipe"), market, "book.sqlite", FIRST, last)
    assert_allclose(read_status("book.sqlite").closes.nav, run.nav[1:], rtol=1e-12)
    assert replay("book.sqlite").exit_code == 0
