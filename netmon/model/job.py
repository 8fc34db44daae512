"""The job document, which says why a job is slow or hung, and what is remembered of a job to write it."""

from __future__ import annotations

from msgspec import Struct

from netmon.model.health import Finding
from netmon.model.racks import Rack

# A node that moves less than this has stopped, since monitoring and heartbeats alone stay below it.
WORKING_BYTES_PER_S = 1e6


class Stretch(Struct):
    since: float
    until: float | None  # It is null while the stretch lasts.
    summary: str


class JobDocument(Struct, kw_only=True):
    """What `netmon why` says of a job. Times inside its sentences are UTC."""

    job: str = ""
    state: str = "unknown"  # It is running, ended or unknown.
    # It is healthy, slow, hung, failed or undetermined. `failed` means that ranks died, by a crash or by `scancel`, so
    # without a cause it yields to `slow`.
    verdict: str
    cause: str | None = None  # It is network, late_rank, hot_rank, stuck_rank, dead_rank, mismatch or gpu.
    ranks: list[int] = []  # These ranks are at fault.
    nodes: list[str] = []  # These nodes are at fault. For dumps, they are the IP addresses that RAS gives.
    racks: list[Rack] = []  # These are the NVLink domains of the job's nodes.
    summary: str
    next_step: str = ""
    timeline: list[Stretch] = []
    findings: list[Finding] = []  # Up to 50 of those that touched the job are here, the cause first.
    blind_spots: list[str] = []
    simulated: bool = False

    def agrees_with(self, other: JobDocument) -> bool:
        is_one_place = self.ranks == other.ranks or not set(self.ranks).isdisjoint(other.ranks)
        return (self.verdict, self.cause) == (other.verdict, other.cause) and is_one_place


class Segment(Struct, array_like=True, gc=False):
    """What a job's usual node did in a stretch of time. The amounts add up when two segments are joined."""

    since: float
    until: float
    seconds: float = 0.0  # For this long its traffic was measured.
    sent_bytes: float = 0.0  # These are for one of the record's `unit`.
    sending_seconds: float = 0.0  # This and the next cover only the ports whose wait is known.
    waiting_seconds: float = 0.0

    @property
    def bytes_per_s(self) -> float:
        return self.sent_bytes / self.seconds if self.seconds else 0.0

    @property
    def stall_ratio(self) -> float | None:
        active_seconds = self.sending_seconds + self.waiting_seconds
        return self.waiting_seconds / active_seconds if active_seconds else None


class Spell(Struct):
    """A stretch of time in which the job itself showed that something was wrong."""

    since: float
    until: float | None
    verdict: JobDocument


class JobRecord(Struct, kw_only=True, omit_defaults=True):
    id: str
    since: float
    last_seen: float
    has_ended: bool = False
    nodes: set[str] = set()  # These are all that it ever had.
    nvlink_domains: dict[str, set[str]] = {}  # This has its nodes in each domain.
    left_at: dict[str, float] = {}  # Once it has ended, this has only the nodes that left well before.
    unseen_end_seconds: float = 0.0  # For this long after `last_seen`, it may have run without being seen.
    unit: str = "node"  # Its rates are for one GPU, adapter or node.
    segments: list[Segment] = []
    spells: list[Spell] = []
    sent_seconds: float = 0.0  # For this long it has kept up traffic on nodes that it had to itself.
    still_seconds: float = 0.0
    longest_pause_seconds: float = 0.0
    # These four are of a pause that the job has not yet been shown to come out of.
    pause_seconds: float = 0.0
    doubt: JobDocument | None = None  # This is the last verdict on it that was `undetermined`.
    stopped_first: list[str] | None = None
    rebooted: list[str] = []
    best_bytes_per_s: dict[str, float] = {}  # Each kind of its traced collectives has kept up this rate.
    shared_seconds: float = 0.0
    traced: JobDocument | None = None  # This is the last healthy verdict of its traces, or else their first.
    simulated: bool = False

    @property
    def open_spell(self) -> Spell | None:
        return self.spells[-1] if self.spells and self.spells[-1].until is None else None
