import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from time import perf_counter, sleep

import pytest
from pydantic import BaseModel, Field

from tarebook import llm
from tarebook.llm import guard, usage
from tarebook.llm.client import Client
from tarebook.llm.config import FREE_REQUESTS_PER_MINUTE, Config, Link
from tarebook.llm.messages import Request
from tarebook.llm.prices import FRAMING_TOKENS, most_input_tokens, worst_usd
from tarebook.workspace.store import StoreLost, begun_stores, start_again
from tests.stand_ins.llm import FREE, GOOGLE, LOCAL, PAID, Scripted, configure

pytestmark = pytest.mark.usefixtures("clock")
DEAR = "anthropic:dear"
DEAR_PRICE = f'[prices."{DEAR}"]\ninput = 10\noutput = 50'


def pay(provider, dollars, prompt="Pay", **options):
    """One call that costs this much, at the stand-in's $5 a million tokens of output."""
    tokens = round(dollars * 200_000)
    provider.answer = lambda request: Scripted(tokens=(5, tokens - 1))
    return llm.ask(prompt, max_tokens=tokens, **options)


def spent_by(clock, day):
    clock.set(day)
    return llm.spending().month.spent_usd


def refusal(*arguments, **options):
    with pytest.raises(llm.NoReply) as raised:
        llm.ask(*arguments, **options)
    assert raised.value.failures[0].outcome == "refused"
    return raised.value.failures[0].why


@pytest.mark.parametrize("day", ["2027-04-01", "2027-04-30"])
def test_an_endless_loop_stops_after_three_calls_and_names_the_cap(
    workspace, provider, clock, rows, day
):
    clock.set(day)
    configure(workspace, [PAID], cap=1.0)
    with pytest.raises(llm.NoReply, match=r"\$0.90 of the \$1.00 monthly cap"):
        for turn in range(100):
            pay(provider, 0.30, f"Call the tool again {turn}")
    assert len(provider.requests) == len(rows()) == 3
    assert provider.bill_usd == pytest.approx(0.90)


def test_billed_retries_count(workspace, provider):
    configure(workspace, [PAID], cap=1.0)
    provider.answer = lambda request: Scripted("", tokens=(5, 59_999))
    for _ in range(10):
        with suppress(llm.NoReply):
            llm.ask("Again", max_tokens=60_000)
    assert (len(provider.requests), provider.bill_usd) == (3, pytest.approx(0.90))


def test_a_request_that_fits_exactly_is_sent_and_one_token_more_is_not(workspace, provider):
    tokens_in = len("Hello") + FRAMING_TOKENS["anthropic"]
    configure(workspace, [PAID], cap=round(tokens_in * 1.25e-6 + 1000 * 5e-6, 12))
    assert "could cost" in refusal("Hello", max_tokens=1001)
    assert "could cost" in refusal("Hello!", max_tokens=1000)
    assert not provider.requests
    assert llm.ask("Hello", max_tokens=1000)


def test_the_money_is_reserved_before_the_provider_hears_of_it(workspace, provider, rows):
    configure(workspace, [PAID], cap=1)
    seen = []
    provider.answer = lambda request: seen.extend(rows()) or "Fine."
    llm.ask("Hello", max_tokens=1000)
    assert [(row["outcome"], row["cost_usd"] > 0.005) for row in seen] == [("pending", True)]


def test_threads_cannot_be_promised_the_same_money(workspace, provider):
    configure(workspace, [PAID], cap=1)
    provider.answer = lambda request: Scripted(tokens=(5, 59_999), delay=0.2)
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(llm.ask, f"Call {n}", max_tokens=60_000) for n in range(12)]
    assert sum(call.exception() is None for call in calls) == len(provider.requests) == 3


def message(used):
    return {"content": [], "stop_reason": "end_turn", "usage": used}


@pytest.mark.parametrize(
    ("scripted", "kept"),
    [
        *((Scripted(status=status), False) for status in (400, 401, 404)),
        *((Scripted(status=status), True) for status in (408, 500, 504)),
        (Scripted(hang_up=True), True),
        (Scripted(delay=1), True),
        (Scripted(body=b"{"), True),
        (Scripted(body=message(None)), True),
        (Scripted(body=message({"input_tokens": 9})), True),
        (Scripted(body=message({"input_tokens": 0, "output_tokens": 0})), True),
        (Scripted(body=message({"input_tokens": 9, "output_tokens": -900})), True),
    ],
)
def test_a_request_that_may_have_been_billed_keeps_its_reservation(
    workspace, provider, rows, scripted, kept
):
    configure(workspace, [PAID], cap=1, top="timeout_seconds = 0.5" * bool(scripted.delay))
    provider.queue(scripted)
    with pytest.raises(llm.NoReply) as raised:
        llm.ask("Hello", max_tokens=1000)
    (row,) = rows()
    assert row["worst_usd"] > 0.005
    assert row["cost_usd"] == raised.value.cost_usd == (row["worst_usd"] if kept else 0)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("first", [11, 2000])
def test_a_model_that_ignores_max_tokens_is_not_asked_again_without_a_known_bound(
    workspace, provider, clock, first
):
    configure(workspace, [PAID], cap=1)
    provider.queue(Scripted(tokens=(1, first)))
    provider.answer = lambda request: Scripted(tokens=(5, 59_999))
    llm.ask("A long prompt, whose slack hides a small excess. " * 9, max_tokens=10)
    clock.set("2027-05-31")
    assert f'[longest_reply] "{PAID}"' in refusal("Next month", max_tokens=10)
    configure(workspace, [PAID], cap=1, extra=f'[longest_reply]\n"{PAID}" = 60_000')
    for turn in range(10):
        with suppress(llm.NoReply):
            llm.ask(f"Call {turn}", max_tokens=10)
    assert provider.bill_usd == pytest.approx(0.90 + 1e-6 + first * 5e-6)


def test_a_model_known_to_ignore_max_tokens_cannot_pass_the_cap_even_once(workspace, provider):
    configure(workspace, [PAID], cap=0.25, extra=f'[longest_reply]\n"{PAID}" = 60_000')
    # By hand: 60,000 tokens at $5 a million.
    assert "could cost $0.30" in refusal("Hello", max_tokens=10)
    assert not provider.requests


def test_a_listed_model_that_ignores_max_tokens_reserves_its_whole_context(
    workspace, provider, rows
):
    configure(workspace, ["anthropic:claude-haiku-4-5"], cap=5)
    provider.queue(Scripted(tokens=(1, 11)))
    for prompt in "One", "Two":
        llm.ask(prompt, max_tokens=10)
    # By hand: 10 tokens, and then a context of 200,000, at $5 a million.
    assert [row["worst_usd"] for row in rows()] == pytest.approx([5e-5, 1], abs=1e-4)


def test_a_runs_limit_waits_for_open_requests_and_counts_only_that_run(
    workspace, provider, monkeypatch
):
    configure(workspace, [PAID], cap=9)
    monkeypatch.setattr(guard, "sleep", sleep)
    pay(provider, 0.50)
    provider.answer = lambda request: Scripted(tokens=(5, 19_999), delay=0.05)
    client = Client(workspace, max_usd=0.55)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(client.ask, Request(f"{n}", "default", 60_000)) for n in range(4)]
    # Each reserves $0.30 and costs $0.10, so one is open at a time and the fourth does not fit.
    (refused,) = filter(None, (call.exception() for call in calls))
    assert "--max-cost 0.55" in str(refused)
    assert provider.bill_usd == pytest.approx(0.80)


@pytest.mark.parametrize(
    "link", ["anthropic:claude-unheard-of", "openrouter:no/such", "openrouter:openrouter/auto"]
)
def test_a_model_with_no_known_price_is_refused(workspace, provider, rows, link):
    configure(workspace, [link], cap=100)
    assert f'add [prices."{link}"]' in refusal("Hello")
    assert provider.requests == rows() == []


def test_a_listed_model_with_no_rates_is_not_priced_at_zero(workspace, provider):
    from genai_prices.data_snapshot import get_snapshot

    (listed,) = (one.models for one in get_snapshot().providers if one.id == "openrouter")
    bare = [m.id for m in listed if not m.id.endswith(":free") and not str(m.prices)]
    configure(workspace, [f"openrouter:{bare[0]}"], cap=100)
    assert "price is unknown" in refusal("Hello")


def test_google_is_free_only_when_the_user_says_so(workspace, provider):
    file, chain = workspace.research / "llm.toml", '[chains]\ndefault=["google:gemini-2.5-flash"]'
    provider.answer = lambda request: Scripted(tokens=(1000, 100))
    file.write_text(chain)
    assert "google_free_tier = true" in refusal("One")
    file.write_text(f"monthly_cap_usd = 1\n{chain}")
    # By hand, at $0.30 and $2.50 a million.
    assert llm.ask("Two").cost_usd == pytest.approx(0.0003 + 0.00025)
    file.write_text(f"google_free_tier = true\n{chain}")
    assert llm.ask("Three").cost_usd == 0


def test_openrouter_is_told_the_rates_that_were_reserved(workspace, provider):
    configure(workspace, ["openrouter:openai/gpt-5-mini"], cap=1)
    llm.ask("Hello")
    assert provider.requests[0].body["provider"] == {"max_price": {"prompt": 0.25, "completion": 2}}


@pytest.mark.parametrize(
    ("used", "cost"),
    [
        ({"cost": 0.002}, 0.002),
        ({"cost": 1e-4, "is_byok": True, "cost_details": {"upstream_inference_cost": 2e-3}}, 21e-4),
        *(({"cost": junk}, 450e-6) for junk in (None, -1, "0", float("nan"))),
    ],
)
def test_openrouter_costs_what_it_reports_or_else_its_list_price(workspace, provider, used, cost):
    configure(workspace, ["openrouter:openai/gpt-5-mini"], cap=1)
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    used = {"prompt_tokens": 1000, "completion_tokens": 100, **used}
    provider.queue(Scripted(body={"choices": [choice], "usage": used}))
    assert llm.ask("Hello").cost_usd == pytest.approx(cost)


def test_the_worst_case_takes_the_long_prompt_tier_and_a_cache_write(clock):
    haiku = Link("anthropic:claude-haiku-5-5", Config())

    def worst(tokens):
        prompt = "x" * (tokens - FRAMING_TOKENS["anthropic"])
        return worst_usd(haiku, Request(prompt, "default", 1000), clock.time)

    # Its list: $0.125 to write the cache and $0.50 out, and five times that past 100,000 tokens.
    assert worst(100_000) == pytest.approx(0.0125 + 0.0005)
    assert worst(100_001) == pytest.approx(100_001 * 0.625e-6 + 0.0025)


def test_the_worst_case_takes_a_price_rise_that_falls_during_the_request(
    workspace, provider, clock, rows
):
    chain = '[chains]\ndefault = ["google:gemini-3.8-flash"]'
    (workspace.research / "llm.toml").write_text(f"monthly_cap_usd = 9\n{chain}")
    for time in "2026-12-31 12:00", "2026-12-31 23:59":
        clock.set(time)
        llm.ask(time)
    noon, midnight = rows()
    assert midnight["worst_usd"] == pytest.approx(2 * noon["worst_usd"])


def test_the_token_bound_counts_bytes_expansions_and_the_schema():
    class Wordy(BaseModel):
        score: float = Field(description="d" * 5000)

    def bound(prompt, schema=None):
        request = Request(prompt, "default", 1, schema)
        return most_input_tokens(Link(PAID, Config()), request) - FRAMING_TOKENS["anthropic"]

    # An emoji is 4 bytes; U+FDFA is 3, and 33 once normalised; a wide A is 3, and then 1.
    assert [bound(text) for text in ("a", "\U0001f600", "\ufdfa", "\uff21")] == [1, 4, 33, 3]
    assert bound("a", Wordy) > 2 * 5000


def test_a_request_across_a_months_end_counts_in_both_months(workspace, provider, clock):
    def after_midnight(request):
        clock.set("2027-01-01 00:00:01")
        return Scripted(tokens=(5, 139_999))

    configure(workspace, [PAID], cap=1)
    clock.set("2026-12-31 23:59:58")
    pay(provider, 0.20, "Settled in December")
    provider.queue(Scripted(hang_up=True))
    with suppress(llm.NoReply):
        llm.ask("Lost in December", max_tokens=10_000)
    provider.answer = after_midnight
    llm.ask("Across midnight", max_tokens=140_000)
    spent = [
        spent_by(clock, f"{month}-15") for month in ("2026-11", "2026-12", "2027-02", "2027-01")
    ]
    assert spent == pytest.approx([0, 0.95, 0, 0.75], abs=1e-4)
    assert "could cost" in refusal("January", max_tokens=60_000)


@pytest.mark.parametrize(
    ("cap", "spent", "projected", "tier"),
    [
        (10, 0, 0, "normal"),
        (10, 10 * usage.CHEAPEST_ONLY_SHARE - 0.001, 10, "normal"),
        (10, 10 * usage.CHEAPEST_ONLY_SHARE, 9, "haiku_only"),
        (10, 3, 10.001, "haiku_only"),
        (10, 10 * usage.PAUSED_SHARE - 0.001, 99, "haiku_only"),
        (10, 10 * usage.PAUSED_SHARE, 9.9, "paused"),
        (0, 0, 0, "paused"),
        (None, 0, 0, "paused"),
    ],
)
def test_tiers_follow_the_spend_and_its_projection(cap, spent, projected, tier):
    assert usage.Budget("2027-04", cap, spent, projected).tier == tier


@pytest.mark.parametrize(("day", "projected"), [("11", 3.0), ("16", 2.0), ("03", 5.0)])
def test_the_projection_carries_the_pace_to_the_months_end(
    workspace, provider, clock, day, projected
):
    # By hand: $1 in 10 of 30 days is $3; on the 3rd, $1 a week for the 28 days left adds $4.
    configure(workspace, [PAID], cap=9)
    clock.set(f"2027-04-{day}")
    pay(provider, 1.0)
    assert llm.spending().month.projected_usd == pytest.approx(projected)


def test_haiku_only_swaps_in_the_cheapest_paid_model(workspace, provider):
    configure(workspace, [PAID], cap=1, extra=f'judge = ["{DEAR}"]\n{DEAR_PRICE}')
    assert llm.ask("Before", "judge", 10).link == DEAR
    pay(provider, usage.CHEAPEST_ONLY_SHARE)
    provider.answer = lambda request: "Fine."
    reply = llm.ask("After", "judge", 10)
    assert (reply.link, provider.requests[-1].model) == (PAID, "scripted")
    assert f"haiku_only, which pays only for {PAID}" in reply.failures[0].why
    assert llm.ask("After", "judge", 10, offline=True).link == PAID
    assert "haiku_only" in refusal("After", "judge", 10, link=DEAR)


def test_haiku_only_never_pays_for_a_task_whose_chain_is_free(workspace, provider):
    configure(workspace, [PAID], cap=1, extra=f'thrifty = ["{FREE}"]')
    pay(provider, usage.CHEAPEST_ONLY_SHARE)
    provider.queue(Scripted(status=500))
    with pytest.raises(llm.NoReply):
        llm.ask("Hello", "thrifty")
    assert len(provider.requests) == 2


def test_paused_stops_paid_calls_while_free_and_local_ones_go_on(workspace, provider):
    configure(workspace, [PAID], cap=1)
    pay(provider, usage.PAUSED_SHARE)
    assert "paused" in refusal("Tiny", max_tokens=1)
    for link in GOOGLE, FREE, LOCAL:
        configure(workspace, [PAID, link], cap=1)
        assert llm.ask("Hello").link == link


def test_a_free_link_waits_for_its_rate_limit_rather_than_pay(workspace, provider, clock):
    (workspace.research / "llm.toml").write_text(f'[chains]\ndefault = ["{FREE}", "{LOCAL}"]')
    for n in range(FREE_REQUESTS_PER_MINUTE["openrouter"]):
        llm.ask(f"Call {n}")
        clock.sleep(1)
    before = sum(clock.slept)
    assert llm.ask("One more").link == FREE
    assert clock.slept[-1] == guard.RATE_WINDOW.total_seconds() - before


def test_a_link_that_failed_all_minute_is_not_waited_for(workspace, provider, clock):
    text = f'[requests_per_minute]\nopenrouter = 2\n[chains]\ndefault = ["{FREE}", "{LOCAL}"]'
    (workspace.research / "llm.toml").write_text(text)
    provider.answer = lambda request: Scripted(status=429 if ":free" in request.model else 200)
    outcomes = [llm.ask(f"Call {n}").failures[0].outcome for n in range(3)]
    assert (outcomes, clock.slept) == (["rate_limited", "rate_limited", "refused"], [])


def test_a_refusal_costs_nothing_and_a_long_reason_is_cut(workspace, provider):
    configure(workspace, ["anthropic:unpriced", FREE], cap=1)
    provider.queue(Scripted("x" * 9999, status=500))
    with pytest.raises(llm.NoReply) as raised:
        llm.ask("Hello")
    refused, failed = raised.value.failures
    assert (refused.cost_usd, failed.cost_usd) == (0, 0)
    assert len(failed.why) == guard.MAX_WHY_CHARACTERS


def test_a_row_holds_the_servers_name_for_the_model_and_the_time_taken(workspace, provider, rows):
    configure(workspace, [PAID], cap=1)
    body = {**message({"input_tokens": 9, "output_tokens": 1}), "model": "scripted-20270101"}
    provider.queue(Scripted(body=body, delay=0.05))
    began = perf_counter()
    with suppress(llm.NoReply):
        llm.ask("Hello")
    (row,) = rows()
    assert row["model"] == "scripted-20270101"
    assert 0.05 <= row["latency_seconds"] <= perf_counter() - began


@pytest.mark.parametrize("month", range(1, 13))
def test_a_month_runs_from_its_first_instant_to_the_next_ones(month):
    start, end = usage.month_of(datetime(2028, month, 28, 23, tzinfo=UTC))
    assert start == datetime(2028, month, 1, tzinfo=UTC)
    assert end == datetime(2028 + month // 12, month % 12 + 1, 1, tzinfo=UTC)


def test_nothing_is_left_of_no_cap_or_an_overspent_one():
    left = [usage.Budget("2027-04", cap, 0.5, 1).left_usd for cap in (None, 0.25, 2)]
    assert left == [0, 0, 1.5]


def test_the_cheapest_paid_model_is_neither_a_free_one_nor_one_with_no_key(
    workspace, provider, monkeypatch
):
    keyless = "openrouter:openai/gpt-5-mini"
    configure(workspace, [PAID], cap=1, extra=f'other = ["{FREE}", "{keyless}", "{LOCAL}"]')
    monkeypatch.delenv("OPENROUTER_API_KEY")
    pay(provider, usage.CHEAPEST_ONLY_SHARE)
    assert pay(provider, 0.01, "More").link == PAID


def test_a_free_request_in_flight_holds_no_money(workspace, provider, rows):
    configure(workspace, [LOCAL])
    seen = []
    provider.answer = lambda request: seen.extend(rows()) or "Fine."
    llm.ask("Hello")
    assert [(row["cost_usd"], row["worst_usd"]) for row in seen] == [(0, 0)]


def test_one_failure_in_the_minute_does_not_give_up_on_a_link(workspace, provider, clock):
    text = f'[requests_per_minute]\nlocal = 2\n[chains]\ndefault = ["{LOCAL}"]'
    (workspace.research / "llm.toml").write_text(text)
    provider.queue(Scripted(status=500))
    for n in range(3):
        with suppress(llm.NoReply):
            llm.ask(f"Call {n}")
    assert (len(provider.requests), len(clock.slept)) == (3, 1)


def test_a_missing_extra_costs_nothing(workspace, provider, monkeypatch):
    configure(workspace, [PAID], cap=1)
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    with pytest.raises(llm.NoReply, match=r"(?s)\$0.0000 spent.*\.\[llm\]"):
        llm.ask("Hello")


def test_a_model_listed_with_only_an_input_rate_has_no_price(workspace, provider):
    configure(workspace, ["google:gemini-embedding-001"], cap=1)
    file = workspace.research / "llm.toml"
    file.write_text(file.read_text().replace("tier = true", "tier = false"))
    assert "price is unknown" in refusal("Hello")


@pytest.mark.parametrize("left", [None, "", "not a database, though long enough to look like one"])
def test_a_lost_usage_log_is_never_a_fresh_cap(workspace, provider, left):
    configure(workspace, [PAID], cap=1)
    pay(provider, 0.9)
    shutil.rmtree(workspace.home)
    if left is not None:
        workspace.home.mkdir()
        (workspace.home / usage.FILE).write_text(left)
    for use in (lambda: llm.ask("Hello"), lambda: llm.estimate(["Hello"]), llm.spending):
        with pytest.raises(StoreLost, match=r"tarebook restore.*tarebook start-again"):
            use()
    assert len(provider.requests) == 1
    start_again(workspace, workspace.home / usage.FILE)
    assert llm.ask("Hello", max_tokens=10).link == PAID


def test_no_log_is_begun_until_a_request_can_be_sent(workspace, provider):
    configure(workspace, [PAID])
    refusal("Hello")
    assert (llm.estimate(["Hello"]).calls, llm.spending().ever) == (1, False)
    assert (workspace.home.exists(), begun_stores(workspace)) == (False, [])


def test_a_store_from_the_first_release_keeps_its_spend_and_replies(workspace, repository, clock):
    configure(workspace, [PAID], cap=1)
    workspace.home.mkdir()
    with closing(sqlite3.connect(workspace.home / usage.FILE)) as db:
        db.executescript((repository / "tests/fixtures/llm_v1.sql").read_text())
    assert llm.ask("Hello", offline=True) == "A scripted reply."
    assert llm.spending().month.spent_usd == pytest.approx(70e-6)


def test_a_request_that_spans_a_price_rise_is_booked_at_the_higher_price(
    workspace, provider, clock
):
    chain = '[chains]\ndefault = ["google:gemini-3.8-flash"]'
    (workspace.research / "llm.toml").write_text(f"monthly_cap_usd = 9\n{chain}")
    clock.set("2026-12-31 23:59")
    provider.queue("OK")
    before = llm.ask("A").cost_usd
    provider.answer = lambda _: clock.sleep(120) or "OK"
    across, after = llm.ask("B"), llm.ask("C")
    assert across.tokens == after.tokens
    assert across.cost_usd == after.cost_usd == pytest.approx(2 * before)


def test_a_request_in_flight_at_a_months_end_holds_the_next_months_money_too(
    workspace, provider, clock
):
    configure(workspace, [PAID], cap=9)
    clock.set("2026-12-31 23:59")
    january, held = datetime(2027, 1, 1, tzinfo=UTC), []

    def spent_in_january():
        with usage.open_usage(workspace) as db:
            return usage.budget(db, 9, january).spent_usd

    provider.answer = lambda _: held.append(spent_in_january()) or "OK"
    assert llm.ask("A").cost_usd < held[0]
    assert spent_in_january() == 0
