import re
from pathlib import Path

import pytest
import yaml

from netmon.collector.metrics.table import METRICS
from tests.lab.processes import run
from tests.lab.prometheus import CONFIG
from tests.needs import ROOT, need_programs

CASES = Path(__file__).with_name("rules.yml")
FILES = [yaml.safe_load(CONFIG.with_name(name).read_text()) for name in ("recording.yml", "alerts.yml")]
RULES = [rule for file in FILES for group in file["groups"] for rule in group["rules"]]
ALERTS = [rule for rule in RULES if "alert" in rule]


@pytest.mark.lab
def test_promtool_accepts_the_configuration_and_passes_the_cases():
    need_programs("promtool")
    for command in (("check", "config", CONFIG), ("test", "rules", CASES)):
        done = run("promtool", *command)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_in_which_it_fires_and_one_in_which_it_does_not():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case.get("alert_rule_test", [])]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(rule["alert"], fires) for rule in ALERTS for fires in (True, False)}


def test_every_alert_has_its_section_in_the_runbook():
    sections = re.findall(r"^## (Netmon\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert sorted(sections) == sorted(rule["alert"] for rule in ALERTS)
    for rule in ALERTS:
        assert set(rule["annotations"]) == {"summary", "description", "console", "dashboard", "runbook"}
        anchor = "{{ $labels.kind }}" if " id, " in rule["expr"] else rule["alert"].lower()
        assert rule["annotations"]["runbook"].endswith(f"#{anchor}")


def test_rules_use_only_metrics_that_exist_and_the_docs_list_the_recorded_ones():
    recorded = {rule["record"] for rule in RULES if "record" in rule}
    expressions = " ".join(rule["expr"] for rule in RULES)
    assert set(re.findall(r"[\w:]*netmon_[\w:]+", expressions)) <= {*METRICS, *recorded}
    assert set(re.findall(r"`(\w+:\w+:\w+)`", (ROOT / "docs" / "metrics.md").read_text())) == recorded
