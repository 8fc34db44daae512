"""Decodes a large report, which is nearly always part of a sweep, straight into packed ports.

Each port is packed before the next is decoded, so that the objects stay in the processor's cache. Its counters are
first tried as a struct with the same counters as the port before it, which is much cheaper than a dict.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec.json import Decoder
from msgspec.structs import asdict

from netmon.base.errors import InputError
from netmon.collector.bodies import decode
from netmon.model.counters import COUNTERS
from netmon.model.report import MAX_REPORT_SWITCH_PORTS, Count, Report, SwitchPort
from netmon.state.readings import SweptPorts, pack_sweep

_MAX_MISSES = 8  # A miss is dear, so a report whose ports differ more often than this goes on with dicts.
_PLAIN = Decoder(SwitchPort)


class _Outline(Report, kw_only=True):
    switch_ports: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=MAX_REPORT_SWITCH_PORTS)] = []  # type: ignore[assignment]


@lru_cache(maxsize=32)
def _decoder_for(names: tuple[str, ...]) -> Decoder[Any]:
    """Returns a decoder that takes only what `SwitchPort` takes, and only with exactly these counters or none."""
    counters = msgspec.defstruct("Counts", [(name, Count) for name in names], forbid_unknown_fields=True, gc=False)
    hints = get_type_hints(SwitchPort, include_extras=True)
    seldom = [(name, hints[name], None) for name in ("gauges", "counter_bits")]  # None is cheaper than an empty dict.
    return Decoder(msgspec.defstruct("Port", [("counters", counters, {}), *seldom], bases=(SwitchPort,), kw_only=True))


def _ports(texts: Iterable[msgspec.Raw]) -> Iterator[SwitchPort]:
    read, misses = _decoder_for(()).decode, 0
    for text in texts:
        try:
            port = read(text)
        except msgspec.ValidationError:
            port, misses = _PLAIN.decode(text), misses + 1
            is_worth_it = misses <= _MAX_MISSES and port.counters.keys() <= COUNTERS.keys()
            read = (_decoder_for(tuple(port.counters)) if is_worth_it else _PLAIN).decode
        yield port


def read_report(body: bytes) -> tuple[Report, list[SweptPorts]]:
    """Returns the switch ports packed. The report keeps only the first, which shows whose it is."""
    try:
        outline = msgspec.json.decode(body, type=_Outline)
        texts: Any = outline.switch_ports
        fields: dict[str, Any] = asdict(outline) | {"switch_ports": list(map(_PLAIN.decode, texts[:1]))}
        return Report(**fields), pack_sweep(_ports(texts))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError):
        decode(body, Report)  # This names the place of the fault in the whole report.
        raise
