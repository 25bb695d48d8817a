import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from tarebook import clock
from tarebook.cli.main import app
from tarebook.shadow import store
from tarebook.shadow.runner import Runner
from tarebook.workspace import modes
from tests.essays import run_essay
from tests.report.weekly_example import WEEK, rehearsed, write_spec
from tests.stand_ins.llm import FREE, PAID, Provider, Scripted, configure

MARKUP = (
    "<script>alert()</script> <img src=x onerror=y> [link](javascript:z) ![image](x.png) **bold** "
    "`code` $x$ | {{ x }} &amp; </div>"
)
OWN_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "nav", "main", "footer", "a", "div", "hr"),
    *("h1", "h2", "h3", "p", "b", "strong", "em", "ul", "li", "img", "blockquote"),
    *("table", "thead", "tbody", "tr", "th", "td", "br", "small", "span"),
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.addresses = "", set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def both_forms(workspace, week=WEEK):
    html, markdown = (
        (workspace.reports / f"weekly-{week}.{kind}").read_text("utf-8") for kind in ("html", "md")
    )
    return Page(html), Page(MarkdownIt("commonmark").enable("table").render(markdown))


@pytest.fixture
def provider(workspace, monkeypatch):
    with Provider() as server:
        server.point(monkeypatch)
        yield server


def test_it_is_complete_with_no_book_no_key_and_no_llm_extra(workspace, tarebook, tmp_path):
    configure(workspace, [FREE, PAID], cap=1)
    for name in "anthropic", "openai", "genai_prices", "httpx2":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = tarebook("report", "--week", WEEK, "--json", env=environment)
    result = json.loads(done.stdout)
    assert (Path(result["html"]).exists(), result["books"]) == (True, [])
    for page in both_forms(workspace):
        for words in (
            *("There is no book yet", "Trials: 0 new", "Nothing yet", f"research/notes/{WEEK}.md"),
        ):
            assert words in page.text
        assert not re.search("paper|model|spen", page.text.partition("Made from")[0], re.I)
    assert "set OPENROUTER_API_KEY" in result["commentary"]["why"]
    assert f"weekly-{WEEK}.html" in Page((workspace.reports / "index.html").read_text()).addresses


def test_markup_from_anywhere_shows_as_text_and_an_invented_figure_nowhere(workspace, provider):
    name = "<i>_pair_"
    path = rehearsed(workspace, name=name, hypothesis=f"Spec {MARKUP}")
    plan = write_spec(workspace, name=name, hypothesis=f"Spec {MARKUP}")
    Runner(path, plan, store.REHEARSAL).record_failure(
        "2021-06-11", store.FAILED, f"Headline {MARKUP}"
    )
    modes.activate(workspace, name, "digest", override=f"Override {MARKUP}")
    (workspace.research / f"{WEEK}.md").write_text(
        f"# Mine\nNote {MARKUP}\n- item\n\n    indented\n==="
    )
    configure(workspace, [FREE, PAID], cap=1)
    provider.queue("It made +9.87%.", f'It made +7.20%. """\\\n\n```\nReply {MARKUP}')
    done = CliRunner().invoke(app, ["report", "--json"])
    result = json.loads(done.stdout)
    assert result["books"][0]["return"] == pytest.approx(0.072)
    assert "+7.20%" in provider.requests[0].prompt
    for page in both_forms(workspace):
        for origin in "Spec", "Headline", "Override", "Note", "Reply":
            assert f"{origin} {MARKUP}" in page.text
        for words in f"Model-written, by {PAID}", f"{name} (rehearsal)", "+$6,000.00", "$88,000":
            assert words in page.text
        assert "9.87" not in page.text
        assert page.tags <= OWN_TAGS
        for address in page.addresses:
            assert re.match(rf"index.html$|data:image/png|weekly-{WEEK}_\w+.png$", address)
    index = Page((workspace.reports / "index.html").read_text())
    assert name in index.text and index.tags <= OWN_TAGS


def test_the_commentary_is_in_the_spend_and_a_rerun_is_free(workspace, provider, monkeypatch):
    configure(workspace, [PAID], cap=1)
    provider.queue(Scripted("Nothing is proven.", tokens=(500, 100)))
    today = str(clock.now().date())
    first = json.loads(CliRunner().invoke(app, ["report", "--week", today, "--json"]).stdout)
    again = run_essay("weekly", week=today, ask_model=True, offline=True)
    assert "Nothing is proven." in again.text
    assert len(provider.requests) == 1
    for page in both_forms(workspace, first["week"]):
        assert "Nothing is proven." in page.text
        assert f"commentary $0.0010 {PAID} 1 0 500 100" in " ".join(page.text.split())


def test_the_reason_for_no_commentary_repeats_no_invented_figure(workspace, provider):
    configure(workspace, [FREE])
    provider.queue("It made 9.87%.")
    for offline, why in (False, "invalid"), (True, "not recorded"):
        text = run_essay("weekly", week=WEEK, ask_model=True, offline=offline).text
        assert f"No commentary: {FREE}: {why}" in text and "9.87" not in text
    assert len(provider.requests) == 1


def test_a_broken_llm_toml_does_not_stop_the_report(workspace):
    (workspace.research / "llm.toml").write_text("monthly_cap = 5")
    page = run_essay("weekly", week=WEEK, ask_model=True)
    assert "unknown key" in page.answer["printed"]
    assert "The spend cannot be read" in page.text


def test_a_wrong_week_gets_one_message_and_no_page(workspace):
    done = CliRunner().invoke(app, ["report", "--week", "soon"])
    assert "'soon' is no week" in str(done.exception)
    assert not list(workspace.reports.iterdir())
