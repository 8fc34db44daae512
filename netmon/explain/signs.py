"""Findings from what NCCL and NVSHMEM say in a log, and from NCCL EP's limits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from netmon.explain.outcome import finding
from netmon.explain.placing import Placed
from netmon.model.health import Finding, Severity
from netmon.model.logs import Log, Section, Sign
from netmon.model.scaling import Run
from netmon.rules.probes import findings as probe_findings

_RETRIES_SPENT = re.compile(r"(?:error |status=)12\b|_WC_RETRY_EXC_ERR")
_NO_ANSWER = (
    "Error 12 means that the peer stopped answering: it may have crashed, or the path to it may have lost "
    "packets. Read the peer's log first, then run netmon-agent check on both nodes."
)
_OTHER_FAILURE = (
    "One failed transfer fails those behind it, so find the earliest error in all ranks' logs. "
    "Its number is an ibv_wc_status, and need not be the network's doing."
)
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
    if words := signs.get("completion_error"):
        next_step = _NO_ANSWER if _RETRIES_SPENT.search(words) else _OTHER_FAILURE
        yield finding("transport_error", "completion", f"An RDMA transfer failed: {words}", next_step)
    if words := signs.get("wrong_data"):
        next_step = "Repeat it on each node alone to tell a GPU or a library from the network."
        yield finding("transport_error", "wrong_data", f"nccl-tests received wrong data ({words})", next_step)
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


def _older(version: str | None, than: tuple[int, ...]) -> bool:
    return bool(version) and tuple(int(part) for part in (version or "").split(".") if part.isdecimal()) < than


def _broken_limits(section: Section, nodes: int, gpus_per_node: int) -> Iterator[str]:
    if nodes > 8 or gpus_per_node > 8 or (section.ranks or 0) > 64:
        yield "more than 8 nodes of 8 GPUs"
    if "nccl_ep_fp8" in section.signs:
        yield "FP8"
    if any(rate.tool == "nccl-ep" and (rate.tokens or 0) > 8192 for rate in section.rates):
        yield "more than 8192 tokens a rank in high-throughput mode"
    if _older(section.versions.get("nccl"), (2, 29)):
        yield "NCCL older than 2.29"
    if _older(section.versions.get("cuda"), (13,)):
        yield "CUDA older than 13"


def nccl_ep_limits(runs: Sequence[Placed]) -> list[Finding]:
    broken = dict.fromkeys(
        limit
        for run in runs
        if any(rate.tool.startswith("nccl-ep") for rate in run.section.rates)
        for limit in _broken_limits(run.section, run.nodes or 0, run.gpus_per_node or 0)
    )
    summary = f"This run is outside the limits that NCCL EP stated in June 2026: {'; '.join(broken)}"
    next_step = "Check the README of your release, and repeat the run within its limits before you blame the fabric."
    return [finding("software", "nccl_ep_limits", summary, next_step, limits=list(broken))] if broken else []
