import pytest

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats.slurm_writer import format_blocks, format_tree
from netmon.formats.topology import parse_topology
from tests.needs import sample
from tests.topology.fabrics import build, railed, three_tiers, two_tiers


def entries(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def test_a_plain_tree_keeps_its_leaves_and_joins_its_spines():
    assert format_tree(build(two_tiers(leaves=2, hosts=2))).splitlines() == [
        "SwitchName=leaf0 Nodes=gpu0-[0-1]",
        "SwitchName=leaf1 Nodes=gpu1-[0-1]",
        "# group1 stands for spine0, spine1.",
        "SwitchName=group1 Switches=leaf[0-1]",
    ]


def test_three_tiers_stay_three():
    again = parse_topology(format_tree(build(three_tiers())))
    assert sorted(switch.tier for switch in again.switches.values()) == [0] * 8 + [1] * 4 + [2]


def test_the_leaves_of_all_rails_are_one_block_despite_a_missing_cable():
    cables = [cable for cable in railed() if cable[1] != "gpu1 mlx5_2"]
    assert entries(format_blocks(build(cables))) == [
        "BlockName=group1 Nodes=gpu[0-3]",
        "BlockName=group2 Nodes=gpu[4-7]",
        "BlockSizes=4,8",
    ]


def test_subnets_with_no_path_between_them_share_no_root():
    again = parse_topology(format_tree(build(two_tiers(pod="a") + two_tiers(pod="b"))))
    assert sum(not again.parents(guid) for guid in again.switches) == 2


@pytest.mark.parametrize("name", ["ndr-dgx-40sw.txt", "ports-plafrim.txt", "mixed-small-lab.txt"])
def test_each_node_of_a_real_fabric_is_under_one_switch_and_one_root(name):
    topology = parse_topology(read_text(sample(f"ibnetdiscover/{name}")))
    tree, blocks = parse_topology(format_tree(topology)), parse_topology(format_blocks(topology))
    for again in (tree, blocks):
        assert sorted(node for switch in again.switches.values() for node in switch.nodes) == topology.nodes
    assert sum(not tree.parents(guid) for guid in tree.switches) == 1


def test_a_fabric_without_names_is_refused():
    with pytest.raises(InputError, match="names its node"):
        format_tree(build([("leaf", "MT4129 ConnectX7 Mellanox Technologies")]))
