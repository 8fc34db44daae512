"""Works out from the cabling alone which switches are leaves, spines and cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set

Neighbours = Mapping[str, Set[str]]


def find_tiers(neighbours: Neighbours, hosts: Mapping[str, int]) -> dict[str, int]:
    """Returns each switch's distance from a leaf, given its neighbouring switches and its number of host links.

    A host does not make a leaf, since sites put management servers on spines; and a leaf stays one while its
    hosts are switched off. The fullest switches are judged first, and the others by comparison with them.
    """
    leaves: set[str] = set()
    for key in sorted(neighbours, key=lambda key: (-hosts[key], len(neighbours[key]), key)):
        if hosts[key] and not (_is_spine(key, neighbours, hosts, leaves) or _is_core(key, neighbours, hosts, leaves)):
            leaves.add(key)
    leaves |= {
        key
        for key, around in neighbours.items()
        if key not in leaves and not around & leaves and _has_twin(key, neighbours, leaves)
    }
    # The leaves of a pod with no hosts at all are found by going up to a core and down again.
    leaves |= {key for key, tier in _distances(neighbours, leaves).items() if tier == 4}
    return _distances(neighbours, leaves)


def _distances(neighbours: Neighbours, leaves: set[str]) -> dict[str, int]:
    tiers = dict.fromkeys(leaves, 0)
    rim, tier = leaves, 0
    while rim:
        rim, tier = {other for key in rim for other in neighbours[key] if other not in tiers}, tier + 1
        tiers.update(dict.fromkeys(rim, tier))
    return {key: tiers.get(key, 0) for key in neighbours}


def _is_spine(key: str, neighbours: Neighbours, hosts: Mapping[str, int], leaves: set[str]) -> bool:
    """True if it joins leaves that have far more hosts, unless those are also joined directly, as in a mesh."""
    below = leaves & neighbours[key]
    if len(below) < 2 or all(neighbours[leaf] & below for leaf in below):
        return False
    return 3 * hosts[key] <= sum(hosts[leaf] for leaf in below)


def _is_core(key: str, neighbours: Neighbours, hosts: Mapping[str, int], leaves: set[str]) -> bool:
    """True if it has few hosts, and its neighbours are the spines of several pods."""
    around = neighbours[key]
    if hosts[key] >= len(around) or around & leaves:
        return False
    fullest = (max((hosts[leaf] for leaf in leaves & neighbours[spine]), default=0) for spine in around)
    among_fuller = 2 * sum(2 * hosts[key] <= count for count in fullest) > len(around)
    return among_fuller and not _has_twin(key, neighbours, leaves)


def _has_twin(key: str, neighbours: Neighbours, leaves: set[str]) -> bool:
    """True if some leaf hangs from most of the switches that this one does."""
    shared = Counter(leaf for spine in neighbours[key] for leaf in leaves & neighbours[spine])
    return 2 * max(shared.values(), default=0) > len(neighbours[key])
