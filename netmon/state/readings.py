"""Packs the ports of a report into bytes, and joins the ports of many reports into arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby, islice, repeat
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from netmon.base.errors import InputError
from netmon.base.units import data_bytes_per_s
from netmon.model.counters import COUNTERS, GAUGES, names_of
from netmon.model.links import guid_or_text
from netmon.model.report import HostPort, SwitchPort
from netmon.state.columns import Array

# A counter is known by its place in this tuple. One that no rule or metric uses is not kept.
KEPT_COUNTERS = tuple(name for name in COUNTERS if name not in names_of("packets", "other"))
COUNTER_NUMBERS = {name: number for number, name in enumerate(KEPT_COUNTERS)}
GAUGE_NUMBERS = {name: number for number, name in enumerate(GAUGES)}
OUT_OF_RANGE = "a count is out of range: none can be 2^64 or more"
_PART_PORTS = 2048  # This keeps each step of the engine short enough for an event loop.
_NOT_KEPT = 255
_BITS = np.array([COUNTERS[name].bits for name in KEPT_COUNTERS], np.uint8)
_UP_STATES = ("ACTIVE", "ACTIVE_DEFER", None)  # A reading with no state is no evidence that the port is down.
_LINK_NUMBERS, _SIZE = struct.Struct("5d"), struct.Struct("H")


class LinkState(Struct, frozen=True, gc=False):
    """How a port's link stood at one reading. Ports in the same state share one object."""

    state: str | None
    phys_state: str | None
    rate_gbps: float | None
    speed: str | None
    lanes: int | None
    is_up: bool
    numbers: bytes  # These are the first five columns of a Batch.


@lru_cache(maxsize=1024)
def _link_state(
    state: str | None,
    phys_state: str | None,
    rate_gbps: float | None,
    speed: str | None,
    lanes: int | None,
    link_layer: str | None,
    wait_tick_bytes: float,
) -> LinkState:
    is_up, capacity = state in _UP_STATES, data_bytes_per_s(rate_gbps, speed, link_layer) if rate_gbps else np.nan
    numbers = _LINK_NUMBERS.pack(is_up, rate_gbps or 0, capacity, link_layer == "Ethernet", wait_tick_bytes)
    return LinkState(state, phys_state, rate_gbps, speed, lanes, is_up, numbers)


def _link_runs(ports: Sequence[HostPort] | Sequence[SwitchPort]) -> tuple[tuple[LinkState, int], ...]:
    fields = [(p.state, p.phys_state, p.rate_gbps, p.speed, p.lanes, p.link_layer, p.wait_tick_bytes) for p in ports]
    return tuple([(_link_state(*own), len(list(run))) for own, run in groupby(fields)])


def link_state(port: HostPort) -> LinkState:
    return _link_runs([port])[0][0]


class Readings(Struct, gc=False):
    """The ports of one report. In this form they can wait for a batch at little cost in memory."""

    links: tuple[tuple[LinkState, int], ...]  # Each comes with the number of ports in a row that have it.
    offsets_seconds: bytes
    wait_gaps: bytes
    sizes: bytes  # This says how many of the counters below belong to each port.
    counters: bytes
    counts: bytes
    bits: bytes  # It is 0 for a counter that has the table's width.
    gauges: tuple[tuple[int, int, float], ...]  # Each is a port's place, a gauge's number and its value.


def pack(ports: Sequence[HostPort] | Sequence[SwitchPort]) -> Readings:
    """Raises InputError for a count that does not fit in 64 bits.

    This runs for every port of the cluster. Neighbouring ports nearly always have the same counters and the same state,
    so those are looked up once for each run of them.
    """
    counters = [port.counters for port in ports]
    numbers, sizes, bits = b"", b"", b""
    for names, run in groupby(map(tuple, counters)):
        count = len(list(run))
        numbers += bytes(map(COUNTER_NUMBERS.get, names, repeat(_NOT_KEPT))) * count
        sizes += _SIZE.pack(len(names)) * count
    gauges = []
    if [port for port in ports if port.counter_bits or port.gauges]:
        bits = bytes(chain.from_iterable(map(port.counter_bits.get, port.counters, repeat(0)) for port in ports))
        for place, port in enumerate(ports):
            gauges += [(place, GAUGE_NUMBERS[name], value) for name, value in port.gauges.items() if name in GAUGES]
    try:
        counts = struct.pack(f"{len(numbers)}Q", *chain.from_iterable(map(dict.values, counters)))
        wait_gaps = struct.pack(f"{len(ports)}Q", *[port.wait_gaps for port in ports])
    except struct.error:
        raise InputError(OUT_OF_RANGE) from None
    offsets = struct.pack(f"{len(ports)}d", *[port.read_offset_seconds for port in ports])
    bits = bits or bytes(len(numbers))
    return Readings(_link_runs(ports), offsets, wait_gaps, sizes, numbers, counts, bits, tuple(gauges))


class SweptPorts(NamedTuple):
    """A part of a sweep."""

    switches: list[tuple[str, list[int]]]  # Each GUID comes with the numbers of the ports in a row that are its own.
    readings: Readings


def pack_sweep(ports: Sequence[SwitchPort]) -> list[SweptPorts]:
    parts = []
    for start in range(0, len(ports), _PART_PORTS):
        own = ports[start : start + _PART_PORTS]
        numbers, runs = iter([port.port for port in own]), groupby([port.guid for port in own])
        switches = [(guid_or_text(guid), list(islice(numbers, len(list(run))))) for guid, run in runs]
        parts.append(SweptPorts(switches, pack(own)))
    return parts


@dataclass
class Batch:
    """One reading each of many ports."""

    # These have an entry for each port.
    is_up: Array
    rate_gbps: Array
    capacity_bytes_per_s: Array  # It is NaN where the rate is unknown.
    is_roce: Array
    wait_tick_bytes: Array
    links: Array
    offsets_seconds: Array
    wait_gaps: Array
    has_counters: Array
    # These have an entry for each counter of each port.
    places: Array  # This is the port's place in the batch.
    counters: Array
    counts: Array
    full: Array  # This is the highest count that the counter can hold.
    gauges: list[tuple[int, int, float]]

    @classmethod
    def join(cls, parts: Sequence[Readings]) -> Batch:
        def column(pieces: Iterable[bytes], kind: type[np.generic]) -> Array:
            return np.frombuffer(b"".join(pieces), kind)

        gauges, count = [], 0
        for part in parts:
            gauges += [(count + place, number, value) for place, number, value in part.gauges]
            count += len(part.sizes) // _SIZE.size
        runs = [run for part in parts for run in part.links]
        links = [link for link, _ in runs]
        run_of = np.repeat(np.arange(len(runs)), np.array([length for _, length in runs], np.intp))
        link_numbers = column([link.numbers for link in links], np.float64).reshape(-1, 5)
        is_up, rate, capacity, is_roce, tick = link_numbers.T[:, run_of]
        sizes = column((part.sizes for part in parts), np.uint16)
        counters = column((part.counters for part in parts), np.uint8)
        kept = np.flatnonzero(counters != _NOT_KEPT)
        counters, bits = counters[kept].astype(np.intp), column((part.bits for part in parts), np.uint8)[kept]
        return cls(
            is_up=is_up > 0,
            rate_gbps=rate,
            capacity_bytes_per_s=capacity,
            is_roce=is_roce > 0,
            wait_tick_bytes=tick,
            links=np.fromiter(links, object, len(links))[run_of],
            offsets_seconds=column((part.offsets_seconds for part in parts), np.float64),
            wait_gaps=column((part.wait_gaps for part in parts), np.uint64),
            has_counters=sizes > 0,
            places=np.repeat(np.arange(count), sizes)[kept],
            counters=counters,
            counts=column((part.counts for part in parts), np.uint64)[kept],
            full=~np.uint64(0) >> (64 - np.where(bits, bits, _BITS[counters])).astype(np.uint64),
            gauges=gauges,
        )

    def only(self, wanted: Array) -> Batch:
        """Returns the readings of the ports for which `wanted` is true."""
        kept, new_places = wanted[self.places], np.cumsum(wanted) - 1
        fields = {name: value[kept] for name, value in vars(self).items() if name in ("counters", "counts", "full")}
        fields["places"] = new_places[self.places[kept]]
        fields["gauges"] = [(new_places[place], *rest) for place, *rest in self.gauges if wanted[place]]
        return Batch(**fields, **{name: value[wanted] for name, value in vars(self).items() if name not in fields})
