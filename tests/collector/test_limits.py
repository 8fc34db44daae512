"""Limits on what adds up over many requests, and the settings file."""

import asyncio
import json
import tracemalloc

import httpx
import pytest
from fastapi import HTTPException, Response

from netmon.collector.rate_limit import WINDOW_SECONDS, RateLimit
from netmon.collector.routes import intake
from netmon.collector.settings import CollectorSettings
from netmon.model import settings
from netmon.model.errors import InputError
from netmon.monitor import monitor
from tests.collector.stepped import Stepped
from tests.collector.two_switches import Sweeper
from tests.fleet import START, Node, gpu

RESULT = {"verdict": "healthy", "summary": "The rate holds"}
FINDING = {"id": "x", "kind": "congestion", "severity": "info", "summary": "", "next_step": ""}


def test_too_many_requests_get_429_but_liveness_still_answers(tmp_path):
    with Stepped(tmp_path, max_requests_per_second=1) as served:
        replies = (served.get("/health/fabric") for _ in range(500))
        refusal = next(reply for reply in replies if reply.status_code == 429)
        assert "max_requests_per_second" in refusal.json()["detail"]
        assert 1 <= int(refusal.headers["Retry-After"]) <= WINDOW_SECONDS + 1
        assert served.get("/healthz").status_code == 200


def test_the_rate_is_counted_for_each_address_and_for_a_while():
    now = 0.0
    app = RateLimit(Response(), per_second=1, clock=lambda: now)

    async def passed(address):
        transport = httpx.ASGITransport(app, client=(address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return sum([(await client.get("/")).is_success for _ in range(15)])

    assert [asyncio.run(passed(address)) for address in ("a", "a", "b")] == [10, 0, 10]
    now += WINDOW_SECONDS
    assert asyncio.run(passed("a")) == 10


def test_a_full_collector_keeps_its_own_nodes_also_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "MAX_NODES", 3)
    for start, names in ((START, "abcd"), (START + 5, "dabc")):
        with Stepped(tmp_path, now=start) as served:
            [refusal] = served.post([Node(name).report(start) for name in names]).json()["refused"]
            assert (names[refusal["index"]], refusal["reason"]) == ("d", "this collector already has 3 nodes")


def test_switch_ports_are_limited(served, monkeypatch):
    monkeypatch.setattr(monitor, "MAX_SWITCH_PORTS", 2)
    served.post(Sweeper().report(START))
    more = Sweeper().report(START + 1) | {"switch_ports": [{"guid": "0x9", "port": 1}]}
    assert "already has 2 switch ports" in served.post(more).json()["detail"]


@pytest.mark.parametrize("what", ["ports", "gpus"])
def test_one_node_cannot_name_new_devices_without_end(served, what):
    def send(turn):
        ports = [port | {"device": f"d{turn}_{n}", "role": "compute"} for n, port in enumerate(Node(ports=512).ports)]
        devices = {"ports": ports, "gpus": [gpu(128 * turn + n) for n in range(128)]}
        return served.post(Node(ports=0).report(START + turn) | {what: devices[what]})

    replies = [send(turn) for turn in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 422]
    assert "netmon forget gpu01" in replies[2].json()["detail"]
    served.request("DELETE", "/api/v1/roster?name=gpu01")
    assert send(3).status_code == 200


def test_an_array_of_millions_is_refused_without_being_built():
    body = b"[" + b"1," * 2_000_000 + b"1]"
    assert len(intake._split(b"[1, null," + b" " * len(body) + b"2]")) == 3
    tracemalloc.start()
    try:
        with pytest.raises(HTTPException, match="10000 reports"):
            intake._split(body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"notes": ["x" * 90_000] * 100}, 413, "8 MiB"),
        ({"summary": "x" * 100_001}, 422, "`summary` is longer"),
        ({"runs": [{"tool": "t", "nodes": 1, "phase": "p"}] * 10_001}, 422, "10000 runs"),
        ({"findings": [FINDING] * 10_001}, 422, "10000 findings"),
        ({"findings": [FINDING | {"evidence": {"a": json.loads("[" * 50 + "]" * 50)}}]}, 422, "nested"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_pushed_result_is_bounded(shared, fields, status, cause):
    reply = shared.post(RESULT | fields, "/api/v1/runs")
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)
    assert shared.get("/api/v1/probes").json() == []


def test_hostlists_and_probes_are_bounded(shared):
    assert "more than 20000" in shared.get("/health/fabric?nodes=a[1-99999]b[1-99999]").json()["detail"]
    assert "<= 1024" in shared.post({"nodes": list(map(str, range(1025)))}, "/api/v1/probes").json()["detail"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("history_day = 3", "unknown field `history_day`"),
        ("[threshold]", "unknown field `threshold`"),
        ("[thresholds]\nstale = 3", r"unknown field `stale`.*thresholds"),
        ("history_days = 0", "history_days"),
        ('history_days = "90"', "history_days"),
        ("recent_megabytes = inf", "recent_megabytes"),
        ("[thresholds]\nstall_ratio = nan", "stall_ratio"),
        ("max_requests_per_second = 0", "max_requests_per_second"),
        ("history_days =", "line 1|end of document"),
        ("a = " + "[" * 5000, "nested"),
        ("history_days = " + "9" * 5000, "digits"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "collector.toml").write_text(text)
    with pytest.raises(InputError, match=rf"collector\.toml: .*({cause})"):
        settings.load(CollectorSettings, tmp_path / "collector.toml")
