"""Retries, daily quotas and thinking, with each provider's own way of saying them."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tarebook import llm
from tarebook.llm import usage
from tarebook.llm.config import FREE_REQUESTS_PER_DAY
from tarebook.llm.guard import RETRY_SECONDS
from tests.stand_ins.llm import FREE, GOOGLE, LOCAL, PAID, FreeTier, Scripted, configure

pytestmark = pytest.mark.usefixtures("clock")


def from_google(quota):
    details = [{"violations": [{"quotaId": f"GenerateRequests{quota}PerProjectPerModel-FreeTier"}]}]
    return {"error": {"code": 429, "details": [*details, {"retryDelay": "26s"}]}}


def failures(*arguments, **options):
    with pytest.raises(llm.NoReply) as raised:
        llm.ask(*arguments, **options)
    return raised.value.failures


@pytest.mark.parametrize(
    ("link", "busy", "seconds"),
    [
        *((PAID, Scripted(status=x, headers={"retry-after": "7"}), 7) for x in (429, 503, 529)),
        (FREE, Scripted(status=503, headers={"Retry-After": "Fri, 30 Apr 2027 12:00:09 GMT"}), 9),
        (FREE, Scripted(status=429, headers={"X-RateLimit-Reset": "1809086430000"}), 30),
        (FREE, Scripted(body={"error": {"code": 429, "metadata": {"retry-after": 1.5}}}), 1.5),
        (GOOGLE, Scripted(status=429, body=from_google("PerMinute")), 26),
    ],
)
def test_a_busy_link_is_asked_again_when_it_says_and_its_refusal_costs_nothing(
    workspace, provider, clock, rows, link, busy, seconds
):
    configure(workspace, [link, LOCAL], cap=1)
    provider.queue(busy)
    reply = llm.ask("Well?")
    assert (reply.link, clock.slept, len(reply.failures)) == (link, [seconds], 1)
    assert [(row["cost_usd"], row["settled"]) for row in rows()] == [(0, 1), (reply.cost_usd, 1)]


def test_with_no_time_named_only_the_last_link_that_can_be_asked_is_waited_for(
    workspace, provider, clock
):
    configure(workspace, [GOOGLE, FREE, PAID])
    provider.answer = lambda request: Scripted(status=503)
    tried = [one.link for one in failures("Well?")]
    assert tried == [GOOGLE, *[FREE] * (1 + len(RETRY_SECONDS)), PAID]
    assert clock.slept == list(RETRY_SECONDS)


def test_a_retry_needs_room_under_the_cap_like_any_request(workspace, provider):
    def spent_meanwhile(request):
        with usage.open_usage(workspace) as db:
            db.execute(
                "INSERT INTO usage (started, ended, task, link, outcome, cost_usd, worst_usd, "
                "hash) SELECT started, ended, task, link, 'ok', 0.8, 0.8, '' FROM usage"
            )
        return Scripted(status=529)

    configure(workspace, [PAID], cap=1)
    provider.answer = spent_meanwhile
    assert [one.outcome for one in failures("Well?", max_tokens=60_000)] == ["error", "refused"]


@pytest.mark.parametrize(
    ("link", "answer", "opens"),
    [
        (GOOGLE, Scripted(status=429, body=from_google("PerDay")), (5, 1, 7)),  # midnight, Pacific
        (FREE, Scripted("Rate limit exceeded: free-models-per-day", status=429), (5, 1, 0)),
        (PAID, Scripted(status=429, headers={"retry-after": "999999999"}), (5, 1, 12)),
    ],
)
def test_a_link_that_is_out_of_quota_is_left_alone_until_it_opens(
    workspace, provider, clock, link, answer, opens
):
    configure(workspace, [link, LOCAL], cap=1)
    provider.queue(answer)
    assert [llm.ask(prompt).link for prompt in ("One", "Two")] == [LOCAL, LOCAL]
    assert failures("Three", link=link)[0].retry_at == datetime(2027, *opens, tzinfo=UTC)
    assert (len(provider.requests), clock.slept) == (3, [])
    clock.time = datetime(2027, *opens, tzinfo=UTC)
    assert llm.ask("Three").link == link


def test_openrouters_free_models_share_one_known_quota_and_its_paid_ones_do_not(
    workspace, provider, clock
):
    paid, other = "openrouter:openai/gpt-5-mini", "openrouter:other:free"
    (workspace.research / "llm.toml").write_text("monthly_cap_usd = 1")
    provider.answer = tier = FreeTier(clock, lambda request: "Fine.")
    quota = FREE_REQUESTS_PER_DAY["openrouter"]
    for number in range(quota + 2):
        with suppress(llm.NoReply):
            llm.ask(f"Call {number}", link=[FREE, other][number % 2])
    assert (len(tier.answered), tier.over_limit) == (quota, [])
    assert "[requests_per_day]" in failures("More", link=other)[0].why
    provider.answer = lambda request: "Fine."
    assert llm.ask("More", link=paid).link == paid
    (workspace.research / "llm.toml").write_text("[requests_per_day]\nopenrouter = 1000")
    assert llm.ask("More", link=other).link == other


def test_an_estimate_counts_the_days_from_what_is_left_of_today(workspace, provider):
    def days(calls):
        return llm.estimate(map(str, range(calls))).days

    configure(workspace, [FREE], extra="[requests_per_day]\nopenrouter = 3")
    assert [days(calls) for calls in (0, 3, 4, 6, 7)] == [1, 1, 2, 2, 3]
    llm.ask("One")
    assert [days(calls) for calls in (2, 3)] == [1, 2]
    provider.queue(Scripted("free-models-per-day", status=429))
    failures("Two")
    assert days(1) == 2


def thinking_setting(request):
    body = request.body
    config = body.get("generationConfig", {}).get("thinkingConfig") or body.get("output_config")
    (value,) = (config or body.get("reasoning") or {"": body.get("reasoning_effort")}).values()
    return value


@pytest.mark.parametrize(
    ("link", "own", "sent"),
    [
        ("anthropic:claude-haiku-5-5", "", "low"),
        ("anthropic:claude-haiku-5-5", "default", None),
        ("anthropic:claude-haiku-4-5", "", None),
        ("google:gemini-3.5-flash-lite", "", "MINIMAL"),
        ("google:gemini-3.8-flash", "", "LOW"),
        ("google:gemini-2.5-flash", "", 250),
        ("google:gemini-2.5-flash-lite", "", None),
        ("openrouter:openai/gpt-5-mini", "", "low"),
        ("openrouter:google/gemma-4-31b-it:free", "", None),
        (LOCAL, "medium", "medium"),
    ],
)
def test_effort_is_lowered_only_for_models_that_think_unasked(workspace, provider, link, own, sent):
    configure(workspace, [link], cap=1, extra=f'[effort]\n"{link}" = "{own}"' if own else "")
    llm.ask("Well?", max_tokens=1000)
    assert thinking_setting(provider.requests[0]) == sent


def test_a_recorded_reply_answers_only_for_its_own_effort(workspace, provider):
    def ask(effort=""):
        configure(workspace, [link], cap=1, extra=effort and f'[effort]\n"{link}" = "{effort}"')
        return llm.estimate(["Well?"]).recorded, llm.ask("Well?")

    link = "anthropic:claude-haiku-5-5"
    provider.answer = lambda request: f"At {thinking_setting(request)}."
    assert [ask(effort) for effort in ("", "high", "default", "low", "high")] == [
        (0, "At low."),
        (0, "At high."),
        (0, "At None."),
        (1, "At low."),
        (1, "At high."),
    ]


def test_a_reply_that_thinking_cut_off_says_so(workspace, provider):
    used = {"promptTokenCount": 9, "thoughtsTokenCount": 1000}
    configure(workspace, [GOOGLE])
    provider.queue(
        Scripted(body={"candidates": [{"finishReason": "MAX_TOKENS"}], "usageMetadata": used})
    )
    assert "thinking took 1,000" in failures("Well?", max_tokens=1000)[0].why
