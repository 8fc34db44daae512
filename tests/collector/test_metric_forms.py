"""The compact form of /metrics, OpenMetrics, and gauges."""

from collections import defaultdict

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as read_openmetrics

from netmon.collector.metrics import scrape, totals
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.collector.test_metrics import samples
from tests.collector.two_switches import TOPOLOGY, Sweeper
from tests.fleet import Node

pytestmark = pytest.mark.usefixtures("inline_workers")
OPENMETRICS = "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.4"
SUMMED = ("transmit_bytes_total", "receive_bytes_total", "errors_total", "link_downs_total", "discards_total")
TOTALS = {name: (name, sum) for name in SUMMED} | {
    "ports_up": ("up", sum),
    "max_utilization_ratio": ("utilization_ratio", max),
    "max_stall_ratio": ("stall_ratio", max),
}


def scraped(served):
    """Returns a function from a metric's name and one of its labels to the values under each value of that label."""
    served.now += 0.001  # A real clock never stands still between two scrapes.
    by_name = defaultdict(list)
    for sample in samples(served.get("/metrics").text):
        by_name[sample.name].append(sample)

    def grouped(name, label=None):
        groups = defaultdict(list)
        for sample in by_name[name]:
            groups[sample.labels.get(label)].append(sample.value)
        return groups

    return grouped


def test_the_compact_form_sums_the_full_one_and_keeps_the_root_and_its_siblings(served, monkeypatch):
    subnet = Subnet(fault="route_imbalance")
    subnet.cluster.plant("link_errors")
    subnet.push(served)
    findings = run(served, [subnet], 4)["findings"]
    full = scraped(served)
    monkeypatch.setattr(scrape, "FULL_SWITCH_PORTS", 100)
    compact = scraped(served)
    assert [form("netmon_metrics_compact")[None] for form in (full, compact)] == [[0], [1]]
    for owner, prefix in (("switch", "netmon_switch_port"), ("node", "netmon_port")):
        assert not full(f"netmon_{owner}_ports_up")
        for total, (name, combine) in TOTALS.items():
            expected = {key: [pytest.approx(combine(own))] for key, own in full(f"{prefix}_{name}", owner).items()}
            assert compact(f"netmon_{owner}_{total}", owner) == expected != {}

    kept, every = (form("netmon_switch_port_transmit_bytes_total", "port_name") for form in (compact, full))
    assert kept.items() <= every.items()
    assert len(kept) < len(every) / 4
    ends = {end for f in findings for link in f["links"] for end in (link["from"], link["to"]) if "mlx5" not in end}
    assert ends | {f"leaf0/{number}" for number in range(33, 49)} <= kept.keys()
    for name in ("netmon_node_up", "netmon_node_job_info", "netmon_finding_info"):
        assert compact(name, "node") == full(name, "node") != {}


def test_in_the_compact_form_only_nodes_with_trouble_keep_their_ports_and_those_at_fault_come_first(
    tmp_path, monkeypatch
):
    blocked, down, calm = nodes = [Node("blocked"), Node("down"), Node("calm")]
    blocked.set_load(send=0.3, wait=0.7)
    calm.set_load(send=0.5)
    down.ports[0]["state"] = "DOWN"
    with Stepped(tmp_path, metrics_detail="compact") as served:
        served.run(nodes, 10)
        assert scraped(served)("netmon_port_up", "node") == {"blocked": [1, 1, 1, 1], "down": [0, 1, 1, 1]}
        monkeypatch.setattr(totals, "MAX_NODES_OF_INTEREST", 1)
        metrics = scraped(served)
        assert list(metrics("netmon_port_up", "node")) == ["down"]
        assert metrics("netmon_node_ports_up", "node") == {"blocked": [4], "down": [3], "calm": [4]}


def test_a_switch_that_has_not_been_read_since_a_restart_has_no_totals(tmp_path):
    with Stepped(tmp_path, metrics_detail="compact") as served:
        served.request("PUT", "/api/v1/topology", content=TOPOLOGY)
        served.run([Sweeper()], 5)
    with Stepped(tmp_path, now=served.now, metrics_detail="compact") as served:
        assert scraped(served)("netmon_switch_ports_up", "switch") == {}
        served.run([Sweeper("DOWN")], 5)
        assert scraped(served)("netmon_switch_ports_up", "switch") == {"leaf1": [1], "spine1": [0]}


@pytest.mark.parametrize(("detail", "is_compact"), [("full", 0), ("auto", 1)])
def test_openmetrics_is_given_on_request_with_the_same_series(tmp_path, monkeypatch, detail, is_compact):
    def series(found):
        return {
            (s.name, *sorted(s.labels.items())): s.value
            for s in found
            if not s.name.startswith(("process", "netmon_as"))
        }

    monkeypatch.setattr(scrape, "FULL_NODES", 0)
    with Stepped(tmp_path, metrics_detail=detail) as served:
        served.run([Node('a"b\\c', state="DOWN"), Sweeper()], 10)
        plain, reply = served.get("/metrics"), served.request("GET", "/metrics", headers={"Accept": OPENMETRICS})
    types = [own.headers["content-type"].partition(";")[0] for own in (plain, reply)]
    assert types == ["text/plain", "application/openmetrics-text"]
    strict = series(sample for family in read_openmetrics(reply.text) for sample in family.samples)
    assert strict == series(samples(plain.text))
    assert (strict["netmon_metrics_compact",], "netmon_port_up" in reply.text) == (is_compact, True)


def test_a_bit_error_rate_and_a_power_in_dbm_come_out_as_they_went_in(served):
    gauges = {"raw_bit_error_ratio": 1.5e-12, "effective_bit_error_ratio": 1.5e-254, "receive_power_dbm": -2.37}
    node, sweep = Node(ports=2), Sweeper().report(served.now)
    node.ports[0]["gauges"] = sweep["switch_ports"][0]["gauges"] = gauges | {"from_a_later_agent": 1.0}
    assert served.post([node.report(served.now), sweep]).json()["accepted"] == 2
    metrics = scraped(served)
    for prefix in ("netmon_port", "netmon_switch_port"):
        assert {name: metrics(f"{prefix}_{name}")[None] for name in gauges} == {n: [v] for n, v in gauges.items()}
        assert not metrics(f"{prefix}_transmit_power_dbm")
