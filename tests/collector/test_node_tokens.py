"""What one node's agent can say of another."""

import pytest

from netmon.base.errors import InputError
from netmon.base.tokens import node_token
from netmon.collector.access import Access
from tests.collector.stepped import Stepped
from tests.collector.two_switches import Sweeper
from tests.fleet import START, Node

SECRET = "s" * 24
NAMES = ["gpu01", "gpu02"]
VERDICT = {"verdict": "healthy", "summary": "All is well"}
RUN = {"tool": "netmon", "nodes": 2, "phase": "alltoall"}
BLAME = {"id": "probe:x", "kind": "slow_node", "severity": "critical", "summary": "", "next_step": ""}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Stepped(
        tmp_path_factory.mktemp("bound"), {"NETMON_NODE_SECRET": SECRET, "NETMON_OPERATOR_TOKEN": "op"}
    ) as started:
        yield started


@pytest.fixture
def probe(served):
    started = served.post({"nodes": NAMES, "plan": {"kind": "pairs"}}, "/api/v1/probes", token="op").json()["id"]
    yield started
    served.request("DELETE", f"/api/v1/probes/{started}", token="op")


def update(served, probe, node, state, sender=None, **fields):
    body = {"node": node, "state": state, "ranks": 1, "rendezvous": {"address": node, "port": 9}, **fields}
    return served.post(body, f"/api/v1/probes/{probe}/updates", token=node_token(SECRET, sender or node))


def result_of(served, probe):
    served.run([], 5)
    return served.get(f"/api/v1/probes/{probe}").json()["result"]


@pytest.mark.parametrize("name", ["gpu01", "gpu01.rack.example", "knoten ü%41"])
def test_a_nodes_token_reports_for_that_node_only(served, name):
    token = node_token(SECRET, name)
    reply = served.post([Node(name).report(START), Node("gpu02").report(START)], token=token).json()
    assert reply["refused"] == [{"index": 1, "reason": f"this token speaks for {name} only, not for gpu02"}]
    sweep = Sweeper().report(START) | {"node": name}
    empty_sweep = sweep | {"switch_ports": [], "unread": [{"source": "s", "subject": "", "reason": ""}]}
    for path, body in (("reports", sweep), ("reports", empty_sweep), ("probes", {"nodes": [name]}), ("runs", VERDICT)):
        assert served.post(body, f"/api/v1/{path}", token=token).status_code == 403


def test_a_token_cannot_be_made_without_the_secret(served):
    own = node_token(SECRET, "gpu01")
    forged = (own.replace("gpu01", "gpu02"), node_token("t" * 24, "gpu02"), "gpu02.", "gpu02", SECRET, None)
    assert {served.post(Node("gpu02").report(START), token=token).status_code for token in forged} == {401}
    assert served.post({}, headers={"Authorization": b"Bearer \xff.\xfe"}).status_code == 401


def test_the_secret_alone_closes_the_collector_and_must_be_long():
    assert not Access({"NETMON_NODE_SECRET": SECRET}).is_open
    with pytest.raises(InputError, match="24 characters"):
        Access({"NETMON_NODE_SECRET": "hunter2"})


def test_an_agent_cannot_end_a_probe_in_anothers_name_or_one_that_it_is_not_in(served, probe):
    for node in NAMES:
        update(served, probe, node, "ready")
    assert update(served, probe, "gpu01", "done", sender="gpu02", result=VERDICT).status_code == 403
    assert update(served, probe, "gpu09", "done", result=VERDICT | {"failed": True}).json() == {"work": None}
    assert result_of(served, probe) is None
    update(served, probe, "gpu01", "done", result=VERDICT)
    assert result_of(served, probe)["verdict"] == "healthy"


@pytest.mark.parametrize(
    ("ready", "sender", "fields", "cause"),
    [
        (NAMES, "gpu02", {}, "only the first node"),
        (NAMES[:1], "gpu01", {}, "of a running probe"),
        (NAMES, "gpu01", {"findings": [BLAME | {"nodes": ["gpu09"]}]}, "gpu09, outside the probe"),
        (NAMES, "gpu01", {"runs": [RUN | {"hosts": ["gpu01", "gpu09"]}]}, "gpu09, outside the probe"),
        (NAMES, "gpu01", {"runs": [RUN | {"wire_gbytes_per_s": 1e308}]}, "out of range"),
        (NAMES, "gpu02", {"failed": True, "findings": [BLAME | {"nodes": ["gpu01"]}]}, "All is well"),
    ],
)
def test_a_forged_verdict_is_a_failed_probe(served, probe, ready, sender, fields, cause):
    for node in ready:
        update(served, probe, node, "ready")
    update(served, probe, sender, "done", result=VERDICT | fields)
    result = result_of(served, probe)
    assert (result["verdict"], result["failed"], result["findings"]) == ("undetermined", True, [])
    assert cause in result["summary"]
