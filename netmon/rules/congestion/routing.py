"""Says what is known of the routing where routes collide, since that decides the advice."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.rules.congestion.links import Links

_JUST_SECONDS = 900.0
_ADVICE = {
    True: "Check that the job's service level is one that adaptive routing covers (NCCL_IB_SL, NVSHMEM_IB_SL), and "
    "that NCCL_IB_ADAPTIVE_ROUTING is not 0.",
    False: "Turn adaptive routing on in the subnet manager, or check that it has not fallen back from its fat-tree "
    "routing engine.",
}


def with_routing(finding: Finding, links: Links, root: int) -> Finding:
    fabric = links.fabric
    # A link down is chosen by the switches below, as they send the traffic up.
    choosers = (
        links.head[links.where(links.is_trunk & links.goes_down)] if links.goes_down[root] else [links.tail[root]]
    )
    guids = fabric.topology.numbered_ends[0]
    settings = {fabric.routes_adaptively(guids[switch]) for switch in set(choosers)}
    is_on = settings.pop() if len(settings) == 1 else None
    summary, evidence = finding.summary, finding.evidence | {"adaptive_routing": is_on}
    if is_on is not None:
        summary += f". Adaptive routing is {'on' if is_on else 'off'}"
    if (wave := fabric.subnet.wave) and links.now - wave.until < _JUST_SECONDS:
        summary += f". The subnet manager has just changed {wave.ratio:.0%} of the routes"
        evidence["routes_changed_at"] = wave.until
    next_step = finding.next_step if is_on is None else _ADVICE[is_on]
    return replace(finding, summary=summary, evidence=evidence, next_step=next_step)
