"""The client, the commands and the collector against a server on loopback that can refuse, redirect and go away."""

import asyncio
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme
from click.testing import CliRunner

from netmon.base.errors import InputError
from netmon.cli.record import record
from netmon.cli.why import why
from netmon.collector.follower import Follower
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.importers.prometheus import server
from netmon.importers.prometheus.importer import Source
from netmon.importers.prometheus.server import Access, Server, ServerError, TooMuchError, TooSlowError
from netmon.storage.store import Store
from tests.collector.conftest import inline_workers  # noqa: F401
from tests.fleet import START
from tests.importers.exported import Stored
from tests.importers.test_prometheus import ENDS, TOPOLOGY, scrape_host, scrape_switches


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        own, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        own.requests.append((self.path, self.headers))
        status, headers, body = (own.answers and own.answers.pop(0)) or (200, {}, None)
        if body is None:
            is_clock = query["query"] == "vector(0)"
            result = (
                [{"value": [own.now, "0"]}]
                if is_clock
                else own.stored.query(query["query"], float(query["time"]), list)
            )
            body = json.dumps({"status": "success", "data": {"result": result}})
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    """It gives its `answers` first, and then what is `stored`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as own:
        own.answers, own.requests, own.pauses, own.stored, own.now = [], [], [], Stored(), START
        own.url = f"http://127.0.0.1:{own.server_port}"
        monkeypatch.setattr(server, "sleep", own.pauses.append)
        threading.Thread(target=own.serve_forever, args=(0.005,), daemon=True).start()
        yield own
        own.shutdown()


def ask(url, **access):
    with contextlib.closing(Server(Access(url, **access))) as own:
        return own.now()


def refusal(status, text):
    return status, {}, json.dumps({"status": "error", "error": text})


def save(web, folder, *options):
    period = ["--since", str(START - 1), "--until", str(START + 120)]
    return CliRunner().invoke(record, [str(folder), "--prometheus", web.url, *period, *options])


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (refusal(422, "query processing would load too many samples into memory"), TooMuchError, "too many samples"),
        (refusal(503, "query timed out in expression evaluation"), TooSlowError, "timed out"),
        (refusal(400, "parse error"), ServerError, "400: parse error"),
        ((401, {}, "no org id\n"), ServerError, "no org id; NETMON_PROMETHEUS_TOKEN"),
        ((404, {}, "<html>"), ServerError, "Not Found; the URL is what comes before /api/v1"),
        ((302, {"Location": "/login?secret"}, ""), ServerError, "it points to /login$"),
        ((200, {}, "<html>"), ServerError, "did not answer as Prometheus does"),
    ],
)
def test_a_refusal_is_named_and_not_repeated(web, answer, kind, words):
    web.answers = [answer]
    with pytest.raises(ServerError, match=words) as raised:
        ask(web.url.replace("//", "//me:hidden@"))
    assert (raised.type, len(web.requests), "hidden" in str(raised.value)) == (kind, 1, False)
    assert web.requests[0][1]["Authorization"] == "Basic bWU6aGlkZGVu"


@pytest.mark.parametrize(
    "answer",
    [
        (401, {}, "bad Bearer tok-hidden, key key-hidden in /?k=url-hidden"),
        refusal(500, "x" * 395 + "tok-hidden"),
        (302, {"Location": "https://me:hidden@sso.example/in#hidden"}, ""),
    ],
)
def test_a_secret_that_the_server_quotes_is_not_shown(web, answer):
    web.answers = [answer]
    access = Access(f"{web.url}/?k=url-hidden", {"authorization": "Bearer tok-hidden", "x-api-key": "key-hidden"})
    with contextlib.closing(Server(access, is_patient=False)) as own, pytest.raises(ServerError) as raised:
        own.now()
    assert not any(word in str(raised.value) for word in ("hidden", "tok-"))


@pytest.mark.parametrize("mark", "/?#")
def test_a_password_that_would_pass_for_a_port_is_refused(mark):
    with pytest.raises(InputError, match="in a password"):
        Server(Access(f"http://me:12{mark}hidden@127.0.0.1:9090"))


def test_a_busy_server_is_waited_for(web):
    web.answers = [(429, {"Retry-After": "7"}, "rate limit exceeded"), (502, {}, "")]
    assert (ask(f"{web.url}/prometheus/"), web.pauses) == (START, [7, 2])
    assert web.requests[-1][0].startswith("/prometheus/api/v1/query?")


def test_tls_with_a_private_ca_and_a_client_certificate(web, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    accept = web.get_request
    web.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    authority.cert_pem.write_to_path(tmp_path / "ca")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other")
    authority.issue_cert("netmon").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client")
    url = web.url.replace("http", "https")
    assert ask(url, ca_file=tmp_path / "ca", cert_file=tmp_path / "client") == START
    with pytest.raises(ServerError, match="NETMON_PROMETHEUS_CA_FILE"):
        ask(url, ca_file=tmp_path / "other")


def test_record_sends_the_token_and_tenant_and_says_what_it_lacks(web, tmp_path, monkeypatch):
    scrape_host(web.stored, [0, 15, 30])
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    monkeypatch.setenv("NETMON_PROMETHEUS_TOKEN_FILE", str(tmp_path / "token"))
    done = save(web, tmp_path / "saved", "--prometheus-tenant", "a|b", "--prometheus-header", "X-Team: gpu")
    sent = {(own["Authorization"], own["X-Scope-OrgID"], own["X-Team"]) for _, own in web.requests}
    assert sent == {("Bearer secret", "a|b", "gpu")}
    for words in ("1 port of gpu01", "no infiniband_switch_uplink_info", "no sample from", "saved 3 reports"):
        assert words in done.stderr


def test_a_failed_or_empty_import_leaves_no_recording(web, tmp_path):
    assert "has no series" in str(save(web, tmp_path / "saved").exception)
    scrape_host(web.stored, [0, 15])
    web.answers = [None] * 4 + [refusal(400, "gone")]
    assert "gone" in str(save(web, tmp_path / "saved", "--until", str(START + 600)).exception)
    assert not (tmp_path / "saved/reports.jsonl").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--prometheus", "ftp://x"], "bad Prometheus URL"),
        (["--prometheus-header", "A: b\r\nC: d"], "a header should look like"),
        (["--since", "1"], "at most 7 days"),
        (["--since", str(START + 120)], "is empty"),
        (["--follow", "5"], "not with --follow"),
        (["--topology", __file__], "expected the output of ibnetdiscover"),
    ],
)
def test_bad_options_are_refused_before_any_query(web, tmp_path, options, words):
    error = save(web, tmp_path / "saved", *options).exception
    assert (type(error), words in str(error), web.requests) == (InputError, True, [])


@pytest.mark.parametrize("options", [["4100", "--prometheus", "127.0.0.1:9"], ["--nodes", "a", "--host-label", "node"]])
def test_why_takes_prometheus_only_with_nodes(options):
    assert " goes " in CliRunner().invoke(why, options).stderr


@contextlib.asynccontextmanager
async def following(web, folder, skew_seconds=0.0, **options):
    """Yields a function that polls once at a time, and returns the health."""
    with contextlib.closing(Store(folder)) as store:
        collector = Collector(CollectorSettings(), store, lambda: web.now + skew_seconds)
        follower = Follower(collector, Source(Access(web.url), **options))

        async def poll(seconds):
            web.now = START + seconds
            await follower.poll()
            return await collector.health()

        poll.collector = collector
        yield poll
        await collector.stop()


@pytest.mark.usefixtures("inline_workers")
def test_the_collector_follows_through_an_outage_and_a_restart(web, tmp_path):
    def errors(seconds, port):  # They are too few to be a fault, unless they were counted from zero.
        port["counters"]["symbol_error"] = 1000 + (seconds > 380)

    times = range(0, 660, 60)
    scrape_host(web.stored, times, change=errors)
    scrape_switches(web.stored, times, lambda at: [end for end in ENDS if at < 450 or end[1] not in (9, 7)])

    async def run():
        web.now = START + 130
        async with following(web, tmp_path, skew_seconds=500) as poll:
            assert (await poll.collector.health()).status == "unknown"
            health = await poll(130)
            assert (health.status, health.coverage.topology, health.coverage.switch_ports) == ("healthy", True, 6)
            web.answers = [(503, {}, "restarting")] * 3
            assert [(await poll(at)).status for at in (135, 140)] == ["healthy", "unknown"]
            assert "503: restarting" in (await poll(400)).summary
            assert (await poll(425)).coverage.nodes_stale == 0
        async with following(web, tmp_path, skew_seconds=500) as poll:
            await poll(485)
            found = [own for own in (await poll(605)).findings if own.is_serious and own.kind != "node_stale"]
            assert [(own.kind, own.links[0].label) for own in found] == [("link_down", "leaf/9 -> spine/7")]

    asyncio.run(run())


@pytest.mark.usefixtures("inline_workers")
def test_a_topology_that_someone_sent_is_not_replaced(web, tmp_path):
    scrape_switches(web.stored, [0, 30, 60])

    async def run():
        async with following(web, tmp_path) as poll:
            await poll(10)
            whole = "".join(f"{line}\n" for line in TOPOLOGY.replace("leaf", "named").splitlines())
            await poll.collector.set_topology([whole.encode()], None)
            await poll(70)
            return poll.collector.engine.state.default.topology.switches_by_name.keys()

    assert asyncio.run(run()) == {"named", "spine"}
