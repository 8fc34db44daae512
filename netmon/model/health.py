"""Findings and the health document."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from netmon.model.kinds import row_of
from netmon.model.report import Small

Severity = Literal["info", "warning", "critical"]
Status = Literal["healthy", "degraded", "critical", "unknown"]
Kind = str  # It is a key of `kinds.KINDS`, though a newer collector may send any other word.
SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
PROBE_ID_PREFIX = "probe:"


class LinkEnd(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A host port (`node`, `device`) or a switch port (`switch`)."""

    port: int | None = None
    node: str | None = None
    device: str | None = None
    switch: str | None = None
    guid: str | None = None
    front_label: str | None = None  # This is the label on the switch's front, while `port` is the chip's number.

    @property
    def label(self) -> str:
        parts = (self.switch, self.node, self.device, self.port)
        return "/".join(str(part) for part in parts if part is not None)


class Link(Struct, kw_only=True, frozen=True):
    from_: str | None = field(name="from")  # This and `to` are for display. An unknown end is null.
    to: str | None
    from_end: LinkEnd | None = None
    to_end: LinkEnd | None = None

    @classmethod
    def between(cls, start: LinkEnd | None, end: LinkEnd | None) -> Link:
        return cls(from_=start.label if start else None, to=end.label if end else None, from_end=start, to_end=end)

    @property
    def label(self) -> str:
        return " -> ".join(name for name in (self.from_, self.to) if name)


class Facts(Struct, kw_only=True, omit_defaults=True):
    """The part of a finding's evidence that code depends on. The rest of the evidence is only for people to read."""

    lost_gbytes_per_s: Annotated[float, Meta(ge=0)] | None = None  # It is set only where a root of congestion is known.
    stall_ratio_by_port: dict[str, float] = {}
    victims: str | None = None  # This clause says who is blocked, for the finding that takes over a root's victims.
    events: int = 0  # These were counted in the window. The reading with the most is the finding's worst moment.
    part: str | None = None  # The readings of this port key or `gpuN` show the fault, and so can show its end.
    full_counters: list[str] = []  # These showed the fault and are stuck, so they cannot show its end.
    counted_at: list[tuple[str, int]] = []  # These switch ports counted the events, so only they can show the end.
    up_at: float = 0.0  # A link that is down was last seen up at this time, if that is known.
    down_seconds: float = 0.0  # A link that flaps has now been down for this long.
    is_recovering: bool = False  # It is on its way back, so this is not its worst moment.
    switch_guids: list[str] = []  # These are the switches that are down.
    suspected_nodes: list[str] = []  # A hung job seems to wait for these, though none is put at fault.
    is_swept: bool = False  # Only the sweeps read the adapters that show it, so only they can show its end.
    role: str | None = None
    topic: str | None = None  # This is what is out of line on a marginal cable, such as `heat`.
    vanished: bool = False
    is_slow_link: bool = False  # It is full because of its rate, and not because of its senders.
    measured: str | None = None  # It is `nvlink` if a probe of NVLink raised it, so only such a probe can clear it.
    rail: Small | None = None
    rails: list[Small] = []
    silence: str | None = None

    def beside(self, **for_people: Any) -> dict[str, Any]:
        """Returns a finding's evidence: these facts, and the further figures that are given."""
        return {**for_people, **msgspec.to_builtins(self)}


class Finding(Struct, kw_only=True):
    id: str  # It is made from the cause, so it lasts as long as the finding, as does `since`.
    kind: Kind  # The runbook has an entry for each kind.
    severity: Severity  # `info` leaves the status alone.
    since: float = 0.0
    last_seen: float | UnsetType = UNSET  # This is the time of the last reading that showed the fault.
    fabric: str | UnsetType = UNSET  # It is unset for a fault that belongs to no one fabric, such as a GPU's.
    links: list[Link] = []  # These links are at fault.
    nodes: list[str] = []  # These nodes are at fault.
    switches: list[str] | UnsetType = UNSET  # These whole switches are at fault, or cannot be read.
    affected: list[str] = []  # These nodes suffer from it.
    jobs: list[str] = []
    groups: list[list[str]] | UnsetType = UNSET  # It is set for a loss between two groups of nodes.
    summary: str
    evidence: dict[str, Any] = {}  # These are the figures behind the summary. Their keys may change.
    next_step: str

    @property
    def facts(self) -> Facts:
        return msgspec.convert(self.evidence, Facts)

    @property
    def seen_until(self) -> float:
        """The last time that the fault is known to have been there."""
        return max(self.last_seen or 0.0, self.since)

    @property
    def is_serious(self) -> bool:
        return self.severity != "info"

    @property
    def is_from_probe(self) -> bool:
        """True if it rests on a measurement that has ended, and not on counters that go on being read."""
        return self.id.startswith(PROBE_ID_PREFIX)


class Episode(Struct, kw_only=True):
    """A finding in the history. `until` is null while it is open."""

    finding: Finding
    until: float | None = None
    recording: str | UnsetType = UNSET  # `netmon record --finding` takes this name for the readings around it.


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
    adapter_ports: int = 0  # The sweeps read these host ports, and no agent does.


class FabricHealth(Struct, kw_only=True):
    name: str
    status: Status
    summary: str
    coverage: Coverage


class Health(Struct, kw_only=True):
    # It follows the worst finding. It is `unknown` without fresh data for what was asked, and while the collector is
    # overloaded or restarts a worker.
    status: Status
    summary: str
    as_of: float
    simulated: bool = False
    coverage: Coverage
    findings: list[Finding] = []  # There is one for each cause, the worst first.
    blind_spots: list[str] = []  # Each is a sentence about something that this answer could not see.
    # It is set if some fabric has a name and the request has no filter.
    fabrics: list[FabricHealth] | UnsetType = UNSET
    exclude: str | UnsetType = UNSET  # `qualify` sets it to a hostlist of the nodes at fault.


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sorts by severity, then by the kind's rank, then by the bandwidth that is lost."""
    return sorted(
        findings,
        key=lambda f: (-SEVERITY_RANK[f.severity], row_of(f.kind).rank, -(f.facts.lost_gbytes_per_s or 0), f.id),
    )


def headline(serious: Sequence[Finding]) -> str:
    """Returns the first finding's summary, with the number of those that follow it."""
    return serious[0].summary + (f" (and {len(serious) - 1} more)" if len(serious) > 1 else "")
