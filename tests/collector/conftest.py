import pytest

from tests.collector.stepped import Stepped


@pytest.fixture
def served(tmp_path):
    with Stepped(tmp_path / "data") as started:
        yield started
