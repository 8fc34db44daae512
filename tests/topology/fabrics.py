"""Small fabrics written as lists of cables."""

import zlib
from collections import Counter

from netmon.formats.topology import parse_topology
from netmon.topology.graph import End


def guid(name):
    return f"0x{zlib.crc32(name.encode()):016x}"


def end(name, port):
    return End(guid(name), port)


def ports_text(cables):
    """As `ibnetdiscover -p` prints them. A name with a space is an adapter's; ports are taken in order."""
    used, lids, lines = Counter(), {}, []

    def side(name):
        used[name] += 1
        type_ = "RT" if name.startswith("router") else "CA" if " " in name else "SW"
        return f"{type_} {lids.setdefault(name, len(lids) + 1)} {used[name]} {guid(name)}"

    for a, b, *rate in cables:
        near, far, rate = side(a), side(b), rate[0] if rate else "4x NDR"
        lines += [f"{near} {rate} - {far} ( '{a}' - '{b}' )", f"{far} {rate} - {near} ( '{b}' - '{a}' )"]
    return "\n".join(lines) + "\n"


def build(cables):
    return parse_topology(ports_text(cables))


def two_tiers(leaves=4, spines=2, hosts=4, pod=""):
    cables = [(f"leaf{pod}{a}", f"gpu{pod}{a}-{h} mlx5_0") for a in range(leaves) for h in range(hosts)]
    return cables + [(f"leaf{pod}{a}", f"spine{pod}{b}") for a in range(leaves) for b in range(spines)]


def three_tiers(pods="abcd"):
    cables = [cable for pod in pods for cable in two_tiers(leaves=2, pod=pod)]
    return cables + [(f"spine{pod}{b}", f"core{b}{c}") for pod in pods for b in range(2) for c in range(2)]


def railed(groups=2, nodes=4, rails=4, spines=2):
    """Each group of nodes has a leaf for each rail: gpu5's mlx5_2 is on leaf1-2."""
    leaves = [(group, rail) for group in range(groups) for rail in range(rails)]
    cables = [(f"leaf{g}-{r}", f"gpu{g * nodes + n} mlx5_{r}") for g, r in leaves for n in range(nodes)]
    return cables + [(f"leaf{g}-{r}", f"spine{spine}") for g, r in leaves for spine in range(spines)]
