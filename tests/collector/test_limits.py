"""Limits on what adds up over many requests, and the settings file."""

import asyncio
import json
import tracemalloc

import httpx
import pytest
from fastapi import HTTPException, Response

from netmon.base import hostlists, settings
from netmon.base.errors import InputError
from netmon.collector import silences
from netmon.collector.rate_limit import WINDOW_SECONDS, RateLimit
from netmon.collector.routes import intake
from netmon.collector.settings import CollectorSettings
from netmon.engine import intake as engine_intake
from tests.collector.stepped import Stepped
from tests.collector.two_switches import Sweeper
from tests.fleet import START, Node, gpu

RESULT = {"verdict": "healthy", "summary": "The rate holds"}
FINDING = {"id": "x", "kind": "congestion", "severity": "info", "summary": "", "next_step": ""}


def test_too_many_requests_get_429_but_liveness_still_answers(tmp_path):
    with Stepped(tmp_path, max_requests_per_second=1) as served:
        claims = ({"X-Forwarded-For": f"127.0.{n // 250}.{n % 250}"} for n in range(500))  # which are not believed
        replies = (served.request("GET", "/health/fabric", headers=claim) for claim in claims)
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
    monkeypatch.setattr(engine_intake, "MAX_NODES", 3)
    for start, names in ((START, "abcd"), (START + 5, "dabc")):
        with Stepped(tmp_path, now=start) as served:
            [refusal] = served.post([Node(name).report(start) for name in names]).json()["refused"]
            assert (names[refusal["index"]], refusal["reason"]) == ("d", "this collector already has 3 nodes")


def test_a_sweep_that_would_pass_the_limit_adds_nothing_and_known_ports_go_on(served, monkeypatch):
    monkeypatch.setattr(engine_intake, "MAX_SWITCH_PORTS", 4)
    served.post(Sweeper().report(START))
    for count, status, known in ((2, 422, 3), (1, 200, 4)):
        ports = [{"guid": "0x9", "port": 1 + n} for n in range(count)]
        reply = served.post(Sweeper().report(START + count) | {"switch_ports": ports})
        assert (reply.status_code, "4 switch ports" in reply.text) == (status, status == 422)
        assert served.get("/health/fabric").json()["coverage"]["switch_ports"] == known
    assert served.post(Sweeper().report(START + 3)).status_code == 200


PORT = {"device": "d", "port": 1}
REPORT_LIMITS = {
    "name": (255, lambda count: {"node": "n" * count}),
    "text": (2000, lambda count: {"versions": {"v": "1" * count}}),
    "ports": (512, lambda count: {"ports": [PORT] * count}),
    "switch ports": (65_536, lambda count: {"switch_ports": [{"guid": "0x1", "port": 1}] * count}),
    "gpus": (128, lambda count: {"gpus": [{"index": 0}] * count}),
    "counters": (512, lambda count: {"ports": [PORT | {"counters": {f"c{n}": 0 for n in range(count)}}]}),
    "digits": (19, lambda count: {"sequence": int("9" * count)}),
}


@pytest.mark.parametrize("what", REPORT_LIMITS)
def test_a_report_is_taken_at_each_limit_and_refused_past_it(shared, what):
    most, fields = REPORT_LIMITS[what]
    head = {"schema": 1, "node": what, "boot_id": "b", "time": START}
    assert [shared.post(head | fields(count)).status_code for count in (most + 1, most)] == [422, 200]


def test_silences_are_bounded(served, monkeypatch):
    monkeypatch.setattr(silences, "_MAX_SILENCES", 2)
    replies = [served.post({"nodes": ["n"], "seconds": days * 86400}, "/api/v1/silences") for days in (91, 90, 1, 1)]
    assert [reply.status_code for reply in replies] == [422, 201, 201, 422]
    assert len(served.get("/api/v1/silences").json()) == 2


def test_recent_reports_keep_to_their_memory(tmp_path):
    with Stepped(tmp_path, recent_megabytes=0.002) as served:
        served.run([Node()], 25)
        assert [entry["number"] for entry in served.get("/api/v1/recording/reports").json()] == [4, 5]


@pytest.mark.parametrize("what", ["ports", "gpus"])
def test_one_node_cannot_name_new_devices_without_end(served, what):
    def send(turn):
        # New adapters of the same model would replace the old ones.
        own = Node(ports=512, role="compute", board_id=f"model{turn}").ports
        ports = [port | {"device": f"d{turn}_{n}"} for n, port in enumerate(own)]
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
    with pytest.raises(InputError, match="more than 20000"):
        hostlists.expand("n" * 500_001)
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
