import pickle

import pytest

from netmon.collector import worker
from netmon.collector.metrics import ports
from tests.collector.stepped import Stepped
from tests.lab.browser import chromium, watched_tab


@pytest.fixture
def served(tmp_path):
    with Stepped(tmp_path / "data") as started:
        yield started


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One collector for the tests of a module that leave nothing in each other's way."""
    with Stepped(tmp_path_factory.mktemp("shared")) as started:
        yield started


@pytest.fixture
def inline_workers(monkeypatch):
    """Runs the workers' jobs in this process, which is quicker and lets a test patch them. They are still pickled."""

    async def call(_, request, deliver):
        for message in worker._results(*pickle.loads(pickle.dumps(request))):
            deliver(pickle.loads(message))

    monkeypatch.setattr(worker.Worker, "_call", call)
    monkeypatch.setattr(ports, "_kept_labels", {})


@pytest.fixture(scope="module")  # While Playwright runs, no other test could start an event loop.
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """A tab that fails the test on a script error, a dialog, or a request to anywhere but loopback."""
    with watched_tab(browser) as opened:
        yield opened
