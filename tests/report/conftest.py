import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """It opens a file, which must then raise no error and fetch nothing but itself."""
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 1000})
    faults, opened = [], ["data:", "blob:"]

    def open_file(path):
        opened.append(path.absolute().as_uri())
        page.goto(opened[-1])
        return page

    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(tuple(opened)) or faults.append(sent))
    yield open_file
    page.close()
    assert faults == []
