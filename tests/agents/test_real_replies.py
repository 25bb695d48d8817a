"""Recorded SEC, FRED and Yahoo replies, served from loopback to the real clients."""

import json

import pytest

from tarebook.agents.evidence import feeds, filings
from tarebook.agents.evidence.archive import end_of
from tests.agents.worlds import as_of, gather, texts, views
from tests.benchmarks.sentiment import (
    WEIGHTS,
    finance,
    held_out,
    labelled_sets,
    measure,
    train,
    vader,
)

pytestmark = pytest.mark.shared_data


@pytest.fixture
def sec(sources, shared_data):
    def read(name):
        return (shared_data / "responses" / "sec" / name).read_text()

    sources.pages["/files/company_tickers.json"] = json.loads(read("company_tickers.json"))
    return read


def test_a_report_is_unknown_until_it_is_filed(workspace, sources, sec):
    sources.company("SNOW", 1640147, facts=sec("companyfacts_SNOW.json"))
    archive = gather(workspace, ["SNOW"], "2021-06-07").archive()
    # The quarter ended on 30 April 2021, and its 10-Q was filed on 4 June.
    before, after = (
        texts(views(archive, day, symbol="SNOW")["fundamental"])[0]
        for day in ("2021-06-04", "2021-06-07")
    )
    assert before == "Revenue against a year before: +123.6% (12 months to 124 days ago)."
    assert after == "Revenue against a year before: +110.4% (3 months to 38 days ago)."


def test_an_ifrs_filer_is_answered_and_its_restatement_is_not_seen_early(workspace, sources, sec):
    reply = json.loads(sec("companyfacts_LPA_ifrs.json"))
    sources.company("LPA", int(reply["cik"]), facts=reply)
    rows = reply["facts"]["ifrs-full"]["DilutedEarningsLossPerShare"]["units"]["USD/shares"]
    first, restated = (row for row in rows if row["end"] == "2023-12-31")
    assert first["val"] != restated["val"]
    archive = gather(workspace, ["LPA"], restated["filed"]).archive()

    def seen(day):
        facts = as_of(archive, day).records("fact", "LPA")
        wanted = ("DilutedEarningsLossPerShare", "2023-12-31")
        return [fact.value for fact in facts if (fact.item, fact.period) == wanted]

    assert seen(restated["filed"]) == [first["val"]]
    assert seen("2025-12-01") == [first["val"], restated["val"]]
    assert views(archive, restated["filed"], symbol="LPA")["fundamental"].confidence >= 0.8


def test_a_late_form_4_counts_from_its_filing(workspace, sources, sec):
    sources.company("SNOW", 1640147)
    sources.company("SCWO", 933972)
    # The trades were on 13 December. The stand-in's index makes the filing three weeks late.
    sources.file(1640147, "4", "2023-01-05", sec("form4_SNOW.xml"))
    sources.file(933972, "4", "2023-01-05", sec("form4_SCWO.xml"))
    archive = gather(workspace, ["SNOW", "SCWO"], "2023-01-06").archive()
    assert views(archive, "2023-01-05", symbol="SNOW")["smart_money"].status == "abstained"
    assert (
        "0 bought $0 and 1 sold"
        in texts(views(archive, "2023-01-06", symbol="SNOW")["smart_money"])[0]
    )
    trades = archive.known("trade", "SNOW", "9")
    assert (len(trades), trades[0].period) == (5, "2022-12-13")
    assert archive.known("trade", "SCWO", "9") == []  # a grant


def test_13f_holdings_are_dated_by_filing_and_not_by_quarter(workspace, settings, sources, sec):
    sources.file(1894188, "13F-HR", "2023-11-14", sec("13F-HR_full_submission.txt"), "2023-09-30")
    sources.file(5, "13F-HR", "2023-11-01", sec("13F-HR_infotable.xml"), "2023-09-30")
    settings("managers = [1894188, 5]")
    archive = gather(workspace, ["AMZN", "MMM"], "2023-11-15").archive()

    def held(symbol, day, manager):
        records = as_of(archive, day).records("holding", symbol)
        return [record.value for record in records if record.item == manager]

    assert held("AMZN", "2023-11-14", "1894188") == []
    assert held("AMZN", "2023-11-15", "1894188") == [137_500]
    assert held("MMM", "2023-11-15", "5") == [2334]


def test_older_pages_of_an_index_are_read_only_when_needed(sources, sec):
    older = "/submissions/CIK0001318605-submissions-001.json"
    sources.pages["/submissions/CIK0001318605.json"] = sec("submissions_TSLA.json")
    columns = {"form": "4", "accessionNumber": "old", "filingDate": "2012-01-05", "reportDate": ""}
    sources.pages[older] = {name: [value] for name, value in columns.items()}
    recent = list(filings.list_filings(1318605, "4", "2022-11-08", "2022-11-30"))
    assert [one.filed for one in recent] == ["2022-11-30"] + ["2022-11-08"] * 4
    assert (older, {}) not in sources.requests
    (old,) = filings.list_filings(1318605, "4", "2012-01-01", "2012-12-31")
    assert old.accession == "old"


def test_revised_gdp_is_not_seen_early(workspace, sources, shared_data):
    folder = shared_data / "responses" / "fred"
    every, initial, latest = (
        json.loads((folder / f"{name}.json").read_text())["observations"]
        for name in ("alfred_GDP_all_vintages", "alfred_GDP_initial_release", "observations_GDP")
    )
    sources.series["GDP"] = every
    archive = gather(workspace, ["A"], "2024-12-02").archive()

    def by(moment):
        found = {record.period: record.value for record in archive.known("macro", "GDP", moment)}
        return {period: value for period, value in found.items() if value is not None}

    # FRED's two other replies are the oracle: every first release, and the series as last revised.
    assert by("9") == {row["date"]: float(row["value"]) for row in latest if row["value"] != "."}
    for row in initial:
        assert by(end_of(row["realtime_start"]))[row["date"]] == float(row["value"])
        assert row["date"] not in by(f"{row['realtime_start']}T21:00:00Z")
    assert texts(views(archive, "2020-08-03")["macro"]) == ["Nominal GDP over a year: -9.0%."]


def test_real_yahoo_stories_count_from_their_last_edit(yahoo, shared_data):
    recorded = json.loads((shared_data / "responses" / "yahoo" / "news_AAPL.json").read_text())
    stories = [
        one["content"] for one in recorded["data"]["tickerStream"]["stream"] if "content" in one
    ]
    # The recording predates the endpoint that yfinance now asks, so its stories are rewrapped.
    assets = [
        {"__typename": "Story", "title": one["title"], "contentAttributes": times}
        for one in stories
        for times in [{"publishTime": one["pubDate"], "displayTime": one["displayTime"]}]
    ]
    page = {"edges": [{"node": {"asset": asset}} for asset in assets]}
    yahoo.routes["/"] = lambda query, body: (200, {"data": {"lightyearList": {"main": page}}})
    records = feeds.yahoo_news("AAPL")
    assert (len(records), records[0].public_at) == (len(stories), "2025-10-29T23:17:45Z")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("yahoo_headlines_2026", 7749, "2024-04-17T16:18:31Z"),
        ("mag7_headlines_2025", 2800, "2025-11-05T19:21:36Z"),
        ("sp500_market_headlines", 9124, "2021-01-05T04:59:59Z"),
    ],
)
def test_real_headline_files_are_read_whole(shared_data, name, count, first):
    records, notes = feeds.file_news(shared_data / "news" / f"{name}.csv")
    assert (len(records), notes, records[0].public_at) == (count, [], first)


def test_the_finance_tone_beats_vader_and_always_neutral_on_sentences_it_never_saw(shared_data):
    bank, trained_on = labelled_sets(shared_data / "sentiment").values()
    assert measure(trained_on.label, held_out(trained_on))["macro_f1"] >= 0.82
    own, other = (measure(bank.label, bank.text.map(label)) for label in (finance, vader))
    assert own["macro_f1"] > max(0.53, other["macro_f1"])
    assert own["accuracy"] > (bank.label == "neutral").mean()


def test_the_shipped_weights_are_the_scripts(shared_data):
    shipped = json.loads(WEIGHTS.read_text())["weights"]
    again = train(labelled_sets(shared_data / "sentiment")["SEntFiN"])["weights"]
    # Another machine's optimiser stops at slightly different weights.
    assert len(shipped.keys() ^ again.keys()) < len(shipped) / 20
    assert max(abs(shipped[x][0] - again[x][0]) for x in shipped.keys() & again.keys()) < 0.1
