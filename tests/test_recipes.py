"""Follows the recipes for a counter, a gauge, a rule and a kind in docs/development.md, and asks a real collector."""

import json
import subprocess
import sys
import time

import pytest

from tests.fleet import Node
from tests.recipes import ROOT, add_row, copy_package, example

# It runs beside the edited package, which therefore comes first on its path.
COLLECT = """
import json, pathlib, sys
sys.path.append(sys.argv[1])
from tests.collector.served import Served

with Served(pathlib.Path()) as served:
    served.post("reports", json.load(sys.stdin))
    asked = {"now": {}, "released": {"User-Agent": "netmon/0.1.0"}}
    answers = {name: served.http.get("/health/fabric", headers=own).json()["findings"] for name, own in asked.items()}
    json.dump(answers | {"metrics": served.http.get("/metrics").text}, sys.stdout)
"""


@pytest.fixture
def package(tmp_path):
    return copy_package(tmp_path)


def collected(package, gauges=(), events=()):
    """Returns a collector's answers after four reports of a node whose first port has these from the second on."""
    node, began_at = Node(), time.time() - 15
    reports = [node.report(began_at)]
    node.ports[0]["gauges"], node.load[0]["events"] = dict(gauges), dict(events)
    reports += [node.report(began_at + seconds) for seconds in (5, 10, 15)]
    command = [sys.executable, "-c", COLLECT, str(ROOT)]
    return json.loads(subprocess.check_output(command, input=json.dumps(reports), text=True, cwd=package.parent))


def add_rule(package, kind="link_degraded"):
    (package / "rules/links/light.py").write_text(example("def weak_light").replace("link_degraded", kind))
    add_row(package / "rules/registry.py", "MODULES", '"links.light",')


def test_a_new_counter_is_judged_and_exported(package):
    add_row(package / "model/counters.py", "COUNTERS", example("_hw("))
    answers = collected(package, events={"fec_uncorrectable": 20})
    [finding] = answers["now"]
    assert (finding["kind"], finding["evidence"]["errors"]) == ("link_errors", {"fec_uncorrectable": 40})
    assert 'port_name="gpu01/mlx5_0/1"} 40\n' in answers["metrics"].partition("netmon_port_errors_total{")[2]


def test_a_new_gauge_is_exported(package):
    add_row(package / "model/counters.py", "GAUGES", example("Gauge("))
    lines = collected(package, gauges={"module_supply_volts": 3.3})["metrics"].splitlines()
    [series] = [line for line in lines if line.startswith("netmon_port_module_supply_volts")]
    assert series.endswith('port_name="gpu01/mlx5_0/1"} 3.3')


def test_a_new_rule_raises_its_finding(package):
    add_rule(package)
    [finding] = collected(package, gauges={"receive_power_dbm": -14})["now"]
    assert (finding["kind"], finding["summary"]) == ("link_degraded", "gpu01/mlx5_0/1 receives only -14 dBm")


def test_a_new_kind_reaches_the_first_releases_client_as_an_old_one(package):
    add_rule(package, "link_dim")
    add_row(package / "model/kinds.py", "KINDS", example("KindRow("))
    answers = collected(package, gauges={"receive_power_dbm": -14})
    [finding], [released] = answers["now"], answers["released"]
    assert (finding["kind"], finding["next_step"]) == ("link_dim", "Clean the fibre.")
    assert released["kind"] == "link_degraded"
