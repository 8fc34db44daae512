"""Asks a collector for advice on a check. A late or missing answer changes nothing, and no answer fails a node."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from netmon.base.errors import NetmonError
from netmon.model.check import Outcome
from netmon.model.health import Finding, Health
from netmon.model.kinds import row_of
from netmon.model.report import Gbps
from netmon_agent.check.judgement import at_most_warning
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
        and finding.id not in own_ids
        # The check has just seen the node's present state, and the collector holds a finding after its repair.
        and not (row_of(finding.kind).must_last and finding.nodes == [node])
    ]
    peers = "peers known" if advice.peers else "no peers"
    return Outcome("collector", f"{len(findings)} findings, {peers}", expected, findings)
