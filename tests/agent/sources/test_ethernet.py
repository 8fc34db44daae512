"""Most of these run on real interfaces, in a network namespace that ends with its command."""

import json
import subprocess
import sys

import psutil
import pytest

from netmon_agent.sources import ethernet
from tests.agent.fake_sysfs import read_once
from tests.needs import AGENT, need_programs, need_root

HOST = """
ip link add br0 type bridge; ip addr add 192.0.2.1/24 dev br0
ip link add eth0 type veth peer name veth1a; ip link set veth1a master br0
ip link add veth2a type veth peer name veth2b
for name in lo br0 eth0 veth1a; do ip link set $name up; done
"""
ADDRESS = "ip addr add 198.51.100.1/24 dev eth0"
COUNTED = ("bytes", "packets", "errors", "drops")


def in_namespace(script, *command):
    need_root()
    need_programs("ip", "unshare")
    arguments = ["unshare", "-n", "sh", "-ec", f'{script}\nexec "$@"', "sh", *command]
    return json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE, timeout=60).stdout)


def interfaces(script, *options):
    return in_namespace(script, AGENT, "snapshot", "--format", "report", *options)["interfaces"]


def test_the_counts_are_those_that_psutil_reads_from_the_same_file(tmp_path, monkeypatch):
    heading = "".join(ethernet._TRAFFIC_FILE.read_text().splitlines(keepends=True)[:2])
    counts = " ".join(str(2**63 + column) for column in range(16))
    (tmp_path / "net").mkdir()
    (tmp_path / "net/dev").write_text(f"{heading}    lo: {counts}\nenp24s0f0np0:{counts}\n")
    monkeypatch.setattr(ethernet, "_TRAFFIC_FILE", tmp_path / "net/dev")
    monkeypatch.setattr(psutil, "net_if_stats", dict)
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    names = ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets", "rx_errors", "tx_errors", "rx_drops", "tx_drops")
    theirs = psutil.net_io_counters(pernic=True, nowrap=False)
    ours = {own.name: own.counters for own in read_once(tmp_path, interfaces=["*"]).interfaces}
    assert len(ours) == 2
    assert ours == {name: dict(zip(names, own, strict=True)) for name, own in theirs.items()}


@pytest.mark.lab
def test_a_namespaces_own_veth_and_no_plumbing():
    (interface,) = interfaces(HOST + ADDRESS)
    assert (interface["name"], interface.get("rate_gbps")) == ("eth0", None)
    assert set(interface["counters"]) == {f"{way}_{what}" for way in ("tx", "rx") for what in COUNTED}


@pytest.mark.lab
def test_the_setting_chooses(tmp_path):
    (config := tmp_path / "agent.toml").write_text('interfaces = ["lo", "veth2?"]')
    found = interfaces(HOST, "--config", str(config))
    assert [(each["name"], each["up"]) for each in found] == [("lo", True), ("veth2a", False), ("veth2b", False)]


@pytest.mark.lab
def test_ethtool_statistics_of_a_real_driver():
    program = """
import json, socket
from netmon_agent.sources import ethtool
driver = ethtool.driver("eth0")
count = driver.statistics
at = ethtool.statistic_names("eth0", count).index("peer_ifindex")
values, stale = ethtool.statistics("eth0", count, [at]), ethtool.statistics("eth0", count - 1, [at])
print(json.dumps([driver.name, values, stale, socket.if_nametoindex("veth1a")]))
"""
    name, values, stale, peer = in_namespace(HOST, sys.executable, "-c", program)
    assert (name, values, stale) == ("veth", [peer], None)
