"""The one table of finding kinds. Code that treats kinds differently reads a column here, and never lists them."""

from __future__ import annotations

from typing import Literal, NamedTuple

# What a finding is about: a cable, the inside of a node, traffic, a whole fabric, a run, a job, or what cannot be read.
Scope = Literal["link", "node", "traffic", "fabric", "run", "job", "coverage"]


class KindRow(NamedTuple):
    rank: int  # Within a severity, lower ranks come first, so that causes stand before their symptoms.
    scope: Scope
    runbook: str  # The alert that pages for it. In docs/runbook.md, the kind's entry stands under that alert.
    action: str  # The next step, where the rule has nothing more exact to say.
    check: str | None = None  # The line of `netmon-agent check` that reports it.
    must_last: bool = False  # It opens only after it has been seen for `state_seconds`.
    holds: bool = True  # It closes only after `clear_seconds` of readings without it.
    is_counted: bool = False  # It rests on events in a window of time, and not on the present state.
    comes_with_boot: bool = False  # A sound node passes through it as it shuts down or starts.
    is_link_loss: bool = False  # A switch that dies or restarts gives it to all its cables.
    cuts_bandwidth: bool = False  # It can explain congestion.
    is_early_sign: bool = False  # It does no harm yet, so it explains no slow job and no lost packets.
    job_cause: str | None = None  # A job that it slows gets this cause. For a link or traffic, that is else network.
    on_many_nodes: str | None = None  # If set, it is merged across many nodes. This completes "40 nodes ...".
    released_as: str | None = None  # For a kind that netmon 0.1.0 did not have, the nearest one that it did.

    @property
    def can_explain_a_probe(self) -> bool:
        """A marginal cable, or one in the wrong place, still carries its load."""
        return not self.is_early_sign and self.scope != "fabric"


RESEAT = "Reseat or replace the cable and its transceivers"
_LINK, _NODE, _TRAFFIC = "NetmonLinkFault", "NetmonNodeFault", "NetmonCongestion"

# fmt: off
KINDS: dict[str, KindRow] = {
    "switch_down": KindRow(
        5, "link", "NetmonSwitchDown", "Check the switch's power and its console. Leave its cables alone: they went "
        "down with it.", must_last=True, cuts_bandwidth=True, released_as="link_down"),
    "link_down": KindRow(
        10, "link", _LINK, f"{RESEAT}, and check the port at the other end.", "ports", must_last=True,
        comes_with_boot=True, is_link_loss=True, cuts_bandwidth=True),
    "link_degraded": KindRow(
        11, "link", _LINK, f"{RESEAT}, so that the link trains again. Until then it slows all traffic that crosses it.",
        "rates", must_last=True, comes_with_boot=True, cuts_bandwidth=True),
    "link_errors": KindRow(
        12, "link", _LINK, "Clean or replace the cable and its transceivers; mlxlink -c shows the bit error rate.",
        "errors", is_counted=True),
    "link_flapping": KindRow(
        13, "link", _LINK, f"{RESEAT}. Each bounce stalls or kills the jobs on it, so keep it out of use until then.",
        "errors", is_counted=True, is_link_loss=True, cuts_bandwidth=True),
    "packet_loss": KindRow(
        14, "link", "NetmonPacketLoss", "A lossless fabric discards packets that have waited too long or do not fit "
        "the link. Check that the far end takes in traffic, and that both ends have the same MTU and virtual lanes.",
        "errors", is_counted=True, released_as="link_errors"),
    "link_marginal": KindRow(
        15, "link", _LINK, "Clean, reseat or replace the cable and its transceivers before the link fails.",
        holds=False, is_early_sign=True, released_as="link_errors"),
    "subnet_manager": KindRow(
        19, "fabric", "NetmonSubnetManager", "Ask with sminfo, and start the subnet manager (opensm, opensmd, UFM or a "
        "switch's own). Its log says why it stopped.", released_as="misconfigured"),
    "miscabled": KindRow(
        16, "fabric", _NODE, "Compare these cables with the cabling plan.", holds=False, released_as="misconfigured"),
    "link_missing": KindRow(
        17, "fabric", _LINK, "Check that the cable is plugged in at both ends, and that both devices are on.",
        holds=False, released_as="link_down"),
    "nvlink_down": KindRow(
        20, "node", _NODE, "Drain the node, look for Xid 74 or 144-150 in dmesg, stop netmon-agent, which holds the "
        "GPUs open, and reset them. If the links stay down, the board needs service.", "nvlinks", must_last=True,
        comes_with_boot=True, job_cause="gpu"),
    "nvlink_fabric": KindRow(
        21, "node", _NODE, "Check that nvidia-fabricmanager runs and matches the driver's version, and read its log.",
        "gpu_fabric", must_last=True, comes_with_boot=True, job_cause="gpu"),
    "nvlink_errors": KindRow(
        22, "node", _NODE, "Look for Xid 74 or 144-150 in dmesg. Stop netmon-agent, which holds the GPUs open, and "
        "reset them. If the errors outlast that, the board needs service.", "nvlinks", is_counted=True),
    "pcie_degraded": KindRow(
        23, "node", _NODE, "Compare LnkSta with LnkCap in lspci -vv. A reboot trains the link again; if it stays low, "
        "reseat the card or its riser.", "pcie", must_last=True, comes_with_boot=True, job_cause="gpu"),
    "gpu_throttled": KindRow(
        24, "node", "NetmonGpuThrottled", "Read the temperatures and the power in nvidia-smi -q, and check the node's "
        "cooling and power supplies. A synchronised job runs at the pace of its slowest GPU.", "clocks",
        must_last=True, job_cause="gpu", released_as="slow_node"),
    "device_error": KindRow(
        25, "node", _NODE, "Read dmesg around that line, and restart the node. If it comes back, the device needs "
        "service.", released_as="source_failed"),
    # The roots of congestion share a rank, so that the bandwidth that they cost decides their order.
    "slow_receiver": KindRow(
        30, "traffic", _TRAFFIC, "Check the receiver's PCIe link, GPUDirect RDMA and ACS (netmon-agent check), "
        "and leave it out of jobs meanwhile."),
    "route_imbalance": KindRow(
        30, "traffic", _TRAFFIC, "Check that adaptive routing is on for this service level, and that the subnet "
        "manager has not fallen back from its fat-tree routing engine."),
    "oversubscription": KindRow(
        30, "traffic", _TRAFFIC, "Place jobs so that less traffic crosses these uplinks (Slurm's topology plugin, or "
        "--switches), or add uplinks."),
    "incast": KindRow(
        30, "traffic", _TRAFFIC, "The fabric is sound. Spread the load that goes to this receiver: balance or "
        "replicate a hot expert, or stagger the writers.", job_cause="hot_rank"),
    "slow_node": KindRow(40, "run", _NODE, "Run netmon-agent check on the node, and leave it out of jobs meanwhile."),
    "socket_fallback": KindRow(41, "run", _NODE, "Check that NCCL can open the RDMA adapters."),
    "software": KindRow(42, "run", _NODE, "Check the job's libraries and their settings."),
    "transport_error": KindRow(43, "run", _NODE, "Check the links of the nodes that the error names."),
    "rail_imbalance": KindRow(
        44, "node", _NODE, "Check how the job maps GPUs to adapters: NCCL_IB_HCA, and for DeepEP NVSHMEM_HCA_LIST and "
        "NVSHMEM_ENABLE_NIC_PE_MAPPING."),
    "congestion": KindRow(
        45, "traffic", _TRAFFIC, "Run netmon-agent sweep to name the link, or netmon scale-test on these nodes to "
        "narrow it down."),
    "slow_run": KindRow(46, "run", _NODE, "Work through the suspects in order."),
    "job_hung": KindRow(
        47, "job", "NetmonJobHung", "Run netmon why on the job, and end it if it does not recover.", holds=False,
        released_as="slow_run"),
    "misconfigured": KindRow(50, "node", _NODE, "Compare the set-up with that of a node that works."),
    "firmware_mixed": KindRow(
        51, "fabric", _NODE, "Bring like devices to one version of the firmware (mlxfwmanager or flint, or the "
        "switch's own operating system), and restart them.", holds=False, released_as="misconfigured"),
    "node_stale": KindRow(
        60, "coverage", "NetmonNodesStale", "Check that the node is up and that netmon-agent runs there.",
        holds=False, on_many_nodes="do not report"),
    "coverage_lost": KindRow(
        60, "coverage", "NetmonCoverageLost", "Read the sweeper's log, and ask one of these ports by hand with "
        "perfquery.", "errors", on_many_nodes="no longer report counters", released_as="counters_missing"),
    "source_failed": KindRow(
        61, "coverage", _NODE, "Look at dmesg on the node. A driver that hangs or fails often has a faulty device "
        "behind it.", comes_with_boot=True),
    "counters_missing": KindRow(
        62, "coverage", _NODE, "In a container, use host networking or mount the host's /sys.", "errors",
        on_many_nodes="report no counters"),
    "counter_saturated": KindRow(
        63, "coverage", _NODE, "netmon never clears a counter; OpenSM's performance manager or UFM can.", "errors",
        on_many_nodes="have counters that overflowed"),
    "routing": KindRow(
        71, "fabric", "NetmonSubnetManager", "Look in the subnet manager's log for a fall back from its fat-tree "
        "routing engine, and have it route the fabric afresh.", released_as="misconfigured"),
    "uplinks_missing": KindRow(
        70, "fabric", _NODE, "Compare these leaves with the cabling plan; `iblinkinfo --down` lists the ports with no "
        "link."),
}
# fmt: on

_FROM_A_LATER_RELEASE = KindRow(99, "fabric", _NODE, "")


def row_of(kind: str) -> KindRow:
    """Returns a kind's row. A newer collector may send a kind that is not in the table, which ranks last."""
    return KINDS.get(kind, _FROM_A_LATER_RELEASE)
