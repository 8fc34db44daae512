"""`check` and the collector judge a node by the same rules."""

import pytest
from msgspec.structs import replace

from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings
from netmon_agent.sources.base import Every
from tests.agent.check.bench import DOWN, HALF_RATE
from tests.fleet import Fleet, kinds

CHANGES = {
    "nothing": (lambda node, gpus: None, None),
    "port down": (lambda node, gpus: node.set("mlx5_4", DOWN), ("link_down", "critical")),
    "half rate": (lambda node, gpus: node.set("mlx5_4", HALF_RATE), ("link_degraded", "critical")),
    "adapter gone": (lambda node, gpus: node.remove("mlx5_4"), ("link_down", "critical")),
    "errors": (lambda node, gpus: node.add("mlx5_4", "symbol_error", 200), ("link_errors", "warning")),
    "flaps": (lambda node, gpus: node.add("mlx5_4", "link_downed", 4), ("link_flapping", "critical")),
    "nvlink down": (lambda node, gpus: gpus[1].states.__setitem__(3, 0), ("nvlink_down", "critical")),
    "narrow gpu": (lambda node, gpus: gpus[1].numbers.update(GetCurrPcieLinkWidth=4), ("pcie_degraded", "critical")),
    "lost gpu": (lambda node, gpus: setattr(gpus[1], "lost", True), ("pcie_degraded", "critical")),
    "none registered": (lambda node, gpus: [g.fabric.update(status=999) for g in gpus], ("nvlink_fabric", "critical")),
    "hot gpu": (
        lambda node, gpus: gpus[1].numbers.update(GetCurrentClocksEventReasons=0x48),
        ("gpu_throttled", "warning"),
    ),
    "limited": (lambda node, gpus: gpus[1].fabric.update(healthSummary=3), ("nvlink_fabric", "warning")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_same_node_gets_the_same_verdict(node, gpus, name, monkeypatch):
    monkeypatch.setattr(Every, "due", lambda *_: True)  # This stands for the wait until slow values are read again.
    fleet, (change, fault) = Fleet(), CHANGES[name]

    with Sampler(AgentSettings(node="n1"), node.root) as sampler:

        def send_reports(count):
            for _ in range(count):
                fleet.now += 5
                report = sampler.read()
                fleet.engine.ingest(replace(report, time=fleet.now, monotonic_seconds=fleet.now), fleet.now)

        node.check()
        send_reports(1)
        change(node, gpus)
        checked = node.check()
        send_reports(2)
    health = fleet.health()
    assert checked["faults"] == [own for own in kinds(health) if own[1] != "info"] == ([fault] if fault else [])
    assert checked["status"] == health.status
    assert fault is None or checked["summary"] == health.summary
