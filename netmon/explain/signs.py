"""Makes findings from the messages of NCCL and NVSHMEM in a log, and from the limits that libraries state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from netmon.explain.outcome import finding
from netmon.explain.placing import Placed
from netmon.formats.logs.base import Limits, find_tool
from netmon.formats.logs.nccl_tests import SEPARATE_JOBS
from netmon.model.health import Finding, Severity
from netmon.model.logs import Log, Sign
from netmon.model.scaling import Run
from netmon.rules.probes import findings as probe_findings

_IBGDA = (
    "Check that the nvidia module has NVreg_EnableStreamMemOPs=1 and PeerMappingOverride=1 "
    "(/proc/driver/nvidia/params), and that nvidia_peermem or DMA-BUF works."
)
_IBGDA_SIGNS: dict[Sign, tuple[Severity, str]] = {
    "ibgda_failed": ("warning", "NVSHMEM could not start IBGDA, which DeepEP V1 sends through"),
    "ibgda_on_cpu": ("info", "IBGDA needs the CPU to ring the adapter's doorbell, which adds latency"),
    "ibgda_may_fall_back": ("info", "The GPU could not map an adapter's doorbell, so IBGDA may fall back to the CPU"),
}


def findings_of(log: Log) -> Iterator[Finding]:
    signs = {sign: words for section in log.sections for sign, words in section.signs.items()}
    networks = {name for section in log.sections for name in section.transports if name.startswith("NET/")}
    one_node = {section.nodes for section in log.sections} - {None} == {1} and not networks
    sockets = signs.get("socket_used") or (
        not networks and "other_network" not in signs and signs.get("socket_offered")
    )
    if sockets:
        yield _sockets(log, sockets, one_node)
    elif networks and not any("GDRDMA" in name for name in networks):
        yield finding(
            "software",
            "gpudirect",
            f"NCCL sends through host memory: no channel in {log.name} uses GPUDirect RDMA",
            "Check that nvidia_peermem is loaded or DMA-BUF works, and that each GPU is near its adapter "
            "(nvidia-smi topo -m).",
            transports=sorted(networks),
        )
    if words := signs.get("wrong_data"):
        next_step = "Repeat it on each node alone to tell a GPU or a library from the network."
        summary = f"nccl-tests received wrong data ({words})"
        yield finding("transport_error", "wrong_data", summary, next_step, "critical")
    if any(SEPARATE_JOBS in section.notes for section in log.sections):
        next_step = "Build nccl-tests with MPI=1, and start it with that same MPI (srun needs --mpi=pmix)."
        yield finding("software", "separate_jobs", f"In {log.name}, {SEPARATE_JOBS}", next_step)
    if words := signs.get("mixed_link_layers"):
        summary = "NCCL lists both InfiniBand and RoCE adapters, so it may be using a storage or management port"
        next_step = "Name the compute adapters exactly, as in NCCL_IB_HCA==mlx5_0,mlx5_1, and compare."
        yield finding("software", "adapters", summary, next_step, "info", line=words)
    if sign := next((sign for sign in _IBGDA_SIGNS if sign in signs), None):
        severity, summary = _IBGDA_SIGNS[sign]
        yield finding("software", "ibgda", summary, _IBGDA, severity, line=signs[sign])


def _sockets(log: Log, words: str, one_node: bool) -> Finding:
    hosts = sorted({host for section in log.sections for host in section.hosts})
    run = Run(tool="nccl", nodes=len(hosts), phase="", hosts=hosts, transport="NET/Socket")
    summary = f"NCCL uses TCP sockets and not RDMA in {log.name} (`{words}`)"
    return replace(
        probe_findings.socket_fallback([run])[0],
        id="explain:socket_fallback",
        severity="info" if one_node else "warning",
        summary=summary + (", which costs nothing while the job is on one node" if one_node else ""),
        evidence={"line": words},
    )


def broken_limits(runs: Sequence[Placed]) -> Iterator[Finding]:
    """Yields a finding for each library that was run outside the limits that its authors state."""
    broken: dict[Limits, list[str]] = {}
    for run in runs:
        for limits in filter(None, (find_tool(rate.tool).limits for rate in run.section.rates)):
            broken.setdefault(limits, []).extend(limits.broken(run.section, run.nodes or 0, run.gpus_per_node or 0))
    next_step = "Check the README of your release, and repeat the run within its limits before you blame the fabric."
    for limits, found in broken.items():
        if unique := list(dict.fromkeys(found)):
            summary = f"This run is outside the limits that {limits.stated_by}: {'; '.join(unique)}"
            yield finding("software", limits.id, summary, next_step, limits=unique)
