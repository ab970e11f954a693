"""Chromium, for tests of the pages. Import the `browser` fixture into a test module."""

import shutil
from contextlib import contextmanager

import pytest


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def open_page(browser, width):
    """Yield an offline page. Fail on a script error, a request for anything but a file, or horizontal overflow."""
    page, errors = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
    assert errors == []
