"""Which token opens which route."""

import hmac
import re

import pytest
from click.testing import CliRunner

from netmon.base.errors import InputError
from netmon.base.tokens import node_token
from netmon.cli.main import app
from netmon.collector import server
from netmon.collector.access import Access
from tests.collector.stepped import Stepped
from tests.collector.two_switches import Sweeper
from tests.fleet import START, Node

BY_ROLE = {f"NETMON_{role.upper()}_TOKEN": role for role in ("agent", "sweeper", "operator", "reader")}
VIEWS = "state map overview coverage search node switch port cable job finding history hostlist audit"
PAGE_ROUTES = [f"GET /page/{view}" for view in VIEWS.split()]
ROUTES = {
    "anyone": ["GET /healthz", "GET /runbook", "GET /docs"],
    "agent": ["POST /api/v1/reports", "POST /api/v1/probes/x/updates", "GET /api/v1/peers"],
    "sweeper": ["POST /api/v1/reports", "PUT /api/v1/topology", "PUT /api/v1/routes"],
    "operator": [
        *(f"POST /api/v1/{route}" for route in ("probes", "runs", "silences")),
        *(f"DELETE /api/v1/{route}" for route in ("probes/x", "silences/x", "roster")),
    ],
    "reader": [
        *(f"GET /{route}" for route in ("", "health/fabric", "metrics")),
        *PAGE_ROUTES,
        *(f"GET /api/v1/{route}" for route in ("history", "cables", "peers", "probes", "probes/x", "silences")),
        *(f"GET /api/v1/{route}" for route in ("recording", "recording/reports", "recording/kept", "history/groups")),
        "GET /api/v1/why",
        "GET /api/v1/racks",
        "GET /api/v1/link",
    ],
}


def routes_of(*roles):
    return {route for role in roles for route in ROUTES[role]}


def test_the_table_above_has_every_route(shared):
    paths = shared.get("/openapi.json").json()["paths"]
    documented = {f"{verb.upper()} {re.sub('{.*}', 'x', path)}" for path, verbs in paths.items() for verb in verbs}
    assert documented | {"GET /", "GET /runbook", "GET /docs", *PAGE_ROUTES} == routes_of(*ROUTES)


@pytest.mark.parametrize(
    ("environ", "tokens"),
    [
        ({}, {None: "agent sweeper operator reader"}),
        ({"NETMON_TOKEN": "t"}, {"t": "agent sweeper operator reader", None: "reader", "tt": "reader"}),
        (BY_ROLE, {role: role for role in BY_ROLE.values()} | {"operator": "operator reader", None: "", "agen": ""}),
    ],
    ids=["no token", "one token", "a token for each role"],
)
def test_each_token_opens_the_routes_of_its_roles_only(tmp_path, environ, tokens):
    with Stepped(tmp_path, environ) as served:
        for token, roles in tokens.items():
            codes = {
                route: served.request(
                    *route.split(), token, params=dict.fromkeys(("node", "name", "finding"), "n")
                ).status_code
                for route in routes_of(*ROUTES)
            }
            refusal = 403 if token in environ.values() else 401
            assert {route for route, code in codes.items() if code != refusal} == routes_of("anyone", *roles.split())
            assert {401, 403}.intersection(codes.values()) <= {refusal}


def test_a_report_needs_the_role_of_each_of_its_parts(tmp_path):
    host, sweep = Node().report(START), Sweeper().report(START)
    both = host | {"time": START + 1, "switch_ports": sweep["switch_ports"]}
    with Stepped(tmp_path, BY_ROLE) as served:
        for token, codes in (("agent", [200, 403, 403]), ("sweeper", [403, 200, 403])):
            assert [served.post(report, token=token).status_code for report in (host, sweep, both)] == codes


def test_only_the_constant_time_comparison_lets_a_token_in(tmp_path, monkeypatch):
    secret = "s" * 24
    with Stepped(tmp_path, BY_ROLE | {"NETMON_TOKEN": "t", "NETMON_NODE_SECRET": secret}) as served:

        def codes():
            tokens = ("t", "agent", node_token(secret, "gpu01"))
            return {served.post(Node().report(START), token=token).status_code for token in tokens}

        assert codes() == {200}
        monkeypatch.setattr(hmac, "compare_digest", lambda *_: False)
        assert codes() == {401}


def test_a_web_page_cannot_write_to_a_collector_that_has_no_token(served):
    assert served.post(Node().report(START), headers={"Origin": "https://example.org"}).status_code == 401


@pytest.mark.parametrize(
    ("host", "origin", "is_operator"),
    [
        ("127.0.0.1:8493", "http://127.0.0.1:8493", True),
        ("localhost:9000", "http://localhost:9000", True),
        ("[::1]:8493", "http://[::1]:8493", True),
        ("127.0.0.1:8493", "http://127.0.0.1:3000", False),
        ("127.0.0.1:8493", "null", False),
        ("localhost.example.org:8493", "http://localhost.example.org:8493", False),
    ],
)
def test_with_no_token_only_the_console_itself_may_operate_from_a_browser(host, origin, is_operator):
    headers = [(b"host", host.encode()), (b"origin", origin.encode())]
    assert Access({}).identify(headers).roles == ({"reader", "operator"} if is_operator else {"reader"})
    assert Access({"NETMON_TOKEN": "t"}).identify(headers).roles == {"reader"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_any_address_but_loopback_needs_a_token(host, monkeypatch, tmp_path):
    Access({}).check_listening_on("127.0.0.1")
    Access({"NETMON_TOKEN": "t"}).check_listening_on(host)
    monkeypatch.setattr(server, "listen", lambda *_: pytest.fail("it would have listened"))
    monkeypatch.setenv("NETMON_READER_TOKEN", "t")
    with pytest.raises(InputError, match="needs a token"):
        CliRunner().invoke(app, ["serve", "--host", host, "--data-dir", str(tmp_path)], catch_exceptions=False)
