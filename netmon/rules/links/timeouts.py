"""Hosts whose transport keeps timing out. Their packets are lost somewhere, and the counter does not say where."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.counters import COUNTERS
from netmon.model.health import Facts, Finding
from netmon.rules.links.counted import counted_fault, goes_on, listed
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.events import recent, total
from netmon.state.nodes import Node
from netmon.state.state import State

_TIMEOUTS = frozenset(name for name, counter in COUNTERS.items() if counter.loss == "timeouts")
# When a job's peer is killed, each of its queue pairs times out 7 times. That comes to a few hundred on a port.
LEAST_TIMEOUTS = 1000
_BURST_FACTOR = 100  # This many times as many need not go on.


@node_rule
def transport_timeouts(state: State, node: Node) -> Iterator[Finding]:
    limits, seconds = state.limits, state.limits.error_window_seconds
    by_port = {
        p.key: recent(p.events, _TIMEOUTS, p.observed_seconds, seconds) for p in node.answering_ports if p.events
    }
    by_port = {
        key: own
        for key, own in by_port.items()
        if total(own).total() >= LEAST_TIMEOUTS * (1 if goes_on(own, limits) else _BURST_FACTOR)
    }
    if events := [event for own in by_port.values() for event in own]:
        counts = total(events)
        fault = counted_fault("packet_loss", events, counts.total(), listed(events), seconds, errors=dict(counts))
        yield own_finding(
            node.name,
            fault.last_seen,
            "packet_loss",
            "timeouts",
            "warning",
            since=fault.since,
            nodes=[],
            summary=f"The transport of {node.name} keeps timing out on {', '.join(by_port)}: {fault.problem}",
            evidence=Facts(part="timeouts").beside(**fault.evidence, ports=list(by_port)),
            next_step="Packets are lost on the way to or from its peers. Look for a peer that has failed, and for "
            "discards and errors on the switches (netmon-agent sweep).",
        )
