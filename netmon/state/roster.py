"""What is remembered of the nodes and cables across a restart, so that one that is gone is missed."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from netmon.model.report import Gpu, HostPort
from netmon.state.fabric import LostEnd
from netmon.state.tracks import GpuTrack, NodeTrack, PortTrack


class KnownPort(Struct):
    port: HostPort  # without its counters
    best_gbps: float


class KnownNode(Struct):
    name: str
    seen_at: float
    ports: list[KnownPort] = []
    best_nvlinks: dict[int, int] = {}


LostCables = list[LostEnd]
Sweepers = dict[str, tuple[float, float]]


def remember(node: NodeTrack) -> KnownNode:
    ports = [KnownPort(replace(track.port, counters={}), track.best_gbps) for track in node.ports.values()]
    return KnownNode(node.name, node.seen_at, ports, {index: gpu.best_nvlinks for index, gpu in node.gpus.items()})


def recall(known: KnownNode) -> NodeTrack:
    return NodeTrack(
        name=known.name,
        ports={entry.port.key: PortTrack(entry.port, entry.best_gbps) for entry in known.ports},
        gpus={index: GpuTrack(Gpu(index=index), best) for index, best in known.best_nvlinks.items()},
        seen_at=known.seen_at,
    )
