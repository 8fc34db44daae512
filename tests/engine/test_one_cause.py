"""A fault is laid on the largest thing that explains it, and never hides another."""

import pytest

from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.thresholds import Thresholds
from netmon.sim import Cluster
from tests.engine.site import Site, history, spans
from tests.engine.wiring import restart
from tests.fleet import START, Fleet, Node, gpu, kinds

VIEWS = {"both": {}, "sweeps only": {"agents": False}, "agents only": {"swept": False}}


def running(**options):
    site = Site(**options)
    site.hosts["gpu1"].extra = {"jobs": ["4100"]}
    site.run(15)
    return site


@pytest.mark.parametrize("is_rediscovered", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_dead_leaf_is_one_finding_and_one_row_though_its_links_return_one_by_one(view, is_rediscovered):
    site = running(rails=True, **VIEWS[view])
    site.dead.add("leaf1")
    site.run(10)
    if is_rediscovered:
        site.send_topology()
    [finding] = site.run(90).findings
    assert (finding.kind, finding.severity, finding.switches, finding.nodes) == (
        "switch_down",
        "critical",
        ["leaf1"],
        [],
    )
    assert (finding.affected, len(finding.links)) == (["gpu0", "gpu1", "gpu2", "gpu3"], 6)
    assert finding.jobs == ([] if view == "sweeps only" else ["4100"])
    site.dead.clear()
    site.down = site.ends_of("leaf1")
    for end in sorted(site.down):
        site.down.discard(end)
        site.counters[end]["link_downed"] += 1
        site.counters[site.peers[end]]["symbol_error"] += 500
        assert [kind for kind, _ in kinds(site.run(10))] == ["switch_down"]
    site.send_topology()
    assert site.run(200).findings == []
    assert [row[:3] for row in spans(site)] == [("switch_down", "critical", 20)]
    assert 115 <= spans(site)[0][3] <= 165


def test_a_dead_spine_hides_neither_an_older_fault_nor_a_later_one_and_a_restart_changes_nothing():
    site = running(groups=3)
    site.down.add(("leaf0", 33))
    site.run(100)
    site.dead.add("spine0")
    site.run(50)
    site.down.add(("gpu5", 0))
    before = site.run(15)
    assert kinds(before) == [("link_down", "critical"), ("switch_down", "warning"), ("link_down", "warning")]
    assert len(before.findings[1].affected) == 12
    restart(site)
    for _ in range(30):
        assert [(f.id, f.severity, f.since) for f in site.run(5).findings] == [
            (f.id, f.severity, f.since) for f in before.findings
        ]


def test_a_cable_that_stays_down_after_its_switch_has_returned_gets_its_own_finding():
    site = running()
    site.dead.add("spine1")
    site.run(60)
    site.dead, site.down = set(), {("spine1", 2)}
    assert "spine1 is back" in site.run(60).summary
    [finding] = site.run(130).findings
    assert (finding.kind, finding.links[0].label) == ("link_down", "leaf1/34 -> spine1/2")


def test_two_cables_of_a_live_switch_are_two_findings():
    site = running()
    site.down |= {("gpu0", 0), ("gpu1", 1)}
    assert kinds(site.run(15)) == [("link_down", "critical")] * 2


def test_agents_that_fall_silent_with_their_leaf_add_nothing():
    site = running()
    site.dead.add("leaf0")
    site.agents -= {"gpu0", "gpu1", "gpu2", "gpu3"}
    assert kinds(site.run(100)) == [("switch_down", "critical")]
    assert site.health(["gpu2"]).status == "critical"


def test_the_leaves_of_a_rail_are_one_finding():
    site = running(groups=3, rails=True)
    site.dead |= {"leaf1", "leaf3", "leaf5"}
    [finding] = site.run(100).findings
    assert (finding.switches, len(finding.affected)) == (["leaf1", "leaf3", "leaf5"], 12)
    assert "rail of mlx5_1" in finding.summary


def test_the_same_port_on_many_nodes_is_one_finding_until_the_last_is_repaired():
    site = running(groups=4, swept=False, topology=False)
    site.down = {(name, 1) for name in site.names[:12]}
    [finding] = site.run(60).findings
    assert (finding.severity, finding.nodes, finding.jobs) == ("critical", sorted(site.names[:12]), ["4100"])
    site.down.add(("gpu15", 1))
    assert [own.nodes for own in site.run(15).findings if own.id != finding.id] == [["gpu15"]]
    site.down = {("gpu3", 1)}
    assert [(own.id, own.nodes) for own in site.run(100).findings] == [(finding.id, ["gpu3"])]
    assert (site.health(["gpu3"]).status, site.health(["gpu4"]).status) == ("critical", "healthy")


def test_a_switch_that_restarts_between_two_readings_is_one_event():
    site = running()
    site.events = {side: {"link_downed": 1} for end in site.ends_of("leaf0") for side in (end, site.peers[end])}
    site.run(5)
    site.events = {}
    assert site.run(100).findings == []
    assert [(row.finding.severity, row.finding.switches) for row in history(site)] == [("info", ["leaf0"])]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("rails", [False, True])
def test_reboots_are_neither_critical_nor_flaps(view, rails):
    site, seen = running(rails=rails, **VIEWS[view]), []

    def run(seconds):
        seen.extend(kinds(site.run(5)) for _ in range(seconds // 5))

    for _ in range(3):
        site.down = site.ends_of("gpu1")  # The links go first, while the agent still reports.
        run(15)
        site.dead.add("gpu1")
        run(60)
        site.boot("gpu1")
        run(20)
        site.down = {("gpu1", 1)}
        site.events = {("gpu1", 0): {"link_downed": 1, "symbol_error": 400}}
        run(5)
        site.events = {}
        run(30)
        site.down = set()
        assert site.run(20).status == "healthy"
    assert {own for found in seen for own in found} <= {("node_stale", "warning"), ("link_down", "warning")}
    assert max(map(len, seen)) == 1
    assert [row[:2] for row in spans(site)] == [("node_stale", "warning")] * 3


def test_a_port_that_does_not_come_up_after_a_boot_is_critical_once_it_has_had_its_time():
    site = running()
    site.boot("gpu1")
    site.down.add(("gpu1", 0))
    assert "gpu1 is starting" in site.run(100).summary
    assert site.health(["gpu1"]).status == "degraded"
    assert kinds(site.run(80)) == [("link_down", "critical")]


def test_a_reboot_does_not_excuse_a_fault_from_before_it():
    site = running()
    site.down.add(("gpu1", 0))
    site.run(100)
    site.dead.add("gpu1")
    site.run(60)
    site.boot("gpu1")
    assert {site.run(5).status for _ in range(40)} == {"critical"}
    assert [row for row in spans(site) if row[0] == "link_down"] == [("link_down", "critical", 20, None)]


def test_a_node_that_loses_all_its_links_and_stays_on_is_one_critical_finding():
    site = running(rails=True)
    site.down = site.ends_of("gpu1")
    assert kinds(site.run(15)) == [("link_down", "warning")]
    assert kinds(site.run(25)) == [("link_down", "critical")]
    restart(site)
    assert kinds(site.run(15)) == [("link_down", "critical")]
    site.agents.discard("gpu1")
    assert site.run(100).status == "critical"


def test_the_switch_shows_a_dead_cable_of_a_node_whose_agent_is_silent():
    site = running()
    site.agents.discard("gpu1")
    site.run(100)
    site.down.add(("gpu1", 0))
    assert [(f.kind, f.nodes) for f in site.run(15).findings] == [("link_down", ["gpu1"]), ("node_stale", ["gpu1"])]


@pytest.mark.parametrize("name", ["gpu1", "leaf1", "spine0"])
def test_what_is_forgotten_stays_forgotten_while_the_topology_still_shows_it(name):
    site = running(agents=name == "gpu1")
    site.dead.add(name)
    assert len(site.run(60).findings) == 1
    assert site.engine.forget(name)
    assert site.run(60).findings == []
    restart(site)
    assert site.run(100).findings == []


@pytest.mark.parametrize("kind", ["link_down", "link_degraded", "link_flapping"])
def test_a_cables_fault_and_its_repair_raise_no_congestion(kind):
    cluster, engine, seen = Cluster(), Engine(Thresholds(), START), set()
    engine.set_topology(parse_topology(cluster.topology_text()))
    engine.add_routes(parse_routes(cluster.routes_text()))
    cluster.start_job(["gpu01", "gpu02", "gpu03", "gpu04"])
    for number in range(1, 56):
        if number in (5, 42):
            (cluster.plant if number == 5 else cluster.lift)(kind)
        for report in cluster.advance(5, now := START + 5 * number):
            engine.ingest(report, now)
        engine.assess(now)
        seen |= {(f.kind, bool(f.affected), *f.jobs) for f in health_of(engine, now).findings if f.is_serious}
    assert [(*own[:2], len(own)) for own in seen] == [(kind, True, 3)]


@pytest.mark.parametrize(("count", "findings"), [(2, 16), (8, 1)])
def test_the_same_fault_inside_many_nodes_is_one_finding(count, findings):
    fleet = Fleet(*(Node(f"gpu{n}", ports=1) for n in range(count)))
    for states in ([1] * 18, [0] * 18):
        for node in fleet.nodes:
            node.extra = {"gpus": [gpu(index, states) for index in range(8)]}
        health = fleet.run(10)
    assert kinds(health) == [("nvlink_down", "critical")] * findings


@pytest.mark.parametrize("view", VIEWS)
def test_durations_go_by_the_readings_own_time_however_fast_they_arrive(view):
    site = running(rails=True, **VIEWS[view])
    site.is_hurried = True
    site.dead.add("leaf1")
    assert [kinds(site.run(60)) for _ in range(2)] == [[("switch_down", "critical")]] * 2
    site.dead, site.down = set(), {("gpu1", 1)}
    assert kinds(site.run(60)) == [("switch_down", "critical")]
    assert [(f.kind, f.nodes) for f in site.run(140).findings] == [("link_down", ["gpu1"])]
    site.down = set()
    assert site.run(70).findings == []
    site.boot("gpu2")
    site.down = site.ends_of("gpu2")
    assert kinds(site.run(100)) == [("node_stale", "warning")]
    site.down, site.events = set(), {end: {"port_xmit_discards": 9} for end in (("gpu0", 0), ("leaf0", 1))}
    assert kinds(site.run(30)) == [("packet_loss", "warning")]


def test_booting_all_the_nodes_of_a_leaf_is_no_dead_switch():
    site = running(size=2, swept=False)
    for name in ("gpu0", "gpu1"):
        site.boot(name)
        site.down |= site.ends_of(name)
    assert kinds(site.run(90)) == [("node_stale", "warning")] * 2


def test_a_switch_that_dies_three_times_leaves_no_flapping_cables_and_is_stored_at_its_worst():
    site = running(size=2)
    for _ in range(3):
        site.dead.add("leaf0")
        site.run(30)
        site.dead.clear()
        site.run(90)
    assert site.run(180, 30).findings == []
    assert all("leaf0 is down" in row.finding.summary for row in history(site))


@pytest.mark.parametrize("swept", [False, True])
def test_the_one_link_nodes_of_a_leaf_that_shut_down_together_are_no_dead_switch(swept):
    site = running(size=2, adapters=1, swept=swept)
    site.is_swept = False  # It all happens between two sweeps.
    site.down = site.ends_of("gpu0") | site.ends_of("gpu1")
    assert kinds(site.run(15)) == [("link_down", "warning")] * 2
    site.dead, site.is_swept = {"gpu0", "gpu1"}, swept
    assert kinds(site.run(40)) == [("node_stale", "warning")] * 2
    assert [row[:2] for row in spans(site)] == [("node_stale", "warning")] * 2


def test_a_dead_leaf_of_one_link_nodes_is_named_once_their_agents_have_gone_on():
    site = running(size=2, adapters=1, swept=False)
    site.dead.add("leaf0")
    assert kinds(site.run(40)) == [("switch_down", "critical")]
    assert spans(site) == [("switch_down", "critical", 20, None)]


def test_a_link_that_was_repaired_just_before_a_shutdown_keeps_its_true_end():
    site = running(size=2)
    site.down = {("gpu1", 0)}
    site.run(50)
    site.down = set()
    site.run(35)
    site.dead.add("gpu1")
    assert kinds(site.run(60)) == [("node_stale", "warning")]
    assert spans(site)[0] == ("link_down", "critical", 20, 65)


def test_a_restart_does_not_bring_back_the_errors_of_a_cable_that_was_replaced():
    site, end = running(size=1), ("leaf0", 33)
    site.events = {end: {"symbol_error": 50}}
    assert kinds(site.run(15)) == [("link_errors", "warning")]
    site.events, site.down = {}, {end}
    site.run(15)
    site.down = set()
    assert site.run(70).findings == []
    restart(site)
    assert site.run(15).findings == []


@pytest.mark.parametrize(("sent_words", "found"), [(10, []), (2000, [("link_errors", "warning")])])
def test_errors_in_a_gap_of_the_sweeps_count_unless_a_reset_hides_whether_the_link_trained(sent_words, found):
    site = running(size=1)
    counters = site.counters["leaf0", 33]
    counters["port_xmit_data"] = 1000
    site.run(5)
    site.is_swept = False
    site.run(60)
    site.is_swept = True
    counters.update(port_xmit_data=sent_words, symbol_error=150)
    assert kinds(site.run(5)) == found


def test_a_restart_during_a_boot_leaves_the_links_their_time_to_train():
    site = running(size=2)
    site.dead.add("gpu1")
    site.run(60)
    site.boot("gpu1")
    site.down = {("gpu1", 0)}
    site.run(40)
    restart(site)
    assert kinds(site.run(15)) == [("node_stale", "warning")]


def test_a_link_that_was_down_with_its_switch_has_time_to_train_after_a_boot():
    site = running(size=2, swept=False)
    site.dead.add("leaf0")
    site.run(60)
    site.dead = {"gpu1"}
    site.run(180, 30)
    site.boot("gpu1")
    site.down = {("gpu1", 0)}
    assert kinds(site.run(15)) == [("node_stale", "warning")]
    assert kinds(site.run(150)) == [("link_down", "critical")]


def test_a_link_that_is_down_at_one_reading_on_each_side_of_a_restart_has_its_row():
    site = running(size=2, swept=False)
    site.down = {("gpu1", 0)}
    site.run(5)
    restart(site)
    assert kinds(site.run(5)) == [("link_down", "critical")]
    assert spans(site) == [("link_down", "critical", 20, None)]


def test_a_flapping_link_that_is_caught_down_has_one_row_from_its_first_loss():
    site, end = running(size=2, swept=False), ("gpu1", 0)
    for down, losses, seconds in ((set(), 1, 10), ({end}, 1, 10), (set(), 1, 5)):
        site.down = down
        site.counters[end]["link_downed"] += losses
        site.run(seconds)
    assert [row for row in spans(site) if row[1] != "info"] == [("link_flapping", "critical", 20, None)]


def test_a_restart_does_not_excuse_a_link_that_trained_after_a_boot_and_then_failed():
    site = running(size=2)
    site.boot("gpu1")
    site.run(20)
    site.down = {("gpu1", 0)}
    site.run(5)
    restart(site)
    assert kinds(site.run(10)) == [("link_down", "critical")]


@pytest.mark.parametrize(
    ("names", "seconds", "is_news"), [(["gpu1"], 20, False), (["gpu1"], 50, True), (["gpu1", "gpu2"], 20, True)]
)
def test_waiting_on_the_nodes_that_were_just_behind_a_known_root_is_no_news(names, seconds, is_news):
    ledger = Engine(Thresholds(), START).ledger
    common = {"severity": "warning", "since": START, "summary": "", "next_step": ""}
    link = Link.between(LinkEnd(switch="leaf0", port=1), None)
    for time, affected in ((START + 10, ["gpu0", "gpu1"]), (START + 15, ["gpu0"])):
        root = Finding(id="root", kind="incast", links=[link], affected=affected, last_seen=time, **common)
        ledger.update([root], (), time, lambda _: 0.0)
    jam = Finding(id="jam", kind="congestion", affected=names, last_seen=START + 10 + seconds, **common)
    ledger.update([jam], (), START + 70, lambda _: 0.0)
    assert ("jam" in ledger.opened_at) == is_news


def test_a_warning_that_fades_to_info_ends_when_it_was_last_a_warning():
    fleet = Fleet()
    for time, severity in ((START + 10, "warning"), (START + 20, "info")):
        finding = Finding(id="a", kind="incast", severity=severity, since=START, summary="", next_step="")
        fleet.engine.ledger.update([finding], (), time, lambda _: 0.0)
    fleet.engine.ledger.close("a")
    assert spans(fleet) == [("incast", "warning", 0, 10)]


def test_a_shutdown_is_not_the_third_loss_of_a_link_that_has_bounced_twice():
    site = running(size=2, swept=False)
    site.counters["gpu1", 0]["link_downed"] = 2
    site.run(10)
    site.down = site.ends_of("gpu1")
    site.counters["gpu1", 0]["link_downed"] = 3
    assert kinds(site.run(15)) == [("link_down", "warning")]


def test_an_adapter_that_vanishes_is_no_sign_of_a_dead_switch():
    site = running(size=2, adapters=2, rails=True, swept=False)
    site.unread, site.down = {("gpu0", 0)}, {("gpu1", 0)}
    assert kinds(site.run(40)) == [("link_down", "critical")] * 2
