"""The compact form of /metrics: totals for each switch and node, and the choice of the ports that keep their series."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netmon.collector.metrics.lines import Encoder, label_bytes
from netmon.collector.metrics.ports import COUNTED, as_ratio, time_shares
from netmon.model.health import Finding
from netmon.state.columns import Array
from netmon.state.port_columns import TOTALS, PortColumns
from netmon.state.state import State
from netmon.topology.graph import End

MAX_SWITCH_PORTS_OF_INTEREST, MAX_NODES_OF_INTEREST = 4096, 256


class Totals(NamedTuple):
    owner: str  # This is `node` or `switch`, which is both a label and a part of the metrics' names.
    names: list[str]
    fabrics: list[str | None]
    values: dict[str, Array]

    def lines(self, encoder: Encoder) -> Iterator[bytes]:
        labels = [label_bytes([self.owner], [name], own) for name, own in zip(self.names, self.fabrics, strict=True)]
        for name, column in self.values.items():
            yield from encoder.column(f"netmon_{self.owner}_{name}", labels, column)


def _sum_up(ports: PortColumns, numbers: list[int], now: float) -> dict[str, Array]:
    """Returns the totals of the nodes or switches that have these numbers.

    It runs on a thread, since NumPy lets go of the interpreter's lock and a snapshot would cost as much as the sums.
    Readings may come in meanwhile, which does no harm to sums of counters.
    """
    owners = ports.owner.copy()
    size, is_fresh = int(owners.max(initial=0)) + 1 + max(numbers, default=0), ports.stale_at > now

    def summed(values: Array) -> Array:
        return np.bincount(owners, values, size)[numbers]

    def highest(shares: Array) -> Array:
        found = np.full(size, -1.0)
        np.maximum.at(found, owners, np.where(is_fresh & np.isfinite(shares), shares, -1.0))
        return np.where(found[numbers] < 0, np.nan, as_ratio(found[numbers]))

    used, stall = time_shares(ports)
    values = {"ports_up": summed(ports.is_up & is_fresh), "max_utilization_ratio": highest(used)}
    values["max_stall_ratio"] = highest(stall)
    for name, total in COUNTED.items():
        values[name] = np.where(summed(ports.has_total[TOTALS[total]]), summed(ports.totals[TOTALS[total]]), np.nan)
    return values


async def node_totals(state: State, now: float) -> Totals:
    nodes = [node for node in state.nodes.values() if node.stale_at > now]
    values = await asyncio.to_thread(_sum_up, state.hosts.table.in_use(), [node.number for node in nodes], now)
    return Totals("node", [node.name for node in nodes], [None] * len(nodes), values)


async def switch_totals(state: State, now: float) -> Totals:
    ports = state.switches.table.in_use()
    # After a restart a switch counts as fresh before its ports are read, and would seem to have none up.
    numbers = np.flatnonzero(np.bincount(ports.owner[ports.stale_at > now])).tolist()
    switches = [state.switches.by_number[number] for number in numbers]
    fabrics = [state.fabric_numbered(switch.fabric) for switch in switches]
    names = [fabric.switch_name(switch.guid) for fabric, switch in zip(fabrics, switches, strict=True)]
    values = await asyncio.to_thread(_sum_up, ports, numbers, now)
    return Totals("switch", names, [fabric.name for fabric in fabrics], values)


def _interest(state: State, ports: PortColumns, now: float) -> Array:
    """Returns a score for each port: above 0 if it is down, has errors or is blocked, and higher the worse it is."""
    interest, rows = np.zeros(len(ports.owner)), np.flatnonzero(ports.waiting)
    stall = np.nan_to_num(time_shares(ports, rows)[1])
    interest[rows] = stall * (stall >= state.limits.located_stall_ratio)
    interest += ports.has_events | (~ports.is_up & (ports.is_cabled | (ports.best_gbps > 0)))
    return interest * (ports.stale_at > now)


def _top(interest: Array, count: int) -> Array:
    found = np.flatnonzero(interest)
    return found[np.argsort(-interest[found], kind="stable")[:count]]


def switch_ports_of_interest(state: State, findings: Sequence[Finding], now: float) -> Array:
    """Says which rows keep their series. The links of findings come first, with the links that run beside them."""
    interest = _interest(state, state.switches.columns, now)
    for finding in findings[: MAX_SWITCH_PORTS_OF_INTEREST // 16]:
        topology = state.fabrics.get(finding.fabric or "", state.default).topology
        sides = [side for link in finding.links[:64] for side in (link.from_end, link.to_end) if side and side.switch]
        ends = [End(side.guid or "", side.port or 0) for side in sides]
        for end in [*ends, *(topology.siblings(ends[0]) if ends else ())]:
            if port := state.switches.port(end):
                interest[port.row] += 4 if end in ends else 2
    wanted = np.zeros(len(interest), bool)
    wanted[_top(interest, MAX_SWITCH_PORTS_OF_INTEREST)] = True
    return wanted


def nodes_of_interest(state: State, findings: Sequence[Finding], now: float) -> list[int]:
    """Returns the numbers of the nodes that keep all their series. Those that are at fault come first."""
    ports = state.hosts.columns
    at_fault = (state.nodes.get(name) for finding in findings for name in finding.nodes[:MAX_NODES_OF_INTEREST])
    numbers = [node.number for node in at_fault if node and node.stale_at > now]
    numbers += ports.owner[_top(_interest(state, ports, now), 16 * MAX_NODES_OF_INTEREST)].tolist()
    return list(dict.fromkeys(numbers))[:MAX_NODES_OF_INTEREST]
