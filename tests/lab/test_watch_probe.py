"""`watch` around a real probe, on shaped links between network namespaces."""

import json

import pytest

from tests.lab.namespaces import Network, need_namespaces
from tests.lab.processes import Processes, run, run_json
from tests.needs import AGENT, NETMON


def kernel_bytes(network, host):
    [link] = json.loads(run(*network.inside(host), "ip", "-j", "-s", "link", "show", "eth0").stdout)
    return {way: link["stats64"][way]["bytes"] for way in ("tx", "rx")}


def test_the_bytes_reported_are_those_that_crossed(tmp_path):
    need_namespaces()
    recorded = tmp_path / "recorded"
    with Network(hosts=2, host_mbit=200, uplink_mbit=200) as network, Processes(tmp_path) as processes:
        before = {host: kernel_bytes(network, host) for host in network.hosts}
        ranks = []
        for rank, host in enumerate(network.hosts):
            env = {
                "RANK": str(rank),
                "WORLD_SIZE": "2",
                "MASTER_ADDR": network.address("gpu01"),
                "MASTER_PORT": "29500",
            }
            probe = [AGENT, "probe", "alltoall", "--node", host, "--json"]
            command = [*network.inside(host), AGENT, "watch", "--json", "--node", host, "--record", recorded]
            ranks.append(processes.start(host, [*command, "--", *probe], env))
        assert [process.wait(200) for process in ranks] == [0, 0], ranks[0].log.read_text()
        after = {host: kernel_bytes(network, host) for host in network.hosts}
    reports = [json.loads(process.out.read_text()) for process in ranks]
    [probed] = reports[0]["runs"]
    for host, report in zip(network.hosts, reports, strict=True):
        [port] = report["ports"]
        print(host, port, after[host], probed["total_wire_bytes"])
        for way in ("tx", "rx"):
            assert port[f"{way}_bytes"] == pytest.approx(after[host][way] - before[host][way], rel=0.05)
        assert port["tx_bytes"] > probed["total_wire_bytes"] / 2 > 10**6  # and warm-up passes and headers
    assert run_json(NETMON, "explain", recorded)["runs"][0]["hosts"] == network.hosts
