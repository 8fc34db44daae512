"""Manages this process's workers during a probe, and makes sure that they all end."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from netmon.base.errors import ProbeError
from netmon.formats.nccl_transport import path_settings, transports
from netmon.model.probe import QUEUE_VARIABLES, Plan
from netmon.model.report import Report, nvlink_domain
from netmon.state.port_windows import port_windows
from netmon_agent.probes.process import Message, WorkerProcess
from netmon_agent.probes.settings import ProbeSettings
from netmon_agent.sampler import Sampler

_MAX_JOIN_SECONDS = 120.0
# The workers give up this long before they would be killed, so that they have time to report why.
_REPORT_FAILURE_SECONDS = 3.0
_GET_TORCH = (
    "install it beside netmon with `pip install torch` (the extra `probe`), "
    "or name a Python that has it, such as your job's, with --probe-python"
)


class RankFailure(ProbeError):
    """The probe failed. If `ranks` is not empty, the message completes a sentence that begins with those ranks."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


@dataclass(frozen=True)
class Seat:
    """A rank's number, node and GPU in the probe."""

    rank: int
    node_index: int
    local_rank: int
    gpu: int | None  # This is torch's device number, or None for Gloo.


@dataclass
class _Worker:
    process: WorkerProcess
    listen_fd: int | None
    seat: Seat | None = None
    transports: set[str] = field(default_factory=set)
    settings: dict[str, str] = field(default_factory=dict)  # NCCL logs each only once.
    window_start: Report | None = None


def worker_environment(settings: ProbeSettings, plan: Plan, interface: str | None, one_node: bool) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NETMON_")}
    asked = {name: getattr(plan, field) for field, name in QUEUE_VARIABLES.items()}
    environment.update({name: str(value) for name, value in asked.items() if value is not None})
    environment.update(settings.environment)
    environment.setdefault("OMP_NUM_THREADS", "1")
    if settings.interface:
        environment.update(GLOO_SOCKET_IFNAME=settings.interface, NCCL_SOCKET_IFNAME=f"={settings.interface}")
    elif interface:
        environment.setdefault("GLOO_SOCKET_IFNAME", interface)
    if not one_node and "allreduce" in (plan.kind, plan.collective):
        # The number of bytes that cross the network is known only for the ring algorithm.
        environment.setdefault("NCCL_ALGO", "Ring")
    if plan.cross_rail:
        # Otherwise NCCL would move the data to the peer's rail over NVLink, and it would cross no spine.
        environment["NCCL_PXN_DISABLE"] = "1"
    # Left to itself, NCCL joins the nodes of one rack by NVLink and the others by the network. With 2, it may do so.
    environment["NCCL_MNNVL_ENABLE"] = "2" if plan.nvlink else "0"
    # The transport is read from NCCL's log. An nccl.conf sets only what is unset, and an empty name means stdout.
    environment.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET,P2P,SHM,ENV", NCCL_DEBUG_FILE="")
    return environment


class Session:
    def __init__(
        self,
        settings: ProbeSettings,
        sampler: Sampler,
        environment: dict[str, str],
        deadline_seconds: float,
        cancelled: threading.Event | None = None,
    ) -> None:
        self._settings, self._sampler, self._environment = settings, sampler, environment
        self._end_by = time.monotonic() + min(deadline_seconds, settings.max_deadline_seconds)
        self._cancelled = cancelled or threading.Event()
        self._workers: list[_Worker] = []
        self._inbox: list[tuple[_Worker, Message]] = []
        self._watching: list[_Worker] = []
        self.versions: dict[str, str] = {}

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()

    @property
    def seconds_left(self) -> float:
        return self._end_by - time.monotonic()

    def start(self, count: int, listener: socket.socket | None = None) -> list[str]:
        """Starts `count` more workers, and returns the UUIDs of the GPUs to use. An empty list means Gloo."""
        gpus: list[str] = []
        listen_fd = listener.fileno() if listener else None
        for _ in range(count):
            process = WorkerProcess(self._settings, self._environment, self.seconds_left, listen_fd)
            self._workers.append(_Worker(process, listen_fd))
            self._watching.append(self._workers[-1])
            listen_fd = None
        for _ in range(count):
            hello = self._next("hello")
            gpus, self.versions = hello["gpus"], hello["versions"]
        if count and not gpus and self._settings.backend == "nccl":
            raise ProbeError(f"probe.backend is nccl, but torch {self.versions['torch']} has no NCCL or sees no GPU")
        return [] if self._settings.backend == "gloo" else gpus

    def join(self, seats: Sequence[Seat], node: str, world: int, address: str, port: int, prefix: str) -> None:
        deadline_seconds = max(self.seconds_left - _REPORT_FAILURE_SECONDS, 1.0)
        gpus = [] if seats[0].gpu is None else self._sampler.read(everything=True).gpus
        domain = nvlink_domain(gpu.fabric for gpu in gpus)
        for worker, seat in zip(self._workers, seats, strict=True):
            worker.seat = seat
            member = {"node": node, "node_index": seat.node_index, "backend": "gloo" if seat.gpu is None else "nccl"}
            worker.process.send(
                {
                    "rank": seat.rank,
                    "world": world,
                    "gpu": seat.gpu,
                    "member": {**member, "nvlink_domain": domain},
                    "address": address,
                    "port": port,
                    "listen_fd": worker.listen_fd,
                    "prefix": prefix,
                    "join_seconds": min(_MAX_JOIN_SECONDS, deadline_seconds),
                    "deadline_seconds": deadline_seconds,
                    "silence_seconds": self._settings.silence_seconds,
                    "max_buffer_bytes": self._settings.max_buffer_bytes,
                }
            )

    def members(self) -> list[Message]:
        """Waits for all ranks to join, and returns each one's node and backend. Only rank 0 calls this."""
        return list(self._next("joined")["members"])

    def measure(self, task: Message) -> list[list[Message]]:
        """Runs a task on its ranks, and returns each one's results by phase. Only rank 0 calls this."""
        self._workers[0].process.send(task)
        return list(self._next("results")["ranks"])

    def stop(self) -> None:
        """Ends the probe on every node. Only rank 0 calls this."""
        self._workers[0].process.send({"stop": True})
        self._end_by = min(self._end_by, time.monotonic() + _REPORT_FAILURE_SECONDS)
        with contextlib.suppress(RankFailure):  # The result is valid however the workers end.
            self.follow()

    def follow(self) -> None:
        """Answers the workers' requests until all of them have stopped."""
        while self._watching:
            self._next("stopped")

    def _next(self, wanted: str) -> Message:
        while True:
            while not self._inbox:
                self._receive()
            worker, message = self._inbox.pop(0)
            if message["event"] == "stopped":
                self._watching.remove(worker)
            if message["event"] == wanted:
                return message
            self._serve(worker, message)

    def _receive(self) -> None:
        if self._cancelled.is_set():
            raise RankFailure("the probe was cancelled")
        if self.seconds_left <= 0:
            ranks = [worker.seat.rank for worker in self._watching if worker.seat]
            raise RankFailure("hung until the deadline" if ranks else "torch had not started by the deadline", ranks)
        poller = select.poll()
        for worker in self._watching:
            poller.register(worker.process, select.POLLIN)
        ready = {fd for fd, _ in poller.poll(200)}
        for worker in self._watching:
            if worker.process.fileno() in ready:
                messages = worker.process.read()
                self._inbox += [(worker, m) for m in ([{"event": "gone"}] if messages is None else messages)]

    def _serve(self, worker: _Worker, message: Message) -> None:
        event = message["event"]
        if event == "no_torch":
            raise ProbeError(f"probes need PyTorch ({message['reason']}): {_GET_TORCH}")
        if event == "failed":
            raise RankFailure(message["message"], message["ranks"])
        if event == "gone":
            cause = worker.process.cause_of_death()
            raise RankFailure(cause, [worker.seat.rank]) if worker.seat else ProbeError(f"the probe's Python {cause}")
        if event == "begin":
            worker.transports.clear()
        elif event == "window_start":
            if worker.seat and worker.seat.local_rank == 0:
                worker.window_start = self._sampler.read(everything=True)
            worker.process.send({})
        elif event == "window_end":
            before = worker.window_start
            ports = port_windows(before, self._sampler.read(everything=True)) if before else []
            log = worker.process.new_output()
            worker.transports |= transports(log)
            worker.settings |= path_settings(log)
            seen = {"transports": sorted(worker.transports), "settings": worker.settings}
            worker.process.send({"ports": msgspec.to_builtins(ports), **seen})
