import copy
import gzip

from tests.collector.two_switches import Sweeper
from tests.fleet import START, Node

TREE = "SwitchName=a Nodes=gpu[01-02]\nSwitchName=b Nodes=gpu[03-04]\nSwitchName=top Switches=a,b\n"


def test_the_status_code_follows_the_status(served):
    node = Node()
    seen = [served.get("/health/fabric")]
    for wait, state in ((0, "ACTIVE"), (0.5, "ACTIVE"), (0, "DOWN")):
        node.set_load(send=0.2, wait=wait)
        node.ports[0]["state"] = state
        served.run([node], 25)
        seen.append(served.get("/health/fabric"))
    assert [(reply.status_code, reply.json()["status"]) for reply in seen] == [
        (503, "unknown"),
        (200, "healthy"),
        (200, "degraded"),
        (503, "critical"),
    ]
    finding = seen[-1].json()["findings"][0]
    assert set(finding) == {
        *("id", "kind", "severity", "since", "links", "nodes", "affected", "jobs", "summary", "evidence", "next_step"),
        *("last_seen", "fabric"),
    }
    assert finding["links"] == [
        {
            "from": "gpu01/mlx5_0/1",
            "to": None,
            "from_end": {"node": "gpu01", "device": "mlx5_0", "port": 1},
            "to_end": None,
        }
    ]


def test_health_for_some_nodes_or_one_job(served):
    good, bad = Node("gpu01"), Node("gpu02")
    good.extra["jobs"], bad.extra["jobs"] = ["7"], ["8"]
    bad.set_load(send=0.2, wait=0.5)
    assert served.run([good, bad], 25)["findings"][0]["jobs"] == ["8"]
    queries = ("nodes=gpu01", "nodes=gpu[01-02]", "job=7", "job=8", "job=9")
    statuses = [served.get(f"/health/fabric?{query}").json()["status"] for query in queries]
    assert statuses == ["healthy", "degraded", "healthy", "degraded", "unknown"]
    assert served.get("/health/fabric?nodes=gpu[1-").status_code == 422


def test_a_bad_report_costs_only_itself_and_unknown_fields_are_ignored(served):
    good = Node().report(START) | {"from_a_newer_agent": [1]}
    reply = served.post([{"schema": 1}, good, good | {"schema": 2}]).json()
    assert (reply["accepted"], [refusal["index"] for refusal in reply["refused"]]) == (1, [0, 2])
    assert "missing required field `node`" in reply["refused"][0]["reason"]


def test_a_bad_topology_leaves_the_last_one_standing(served):
    assert (
        served.request("PUT", "/api/v1/topology", content=gzip.compress(TREE.encode("utf-16"))).json()["switches"] == 3
    )
    reply = served.request("PUT", "/api/v1/topology", content=b"hello")
    assert (reply.status_code, reply.json()["detail"][:7]) == (422, "line 1:")
    assert served.get("/health/fabric").json()["coverage"]["topology"]


def test_a_fault_that_came_and_went_within_a_backlog_is_in_the_history(served):
    node, backlog = Node(), []
    for step in range(60):
        node.ports[0]["state"] = "DOWN" if 10 <= step < 20 else "ACTIVE"
        backlog.append(node.report(START - 295 + 5 * step))
    served.post(backlog)
    assert served.get("/health/fabric").json()["status"] == "healthy"
    closed = [e["finding"] for e in served.get("/api/v1/history").json() if e["finding"]["kind"] == "link_down"]
    assert [finding["since"] for finding in closed] == [START - 245]


def test_a_silence_quiets_the_fabric_until_it_expires_but_not_who_asks_for_that_node(served):
    nodes = [Node("gpu01"), Node("gpu02"), Node("gpu03")]
    nodes[0].ports[0]["state"] = "DOWN"
    served.run(nodes, 10)
    request = {"nodes": ["gpu03"], "links": ["gpu01/mlx5_0/1"], "seconds": 60, "reason": "recabling"}
    assert served.post(request, "/api/v1/silences").status_code == 201
    health = served.run(nodes[:2], 45)
    assert (health["status"], [finding["severity"] for finding in health["findings"]]) == ("healthy", ["info"] * 2)
    assert served.get("/health/fabric?nodes=gpu01").json()["status"] == "critical"
    assert served.run(nodes[:2], 20)["status"] == "critical"


def test_forgetting_a_node_accepts_its_new_make_up(served):
    node = Node()
    served.run([node], 10)
    node.ports.pop()
    assert served.run([node], 10)["status"] == "critical"
    assert [served.request("DELETE", "/api/v1/roster?name=gpu01").status_code for _ in range(2)] == [200, 404]
    assert served.run([node], 10)["status"] == "healthy"


def test_a_count_of_2_to_the_64_costs_only_its_report_and_that_report_may_be_sent_again(served):
    good = [Node("gpu01").report(START), Sweeper().report(START)]
    bad = copy.deepcopy(good)
    for report, ports in zip(bad, ("ports", "switch_ports"), strict=True):
        report[ports][-1]["counters"] = {"port_xmit_data": 2**64}
    reply = served.post([*bad, Node("gpu02").report(START)]).json()
    assert [(own["index"], "2^64" in own["reason"]) for own in reply["refused"]] == [(0, True), (1, True)]
    coverage = served.get("/health/fabric").json()["coverage"]
    assert (coverage["nodes"], coverage["host_ports"], coverage["switch_ports"]) == (1, 4, 0)
    good[0]["ports"][0]["counters"]["port_xmit_data"] = 2**64 - 1
    assert served.post(good).json()["accepted"] == 2
    coverage = served.get("/health/fabric").json()["coverage"]
    assert (coverage["nodes"], coverage["host_ports"], coverage["switch_ports"]) == (2, 8, 3)
