"""Reports that are late, repeated, gapped or badly timed."""

import pytest

from netmon.base.errors import InputError
from netmon.state.port_columns import TOTALS
from tests.fleet import START, Fleet, Node, kinds


def first_port(fleet):
    fleet.health()
    return fleet.engine.state.nodes["gpu01"].ports["mlx5_0/1"]


def sent_bytes(fleet):
    port = first_port(fleet)
    return port.columns.totals[TOTALS["tx"], port.row]


def busy_node():
    node = Node()
    node.set_load(send=0.5)
    return node


def test_no_data_is_unknown_and_so_is_old_data():
    fleet = Fleet(Node())
    assert fleet.health().status == "unknown"
    assert fleet.run(10).status == "healthy"
    fleet.nodes.clear()
    assert (fleet.run(35).status, kinds(fleet.health())) == ("unknown", [("node_stale", "warning")])


def test_one_silent_node_degrades_the_fabric_but_not_the_other_nodes():
    fleet = Fleet(Node("gpu01"), Node("gpu02"))
    fleet.run(10)
    fleet.nodes.pop()
    assert fleet.run(35).status == "degraded"
    asked = (["gpu01"], ["gpu02"], ["gpu01", "never"], [])
    assert [fleet.health(names).status for names in asked] == ["healthy", "unknown", "degraded", "unknown"]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [0, 1, 1, 0, 2, 3, 4, 4], [0, 2, 1, 4, 3], [0, 4]])
def test_repeated_late_and_missing_reports_give_the_same_rate(order):
    node, fleet = busy_node(), Fleet()
    reports = [node.report(START + 5 * n) for n in range(5)]
    for index in order:
        fleet.ingest(reports[index], START + 20)
    assert {slot.sending_seconds / slot.seconds for slot in first_port(fleet).slots} == {0.5}
    assert sent_bytes(fleet) == 20 * 25e9


def test_a_repeat_with_other_content_changes_nothing():
    node, fleet = Node(), Fleet()
    fleet.ingest(node.report(START))
    node.ports[0]["state"] = "DOWN"
    assert fleet.ingest(node.report(START)) is None
    assert fleet.health().status == "healthy"


def test_a_reboot_makes_no_rate_and_no_errors_and_a_straggler_from_before_it_is_ignored():
    node = busy_node()
    fleet = Fleet(node)
    fleet.run(20)
    straggler = node.report(fleet.now + 1)
    node.boot_id = "boot-2"
    node.ports[0]["counters"].update(port_xmit_data=10**13, symbol_error=60_000)
    fleet.run(10)
    fleet.ingest(straggler)
    assert kinds(fleet.run(10)) == []
    assert sent_bytes(fleet) == 30 * 25e9


@pytest.mark.parametrize("off_seconds", [-600, 600])
@pytest.mark.parametrize("own_agent", [True, False])
def test_a_clock_that_is_off_or_jumps_does_not_make_a_live_node_stale(off_seconds, own_agent):
    node, fleet = busy_node(), Fleet()
    for step in range(40):
        fleet.now += 5
        node.extra = {"monotonic_seconds": 5.0 * step, "age_seconds": 0.0} if own_agent else {}
        fleet.ingest(node.report(fleet.now + (off_seconds if step < 20 else -off_seconds)))
        if step in (19, 39) or own_agent:
            assert fleet.health().status == "healthy"


@pytest.mark.parametrize("extra", [{}, {"age_seconds": 3600.0}])
def test_a_backlog_of_old_reports_is_not_fresh_data(extra):
    node, fleet = Node(), Fleet()
    node.extra = extra
    for step in range(10):
        fleet.ingest(node.report(START - 3600 + 5 * step))
    assert fleet.health().status == "unknown"


def test_two_machines_under_one_name_are_told_so():
    one, other, fleet = Node(), Node(), Fleet()
    other.boot_id = "another machine"
    fleet.ingest(one.report(START + 1), START + 1)
    fleet.ingest(other.report(START + 2), START + 2)
    fleet.ingest(one.report(START + 6), START + 6)
    with pytest.raises(InputError, match="two machines report as gpu01"):
        fleet.ingest(other.report(START + 7), START + 7)


def test_a_partition_is_one_finding():
    fleet = Fleet(*(Node(f"gpu{n:02}", ports=1) for n in range(41)))
    fleet.run(10)
    del fleet.nodes[1:]
    [finding] = fleet.run(35).findings
    assert (finding.kind, len(finding.nodes)) == ("node_stale", 40)


def test_a_node_that_is_gone_for_good_is_forgotten():
    fleet = Fleet(Node("gpu01"), Node("gpu02"), forget_seconds=100)
    fleet.run(10)
    fleet.nodes.pop()
    assert fleet.run(95).status == "degraded"
    assert (fleet.run(10).status, fleet.health().coverage.nodes) == ("healthy", 1)
