"""The site that `make docs` has built, read from disk in Chromium. `make test-site` runs this."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import mkscale
from studies import ROOT

SITE = ROOT / "docs/_build/html"


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        browser.close()


def test_every_page_is_whole_without_a_network_and_fits_a_phone(page):
    faults = []
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    files = [*SITE.glob("*.html"), *SITE.glob("[!_]*/**/*.html")]
    assert len(files) > 30
    for file in files:
        page.goto(file.as_uri(), wait_until="load")
        if page.evaluate("document.documentElement.scrollWidth") > 375:
            faults.append(f"{file} is too wide")
    assert faults == []


def test_the_search_finds_a_guide(page):
    page.goto((SITE / "search.html").as_uri() + "?q=ParaView")
    page.locator("#search-results a", has_text="Solve for properties").first.wait_for()


def test_the_reference_has_every_public_name_and_a_flag(page):
    page.goto((SITE / "docs/api.html").as_uri())
    assert [
        name for name in mkscale.__all__ if not page.locator(f'[id="mkscale.{name}"]').count()
    ] == []
    page.goto((SITE / "docs/cli.html").as_uri())
    assert "--labelled-only" in page.inner_text("article")


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/gallery/*.py")), ids=lambda one: one.stem)
def test_an_example_ends_in_a_picture_and_offers_its_files(page, script):
    page.goto((SITE / f"docs/gallery/{script.stem}.html").as_uri())
    assert page.locator(".cell").last.locator("img").count() == 1
    assert page.locator(".downloads a[href]").count() == 2
