"""One host's rank of several small jobs, each with a fault that begins when a file appears. It knows nothing of netmon.

Usage: faulty_jobs.py BACKEND FOLDER RANK JOB...  A job's name is FAULT-FAULTY_RANK-SHAPE, with the shape flat or grid.
Each job is a forked process, so that PyTorch is imported only once.
"""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

backend, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
RANKS, ROWS, COLUMNS = 4, 64, 8192 if backend == "nccl" else 8


def train(name):
    fault, faulty, shape = name.split("-")
    os.environ["SLURM_JOB_ID"], device = name, "cuda" if backend == "nccl" else "cpu"
    dist.init_process_group(backend, f"file://{folder}/{name}.store", rank=rank, world_size=RANKS)
    pairs = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])] if shape == "grid" else [None] * 4
    weights, has_begun = torch.ones(4096, device=device), False
    while True:
        is_planted = has_begun and rank == int(faulty)
        time.sleep(0.2 + is_planted * {"late": 0.3, "stuck": 3600}.get(fault, 0))
        if is_planted and fault == "stopped":
            os.kill(os.getpid(), signal.SIGSTOP)
        if has_begun and fault == "pipe":
            if rank:
                dist.recv(weights, rank - 1)
            time.sleep(0.1)
            if rank < RANKS - 1:
                dist.send(weights, rank + 1)
        weights.fill_(rank == 0 and (folder / f"{name}.begin").exists())
        if is_planted and fault == "mismatch":
            dist.broadcast(weights, rank, pairs[rank // 2])
        else:
            dist.all_reduce(weights, group=pairs[rank // 2])
        dist.all_reduce(weights, group=pairs[2 + rank % 2])
        rows = [ROWS * (3 if has_begun and fault == "hot" and peer == int(faulty) else 1) for peer in range(RANKS)]
        tokens, received = (torch.ones(count, COLUMNS, device=device) for count in (sum(rows), rows[rank] * RANKS))
        dist.all_to_all_single(received, tokens, [rows[rank]] * RANKS, rows)
        has_begun = bool(weights[0].item())


for job in sys.argv[4:]:
    multiprocessing.get_context("fork").Process(target=train, args=(job,)).start()
