"""The last reading of each cable's end: its module, its light and its bit error rates.

There can be a million ends, so each is kept as packed bytes, with columns for the figures that screening needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from netmon.model.cables import (
    HOTTEST_CELSIUS,
    LONG_WINDOW_SECONDS,
    SHORT_WINDOW_SECONDS,
    FormerModule,
    KnownCableEnd,
    Rise,
)
from netmon.model.report import CableReading
from netmon.state.columns import Array, Columns

MAX_CABLE_ENDS, _MAX_RECORDED_ENDS = 1_500_000, 2048
_MAX_RISES, _MAX_FORMER_MODULES = 32, 4
_SAVE_SECONDS = 3600.0  # Readings that say nothing new are stored this often.
_SETTLING_SECONDS = 120.0  # Until then, a rate since the last clearing is mostly of the link's training.
# The first part is a node's name or a GUID. The second is `DEVICE/PORT` after a node, and a number after a GUID.
Key = tuple[str, str]


class Figures(NamedTuple):
    """What screening needs of one end. In the columns, what is unknown is NaN."""

    celsius: Any = None
    beyond_limits: Any = None  # This is positive if the light or the heat is outside the module's own limits.
    warmed_celsius: Any = None
    raw_ratio: Any = None
    lifetime_ratio: Any = None  # It is set until netmon's own readings can take its place.
    rises: Any = None
    receive_dbm: Any = None


class CableColumns(Columns):
    def __init__(self) -> None:
        self.figures = np.zeros((len(Figures._fields), 0))
        self.like = np.zeros(0, np.int64)  # Ends with the same speed, error correction and part share a number.
        self.received_at = np.zeros(0)


class Cables:
    def __init__(self) -> None:
        self.columns = CableColumns()
        self.rows: dict[str, dict[str, int]] = {}  # This goes by the two parts of a Key.
        self.revision = 0
        self.unsaved: set[str] = set()  # These owners have news that the store has yet to take.
        self.memo: Any = None  # The rule keeps its last verdicts here.
        self._entries: list[tuple[Key, bytes] | None] = []
        self._free: list[int] = []
        self._saved_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._entries) - len(self._free)

    @property
    def figures(self) -> Figures:
        return Figures(*self.columns.figures[:, : len(self._entries)])

    def fresh(self, since: float) -> Array:
        """Says for each row whether its reading came after that time."""
        return self.columns.received_at[: len(self._entries)] > max(since, 0.0)

    def at(self, row: int) -> tuple[Key, KnownCableEnd]:
        entry = self._entries[row]
        assert entry is not None
        return entry[0], _unpack(entry[1])

    def get(self, key: Key) -> KnownCableEnd | None:
        row = self.rows.get(key[0], {}).get(key[1])
        return None if row is None else self.at(row)[1]

    def take(self, readings: Iterable[tuple[Key, CableReading]], seen_at: float) -> None:
        """Applies the readings of one report. One that is older than its end's last is dropped."""
        taken: dict[Key, KnownCableEnd] = {}
        for key, reading in readings:
            before, read_at = self.get(key), seen_at - reading.age_seconds
            if before and read_at <= before.read_at and not before.reading.problem:
                continue
            known = taken[key] = _advanced(before, replace(reading, age_seconds=0.0), read_at, seen_at)
            is_due = seen_at - self._saved_at.get(key[0], 0.0) >= _SAVE_SECONDS
            if is_due or before is None or _is_news(before, known):
                self.unsaved.add(key[0])
                self._saved_at[key[0]] = seen_at
        self._put(list(taken.items()))

    def _put(self, ends: Sequence[tuple[Key, KnownCableEnd]]) -> None:
        if not ends:
            return
        rows = [self._row_for(key) for key, _ in ends]
        if len(self._entries) > (room := len(self.columns.like)):
            self.columns.grow(max(len(self._entries), 2 * room))
        for row, (key, known) in zip(rows, ends, strict=True):
            self._entries[row] = key, _pack(known)
        self.columns.figures[:, rows] = np.array([figures_of(known) for _, known in ends], float).T
        self.columns.like[rows] = [hash(likeness(known.reading)) for _, known in ends]
        # An end that has only ever failed to be read does not count as read.
        self.columns.received_at[rows] = [known.received_at * (not _has_only_failed(known)) for _, known in ends]
        self.revision += 1

    def _row_for(self, key: Key) -> int:
        own = self.rows.setdefault(key[0], {})
        if key[1] not in own:
            own[key[1]] = self._free.pop() if self._free else len(self._entries)
            self._entries += [None] * (own[key[1]] == len(self._entries))
        return own[key[1]]

    def forget(self, owners: Iterable[str]) -> None:
        for owner in self.rows.keys() & set(owners):
            rows = list(self.rows.pop(owner).values())
            for row in rows:
                self._entries[row] = None
            self.columns.clear(np.array(rows, np.intp))
            self._free += rows
            self._saved_at.pop(owner, None)
            self.unsaved.add(owner)
            self.revision += 1

    def remember(self, owner: str) -> dict[str, KnownCableEnd]:
        return {port: self.at(row)[1] for port, row in self.rows.get(owner, {}).items()}

    def for_recording(self, suspects: Iterable[str]) -> dict[str, dict[str, KnownCableEnd]]:
        """Returns the ends of as many owners as fit, these first. A recording may be too short to hold a reading."""
        found, count = {}, 0
        for owner in filter(self.rows.__contains__, chain(suspects, self.rows)):
            if owner not in found:
                if (count := count + len(self.rows[owner])) > _MAX_RECORDED_ENDS:
                    break
                found[owner] = self.remember(owner)
        return found

    def recall(self, owner: str, ends: dict[str, KnownCableEnd]) -> None:
        self._put([((owner, port), known) for port, known in ends.items()])


def _has_only_failed(known: KnownCableEnd) -> bool:
    return bool(known.reading.problem) and known.reading.is_up is None and not known.reading.gauges


def likeness(reading: CableReading) -> tuple[object, ...]:
    return reading.rate_gbps, reading.speed, reading.fec, reading.part_number


def figures_of(known: KnownCableEnd) -> Figures:
    """A link that is down has none: it gets no light, and its counts are of the past."""
    reading = known.reading
    if reading.is_up is False:
        return Figures()
    (ratio, errors), seconds = reading.uncorrected, reading.counted_seconds
    is_watched = errors is not None and known.read_at - known.watched_since >= SHORT_WINDOW_SECONDS
    is_telling = (seconds is None or seconds >= SHORT_WINDOW_SECONDS) and (errors is None or errors > 2)
    beyond = (max(low - min(values), max(values) - high) for values, (low, high) in reading.limited.values())
    return Figures(
        celsius=reading.module_temperature_celsius,
        beyond_limits=max(beyond, default=None),
        warmed_celsius=known.warmed_celsius,
        raw_ratio=reading.raw_bit_error_ratio if seconds is None or seconds >= _SETTLING_SECONDS else None,
        lifetime_ratio=ratio if is_telling and not is_watched else None,
        rises=len(known.rises),
        receive_dbm=None if reading.receive_limits_dbm else reading.receive_power_dbm,
    )


def _advanced(before: KnownCableEnd | None, reading: CableReading, read_at: float, seen_at: float) -> KnownCableEnd:
    known = KnownCableEnd(reading, read_at, seen_at, read_at)
    if before is None:
        return known
    old = before.reading
    if reading.problem:  # A failed reading says nothing of the cable, so the last one stands.
        return replace(before, reading=replace(old, problem=reading.problem))
    known.former_modules, is_same_module = before.former_modules, old.serial_number == reading.serial_number
    if old.serial_number and not is_same_module:
        others = [own for own in known.former_modules if own.serial_number != old.serial_number]
        gone = FormerModule(old.vendor, old.part_number, old.serial_number, before.read_at)
        known.former_modules = [gone, *others][:_MAX_FORMER_MODULES]
    known.former_modules = [own for own in known.former_modules if own.serial_number != reading.serial_number]
    if not (reading.down_reason or reading.peer_down_reason):  # They are not in every reading.
        reading.down_reason, reading.peer_down_reason = old.down_reason, old.peer_down_reason
    goes_on = is_same_module and False not in (old.is_up, reading.is_up)
    if goes_on and old.module_temperature_celsius is not None and reading.module_temperature_celsius is not None:
        known.warmed_celsius = reading.module_temperature_celsius - old.module_temperature_celsius
    errors, errors_before = reading.uncorrected[1], old.uncorrected[1]
    was_cleared = (reading.counted_seconds or 0.0) < (old.counted_seconds or 0.0)
    if errors is not None and errors_before is not None and errors >= errors_before and not was_cleared:
        known.watched_since = before.watched_since
        rises = [*before.rises, Rise(before.read_at, read_at, errors - errors_before)] if goes_on else []
        known.rises = [own for own in rises if own.errors and own.since >= read_at - LONG_WINDOW_SECONDS][-_MAX_RISES:]
    return known


def _is_news(before: KnownCableEnd, known: KnownCableEnd) -> bool:
    """True if a collector that died now would come back with another module or another verdict."""

    def gist(own: KnownCableEnd) -> object:
        reading, figures = own.reading, figures_of(own)
        heat = (figures.celsius or 0) > HOTTEST_CELSIUS
        is_beyond = (figures.beyond_limits or 0) > 0
        return reading.serial_number, reading.is_up, reading.down_reason, heat, is_beyond, not figures.lifetime_ratio

    return bool(known.rises) or gist(before) != gist(known)


def _pack(known: KnownCableEnd) -> bytes:
    packed = msgspec.msgpack.encode((astuple(known.reading), *astuple(known)[1:]))  # Names would be most of the bytes.
    return bytes(memoryview(packed))  # The copy drops the encoder's spare room.


# These two have the fields of the real types, and are read from arrays.
class _PackedReading(CableReading, array_like=True):
    pass


class _PackedEnd(KnownCableEnd, array_like=True):
    reading: _PackedReading


_decode = msgspec.msgpack.Decoder(_PackedEnd).decode


def _unpack(packed: bytes) -> KnownCableEnd:
    reading, *rest = astuple(_decode(packed))
    return KnownCableEnd(CableReading(**msgspec.structs.asdict(reading)), *rest)
