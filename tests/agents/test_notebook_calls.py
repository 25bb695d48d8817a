"""What the two notebooks call, on a workspace with stored scores."""

import numpy as np
import pandas as pd
import pytest

from tarebook.agents import demonstration, summary, worth
from tarebook.agents.debate import NODES
from tarebook.errors import TarebookError
from tarebook.figures.opinions import gaps_figure, scores_figure
from tests.agents.test_scores import KEYLESS, plant
from tests.markets import random_walks


def test_the_example_stays_out_of_the_users_workspace(workspace, monkeypatch):
    monkeypatch.setenv("TAREBOOK_HOME", str(workspace.root / "state"))
    with demonstration._until_exit:
        made_up, _ = demonstration.demonstration(1, first="2023-02-20")
        day, opinions, warnings = summary.dossier(made_up, "SIM01", "2023-02-26")
        assert summary.dossier(made_up, "SIM01", "")[::2] == ("2024-03-27", [])
        with pytest.raises(TarebookError, match="Nothing is stored on AAPL"):
            summary.dossier(made_up, "AAPL", "")
    assert (day, len(opinions)) == ("2023-02-23", 13)
    assert all(".simulated" in name for name in opinions)
    assert "Contaminated on 1 of 1" in warnings[0]
    lines = summary.claim_lines(list(opinions.values())[-1])
    assert [line.partition(": (Scripted)")[0] for line in lines] == list(NODES)
    assert not (workspace.root / "state").exists()


def test_the_comparison_sees_only_scored_symbols_and_no_held_out_day(workspace):
    table = random_walks(30, 4).rename_axis("date")
    table.to_csv(workspace.root / "prices.csv")
    with pytest.raises(TarebookError, match="No scores are stored"):
        worth.scored_market(workspace, "prices.csv")
    plant(workspace, KEYLESS, table.iloc[:, :2] / 1000)
    (workspace.research / "workspace.toml").write_text("holdout = 2001-02-01")
    market = worth.scored_market(workspace, "prices.csv")
    assert (market.symbols, str(market.dates[-1])) == (("S000", "S001"), "2001-01-31")
    with pytest.raises(TarebookError, match="No series ranks three symbols"):
        worth.net_results(workspace, market, worth.comparable(workspace, market), 1)


@pytest.mark.parametrize(
    ("dates", "low", "verdict", "start"),
    [
        (0, np.nan, "beats", "Too early"),
        (3, np.nan, "beats", "No evidence"),
        (90, 0.0, "beats", "No evidence"),
        (90, 0.01, "no evidence", "No evidence"),
        (90, 0.01, "beats", "Yes: m."),
    ],
)
def test_a_model_must_both_rank_better_and_pay(dates, low, verdict, start):
    gap = worth.Gap("m", dates, 0.05, low, 0.09, 10, 1.0, 2.0)
    results = pd.DataFrame({"verdict": [verdict]}, ["m/clean"])
    assert worth.conclusion([gap], results).startswith(start)
    assert worth.conclusion([], results).startswith("No model")


def test_figures_draw_what_they_are_given_and_no_bar_for_an_abstention():
    (axes,) = scores_figure({"a": 0.5, "b": None}, "Scores").axes
    assert [bar.get_width() for bar in axes.patches] == [0.5]
    assert [text.get_text() for text in axes.texts] == ["no score"]
    (axes,) = gaps_figure({"a": (0.1, -0.2, 0.4)}, "Gaps").axes
    assert [list(line.get_xdata()) for line in axes.lines[:2]] == [[-0.2, 0.4], [0.1]]
