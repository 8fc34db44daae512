"""Subnet managers and routing, from the `subnet` of a sweep's reports."""

import pytest

from netmon.topology.graph import Adapter, Cable, End, Switch, Topology
from netmon.topology.routes import Routes
from tests.engine.wiring import SWITCHES, Rails, adapter_guid, restart

FIRST, SECOND = adapter_guid(0, 0), SWITCHES["spine1"]


def tell(fleet, states=None, **subnet):
    managers = None if states is None else [{"guid": guid, "state": state} for guid, state in states.items()]
    fleet.switches["leaf0"].extra = {"subnet": {"managers": managers, **subnet}}


def found(health):
    return {":".join(finding.id.split(":")[:2]): finding.severity for finding in health.findings}


@pytest.fixture
def fleet():
    fleet = Rails()
    tell(fleet, {FIRST: "master", SECOND: "standby"})
    assert fleet.run(20).findings == []
    return fleet


def test_one_subnet_manager_and_static_routes_are_healthy_also_after_a_restart(fleet):
    tell(fleet, {FIRST: "master"}, switches=[{"guid": guid, "adaptive_routing": False} for guid in SWITCHES.values()])
    before = fleet.run(10)
    assert (before.status, found(before)) == (
        "healthy",
        {"subnet_manager:no_standby": "info", "routing:static": "info"},
    )
    restart(fleet)
    assert fleet.health().findings == before.findings


def test_a_lost_master_warns_and_the_takeover_is_an_event_across_a_restart(fleet):
    tell(fleet, {SECOND: "standby"})
    assert fleet.run(5).status == "healthy"
    [finding] = fleet.run(5).findings
    assert (finding.severity, finding.since) == ("warning", pytest.approx(fleet.now - 5, abs=0.1))
    assert "last master was on gpu0. The standby on spine1 has not taken over" in finding.summary
    restart(fleet)
    tell(fleet, {SECOND: "master"})
    health = fleet.run(70)
    assert health.status == "healthy"
    assert "on spine1 took over as master from the one on gpu0" in health.findings[0].summary
    fleet.now += 595
    assert found(fleet.run(5)) == {"subnet_manager:no_standby": "info"}
    rows = [row.finding for row in fleet.engine.ledger.changes if row.until]
    assert [row.severity for row in rows] == ["warning", "info"]


@pytest.mark.parametrize("states", [{FIRST: "silent", SECOND: "standby"}, {FIRST: "master", SECOND: "master"}])
def test_a_busy_master_or_a_handover_warns_only_if_it_lasts(fleet, states):
    tell(fleet, states)
    assert fleet.run(25).status == "healthy"
    assert fleet.run(15).status == "degraded"


def test_losing_sight_of_the_subnet_managers_does_not_end_the_warning(fleet):
    tell(fleet, {})
    fleet.run(10)
    tell(fleet, None)
    assert found(fleet.run(120)) == {"subnet_manager:no_master": "warning"}


def test_a_wave_over_two_sweeps_is_one_event(fleet):
    for ratio in (0.64, 0.2):
        tell(fleet, rerouted_ratio=ratio)
        [finding] = fleet.run(5).findings
    assert (finding.severity, "changed 64% of the routes" in finding.summary) == ("info", True)
    tell(fleet)
    fleet.now += 600
    assert fleet.run(5).findings == []


@pytest.mark.parametrize(
    ("ports", "is_adaptive", "is_uneven"),
    [
        ([33, 34] * 6, False, False),
        ([33] * 7 + [34] * 5, None, False),
        ([33] * 12, None, True),
        ([33] * 12, True, False),
    ],
)
def test_uneven_routes(fleet, ports, is_adaptive, is_uneven):
    hosts = [Adapter(guid=f"0x{0x900 + n:016x}", port=1, description=f"far{n} mlx5_0", lid=n + 1) for n in range(12)]
    cables = [Cable(host.end, End(SWITCHES["leaf1"], 10 + n), 4, "NDR") for n, host in enumerate(hosts)]
    switches = [Switch(guid=guid, description=name) for name, guid in SWITCHES.items()]
    fleet.engine.set_topology(Topology("ibnetdiscover", switches, fleet.adapters + hosts, fleet.cables + cables))
    fleet.engine.add_routes(Routes({SWITCHES["leaf0"]: bytes([255, *ports])}))
    tell(fleet, switches=[{"guid": SWITCHES["leaf0"], "adaptive_routing": is_adaptive}])
    texts = [finding.summary for finding in fleet.run(5).findings if finding.id == "routing:uneven"]
    assert ["leaf0/33 carries the routes to 12 hosts" in text for text in texts] == [True] * is_uneven
    assert fleet.engine.state.default.may_route(End(SWITCHES["leaf0"], 34), 1) == bool(is_adaptive)
