import contextlib
import socket
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from netmon.base.errors import CollectorError, InputError
from netmon.client import Client

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"


@contextlib.contextmanager
def answering(answer, hang_up=False):
    """Writes `answer` as it is, and reads no body. Lists each request's connection and path."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            server.seen.append((self.connection, self.path))
            self.wfile.write(answer)
            self.close_connection = hang_up

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_connection_is_kept_until_the_collector_closes_it():
    with answering(OK) as server, Client(server.url, "reader") as client:
        assert client.call("GET", "/a", dict) == client.call("GET", "/a", dict) == {}
        server.seen[0][0].shutdown(socket.SHUT_RDWR)
        assert client.call("GET", "/a", dict) == {}
    first, second, third = (connection for connection, _ in server.seen)
    assert first is second is not third


def test_paths_follow_the_urls_own_and_names_stay_text(monkeypatch):
    monkeypatch.setenv("http_proxy", "not a proxy")
    with answering(OK) as server, Client(server.url.removeprefix("http://") + "/site%201/", "reader") as client:
        client.call("GET", "/x/a b?\r\né", dict, params={"nodes": "gpu[1,2]&é"})
    assert server.seen[0][1] == "/site%201/x/a%20b%3F%0D%0A%C3%A9?nodes=gpu%5B1%2C2%5D%26%C3%A9"


def test_a_large_body_goes_in_pieces_that_each_have_the_whole_timeout(monkeypatch):
    writes, body, send = [], bytes(range(256)) * 1000, HTTPConnection.send
    monkeypatch.setattr(
        HTTPConnection, "send", lambda self, data: writes.append(data) or len(writes) > 1 or send(self, data)
    )
    with answering(OK) as server, Client(server.url, "agent") as client:
        client.call("POST", "/a", dict, body)
    assert (b"Content-Length: 256000" in writes[0], b"".join(writes[1:]), len(writes)) == (True, body, 5)


def test_a_refusal_is_heard_though_the_body_was_not_read():
    answer = b'HTTP/1.1 413 Too Large\r\nContent-Length: 17\r\n\r\n{"detail":"less"}'
    with (
        answering(answer, hang_up=True) as server,
        Client(server.url, "agent") as client,
        pytest.raises(CollectorError, match="413: less"),
    ):
        client.call("POST", "/a", dict, bytes(16 << 20))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "cannot reach.*closed connection"),
        (b"SSH-2.0-OpenSSH\r\n", "cannot reach.*SSH-2.0"),
        (OK[:-1], "cannot reach.*Incomplete"),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>", "not in a netmon collector's format"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", "502: Bad Gateway"),
        (b"HTTP/1.1 302 Found\r\n\r\n\xffmoved", "302: .moved"),
    ],
)
def test_an_odd_answer_is_named_and_the_client_lives_on(answer, cause):
    with answering(answer, hang_up=True) as server, Client(server.url, "reader") as client:
        for _ in range(2):
            with pytest.raises(CollectorError, match=cause):
                client.call("GET", "/a", dict)


def test_silence_times_out():
    with (
        answering(b"") as server,
        Client(server.url, "reader", timeout_seconds=0.05) as client,
        pytest.raises(CollectorError, match="timed out"),
    ):
        client.call("GET", "/a", dict)


@pytest.mark.parametrize(
    "url", ["", "http://", "ftp://a", "a:99999", "a:x", "a:0", "http://[::1", "a b", "a\n", "a..b", "x" * 64, "a/?b=c"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="bad collector URL"):
        Client(url, "reader")


def test_an_ipv6_address():
    client = Client("[::1]:8493", "reader")
    assert (client.url, client.host) == ("http://[::1]:8493", "::1")
