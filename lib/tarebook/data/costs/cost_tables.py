"""Cost tables: research/costs/NAME.csv, with a row a symbol and its cost_bps a side."""

from pathlib import Path

import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.data.files.reader import SUFFIXES, read_table
from tarebook.errors import DataError
from tarebook.tables import cells, dated
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import require_workspace

COLUMNS = ("symbol", "cost_bps")


def cost_path(name: str | Path) -> Path:
    """A file's path stands for itself, and a bare name for a table in research/costs."""
    if Path(name).suffix.lower() in SUFFIXES:
        return Path(name).expanduser()
    return require_workspace().research / "costs" / f"{name}.csv"


def read_costs(name: str | Path) -> pd.Series:
    """Basis points a side by symbol, as `cost_bps=` and `run.recharge` take them.

    >>> run.recharge(tb.read_costs("costs.csv"))
    """
    path = cost_path(name)
    if not path.is_file():
        raise DataError(f"There is no cost table {path}. Make one with `tarebook data spreads`.")
    table = dated.keyed(read_table(path, header=COLUMNS), {"ticker": "symbol"})
    dated.require(table, COLUMNS, str(path))
    symbols = table["symbol"].str.normalize("NFKC").str.strip()
    symbols = symbols.replace({"Default": "default", "DEFAULT": "default"})
    costs = pd.Series(cells.numbers(table["cost_bps"], str(path)), table.index)
    in_range, written = costs.between(0, BPS_PER_UNIT, "left"), table["cost_bps"].astype(str)
    problems = {
        "it has no symbol": symbols.fillna("") == "",
        f"it needs a cost_bps from 0 to under {BPS_PER_UNIT:,}": ~in_range,
        "it is in percent, not basis points": written.str.contains("%"),
        "it gives its symbol a second cost": costs != costs.groupby(symbols).transform("first"),
    }
    for why, wrong in problems.items():
        dated.refuse_rows(wrong, str(path), why)
    return costs.groupby(symbols, sort=False).first().rename(path.stem)


def write_costs(table: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise DataError(f"{path} is not a name for a CSV file, which is what a cost table is.")
    formulas = table.index[table.index.str.match(r"[-=+@]")]
    if len(formulas):
        raise DataError(f"{formulas[0]!r} is not a symbol, and a spreadsheet would run it.")
    with replacing(path) as scratch:
        table.to_csv(scratch)
