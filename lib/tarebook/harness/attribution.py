"""How much of a run's lead known factors explain."""

import numpy as np
import pandas as pd

from tarebook.errors import DataError
from tarebook.harness.run import Run
from tarebook.verdict.statistics import long_run_covariance

MIN_FACTOR_PERIODS = 24


def attribution(run: Run, factors: pd.DataFrame) -> pd.DataFrame:
    """Regress the lead on daily or monthly factor returns, with Newey-West errors.

    The row "alpha" is the lead that they leave unexplained. `a_year` is each one's share of it.
    """
    legs = pd.DataFrame({"own": run.returns, "equal": run.benchmark_returns})
    factors = factors.drop(columns=[x for x in factors if str(x).strip().upper() == "RF"]).dropna()
    year, spacing = run.market.days_per_year, factors.index.to_series().diff().median()
    if spacing > pd.Timedelta(days=25) and spacing < pd.Timedelta(days=35):
        # The first and last months may be short.
        legs = ((1 + legs).groupby(legs.index.to_period("M")).prod() - 1).iloc[1:-1]
        factors, year = factors.to_period("M"), 12
    elif spacing > pd.Timedelta(days=4):
        raise DataError("Factor returns must be daily or monthly.")
    common = legs.index.intersection(factors.index)
    if len(common) < MIN_FACTOR_PERIODS:
        raise DataError(
            f"The factors share {len(common)} dates with the run from {run.nav.index[1]:%Y-%m-%d}. "
            f"Give a file that shares at least {MIN_FACTOR_PERIODS}."
        )
    lead = (legs.own - legs.equal).loc[common].to_numpy()
    design = np.column_stack([np.ones(len(common)), factors.loc[common]])
    inverse = np.linalg.pinv(design.T @ design / len(common))
    loading = inverse @ design.T @ lead / len(common)
    spread = long_run_covariance(design * (lead - design @ loading)[:, None])
    error = np.sqrt(np.diag(inverse @ spread @ inverse) / len(common))
    columns = {
        "loading": np.append(np.nan, loading[1:]),
        "t": loading / np.where(error > 0, error, np.nan),
        "a_year": loading * design.mean(axis=0) * year,
    }
    table = pd.DataFrame(columns, ["alpha", *factors.columns])
    table.attrs["span"] = f"{str(common[0])[:10]} to {str(common[-1])[:10]}"
    return table
