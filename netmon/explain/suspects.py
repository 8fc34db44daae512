"""Ranks the possible causes of a loss of bandwidth. A log alone never proves which one it is."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.base.hostlists import brief, compress
from netmon.base.units import count_text, gbytes_text
from netmon.explain.bandwidth import Judged
from netmon.explain.outcome import finding
from netmon.formats.logs.base import EpStack
from netmon.model.health import Finding, Kind
from netmon.model.scaling import Run, Suspect
from netmon.rules.probes import phases
from netmon.rules.probes.findings import port_evidence, rdma_ports

WATCH = "netmon-agent watch --record DIR -- COMMAND"
_IDLE_RATIO = 0.05


def fast_all_to_all(loss: Judged, healthy_runs: Sequence[Run], ratio: float) -> Run | None:
    """Returns an all-to-all run that shows that the fabric can carry more, if there is one.

    It must have done well on as many nodes as the slow run, and on the same nodes if the logs name them.
    """
    lost = loss.point.run
    for run in healthy_runs:
        wire = run.wire_gbytes_per_s or 0
        every_pair = run.phase == "alltoall" or (run.tool == "netmon" and run.phase != "allreduce")
        over_rdma = run.backend in (None, "nccl") and "Socket" not in (run.transport or "")
        same_nodes = set(lost.hosts) <= set(run.hosts) if lost.hosts and run.hosts else run.nodes == lost.nodes
        as_many_gpus = (run.ranks or 0) >= run.nodes * (loss.point.gpus_per_node or 1)
        did_well = wire >= ratio * loss.good_gbytes_per_s and ratio * wire > loss.point.high
        if every_pair and over_rdma and phases.crosses_fabric(run) and same_nodes and as_many_gpus and did_well:
            return run
    return None


def fabric_cleared(loss: Judged, proof: Run) -> tuple[Finding, list[Suspect]]:
    run, stack = loss.point.run, loss.point.tool.ep_stack
    name = "netmon's NCCL probe" if proof.tool == "netmon" else proof.phase
    where = "the same nodes" if run.hosts and proof.hosts else "as many nodes (check that they were the same ones)"
    carried = f"{name} puts {gbytes_text(proof.wire_gbytes_per_s or 0)} GB/s on the wire on {where}"
    if stack:
        summary, suspects = f"{carried}, so suspect the EP stack, not the fabric", _ep_suspects(stack)
    else:
        summary = f"{carried}, so the fabric can carry more than {run.phase} gets"
        suspects = [
            Suspect(
                cause=f"How NCCL runs {run.phase}",
                why="it may get fewer channels for each peer, or another route, as ranks are added",
                confirm=f"repeat {run.phase} with NCCL_NCHANNELS_PER_NET_PEER=8, and with NCCL_PXN_DISABLE=1",
            )
        ]
    about = f"{run.tool}:{run.nodes}" + ("" if stack else f":{run.phase}")
    return finding("software", about, summary, suspects[0].confirm, affected=run.hosts, phase=run.phase), suspects


def _ep_suspects(stack: EpStack) -> list[Suspect]:
    return [
        Suspect(
            cause="The EP stack's transport",
            why=stack.transport_risk,
            confirm=f"{stack.debug_variable}=INFO {WATCH}, and look for warnings and idle adapters",
        ),
        Suspect(
            cause="The EP library's version",
            why=stack.version_risk,
            confirm="repeat the run on the newest release, and on the last one that was fast",
        ),
    ]


def _adapter_use(run: Run) -> tuple[list[str], bool]:
    """Returns the ports that were nearly idle while others on their node were busy, and whether all were idle."""
    ports = [port for port in rdma_ports(run) if port.tx_bytes is not None]
    most: dict[str, int] = {}
    for port in ports:
        most[port.node] = max(most.get(port.node, 0), port.tx_bytes or 0)
    unused = bool(ports) and max(most.values()) < 1 << 20
    return [port.label for port in ports if (port.tx_bytes or 0) < _IDLE_RATIO * most[port.node]], unused


def unexplained(loss: Judged, adapters: int | None) -> tuple[Finding, list[Suspect]]:
    """Returns a finding for a loss with no known cause, and the suspects with the likeliest first.

    If the run was watched, its port counters change the order.
    """
    run, fell = loss.point.run, loss.verdict == "collapse"
    nodes = compress(run.hosts) if 0 < len(run.hosts) <= 64 else "NODES"
    evidence = port_evidence(run)
    stalled = evidence.get("stall_ratio_by_port", {})
    ports = rdma_ports(run)
    calm = bool(ports) and not stalled and all(port.stall_ratio is not None for port in ports)
    idle, unused = _adapter_use(run)
    gpus = loss.point.gpus_per_node or 0
    too_few = bool(adapters and adapters < gpus)
    busy_per_node = (len(ports) - len(idle)) / len({port.node for port in ports}) if ports else 0
    crowded = bool(idle) and not unused and busy_per_node < (gpus or len(ports))

    congestion = Suspect(
        cause="Congestion between the nodes",
        why="more nodes need links between switches, which may be too few or share routes"
        if fell
        else "another job, or too few links between switches, can hold every run back",
        confirm=f"{WATCH} on each node shows whether ports wait; netmon scale-test --nodes {nodes} locates it",
    )
    if stalled:
        congestion.why = f"{count_text(len(stalled), 'port')} waited for up to {max(stalled.values()):.0%} of the time"
        congestion.confirm = f"netmon scale-test --nodes {nodes} locates it"
    elif calm:
        congestion.why = "unlikely: none of the ports that were watched waited much"
    one_node = Suspect(
        cause="One slow node or cable",
        why="every rank waits for the slowest, and the larger run has nodes that the smaller lacks"
        if fell
        else "every rank waits for the slowest",
        confirm="netmon-agent probe pairs under srun or torchrun, or netmon-agent check on each node",
    )
    sharing = Suspect(
        cause="GPUs share an adapter",
        why=f"{', '.join(idle[:8])} sent almost nothing"
        if crowded
        else f"NCCL lists {count_text(adapters or 0, 'adapter')} for {gpus} GPUs"
        if too_few
        else "two GPUs on one adapter halve the rate",
        confirm=f"{WATCH} shows idle adapters beside busy ones; then check NCCL_IB_HCA and NVSHMEM_HCA_LIST",
    )
    hosts = Suspect(
        cause="The path from GPU to adapter",
        why="without GPUDirect RDMA, with ACS on or with a narrow PCIe link, every run is slow",
        confirm="look for /GDRDMA in an NCCL_DEBUG=INFO log, and for `ACSCtl: SrcValid+` in sudo lspci -vvv",
    )
    software = _ep_suspects(loss.point.tool.ep_stack) if loss.point.tool.ep_stack else []
    if software:
        software[0].confirm = "netmon-agent probe ep --json on the same nodes, explained together with this log"
    ranked = [(congestion, 3.0 if stalled else -1.0 if calm else float(fell)), (one_node, float(fell))]
    ranked += [(sharing, 2 if crowded or too_few else 0 if fell or ports else 0.5), (hosts, 0 if fell else 0.5)]
    ranked += [(suspect, 0.25) for suspect in software]
    if unused:
        why = "the RDMA ports sent almost nothing during the run"
        ranked.append((Suspect(cause="TCP sockets in place of RDMA", why=why, confirm=f"NCCL_DEBUG=INFO {WATCH}"), 4))
    ranked = [entry for entry in ranked if entry[0] is not sharing or gpus != 1]
    suspects = [suspect for suspect, _ in sorted(ranked, key=lambda entry: -entry[1])]

    on = brief(run.hosts) if run.hosts else f"{run.nodes} nodes"
    summary = f"The loss on {on} is more than the node count explains. Congestion is one suspect, but is not proven"
    if stalled:
        summary = (
            f"The loss on {on} is more than the node count explains, and {congestion.why} that they had data to send"
        )
    fabric_first = suspects[0] is congestion
    if not fabric_first:
        summary = f"The loss on {on} is more than the node count explains, and its cause is unknown"
    kind: Kind = "congestion" if fabric_first else "slow_run"
    result = finding(kind, str(run.nodes), summary, suspects[0].confirm, affected=run.hosts, **evidence)
    result.evidence["confirmed"] = bool(stalled)
    return result, suspects
