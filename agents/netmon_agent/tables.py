"""Formats a report as plain text. Rows are never wrapped or cut, so they can be searched and pasted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from netmon.base.text import printable
from netmon.model.counters import COUNTERS, FAULT_COUNTERS, WAIT_32, names_of
from netmon.model.report import Gpu, HostPort, Interface, PcieLink, Report
from netmon.state.rates import is_saturated

_UNKNOWN = "-"
_PORT_HEAD = ("PORT", "LAYER", "STATE", "RATE", "ROLE", "PCIE", "SENT", "RECEIVED", "WAIT TICKS", "ERRORS")
_INTERFACE_HEAD = ("INTERFACE", "STATE", "RATE", "SENT", "RECEIVED", "ERRORS", "DROPS")
_GPU_HEAD = ("GPU", "NAME", "BUSY", "PCIE", "REPLAYS", "NVLINKS UP", "NVLINK ERRORS", "CLOCK EVENTS")


def render(report: Report) -> str:
    sources = [f"{s.name}: {s.state}" + (f", {s.detail}" if s.detail else "") for s in report.sources]
    guessed = any(port.role_inferred for port in report.ports)
    sections = [
        [f"{report.node}: totals since each counter last started; {_UNKNOWN} is unknown"],
        _table(_PORT_HEAD, map(_port_row, report.ports)) + (["? marks a role that is a guess"] if guessed else []),
        _table(_INTERFACE_HEAD, map(_interface_row, report.interfaces)),
        _table(_GPU_HEAD, map(_gpu_row, report.gpus)),
        sources + unread_lines(report),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def unread_lines(report: Report) -> list[str]:
    return [f"cannot read {u.subject}: {u.reason}" + (f" ({u.remedy})" if u.remedy else "") for u in report.unread]


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[_UNKNOWN if cell is None else str(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if len(cells) > 1 else []


def _port_row(port: HostPort) -> Sequence[object]:
    state = port.state
    if state != "ACTIVE" and port.phys_state:
        state = f"{state or _UNKNOWN} ({port.phys_state})"
    rate = None if port.state == "DOWN" else _rate(port.rate_gbps)  # The rate that a down port shows is meaningless.
    if rate and port.lanes and port.link_layer == "InfiniBand":
        rate += f" {port.lanes}X {port.speed}"
    errors = {name: _count(port, name) for name in FAULT_COUNTERS if name in port.counters}
    return (
        port.key,
        port.link_layer,
        state,
        rate,
        f"{port.role}?" if port.role_inferred else port.role,
        _pcie(port.pcie),
        _data(port, names_of("tx")),
        _data(port, names_of("rx")),
        _count(port, WAIT_32) if WAIT_32 in port.counters else None,
        _errors(errors),
    )


def _interface_row(interface: Interface) -> Sequence[object]:
    counters = interface.counters
    state = None if interface.up is None else "up" if interface.up else "down"
    totals = (counters[f"tx_{kind}"] + counters[f"rx_{kind}"] if counters else None for kind in ("errors", "drops"))
    sent, received = (_bytes(counters.get(name)) for name in ("tx_bytes", "rx_bytes"))
    return interface.name, state, _rate(interface.rate_gbps), sent, received, *totals


def _gpu_row(gpu: Gpu) -> Sequence[object]:
    up = errors = None
    if links := gpu.nvlinks:
        up = f"{sum(state in (1, 2) for state in links.states)} of {len(links.states)}"
        errors = _errors({name: sum(filter(None, values)) for name, values in links.errors.items()})
    events = None if gpu.clock_event_reasons is None else ", ".join(gpu.clock_event_reasons) or "none"
    busy = None if gpu.busy is None else "yes" if gpu.busy else "no"
    return gpu.index, gpu.name, busy, _pcie(gpu.pcie), gpu.pcie_replays, up, errors, events


def _count(port: HostPort, name: str) -> int | str:
    return "full" if is_saturated(port, name) else port.counters[name]


def _errors(counts: dict[str, int | str]) -> str | None:
    return (" ".join(f"{name}={count}" for name, count in counts.items() if count) or "0") if counts else None


def _data(port: HostPort, names: Iterable[str]) -> str | None:
    return next((_bytes(port.counters[n] * COUNTERS[n].unit_bytes) for n in names if n in port.counters), None)


def _bytes(count: int | None) -> str | None:
    if count is None:
        return None
    power = min((len(str(count)) - 1) // 3, 6)
    return f"{count / 1000**power:.1f} {'kMGTPE'[power - 1]}B" if power else f"{count} B"


def _rate(rate_gbps: float | None) -> str | None:
    return None if rate_gbps is None else f"{rate_gbps:g} Gb/s"


def _pcie(link: PcieLink | None) -> str | None:
    if link is None:
        return None
    now = f"gen{link.generation or '?'} x{link.width or '?'}"
    best = f"gen{link.max_generation or '?'} x{link.max_width or '?'}"
    return now if now == best else f"{now} of {best}"
