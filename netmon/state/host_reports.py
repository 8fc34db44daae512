"""Takes an agent's report apart into bytes, so that it can wait for a batch and be compared with the last one."""

from __future__ import annotations

from array import array
from operator import attrgetter, itemgetter

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple, replace

from netmon.model.report import HostPort, Rank, Report, RollCall, is_imported
from netmon.state.clock import Stamp
from netmon.state.readings import Readings, pack

_MOVING_FIELDS = ("counters", "counter_bits", "gauges", "wait_gaps", "read_offset_seconds")
_PORT_FIELDS = tuple(name for name in HostPort.__struct_fields__ if name not in _MOVING_FIELDS)
_describe_port = itemgetter(*map(HostPort.__struct_fields__.index, _PORT_FIELDS))  # It is quicker than by name.
_describe_gpu = attrgetter("index", "name", "pcie", "busy", "clock_event_reasons", "fabric")
_describe_source = attrgetter("name", "state", "detail")
_describe_interface = attrgetter("name", "up")
_encode = msgspec.msgpack.Encoder().encode


class HostReport(Struct, gc=False):
    node: str
    readings: Readings
    port_outline: bytes  # This holds all that is said of the ports but their counters.
    outline: bytes  # This holds whatever else the rules read and seldom changes: GPUs, sources, what is unread.
    nvlink_errors: bytes  # It is empty in a report that leaves them out.
    packed: bytes  # This is the whole report but its ports, ranks and roll calls.
    jobs: tuple[str, ...]
    interface_count: int
    gpu_count: int
    ranks: list[Rank]
    roll_calls: list[RollCall]
    is_simulated: bool
    is_imported: bool
    stamp: Stamp = field(default_factory=Stamp)

    def described_ports(self) -> tuple[list[HostPort], list[str], bool, list[str]]:
        """Returns the ports that answered, the keys of the others, whether that is all, and the lent adapters."""
        ports, silent, is_complete, lent = msgspec.msgpack.decode(self.port_outline)
        fields = [
            dict(zip(_PORT_FIELDS, values, strict=True), read_offset_seconds=offset)
            for values, offset in zip(ports, array("d", self.readings.offsets_seconds), strict=True)
        ]
        return msgspec.convert(fields, list[HostPort]), silent, is_complete, lent


def why_unread(report: Report, subject: str) -> str | None:
    return next((unread.reason for unread in report.unread if unread.subject == subject), None)


def take_apart(report: Report) -> HostReport:
    """For a count that does not fit in 64 bits, raises InputError if it is a port's, and else OverflowError."""
    ports, silent = report.ports, []
    if report.unread:  # An adapter that is there and did not answer keeps its last state.
        silent = [p.key for p in ports if p.state is None and not p.counters and why_unread(report, p.device)]
        ports = [port for port in ports if port.key not in silent]
    sources = list(map(_describe_source, report.sources))
    rdma_state = next((state for name, state, _ in sources if name == "rdma"), None)
    # A report need not hold ports. Only one that lists them all can show that a port is gone.
    is_complete = rdma_state in ("ok", "absent") if rdma_state else bool(report.ports)
    links = [gpu.nvlinks for gpu in report.gpus]
    errors = [own and own.errors for own in links]
    gpus = list(map(_describe_gpu, report.gpus)), [own and own.states for own in links]
    described = list(map(_describe_port, map(astuple, ports)))
    return HostReport(
        report.node,
        pack(ports),
        _encode((described, silent, is_complete, [u.subject for u in report.unread if u.lent])),
        _encode((gpus, sources, report.unread, list(map(_describe_interface, report.interfaces)))),
        _encode(errors) if any(errors) else b"",
        _encode(replace(report, ports=[], switch_ports=[], cables=[], ranks=[], roll_calls=[])),
        tuple(dict.fromkeys([*(rank.job for rank in report.ranks), *report.jobs]) if report.ranks else report.jobs),
        len(report.interfaces),
        len(report.gpus),
        report.ranks,
        report.roll_calls,
        report.simulated,
        is_imported(report.boot_id),
    )
