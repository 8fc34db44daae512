"""A cable's verdict is kept from one sweep to the next, and must not outlast its reason."""

import pytest

from tests.engine.wiring import DOWN, Rails, faults


def sweep(fabric, seconds):
    fabric.now += seconds
    for switch in fabric.switches.values():
        fabric.ingest(switch.report(fabric.now, seconds))
    return fabric.health()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["leaf0/1", "leaf1/1"], [("node_stale", "node_stale:gpu0")]),
        (["leaf0/1"], [("link_down", "leaf0/1 -> gpu0/mlx5_0/1")]),
    ],
)
def test_a_node_that_is_switched_off_is_no_cable_fault_in_a_slow_sweep_of_many_reports(labels, expected):
    fabric = Rails(agents=0)
    sweep(fabric, 30)
    for label in labels:
        fabric.port(label).update(DOWN)
    assert faults(sweep(fabric, 30)) == expected


@pytest.mark.parametrize(("name", "labels"), [("gpu0", ["leaf0/1"]), ("spine1", ["leaf0/34", "leaf1/34"])])
def test_forget_closes_a_lost_cables_finding_at_once_and_for_good(name, labels):
    fabric = Rails(agents=0)
    fabric.run(10)
    fabric.nodes = [switch for own, switch in fabric.switches.items() if own != name]
    for label in labels:
        port = fabric.port(label)
        port.update(DOWN)
        fabric.cables = [c for c in fabric.cables if (port["guid"], port["port"]) not in (c.a, c.b)]
    fabric.send_topology()
    assert [kind for kind, _ in faults(fabric.run(10))] == ["link_down" if name == "gpu0" else "switch_down"]
    assert fabric.engine.forget(name)
    assert faults(fabric.health()) == faults(fabric.run(10)) == []


def test_errors_that_a_switch_counted_do_not_stand_for_ever_once_the_sweeps_stop():
    fabric = Rails()
    fabric.load("leaf0/1")["events"] = {"symbol_error": 50}
    assert faults(fabric.run(15)) == [("link_errors", "gpu0/mlx5_0/1 -> leaf0/1")]
    fabric.nodes = fabric.hosts[:1]
    assert "link_errors" in dict(faults(fabric.run(100)))
    fabric.now += fabric.engine.state.limits.forget_seconds
    assert "link_errors" not in dict(faults(fabric.run(5)))


def test_a_dead_cable_between_switches_stands_while_nothing_reads_it():
    fabric = Rails(agents=0, forget_seconds=1000)
    fabric.port("leaf0/33").update(DOWN)
    fabric.run(10)
    fabric.nodes = []
    for seconds, expected in ((900, ["link_down", "node_stale"]), (200, [])):
        fabric.now += seconds
        fabric.health()
        assert [kind for kind, _ in faults(fabric.health())] == expected


def test_a_slow_host_link_is_called_slow_whatever_errors_its_switch_last_counted():
    fabric = Rails()
    fabric.load("leaf0/1")["events"] = {"symbol_error": 5000}
    fabric.run(15)
    fabric.nodes = fabric.hosts  # The next sweep is not due yet.
    fabric.hosts[0].ports[0]["rate_gbps"] = 200
    assert faults(fabric.run(10)) == [("link_degraded", "gpu0/mlx5_0/1 -> leaf0/1")]
