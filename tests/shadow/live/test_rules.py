"""A shadow book that is quoted each day's close equals its backtest, whatever its rule keeps."""

import pytest

from tests.markets import eventful, trading_days
from tests.shadow.books import frame, write
from tests.shadow.kinds import assert_equals_backtest, spec_of

KINDS = [
    "memory",
    "positions",
    "a table's own dates",
    "dates",
    "shorts",
    "watch and benchmark",
    "own scores",
]


@pytest.mark.parametrize("name", KINDS)
def test_a_shadow_book_makes_its_backtests_decisions(
    name, workspace, command, yahoo, set_clock, monkeypatch, book
):
    monkeypatch.setattr("tarebook.harness.freezing.freeze.require_repeatable", lambda *_: None)
    table = eventful(days=40, symbols=4, seed=3, gaps=False)
    table.to_parquet("prices.parquet")
    yahoo.serve(table)
    spec = spec_of(name, table)
    write("research/specs/halves.toml", f'symbols = ["S000", "S001", "S002", "S003"]\n{spec}')
    set_clock("2019-01-31 18:00")
    assert command("freeze", "halves", "--data", "prices.parquet").code == 0
    days = trading_days(8, "2019-02-01").strftime("%Y-%m-%d")
    for day in days:
        # Each command loads the rules anew, and has only the book to go on.
        set_clock(f"{day} 15:30")
        done = command("shadow", "halves", "--no-report")
        assert done.code == 0, done.err
    data = frame(book, "cycle_inputs").data.iloc[-1]
    run = assert_equals_backtest(book, "halves", data, days[0], days[-2], "closes")
    assert command("replay", "--decide").code == 0
    # The forward verdict is on the chosen benchmark. For the user's own scores or dates it is on
    # the book's own record, whose first day has no close before it.
    since, skipped = frame(book, "forward_returns"), int(name in ("own scores", "dates"))
    assert since.strategy.tolist() == pytest.approx(run.returns.iloc[skipped:].tolist())
    assert since.benchmark.tolist() == pytest.approx(run.benchmark_returns.iloc[skipped:].tolist())
