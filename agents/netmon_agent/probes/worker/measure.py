"""Runs one task: forms a group of its ranks, then times and checks each of its phases."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from . import traffic
from .channel import Channel, Message
from .transfers import AllReduce, Exchange

# The GPU is paused for about 100 us a pass while Python queues the passes, so that launch overhead is not measured.
# A CUDA graph would also work, but NCCL adds 15 us or more to each send and receive inside one.
_HOLD_CYCLES_PER_PASS = 200_000
_MAX_SAMPLES = 25


def run(task: Message, store: dist.Store, join: Message, channel: Channel, step: Callable[[], None]) -> list[Message]:
    on_gpu = join["gpu"] is not None
    device = torch.device("cuda", join["gpu"]) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    step()
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        rank=task["ranks"].index(join["rank"]),
        world_size=len(task["ranks"]),
        # The roll call must time out first, because it can name the rank at fault.
        timeout=timedelta(seconds=join["deadline_seconds"] + 5),
        device_id=device if on_gpu else None,
    )
    group = _Group(task, device, channel, step, join["max_buffer_bytes"])
    results = [group.phase(phase) for phase in task["phases"]]
    dist.destroy_process_group()
    return results


class _Group:
    def __init__(
        self, task: Message, device: torch.device, channel: Channel, step: Callable[[], None], max_bytes: int
    ) -> None:
        self._task, self._shape = task, task["shape"]
        self._device, self._channel, self._step, self._max_bytes = device, channel, step, max_bytes
        self._me, self._ranks = dist.get_rank(), dist.get_world_size()
        self._token = torch.zeros(1, device=device)

    def phase(self, phase: Message) -> Message:
        transfer: Exchange | AllReduce
        if phase["traffic"] == "allreduce":
            self._allow(self._shape["size_bytes"] * 2)
            transfer = AllReduce(self._shape["size_bytes"], self._device)
            result: Message = {"send_bytes": [], "receive_bytes": []}
        else:
            send_bytes, receive_bytes = self._splits(phase)
            self._allow(sum(send_bytes) + sum(receive_bytes))
            transfer = Exchange(send_bytes, receive_bytes, self._device, even=phase["traffic"] == "alltoall")
            result = {"send_bytes": send_bytes, "receive_bytes": receive_bytes}
        result.update(self._time(transfer))
        result["wrong_sources"] = transfer.wrong_sources()
        return result

    def _allow(self, size_bytes: int) -> None:
        if size_bytes > self._max_bytes:
            raise ValueError(f"the probe needs {size_bytes} bytes a rank; probe.max_buffer_bytes is {self._max_bytes}")

    def _splits(self, phase: Message) -> tuple[list[int], list[int]]:
        if phase["traffic"] == "alltoall":
            splits = traffic.even_splits(self._shape["size_bytes"], self._ranks)
            return splits, splits
        if phase["traffic"] == "pairs":
            splits = traffic.pair_splits(self._shape["size_bytes"], self._ranks, self._me, phase["peers"][self._me])
            return splits, splits
        self._allow(traffic.routing_bytes(self._shape))
        tokens = traffic.expert_tokens(self._shape, self._me, self._task["nodes"], self._task["rails"])
        arriving = torch.empty(self._ranks, dtype=torch.int64, device=self._device)
        self._step()
        dist.all_to_all_single(arriving, torch.tensor(tokens, device=self._device))
        size = traffic.token_bytes(self._shape["hidden"], fp8=phase["traffic"] == "dispatch_fp8")
        out, back = [count * size for count in tokens], [count * size for count in arriving.tolist()]
        return (back, out) if phase["traffic"] == "combine" else (out, back)

    def _barrier(self) -> None:
        """Synchronises the ranks. On a GPU it blocks the stream, not the host, so queued work starts on all at once."""
        self._step()
        if self._device.type == "cuda":
            dist.all_reduce(self._token)
        else:
            dist.barrier()

    def _slowest(self, seconds: float) -> float:
        value = torch.tensor([seconds], device=self._device)
        self._step()
        dist.all_reduce(value, op=dist.ReduceOp.MAX)
        return float(value.item())

    def _time(self, transfer: Exchange | AllReduce) -> Message:
        on_gpu, budget_seconds = self._device.type == "cuda", self._shape["measure_seconds"]
        if on_gpu:
            self._sample(transfer.arm(), 1)  # NCCL connects on first use, so this pass is not counted.
        first = self._window(transfer, transfer.arm, samples=1, passes_each=1)
        pass_seconds = max(self._slowest(first["seconds"][0]), 1e-6)
        if pass_seconds > 2 * budget_seconds:
            return first
        if not on_gpu:
            return self._window(transfer, transfer.arm, _clamp(budget_seconds / pass_seconds, 3, _MAX_SAMPLES), 1)
        # Passes run back to back, as in nccl-tests.
        passes_each = _clamp(budget_seconds / 5 / pass_seconds, 1, 100)
        one_pass = transfer.arm()

        def batch() -> None:
            for _ in range(passes_each):
                one_pass()

        samples = _clamp(budget_seconds / pass_seconds / passes_each, 3, _MAX_SAMPLES)
        return self._window(transfer, lambda: batch, samples, passes_each)

    def _window(
        self, transfer: Exchange | AllReduce, arm: Callable[[], Callable[[], None]], samples: int, passes_each: int
    ) -> Message:
        """Times the samples. The parent reads the port counters before and after them, while all ranks are idle."""
        transfer.clear()
        self._slowest(0.0)
        self._channel.ask("window_start")
        waited, started = _cpu_wait_seconds(), time.perf_counter()
        seconds = [self._sample(arm(), passes_each) for _ in range(samples)]
        cpu_wait_ratio = max(_cpu_wait_seconds() - waited, 0.0) / (time.perf_counter() - started)
        self._slowest(0.0)
        seen = self._channel.ask("window_end")
        return {"seconds": seconds, "passes": samples * passes_each, "cpu_wait_ratio": cpu_wait_ratio, **seen}

    def _sample(self, work: Callable[[], None], passes: int) -> float:
        """Times `work`, and returns the seconds for one pass."""
        if self._device.type != "cuda":
            self._barrier()
            started = time.perf_counter()
            work()
            return (time.perf_counter() - started) / passes
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        torch.cuda._sleep(_HOLD_CYCLES_PER_PASS * (passes + 1))  # type: ignore[no-untyped-call]
        self._barrier()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / passes


def _cpu_wait_seconds() -> float:
    """Returns how long this process's threads have waited for a free CPU, or 0 if the kernel does not report it."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # A thread may end during the loop.
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


def _clamp(value: float, low: int, high: int) -> int:
    return max(low, min(int(value), high))
