"""A port's traffic and waiting over the load window, as shares of the time."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from netmon.state.rates import Interval

# Waiting for less of the time than this slows no job, whatever share of the port's own sending it is.
MIN_WAIT_RATIO = 0.01
_SEVERE_STALL_RATIO = 0.4


class Load(Struct, frozen=True, gc=False):
    seconds: float
    capacity_bytes_per_s: float
    utilization_ratio: float
    rx_utilization_ratio: float
    wait_ratio: float  # where `wait_exact` is false, the least that it can be
    wait_exact: bool
    wrapping_ratio: float  # the share of the readings in which its wait counter wrapped

    @property
    def active_ratio(self) -> float:
        """The share of the time that it had something to send."""
        return self.utilization_ratio + self.wait_ratio

    @property
    def stall_ratio(self) -> float:
        return self.wait_ratio / self.active_ratio if self.wait_ratio else 0.0

    @property
    def tx_bytes_per_s(self) -> float:
        return self.utilization_ratio * self.capacity_bytes_per_s


def load_of(intervals: Sequence[Interval]) -> Load | None:
    """None if the traffic or the link's rate is unknown."""
    seconds = sending = receiving = waiting = capacity = 0.0
    exact, wrapping = True, 0.0
    for interval in intervals:
        sent, rate = interval.tx_bytes, interval.capacity_bytes_per_s
        if sent is None or not rate:
            continue
        capacity = rate
        seconds += interval.seconds
        sending += sent / rate
        receiving += (interval.rx_bytes or 0) / rate
        waiting += (interval.wait_bytes or 0.0) / rate
        if interval.wait_state != "known":
            exact = False
            wrapping += interval.seconds if interval.wait_state == "at_least" else 0
    if not seconds:
        return None
    return Load(seconds, capacity, sending / seconds, receiving / seconds, waiting / seconds, exact, wrapping / seconds)


def time_shares(intervals: Sequence[Interval]) -> tuple[float | None, float | None]:
    """`load_of`'s utilisation, and its wait if that is exact. Quicker where the rate is steady and all is known."""
    seconds, sent_bytes, wait_bytes = 0.0, 0, 0.0
    rate = intervals[-1].capacity_bytes_per_s if intervals else None
    for interval in intervals:
        sent, waited = interval.tx_bytes, interval.wait_bytes
        if sent is None or waited is None or interval.capacity_bytes_per_s != rate or interval.wait_state != "known":
            load = load_of(intervals)
            return (load.utilization_ratio, load.wait_ratio if load.wait_exact else None) if load else (None, None)
        seconds += interval.seconds
        sent_bytes += sent
        wait_bytes += waited
    return (sent_bytes / rate / seconds, wait_bytes / rate / seconds) if rate and seconds else (None, None)


def stalled_seconds(intervals: Sequence[Interval], stall_ratio: float, min_wait_ratio: float = MIN_WAIT_RATIO) -> float:
    """For how long the port waited at least that share of its active time. Severe bursts count with their pauses."""
    seconds, severe = 0.0, []
    for interval in intervals:
        waited, sent = interval.wait_bytes, interval.tx_bytes
        room = interval.seconds * (interval.capacity_bytes_per_s or float("inf"))
        if waited and sent is not None and waited >= stall_ratio * (sent + waited) and waited >= min_wait_ratio * room:
            seconds += interval.seconds
            if waited >= _SEVERE_STALL_RATIO * (sent + waited):
                severe.append(interval)
    return max(seconds, severe[-1].end - severe[0].end + severe[0].seconds) if severe else seconds


def event_count(intervals: Sequence[Interval], *names: str) -> int:
    return sum(interval.events.get(name, 0) for interval in intervals if interval.events for name in names)
