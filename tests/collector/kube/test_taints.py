"""When a node is tainted and cleared, by the real engine. tests/lab/test_kubernetes.py has the real API server."""

import msgspec
import pytest

from netmon.collector.kubernetes import api
from netmon.collector.kubernetes.taints import KEY, Tainter
from netmon.collector.settings import KubernetesSettings
from netmon.model.silence import Silence
from tests.fleet import Fleet, Node, gpu, kinds

THEIRS = {"key": KEY, "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}


class Site(Fleet):
    """Four nodes, and a stand-in for the API server."""

    def __init__(self, **settings):
        super().__init__(*(Node(f"gpu0{number}") for number in range(4)))
        self.objects = {node.name: api.Node(api.Metadata(node.name)) for node in self.nodes}
        self.conflicts, self.lists = 0, 0
        self.settings = KubernetesSettings(**{"max_tainted_ratio": 0.5, "resume_seconds": 30, **settings})
        server = type("Server", (), {"nodes": self._list, "set_taints": self._set})
        self.tainter = Tainter(server, self.engine, self.settings, lambda: self.now)

    def _list(self):
        self.lists += 1
        return msgspec.json.decode(msgspec.json.encode(list(self.objects.values())), type=list[api.Node])

    def _set(self, node, taints, annotations):
        if self.conflicts:
            self.conflicts -= 1
            raise api.ApiError("the object has been modified", 409)
        own = self.objects[node.metadata.name]
        own.spec.taints, own.metadata.annotations = taints, {key: text for key, text in annotations.items() if text}

    def tainted_after(self, seconds):
        for _ in range(seconds // 5):
            self.run(5)
            if wishes := self.tainter.wishes():
                self.tainter.grant(wishes)
        return {name: t["value"] for name, own in self.objects.items() for t in own.spec.taints if t != THEIRS}

    def pull(self, *numbers, state="DOWN"):
        for number in numbers:
            self.nodes[number].ports[1]["state"] = state


@pytest.fixture
def site():
    site = Site()
    assert (site.tainted_after(20), site.lists) == ({}, 1)
    return site


def test_a_taint_stays_until_the_node_has_been_sound_for_the_whole_period(site):
    site.objects["gpu01"].spec.taints, site.conflicts = [THEIRS], 1
    site.pull(1)
    assert site.tainted_after(30) == {"gpu01": "link_down"}
    assert site.objects["gpu01"].metadata.annotations[KEY].startswith("mlx5_1/1 is down")
    site.pull(1, state="ACTIVE")
    while site.health().findings:
        assert site.tainted_after(5)
    assert site.tainted_after(15)
    site.pull(1)  # This is too short for a finding.
    assert site.tainted_after(5)
    site.pull(1, state="ACTIVE")
    assert site.tainted_after(25)
    assert site.tainted_after(600) == {}
    assert (site.objects["gpu01"].spec.taints, site.objects["gpu01"].metadata.annotations) == ([THEIRS], {})


def test_congestion_neither_sets_a_taint_nor_keeps_one(site):
    for node in site.nodes:
        node.set_load(send=0.2, wait=0.7)
    site.pull(1)
    assert site.tainted_after(60) == {"gpu01": "link_down"}
    site.pull(1, state="ACTIVE")
    assert site.tainted_after(300) == {}
    assert ("congestion", "warning") in kinds(site.health())


def test_the_limit_counts_the_nodes_with_agents_and_holds_across_a_restart(site):
    site.objects |= {f"cpu{number}": api.Node(api.Metadata(f"cpu{number}")) for number in range(20)}
    site.pull(2, 3)
    assert list(site.tainted_after(30)) == ["gpu02", "gpu03"]
    site.tainter = Tainter(site.tainter._api, site.engine, site.settings, lambda: site.now)
    site.pull(0, 1)
    del site.objects["gpu01"]
    assert list(site.tainted_after(30)) == ["gpu02", "gpu03"]
    assert site.tainter.remark == (
        "At fault and not tainted: gpu00: max_tainted_ratio allows 1 of 3 nodes; "
        "gpu01: Kubernetes has no node of that name."
    )


@pytest.mark.parametrize(("ratio", "count", "tainted"), [(None, 4, 1), (None, 1, 0), (0.1, 4, 0)])
def test_a_small_cluster_may_lose_one_node_unless_a_share_is_set(ratio, count, tainted):
    site = Site(max_tainted_ratio=ratio)
    del site.nodes[count:]
    site.tainted_after(10)
    site.pull(*range(count))
    assert len(site.tainted_after(30)) == tainted


def test_what_prometheus_says_neither_sets_a_taint_nor_clears_one(site):
    site.pull(0)
    assert list(site.tainted_after(30)) == ["gpu00"]
    site.pull(0, state="ACTIVE")
    site.pull(1)
    site.nodes[0].boot_id = site.nodes[1].boot_id = "prometheus"
    assert list(site.tainted_after(400)) == ["gpu00"]
    assert [(f.kind, f.nodes) for f in site.health().findings if f.is_serious] == [("link_down", ["gpu01"])]


def test_a_silence_holds_a_taint_back_and_clears_none(site):
    site.pull(0)
    assert site.tainted_after(30)
    site.engine.silences.append(Silence(id="1", nodes=["gpu00", "gpu01"], until=site.now + 100))
    site.pull(1)
    assert list(site.tainted_after(90)) == ["gpu00"]
    assert list(site.tainted_after(20)) == ["gpu00", "gpu01"]


def test_a_dry_run_only_logs(caplog):
    site = Site(dry_run=True)
    site.pull(1)
    with caplog.at_level("INFO"):
        assert site.tainted_after(30) == {}
    assert "dry run: would taint gpu01 (mlx5_1/1 is down" in caplog.text


def test_a_node_that_is_silent_or_starting_is_not_tainted(site):
    del site.nodes[3]
    site.nodes[2].boot_id = "boot-2"
    site.pull(2)
    assert site.tainted_after(90) == {}
    assert site.tainted_after(90) == {"gpu02": "link_down"}


def test_a_port_that_only_the_peers_have_in_use_taints_nothing():
    site = Site()
    site.nodes += [Node(f"gpu1{number}") for number in range(8)]
    for node in site.nodes:
        node.extra = {"gpus": [gpu(0)]}
    site.pull(1)
    assert (site.tainted_after(60), kinds(site.health())) == ({}, [("link_down", "critical")])


@pytest.mark.parametrize(
    ("reason", "hide", "stays"),
    [
        ("mlx5_1/1 is down", lambda site: None, False),
        ("mlx5_1/1 is down", lambda site: site.nodes.pop(1), True),
        ("mlx5_1/1 is down", lambda site: site.nodes[1].ports.clear(), True),
        ("mlx5_1/1 is down", lambda site: site.nodes[1].ports[1].update(counters={}), True),
        ("mlx5_1/1 is down", lambda site: site.nodes[1].load[1].update(events={"symbol_error": 1}), True),
        ("GPU 2 has 17 of 18 NVLinks up", lambda site: None, True),
        ("mlx5_1/1 counted symbol_error", lambda s: s.nodes[1].ports[1]["counters"].update(symbol_error=65535), True),
    ],
    ids=["sound", "silent", "no ports", "no counters", "a warning", "no NVML", "a full counter"],
)
def test_a_collector_without_a_past_clears_only_what_it_can_see_to_be_sound(reason, hide, stays):
    site = Site(resume_seconds=120)
    site.objects["gpu01"].spec.taints = [{"key": KEY, "value": "link_down", "effect": "NoSchedule"}]
    site.objects["gpu01"].metadata.annotations = {KEY: reason}
    hide(site)
    assert bool(site.tainted_after(200)) == stays
