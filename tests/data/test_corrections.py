from pathlib import Path

import numpy as np
import pytest

import tarebook as tb
from tarebook.data.checks.corrections import COLUMNS
from tarebook.errors import DataError
from tests.data.loading import found, kinds
from tests.markets import long

TABLE = long(A={"close": [10, 11, 12], "nav": [11, 12, 13], "dividend": [0, 0.1, 0]})


def loaded(*lines):
    Path("mine.csv").write_text("\n".join(lines))
    return tb.load(TABLE, corrections="mine.csv")


@pytest.mark.parametrize(
    ("line", "closes", "paid"),
    [
        ("A,2021-03-02,,close,10.5", [10, 10.5, 12], [0.1]),
        ("a,2021-03-02,2021-03-03,Close,", [10, np.nan, np.nan], [0.1]),
        ("A,,2021-03-02,prices,x1.25,11", [12.5, 13.75, 12], [0.125]),
        ("A,2021-03-02,,dividend,", [10, 11, 12], []),
        ("A,2021-03-03,,split,1.1", [10, 11, 12], [0.1, 0]),
        ("B,2021-03-02,,close,1", [10, 11, 12], [0.1]),
        ("A,2020-03-02,,close,1", [10, 11, 12], [0.1]),
    ],
)
def test_a_line_sets_scales_or_empties_its_rows(line, closes, paid):
    for market in (loaded(line), loaded(",".join(COLUMNS), line, line)):
        np.testing.assert_equal(market.close.ravel(), closes)
        assert market.actions.cash.tolist() == paid


@pytest.mark.parametrize(
    "lines",
    [
        ["A;2021-03-02;;close;10,5", "A;2021-03-03;;prices;x1,125;12;too low"],
        ["A\t2021-03-02\t\tclose\t10,5", "A\t2021-03-03\t\tprices\tx1,125\t12,0"],
        ['A,2021-03-02,,close,"10,5"', 'A,2021-03-03,,prices,"x1,125",12,seen; too low'],
    ],
)
def test_decimal_commas_read_as_in_any_other_table(lines):
    header = lines[0][1].join(COLUMNS)
    for market in (loaded(*lines), loaded(header, *lines)):
        assert market.close.ravel().tolist() == [10, 10.5, 13.5]


def test_a_decimal_comma_that_splits_a_value_is_never_applied_and_says_why():
    with pytest.raises(DataError, match="put quotes around a decimal comma"):
        loaded("A,2021-03-02,,prices,x0,9")
    market = loaded("A,2021-03-02,,close,10,5")
    assert market.close[1, 0] == 11
    assert "its seen_close is 5, and the close here 11" in found(market, "warning")[0].message


def test_a_file_with_no_lines_changes_nothing():
    assert loaded().findings == loaded(",".join(COLUMNS)).findings == ()


def test_the_report_gives_the_line_and_its_reason():
    [finding] = found(loaded("", "A,2021-03-02,,nav,12.5,11,from the fund's own page"), "corrected")
    assert finding.message == (
        "A: line 2 of the corrections (nav, 2021-03-02 to 2021-03-02) sets it to 12.5: "
        "from the fund's own page."
    )


@pytest.mark.parametrize("line", ["A,2021-03-02,,prices,x100,0.11", "A,2021-03-02,,volume,5"])
def test_a_line_written_for_other_data_is_not_applied(line):
    market = loaded(line)
    assert market.fingerprint == tb.load(TABLE).fingerprint
    assert kinds(market, "warning") == ["correction"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A,2021-03-02,,colse,1", "field must be one of"),
        ("A,2021-03-03,2021-03-02,close,1", "no later than"),
        ("A,2021-03-02,,close,x0", "multiplier"),
        ("A,2021-03-02,,close,-1", "multiplier"),
        ("A,2021-03-02,,close,ten", "not a number"),
        ("A,,,close,1", "has no date"),
    ],
)
def test_a_wrong_line_is_named(line, message):
    with pytest.raises(DataError, match=f"mine.csv, row 1.*{message}"):
        loaded(line)
