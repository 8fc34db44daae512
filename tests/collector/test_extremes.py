"""Absurd numbers and names may be refused or taken, but must never break a reader, a scrape or the next start."""

import copy
import json
import random

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from netmon.model.scaling import Crossing, PairRate, PortWindow, Run
from netmon.rules.probes.verdict import judge_probe
from netmon.sim.cluster import Cluster
from netmon_agent.check.formats import short_summary
from netmon_agent.check.node import could_not_tell
from netmon_agent.check.slurm.controller import reason_for
from tests.collector.stepped import Stepped
from tests.collector.two_switches import TOPOLOGY, Sweeper
from tests.fleet import START, Node
from tests.lab.processes import run
from tests.needs import NETMON, ROOT

NUMBERS = (0, -1, 1, 5e-324, 1e-29, 1e6, 1e11, 1e308, 2**64 - 1, 10**24 - 1, 10**400)
READERS = ("/health/fabric", "/page/state", "/page/map", "/api/v1/history", "/api/v1/probes", "/api/v1/recording")


def places(value, path=()):
    """The path and value of everything inside. Of a list, only its first element counts."""
    inside = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in inside:
        yield (*path, key), item
        yield from places(item, (*path, key))


def numbers_in(document):
    return [path for path, value in places(document) if type(value) in (int, float)]


def changed(document, changes):
    document = copy.deepcopy(document)
    for (*way, last), value in changes.items():
        holder = document
        for key in way:
            holder = holder[key]
        holder[last] = value
    return document


def send(served, path, document):
    reply = served.request("POST", path, content=json.dumps(document))
    assert reply.status_code < 500, document
    return reply


def assert_unharmed(served):
    for path in READERS:
        reply = served.get(path)
        assert reply.status_code == 200 or reply.json()["status"] in ("critical", "unknown"), path
    families = text_string_to_metric_families(served.get("/metrics").text)
    # Prometheus gives up the whole scrape over one value that is no float.
    assert [s for family in families for s in family.samples if not abs(s.value) < 1e300] == []
    assert served.collector.saver.error is None


@pytest.fixture
def restarted(tmp_path):
    """A collector whose store must also do for the next one."""
    with Stepped(tmp_path) as served:
        yield served
        assert_unharmed(served)
    with Stepped(tmp_path, now=served.now) as served:
        assert_unharmed(served)


def story_of_a_node():
    """Six reports of a node that sends, waits and counts errors."""
    first = json.loads((ROOT / "tests/compat/version1/report.json").read_text())
    node = Node(ports=1, wait_tick_bytes=8.0, read_offset_seconds=0.0, wait_gaps=0, lanes=4)
    node.ports[0]["counter_bits"] = {"port_xmit_data": 64}
    node.set_load(send=0.2, wait=0.5, events={"symbol_error": 5})
    return [first | node.report(START + 5 * n) | {"monotonic_seconds": 5.0 * n} for n in range(6)]


@pytest.mark.lab
def test_any_number_anywhere_in_a_report(restarted):
    story, seeded = story_of_a_node(), random.Random(7)
    for report in story:
        report["switch_ports"] = [report["ports"][0] | {"guid": "0x1"}]
    paths = [path for path in numbers_in(story[0]) if path != ("schema",)]
    trials = [{path: number} for path in paths for number in NUMBERS]
    of_ports = [path for path in paths if path[0] != "gpus"]
    trials += [{path: seeded.choice(NUMBERS[2:7]) for path in seeded.sample(of_ports, 3)} for _ in range(150)]
    batch = []
    restarted.now += 25
    for index, changes in enumerate(trials):
        spoilt = seeded.choice(([1], [5], [4, 5], range(6)))
        reports = [changed(report, changes if n in spoilt else {}) for n, report in enumerate(story)]
        for report in reports:
            report["node"] = report["switch_ports"][0]["guid"] = f"n{index}"
        batch.append(reports)
    # Round by round, as a fleet would send them.
    for reports in zip(*batch, strict=True):
        reply = send(restarted, "/api/v1/reports", reports).json()
        assert reply["accepted"] and reply["refused"]
        restarted.request("POST", "/tick")
        assert restarted.get("/health/fabric").json()["coverage"]["nodes"] > len(trials) / 3


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_a_number_that_json_lacks_is_refused(shared, number):
    bodies = {
        "reports": '{"schema": 1, "node": "n", "boot_id": "b", "time": %s}',
        "runs": '{"verdict": "slow", "summary": "", "step_fit": {"fixed_seconds": 1, "scaling_seconds": %s}}',
        "silences": '{"nodes": ["n"], "seconds": %s}',
    }
    for route, body in bodies.items():
        replies = [shared.request("POST", f"/api/v1/{route}", content=body % text) for text in (number, "1")]
        assert (replies[0].status_code, replies[1].is_success) == (422, True)


@pytest.mark.parametrize("rate_gbps", [None, 400])
def test_readings_that_are_no_time_apart(restarted, rate_gbps):
    for n, report in enumerate(story_of_a_node()):
        changes = {("monotonic_seconds",): 5e-324 * (n + 1), ("ports", 0, "rate_gbps"): rate_gbps}
        assert send(restarted, "/api/v1/reports", changed(report, changes)).status_code == 200


def a_result(nodes):
    port = PortWindow(node=nodes[0], device="d", seconds=1.0, capacity_bytes_per_s=5e10, tx_bytes=9, stall_ratio=0.6)
    sizes = {"reported_gbytes_per_s": 50.0, "size_bytes": 1 << 20, "ports": [port]}
    runs = [
        Run(tool="netmon", nodes=n, ranks=8 * n, phase="alltoall", wire_gbytes_per_s=rate, hosts=nodes[:n], **sizes)
        for n, rate in ((4, 9.0), (2, 45.0))
    ]
    pairs = [
        PairRate(a=a, b=b, rail=0, round=0, gbytes_per_s=5.0 if nodes[0] in (a, b) else 45.0)
        for a in nodes
        for b in nodes
        if a < b
    ]
    crossing = Crossing(groups=[nodes[:2], nodes[2:]], rail=0, pairs=2, alone_gbytes_per_s=45, together_gbytes_per_s=9)
    return [
        json.loads(msgspec.json.encode(judge_probe(runs[::-1], given, [crossing], 0.7))) | {"simulated": True}
        for given in (pairs, [msgspec.structs.replace(pair, gbytes_per_s=45.0) for pair in pairs])
    ]


@pytest.mark.lab
def test_any_number_or_shape_anywhere_in_a_result(restarted):
    cluster, codes = Cluster(), set()
    restarted.request("PUT", "/api/v1/topology", content=cluster.topology_text()).raise_for_status()
    for result in a_result(cluster.nodes[:4]):
        assert send(restarted, "/api/v1/runs", result).status_code == 201
        trials = [{path: number} for path in numbers_in(result) for number in (0, -9, 1e-29, 5e-324, 1e308, 2**64)]
        trials += [{path: []} for path, value in places(result) if isinstance(value, list) and value]
        trials += [{path: "stranger"} for path, value in places(result) if value in cluster.nodes]
        keys = [*result["findings"][0]["evidence"], "rail", "rails", "lost_gbytes_per_s"]
        trials += [{("findings", 0, "evidence", key): value} for key in keys for value in ("x", None, 0.5, [[]], -9)]
        for changes in trials:
            codes.add(code := send(restarted, "/api/v1/runs", changed(result, changes)).status_code)
            if code == 201:
                text = restarted.get("/metrics").raise_for_status().text
                assert not any(word in text for word in (" inf\n", " nan\n")), changes
    assert codes == {201, 422}


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "1e999", "9" * 5000, "%00", "%ff"], ids=lambda text: text[:9])
def test_any_number_in_a_query(shared, value):
    for query in ("history?since", "history?limit", "probes?limit", "recording/reports?after"):
        reply = shared.get(f"/api/v1/{query}={value}")
        assert (reply.status_code, reply.json()["detail"].partition(":")[0]) == (422, query.partition("?")[2])


def test_names_stay_text_in_the_store_and_at_a_terminal(tmp_path):
    name = "x'); DROP TABLE nodes;--\0\x1b]0;title\a\x9b2J\u202e[red]%s{0}\n"
    node = Node(name, ports=1, device=name, state="DOWN", role="compute")
    node.extra["jobs"] = [name]
    with Stepped(tmp_path) as served:
        served.request("PUT", "/api/v1/topology", content=TOPOLOGY.replace("leaf1", "le\x1b]0;t\aaf'--"))
        served.run([node, Sweeper("DOWN")], 15)
        served.post({"nodes": ["other", name + "2"], "seconds": 60, "reason": name}, "/api/v1/silences")
        for command in (["status"], ["history", "--hours", "1e6"], ["silence"]):
            shown = run(NETMON, *command, "--collector", served.url).stdout
            assert "DROP TABLE nodes;--??]0;title??2J?[red]%s{0}?" in shown
            assert shown.replace("\n", "").isprintable()
    with Stepped(tmp_path, now=served.now) as served:
        assert list(served.collector.engine.state.nodes) == [name]
        assert served.get("/health/fabric").json()["findings"][0]["nodes"] == [name]
        assert served.request("DELETE", "/api/v1/roster", params={"name": "' OR ''='"}).status_code == 404
        assert served.request("DELETE", "/api/v1/roster", params={"name": name}).status_code == 200
        assert served.collector.saver.store.table("nodes") == {}


def test_a_silent_node_with_a_line_break_in_its_name_harms_no_reader(restarted):
    restarted.run([Node("gpu01\ngpu02")], 5)
    assert restarted.run([], 35)["summary"].startswith("No fresh report from gpu01\ngpu02. ")


def test_names_stay_text_in_a_drain_reason():
    health = could_not_tell("n1", 'a" State=DOWN\ngpu02|idle|\x1b[2J' + "x" * 300)
    reason = reason_for(short_summary(health))
    assert ("a' State=DOWN?gpu02/idle/?[2Jx" in reason, len(reason)) == (True, 200)
