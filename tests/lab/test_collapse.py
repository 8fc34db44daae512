"""The defining case, with real collectives over shaped links."""

import json

import pytest

from tests.lab.cluster import SMALL_EP, Cluster

pytestmark = pytest.mark.timed
GROUPS = [["gpu01", "gpu02"], ["gpu03", "gpu04"]]
SCALE_TEST = ("scale-test", "--nodes", "gpu[01-04]", "--steps", "2,4", *SMALL_EP)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lab")) as started:
        yield started


def test_a_narrow_uplink_is_a_collapse_between_two_groups_until_it_is_widened(cluster):
    cluster.network.shape_uplink(100)
    result = cluster.netmon(*SCALE_TEST)

    assert result["verdict"] == "collapse", result["summary"]
    [finding] = result["findings"]
    assert (finding["kind"], finding["nodes"], sorted(finding["groups"])) == ("congestion", [], GROUPS)
    assert set(result["phases"]) == {"dispatch_bf16", "dispatch_fp8", "combine"}
    for run in result["runs"]:
        counted = sum(port["tx_bytes"] for port in run["ports"])
        assert run["verified"]
        assert run["total_wire_bytes"] <= counted < 1.5 * run["total_wire_bytes"]  # headers and retransmissions

    health = json.loads(cluster.get("/health/fabric"))
    assert health["status"] == "degraded"
    assert sorted(health["findings"][0]["groups"]) == GROUPS
    assert 'netmon_probe_verdict{verdict="collapse"} 1' in cluster.get("/metrics")

    cluster.network.shape_uplink(1000)
    result = cluster.netmon(*SCALE_TEST)
    assert result["verdict"] == "healthy", result["summary"]
    assert cluster.netmon("status")["status"] == "healthy"
    assert [probe["result"]["verdict"] for probe in json.loads(cluster.get("/api/v1/probes"))] == [
        "healthy",
        "collapse",
    ]


def test_probe_scale_under_torchrun_finds_the_same_collapse(cluster):
    cluster.network.shape_uplink(100)
    result = cluster.launch(cluster.hosts, "probe", "scale", "--steps", "2,4", *SMALL_EP, torchrun=True)
    assert result["verdict"] == "collapse", result["summary"]
    assert sorted(result["findings"][0]["groups"]) == GROUPS


def test_probe_scale_is_healthy_behind_a_wide_uplink(cluster):
    cluster.network.shape_uplink(1000)
    result = cluster.launch(cluster.hosts, "probe", "scale", "--steps", "2,4", *SMALL_EP)
    assert result["verdict"] == "healthy", result["summary"]


def test_a_slow_node_among_the_first_two_is_named_though_nothing_falls(cluster):
    cluster.network.shape_uplink(1000)
    cluster.network.shape_host("gpu02", 80)
    try:
        result = cluster.netmon(*SCALE_TEST, "--probe", "alltoall")
    finally:
        cluster.network.shape_host("gpu02", 200)
    assert result["verdict"] in ("slow", "collapse"), result["summary"]
    assert [(finding["kind"], finding["nodes"]) for finding in result["findings"]] == [("slow_node", ["gpu02"])]
