"""Which findings a set of silences covers."""

import pytest

from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.silence import FoundSwitch, Silence, covering


def end(name):
    owner, _, port = name.rpartition("/")
    node, _, device = owner.partition("/")
    if device:
        return LinkEnd(node=node, device=device, port=int(port))
    return LinkEnd(switch=owner, port=int(port), guid=f"guid-{owner}")


def finding(kind, *links, **fields):
    cables = [Link.between(*map(end, link.split())) for link in links]
    return Finding(id="f", kind=kind, severity="warning", links=cables, summary="", next_step="", **fields)


def silence(until=1, **fields):
    return Silence(id=str(until), until=until, **fields)


UP, HOST = "leaf0/5 spine0/1", "n1/mlx5_0/1 leaf0/1"
FINDINGS = {
    "uplink": finding("link_flapping", UP, affected=["n1"]),
    "host link": finding("link_down", HOST, nodes=["n1"], affected=["n1"]),
    "vanished": finding("link_down", HOST, nodes=["n1"], affected=["n1"], evidence={"vanished": True}),
    "dead leaf": finding("switch_down", UP, HOST, switches=["leaf0"], affected=["n1"]),
    "dead spine": finding("switch_down", UP, switches=["spine0"], affected=["n1"]),
    "uplinks": finding("link_flapping", UP, "leaf0/6 spine0/2", switches=["leaf0"]),
    "unread leaf": finding("coverage_lost", switches=["leaf0"]),
    "unread both": finding("coverage_lost", switches=["leaf0", "spine0"]),
    "incast": finding("incast", "leaf0/1 n1/mlx5_0/1", affected=["n1", "n2"]),
    "pcie": finding("pcie_degraded", HOST, nodes=["n1"], affected=["n1"]),
    "stale": finding("node_stale", nodes=["n1"], affected=["n1"]),
    "rail": finding("link_down", HOST, "n2/mlx5_0/1 leaf1/1", nodes=["n1", "n2"]),
    "elsewhere": finding("link_down", UP, fabric="storage"),
}
ON_LEAF = {"uplink", "uplinks", "host link", "dead leaf", "unread leaf", "incast"}
ON_SPINE = {"uplink", "uplinks", "dead spine"}
ON_NODE = {"host link", "vanished", "pcie", "stale"}


@pytest.mark.parametrize(
    ("silences", "covered"),
    [
        ([], set()),
        ([{"switches": ["leaf"]}], set()),
        ([{"switches": ["leaf0"]}], ON_LEAF | {"elsewhere"}),
        ([{"switches": ["leaf0"], "fabric": "default"}], ON_LEAF),
        ([{"switches": ["leaf0"], "fabric": "storage"}], {"elsewhere"}),
        ([{"switches": ["guid-leaf0"], "fabric": "default"}], ON_LEAF - {"unread leaf"}),
        ([{"fabric": "default", "found_switches": [FoundSwitch("default", "leaf0", "guid-new")]}], ON_LEAF),
        ([{"switches": ["spine0"]}], ON_SPINE | {"elsewhere"}),
        ([{"switches": ["spine0"]}, {"switches": ["leaf0"]}], ON_LEAF | ON_SPINE | {"elsewhere", "unread both"}),
        ([{"nodes": ["n1"]}], ON_NODE),
        ([{"nodes": ["n1"]}, {"nodes": ["n2"]}], ON_NODE | {"incast", "rail"}),
        ([{"nodes": ["n1"]}, {"switches": ["leaf1"]}], ON_NODE | {"rail"}),
        ([{"links": ["guid-spine0/1"], "fabric": "default"}], ON_SPINE - {"uplinks"}),
        ([{"links": ["leaf1/1"]}, {"links": ["leaf0/1"]}], {"host link", "vanished", "pcie", "incast", "rail"}),
    ],
)
def test_silences_cover_what_they_name_and_no_other_fault(silences, covered):
    silences = [silence(**fields) for fields in silences]
    assert {name for name, own in FINDINGS.items() if covering(silences, own)} == covered


def test_a_finding_is_heard_again_as_soon_as_one_of_its_parts_is_no_longer_silenced():
    silences = [silence(10, nodes=["n1", "n2"]), silence(30, nodes=["n1"]), silence(20, links=["leaf1/1"])]
    assert [covering(silences, FINDINGS[name]).until for name in ("rail", "stale")] == [20, 30]
