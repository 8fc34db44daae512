"""One rank of a small job with subgroups and a planted fault, which dumps its Flight Recorder and exits.

Usage: traced_job.py BACKEND FOLDER FAULT FAULTY_RANK RANK. With NCCL, four ranks can share one GPU.
"""

import os
import sys
import threading
import time
from pathlib import Path

backend, folder, fault, faulty, rank = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5])
os.environ |= {"TORCH_NCCL_ENABLE_TIMING": "1", "TORCH_FR_BUFFER_SIZE": "2000", "NCCL_HOSTID": str(rank)}
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

RANKS, STEPS, ROWS = 4, 20, 64


def dump_when_all_have_arrived():
    """The ranks have no other way to meet once one of them hangs."""
    (folder / f".arrived{rank}").touch()
    while len(list(folder.glob(".arrived*"))) < RANKS:
        time.sleep(0.05)
    time.sleep(2)
    recorder = torch._C._distributed_c10d
    dumped = recorder._dump_nccl_trace_json() if backend == "nccl" else recorder._dump_fr_trace_json()
    (folder / f"fr_{rank}.json").write_bytes(dumped)
    (folder / f".dumped{rank}").touch()
    while len(list(folder.glob(".dumped*"))) < RANKS:
        time.sleep(0.05)
    os._exit(0)


dist.init_process_group(backend, f"file://{folder}/.store", rank=rank, world_size=RANKS)
device = "cuda" if backend == "nccl" else "cpu"
pairs = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
rows = [ROWS * (3 if fault == "hot" and peer == faulty else 1) for peer in range(RANKS)]
tokens, received = (torch.ones(count, 256, device=device) for count in (sum(rows), rows[rank] * RANKS))
weights = torch.ones(4096, device=device)
for step in range(STEPS):
    is_planted = rank == faulty and step == STEPS - 1
    if step == STEPS - 1:
        threading.Thread(target=dump_when_all_have_arrived).start()
    time.sleep(0.25 if fault == "late" and rank == faulty else 600 if fault == "stuck" and is_planted else 0.1)
    if fault == "mismatch" and is_planted:
        dist.broadcast(weights, rank, pairs[rank // 2])
    else:
        dist.all_reduce(weights, group=pairs[rank // 2])
    dist.all_reduce(weights, group=pairs[2 + rank % 2])
    dist.all_to_all_single(received, tokens, [rows[rank]] * RANKS, rows)
    weights.sum().item()
time.sleep(600)
