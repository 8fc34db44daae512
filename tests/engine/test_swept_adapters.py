"""Adapters that the sweeps read, with and without agents on their nodes."""

import pytest

from netmon.engine.tracing import trace_snapshot
from netmon.state.snapshot import snapshot_of
from tests.engine.wiring import Rails, adapter_guid, faults, restart
from tests.fleet import Node


class Swept(Rails):
    """leaf0's reports carry its adapters, whose counters are those of `adapter[N]`."""

    def __init__(self, agents):
        super().__init__(agents)
        self.adapter = [Node(ports=1, guid=adapter_guid(n, 0)) for n in range(3)]
        self.nodes.insert(0, self)

    def report(self, time):
        self.switches["leaf0"].extra = {"adapter_ports": [own.report(time)["ports"][0] for own in self.adapter]}

    def ingest(self, body, arrival=None):
        return body and super().ingest(body, arrival)


def test_errors_at_an_adapter_with_no_agent_are_its_cable_s_also_across_a_restart():
    fleet = Swept(agents=0)
    health = fleet.run(15)
    assert (health.summary, health.coverage.adapter_ports) == (
        "No fault found on 14 switch ports and 3 adapter ports",
        3,
    )
    assert "Neither an agent nor a sweep reads 3 adapter ports." in health.blind_spots
    fleet.adapter[1].set_load(events={"symbol_error": 20})
    fleet.run(10)
    fleet.adapter[1].set_load()
    restart(fleet)
    health = fleet.run(90)
    assert faults(health) == [("link_errors", "leaf0/2 -> gpu1/mlx5_0/1")]
    assert (health.findings[0].nodes, health.findings[0].evidence["errors"]) == (["gpu1"], {"symbol_error": 40})
    assert fleet.run(280).findings == []


def test_losing_sight_of_the_adapter_does_not_end_its_finding():
    fleet = Swept(agents=0)
    fleet.adapter[1].set_load(events={"symbol_error": 20})
    fleet.run(20)
    del fleet.adapter[1]
    assert [kind for kind, _ in faults(fleet.run(120))] == ["link_errors"]


def test_an_agent_wins_and_nothing_is_counted_twice():
    fleet = Swept(agents=0)
    fleet.run(10)
    fleet.nodes.append(fleet.hosts[1])
    fleet.run(10)
    fleet.adapter[1].set_load(events={"symbol_error": 20})
    fleet.hosts[1].load[0] = {"events": {"symbol_error": 20}}
    health = fleet.run(10)
    assert ([own.evidence["errors"] for own in health.findings], health.coverage.adapter_ports) == (
        [{"symbol_error": 40}],
        2,
    )


@pytest.mark.parametrize(("uplink_ratio", "kind"), [(1.0, "route_imbalance"), (0.0, "congestion")])
def test_adapters_that_wait_are_congestion_with_no_agent(uplink_ratio, kind):
    fleet = Swept(agents=0)
    fleet.load("leaf0/33").update(send=uplink_ratio, receive=0)
    fleet.load("spine0/1").update(send=0, receive=uplink_ratio)
    for n, adapter in enumerate(fleet.adapter):
        adapter.set_load(send=0.33, wait=0.67, receive=0)
        fleet.load(f"leaf0/{n + 1}").update(receive=0.33)
    [finding], state = fleet.run(30).findings, fleet.engine.state
    assert (finding.kind, finding.severity, finding.affected) == (kind, "warning", ["gpu0", "gpu1", "gpu2"])
    assert "blocked for 67% of the time" in finding.summary
    [traced] = trace_snapshot(snapshot_of(state, [state.default]), "default", fleet.now).findings
    assert traced.summary == finding.summary
    for own in (*fleet.adapter, *fleet.switches.values()):
        own.set_load()
    assert fleet.run(120).findings == []
