"""A report's RDMA ports as node_exporter's infiniband collector prints them, for dashboards built on its names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from netmon.model.counters import COUNTERS
from netmon.model.report import HostPort, Report

_STATE_IDS = {"NOP": 0, "DOWN": 1, "INIT": 2, "ARMED": 3, "ACTIVE": 4, "ACTIVE_DEFER": 5}
_PHYS_STATE_IDS = {
    "Sleep": 1,
    "Polling": 2,
    "Disabled": 3,
    "PortConfigurationTraining": 4,
    "LinkUp": 5,
    "LinkErrorRecovery": 6,
    "Phy Test": 7,
}
# A compatibility format: these are node_exporter's own words, slips included.
_HELP = {
    "info": "Non-numeric data from /sys/class/infiniband/<device>, value is always 1.",
    "legacy_data_received_bytes_total": "Number of data octets received on all links",
    "legacy_data_transmitted_bytes_total": "Number of data octets transmitted on all links",
    "legacy_multicast_packets_received_total": "Number of multicast packets received",
    "legacy_multicast_packets_transmitted_total": "Number of multicast packets transmitted",
    "legacy_packets_received_total": "Number of data packets received on all links",
    "legacy_packets_transmitted_total": "Number of data packets received on all links",
    "legacy_unicast_packets_received_total": "Number of unicast packets received",
    "legacy_unicast_packets_transmitted_total": "Number of unicast packets transmitted",
    "link_downed_total": "Number of times the link failed to recover from an error state and went down",
    "link_error_recovery_total": "Number of times the link successfully recovered from an error state",
    "multicast_packets_received_total": "Number of multicast packets received (including errors)",
    "multicast_packets_transmitted_total": "Number of multicast packets transmitted (including errors)",
    "physical_state_id": "Physical state of the InfiniBand port (0: no change, 1: sleep, 2: polling, 3: disable, 4: shift, 5: link up, 6: link error recover, 7: phytest)",  # noqa: E501
    "port_constraint_errors_received_total": "Number of packets received on the switch physical port that are discarded",  # noqa: E501
    "port_constraint_errors_transmitted_total": "Number of packets not transmitted from the switch physical port",
    "port_data_received_bytes_total": "Number of data octets received on all links",
    "port_data_transmitted_bytes_total": "Number of data octets transmitted on all links",
    "port_discards_received_total": "Number of inbound packets discarded by the port because the port is down or congested",  # noqa: E501
    "port_discards_transmitted_total": "Number of outbound packets discarded by the port because the port is down or congested",  # noqa: E501
    "port_errors_received_total": "Number of packets containing an error that were received on this port",
    "port_packets_received_total": "Number of packets received on all VLs by this port (including errors)",
    "port_packets_transmitted_total": "Number of packets transmitted on all VLs from this port (including errors)",
    "port_transmit_wait_total": "Number of ticks during which the port had data to transmit but no data was sent during the entire tick",  # noqa: E501
    "rate_bytes_per_second": "Maximum signal transfer rate",
    "state_id": "State of the InfiniBand port (0: no change, 1: down, 2: init, 3: armed, 4: active, 5: act defer)",
    "unicast_packets_received_total": "Number of unicast packets received (including errors)",
    "unicast_packets_transmitted_total": "Number of unicast packets transmitted (including errors)",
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
    sysfs_names = {counter.node_exporter: name for name, counter in COUNTERS.items()}
    lines = []
    for metric, series in sorted(families.items()):
        name = f"node_infiniband_{metric}"
        lines.append(f"# HELP {name} {_HELP.get(metric) or f'The sysfs counter {sysfs_names[metric]}'}")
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
    """As Go prints a float: the fewest digits, with an exponent from a million up."""
    shortest = Decimal(repr(float(value))).normalize()
    if value < 1e6:
        return f"{shortest:f}"
    mantissa, _, exponent = f"{shortest:e}".partition("e")
    return f"{mantissa}e+{int(exponent):02d}"
