"""An allocation of 8 nodes over shaped links: a bad node is named, a bad placement blames none."""

import pytest

from tests.lab.cluster import Cluster
from tests.needs import NETMON

pytestmark = pytest.mark.timed
SMALL = ("--tokens", 64, "--hidden", 4096, "--measure-seconds", 0.4)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lab"), hosts=8, host_mbit=100, uplink_mbit=1000) as started:
        yield started


def test_the_one_slowed_node_is_excluded(cluster):
    cluster.network.shape_host("gpu06", 40)
    try:
        health = cluster.netmon("qualify", "--nodes", "gpu[01-08]", *SMALL, "--size", "1M")
    finally:
        cluster.network.shape_host("gpu06", 100)
    assert (health["status"], health["exclude"]) == ("critical", "gpu06"), health["summary"]
    assert [finding["nodes"] for finding in health["findings"] if finding["nodes"]] == [["gpu06"]]


def test_a_narrow_uplink_blames_no_node_inside_a_job_with_no_collector(cluster):
    cluster.network.shape_uplink(100)
    health = cluster.launch(cluster.hosts, "qualify", *SMALL, "--size", "1M", program=NETMON)
    assert (health["status"], health["exclude"]) == ("degraded", ""), health["summary"]
    assert not any(finding["nodes"] for finding in health["findings"])
    assert sorted(health["findings"][0]["groups"]) == [cluster.hosts[:4], cluster.hosts[4:]]
