import re
from math import isfinite

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tarebook.agents.evidence.filings import Filing, holdings, insider_trades
from tarebook.errors import DataError
from tests.fuzz.capped import attempt, damaged, fuzzed
from tests.stand_ins.evidence import form4, form13f

APPLE = "037833100"
FILING = Filing(7, "4", "0001-21-000001", "2021-01-06", "2020-12-31")
PIECES = [*"<>/&;-.,019 S", "</value>", "<value>", "nan", "inf", "1e999", "&amp;", "<!--", "\0"]
numbers = st.sampled_from(["100", "2.5", " 7 ", "1,000", "-5", "0", "", "nan", "inf", "1e999", "x"])


@pytest.fixture(autouse=True)
def no_home_folder(monkeypatch, tmp_path_factory):
    for name in ("EDGAR_LOCAL_DATA_DIR", "EDGAR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "edgar"))


def trades(text):
    return attempt(insider_trades, "A", FILING, text, error=DataError)


def held(text):
    records = attempt(holdings, FILING, text, error=DataError)
    return records and records[1:]


def sound(records):
    return all(isfinite(x.value) and isfinite(x.price) and x.price >= 0 for x in records or ())


@fuzzed
@given(st.lists(st.tuples(st.sampled_from("PSAG"), numbers, numbers), max_size=4))
def test_form_4_gives_each_open_market_trade_as_written_or_an_error(lines):
    lines_that_count = [line for line in lines if line[0] in "PS" and line[1]]
    found = trades(form4(7, 1, *lines))
    if all(re.fullmatch(r"[\d. ]*", cell) for line in lines_that_count for cell in line[1:]):
        assert [(x.value, x.price) for x in found] == [
            (float(shares) * (1 if code == "P" else -1), float(price or 0))
            for code, shares, price in lines_that_count
        ]
    else:
        assert found is None


@fuzzed
@given(st.data())
def test_a_damaged_form_4_gives_sound_trades_or_an_error(data):
    text = form4(7, 1, ("P", 100, 12.5), ("S", 30, 13))
    assert sound(trades(damaged(text, st.sampled_from(PIECES), data.draw)))


@fuzzed
@given(st.data())
def test_a_damaged_13f_gives_sound_holdings_or_an_error(data):
    text = form13f((APPLE, 100, 13_000, ""), (APPLE, 50, 6_500, "Put"))
    assert [(x.subject, x.value, x.price) for x in held(text)] == [("AAPL", 100, 130)]
    found = held(damaged(text, st.sampled_from(PIECES), data.draw))
    # Half a table would read as a manager who had sold the rest.
    assert sound(found) and (not found or [x.subject for x in found] == ["AAPL"])


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
SHAPES = {
    "never closed": "<ROOT>" * 200_000,
    "nested": "<ROOT>" + "<a>" * 200_000 + "</a>" * 200_000 + "</ROOT>",
    "entities": f'<!DOCTYPE x [<!ENTITY e0 "x">{ENTITIES}]><ROOT>&e9;</ROOT>',
    "a long tag": "<" + "x" * 5_000_000,
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_filing_of_an_extreme_shape_gives_nothing_within_the_caps(name):
    assert not trades(SHAPES[name].replace("ROOT", "ownershipDocument"))
    assert not held(SHAPES[name].replace("ROOT", "informationTable"))
