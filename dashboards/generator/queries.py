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


def _by(owner: str, labels: str, ports: str, how: str, total: str, each: str) -> str:
    totals, own = total.replace("PORT_", f"netmon_{owner}_"), each.replace("PORT_", f"netmon_{ports}_")
    return f"({how} by ({labels}) ({totals}) or {how} by ({labels}) ({own}))"


def by_node(how: str, total: str, each: str) -> str:
    """A figure for every node: its `total` in compact mode, and else the `sum` or `max` of `each` port's."""
    return _by("node", "node", "port", how, total, each)


def by_switch(how: str, total: str, each: str) -> str:
    return _by("switch", "fabric, switch", "switch_port", how, total, each)


def with_fabric(expression: str) -> str:
    """The series of the fabric `default` have no such label."""
    return f'label_replace({expression}, "fabric", "default", "fabric", "")'


def in_their_fabrics(ports: str) -> str:
    """Labels a few ports by name and fabric. A host port's fabric is only on its info series, which may have ended."""
    info = 'topk by (port_name) (1, netmon_port_info{fabric!=""})'
    joined = f"({ports}) * on (port_name) group_left (fabric) {info} or on (port_name) ({ports})"
    return with_fabric(f"max by (port_name, fabric) ({joined})")
