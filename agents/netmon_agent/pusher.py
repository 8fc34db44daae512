"""Sends reports to the collector from a separate thread, and buffers them while the collector is unreachable."""

from __future__ import annotations

import logging
import random
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from netmon.base.errors import CollectorError
from netmon.base.text import printable
from netmon.client import Client
from netmon.model.probe import Refusal, Work
from netmon.model.report import Report

log = logging.getLogger(__name__)

BUFFER_BYTES = 2 << 20
_BATCH_BYTES, _BATCH_REPORTS = 256 << 10, 64
_MAX_BACKOFF_SECONDS = 30.0
_LAST_TRY_SECONDS = 2.0
_OFFERS = msgspec.json.Decoder(list[msgspec.Raw])


class _Pending(NamedTuple):
    number: int
    read_at: float  # This is on the monotonic clock.
    json_bytes: int
    body: bytes
    packed: bool

    def aged(self, now: float) -> bytes:
        json = zlib.decompress(self.body) if self.packed else self.body
        return b'%b,"age_seconds":%.3f}' % (json[:-1], max(now - self.read_at, 0))


class _Reply(msgspec.Struct):
    """A ReportReply whose work is decoded later, so that work from a newer collector cannot make the push fail."""

    refused: list[Refusal] = []
    work: msgspec.Raw = msgspec.Raw(b"[]")
    wants_roll_call: bool = False


class Pusher:
    def __init__(
        self,
        client: Client,
        on_work: Callable[[list[Work]], None],
        first_backoff_seconds: float,
        buffer_bytes: int = BUFFER_BYTES,
        on_roll_call_wanted: Callable[[], None] | None = None,
    ) -> None:
        self._client = client
        self._on_work = on_work
        self._on_roll_call_wanted = on_roll_call_wanted
        self._first_backoff_seconds = first_backoff_seconds
        self._buffer_bytes = buffer_bytes
        self._pending: deque[_Pending] = deque()
        self._pending_bytes = self._offered = self._dropped = 0
        self._batch_reports = _BATCH_REPORTS
        self._complaint: str | None = None
        self._skipped: deque[str] = deque(maxlen=64)
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="netmon-push", daemon=True)

    def __enter__(self) -> Pusher:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify()
        self._thread.join(_LAST_TRY_SECONDS)
        if self._pending:
            log.warning("stopping with %d reports undelivered", len(self._pending))

    def offer(self, report: Report, head_start_seconds: float = 0.0) -> None:
        """Queues a report without waiting for the network. Its monotonic time is that far ahead of this machine's.

        A full buffer drops its oldest report. Little is lost, because counters are cumulative.
        """
        json = msgspec.json.encode(msgspec.structs.replace(report, age_seconds=None))
        packed = bool(self._pending)  # Compression is not worth the CPU for a report that is sent at once.
        body = zlib.compress(json) if packed else json
        read_at = report.monotonic_seconds - head_start_seconds if report.monotonic_seconds else time.monotonic()
        with self._changed:
            self._offered += 1
            self._pending.append(_Pending(self._offered, read_at, len(json), body, packed))
            self._pending_bytes += len(body)
            while self._pending_bytes > self._buffer_bytes and len(self._pending) > 1:
                self._forget(self._pending[0])
                self._dropped += 1
                if self._dropped == 1:
                    log.warning("the buffer is full: dropping the oldest reports")
            self._changed.notify()

    def _run(self) -> None:
        backoff_seconds = self._first_backoff_seconds
        while batch := self._next_batch():
            last_try = self._stop.is_set()
            try:
                self._send(batch)
                backoff_seconds = self._first_backoff_seconds
                continue
            except CollectorError as error:
                self._complain(f"{error}; keeping the reports")
            except Exception:
                # This thread must survive, or the agent would keep running without reporting.
                log.exception("a push failed, which is a bug")
            if last_try:
                return
            # The delay has jitter, or all agents would retry at the same moment.
            self._stop.wait(min(backoff_seconds, _MAX_BACKOFF_SECONDS) * random.uniform(0.25, 1))
            backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)

    def _next_batch(self) -> list[_Pending]:
        """Waits for reports and returns the oldest ones. The list is empty only when it is time to stop."""
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._stop.is_set())
            batch: list[_Pending] = []
            size = 0
            for pending in self._pending:
                size += pending.json_bytes
                if batch and (size > _BATCH_BYTES or len(batch) == self._batch_reports):
                    break
                batch.append(pending)
            return batch

    def _send(self, batch: list[_Pending]) -> None:
        now = time.monotonic()
        body = b"[%b]" % b",".join(pending.aged(now) for pending in batch)
        try:
            reply = self._client.call("POST", "/api/v1/reports", _Reply, body, also_ok=(422,))
        except CollectorError as error:
            if error.status_code != 413:
                raise
            if len(batch) > 1:
                self._batch_reports = len(batch) // 2
            else:
                self._complain(f"dropping a report that is too large: {error}")
                self._forget(batch[0])
            return
        self._forget(batch[-1])
        if reply.refused:
            reasons = "; ".join(list(dict.fromkeys(refusal.reason for refusal in reply.refused))[:3])
            self._complain(f"the collector refuses reports, which are dropped: {reasons}")
        elif self._complaint:
            lost = f"; {self._dropped} reports did not fit in the buffer" if self._dropped else ""
            log.info("the collector accepts reports again%s", lost)
            self._complaint, self._dropped = None, 0
        if not self._stop.is_set():
            self._on_work(self._decode_work(reply.work))
            if reply.wants_roll_call and self._on_roll_call_wanted:
                self._on_roll_call_wanted()

    def _decode_work(self, raw: msgspec.Raw) -> list[Work]:
        """Returns the work that this agent understands. The rest is logged once, although every reply repeats it."""
        try:
            offers = _OFFERS.decode(raw)
        except msgspec.DecodeError:
            offers = [raw]
        work = []
        for offer in offers:
            try:
                work.append(msgspec.json.decode(offer, type=Work))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                problem = f"{_id_of(offer)}: {error}"[:300]
                if problem not in self._skipped:
                    self._skipped.append(problem)
                    log.warning("skipping probe work that this agent cannot decode, id %s", printable(problem))
        return work

    def _forget(self, last: _Pending) -> None:
        """Removes the reports up to `last`.

        They are found by number, because a full buffer may have dropped part of a batch while it was being sent.
        """
        with self._changed:
            while self._pending and self._pending[0].number <= last.number:
                self._pending_bytes -= len(self._pending.popleft().body)

    def _complain(self, message: str) -> None:
        if message != self._complaint:
            log.warning("%s", printable(message))
        self._complaint = message


def _id_of(offer: msgspec.Raw) -> object:
    try:
        return msgspec.json.decode(offer)["id"]
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        return "unknown"
