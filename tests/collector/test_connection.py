"""A large cluster's reports take a short way through the server. They must be answered as on the usual way."""

import gzip
import http.client
import itertools
import json
import socket

import pytest

from netmon.collector import connection, server, service, sweep_decoding
from netmon.collector.routes import intake
from netmon.state.readings import pack_sweep
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.fleet import START, Node

TOKENS = {"NETMON_AGENT_TOKEN": "agent-token-0123456789", "NETMON_OPERATOR_TOKEN": "operator-token-0123456789"}
AGENT = {"Authorization": "Bearer " + TOKENS["NETMON_AGENT_TOKEN"]}


def body_of(*reports):
    return json.dumps(reports).encode()


def request_of(body):
    head = f"POST /api/v1/reports HTTP/1.1\r\nHost: c\r\nAuthorization: {AGENT['Authorization']}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def connect(served):
    return socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2])), timeout=60)


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(service, "_SMALL_NODES", -1)
    with Stepped(tmp_path / "large", TOKENS, max_requests_per_second=3) as served:
        yield served


def replies(served):
    node = Node()
    good = [node.report(START - 60 + second) for second in range(8)]
    sent = [
        (body_of(good[0]), AGENT),
        (body_of(good[0]), AGENT),
        (iter([body_of(good[1])[:100], body_of(good[1])[100:]]), AGENT),
        (body_of(good[6] | {"ports": [good[6]["ports"][0] | {"counters": {"symbol_error": 2**64}}]}), AGENT),
        (body_of(good[6] | {"ports": [good[6]["ports"][0] | {"read_offset_seconds": 3000}]}), AGENT),
        (body_of(good[2]), {}),
        (body_of(good[2]), {"Authorization": "Bearer " + TOKENS["NETMON_OPERATOR_TOKEN"]}),
        (body_of(good[2], good[3]), AGENT),
        (gzip.compress(body_of(good[4])), AGENT),
        (body_of(good[5])[:-1] + b" " * 200_000 + b"]", AGENT),
        (body_of(good[6] | {"switch_ports": [{"guid": "0x1", "port": 1}]}), AGENT),
        (body_of({"schema": 1}), AGENT),
        (b"[]", AGENT),
        (b"", AGENT),
    ]
    return [served.request("POST", "/api/v1/reports", content=body, headers=headers) for body, headers in sent]


def test_both_ways_give_the_same_replies(large, tmp_path, monkeypatch):
    short = replies(large)
    assert ["server" not in reply.headers for reply in short] == [True] * 5 + [False] * 9  # Only uvicorn names itself.
    monkeypatch.undo()
    with Stepped(tmp_path / "small", TOKENS) as small:
        assert [(r.status_code, r.content) for r in replies(small)] == [(r.status_code, r.content) for r in short]
        assert small.collector.report_counts == large.collector.report_counts


def test_a_sweep_takes_the_short_way_and_is_applied_by_the_next_tick(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_SMALL_NODES", -1)
    with Stepped(tmp_path) as served:
        sweep = json.dumps(Subnet().reports(served.now)[-1]).encode() + b" " * 200_000
        reply = served.request("POST", "/api/v1/reports", content=sweep)
        assert (reply.json()["accepted"], "server" in reply.headers) == (1, False)
        served.request("POST", "/tick")
        assert served.get("/health/fabric").json()["coverage"]["switch_ports"] == sweep.count(b'"guid"')


def test_the_short_way_hands_out_probe_work_and_keeps_to_the_rate_limit(large):
    def send(second):
        return large.request("POST", "/api/v1/reports", content=body_of(Node().report(START + second)), headers=AGENT)

    assert not send(-1).json().get("work")
    large.request("POST", "/tick")
    request = {"nodes": ["gpu01"], "plan": {"kind": "allreduce"}}
    started = large.post(request, "/api/v1/probes", token=TOKENS["NETMON_OPERATOR_TOKEN"]).raise_for_status().json()
    assert [work["id"] for work in send(0).json()["work"]] == [started["id"]]
    assert 429 in {send(0).status_code for _ in range(70)}


def test_pipelined_requests_are_answered_in_order(large):
    report = request_of(body_of(Node().report(START)))
    with connect(large) as link:
        link.sendall(report + b"GET /healthz HTTP/1.1\r\nHost: c\r\n\r\n" + report + request_of(b"[]"))
        text = b""
        while b"holds no report" not in text:
            text += link.recv(65536) or pytest.fail(f"closed after {text}")
    assert [b'"accepted":1' in reply for reply in text.split(b"HTTP/1.1 ")[1:]] == [True, False, True, False]


def test_headers_are_skipped_only_while_they_are_the_same(large, monkeypatch):
    parsed, parse = [], connection.Connection.on_headers_complete
    monkeypatch.setattr(connection.Connection, "on_headers_complete", lambda own: parsed.append(1) or parse(own))
    seconds = itertools.count()

    def report(padding=0):
        return request_of(body_of(Node().report(START + next(seconds)))[:-1] + b" " * padding + b"]")

    with connect(large) as link:

        def outcome(request):
            parsed.clear()
            link.sendall(request)
            reply = http.client.HTTPResponse(link)
            reply.begin()
            reply.read()
            return reply.status, bool(parsed)

        assert [outcome(report(padding)) for padding in (0, 0, 9000)] == [(200, True), (200, False), (200, False)]
        assert outcome(report().replace(b"agent-token", b"wrong-token")) == (401, True)
        assert [outcome(report()) for _ in range(3)] == [(200, True), (200, True), (200, False)]
        assert outcome(request_of(b"[]")) == (422, True)
        # The rest of a body may look like the usual request.
        inner = report()
        assert outcome(report()) == (200, True)
        assert outcome(report() + request_of(inner)[: -len(inner)]) == (200, True)
        assert outcome(inner) == (422, False)
    assert large.collector.report_counts == {"accepted": 8, "repeated": 0, "refused": 1}


def test_health_takes_the_short_way_only_for_a_reader_of_this_release(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_SMALL_NODES", -1)
    with Stepped(tmp_path, {"NETMON_READER_TOKEN": "reader-token-0123456789"}) as served:

        def ask(token="reader-token-0123456789", **options):
            reply = served.request("GET", "/health/fabric", token, **options)
            return reply.status_code, "server" not in reply.headers, reply.content

        assert [ask()[:2] for _ in range(2)] == [(503, False), (503, True)]
        served.now += 5
        served.post([Node().report(served.now)])
        served.request("POST", "/tick")
        usual = ask()
        assert (usual[:2], ask()) == ((200, False), (200, True, usual[2]))
        assert ask(None)[:2] == (403, False)
        released = {"User-Agent": "netmon/0.1.0", "Authorization": "Bearer reader-token-0123456789"}
        assert ask(None, headers=released)[:2] == (200, False)


def test_a_resting_connection_takes_any_request_and_notices_a_close(large, monkeypatch):
    monkeypatch.setattr(connection, "_PACED_SECONDS", 0)
    monkeypatch.setattr(server, "ROUND_SECONDS", 0.001)
    reports = [body_of(Node().report(START + second)) for second in range(5)]
    padded = reports[2][:-1] + b" " * 200_000 + b"]"
    with connect(large) as link:

        def reply_to(*pieces):
            for piece in pieces:
                link.sendall(piece)
                large.get("/healthz")  # The collector has a turn between the pieces.
            reply = http.client.HTTPResponse(link)
            reply.begin()
            return json.load(reply)

        assert reply_to(request_of(reports[0]))["accepted"] == 1
        assert reply_to(request_of(reports[1])[:50], request_of(reports[1])[50:])["accepted"] == 1
        assert reply_to(request_of(padded))["accepted"] == 1
        assert reply_to(request_of(reports[3]))["accepted"] == 1
        assert reply_to(b"GET /healthz HTTP/1.1\r\nHost: c\r\n\r\n") == {"status": "ok"}
        assert reply_to(request_of(reports[4]))["accepted"] == 1
        link.shutdown(socket.SHUT_WR)
        assert link.recv(1) == b""


def test_a_crash_in_a_round_costs_only_that_connection(large, monkeypatch):
    monkeypatch.setattr(connection, "_PACED_SECONDS", 0)
    requests = (request_of(body_of(Node().report(START + second))) for second in itertools.count())

    def first_bytes(link):
        link.sendall(next(requests))
        return link.recv(4096)[:12]

    with connect(large) as unlucky, connect(large) as other:
        assert [first_bytes(unlucky), first_bytes(other)] == [b"HTTP/1.1 200"] * 2
        with monkeypatch.context() as patch:
            patch.setattr(large.collector, "queue_report", lambda *_: 1 / 0)
            assert first_bytes(unlucky) == b""
        assert first_bytes(other) == b"HTTP/1.1 200"


@pytest.mark.parametrize(("limit", "length"), [("HEADER_SECONDS", -1), ("IDLE_SECONDS", None)])
def test_a_connection_that_falls_silent_is_closed(large, monkeypatch, limit, length):
    monkeypatch.setattr(connection, limit, 0.3)
    with connect(large) as link:
        link.sendall(request_of(body_of(Node().report(START)))[:length])
        assert link.makefile("rb").read().count(b"200 OK") <= 1  # The read returns only when the collector closes.


@pytest.mark.usefixtures("inline_workers")
def test_a_sweep_that_a_worker_decodes_is_taken_like_any_other(tmp_path, monkeypatch):
    def play(folder):
        subnet = Subnet(fault="route_imbalance")
        with Stepped(tmp_path / folder) as served:
            subnet.push(served)
            sweep = subnet.reports(served.now)[-1]
            sweep["switch_ports"][-1]["counters"]["symbol_error"] = 2**64
            refusals = [served.post(body).json()["detail"] for body in (sweep, sweep | {"time": "noon"})]
            return refusals, run(served, [subnet], 4)

    usual, packed = play("usual"), []
    monkeypatch.setattr(intake, "SMALL_BYTES", 20_000)
    monkeypatch.setattr(sweep_decoding, "pack_sweep", lambda ports: packed.append(ports) or pack_sweep(ports))
    assert play("worker") == usual
    assert (len(packed), usual[1]["findings"][0]["kind"]) == (5, "route_imbalance")
