from pathlib import Path

import pytest

from tarebook.book.ledger import DEFAULT_SEED
from tarebook.data.specs import load_plan
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.status import read_status
from tests.markets import wide


def test_the_expected_nav_starts_at_the_seed_on_the_books_first_day():
    Path("hold.toml").write_text('cost_bps = 0\ncash_rate = 0\n[[sleeve]]\nrule = "equal_weight"')
    prices = wide(A=[10, 10, 11, 12, 12.6])
    rehearse(load_plan("hold.toml"), prices, Path("book.db"), *prices.index[3:])
    # By hand: bought at 12 and now 12.60. The rise from 10 came before the book.
    assert read_status(Path("book.db")).expected_nav == pytest.approx(1.05 * DEFAULT_SEED)
