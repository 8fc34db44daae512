"""Decodes a large report, which is nearly always part of a sweep, into packed ports.

It is first tried as a narrower type, which is much cheaper to build: every port that has counters has the same ones,
as a struct instead of a dict, and its states are well-known words. Whatever does not fit is decoded the usual way.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec.json import Decoder
from msgspec.structs import asdict

from netmon.collector.bodies import decode
from netmon.model.counters import COUNTERS
from netmon.model.links import LANE_GBPS, PORT_STATES
from netmon.model.report import MAX_REPORT_SWITCH_PORTS, Count, Report, SwitchPort
from netmon.state.readings import SweptPorts, pack_sweep

_FIRST_COUNTERS = re.compile(rb'"counters": ?\{([^}]{1,8192})')
_WORDS = {
    "state": tuple(PORT_STATES.values()),
    "phys_state": ("LinkUp", "Polling", "Disabled", "Sleep"),
    "speed": tuple(LANE_GBPS),
}


@lru_cache(maxsize=32)
def _decoder_for(names: tuple[str, ...]) -> Decoder[Report]:
    """Returns a decoder that takes only what `Report` takes, and only ports with exactly these counters or none."""
    counters = msgspec.defstruct("Counts", [(name, Count) for name in names], forbid_unknown_fields=True, gc=False)
    hints = get_type_hints(SwitchPort, include_extras=True)
    fields: list[Any] = [("counters", counters, {})]
    fields += [(name, Literal[words] | None, None) for name, words in _WORDS.items()]
    fields += [(name, hints[name], None) for name in ("gauges", "counter_bits")]  # None is cheaper than an empty dict.
    port: Any = msgspec.defstruct("Port", fields, bases=(SwitchPort,), kw_only=True)
    ports: Any = Annotated[list[port], msgspec.Meta(max_length=MAX_REPORT_SWITCH_PORTS)]
    return Decoder(msgspec.defstruct("Sweep", [("switch_ports", ports, [])], bases=(Report,), kw_only=True))


def _decode(body: bytes) -> Report:
    found = _FIRST_COUNTERS.search(body)  # This is only a guess, which the decoder checks.
    words = found[1].decode("latin-1").split('"') if found else []
    try:
        return _decoder_for(tuple(filter(COUNTERS.__contains__, dict.fromkeys(words)))).decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return decode(body, Report)


def read_report(body: bytes) -> tuple[Report, list[SweptPorts]]:
    """Returns the switch ports packed. The report keeps only the name of the first, which shows whose it is."""
    report = _decode(body)
    first = [SwitchPort(guid=port.guid, port=port.port) for port in report.switch_ports[:1]]
    fields: dict[str, Any] = asdict(report) | {"switch_ports": first}
    return Report(**fields), pack_sweep(report.switch_ports)
