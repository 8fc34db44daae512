"""An adapter is its GUID, and what is known of nodes and switches outlasts a restart."""

import pytest

from tests.engine.site import Site, history
from tests.engine.wiring import DOWN, UP, Rails, adapter_guid, faults, restart
from tests.fleet import START, Fleet, Node, gpu, kinds


@pytest.fixture
def node():
    made = Node()
    for number, port in enumerate(made.ports):
        port["guid"], port["counters"]["symbol_error"] = adapter_guid(0, number), 1000 * number
    return made


@pytest.fixture
def fleet(node):
    started = Fleet(node)
    assert started.run(10).status == "healthy"
    return started


def renumber(node):
    for number, port in enumerate(node.ports):
        port["device"] = f"mlx5_{number}"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_renamed_adapter_keeps_its_past(fleet, node, restarts):
    for port in node.ports:
        port.update(device=port["device"].replace("mlx5_", "ibp"), rate_gbps=200)
    if restarts:
        restart(fleet)
    findings = fleet.run(10).findings
    assert [f.summary for f in findings] == [
        f"gpu01/ibp{number}/1 runs at 200 Gb/s, where it has run at 400" for number in range(4)
    ]


def test_adapters_that_swap_names_keep_their_own_counters(fleet, node):
    node.ports.reverse()
    renumber(node)
    assert kinds(fleet.run(15)) == []


def test_a_new_adapter_under_an_old_name_brings_no_errors(fleet, node):
    node.ports[0]["guid"], node.ports[0]["counters"]["symbol_error"] = adapter_guid(9, 0), 5000
    assert kinds(fleet.run(15)) == []


def test_ports_that_share_a_guid_are_told_apart_by_name(node):
    for port in node.ports:
        port["guid"] = adapter_guid(0, 0)
    node.ports.reverse()
    fleet = Fleet(node)
    fleet.run(10)
    node.ports.pop()
    assert faults(fleet.run(15)) == [("link_down", "gpu01/mlx5_0/1")]


@pytest.mark.parametrize("returning_guid", [adapter_guid(0, 1), adapter_guid(9, 0)], ids=["repaired", "replaced"])
def test_a_lost_adapter_is_missed_though_another_has_taken_its_name(fleet, node, returning_guid):
    lost, node.boot_id = node.ports.pop(1), "boot-2"
    renumber(node)
    [finding] = fleet.run(15).findings
    assert (finding.severity, finding.summary) == ("critical", f"gpu01/{lost['guid']}/1 has vanished from its node")
    restart(fleet)
    assert [own.id for own in fleet.run(80).findings] == [finding.id]

    node.ports.insert(1, lost | {"guid": returning_guid})
    node.boot_id = "boot-3"
    renumber(node)
    health = fleet.run(75)
    assert (health.status, health.coverage.host_ports) == ("healthy", 4)


def test_what_broke_while_the_collector_was_away_is_found(fleet, node):
    node.extra["gpus"] = [gpu(0)]
    fleet.run(5)
    restart(fleet)
    node.ports.pop()
    node.extra["gpus"] = [gpu(0, [1] * 17 + [0])]
    assert fleet.health().status == "unknown"
    assert kinds(fleet.run(10)) == [("link_down", "critical"), ("nvlink_down", "critical")]


def test_an_open_finding_keeps_its_id_and_start_and_closes_only_after_readings(fleet, node):
    node.ports[1].update(DOWN)
    [before] = fleet.run(10).findings
    restart(fleet)
    [after] = fleet.run(10).findings
    assert (after.id, after.since) == (before.id, before.since)
    restart(fleet)
    node.ports[1].update(UP)
    assert [fleet.run(seconds).status for seconds in (50, 20)] == ["critical", "healthy"]


@pytest.mark.parametrize(
    ("silent", "finding_id"),
    [([0], "node_stale:gpu0"), ([6], "coverage_lost:switches"), ([3, 4, 5, 6], "node_stale:sm/sweeper")],
)
def test_a_node_switch_or_sweeper_that_does_not_come_back_is_missed(silent, finding_id):
    fabric = Rails()
    fabric.run(10)
    restart(fabric)
    fabric.nodes = [sender for place, sender in enumerate(fabric.nodes) if place not in silent]
    assert fabric.run(20).findings == []
    assert faults(fabric.run(20)) == [(finding_id.partition(":")[0], finding_id)]


def test_a_cable_that_has_left_the_topology_is_still_named_after_a_restart():
    fabric = Rails()
    fabric.run(10)
    fabric.cables.pop()
    fabric.send_topology()
    restart(fabric)
    for label in ("leaf1/34", "spine1/2"):
        fabric.port(label).update(DOWN)
    assert faults(fabric.run(10))[0] == ("link_down", "leaf1/34 -> spine1/2")


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_renamed_node_keeps_its_faults_and_its_old_name_is_not_missed(is_restarted):
    site = Site(adapters=4)
    site.run(15)
    site.unread.add(("gpu1", 3))
    site.run(15)
    site.hosts["gpu1"].name = "renamed"
    site.run(5)
    if is_restarted:
        restart(site)
    assert [len(site.run(5).findings) for _ in range(20)] == [1] * 20
    assert [(row.finding.nodes, row.finding.since - START) for row in history(site)] == [(["renamed"], 20)]
    assert "gpu1" not in site.engine.state.nodes


def test_a_backlog_under_the_old_name_that_comes_after_the_new_one_leaves_no_stale_node():
    site = Site(size=1)
    late = [site.run(5) and next(site.reports(5)) | {"time": site.now + 1, "age_seconds": 100} for _ in range(2)]
    site.hosts["gpu0"].name = "renamed"
    site.run(90)
    for report in late:
        site.ingest(report)
    assert site.run(10).findings == []
    site.down.add(("gpu0", 0))
    site.agents.discard("gpu0")
    assert {name for finding in site.run(40).findings for name in finding.nodes} == {"renamed"}


def test_two_nodes_that_report_the_same_guids_are_both_kept(fleet, node):
    fleet.nodes.append(twin := Node("gpu02"))
    twin.ports = node.ports
    fleet.run(15)
    fleet.nodes.remove(node)
    assert faults(fleet.run(60)) == [("node_stale", "node_stale:gpu01")]


@pytest.mark.parametrize("is_virtual", [False, True])
def test_a_storage_adapter_is_missed_unless_it_is_a_virtual_function(fleet, node, is_virtual):
    node.ports[-1] |= {"role": "storage", "virtual": is_virtual}
    fleet.run(10)
    node.ports.pop()
    assert [finding.severity for finding in fleet.run(15).findings] == ([] if is_virtual else ["warning"])


def test_an_adapter_that_is_newer_than_the_topology_still_has_its_cable():
    site = Site()
    site.run(15)
    site.guids["gpu1", 0] = adapter_guid(9, 0)
    site.run(15)
    site.down.add(("gpu1", 0))
    assert faults(site.run(15)) == [("link_down", "gpu1/mlx5_0/1 -> leaf0/3")]


def test_a_fault_stays_one_row_when_its_adapter_is_renumbered(fleet, node):
    node.ports[0]["state"] = "DOWN"
    fleet.run(60)
    node.boot_id, node.ports = "boot-2", node.ports[::-1]
    renumber(node)
    assert [len(fleet.run(5).findings) for _ in range(20)] == [1] * 20
    assert len(history(fleet)) == 1


def test_a_new_adapter_replaces_one_of_its_model_under_another_name(fleet, node):
    node.ports[0] |= {"device": "mlx5_9", "guid": adapter_guid(9, 0)}
    assert fleet.run(30).findings == []


def test_a_port_that_one_wild_report_had_is_not_missed(fleet, node):
    fleet.run(10)
    node.ports.append(node.ports[0] | {"device": "mlx5_9", "guid": adapter_guid(9, 0)})
    fleet.run(5)
    node.ports.pop()
    assert fleet.run(30).findings == []


def test_a_node_that_loses_one_of_two_adapters_as_it_is_renamed_is_the_same_node():
    site = Site(size=1, swept=False)
    site.run(15)
    site.hosts["gpu0"].name = "renamed"
    site.unread.add(("gpu0", 1))
    assert [(finding.kind, finding.nodes) for finding in site.run(45).findings] == [("link_down", ["renamed"])]
