"""Lays a report over what is known of its node, or of the switch ports that it lists."""

from __future__ import annotations

from netmon.base.errors import InputError
from netmon.model.links import guid_or_text
from netmon.model.report import Report
from netmon.model.thresholds import Thresholds
from netmon.rules.links.switch_links import is_sound
from netmon.state.clock import Stamp
from netmon.state.fabric import Fabric
from netmon.state.tracks import GpuTrack, NodeTrack, PortTrack
from netmon.topology.graph import End

MAX_NODE_PORTS, MAX_NODE_GPUS = 1024, 256


def check_room(node: NodeTrack | None, report: Report) -> None:
    """Ports and GPUs that go missing are remembered, so new names in every report would add up without end."""
    if node is None or len(node.ports) + len(report.ports) + len(node.gpus) + len(report.gpus) <= MAX_NODE_GPUS:
        return
    ports = node.ports.keys() | {port.key for port in report.ports}
    if len(ports) > MAX_NODE_PORTS or len(node.gpus.keys() | {gpu.index for gpu in report.gpus}) > MAX_NODE_GPUS:
        raise InputError(
            f"{node.name} has named more than {MAX_NODE_PORTS} ports or {MAX_NODE_GPUS} GPUs: "
            f"netmon forget {node.name} starts it afresh"
        )


def apply_report(node: NodeTrack, report: Report, stamp: Stamp, stale_at: float, limits: Thresholds) -> bool | None:
    """Whether the node's make-up changed: a port came, went or changed its state. None for a late report."""
    same_clock = stamp.clock_name == node.clock_name
    if same_clock and stamp.clock <= node.clock:
        return None
    seconds = stamp.clock - node.clock if same_clock else None
    node.report, node.clock, node.clock_name = report, stamp.clock, stamp.clock_name
    node.seen_at, node.stale_at = stamp.seen_at, stale_at
    # A gap was not observed, so it does not count towards a stable period.
    node.observed_seconds += min(seconds or 0.0, stale_at - stamp.seen_at)
    failing = {s.name: f"{s.state}: {s.detail}" for s in report.sources if s.state in ("failed", "hung")}
    changed = _apply_ports(node, report, stamp, seconds, limits, failing)
    present = [track for track in node.ports.values() if not track.missing]
    node.ports_present = len(present)
    node.ports_wait_known = len([t for t in present if t.intervals and t.intervals[-1].wait_state == "known"])
    changed |= _apply_gpus(node, report, seconds, failing)
    node.failing = {
        name: (node.failing[name][0] + (seconds or 0) if name in node.failing else 0.0, why)
        for name, why in failing.items()
    }
    return changed or not same_clock


def _why_unread(report: Report, subject: str) -> str | None:
    return next((unread.reason for unread in report.unread if unread.subject == subject), None)


def _apply_ports(
    node: NodeTrack, report: Report, stamp: Stamp, seconds: float | None, limits: Thresholds, failing: dict[str, str]
) -> bool:
    changed, present = False, set()
    for port in report.ports:
        key = port.key
        present.add(key)
        if port.state is None and not port.counters and (why := _why_unread(report, port.device)):
            if "rdma" not in failing:
                failing[port.device] = why
            continue  # the adapter is there and did not answer, so its last state stands
        track = node.ports.get(key)
        if track is None:
            track = node.ports[key] = PortTrack(port)
            changed = True
        before = track.port
        changed |= track.missing or (
            (before.state, before.rate_gbps, before.role, before.subnet, before.guid)
            != (port.state, port.rate_gbps, port.role, port.subnet, port.guid)
        )
        track.advance(port, stamp.clock + port.read_offset_seconds, stamp.clock_name, limits)
        track.seen_at, track.stale_at = node.seen_at, node.stale_at
    # A report need not hold ports; only one that lists them can leave one out.
    lists_ports = report.ports or any(s.name == "rdma" and s.state in ("ok", "absent") for s in report.sources)
    if lists_ports and len(present) < len(node.ports):
        guids = {port.guid for port in report.ports} - {None}
        for key, track in [item for item in node.ports.items() if item[0] not in present]:
            changed |= not track.missing or track.port.guid in guids or track.role != "compute"
            if track.port.guid in guids or track.role != "compute" or not track.best_gbps:
                del node.ports[key]  # renamed, or never in use by jobs
            else:
                track.miss(seconds or 0.0)
                track.seen_at = node.seen_at
    return changed


def _apply_gpus(node: NodeTrack, report: Report, seconds: float | None, failing: dict[str, str]) -> bool:
    changed = False
    for gpu in report.gpus:
        if gpu.pcie is None and gpu.busy is None and (why := _why_unread(report, f"gpu{gpu.index}")):
            if "nvml" not in failing:
                failing[f"gpu{gpu.index}"] = why
            continue
        track = node.gpus.get(gpu.index)
        if track is None or (track.gpu.name and track.gpu.name != gpu.name):
            track = node.gpus[gpu.index] = GpuTrack(gpu)
            changed = True
        best = track.best_nvlinks
        track.advance(gpu, seconds)
        changed |= best != track.best_nvlinks
    if report.gpus and len(report.gpus) < len(node.gpus):
        for index in node.gpus.keys() - {gpu.index for gpu in report.gpus}:
            failing[f"gpu{index}"] = "the driver no longer lists it"
    return changed


def apply_sweep(fabric: Fabric, report: Report, stamp: Stamp, stale_at: float, limits: Thresholds) -> None:
    tracks, taken = fabric.switch_ports, []
    for port in report.switch_ports:
        end = End(guid_or_text(port.guid), port.port)
        track = tracks.get(end) or tracks.setdefault(end, PortTrack(port))
        clock = stamp.clock + port.read_offset_seconds
        if track.yields_to(stamp.clock_name, stamp.seen_at) and track.advance(port, clock, stamp.clock_name, limits):
            track.seen_at, track.stale_at = stamp.seen_at, stale_at
            taken.append((end, track))
            if track.best_gbps > fabric.top_gbps.get(end.guid, 0):
                fabric.top_gbps[end.guid] = track.best_gbps
    fabric.switches_seen.update(dict.fromkeys({end.guid for end, _ in taken}, (stamp.seen_at, stale_at)))
    for end, track in taken:
        # A port that is down stays in sight, since the next topology may show a cable on it.
        if track.is_up and is_sound(fabric, end, track) and not track.may_wait(limits.load_window_seconds):
            fabric.unquiet_ports.pop(end, None)
        else:
            fabric.unquiet_ports[end] = track


def note_traffic(fabric: Fabric, node: NodeTrack, limits: Thresholds) -> None:
    for track in node.ports.values():
        is_roce = track.port.link_layer == "Ethernet"
        if track.may_wait(limits.load_window_seconds) or (is_roce and any(i.events for i in track.intervals)):
            fabric.unquiet_nodes[node.name] = node
            return
    fabric.unquiet_nodes.pop(node.name, None)
