"""Pieces of PromQL that several dashboards use. board.scoped() adds the collector to each metric."""

from __future__ import annotations


def rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def any_port(template: str) -> str:
    """For hosts' and switches' ports alike. `PORT_` stands for the start of the metric's name."""
    return "(" + " or ".join(template.replace("PORT_", f"netmon_{kind}_") for kind in ("port", "switch_port")) + ")"


def worst_over_range(count: int, metric: str, label: str) -> str:
    """A plain topk picks anew at each point of a graph, and so can draw hundreds of lines."""
    return f"{metric} and on ({label}) topk({count}, max_over_time({metric}[$__range] @ end()))"
