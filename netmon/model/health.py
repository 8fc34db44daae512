"""Findings and the health document."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, get_args

from msgspec import UNSET, Struct, UnsetType, field

Severity = Literal["info", "warning", "critical"]
Status = Literal["healthy", "degraded", "critical", "unknown"]
Kind = Literal[
    "link_down",
    "link_degraded",
    "link_errors",
    "link_flapping",
    "nvlink_down",
    "nvlink_fabric",
    "nvlink_errors",
    "pcie_degraded",
    "slow_receiver",
    "route_imbalance",
    "oversubscription",
    "incast",
    "slow_node",
    "socket_fallback",
    "software",
    "transport_error",
    "rail_imbalance",
    "congestion",
    "slow_run",
    "misconfigured",
    "node_stale",
    "source_failed",
    "counters_missing",
    "counter_saturated",
    "uplinks_missing",
]
SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
PROBE_ID_PREFIX = "probe:"


class LinkEnd(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A host port (`node`, `device`) or a switch port (`switch`)."""

    port: int | None = None
    node: str | None = None
    device: str | None = None
    switch: str | None = None
    guid: str | None = None

    @property
    def label(self) -> str:
        parts = (self.switch, self.node, self.device, self.port)
        return "/".join(str(part) for part in parts if part is not None)


class Link(Struct, kw_only=True, frozen=True):
    from_: str | None = field(name="from")
    to: str | None
    from_end: LinkEnd | None = None
    to_end: LinkEnd | None = None

    @classmethod
    def between(cls, start: LinkEnd | None, end: LinkEnd | None) -> Link:
        return cls(from_=start.label if start else None, to=end.label if end else None, from_end=start, to_end=end)

    @property
    def label(self) -> str:
        return " -> ".join(name for name in (self.from_, self.to) if name)


class Finding(Struct, kw_only=True):
    id: str  # made from the cause, so that the same cause gives the same id on every pass
    kind: Kind
    severity: Severity
    since: float = 0.0
    links: list[Link] = []  # at fault
    nodes: list[str] = []  # at fault
    affected: list[str] = []
    jobs: list[str] = []
    groups: list[list[str]] | UnsetType = UNSET
    summary: str
    evidence: dict[str, Any] = {}
    next_step: str

    @property
    def is_from_probe(self) -> bool:
        """It rests on a measurement that has ended, and not on counters that go on being read."""
        return self.id.startswith(PROBE_ID_PREFIX)


class Episode(Struct, kw_only=True):
    """A finding in the history. `until` is null while it is open."""

    finding: Finding
    until: float | None = None


class Coverage(Struct, kw_only=True):
    nodes: int = 0
    nodes_stale: int = 0
    host_ports: int = 0
    switch_ports: int = 0
    topology: bool = False
    routes: bool = False
    host_ports_wait_known: int = 0
    interfaces: int = 0
    gpus: int = 0


class Health(Struct, kw_only=True):
    status: Status
    summary: str
    as_of: float
    simulated: bool = False
    coverage: Coverage
    findings: list[Finding] = []
    exclude: str | UnsetType = UNSET  # from qualify: a hostlist of the nodes at fault


CONGESTION_KINDS = ("slow_receiver", "route_imbalance", "oversubscription", "incast")
# Roots of congestion rank by the loss they cause, whatever their kind.
_KIND_ORDER = {kind: get_args(Kind).index("incast" if kind in CONGESTION_KINDS else kind) for kind in get_args(Kind)}


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Within a severity, causes come before the symptoms they may explain."""
    return sorted(
        findings,
        key=lambda f: (-SEVERITY_RANK[f.severity], _KIND_ORDER[f.kind], -f.evidence.get("lost_gbytes_per_s", 0), f.id),
    )
