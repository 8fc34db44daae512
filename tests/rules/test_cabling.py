from netmon.base.text import read_text
from netmon.formats.topology import parse_topology
from netmon.rules.fabric.cabling import cabling_findings
from tests.needs import sample
from tests.topology.fabrics import build, ports_text, three_tiers, two_tiers


def test_twelve_short_leaves_are_one_finding():
    [finding] = cabling_findings(parse_topology(read_text(sample("ibnetdiscover/ndr-dgx-40sw.txt"))))
    assert finding.severity == "info"
    assert finding.summary.startswith("12 of 31 leaves")
    assert sorted(leaf["uplinks"] for leaf in finding.evidence["leaves"]) == [14, 15, 15, *[16] * 7, 17, 17]


def test_a_missing_uplink_names_the_leaf_and_its_nodes():
    [finding] = cabling_findings(build(two_tiers(hosts=2)[:-1]))
    assert "leaf3 (1 of 2)" in finding.summary
    assert finding.affected == ["gpu3-0", "gpu3-1"]


def test_leaves_are_compared_only_with_their_like():
    assert not cabling_findings(build(two_tiers()))
    assert not cabling_findings(build([*two_tiers(), ("leaf0", "spine0")]))
    assert not cabling_findings(build([*two_tiers(), ("mgmt", "login mlx5_0"), ("mgmt", "spine0")]))
    wider_pod = [(f"leaf{pod}{a}", f"spine{pod}0") for pod in "abc" for a in range(2)]
    assert not cabling_findings(build(three_tiers() + wider_pod))


def test_part_of_a_fabric_shows_nothing():
    assert not cabling_findings(parse_topology("\n".join(ports_text(two_tiers()).splitlines()[:-3])))
