"""The collector's side of a probe, with the test in the agents' place."""

import pytest

from tests.fleet import Node

NAMES = ["gpu01", "gpu02"]
REQUEST = {"nodes": NAMES, "plan": {"kind": "pairs", "deadline_seconds": 100}}


@pytest.fixture
def probe(served):
    return served.post(REQUEST, "/api/v1/probes").json()["id"]


def update(served, probe, node, state, **fields):
    body = {"node": node, "state": state, "ranks": 8, "rendezvous": {"address": node, "port": 9}, **fields}
    return served.post(body, f"/api/v1/probes/{probe}/updates").json()["work"]


def result_after(served, probe, seconds):
    served.run([], seconds)
    return served.get(f"/api/v1/probes/{probe}").json()["result"]


def test_work_comes_with_the_reply_and_starts_when_all_are_ready(served, probe):
    assert served.post(Node("gpu09").report(served.now)).json()["work"] == []
    [work] = served.post(Node("gpu02").report(served.now)).json()["work"]
    assert (work["id"], work["expires_in_seconds"]) == (probe, 100)
    assert update(served, probe, "gpu02", "ready")["rendezvous"] is None
    assert update(served, probe, "gpu01", "ready")["rendezvous"] == {
        "address": "gpu01",
        "port": 9,
        "ranks_per_node": [8, 8],
    }


def test_a_node_takes_one_probe_at_a_time(served, probe):
    assert served.post(REQUEST, "/api/v1/probes").status_code == 409
    served.request("DELETE", f"/api/v1/probes/{probe}")
    assert update(served, probe, "gpu01", "ready") is None
    assert served.post(REQUEST, "/api/v1/probes").status_code == 201


def test_a_node_that_never_takes_the_work_is_named(served, probe):
    update(served, probe, "gpu01", "ready")
    result = result_after(served, probe, 20)
    assert (result["verdict"], result["failed_nodes"], result["findings"]) == ("undetermined", ["gpu02"], [])


def test_an_agent_that_falls_silent_is_named(served, probe):
    for node in NAMES:
        update(served, probe, node, "ready")
    assert result_after(served, probe, 20) is None
    update(served, probe, "gpu01", "running")
    assert result_after(served, probe, 15)["failed_nodes"] == ["gpu02"]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"steps": [2, 4]}, "needs more than the 2 given"),
        ({"steps": [2]}, "two node counts"),
        ({"kind": "rm -rf"}, "plan.kind"),
        ({"kind": "ep", "shape": {"tokens": 10**9}}, "tokens"),
        ({"kind": "ep", "deadline_seconds": 10**6}, "deadline_seconds"),
    ],
)
def test_work_is_typed_and_bounded(shared, plan, cause):
    reply = shared.post({"nodes": NAMES, "plan": plan}, "/api/v1/probes")
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
