"""Parses the reply of NetBox's /api/dcim/cables/. Its CSV exports are tables like any other."""

from __future__ import annotations

import re

import msgspec
from msgspec import Struct

from netmon.base.errors import InputError
from netmon.topology.plan import PlannedCable, PlannedEnd

MARK = re.compile(r'"[ab]_terminations"\s*:')


class _Device(Struct):
    name: str | None = None


class _Interface(Struct):
    name: str = ""
    device: _Device | None = None


class _Termination(Struct):
    object_type: str = "dcim.interface"
    object: _Interface | None = None


class _Cable(Struct):
    id: int | None = None
    a_terminations: list[_Termination] = []
    b_terminations: list[_Termination] = []


class _Page(Struct):
    results: list[_Cable]
    count: int = 0


def parse_netbox(text: str) -> list[PlannedCable]:
    try:
        reply: _Page | list[_Cable] = msgspec.json.decode(text, type=_Page | list[_Cable])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not NetBox's list of cables: {error}") from None
    if isinstance(reply, _Page) and reply.count > len(reply.results):
        raise InputError(f"this is one page, with {len(reply.results)} of {reply.count} cables; join all into one list")
    cables = []
    for cable in reply.results if isinstance(reply, _Page) else reply:
        fewer, more = sorted((_ends(cable.a_terminations), _ends(cable.b_terminations)), key=len)
        if fewer and len(fewer) != len(more):  # NetBox does not say which leg of a split cable goes where.
            fewer = [PlannedEnd(fewer[0].device, "")] * len(more)
        cables += [
            PlannedCable(a, b, f"cable {cable.id}" if cable.id else "") for a, b in zip(fewer, more, strict=False)
        ]
    return cables


def _ends(terminations: list[_Termination]) -> list[PlannedEnd]:
    """Leaves out power, consoles and patch panels."""
    ports = (own.object for own in terminations if own.object and own.object_type == "dcim.interface")
    return [
        PlannedEnd(port.device.name.strip(), port.name.strip()) for port in ports if port.device and port.device.name
    ]
