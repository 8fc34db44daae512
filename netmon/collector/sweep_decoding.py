"""Decodes a large report, which is nearly always part of a sweep, straight into packed ports.

A dict of counters for each port is half the cost. The ports of a sweep nearly always have the same counters, so they
are first decoded as a struct that has exactly the counters of the first one.
"""

from __future__ import annotations

import contextlib
import re
from functools import lru_cache
from typing import Annotated, Any, get_args, get_type_hints

import msgspec
from msgspec.structs import asdict

from netmon.base.errors import InputError
from netmon.collector.bodies import decode
from netmon.model.counters import COUNTERS
from netmon.model.report import Count, Report, SwitchPort
from netmon.state.readings import SweptPorts, pack_sweep

_FIRST_COUNTERS = re.compile(rb'"counters": ?({"[^{}]{1,4000}})')


@lru_cache(maxsize=16)
def _report_with(names: tuple[str, ...]) -> type[Report]:
    """Returns a type that takes only what `Report` takes."""
    counters = msgspec.defstruct("Counts", [(name, Count) for name in names], forbid_unknown_fields=True, gc=False)
    hints = get_type_hints(SwitchPort, include_extras=True)
    seldom = [(name, hints[name], None) for name in ("gauges", "counter_bits")]  # None is cheaper than an empty dict.
    port = msgspec.defstruct("Port", [("counters", counters, {}), *seldom], bases=(SwitchPort,), kw_only=True)
    _, limit = get_args(get_type_hints(Report, include_extras=True)["switch_ports"])
    ports: Any = Annotated[list[port], limit]  # type: ignore[valid-type]
    sweep: Any = msgspec.defstruct("Sweep", [("switch_ports", ports, [])], bases=(Report,), kw_only=True)
    return sweep  # type: ignore[no-any-return]


def _decode(body: bytes) -> Report:
    with contextlib.suppress(InputError):  # If the body is at fault, the usual type says why.
        found = _FIRST_COUNTERS.search(body)
        names = decode(found[1], dict[str, Count]) if found else {}
        if names and names.keys() <= COUNTERS.keys():
            return decode(body, _report_with(tuple(names)))
    return decode(body, Report)


def read_report(body: bytes) -> tuple[Report, list[SweptPorts]]:
    """Returns the switch ports packed. The report keeps only the first one's name, which shows whose it is."""
    report = _decode(body)
    first = [SwitchPort(guid=port.guid, port=port.port) for port in report.switch_ports[:1]]
    fields: dict[str, Any] = asdict(report) | {"switch_ports": first}
    return Report(**fields), pack_sweep(report.switch_ports)
