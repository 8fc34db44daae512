"""Tells the wait of a host port from that of its virtual functions."""

from __future__ import annotations

from netmon.rules.congestion.parameters import BRIEF_WAIT_RATIO, SILENT_RATIO, WRAPPING_RATIO
from netmon.state.ports import PortState
from netmon.state.window import Load, Slot


def waits_for_others(slot: Slot) -> bool:
    """True if a host port sent next to nothing and waited only briefly, so that the wait was not its own.

    With SR-IOV, an adapter counts bytes for each function and waiting for the whole port.
    """
    is_silent = slot.sending_seconds < SILENT_RATIO * slot.measured_seconds
    return is_silent and 0 < slot.waiting_seconds < BRIEF_WAIT_RATIO * slot.measured_seconds


def own_slots(port: PortState, load: Load) -> list[Slot]:
    """Returns a host port's window without the wait of its virtual functions."""
    if load.wrapping_ratio >= WRAPPING_RATIO:  # Its wait only seems brief.
        return port.slots
    return [slot._replace(waiting_seconds=0.0) if waits_for_others(slot) else slot for slot in port.slots]
