"""One cable, from both ends. Either may be a host's port or a switch's."""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator import looks
from dashboards.generator.board import board, label_variable
from dashboards.generator.panels import Column, Figure, graph, listing, number
from dashboards.generator.queries import any_port, rate

_INFO = '{__name__=~"netmon_(switch_)?port_info", instance="$collector"'


def _near(metric: str, end: str = "$port_name") -> str:
    series = f'PORT_{metric}{{port_name="{end}"}}'
    return any_port(rate(series) if metric.endswith("_total") else series)


def _both(metric: str, word: str = "") -> dict[str, str]:
    return {f"{{{{port_name}}}} {word}".strip(): f"{_near(metric)} or {_near(metric, '$peer')}"}


def _on_the_same_box(metric: str) -> str:
    """The other ports of this port's switch, or of its node."""
    return " or ".join(
        f'(netmon_{kind}_{metric} and on ({box}) netmon_{kind}_info{{port_name="$port_name"}})'
        for kind, box in (("switch_port", "switch"), ("port", "node"))
    )


def build() -> Dashboard:
    ports = label_variable("port_name", "Sending port", f"{_INFO}}}")
    peer = label_variable("peer", "Far end", f'{_INFO}, port_name="$port_name"}}')
    leads_to = f"on (port_name) group_left (peer) {any_port('PORT_info')}"
    busy, stall = (
        f"max by (port_name, peer) (({_on_the_same_box(metric)}) * {leads_to})"
        for metric in ("utilization_ratio", "stall_ratio")
    )
    return board(
        "link",
        "Link",
        "One cable's traffic, waiting and errors, from both ends.",
        [ports, peer],
        [
            number("State", "Whether the sending port is active.", _near("up"), looks.UP, 6, loud=True),
            number("Link rate", "What it can carry each way.", _near("rate_bytes_per_second"), looks.BYTES_PER_S, 6),
            number(
                "Busy",
                "The share of the time spent sending: a root of congestion is busy and hardly waits.",
                _near("utilization_ratio"),
                looks.UTILIZATION,
                6,
            ),
            number(
                "Stall",
                "The share of its sending time spent waiting: a port that waits is a victim of a link further on.",
                _near("stall_ratio"),
                looks.STALL,
                6,
            ),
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
            listing(
                "Ports beside it",
                "All ports of the same switch or node: one full uplink among idle ones means that routes collide.",
                {
                    "port_name": Column("Port", opens=("link", "Port")),
                    "peer": Column("Leads to", opens=("link", "Leads to")),
                },
                [Figure("Busy", busy, looks.UTILIZATION), Figure("Stall", stall, looks.STALL)],
                "These ports' counters are not being read.",
                (24, 12),
            ),
        ],
    )
