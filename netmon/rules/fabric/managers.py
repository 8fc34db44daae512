"""The subnet managers. Without a master, ports stay up and traffic flows, so nothing else shows it."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.health import Finding, Severity
from netmon.model.kinds import KINDS
from netmon.model.report import SubnetManager
from netmon.model.thresholds import Thresholds
from netmon.rules.registry import cluster_rule
from netmon.state.fabric import Fabric
from netmon.state.state import State

EVENT_SECONDS = 600.0  # A failover, or a wave of changed routes, stays in the status for this long.
_ADD_STANDBY = "Many sites run only one. To survive its loss, start a second one with a lower priority on another host."
_FIND_CAUSE = "Read the log of the former master, and start it again if it has stopped."
_TWO_MASTERS = "Check that both have the same sm_key, or stop one of them."


@cluster_rule
def subnet_managers(state: State, now: float) -> Iterator[Finding]:
    for fabric in state.fabrics.values():
        subnet = fabric.subnet
        if subnet.managers is not None and subnet.stale_at > now:
            yield from map(fabric.claim, _present(fabric, state.limits))
        if (failover := subnet.failover) and now < failover.at + EVENT_SECONDS:
            old, new = _name(fabric, failover.old), _name(fabric, failover.new)
            summary = f"The subnet manager on {new} took over as master from the one on {old}"
            finding = _finding(fabric, f"failover:{failover.at:.0f}", "info", summary, _FIND_CAUSE)
            finding.since = finding.last_seen = failover.at
            yield fabric.claim(finding)


def _present(fabric: Fabric, limits: Thresholds) -> Iterator[Finding]:
    subnet = fabric.subnet
    masters, standbys = subnet.in_state("master"), subnet.in_state("standby")
    if len(masters) == 1:
        if not standbys:
            summary = f"The subnet manager on {_name(fabric, masters[0])} has no standby"
            yield _finding(fabric, "no_standby", "info", summary, _ADD_STANDBY)
        return
    # A busy master may miss a query, and a handover passes through a moment with none or two.
    is_in_doubt = masters or subnet.in_state("silent") or subnet.in_state("discovering")
    least_seconds = limits.stale_seconds if is_in_doubt else limits.state_seconds if subnet.master else 0.0
    severity: Severity = "warning" if subnet.seen_at - subnet.odd_since >= least_seconds else "info"
    if masters:
        names = " and ".join(_name(fabric, master) for master in masters)
        finding = _finding(fabric, "masters", severity, f"The subnet managers on {names} are all master", _TWO_MASTERS)
    else:
        summary = "No subnet manager answers as master, so a link that comes up stays unused and no route is repaired"
        summary += f". The last master was on {_name(fabric, subnet.master)}" if subnet.master else ""
        summary += f". The standby on {_name(fabric, standbys[0])} has not taken over" if standbys else ""
        finding = _finding(fabric, "no_master", severity, summary, KINDS["subnet_manager"].action)
    finding.since = subnet.odd_since
    yield finding


def _name(fabric: Fabric, manager: SubnetManager) -> str:
    adapter = fabric.topology.adapters.get(manager.guid)
    known = fabric.node_at(adapter.end) if adapter else fabric.switch_name(manager.guid)
    return known if known and known != manager.guid else manager.description or manager.guid


def _finding(fabric: Fabric, name: str, severity: Severity, summary: str, next_step: str) -> Finding:
    managers = [
        {"name": _name(fabric, own), "guid": own.guid, "state": own.state, "priority": own.priority}
        for own in fabric.subnet.managers or ()
    ]
    return Finding(
        id=f"subnet_manager:{name}",
        kind="subnet_manager",
        severity=severity,
        since=fabric.subnet.seen_at,
        last_seen=fabric.subnet.seen_at,
        summary=summary,
        evidence={"managers": managers},
        next_step=next_step,
    )
