"""Probe work, from the request to the node. It is typed and bounded, and never holds a command line."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from netmon.model.health import Health
from netmon.model.report import Name, Seconds, Small, Text
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO, Scaling

Collective = Literal["ep", "alltoall", "allreduce"]
ProbeKind = Literal["ep", "alltoall", "allreduce", "pairs", "scale"]
Placement = Literal["given", "pack", "spread"]
MAX_PROBE_NODES = 1024
QUEUE_VARIABLES = {"service_level": "NCCL_IB_SL", "traffic_class": "NCCL_IB_TC"}  # The keys are fields of a plan.
Nodes = Annotated[list[Name], Meta(min_length=1, max_length=MAX_PROBE_NODES)]


class Shape(Struct, kw_only=True, frozen=True):
    """How much a probe sends. The defaults for `ep` are those of DeepEP's internode test."""

    tokens: Annotated[int, Meta(ge=1, le=1 << 20)] = 4096
    hidden: Annotated[int, Meta(ge=2, le=1 << 17)] = 7168
    experts: Annotated[int, Meta(ge=1, le=8192)] = 256
    top_k: Annotated[int, Meta(ge=1, le=64)] = 8
    top_groups: Annotated[int, Meta(ge=1, le=MAX_PROBE_NODES)] = 4
    hot_expert_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.0
    # This is each rank's buffer in alltoall, allreduce and pairs. If it is unset, the backend decides.
    size_bytes: Annotated[int, Meta(ge=4096, le=1 << 36)] | None = None
    # Each phase is timed for this long.
    measure_seconds: Annotated[float, Meta(gt=0, le=60)] = 1.0


class Plan(Struct, kw_only=True, frozen=True):
    kind: ProbeKind | Literal["qualify"] = "scale"
    collective: Collective = "ep"  # `scale` runs this at each step.
    steps: Annotated[tuple[Annotated[int, Meta(ge=2, le=MAX_PROBE_NODES)], ...], Meta(max_length=16)] = (2, 4)
    shape: Shape = Shape()
    deadline_seconds: Annotated[float, Meta(ge=5, le=7200)] = 600.0
    cross_rail: bool = False  # This adds a round in which each GPU sends to the next rail.
    force: bool = False  # It takes effect only if the node's own settings allow it.
    nvlink: bool = False  # It measures NVLink between the nodes, and not the network.
    # This and `traffic_class` are the caller's NCCL_IB_SL and NCCL_IB_TC. The node's `probe.environment` wins.
    service_level: Annotated[int, Meta(ge=0, le=15)] | None = None
    traffic_class: Annotated[int, Meta(ge=0, le=255)] | None = None


class ProbeRequest(Struct, kw_only=True):
    nodes: Nodes
    plan: Plan = Plan()
    placement: Placement = "given"
    job: Name | None = None  # This is the Slurm allocation that holds the nodes.


class Rendezvous(Struct, kw_only=True):
    """Where the first node's store listens, and how many ranks each node starts."""

    address: Name
    port: Small
    ranks_per_node: list[Small] = []


class Work(Struct, kw_only=True):
    id: Name
    expires_in_seconds: Seconds  # It is relative, since the node's clock may be off.
    nodes: Nodes
    plan: Plan
    rendezvous: Rendezvous | None = None  # It is set once every node is ready.
    job: Name | None = None
    # On a loss, keep the load up for this long, so that the switch counters can name the link.
    hold_seconds: Annotated[float, Meta(ge=0, le=300)] = 0.0
    collapse_ratio: Annotated[float, Meta(gt=0, le=1)] = DEFAULT_COLLAPSE_RATIO


class WorkUpdate(Struct, kw_only=True):
    """What a node says of the work it took."""

    node: Name
    state: Literal["preparing", "ready", "running", "done"]
    ranks: Small = 0
    rendezvous: Rendezvous | None = None  # It has the node's own address. The first node also gives the port.
    progress: Annotated[list[Text], Meta(max_length=256)] = []
    result: Scaling | None = None  # The first node sends it. Another does so only if the probe failed.


class WorkReply(Struct, kw_only=True):
    work: Work | None = None  # Null tells the node that the work is over.


class ProbeStatus(Struct, kw_only=True):
    id: str
    state: Literal["waiting", "running", "done"]  # A failed probe is done too, with the verdict undetermined.
    request: ProbeRequest | None = None  # It is null for a result that was pushed.
    started_at: float
    ended_at: float | None = None
    progress: list[str] = []
    result: Scaling | None = None
    qualification: Health | None = None


class Refusal(Struct, kw_only=True):
    index: int
    reason: str


class ReportReply(Struct, kw_only=True):
    accepted: int = 0
    refused: list[Refusal] = []
    work: list[Work] = []
    # A job on the node stands still, so the agent is to ask NCCL's RAS once.
    wants_roll_call: bool | UnsetType = UNSET
    # These adapters of a sweep were passed over, so the sweeper need not read them for a while.
    adapters_with_agents: list[str] | UnsetType = UNSET
