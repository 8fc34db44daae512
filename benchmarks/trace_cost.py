"""Measures what tracing adds to a training step. Two copies of a job take turns, and a real agent reads one of them.

From the checkout: python -m benchmarks.trace_cost [--backend nccl] [--launches 4] [--seconds 20]
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.agent.fake_collector import collector
from tests.lab.processes import Processes
from tests.needs import AGENT

LAYERS, TINY_CALLS = 64, 1000


def job(backend):
    """One rank, so that no network hides the cost. For each line of input, it prints the seconds that the work took."""
    import torch
    import torch.distributed as dist

    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    device, width, dtype = ("cuda", 8192, torch.bfloat16) if backend == "nccl" else ("cpu", 384, torch.float32)
    weights, product = (torch.ones(width, width, device=device, dtype=dtype) for _ in range(2))
    tokens, received = (torch.ones(4096, device=device) for _ in range(2))
    for line in sys.stdin:
        started, is_step = time.perf_counter(), line == "step\n"
        for _ in range(LAYERS if is_step else TINY_CALLS):
            if is_step:
                torch.mm(weights, weights, out=product)
            dist.all_to_all_single(received, tokens)
        received[0].item()
        print(time.perf_counter() - started, flush=True)
    dist.destroy_process_group()


def timed(process, work):
    print(work, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def server_cpu_seconds(pid):
    """The threads that answer the agent inherit their name from PyTorch's worker server."""
    tasks = [task for task in Path(f"/proc/{pid}/task").iterdir() if "pt_workerserver" in (task / "comm").read_text()]
    # The times in `stat` are too coarse for this. A kernel without `schedstat` gives NaN.
    files = [task / "schedstat" for task in tasks]
    return sum(int(own.read_text().split()[0]) / 1e9 if own.exists() else math.nan for own in files), len(tasks)


def launch(backend, seconds, env, agent):
    """Returns the figures of one pair of jobs."""
    command = [sys.executable, "-m", "benchmarks.trace_cost", "--backend", backend, "--as-job"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | env}
    with contextlib.ExitStack() as stack:
        plain, traced = (
            stack.enter_context(subprocess.Popen(c, **pipes)) for c in (command, [AGENT, "trace", *command])
        )
        # These also fill the recorder, so that each dump has its full size.
        tiny = [(timed(plain, "tiny"), timed(traced, "tiny")) for _ in range(7)][2:]
        steps = {plain: [timed(plain, "step")], traced: [timed(traced, "step")]}
        began, server_began, agent_began = time.monotonic(), server_cpu_seconds(traced.pid)[0], sum(agent.cpu_times())
        while time.monotonic() < began + seconds:
            for process in (plain, traced, traced, plain):
                steps[process].append(timed(process, "step"))
        server_seconds, threads = server_cpu_seconds(traced.pid)
        took = time.monotonic() - began
    plain_us, traced_us = (statistics.median(own) / TINY_CALLS * 1e6 for own in zip(*tiny, strict=True))
    plain_ms, traced_ms = (statistics.mean(own[1:]) * 1e3 for own in steps.values())
    print(
        f"step {plain_ms:.2f} ms, traced {traced_ms:.2f}; a tiny collective {plain_us:.1f} us, traced {traced_us:.1f}; "
        f"the rank's {threads} server threads use {(server_seconds - server_began) / took:.2%} of a core, "
        f"and the agent {(sum(agent.cpu_times()) - agent_began) / took:.2%}",
        flush=True,
    )
    return traced_ms / plain_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--launches", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=20, help="for each launch")
    parser.add_argument("--as-job", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_job:
        job(options.backend)
        return
    with tempfile.TemporaryDirectory() as folder, collector() as server, Processes(Path(folder)) as processes:
        env = {"NETMON_TRACE_DIR": f"{folder}/traces", "OMP_NUM_THREADS": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}
        env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        agent = psutil.Process(processes.agent("n1", server.url, "--interval", "5", env=env).pid)
        ratios = [launch(options.backend, options.seconds, env, agent) for _ in range(options.launches)]
    dumps = sum(bool(rank.calls) for report in server.taken for rank in report.ranks)
    assert dumps, "the agent never read the traced job"
    print(f"traced over plain: {statistics.mean(ratios):.4f} ({min(ratios):.4f} to {max(ratios):.4f}), {dumps} dumps")


if __name__ == "__main__":
    main()
