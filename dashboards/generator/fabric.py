"""The first dashboard to open: the verdict, and the link behind it."""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.stat import Panel

from dashboards.generator import looks
from dashboards.generator.board import board
from dashboards.generator.panels import Column, Figure, graph, listing, matrix, number
from dashboards.generator.queries import any_port, rate, worst_over_range

_RAIL_NODES = 32
_LINK = ("link", "port_name")


def _covered(title: str, what: str, description: str, look: looks.Look = looks.COUNT) -> Panel:
    return number(title, description, f'netmon_coverage{{what="{what}"}}', look, 3)


def _stall_by_rail() -> str:
    """A port that is down counts as -2 and one whose wait is unknown as -1: looks.STALL_OR_STATE words them."""
    cells = """max by (node, rail) (((netmon_port_up == 0) - 2 or on (port_name) netmon_port_stall_ratio
        or on (port_name) -netmon_port_up) * on (port_name) group_left (rail) netmon_port_info{rail!=""})"""
    # Dead ports rank first, and blind ones just above the calm.
    rank = "(netmon_port_up == 0) + 2 or on (port_name) netmon_port_stall_ratio or on (port_name) netmon_port_up / 100"
    compute = f'({rank}) and on (port_name) netmon_port_info{{rail!=""}}'
    return f"{cells} and on (node) topk({_RAIL_NODES}, max by (node) ({compute}))"


def build() -> Dashboard:
    findings = f"topk(100, {looks.coded('netmon_finding_info', 'severity', looks.SEVERITY)})"
    # Grafana 11 wraps the text of only one column.
    findings = f'label_join({findings}, "text", ". Next: ", "summary", "next_step")'
    stalled = f"topk(20, {any_port('PORT_stall_ratio')} > 0.01)"
    wait_known = (
        'netmon_coverage{what="host_ports_wait_known"} / ignoring (what) (netmon_coverage{what="host_ports"} > 0)'
    )
    return board(
        "fabric",
        "Fabric",
        "Whether the fabric is healthy, and which link is at the root if it is not.",
        [],
        [
            number(
                "Verdict",
                "The collector's verdict on the whole fabric, which is unknown without fresh data.",
                f"max({looks.coded('netmon_fabric_status', 'status', looks.STATUS)})",
                looks.STATUS,
                6,
                loud=True,
            ),
            _covered("Nodes", "nodes", "Nodes that the collector knows of."),
            _covered("Stale nodes", "nodes_stale", "Nodes that have stopped reporting.", looks.FAULTS),
            _covered("Host ports", "host_ports", "RDMA ports on the nodes that report."),
            number("Wait known", "The share of host ports whose wait can be measured.", wait_known, looks.SHARE, 3),
            _covered("Switch ports", "switch_ports", "Switch ports read lately; with none, no root can be named."),
            number("Data", "Whether any of this comes from the simulator.", "netmon_simulated", looks.ORIGIN, 3),
            listing(
                "Congested links",
                "The link at the root of each congestion, ranked by what jobs could send in the time that they lose.",
                {"link": Column("Link", opens=_LINK), "kind": Column("Cause", 150), "port_name": None},
                [Figure("Jobs lose", "topk(20, netmon_congested_link_lost_bytes_per_second)", looks.LOSS)],
                "No link is named. Naming one takes a collector and switch counters: see the row above.",
                (12, 6),
            ),
            listing(
                "Ports that wait most",
                "The victims: ports that spend part of their sending time waiting behind a congested link.",
                {"port_name": Column("Port", opens=("link", "Port"))},
                [Figure("Stall", stalled, looks.STALL)],
                "No port is known to wait.",
                (12, 6),
            ),
            listing(
                "Open findings",
                "One row for each cause, worst first and worded as it opened, with what to do next.",
                {
                    "kind": Column("Kind", 140),
                    "link": Column("Link", 200, _LINK),
                    "nodes": Column("Node at fault", 120, ("node", "Node at fault")),
                    "text": Column("What, and the next step"),
                    "port_name": None,
                },
                [Figure("Severity", findings, looks.SEVERITY)],
                "No open finding. The verdict says whether that means healthy.",
                (24, 7),
            ),
            matrix(
                "Stall by node and rail",
                f"The share of its sending time that each compute port waits, for the {_RAIL_NODES} worst nodes.",
                _stall_by_rail(),
                ("node", "rail"),
                looks.STALL_OR_STATE,
                (24, 12),
            ),
            graph(
                "Stall of the worst host ports",
                "The ten host ports that waited most in this time range.",
                {"{{port_name}}": worst_over_range(10, "netmon_port_stall_ratio", "port_name")},
                looks.STALL,
            ),
            graph(
                "Traffic",
                "What all the nodes together send on their RDMA ports.",
                # In compact mode only the nodes' totals are complete.
                {"sent": " or ".join(f"sum({rate(f'netmon_{of}_transmit_bytes_total')})" for of in ("node", "port"))},
                looks.BYTES_PER_S,
            ),
        ],
    )
