"""Prints a link document, in a form that can be pasted into a ticket."""

from __future__ import annotations

import time
from collections.abc import Sequence

from netmon.base.text import printable
from netmon.model.cables import LinkDocument, LinkSide
from netmon.model.report import CableReading
from netmon.terminal.render import UNKNOWN, console, print_findings, print_history, print_table


def print_link(link: LinkDocument) -> None:
    out = console()
    out.print(printable(f"{'[simulated] ' if link.simulated else ''}{link.name}, as of {_when(link.as_of)}"))
    columns = [_facts(side) for side in link.ends]
    rows = ([name, *(own[name] or UNKNOWN for own in columns)] for name in columns[0] if any(c[name] for c in columns))
    print_table(out, ["", *(side.name for side in link.ends)], rows)
    for number, sentence in enumerate(link.blind_spots):
        out.print("\n" * (number == 0) + printable(f"blind spot: {sentence}"))
    print_findings(out, link.findings)
    if link.history:
        out.print()
        print_history(link.history)


def _when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(timestamp))


def _facts(side: LinkSide) -> dict[str, str | None]:
    cable = side.cable or CableReading(port=0, source="")
    shape = f" ({side.lanes}X {side.speed})" if side.lanes and side.speed else ""
    heat = [] if cable.module_temperature_celsius is None else [cable.module_temperature_celsius]
    received, sent = (
        lanes or ([] if weakest is None else [weakest])
        for lanes, weakest in (
            (cable.receive_lanes_dbm, cable.receive_power_dbm),
            (cable.transmit_lanes_dbm, cable.transmit_power_dbm),
        )
    )
    return {
        "front-panel label": side.front_label,
        "GUID/port": side.guid and f"{side.guid}/{side.port}",
        "state": side.state,
        "rate": f"{side.rate_gbps:g} Gb/s{shape}" if side.rate_gbps else None,
        "recent counts": ", ".join(f"{count} {name}" for name, count in side.recent_counts.items()),
        "counts in all": ", ".join(f"{count} {name}" for name, count in side.total_counts.items()),
        "vendor": cable.vendor,
        "part number": cable.part_number,
        "serial number": cable.serial_number,
        "type": cable.cable_type,
        "module firmware": cable.firmware,
        "temperature": _levels(heat, "C", cable.temperature_limits_celsius),
        "light received": _levels(received, "dBm", cable.receive_limits_dbm),
        "light sent": _levels(sent, "dBm", cable.transmit_limits_dbm),
        "error correction": cable.fec,
        "raw BER": _rate(cable.raw_bit_error_ratio, None),
        "effective BER": _rate(cable.effective_bit_error_ratio, cable.effective_errors),
        "symbol BER": _rate(cable.symbol_bit_error_ratio, cable.symbol_errors),
        "counted over": f"{cable.counted_seconds / 3600:.1f} h" if cable.counted_seconds else None,
        "last went down": cable.down_reason,
        "far end's reason": cable.peer_down_reason,
        "firmware's advice": cable.advice,
        "read": f"{_when(side.cable_read_at)} by {cable.source}" if side.cable_read_at else None,
        "earlier modules": ", ".join(f"{own.serial_number} until {_when(own.until)}" for own in side.former_modules),
    }


def _levels(values: Sequence[float], unit: str, limits: tuple[float, float] | None) -> str | None:
    allowed = f" (limits {limits[0]:g} to {limits[1]:g})" if limits else ""
    return f"{', '.join(f'{value:g}' for value in values)} {unit}{allowed}" if values else None


def _rate(ratio: float | None, errors: int | None) -> str:
    parts = ["" if ratio is None else f"{ratio:.2g}", "" if errors is None else f"{errors} counted"]
    return ", ".join(filter(None, parts))
