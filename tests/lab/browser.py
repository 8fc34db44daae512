"""The machine's own Chromium, headless, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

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
