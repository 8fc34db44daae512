"""Says what an answer could not see, so that "no fault found" claims no more than it should."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Coverage
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.meter import KNOWN
from netmon.state.port_columns import PortColumns
from netmon.state.state import State


def nodes_without_agents(fabric: Fabric) -> tuple[frozenset[str], int]:
    """Returns the nodes of a topology that never had an agent, and the number of further adapters with no name."""
    topology, hosts = fabric.topology, fabric.hosts
    if not topology.has_ports:
        return frozenset(topology.nodes).difference(hosts.nodes), 0
    unread = [topology.adapters[guid] for guid in topology.adapters.keys() - hosts.by_guid.keys()]
    names = [adapter.node for adapter in unread if adapter.kind == "host"]
    # A node may have another name in its adapters' descriptions than for its agent.
    strangers = {name for name in names if name and name not in hosts.nodes}
    strangers = {n for n in strangers if not any(adapter.guid in hosts.by_guid for adapter in topology.adapters_of(n))}
    return frozenset(strangers), names.count(None)


def agents_text(state: State, fabrics: Sequence[Fabric]) -> str | None:
    """Returns a sentence about the share of the topologies' nodes that have an agent, unless all do."""
    found = [state.derived(nodes_without_agents, fabric) for fabric in fabrics if fabric.has_topology]
    names, unnamed = {name for own, _ in found for name in own}, sum(count for _, count in found)
    if not state.nodes or not (names or unnamed):
        return None
    if not names:
        return f"No agent reports on {count_text(unnamed, 'adapter')} of the topology"
    if any(node.is_imported for node in state.nodes.values()):
        return f"The adapters of {brief(names)} are in the topology, and are not read on their nodes"
    return f"Agents run on {len(state.nodes)} of {len(state.nodes) + len(names)} nodes, and not on {brief(names)}"


def blind_spots(
    state: State, fabrics: Sequence[Fabric], host_rows: Array, coverage: Coverage, is_by_name: bool, now: float
) -> list[str]:
    """`host_rows` are the fresh ports of the nodes that were asked about."""
    found = [] if is_by_name or not (agents := agents_text(state, fabrics)) else [agents]
    found += _of_hosts(state, host_rows, coverage)
    # The default fabric may be only a home for the ports that no topology lists.
    for fabric in [fabric for fabric in fabrics if len(fabrics) == 1 or fabric.has_topology or fabric.swept_at]:
        found += (f"In {fabric.name}: {text}" if len(fabrics) > 1 else text for text in _of_switches(fabric, now))
    return [f"{text}." for text in found]


def _of_hosts(state: State, rows: Array, coverage: Coverage) -> Iterator[str]:
    if not coverage.nodes:
        unseen = "GPUs and jobs" if coverage.adapter_ports else "GPUs, adapters and hosts that wait"
        yield f"No agent reports, so {unseen} are not seen"
    if coverage.nodes_stale:
        yield f"There is no fresh report from {coverage.nodes_stale} of {count_text(coverage.nodes, 'node')}"
    if coverage.nodes > coverage.nodes_stale and not coverage.host_ports:
        yield "No RDMA port is read"
    if coverage.nodes > coverage.nodes_stale and not coverage.gpus:
        yield "No GPU is read, so NVLink and PCIe faults and throttling are not seen"
    yield from _of_counters(state.hosts.columns, rows[state.hosts.columns.is_up[rows]], "host port")


def _of_counters(ports: PortColumns, up: Array, noun: str) -> Iterator[str]:
    for is_blind, text in (
        (~ports.has_counters | ports.counters_are_lost, "Counters are not read on {}, so errors are not seen there"),
        (ports.has_stuck_counters, "An error or discard counter is full on {}, and counts no more"),
        (ports.wait_state != KNOWN, "The wait is not known on {}, so congestion is not seen there"),
    ):
        if count := np.count_nonzero(is_blind[up]):
            yield text.format(f"{count} of {count_text(len(up), noun)}")


def _of_switches(fabric: Fabric, now: float) -> Iterator[str]:
    if not fabric.topology.has_ports or not fabric.has_topology:
        yield "No cabling is known, so a link is named by one end only, and a dead switch is not told from its cables"
    if fabric.swept_until <= now:
        yield "The switches are not swept, so faults between switches and the roots of congestion are not seen"
        return
    if not (fabric.topology.has_ports and fabric.has_topology):
        count = sum(own.fabric == fabric.number and own.stale_at > now for own in fabric.switches.by_guid.values())
        yield f"The sweeps read {count} of an unknown number of switches, so they may be missing some"
    ports = fabric.switches.table.in_use()
    if count := len(fabric.expected_rows(ports.stale_at <= now)):
        yield f"There is no fresh reading of {count_text(count, 'switch port')}"
    up = np.flatnonzero((ports.stale_at > now) & ports.is_up & (ports.fabric == fabric.number))
    yield from _of_counters(ports, up, "switch port")
    if len(swept := fabric.swept_adapter_rows(now)):
        yield from _of_counters(fabric.adapters.columns, swept, "swept adapter port")
        hosts = fabric.hosts.columns
        with_agents = int(np.count_nonzero((hosts.stale_at > now) & hosts.is_up & (hosts.fabric == fabric.number)))
        if (count := len(fabric.topology.hosts) - len(swept) - with_agents) > 0:
            yield f"Neither an agent nor a sweep reads {count_text(count, 'adapter port')}"
