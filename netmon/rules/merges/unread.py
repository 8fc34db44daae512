"""Switches, ports and counters that the sweeps should read and do not. A fault may explain them, so it is a merge."""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.rules.merges.scene import Scene
from netmon.rules.registry import merge
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.switches import SwitchState
from netmon.topology.graph import End

_NAMED, _LISTED = 4, 256
_FOLLOWED_PORTS = 2048  # With more unread ports than this, no fault explains them, and following each is too slow.
# With this few ports unread, nearly every cable's state and load still show at its far end.
_GAP_RATIO, _GAPS_OF_A_SWITCH = 0.05, 8


@merge
def unread_switches(scene: Scene, findings: list[Finding]) -> list[Finding]:
    # A switch that has returned is read again only once the sweeper has found it.
    known = (*findings, *scene.open_of("switch_down"))
    dead = {guid for finding in known if finding.kind == "switch_down" for guid in finding.facts.switch_guids}
    fabrics = [fabric for fabric in scene.state.fabrics.values() if fabric.swept_until > scene.now]
    return findings + [fabric.claim(finding) for fabric in fabrics for finding in _findings(scene, fabric, dead)]


def _findings(scene: Scene, fabric: Fabric, dead: Container[str]) -> Iterator[Finding]:
    switches, ports = fabric.switches, fabric.switches.table.in_use()
    if len(rows := fabric.overdue_rows()) and len(rows := _unexplained(fabric, rows, dead)):
        answering = np.bincount(ports.owner, (ports.due_seconds >= fabric.swept_seconds) & (ports.stale_at > 0))
        silent = [switch for switch in _owners(fabric, rows) if not answering[switch.number]]
        apart = rows[~np.isin(ports.owner[rows], [switch.number for switch in silent])]
        names = sorted(fabric.switch_name(switch.guid) for switch in silent)
        lost = [_few(names, len(names))] if names else []
        lost += [_ports_text(fabric, apart)] if len(apart) else []
        step = f"Check that the switch is up. If it is gone for good: netmon forget {names[0]}." if names else None
        due_at = fabric.swept_at - (fabric.swept_seconds - ports.due_seconds[rows])
        since = float(np.where(ports.seen_at[rows] > 0, ports.seen_at[rows], due_at).min())
        problem = f"The sweeps do not reach {', nor '.join(lost)}"
        finding = _finding(scene, fabric, "switches", rows, since, problem, step)
        yield replace(finding, severity="info") if not silent and _are_gaps(fabric, rows) else finding
    rows = np.flatnonzero(ports.counters_are_lost)
    if len(rows := rows[(ports.fabric[rows] == fabric.number) & (ports.stale_at[rows] > scene.now)]):
        since = float((ports.seen_at[rows] - switches.columns.uncounted_seconds[:, rows].max(axis=0)).min())
        yield _finding(
            scene, fabric, "counters", rows, since, f"The sweeps get no counters from {_ports_text(fabric, rows)}"
        )


def _are_gaps(fabric: Fabric, rows: Array) -> bool:
    """True for a few scattered ports that no sweep has ever read. That is how the site is, and nothing was lost."""
    ports = fabric.switches.table.in_use()
    is_few = len(rows) <= _GAP_RATIO * len(fabric.expected_rows(ports.owner > 0))
    is_scattered = np.bincount(ports.owner[rows]).max() <= _GAPS_OF_A_SWITCH
    return bool(is_few and is_scattered and not ports.best_gbps[rows].any())


def _owners(fabric: Fabric, rows: Array) -> list[SwitchState]:
    return [fabric.switches.by_number[number] for number in np.unique(fabric.switches.columns.owner[rows]).tolist()]


def _unexplained(fabric: Fabric, rows: Array, dead: Container[str]) -> Array:
    """Leaves out the ports of dead and forgotten switches, and those whose cable is known to be down."""
    switches, owners = fabric.switches, _owners(fabric, rows)
    is_few = len(rows) <= _FOLLOWED_PORTS
    gone = [s.number for s in owners if s.guid in dead or (is_few and not s.seen_at and _was_forgotten(fabric, s.guid))]
    rows = rows[~np.isin(switches.columns.owner[rows], gone)]

    def is_down(end: End) -> bool:
        far = fabric.port_at(peer) if (peer := fabric.peer(end)) else None
        return (far is not None and not far.is_up) or end in fabric.lost_ends

    return (
        rows[[not is_down(switches.end_of(row)) for row in rows.tolist()]] if 0 < len(rows) <= _FOLLOWED_PORTS else rows
    )


def _was_forgotten(fabric: Fabric, guid: str) -> bool:
    """A topology that still shows a forgotten switch brings it back at a restart. Its neighbours have given it up."""
    ports = list(filter(None, map(fabric.switches.port, fabric.cables_of(guid).values())))
    return bool(ports) and all(port.is_retired for port in ports)


def _few(names: list[str], count: int) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {count - _NAMED} more" if count > _NAMED else "")


def _labels(fabric: Fabric, rows: Array) -> list[str]:
    return [fabric.link_end(fabric.switches.end_of(row)).label for row in rows.tolist()]


def _ports_text(fabric: Fabric, rows: Array) -> str:
    return f"{count_text(len(rows), 'switch port')} ({_few(_labels(fabric, rows[:_NAMED]), len(rows))})"


def _finding(
    scene: Scene, fabric: Fabric, name: str, rows: Array, since: float, problem: str, next_step: str | None = None
) -> Finding:
    owners = _owners(fabric, rows)
    # The hosts' own links are what is certainly out of sight.
    leaves = [s.guid for s in owners[:_LISTED] if (own := fabric.topology.switches.get(s.guid)) and not own.tier]
    return Finding(
        id=f"coverage_lost:{name}",
        kind="coverage_lost",
        severity="warning",
        since=since,
        last_seen=fabric.swept_at,
        switches=sorted(fabric.switch_name(switch.guid) for switch in owners) or UNSET,
        affected=sorted({node for guid in leaves for node in scene.state.derived(fabric.nodes_below, guid)}),
        summary=f"{problem}, so a fault there would not be seen",
        evidence=Facts(events=len(rows)).beside(ports=_labels(fabric, rows[:_LISTED]), port_count=len(rows)),
        next_step=next_step or KINDS["coverage_lost"].action,
    )
