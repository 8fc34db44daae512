import re
import subprocess

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from netmon.model.report import Report
from netmon_agent import node_exporter, tables
from tests.agent.fake_sysfs import add_device, read_once, status, write
from tests.needs import AGENT, need_programs, sample


def snapshot(tree, *options):
    command = [AGENT, "snapshot", "--sysfs-root", sample(f"sysfs/{tree}"), *options]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout


def test_node_exporters_own_output_apart_from_the_help_text():
    def without_help(text):
        return re.sub(r"(?m)^(# HELP \S+) .+", r"\1", text)

    expected = sample("sysfs/node_exporter/expected.prom").read_text()
    assert without_help(snapshot("node_exporter", "--format", "node-exporter")) == without_help(expected)


@pytest.mark.parametrize(("tree", "ports"), [("node_exporter", 3), ("procfs", 4), ("gpud-h100", 9)])
@pytest.mark.lab
def test_every_captured_tree(tree, ports):
    need_programs("promtool")
    report = msgspec.json.decode(snapshot(tree, "--format", "report"), type=Report)
    assert (len(report.ports), status(report, "rdma").state) == (ports, "ok")
    subprocess.run(["promtool", "check", "metrics"], input=node_exporter.render(report), text=True, check=True)
    assert all(port.key in tables.render(report) for port in report.ports)


def test_the_table_tells_unknown_from_zero_and_from_full():
    rows = {line.split()[0]: line.split()[-2:] for line in snapshot("node_exporter").splitlines() if line}
    assert [rows[key] for key in ("i40iw0/1", "mlx4_0/1", "mlx4_0/2")] == [["-", "-"], ["full", "0"], ["-", "0"]]


def test_odd_names_stay_text(tmp_path):
    odd = 'a"b\\c\nd\x1b[2J'
    write(add_device(tmp_path, "mlx5_0", {"link_layer": odd}), {"../../board_id": odd})
    report = read_once(tmp_path)
    families = {family.name: family for family in text_string_to_metric_families(node_exporter.render(report))}
    assert families["node_infiniband_info"].samples[0].labels["board_id"] == odd
    assert "\x1b" not in tables.render(report)
