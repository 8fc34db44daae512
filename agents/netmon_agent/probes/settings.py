"""The `[probe]` table. Only these settings decide what a probe may do on a node, never the collector."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from netmon.base.settings import Section


class ProbeSettings(Section, kw_only=True, frozen=True):
    enabled: bool = True  # If false, the agent takes no probe work.
    python: str | None = None  # This Python has torch (`--probe-python`). If unset, it is the agent's own.
    # The ranks meet on this interface (`--probe-interface`), and it sets `NCCL_SOCKET_IFNAME`. If unset, it is the one
    # that leads to the collector, so set it if that is loopback or a tunnel.
    interface: str | None = None
    backend: Literal["auto", "nccl", "gloo"] = "auto"  # `auto` is NCCL, or Gloo where torch sees no GPU.
    user: str = "nobody"  # A rank that root starts runs as this user.
    allow_force: bool = False  # If true, `--force` may probe a node that has someone else's job.
    only_in_allocation: bool = False  # If true, a probe that was not started inside a Slurm allocation is refused.
    # A probe that needs a larger buffer for one rank fails. The default is 4 GiB.
    max_buffer_bytes: Annotated[int, Meta(ge=4096)] = 4 << 30
    max_deadline_seconds: Annotated[float, Meta(ge=5)] = 1800.0  # A probe ends after this long, whatever it asked for.
    # A rank that is silent for this long is treated as dead.
    silence_seconds: Annotated[float, Meta(ge=1)] = 20.0
    environment: dict[str, str] = {}  # The ranks get these variables, such as `{ NCCL_IB_HCA = "=mlx5_0,mlx5_1" }`.
