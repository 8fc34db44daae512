"""A job that knows nothing of tracing. Files in the folder that it is given tell its last rank what to do.

Usage: torchrun ... steered_job.py BACKEND FOLDER. With NCCL, the ranks can share one GPU.
"""

import importlib.util
import os
import sys
import time
from pathlib import Path

os.environ |= {"NCCL_HOSTID": os.environ["RANK"], "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

import torch
import torch.distributed as dist

backend, folder, rank, size = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = "cuda" if backend == "nccl" else "cpu"
assert importlib.util.find_spec("netmon") is None


def is_told(what):
    return rank == size - 1 and (folder / what).exists()


def wait_for_data():
    while is_told("stall"):
        time.sleep(0.05)


def join(name):
    store = folder / f"{name}-{os.environ['TORCHELASTIC_RESTART_COUNT']}"
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)


join("trial")
dist.broadcast(torch.ones(1, device=device), 0)
dist.destroy_process_group()
if backend == "gloo" and not os.fork():
    sys.exit()  # Unlike a data loader's worker, this child runs the exit handlers.
assert backend != "gloo" or os.wait()[1] == 0

join("real")
pair = dist.new_group([0, size - 1])
for _ in torch.utils.data.DataLoader(range(10**6), num_workers=1):
    wait_for_data()
    ended = torch.tensor([float(is_told("end"))], device=device)
    if rank in (0, size - 1):
        dist.all_reduce(torch.ones(8, device=device), group=pair)
    dist.all_reduce(ended)
    if ended.item():
        break
    (folder / "training").touch()
    time.sleep(0.05)
dist.destroy_process_group()
