"""Asks a collector for advice on a check. A late or missing answer changes nothing, and no answer fails a node."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from netmon.base.errors import NetmonError
from netmon.model.check import Outcome
from netmon.model.health import Finding, Health
from netmon.model.kinds import row_of
from netmon.model.report import Gbps
from netmon_agent.check.judgement import at_most_warning, remarked
from netmon_agent.guard import Guard

if TYPE_CHECKING:
    from netmon.client import Client

T = TypeVar("T")
_PATIENCE_SECONDS = 0.3


@dataclass
class Advice:
    peers: dict[str, float] | None = None
    findings: list[Finding] = field(default_factory=list)
    problem: str | None = None


def ask(url: str, node: str) -> Advice:
    def call(client: Client) -> Advice:
        health = client.call("GET", "/health/fabric", Health, params={"nodes": node}, also_ok=(503,))
        return Advice(client.call("GET", "/api/v1/peers", dict[str, Gbps], params={"node": node}), health.findings)

    try:
        return within(_PATIENCE_SECONDS, url, call)
    except NetmonError as error:
        return Advice(problem=str(error))


def within(seconds: float, url: str, call: Callable[[Client], T]) -> T:
    """Returns what the call makes of the collector's answers. Raises NetmonError if it fails or is late."""
    from netmon.client import Client

    client = Client(url, "reader", seconds)

    def call_and_close() -> T:
        with client:
            return call(client)

    # The client's timeout covers neither the name lookup nor an answer that trickles.
    results = Guard[str, T]().run({url: call_and_close}, seconds)
    result, _ = results.get(url, (NetmonError(f"no answer in {seconds:g} s"), 0.0))
    if isinstance(result, Exception):
        raise result if isinstance(result, NetmonError) else NetmonError(repr(result))
    return result


def outcome(advice: Advice, node: str, own_ids: Container[str]) -> Outcome:
    expected = "no finding that touches this node"
    if advice.problem:
        return Outcome("collector", advice.problem, expected, known=False)
    findings = [
        at_most_warning(finding, "says the collector")
        for finding in advice.findings
        if finding.severity != "info"
        and finding.kind != "node_stale"
        and row_of(finding.kind).scope != "job"
        and finding.id not in own_ids
        # The check has just seen the node's present state, and the collector holds a finding after its repair.
        and not (row_of(finding.kind).must_last and _is_on(finding, node))
    ]
    peers = "peers known" if advice.peers else "no peers"
    return Outcome("collector", f"{len(findings)} findings, {peers}", expected, findings)


def _is_on(finding: Finding, node: str) -> bool:
    ends = (end for link in finding.links for end in (link.from_end, link.to_end) if end)
    return node in finding.nodes or any(end.node == node for end in ends)


def with_causes(found: Sequence[Outcome], advice: Advice) -> list[Outcome]:
    """Adds to the fault of each of the node's links the larger fault, such as a dead switch, that it is part of."""
    larger = [finding for finding in advice.findings if finding.switches or len(finding.nodes) > 1]
    causes = {
        end: f
        for f in larger
        if row_of(f.kind).scope == "link" and not row_of(f.kind).is_early_sign
        for link in f.links
        for end in (link.from_, link.to)
        if end
    }

    def with_cause(finding: Finding) -> Finding:
        cause = causes.get(finding.links[0].from_ or "") if finding.links and finding.is_serious else None
        if cause is None or cause.id == finding.id:
            return finding
        return replace(remarked(finding, f"the collector says: {cause.summary}"), next_step=cause.next_step)

    return [outcome._replace(findings=list(map(with_cause, outcome.findings))) for outcome in found]
