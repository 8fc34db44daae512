"""How a node is set up for RDMA from GPU memory. A whole cluster shares its set-up, so none of this is critical."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netmon.model.check import CheckName, Outcome, PciPlace
from netmon.model.health import Severity
from netmon.model.report import Report
from netmon.rules.own import own_finding

_ENOUGH_LOCKED_BYTES = 1 << 30


def _flaw(report: Report, seen: Outcome, severity: Severity, problem: str, next_step: str) -> Outcome:
    finding = own_finding(
        report.node,
        report.time,
        "misconfigured",
        seen.name,
        severity,
        summary=f"On {report.node}, {problem}",
        evidence={"observed": seen.observed, "expected": seen.expected},
        next_step=next_step,
    )
    return seen._replace(findings=[finding])


def _unseen(name: CheckName, why: str, expected: str) -> Outcome:
    return Outcome(name, why, expected, known=False)


def gpudirect_outcome(report: Report, peer_memory: bool, open_driver: bool | None) -> Outcome:
    """DMA-BUF does the same job as the module, but only with NVIDIA's open kernel driver."""
    expected = "nvidia_peermem or DMA-BUF"
    if peer_memory:
        return Outcome("gpudirect", "a peer memory module is loaded", expected)
    if open_driver is not False:
        return _unseen("gpudirect", "no peer memory module; DMA-BUF may serve", expected)
    return _flaw(
        report,
        Outcome("gpudirect", "neither", expected),
        "warning",
        "GPUDirect RDMA is off: nvidia_peermem is not loaded, and the proprietary driver has no DMA-BUF",
        "Run modprobe nvidia_peermem. NCCL_DEBUG=INFO shows /GDRDMA once it works.",
    )


def memlock_outcome(report: Report, limit_bytes: int | None, binds_jobs: bool) -> Outcome:
    """`limit_bytes` is None for no limit. Only inside a job is it certain that the limit is the job's."""
    seen = Outcome("memlock", "unlimited" if limit_bytes is None else f"{limit_bytes >> 10} KiB", "unlimited")
    if limit_bytes is None or limit_bytes >= _ENOUGH_LOCKED_BYTES:
        return seen
    return _flaw(
        report,
        seen,
        "warning" if binds_jobs else "info",
        f"{'this job' if binds_jobs else 'this process'} may lock only {seen.observed}, where RDMA wants no limit",
        "Check ulimit -l inside a job. Set LimitMEMLOCK=infinity for slurmd or the container runtime, "
        "and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf.",
    )


def _share_a_switch(gpu: PciPlace, adapter: PciPlace) -> bool:
    return bool(gpu.bridges) and gpu.bridges[:1] == adapter.bridges[:1]


def direct_bridges(gpus: Mapping[int, PciPlace], adapters: Sequence[PciPlace]) -> list[str]:
    """Returns the PCIe switch ports that carry traffic between a GPU and an adapter, which need never reach the CPU."""
    pairs = [(gpu, adapter) for gpu in gpus.values() for adapter in adapters if _share_a_switch(gpu, adapter)]
    return sorted({bridge for gpu, adapter in pairs for bridge in set(gpu.bridges) ^ set(adapter.bridges)})


def acs_outcome(report: Report, redirects: Mapping[str, bool | None], virtual: bool) -> Outcome | None:
    """`redirects` has each of the direct bridges, with None for one that cannot be read."""
    expected = "no redirect between a GPU and its adapter"
    on = [bridge for bridge, redirected in redirects.items() if redirected]
    seen = Outcome("acs", f"{len(on)} of {len(redirects)} bridges redirect", expected)
    if on:
        return _flaw(
            report,
            seen,
            "info" if virtual else "warning",  # a virtual machine needs ACS
            f"ACS sends GPU-to-adapter traffic through the CPU at {len(on)} of {len(redirects)} PCIe bridges "
            f"({', '.join(on[:4])}{', ...' if len(on) > 4 else ''})",
            "See ACSCtl in lspci -vvv. On bare metal turn ACS off in the BIOS; in a virtual machine use ATS.",
        )
    if None in redirects.values():
        return _unseen("acs", "reading it needs root", expected)
    return seen if redirects else None


def affinity_outcome(report: Report, gpus: Mapping[int, PciPlace], adapters: Sequence[PciPlace]) -> Outcome:
    expected = "an adapter on each GPU's PCIe switch or NUMA node"
    apart = {index: gpu for index, gpu in gpus.items() if not any(_share_a_switch(gpu, a) for a in adapters)}
    if not (gpus and adapters) or (apart and any(place.numa_node is None for place in (*apart.values(), *adapters))):
        return _unseen("affinity", "the PCIe layout is hidden", expected)
    far = [index for index, gpu in apart.items() if all(gpu.numa_node != a.numa_node for a in adapters)]
    seen = Outcome("affinity", f"{len(gpus) - len(far)} of {len(gpus)} GPUs have one", expected)
    if not far:
        return seen
    return _flaw(
        report,
        seen,
        "warning" if len(adapters) >= len(gpus) else "info",  # with fewer adapters than GPUs it is built that way
        f"GPU {', '.join(map(str, far))} has no compute adapter on its PCIe switch or NUMA node",
        "Compare nvidia-smi topo -m with a good node's: an adapter may sit in the wrong slot, or have the wrong role.",
    )
