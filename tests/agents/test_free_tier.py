"""Whole jobs against a stand-in with OpenRouter's free limits, on a simulated clock."""

from datetime import timedelta

import pytest
from typer.testing import CliRunner

import tarebook as tb
from tarebook.agents.analysis import WORKERS
from tarebook.cli.main import app
from tarebook.llm.guard import RETRY_SECONDS
from tests.agents.worlds import citing_the_first, prices
from tests.stand_ins.llm import FREE, Clock, FreeTier, Scripted

SYMBOLS = [f"S{number:02}" for number in range(30)]


@pytest.fixture
def clock(provider, monkeypatch):
    (made := Clock(monkeypatch)).set("2021-06-04 21:00")
    return made


def of_model(table):
    return table[table.series == table.series.iloc[-1]]


def test_thirty_symbols_finish_over_days_with_no_hole_and_no_repeated_call(provider, clock, capsys):
    provider.answer = tier = FreeTier(clock, citing_the_first, busy=11)
    market, scored = tb.load(prices(SYMBOLS, "2021-06-04")), []
    for _day in range(3):
        table = tb.analyze(market, on="2021-06-03", through="2021-06-04", model=FREE)
        scored.append((of_model(table).status == "scored").groupby(table.date).sum().tolist())
        clock.time += timedelta(days=1)
    # Two calls for each symbol and date are 120, at 50 a day.
    told = capsys.readouterr().err
    assert "About 120 new model calls" in told and "they take 3 days" in told
    assert told.count("Stopped asking") == 2 and "until 2021-06-05 00:00 UTC" in told
    assert scored[0][0] == 0 < scored[0][1] < scored[1][1] == 30 and scored[2] == [30, 30]
    assert (len(tier.answered), len(set(tier.answered)), "day" in tier.over_limit) == (
        120,
        120,
        False,
    )
    assert len(provider.requests) >= 120 + 11  # every eleventh was turned away, and sent again


def test_the_scheduled_job_starts_with_what_can_still_trade_and_then_catches_up(
    workspace, provider, clock
):
    def scheduled(last):
        prices("ABCD", "2021-06-08")[:last].rename_axis("date").to_csv("prices.csv")
        clock.set(f"{last} 21:00")
        table = tb.analyze(data="prices.csv", model=FREE, role="technical", quiet=True)
        done = of_model(table).query("status == 'scored'")
        return " ".join(done.symbol + done.date.dt.day.astype(str))

    provider.answer = citing_the_first
    file = workspace.research / "llm.toml"
    file.write_text("[requests_per_day]\nopenrouter = 3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tarebook.agents.analysis.WORKERS", 1)
        assert scheduled("2021-06-04") == "A4 B4 C4"
        assert scheduled("2021-06-07") == "A7 B7 D7"
        file.write_text("")
        assert scheduled("2021-06-08") == "D4 C7 A8 B8 C8 D8"
    assert len(provider.requests) == 12


def test_a_quota_used_up_elsewhere_stops_the_command_cleanly(provider, clock):
    prices(SYMBOLS, "2021-06-04").rename_axis("date").to_csv("prices.csv")
    provider.answer = tier = FreeTier(clock, citing_the_first)
    tier.times = [clock.time - timedelta(hours=1)] * 50
    done = CliRunner().invoke(app, ["analyze", "--data", "prices.csv", "--model", FREE])
    assert (done.exit_code, len(tier.over_limit) <= WORKERS) == (0, True)
    assert "quota is used up until 2021-06-05 00:00 UTC" in done.stdout
    assert done.stdout.split("fusion@")[1].split()[1:7] == ["0", "0", "0", "0", "0", "30"]


def test_a_model_that_stays_busy_does_not_eat_the_quota(provider, clock):
    provider.answer = lambda request: Scripted(status=503)
    table = tb.analyze(tb.load(prices(SYMBOLS, "2021-06-04")), model=FREE, quiet=True)
    assert set(of_model(table).status) == {"waiting"}
    assert len(provider.requests) <= WORKERS * (1 + len(RETRY_SECONDS))
