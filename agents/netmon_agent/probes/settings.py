"""The `[probe]` table. Only these settings decide what a probe may do on a node, never the collector."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from netmon.base.settings import Section


class ProbeSettings(Section, kw_only=True, frozen=True):
    enabled: bool = True
    python: str | None = None  # The default is the agent's own Python.
    interface: str | None = None  # The default is the interface that leads to the collector.
    backend: Literal["auto", "nccl", "gloo"] = "auto"
    user: str = "nobody"  # A worker that root starts runs as this user.
    allow_force: bool = False
    only_in_allocation: bool = False
    max_buffer_bytes: Annotated[int, Meta(ge=4096)] = 4 << 30
    max_deadline_seconds: Annotated[float, Meta(ge=5)] = 1800.0
    # A rank that is silent for this long is treated as dead.
    silence_seconds: Annotated[float, Meta(ge=1)] = 20.0
    environment: dict[str, str] = {}
