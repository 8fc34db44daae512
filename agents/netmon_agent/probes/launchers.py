"""Reads this process's rank and peers from the variables that torchrun, srun or a shell loop has set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from netmon.base import hostlists
from netmon.base.errors import InputError


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    world: int = 1
    local_rank: int = 0
    node_index: int = 0
    master: str = "127.0.0.1"
    port: int = 0
    has_store: bool = False  # True if torchrun already serves a store at master:port.
    attempt: str = "0"
    rank_nodes: tuple[str, ...] = ()  # If the launcher gives these, a missing rank's node can be named.
    one_node: bool = True


def _number(environ: Mapping[str, str], name: str, default: int | None = None) -> int:
    text = environ.get(name, "").strip()
    if not text and default is not None:
        return default
    if not text.isdecimal() or len(text) > 12:
        raise InputError(f"{name} must be a whole number, and is {text!r}" if text else f"{name} is not set")
    return int(text)


def read_launch(environ: Mapping[str, str]) -> Launch:
    # torchrun comes first, since it often runs under srun.
    if "RANK" in environ:
        launch = _torchrun(environ)
    elif "SLURM_STEP_NUM_TASKS" in environ:
        launch = _srun(environ)
    elif _number(environ, "OMPI_COMM_WORLD_SIZE", 1) > 1:
        raise InputError("start probes with torchrun or srun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT")
    else:
        return Launch()
    if launch.rank >= launch.world:
        raise InputError(f"this is rank {launch.rank}, but there are only {launch.world} ranks")
    if launch.port > 65535:
        raise InputError(f"MASTER_PORT {launch.port} is not a port")
    return launch


def _torchrun(environ: Mapping[str, str]) -> Launch:
    rank, world = _number(environ, "RANK"), _number(environ, "WORLD_SIZE")
    local_rank = _number(environ, "LOCAL_RANK", 0)
    if not environ.get("MASTER_ADDR"):
        raise InputError("RANK is set, but MASTER_ADDR is not")
    return Launch(
        rank=rank,
        world=world,
        local_rank=local_rank,
        node_index=_number(environ, "GROUP_RANK", rank - local_rank),
        master=environ["MASTER_ADDR"],
        port=_number(environ, "MASTER_PORT"),
        has_store=environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        attempt=environ.get("TORCHELASTIC_RESTART_COUNT", "0"),
        one_node=_number(environ, "LOCAL_WORLD_SIZE", 1) == world,
    )


def _srun(environ: Mapping[str, str]) -> Launch:
    nodes = hostlists.expand(environ.get("SLURM_STEP_NODELIST", ""))
    world = _number(environ, "SLURM_STEP_NUM_TASKS")
    # The port is below the ephemeral range, and differs between steps that may share a node.
    port = 20000 + (_number(environ, "SLURM_JOB_ID", 0) * 16 + _number(environ, "SLURM_STEP_ID", 0)) % 10000
    return Launch(
        rank=_number(environ, "SLURM_PROCID"),
        world=world,
        local_rank=_number(environ, "SLURM_LOCALID"),
        node_index=_number(environ, "SLURM_NODEID"),
        master=environ.get("MASTER_ADDR") or nodes[0],
        port=_number(environ, "MASTER_PORT", port),
        rank_nodes=_block_layout(nodes, world)
        if environ.get("SLURM_DISTRIBUTION", "block").startswith("block")
        else (),
        one_node=len(nodes) == 1,
    )


def _block_layout(nodes: list[str], world: int) -> tuple[str, ...]:
    return () if world % len(nodes) else tuple(node for node in nodes for _ in range(world // len(nodes)))
