"""Takes the cables' readings out of reports, and files them under their ports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.model.counters import GAUGES
from netmon.model.links import guid_or_text
from netmon.model.report import CableReading, Report
from netmon.state.cables import MAX_CABLE_ENDS, Key
from netmon.state.ports import PortState
from netmon.state.readings import SweptPorts
from netmon.state.state import State
from netmon.topology.graph import End

_GAUGES_SOURCE = "gauges"
_GAUGE_SECONDS = 3600.0  # A cable's gauges stay in the metrics for this long, which is two of the slowest readings.


class CableBatch(NamedTuple):
    seen_at: float
    # None stands for a port that came with gauges of its own, which are taken from the port once it has them.
    readings: Sequence[tuple[Key, CableReading | None]]


def readings_in(
    state: State, report: Report, swept: Sequence[SweptPorts], is_host: bool
) -> list[tuple[Key, CableReading | None]]:
    """Raises InputError for readings that cannot be taken. An agent may speak only of its own ports."""
    found: dict[Key, CableReading | None] = {}
    found |= {(report.node, port.key): None for port in report.ports if port.gauges}
    for part in [part for part in swept if part.readings.gauges]:
        keys = [(guid, str(number)) for guid, numbers in part.switches for number in numbers]
        found |= {keys[place]: None for place, _, _ in part.readings.gauges}
    for reading in report.cables:
        if is_host and reading.device:
            found[report.node, f"{reading.device}/{reading.port}"] = reading
        elif reading.guid and not is_host:
            found[guid_or_text(reading.guid), str(reading.port)] = reading
        else:
            raise InputError("each of `cables` needs a `device` in an agent's report, and a `guid` in a sweep")
    if len(state.cables) + len(found) > MAX_CABLE_ENDS and not all(map(state.cables.get, found)):
        raise InputError(f"this collector has room for the readings of {MAX_CABLE_ENDS} cable ends")
    return list(found.items())


def apply_cables(state: State, batches: Sequence[CableBatch]) -> None:
    for batch in batches:
        state.cables.take(_resolved(state, batch), batch.seen_at)


def _resolved(state: State, batch: CableBatch) -> Iterator[tuple[Key, CableReading]]:
    for key, reading in batch.readings:
        owner, name = key
        port: PortState | None
        if "/" in name:
            port, table = state.nodes[owner].ports.get(name) if owner in state.nodes else None, state.hosts.table
            if port is None:
                continue
        else:
            port, table = state.switches.port(End(owner, int(name))), state.switches.table
        if reading:
            if port and not reading.problem:
                table.set_gauges(port.row, reading.gauges, _GAUGE_SECONDS - reading.age_seconds)
            yield key, reading
        elif port and _yields_to_gauges(state, key, batch.seen_at):
            yield key, _from_gauges(port, int(name.rpartition("/")[2]))


def _yields_to_gauges(state: State, key: Key, now: float) -> bool:
    """Bare gauges must not displace a fresh reading that also has the module's identity and limits."""
    known = state.cables.get(key)
    return known is None or known.reading.source == _GAUGES_SOURCE or known.received_at < now - _GAUGE_SECONDS


def _from_gauges(port: PortState, number: int) -> CableReading:
    link = port.link
    reading = CableReading(port=number, source=_GAUGES_SOURCE, is_up=port.is_up)
    reading.rate_gbps, reading.speed = link.rate_gbps, link.speed
    for name in GAUGES.keys() & CableReading.__struct_fields__:
        value = port.gauge(name)
        if value is not None and (0 <= value <= 1 if name.endswith("_ratio") else abs(value) <= 1000):
            setattr(reading, name, value)
    return reading
