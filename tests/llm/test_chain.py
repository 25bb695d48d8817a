import json
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

from tarebook import llm
from tarebook.errors import TarebookError
from tarebook.llm import usage
from tarebook.llm.config import URL_VARIABLES
from tarebook.llm.messages import MAX_PROMPT_CHARACTERS, MAX_REPLY_TOKENS
from tests.stand_ins.llm import FREE, GOOGLE, KEY, LOCAL, PAID, Scripted, configure

EVERY_LINK = [GOOGLE, FREE, LOCAL, PAID]


class Call(BaseModel):
    action: Literal["BUY", "HOLD"]


def failures(*arguments, **options):
    with pytest.raises(llm.NoReply) as raised:
        llm.ask(*arguments, **options)
    return raised.value.failures


@pytest.mark.parametrize("link", EVERY_LINK)
def test_a_reply_is_text_that_knows_its_model_tokens_and_cost(workspace, provider, rows, link):
    configure(workspace, [link], cap=1)
    provider.queue(Scripted("Paris.", tokens=(20, 10)))
    reply = llm.ask("The capital of France?", task="quiz", max_tokens=50)
    # By hand: 20 tokens at $1 and 10 at $5 a million.
    cost = 70e-6 if link == PAID else 0
    assert (reply, json.dumps(reply), type(reply.text)) == ("Paris.", '"Paris."', str)
    assert (reply.link, reply.model, reply.recorded) == (link, link.partition(":")[2], False)
    assert (reply.cost_usd, reply.tokens.input, reply.tokens.output) == (cost, 20, 10)
    assert pickle.loads(pickle.dumps(reply)).link == link
    (request,), (row,) = provider.requests, rows()
    assert (request.prompt, request.max_tokens) == ("The capital of France?", 50)
    assert (row["task"], row["link"], row["outcome"], row["cost_usd"]) == ("quiz", link, "ok", cost)
    assert (row["input_tokens"], row["output_tokens"], row["settled"]) == (20, 10, 1)
    assert row["latency_seconds"] > 0


@pytest.mark.parametrize(
    ("scripted", "outcome"),
    [
        (Scripted(status=500), "error"),
        (Scripted(status=404), "error"),
        (Scripted(status=429), "rate_limited"),
        (Scripted(" \n"), "empty"),
        (Scripted("The answer i", ending="cut_off"), "cut_off"),
        (Scripted(ending="blocked"), "blocked"),
        (Scripted(body={"error": {"code": 502, "message": "Upstream failed"}}), "error"),
        (Scripted(body=b"<html>Sign in to the hotel's network</html>"), "error"),
        (Scripted(body={}), "error"),
        (Scripted(hang_up=True), "error"),
    ],
)
def test_each_fault_falls_through_with_one_request_and_one_row_a_link(
    workspace, provider, rows, scripted, outcome
):
    configure(workspace, [*EVERY_LINK, "local:last"], cap=1)
    provider.queue(*[scripted] * 4, "Fine.")
    reply = llm.ask("Well?")
    assert (reply, reply.link) == ("Fine.", "local:last")
    assert [(one.link, one.outcome) for one in reply.failures] == [(x, outcome) for x in EVERY_LINK]
    assert len(provider.requests) == len(rows()) == 5
    assert reply.cost_usd == sum(row["cost_usd"] for row in rows())


@pytest.mark.parametrize(
    ("link", "body"),
    [
        (GOOGLE, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}),
        (FREE, {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}),
    ],
)
def test_a_refused_prompt_is_blocked(workspace, provider, link, body):
    configure(workspace, [link])
    provider.queue(Scripted(body=body))
    assert [one.outcome for one in failures("Well?")] == ["blocked"]


@pytest.mark.parametrize("slow", [Scripted(delay=2), Scripted(trickle=2)])
@pytest.mark.parametrize("link", [GOOGLE, FREE, PAID])
def test_a_silent_or_trickling_server_times_out(workspace, provider, link, slow):
    configure(workspace, [link], cap=1, top="timeout_seconds = 0.2")
    provider.queue(slow)
    assert [one.outcome for one in failures("Well?")] == ["timeout"]


@pytest.mark.parametrize("link", [GOOGLE, FREE, PAID])
def test_a_server_that_takes_no_connection_costs_nothing(workspace, provider, monkeypatch, link):
    configure(workspace, [link], cap=1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv(URL_VARIABLES[link.partition(":")[0]], address)
        assert [(one.outcome, one.cost_usd) for one in failures("Well?")] == [("unreachable", 0)]


def test_when_all_fail_the_error_says_why_each_did(workspace, provider, monkeypatch):
    configure(workspace, EVERY_LINK)
    monkeypatch.delenv("GEMINI_API_KEY")
    provider.queue(Scripted("Slow down", status=429))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        with pytest.raises(llm.NoReply) as raised:
            llm.ask("Well?")
    _, *lines = str(pickle.loads(pickle.dumps(raised.value))).splitlines()
    reasons = ["GEMINI_API_KEY", "Slow down", "cannot connect", "no monthly_cap_usd"]
    for line, link, reason in zip(lines, EVERY_LINK, reasons, strict=True):
        assert link in line
        assert reason in line


def test_unusable_replies_are_failures_with_their_raw_text_kept(workspace, provider, rows):
    configure(workspace, EVERY_LINK, cap=1)
    texts = ["", '{"action": "HO', '{"action": "MAYBE"}', 'Here:\n```json\n{"action": "HOLD"}\n```']
    provider.queue(*texts)
    reply = llm.ask("Buy?", schema=Call)
    assert reply.parsed == Call(action="HOLD")
    assert [one.text for one in reply.failures] == texts[:3]
    assert reply.failures[2].why == "action Input should be 'BUY' or 'HOLD'"
    assert [row["outcome"] for row in rows()] == ["empty", "invalid", "invalid", "ok"]
    assert [row["reply"] for row in rows()] == texts
    google, _, local, anthropic = provider.requests
    schema = Call.model_json_schema()
    assert google.body["generationConfig"]["responseJsonSchema"] == schema
    assert local.body["response_format"]["json_schema"]["schema"] == schema
    assert json.dumps(schema) in anthropic.prompt


def test_a_callers_check_makes_a_reply_unusable(workspace, provider):
    def no_buying(call):
        if call.action == "BUY":
            raise ValueError("it says to buy")

    configure(workspace, [FREE, LOCAL])
    provider.queue('{"action": "BUY"}', '{"action": "HOLD"}', "no", "yes")
    assert llm.ask("Buy?", schema=Call, check=no_buying).failures[0].why == "it says to buy"
    assert llm.ask("Sure?", check=lambda text: text == "yes").link == LOCAL


@pytest.mark.parametrize(
    ("result", "link"),
    [(np.False_, LOCAL), (np.array([True, False]), LOCAL), (np.True_, FREE), (np.float64(0), FREE)],
)
def test_numpys_false_fails_a_check_and_its_zero_does_not(workspace, provider, result, link):
    configure(workspace, [FREE, LOCAL])
    provider.queue("first", "second")
    assert llm.ask("Well?", check=lambda text: result if text == "first" else None).link == link


def test_one_prompt_is_priced_as_one_call(workspace, provider):
    configure(workspace, [PAID], cap=1)
    assert llm.estimate("One prompt") == llm.estimate(["One prompt"])


@pytest.mark.parametrize("schema", [{"type": "object"}, {}, dict])
def test_a_schema_that_is_not_pydantics_is_refused(workspace, schema):
    with pytest.raises(TarebookError, match="pydantic"):
        llm.ask("Well?", schema=schema)


def test_a_fault_in_the_check_is_raised_once_the_bill_is_settled(workspace, provider, rows):
    configure(workspace, [PAID, LOCAL], cap=1)
    with pytest.raises(ZeroDivisionError):
        llm.ask("Well?", check=lambda text: 1 / 0)
    assert [(row["outcome"], row["cost_usd"]) for row in rows()] == [("invalid", provider.bill_usd)]


def test_a_rerun_is_free_and_identical_even_offline_with_no_key(workspace, provider, monkeypatch):
    configure(workspace, [FREE, PAID], cap=1)
    provider.queue(Scripted(status=429), "First.", "Second.")
    first = llm.ask("Well?")
    assert llm.ask("Well?", link=FREE) == "Second."
    configure(workspace, [FREE, PAID])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for again in llm.ask("Well?"), llm.ask("Well?", offline=True):
        assert (again, again.link, again.tokens) == ("First.", PAID, first.tokens)
        assert (again.recorded, again.cost_usd, again.first_cost_usd) == (True, 0, first.cost_usd)
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "Well? "},
        {"max_tokens": 9},
        {"schema": Call},
        {"link": FREE},
        {"task": "other"},
        {"check": lambda text: False},
    ],
)
def test_a_record_answers_only_the_same_question_to_the_same_model(workspace, provider, change):
    configure(workspace, [LOCAL], extra=f'other = ["{GOOGLE}"]')
    llm.ask("Well?")
    (failure,) = failures(**{"prompt": "Well?", "offline": True, **change})
    assert (failure.outcome, len(provider.requests)) == ("not_recorded", 1)


def test_threads_that_race_all_get_the_reply_that_a_rerun_gets(workspace, provider):
    configure(workspace, [LOCAL])
    provider.answer = lambda request: Scripted(f"Reply {len(provider.requests)}", delay=0.1)
    with ThreadPoolExecutor(8) as pool:
        replies = set(pool.map(llm.ask, ["Well?"] * 8))
    assert replies == {llm.ask("Well?", offline=True)}


def test_a_pinned_call_does_not_fall_through(workspace, provider):
    configure(workspace, [GOOGLE, FREE, LOCAL])
    provider.queue(Scripted(status=500))
    assert [one.link for one in failures("Well?", link=FREE)] == [FREE]


def test_a_key_that_a_server_quotes_back_is_kept_nowhere(workspace, provider):
    configure(workspace, [GOOGLE, FREE, PAID], cap=1)
    provider.queue(*[Scripted(f"Bad key {KEY}", status=401)] * 2, f"You sent {KEY}")
    reply = llm.ask(f"Is {KEY} my key?")
    assert "Bad key [" in reply.failures[0].why
    assert KEY not in repr([reply, reply.failures, llm.links()])
    assert KEY.encode() not in (workspace.home / usage.FILE).read_bytes()


def test_broken_unicode_is_sent_and_stored(workspace, provider):
    configure(workspace, [PAID], cap=1)
    provider.queue("caf\u00e9 \ud83d")
    assert llm.ask("\ud83d?") == llm.ask("\ud83d?", offline=True) == "caf\u00e9 ?"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": " "}, "not blank"),
        ({"prompt": None}, "must be text"),
        ({"prompt": "x" * (MAX_PROMPT_CHARACTERS + 1)}, "at most"),
        *(({"max_tokens": n}, "max_tokens") for n in (0, -5, None, 1.5, MAX_REPLY_TOKENS + 1)),
        ({"link": "claude"}, "PROVIDER:MODEL"),
    ],
)
def test_a_bad_argument_is_refused_before_any_request(workspace, provider, arguments, message):
    configure(workspace, [PAID], cap=1)
    with pytest.raises(TarebookError, match=message):
        llm.ask(**{"prompt": "Well?", **arguments})
    assert not provider.requests


def test_with_no_chain_the_error_says_what_to_write(workspace):
    assert llm.links() == []
    with pytest.raises(TarebookError, match=r"llm.toml has no chain.*\[chains\]"):
        llm.ask("Well?")


def test_links_tell_whether_they_are_free_and_can_be_asked(workspace, provider):
    configure(workspace, [FREE, PAID], extra=f'[cutoffs]\n"{PAID}" = 2026-01-31')
    known = [(link.free, bool(link.missing)) for link in llm.links("any")]
    assert known == [(True, False), (False, True)]


def test_an_estimate_prices_only_what_is_not_on_record(workspace, provider):
    configure(workspace, ["anthropic:unpriced", PAID, FREE], cap=1)
    provider.queue(Scripted(tokens=(30, 14)))
    llm.ask("Known", max_tokens=1000)
    quote = llm.estimate(["Known", "a" * 3000, "b" * 3000], max_tokens=1000)
    assert (quote.calls, quote.recorded, quote.link, len(provider.requests)) == (3, 1, PAID, 1)
    # By hand, a call: 1,000 tokens in and 500 out; at worst 3,032 written to the cache, 1,000 out.
    assert quote.likely_usd == pytest.approx(2 * 0.0035)
    assert quote.worst_usd == pytest.approx(2 * (3032 * 1.25e-6 + 0.005))
    assert quote.left_usd == pytest.approx(0.9999)
    configure(workspace, [PAID])
    assert llm.estimate(["a"]) == llm.Estimate(1, 0, None, 0, 0, 0, 1)
