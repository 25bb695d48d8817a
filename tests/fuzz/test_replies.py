import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tarebook.agents.roles import Judgement
from tarebook.llm.comments import MAX_CHARACTERS, check_figures
from tarebook.llm.messages import Request
from tests.agents.worlds import reply
from tests.fuzz.capped import attempt, capped, damaged, fuzzed

REQUEST = Request("Buy?", "agents", 100, Judgement)
PIECES = [*'[]{}:",-.019`\n', "```", "null", "true", "NaN", "1e999", "sell", '"score":', "\\ud800"]


def read(text):
    """A refusal's wording is the guard's, which cuts it short."""
    with suppress(ValueError), capped():
        return REQUEST.read(text)
    return None


@fuzzed
@given(st.sampled_from(["{}", "```json\n{}\n```", "Here:\n```\n{}\n```\nDone."]), st.data())
def test_a_damaged_reply_gives_the_score_that_it_holds_or_none(wrapping, data):
    body = damaged(reply("buy", 0.5), st.sampled_from(PIECES), data.draw)
    if found := read(wrapping.format(body)):
        written, _ = json.JSONDecoder().raw_decode(body, body.index("{"))
        assert (found.action, found.score) == (written["action"].lower(), written["score"])
        assert type(written["score"]) in (int, float) and -1 <= found.score <= 1


SHAPES = {
    "nested": "[" * 4_000_000,
    "fences": "```" * 1_000_000 + "x`",
    "fences and words": "``` word " * 400_000 + "`",
    "prose": "word " * 800_000,
    "a long number": '{"score": ' + "9" * 4_000_000 + "}",
    "a long claim": json.dumps({"claims": [{"text": "x" * 4_000_000}]}),
    "many claims": json.dumps({"claims": [{}] * 1_000_000}),
    "many citations": json.dumps({"claims": [{"text": "x", "evidence": [1] * 1_000_000}]}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_reply_of_an_extreme_shape_is_refused_within_the_caps(name):
    assert read(SHAPES[name]) is None


@fuzzed
@given(st.decimals(-999, 999, places=2), st.text("ab ,.-$%\n", max_size=MAX_CHARACTERS - 20))
def test_a_commentary_passes_only_with_the_figure_that_it_was_given(figure, words):
    def passes():
        check_figures(f"{words} rose {figure}% here", "It returned -1.25%.")
        return True

    assert bool(attempt(passes, error=ValueError)) == (figure == -1.25)
