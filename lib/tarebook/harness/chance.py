"""Random portfolios that trade as a run did. They offer no rule to choose, so are not trials."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.harness.engine import simulate
from tarebook.harness.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.workers import map_tasks
from tarebook.sleeves.strategy import Sleeve
from tarebook.sleeves.table import WeightsTable


def random_portfolios(run: Run, count: int, workers: object = None) -> pd.DataFrame:
    """The lead and turnover of books that trade as the run did, but in names drawn by lot."""
    rows = np.unique(run.record.fills.row)
    if not (len(rows) and count):
        return pd.DataFrame(columns=["active_return", "turnover"], dtype=float)
    held = run.weights.to_numpy()[rows - run.record.first_row + 1]
    job = (run.equal_weight, rows, held)
    books = map_tasks(_random_book, job, range(count), workers=workers, label="Random portfolios")
    return pd.DataFrame(list(books))


def stand_ins(held: np.ndarray, listed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`held`, a row a rebalance, with each holding moved to a random listed name.

    A holding keeps its stand-in for as long as it is held, so size and turnover carry over.
    """
    weights, stand_in = np.zeros(held.shape), np.full(held.shape[1], -1)
    for row, wanted in enumerate(held > 0):
        was_held = np.isin(np.arange(len(wanted)), stand_in, kind="table")
        stand_in[~(wanted & listed[row, stand_in])] = -1
        free = listed[row].copy()
        free[stand_in[stand_in >= 0]] = False
        # A name that has just been sold is drawn last, since buying it back would save a trade.
        drawn = rng.permutation(np.flatnonzero(free))
        drawn = drawn[was_held[drawn].argsort(kind="stable")]
        new = np.flatnonzero(wanted & (stand_in < 0))[: len(drawn)]
        stand_in[new] = drawn[: len(new)]
        weights[row, stand_in[stand_in >= 0]] = held[row, stand_in >= 0]
    return weights


def _random_book(job: tuple[Run, np.ndarray, np.ndarray], seed: int) -> dict[str, float]:
    equal, rows, held = job
    market = equal.market
    listed = ~np.isnan(market.close[rows - 1])
    if market.members is not None:
        listed &= market.members[rows - 1]
    named = {name for sleeve in equal.sleeves for name in sleeve.symbols or market.symbols}
    listed &= np.isin(market.symbols, list(named))
    weights = stand_ins(held, listed, np.random.default_rng(seed))
    table = pd.DataFrame(weights, market.index[rows - 1], list(market.symbols))
    sleeves = [Sleeve(WeightsTable(table, market))]
    tape = Tape(market, replace(equal.settings, every=None))
    book = Run(sleeves, tape, simulate(sleeves, tape, equal.record.first_row))
    lead = metrics.lead((book.returns - equal.returns).to_numpy(), market.days_per_year)
    return {"active_return": lead["active_return"], "turnover": book.measures()["turnover"]}
