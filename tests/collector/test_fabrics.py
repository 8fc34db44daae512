"""Several fabrics in one collector."""

import json

import pytest
from click.testing import CliRunner

from netmon.base.errors import InputError
from netmon.cli.record import record
from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.state import state
from netmon.storage.recording import read_recordings
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.collector.test_metrics import samples
from tests.collector.two_switches import TOPOLOGY, Sweeper
from tests.fleet import START, Node

pytestmark = pytest.mark.usefixtures("inline_workers")
OTHER_TOPOLOGY = TOPOLOGY.replace("0000a1", "0000a2").replace("0000b1", "0000b2").replace("11", "12")


class OtherSweeper(Sweeper):
    """It runs on the same node as the first, and sweeps `OTHER_TOPOLOGY`."""

    def report(self, time):
        return json.loads(json.dumps(super().report(time)).replace("0000a1", "0000a2").replace("0000b1", "0000b2"))


def put(served, text, fabric=None):
    return served.request("PUT", "/api/v1/topology", content=text, params={} if fabric is None else {"fabric": fabric})


def faults(health):
    return sorted((f.get("fabric"), f["kind"]) for f in health["findings"] if f["severity"] != "info")


def statuses(health):
    return {fabric["name"]: fabric["status"] for fabric in health.get("fabrics", [])}


def recorded(served, folder):
    """Returns the recording's version, and the health that its replay gives."""
    done = CliRunner().invoke(record, [str(folder), "--collector", served.url], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads((folder / "manifest.json").read_text())["version"], health_of(*replay(read_recordings([folder])))


def test_two_fabrics_with_the_same_names_and_lids_are_judged_apart_and_shown_together(tmp_path):
    subnets = [Subnet("gpu", "compute", "route_imbalance"), Subnet("sto", "storage")]
    with Stepped(tmp_path) as served:
        assert [subnet.push(served)["fabric"] for subnet in subnets] == ["compute", "storage"]
        health = run(served, subnets, 4)
        assert (health["status"], faults(health)) == ("degraded", [("compute", "route_imbalance")])
        assert statuses(health) == {"compute": "degraded", "storage": "healthy"}
        root = health["findings"][0]
        assert subnets[0].cause.names(root["links"][0]["from"], root["links"][0]["to"])
        assert {name[:3] for name in root["affected"]} == {"gpu"}
        for own in health["fabrics"]:
            alone = served.get(f"/health/fabric?fabric={own['name']}").json()
            assert (alone["status"], alone["coverage"]) == (own["status"], own["coverage"])
            assert faults(alone) == [fault for fault in faults(health) if fault[0] == own["name"]]
            assert [2 * alone["coverage"][what] for what in ("nodes", "host_ports", "switch_ports", "routes")] == [
                *(health["coverage"][what] for what in ("nodes", "host_ports", "switch_ports")),
                2,
            ]
        version, again = recorded(served, tmp_path / "recording")
        assert (version, again.summary) == (2, health["summary"])
        assert {fabric.name: fabric.status for fabric in again.fabrics} == statuses(health)

    with Stepped(tmp_path, now=served.now) as served:
        restarted = run(served, subnets, 4)
        assert restarted["fabrics"][1] == health["fabrics"][1]
        assert [(f["id"], f["since"]) for f in restarted["findings"]] == [(root["id"], root["since"])]
        assert restarted["fabrics"][0]["coverage"] == health["fabrics"][0]["coverage"]


def test_the_same_cable_down_in_two_fabrics_gives_two_findings_and_two_sets_of_series(served):
    put(served, TOPOLOGY)
    put(served, OTHER_TOPOLOGY, "storage")
    health = served.run([Sweeper("DOWN"), OtherSweeper("DOWN")], 10)
    assert faults(health) == [("default", "link_down"), ("storage", "link_down")]
    text = served.get("/metrics").text
    for name in ("netmon_switch_port_up", "netmon_switch_port_info", "netmon_finding_info"):
        found = [s.labels.get("fabric", "") for s in samples(text, name) if s.labels["port_name"] == "leaf1/3"]
        assert sorted(found) == ["", "storage"]
    named = {(s.labels["fabric"], s.labels["status"]) for s in samples(text, "netmon_named_fabric_status") if s.value}
    assert named == {("default", "degraded"), ("storage", "degraded")}


def test_a_node_on_two_fabrics_has_each_ports_fault_in_that_ports_fabric(served):
    node = Node(ports=2)
    node.ports[0]["guid"], node.ports[1]["guid"] = "0x11", "0x12"
    put(served, TOPOLOGY, "compute")
    put(served, OTHER_TOPOLOGY, "storage")
    assert statuses(served.run([node], 10)) == {"compute": "healthy", "storage": "healthy"}
    node.ports[1]["state"] = "DOWN"
    assert statuses(served.run([node], 10)) == {"compute": "healthy", "storage": "critical"}
    asked = {
        name: served.get(f"/health/fabric?nodes=gpu01&fabric={name}").status_code for name in ("compute", "storage")
    }
    assert asked == {"compute": 200, "storage": 503}


def test_a_fabric_from_which_nothing_reports_is_unknown_and_says_why(served):
    put(served, TOPOLOGY)
    put(served, OTHER_TOPOLOGY, "storage")
    [default, storage] = served.run([Node("gpu02"), Sweeper()], 10)["fabrics"]
    assert (default["status"], storage["status"]) == ("healthy", "unknown")
    assert storage["summary"] == "No agent or sweeper reports from the fabric storage. Start netmon-agent sweep there"


def test_a_probe_does_not_blame_a_link_of_a_fabric_that_it_did_not_use(served):
    node = Node(ports=2)
    node.ports[0] |= {"guid": "0x11", "role": "compute"}
    node.ports[1] |= {"guid": "0x12", "role": "storage"}
    put(served, TOPOLOGY, "compute")
    put(served, OTHER_TOPOLOGY, "storage")
    vague = {"id": "probe", "kind": "congestion", "severity": "warning", "summary": "slow", "next_step": ""}
    runs = [{"tool": "netmon", "phase": "combine", "nodes": 2, "hosts": ["gpu01", "gpu02"], "wire_gbytes_per_s": 9}]
    result, blamed = {"verdict": "slow", "summary": "", "runs": runs, "findings": [vague]}, []
    for load in reversed(node.load):
        load["events"] = {"symbol_error": 1000}
        assert ("storage", "link_errors") in faults(served.run([node], 15))
        findings = served.post(result, "/api/v1/runs").json()["result"]["findings"]
        blamed.append([link["from"] for finding in findings for link in finding["links"]])
    assert blamed == [[], ["gpu01/mlx5_0/1"]]


@pytest.mark.parametrize("name", [None, "compute"])
def test_a_second_subnet_under_the_same_name_is_kept_beside_the_first_and_reported(tmp_path, name):
    first, second = name or "default", "unnamed-00000000000000a2"
    with Stepped(tmp_path) as served:
        assert put(served, TOPOLOGY, name).json()["remark"] is None
        for reply in [put(served, OTHER_TOPOLOGY, name).json() for _ in range(2)]:
            assert reply["fabric"] == second
        assert put(served, TOPOLOGY, name).json()["fabric"] == first
    with Stepped(tmp_path) as served:
        health = served.run([Sweeper("DOWN"), OtherSweeper()], 10)
        assert statuses(health) == {first: "degraded", second: "healthy"}
        assert [(f["fabric"], f["kind"]) for f in health["findings"]] == [
            (first, "link_down"),
            (second, "misconfigured"),
        ]
        assert health["findings"][0]["links"][0]["to"] == "spine1/1"
        assert f"{second} had the same switches" in put(served, OTHER_TOPOLOGY, "storage").json()["remark"]
        health = served.run([Sweeper("DOWN"), OtherSweeper()], 5)
        assert (statuses(health), len(health["findings"])) == ({first: "degraded", "storage": "healthy"}, 1)


def test_a_topology_without_guids_never_replaces_a_subnet_without_a_word_nor_the_reverse(served):
    tree = "SwitchName=a Nodes=gpu[01-02]\n"
    remarks = [put(served, text).json()["remark"] for text in (tree, tree, TOPOLOGY, TOPOLOGY, tree)]
    assert [remark and "needs its own --fabric" in remark for remark in remarks] == [None, None, True, None, True]


@pytest.mark.parametrize("before", [None, "old"])
def test_a_renamed_fabric_keeps_its_open_finding_and_leaves_nothing_under_its_old_name(tmp_path, before):
    with Stepped(tmp_path) as served:
        put(served, TOPOLOGY, before)
        [opened] = served.run([Sweeper("DOWN")], 10)["findings"]
        assert "is now called new" in put(served, TOPOLOGY, "new").json()["remark"]
        assert faults(served.get("/health/fabric?fabric=new").json()) == [("new", "link_down")]
    with Stepped(tmp_path, now=served.now) as served:
        health = served.run([Sweeper("DOWN")], 40)  # By now a sweeper under the old name would be missed.
        assert [(f["fabric"], f["since"]) for f in health["findings"]] == [("new", opened["since"])]
        assert statuses(health) == {"new": "degraded"}


def test_a_forgotten_fabric_stays_gone_and_the_other_stays_whole(tmp_path):
    subnets = [Subnet(), Subnet("sto", "storage", "link_down")]
    with Stepped(tmp_path) as served:
        for subnet in subnets:
            subnet.push(served)
        before = run(served, subnets, 2)
        assert faults(before) == [("storage", "link_down")]
        assert [served.request("DELETE", "/api/v1/roster?name=storage").status_code for _ in range(2)] == [200, 404]
        assert served.get("/health/fabric").json()["findings"] == []
    with Stepped(tmp_path, now=served.now) as served:
        assert served.get("/health/fabric?fabric=storage").status_code == 404
        health = run(served, subnets[:1], 2)
        assert ("fabrics" in health, health["findings"]) == (False, [])
        assert health["coverage"]["switch_ports"] == before["fabrics"][0]["coverage"]["switch_ports"]
        known = served.get("/api/v1/recording").json()
        assert (known["topology"], known["named_topologies"]) == (subnets[0].topology, {})
        assert ("2c90300" in known["routes"], "2c90377" in known["routes"]) == (True, False)


def test_a_recording_without_a_named_fabric_stays_at_version_1(served, tmp_path):
    put(served, TOPOLOGY)
    health = served.run([Sweeper("DOWN")], 10)
    version, again = recorded(served, folder := tmp_path / "recording")
    assert (version, again.summary, (folder / "fabrics").exists()) == (1, health["summary"], False)
    (folder / "manifest.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="needs a newer netmon"):
        read_recordings([folder])


@pytest.mark.parametrize("name", ["", "..", "a/b", "-a", "a b", "é", "a" * 64])
def test_a_bad_name_is_refused_wherever_it_comes(shared, name):
    assert put(shared, TOPOLOGY, name).status_code == 422
    assert shared.request("GET", "/health/fabric", params={"fabric": name}).status_code == 422
    assert shared.post(Sweeper().report(START) | {"fabric": name}).status_code == 422
    assert list(shared.collector.engine.state.fabrics) == ["default"]


def test_asking_for_an_unknown_fabric_gives_404_and_one_too_many_is_refused(shared, monkeypatch):
    reply = shared.get("/health/fabric?fabric=storage")
    assert (reply.status_code, reply.json()["detail"]) == (404, "no fabric is called storage")
    monkeypatch.setattr(state, "MAX_FABRICS", 1)
    for reply in (put(shared, TOPOLOGY, "storage"), shared.post(Sweeper().report(START) | {"fabric": "storage"})):
        assert (reply.status_code, reply.json()["detail"]) == (422, "this collector already has 1 fabrics")


def test_a_switch_name_that_two_fabrics_share_is_not_silenced_or_forgotten_in_both(served):
    subnets = [Subnet("gpu", "a", "route_imbalance"), Subnet("sto", "b", "route_imbalance")]
    for subnet in subnets:
        subnet.push(served)
    ends = [link["from"] for link in run(served, subnets, 4)["findings"][0]["links"]]
    request = {"links": ends, "seconds": 60}
    for refused in (
        served.post(request, "/api/v1/silences"),
        served.request("DELETE", "/api/v1/roster", params={"name": ends[0].rpartition("/")[0]}),
    ):
        assert (refused.status_code, refused.json()["detail"][:31]) == (422, "the fabrics a and b each have a")
    assert served.post(request | {"fabric": "c"}, "/api/v1/silences").status_code == 422
    served.post(request | {"fabric": "a"}, "/api/v1/silences").raise_for_status()
    assert statuses(served.get("/health/fabric").json()) == {"a": "healthy", "b": "degraded"}


def test_a_fabric_that_holds_only_storage_ports_is_not_taken_for_the_jobs(served):
    subnet = Subnet(fabric="storage")
    subnet.push(served)
    reports = subnet.reports(served.now)
    for port in reports[0]["ports"]:
        port |= {"role": "storage", "role_inferred": False}
    served.post(reports).raise_for_status()
    served.get("/health/fabric")
    assert [served.collector.engine.state.compute_fabric([n]).name for n in ("gpu01", "gpu02")] == [
        "default",
        "storage",
    ]


def test_a_reports_fabric_cannot_end_in_a_newline(served):
    assert served.post(Sweeper().report(START) | {"fabric": "a\n"}).status_code == 422
