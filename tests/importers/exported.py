"""A simulated fabric's readings under the exporters' names, and a store of them that answers as Prometheus does.

The names are written out here from the exporters' own pages, and not taken from the importer.
"""

import json
import re
from collections import defaultdict

import msgspec

from netmon.formats.topology import parse_topology
from netmon.importers.prometheus.importer import Importer, Source
from netmon.importers.prometheus.server import Access, TooMuchError
from netmon.topology.graph import End

STUCK = 2**32 - 1
HOST_NAMES = {
    "port_xmit_data": "port_data_transmitted_bytes_total",
    "port_rcv_data": "port_data_received_bytes_total",
    "symbol_error": "symbol_error_total",
    "port_rcv_errors": "port_errors_received_total",
    "link_downed": "link_downed_total",
    "link_error_recovery": "link_error_recovery_total",
    "local_link_integrity_errors": "local_link_integrity_errors_total",
    "excessive_buffer_overrun_errors": "excessive_buffer_overrun_errors_total",
    "port_xmit_discards": "port_discards_transmitted_total",
}
SWITCH_NAMES = {
    "port_xmit_data": "transmit_data_bytes",
    "port_rcv_data": "receive_data_bytes",
    "port_xmit_wait": "transmit_wait",
    "port_xmit_wait_64": "transmit_wait",
    "symbol_error": "symbol_error",
    "port_rcv_errors": "receive_errors",
    "link_downed": "link_downed",
    "link_error_recovery": "link_error_recovery",
    "local_link_integrity_errors": "local_link_integrity_errors",
    "excessive_buffer_overrun_errors": "excessive_buffer_overrun_errors",
    "port_xmit_discards": "transmit_discards",
}


class Stored:
    """It stands in for `Server`. With `most_samples` or `most_series` it refuses a query that has more."""

    def __init__(self, most_samples=1e9, most_series=1e9):
        self.series, self.warnings, self.refusals = defaultdict(list), [], 0
        self.most_samples, self.most_series = most_samples, most_series

    def add(self, name, at, value, **labels):
        self.series[name, tuple(sorted(labels.items()))].append((round(at, 3), value))

    def add_page(self, text, at, **target):
        for name, labels, value in re.findall(r"(?m)^(\w+)\{(.*)\} (\S+)$", text):
            self.add(name, at, float(value), **dict(re.findall(r'(\w+)="([^"]*)"', labels)), **target)

    def add_host(self, report, **target):
        """Its wait counters are stuck."""
        target = {"instance": f"{report.node}.cluster.example:9100", "job": "node"} | target
        if report.monotonic_seconds:
            self.add("node_boot_time_seconds", report.time, round(report.time - report.monotonic_seconds), **target)
        for port in report.ports:
            counts = {HOST_NAMES[name]: _bytes(name, n) for name, n in port.counters.items() if name in HOST_NAMES}
            is_up = port.state == "ACTIVE"
            counts |= {"state_id": 4 if is_up else 1, "physical_state_id": 5 if is_up else 2}
            counts |= {"rate_bytes_per_second": (port.rate_gbps or 10) * 125e6, "port_transmit_wait_total": STUCK}
            for name, value in counts.items():
                self.add(f"node_infiniband_{name}", report.time, value, device=port.device, port="1", **target)

    def add_sweep(self, report, topology, **target):
        """As infiniband_exporter does, it leaves out the ports that are down."""
        target = {"instance": "admin:9315", "job": "infiniband"} | target
        for port in (port for port in report.switch_ports if port.state == "ACTIVE"):
            at, labels = report.time + port.read_offset_seconds, {"guid": port.guid, "port": str(port.port), **target}
            for name in port.counters.keys() & SWITCH_NAMES.keys():
                value = _bytes(name, port.counters[name])
                self.add(f"infiniband_switch_port_{SWITCH_NAMES[name]}_total", at, value, **labels)
            self.add("infiniband_switch_port_rate_bytes_per_second", at, port.rate_gbps * 125e6, **labels)
            if peer := topology.peer(End(port.guid, port.port)):
                far = topology.switches.get(peer.guid) or topology.adapters[peer.guid]
                labels |= {"switch": topology.switches[port.guid].description, "uplink": far.description}
                labels |= {"uplink_guid": peer.guid, "uplink_port": str(peer.port), "uplink_lid": str(far.lid)}
                kind = "SW" if peer.guid in topology.switches else "CA"
                self.add("infiniband_switch_uplink_info", at, 1, uplink_type=kind, **labels)

    def add_reports(self, reports, topology_text, **target):
        topology = parse_topology(topology_text)
        for report in reports:
            if report.switch_ports:
                self.add_sweep(report, topology, **target)
            else:
                self.add_host(report, **target)
        return self

    @property
    def period(self):
        return min(own[0][0] for own in self.series.values()), max(own[-1][0] for own in self.series.values())

    def open_metrics(self):
        for (name, labels), samples in sorted(self.series.items()):
            start = name + "{" + ",".join(f"{label}={json.dumps(value)}" for label, value in labels) + "}"
            yield from (f"{start} {value} {at:.3f}\n" for at, value in samples)
        yield "# EOF\n"

    def query(self, expression, at, kind):
        matchers, length_ms = re.fullmatch(r"\{(.*)\}\[(\d+)ms\]", expression).groups()
        (_, _, pattern), *others = re.findall(r'(\w+)(=~|!~|=)"([^"]*)"', matchers)
        names, found, start = set(pattern.split("|")), [], at - int(length_ms) / 1000
        for (name, labels), samples in self.series.items():
            is_wanted = name in names and all(_matches(dict(labels), *matcher) for matcher in others)
            if is_wanted and (values := [(t, repr(float(value))) for t, value in samples if start < t <= at]):
                found.append({"metric": {"__name__": name, **dict(labels)}, "values": values})
        if len(found) > self.most_series or sum(len(own["values"]) for own in found) > self.most_samples:
            self.refusals += 1
            raise TooMuchError("too many samples")
        return msgspec.json.decode(msgspec.json.encode(found), type=kind)


def _matches(labels, label, operator, pattern):
    return bool(re.fullmatch(pattern, labels.get(label, ""))) != (operator == "!~")


def _bytes(name, count):
    return count * 4 if name.endswith("_data") else count


def imported(stored, topology_text=None, step_seconds=1e9, **options):
    """Returns the importer and its reports."""
    importer = Importer(Source(Access("unused"), **options), {"default": topology_text} if topology_text else {})
    (since, until), reports = stored.period, []
    while since <= until:
        for _, piece in importer.pieces(stored, since - 1, min(since + step_seconds, until + 1)):
            reports += piece
        since += step_seconds
    return importer, reports
