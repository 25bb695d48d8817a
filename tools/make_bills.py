"""Make the shipped table of bill rates: `python tools/make_bills.py TB3MS.csv DTB3.csv`.

Both files are FRED's copies of the Federal Reserve's three-month bill rate, in the public domain.
TB3MS has the monthly averages. The months after its last are averaged from the daily DTB3.
"""

import sys

import pandas as pd

import tarebook as tb
from tarebook.data.series import SHIPPED_BILLS


def monthly_averages(monthly_file, daily_file):
    monthly = tb.load_rates(monthly_file, percent=False)
    # The last month of the daily file may not be over.
    later = tb.load_rates(daily_file, percent=False).resample("ME").mean()[:-1]
    return pd.concat([monthly, later[later.index > monthly.index[-1]]]).round(2).rename("percent")


if __name__ == "__main__":
    monthly_averages(*sys.argv[1:]).to_csv(SHIPPED_BILLS)
