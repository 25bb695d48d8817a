"""Each service, through its real client, against a stand-in with made-up content."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tarebook as tb
from tarebook.agents.evidence import feeds
from tarebook.agents.evidence.gather import MAX_FAILURES
from tarebook.errors import DataError
from tests.agents.worlds import as_of, gather, prices, texts, views
from tests.stand_ins.evidence import FRED_KEY, IDENTITY, form4, form13f

DAY, FOREVER = "2021-06-01", "9"
APPLE, AMAZON = "037833100", "023135106"


def titles(archive, symbol="A"):
    return [(one.public_at, one.item) for one in archive.known("news", symbol, FOREVER)]


def test_only_what_was_public_by_the_close_is_seen(workspace, settings):
    (workspace.root / "news.csv").write_text(
        "symbol,date,title\nA,2025-03-11 15:00,seen\nA,2025-03-11 17:00,after the close\n"
        "A,2025-03-13,later\nA,,undated\nA,2025-03-11,dated but not timed\n"
    )
    settings('news_files = ["news.csv"]')
    gatherer = gather(workspace, ["A"], "2025-03-11")
    archive = gatherer.archive()
    assert texts(views(archive, "2025-03-11")["sentiment"]) == ["seen"]
    assert "news.csv: left out 1 rows with no date or title." in gatherer.notes
    assert [one.item for one in as_of(archive, "2025-03-11").records("news", "A", 9999)] == ["seen"]
    assert len(views(archive, "2025-03-12")["sentiment"].evidence) == 3


def test_a_half_day_closes_at_one(workspace, settings):
    rows = "A,2025-11-28T18:00:00Z,at the bell\nA,2025-11-28T18:00:01Z,after it\n"
    (workspace.root / "news.csv").write_text(f"Ticker,Published,Headline\n{rows}")
    settings('news_files = ["news.csv"]')
    archive = gather(workspace, ["A"], "2025-11-28").archive()
    assert texts(views(archive, "2025-11-28")["sentiment"]) == ["at the bell"]


def test_a_files_spelling_of_a_share_class_need_not_be_the_markets(workspace, settings):
    (workspace.root / "news.csv").write_text("date,title,symbol\n2021-05-28,Up,brk.b\n")
    settings('news_files = ["news.csv"]')
    assert len(titles(gather(workspace, ["BRK-B"], DAY).archive(), "BRK-B")) == 1


def news_from(workspace, settings, text, symbols=("A",)):
    (workspace.root / "news.csv").write_text(text, "utf-8")
    settings('news_files = ["news.csv"]')
    gatherer = gather(workspace, symbols, DAY)
    archive = gatherer.archive()
    return archive, " ".join(note for note in gatherer.notes if "news" in note)


@pytest.mark.parametrize(
    "written",
    [
        "Tue Jun 01 2021 16:30:00 GMT-0400",
        "Tue Jun 01 2021 16:30:00 GMT-0400 (Eastern Daylight Time)",
        "2021-06-01 16:30:00 UTC-4",
        "2021-06-01 16:30 UTC\N{MINUS SIGN}04:00",
        "2021-06-01 4:30 PM UTC-04:00",
        "2021-06-01 16:30:00 -0400",
        "2021-06-01T16:30:00.000-04",
        "2021-06-02 02:00 GMT+5:30",
        "2021-06-01 20:30 GMT",
    ],
)
def test_an_offset_keeps_its_sign_however_it_is_written(workspace, settings, written):
    archive, _ = news_from(workspace, settings, f"date,symbol,title\n{written},A,Late\n")
    assert titles(archive) == [("2021-06-01T20:30:00Z", "Late")]


@pytest.mark.parametrize(
    ("heading", "written", "symbol"),
    [("stock", "A", "A"), ("symbol", "a.us", "A"), ("RIC", "A.N", "A"), ("symbol", "A", "A.US")],
)
def test_a_vendors_headlines_reach_their_company(workspace, settings, heading, written, symbol):
    text = f"date,{heading},title\n2021-05-28,{written},Up\n2021-05-28,Z,Other\n"
    archive, notes = news_from(workspace, settings, text, [symbol])
    assert (len(titles(archive, symbol)), titles(archive, ""), notes) == (1, [], "")


def test_headlines_that_may_have_missed_their_company_are_noted(workspace, settings):
    archive, notes = news_from(workspace, settings, "date,symbol,title\n2021-05-28,A.AX,Up\n")
    assert not titles(archive) and "is about A. Those about A.AX were left out" in notes
    assert "rename it: firm." in news_from(workspace, settings, f"date,firm,title\n{DAY},A,Up")[1]
    assert not news_from(workspace, settings, f"date,title\n{DAY},Up\n")[1]


def test_a_news_file_may_name_several_symbols_or_none(tmp_path):
    path = tmp_path / "news.csv"
    path.write_text("date|title|tickers\n2021-01-04T00:00-05:00|P&amp;L|['a', 'BRK-B']\n")
    assert [(one.subject, one.item, one.public_at) for one in feeds.file_news(path)[0]] == [
        (symbol, "P&L", "2021-01-05T04:59:59Z") for symbol in ("A", "BRK-B")
    ]
    path.write_text("date,title\n2021-01-04,Up\n")
    assert feeds.file_news(path)[0][0].subject == ""
    path.write_text("when,title\n2021-01-04,Up\n")
    with pytest.raises(DataError, match="needs one date column"):
        feeds.file_news(path)


@given(st.lists(st.sampled_from(["2021-01-04", "01/02/2021", " 15:00", ",", '"', "\n", "A", "Z"])))
def test_any_news_file_gives_records_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("news") / "news.csv"
    path.write_text("date,title,symbol\n" + "".join(pieces))
    try:
        records, _ = feeds.file_news(path)
    except DataError as error:
        assert "news.csv" in str(error)
    else:
        assert all(record.public_at.startswith("2021") for record in records)


def test_yahoo_news_is_archived_by_its_last_edit(workspace, settings, yahoo):
    def edge(title, **times):
        return {
            "node": {"asset": {"__typename": "Story", "title": title, "contentAttributes": times}}
        }

    edges = [edge("Live", publishTime="2021-05-28T10:00:00Z", displayTime="2021-06-02T10:00:00Z")]
    reply = {"data": {"lightyearList": {"main": {"edges": [*edges, edge("Undated")]}}}}
    yahoo.routes["/"] = lambda query, body: (200, reply) if body else (200, "")
    settings(yahoo=True)
    assert titles(gather(workspace, ["A"], DAY).archive()) == [("2021-06-02T10:00:00Z", "Live")]
    assert sys.modules["yfinance"].config.debug.hide_exceptions


@pytest.mark.parametrize(
    "answer", [(500, {"error": "down"}), (200, {"errors": [{}], "data": {"a": None}}), (200, {})]
)
def test_a_news_error_is_not_no_news_and_no_score_is_made_without_it(
    workspace, settings, yahoo, set_clock, answer
):
    def statuses(day):
        table = tb.analyze(tb.load(prices("A", DAY)), on=day, quiet=True)
        assert ("Yahoo news for A failed" in str(table.attrs["notes"])) == (answer != nothing)
        return table.set_index("series").status[["technical", "sentiment", "fusion"]].tolist()

    nothing = 200, {"data": {"lightyearList": {"main": {"edges": []}}}}
    yahoo.routes["/"] = lambda query, body: answer if body else (200, "")
    settings(yahoo=True)
    set_clock("2021-06-01 17:00")
    assert statuses(DAY) == ["scored", "waiting", "waiting"]
    # Yahoo would have had nothing so old.
    assert statuses("2021-04-01") == ["scored", "abstained", "scored"]
    answer = nothing
    assert statuses(DAY) == ["scored", "abstained", "scored"]


def statuses_of(symbol, day, **options):
    table = tb.analyze(tb.load(prices([symbol], "2021-06-04")), on=day, quiet=True, **options)
    return table.set_index("series").status


def test_offline_stores_no_score_that_a_news_feed_could_still_change(
    workspace, settings, sources, set_clock
):
    settings(f'feeds = ["{sources.url}/feed/{{symbol}}"]')
    sources.pages["/feed/A"] = feed(("A great win", "Tue, 01 Jun 2021 09:00:00 GMT"))
    set_clock("2021-06-01 17:00")
    roles = ["technical", "sentiment", "fusion"]
    assert statuses_of("A", DAY, offline=True)[roles].tolist() == ["scored", "waiting", "waiting"]
    assert sources.requests == []
    assert statuses_of("A", DAY).sentiment == "scored"
    assert tb.opinions("A").set_index("series").reason.fusion == "from technical, sentiment"
    assert statuses_of("A", DAY, offline=True, tag="again")["fusion.again"] == "scored"


@pytest.mark.parametrize("offline", [True, False])
def test_a_workspace_that_uses_a_service_scores_no_day_that_it_has_not_fetched(
    workspace, sources, set_clock, monkeypatch, offline
):
    def waiting(symbol, day):
        statuses = statuses_of(symbol, day, offline=offline)
        return list(statuses.index[statuses == "waiting"])

    sources.company("A", 1)
    set_clock("2021-06-02 17:00")
    gather(workspace, ["A", "FUND"], "2021-05-03", "2021-06-02")
    set_clock("2021-06-04 17:00")
    sources.requests.clear()
    for name in "EDGAR_IDENTITY", "FRED_API_KEY":
        monkeypatch.delenv(name)
    assert waiting("A", DAY) == waiting("FUND", DAY) == []
    assert waiting("A", "2021-04-01") == ["smart_money", "fusion"]
    assert waiting("A", "2021-06-03") == ["fundamental", "smart_money", "macro", "fusion"]
    monkeypatch.setenv("EDGAR_IDENTITY", "")
    assert waiting("A", "2021-06-03") == ["macro", "fusion"]
    assert sources.requests == []


def feed(*items):
    body = "".join(f"<item><title>{t}</title><pubDate>{d}</pubDate></item>" for t, d in items)
    return f'<rss version="2.0"><channel>{body}</channel></rss>'


def test_a_feed_is_asked_once_a_close_and_what_it_drops_is_kept(
    workspace, settings, sources, set_clock
):
    settings(f'feeds = ["{sources.url}/feed/{{symbol}}?key=hush"]')
    set_clock("2021-06-01 17:00")
    sources.company("A", 1)
    sources.pages["/feed/A"] = feed(("One", "Tue, 01 Jun 2021 09:00:00 -0400"), ("Undated", ""))
    gather(workspace, ["A"], DAY)
    asked = len(sources.requests)
    gather(workspace, ["A"], DAY)
    assert len(sources.requests) == asked
    set_clock("2021-06-02 17:00")
    sources.pages["/feed/A"] = feed(("Two", "Wed, 02 Jun 2021 09:00:00 GMT"))
    assert titles(gather(workspace, ["A"], "2021-06-02").archive()) == [
        ("2021-06-01T13:00:00Z", "One"),
        ("2021-06-02T09:00:00Z", "Two"),
    ]
    stored = (workspace.home / "evidence.sqlite").read_bytes()
    assert b"hush" not in stored


def test_one_source_fails_without_stopping_the_rest(workspace, settings, sources):
    addresses = [f"{sources.url}/feed/bad", f"{sources.url}/feed/good", "news.xml"]
    settings(f"feeds = {addresses}")
    sources.pages["/feed/bad"] = "<html>Sign in</html>"
    sources.pages["/feed/good"] = feed(("Fine", "Tue, 01 Jun 2021 09:00:00 GMT"))
    sources.series = dict.fromkeys(("GDP", "UNRATE", "CPIAUCSL", "VIXCLS"), 500)
    sources.pages["/files/company_tickers.json"] = 403
    gatherer = gather(workspace, ["A"], DAY)
    notes = "\n".join(gatherer.notes)
    assert [title for _, title in titles(gatherer.archive(), "")] == ["Fine"]
    for expected in ("not an RSS or Atom feed", "must start with http", "the SEC answered 403"):
        assert expected in notes
    assert sum("series_id" in query for _, query in sources.requests) == MAX_FAILURES
    assert FRED_KEY not in notes
    assert gatherer.missing("macro", "A", "2021") == "FRED series GDP"
    assert gatherer.missing("technical", "A", "2021") == ""


def test_a_reply_past_the_limit_is_refused(sources, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_REPLY_BYTES", 4)
    sources.pages |= {"/feed/4": "four", "/feed/5": "five!"}
    assert feeds.download(f"{sources.url}/feed/4") == b"four"
    with pytest.raises(DataError, match="over the limit"):
        feeds.download(f"{sources.url}/feed/5")


def test_a_missing_key_or_extra_is_named(workspace, settings, monkeypatch):
    settings('feeds = ["unused"]')
    monkeypatch.setitem(sys.modules, "feedparser", None)
    notes = "\n".join(gather(workspace, ["A"], DAY).notes)
    assert all(name in notes for name in ("FRED_API_KEY", "EDGAR_IDENTITY", ".[agents]"))


def test_fred_pages_are_followed_and_vintages_replace_a_file(workspace, settings, sources):
    rows = [("2021-02-05", "6.3"), ("2021-03-05", "."), ("2021-04-02", "6.4")]
    sources.series["UNRATE"] = [
        {"realtime_start": day, "date": "2021-01-01", "value": value} for day, value in rows
    ]
    sources.series["VIXCLS"] = [{"date": "2021-05-21", "value": "20"}]
    sources.page_rows = 2
    (workspace.root / "m.csv").write_text("observation_date,UNRATE,CPIAUCSL\n2021-01-01,9,260\n")
    settings('macro_files = ["m.csv"]')
    archive = gather(workspace, ["A"], DAY).archive()

    def found(name):
        return [(one.public_at, one.value) for one in archive.known("macro", name, FOREVER)]

    assert [value for _, value in found("UNRATE")] == [6.3, None, 6.4]
    # Both lags end on a Saturday, so both count from the end of Monday in New York.
    assert found("CPIAUCSL") == [("2021-02-23T04:59:59Z", 260)]
    assert found("VIXCLS") == [("2021-05-25T03:59:59Z", 20)]
    asked = {query["series_id"]: query for _, query in sources.requests if "series_id" in query}
    assert asked["UNRATE"]["realtime_start"] == "1776-07-04"
    assert "realtime_start" not in asked["VIXCLS"]


def test_a_macro_file_must_name_its_series(workspace, settings):
    (workspace.root / "m.csv").write_text("date,value\n2021-01-01,9\n")
    settings('macro_files = ["m.csv"]')
    with pytest.raises(DataError, match="needs a column named one of GDP"):
        gather(workspace, ["A"], DAY).archive()


def test_filings_are_read_once_and_only_open_market_trades_count(workspace, settings, sources):
    fact = {"end": "2021-03-31", "val": 5, "accn": "x", "filed": "2021-05-03"}
    sources.company("AAPL", 1, facts={"facts": {"us-gaap": {"Assets": {"units": {"USD": [fact]}}}}})
    sources.company("FUND", 2)
    sources.file(1, "4", "2021-05-03", form4(1, 8, ("P", 10, 3), ("A", 99, 0), ("S", 4, 5)))
    sources.file(1, "4", "2021-05-04", form4(2, 1, ("P", 77, 1)))
    sources.file(1, "4", "2021-05-05", "a scanned page")
    sources.file(1, "4", "2020-05-05", form4(1, 8, ("P", 88, 1)))
    positions = [(APPLE, 10, 1000, ""), (APPLE, 5, 500, ""), (APPLE, 70, 7000, "Put")]
    sources.file(7, "13F-HR", "2021-05-14", form13f(*positions), "2021-03-31")
    sources.file(7, "13F-HR", "2021-02-14", form13f(), "2020-12-31")
    settings("managers = [7]")
    gatherer = gather(workspace, ["AAPL", "FUND", "UNKNOWN"], DAY)

    def found(kind):
        return [(one.value, one.price) for one in gatherer.archive().known(kind, "AAPL", FOREVER)]

    assert (found("fact"), found("holding")) == ([(5, None)], [(15, 100)])
    assert found("trade") == [(10, 3), (-4, 5)]
    assert [note.partition("read: ")[2] for note in gatherer.notes] == [
        "it has no ownershipDocument in XML.",
        "its table of holdings is empty.",
        "",
    ]
    assert "The SEC lists no company as UNKNOWN," in gatherer.notes[-1]
    assert sources.agents == {IDENTITY}
    settings()
    sources.requests.clear()
    gatherer = gather(workspace, ["AAPL"], "2021-06-02")
    assert not any(path.endswith("000000.txt") for path, _ in sources.requests)
    assert found("holding") == []


def test_symbols_that_a_failing_service_was_not_asked_about_have_a_gap_too(workspace, sources):
    sources.pages["/files/company_tickers.json"] = 403
    gatherer = gather(workspace, list("ABCDE"), DAY)
    assert sum("failed" in note for note in gatherer.notes) == MAX_FAILURES
    assert gatherer.missing("fundamental", "E", "2021") == "SEC accounts of E"


def test_a_company_keeps_the_filings_of_its_earlier_cik_and_one_with_none_is_named(
    workspace, settings, sources
):
    def facts(value):
        fact = {"end": "2021-03-31", "val": value, "accn": str(value), "filed": "2021-05-03"}
        return {"facts": {"us-gaap": {"Assets": {"units": {"USD": [fact]}}}}}

    def found(symbol):
        gatherer = gather(workspace, [symbol], DAY)
        records = (gatherer.archive().known(kind, symbol, FOREVER) for kind in ("fact", "trade"))
        return [sorted(one.value for one in some) for some in records], " ".join(gatherer.notes)

    sources.company("OLD", 34088, facts=facts(1))
    sources.company("XOM", 2115436, facts=facts(2))
    sources.file(34088, "4", "2021-05-03", form4(34088, 8, ("P", 10, 3)))
    assert found("XOM") == ([[1, 2], [10]], "")
    for _again in range(2):
        assert "no company as GONE" in found("GONE")[1]
    settings("[ciks]\nGONE = [34088]")
    assert found("GONE") == ([[1], [10]], "")


def test_a_company_that_left_gets_no_filings_of_its_tickers_next_owner(
    workspace, settings, sources
):
    def accounts(equity):
        def filed(value):
            fact = {"end": "2020-12-31", "val": value, "accn": str(equity), "filed": "2021-02-01"}
            return {"units": {"USD": [fact]}}

        return {"facts": {"us-gaap": {"Assets": filed(100), "StockholdersEquity": filed(equity)}}}

    def read(table, tag):
        notes = tb.analyze(tb.load(table), on="2021-03-01", tag=tag, quiet=True).attrs["notes"]
        found = tb.opinions("AAPL").set_index("series").evidence
        said = (*found[f"fundamental.{tag}"], *found[f"smart_money.{tag}"])
        return [item.text.split(" (")[0].split(",")[0] for item in said], " ".join(notes)

    sources.company("AAPL", 1, facts=accounts(90))
    sources.company("B", 2, facts=accounts(10))
    sources.file(1, "4", "2021-02-01", form4(1, 8, ("P", 10, 3)))
    sources.file(7, "13F-HR", "2020-11-14", form13f((AMAZON, 1, 100, "")), "2020-09-30")
    sources.file(7, "13F-HR", "2021-02-14", form13f((APPLE, 1, 100, "")), "2020-12-31")
    settings("managers = [7]")
    table = prices(["AAPL", "B"], DAY)
    assert read(table, "listed")[0] == [
        "Equity as a share of assets: +90.0%",
        "Insiders on the open market in 90 days: 1 bought $30 and 0 sold $0.",
        "Of 1 followed managers with a position",
    ]
    # The archive now has the filings of the ticker's present owner.
    table.loc["2021-04-01":, "AAPL"] = None
    evidence, notes = read(table, "left")
    assert evidence == [] and "no company as AAPL (delisted)" in notes
    settings("managers = [7]\n[ciks]\nAAPL = [2]")
    assert read(table, "named")[0] == ["Equity as a share of assets: +10.0%"]


@pytest.mark.parametrize(
    ("lines", "original", "expected"),
    [
        ([("P", 10, 3), ("P", 20, 4)], "2021-05-03", "1 bought $110 and 0 sold $0"),  # repeated
        ([("P", 100, 3)], "2021-05-03", "1 bought $380 and 0 sold $0"),  # a size corrected
        ([("P", 7, 5)], "2021-05-03", "1 bought $145 and 0 sold $0"),  # a line added
        ([("S", 10, 3), ("S", 20, 4)], "2021-05-03", "0 bought $0 and 1 sold $110"),
        ([("A", 20, 4)], "2021-05-03", "1 bought $30 and 0 sold $0"),  # it was a grant
        ([("S", 999, 9)], "2020-05-03", "1 bought $110 and 0 sold $0"),  # last year's trade
    ],
)
def test_an_amended_form_4_counts_once_and_from_its_own_date(
    workspace, sources, lines, original, expected
):
    sources.company("A", 1)
    sources.file(1, "4", "2021-05-03", form4(1, 8, ("P", 10, 3), ("P", 20, 4)))
    amends = f"<dateOfOriginalSubmission>{original}</dateOfOriginalSubmission><issuer>"
    sources.file(1, "4/A", "2021-05-20", form4(1, 8, *lines).replace("<issuer>", amends))
    archive = gather(workspace, ["A"], DAY).archive()
    assert "1 bought $110 and 0 sold $0" in texts(views(archive, "2021-05-20")["smart_money"])[0]
    assert expected in texts(views(archive, "2021-05-21")["smart_money"])[0]


@pytest.mark.parametrize(
    ("kind", "period", "position", "change"),
    [
        ("RESTATEMENT", "2021-03-31", (APPLE, 100, 5000, ""), 0),
        ("RESTATEMENT", "2021-03-31", (AMAZON, 1, 50, ""), -1),
        ("RESTATEMENT", "2020-12-31", (APPLE, 5, 250, ""), 0.5),
        ("NEW HOLDINGS", "2021-03-31", (APPLE, 190, 9500, ""), 0.5),
        ("NEW HOLDINGS", "2021-03-31", (AMAZON, 1, 50, ""), -0.9),
        ("RESTATEMENT", "2019-03-31", (APPLE, 1, 50, ""), -0.9),
    ],
)
def test_an_amended_13f_replaces_or_adds_from_its_own_date(
    workspace, settings, sources, kind, period, position, change
):
    sources.file(7, "13F-HR", "2021-02-12", form13f((APPLE, 100, 5000, "")), "2020-12-31")
    sources.file(7, "13F-HR", "2021-05-14", form13f((APPLE, 10, 500, "")), "2021-03-31")
    amendment = f"<amendmentType>{kind}</amendmentType>{form13f(position)}"
    sources.file(7, "13F-HR/A", "2021-05-20", amendment, period)
    settings("managers = [7]")
    archive = gather(workspace, ["AAPL"], DAY).archive()
    market = tb.load(prices(["AAPL"], DAY) * 0 + 50)
    found = [views(archive, day, market)["smart_money"].score for day in ("2021-05-20", DAY)]
    assert found == pytest.approx([-0.9, change])


@pytest.mark.parametrize("periods", [("2020-09-30", "2021-03-31"), ("2019-03-31", "2019-06-30")])
def test_only_recent_and_adjacent_quarters_are_compared(workspace, settings, sources, periods):
    for shares, period in enumerate(periods, 1):
        sources.file(7, "13F-HR/A", "2021-05-14", form13f((APPLE, shares, 50 * shares, "")), period)
    settings("managers = [7]")
    archive = gather(workspace, ["AAPL"], DAY).archive()
    market = tb.load(prices(["AAPL"], DAY, days=700) * 0 + 50)
    assert views(archive, DAY, market)["smart_money"].status == "abstained"
