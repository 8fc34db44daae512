"""Runs one rank of a probe that torchrun or srun started, with no collector."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from netmon.base.errors import ProbeError
from netmon.model.probe import Plan
from netmon.model.scaling import Scaling
from netmon_agent.probes import addresses, conductor, guards
from netmon_agent.probes.launchers import Launch, read_launch
from netmon_agent.probes.session import RankFailure, Seat, Session, worker_environment
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings


def run_rank(
    settings: AgentSettings, sysfs_root: Path, plan: Plan, collapse_ratio: float, progress: conductor.Progress
) -> Scaling | None:
    """Runs this rank, and returns the result on rank 0 and None on the others.

    If another rank exited with the verdict's status, the launcher would kill rank 0 before it had finished printing.
    """
    launch = read_launch(os.environ)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A normal exit also kills the worker.
    with Sampler(settings, sysfs_root) as sampler, joined_session(settings, sampler, plan, launch) as session:
        if launch.rank == 0:
            return conductor.lead(session, conductor.Brief(plan, collapse_ratio), launch.rank_nodes, progress)
        try:
            session.follow()
        except RankFailure as failure:
            summary = conductor.describe_failure(failure, launch.rank_nodes).summary
            if 0 in failure.ranks:  # Rank 0 may be unable to report its own failure.
                raise ProbeError(summary) from None
            progress(f"rank {launch.rank}: {summary}")
    return None


@contextlib.contextmanager
def joined_session(settings: AgentSettings, sampler: Sampler, plan: Plan, launch: Launch) -> Iterator[Session]:
    node, probe = settings.node_name(), settings.probe
    address = addresses.address_of(probe.interface) if probe.interface else _own_address(launch)
    environment = worker_environment(probe, plan, addresses.interface_with(address), launch.one_node)
    with contextlib.ExitStack() as stack:
        probe_id = f"{launch.master}:{launch.port}" if launch.world > 1 else str(os.getpid())
        stack.enter_context(guards.one_probe_at_a_time(node, probe_id))
        session = stack.enter_context(Session(probe, sampler, environment, plan.deadline_seconds))
        master, port = launch.master, launch.port
        if launch.rank == 0 and not launch.has_store:
            # The other ranks connect to the master's name, which may not be on the probe interface.
            with addresses.listen(_own_address(launch) if launch.world > 1 else "127.0.0.1", port) as listener:
                master, port = listener.getsockname()[:2]
                gpus = session.start(1, listener)
        else:
            gpus = session.start(1)
        gpu = _pick_gpu(gpus, launch)
        if gpu is not None and not plan.force:
            guards.refuse_busy_gpus([gpus[gpu]], sampler.read(everything=True).gpus, "--force probes it anyway")
        seat = Seat(launch.rank, launch.node_index, launch.local_rank, gpu)
        session.join([seat], node, launch.world, master, port, f"netmon/{launch.attempt}")
        yield session


def _own_address(launch: Launch) -> str:
    address = addresses.address_towards(launch.master)
    if launch.one_node or not ipaddress.ip_address(address).is_loopback or not _is_own_name(launch.master):
        return address
    # Debian maps a host's own name to 127.0.1.1, where no other node could reach it.
    return addresses.default_address() or address


def _pick_gpu(gpus: list[str], launch: Launch) -> int | None:
    if not gpus:
        return None
    if len(gpus) == 1:  # Slurm may show each task only its own GPU.
        return 0
    if launch.local_rank >= len(gpus):
        raise ProbeError(f"local rank {launch.local_rank} has no GPU: start one rank for each of the {len(gpus)} GPUs")
    return launch.local_rank


def _is_own_name(host: str) -> bool:
    return host.partition(".")[0] == socket.gethostname().partition(".")[0] != "localhost"
