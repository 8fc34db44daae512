"""Makes the ioctls behind `ethtool -i` and `ethtool -S`, as linux/ethtool.h defines them.

They need no root. Unlike sysfs, they always answer for this process's network namespace.
"""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from array import array
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_SIOCGIFFLAGS, _SIOCGIFHWADDR, _SIOCETHTOOL = 0x8913, 0x8927, 0x8946
_GDRVINFO, _GSTRINGS, _GSTATS = 0x03, 0x1B, 0x1D
_SS_STATS = 1
_ARPHRD_ETHER = 1
_IFF_RUNNING = 0x40
_IFREQ_BYTES, _DRVINFO_BYTES, _NAME_BYTES = 40, 196, 32
# The buffer needs spare room: the kernel writes as many statistics as the driver has at that moment, and new queues add
# thousands.
_SPARE_STATISTICS = 16384


class Driver(NamedTuple):
    name: str
    bus: str
    statistics: int


def is_ethernet(interface: str) -> bool:
    (family,) = struct.unpack_from("H", _ioctl(_SIOCGIFHWADDR, interface, 0), 16)
    return bool(family == _ARPHRD_ETHER)


def is_running(interface: str) -> bool:
    (flags,) = struct.unpack_from("H", _ioctl(_SIOCGIFFLAGS, interface, 0), 16)
    return bool(flags & _IFF_RUNNING)


def driver(interface: str) -> Driver:
    reply = _ethtool(interface, struct.pack("I", _GDRVINFO), _DRVINFO_BYTES)
    name, bus, statistics = struct.unpack_from("4x32s64x32s48xI", reply)
    return Driver(_string(name), _string(bus), statistics)


def statistic_names(interface: str, count: int) -> list[str]:
    size = 12 + _NAME_BYTES * (count + _SPARE_STATISTICS)
    reply = _ethtool(interface, struct.pack("II", _GSTRINGS, _SS_STATS), size)
    (count,) = struct.unpack_from("I", reply, 8)
    return [_string(name) for (name,) in struct.iter_unpack("32s", reply[12 : 12 + count * _NAME_BYTES])]


def statistics(interface: str, count: int, indexes: Iterable[int]) -> list[int] | None:
    """Returns the statistics at `indexes`, or None if the driver no longer has `count`, so that they have moved."""
    reply = _ethtool(interface, struct.pack("I", _GSTATS), 8 + 8 * (count + _SPARE_STATISTICS))
    if struct.unpack_from("I", reply, 4) != (count,):
        return None
    return [struct.unpack_from("Q", reply, 8 + 8 * index)[0] for index in indexes]


def _ethtool(interface: str, head: bytes, size: int) -> memoryview:
    buffer = array("B", [0]) * size
    view = memoryview(buffer)
    view[: len(head)] = head
    _ioctl(_SIOCETHTOOL, interface, buffer.buffer_info()[0])
    return view


def _ioctl(request: int, interface: str, address: int) -> bytes:
    ifreq = struct.pack("16sP", os.fsencode(interface), address).ljust(_IFREQ_BYTES, b"\0")
    return fcntl.ioctl(_descriptor(), request, ifreq)


@cache
def _descriptor() -> int:
    """Any socket will do. One is kept, because opening and closing it costs several times as much as an ioctl."""
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM).detach()


def _string(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
