"""Puts the ports that ibstat and its like list through the live rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.explain.counters import some
from netmon.explain.tools.base import Answer, Evidence, live_findings
from netmon.model.report import Gpu, HostPort
from netmon.model.tools import NO_INTERFACE, UNNAMED
from netmon.state.roles import infer_roles

_MAX_PORTS = 512  # A report has no more.


def judge(evidence: Evidence) -> Answer:
    answer, tally = Answer(), Counter[str]()
    listings = [(place, [p for p in own.values() if p.state]) for place, own in evidence.listings(lambda o: o.ports)]
    # A port that most of the named nodes leave down is not cabled.
    states = {(place, port.key): port.state for place, ports in listings if place for port in ports}
    seen, down = Counter(key for _, key in states), Counter(key for (_, key), s in states.items() if s == "DOWN")
    spare = {key for key, count in down.items() if count > 2 and count == seen[key]}
    for place, ports in listings:
        tally.update(map(_state_text, ports))
        if unknown := [port.key for port in ports if port.state == NO_INTERFACE]:
            summary = f"The IP interface is down on {some(unknown)}, but RDMA over InfiniBand does not need it"
            answer.add(place, "link_down", "info", summary, "See with ibstat if the port is active.", ports=unknown)
        ports = [port for port in ports if port.state != NO_INTERFACE]
        named = _with_boards([port for port in ports if port.device != UNNAMED][:_MAX_PORTS])
        judged = [port for port in named if port.key not in spare] if any(map(_is_up, named)) else named
        found = live_findings(("link_down", "link_degraded"), judged, _gpus(judged, evidence)) if judged else []
        for own in found:
            answer.adopt(place, own)
        blamed = {key for own in found for key in (own.facts.part, *own.evidence.get("ports_down", ()))}
        if others := [port.key for port in ports if not _is_up(port) and port.key not in blamed | spare]:
            summary = f"{some(others)} {'are' if others[1:] else 'is'} not active, which is no fault in a spare port"
            step = "If a job uses such a port, check its cable. If not, leave it out of NCCL_IB_HCA."
            answer.add(place, "link_down", "info", summary, step, ports=others)
    if tally:
        listed = some([f"{count} {state}" for state, count in tally.most_common()])
        answer.facts.append(f"The adapters list {count_text(tally.total(), 'port')}: {listed}")
    return answer


def _is_up(port: HostPort) -> bool:
    return port.state == "ACTIVE"


def _state_text(port: HostPort) -> str:
    if not _is_up(port):
        return {"DOWN": "down", NO_INTERFACE: "in an unknown state"}.get(port.state or "", f"in state {port.state}")
    rate = f" at {port.rate_gbps:g} Gb/s" if port.rate_gbps else ""
    return f"active{rate} on {port.link_layer}" if port.link_layer else f"active{rate}"


def _with_boards(ports: Sequence[HostPort]) -> list[HostPort]:
    """ibstat names the chip but not the board. Several ports of one chip at one lower rate are another board."""
    rates = Counter((port.hca_type, port.rate_gbps or 0.0) for port in ports if _is_up(port))

    def board(port: HostPort) -> str | None:
        top_gbps = max((rate for chip, rate in rates if chip == port.hca_type), default=0.0)
        is_apart = _is_up(port) and port.rate_gbps != top_gbps and rates[port.hca_type, port.rate_gbps or 0.0] > 1
        return port.hca_type and (f"{port.hca_type} {port.rate_gbps}" if is_apart else port.hca_type)

    return [replace(port, board_id=port.board_id or board(port), role_inferred=True) for port in ports]


def _gpus(ports: Sequence[HostPort], evidence: Evidence) -> list[Gpu]:
    """The rules take a port for a spare once each GPU has one that is up. Nodes have 1, 2, 4, 8 or 16 GPUs."""
    roles = infer_roles(ports)
    up = sum(_is_up(port) and roles[port.key] == "compute" for port in ports)
    count = evidence.given.gpus_per_node or (8 if up > 8 else 1 << max(up - 1, 0).bit_length())
    return [Gpu(index=index) for index in range(min(count, 128))]
