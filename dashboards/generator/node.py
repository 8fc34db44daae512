"""One node: its ports, RoCE signals, interfaces, NVLinks and PCIe links."""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from dashboards.generator import looks, queries, shared
from dashboards.generator.board import board, label_variable, scoped
from dashboards.generator.panels import Column, Figure, graph, listing, number

_PORT, _GPU = "{{device}}/{{port}}", "GPU {{gpu}}"


def _own(metric: str) -> str:
    return f'netmon_{metric}{{node="$node"}}'


def _rates(subject: str, **metrics: str) -> dict[str, str]:
    return {f"{subject} {word}": queries.rate(_own(metric)) for word, metric in metrics.items()}


def _or_total(lines: dict[str, str]) -> dict[str, str]:
    """Adds the node's totals for the times at which, in compact mode, its ports have no series."""
    totals = {}
    for legend, ports in lines.items():
        total = ports.replace("netmon_port_stall", "netmon_node_max_stall").replace("netmon_port_", "netmon_node_")
        totals[legend.replace(_PORT, "worst port" if "stall" in ports else "all ports")] = (
            f"{total} unless on () {_own('port_up')}"
        )
    return lines | totals


def _summary() -> list[Builder[Panel]]:
    per_port = [("State", "up", looks.UP), ("Link rate", "rate_bytes_per_second", looks.BYTES_PER_S)]
    per_port += [("Busy", "utilization_ratio", looks.UTILIZATION), ("Stall", "stall_ratio", looks.STALL)]
    labels = "port_name, peer, role, rail, fabric"
    about = f"on (port_name) group_left (peer, role, rail, fabric) {queries.with_fabric(_own('port_info'))}"
    return [
        number("Agent", "Whether the node's reports are fresh.", _own("node_up"), looks.UP, 4, loud=True),
        number(
            "Last report",
            "How long ago the last report that Prometheus knows of was taken.",
            f"time() - {_own('node_last_report_timestamp_seconds')}",
            looks.AGE,
            5,
        ),
        number(
            "Ports down",
            "RDMA ports that are not active, unused ones included.",
            f"sum(1 - {_own('port_up')})",
            looks.FAULTS,
            5,
        ),
        number(
            "Failing sources",
            "Sources such as sysfs or NVML that the agent cannot read.",
            f"sum(1 - {_own('source_up')})",
            looks.FAULTS,
            5,
        ),
        shared.detail(5),
        listing(
            "Ports",
            "Each RDMA port, and the switch port that its cable leads to.",
            {
                "port_name": Column("Port", opens=("link", "Port")),
                "peer": Column("Leads to", opens=("link", "Leads to")),
                "role": Column("Role", 120),
                "rail": Column("Rail", 60),
                "fabric": shared.FABRIC,
            },
            [
                Figure(title, f"max by ({labels}) ({_own(f'port_{name}')} * {about})", look)
                for title, name, look in per_port
            ],
            "No RDMA port is reported, or on a large cluster the node is not of interest.",
            (24, 10),
            order_by="Port",
        ),
    ]


def _network() -> list[Builder[Panel]]:
    no_roce = "Not reported: RoCE ports only"
    return [
        graph(
            "Throughput",
            "What each RDMA port sends and receives.",
            _or_total(_rates(_PORT, sent="port_transmit_bytes_total", received="port_receive_bytes_total")),
            looks.BYTES_PER_S,
        ),
        graph(
            "Stall",
            "The share of its sending time that each port waits, with a gap where that is unknown.",
            _or_total({_PORT: _own("port_stall_ratio")}),
            looks.STALL,
        ),
        graph(
            "Link errors",
            "Errors and losses of the link, which point at this port's own cable.",
            _or_total(_rates(_PORT, errors="port_errors_total", downs="port_link_downs_total")),
            looks.ERRORS_PER_S,
        ),
        graph(
            "Retries and discards",
            "Signs of lost packets, which may have been lost anywhere on the path.",
            _rates(_PORT, retries="port_retries_total", discards="port_discards_total"),
            looks.EVENTS_PER_S,
        ),
        graph(
            "RoCE congestion signals",
            "Notifications that slowed this sender, and packets that arrived with a congestion mark.",
            _rates(_PORT, CNPs="port_cnps_handled_total", marked="port_ecn_marked_packets_total"),
            looks.EVENTS_PER_S,
            8,
        ).no_value(no_roce),
        graph(
            "RoCE pauses",
            "The share of the time that the fabric paused each port, and that the port paused the fabric.",
            _rates(_PORT, paused="port_paused_seconds_total", pausing="port_pausing_seconds_total"),
            looks.STALL,
            8,
        ).no_value(no_roce),
        graph(
            "Ethernet",
            "Traffic on the Ethernet interfaces, where a job that fell back to sockets shows.",
            _rates("{{interface}}", sent="interface_transmit_bytes_total", received="interface_receive_bytes_total"),
            looks.BYTES_PER_S,
            8,
        ),
    ]


def _inside() -> list[Builder[Panel]]:
    per_gpu = {"NVLinks up": "nvlinks_up", "PCIe lanes": "pcie_lanes", "PCIe gen": "pcie_generation"}
    return [
        graph(
            "NVLink throughput",
            "What each GPU sends and receives on all its NVLinks.",
            _rates(_GPU, sent="gpu_nvlink_transmit_bytes_total", received="gpu_nvlink_receive_bytes_total"),
            looks.BYTES_PER_S,
        ),
        graph(
            "NVLink errors and PCIe replays",
            "Errors on the links inside the node.",
            _rates(_GPU, NVLink="gpu_nvlink_errors_total", PCIe="gpu_pcie_replays_total"),
            looks.EVENTS_PER_S,
        ),
        listing(
            "GPU links",
            "Each GPU's NVLinks and PCIe link, whose generation an idle GPU lowers to save power.",
            {"gpu": Column("GPU")},
            [Figure(title, f"max by (gpu) ({_own(f'gpu_{name}')})", looks.COUNT) for title, name in per_gpu.items()],
            "No GPU is reported, or on a large cluster the node is not of interest.",
            (12, 8),
            order_by="GPU",
        ),
        graph(
            "GPUs held back",
            "How many GPUs have their clocks held down for each reason, which can pass for a slow network.",
            {"{{reason}}": f"count by (reason) ({_own('gpu_clock_event')})"},
            looks.COUNT,
        ).no_value("None reported, or the GPUs have no series"),
    ]


def build() -> Dashboard:
    nodes = label_variable("node", "Node", scoped("netmon_node_up"))
    panels = [*_summary(), *_network(), *_inside()]
    return board("node", "Node", "One node's ports and GPUs.", [nodes], panels, "node/${node:percentencode}")
