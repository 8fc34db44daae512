"""Turns the series of infiniband_exporter and UFM into the reports that a sweep would have sent."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from netmon.formats.ufm import bytes_per_count, switches_among
from netmon.importers.prometheus import names
from netmon.importers.prometheus.cabling import Cabling, end_of
from netmon.importers.prometheus.hosts import counter_rows
from netmon.importers.prometheus.samples import Series, Times, column
from netmon.importers.prometheus.scrapes import Scrapes
from netmon.importers.sweeps import PORTS_PER_REPORT
from netmon.model.counters import COUNTERS, WAIT_32, WAIT_64
from netmon.model.links import PORT_STATES, switch_wait_tick_bytes
from netmon.model.report import DEFAULT_FABRIC, DEFAULT_WAIT_TICK_BYTES, IMPORTER, Report, SwitchPort
from netmon.topology.graph import End

_COUNTERS = names.SWEPT_COUNTERS | names.UFM_COUNTERS
_FULL = {name: (1 << COUNTERS[name].bits) - 1 for name in _COUNTERS.values() if COUNTERS[name].bits < 64}
_MARKS = (*(name for name, ours in _COUNTERS.items() if ours == names.TX), names.UPLINK, names.RATE)
_ORDER = {name: place for place, name in enumerate(_COUNTERS)}
_QUANTUM = re.compile(r"Quantum|QM\d")
_OLDEST_RUN_SECONDS = 600.0
Ports = dict[int, dict[str, list[Series]]]


class _Link(NamedTuple):
    rate_gbps: float | None
    speed: str | None = None  # It is given only up to EDR, since a later one cannot be told from the rate.
    lanes: int | None = None


@lru_cache(maxsize=256)
def _link(bytes_per_s: int | None, raw_bytes_per_s: int | None) -> _Link:
    """infiniband_exporter gives the data rate, and the signalling rate, which is higher up to EDR."""
    if not bytes_per_s or bytes_per_s > 1e14:
        return _Link(None)
    gbps = round(bytes_per_s / 125e6, 2)
    for speed, data_gbps, printed_gbps in (("EDR", 25, 25), ("FDR", 13.64, 14), ("FDR10", 10, 10), ("QDR", 8, 10)):
        is_coded = speed != "EDR" or (raw_bytes_per_s or 0) > bytes_per_s
        if is_coded and (lanes := round(gbps / data_gbps, 2)) in (1, 2, 4):
            return _Link(lanes * printed_gbps, speed, None if speed == "QDR" else int(lanes))  # 1X QDR is 4X SDR too.
    return _Link(gbps * 0.8 if gbps % 250 == 0 else gbps)  # It counts 250 Gb/s for a lane of XDR.


class _Device:
    """A switch, or an adapter's port. It keeps to one kind of exporter, since two may count from different starts."""

    def __init__(self, guid: str, is_ufm: bool, is_switch: bool) -> None:
        self.guid, self.is_ufm, self.is_switch, self.scrapes = guid, is_ufm, is_switch, Scrapes()
        self.misses: dict[int, int] = {}  # Each known port has been absent from so many scrapes in a row.
        self.last_run: int | None = None
        self.run_seconds = 0.0


class _Reading(NamedTuple):
    at: float
    device: _Device
    pace_seconds: float
    ports: list[SwitchPort]


class Switches:
    def __init__(self, cabling: Cabling) -> None:
        self._cabling = cabling
        self.devices: dict[str, _Device] = {}
        self._units: dict[bool, int] = {}  # This has the bytes in a count, for UFM and for the other, once known.
        self._last_time = 0.0

    def reports(self, series: list[Series], ufm_series: list[Series]) -> list[Report]:
        self._cabling.note(series)
        runs, old = defaultdict(list), set()
        for own in series:
            if own.name == names.LAST_RUN and own.labels.get("collector") == "switch-runonce":
                runs[own.labels.get("instance")].append(own)
            elif own.name == names.OLD_RATE:
                old.add(own.labels.get("instance"))
        readings: list[_Reading] = []
        for is_ufm, by_device in ((False, self._group(series)), (True, self._group_ufm(ufm_series))):
            unit_bytes = self._unit_bytes(is_ufm, by_device)
            for device, ports in by_device.items():
                instance = next(iter(next(iter(ports.values())).values()))[0].labels.get("instance")
                own_bytes = 4 if instance in old and not is_ufm else unit_bytes
                readings += self._readings(device, ports, own_bytes, [] if is_ufm else runs[instance])
        self._cabling.rebuild()
        return list(self._batches(readings))

    def _group(self, series: Sequence[Series]) -> dict[_Device, Ports]:
        found: dict[_Device, Ports] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for own in series:
            if end := end_of(own.labels.get("guid", ""), own.labels.get("port", "")):
                device = self._device(end.guid, False, "_switch_" in own.name)
                if not device.is_ufm:
                    found[device][end.port][own.name].append(own)
        return found

    def _group_ufm(self, series: Sequence[Series]) -> dict[_Device, Ports]:
        placed = []
        for own in series:
            label = own.labels.get
            port = label("port_num") or label("port_number") or label("Port_Number") or label("port", "")
            if end := end_of(label("node_guid") or label("Node_GUID", ""), port):
                placed.append((end, own))
        switches = switches_among({end: own.labels for end, own in placed}) | self._cabling.fabric_of.keys()
        found: dict[_Device, Ports] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for end, own in placed:
            adapter = None if end.guid in switches else end_of(own.labels.get("port_guid", ""), str(end.port))
            if (device := self._device((adapter or end).guid, True, end.guid in switches)).is_ufm:
                found[device][end.port][own.name].append(own)
        return found

    def _device(self, guid: str, is_ufm: bool, is_switch: bool) -> _Device:
        return self.devices.get(guid) or self.devices.setdefault(guid, _Device(guid, is_ufm, is_switch))

    def _unit_bytes(self, is_ufm: bool, by_device: Mapping[_Device, Ports]) -> int:
        """Returns the bytes in a count of data. The name does not settle it, for either exporter."""
        ports = [port for own in by_device.values() for port in own.values()]
        if any(names.RATE in port for port in ports):
            return 1
        if is_ufm not in self._units:
            sent = (
                own[0].values[-1] for port in ports for name, own in port.items() if _COUNTERS.get(name) == names.TX
            )
            if unit := bytes_per_count(SwitchPort(guid="", port=1, counters={names.TX: count}) for count in sent):
                self._units[is_ufm] = unit
        return self._units.get(is_ufm, 4 if is_ufm else 1)

    def _readings(self, device: _Device, ports: Ports, unit_bytes: int, runs: list[Series]) -> Iterator[_Reading]:
        marks = [own for port in ports.values() for name in _MARKS for own in port.get(name, ())]
        times, first = device.scrapes.take(marks or (own for p in ports.values() for c in p.values() for own in c))
        if first == len(times):
            return
        topology = self._cabling.topologies.get(self._cabling.fabric_of.get(device.guid, ""))
        cabled = topology.cabled_ports(device.guid) if topology and device.is_switch else ()
        device.misses = dict.fromkeys(cabled, 0) | device.misses
        has_rates = any(names.RATE in own for own in ports.values())
        links = {n: self._links(End(device.guid, n), own, times, has_rates) for n, own in sorted(ports.items())}
        # A switch with any newer link has a newer chip, whose tick is the same at every speed.
        is_old = all(link.speed or not link.rate_gbps for own in links.values() for link in own if link)
        switch = topology.switches.get(device.guid) if topology else None
        is_old &= not (switch and _QUANTUM.search(switch.description))
        columns = [_port_readings(device, n, ports[n], times, own, unit_bytes, is_old) for n, own in links.items()]
        for at, run, row in list(zip(times, column(runs, times), zip(*columns, strict=True), strict=True))[first:]:
            found = [port for port in row if port]
            if run is not None:  # The exporter writes a file now and then, and each scrape repeats its last run.
                before, device.last_run = device.last_run, run
                if run == before or not -_OLDEST_RUN_SECONDS <= run - at <= 0:
                    continue
                device.run_seconds = min(run - before, _OLDEST_RUN_SECONDS) if before else _OLDEST_RUN_SECONDS / 2
            if not device.is_ufm and device.is_switch and found:
                if has_rates and any(port.rate_gbps for port in found):  # A cable with no rate is not up.
                    found = [port for port in found if port.rate_gbps or port.port not in cabled]
                found += _absent_ports(device, found)
            for port in found if run else ():
                port.read_offset_seconds = (run or at) - at
            yield _Reading(at, device, max(device.scrapes.pace_seconds, device.run_seconds * bool(run)), found)

    def _links(self, end: End, series: Mapping[str, list[Series]], times: Times, has_rates: bool) -> list[_Link | None]:
        """Returns a port's link at each scrape, or None where the exporter does not list it as cabled."""
        if not has_rates:
            link = _Link(self._cabling.given_gbps(end))
            is_listed = column(series[names.UPLINK], times) if names.UPLINK in series else [1] * len(times)
            return [link if own else None for own in is_listed]
        rates = column(series.get(names.RATE, ()), times)
        raw_rates = column(series[names.RAW_RATE], times) if names.RAW_RATE in series else rates
        links = [None if rate is None else _link(rate, raw) for rate, raw in zip(rates, raw_rates, strict=True)]
        self._cabling.note_rate(end, max((link.rate_gbps or 0.0 for link in set(links) if link), default=0.0))
        return links

    def _batches(self, readings: list[_Reading]) -> Iterator[Report]:
        """Joins the readings of one fabric and second into reports, each with a time of its own."""
        adapters = {guid: name for name, own in self._cabling.topologies.items() for guid in own.adapters}
        groups: dict[tuple[int, str], list[list[_Reading]]] = defaultdict(lambda: [[]])
        counts: dict[tuple[int, str], int] = defaultdict(int)
        for reading in sorted(readings, key=lambda reading: reading.at):
            guid = reading.device.guid
            if (
                fabric := self._cabling.fabric_of.get(guid, DEFAULT_FABRIC)
                if reading.device.is_switch
                else adapters.get(guid)
            ):
                key = math.floor(reading.at), fabric
                if counts[key] >= PORTS_PER_REPORT:
                    groups[key].append([])
                    counts[key] = 0
                groups[key][-1].append(reading)
                counts[key] += len(reading.ports)
        for (_, fabric), batches in groups.items():
            for batch in batches:
                at = batch[-1].at
                at = self._last_time = self._last_time + 1e-4 if 0 <= self._last_time - at < 0.1 else at
                report = Report(schema=1, node=IMPORTER, boot_id=IMPORTER, time=at, fabric=fabric)
                report.interval_seconds = max(reading.pace_seconds for reading in batch)
                for reading in batch:
                    for port in reading.ports if at - reading.at > 0.01 else ():
                        port.read_offset_seconds += round(reading.at - at, 3)
                    (report.switch_ports if reading.device.is_switch else report.adapter_ports).extend(reading.ports)
                if report.has_sweep:
                    yield report


def _port_readings(
    device: _Device,
    number: int,
    series: Mapping[str, list[Series]],
    times: Times,
    links: Sequence[_Link | None],
    unit_bytes: int,
    is_old_chip: bool,
) -> Iterator[SwitchPort | None]:
    counts: dict[str, Sequence[int | None]] = {}
    bits = {}
    for name in sorted(series.keys() & _COUNTERS.keys(), key=_ORDER.__getitem__):
        ours, top = _COUNTERS[name], max(max(own.values) for own in series[name])
        ours = WAIT_32 if ours == WAIT_64 and top == _FULL[WAIT_32] else ours  # Only a narrow one stops just there.
        if ours not in counts:
            counts[ours] = column(series[name], times)
            if top >= _FULL.get(ours, math.inf) + (name in names.UFM_NARROW or ours == WAIT_32):
                bits[ours] = 64
    for name in counts.keys() & (names.TX, names.RX) if unit_bytes == 1 else ():
        counts[name] = [count and count // 4 for count in counts[name]]
    states = column(series[names.UFM_STATE], times) if names.UFM_STATE in series else [None] * len(times)
    is_listing = names.RATE in series or names.UPLINK in series
    for counters, link, state in zip(counter_rows(counts, len(times)), links, states, strict=True):
        if not (counters or state or (link and is_listing)):
            yield None
            continue
        rate_gbps, speed, lanes = link or _Link(None)
        yield SwitchPort(
            guid=device.guid,
            port=number,
            state=PORT_STATES.get(state or 0) if device.is_ufm else "ACTIVE",
            rate_gbps=rate_gbps,
            speed=speed,
            lanes=lanes,
            counters=counters,
            counter_bits=bits,
            wait_tick_bytes=switch_wait_tick_bytes(None, speed, lanes) if is_old_chip else DEFAULT_WAIT_TICK_BYTES,
        )


def _absent_ports(device: _Device, present: Sequence[SwitchPort]) -> list[SwitchPort]:
    """infiniband_exporter leaves out a port that is down. So does one lost query, but not twice in a row."""
    device.misses = {number: count + 1 for number, count in device.misses.items()} | {own.port: 0 for own in present}
    return [SwitchPort(guid=device.guid, port=number, state="DOWN") for number, n in device.misses.items() if n > 1]
