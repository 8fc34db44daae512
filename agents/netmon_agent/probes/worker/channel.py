"""Exchanges JSON lines with the process that started this worker, over the socket that is standard input."""

from __future__ import annotations

import json
import os
import queue
import socket
import threading
from typing import Any, NoReturn

Message = dict[str, Any]


class Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for line in self._socket.makefile("rb"):
                self._inbox.put(json.loads(line))
        finally:
            os._exit(1)  # The parent has ended, and a worker must not outlive it.

    def send(self, event: str, **fields: Any) -> None:
        with self._sending:
            self._socket.sendall(json.dumps({"event": event, **fields}).encode() + b"\n")

    def receive(self) -> Message:
        return self._inbox.get()

    def ask(self, event: str, **fields: Any) -> Message:
        self.send(event, **fields)
        return self.receive()

    def finish(self, event: str, **fields: Any) -> NoReturn:
        """Sends a last message and exits. It skips torch's clean-up, which waits for ranks that may be dead."""
        try:
            self.send(event, **fields)
        finally:
            os._exit(0)


def describe(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # NCCL puts the cause last, and torch appends a C++ stack.
    useful = [line for line in lines if not line.startswith(("frame #", "Exception raised from"))]
    return f"{type(error).__name__}: {' '.join(useful)[:600]}"
