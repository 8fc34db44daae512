"""Sends management datagrams (MADs) through libibmad. Only its two Get calls are bound, so no device can be changed."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int, c_uint, c_uint8, c_uint16, c_uint32, c_void_p
from pathlib import Path
from typing import NamedTuple, Protocol

from netmon.base.errors import NetmonError
from netmon.formats.port_counters import NARROW_TRAFFIC_BITS, XMIT_WAIT_SUPPORTED, wide_error_bits
from netmon.model.counters import WAIT_32, WAIT_64

LIBRARY = "libibmad.so.5"
UMAD_DIRECTORY = Path("/dev/infiniband")
MAX_HOPS = 63
_SUBNET_CLASSES, _PERFORMANCE_CLASS = (0x01, 0x81), 0x04
_CLASS_PORT_INFO, _PORT_COUNTERS, _PORT_COUNTERS_EXTENDED = 0x01, 0x12, 0x1D
_ATTEMPTS = 2
_BURST_SECONDS = 0.01  # sleeping after each query would overshoot by more than a query takes


class _Layout:
    """Reads named big-endian fields, each given as its byte offset and its `struct` code, in ascending order."""

    def __init__(self, fields: Mapping[str, tuple[int, str]]) -> None:
        codes = ">"
        for offset, code in fields.values():
            codes += f"{offset - struct.calcsize(codes)}x{code}"
        self._names, self._struct = tuple(fields), struct.Struct(codes)

    def read(self, data: bytes) -> dict[str, int]:
        return dict(zip(self._names, self._struct.unpack_from(data), strict=True))


# These are the attributes PortCounters and PortCountersExtended, as the InfiniBand specification lays them out.
_BASIC_ERRORS = _Layout(
    {
        "symbol_error": (4, "H"),
        "link_error_recovery": (6, "B"),
        "link_downed": (7, "B"),
        "port_rcv_errors": (8, "H"),
        "port_rcv_remote_physical_errors": (10, "H"),
        "port_rcv_switch_relay_errors": (12, "H"),
        "port_xmit_discards": (14, "H"),
        "port_xmit_constraint_errors": (16, "B"),
        "port_rcv_constraint_errors": (17, "B"),
        "integrity_and_overrun": (19, "B"),  # two counters of four bits each
        "VL15_dropped": (22, "H"),
        WAIT_32: (40, "I"),
    }
)
_BASIC_TRAFFIC = _Layout(
    {
        "port_xmit_data": (24, "I"),
        "port_rcv_data": (28, "I"),
        "port_xmit_packets": (32, "I"),
        "port_rcv_packets": (36, "I"),
    }
)
_EXTENDED_TRAFFIC = _Layout(
    {
        "port_xmit_data": (8, "Q"),
        "port_rcv_data": (16, "Q"),
        "port_xmit_packets": (24, "Q"),
        "port_rcv_packets": (32, "Q"),
    }
)
_EXTENDED_ERRORS = _Layout(
    {
        "symbol_error": (72, "Q"),
        "link_error_recovery": (80, "Q"),
        "link_downed": (88, "Q"),
        "port_rcv_errors": (96, "Q"),
        "port_rcv_remote_physical_errors": (104, "Q"),
        "port_rcv_switch_relay_errors": (112, "Q"),
        "port_xmit_discards": (120, "Q"),
        "port_xmit_constraint_errors": (128, "Q"),
        "port_rcv_constraint_errors": (136, "Q"),
        "local_link_integrity_errors": (144, "Q"),
        "excessive_buffer_overrun_errors": (152, "Q"),
        "VL15_dropped": (160, "Q"),
        WAIT_64: (168, "Q"),
    }
)
_ZEROS = bytes(256)


class MadError(NetmonError):
    """This host cannot send management datagrams."""


class Queries(Protocol):
    """Sends queries to the fabric. Each method returns the reply's data, or None if there was no reply."""

    def subnet_get(self, route: bytes, attribute: int, modifier: int = 0) -> bytes | None: ...

    def performance_get(self, lid: int, port: int, attribute: int) -> bytes | None: ...


class _Address(ctypes.Structure):
    """libibmad's ib_portid_t."""

    _fields_ = (
        ("lid", c_int),
        ("hop_count", c_int),
        ("hops", c_uint8 * 64),
        ("route_source_lid", c_uint16),
        ("route_destination_lid", c_uint16),
        ("has_grh", c_int),
        ("gid", c_uint8 * 16),
        ("qp", c_uint32),
        ("qkey", c_uint32),
        ("service_level", c_uint8),
        ("pkey_index", c_uint),
    )


class MadPort:
    """A local port that sends one query at a time. It is not thread-safe."""

    def __init__(
        self,
        device: str | None,
        port: int | None,
        *,
        timeout_seconds: float,
        queries_per_second: float = 0,
        subnet_queries: bool = True,
    ) -> None:
        self._library = _load()
        classes: Sequence[int] = (*_SUBNET_CLASSES, _PERFORMANCE_CLASS) if subnet_queries else (_PERFORMANCE_CLASS,)
        name = os.fsencode(device) if device else None
        self._port = self._library.mad_rpc_open_port(name, port or 0, (c_int * len(classes))(*classes), len(classes))
        if not self._port:
            raise MadError(os.strerror(ctypes.get_errno()))
        self._library.mad_rpc_set_retries(self._port, _ATTEMPTS)
        self._timeout_ms = max(round(timeout_seconds * 1000), 1)
        self._gap_seconds = 1 / queries_per_second if queries_per_second else 0.0
        self._next_at = 0.0
        self._buffer = ctypes.create_string_buffer(1024)
        self._bytes = memoryview(self._buffer).cast("B")
        self._route, self._route_address = b"", _Address()
        self.queries = 0

    def close(self) -> None:
        if self._port:
            self._library.mad_rpc_close_port(self._port)
            self._port = None

    def subnet_get(self, route: bytes, attribute: int, modifier: int = 0) -> bytes | None:
        """Sends a subnet management query by directed route, which works without a subnet manager.

        `route` lists the egress port of each node on the way.
        """
        if route != self._route:
            self._route, self._route_address = route, _Address(hop_count=len(route), hops=(0, *route))
        self._begin()
        address = ctypes.addressof(self._route_address)
        answered = self._library.smp_query_via(self._buffer, address, attribute, modifier, self._timeout_ms, self._port)
        return self._bytes[:64].tobytes() if answered else None

    def performance_get(self, lid: int, port: int, attribute: int) -> bytes | None:
        self._begin()
        target = _Address(lid)  # a new one each time, since a redirection overwrites it
        address = ctypes.addressof(target)
        answered = self._library.pma_query_via(self._buffer, address, port, self._timeout_ms, attribute, self._port)
        return self._bytes[:192].tobytes() if answered else None

    def _begin(self) -> None:
        if not self._port:
            raise MadError("the port is closed")
        self._bytes[:256] = _ZEROS  # the buffer is the query's payload too
        self.queries += 1
        if self._gap_seconds:
            now = time.monotonic()
            self._next_at = max(self._next_at, now) + self._gap_seconds
            if self._next_at - now > _BURST_SECONDS:
                time.sleep(self._next_at - now - self._gap_seconds)


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY, use_errno=True)
    except OSError:
        raise MadError(f"{LIBRARY} is not installed (the package is libibmad5, or infiniband-diags)") from None
    for name, result, arguments in (
        ("mad_rpc_open_port", c_void_p, (c_char_p, c_int, c_void_p, c_int)),
        ("mad_rpc_close_port", None, (c_void_p,)),
        ("mad_rpc_set_retries", None, (c_void_p, c_int)),
        ("smp_query_via", c_void_p, (c_void_p, c_void_p, c_uint, c_uint, c_uint, c_void_p)),
        ("pma_query_via", c_void_p, (c_void_p, c_void_p, c_int, c_uint, c_uint, c_void_p)),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class Abilities(NamedTuple):
    """The counters that a device's performance management agent supports."""

    wide_traffic: bool
    wait: bool
    wide_errors_and_wait: bool


def read_abilities(mad: Queries, lid: int, port: int) -> Abilities | None:
    data = mad.performance_get(lid, port, _CLASS_PORT_INFO)
    if data is None:
        return None
    mask, mask_2 = struct.unpack_from(">2xHI", data)
    wide = bool(mask & (1 << 9 | 1 << 10))
    return Abilities(wide, bool(mask & XMIT_WAIT_SUPPORTED), wide and bool(mask_2 >> 5 & 2))


def read_counters(
    mad: Queries, lid: int, port: int, abilities: Abilities
) -> tuple[dict[str, int], dict[str, int]] | None:
    """Returns the counters by their sysfs names, and the widths that differ from those in the counter table."""
    counters: dict[str, int] = {}
    if abilities.wide_traffic:
        data = mad.performance_get(lid, port, _PORT_COUNTERS_EXTENDED)
        if data is None:
            return None
        counters.update(_EXTENDED_TRAFFIC.read(data))
        if abilities.wide_errors_and_wait:
            counters.update(_EXTENDED_ERRORS.read(data))
            return counters, wide_error_bits(counters)
    data = mad.performance_get(lid, port, _PORT_COUNTERS)
    if data is None:
        return None
    counters.update(_BASIC_ERRORS.read(data))
    both = counters.pop("integrity_and_overrun")
    counters["local_link_integrity_errors"], counters["excessive_buffer_overrun_errors"] = divmod(both, 16)
    if not abilities.wait:
        del counters[WAIT_32]
    if abilities.wide_traffic:
        return counters, {}
    counters.update(_BASIC_TRAFFIC.read(data))
    return counters, NARROW_TRAFFIC_BITS
