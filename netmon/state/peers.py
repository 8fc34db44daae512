"""The rate that nodes of the same hardware model have on each port, against which one of them can be judged."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from netmon.state.nodes import Node

_MIN_NODES = 3
_Model = tuple[tuple[tuple[str, str], ...], str | None]  # A model is the ports with their boards, and the GPU's name.


class Usual(NamedTuple):
    rate_gbps: float  # It is 0 for a port that is usually down.
    nearly_all: bool


class Peers:
    """It is updated node by node, since counting every node again for each report would take quadratic time."""

    def __init__(self) -> None:
        self.revision = 0  # It rises when the usual rate of any port changes.
        self._rates: dict[tuple[_Model, str], Counter[float]] = defaultdict(Counter)
        self._entries: dict[str, tuple[_Model, dict[str, float]]] = {}

    def update(self, node: Node) -> None:
        model = (
            tuple(sorted((key, port.port.board_id or "") for key, port in node.ports.items())),
            next((gpu.name for gpu in node.gpus.values()), None),
        )
        rates = {key: (port.port.rate_gbps or 0.0) if port.is_up else 0.0 for key, port in node.ports.items()}
        before = [self._usual(model, key) for key in rates]
        self.remove(node.name)
        self._entries[node.name] = (model, rates)
        for key, rate in rates.items():
            self._rates[model, key][rate] += 1
        self.revision += before != [self._usual(model, key) for key in rates]

    def remove(self, name: str) -> None:
        if name in self._entries:
            model, rates = self._entries.pop(name)
            for key, rate in rates.items():
                self._rates[model, key][rate] -= 1
                if not self._rates[model, key].total():
                    del self._rates[model, key]

    def most_have(self, key: str) -> bool:
        """True if several nodes, and most of all nodes, have a port of this name."""
        count = sum(rates.total() for (_, own), rates in self._rates.items() if own == key)
        return count >= 2 and 2 * count > len(self._entries)

    def usual(self, name: str) -> dict[str, Usual]:
        model, rates = self._entries.get(name, (((), None), {}))
        return {key: usual for key in rates if (usual := self._usual(model, key))}

    def _usual(self, model: _Model, key: str) -> Usual | None:
        counts = self._rates.get((model, key))
        if counts is None or (nodes := counts.total()) < 2:
            return None
        rate = max(counts, key=counts.__getitem__)
        if counts[rate] * 2 <= nodes:
            return None
        return Usual(rate, nodes >= _MIN_NODES and nodes - counts[rate] <= max(1, nodes // 20))
