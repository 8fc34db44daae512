import pytest

from tests.collector.served import Served


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path / "data") as started:
        yield started
