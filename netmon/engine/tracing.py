"""Runs the traffic rules, and keeps what they last found in each fabric.

A replay runs them on the state itself. The collector sends a snapshot to a worker, and reports go on meanwhile.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netmon.model.health import Finding
from netmon.rules.congestion.parameters import LIGHT_RATIO
from netmon.rules.registry import rules
from netmon.state.fabric import Fabric
from netmon.state.port_columns import WAITS
from netmon.state.snapshot import Snapshot
from netmon.state.state import State
from netmon.state.window import MEASURED, SENDING


class Trace(NamedTuple):
    findings: list[Finding]
    began_at: float


def fabrics_that_wait(state: State, now: float) -> list[Fabric]:
    """Returns the fabrics in which the traffic rules could find something.

    A busy port whose wait is unknown counts only where switches are swept, since only a root can implicate it.
    """
    levels: dict[int, int] = {}
    for ports in (state.hosts.columns, state.switches.columns, state.adapters.columns):
        rows = np.flatnonzero(ports.waiting)
        rows = rows[ports.stale_at[rows] > now]
        numbers = ports.fabric[rows]
        levels |= {n: levels.get(n, 0) for n in np.flatnonzero(np.bincount(numbers)).tolist()}
        levels |= dict.fromkeys(np.flatnonzero(np.bincount(numbers[ports.waiting[rows] == WAITS])).tolist(), WAITS)
    fabrics = {state.fabric_numbered(number): level for number, level in levels.items()}
    found = [fabric for fabric, level in fabrics.items() if level == WAITS or fabric.is_swept(now)]
    return found + [own for own in state.fabrics.values() if own not in found and _unread_hosts_may_wait(own, now)]


def _unread_hosts_may_wait(fabric: Fabric, now: float) -> bool:
    """Only hosts wait for a leaf's own links, so without their agents a full one shows no waiting at all."""
    hosts, switches = fabric.hosts.columns, fabric.switches.columns
    if np.count_nonzero((hosts.fabric == fabric.number) & (hosts.stale_at > now)) >= len(fabric.topology.hosts):
        return False
    is_busy = switches.sums[SENDING] > LIGHT_RATIO * switches.sums[MEASURED]
    return bool((is_busy & (switches.fabric == fabric.number) & (switches.stale_at > now)).any())


def trace(state: State, fabric: Fabric, now: float) -> Trace:
    return Trace([fabric.claim(finding) for rule in rules().traffic for finding in rule(state, fabric, now)], now)


def trace_snapshot(snapshot: Snapshot, fabric_name: str, now: float) -> Trace:
    state = snapshot.open()
    return trace(state, state.fabrics[fabric_name], now)
