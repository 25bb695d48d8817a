"""Your own rules. A spec names one as `rule = "rules.py:low_volatility"`."""

import numpy as np

import tarebook as tb


def low_volatility(view, window=126, top=5):
    """Hold the `top` names whose daily returns have varied least over `window` days."""
    closes = view.history(window + 1)
    if len(closes) <= window:
        return None  # no decision yet
    return tb.top(-np.std(closes[1:] / closes[:-1], axis=0), top)
