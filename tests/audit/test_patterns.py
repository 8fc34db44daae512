"""Audits with no plan."""

import re

import pytest

from netmon.formats.routes import format_routes
from netmon.topology.routes import Routes
from tests.audit.auditing import Wired, audit_of, audited, kinds, said, serious
from tests.needs import sample
from tests.topology.fabrics import guid, railed, three_tiers, two_tiers

SOUND = {
    "rails": railed(),
    "one leaf for all of a node's adapters": [(f"leaf{n // 4}", f"gpu{n} mlx5_{a}") for n in range(8) for a in (0, 1)],
    "two rails on a leaf": [(f"leaf{a // 2}", f"gpu{n} mlx5_{a}") for n in range(4) for a in range(4)],
    "three tiers": three_tiers(),
    "a server on other rails": [*railed(), ("leaf0-2", "ufm mlx5_0"), ("leaf0-3", "ufm mlx5_1")],
    "a login node on one of two rails": [*railed(rails=2), ("leaf0-0", "login1 mlx5_0")],
    "a login node with both adapters on one rail": [
        *railed(rails=2),
        *(("leaf0-0", f"login1 mlx5_{a}") for a in (0, 1)),
    ],
    "storage servers with the same adapters": [
        *railed(nodes=8, rails=2),
        *((f"leaf{n * a}-{a if n == 0 else 0}", f"oss{n} mlx5_{a}") for n in (0, 1) for a in (0, 1)),
    ],
    "storage servers on any free ports": [
        *railed(),
        *((f"leaf0-{(a + (n == 3)) % 2}", f"oss{n} mlx5_{a}") for n in range(4) for a in (0, 1)),
    ],
    "a model with other numbers": [*railed(), *((f"leaf0-{r}", f"gpu9 mlx5_{2 * r}") for r in range(4))],
    "a node spread over two groups": [*railed(), *((f"leaf{r // 3}-{r}", f"gpu9 mlx5_{r}") for r in range(4))],
    "a small leaf on one spine": [*two_tiers(), ("mgmt", "login mlx5_0"), ("mgmt", "spine0")],
    "an extra uplink": [*two_tiers(), ("leaf0", "spine0")],
    "uplinks dealt out in turn": [
        *two_tiers(leaves=6, spines=3),
        *((f"leaf{n}", f"spine{n % 3}") for n in range(6)),
    ],
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_fabric_passes_and_says_what_was_not_checked(tmp_path, name):
    health = audit_of(tmp_path, Wired(SOUND[name]))
    assert (health["status"], health["exit"], serious(health)) == ("healthy", 0, [])
    assert all(words in said(health) for words in ("With no plan", "subnet manager", "firmware", "Errors"))


@pytest.mark.parametrize(
    ("one", "other", "swap"),
    [
        ("gpu1 mlx5_0", "gpu1 mlx5_3", {"gpu1/mlx5_0/1", "gpu1/mlx5_3/1"}),
        ("gpu1 mlx5_0", "gpu2 mlx5_1", {"leaf0-0/2", "leaf0-1/3"}),
        ("gpu1 mlx5_2", "gpu6 mlx5_2", {"leaf0-2/2", "leaf1-2/3"}),
        (("spine0", 1), ("spine1", 2), {"spine0/1", "spine1/2"}),
    ],
)
def test_a_swap_names_the_two_ends_that_undo_it(tmp_path, one, other, swap):
    health = audit_of(tmp_path, Wired(railed()).swap(one, other))
    [finding] = serious(health)
    assert (health["exit"], finding["kind"], set(finding["evidence"]["swap"])) == (1, "miscabled", swap)
    assert all(name in finding["next_step"] for name in swap)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda own: own.move(("leaf0-1", 2), ("leaf0-2", 9)), "miscabled", "belongs on leaf0-1"),
        (lambda own: own.move(("spine1", 3), ("spine0", 20)), "miscabled", "spine0/20 belongs on spine1"),
        (lambda own: own.pull("gpu5 mlx5_2"), "link_missing", "mlx5_2 of gpu5 has no link"),
        (
            lambda own: own.pull(("leaf1-0", 6)),
            "link_missing",
            "leaf1-0 lacks 1 uplink that its peers have: 1 to spine1",
        ),
        (lambda own: own.slow("gpu5 mlx5_2", "2x NDR"), "link_degraded", "gpu5/mlx5_2/1 -> leaf1-2/2 runs at 200"),
        (lambda own: own.slow(("spine0", 1), "4x HDR"), "link_degraded", "leaf0-0/5 -> spine0/1 runs at 200"),
    ],
)
def test_one_fault_gives_one_finding(tmp_path, change, kind, words):
    [finding] = audit_of(tmp_path, change(Wired(railed())))["findings"]
    assert (finding["kind"], finding["severity"]) == (kind, "warning")
    assert words in finding["summary"]


@pytest.mark.parametrize("is_planned", [False, True])
def test_one_lane_throughout_is_a_fault_except_on_a_plane_of_xdr(tmp_path, is_planned):
    def findings(usual, odd):
        fabric = Wired(two_tiers(leaves=2))
        for cable in fabric.cables:
            fabric.slow(cable[0], usual)
        plan = fabric.text() if is_planned else None
        return serious(audit_of(tmp_path, fabric.slow("gpu0-1 mlx5_0", odd), plan))

    assert findings("1x XDR", "1x XDR") == []
    assert len(findings("1x XDR", "1x NDR")) == len(findings("4x XDR", "1x XDR")) == 1
    assert len(findings("1x NDR", "1x NDR")) == 12


def test_a_swap_is_found_among_nodes_whose_names_have_no_pattern(tmp_path):
    fabric = Wired(railed()).swap("gpu1 mlx5_0", "gpu1 mlx5_3")
    text = fabric.text(lambda name: re.sub(r"gpu(\d)", lambda found: "node-" + "abcdefgh"[int(found[1])], name))
    assert kinds(audit_of(tmp_path, text)) == ["miscabled"]


def test_two_larger_nodes_do_not_excuse_a_cluster_with_two_rails(tmp_path):
    larger = [(f"leaf0-{a % 2}", f"big{n} mlx5_{a}") for n in range(2) for a in range(4)]
    fabric = Wired([*railed(rails=2), *larger]).swap("gpu1 mlx5_0", "gpu1 mlx5_1")
    assert kinds(audit_of(tmp_path, fabric)) == ["miscabled"]


def test_servers_that_need_not_follow_the_rails_are_said_to_be_unchecked(tmp_path):
    fabric = Wired(SOUND["storage servers on any free ports"])
    assert "The places of 8 of 40 host cables are not checked" in said(audit_of(tmp_path, fabric))


def test_an_adapter_with_no_description_is_not_taken_for_a_missing_one(tmp_path):
    text = Wired(railed()).text(lambda name: "MT4129 ConnectX7 Mellanox" if name == "gpu5 mlx5_2" else name)
    assert audit_of(tmp_path, text)["status"] == "healthy"


def test_a_part_of_a_fabric_and_a_topology_conf_do_not_pass(tmp_path):
    for text in ("".join(Wired(railed()).text().splitlines(keepends=True)[:-3]), "SwitchName=a Nodes=n[1-2]\n"):
        health = audit_of(tmp_path, text)
        assert (health["status"], health["exit"], serious(health)) == ("unknown", 3, [])


def test_a_real_fabric_with_a_swap_an_absent_leaf_and_twelve_short_leaves():
    health = audited(sample("ibnetdiscover/ndr-dgx-40sw.txt"))
    assert kinds(health) == ["link_missing"] * 13 + ["miscabled"]
    assert health["findings"][0]["evidence"]["swap"] == [f"b08-p1-dgx-08-c01/HCA-{n}/1" for n in (5, 6)]


def test_real_fabrics_of_mixed_hardware_raise_only_what_differs_from_its_like():
    assert audited(sample("ibnetdiscover/mixed-small-lab.txt"))["status"] == "healthy"
    assert kinds(audited(sample("ibnetdiscover/ports-plafrim.txt"))) == ["link_degraded", "link_missing"]


def test_routes_that_all_take_one_uplink_are_noted(tmp_path):
    fabric = Wired(two_tiers())
    assert "routes is not checked on 4 of 4 leaves" in said(audit_of(tmp_path, fabric))
    (tmp_path / "routes").write_text(format_routes(Routes({guid("leaf0"): bytes([5] * 30)})))
    health = audited(tmp_path / "fabric", "--routes", tmp_path / "routes")
    [finding] = health["findings"]
    assert finding["kind"] == "routing" and "leaf0/5 carries the routes to 16 hosts" in finding["summary"]
    assert "routes is not checked on 3 of 4 leaves" in said(health)
