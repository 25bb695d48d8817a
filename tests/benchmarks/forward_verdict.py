"""How often the forward verdict is fooled, and how long it takes to find an edge."""

import numpy as np

from tarebook.shadow.criteria import FORWARD_LEVEL, MIN_FORWARD_DAYS, YEAR, sequence_radius
from tarebook.verdict.alpha import regress

MARKETS, WORLDS = 5, 200


def first_beats(rng, ratio, years, step):
    """The day of each world's first `beats`, looking every `step` days; infinite if it has none."""
    days, rate = years * YEAR, 0.0001
    market = 0.08 / YEAR + 0.007 * rng.standard_t(4, days)
    own = 0.005 * (ratio / YEAR**0.5 + rng.standard_t(4, (days, WORLDS)) / 2**0.5)
    returns, found = rate + 1.4 * market[:, None] + own, np.full(WORLDS, np.inf)
    for day in range(MIN_FORWARD_DAYS, days + 1, step):
        waiting = np.flatnonzero(found == np.inf)
        leads, _ = regress(returns[:day, waiting], rate + market[:day], rate)
        beats = leads.mean(axis=0) > leads.std(axis=0) * sequence_radius(day, FORWARD_LEVEL)
        found[waiting[beats]] = day
    return found


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for ratio, years, step in (0, 5, 1), (1, 12, 21), (2, 5, 5):
        found = np.concatenate([first_beats(rng, ratio, years, step) for _ in range(MARKETS)])
        print(
            f"Information ratio {ratio}: {np.isfinite(found).mean():.1%} of {len(found):,} worlds "
            f"say beats within {years} years. The median takes {np.median(found) / YEAR:.1f}."
        )
