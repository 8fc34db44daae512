"""Compares two saved readings of perfquery or ibqueryerrors. They have no times, so they give counts but no rates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.explain.outcome import finding
from netmon.model.counters import COUNTERS, WAIT_32, WAIT_64, names_of
from netmon.model.health import Finding, Kind, Link, LinkEnd, Severity
from netmon.model.logs import CounterReading
from netmon.model.report import Port
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.findings import STALLED_RATIO
from netmon.state.rates import TICK_DOUBT, PortMeter, is_saturated, stall_ratio

_ERRORS, _DOWNED = names_of("error"), "link_downed"
_COUNTED = (*_ERRORS, _DOWNED, WAIT_32)
_LEAST_BYTES = 1 << 20  # a stall ratio over less traffic than this is meaningless


def _pairs(readings: Sequence[CounterReading]) -> Iterator[tuple[str, Port, Port]]:
    """Yields each port's device, first reading and last reading."""
    series = defaultdict(list)
    for reading in readings:
        for device, port in [] if reading.omits_zeros else reading.ports:
            # Perfquery prints a different set of counters with -x.
            series[device, port.port, tuple(port.counters)].append(port)
    yield from ((key[0], ports[0], ports[-1]) for key, ports in series.items() if len(ports) > 1)
    sweeps = [reading for reading in readings if reading.omits_zeros]
    if len(sweeps) > 1:
        first = {(device, port.port): port.counters for device, port in sweeps[0].ports}
        for device, port in sweeps[-1].ports:
            zeros = {name: 0 for name in _COUNTED if name in port.counters}
            yield device, replace(port, counters=zeros | first.get((device, port.port), {})), port


def judge_counters(readings: Sequence[CounterReading], notes: list[str]) -> tuple[str, list[Finding]]:
    findings, compared, fell, waited = [], 0, [], []
    for device, before, after in _pairs(readings):
        compared += 1
        label = f"{device}/{after.port}"
        if any(after.counters.get(name, count) < count for name, count in before.counters.items() if name in COUNTERS):
            fell.append(label)
            continue
        meter = PortMeter()
        meter.advance(before, 0.0)
        if not (interval := meter.advance(after, 1.0)):
            continue
        findings += _cable(device, after.port, interval.events or {})
        if interval.tx_bytes is None and interval.wait_ticks:
            waited.append((interval.wait_ticks, label))
        elif (interval.tx_bytes or 0) + (interval.wait_bytes or 0) >= _LEAST_BYTES:
            findings += _stall(label, interval.tx_bytes, interval.wait_bytes)
    if fell:
        notes.append(f"Counters went down on {some(fell)}: they were reset, or the later reading was given first")
    if waited:
        most = [f"{label} ({ticks} ticks)" for ticks, label in sorted(waited, reverse=True)]
        notes.append(f"{some(most)} had to wait. A stall ratio also needs the data counters: use perfquery -x")
    findings += _full(readings)
    if not compared and sum(reading.omits_zeros for reading in readings) < 2:
        return "One reading holds totals since the counters last started: add a second, taken after the run", findings
    if compared and len(fell) == compared:
        return "The two readings cannot be compared: give the earlier one first", findings
    return f"{count_text(compared - len(fell), 'port')} compared: none shows a fault between the readings", findings


def some(labels: Sequence[str]) -> str:
    return ", ".join(labels[:6]) + (f" and {len(labels) - 6} more" if len(labels) > 6 else "")


def cable_findings(label: str, errors: Mapping[str, int], downs: Mapping[str, int]) -> list[Finding]:
    """Judges what a port's counters of errors and of link losses rose by."""
    if not (counts := {**downs, **errors}):
        return []
    kind: Kind = "link_flapping" if downs else "link_errors"
    severity: Severity = "warning" if downs or sum(errors.values()) >= Thresholds().link_errors else "info"
    shown = ", ".join(f"{name} +{count}" for name, count in counts.items())
    next_step = "Unless the far end was restarted, reseat or replace the cable. netmon topology names both its ends."
    return [finding(kind, label, f"{label} counted {shown} between the readings", next_step, severity, counts=counts)]


def _cable(device: str, port: int, events: dict[str, int]) -> list[Finding]:
    errors, downs = ({name: events[name] for name in names if name in events} for names in (_ERRORS, [_DOWNED]))
    label, end = f"{device}/{port}", LinkEnd(port=port, guid=device if device.startswith("0x") else None)
    links = [Link(from_=label, to=None, from_end=end)]
    return [replace(own, links=links) for own in cable_findings(label, errors, downs)]


def _stall(label: str, tx_bytes: int | None, wait_bytes: float | None) -> list[Finding]:
    share = stall_ratio(tx_bytes, wait_bytes) or 0.0
    if share < STALLED_RATIO:
        return []
    least = stall_ratio(tx_bytes, (wait_bytes or 0) / TICK_DOUBT) or 0.0
    summary = f"{label} was blocked for {share:.0%} of the time it had data to send ({least:.0%} if its tick is 1 byte)"
    next_step = "The cause is downstream of a blocked port. Run netmon-agent sweep to find the congested link."
    severity: Severity = "warning" if least >= STALLED_RATIO / 3 else "info"
    return [finding("congestion", label, summary, next_step, severity, stall_ratio=round(share, 3))]


def _full(readings: Sequence[CounterReading]) -> list[Finding]:
    full = {
        f"{device}/{port.port}": names
        for reading in readings
        for device, port in reading.ports
        if (names := [name for name in (*_COUNTED, WAIT_64) if is_saturated(port, name)])
    }
    summary = f"Counters are stuck at their maximum on {some(list(full))}, so what happened there is unknown"
    next_step = "Read the 64-bit counters with perfquery -x."
    return [finding("counter_saturated", "readings", summary, next_step, "info", counters=full)] if full else []
