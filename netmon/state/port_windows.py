"""What a node's ports did between two of its reports."""

from __future__ import annotations

from netmon.model.report import Report
from netmon.model.scaling import PortWindow
from netmon.state.rates import PortMeter, capacity_bytes_per_s, stall_ratio


def port_windows(before: Report, after: Report) -> list[PortWindow]:
    seconds = max((after.monotonic_seconds or after.time) - (before.monotonic_seconds or before.time), 1e-6)
    windows = []
    earlier_ports = {port.key: port for port in before.ports}
    for port in after.ports:
        meter = PortMeter()
        if port.key in earlier_ports:
            meter.advance(earlier_ports[port.key], 0.0)
        interval = meter.advance(port, seconds)
        if interval is None or port.state != "ACTIVE":
            continue
        known_wait_bytes = interval.wait_bytes if interval.wait_state == "known" else None
        windows.append(
            PortWindow(
                node=after.node,
                device=port.device,
                port=port.port,
                role=port.role,
                seconds=seconds,
                capacity_bytes_per_s=capacity_bytes_per_s(port),
                tx_bytes=interval.tx_bytes,
                rx_bytes=interval.rx_bytes,
                stall_ratio=stall_ratio(interval.tx_bytes, known_wait_bytes),
                events=interval.events or {},
            )
        )
    earlier = {interface.name: interface.counters for interface in before.interfaces}
    for interface in after.interfaces:
        start = earlier.get(interface.name, {})
        moved = {name: now - start[name] for name, now in interface.counters.items() if now >= start.get(name, now + 1)}
        if moved.get("tx_bytes") or moved.get("rx_bytes"):
            windows.append(
                PortWindow(
                    node=after.node,
                    device=interface.name,
                    seconds=seconds,
                    tx_bytes=moved.get("tx_bytes"),
                    rx_bytes=moved.get("rx_bytes"),
                    events={name: n for name, n in moved.items() if n and name.endswith(("_errors", "_drops"))},
                )
            )
    return windows
