"""Every metric that the collector exports. `make docs` lists them in docs/metrics.md."""

from __future__ import annotations

from typing import NamedTuple

from netmon.model.counters import GAUGES


class Metric(NamedTuple):
    labels: tuple[str, ...]
    help: str


# `port_name` adds no series. It lets one query find either kind of port by the name that findings use.
NODE, PORT, SWITCH_PORT = ("node",), ("node", "device", "port", "port_name"), ("switch", "port", "port_name")
JOB, GPU, INTERFACE, RUN = ("job_id",), ("node", "gpu"), ("node", "interface"), ("tool", "phase", "nodes")


PORT_SERIES = {
    "up": "1 if the port is active.",
    "rate_bytes_per_second": "What the link can carry in one direction.",
    "transmit_bytes_total": "Bytes sent.",
    "receive_bytes_total": "Bytes received.",
    "transmit_wait_ticks_total": "PortXmitWait ticks, unscaled; left out while the counter is stuck.",
    "utilization_ratio": "The share of the load window spent sending.",
    "stall_ratio": "The share of its active time that the port waited, over the load window.",
    "errors_total": "Symbol, receive, integrity and overrun errors, and link recoveries.",
    "link_downs_total": "Times that the link was lost.",
    "discards_total": "Packets dropped.",
    **{name: gauge.help for name, gauge in GAUGES.items()},
}
TOTAL_SERIES = {
    "ports_up": "Its ports that are active.",
    "transmit_bytes_total": "Bytes sent on all its ports.",
    "receive_bytes_total": "Bytes received on all its ports.",
    "max_utilization_ratio": "The utilisation of its busiest port.",
    "max_stall_ratio": "The stall of its most blocked port.",
    "errors_total": "Errors on all its ports.",
    "link_downs_total": "Times that any of its links was lost.",
    "discards_total": "Packets dropped on all its ports.",
}


def _each(prefix: str, labels: tuple[str, ...], series: dict[str, str]) -> dict[str, Metric]:
    return {f"{prefix}_{name}": Metric(labels, text) for name, text in series.items()}


# A name that ends in _total is a counter, and any other a gauge.
METRICS: dict[str, Metric] = {
    "netmon_build_info": Metric(("version",), "The collector's version."),
    "netmon_simulated": Metric((), "1 if any of the data is simulated."),
    "netmon_fabric_status": Metric(("status",), "1 for the fabric's present status, 0 for the others."),
    "netmon_named_fabric_status": Metric(("fabric", "status"), "The same for each fabric, where there are several."),
    "netmon_coverage": Metric(("what",), "The health document's coverage: counts, and 1 or 0 for topology and routes."),
    "netmon_blind_spot_info": Metric(("summary",), "Something that the fabric's status could not take into account."),
    "netmon_findings": Metric(("severity",), "Open findings."),
    "netmon_finding_info": Metric(
        ("id", "kind", "severity", "link", "port_name", "nodes", "summary", "next_step"),
        "An open finding, worded as it opened.",
    ),
    "netmon_finding_start_timestamp_seconds": Metric(("id",), "When the finding's cause began."),
    "netmon_finding_last_seen_timestamp_seconds": Metric(("id",), "When a reading last showed the finding's cause."),
    "netmon_finding_jobs_info": Metric(("id", "jobs"), "The jobs on the nodes that suffer, now or when it opened."),
    "netmon_finding_affected_nodes": Metric(("id",), "How many nodes suffer from the finding."),
    "netmon_congested_link_lost_bytes_per_second": Metric(
        ("id", "kind", "link", "port_name"), "What jobs could send in the time that they lose to this link."
    ),
    "netmon_job_info": Metric((*JOB, "verdict", "cause"), "A running job, and what netmon why says of it now."),
    "netmon_job_finding_info": Metric((*JOB, "id"), "An open finding that touches the job, for its worst 20."),
    "netmon_job_nodes": Metric(JOB, "How many nodes run the job."),
    "netmon_job_start_timestamp_seconds": Metric(JOB, "When an agent first reported the job."),
    "netmon_job_transmit_bytes_per_second": Metric(
        (*JOB, "per"), "What it has lately sent for each GPU, adapter or node."
    ),
    "netmon_job_stall_ratio": Metric(JOB, "The share of their active time that its nodes' ports have lately waited."),
    "netmon_job_still_seconds": Metric(JOB, "For how long it has made no call and shown no sign of work."),
    "netmon_node_up": Metric(NODE, "1 if the node's reports are fresh. A stale node has no other series but the next."),
    "netmon_node_last_report_timestamp_seconds": Metric(NODE, "When the node's last report was taken."),
    "netmon_node_job_info": Metric((*NODE, "job_id"), "A job that runs on the node."),
    "netmon_source_up": Metric((*NODE, "source"), "1 if the agent could read the source; left out if there is none."),
    "netmon_port_info": Metric(
        (*PORT, "role", "rail", "link_layer", "peer"), "A host port, and the switch port it leads to."
    ),
    **_each("netmon_port", PORT, PORT_SERIES),
    "netmon_port_retries_total": Metric(PORT, "Timeouts, NAKs and other signs of loss somewhere on the path."),
    "netmon_port_cnps_handled_total": Metric(PORT, "RoCE congestion notifications that slowed this sender."),
    "netmon_port_ecn_marked_packets_total": Metric(PORT, "RoCE packets that arrived with a congestion mark."),
    "netmon_port_paused_seconds_total": Metric(PORT, "Time for which PFC paused this port."),
    "netmon_port_pausing_seconds_total": Metric(PORT, "Time for which this port paused the fabric."),
    "netmon_interface_up": Metric(INTERFACE, "1 if the Ethernet interface is up."),
    "netmon_interface_transmit_bytes_total": Metric(INTERFACE, "Bytes sent."),
    "netmon_interface_receive_bytes_total": Metric(INTERFACE, "Bytes received."),
    "netmon_interface_errors_total": Metric(INTERFACE, "Errors, both ways."),
    "netmon_interface_drops_total": Metric(INTERFACE, "Packets dropped, both ways."),
    "netmon_gpu_nvlinks_up": Metric(GPU, "NVLinks that are active or asleep."),
    "netmon_gpu_nvlink_transmit_bytes_total": Metric(GPU, "Bytes sent on all of the GPU's NVLinks."),
    "netmon_gpu_nvlink_receive_bytes_total": Metric(GPU, "Bytes received on all of the GPU's NVLinks."),
    "netmon_gpu_nvlink_errors_total": Metric(GPU, "Errors of every kind on all of the GPU's NVLinks."),
    "netmon_gpu_pcie_lanes": Metric(GPU, "The PCIe link's present width."),
    "netmon_gpu_pcie_generation": Metric(GPU, "The PCIe link's present generation; an idle GPU lowers it."),
    "netmon_gpu_pcie_replays_total": Metric(GPU, "PCIe replays."),
    "netmon_gpu_clock_event": Metric(
        (*GPU, "reason"), "1 for each reason, idleness aside, that holds the clocks down."
    ),
    "netmon_nvlink_transmit_bytes_total": Metric((*GPU, "link"), "Bytes sent on one NVLink, with per_nvlink_metrics."),
    "netmon_nvlink_receive_bytes_total": Metric((*GPU, "link"), "Bytes received on one NVLink, likewise."),
    "netmon_switch_port_info": Metric((*SWITCH_PORT, "peer", "facing"), "A switch port, and what it leads to."),
    **_each("netmon_switch_port", SWITCH_PORT, PORT_SERIES),
    **_each("netmon_switch", ("switch",), TOTAL_SERIES),
    **_each("netmon_node", NODE, TOTAL_SERIES),
    "netmon_probes_total": Metric(("verdict",), "Probes that have ended."),
    "netmon_probe_verdict": Metric(("verdict",), "1 for the verdict of the last probe that had one, 0 for the others."),
    "netmon_probe_timestamp_seconds": Metric((), "When that probe ended."),
    "netmon_probe_wire_bytes_per_second": Metric(RUN, "Its rate on the wire, for one GPU."),
    "netmon_probe_reported_bytes_per_second": Metric(RUN, "Its rate by the formula of nccl-tests or DeepEP."),
    "netmon_probe_healthy_wire_bytes_per_second": Metric((*RUN, "basis"), "What a healthy fabric would give it."),
    "netmon_probe_flagged_link_info": Metric(
        ("nodes", "kind", "link", "port_name"), "A link that it blamed, or a port that stalled, at a step."
    ),
    "netmon_probe_pair_bytes_per_second": Metric(("a", "b"), "Its pair rates on the slowest rail, for up to 32 nodes."),
    "netmon_site_info": Metric(("console_url", "grafana_url"), "The addresses that alerts and dashboards link to."),
    "netmon_reports_total": Metric(("outcome",), "Reports that were accepted, repeated or refused."),
    "netmon_assessment_duration_seconds": Metric((), "How long the last pass of the diagnosis took."),
    "netmon_store_up": Metric((), "0 while the database cannot be written."),
    "netmon_worker_up": Metric(("purpose",), "0 while a worker process is being restarted."),
    "netmon_metrics_compact": Metric(
        (), "1 if switches and nodes have totals, and only ports of interest have series of their own."
    ),
}
