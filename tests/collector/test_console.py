"""The documents behind the console's views. test_page.py has the views themselves, in a browser."""

import math

import pytest

from netmon.collector import traffic_log
from netmon.collector.page.job import job_of
from netmon.model.health import Episode, Finding
from netmon.storage.store import by_key
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.fleet import START, Fleet, Node
from tests.why.dumps import grid
from tests.why.site import Site, job_nodes
from tests.why.test_live import Traced, stopped

ODD_NAME = 'gpu"é\\%_'


def ask(served, view, name=None, **more):
    return served.request("GET", f"/page/{view}", params={"name": name} | more if name else more).json()


@pytest.fixture(scope="module")
def two_fabrics(tmp_path_factory):
    """Both have a leaf0. Only that of `east` has a dead uplink, and only the first four nodes of each have agents."""
    with Stepped(tmp_path_factory.mktemp("two")) as served:
        subnets = [Subnet("gpu", "east"), Subnet("cpu", "west")]
        for subnet in subnets:
            subnet.push(served)
            subnet.cluster.stop_job()
        run(served, subnets, 1)
        subnets[0].cluster.plant("link_down")
        [served.finding] = run(served, subnets, 3)["findings"]
        yield served


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (" GPU01 ", [("node", "gpu01", None)]),
        ("pu16", [("node", "cpu16", None), ("node", "gpu16", None)]),
        ("leaf7", [("switch", "leaf7", "east"), ("switch", "leaf7", "west")]),
        ("0002:c903:77f0:0000", [("switch", "leaf0", "west")]),
        ("gpu01/mlx5_", [("port", "gpu01/mlx5_0/1", "east"), ("port", "gpu01/mlx5_1/1", "east")]),
        ("leaf0/1/17/1", [("port", "leaf0/33", "east"), ("cable", "leaf0/33 -> spine0/1", "east")]),
        ("spine0/1 <-> leaf0/33", [("port", "spine0/1", "east"), ("cable", "spine0/1 -> leaf0/33", "east")]),
    ],
)
def test_the_search_takes_parts_of_names_guids_labels_and_whole_links(two_fabrics, text, first):
    hits = [(hit["view"], hit["name"], hit["fabric"]) for hit in ask(two_fabrics, "search", text)["hits"]]
    assert hits[: len(first)] == first


def test_a_search_that_is_cut_says_so(two_fabrics):
    assert [ask(two_fabrics, "search", text)["has_more"] for text in ("pu", "pu1", " ")] == [True, False, False]


def test_a_thing_is_sound_only_if_it_is_read_and_a_fault_stays_in_its_fabric(two_fabrics):
    def standing(view, name, **more):
        return ask(two_fabrics, view, name, **more).get("standing", "unknown")

    cable = two_fabrics.finding["links"][0]["from"]
    for view, name, in_east in (
        ("cable", cable, "at fault"),
        ("port", cable, "at fault"),
        ("switch", "leaf0", "affected"),
    ):
        assert [standing(view, name, fabric=fabric) for fabric in ("east", "west")] == [in_east, "sound"]
        assert standing(view, name) == "unknown"
    assert [standing("node", name) for name in ("cpu01", "cpu09", "cpu99")] == ["sound", "not seen", "unknown"]
    assert [standing(view, "cpu09/mlx5_0/1") for view in ("port", "cable")] == ["not seen", "sound"]
    [from_its_leaves] = ask(two_fabrics, "node", "cpu09")["plots"]["groups"]
    assert (from_its_leaves["sent_gbytes_per_s"][-1], from_its_leaves["stall_ratio"][-1]) == (0, None)
    assert ask(two_fabrics, "coverage")["nodes_without_agents"]["count"] == 24


@pytest.mark.parametrize("view", ["search", "node", "switch", "port", "cable", "job", "finding", "history", "hostlist"])
def test_no_name_breaks_a_view(two_fabrics, view):
    for name in ("/", "->", "<->", "a/", "/1", "leaf0/²", "leaf0/999", "0x/1", "\0", "a[", ODD_NAME, "x" * 2001):
        reply = two_fabrics.request("GET", f"/page/{view}", params={"name": name, "about": "cable"})
        assert reply.status_code in (200, 422), name


def test_old_readings_are_not_shown_as_the_present(served):
    node = Node(ports=1)
    node.set_load(send=0.5, wait=0.25)
    served.run([node], 15)
    [port] = ask(served, "node", "gpu01")["ports"]
    assert port["sent_gbytes_per_s"] == 25
    assert port["stall_ratio"] == pytest.approx(1 / 3, abs=1e-3)
    served.now += 100
    stale = ask(served, "node", "gpu01")
    assert stale["standing"] == "not seen" and "sent_gbytes_per_s" not in stale["ports"][0]
    sent = stale["plots"]["groups"][0]["sent_gbytes_per_s"]
    assert 25 in sent and sent[-1] is None


def test_a_reading_is_old_once_the_far_end_has_been_seen_down(served):
    subnet = Subnet()
    subnet.push(served)
    run(served, [subnet], 3)
    assert ask(served, "port", "gpu01/mlx5_0/1")["ports"][0]["sent_gbytes_per_s"] > 0
    served.now += 5
    sweep = subnet.reports(served.now)[-1]
    sweep["switch_ports"][0]["state"] = "DOWN"
    served.post(sweep).raise_for_status()
    port = ask(served, "port", "gpu01/mlx5_0/1")
    assert port["standing"] == "not seen" and "state" not in port["ports"][0]
    assert port["plots"]["groups"][0]["sent_gbytes_per_s"][-1] is None
    assert ask(served, "cable", "gpu01/mlx5_0/1")["standing"] == "down"


def test_what_is_partly_read_is_neither_sound_nor_affected(served):
    nodes = job_nodes(2)
    nodes[0].ports[1]["counters"] = {}
    served.run(nodes, 15)
    assert [ask(served, "node", node.name)["standing"] for node in nodes] == ["not seen", "sound"]
    served.run(nodes[:1], 60)
    assert [job["note"] for job in ask(served, "overview")["jobs"]["rows"]] == ["partly seen"]


def test_the_history_pages_through_ties_and_gaps_never_push_a_fault_off(served):
    def row(number, kind, since, node):
        finding = Finding(
            id=f"f{number}", kind=kind, severity="warning", since=since, nodes=[node], summary="", next_step=""
        )
        return Episode(finding=finding, until=since + 10)

    faults = [row(n, "link_down", START - 5000 - n // 40, ODD_NAME if n == 77 else f"gpu{n % 2}") for n in range(90)]
    gaps = [row(n, "node_stale", START - n, "gpu0") for n in range(100, 700)]
    served.collector.saver.note_episodes(by_key(faults + gaps))
    first = page = ask(served, "history", show="faults", limit=25)
    ids = [one["id"] for one in page["rows"]]
    while page["has_more"]:
        last = page["rows"][-1]
        page = ask(served, "history", show="faults", limit=25, after_since=last["since"], after_id=last["id"])
        ids += [one["id"] for one in page["rows"]]
    assert sorted(ids) == sorted(own.finding.id for own in faults) and first["hidden"] == 600
    assert [one["id"] for one in ask(served, "history", ODD_NAME)["rows"]] == ["f77"]
    assert len(ask(served, "history", "gpu[1-3]", kind="link_down")["rows"]) == 44
    assert ask(served, "history", severity="critical")["rows"] == []
    groups = [one["group"] for one in ask(served, "history", by="kind")["rows"]]
    assert [(one["name"], one["episodes"]) for one in groups] == [("node_stale", 600), ("link_down", 90)]
    assert ask(served, "finding", "f7")["until"] == START - 4990 and ask(served, "finding", "f") is None


def test_the_traffic_log_is_bounded_and_gives_no_port_the_past_of_another(monkeypatch):
    monkeypatch.setattr(traffic_log, "_MAX_BYTES", 5 * 2 * 6)
    fleet = Fleet(old := Node("old", ports=2))
    old.set_load(send=0.5)
    log, nodes = traffic_log.TrafficLog(fleet.engine.state), fleet.engine.state.nodes
    for _ in range(9):
        fleet.run(10)
        log.sample_if_due(fleet.now)
    assert log.curves(list(nodes["old"].ports.values()), fleet.now).sent_gbytes_per_s == [50] * 6
    fleet.engine.forget("old")
    fleet.nodes = [Node("new", ports=2, wait_counter="none")]
    fleet.run(10)
    for known in (1, 2):
        curves = log.curves(list(nodes["new"].ports.values()), fleet.now)
        assert [own for own in curves.sent_gbytes_per_s if not math.isnan(own)] == [0] * known
        assert all(map(math.isnan, curves.stall_ratio))
        log.sample_if_due(fleet.now)


@pytest.mark.usefixtures("inline_workers")
def test_a_job_says_which_ranks_wait_for_which_also_after_its_end(tmp_path):
    site = Site(tmp_path)

    def waits():
        rows = site.do(job_of(site.collector, "4100"))["waits"]["rows"]
        return [
            (row["ranks"] and row["ranks"]["text"], row["awaited"]["text"], row["awaited"]["nodes"]["names"])
            for row in rows
        ]

    try:
        traced = Traced(site, job_nodes())
        traced.run(grid(8, 4, 9), 20)
        assert waits() == []
        traced.run(grid(8, 4, 9, late=[5]), 20)
        assert waits() == [("0-4, 6-7", "5", ["gpu03"])]
        for node in traced.nodes:
            node.set_load(send=0)
        traced.run(stopped([6]), 305, is_still=True)
        assert waits() == [("0-5, 7", "6", ["gpu04"])]
        site.end(traced.nodes)
        assert waits() == [(None, "6", ["gpu04"])]
    finally:
        site.close()


def test_the_console_serves_only_its_own_files(two_fabrics):
    for name in ("state.py", "..%2Fstate.py", "nothing.js"):
        assert two_fabrics.get(f"/page/static/{name}").status_code == 404
    policy = two_fabrics.get("/").headers["content-security-policy"]
    rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
    assert rules.get("script-src", rules["default-src"]) == rules["default-src"] == "'self'"
