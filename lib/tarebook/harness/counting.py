"""The other trials in the form that today's `weigh` takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tarebook.harness import trials


def other_trials(result: Any) -> Iterator[np.ndarray] | None:
    table = pd.DataFrame(result.returns)
    others = trials.other_trials(table, result.benchmark_returns, result)
    if others is None:
        return None
    blocks = [
        pd.DataFrame(x.returns - x.benchmark[:, None], x.days).reindex(table.index, fill_value=0)
        for x in others.groups()
    ]
    noise = np.random.default_rng(0).standard_normal((len(table), others.missing))
    return iter([*(block.to_numpy() for block in blocks), noise - noise.mean(axis=0)])
