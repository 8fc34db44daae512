import pytest

from netmon.base.errors import InputError
from netmon.model.links import normal_guid, switch_wait_tick_bytes
from netmon.topology.routes import NO_ROUTE, Routes
from tests.topology.fabrics import build, end, guid, three_tiers, two_tiers


def without(cables, *names):
    return [cable for cable in cables if not cable[1].startswith(names)]


FABRICS = {
    "two tiers": two_tiers(),
    "one host a leaf": two_tiers(hosts=1),
    "a server on a spine": [*two_tiers(), ("spine0", "ufm mlx5_0")],
    "a server on a spine of two leaves": [*two_tiers(leaves=2, hosts=2), ("spine0", "ufm mlx5_0")],
    "servers on every spine, and a leaf with fewer": [
        *without(two_tiers(), "gpu0-1", "gpu0-2", "gpu0-3"),
        *((f"spine{s}", f"ufm{u} mlx5_{s}") for s in range(2) for u in range(2)),
    ],
    "a leaf whose hosts are off": without(two_tiers(), "gpu3"),
    "SHARP and a router on spines": [
        *two_tiers(hosts=1),
        ("spine0", "Mellanox Aggregation Node"),
        ("spine1", "router"),
    ],
    "three tiers": three_tiers(),
    "three tiers, two pods": three_tiers("ab"),
    "a server on a core": [*three_tiers(), ("core00", "ufm mlx5_0")],
    "a small leaf in a pod": without(three_tiers(), "gpua0-1", "gpua0-2", "gpua0-3"),
    "an empty leaf in a pod": without(three_tiers(), "gpua0"),
    "an empty pod": without(three_tiers(), "gpua"),
    "a mesh of leaves": [
        *two_tiers(leaves=5, spines=0),
        *((f"leaf{a}", f"leaf{b}") for a in range(5) for b in range(a)),
    ],
}


@pytest.mark.parametrize("name", FABRICS)
def test_tiers(name):
    tiers = {(switch.name[:4], switch.tier) for switch in build(FABRICS[name]).switches.values()}
    assert {("leaf", 0)} <= tiers <= {("leaf", 0), ("spin", 1), ("core", 2)}


def test_ports_know_where_they_lead_and_their_parallel_paths():
    fabric = build([*two_tiers(), ("leaf0", "leaf1"), ("leaf0", "leaf1"), ("leaf0", "router")])
    assert [fabric.facing(end("leaf0", port)) for port in (1, 5, 7, 9, 10)] == [
        "host",
        "up",
        "sideways",
        "router",
        None,
    ]
    assert fabric.facing(end("spine0", 1)) == "down"
    assert fabric.siblings(end("leaf0", 5)) == [end("leaf0", 6)]
    assert fabric.siblings(end("spine0", 3)) == [end("spine1", 3)]
    assert fabric.siblings(end("leaf0", 7)) == [end("leaf0", 8)]
    assert fabric.siblings(end("leaf0", 1)) == fabric.siblings(end("nowhere", 1)) == []
    assert fabric.link(end("leaf1", 2)).label == "leaf1/2 -> gpu1-1/mlx5_0/1"
    assert fabric.link(end("leaf1", 60)).to is None
    assert {switch.name for switch in fabric.parents(guid("leaf2"))} == {"spine0", "spine1"}


def test_oversubscription_goes_by_rates():
    fabric = build([("leaf0", "a mlx5_0", "2x HDR"), ("leaf0", "b mlx5_0", "4x HDR"), ("leaf0", "spine0", "4x EDR")])
    assert fabric.oversubscription(guid("leaf0")) == 3
    assert fabric.oversubscription(guid("spine0")) is None


def test_names():
    hosts = ["localhost HCA-1", "MT4123 ConnectX6   Mellanox Technologies", "gpu1 HCA-2"]
    cables = [("MF0;leaf1:MQM9700/U1", host) for host in hosts] + [("MF0;big:CS8500/L01/U1", "MF0;big:CS8500/S01/U1")]
    fabric = build(cables)
    assert {s.name for s in fabric.switches.values()} == {"leaf1", *map(guid, cables[-1])}
    assert [(a.node, a.device) for a in fabric.hosts] == [(None, None), (None, None), ("gpu1", "HCA-2")]


@pytest.mark.parametrize(("shift", "rails"), [(0, [0, 1, 2]), (1, [])])
def test_rails_need_the_same_adapter_on_each_leaf(shift, rails):
    cables = [
        (f"leaf{(card + shift * node) % 3}", f"gpu{node} mlx5_{card}" if node else f"gpu0 HCA-{card + 1}")
        for node in range(3)
        for card in range(3)
    ]
    fabric = build(cables)
    assert [fabric.rails[leaf.guid] for leaf in fabric.leaves if leaf.guid in fabric.rails] == rails
    assert len(fabric.leaves_of("gpu1")) == 3


def test_guids():
    for text in ("0x2C90300001001", "0002:c903:0000:1001", "00:02:c9:03:00:00:10:01", " 2c90300001001\n"):
        assert normal_guid(text) == "0x0002c90300001001"
    for text in ("", "0x", "leaf1", "1" * 17):
        with pytest.raises(InputError):
            normal_guid(text)


def test_the_chip_decides_the_wait_tick():
    assert switch_wait_tick_bytes(0xD2F0, "EDR", 4) == switch_wait_tick_bytes(None, "NDR", 2) == 8
    assert switch_wait_tick_bytes(0xCF08, "EDR", 4) == switch_wait_tick_bytes(None, "EDR", 4) == 128
    assert switch_wait_tick_bytes(0xCF08, "EDR", 1) == 32


def test_a_trace_follows_the_tables_and_gives_up_on_a_loop_or_a_gap():
    fabric = build(two_tiers(leaves=2, hosts=1))
    source, target = guid("gpu0-0 mlx5_0"), guid("gpu1-0 mlx5_0")

    def trace(**ports):
        before = bytes([NO_ROUTE]) * fabric.adapters[target].lid
        return Routes({guid(name): before + bytes([port]) for name, port in ports.items()}).trace(
            fabric, source, target
        )

    assert trace(leaf0=3, spine1=2, leaf1=1) == [(source, 1), end("leaf0", 3), end("spine1", 2), end("leaf1", 1)]
    assert trace(leaf0=3, spine1=1) is None
    assert trace(leaf0=3, leaf1=1) is None
    assert trace(leaf0=9) is None
    assert trace(leaf0=1) is None
