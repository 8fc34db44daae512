"""Bodies that are too large, damaged or never finished."""

import contextlib
import gzip
import json
import socket
import time
from http.client import HTTPConnection

import httpx
import pytest

from netmon.collector import bodies, connection
from tests.fleet import START, Node

MIB = 1 << 20
LIMITS_MIB = {
    "POST /api/v1/reports": 64,
    "POST /api/v1/probes/x/updates": 64,
    "POST /api/v1/probes": 8,
    "POST /api/v1/runs": 8,
    "POST /api/v1/silences": 8,
    "PUT /api/v1/topology": 512,
    "PUT /api/v1/routes": 512,
}


@contextlib.contextmanager
def unfinished(served, route, length):
    """Sends one byte of the body, and gives the reply as a file."""
    with socket.create_connection(("127.0.0.1", httpx.URL(served.url).port), 20) as sender:
        sender.sendall(f"{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n[".encode())
        with sender.makefile("rb") as reply:
            yield reply


def is_closed_after(sender, sent):
    """Raises TimeoutError if the collector keeps the connection open."""
    try:
        sender.sendall(sent)
        return sender.recv(1) == b""
    except ConnectionError:
        return True


@pytest.mark.parametrize("route", LIMITS_MIB)
def test_a_body_past_its_limit_is_refused_unread(shared, route):
    with unfinished(shared, route, LIMITS_MIB[route] * MIB + 1) as reply:
        assert reply.readline().split()[1] == b"413"


@pytest.mark.parametrize("route", LIMITS_MIB)
def test_a_body_that_stalls_gets_408_and_its_connection_is_closed(shared, monkeypatch, route):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.02)
    with unfinished(shared, route, LIMITS_MIB[route] * MIB) as reply:
        whole = reply.read()
    assert (whole.split()[1], b"the body took more than" in whole) == (b"408", True)


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHost:"])
def test_a_connection_whose_headers_never_end_is_closed(shared, monkeypatch, sent):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.02)
    with socket.create_connection(("127.0.0.1", httpx.URL(shared.url).port), 20) as sender:
        assert is_closed_after(sender, sent)


def test_the_deadline_for_headers_spares_an_idle_agent_and_begins_again_with_its_next_request(shared, monkeypatch):
    with contextlib.closing(HTTPConnection("127.0.0.1", httpx.URL(shared.url).port, timeout=20)) as agent:
        for _ in range(2):
            agent.request("GET", "/healthz")
            assert json.load(agent.getresponse()) == {"status": "ok"}
            monkeypatch.setattr(connection, "HEADER_SECONDS", 0.02)
            time.sleep(0.05)
        assert is_closed_after(agent.sock, b"GET /healthz HTTP/1.1\r\nHost:")


def test_a_body_of_no_stated_length_has_the_same_limit(shared):
    reply = shared.request("POST", "/api/v1/runs", content=(b" " * MIB for _ in range(9)))
    assert (reply.status_code, reply.json()["detail"]) == (413, "the body is larger than 8 MiB")


BAD_BODIES = {
    "empty": (b"", 422, "truncated"),
    "no report": (b"[]", 422, "no report"),
    "cut": (b"{", 422, "truncated"),
    "not UTF-8": (b'{"schema": 1, "node": "\xff"}', 422, "UTF-8"),
    # From Python 3.14 the limit is the stack's size, and 100,000 levels can fit.
    "nested arrays": (b"[" * 2_000_000, 422, "nested"),
    "nested objects": (b'{"x":' * 2_000_000, 422, "nested"),
    "negative": (json.dumps(Node(counters={"symbol_error": -1}).report(START)).encode(), 422, ">= 0"),
    "many reports": (b"[" + b"1," * 10_000 + b"1]", 413, "10000 reports"),
    "large inside": (gzip.compress(b" " * MIB) * 65, 413, "64 MiB"),
    "many gzip files": (gzip.compress(b"") * 10_001, 413, "10000 gzip files"),
    "cut gzip": (gzip.compress(b"{}")[:-4], 400, "cut short"),
    "damaged gzip": (gzip.compress(b"{}")[:-8] + bytes(8), 400, "damaged"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_gets_a_reason_and_harms_nothing(shared, name):
    body, status, cause = BAD_BODIES[name]
    reply = shared.request("POST", "/api/v1/reports", content=body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)
    assert shared.get("/health/fabric").json()["coverage"]["nodes"] == 0


def test_gzip_is_not_unpacked_past_the_limit(shared):
    bad_checksum = gzip.compress(bytes(9 * MIB))[:-8] + bytes(8)  # which only unpacking all of it would show
    assert shared.request("POST", "/api/v1/runs", content=bad_checksum).status_code == 413
