"""Measured runs, and the scaling document that judges them. Rates are for one GPU."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from netmon.model.health import Finding
from netmon.model.racks import Rack, racks_text

VERDICTS = ("healthy", "collapse", "slow", "plateau", "undetermined", "failed")
Verdict = str  # It is one of VERDICTS, though a newer collector may send any other word.
DEFAULT_COLLAPSE_RATIO = 0.7


class PortWindow(Struct, kw_only=True, omit_defaults=True):
    """What one port's or interface's counters did while a run was timed."""

    node: str
    device: str
    port: int | None = None  # It is absent for an Ethernet interface.
    role: str | None = None
    seconds: float
    capacity_bytes_per_s: float | None = None
    tx_bytes: int | None = None
    rx_bytes: int | None = None
    stall_ratio: float | None = None  # It was blocked for this share of the time it had data to send.
    events: dict[str, int] = {}

    @property
    def label(self) -> str:
        return f"{self.node}/{self.device}" + ("" if self.port is None else f"/{self.port}")


class Run(Struct, kw_only=True, omit_defaults=True):
    tool: str
    nodes: int
    phase: str
    reported_gbytes_per_s: float | None = None  # This follows the formula of the tool that the run stands for.
    wire_gbytes_per_s: float | None = None  # One GPU sent this between nodes.
    hosts: list[str] = []
    ranks: int | None = None
    size_bytes: int | None = None
    wire_bytes: int | None = None  # The busiest rank sends or receives this much between nodes in one pass.
    total_wire_bytes: int | None = None  # All ranks sent this much between nodes in all timed passes.
    passes: int | None = None
    pass_seconds: float | None = None
    algorithm_gbytes_per_s: float | None = None
    slowest_rank: int | None = None
    slowest_host: str | None = None
    rank_spread_ratio: float | None = None  # This is (slowest - fastest rank) / slowest.
    pass_spread_ratio: float | None = None  # This is (slowest - fastest pass) / median.
    cpu_wait_ratio: float | None = None  # This is the largest share of the time that a rank waited for a CPU.
    backend: str | None = None
    transport: str | None = None
    verified: bool | None = None
    tiers: list[str] | None = None  # Its traffic crossed these of leaf, spine and core.
    expected_wire_gbytes_per_s: float | None = None  # This is the most that the topology allows.
    ports: list[PortWindow] = []
    source: str | None = None  # This log holds the run.
    average_gbytes_per_s: float | None = None  # nccl-tests averages this over all sizes, so it is never judged.
    peak_gbytes_per_s: float | None = None
    step_seconds: float | None = None  # This and the training figures are for the phase `step`.
    sequences_per_s: float | None = None  # This is for all GPUs together.
    tokens_per_gpu_per_s: float | None = None
    speedup_ratio: float | None = None  # It is relative to the run on the fewest nodes.
    efficiency_ratio: float | None = None
    tflops_per_gpu: float | None = None
    mfu_ratio: float | None = None
    traffic: dict[str, Literal["nvlink", "fabric"]] = {}  # The key is a kind of parallelism: tp, cp, ep, dp or pp.
    gradient_seconds: float | None = None  # A step's gradients need at least this long on the fabric.
    parameter_seconds: float | None = None


class PairRate(Struct, kw_only=True):
    """Two GPUs with the same local index, sending to each other at once. The rate is for each way."""

    a: str
    b: str
    rail: int
    round: int
    gbytes_per_s: float


class Crossing(Struct, kw_only=True):
    """Transfers between two groups: one pair of nodes alone, then as many pairs as fit at once."""

    groups: list[list[str]]
    rail: int
    pairs: int
    alone_gbytes_per_s: float
    together_gbytes_per_s: float  # This is for each pair.


class Suspect(Struct, kw_only=True, omit_defaults=True):
    """A cause that fits the evidence, but that the evidence does not prove."""

    cause: str
    why: str
    confirm: str
    source: str | None = None  # This public page names it as a cause of such a failure.


class LoggedError(Struct, kw_only=True, omit_defaults=True):
    """One kind of error in the logs, as it was first logged."""

    role: str  # It is `first`, `also`, `follows`, `survived`, `at_exit` or `harmless`.
    text: str
    count: int
    source: str
    line: int | None = None
    time: str | None = None
    host: str | None = None
    rank: int | None = None


class StepFit(Struct, kw_only=True):
    """A step on N nodes takes fixed_seconds + scaling_seconds / N."""

    fixed_seconds: float
    scaling_seconds: float


class Scaling(Struct, kw_only=True):
    """The result of a probe or of `netmon explain`."""

    verdict: Verdict  # It is healthy, collapse, slow, plateau, failed or undetermined.
    summary: str
    measured: str | None = None  # A probe measured the `network`, `nvlink` between nodes, or the inside of one `node`.
    racks: list[Rack] = []  # These are the NVLink domains of a probe's nodes.
    phases: dict[str, Verdict] = {}  # Each phase has its own verdict.
    findings: list[Finding] = []
    runs: list[Run] = []
    pairs: list[PairRate] = []
    crossings: list[Crossing] = []
    cross_rail_pairs: list[PairRate] = []  # In these, `a` is on `rail` and `b` is on the next one.
    pair_size_bytes: int | None = None
    better_nodes: list[str] = []  # These nodes are worth trying instead.
    failed: bool = False  # The probe or the run itself broke, which is no verdict on the fabric.
    failed_nodes: list[str] = []  # The probe itself broke on these.
    versions: dict[str, str] = {}
    simulated: bool = False
    suspects: list[Suspect] = []  # The likeliest comes first.
    errors: list[LoggedError] = []  # Up to 50 kinds are here, the first cause first.
    notes: list[str] = []  # These remarks do not change the verdict.
    settings: dict[str, str] = {}  # NCCL used these.
    plateau_from_nodes: int | None = None
    step_fit: StepFit | None = None


def measured_text(result: Scaling) -> str:
    """Says which links a probe's traffic took. It is empty for a result that does not say."""
    if result.measured == "network" and any(len(rack.nodes) > 1 for rack in result.racks):
        return (
            f"the network, with NVLink between nodes turned off in {racks_text(result.racks)}; --nvlink measures that"
        )
    texts = {"network": "the network", "nvlink": "NVLink between the nodes, not the network", "node": "inside one node"}
    return texts.get(result.measured or "", result.measured or "")


def failed_probe(cause: str, nodes: list[str]) -> Scaling:
    summary = f"The probe failed, which is no verdict on the fabric: {cause}"
    return Scaling(verdict="undetermined", summary=summary, failed=True, failed_nodes=nodes)
