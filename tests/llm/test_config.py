import re
import tomllib
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import get_args

import anthropic.types
import pytest
from genai_prices import Usage, calc_price
from google.genai._gaos.types.interactions.model import Model as GoogleModel
from hypothesis import given
from hypothesis import strategies as st

from tarebook import llm
from tarebook.errors import TarebookError
from tarebook.llm.config import OPENROUTER_URL, Config, Link, load_config
from tarebook.llm.messages import NotSent, Tokens
from tarebook.llm.prices import cost_usd
from tarebook.workspace.files import validated
from tarebook.workspace.folders import Workspace
from tests.stand_ins.llm import LOCAL, PAID, Scripted, configure

SDK_LISTS = {"anthropic": anthropic.types.Model, "google": GoogleModel}
NOW = datetime(2027, 1, 15, tzinfo=UTC)


@pytest.fixture
def shipped(repository):
    return (repository / "research/llm.toml").read_text()


def test_each_shipped_model_id_is_listed_exactly_and_written_once(repository, shipped):
    links = load_config(Workspace(repository)).every_link()
    assert [link.provider for link in links] == ["google", "openrouter", "anthropic"]
    code = "".join(path.read_text() for path in (repository / "lib").rglob("*.py"))
    for link in links:
        listed = calc_price(Usage(input_tokens=1), link.model, provider_id=link.provider).model
        assert (listed.id, bool(listed.deprecated)) == (link.model, False)
        if link.provider in SDK_LISTS:
            assert link.model in get_args(get_args(SDK_LISTS[link.provider])[0])
        assert (shipped + code).count(link.model) == 1


def test_the_shipped_file_pays_nothing_until_a_cap_is_set(workspace, provider, shipped):
    file = workspace.research / "llm.toml"
    file.write_text(shipped)
    provider.answer = lambda request: Scripted(status=200 if request.api == "anthropic" else 404)
    with pytest.raises(llm.NoReply):
        llm.ask("Hello")
    assert [request.model.endswith(":free") for request in provider.requests] == [True]
    file.write_text(re.sub(r"(?m)^# (monthly_cap_usd)", r"\1", shipped))
    assert 0 < llm.ask("Hello").cost_usd < 0.001
    assert [request.api for request in provider.requests[1:]] == ["google", "openai", "anthropic"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("monthly_cap = 5", "monthly_cap: unknown key"),
        *((f"monthly_cap_usd = {x}", "monthly_cap_usd") for x in ("-1", "nan", "inf", "true")),
        ('[chains]\ndefault = ["gpt-5"]', "PROVIDER:MODEL"),
        ('[chains]\ndefault = ["anthropic:"]', "PROVIDER:MODEL"),
        ("[chains]\ndefault = []", "chains.default"),
        ("[chains]\nmonthly_cap_usd = 5.0", "chains.monthly_cap_usd"),
        ('[prices."anthropic:x"]\ninput = 0\noutput = 0', "priced at zero"),
        ('[prices."anthropic:x"]\ninput = -1\noutput = 5', "input"),
        ('[prices."anthropic:x"]\ninput = 1', "output"),
        ('google_free_tier = "no"', "google_free_tier"),
        ("[requests_per_minute]\ngemini = 5", "google"),
    ],
)
def test_a_mistake_in_the_file_is_named(workspace, text, message):
    (workspace.research / "llm.toml").write_text(text)
    with pytest.raises(TarebookError, match=f"(?s)llm.toml is not valid.*{message}"):
        llm.ask("Hello")


@given(st.text(max_size=12), st.sampled_from(["", "local:", "google:", "openrouter:"]))
def test_any_link_name_is_read_whole_or_refused(model, prefix):
    try:
        config = validated({"chains": {"default": [prefix + model]}}, Config, "llm.toml")
    except TarebookError as error:
        assert "is not a link" in str(error)
    else:
        (link,) = config.chain("any")
        assert f"{link.provider}:{link.model}" == prefix + model


def test_the_users_price_beats_the_list_and_covers_the_cache():
    def cost(rates):
        text = f'[prices."anthropic:claude-haiku-4-5"]\ninput = 2\noutput = 10\n{rates}'
        link = Link("anthropic:claude-haiku-4-5", Config(**tomllib.loads(text)))
        return 1e6 * cost_usd(
            link, Tokens(input=111, output=1, cache_read=100, cache_write=10), NOW
        )

    assert cost("") == pytest.approx(2 + 10 + 100 * 2 + 10 * 2.5)
    assert cost("cache_read = 0.2\ncache_write = 4") == pytest.approx(2 + 10 + 20 + 40)


@pytest.mark.parametrize(
    ("host", "free"),
    [
        *((host, True) for host in ("localhost:8080", "[::1]:1", "192.168.1.5", "gpu.local")),
        ("models.example.com", False),
        ("localhost.example.com", False),
    ],
)
def test_a_local_link_is_free_only_on_a_private_network(monkeypatch, host, free):
    # Only the configuration is read: nothing is sent.
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}/v1")
    link = Link(LOCAL, Config())
    assert link.free is free
    if not free:
        with pytest.raises(NotSent, match="not on a private network"):
            cost_usd(link, Tokens(input=1), NOW)


def test_a_local_link_with_a_price_is_paid(workspace, provider):
    configure(workspace, [LOCAL], cap=1, extra=f'[prices."{LOCAL}"]\ninput = 1\noutput = 2')
    provider.queue(Scripted(tokens=(100, 10)))
    assert llm.ask("Hello").cost_usd == pytest.approx(120e-6)


@pytest.mark.parametrize(
    ("model", "free"),
    [
        *((x, False) for x in ("gpt-5-mini", "openai/o3", "us.anthropic.claude-x", "Gemini-9")),
        *((x, True) for x in ("gpt-oss:20b", "gpt4all", "gemma-4", "olmo2", "qwen-claude-tuned")),
    ],
)
def test_a_hosted_model_on_this_machine_is_behind_a_proxy_and_is_not_free(
    workspace, provider, model, free
):
    configure(workspace, [f"local:{model}"], cap=1)
    with nullcontext() if free else pytest.raises(llm.NoReply, match=r"add \[prices"):
        llm.ask("Hello")
    assert len(provider.requests) == free


@pytest.mark.parametrize(
    ("model", "used", "headers", "spent"),
    [
        ("gpt-5-mini-2025-08-07", {}, {}, 0),
        ("scripted", {"cost": 0.02}, {}, 0.02),
        ("scripted", {}, {"x-litellm-response-cost": "0.02"}, 0.02),
    ],
)
def test_a_proxy_that_hides_a_paid_model_is_asked_once_until_it_has_a_price(
    workspace, provider, model, used, headers, spent
):
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    used = {"prompt_tokens": 100, "completion_tokens": 10, **used}
    body = {"model": model, "choices": [choice], "usage": used}
    provider.answer = lambda request: Scripted(body=body, headers=headers)
    configure(workspace, [LOCAL])
    assert llm.ask("One").cost_usd == llm.spending().month.spent_usd == spent
    with pytest.raises(llm.NoReply, match=r"a paid service.*Add \[prices"):
        llm.ask("Two")
    assert len(provider.requests) == 1
    configure(workspace, [LOCAL], cap=1, extra=f'[prices."{LOCAL}"]\ninput = 1\noutput = 2')
    assert llm.ask("Two").cost_usd == pytest.approx(120e-6)


@pytest.mark.parametrize("cost", ["0.0", "None"])
def test_a_proxy_to_a_model_at_home_stays_free(workspace, provider, cost):
    provider.answer = lambda request: Scripted(headers={"x-litellm-response-cost": cost})
    configure(workspace, [LOCAL])
    assert [llm.ask(prompt).cost_usd for prompt in ("One", "Two")] == [0, 0]


def test_a_key_goes_only_to_its_own_server(monkeypatch):
    assert "OPENAI_BASE_URL" in Link(LOCAL, Config()).missing
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1")
    link = Link("openrouter:a:free", Config(chains={"other": [LOCAL]}))
    assert (link.url, link.key) == (OPENROUTER_URL, "")
    # Only the configuration is read: nothing is sent.
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost.example.com/v1")
    link = Link("openrouter:a:free", Config())
    assert (link.url, link.key) == (OPENROUTER_URL, "")
    monkeypatch.setenv("OPENAI_BASE_URL", OPENROUTER_URL)
    assert Link("openrouter:a:free", Config()).key == "for-another-server"


@pytest.mark.parametrize(
    ("key", "usable"), [(" key\r\n", True), ("two\nlines", False), ("", False)]
)
def test_a_pasted_key_is_trimmed_or_refused(monkeypatch, key, usable):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    assert (Link(PAID, Config(monthly_cap_usd=1)).missing == "") is usable


@pytest.mark.parametrize("url", ["http://[::1/v1", "http://127.0.0.1:port/v1"])
def test_a_malformed_url_fails_its_link_alone(workspace, provider, monkeypatch, url):
    configure(workspace, [LOCAL, PAID], cap=1)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert [one.outcome for one in llm.ask("Hello").failures] == ["refused"]


@pytest.mark.parametrize("key", ["OPENAI_API_KEY", "OPENROUTER_API_KEY"])
def test_openrouter_follows_its_sdks_usual_address_on_this_machine(
    workspace, provider, monkeypatch, key
):
    monkeypatch.delenv("OPENROUTER_BASE_URL")
    monkeypatch.delenv("OPENROUTER_API_KEY")
    monkeypatch.setenv(key, "a-key")
    configure(workspace, ["openrouter:a:free"])
    # Checked first, so that a fault here sends nothing to another host.
    assert llm.links()[0].url == provider.environment["OPENAI_BASE_URL"]
    assert llm.ask("Hello").link == "openrouter:a:free"
    assert [request.model for request in provider.requests] == ["a:free"]
