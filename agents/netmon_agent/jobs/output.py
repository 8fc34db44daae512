"""Reads the watched command's output as it passes."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence

from netmon.base.errors import InputError
from netmon.formats.logs.files import parse_document
from netmon.formats.logs.reader import Lines, LogReader
from netmon.model.logs import Section, shown_setting
from netmon.model.scaling import Scaling

_PREFIXES = ("NCCL_", "NVSHMEM_", "EP_")
_MAX_DOCUMENT_BYTES = 16 << 20


def settings_of(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        _valid(name): _valid(shown_setting(name, value))
        for name, value in sorted(environ.items())
        if name.startswith(_PREFIXES)
    }


def _valid(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def launched_nodes(environ: Mapping[str, str], section: Section) -> int | None:
    """Returns the run's node count from the launcher's variables, or None if they leave any doubt."""
    names = ["GROUP_WORLD_SIZE"]  # torchrun sets this.
    if "LOCAL_RANK" not in environ and any(rate.tool.startswith("deepep") for rate in section.rates):
        names.append("WORLD_SIZE")  # DeepEP's tests start each node's ranks themselves, and use this as the node count.
    if environ.get("SLURM_STEP_NUM_NODES") != "1":  # A shell in an allocation is itself a step on one node.
        names.append("SLURM_STEP_NUM_NODES")
    counts = (environ.get(name, "") for name in names)
    return next((int(count) for count in counts if count.isdecimal() and 0 < len(count) < 7 and int(count)), None)


class Output:
    def __init__(self, command: Sequence[str]) -> None:
        self._reader, self._lock = LogReader(), threading.Lock()
        # The command line may name the collective, or give the model's shape.
        self._reader.feed(" ".join(command) + "\n")
        self._stdout = bytearray()
        self.failure: str | None = None

    def listener(self, is_stdout: bool) -> Callable[[bytes], None]:
        lines = Lines()

        def listen(data: bytes) -> None:
            with self._lock:
                if is_stdout and len(self._stdout) < _MAX_DOCUMENT_BYTES:
                    self._stdout += data
                try:
                    self._reader.feed(lines.take(data))
                except Exception as error:  # noqa: BLE001 - the command's output must keep flowing
                    self.failure = f"Part of the output could not be read, which is a bug: {error!r}"

        return listen

    def finish(self) -> tuple[list[Section], Scaling | None]:
        """Returns the runs found in the output, and the result of netmon's own probe if that was the command."""
        probe = None
        with contextlib.suppress(InputError):
            probe = parse_document(self._stdout.decode(errors="replace")).probe
        return self._reader.finish(), probe
