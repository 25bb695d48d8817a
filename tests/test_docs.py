"""The manual's examples run, and what it names exists.

Each page is followed from top to bottom in a new workspace, as its reader would follow it. Every
service is a stand-in on loopback, and the home folder is a temporary one.
"""

import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import ExitStack
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import papermill
import pytest
from typer.main import get_command

from tarebook import clock
from tarebook.cli.main import app
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.shadow.scheduler import KEYS_FILE
from tarebook.workspace.starter import STARTER, init_workspace
from tests.agents.worlds import citing_the_first
from tests.markets import eventful, trading_days
from tests.release import desk
from tests.stand_ins.alpaca_broker import PaperAccount
from tests.stand_ins.alpaca_data import AlpacaData
from tests.stand_ins.evidence import FRED_KEY, IDENTITY, Sources
from tests.stand_ins.ibkr_gateway import Gateway
from tests.stand_ins.llm import Provider

PATHS = [STARTER / "README.md", STARTER / "CHANGELOG.md", *sorted(STARTER.glob("docs/*.md"))]
PAGES = {path.name: path for path in PATHS}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
TODAY = "2025-03-27"
MAKE = shutil.which("make")

# These `tarebook` commands are given to its parser, and are not run.
ONLY_PARSED = {
    "--scheduler": "It needs a cluster.",
    "notebook calibration": "Its thousands of worlds take far too long.",
}
# For each settings file in research/, a command that reads it.
READERS = {
    "agents.toml": "analyze AAPL --data sample --on 2021-06-01 --offline",
    "events.toml": "data pull SPY",
    "llm.toml": "spend",
    "paper.toml": "paper --check",
    "universes/two_funds.toml": "data check yahoo --universe two_funds",
    "workspace.toml": "backtest sample_trend --start 2022-12-01",
}


def text_of(name):
    return PAGES[name].read_text("utf-8")


def prose_of(path):
    return FENCE.sub("", path.read_text("utf-8"))


def examples(text):
    return [(language, code) for language, code in FENCE.findall(text) if language != "text"]


def released_pages():
    text = (STARTER / "tests/release/manual_0_1.md").read_text("utf-8")
    return dict(part.split("\n", 1) for part in text.split("\n## ")[1:])


@pytest.mark.parametrize("name", [name for name in PAGES if examples(text_of(name))])
def test_a_pages_examples_run_in_order(name, reader):
    reader.follow(text_of(name))


@pytest.mark.parametrize("name", released_pages())
def test_the_released_manuals_examples_still_run(name, reader):
    reader.follow(released_pages()[name])


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("sh", "tarebook backtest no_such_spec", "no spec"),
        ("sh", "tarebook study --scheduler tcp://host:8786 --no-such-option", "such option"),
        ("sh", "tarebook notebook calibration -p no_such_parameter=1", "no_such_parameter"),
        ("sh", "make no-such-target", "no-such-target"),
        ("sh", "pip install .[no-such-extra]", "no-such-extra"),
        ("sh", "crontab jobs.txt", "no rule"),
        ("toml", '# research/specs/mine.toml\n[[sleeve]]\nrule = "no_such_rule"', "no_such_rule"),
        ("toml", "# research/llm.toml\nmonthly_cap = 5", "monthly_cap"),
        ("py", "print(1)", "no rule"),
    ],
)
def test_a_wrong_example_fails(language, code, error, reader):
    with pytest.raises(Exception, match=error):
        reader.follow(f"```{language}\n{code}\n```")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_listed_in_the_readme_and_its_links_lead_somewhere(name):
    page = PAGES[name]
    assert name == "README.md" or f"({page.relative_to(STARTER)})" in text_of("README.md")
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    assert [
        (x, anchor) for x, anchor in links if not leads(page.parent / (x or name), anchor)
    ] == []


def test_the_pages_that_the_product_names_exist():
    named = {
        link
        for pattern in ("lib/**/*.py", "lib/**/*.html", "notebooks/*.ipynb", "research/**/*.toml")
        for path in STARTER.glob(pattern)
        for link in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", path.read_text("utf-8"))
    }
    assert named
    assert [(page, anchor) for page, anchor in named if not leads(STARTER / page, anchor)] == []


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_names_and_source_files_in_a_pages_sentences_exist(name):
    spans = re.findall(r"`([^`]+)`", prose_of(PAGES[name]))
    for words in (span.split()[1:] for span in spans if re.match("tarebook [a-z]", span)):
        command, arguments = subcommand(words)
        known = {option for each in command.params for option in each.opts + each.secondary_opts}
        assert set(re.findall(r"--[\w-]+", " ".join(arguments))) <= known, words
        check_notebook_parameters(words)
    for dotted in re.findall(r"^(?:tarebook|tb)(\.[\w.]*\w)", "\n".join(spans), re.M):
        pkgutil.resolve_name(f"tarebook{dotted}")
    files = [span for span in spans if re.fullmatch(r"\w[\w/]*/\w+\.py", span)]
    roots = (STARTER, STARTER / "lib/tarebook")
    assert [file for file in files if not any((root / file).exists() for root in roots)] == []


def leads(path, anchor):
    """Whether the file exists and has a heading to which GitHub gives that anchor."""
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall(r"^#+ (.+)", prose_of(path), re.M)
    return anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def subcommand(words):
    """The real command that these words name, and the words that are left for it."""
    command = get_command(app)
    while words and hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def check_notebook_parameters(words):
    # A name in capitals stands for the reader's own.
    if words[0] == "notebook" and words[1:] and words[1].islower():
        declared = papermill.inspect_notebook(STARTER / "notebooks" / f"{words[1]}.ipynb")
        for name in re.findall(r"-p ([a-z_]+)=", " ".join(words)):
            assert name in declared, f"{words[1]} has no parameter {name}"


# No other program is run. Each is checked instead, as far as it can be without doing its work.


def check_make(words):
    done = subprocess.run([MAKE, "--dry-run", *words], cwd=STARTER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_pip(words):
    project = tomllib.loads((STARTER / "pyproject.toml").read_text("utf-8"))["project"]
    verb, requirement = words
    extra = re.search(r"\[(.+)\]", requirement)[1]
    assert verb == "install" and extra in project["optional-dependencies"], extra


def check_conda(words):
    if words[:-1] == ["env", "create", "-f"]:
        assert (STARTER / words[-1]).is_file()
    else:
        verb, name = words
        assert (
            verb == "activate" and f"\nname: {name}\n" in (STARTER / "environment.yml").read_text()
        )


def check_jupyter(words):
    (name,) = words
    assert entry_points(group="console_scripts", name=f"jupyter-{name}")


def check_dask(words):
    (entry,) = entry_points(group="dask_cli", name=words[0])
    entry.load().make_context(words[0], words[1:])


def check_pytest(words, variables=()):
    (path,) = (word for word in words if not word.startswith("-"))
    source = (STARTER / path).read_text("utf-8")
    assert [name for name in variables if f'"{name}"' not in source] == []


CHECKS = {
    "conda": check_conda,
    "dask": check_dask,
    "jupyter": check_jupyter,
    "make": check_make,
    "pip": check_pip,
}


class Reader:
    """Does what a page says. `keys` has the stand-ins' value for each key that it may export."""

    def __init__(self, workspace, monkeypatch, keys, use_the_sec):
        self.workspace, self.monkeypatch = workspace, monkeypatch
        self.keys, self.use_the_sec = keys, use_the_sec
        self.variables = {"__name__": "example"}

    def follow(self, text):
        rules = {"python": self.python, "ipython": self.cell, "toml": self.toml, "sh": self.shell}
        assert examples(text)
        for language, code in examples(text):
            assert language in rules, f"There is no rule for an example in {language!r}."
            rules[language](code)

    def python(self, code):
        exec(code, self.variables)

    def cell(self, code):
        first, rest = code.split("\n", 1)
        assert first.startswith("%%writefile ")
        (self.workspace.notebooks / first.split()[1]).write_text(rest)

    def toml(self, code):
        """Its first line gives its path. An unknown key shows that the file is really read."""
        name = re.match(r"# research/(\S+)\n", code)[1]
        path = self.workspace.research / name
        path.write_text(f"misspelled = 1\n{code}")
        assert "misspelled" in self.complaint_about(name)
        path.write_text(code)
        complaint = self.complaint_about(name)
        assert not complaint, complaint

    def complaint_about(self, name):
        if not name.startswith("specs/"):
            # Not the exit code, which is also 1 while an analyst waits for a feed.
            _, _, err = desk.run(*READERS[name].split())
            return err.partition("Error:")[2]
        try:
            load_plan(Path(name).stem)
        except TarebookError as error:
            return str(error)
        return ""

    def shell(self, code):
        for command in re.split(r"\n| && ", code.strip()):
            words = shlex.split(command, comments=True)
            variables = []
            while "=" in words[0]:
                variables.append(words.pop(0).partition("=")[0])
            program, *words = words
            if program == "pytest":
                check_pytest(words, variables)
            elif program in CHECKS:
                CHECKS[program](words)
            else:
                runs = {"tarebook": self.tarebook, "export": self.export, "cd": self.cd}
                assert program in runs and not variables, f"There is no rule for {command!r}."
                runs[program](words)

    def cd(self, words):
        self.monkeypatch.chdir(*words)

    def export(self, words):
        """The stand-in's value is set in place of the page's."""
        for name in (word.partition("=")[0] for word in words):
            self.monkeypatch.setenv(name, self.keys[name])
            if name == "EDGAR_IDENTITY":
                self.use_the_sec()

    def tarebook(self, words):
        if any(phrase in " ".join(words) for phrase in ONLY_PARSED):
            command, arguments = subcommand(words)
            command.make_context(words[0], arguments)
            check_notebook_parameters(words)
            return
        code, out, err = desk.run(*words)
        assert code == 0, f"tarebook {shlex.join(words)} gave {code}:\n{out}{err}"
        if words == ["schedule"]:
            self.install_jobs()

    def install_jobs(self):
        """Save the keys and the jobs, as the output says to. No scheduler is told of them."""
        keys = "".join(f"{name}={os.environ[name]}\n" for name in self.keys if name in os.environ)
        files = desk.command("schedule", "launchd")["files"] | {KEYS_FILE: keys}
        for name, text in files.items():
            path = Path(name).expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_text(text)


@cache
def made_up_prices():
    """Prices to TODAY for the shipped specs' names, and the NAV tickers of their funds."""
    funds, classes = (
        tomllib.loads((STARTER / f"research/universes/{name}.toml").read_text("utf-8"))
        for name in ("closed_end_funds", "asset_classes")
    )
    etfs = [symbol for sector in classes["sectors"].values() for symbol in sector]
    names = [*etfs, "AAPL", "MSFT", *funds["nav_tickers"]]
    days = trading_days(2000, "2019-01-02")
    table = eventful(len(days[days <= TODAY]), len(names), start=days[0], gaps=False, splits=0)
    table["symbol"] = table.symbol.map(dict(zip(table.symbol.unique(), names, strict=True)))
    return table, funds["nav_tickers"], etfs


@cache
def readers_own_files():
    """The files that the manual supposes its reader to have, by their paths."""
    table, _, etfs = made_up_prices()
    prices = table[table.symbol.isin(etfs)].drop(columns="nav")
    returns = table.pivot(index="date", columns="symbol", values="close").pct_change().dropna()
    factors = returns[etfs[:2]].set_axis(["Mkt-RF", "SMB"], axis=1).assign(RF=0.0001) * 100
    return {
        "prices.csv": prices.to_csv(index=False, float_format="%.4f"),
        "F-F_Research_Data_5_Factors_2x3_daily.csv": factors.round(2).to_csv(),
        "quotes.csv": "time,symbol,bid,ask\n2025-03-26 15:30,SPY,99.99,100.01\n",
        "research/headlines.csv": "date,symbol,title\n2021-05-28,AAPL,A made-up headline\n",
        "research/UNRATE.csv": "observation_date,UNRATE\n2021-03-01,6.0\n2021-04-01,6.1\n",
    }


def scripted_reply(request):
    return citing_the_first(request) if "DATA:\n" in request.prompt else '{"tone": "positive"}'


@pytest.fixture
def reader(tmp_path, monkeypatch, yahoo, set_clock):
    """A newcomer with no keys set, at the time when TODAY's cycle is due."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    # With nothing on the path, `tarebook doctor` cannot find the real crontab.
    monkeypatch.setenv("PATH", str(tmp_path / "home"))
    set_clock(f"{TODAY} 15:30")
    workspace = init_workspace(tmp_path / "desk")
    monkeypatch.chdir(workspace.root)
    for name, text in readers_own_files().items():
        Path(name).write_text(text)

    table, nav_tickers, _ = made_up_prices()
    yahoo.serve(table, nav_tickers)
    no_news = {"data": {"lightyearList": {"main": {"edges": []}}}}
    yahoo.routes["/"] = lambda query, body: (200, no_news if body else "")
    closes = table[table.date == TODAY].set_index("symbol").close.round(2).to_dict()
    with ExitStack() as running:
        brokers = PaperAccount(prices=closes, now=clock.now), Gateway(prices=closes, now=clock.now)
        servers = (*brokers, AlpacaData(), Provider(), Sources())
        account, gateway, quotes, models, sources = map(running.enter_context, servers)
        for symbol, close in closes.items():
            quotes.quote(symbol, close - 0.01, close + 0.01)
        models.answer = scripted_reply
        sources.company("AAPL", 1, facts={"facts": {}})
        settings = account.environment | gateway.environment | models.environment
        settings["APCA_API_DATA_URL"] = quotes.url
        keys = {name: settings.pop(name) for name in list(settings) if "KEY" in name}
        for name, address in settings.items():
            monkeypatch.setenv(name, address)
        # The gateway's address is one of the settings that a scheduled job must be given.
        keys |= gateway.environment | {"EDGAR_IDENTITY": IDENTITY, "FRED_API_KEY": FRED_KEY}
        yield Reader(workspace, monkeypatch, keys, lambda: sources.point(monkeypatch, tmp_path))
