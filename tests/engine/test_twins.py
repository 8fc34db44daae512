"""Two agents under one name, and what only looks like it."""

import pytest

from netmon.base.errors import InputError
from tests.fleet import Fleet, Node, kinds

TWINS = [("misconfigured", "warning")]


def report_for(fleet, seconds, *agents, age_seconds=0.0):
    """Each agent is a boot id and an agent id."""
    for _ in range(seconds // 5):
        for boot_id, agent_id in agents:
            fleet.now += 5 / len(agents)
            report = Node().report(fleet.now - age_seconds)
            try:
                fleet.ingest(report | {"boot_id": boot_id, "agent_id": agent_id, "age_seconds": age_seconds})
            except InputError as error:
                assert "two machines" in str(error)
        fleet.health()
    return fleet.health()


@pytest.mark.parametrize(
    ("other", "summary"), [(("b", "2"), "Two machines"), (("b", None), "Two machines"), (("a", "2"), "Two agents")]
)
@pytest.mark.parametrize("survivor", [0, 1])
def test_twins_are_a_finding_until_one_stops(other, summary, survivor):
    fleet, agents = Fleet(), [("a", "1"), other]
    health = report_for(fleet, 20, *agents)
    assert (kinds(health), health.summary.startswith(summary)) == (TWINS, True)
    assert report_for(fleet, 120, agents[survivor]).status == "healthy"


@pytest.mark.parametrize("boots", ["aaaa", "abcd"])
def test_restarts_and_reboots_are_not(boots):
    fleet = Fleet()
    for number, boot_id in enumerate(boots):
        assert kinds(report_for(fleet, 15, (boot_id, str(number)))) == []


def test_nor_is_a_short_handover_or_the_old_agents_late_buffer():
    fleet, old, new = Fleet(), ("a", "1"), ("a", "2")
    report_for(fleet, 60, old)
    report_for(fleet, 10, old, new)
    for _ in range(4):
        report_for(fleet, 5, new)
        assert kinds(report_for(fleet, 5, old, age_seconds=60)) == []
