"""A node that shuts down, is off or starts is one finding. Its links are not at fault, so it is never critical."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.thresholds import SHUTDOWN_SECONDS, TRAINING_SECONDS
from netmon.rules.boots import comes_with_the_boot
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, joined, without
from netmon.rules.own import own_finding
from netmon.rules.registry import merge
from netmon.state.events import LINK_LOSSES, recent
from netmon.state.nodes import HostPortState, Node
from netmon.state.ports import PortState

_ALL_LINKS = "links"


def _by_node(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for finding in findings:
        if len(finding.nodes) == 1 and finding.is_serious and not finding.is_from_probe:
            found[finding.nodes[0]].append(finding)
    return found


def _compute_ports(node: Node) -> list[HostPortState]:
    return [port for port in node.answering_ports if port.role == "compute" and port.expected.in_use]


def _switch_ports(scene: Scene, name: str) -> list[PortState]:
    ends = (end for fabric in scene.state.fabrics.values() for end in fabric.switch_ends_of(name))
    ports = list(filter(None, map(scene.state.switches.port, ends)))
    newest_at = max((port.seen_at for port in ports), default=0.0)
    return [port for port in ports if port.stale_at > newest_at]


def has_just_lost_all_links(scene: Scene, name: str) -> bool:
    """True if its agent saw all its compute ports go down, and has not gone on reporting for long since.

    A shutdown takes the links down some seconds before the agent.
    """
    ports = _compute_ports(node) if (node := scene.state.nodes.get(name)) else []
    if not ports or any(port.is_up for port in ports):
        return False
    known = scene.opened(f"link_down:{name}/{_ALL_LINKS}")
    if known and known.severity == "critical":
        return False
    last = min(ports, key=lambda port: port.steady_seconds)
    return bool(last.best_gbps) and last.steady_seconds < SHUTDOWN_SECONDS


def as_a_shutdown(finding: Finding) -> Finding:
    if finding.severity != "critical":
        return finding
    return replace(finding, severity="warning", summary=f"{finding.summary}. It may be shutting down")


@merge
def nodes_off_or_starting(scene: Scene, findings: list[Finding]) -> list[Finding]:
    members, found = [], []
    given = {finding.id: finding for finding in scene.with_pending(findings) if KINDS[finding.kind].comes_with_boot}
    # After a restart of the collector, only an open finding is left of a shutdown.
    candidates = {finding.id: finding for finding in scene.open_of("link_down")} | given
    settled = {finding.id for finding in findings} if candidates else set()
    for name, own in _by_node(candidates.values()).items():
        node = scene.state.nodes.get(name)
        excused = [f for f in own if node and comes_with_the_boot(node, f) and not _outlasts_the_boot(scene, node, f)]
        if node and not scene.state.is_silent(name, scene.now):
            found += [_starting(scene, name, excused, node.shut_down_at)] if excused else []
        elif node or any(finding.id in settled for finding in own):
            explained, finding = _absence(scene, name, node, without(own, excused))
            excused += explained
            found += [finding] if finding else []
        members += excused
    return without(scene.take(findings, members), found) + found


def _outlasts_the_boot(scene: Scene, node: Node, finding: Finding) -> bool:
    """True for a fault that was open before the shutdown. One that had ended by then says nothing of a new one."""
    if not scene.was_open_before(finding, node.shut_down_at):
        return False
    known = scene.recent[finding.id]
    return known is finding or known.seen_until >= node.shut_down_at


def _absence(scene: Scene, name: str, node: Node | None, own: list[Finding]) -> tuple[list[Finding], Finding | None]:
    """Judges a node whose agent is silent, or that has none. Returns the findings that its absence explains."""
    down, before = [finding for finding in own if finding.kind == "link_down"], scene.opened(f"node_stale:{name}")
    # The switches' present says nothing of the time that a backlog tells of.
    ports = _switch_ports(scene, name) if down and not (node and node.is_catching_up(scene.now)) else []
    if any(map(_has_just_returned, ports)):
        training = [finding for finding in down if (node or before) and not scene.was_open_before(finding, scene.now)]
        return training, _starting(scene, name, training, scene.now - TRAINING_SECONDS) if training else None
    # One dead cable says nothing of a node that has no agent.
    if len(ports) <= (node is None) or any(port.is_up for port in ports):
        ports = [*_compute_ports(node)] if down and node and has_just_lost_all_links(scene, name) else []
    if not ports:
        return [], None
    went_at = node.seen_at if node else max(port.seen_at - port.steady_seconds for port in ports)
    went_at = min(went_at, before.since) if before else went_at
    summary = f"{name} seems to be off: its links are down" + (" and its agent is silent" if node else "")
    step = f"Check its power and its console. If it is gone for good: netmon forget {name}."
    since, last_seen = (node.seen_at, scene.now) if node else (went_at, max(port.seen_at for port in ports))
    off = own_finding(name, last_seen, "node_stale", "", "warning", since=since, summary=summary, next_step=step)
    # What had failed before it went keeps its own finding.
    return [finding for finding in own if scene.since(finding) >= went_at - SHUTDOWN_SECONDS], off


def _has_just_returned(port: PortState) -> bool:
    """The sweeps may have missed the time that it was down, and have only its counter to go by."""
    losses = recent(port.events, LINK_LOSSES, port.observed_seconds, TRAINING_SECONDS)
    return port.is_up and (port.back_seconds < TRAINING_SECONDS or bool(losses))


def _starting(scene: Scene, name: str, own: Sequence[Finding], shut_down_at: float) -> Finding:
    """It goes on in the row of the node's absence, even if the node has looked ready in between."""
    absence = scene.recent.get(f"node_stale:{name}")
    rows = [*own, absence] if absence and absence.seen_until >= shut_down_at else own
    return own_finding(
        name,
        max(finding.seen_until for finding in own),
        "node_stale",
        "",
        "warning",
        since=min(finding.since for finding in rows),
        summary=f"{name} is starting, and is not ready yet: {own[0].summary}",
        evidence=Facts(is_recovering=True).beside(),
        next_step="Give it two minutes. What is still wrong then gets a finding of its own.",
    )


@merge
def all_links_of_a_node(scene: Scene, findings: list[Finding]) -> list[Finding]:
    members, found = [], []
    seen_by_agents = [f for f in scene.with_pending(findings) if f.kind == "link_down" and f.links and f.facts.part]
    settled = {finding.id for finding in findings} if seen_by_agents else set()
    for name, own in _by_node(seen_by_agents).items():
        ports = _compute_ports(node) if (node := scene.state.nodes.get(name)) else []
        # A port that had failed before keeps its own finding.
        latest = max(map(scene.since, own))
        own = [finding for finding in own if scene.since(finding) >= latest - TOGETHER_SECONDS]
        if node is None or any(port.is_up for port in ports) or settled.isdisjoint(finding.id for finding in own):
            continue
        finding = _all_links_down(node, own) if len(own) > 1 else own[0]  # Its other links may be a dead switch's.
        # With one link, a shutdown looks like any failure.
        found.append(as_a_shutdown(finding) if len(ports) > 1 and has_just_lost_all_links(scene, name) else finding)
        members += own
    return without(findings, members) + found


def _all_links_down(node: Node, own: Sequence[Finding]) -> Finding:
    vanished = all(finding.facts.vanished for finding in own)
    parts = ", ".join(sorted(finding.facts.part or "" for finding in own))
    return joined(
        own,
        id=f"link_down:{node.name}/{_ALL_LINKS}",
        summary=f"{len(own)} ports of {node.name} {'vanished' if vanished else 'went down'} together: {parts}",
        evidence=Facts(part=_ALL_LINKS, vanished=vanished).beside(ports={f.facts.part: f.evidence for f in own}),
        next_step="Look at the node's driver in dmesg, at the switches that it is cabled to, and at the subnet manager "
        "(sminfo). So many cables do not fail at once.",
    )
