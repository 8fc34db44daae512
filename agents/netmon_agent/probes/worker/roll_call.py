"""Finds out which rank is missing, dead or hung. torch's own errors name only the waiting ranks, or none.

Every rank writes a heartbeat to the store from a separate thread. Rank 0 watches all ranks, and they watch rank 0.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
from typing import Any, NoReturn

import torch.distributed as dist

from .channel import Channel, Message

_BEAT_SECONDS = 0.25
# The peers of a dead rank report errors first. So a rank is blamed for its error only if no rank goes silent within
# this time.
_ERROR_GRACE_SECONDS = 3.0
_FAREWELL_SECONDS = 1.5


class RollCall:
    def __init__(self, channel: Channel, store: dist.Store, join: Message, started: float) -> None:
        self._channel, self._store = channel, store
        self._rank, self._world = join["rank"], join["world"]
        self._silence_seconds = join["silence_seconds"]
        self._join_by, self._end_by = started + join["join_seconds"], started + join["deadline_seconds"]
        self._watched = range(self._world) if self._rank == 0 else range(1)
        # This holds each rank's last heartbeat, and when it was first seen.
        self._beats: dict[int, tuple[Message, float]] = {}
        self._progress = [-1, 0]  # These are the task's number and the step's.
        self._members: list[int] = []
        self._error: str | None = None
        self._first_error: tuple[int, str, float] | None = None
        self._last_contact = time.monotonic()
        self._leaving = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._beat, daemon=True).start()
        threading.Thread(target=self._watch_store, daemon=True).start()

    def begin(self, task: int, members: list[int]) -> None:
        self._progress, self._members = [task, 0], members

    def step(self) -> None:
        self._progress[1] += 1

    def report_error(self, message: str) -> None:
        """Reports an error and blocks until rank 0 has decided, so that this rank is not mistaken for dead."""
        self._error = message
        threading.Event().wait()

    def leave(self, event: str, **fields: Any) -> NoReturn:
        """Reports the outcome and exits. Rank 0 may host the store, so it first waits briefly for the other ranks."""
        self._leaving.set()
        until = time.monotonic() + _FAREWELL_SECONDS
        with contextlib.suppress(RuntimeError):
            left = self._store.add("left", 1)
            while self._rank == 0 and left < self._world and time.monotonic() < until:
                time.sleep(0.02)
                left = self._store.add("left", 0)
        self._channel.finish(event, **fields)

    def _watch_store(self) -> None:
        """Fails the probe if the store stops answering. It has its own thread, because such a call never returns."""
        while not self._leaving.wait(_BEAT_SECONDS):
            if time.monotonic() - self._last_contact > self._silence_seconds:
                self._channel.finish("failed", message="stopped answering", ranks=[0])

    def _beat(self) -> None:
        count = 0
        while not self._leaving.is_set():
            count += 1
            try:
                failure = self._exchange(count)
            except RuntimeError:
                if self._leaving.wait(1):
                    return
                self._channel.finish("failed", message="died or lost its connection", ranks=[0])
            if failure and not self._leaving.is_set():
                self.leave("failed", **failure)
            time.sleep(_BEAT_SECONDS)

    def _exchange(self, count: int) -> Message | None:
        store = self._store
        store.set(f"beat/{self._rank}", json.dumps({"n": count, "progress": self._progress, "error": self._error}))
        if store.check(["failure"]):
            return dict(json.loads(store.get("failure")))
        present = [rank for rank in self._watched if rank in self._beats or store.check([f"beat/{rank}"])]
        values = store.multi_get([f"beat/{rank}" for rank in present]) if present else []
        now = self._last_contact = time.monotonic()
        for rank, value in zip(present, values, strict=True):
            beat = json.loads(value)
            if rank not in self._beats or beat["n"] != self._beats[rank][0]["n"]:
                self._beats[rank] = (beat, now)
            if beat["error"] and self._first_error is None and self._rank == 0:
                self._first_error = (rank, beat["error"], now)
        failure = self._judge(now)
        if failure:
            store.set("failure", json.dumps(failure))
        return failure

    def _silent(self, now: float, seconds: float) -> list[int]:
        return [rank for rank, (_, seen) in self._beats.items() if now - seen > seconds]

    def _judge(self, now: float) -> Message | None:
        missing = [rank for rank in self._watched if rank not in self._beats]
        if missing and now > self._join_by:
            return {"message": "never joined", "ranks": missing}
        errored = self._first_error is not None and now - self._first_error[2] > _ERROR_GRACE_SECONDS
        late = now > self._end_by and self._rank == 0
        silent = self._silent(now, _ERROR_GRACE_SECONDS - 0.5 if errored or late else self._silence_seconds)
        if silent:
            return {"message": "died or stopped answering", "ranks": silent}
        if errored and self._first_error:
            return {"message": f"failed: {self._first_error[1]}", "ranks": [self._first_error[0]]}
        return self._stragglers() if late else None

    def _stragglers(self) -> Message:
        progress = {rank: self._beats[rank][0]["progress"] for rank in self._members}
        behind = [rank for rank in progress if progress[rank] == min(progress.values())]
        if len(behind) < len(progress):
            return {"message": "held the others up until the deadline", "ranks": behind}
        return {"message": "every rank was still at work at the deadline: raise --deadline or send less", "ranks": []}
