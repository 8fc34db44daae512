"""The `[probe]` table. What a probe may do on a node is decided here, never by the collector."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from netmon.base.settings import Section


class ProbeSettings(Section, kw_only=True, frozen=True):
    enabled: bool = True
    python: str | None = None  # unset: the agent's own
    interface: str | None = None  # unset: the one that leads to the collector
    backend: Literal["auto", "nccl", "gloo"] = "auto"
    user: str = "nobody"  # whom a worker started by root becomes
    allow_force: bool = False
    only_in_allocation: bool = False
    max_buffer_bytes: Annotated[int, Meta(ge=4096)] = 4 << 30
    max_deadline_seconds: Annotated[float, Meta(ge=5)] = 1800.0
    # How long a rank may be silent before the others give it up.
    silence_seconds: Annotated[float, Meta(ge=1)] = 20.0
    environment: dict[str, str] = {}
