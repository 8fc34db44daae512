"""Converts between a switch chip's port numbers and the labels on the switch's front, by the switch's model.

Labels are in ibdiagnet's form. Port 18 of a QM9700 is `1/9/2`: chip 1, cage 9, the cage's second port.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import product
from typing import Protocol

_QUANTUM, _QUANTUM_2, _QUANTUM_3 = 0xD2F0, 0xD2F2, 0xD2F4
# A managed switch names its model: MF0;leaf1:MQM9700/U1.
_MODELS = {"QM87": _QUANTUM, "QM97": _QUANTUM_2, "Q34": _QUANTUM_3}
_MODEL = re.compile(rf":M?({'|'.join(_MODELS)})\d\d")
# A director's chips sit on boards (MF0;core1:MCS8500/L01/U1), and their ports are in no known order.
_DIRECTOR = re.compile(r"/[LS]\d+/U\d+")
_LABEL = re.compile(r"(?:port|ib|p)? ?(\d{1,3}(?:/\d{1,2}){0,3})|sw(\d{1,3})p(\d)")


class SwitchModel(Protocol):
    description: str
    device_id: int | None
    port_count: int | None


def _all(form: str, *counts: int) -> tuple[str, ...]:
    return tuple(form.format(*parts) for parts in product(*(range(1, count + 1) for count in counts)))


# These are each chip's labels in the order of its ports. A switch that is ready for split cables has twice as many.
_LAYOUTS = {
    _QUANTUM: (_all("{}", 40), _all("{}/{}", 40, 2)),
    _QUANTUM_2: (_all("1/{}/{}", 32, 2), _all("1/{}/{}/{}", 32, 2, 2)),
    _QUANTUM_3: (_all("sw{}p{}", 72, 2),),
}
_MOST_INNER_PORTS = 4  # A chip also counts its ports to SHARP and to management, which have no cage.


@lru_cache(maxsize=1 << 14)
def _labels(description: str, device_id: int | None, port_count: int | None) -> tuple[str, ...]:
    """Returns nothing unless the number of ports is known, since only that tells a split switch from a plain one."""
    if port_count is None or _DIRECTOR.search(description):
        return ()
    model = _MODEL.search(description)
    layouts = _LAYOUTS.get(device_id or (_MODELS[model[1]] if model else 0), ())
    return next((labels for labels in layouts if 0 <= port_count - len(labels) <= _MOST_INNER_PORTS), ())


def front_label(switch: SwitchModel, port: int) -> str | None:
    """Returns a port's label, or None if the model is unknown or the port is inside the switch."""
    labels = _labels(switch.description, switch.device_id, switch.port_count)
    return labels[port - 1] if 1 <= port <= len(labels) else None


def chip_port(switch: SwitchModel, label: str) -> int | None:
    """Returns the number of the port with this label, or None if the switch is not known to have it.

    It takes `1/9/2`, `9/2`, `IB1/9/2`, `Port 9/2` and `sw9p2`. A lone number is a cage where a cage holds one
    port, as on a QM8700. On other switches it can only be the chip's own number.
    """
    found = _LABEL.fullmatch(label.strip().lower())
    if not found:
        return None
    parts = _numbers(found[1] or f"{found[2]}/{found[3]}")
    labels = _labels(switch.description, switch.device_id, switch.port_count)
    ports = _ports_by_parts(labels)
    readings = [parts, (1, *parts), parts[1:] if parts[0] == 1 else ()]  # The chip's 1 is optional.
    if labels in (_LAYOUTS[_QUANTUM][1], _LAYOUTS[_QUANTUM_2][1]):
        # A port that is not split has the number of its first half. In 1/5/2, the 1 is the chip if it can be.
        readings = [parts, (*parts, 1), (1, *parts), (1, *parts, 1), readings[2]]
    if len(parts) == 1 and labels != _LAYOUTS[_QUANTUM][1]:
        return parts[0] if 1 <= parts[0] <= (switch.port_count or 255) else None
    return next((ports[reading] for reading in readings if reading in ports), None)


def _numbers(label: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", label)))


@lru_cache
def _ports_by_parts(labels: tuple[str, ...]) -> dict[tuple[int, ...], int]:
    return {_numbers(label): port for port, label in enumerate(labels, 1)}
