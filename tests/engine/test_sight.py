"""Healthy means seen and sound, and losing sight of a fault does not end it."""

import pytest

from tests.engine.site import Site, spans
from tests.engine.wiring import restart
from tests.fleet import Fleet, Node, kinds

LOST = [("coverage_lost", "warning")]


@pytest.mark.parametrize("pace_seconds", [5, 30])
@pytest.mark.parametrize("was_read", [True, False])
@pytest.mark.parametrize(
    ("unread", "named"), [("spine1", "reach spine1"), ([("leaf0", 33)], "1 switch port (leaf0/33)")]
)
def test_what_the_sweeps_miss_is_coverage_lost_across_a_restart(unread, named, was_read, pace_seconds):
    site = Site(size=1)
    site.run(60 * was_read, pace_seconds)
    site.unread = site.ends_of(unread) if isinstance(unread, str) else set(unread)
    health = site.run(150, pace_seconds)
    assert kinds(health) == LOST
    assert named in health.summary
    restart(site)
    assert [kinds(site.run(30, pace_seconds)) for _ in range(6)] == [LOST] * 6
    site.unread = set()
    assert site.run(120, pace_seconds).status == "healthy"


@pytest.mark.parametrize(
    ("was_read", "count", "severity"), [(False, 2, "info"), (True, 1, "warning"), (False, 9, "warning")]
)
def test_only_a_few_scattered_ports_that_were_never_read_leave_the_status_alone(was_read, count, severity):
    site = Site(groups=8, size=12, agents=False)
    site.run(30 * was_read, 10)
    site.unread = {("leaf0", port + 1) for port in range(count)}
    assert kinds(site.run(60, 10)) == [("coverage_lost", severity)]


@pytest.mark.parametrize("end", [("leaf0", 33), ("gpu0", 0)])
@pytest.mark.parametrize("gone", ["port_xmit_data", "symbol_error", None])
def test_counters_that_are_no_longer_read_are_coverage_lost(end, gone):
    site = Site(size=1)
    site.run(15)
    whole = site.counters[end]
    site.counters[end] = {name: count for name, count in whole.items() if gone not in (name, None)}
    assert site.run(25).findings == []
    assert kinds(site.run(300)) == LOST
    site.counters[end] = whole
    assert site.run(70).findings == []


def test_a_host_that_has_lost_its_counters_is_not_taken_for_one_that_never_had_any_after_a_restart():
    site = Site(size=1)
    site.run(15)
    site.counters["gpu0", 0] = {}
    restart(site)
    assert kinds(site.run(200)) == LOST


@pytest.mark.parametrize("end", [("leaf0", 33), ("leaf0", 1), ("gpu0", 0)])
@pytest.mark.parametrize(
    ("counter", "count"), [("symbol_error", 9000), ("port_xmit_discards", 9000), ("link_downed", 40)]
)
def test_a_counter_that_fills_up_keeps_its_finding_until_it_is_cleared(end, counter, count):
    site = Site(size=1, agents=end != ("leaf0", 1) or counter != "link_downed")
    site.counters[end][counter] = 0
    site.run(15)
    site.events[end] = {counter: count}
    [finding] = [finding for finding in site.run(60).findings if finding.is_serious]
    site.run(1200, 30)
    restart(site)
    [later] = [finding for finding in site.run(300, 30).findings if finding.is_serious]
    assert (later.id, later.kind, later.severity, later.since) == (
        finding.id,
        finding.kind,
        finding.severity,
        finding.since,
    )
    assert f"{counter} filled up" in later.summary
    site.events, site.counters[end][counter] = {}, 0
    assert site.run(120, 30).findings == []


def test_errors_stay_open_while_their_counters_are_not_read():
    site = Site(size=1)
    site.run(15)
    site.events["gpu0", 0] = {"symbol_error": 20}
    site.run(20)
    site.events, site.counters["gpu0", 0] = {}, {}
    assert kinds(site.run(900, 30)) == [("link_errors", "warning"), *LOST]


def test_a_restart_forgets_neither_flaps_nor_a_nodes_jobs():
    site = Site(size=1)
    site.hosts["gpu0"].extra = {"jobs": ["4100"]}
    for _ in range(3):
        restart(site)
        site.run(100)
        site.counters["gpu0", 0]["link_downed"] += 1
        site.run(5)
    restart(site)
    assert site.engine.state.nodes["gpu0"].jobs == ("4100",)
    assert kinds(site.run(400)) == [("link_flapping", "critical")]


def test_an_answer_states_its_blind_spots():
    site = Site(swept=False)
    site.agents = {"gpu0", "gpu1"}
    site.counters["gpu0", 0]["symbol_error"] = 65535
    del site.counters["gpu1", 0]["port_xmit_wait_64"]
    health = site.run(15)
    assert health.status == "healthy"
    assert "Agents run on 2 of 8 nodes, and not on gpu[2-7]" in health.summary
    for words in ("2 of 8 nodes", "not swept", "full on 1 of 4 host ports", "wait is not known on 1 of 4"):
        assert any(words in spot for spot in health.blind_spots), words
    assert [spot[:14] for spot in Site().run(15).blind_spots] == ["No GPU is read"]


def test_sweeps_without_a_topology_say_how_many_switches_they_read():
    site = Site(size=1, topology=False)
    site.unread = site.ends_of("spine1")
    assert any("read 3 of an unknown number of switches" in text for text in site.run(10).blind_spots)


def test_a_topology_of_which_nothing_is_read_is_unknown():
    site, head = Site(agents=False, swept=False), Node("gpu0", 0)
    head.extra = {"interfaces": [{"name": "eth0", "up": True}]}
    site.ingest(head.report(site.now))
    for health in (site.health(), site.health(["gpu0"])):
        assert health.status == "unknown"
        assert "netmon-agent" in health.summary


def test_a_finding_that_is_no_longer_seen_says_when_it_last_was():
    fleet = Fleet(node := Node())
    fleet.run(10)
    node.ports[0]["state"] = "DOWN"
    assert "last seen" not in fleet.run(20).summary
    fleet.nodes = []
    assert "(last seen 2025-12-25 02:33:50 UTC)" in fleet.run(60).findings[0].summary


def test_a_row_has_the_true_times_the_worst_figures_and_only_the_jobs_that_were_touched():
    site = Site(size=1)
    for job, count, seconds in (("1", 0, 20), ("2", 100, 10), ("3", 10, 10), ("4", 0, 400)):
        site.hosts["gpu0"].extra, site.events["gpu0", 0] = {"jobs": [job]}, {"symbol_error": count}
        site.run(seconds)
    assert spans(site) == [("link_errors", "warning", 25, 40)]
    finding = site.engine.ledger.changes[-1].finding
    assert (finding.jobs, finding.evidence["errors"]) == (["2", "3"], {"symbol_error": 220})


@pytest.mark.parametrize("then", [{"send": 0.9}, {}], ids=["faster", "idle"])
def test_congestion_stays_open_when_the_wait_counter_sticks_until_the_traffic_changes(then):
    fleet = Fleet(node := Node(ports=1, wait_counter="port_xmit_wait", wait_tick_bytes=8192))
    node.set_load(send=0.3, wait=0.6 / 1024)
    assert kinds(fleet.run(60)) == [("congestion", "warning")]
    node.set_load(send=0.3)
    node.ports[0]["counters"]["port_xmit_wait"] = 2**32 - 1
    assert kinds(fleet.run(600))[0] == ("congestion", "warning")
    node.set_load(**then)
    assert fleet.run(120).status == "healthy"


@pytest.mark.parametrize(("end", "reboots"), [(("leaf0", 33), False), (("gpu0", 0), False), (("gpu0", 0), True)])
def test_a_counter_that_fills_up_while_the_collector_is_down_is_not_missed(end, reboots):
    site = Site(size=1)
    site.counters[end]["symbol_error"] = 500
    site.run(15)
    restart(site)
    assert site.run(15).findings == []
    restart(site)
    site.now += 60
    site.counters[end]["symbol_error"] = 65535
    site.hosts["gpu0"].boot_id += "+" * reboots  # What it counted in another boot cannot be compared.
    assert site.run(10).status == ("healthy" if reboots else "degraded")


def test_reports_that_go_on_without_their_ports_are_coverage_lost():
    fleet = Fleet(node := Node(), Node("gpu02"))
    fleet.run(10)
    ports, node.ports = node.ports, []
    assert fleet.run(10).findings == []
    assert kinds(fleet.run(200)) == LOST
    node.ports = ports
    assert fleet.run(70).findings == []


def test_errors_that_only_a_switch_counted_stay_open_when_the_sweeps_stop():
    site = Site(size=1)
    site.run(15)
    site.events["leaf0", 1] = {"symbol_error": 2000}
    site.run(20)
    site.is_swept = False
    assert site.run(480, 30).status == site.health(["gpu0"]).status == "critical"


@pytest.mark.parametrize("gone", ["symbol_error", "port_xmit_wait_64"])
def test_a_fault_stays_open_when_only_the_counter_that_showed_it_goes(gone):
    fleet = Fleet(node := Node(ports=1))
    node.ports[0]["counters"]["port_rcv_errors"] = 0
    node.set_load(**({"events": {gone: 20}} if gone == "symbol_error" else {"send": 0.3, "wait": 0.6}))
    [fault] = kinds(fleet.run(60))
    node.set_load(send=0.3)
    del node.ports[0]["counters"][gone]
    assert kinds(fleet.run(420)) == [fault, *LOST]


def test_a_dead_link_stays_open_when_its_state_is_no_longer_reported():
    fleet = Fleet(node := Node(ports=1))
    fleet.run(10)
    node.ports[0]["state"] = "DOWN"
    fleet.run(15)
    del node.ports[0]["state"]
    assert fleet.run(100).status == "critical"


def test_half_a_sweep_is_missed_by_the_sweepers_own_clock():
    site = Site(size=1)
    site.is_hurried = True
    site.run(15)
    site.unread = {("leaf0", 33)}
    assert kinds(site.run(45)) == LOST


def test_an_adapter_that_was_gone_before_its_first_report_is_missed_by_the_topology():
    site = Site(swept=False)
    site.unread = {("gpu1", 1)}
    assert [(finding.kind, finding.nodes) for finding in site.run(80).findings] == [("link_down", ["gpu1"])]
    excluded = Site(swept=False)
    excluded.unread = {(name, 1) for name in excluded.names}
    assert excluded.run(80).findings == []


def test_a_switch_is_missed_by_a_sweeper_that_is_slower_than_it_says():
    site = Site(size=1, agents=False)
    for number in range(8):
        site.now += 60
        site.unread = site.ends_of("spine1") if number > 1 else set()
        site.ingest(next(site.reports(5)))
    assert kinds(site.health()) == LOST
