"""A child process for slow work, so that the process which serves HTTP never waits for it.

It keeps no state that matters, so one that dies is simply started again. concurrent.futures is not used, since its
workers outlive a parent that is killed, and it notices a dead worker only when it next has work for it.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, ParamSpec, TypeVar

from netmon.base.errors import NetmonError

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
RESTART_SECONDS = 1.0
_START_SECONDS, _JOB_SECONDS = 60.0, 600.0
_PIECE_BYTES = 1 << 20
_NICENESS = 5
# The child gets this process's module path, so that it runs the same netmon whatever its folder holds.
_PROGRAM = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as w; w.serve(int(sys.argv[2]))"


class WorkerError(NetmonError):
    """The worker died or crashed on a job. This is no fault of the job's input."""


class _Pieces(list[memoryview]):
    """A file for pickle to write to. It keeps large arrays and bytes as they are, without a copy."""

    def write(self, data: bytes) -> None:
        view = memoryview(data).cast("B")
        self.extend(view[start : start + _PIECE_BYTES] for start in range(0, len(view), _PIECE_BYTES))


class Worker:
    def __init__(self, purpose: str, on_change: Callable[[], None], job_seconds: float = _JOB_SECONDS) -> None:
        self.purpose, self._on_change, self._job_seconds = purpose, on_change, job_seconds
        self.is_down = False  # It has died, and the next one is not ready yet.
        self._keeper: asyncio.Task[None] | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._is_ready, self._turn = asyncio.Event(), asyncio.Lock()

    def start(self) -> None:
        self._keeper = self._keeper or asyncio.create_task(self._keep_alive())

    async def stop(self) -> None:
        """The next job starts it again."""
        if self._keeper:
            for task in (tasks := [self._keeper, *self._calls]):
                task.cancel()
            await asyncio.wait(tasks)
            self._keeper = None

    async def _keep_alive(self) -> None:
        while True:
            try:
                cause = f"it exited with {await self._live()}"
            except OSError as error:
                cause = str(error)
            log.error("the worker for %s has stopped (%s), and is being restarted", self.purpose, cause)
            self._set_down(True)
            await asyncio.sleep(RESTART_SECONDS)

    async def _live(self) -> int:
        """Runs one process until it ends, and returns its exit status."""
        ours, theirs = socket.socketpair()
        reader, writer = self._streams = await asyncio.open_connection(sock=ours, limit=_PIECE_BYTES)
        with contextlib.closing(writer):
            with theirs:
                command = [sys.executable, "-I", "-c", _PROGRAM, json.dumps(sys.path), str(theirs.fileno())]
                process = self._process = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=asyncio.subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={"OPENBLAS_NUM_THREADS": "1"} | {n: v for n, v in os.environ.items() if "NETMON_" not in n},
                )
            try:
                if await reader.read(1):
                    self._is_ready.set()
                    self._set_down(False)
                return await process.wait()
            finally:
                self._is_ready.clear()
                self._kill()
                await process.wait()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._process and self._process.returncode is None:
                self._process.kill()

    def _set_down(self, is_down: bool) -> None:
        self.is_down = is_down
        self._on_change()

    async def run(self, job: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """Returns what a module-level function returns in the worker, or raises the NetmonError that it raises."""
        [result] = [part async for part in self._answers((job, arguments, options))]
        return result  # type: ignore[no-any-return]

    def stream(self, job: Callable[P, Iterator[T]], *arguments: P.args, **options: P.kwargs) -> AsyncIterator[T]:
        """Yields what a generator yields. A large result must come this way, or receiving it would block the loop."""
        return self._answers((job, arguments, options))

    async def _answers(self, request: object) -> AsyncIterator[Any]:
        # The call is a task of its own, so a caller that is slow or gives up neither holds nor confuses the worker.
        parts: asyncio.Queue[object] = asyncio.Queue()
        self._calls.add(call := asyncio.create_task(self._call(request, parts.put_nowait)))
        call.add_done_callback(self._calls.discard)
        call.add_done_callback(parts.put_nowait)
        while (part := await parts.get()) is not call:
            if isinstance(part, NetmonError):
                raise part
            yield part
        call.result()

    async def _call(self, request: object, deliver: Callable[[object], None]) -> None:
        self.start()
        async with self._turn:
            try:
                await asyncio.wait_for(self._is_ready.wait(), _START_SECONDS)
                await asyncio.wait_for(self._exchange(request, deliver), self._job_seconds)
            except (OSError, EOFError, asyncio.TimeoutError):
                self._is_ready.clear()
                self._kill()
                deliver(WorkerError(f"the collector's worker for {self.purpose} has stopped: try again"))

    async def _exchange(self, request: object, deliver: Callable[[object], None]) -> None:
        assert self._streams is not None
        (reader, writer), pieces = self._streams, _Pieces()
        pickle.dump(request, pieces, pickle.HIGHEST_PROTOCOL)
        for piece in pieces:
            if writer.is_closing():
                raise EOFError
            writer.write(piece)
            await writer.drain()
        while size := int.from_bytes(await reader.readexactly(8), "big"):
            deliver(pickle.loads(await reader.readexactly(size)))


def serve(descriptor: int) -> None:
    """Runs jobs in the child until the parent closes its end of the socket, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and is for the parent.
    os.nice(_NICENESS)
    import netmon.engine.tracing  # noqa: F401 (NumPy is loaded now, so that the first job does not wait for it.)

    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), socket.socket(fileno=descriptor) as parent:
        parent.setblocking(True)
        requests = parent.makefile("rb")
        parent.sendall(b"\n")
        while True:
            for message in _results(*pickle.load(requests)):
                parent.sendall(len(message).to_bytes(8, "big"))
                parent.sendall(message)
            parent.sendall(bytes(8))


def _results(job: Callable[..., object], arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[bytes]:
    try:
        result = job(*arguments, **options)
        for part in result if isinstance(result, Generator) else [result]:
            yield pickle.dumps(part, pickle.HIGHEST_PROTOCOL)
    except NetmonError as error:
        yield pickle.dumps(error)
    except Exception as error:  # noqa: BLE001 (The parent answers for it.)
        traceback.print_exc()
        yield pickle.dumps(WorkerError(f"{job.__name__} crashed with {type(error).__name__}, which is a bug"))
