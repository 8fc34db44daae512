"""Finds the interface and address that a probe's sockets use."""

from __future__ import annotations

import socket
from pathlib import Path

import psutil

from netmon.base.errors import ProbeError


def address_of(interface: str) -> str:
    known = psutil.net_if_addrs()
    if interface not in known:
        raise ProbeError(f"there is no interface {interface}; this node has {', '.join(sorted(known))}")
    for family in (socket.AF_INET, socket.AF_INET6):
        for entry in known[interface]:
            if entry.family == family and "%" not in entry.address:  # Other nodes cannot use a link-local address.
                return entry.address
    raise ProbeError(f"the probe interface {interface} has no IP address")


def address_towards(host: str) -> str:
    """Returns this node's address on the route to `host`. Connecting a UDP socket finds it without sending anything."""
    try:
        found = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)
        family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, kind) as route:
            route.connect(target)
            return str(route.getsockname()[0])
    except OSError as error:
        raise ProbeError(f"no route to {host}: {error.strerror}") from None


def interface_with(address: str) -> str | None:
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name.partition(":")[0]  # A name such as eth0:1 is an address label.
    return None


def listen(address: str, port: int = 0) -> socket.socket:
    try:
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        raise ProbeError(f"cannot listen on {address}:{port} for the other ranks: {error.strerror}") from None


def default_address() -> str | None:
    """Returns the address of the interface that has the default route."""
    for line in Path("/proc/net/route").read_text().splitlines()[1:]:
        interface, destination, *_ = line.split()
        if destination == "00000000":
            return address_of(interface)
    return None
