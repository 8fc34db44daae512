"""Prints a report's RDMA ports under the metric names of node_exporter, for dashboards that use those names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from netmon.model.counters import COUNTERS
from netmon.model.links import PHYS_STATES
from netmon.model.report import HostPort, Report

_STATE_IDS = {"NOP": 0, "DOWN": 1, "INIT": 2, "ARMED": 3, "ACTIVE": 4, "ACTIVE_DEFER": 5}
_PHYS_STATE_IDS = {name: number for number, name in PHYS_STATES.items()}
_HELP = {
    "info": "Always 1. The labels give the adapter's board, model and firmware",
    "physical_state_id": "The physical link: " + ", ".join(f"{id_} is {name}" for name, id_ in _PHYS_STATE_IDS.items()),
    "rate_bytes_per_second": "The link rate that sysfs shows, converted to bytes per second",
    "state_id": "The logical link: " + ", ".join(f"{id_} is {name}" for name, id_ in _STATE_IDS.items()),
}
_COUNTER_HELP = {
    "tx": "Bytes that the port sent",
    "rx": "Bytes that the port received",
    "wait": "Ticks in which the port was blocked with data to send",
    "packets": "Packets of one kind that passed the port",
    "error": "Signs of a bad signal on the cable",
    "downed": "Times that the link was lost",
    "discard": "Packets dropped because of congestion or configuration",
    "transport": "Errors and retries whose cause may be anywhere on the path",
    "pushback": "RoCE congestion signals",
}
_HELP |= {
    counter.node_exporter: f"{_COUNTER_HELP.get(counter.meaning, 'Driver events')}, from {name} in sysfs"
    for name, counter in COUNTERS.items()
    if counter.node_exporter
}


def render(report: Report) -> str:
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for port in report.ports:
        info = _labels(
            board_id=port.board_id, device=port.device, firmware_version=port.firmware, hca_type=port.hca_type
        )
        families["info"][info] = 1
        for metric, value in _values(port):
            families[metric][_labels(device=port.device, port=str(port.port))] = value
    lines = []
    for metric, series in sorted(families.items()):
        name = f"node_infiniband_{metric}"
        lines.append(f"# HELP {name} {_HELP[metric]}")
        lines.append(f"# TYPE {name} {'counter' if metric.endswith('_total') else 'gauge'}")
        lines += [f"{name}{{{labels}}} {_number(value)}" for labels, value in sorted(series.items())]
    return "".join(f"{line}\n" for line in lines)


def _values(port: HostPort) -> Iterator[tuple[str, float]]:
    if port.state in _STATE_IDS:
        yield "state_id", _STATE_IDS[port.state]
    if port.phys_state in _PHYS_STATE_IDS:
        yield "physical_state_id", _PHYS_STATE_IDS[port.phys_state]
    if port.rate_gbps is not None:
        yield "rate_bytes_per_second", port.rate_gbps * 125e6
    for name, value in port.counters.items():
        if (counter := COUNTERS.get(name)) and counter.node_exporter:
            yield counter.node_exporter, value * (counter.unit_bytes or 1)


def _labels(**labels: str | None) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    return ",".join(f'{name}="{(value or "").translate(escapes)}"' for name, value in labels.items())


def _number(value: float) -> str:
    """Formats a number as Go does: with the fewest digits, and with an exponent from a million up."""
    shortest = Decimal(repr(float(value))).normalize()
    if value < 1e6:
        return f"{shortest:f}"
    mantissa, _, exponent = f"{shortest:e}".partition("e")
    return f"{mantissa}e+{int(exponent):02d}"
