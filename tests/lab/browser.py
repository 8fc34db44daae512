"""The machine's own Chromium, headless, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.needs import need_programs

_NO_CALLS_HOME = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextlib.contextmanager
def chromium():
    need_programs("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_NO_CALLS_HOME)


@contextlib.contextmanager
def watched_tab(browser, **options):
    expect.set_options(timeout=30_000)
    tab, trouble = browser.new_page(**{"viewport": {"width": 1240, "height": 800}, **options}), []
    tab.on("pageerror", lambda error: trouble.append(error))
    tab.on("dialog", lambda dialog: trouble.append(dialog))
    tab.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and trouble.append(m.text))
    tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or trouble.append(request.url))
    with contextlib.closing(tab):
        yield tab
    assert trouble == [], trouble


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
