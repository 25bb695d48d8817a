from math import log, sqrt, tanh

import numpy as np
import pytest
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

import tarebook as tb
from tarebook.agents.analysts import (
    ANALYSTS,
    KEYLESS,
    MAX_HEADLINES,
    finance_tone,
    fuse,
    keyless_views,
)
from tarebook.agents.evidence.archive import Record, end_of
from tarebook.agents.evidence.feeds import LAGGED, VINTAGE
from tarebook.agents.filing_analysts import MAX_AGE_DAYS
from tarebook.agents.opinions import HOLD_BAND, Opinion, abstain, scored
from tests.agents.worlds import as_of, prices, texts, views

DAY = "2021-06-01"


def fact(concept, value, start, end, filed="2021-05-03", unit="USD"):
    return Record("fact", "A", end_of(filed), concept, filed, end, start, unit, value)


def test_with_prices_alone_four_analysts_abstain_and_say_why():
    found = views([], DAY)
    assert tuple(found) == KEYLESS
    assert [found[role].status for role in ANALYSTS] == ["scored"] + ["abstained"] * 4
    assert all(found[role].reason and found[role].score is None for role in list(ANALYSTS)[1:])


def test_the_technical_score_is_the_stated_formula():
    closes = prices(["A"], DAY).A.to_numpy()
    risk = sqrt(np.mean(np.diff(np.log(closes[-64:])) ** 2) * 252)
    trend, year = log(closes[-1] / closes[-200:].mean()), log(closes[-22] / closes[-253])
    view = views([], DAY)["technical"]
    assert view.score == pytest.approx((tanh(2 * trend / risk) + tanh(year / risk)) / 2)
    assert view.confidence == 1


@pytest.mark.parametrize(("days", "confidence"), [(199, None), (200, 0.5), (253, 1)])
def test_technical_confidence_grows_with_history(days, confidence):
    market = tb.load(prices(["A"], DAY, days))
    assert views([], DAY, market)["technical"].confidence == confidence


def test_later_prices_change_nothing_and_an_unlisted_symbol_has_no_opinion():
    table = prices(["A", "B"], "2021-09-01", 400)
    table.loc[:DAY, "B"] = np.nan
    whole = dict(keyless_views(as_of([], DAY, tb.load(table)), lambda *_: ""))
    assert list(whole) == ["A"]
    early = views([], DAY, tb.load(table.loc[:DAY, ["A"]]))["technical"]
    assert whole["A"]["technical"].score == pytest.approx(early.score)


def test_ratios_compare_like_spans_in_one_currency():
    now, before = ("2020-10-01", "2021-03-31"), ("2019-10-01", "2020-03-31")
    facts = [
        fact("Revenues", 999, "2021-01-01", "2021-03-31"),
        fact("Revenues", 777, "2020-01-01", "2020-03-31"),
        fact("Revenues", 555, *before, unit="EUR"),
        *(fact("Revenues", 125, *now), fact("Revenues", 100, *before)),
        *(fact("EarningsPerShareDiluted", 1, *now), fact("EarningsPerShareDiluted", -1, *before)),
        fact("NetIncomeLoss", 25, *now),
        fact("NetCashProvidedByUsedInOperatingActivities", 12.5, *now),
        *(fact("Assets", 200, "", now[1]), fact("StockholdersEquity", 30, "", now[1])),
    ]
    view = views(facts, DAY)["fundamental"]
    assert texts(view)[0] == "Revenue against a year before: +25.0% (6 months to 62 days ago)."
    # By hand: (25 - 5) / 20, 200 / 50, (20 - 5) / 15, (10 - 10) / 15 and (15 - 30) / 30.
    assert view.score == pytest.approx((tanh(1) + tanh(4) + tanh(1) + 0 + tanh(-0.5)) / 5)
    assert view.confidence == 1


def test_a_restatement_counts_from_the_session_after_it_is_filed():
    span = ("2020-01-01", "2020-12-31")
    facts = [fact("Revenues", 100, *span), fact("NetIncomeLoss", 20, *span)]
    facts.append(fact("NetIncomeLoss", -10, *span, filed=DAY))
    assert "+20.0%" in texts(views(facts, DAY)["fundamental"])[0]
    assert "-10.0%" in texts(views(facts, "2021-06-02")["fundamental"])[0]


@pytest.mark.parametrize(("age", "status"), [(0, "scored"), (1, "abstained")])
def test_old_accounts_are_no_evidence(age, status):
    end = str(np.datetime64(DAY) - MAX_AGE_DAYS - age)
    facts = [fact("Assets", 2, "", end), fact("Equity", 1, "", end)]
    assert views(facts, DAY)["fundamental"].status == status


def test_no_revenue_is_an_abstention_and_not_a_crash():
    spans = [("2020-01-01", "2020-12-31"), ("2019-01-01", "2019-12-31")]
    concepts = ("Revenues", "NetIncomeLoss", "EarningsPerShareDiluted")
    facts = [fact(concept, 0, *span) for span in spans for concept in concepts]
    assert views(facts, DAY)["fundamental"].status == "abstained"


def test_sentiment_is_the_mean_tone_of_the_weeks_distinct_headlines():
    titles = {"2021-05-25": "Terrible", "2021-05-26": "A great win", "2021-05-27": "A GREAT WIN"}
    titles["2021-05-28"] = "A bad loss"
    news = [Record("news", "A", end_of(day), title, "") for day, title in titles.items()]
    view = views(news, DAY)["sentiment"]
    assert texts(view) == ["A great win", "A bad loss"]
    tones = [SentimentIntensityAnalyzer().polarity_scores(one)["compound"] for one in texts(view)]
    assert (view.score, view.confidence) == pytest.approx((np.mean(tones), 0.2))


def test_the_finance_tone_reads_market_words_that_vader_does_not():
    titles = {"2021-05-26": "Acme surges after upgrade", "2021-05-27": "Acme slumps 9%"}
    for (day, title), sign in zip(titles.items(), (1, -1), strict=True):
        found = views([Record("news", "A", end_of(day), title, "")], DAY)
        assert (found["sentiment"].score, sign * found["finance_sentiment"].score > 0.5) == (
            0,
            True,
        )
        assert found["finance_sentiment"].evidence == found["sentiment"].evidence
    assert abs(finance_tone("Acme to hold a board meeting on Tuesday")) < HOLD_BAND
    assert abs(finance_tone("\u682a\u4fa1")) < HOLD_BAND


def test_only_the_newest_headlines_are_read():
    news = [Record("news", "A", f"2021-05-28T10:{n:02}:00Z", f"No. {n}", "") for n in range(30)]
    shown = texts(views(news, DAY)["sentiment"])
    assert (len(shown), shown[-1]) == (MAX_HEADLINES, "No. 29")


def test_insiders_are_counted_as_people_and_a_sale_counts_for_less():
    trades = [("ann", 10), ("ann", 20), ("bob", -1e6), ("cy", -5), ("di", 5), ("di", -5)]
    records = [
        Record("trade", "A", end_of("2021-05-03"), who, "", value=shares, price=2)
        for who, shares in trades
    ]
    view = views(records, DAY)["smart_money"]
    assert view.score == pytest.approx(tanh((1 - 2 * 0.25) / 2))
    assert "1 bought $60 and 2 sold $2,000,010" in texts(view)[0]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ((100, 50), (200, 50), 0.5),
        ((100, 50), (400, 12.5), 0),  # a 4-for-1 split
        ((100, 50), (10, 500), 0),  # a 1-for-10 split
        ((100, 0.05), (50, 50), -0.5),  # once reported in thousands
        (None, (5, 50), 1),
        ((5, 50), None, -1),
    ],
)
def test_a_managers_change_is_not_confused_by_splits_or_units(before, after, change):
    records = []
    for position, period, filed in (
        (before, "2020-12-31", "2021-02-12"),
        (after, "2021-03-31", "2021-05-14"),
    ):
        about = (end_of(filed), "7", filed, period)
        records.append(Record("report", "", *about))
        if position:
            records.append(Record("holding", "A", *about, "", "", *position))
    market = tb.load(prices(["A"], DAY) * 0 + 50)
    assert views(records, DAY, market)["smart_money"].score == pytest.approx(change)
    assert views(records, "2021-05-14", market)["smart_money"].status == "abstained"


def monthly(name, values, source=VINTAGE):
    months = np.datetime64("2021-04") - np.arange(len(values))[::-1]
    return [
        Record("macro", name, end_of("2021-05-12"), name, source, f"{month}-01", value=value)
        for month, value in zip(months, values, strict=True)
    ]


def test_the_macro_score_is_the_stated_formula():
    records = monthly("CPIAUCSL", [100] + [101] * 11 + [105], LAGGED)
    records += monthly("UNRATE", [4] * 12 + [4.5] * 3)
    for name, value in (("T10Y2Y", 0.5), ("VIXCLS", 30)):
        records.append(
            Record("macro", name, end_of("2021-05-28"), name, "", "2021-05-27", value=value)
        )
    view = views(records, DAY)["macro"]
    assert view.score == pytest.approx((3 * tanh(-1) + tanh(0.5)) / 4)
    assert view.confidence == 0.8
    assert texts(view)[1] == "Inflation over a year: +5.0% (as later revised)."
    assert views(records, "2021-12-01")["macro"].status == "abstained"


def test_a_skipped_release_does_not_stretch_the_year():
    records = monthly("CPIAUCSL", [50, 100, *[101] * 5, None, *[101] * 5, 103])
    assert texts(views(records, DAY)["macro"]) == ["Inflation over a year: +3.0%."]


def test_headlines_about_no_symbol_go_to_the_macro_analyst():
    found = views([Record("news", "", end_of("2021-05-28"), "Stocks win", "")], DAY)
    assert found["macro"].score > 0
    assert found["sentiment"].status == "abstained"


def test_fusion_weighs_by_confidence_and_an_abstention_is_no_zero():
    found = dict.fromkeys(ANALYSTS, abstain("none"))
    assert fuse(found | {"technical": scored(0.8, 1)}).score == pytest.approx(0.8)
    both = fuse(found | {"technical": scored(0.8, 1), "sentiment": scored(-0.5, 0.5)})
    # By hand: (0.25 x 0.8 - 0.1 x 0.5) / 0.35.
    assert (both.score, both.confidence) == pytest.approx((3 / 7, 0.35))
    assert fuse(found | {"macro": scored(1, 1)}).status == "abstained"
    assert sum(ANALYSTS.values()) == pytest.approx(1)


def test_actions_change_just_outside_the_hold_band():
    scores = (-HOLD_BAND - 0.01, -HOLD_BAND, HOLD_BAND, HOLD_BAND + 0.01)
    assert [scored(score, 1).action for score in scores] == ["sell", "hold", "hold", "buy"]


def test_an_opinion_survives_storage():
    view = views([], DAY)["technical"]
    assert Opinion.from_row(view.as_row()) == view
