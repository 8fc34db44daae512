"""The last probe: does the wire rate hold as nodes are added, and if not, where is it lost?"""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator import looks
from dashboards.generator.board import board, scoped, variable
from dashboards.generator.panels import Column, Figure, bars, graph, listing, matrix, number

_NO_PROBE = "No probe yet: run netmon scale-test."


def _by_step(metric: str) -> str:
    return f'max by (nodes) (netmon_probe_{metric}_bytes_per_second{{phase="$phase"}})'


def build() -> Dashboard:
    wire, healthy = _by_step("wire"), _by_step("healthy_wire")
    # Those of the last probe only: label_values would offer every phase of the time range.
    phases = f"query_result({scoped('sort(min by (phase) (netmon_probe_wire_bytes_per_second))')})"
    return board(
        "scaling",
        "EP scaling",
        "The last probe's wire rate at each node count, and the links and pairs that lose it.",
        [variable("phase", "Phase", phases).regex('/phase="([^"]+)"/')],
        [
            number(
                "Verdict",
                "The verdict of the last probe that reached one.",
                f"max({looks.coded('netmon_probe_verdict', 'verdict', looks.VERDICT)})",
                looks.VERDICT,
                8,
                loud=True,
            ),
            number(
                "Worst step",
                "The least share of the healthy rate that any step of this phase reached.",
                f"min({wire} / {healthy})",
                looks.KEPT,
                6,
            ),
            number(
                "Age", "How long ago that probe ended.", "time() - netmon_probe_timestamp_seconds", looks.DURATION, 6
            ),
            number("Data", "Whether any of this comes from the simulator.", "netmon_simulated", looks.ORIGIN, 4),
            bars(
                "Wire rate by node count",
                "What one GPU put on the wire, beside what the cabling, the link or the first step says it should.",
                [Figure("Measured", wire, looks.BYTES_PER_S), Figure("Healthy", healthy, looks.BYTES_PER_S)],
                (12, 9),
            ).no_value(_NO_PROBE),
            listing(
                "Links flagged at each step",
                "The links that the probe blamed and the ports that stalled, with the node count at which they did.",
                {
                    "nodes": Column("Nodes", 80),
                    "link": Column("Link", opens=("link", "port_name")),
                    "kind": Column("Cause", 150),
                    "port_name": None,
                },
                [Figure("Wire rate", f"netmon_probe_flagged_link_info * on (nodes) group_left () {wire}", looks.LOSS)],
                "The last probe named no link.",
                (12, 9),
            ),
            matrix(
                "Pair matrix",
                "The rate between each two nodes on their slowest rail, in red if under 70% of the best pair's.",
                "max by (a, b) (netmon_probe_pair_bytes_per_second)",
                ("a", "b"),
                looks.PAIR_RATE,
                (24, 10),
            ).no_value("not measured"),
            graph(
                "Wire rate of each probe",
                "Each probe's result holds until the next one, and a purple line marks when it ended.",
                {"{{nodes}} nodes": wire},
                looks.BYTES_PER_S,
            ),
            graph(
                "Rate as the tool prints it",
                "The figure of DeepEP or nccl-tests, which counts local traffic and so falls on a healthy fabric too.",
                {"{{nodes}} nodes": _by_step("reported")},
                looks.BYTES_PER_S,
            ),
        ],
    )
