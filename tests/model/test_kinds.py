import re
from typing import get_args

import pytest
import yaml

from netmon.model.check import CheckName
from netmon.model.kinds import KINDS, row_of
from tests.needs import ROOT

GROUPS = yaml.safe_load((ROOT / "dashboards/prometheus/alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"] if "alert" in rule}


def selects(expression, kind):
    """True if the first `kind` matcher of an alert, not counting its exceptions, takes this kind."""
    found = re.search(r'\bkind(=~|!~|=)"([^"]*)"', expression.partition("unless")[0])
    return bool(found) and bool(re.fullmatch(found[2], kind)) != (found[1] == "!~")


@pytest.mark.parametrize("kind", [*KINDS, "from_a_later_release"])
def test_a_kind_pages_through_the_alert_that_its_row_names_and_that_has_a_runbook_section(kind):
    alert = row_of(kind).runbook
    paging = {name for name, expression in ALERTS.items() if selects(expression, kind)}
    assert paging - {"NetmonManyLinksDown"} == {alert}
    assert f"\n## {alert}\n" in (ROOT / "docs/runbook.md").read_text()


def test_each_row_has_an_action_and_names_only_what_exists():
    for kind, row in KINDS.items():
        assert row.action.endswith("."), kind
        assert row.check in (None, *get_args(CheckName)), kind
        assert row.released_as is None or KINDS[row.released_as].released_as is None, kind
