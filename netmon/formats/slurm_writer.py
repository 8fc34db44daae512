"""Writes a topology as Slurm's topology.conf, for the tree plugin or for the block plugin.

Slurm wants each node under one switch. So the leaves of a node's rails become one switch, as do parallel spines.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.base.text import natural_key, printable
from netmon.model.racks import Rack
from netmon.topology.graph import Topology

# Slurm reads the digits at the end of a name as one number, which must not overflow.
_SAFE_NAME = re.compile(r"(?!.*\d{10})[A-Za-z][A-Za-z0-9_.-]{0,62}")
_NODE_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_NAMED_SWITCHES = 8


@dataclass
class _Group:
    """Some of the fabric's switches, which are one switch to Slurm."""

    guids: set[str]
    nodes: list[str] = field(default_factory=list)
    children: list[_Group] = field(default_factory=list)
    name: str = ""

    def walk(self) -> Iterator[_Group]:
        for child in self.children:
            yield from child.walk()
        yield self


def format_tree(topology: Topology) -> str:
    lines = []
    for group in _groups(topology):
        below = f"Nodes={_hostlist(group.nodes)}" if group.nodes else ""
        below = below or f"Switches={_hostlist(child.name for child in group.children)}"
        lines += [*_comment(topology, group), f"SwitchName={group.name} {below}"]
    return "\n".join(lines) + "\n"


def format_blocks(topology: Topology) -> str:
    """Blocks under the same spines are listed together, since Slurm joins neighbouring blocks into larger ones."""
    lines, blocks = [], [group for group in _groups(topology) if group.nodes]
    for group in blocks:
        lines += [*_comment(topology, group), f"BlockName={group.name} Nodes={_hostlist(group.nodes)}"]
    return _with_sizes(lines, [len(group.nodes) for group in blocks])


def format_racks(racks: Sequence[Rack]) -> str:
    """Writes a block for each NVLink domain."""
    lines = []
    for number, rack in enumerate(racks, 1):
        if odd := next((name for name in rack.nodes if not _NODE_NAME.fullmatch(name)), None):
            raise InputError(f"{odd!r} cannot be a node's name in topology.conf")
        lines.append(printable(f"# rack{number} is the NVLink domain {rack.nvlink_domain}."))
        lines.append(f"BlockName=rack{number} Nodes={_hostlist(rack.nodes)}")
    return _with_sizes(lines, [len(rack.nodes) for rack in racks])


def _with_sizes(lines: list[str], node_counts: list[int]) -> str:
    """Some releases of Slurm do not start if a block has fewer nodes than the first size."""
    sizes = [min(node_counts) << doublings for doublings in range(len(node_counts).bit_length())]
    return "\n".join([*lines, f"BlockSizes={','.join(map(str, sizes))}"]) + "\n"


def _groups(topology: Topology) -> list[_Group]:
    """Returns all groups with their names, each after those below it."""
    if not topology.nodes:
        raise InputError("no adapter's description names its node, so there is nothing to tell Slurm")
    roots, level = [], _leaf_groups(topology)
    while level:
        above = [(group, {up.guid for guid in group.guids for up in topology.parents(guid)}) for group in level]
        roots += [group for group, parents in above if not parents]
        level = _joined([(group, parents) for group, parents in above if parents])
    # Slurm starts no job across two roots, so those with any path between them get one above.
    tops = _joined([(root, _reachable(topology, root.guids)) for root in roots])
    roots = [top.children[0] if len(top.children) == 1 else _Group(set(), children=top.children) for top in tops]
    groups = [group for root in roots for group in root.walk()]
    taken = {switch.name for switch in topology.switches.values()}
    spare = (name for number in count(1) if (name := f"group{number}") not in taken)
    for group in groups:
        own = topology.switches[min(group.guids)].name if len(group.guids) == 1 else ""
        is_free = all(other.name != own for other in groups)
        group.name = own if _SAFE_NAME.fullmatch(own) and is_free else next(spare)
    return groups


def _leaf_groups(topology: Topology) -> list[_Group]:
    """A node with a missing or a stray cable joins the nodes with which it shares most of its leaves."""
    alike: dict[frozenset[str], list[str]] = defaultdict(list)
    for node in sorted(topology.nodes, key=natural_key):
        alike[frozenset(leaf.guid for leaf in topology.leaves_of(node))].append(node)
    groups: list[_Group] = []
    for leaves, nodes in sorted(alike.items(), key=lambda item: (-len(item[1]), -len(item[0]))):
        nearest = max(groups, key=lambda group: len(group.guids & leaves), default=None)
        if nearest and 2 * len(nearest.guids & leaves) >= len(leaves):
            nearest.nodes += nodes
        else:
            groups.append(_Group(set(leaves), nodes))
    return sorted(groups, key=lambda group: natural_key(group.nodes[0]))


def _joined(below: list[tuple[_Group, set[str]]]) -> list[_Group]:
    """Returns a parent for each set of groups whose switches above overlap."""
    parents: list[_Group] = []
    for group, guids in below:
        same = [parent for parent in parents if parent.guids & guids]
        parents = [parent for parent in parents if not parent.guids & guids]
        children = [child for parent in same for child in parent.children]
        parents.append(_Group(guids.union(*(parent.guids for parent in same)), children=[*children, group]))
    return parents


def _reachable(topology: Topology, guids: set[str]) -> set[str]:
    found, rim = set(guids), guids
    while rim:
        rim = {far.guid for guid in rim for far in topology.peers(guid).values() if far.guid in topology.switches}
        rim -= found
        found |= rim
    return found


def _comment(topology: Topology, group: _Group) -> Iterator[str]:
    names = sorted((topology.switches[guid].name for guid in group.guids), key=natural_key)
    if names and names != [group.name]:
        rest = f" and {len(names) - _NAMED_SWITCHES} more" if len(names) > _NAMED_SWITCHES else ""
        yield printable(f"# {group.name} stands for {', '.join(names[:_NAMED_SWITCHES])}{rest}.")


def _hostlist(names: Iterable[str]) -> str:
    """Only the number that ends a name goes into brackets, since older releases of Slurm take no text after them."""
    numbers: dict[str, list[str]] = defaultdict(list)
    whole = []
    for name in names:
        stem = name.rstrip("0123456789")
        if 0 < len(name) - len(stem) < 10:
            numbers[stem].append(name[len(stem) :])
        else:
            whole.append(name)
    return ",".join(sorted([*whole, *(stem + hostlists.compress(own) for stem, own in numbers.items())]))
