"""A node that shuts down, is off or starts is one finding. Its links are not at fault, so it is never critical."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.thresholds import SHUTDOWN_SECONDS, TRAINING_SECONDS
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, joined, without
from netmon.rules.own import own_finding
from netmon.rules.registry import merge
from netmon.state.nodes import HostPortState, Node
from netmon.state.ports import PortState

_ALL_LINKS = "links"


def _by_node(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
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


def _has_just_lost_all_links(scene: Scene, node: Node) -> bool:
    """True if its agent saw all its compute ports go down, and has not gone on reporting for long since."""
    ports = _compute_ports(node)
    if not ports or any(port.is_up for port in ports):
        return False
    known = scene.opened(f"link_down:{node.name}/{_ALL_LINKS}")
    if known and known.severity == "critical":
        return False
    last = min(ports, key=lambda port: port.steady_seconds)
    return bool(last.best_gbps) and last.steady_seconds < SHUTDOWN_SECONDS


def may_be_shutting_down(scene: Scene, name: str) -> bool:
    """A shutdown takes the links down some seconds before the agent. With one link, that looks like any failure."""
    node = scene.state.nodes.get(name)
    return node is not None and len(_compute_ports(node)) > 1 and _has_just_lost_all_links(scene, node)


@merge
def all_links_of_a_node(scene: Scene, findings: list[Finding]) -> list[Finding]:
    members, found = [], []
    seen_by_agents = [f for f in (*findings, *scene.pending) if f.kind == "link_down" and f.links and f.facts.part]
    settled = {finding.id for finding in findings} if seen_by_agents else set()
    for name, own in _by_node(seen_by_agents).items():
        node = scene.state.nodes.get(name)
        if node is None or any(port.is_up for port in _compute_ports(node)):
            continue
        # A port that had failed before keeps its own finding.
        latest = max(map(scene.since, own))
        own = [finding for finding in own if scene.since(finding) >= latest - TOGETHER_SECONDS]
        if len(own) > 1 and any(finding.id in settled for finding in own):
            members += own
            found.append(_all_links_down(node, own, may_be_shutting_down(scene, name)))
        elif own[0].id in settled and may_be_shutting_down(scene, name):  # Its other links went with their switch.
            members += own
            found.append(_as_a_shutdown(own[0]))
    return without(findings, members) + found + without(_past_shutdowns(scene), [*findings, *found])


def _past_shutdowns(scene: Scene) -> Iterator[Finding]:
    """Yields the short outages that no rule gives after a restart of the collector, so that they can give way too."""
    for finding in scene.open_of("link_down"):
        node = scene.state.nodes.get(finding.nodes[0]) if len(finding.nodes) == 1 else None
        if node and (node.is_starting or not node.stale_at) and finding.seen_until - finding.since < SHUTDOWN_SECONDS:
            yield finding


def _all_links_down(node: Node, own: Sequence[Finding], may_be_a_shutdown: bool) -> Finding:
    vanished = all(finding.facts.vanished for finding in own)
    parts = ", ".join(sorted(finding.facts.part or "" for finding in own))
    finding = joined(
        own,
        id=f"link_down:{node.name}/{_ALL_LINKS}",
        summary=f"{len(own)} ports of {node.name} {'vanished' if vanished else 'went down'} together: {parts}",
        evidence=Facts(part=_ALL_LINKS, vanished=vanished).beside(ports={f.facts.part: f.evidence for f in own}),
        next_step="Look at the node's driver in dmesg, at the switches that it is cabled to, and at the subnet manager "
        "(sminfo). So many cables do not fail at once.",
    )
    return _as_a_shutdown(finding) if may_be_a_shutdown else finding


def _as_a_shutdown(finding: Finding) -> Finding:
    return replace(finding, severity="warning", summary=f"{finding.summary}. It may be shutting down")


@merge
def nodes_off_or_starting(scene: Scene, findings: list[Finding]) -> list[Finding]:
    members, found = [], []
    lasting = [f for f in (*findings, *scene.pending) if KINDS[f.kind].must_last or f.kind == "source_failed"]
    settled = {finding.id for finding in findings} if lasting else set()
    for name, own in _by_node(lasting).items():
        node, finding = scene.state.nodes.get(name), None
        excused = [f for f in own if node and node.is_starting and _comes_with_the_boot(scene, node, f)]
        if node and not scene.state.is_silent(name, scene.now):
            finding = _starting(name, excused) if excused else None
        elif node or any(finding.id in settled for finding in own):
            explained, finding = _absence(scene, name, node, without(own, excused))
            excused += explained
        members += excused
        if finding:
            found.append(finding)
    return without(findings, [*members, *found]) + found


def _comes_with_the_boot(scene: Scene, node: Node, finding: Finding) -> bool:
    ports = filter(
        None, (node.ports.get(f"{end.device}/{end.port}") for link in finding.links if (end := link.from_end))
    )
    if finding.facts.vanished and not all(port.is_starting for port in node.ports.values()):
        return False  # The driver has found all the adapters long before the first link is up.
    is_older = scene.was_open_before(finding, node.shut_down_at)
    had_ended = is_older and scene.recent[finding.id].seen_until < node.shut_down_at
    return (had_ended or not is_older) and all(port.is_starting for port in ports)


def _absence(scene: Scene, name: str, node: Node | None, own: list[Finding]) -> tuple[list[Finding], Finding | None]:
    """Judges a node whose agent is silent, or that has none. Returns the findings that its absence explains."""
    ports = _switch_ports(scene, name)
    down = [finding for finding in own if finding.kind == "link_down"]
    if not down:
        return [], None
    if len(ports) > (node is None) and not any(port.is_up for port in ports):
        fell_at = max(port.seen_at - port.steady_seconds for port in ports)
    elif any(port.back_seconds < TRAINING_SECONDS for port in ports):
        before = scene.opened(f"node_stale:{name}")
        own = [f for f in down if before and not scene.was_open_before(f, before.since - SHUTDOWN_SECONDS)]
        return own, _starting(name, own) if own else None
    elif node and _has_just_lost_all_links(scene, node):
        fell_at = max(port.seen_at - port.steady_seconds for port in _compute_ports(node))
    else:
        return [], None
    # What had failed before it went keeps its own finding.
    went_at = min(fell_at, node.seen_at) if node else fell_at
    if before := scene.opened(f"node_stale:{name}"):
        went_at = min(went_at, before.since)
    own = [f for f in own if scene.since(f) >= went_at - SHUTDOWN_SECONDS and f.kind != "gpu_throttled"]
    summary = f"{name} seems to be off: its links are down" + (" and its agent is silent" if node else "")
    step = f"Check its power and its console. If it is gone for good: netmon forget {name}."
    since = node.seen_at if node else went_at
    last_seen = scene.now if node else max(port.seen_at for port in ports)
    return own, own_finding(name, last_seen, "node_stale", "", "warning", since=since, summary=summary, next_step=step)


def _starting(name: str, own: Sequence[Finding]) -> Finding:
    return own_finding(
        name,
        max(finding.seen_until for finding in own),
        "node_stale",
        "",
        "warning",
        since=min(finding.since for finding in own),
        summary=f"{name} is starting, and is not ready yet: {own[0].summary}",
        evidence=Facts(is_recovering=True).beside(),
        next_step="Give it two minutes. What is still wrong then gets a finding of its own.",
    )
