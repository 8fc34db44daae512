"""Panels that stand on several dashboards."""

from __future__ import annotations

from grafana_foundation_sdk.builders import stat, table

from dashboards.generator import looks
from dashboards.generator.board import CONSOLE
from dashboards.generator.panels import Column, Figure, cell, listing, number
from dashboards.generator.queries import with_fabric

FABRIC = Column("Fabric", 100)


def verdict(width: int) -> stat.Panel:
    return number(
        "Verdict",
        "The collector's verdict on the whole cluster, which is unknown without fresh data.",
        f"max({looks.coded('netmon_fabric_status', 'status', looks.STATUS)})",
        looks.STATUS,
        width,
        loud=True,
    )


def detail(width: int) -> stat.Panel:
    text = "On a large cluster only the ports of interest have series, and nodes and switches have totals."
    return number("Series for", text, "netmon_metrics_compact", looks.DETAIL, width)


def findings(title: str, when_empty: str, selector: str = "", among: str = "") -> table.Panel:
    """`selector` has matchers that each end in a comma, and `among` is a series with the ids to show."""
    found = f"({looks.coded('netmon_finding_info', 'severity', looks.SEVERITY, selector)})"
    found = f"topk(100, {found} and on (id) {among})" if among else f"topk(100, {found})"
    # After a restart of Prometheus old series linger, and a join fails if it finds two.
    jobs = "topk by (id) (1, netmon_finding_jobs_info or on (id) netmon_finding_info)"
    found = f"{found} * on (id) group_left (jobs) {jobs}"
    # Grafana 11 wraps the text of only one column.
    found = f'label_join({with_fabric(found)}, "text", ". Next: ", "summary", "next_step")'
    return listing(
        title,
        "One row for each cause, worst first and worded as it opened, with what to do next.",
        {
            "kind": Column("Kind", 140, link=("Open the runbook", f"{CONSOLE}/runbook#{cell('Kind')}")),
            "link": Column("Link", 200, ("link", "port_name")),
            "nodes": Column("Node at fault", 120, ("node", "Node at fault")),
            "jobs": Column("Jobs", 120),
            "text": Column(
                "What, and the next step", link=("Open in the console", f"{CONSOLE}/#/finding/{cell('id')}")
            ),
            **dict.fromkeys(("port_name", "id", "fabric")),
        },
        [Figure("Severity", found, looks.SEVERITY)],
        when_empty,
        (24, 7),
    )
