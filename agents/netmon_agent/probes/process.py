"""Starts one worker process, exchanges messages with it, and makes sure that it ends."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netmon.base.errors import ProbeError
from netmon_agent.probes.settings import ProbeSettings

Message = dict[str, Any]
_LAUNCHER = Path(__file__).parent / "worker" / "launch.py"


class WorkerProcess:
    def __init__(
        self, settings: ProbeSettings, environment: Mapping[str, str], deadline_seconds: float, listen_fd: int | None
    ) -> None:
        python = settings.python or sys.executable
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._output_read = 0
        self._partial = b""
        self._socket, theirs = socket.socketpair()
        try:
            self._process = subprocess.Popen(
                [python, "-u", str(_LAUNCHER), settings.user, str(deadline_seconds)],
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=environment,
                pass_fds=() if listen_fd is None else (listen_fd,),
                start_new_session=True,  # Its own children are then killed with it.
            )
        except OSError as error:
            self._close()
            raise ProbeError(f"cannot start the probe's Python, {python}: {error.strerror}") from None
        finally:
            theirs.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # The next read detects a dead worker.
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def read(self) -> list[Message] | None:
        """Returns the new messages, or None if the worker has ended. Call this only when the socket is readable."""
        try:
            data = self._socket.recv(1 << 20)
        except OSError:
            return None
        *lines, self._partial = (self._partial + data).split(b"\n")
        return [json.loads(line) for line in lines] if data else None

    def new_output(self) -> str:
        """Returns what the worker and NCCL have printed since the last call."""
        fd = self._output.fileno()
        data = os.pread(fd, os.fstat(fd).st_size - self._output_read, self._output_read)
        self._output_read += len(data)
        return data.decode(errors="replace")

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.returncode
        if status is not None and status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        printed = [line for line in self.new_output().splitlines() if line.strip() and "NCCL INFO" not in line]
        return f"exited with status {status}" + (f": {printed[-1][:300]}" if printed else "")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        # If it is stuck in a driver, waiting longer would not help.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._close()

    def _close(self) -> None:
        self._socket.close()
        self._output.close()
