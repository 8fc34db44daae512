"""The first dashboard to open: the verdict, and the link behind it."""

from __future__ import annotations

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.stat import Panel

from dashboards.generator import looks, shared
from dashboards.generator.board import CONSOLE, board
from dashboards.generator.panels import Column, Figure, cell, graph, listing, matrix, number
from dashboards.generator.queries import any_port, by_switch, in_their_fabrics, rate, with_fabric, worst_over_range

_RAIL_NODES = 32
_LINK = ("link", "port_name")


def _covered(title: str, what: str, description: str) -> Panel:
    return number(title, description, f'netmon_coverage{{what="{what}"}}', looks.COUNT, 3)


def _stall_by_rail() -> str:
    """A port that is down counts as -2 and one whose wait is unknown as -1: looks.STALL_OR_STATE words them."""
    cells = """max by (node, rail) (((netmon_port_up == 0) - 2 or on (port_name) netmon_port_stall_ratio
        or on (port_name) -netmon_port_up) * on (port_name) group_left (rail) netmon_port_info{rail!=""})"""
    # Dead ports rank first, and blind ones just above the calm.
    rank = "(netmon_port_up == 0) + 2 or on (port_name) netmon_port_stall_ratio or on (port_name) netmon_port_up / 100"
    compute = f'({rank}) and on (port_name) netmon_port_info{{rail!=""}}'
    return f"{cells} and on (node) topk({_RAIL_NODES}, max by (node) ({compute}))"


def _fabrics_and_switches() -> list[table.Panel]:
    named, whole = (looks.coded(f"netmon_{of}_status", "status", looks.STATUS) for of in ("named_fabric", "fabric"))
    verdicts = f"max by (fabric) ({named}) or on () {with_fabric(f'max({whole})')}"
    up = with_fabric(by_switch("sum", "PORT_ports_up", "PORT_up"))
    busy, stall = (
        with_fabric(by_switch("max", f"PORT_max_{name}_ratio", f"PORT_{name}_ratio"))
        for name in ("utilization", "stall")
    )
    listed = f"and on (fabric, switch) topk(20, {stall} or 0 * {up})"
    return [
        listing(
            "Fabrics",
            "Each fabric's verdict, and what is read of its switches.",
            {"fabric": Column("Fabric")},
            [
                Figure("Verdict", verdicts, looks.STATUS),
                Figure("Switches", f"count by (fabric) ({up})", looks.COUNT),
                Figure("Ports up", f"sum by (fabric) ({up})", looks.COUNT),
                Figure("Worst stall", f"max by (fabric) ({stall})", looks.STALL),
            ],
            "The collector is not being scraped.",
            (12, 7),
            order_by="Fabric",
        ),
        listing(
            "Switches",
            "The 20 switches whose ports wait most.",
            {
                "switch": Column("Switch", link=("Open in the console", f"{CONSOLE}/#/switch/{cell('Switch')}")),
                "fabric": shared.FABRIC,
            },
            [
                Figure("Worst stall", f"{stall} {listed}", looks.STALL),
                Figure("Busiest port", f"{busy} {listed}", looks.UTILIZATION),
                Figure("Ports up", f"{up} {listed}", looks.COUNT),
            ],
            "No switch is being read.",
            (12, 7),
        ),
    ]


def build() -> Dashboard:
    stalled = in_their_fabrics(f"topk(20, {any_port('PORT_stall_ratio')} > 0.01)")
    in_fabric = "on (id) group_left (fabric) topk by (id) (1, netmon_finding_info)"
    lost = with_fabric(f"netmon_congested_link_lost_bytes_per_second * {in_fabric}")
    stale = 'netmon_coverage{what="nodes_stale"} and on () netmon_coverage{what="nodes"} > 0'
    wait_known = (
        'netmon_coverage{what="host_ports_wait_known"} / ignoring (what) (netmon_coverage{what="host_ports"} > 0)'
    )
    return board(
        "fabric",
        "Fabric",
        "Whether the fabric is healthy, and which link is at the root if it is not.",
        [],
        [
            shared.verdict(3),
            _covered("Nodes", "nodes", "Nodes that the collector knows of."),
            number("Stale nodes", "Nodes that have stopped reporting.", stale, looks.FAULTS, 3),
            _covered("Host ports", "host_ports", "RDMA ports on the nodes that report."),
            number("Wait known", "The share of host ports whose wait can be measured.", wait_known, looks.SHARE, 3),
            _covered("Switch ports", "switch_ports", "Switch ports read lately; with none, no root can be named."),
            number("Data", "Whether any of this comes from the simulator.", "netmon_simulated", looks.ORIGIN, 3),
            shared.detail(3),
            listing(
                "Congested links",
                "The link at the root of each congestion, ranked by what jobs could send in the time that they lose.",
                {"link": Column("Link", opens=_LINK), "kind": Column("Cause", 150), "port_name": None, "fabric": None},
                [Figure("Jobs lose", f"topk(20, {lost})", looks.LOSS)],
                "No link is named. Naming one takes a collector and switch counters: see the row above.",
                (12, 6),
            ),
            listing(
                "Ports that wait most",
                "The victims: ports that spend part of their sending time waiting behind a congested link.",
                {"port_name": Column("Port", opens=("link", "Port")), "fabric": shared.FABRIC},
                [Figure("Stall", stalled, looks.STALL)],
                "No port is known to wait. 'Wait known' says how many could show it.",
                (12, 6),
            ),
            shared.findings("Open findings", "No open finding is known. The verdict says whether that means healthy."),
            *_fabrics_and_switches(),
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
