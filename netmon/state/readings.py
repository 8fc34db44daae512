"""Packs the ports of a report into bytes, and joins the ports of many reports into arrays."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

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
_UINT64 = "L" if array("L").itemsize == 8 else "Q"  # The first is quicker to fill.
_LINK_NUMBERS = struct.Struct("5d")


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


def link_state(port: HostPort | SwitchPort) -> LinkState:
    return _link_state(
        port.state, port.phys_state, port.rate_gbps, port.speed, port.lanes, port.link_layer, port.wait_tick_bytes
    )


@lru_cache(maxsize=256)
def _counter_numbers(names: tuple[str, ...]) -> bytes:
    return bytes(map(COUNTER_NUMBERS.get, names, repeat(_NOT_KEPT)))


class Run(Struct, gc=False):
    """Neighbouring ports that differ only in their counts, their gauges and when they were read."""

    link: LinkState
    wait_gaps: int
    counters: bytes  # This has a number for each counter of one port.
    bits: bytes  # It is 0 for a counter that has the table's width, and empty if all have.
    length: int


class Readings(Struct, gc=False):
    """The ports of one report. In this form they can wait for a batch at little cost in memory."""

    runs: tuple[Run, ...]
    offsets_seconds: bytes
    offset_range: tuple[float, ...]  # This has the lowest and the highest of them, if there are any.
    counts: bytes
    gauges: tuple[tuple[int, int, float], ...]  # Each is a port's place, a gauge's number and its value.

    @property
    def port_count(self) -> int:
        return len(self.offsets_seconds) // 8


def pack(ports: Iterable[HostPort | SwitchPort]) -> Readings:
    """Raises InputError for a count that does not fit in 64 bits. A port's counters may be a struct instead of a dict.

    This runs for every port of the cluster, so it goes over them once, and looks things up once for each run.
    """
    firsts, gauges, last = [], [], None
    counts: list[int] = []
    offsets: list[float] = []
    for port in ports:
        counters: Any = port.counters
        names: Any = type(counters)
        if names is dict:
            names = tuple(counters)
            counts += counters.values()
        else:
            counts += astuple(counters)
        shared = (
            port.state,
            port.phys_state,
            port.rate_gbps,
            port.speed,
            port.lanes,
            port.link_layer,
            port.wait_tick_bytes,
            port.wait_gaps,
            port.counter_bits,
            names,
        )
        if shared != last:
            last = shared
            firsts.append((port, names if type(counters) is dict else names.__struct_fields__, len(offsets)))
        if port.gauges:
            gauges += _gauges(len(offsets), port.gauges)
        offsets.append(port.read_offset_seconds)
    runs, stop = [], len(offsets)
    for port, names, start in reversed(firsts):
        runs.append(_run(port, names, stop - start))
        stop = start
    in_order = sorted(offsets)  # They nearly always are, and then this is quicker than min and max.
    offset_range = (in_order[0], in_order[-1]) if offsets else ()
    return Readings(tuple(runs[::-1]), _packed("d", offsets), offset_range, _packed(_UINT64, counts), tuple(gauges))


def _packed(kind: str, numbers: list[Any]) -> bytes:
    packed = array(kind)
    try:
        packed.fromlist(numbers)  # It is quicker than the constructor.
    except OverflowError:
        raise InputError(OUT_OF_RANGE) from None
    return packed.tobytes()


def _run(port: HostPort | SwitchPort, names: tuple[str, ...], length: int) -> Run:
    if port.wait_gaps >> 64:
        raise InputError(OUT_OF_RANGE)
    bits = bytes(map(port.counter_bits.get, names, repeat(0))) if port.counter_bits else b""
    return Run(link_state(port), port.wait_gaps, _counter_numbers(names), bits, length)


def _gauges(place: int, values: Mapping[str, float]) -> list[tuple[int, int, float]]:
    return [(place, GAUGE_NUMBERS[name], value) for name, value in values.items() if name in GAUGES]


class SweptPorts(NamedTuple):
    """A part of a sweep."""

    switches: list[tuple[str, list[int]]]  # Each GUID comes with the numbers of the ports in a row that are its own.
    readings: Readings


def pack_sweep(ports: Sequence[SwitchPort]) -> list[SweptPorts]:
    parts = [ports[start : start + _PART_PORTS] for start in range(0, len(ports), _PART_PORTS)]
    return [SweptPorts(_numbers_by_switch(part), pack(part)) for part in parts]


def _numbers_by_switch(ports: Iterable[SwitchPort]) -> list[tuple[str, list[int]]]:
    switches, guid = [], None
    for port in ports:
        if port.guid != guid:
            guid, numbers = port.guid, list[int]()
            switches.append((guid_or_text(guid), numbers))
        numbers.append(port.port)
    return switches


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
    # These have a line for each of `counters`, with an entry for each port.
    is_read: Array
    counts: Array
    full: Array  # This is the highest count that the counter can hold.
    counters: Array  # These are the numbers of the counters that some port has, in rising order.
    gauges: list[tuple[int, int, float]]

    @classmethod
    def join(cls, parts: Sequence[Readings]) -> Batch:
        gauges, count = [], 0
        for part in parts:
            if part.gauges:
                gauges += [(count + place, number, value) for place, number, value in part.gauges]
            count += part.port_count
        runs = [run for part in parts for run in part.runs]
        links, lengths = [run.link for run in runs], np.array([run.length for run in runs], np.intp)
        link_numbers = _column([link.numbers for link in links], np.float64).reshape(-1, 5)
        is_up, rate, capacity, is_roce, tick = link_numbers.T
        sizes = np.array([len(run.counters) for run in runs], np.intp).repeat(lengths)
        present, is_read, lines = _line_up(runs, sizes)
        bits = _BITS[present, None]
        if any(run.bits for run in runs):
            given = lines(_column([(run.bits or bytes(len(run.counters))) * run.length for run in runs], np.uint8))
            bits = np.where(given, given, bits)
        return cls(
            is_up=(is_up > 0).repeat(lengths),
            rate_gbps=rate.repeat(lengths),
            capacity_bytes_per_s=capacity.repeat(lengths),
            is_roce=(is_roce > 0).repeat(lengths),
            wait_tick_bytes=tick.repeat(lengths),
            links=np.fromiter(links, object, len(links)).repeat(lengths),
            offsets_seconds=_column([part.offsets_seconds for part in parts], np.float64),
            wait_gaps=np.array([run.wait_gaps for run in runs], np.uint64).repeat(lengths),
            has_counters=sizes > 0,
            is_read=is_read,
            counts=lines(_column([part.counts for part in parts], np.uint64)),
            full=np.broadcast_to(~np.uint64(0) >> (64 - bits).astype(np.uint64), (len(present), count)),
            counters=present,
            gauges=gauges,
        )

    def only(self, wanted: Array) -> Batch:
        """Returns the readings of the ports for which `wanted` is true."""
        new_places = np.cumsum(wanted) - 1
        gauges = [(new_places[place], *rest) for place, *rest in self.gauges if wanted[place]]
        fields = {name: value[..., wanted] for name, value in vars(self).items() if name not in ("counters", "gauges")}
        return Batch(**fields, counters=self.counters, gauges=gauges)  # type: ignore[arg-type]


def _column(pieces: list[bytes], kind: type[np.generic]) -> Array:
    return np.frombuffer(b"".join(pieces), kind)


def _line_up(runs: Sequence[Run], sizes: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Returns a Batch's `counters` and `is_read`, and a function that sorts the ports' values into the same lines.

    `sizes` says how many counters each port has.
    """
    layouts, count = {run.counters for run in runs} - {b""}, len(sizes)
    if len(layouts) == 1:  # Then the values are a table already, as those of nearly every sweep are.
        layout, has_counters = layouts.pop(), sizes > 0
        present = sorted(set(layout) - {_NOT_KEPT})

        def turned(values: Array) -> Array:
            read = values.reshape(-1, len(layout)).T[list(map(layout.index, present))]
            if read.shape[1] == count:
                return read
            table = np.zeros((len(present), count), values.dtype)
            table[:, has_counters] = read
            return table

        return np.array(present, np.intp), np.tile(has_counters, (len(present), 1)), turned

    numbers = np.array(sorted(set().union(*layouts) - {_NOT_KEPT}), np.intp)
    line_starts = np.full(_NOT_KEPT + 1, len(numbers) * count)  # What is not kept goes to a spare line.
    line_starts[numbers] = np.arange(len(numbers)) * count
    at = line_starts.take(_column([run.counters * run.length for run in runs], np.uint8))
    at += np.arange(count).repeat(sizes)

    def scattered(values: Array) -> Array:
        table = np.zeros((len(numbers) + 1) * count, values.dtype)
        table[at] = values
        return table.reshape(len(numbers) + 1, count)[:-1]

    return numbers, scattered(np.ones(len(at), bool)), scattered
