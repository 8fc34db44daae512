"""Reads the NVLinks of one GPU. Each GPU generation supports different calls, so they are tried in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pynvml

from netmon.model.report import NvLinks

PerLink = list[int | None]

# The field ids come from nvml.h. They are given as numbers because older versions of pynvml lack the newer names.
_LINK_COUNT, _STATE = 91, 165
_DATA_FIELDS = ((138, 139, 1024), (202, 204, 1))  # the fields for sent and received, and the bytes per count
# Field 209 is left out, because it counts packets that an earlier hop marked as bad.
_NVLINK5_ERRORS = {
    "receive": (206, 207, 208, 210),
    "integrity": (211,),
    "discard": (212,),
    "recovery": (213,),
    "recovery_failed": (214,),
    "symbol": (221,),
}
# These are values of nvmlNvLinkErrorCounter_t. The older per-link fields are not used: on Hopper they give a false 0.
_ERROR_COUNTERS = {"replay": (0,), "recovery": (1,), "crc": (2, 3), "ecc": (4,)}
_ERROR_FIELDS = {"replay": (161,), "recovery": (162,), "crc": (163,)}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
_MAX_LINKS = 36

# A driver returns InvalidArgument for a field that is newer than the driver, and for a link that the GPU lacks.
UNSUPPORTED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)


class LinkReader:
    """Takes one reading of a GPU's links. `failures` collects the error codes other than "not supported"."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.failures: set[int] = set()

    def link_count(self) -> int:
        """Returns the number of links that the GPU has, whether they are up or not."""
        (count,) = self._field(_LINK_COUNT, 1)
        if count is not None:
            return min(count, _MAX_LINKS)
        states = self._each_link(pynvml.nvmlDeviceGetNvLinkState, _MAX_LINKS)
        return max((link + 1 for link, state in enumerate(states) if state is not None), default=0)

    def read(self, count: int, with_errors: bool) -> NvLinks:
        # Prefer the field, because only it distinguishes a sleeping link from one that is down.
        states = self._field(_STATE, count)
        links = NvLinks(states=states if _any(states) else self._each_link(pynvml.nvmlDeviceGetNvLinkState, count))
        for sent, received, unit_bytes in _DATA_FIELDS:
            failures = len(self.failures)
            if _any(tx := self._field(sent, count)):
                links.tx_bytes = _times(tx, unit_bytes)
                links.rx_bytes = _times(self._field(received, count), unit_bytes)
            # Do not fall back after a failure, because the next pair of fields counts from a different start.
            if links.tx_bytes or len(self.failures) > failures:
                break
        if with_errors:
            links.errors = self._errors(count)
        return links

    def _errors(self, count: int) -> dict[str, PerLink]:
        def field(which: int) -> PerLink:
            return self._field(which, count)

        def counter(which: int) -> PerLink:
            return self._each_link(pynvml.nvmlDeviceGetNvLinkErrorCounter, count, which)

        before, self.failures = self.failures, set()
        errors = _sums(_NVLINK5_ERRORS, field) or _sums(_ERROR_COUNTERS, counter) or _sums(_ERROR_FIELDS, field)
        # After a failure no errors are reported. A sum with a part missing would fall, and its recovery would look like
        # new errors.
        errors = {} if self.failures - {pynvml.NVML_ERROR_NO_PERMISSION} else errors
        self.failures |= before
        return errors

    def _field(self, field: int, count: int) -> PerLink:
        try:
            answers = pynvml.nvmlDeviceGetFieldValues(self._handle, [(field, link) for link in range(count)])
        except pynvml.NVMLError as error:
            self._note(error.value)
            return [None] * count
        return [self._value(answer) for answer in answers]

    def _value(self, answer: Any) -> int | None:
        if answer.nvmlReturn != pynvml.NVML_SUCCESS:
            self._note(answer.nvmlReturn)
            return None
        if answer.valueType >= len(_VALUE_MEMBERS):
            return None
        value = getattr(answer.value, _VALUE_MEMBERS[answer.valueType], -1)
        return int(value) if 0 <= value < (1 << 64) - 1 else None  # all-ones is NVML's "not available"

    def _each_link(self, call: Callable[..., int], count: int, *arguments: int) -> PerLink:
        values: PerLink = [None] * count
        for link in range(count):
            try:
                values[link] = call(self._handle, link, *arguments)
            except pynvml.NVMLError as error:
                self._note(error.value)
        return values

    def _note(self, code: int) -> None:
        if code == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise pynvml.NVMLError(code)
        if code not in UNSUPPORTED:
            self.failures.add(code)


def _sums(parts: Mapping[str, Sequence[int]], read: Callable[[int], PerLink]) -> dict[str, PerLink]:
    sums: dict[str, PerLink] = {
        name: [sum(filter(None, link)) if _any(link) else None for link in zip(*map(read, ids), strict=True)]
        for name, ids in parts.items()
    }
    return {name: values for name, values in sums.items() if _any(values)}


def _any(values: Iterable[int | None]) -> bool:
    return any(value is not None for value in values)


def _times(values: PerLink, factor: int) -> PerLink:
    return [None if value is None else value * factor % (1 << 64) for value in values]
