"""Runs mlxlink for one port, without waiting for it."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
from pathlib import Path

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats.mlxlink import SOURCE, parse_down_reasons, parse_mlxlink
from netmon.model.report import CableReading, HostPort

_TIMEOUT_SECONDS = 120.0
_MAX_BYTES = 1 << 20


class Run:
    """It reads the module and the counters, and then, if asked to, why the link last went down."""

    def __init__(self, program: str, port: HostPort, with_reasons: bool, now: float) -> None:
        self._command, self._port = [program, "-d", port.pci_address or ""], port
        self._with_reasons, self._started_at = with_reasons, now
        self._reading: CableReading | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._is_given_up = False
        self.child: subprocess.Popen[bytes] | None = None

        try:
            self._folder = tempfile.TemporaryDirectory(prefix="netmon-mlxlink-", ignore_cleanup_errors=True)
            self._start("--show_module", "--show_counters", "--json")
        except OSError as error:
            self._reading = self._failure(f"{program} cannot be run: {error.strerror}")

    def _path(self, name: str) -> Path:
        assert self._folder is not None
        return Path(self._folder.name, name)

    def _start(self, *options: str) -> None:
        with self._path("output").open("wb") as output, self._path("errors").open("wb") as errors:
            self.child = subprocess.Popen(
                [*self._command, *options], stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )

    def poll(self, now: float) -> CableReading | None:
        """Returns the reading once the run is over. A child that is stuck in the driver holds up all later runs."""
        if self.child and self.child.poll() is None:
            if now - self._started_at > _TIMEOUT_SECONDS and not self._is_given_up:
                self._is_given_up = True
                self.child.terminate()  # SIGKILL could leave the adapter's semaphore locked.
            return None
        if self._reading is None:
            self._reading = self._read()
            if self._with_reasons and not self._reading.problem:
                with contextlib.suppress(OSError):
                    self._start("--amber_collect", str(self._path("amber.csv")))
                    return None
        elif not self._reading.problem:
            with contextlib.suppress(InputError):  # Older adapters and tools have no amBER.
                reasons = parse_down_reasons(read_text(self._path("amber.csv"), _MAX_BYTES))
                self._reading.down_reason, self._reading.peer_down_reason = reasons
        self.close()
        self._reading.device, self._reading.age_seconds = self._port.device, max(now - self._started_at, 0.0)
        return self._reading

    def _read(self) -> CableReading:
        if self._is_given_up:
            return self._failure(f"mlxlink did not finish in {_TIMEOUT_SECONDS:g} s")
        try:
            output, errors = (read_text(self._path(name), _MAX_BYTES) for name in ("output", "errors"))
            return parse_mlxlink(output if "{" in output else f"{output}\n{errors}")
        except InputError as error:
            return self._failure(str(error)[:500])

    def _failure(self, problem: str) -> CableReading:
        return CableReading(port=self._port.port, source=SOURCE, problem=problem)

    def close(self) -> None:
        if self.child and self.child.poll() is None:
            self.child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(1.0)
        if self._folder:
            self._folder.cleanup()
