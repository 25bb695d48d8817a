import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 380])
def test_the_index_leads_to_every_published_page_and_each_stands_alone(repository, width):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "Put chromium on the PATH, or its path in CHROMIUM."
    reports, requested, visited = repository / "reports", [], set()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        page.on("request", lambda request: requested.append(request.url))
        page.goto((reports / "index.html").as_uri())
        for link in range(page.locator(".pages li").count()):
            page.locator(".pages li > a").nth(link).click()
            visited.add(page.url.rpartition("/")[2])
            assert page.locator("h1").inner_text().strip().endswith("?"), page.url
            assert page.locator(".answer").first.bounding_box()["y"] < 900, page.url
            assert "Parameters:" in page.locator("footer").inner_text(), page.url
            assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
            page.get_by_text("All reports").click()
    assert visited == {path.name for path in reports.glob("*.html")} - {"index.html"} != set()
    assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
