"""The inputs in cases/logs, beside the captures, give the answers that are stated with them."""

import json
import re

import pytest
from click.testing import CliRunner

from netmon.cli.main import app
from tests.needs import sample


@pytest.mark.lab
def test_every_case_holds(monkeypatch):
    paths, unmet = sorted(sample("../cases/logs").glob("*/case.json")), []
    assert paths
    for path in paths:
        case = json.loads(path.read_text())
        monkeypatch.chdir(path.parent)
        done = CliRunner().invoke(app, case["args"])
        # A refusal is printed outside the command.
        said = done.output + ("" if isinstance(done.exception, SystemExit | None) else str(done.exception))
        unmet += [(path.parent.name, own) for own in case["must_mention"] if not re.search(own, said)]
        unmet += [(path.parent.name, "not", own) for own in case["must_not"] if re.search(own, said)]
    assert unmet == []
