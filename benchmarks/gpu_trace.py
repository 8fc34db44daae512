"""Checks tracing, RAS and the GPU's utilisation on NCCL, on a machine with one GPU.

From the checkout: python -m benchmarks.gpu_trace [follow] [roll_call] [graphs]
"""

import socket
import sys
import tempfile
from pathlib import Path

import psutil

from netmon.base.errors import InputError
from netmon_agent.trace.entries import Entry
from netmon_agent.trace.recorder import Recorder
from tests.agent.fake_collector import collector
from tests.lab.bare_python import bare_python
from tests.lab.processes import Processes, wait_for
from tests.lab.test_trace import JOB, follow_a_job
from tests.needs import AGENT

CAPTURING_JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
sent, received = torch.ones(8, device="cuda"), torch.ones(8, device="cuda")
for _ in range(20):
    dist.all_to_all_single(received, sent)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        time.sleep(0.1)
        sent += 1
    graph.replay()
assert sent[0].item() == 21
dist.destroy_process_group()
"""


def follow(folder):
    follow_a_job(folder, "nccl")
    print("the agent followed a job through a stall, a stop, a restart and its end")


def roll_call(folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        env = {"NCCL_RAS_ADDR": f"127.0.0.1:{spare.getsockname()[1]}", "NETMON_TRACE_DIR": str(folder / "traces")}
    torchrun = [bare_python(folder / "venv"), "-m", "torch.distributed.run", "--nproc-per-node=3", "--standalone"]
    with collector(lambda _: (200, {"wants_roll_call": True})) as server, Processes(folder) as processes:

        def report_with_roll_call(missing):
            reports = (own for own in server.taken if own.roll_calls and own.roll_calls[0].missing == missing)
            return next(reports, None)

        command = [AGENT, "trace", "--job", "moe", *torchrun, "--local-addr=127.0.0.1", JOB, "nccl", folder]
        processes.start("job", command, env, cwd=folder)
        wait_for((folder / "training").exists, "the first step")
        processes.agent("n1", server.url, env=env)
        report = wait_for(lambda: report_with_roll_call(set()), "a whole roll call", 20)
        print(f"at work: {report.roll_calls}, GPU {report.gpus[0].kernel_ratio} and {report.gpus[0].memory_ratio}")
        (last := psutil.Process(report.ranks[2].pid)).suspend()
        try:
            report = wait_for(lambda: report_with_roll_call({2}), "a roll call without the stopped rank", 40)
        finally:
            last.kill()
        print(f"stopped: {report.roll_calls}, GPU {report.gpus[0].kernel_ratio} and {report.gpus[0].memory_ratio}")
        assert report.roll_calls[0].job == "moe"


def graphs(folder):
    """A dump queries CUDA events, which may spoil the capture of a graph. This asks for dumps without a pause."""
    with Processes(folder) as processes:
        env = {"NETMON_TRACE_DIR": str(folder / "traces"), "NCCL_SOCKET_IFNAME": "lo"}
        job = processes.start("job", [AGENT, "trace", sys.executable, "-c", CAPTURING_JOB], env)
        (record,) = wait_for(lambda: list(folder.glob("traces/*/record.json")), "the rank")
        recorder, dumps = Recorder(Entry(str(record.parent))), 0
        while job.poll() is None:
            try:
                dumps += bool(recorder.nccl_calls())
            except (OSError, InputError):
                job.wait(30)
        assert job.returncode == 0, job.log.read_text()[-1500:]
        print(f"20 graphs were captured during {dumps} dumps")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (follow, roll_call, graphs)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
