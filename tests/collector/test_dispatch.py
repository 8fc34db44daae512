"""The collector's side of a probe, with the test in the agents' place."""

import json
import re

import pytest

from netmon.collector import planning
from netmon.model.collectives import round_robin
from tests.fleet import Node, gpu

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
        ({"steps": list(range(2, 19))}, "length <= 16"),
        ({"kind": "rm -rf"}, "plan.kind"),
        ({"kind": "ep", "shape": {"tokens": 10**9}}, "tokens"),
        ({"kind": "ep", "deadline_seconds": 10**6}, "deadline_seconds"),
    ],
)
def test_work_is_typed_and_bounded(shared, plan, cause):
    reply = shared.post({"nodes": NAMES, "plan": plan}, "/api/v1/probes")
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_a_probe_whose_nodes_keep_talking_still_ends_by_its_deadline(served, probe):
    for _ in range(21):
        assert update(served, probe, "gpu01", "ready") and update(served, probe, "gpu02", "preparing")
        result = result_after(served, probe, 5)
    assert (result["failed_nodes"], "never became ready" in result["summary"]) == (["gpu02"], True)


@pytest.mark.parametrize(("plan", "status"), [({"kind": "pairs"}, 422), ({"steps": [2, 512]}, 422), ({}, 201)])
def test_every_pair_of_512_nodes_is_refused_before_it_is_measured(served, plan, status):
    reply = served.post({"nodes": [f"gpu{n:03}" for n in range(512)], "plan": plan}, "/api/v1/probes")
    assert (reply.status_code, "netmon qualify" in reply.text) == (status, status == 422)


@pytest.mark.parametrize(("rails", "suffix"), [(1, ""), (8, ""), (4, ".rack.example.org" * 5)], ids=["1", "8", "long"])
def test_the_most_nodes_that_a_refusal_names_do_fit(served, monkeypatch, rails, suffix):
    monkeypatch.setattr(planning, "_MAX_PAIRS_BYTES", 200_000)
    names = [f"gpu{n:03}{suffix}" for n in range(99)]
    served.post(Node(names[0]).report(served.now) | {"gpus": [gpu(n) for n in range(rails)]})
    refusal = served.post(REQUEST | {"nodes": names}, "/api/v1/probes").json()["detail"]
    del names[int(re.search(r"at most (\d+)", refusal)[1]) :]
    assert served.post(REQUEST | {"nodes": names}, "/api/v1/probes").status_code == 201
    pairs = [
        {"a": a, "b": b, "rail": rail, "round": number, "gbytes_per_s": 136 / 3}
        for number, couples in enumerate(round_robin(names))
        for a, b in couples
        for rail in range(rails)
    ]
    assert 160_000 < len(json.dumps(pairs, separators=(",", ":"))) <= 200_000
