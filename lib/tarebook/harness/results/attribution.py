"""How much of a run's return, and of its lead, known factors explain."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from tarebook.data.series import load_factors
from tarebook.display import formatted
from tarebook.errors import DataError
from tarebook.tables.dated import key, read_dated, require_returns
from tarebook.verdict.statistics import long_run_covariance

if TYPE_CHECKING:
    from tarebook.harness.results.run import Run

MIN_FACTOR_PERIODS = 24
MONTHS_A_YEAR = 12
Factors: TypeAlias = pd.DataFrame | pd.Series | str | Path
_FORMATS = {"loading": "{:+z.2f}", "t": "{:+z.1f}", "a_year": "{:+z.2%}"}


def factors(run: "Run", *tables: Factors, of_lead: bool = False) -> pd.DataFrame:
    """Loadings on factor returns, from files or tables: `run.factors("ff5.csv", "mom.csv")`.

    They explain the return above cash, or with `of_lead` the lead over the benchmark. The row
    "alpha" is what they leave, and `a_year` is each row's part. `t` has Newey-West errors.
    """
    known, year = _joined(tables, run)
    other = run.benchmark_returns if of_lead else run.cash_returns
    legs = pd.DataFrame({"own": run.returns, "other": other})
    if isinstance(known.index, pd.PeriodIndex):
        # The first and last months may be short.
        legs = ((1 + legs).groupby(legs.index.to_period("M")).prod() - 1).iloc[1:-1]
    common = legs.index.intersection(known.index)
    if len(common) < MIN_FACTOR_PERIODS:
        raise DataError(
            f"The factors share {len(common)} dates with the run from {run.nav.index[1]:%F}. "
            f"Give a file that shares at least {MIN_FACTOR_PERIODS}."
        )
    legs, known = legs.loc[common], known.loc[common]
    for name in [name for name in known if key(name) == "rf"]:
        # The market factor is measured above this rate, so the run must be too.
        riskless = known.pop(name)
        legs["other"] = legs.other if of_lead else riskless
    gap = (legs.own - legs.other).to_numpy()
    design = np.column_stack([np.ones(len(common)), known])
    inverse = np.linalg.pinv(design.T @ design / len(common))
    loading = inverse @ design.T @ gap / len(common)
    spread = long_run_covariance(design * (gap - design @ loading)[:, None])
    error = np.sqrt(np.diag(inverse @ spread @ inverse) / len(common))
    columns = {
        "loading": np.append(np.nan, loading[1:]),
        "t": loading / np.where(error > 0, error, np.nan),
        "a_year": loading * design.mean(axis=0) * year,
    }
    span = f"{str(common[0])[:10]} to {str(common[-1])[:10]}"
    table = pd.DataFrame(columns, pd.Index(["alpha", *known.columns], name=span))
    table.attrs["span"] = span
    return formatted(table, _FORMATS)


def _joined(tables: tuple[Factors, ...], run: "Run") -> tuple[pd.DataFrame, int]:
    """The factors on the dates that all have, and how many of those make a year."""
    frames, monthly = [], set()
    for table in tables:
        is_file = isinstance(table, str | Path)
        frame = load_factors(table) if is_file else read_dated(table, "A table of factors")
        spacing = frame.index.to_series().diff().median() / pd.Timedelta(days=1)
        if spacing > 4 and not 25 < spacing < 35:
            raise DataError("Factor returns must be daily or monthly.")
        year = MONTHS_A_YEAR if spacing > 4 else run.market.days_per_year
        for name, returns in frame.items():
            require_returns(returns.to_numpy(), f"The factor {name}", year)
        frames.append(frame.to_period("M") if spacing > 4 else frame)
        monthly.add(spacing > 4)
    if len(monthly) != 1:
        raise DataError("Give one or more tables of factors: all daily, or all monthly.")
    joined = pd.concat(frames, axis=1, join="inner").dropna()
    # Ken French's files each repeat the market and the rate.
    first = joined.loc[:, ~joined.columns.duplicated()]
    for name, returns in joined.items():
        if not returns.equals(first[name]):
            raise DataError(f"Two of the tables give different returns for {name}. Drop one.")
    return first, year
