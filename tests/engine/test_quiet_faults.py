"""Faults that leave a link up and a node running, and the routine events that look like them."""

import pytest

from tests.engine.site import Site, spans
from tests.fleet import Fleet, Node, gpu, kinds


def errors_every(fleet, node, gap_seconds, times):
    for _ in range(times):
        node.ports[0]["counters"]["symbol_error"] += 1
        for _ in range(gap_seconds // 120):
            fleet.now += 120
            fleet.ingest(node.report(fleet.now) | {"interval_seconds": 120})
            fleet.engine.assess(fleet.now)
    return kinds(fleet.health())


@pytest.mark.parametrize(
    ("rate_gbps", "gap_seconds", "times", "is_found"),
    [(400, 240, 2, False), (400, 240, 3, True), (400, 1800, 4, True), (400, 3000, 6, False), (800, 1800, 5, False)],
)
def test_slow_errors_are_judged_by_nvidias_limits(rate_gbps, gap_seconds, times, is_found):
    fleet = Fleet(node := Node(ports=1, rate_gbps=rate_gbps))
    fleet.run(5)
    assert errors_every(fleet, node, gap_seconds, times) == [("link_errors", "warning")] * is_found


def test_a_small_burst_is_not_slow_errors_and_slow_errors_end():
    fleet = Fleet(node := Node(ports=1))
    fleet.run(5)
    node.load[0] = {"events": {"symbol_error": 2}}
    assert kinds(fleet.run(20)) == []
    node.load[0] = {}
    assert errors_every(fleet, node, 120, 4) == [("link_errors", "warning")]
    assert kinds(fleet.run(480)) == []


@pytest.mark.parametrize("end", [("leaf0", 33), ("leaf0", 1), ("gpu0", 0)])
def test_discards_that_go_on_are_packet_loss_and_a_burst_is_not(end):
    site = Site(size=1)
    site.counters[end] |= {"port_xmit_discards": 0, "VL15_dropped": 0}
    site.run(15)
    site.events[end] = {"VL15_dropped": 50}
    site.counters[end]["port_xmit_discards"] += 3000
    assert site.run(400).findings == []
    site.events[end] = {"port_xmit_discards": 5}
    [finding] = site.run(30).findings
    assert (finding.kind, finding.severity, finding.affected) == ("packet_loss", "warning", ["gpu0"])


def timing_out(*names):
    site = Site()
    for name in site.names:
        site.counters[name, 0]["local_ack_timeout_err"] = 0
        site.hosts[name].extra = {"jobs": ["1" if name < "gpu4" else "2"]}
    site.run(15)
    site.events = {(name, 0): {"local_ack_timeout_err": 900} for name in names}
    return site


@pytest.mark.parametrize("names", [["gpu0"], ["gpu0", "gpu1", "gpu2"]])
def test_timeouts_that_go_on_are_one_finding_that_blames_no_node(names):
    site = timing_out(*names)
    assert site.run(10).findings == []
    [finding] = site.run(20).findings
    assert (finding.kind, finding.nodes, finding.affected, finding.jobs) == ("packet_loss", [], names, ["1"])


@pytest.mark.parametrize(("failed", "count"), [("gpu3", 1), ("gpu7", 2)])
def test_timeouts_are_laid_on_a_link_that_failed_in_the_same_job(failed, count):
    site = timing_out("gpu0", "gpu1")
    site.down.add((failed, 0))
    assert len(site.run(40).findings) == count


@pytest.mark.parametrize(
    ("reasons", "is_found"), [(["power_cap"], False), (["idle"], False), (["hw_slowdown", "hw_thermal"], True)]
)
def test_a_gpu_is_throttled_by_heat_and_not_by_its_power_cap(reasons, is_found):
    fleet = Fleet(node := Node())
    node.extra = {"gpus": [gpu(0), gpu(1, clock_event_reasons=reasons)]}
    assert kinds(fleet.run(15)) == [("gpu_throttled", "warning")] * is_found


@pytest.mark.parametrize(("every", "is_found"), [(2, True), (5, True), (14, False)])
def test_a_gpu_that_is_throttled_again_and_again_is_one_row(every, is_found):
    fleet = Fleet(node := Node(ports=1))
    for number in range(30):
        node.extra = {"gpus": [gpu(0, clock_event_reasons=[] if number % every else ["sw_thermal"])]}
        fleet.run(5)
    assert spans(fleet) == [("gpu_throttled", "warning", 5, None)] * is_found


def test_an_ethernet_interface_is_missed_only_if_it_was_up():
    fleet, used = Fleet(node := Node()), {"name": "eth0", "up": True}
    node.extra = {"interfaces": [used, {"name": "eth1", "up": False}]}
    assert fleet.run(15).findings == []
    used["up"] = False
    assert [finding.summary for finding in fleet.run(15).findings] == ["The Ethernet interface eth0 of gpu01 is down"]


@pytest.mark.parametrize("end", [("leaf0", 33), ("gpu0", 0)])
def test_a_single_bounce_is_an_event_in_the_history_and_an_outage_is_not_also_one(end):
    site = Site(size=1)
    site.run(15)
    for side in (end, site.peers[end]):
        site.counters[side]["link_downed"] += 1
    assert {site.run(5).status for _ in range(15)} == {"healthy"}
    site.down.add(end)
    site.run(20)
    site.down.clear()
    site.run(10)
    site.counters[end]["link_downed"] += 1  # It is read less often than the state.
    assert site.run(100).findings == []
    assert [(row[0], *row[2:]) for row in spans(site)] == [("link_flapping", 20, 20), ("link_down", 95, 110)]


@pytest.mark.parametrize(("rate_gbps", "place"), [(800, 1), (90000, 0)])
def test_one_wild_rate_does_no_lasting_harm(rate_gbps, place):
    fleet = Fleet(node := Node())
    fleet.run(10 * place)
    node.ports[0]["rate_gbps"] = rate_gbps
    fleet.run(5)
    node.ports[0]["rate_gbps"] = 400
    assert fleet.run(30).findings == []
