import csv
import gzip
import io
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tarebook as tb
from tarebook.errors import DataError
from tests.data.test_tables import SPELLINGS
from tests.fuzz.capped import attempt, damaged, fuzzed
from tests.markets import random_walks

DATES = ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"]
PIECES = [*',;\t\n"-./ 019é\0\r', "date", "close", "split", "2021-03-01", "Mar", "1e999", "²"]
TRUTH = random_walks(30, 3, start="2021-03-01").round(2)
CLEAN = TRUTH.to_csv()


def load(content, name="prices.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    market = attempt(tb.load, name, error=DataError, naming=name)
    return market and market.table()


@st.composite
def saved_somehow(draw):
    """Prices, a file of them in one of the ways that people save it, and if it could be unclear."""
    start = draw(st.sampled_from(["1999-12-28", "2021-03-01", "2024-02-26"]))
    walks = random_walks(draw(st.integers(2, 30)), draw(st.integers(1, 3)), start=start)
    digits = draw(st.integers(0, 4))
    truth = (walks * draw(st.sampled_from([1, 10, 20_000]))).round(digits)
    mark, dates = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(DATES))
    form = draw(st.sampled_from(["{:.%df}", "{:,.%df}", "${:,.%df}"])) % digits
    swap = str.maketrans(",.", ".,") if mark != "," and draw(st.booleans()) else {}
    cells = truth.map(lambda price: form.format(price).translate(swap))
    # Nothing tells 1.003 from 1.003 thousands. It is read as a decimal, which changes no return.
    assume(not (swap and cells.stack().str.fullmatch(r"\$?\d+\.\d{3}").any()))
    cells.index = truth.index.strftime(dates)
    case = draw(st.sampled_from([str.lower, str.upper, str.title]))
    header, rows = [case("date"), *cells], cells.reset_index().to_numpy().tolist()
    if draw(st.booleans()):
        order = draw(st.permutations(range(3)))
        header = [case(["date", "symbol", "close"][at]) for at in order]
        rows = [[(*key, cell)[at] for at in order] for key, cell in cells.stack().items()]
    rows = draw(st.permutations(rows))
    for blank in draw(st.lists(st.sampled_from([[], [""] * len(header)]), max_size=3)):
        rows.insert(draw(st.integers(0, len(rows))), blank)
    title = draw(st.sampled_from([[], [["My prices"]], [["Saved 2021, by me"], []]]))
    footer = draw(st.sampled_from([[], [[], ["Copyright 2021 A Vendor"]]]))
    text = io.StringIO()
    quoting, ending = (
        draw(st.sampled_from([0, csv.QUOTE_ALL])),
        draw(st.sampled_from(["\n", "\r\n"])),
    )
    writer = csv.writer(text, delimiter=mark, quoting=quoting, lineterminator=ending)
    writer.writerows([*title, header, *rows, *footer])
    unclear = digits in (0, 3) or (dates[-2:] in ("%Y", "%y") and truth.index.day.max() <= 12)
    return truth, draw(st.sampled_from(["", "\ufeff"])) + text.getvalue(), unclear


@fuzzed
@given(saved_somehow())
def test_however_prices_are_saved_they_are_read_right_or_refused_as_unclear(saved):
    truth, text, unclear = saved
    found = load(text)
    assert found is not None or unclear, text
    if found is not None:
        assert found.index.tolist() == truth.index.tolist(), text
        assert found.to_dict("list") == truth.to_dict("list"), text


@fuzzed
@given(st.integers(1, len(TRUTH)), st.data())
def test_damage_to_one_row_changes_no_price_in_another(row, data):
    lines = CLEAN.splitlines()
    lines[row] = damaged(lines[row], st.sampled_from(PIECES), data.draw)
    if (found := load("\n".join(lines))) is not None:
        others = TRUTH.drop(TRUTH.index[row - 1])
        assert found.reindex_like(others).to_dict() == others.to_dict(), lines[row]


@fuzzed
@given(st.sampled_from(list(SPELLINGS.values())), st.data())
def test_damage_anywhere_in_any_layout_gives_prices_or_a_clear_error(text, data):
    found = load(damaged(text, st.sampled_from(PIECES), data.draw))
    assert found is None or (found.notna().any(axis=None) and not (found <= 0).any(axis=None))


@cache
def packed(suffix):
    file = io.BytesIO()
    if suffix == ".csv.gz":
        return gzip.compress(CLEAN.encode(), mtime=0)
    (TRUTH.to_parquet if suffix == ".parquet" else TRUTH.to_excel)(file)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".csv.gz", ".xlsx", ".parquet"])
@fuzzed
@given(st.data())
def test_a_damaged_download_gives_prices_or_a_clear_error(suffix, data):
    found = load(damaged(packed(suffix), st.binary(max_size=12), data.draw), f"prices{suffix}")
    # Parquet alone has no checksum, so a changed byte can be another price.
    if found is not None and suffix != ".parquet":
        assert found.to_dict() == TRUTH.to_dict()
    assert found is None or not (found <= 0).any(axis=None)


def workbook(change):
    book, file = openpyxl.load_workbook(io.BytesIO(packed(".xlsx"))), io.BytesIO()
    change(book.active)
    book.save(file)
    return file.getvalue()


def swollen_workbook():
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(packed(".xlsx"))) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            head, tag, tail = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w") as part:
                part.writelines([head, *[b"<row/>" * 1_000_000] * (100 if tag else 0), tag, tail])
    return file.getvalue()


HEADER, FIRST = CLEAN.splitlines(keepends=True)[:2]
SHAPES = {
    "a title of separators.csv": lambda: "," * 200_000 + "\n" + CLEAN + "\n" * 5_000,
    "empty columns after.csv": lambda: CLEAN.replace("\n", "," * 16_000 + "\n"),
    "empty columns before.csv": lambda: "".join("," * 16_000 + x for x in CLEAN.splitlines(True)),
    "empty rows after.csv": lambda: CLEAN + ",,,\n" * 1_000_000,
    "a long footer.csv": lambda: CLEAN + "Notes on the data\n" * 100_000,
    "one long line.csv": lambda: CLEAN + "x" * 20_000_000,
    "a long number.csv": lambda: CLEAN + "2021-04-13," + "1," * 10 + "9" * 1_000_000,
    "a long heading.csv": lambda: "1." * 60_000 + "x,y\n" + CLEAN,
    "an open quote.csv": lambda: CLEAN + '"' + FIRST * 200_000,
    "a repeated header.csv": lambda: CLEAN + HEADER * 200_000,
    "a repeated row.csv": lambda: CLEAN + FIRST * 200_000,
    "a bomb.csv.gz": lambda: gzip.compress(CLEAN.encode()) + gzip.compress(b"\n" * 10**8) * 40,
    "a far cell.xlsx": lambda: workbook(lambda sheet: sheet.cell(1_048_576, 16_384, "note")),
    "a far format.xlsx": lambda: workbook(
        lambda sheet: setattr(sheet.cell(1_048_576, 16_384), "number_format", "0.00")
    ),
    "a bomb.xlsx": swollen_workbook,
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_file_of_an_extreme_shape_stays_within_the_caps(name):
    found = load(SHAPES[name](), name)
    assert found is None or found.to_dict() == TRUTH.to_dict()


def test_a_few_rows_that_would_make_a_vast_table_are_refused():
    days = np.resize(["1926-01-04", "2059-12-31"], 19_000)
    table = pd.DataFrame({"date": days, "symbol": [f"S{n}" for n in range(19_000)], "close": 1})
    assert load(table.to_csv(index=False)) is None
