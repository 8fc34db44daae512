"""Checks that keep a probe from harming a node."""

from __future__ import annotations

import contextlib
import hashlib
import socket
from collections.abc import Iterator, Sequence

from netmon.base.errors import ProbeError
from netmon.model.report import Gpu


@contextlib.contextmanager
def one_probe_at_a_time(node: str, probe_id: str) -> Iterator[None]:
    """Holds the node's probe lock, or raises ProbeError if another probe has it.

    The locks are abstract sockets, which need no file or privilege, and are released when their process ends.
    """
    with socket.socket(socket.AF_UNIX) as this_probe, socket.socket(socket.AF_UNIX) as any_probe:
        # The first rank of this probe on the node takes the lock for the others.
        if _claim(this_probe, f"{node}/{probe_id}") and not _claim(any_probe, node):
            raise ProbeError(f"another probe is running on {node}")
        yield


def _claim(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind("\0netmon-probe-" + hashlib.sha256(name.encode()).hexdigest()[:32])
    except OSError:
        return False
    return True


def refuse_busy_gpus(uuids: Sequence[str], gpus: Sequence[Gpu], how_to_force: str) -> None:
    """Raises ProbeError if a GPU may be in use. `uuids` are the probe's GPUs, as torch prints them."""
    by_uuid = {(gpu.uuid or "").removeprefix("GPU-"): gpu for gpu in gpus}
    for uuid in uuids:
        gpu = by_uuid.get(uuid.removeprefix("GPU-"))
        if gpu is None or gpu.busy is None:
            raise ProbeError(f"NVML cannot tell whether GPU {uuid} has a job on it; {how_to_force}")
        if gpu.busy:
            raise ProbeError(f"GPU {gpu.index} has a job on it; {how_to_force}")


def refuse_other_jobs(own_job: str | None, jobs: Sequence[str], only_in_allocation: bool, how_to_force: str) -> None:
    """Raises ProbeError if another job is on the node, or if a required allocation is missing.

    A site may require one because, outside an allocation, Slurm could start a job during the probe.
    """
    if others := [job for job in jobs if job != own_job]:
        raise ProbeError(f"Slurm job {others[0]} is on the node; {how_to_force}")
    if only_in_allocation and own_job is None:
        raise ProbeError("it takes probes only from inside an allocation: run the command under salloc --exclusive")
