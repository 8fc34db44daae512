import pytest

from tests.collector.stepped import Stepped


@pytest.fixture
def served(tmp_path):
    with Stepped(tmp_path / "data") as started:
        yield started


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One collector for the tests of a module that leave nothing in each other's way."""
    with Stepped(tmp_path_factory.mktemp("shared")) as started:
        yield started
