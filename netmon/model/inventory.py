"""What an audit knows of a fabric's devices and ports, apart from the cabling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from netmon.model.report import HostPort


class Device(NamedTuple):
    name: str
    board_id: str  # This is the PSID, which says what firmware fits.
    firmware: str
    is_switch: bool = False
    node: str | None = None

    @classmethod
    def of_adapter(cls, node: str, port: HostPort) -> Device | None:
        """Returns None where the firmware is unknown, and for a virtual function, which only repeats its card's."""
        if port.board_id and port.firmware and not port.virtual:
            return cls(f"{node}/{port.device}", port.board_id, port.firmware, node=node)
        return None


class Totals(NamedTuple):
    """What one port has counted since its counters were last cleared, by the counters' names in sysfs."""

    counts: Mapping[str, int]
    rising: frozenset[str] = frozenset()  # These counters rose while the source was being made.
