"""Keeps a bounded window of queries in flight. Get is the only method that it can send, so it changes no device."""

from __future__ import annotations

import struct
import time
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence

from netmon_agent.sources.umad import HEADER_BYTES, Transport

# Subnet queries go by directed route, which works without a subnet manager. The others go to a LID.
SUBNET_CLASS, PERFORMANCE_CLASS, VENDOR_CLASS = 0x81, 0x04, 0x0A
MAX_HOPS = 63
ATTEMPTS = 3
PER_DEVICE = 2  # A device has at most this many queries in flight.
GIVE_UP_AFTER = 2  # A device that leaves this many queries unanswered gets no more in that call.
# Subnet queries travel without flow control, and OpenSM keeps as few of them in flight.
WINDOWS = {SUBNET_CLASS: 4, PERFORMANCE_CLASS: 64, VENDOR_CLASS: 16}

# These are the device that is asked, its LID or the egress port of each node on the way, an attribute, and the
# attribute's modifier. For counters, the last is the port's number.
Query = tuple[Hashable, int | bytes, int, int]
Answer = tuple[bytes, float]  # These are the attribute's data, and when it came by the monotonic clock.
_Address = tuple[int, int, int, int]  # These are a queue pair, its key, a LID and a service level.

_GET, _BUSY, _REDIRECT = 0x01, 0x01, 0x02
_PERMISSIVE_LID, _GENERAL_QKEY = 0xFFFF, 0x80010000
_BURST_SECONDS = 0.01  # Sleeping after each query would overshoot by more than a query takes.
_DIRECTED = struct.Struct(">28xH34x BBBB3xB4xIH2xI QHH92x x63s64x")
_TO_A_LID = struct.Struct(">20xIIHB33x BBBB8xIH6x 41xB190x")
_OUTCOME = struct.Struct(">4xI56x 4xH6xI")  # It has the kernel's status, the device's, and the low half of the id.
_REDIRECTION = struct.Struct(">25xB2xH2xII")


class Pacer:
    """Holds the channels that share it to a number of queries a second."""

    def __init__(self, queries_per_second: float) -> None:
        self._gap_seconds, self._next_at = 1 / queries_per_second, 0.0
        # With more in flight, answers would lie unread while the sender waits, and be given a late time.
        self.window = max(int(2 * _BURST_SECONDS * queries_per_second), 1)

    def wait(self) -> None:
        now = time.monotonic()
        self._next_at = max(self._next_at, now) + self._gap_seconds
        if self._next_at - now > _BURST_SECONDS:
            time.sleep(self._next_at - now - self._gap_seconds)


class Channel:
    """Sends the queries of one management class. It is not thread-safe."""

    def __init__(
        self,
        transport: Transport,
        management_class: int,
        timeout_seconds: float,
        pacer: Pacer | None = None,
        m_key: int = 0,
    ) -> None:
        self.transport, self.timeout_seconds = transport, timeout_seconds
        self.window = min(WINDOWS[management_class], pacer.window) if pacer else WINDOWS[management_class]
        self.data_offset = HEADER_BYTES + (24 if management_class == VENDOR_CLASS else 64)
        self.sent = 0
        self._class, self._pacer, self._m_key = management_class, pacer, m_key
        # The kernel waits for longer than one attempt, so that a slow device's answer still counts.
        self._kernel_timeout_ms = max(round(timeout_seconds * ATTEMPTS * 1000), 1)

    def close(self) -> None:
        self.transport.close()

    def get(self, queries: Sequence[Query]) -> list[Answer | None]:
        """Returns an answer for each query, or None where there was none or the device refused."""
        return _Exchange(self, queries).run()

    def send(self, query: Query, redirected: _Address | None) -> int:
        """Returns the query's transaction id. The kernel overwrites the high half of one."""
        if self._pacer:
            self._pacer.wait()
        self.sent += 1
        number, (_, target, attribute, modifier) = self.sent & 0xFFFFFFFF, query
        if isinstance(target, bytes):
            packet = _DIRECTED.pack(
                *(_PERMISSIVE_LID, 1, self._class, 1, _GET, len(target), number, attribute, modifier),
                *(self._m_key, _PERMISSIVE_LID, _PERMISSIVE_LID, target),
            )
        else:
            pair, key, lid, level = redirected or (1, _GENERAL_QKEY, target, 0)
            packet = _TO_A_LID.pack(pair, key, lid, level, 1, self._class, 1, _GET, number, attribute, modifier)
        self.transport.send(packet, self._kernel_timeout_ms)
        return number


class _Exchange:
    """One call's queries. A lost packet holds up only its own place in the window."""

    def __init__(self, channel: Channel, queries: Sequence[Query]) -> None:
        self._channel, self._queries = channel, queries
        self._answers: list[Answer | None] = [None] * len(queries)
        self._waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, query in enumerate(queries):
            self._waiting[query[0]].append(index)
        # A turn lets one query of a device's go out. It comes back when that query is done.
        self._turns = deque(own for own in self._waiting.values() for _ in range(min(PER_DEVICE, len(own))))
        self._flights: dict[int, tuple[int, int, float]] = {}  # Each id has a query's index, attempt and deadline.
        self._overdue: dict[int, int] = {}
        self._redirected: dict[Hashable, _Address] = {}
        self._failures: Counter[Hashable] = Counter()

    def run(self) -> list[Answer | None]:
        turns, flights, window, receive = (
            self._turns,
            self._flights,
            self._channel.window,
            self._channel.transport.receive,
        )
        while True:
            while turns and len(flights) < window:
                if waiting := turns.popleft():
                    self._send(waiting.popleft(), 1)
            if not flights:
                return self._answers
            oldest = next(iter(flights))
            left_seconds = flights[oldest][2] - time.monotonic()
            # What has already come is taken first, or a pause of this process would pass for lost packets.
            if packet := receive(int(left_seconds * 1000) + 1 if left_seconds > 0 else 1):
                self._take(packet)
            if left_seconds <= 0 and oldest in flights and (not packet or flights[oldest][1] < ATTEMPTS):
                self._overdue[oldest] = flights[oldest][0]
                self._try_again(oldest)

    def _send(self, index: int, attempt: int) -> None:
        channel, query = self._channel, self._queries[index]
        number = channel.send(query, self._redirected.get(query[0]))
        self._flights[number] = index, attempt, time.monotonic() + channel.timeout_seconds

    def _take(self, packet: bytes) -> None:
        has_failed, status, number = _OUTCOME.unpack_from(packet)
        status &= 0x7FFF  # The top bit is a directed route's direction.
        flight, data = self._flights.get(number), packet[self._channel.data_offset :]
        if flight is None:
            if number in self._overdue and not (has_failed or status):
                self._answers[self._overdue.pop(number)] = data, time.monotonic()
        elif has_failed:
            self._try_again(number)
        elif status == _REDIRECT:
            level, lid, pair, key = _REDIRECTION.unpack_from(data)
            if lid:  # Otherwise it is to a GID, which is not followed.
                self._redirected[self._queries[flight[0]][0]] = pair & 0xFFFFFF, key, lid, level >> 4
            self._try_again(number)
        elif status != _BUSY:  # A busy device is left alone until the deadline.
            del self._flights[number]
            if not status:
                self._answers[flight[0]] = data, time.monotonic()
            self._turns.appendleft(self._waiting[self._queries[flight[0]][0]])

    def _try_again(self, number: int) -> None:
        index, attempt, _ = self._flights.pop(number)
        device = self._queries[index][0]
        if self._answers[index] is None:
            if attempt < ATTEMPTS:
                self._send(index, attempt + 1)
                return
            self._failures[device] += 1
            if self._failures[device] >= GIVE_UP_AFTER:
                self._waiting[device].clear()
        self._turns.appendleft(self._waiting[device])
