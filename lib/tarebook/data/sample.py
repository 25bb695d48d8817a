"""The sample prices, which come with the skfolio package. Importing it takes a second."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from tarebook.errors import DataError
from tarebook.market.market import Finding

SAMPLES = {
    "sample": "sp500_dataset",
    "sample_index": "sp500_index",
    "sample_factors": "factors_dataset",
}


def read_sample(name: str) -> pd.DataFrame:
    package = find_spec("skfolio")
    if package is None or package.origin is None:
        raise DataError("The sample comes with skfolio. Run `pip install skfolio`.")
    path = Path(package.origin).parent / "datasets" / "data" / f"{SAMPLES[name]}.csv.gz"
    return pd.read_csv(path, index_col=0, parse_dates=True)


def sample_note(name: str) -> Finding:
    what = {
        "sample": "holds adjusted closes of 20 survivors: stocks picked because they lasted",
        "sample_index": "is a price index, which leaves out dividends",
        "sample_factors": "holds adjusted closes of five factor funds, all survivors",
    }[name]
    message = f"The sample {what}. Its makers (skfolio) call it stale and for examples only."
    return Finding("note", "sample", message)
