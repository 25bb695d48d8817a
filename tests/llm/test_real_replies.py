"""Replies that the live services once gave, served from loopback to the real SDKs."""

import json
from contextlib import suppress

import pytest
from pydantic import BaseModel

from tarebook import llm
from tests.stand_ins.llm import FREE, GOOGLE, Scripted, configure

pytestmark = pytest.mark.shared_data
HAIKU, MINI = "anthropic:claude-haiku-4-5", "openrouter:openai/gpt-5-mini"
# Link, outcome, tokens (in, out, thinking, cache read, cache write) and millionths of a dollar.
# Haiku 4.5 lists $1 in, $5 out, $0.10 to read the cache and $1.25 to write it.
EXPECTED = {
    "anthropic_text.200": (HAIKU, "ok", (20, 10, 0, 0, 0), 20 + 50),
    "anthropic_json.200": (HAIKU, "ok", (265, 31, 0, 0, 0), 265 + 155),
    "anthropic_cache.200": (HAIKU, "ok", (1532, 33, 0, 1111, 418), 3 + 165 + 111.1 + 522.5),
    "anthropic_error.400": (HAIKU, "error", (None,) * 5, 0),
    "gemini_json.200": (GOOGLE, "ok", (8, 20, 0, 0, 0), 0),
    "gemini_max_tokens_empty.200": (GOOGLE, "cut_off", (15, 2, 2, 0, 0), 0),
    "gemini_safety_block.200": (GOOGLE, "blocked", (14, 0, 0, 0, 0), 0),
    "openrouter_usage.200": (MINI, "ok", (17, 2177, 960, 0, 0), 4358.25),
    "openrouter_reasoning.200": (FREE, "ok", (24, 2801, 0, 0, 0), 0),
    "openrouter_error.429": (FREE, "rate_limited", (None,) * 5, 0),
}


@pytest.fixture
def replies(shared_data):
    return {path.stem: path.read_bytes() for path in (shared_data / "responses/llm").glob("*.json")}


def test_no_reply_is_left_out(replies):
    assert set(replies) == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_reply_is_read_and_billed(workspace, provider, rows, replies, name):
    link, outcome, tokens, cost = EXPECTED[name]
    configure(workspace, [link], cap=1)
    provider.queue(Scripted(body=replies[name], status=int(name[-3:])))
    with suppress(llm.NoReply):
        llm.ask("Hello", max_tokens=4000)
    row, *_ = rows()
    assert (row["outcome"], row["cost_usd"]) == (outcome, pytest.approx(cost / 1e6))
    assert tuple(count for key, count in row.items() if key.endswith("_tokens")) == tokens
    if name.startswith("openrouter") and outcome == "ok":
        assert row["reply"] == json.loads(replies[name])["choices"][0]["message"]["content"]


def test_a_rate_limit_inside_http_200_falls_through(workspace, provider, replies):
    class Place(BaseModel):
        city: str

    configure(workspace, [FREE, GOOGLE])
    provider.queue(
        *(Scripted(body=replies[n]) for n in ("openrouter_error.429", "gemini_json.200"))
    )
    reply = llm.ask("Where?", schema=Place)
    assert (reply.parsed.city, reply.failures[0].outcome) == ("Mexico City", "rate_limited")
    assert "rate-limited upstream" in reply.failures[0].why
