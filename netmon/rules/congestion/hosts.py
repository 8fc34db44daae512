"""Congestion as hosts see it. They show who is held back and never by what, so no node is blamed for it."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import cache, partial
from typing import NamedTuple

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Finding, Link
from netmon.model.steps import Steps
from netmon.model.thresholds import Thresholds
from netmon.state.fabric import Fabric
from netmon.state.load import Load, event_count, load_of, stalled_seconds
from netmon.state.rates import TICK_DOUBT
from netmon.state.tracks import HostTrack, NodeTrack
from netmon.topology.graph import End

_CNPS = ("rp_cnp_handled", "cnpHandled")
_MARKS = ("np_ecn_marked_roce_packets", "RxECNMrkd")
# DCQCN sends a few notifications at any full link. One for every thousand packets keeps the rate cut.
_BYTES_PER_CNP, _MIN_CNPS_PER_S = 4096 * 1000, 500
_FULL_RATIO = 0.85


class _Held(NamedTuple):
    node: NodeTrack
    track: HostTrack
    load: Load
    by_cnps: bool
    is_roce: bool
    leaf: str | None  # its GUID
    stall_ratio: float
    since: float

    @property
    def label(self) -> str:
        return f"{self.node.name}/{self.track.port.key}"


def host_congestion(
    fabric: Fabric, explained: Container[End | None], limits: Thresholds, now: float
) -> Steps[list[Finding]]:
    held: list[_Held] = []
    roce = []
    busiest = cache(partial(_busiest_ratio, fabric, now))
    for node in list(fabric.unquiet_nodes.values()):
        for track in node.ports.values() if node.stale_at > now else ():
            is_roce = track.port.link_layer == "Ethernet"
            if is_roce:
                roce.append((node, track))
            if (is_roce or track.may_have_waited(limits.load_window_seconds)) and fabric.end_of(track) not in explained:
                held += (port for port in _held(fabric, node, track, limits) if not _is_contradicted(port, busiest))
        yield
    findings: list[Finding] = []
    senders = Counter(port.node.name for port in held if port.is_roce)
    for node, track in roce:
        findings += _roce_receiver(fabric, node, track, senders, limits)
        yield
    by_fabric: dict[str, list[_Held]] = {}
    for port in held:
        if not (findings and port.is_roce):
            by_fabric.setdefault(port.track.role or "compute", []).append(port)
        yield
    for role, ports in by_fabric.items():
        findings.append((yield from _congestion(fabric, role, ports, now)))
    return findings


def _busiest_ratio(fabric: Fabric, now: float, guid: str) -> float:
    """The longest that any port of a switch had something to send. Infinite if one is unknown."""
    leaf = fabric.topology.switches.get(guid)
    tracks = [fabric.switch_ports.get(End(guid, number)) for number in leaf.peers] if leaf else []
    loads = [load_of(track.intervals) if track and track.stale_at > now else None for track in tracks]
    return max((load.active_ratio if load and load.wait_exact else math.inf for load in loads), default=math.inf)


def _is_contradicted(port: _Held, busiest_ratio: Callable[[str], float]) -> bool:
    """Its wait fits a tick 8 times too short, and no port of its leaf was busy for long enough to have caused more."""
    if port.leaf is None or port.load.wait_ratio / TICK_DOUBT > 0.1 * port.load.utilization_ratio:
        return False
    return busiest_ratio(port.leaf) < 0.85 * port.load.active_ratio


def _notified_seconds(track: HostTrack, names: tuple[str, ...], received: bool) -> float:
    """For how long congestion notices came thick. They may be read less often than the data counters."""
    moved = sum((i.rx_bytes if received else i.tx_bytes) or 0 for i in track.intervals)
    seconds = sum(interval.seconds for interval in track.intervals)
    readings = [i for i in track.intervals if event_count([i], *names)]
    if len(readings) < 2 or event_count(readings, *names) < max(moved / _BYTES_PER_CNP, _MIN_CNPS_PER_S * seconds):
        return 0.0
    return readings[-1].end - readings[0].end + readings[0].seconds


def _held(fabric: Fabric, node: NodeTrack, track: HostTrack, limits: Thresholds) -> Iterator[_Held]:
    seconds = stalled_seconds(track.intervals, limits.stall_ratio)
    is_roce = track.port.link_layer == "Ethernet"
    by_cnps = is_roce and seconds < limits.congestion_seconds
    if by_cnps:
        seconds = _notified_seconds(track, _CNPS, received=False)
    load = load_of(track.intervals) if seconds >= limits.congestion_seconds else None
    if load and track.is_up and load.utilization_ratio < _FULL_RATIO:
        peer = fabric.topology.peer(end) if (end := fabric.end_of(track)) else None
        leaf = peer.guid if peer else None
        yield _Held(node, track, load, by_cnps, is_roce, leaf, load.stall_ratio, track.seen_at - seconds)


def _roce_receiver(
    fabric: Fabric, node: NodeTrack, track: HostTrack, senders: Counter[str], limits: Thresholds
) -> Iterator[Finding]:
    """A RoCE receiver knows more than a sender: it pauses the fabric when slow, and sees the marks when full."""
    if not any(interval.events for interval in track.intervals) or (load := load_of(track.intervals)) is None:
        return
    pausing_ratio = event_count(track.intervals, "tx_pause_duration_us") / 1e6 / load.seconds
    slow = pausing_ratio >= max(limits.stall_ratio * (pausing_ratio + load.rx_utilization_ratio), 0.01)
    slowed = senders.total() - senders[node.name] if load.rx_utilization_ratio >= _FULL_RATIO else 0
    if load.seconds < limits.congestion_seconds or not (
        slow or (slowed > 1 and _notified_seconds(track, _MARKS, received=True) >= limits.congestion_seconds)
    ):
        return
    link, name = fabric.host_link(node, track), f"{node.name}/{track.port.key}"
    yield Finding(
        id=f"congestion:host:{name}",
        kind="slow_receiver" if slow else "incast",
        severity="warning",
        since=track.seen_at - load.seconds,
        links=[Link.between(link.to_end, link.from_end)],
        nodes=[node.name] if slow else [],
        affected=sorted({node.name, *senders}),
        summary=f"{name} does not take in what reaches it: it pauses the fabric {pausing_ratio:.0%} of the time"
        if slow
        else f"The link into {name} is full and its packets are ECN-marked; {slowed} senders are slowed",
        evidence={
            "rx_utilization_ratio": round(load.rx_utilization_ratio, 3),
            "pausing_ratio": round(pausing_ratio, 3),
        },
        next_step=f"Check {node.name}'s PCIe link, GPUDirect RDMA and ACS, and leave it out meanwhile."
        if slow
        else f"Spread the load that goes to {node.name}: balance or replicate a hot expert, or stagger the writers.",
    )


def _congestion(fabric: Fabric, role: str, ports: list[_Held], now: float) -> Steps[Finding]:
    names = sorted({port.node.name for port in ports})
    yield
    waiting = [port for port in ports if not port.by_cnps]
    who = f"{count_text(len(ports), f'{role} port')} on {brief(names)}"
    if waiting:
        share = statistics.median(port.stall_ratio for port in waiting)
        summary = f"{who} waited for the fabric {share:.0%} of the time that {'they' if len(ports) > 1 else 'it'} sent"
    else:
        summary = f"{who} had to slow down for RoCE congestion notifications"
    yield
    guids = {port.leaf for port in ports}
    leaves = sorted({switch.name for guid in guids if guid and (switch := fabric.topology.switches.get(guid))})
    if len(leaves) == 1 and len(ports) > 1:
        summary += f", all under {leaves[0]}"
    if leaves and any(stale_at > now for _, stale_at in fabric.switches_seen.values()):
        next_step = "The switch counters show no link that explains it. Run netmon scale-test on these nodes."
    elif waiting and not waiting[0].is_roce:
        next_step = "Run netmon-agent sweep to name the link, or netmon scale-test on these nodes to narrow it down."
    else:
        next_step = "Run netmon scale-test on these nodes; on the switches, look for ECMP collisions and ECN marks."
    worst = sorted(waiting, key=lambda port: -port.stall_ratio)[:64]
    yield
    return Finding(
        id=f"congestion:{role}",
        kind="congestion",
        severity="warning",
        since=min(port.since for port in ports),
        affected=names,
        summary=f"{summary}; the cause is out of sight",
        evidence={
            "waiting_ports": len(ports),
            "stall_ratio_by_port": {port.label: round(port.stall_ratio, 3) for port in worst},
            "notified_ports": [port.label for port in ports if port.by_cnps][:64],
            "leaves": leaves,
        },
        next_step=next_step,
    )
