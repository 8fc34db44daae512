"""Joins the other ranks and runs the tasks that rank 0 is given, until it is told to stop."""

from __future__ import annotations

import itertools
import json
import threading
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from . import measure
from .channel import Channel, Message, describe
from .roll_call import RollCall


def hello() -> Message:
    torch.set_num_threads(1)
    versions, gpus = {"torch": str(torch.__version__)}, []
    if torch.cuda.is_available() and dist.is_nccl_available():
        # Neither call creates a CUDA context, so a busy GPU is not disturbed.
        gpus = [str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())]
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
    return {"versions": versions, "gpus": gpus}


def _connect(join: Message, listen_fd: int | None = None) -> dist.Store:
    store = dist.TCPStore(
        join["address"],
        join["port"],
        is_master=listen_fd is not None,
        timeout=timedelta(seconds=join["join_seconds"]),
        wait_for_workers=False,
        # Without this socket, the store would listen on every address, with no authentication.
        master_listen_fd=listen_fd,
    )
    store.set_timeout(timedelta(seconds=join["deadline_seconds"] + 5))
    return dist.PrefixStore(join["prefix"], store)


def serve(channel: Channel, join: Message) -> None:
    started = time.monotonic()
    # torch retries long after its own timeout, so a timer enforces it.
    give_up = threading.Timer(join["join_seconds"], _unreachable, (channel, join, "no answer"))
    give_up.start()
    try:
        store = _connect(join, join["listen_fd"])
        store.set(f"member/{join['rank']}", json.dumps(join["member"]))
        roll_call = RollCall(channel, _connect(join), join, started)
    except RuntimeError as error:
        _unreachable(channel, join, describe(error))
    give_up.cancel()
    roll_call.start()
    try:
        _run_tasks(channel, store, roll_call, join)
    except Exception as error:  # noqa: BLE001
        roll_call.report_error(describe(error))


def _unreachable(channel: Channel, join: Message, cause: str) -> None:
    where = f"{join['address']}:{join['port']}"
    channel.finish("failed", message=f"could not be reached at {where} ({cause})", ranks=[0])


def _get(store: dist.Store, key: str) -> Any:
    return json.loads(store.get(key))


def _run_tasks(channel: Channel, store: dist.Store, roll_call: RollCall, join: Message) -> None:
    rank, world = join["rank"], join["world"]
    if rank == 0:
        channel.send("joined", members=[_get(store, f"member/{other}") for other in range(world)])
    for number in itertools.count():
        if rank == 0:
            store.set(f"task/{number}", json.dumps(channel.receive()))
        task = _get(store, f"task/{number}")
        if "stop" in task:
            roll_call.leave("stopped")
        roll_call.begin(number, task["ranks"])
        if rank in task["ranks"]:
            channel.send("begin")
            result = measure.run(task, dist.PrefixStore(f"group/{number}", store), join, channel, roll_call.step)
            store.set(f"result/{number}/{rank}", json.dumps(result))
            roll_call.step()
        if rank == 0:
            channel.send("results", ranks=[_get(store, f"result/{number}/{other}") for other in task["ranks"]])
