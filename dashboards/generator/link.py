"""One cable, from both ends. Either may be a host's port or a switch's."""

from __future__ import annotations

from grafana_foundation_sdk.builders.common import ScaleDistributionConfig
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import ScaleDistribution

from dashboards.generator import looks, shared
from dashboards.generator.board import board, label_variable, result_variable
from dashboards.generator.panels import Column, Figure, graph, listing, number
from dashboards.generator.queries import any_port, rate, with_fabric

_INFO = '{__name__=~"netmon_(switch_)?port_info", instance="$collector"'


def _any_port(template: str) -> str:
    """Two fabrics may each have a leaf1, so switch ports are confined to the chosen one."""
    host, switch = (template.replace("PORT_", f"netmon_{kind}_") for kind in ("port", "switch_port"))
    return f'({host} or {with_fabric(switch)} and on (fabric) label_replace(vector(1), "fabric", "$fabric", "", ""))'


def _near(metric: str, end: str = "$port_name") -> str:
    series = f'PORT_{metric}{{port_name="{end}"}}'
    return _any_port(rate(series) if metric.endswith("_total") else series)


def _both(metric: str, word: str = "") -> dict[str, str]:
    return {f"{{{{port_name}}}} {word}".strip(): f"{_near(metric)} or {_near(metric, '$peer')}"}


def _on_the_same_box(metric: str) -> str:
    """The other ports of this port's switch, or of its node."""
    return _any_port(f'(PORT_{metric} and on (node, switch) PORT_info{{port_name="$port_name"}})')


def build() -> Dashboard:
    ports = label_variable("port_name", "Sending port", f"{_INFO}}}")
    # These look over the whole time range, since in compact mode a port's series end with its trouble.
    info = 'last_over_time(PORT_info{port_name="$port_name"}[$__range])'
    fabric = result_variable("fabric", "Fabric", with_fabric(any_port(info)))
    peer = result_variable("peer", "Far end", _any_port(info))
    leads_to = f"on (port_name) group_left (peer, fabric) {with_fabric(_on_the_same_box('info'))}"
    busy, stall = (
        f"max by (port_name, peer, fabric) (({_on_the_same_box(metric)}) * {leads_to})"
        for metric in ("utilization_ratio", "stall_ratio")
    )
    return board(
        "link",
        "Link",
        "One cable's traffic, waiting and errors, from both ends.",
        [ports, fabric, peer],
        [
            number("State", "Whether the sending port is active.", _near("up"), looks.UP, 4, loud=True),
            number("Link rate", "What it can carry each way.", _near("rate_bytes_per_second"), looks.BYTES_PER_S, 5),
            number(
                "Busy",
                "The share of the time spent sending: a root of congestion is busy and hardly waits.",
                _near("utilization_ratio"),
                looks.UTILIZATION,
                5,
            ),
            number(
                "Stall",
                "The share of its sending time spent waiting: a port that waits is a victim of a link further on.",
                _near("stall_ratio"),
                looks.STALL,
                5,
            ),
            shared.detail(5),
            graph(
                "Throughput",
                "What the port sends and receives, against what the link can carry.",
                {
                    "sent": _near("transmit_bytes_total"),
                    "received": _near("receive_bytes_total"),
                    "link rate": _near("rate_bytes_per_second"),
                },
                looks.BYTES_PER_S,
            ),
            graph(
                "Stall at both ends",
                "The share of its sending time that each end waits, with a gap where that is unknown.",
                _both("stall_ratio"),
                looks.STALL,
            ),
            graph(
                "Errors at both ends",
                "Errors and losses of the link, which point at the cable or a transceiver.",
                _both("errors_total", "errors") | _both("link_downs_total", "downs"),
                looks.ERRORS_PER_S,
            ),
            graph(
                "Discards at both ends", "Packets that each end dropped.", _both("discards_total"), looks.EVENTS_PER_S
            ),
            graph(
                "Bit errors at both ends",
                "The bit error rate before and after forward error correction.",
                _both("raw_bit_error_ratio", "before") | _both("effective_bit_error_ratio", "after"),
                looks.BIT_ERRORS,
                8,
            ).scale_distribution(ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10)),
            graph(
                "Light received", "The light in each end's weakest lane.", _both("receive_power_dbm"), looks.LIGHT, 8
            ),
            graph("Temperature", "The heat of each end's module.", _both("module_temperature_celsius"), looks.HEAT, 8),
            listing(
                "Ports beside it",
                "All ports of the same switch or node: one full uplink among idle ones means that routes collide.",
                {
                    "port_name": Column("Port", opens=("link", "Port")),
                    "peer": Column("Leads to", opens=("link", "Leads to")),
                    "fabric": None,
                },
                [Figure("Busy", busy, looks.UTILIZATION), Figure("Stall", stall, looks.STALL)],
                "These ports are not being read, or on a large cluster are not of interest.",
                (24, 12),
            ),
        ],
        "port/${port_name:percentencode}",
    )
