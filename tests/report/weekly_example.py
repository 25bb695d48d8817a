"""A made-up book small enough to work out by hand."""

import json

import pandas as pd

from tarebook.data.specs import load_plan
from tarebook.shadow import store
from tarebook.shadow.rehearsal import rehearse

WEEK = "2021-W23"
RULES = """
def first(view):
    return {"A": 1.0}

def both(view):
    return {"A": 0.5, "B": 0.5}
"""


def write_spec(workspace, *, name="pair", cost_bps=0, hypothesis="A beats the rest.", more=""):
    """On Tuesday the 8th, A splits in two and gains 10%, and B falls 5% and pays 1%."""
    rows = [("date", "symbol", "close", "dividend", "split")]
    for day in pd.bdate_range("2021-06-01", "2021-06-18").strftime("%F"):
        later, then = day >= "2021-06-08", day == "2021-06-08"
        rows += [(day, "A", 55 if later else 100, 0, 2 if then else 1)]
        rows += [(day, "B", 95 if later else 100, int(then), 1), (day, "C", 10, 0, 1)]
    (workspace.research / "prices.csv").write_text("\n".join(",".join(map(str, x)) for x in rows))
    (workspace.research / "rules.py").write_text(RULES)
    (workspace.research / f"specs/{name}.toml").write_text(
        f'hypothesis = {json.dumps(hypothesis)}\ndata = "prices.csv"\nevery = "month"\n'
        f"cost_bps = {cost_bps}\ncash_rate = 0\n"
        f'sleeve = [{{rule = "rules.py:first", share = 0.6}}, '
        f'{{rule = "rules.py:both", share = 0.4}}]\n{more}'
    )
    return load_plan(name)


def rehearsed(workspace, **spec):
    plan = write_spec(workspace, **spec)
    path = store.book_path(workspace, plan.file.name, store.REHEARSAL)
    rehearse(plan, workspace.research / "prices.csv", path, "2021-06-04", "2021-06-11")
    return path
