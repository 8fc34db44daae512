"""What the readings that reached the collector show of a happening: when it is due, and what its times may be.

Every exemption for what cannot be known is here. A reading that was lost, or whose counter was stuck or had just been
cleared, does not show the happening, and so moves its limits by that one reading.
"""

from __future__ import annotations

import math
from bisect import bisect
from itertools import accumulate, pairwise
from typing import NamedTuple

from netmon.sim.fabric import switch_guid
from tests.days.hardware import pci_address
from tests.days.play import Log, Reading
from tests.days.script import NEVER, SWEEPER, Happening, Script

CONGESTION = ("slow_receiver", "incast")
# Each of these is due once its counter has risen by this much, in readings that are this many seconds apart.
COUNTED = {
    "errors": ("symbol_error", 10, 1),
    "errors_that_stick": ("symbol_error", 100, 0),
    "slow_errors": ("symbol_error", 4, 50),  # Errors that are read within one minute may be a burst.
    "discards": ("port_xmit_discards", 100, 15),
    "flapping": ("link_downed", 3, 0),
    "single_bounce": ("link_downed", 1, 0),
}
_LOAD_WINDOW_SECONDS = 45
_STARTING_UPTIME_SECONDS, _STARTING_REPORTS_SECONDS = 180, 120


class Evidence(NamedTuple):
    shown_at: float  # The first reading that shows it arrives then.
    due_at: float  # It is NEVER if too few readings showed it.
    since: tuple[float, float]  # These are the earliest and the latest that are right.
    until: tuple[float, float]


def started_at(script: Script, node: int) -> float:
    """Returns when a node that reboots has finished starting, as its next reading shows."""
    start = next(start for start in script.agent_starts if start.node == node)
    pace_seconds = script.agent_seconds
    ends = start.booted_at + _STARTING_UPTIME_SECONDS, start.time + pace_seconds + _STARTING_REPORTS_SECONDS
    return max(ends) + pace_seconds


def is_rebooting(script: Script, node: int | None, start: float, end: float) -> bool:
    """True if this time touches a node's reboot, in which its links may be down or count errors unblamed."""
    reboots = (h for h in script.happenings if h.kind == "reboot" and h.nodes == (node,))
    return any(reboot.start <= end and start <= started_at(script, node) for reboot in reboots)


def _witnesses(script: Script, happening: Happening) -> list[int]:
    sweeper = [SWEEPER] if script.sweep_seconds else []
    if happening.switch is not None or happening.kind in CONGESTION:
        return [*happening.nodes, *sweeper]
    is_counted_by_switch = happening.kind in COUNTED and "link_downed" not in COUNTED[happening.kind]
    if not happening.nodes or (is_counted_by_switch and happening.links[0] % 2):
        return sweeper
    return list(happening.nodes)


def _count(script: Script, reading: Reading, link: int, counter: str) -> int | None:
    fabric = script.fabric
    for report in reading.reports:
        for port in report.ports:
            if port.pci_address == pci_address(link // 2):
                return port.counters[counter]
        for port in report.switch_ports:
            if port.port == fabric.port[link] and int(port.guid, 16) == switch_guid(int(fabric.tail[link])):
                return port.counters.get(counter)
    return None


def _rises(script: Script, happening: Happening, readings: list[Reading]) -> dict[float, int]:
    counts = [(r.time, _count(script, r, happening.links[0], COUNTED[happening.kind][0])) for r in readings]
    return {
        time: count - earlier
        for (earlier_time, earlier), (time, count) in pairwise(entry for entry in counts if entry[1] is not None)
        if count > earlier and happening.start < time and earlier_time < happening.end
    }


def _seen_by(script: Script, log: Log, happening: Happening, sender: int) -> Evidence:
    node = sender if sender != SWEEPER else happening.nodes[0] if len(happening.nodes) == 1 else None
    everything = log.readings[sender]
    readings = [reading for reading in everything if not is_rebooting(script, node, reading.time, reading.time)]
    if happening.kind in COUNTED:
        _, least, seconds = COUNTED[happening.kind]
        rises = _rises(script, happening, everything)
        clear = {b.time for a, b in pairwise(everything) if not is_rebooting(script, node, a.time, b.time)}
        shown = [reading for reading in readings if reading.time in rises and reading.time in clear]
        totals = zip(shown, accumulate(rises[reading.time] for reading in shown), strict=True)
        enough = [reading for reading, total in totals if total >= least and reading.time >= shown[0].time + seconds]
    else:
        begins = happening.start + 3 * (happening.kind == "narrow")  # It is down while it trains.
        shown = [reading for reading in readings if begins < reading.time < happening.end]
        count = 1 + math.ceil(_LOAD_WINDOW_SECONDS / script.pace_seconds(sender)) if happening.kind in CONGESTION else 2
        enough = shown[count - 1 :]
    times = [-NEVER, -NEVER, *(reading.time for reading in readings), NEVER, NEVER]
    start, end = bisect(times, happening.start), min(bisect(times, happening.end), len(times) - 2)
    first, last = (times.index(shown[0].time), times.index(shown[-1].time)) if shown else (start, end)
    return Evidence(
        shown[0].arrival if shown else NEVER,
        enough[0].arrival if enough else NEVER,
        (times[start - 2], times[first + 1]),
        (times[min(end - 2, last - 1)], times[end + 1]),
    )


def named_at(script: Script, log: Log, happening: Happening) -> float:
    """Returns when a dead switch can be told from its cables: once a sweep, or two of its nodes, have shown it."""
    due = {sender: _seen_by(script, log, happening, sender).due_at for sender in _witnesses(script, happening)}
    return min(due.pop(SWEEPER, NEVER), sorted([*due.values(), NEVER, NEVER])[1])


def evidence_of(script: Script, log: Log, happening: Happening) -> Evidence:
    """Any one witness makes a fault due, but congestion needs them all. Times need be no better than the worst's."""
    each = [_seen_by(script, log, happening, sender) for sender in _witnesses(script, happening)]
    if not each:
        return Evidence(NEVER, NEVER, (-NEVER, NEVER), (-NEVER, NEVER))
    return Evidence(
        min(own.shown_at for own in each),
        (max if happening.kind in CONGESTION else min)(own.due_at for own in each),
        (min(own.since[0] for own in each), max(own.since[1] for own in each)),
        (min(own.until[0] for own in each), max(own.until[1] for own in each)),
    )
