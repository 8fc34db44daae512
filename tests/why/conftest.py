import contextlib

import pytest

from tests.collector.conftest import inline_workers  # noqa: F401
from tests.why.site import Site


@pytest.fixture
def site(tmp_path, inline_workers):  # noqa: F811
    with contextlib.closing(Site(tmp_path / "data")) as started:
        yield started
