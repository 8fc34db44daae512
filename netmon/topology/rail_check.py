"""Finds host cables that break the pattern of the rails, with no plan to go by.

Nodes are compared only with those that have the same adapters, since other models number theirs differently.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from netmon.topology.graph import Adapter, Topology, device_number

Slot = tuple[int | str, int]  # This is an adapter's number or name, and its port.
Layout = frozenset[tuple[Slot, str]]  # This has the leaf of each of a node's adapters.


class Misplaced(NamedTuple):
    adapter: Adapter
    leaf: str
    home: str | None  # Its neighbours have the same adapter on this leaf.


class Lacking(NamedTuple):
    node: str
    device: str
    port: int
    home: str | None


@dataclass
class RailCheck:
    nodes: set[str] = field(default_factory=set)  # These had enough of their like to be compared.
    swaps: list[tuple[Misplaced, Misplaced]] = field(default_factory=list)
    strays: list[Misplaced] = field(default_factory=list)
    lacking: list[Lacking] = field(default_factory=list)


def slot_of(adapter: Adapter) -> Slot:
    return device_number(adapter.device or ""), adapter.port


def name_stem(node: str) -> str:
    """Returns what the names of like nodes share."""
    return re.sub(r"\d+", "", node)


class _Model:
    """The nodes that have one set of adapters."""

    def __init__(self, layouts: dict[str, Layout]) -> None:
        self.layouts, self.slots = layouts, {slot for slot, _ in next(iter(layouts.values()))}
        self.stems = set(map(name_stem, layouts))
        on_leaf: dict[str, dict[str, set[Slot]]] = defaultdict(lambda: defaultdict(set))
        for node, layout in layouts.items():
            for slot, leaf in layout:
                on_leaf[leaf][node].add(slot)
        self.rails: dict[str, frozenset[Slot]] = {}  # A leaf takes these adapters from two thirds of its nodes.
        for leaf, nodes in on_leaf.items():
            [(slots, count)] = Counter(map(frozenset, nodes.values())).most_common(1)
            if count >= 2 and 3 * count >= 2 * len(nodes) and slots != self.slots:
                self.rails[leaf] = slots
        sound = Counter(layout for layout in layouts.values() if self.is_on_rails(layout))
        self.has_rails = 2 * sound.total() >= len(layouts)
        self._usual: dict[str, list[tuple[int, Layout]]] = defaultdict(list)
        for layout, count in sound.items():
            for leaf in {leaf for _, leaf in layout} if count >= 2 else ():
                self._usual[leaf].append((count, layout))

    def is_on_rails(self, layout: Layout) -> bool:
        return all(slot in self.rails.get(leaf, ()) for slot, leaf in layout)

    def bound_nodes(self) -> set[str]:
        """Returns the nodes that should follow the rails. A login or storage node may have the same adapters."""
        named = Counter(map(name_stem, self.layouts))
        sound = Counter(name_stem(node) for node, layout in self.layouts.items() if self.is_on_rails(layout))
        if len(sound) > 1 and 4 * len(sound) > sound.total():  # Such names do not tell one kind from another.
            return set(self.layouts)
        stems = {stem for stem, count in sound.items() if 2 * count > named[stem] or count == max(sound.values())}
        return {node for node in self.layouts if name_stem(node) in stems}

    def is_guest_of(self, other: _Model) -> bool:
        """True for servers with two adapters on the rails of larger nodes. They are plugged in where there is room."""
        has_fewer_cables = 2 * len(self.layouts) < len(other.slots) * len(other.layouts)
        is_smaller = len(self.slots) == 2 < len(other.slots) and has_fewer_cables
        return is_smaller and not self.rails.keys().isdisjoint(other.rails)

    def home(self, layout: Layout) -> dict[Slot, str]:
        """Returns the leaves of the nodes that share most of this layout's leaves, unless two groups tie."""
        leaves = {leaf for _, leaf in layout}
        near = {usual: count for leaf in leaves for count, usual in self._usual.get(leaf, ())}
        scores = {usual: (len(leaves & {leaf for _, leaf in usual}), len(layout & usual)) for usual in near}
        best = [usual for usual, score in scores.items() if score == max(scores.values())]
        return dict(best[0]) if len(best) == 1 and 2 * scores[best[0]][0] >= len(leaves) else {}


def check_rails(topology: Topology) -> RailCheck:
    alike: dict[frozenset[Slot], dict[str, Layout]] = defaultdict(dict)
    for node in topology.nodes if topology.has_ports else ():
        cabled = [(own, leaf) for own in topology.adapters_of(node) if (leaf := topology.switch_of(own.guid))]
        slots = frozenset(slot_of(own) for own, _ in cabled if own.device)
        if len(slots) == len(cabled):
            alike[slots][node] = frozenset((slot_of(own), leaf.guid) for own, leaf in cabled)
    models = [_Model(layouts) for slots, layouts in alike.items() if len(slots) > 1 and len(layouts) > 1]
    models = sorted((model for model in models if model.has_rails), key=lambda model: -len(model.layouts))
    result = RailCheck()
    for model in (own for own in models if not any(map(own.is_guest_of, models))):
        result.nodes |= (bound := model.bound_nodes())
        _pair(model, [own for own in _misplaced(topology, model) if own.adapter.node in bound], result)
    for slots, layouts in alike.items() if not topology.gaps else ():
        fuller = [model for model in models if slots < model.slots and 2 * len(slots) >= len(model.slots)]
        for node, layout in layouts.items() if fuller else ():
            found = (_lacking(topology, model, node, layout) for model in fuller if len(model.layouts) >= len(layouts))
            result.lacking += next(filter(None, found), [])
    result.nodes.update(own.node for own in result.lacking)
    return result


def _misplaced(topology: Topology, model: _Model) -> Iterator[Misplaced]:
    homes = {layout: model.home(layout) for layout in set(model.layouts.values())}
    for node, layout in model.layouts.items():
        leaves, home = dict(layout), homes[layout]
        for adapter in sorted(topology.adapters_of(node), key=lambda own: str(slot_of(own))) if leaves != home else ():
            if (slot := slot_of(adapter)) in leaves and leaves[slot] != home.get(slot):
                yield Misplaced(adapter, leaves[slot], home.get(slot))


def _pair(model: _Model, misplaced: list[Misplaced], result: RailCheck) -> None:
    """A cable on its own rail and another group's leaf may be meant so. It counts only as half of a swap."""
    waiting: dict[tuple[str | None, ...], list[Misplaced]] = defaultdict(list)
    for is_within_node in (True, False):
        waiting.clear()
        for own in misplaced:
            node = own.adapter.node if is_within_node else None
            if own.home and (mates := waiting[node, own.home, own.leaf]):
                result.swaps.append((mates.pop(0), own))
            else:
                waiting[node, own.leaf, own.home].append(own)
        misplaced = [own for rest in waiting.values() for own in rest]
    result.strays += [own for own in misplaced if slot_of(own.adapter) not in model.rails.get(own.leaf, model.slots)]


def _lacking(topology: Topology, model: _Model, node: str, layout: Layout) -> list[Lacking]:
    """Returns the adapters that a node lacks, if it is named like the model's nodes and is on their rails."""
    rails = [(slot, model.rails[leaf]) for slot, leaf in layout if leaf in model.rails]
    if name_stem(node) not in model.stems or any(slot not in slots for slot, slots in rails):
        return []
    if len(rails) < len(layout) and 2 * len(layout) == len(model.slots):
        return []
    home, found = model.home(layout), []
    unnamed_here = min(_unnamed_count(topology, leaf) for _, leaf in layout)
    for number, port in sorted(model.slots - {slot for slot, _ in layout}, key=str):
        leaf = home.get((number, port))
        # The adapter may be there, with a description that nobody has set.
        if leaf is None or _unnamed_count(topology, leaf) <= unnamed_here:
            own = topology.adapters_of(node)[0].device or ""
            device = f"HCA-{number + 1}" if isinstance(number, int) and own.startswith("HCA-") else number
            found.append(Lacking(node, f"{own[:4]}_{device}" if isinstance(device, int) else device, port, leaf))
    return found


def _unnamed_count(topology: Topology, leaf: str) -> int:
    peers = (topology.adapters.get(far.guid) for far in topology.peers(leaf).values())
    return sum(own.kind == "host" and own.device is None for own in peers if own)
