import gzip
import json

import pytest

from netmon.collector.access import Access
from netmon.model.errors import InputError
from tests.collector.stepped import Stepped
from tests.fleet import START, Node

TREE = "SwitchName=a Nodes=gpu[01-02]\nSwitchName=b Nodes=gpu[03-04]\nSwitchName=top Switches=a,b\n"
SWEEP = {"schema": 1, "node": "sm", "boot_id": "b", "time": START, "switch_ports": [{"guid": "0x1", "port": 1}]}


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
        *("id", "kind", "severity", "since", "links", "nodes", "affected", "jobs", "summary", "evidence", "next_step")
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


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b"[]", 422),
        (b"{", 422),
        (b'{"schema": 1, "node": "\xff"}', 422),
        (b"[" * 100_000, 422),
        (b'{"x":' * 100_000, 422),
        (json.dumps(Node().report(START) | {"node": "n" * 256}).encode(), 422),
        (json.dumps(Node(ports=513).report(START)).encode(), 422),
        (json.dumps(Node(counters={"symbol_error": -1}).report(START)).encode(), 422),
        (b"[" + b"1," * 10_000 + b"1]", 413),
        (b" " * (65 << 20), 413),
        (gzip.compress(b" " * (65 << 20), 1), 413),
        (gzip.compress(b"{}")[:-4], 400),
    ],
    ids=lambda value: f"{len(value)}-bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_body_gets_a_reason_and_harms_nothing(shared, body, status):
    reply = shared.request("POST", "/api/v1/reports", content=body)
    assert (reply.status_code, bool(reply.json()["detail"])) == (status, True)
    assert shared.get("/health/fabric").json()["coverage"]["nodes"] == 0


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


ACTIONS = {
    "report": ("POST", "/api/v1/reports", {"json": Node().report(START)}),
    "sweep": ("POST", "/api/v1/reports", {"json": SWEEP}),
    "topology": ("PUT", "/api/v1/topology", {"content": TREE}),
    "probe": ("POST", "/api/v1/probes", {"json": {"nodes": ["a"], "plan": {"kind": "ep"}}}),
    "silence": ("POST", "/api/v1/silences", {"json": {"nodes": ["a"], "seconds": 1}}),
    "read": ("GET", "/metrics", {}),
    "alive": ("GET", "/healthz", {}),
}
BY_ROLE = {f"NETMON_{role.upper()}_TOKEN": role for role in ("agent", "sweeper", "operator", "reader")}


@pytest.mark.parametrize(
    ("environ", "token", "allowed"),
    [
        ({}, None, " ".join(ACTIONS)),
        ({"NETMON_TOKEN": "t"}, "t", " ".join(ACTIONS)),
        ({"NETMON_TOKEN": "t"}, None, "read alive"),
        (BY_ROLE, "wrong", "alive"),
        (BY_ROLE, "agent", "report alive"),
        (BY_ROLE, "sweeper", "sweep topology alive"),
        (BY_ROLE, "operator", "probe silence read alive"),
        (BY_ROLE, "reader", "read alive"),
    ],
)
def test_each_token_may_do_its_own_part_only(tmp_path, environ, token, allowed):
    with Stepped(tmp_path, environ) as served:
        codes = {name: served.request(m, path, token, **o).status_code for name, (m, path, o) in ACTIONS.items()}
    assert [name for name, code in codes.items() if code < 300] == allowed.split()
    assert all(code < 300 or code in (401, 403) for code in codes.values())


def test_a_web_page_cannot_write_to_a_collector_that_has_no_token(served):
    assert served.post(Node().report(START), headers={"Origin": "https://example.org"}).status_code == 401


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_any_address_but_loopback_needs_a_token(host):
    Access({}).check_listening_on("127.0.0.1")
    Access({"NETMON_TOKEN": "t"}).check_listening_on(host)
    with pytest.raises(InputError, match="needs a token"):
        Access({"NETMON_READER_TOKEN": "t"}).check_listening_on(host)
