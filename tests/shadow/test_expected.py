from pathlib import Path

import pytest

from tarebook.book.ledger import DEFAULT_SEED
from tarebook.data.specs import load_plan
from tarebook.shadow.expected import forward_rows
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.status import read_status
from tests.markets import wide
from tests.rules import scripted


def test_the_expected_nav_starts_at_the_seed_on_the_books_first_day():
    Path("hold.toml").write_text('cost_bps = 0\ncash_rate = 0\n[[sleeve]]\nrule = "equal_weight"')
    prices = wide(A=[10, 10, 11, 12, 12.6])
    rehearse(load_plan("hold.toml"), prices, Path("book.db"), *prices.index[3:])
    # By hand: bought at 12 and now 12.60. The rise from 10 came before the book.
    assert read_status(Path("book.db")).expected_nav == pytest.approx(1.05 * DEFAULT_SEED)


def test_a_book_that_goes_bust_loses_everything_once_in_the_forward_record():
    # Short $1,000 at 10. At 22 it owes more than it has, and its debt then grows.
    prices = wide(A=[10, 10, 15, 22, 24, 24])
    run = scripted(prices, {"A": -1}, limits={"max_short": 1}, borrow_rate=0)
    rows = forward_rows(run, None, [])
    assert [row["strategy"] for row in rows] == pytest.approx([0, -0.5, -1, 0, 0])
    assert forward_rows(run, None, rows[:3]) == rows[3:]
