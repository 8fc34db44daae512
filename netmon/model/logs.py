"""Holds what other tools' logs say, before it is judged. `watch` stores these types in its recordings."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netmon.model.failures import Errors
from netmon.model.health import Finding
from netmon.model.report import Port
from netmon.model.scaling import PortWindow, Scaling
from netmon.model.tools import ToolOutput

WATCH_FILE = "watch.json"
# A figure under this share of one that it should equal is no longer noise. Healthy phases differ by up to a quarter.
FAR_BELOW_RATIO = 0.6
_SECRET = re.compile(r"(?:^|_|API|ACCESS)KEY|TOKEN(?!S)|SECRET|PASSW|PASS(?:_|$)|CREDENTIAL|AUTH|COOKIE|PRIVATE")

# A training job is a dict of numbers under these names, with 0 and 1 for off and on.
MODEL_KEYS = (
    *("layers", "hidden", "ffn", "heads", "kv_heads", "head_size", "sequence", "vocabulary", "batch"),
    *("gated", "experts", "top_k", "expert_ffn"),
)
LAYOUT_KEYS = (
    *("tp", "cp", "pp", "ep", "etp"),
    *("overlap_grad_reduce", "overlap_param_gather", "distributed_optimizer", "fp32_gradients"),
)
SWITCH_KEYS = ("gated", *LAYOUT_KEYS[5:])

Positive = Annotated[int, Meta(ge=1, le=10**9)]
Sign = Literal[
    "socket_used",
    "socket_offered",
    "other_network",
    "mixed_link_layers",
    "completion_error",  # Only recordings of 0.1.0 have it.
    "multi_node_nvlink",
    "ibgda_failed",
    "ibgda_on_cpu",
    "ibgda_may_fall_back",
    "wrong_data",
    "nccl_ep_fp8",
]


def shown_setting(name: str, value: str) -> str:
    return "(hidden)" if _SECRET.search(name.upper()) or re.search(r"://[^/\s]*@", value) else value[:200]


class Cliff(Struct):
    """The best rate at a smaller size, and the much lower rate at a larger one."""

    before_bytes: int
    before_gbytes_per_s: float
    after_bytes: int
    after_gbytes_per_s: float


class Rate(Struct, kw_only=True, omit_defaults=True):
    """One phase of a benchmark, in the tool's own terms."""

    tool: str
    phase: str
    gbytes_per_s: float
    # This says which bytes the figure counts. all: those for every node, including the sender. remote: those for
    # other nodes. nvlink: only those inside the NVLink domain. bus: it is nccl-tests' bus bandwidth.
    counts: Literal["all", "remote", "nvlink", "bus"] = "all"
    size_bytes: int | None = None
    large: bool = True  # It is False if latency, and not bandwidth, may have limited the rate.
    tokens: int | None = None
    counted_tokens: int | None = None  # ep_bench's figure counts this many copies of tokens.
    average_gbytes_per_s: float | None = None
    peak_gbytes_per_s: float | None = None
    cliff: Cliff | None = None


class Steps(Struct, kw_only=True, omit_defaults=True):
    tool: str
    seconds: float | None = None  # This is the median.
    sequences_per_s: float | None = None  # This is for all GPUs together.
    # These three are as the tool printed them.
    tflops_per_gpu: float | None = None
    tokens_per_gpu_per_s: float | None = None
    mfu_ratio: float | None = None
    warming_up: bool = False  # The log has only the job's first step.
    growth_ratios: tuple[float, float] | None = None  # If steps grew: the early and the late ones, over the median.


class Section(Struct, kw_only=True, omit_defaults=True):
    """One run in a log, or the part of a log that belongs to no run."""

    nodes: Positive | None = None  # The tool itself states this count.
    heading_nodes: Positive | None = None  # A heading above the run states this count.
    ranks: Positive | None = None
    hosts: list[str] = []
    rates: list[Rate] = []
    steps: Steps | None = None
    job: dict[str, int] = {}  # Its keys are MODEL_KEYS, LAYOUT_KEYS, nodes, gpus, gpus_per_node and irregular.
    transports: list[str] = []
    adapters: int | None = None  # NCCL uses this many on a node.
    signs: dict[Sign, str] = {}  # Each comes with the text in the log that showed it.
    settings: dict[str, str] = {}
    versions: dict[str, str] = {}
    notes: list[str] = []
    errors: Errors | None = None  # The last section has those of the whole log.

    @property
    def is_run(self) -> bool:
        return bool(self.rates or self.steps)


class CounterReading(Struct, kw_only=True):
    ports: list[tuple[str, Port]]  # Each comes with the GUID or LID of its device.
    omits_zeros: bool


class WatchedPort(PortWindow, kw_only=True, omit_defaults=True):
    peak_tx_bytes_per_s: float | None = None
    peak_rx_bytes_per_s: float | None = None
    stall_is_lower_bound: bool = False


class Watched(Struct, kw_only=True):
    """The recording of one command on one node."""

    schema: Literal[1] = 1
    node: str
    program: str  # Its arguments are left out, since they may hold secrets.
    started_at: float
    ended_at: float
    exit_status: int  # It is negative for a signal.
    gpus: int = 0
    ports: list[WatchedPort] = []
    findings: list[Finding] = []
    sections: list[Section] = []
    probe: Scaling | None = None
    settings: dict[str, str] = {}
    versions: dict[str, str] = {}
    notes: list[str] = []


class Log(Struct, kw_only=True):
    """One file, or the recordings of one command on all its nodes."""

    name: str
    sections: list[Section] = []
    name_nodes: int | None = None  # The file's name states this count.
    readings: list[CounterReading] = []
    tools: ToolOutput | None = None
    probe: Scaling | None = None
    watched: list[Watched] = []


class Given(Struct, kw_only=True):
    """The facts that the user gives because the logs do not state them."""

    node_counts: list[int] = []
    node_counts_flag: str = "--node-counts"
    link_gbps: float | None = None
    gpus_per_node: int | None = None
    nvlink_domain_gpus: int | None = None
    peak_tflops: float | None = None
    job: dict[str, int] = {}
    collapse_ratio: float
