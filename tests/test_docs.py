import re
import subprocess
import sys

import pytest

from tarebook.workspace.starter import STARTER, init_workspace

PAGES = {path.name: path for path in [STARTER / "README.md", *sorted(STARTER.glob("docs/*.md"))]}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_a_pages_examples_run_in_a_new_workspace(name, tmp_path):
    script = init_workspace(tmp_path).root / "examples.py"
    script.write_text("\n".join(examples(name)), "utf-8")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_listed_in_the_readme_and_its_links_lead_somewhere(name):
    page = PAGES[name]
    assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"].read_text("utf-8")
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
