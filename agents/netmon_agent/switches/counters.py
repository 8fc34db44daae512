"""Reads the counters of the devices that a walk found, and makes a report's ports of them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from functools import lru_cache

from netmon.model.links import link_gbps, switch_wait_tick_bytes
from netmon.model.report import SwitchPort
from netmon_agent.sources import pma
from netmon_agent.sources.mad import Channel
from netmon_agent.switches.devices import Device
from netmon_agent.switches.rota import PortKey
from netmon_agent.switches.subnet import LinkState

Readings = dict[PortKey, pma.Reading | None]


def read_counters(channel: Channel, devices: Iterable[Device], done: Container[PortKey]) -> Readings:
    """Reads the ports that are up and not yet done. A device with no LID cannot be asked."""
    ports = [
        (device, port)
        for device in devices
        if device.address.lid
        for port in ([n for n, link in device.links.items() if link.is_up] if device.is_switch else [device.info.port])
        if (device.guid, port) not in done
    ]
    new = list(dict.fromkeys(device for device, _ in ports if device.abilities is None))
    for device, abilities in zip(new, pma.read_abilities(channel, [own.address.lid for own in new]), strict=True):
        device.abilities = abilities
    able = [(device.address.lid, port, device.abilities) for device, port in ports if device.abilities]
    readings = iter(pma.read_counters(channel, able))
    return {(device.guid, port): next(readings) if device.abilities else None for device, port in ports}


def switch_ports(switch: Device, readings: Mapping[PortKey, pma.Reading | None], started: float) -> list[SwitchPort]:
    guid, device_id = switch.guid, switch.info.device_id
    return [
        port_of(guid, number, link, _wait_tick_bytes(device_id, link), readings.get((guid, number)), started)
        for number, link in sorted(switch.links.items())
        if number not in switch.unanswered
    ]


@lru_cache(maxsize=256)
def _wait_tick_bytes(device_id: int, link: LinkState) -> float:
    return switch_wait_tick_bytes(device_id, link.speed, link.lanes)


def port_of(
    guid: str, number: int, link: LinkState, wait_tick_bytes: float, reading: pma.Reading | None, started: float
) -> SwitchPort:
    port = SwitchPort(guid=guid, port=number, state=link.state, phys_state=link.phys_state)
    if link.is_up:
        port.lanes, port.speed, port.rate_gbps = link.lanes, link.speed, link_gbps(link.lanes, link.speed)
        port.wait_tick_bytes = wait_tick_bytes
        if reading:
            port.counters, port.counter_bits = reading.counters, reading.bits
            port.read_offset_seconds = min(int((reading.monotonic_seconds - started) * 1e5) / 1e5, 3600)
    return port
