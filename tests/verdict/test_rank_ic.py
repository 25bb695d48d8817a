import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tarebook.errors import TarebookError
from tarebook.harness.signals.rank_ic import CELLS_AT_ONCE, MIN_SYMBOLS, rank_ic

CELLS = st.sampled_from([np.nan, np.inf, -1, 0, 0.5, 2]) | st.floats(-9, 9)


@given(arrays(float, (2, 4, 6), elements=CELLS, fill=st.nothing()))
def test_it_is_spearman_over_the_symbols_known_in_both(pair):
    scores, returns = map(pd.DataFrame, pair)
    rows = (pd.DataFrame(pair[:, day].T).replace(np.inf, np.nan).dropna() for day in range(4))
    expected = [row.corr("spearman", min_periods=MIN_SYMBOLS).iloc[0, 1] for row in rows]
    assert rank_ic(scores, returns).tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("low", [-1.0, 0.0, 0.1, np.finfo(float).max / 1.5])
def test_scores_that_differ_in_their_last_bit_alone_are_no_ties(low):
    steps = np.array([[3, 0, 4, np.nan, 1, 2]])
    scores = pd.DataFrame(low + steps * abs(np.spacing(low)))
    assert rank_ic(scores, pd.DataFrame(np.nan_to_num(steps))).item() == 1


def test_tables_are_matched_by_label_across_many_days():
    rng = np.random.default_rng(0)
    returns, noise = (pd.DataFrame(rng.normal(size=(CELLS_AT_ONCE // 20, 50))) for _ in range(2))
    found = rank_ic({"noise": noise.iloc[:0:-1, ::-1], "wrong": -returns}, returns)
    expected = noise.rank(axis=1).corrwith(returns.rank(axis=1), axis=1)
    assert found.noise.tolist() == pytest.approx([np.nan, *expected[1:]], nan_ok=True)
    assert (found.wrong == -1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.to_numpy(), "must be a DataFrame"),
        (lambda table: table.iloc[[0, 0]], "one row a date"),
        (lambda table: table.add_prefix("other"), "no symbol"),
        (lambda table: table.set_axis([7, 8, 9]), "shares no date"),
        (lambda table: table.map(lambda _: "high"), "only numbers"),
    ],
)
def test_a_bad_table_is_named(change, message):
    returns = pd.DataFrame(np.eye(3))
    with pytest.raises(TarebookError, match=f"mine .*{message}"):
        rank_ic({"mine": change(returns)}, returns)
