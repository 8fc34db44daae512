"""The tables of docs/metrics.md."""

from __future__ import annotations

from docs.generator.common import as_code, table
from netmon.collector.metrics.table import METRICS, NODE, PORT, PORT_SERIES, SWITCH_PORT, TOTAL_SERIES

# A metric goes to the first block that has its prefix.
_PREFIXES = {
    "findings": ("simulated", "fabric", "named_fabric", "coverage", "blind_spot", "finding", "congested"),
    "jobs": ("job_",),
    "nodes": ("node_", "source_", "interface_", "gpu_", "nvlink_"),
    "ports": ("port_", "switch_"),
    "probes": ("probe",),
    "collector": ("",),
}
# These families have the same series under two prefixes, so two metrics share a row.
_FAMILIES: dict[str, tuple[dict[str, str], dict[str, tuple[str, ...]]]] = {
    "every port": (PORT_SERIES, {"netmon_port_": PORT, "netmon_switch_port_": SWITCH_PORT}),
    "totals": (TOTAL_SERIES, {"netmon_node_": NODE, "netmon_switch_": ("switch",)}),
}


def blocks() -> dict[str, str]:
    found, rest = {}, dict(METRICS)
    for block, (series, prefixes) in _FAMILIES.items():
        for name in (prefix + end for prefix in prefixes for end in series):
            del rest[name]
        labels = " ".join(f"`{prefix}*` is labelled by {as_code(own)}." for prefix, own in prefixes.items())
        pairs = [(as_code(prefix + end for prefix in prefixes), text) for end, text in series.items()]
        found[block] = f"{labels}\n\n{table(('Metrics', 'Meaning'), pairs)}"
    for block, starts_with in _PREFIXES.items():
        own = {name: rest.pop(name) for name in list(rest) if name.removeprefix("netmon_").startswith(starts_with)}
        rows = ((as_code([name]), ", ".join(metric.labels), metric.help) for name, metric in own.items())
        found[block] = table(("Metric", "Labels", "Meaning"), rows)
    return found
