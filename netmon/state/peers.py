"""What nodes of the same make have on each port, as a yardstick for one of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from netmon.state.tracks import NodeTrack

_MIN_NODES = 3


class Usual(NamedTuple):
    rate_gbps: float  # 0: down
    nearly_all: bool


class Peers:
    """Kept up to date node by node, since counting every node again for each report would be quadratic."""

    def __init__(self) -> None:
        self._rates: dict[tuple[Hashable, str], Counter[float]] = defaultdict(Counter)
        self._entries: dict[str, tuple[Hashable, dict[str, float]]] = {}

    def update(self, node: NodeTrack) -> bool:
        """True if that changed what is usual for some port."""
        make = (
            tuple(sorted((key, track.port.board_id or "") for key, track in node.ports.items())),
            next((track.gpu.name for track in node.gpus.values()), None),
        )
        rates = {key: (track.port.rate_gbps or 0.0) if track.is_up else 0.0 for key, track in node.ports.items()}
        before = [self._usual(make, key) for key in rates]
        self.remove(node.name)
        self._entries[node.name] = (make, rates)
        for key, rate in rates.items():
            self._rates[make, key][rate] += 1
        return before != [self._usual(make, key) for key in rates]

    def remove(self, name: str) -> None:
        make, rates = self._entries.pop(name, (None, {}))
        for key, rate in rates.items():
            self._rates[make, key][rate] -= 1
            if not self._rates[make, key].total():
                del self._rates[make, key]

    def usual(self, name: str) -> dict[str, Usual]:
        make, rates = self._entries.get(name, (None, {}))
        return {key: usual for key in rates if (usual := self._usual(make, key))}

    def _usual(self, make: Hashable, key: str) -> Usual | None:
        counts = self._rates.get((make, key)) or Counter()
        nodes = counts.total()
        if nodes < 2:
            return None
        [(rate, count)] = counts.most_common(1)
        if count * 2 <= nodes:
            return None
        return Usual(rate, nodes >= _MIN_NODES and nodes - count <= max(1, nodes // 20))
