"""Holds the state that the log formats share: the run that is being read, and the runs before it."""

from __future__ import annotations

import statistics
from collections.abc import Callable

import msgspec

from netmon.model.logs import Section

NUMBER = r"\d{1,20}(?:\.\d{1,20})?(?:[eE][-+]?\d\d?)?"
COUNT = r"[1-9]\d{0,8}"
MAX_SECTIONS = 5000
_MAX_VALUES = 4096
_GROWN_RATIO = 1.3


class Sample:
    """Keeps a bounded, evenly spaced sample of a series of any length."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self._seen, self._stride = 0, 1

    def add(self, value: float) -> None:
        if self._seen % self._stride == 0:
            self.values.append(value)
            if len(self.values) > _MAX_VALUES:
                self.values, self._stride = self.values[::2], self._stride * 2
        self._seen += 1

    def growth_ratios(self) -> tuple[float, float] | None:
        """Returns the early and the late values over the median, if the late ones are clearly and lastingly higher."""
        values, count = self.values, max(len(self.values) // 5, 1)
        if len(values) < 3:
            return None
        early, late = statistics.median_high(values[:count]), statistics.median_low(values[-count:])
        middle = statistics.median(values)
        # One long step at the end may be a checkpoint, and one short step at the start is no baseline.
        lasting = values[-2] >= 1.15 * early and values[1] <= late / 1.15
        # Steps of uneven length overlap in range, however the first and the last happen to fall.
        third = max(len(values) // 3, 1)
        lasting &= sorted(values[-third:])[third // 4] > sorted(values[:third])[-1 - third // 4]
        return (early / middle, late / middle) if lasting and late >= _GROWN_RATIO * early else None

    def median(self) -> float | None:
        return statistics.median(self.values) if self.values else None


class Sections:
    def __init__(self) -> None:
        self.current = Section()
        self.measured = False  # the current section has figures, though a reader may still be holding them
        self.closers: list[Callable[[], None]] = []  # each hands its figures to the current section
        self._done: dict[bytes, Section] = {}
        self._dropped = 0

    def begin_run(self) -> None:
        """Starts a new section if the current one has figures. A heading applies to every run below it."""
        if self.measured:
            self.split(Section(heading_nodes=self.current.heading_nodes))

    def split(self, following: Section) -> None:
        for close in self.closers:
            close()
        key = msgspec.json.encode(self.current)
        if len(self._done) >= MAX_SECTIONS and key not in self._done:
            self._dropped += 1
        elif self.current != Section():
            self._done[key] = self.current
        self.current, self.measured = following, False

    def finish(self) -> list[Section]:
        self.split(Section())
        sections = list(self._done.values())
        if self._dropped:
            sections[-1].notes.append(f"only the first {MAX_SECTIONS} runs were read; {self._dropped} were left out")
        return sections
