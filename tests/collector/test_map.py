"""The console's map: its documents from a real collector, and then the same in a real browser. Traffic is simulated."""

import asyncio
import re

import msgspec
import pytest
from playwright.sync_api import expect

from benchmarks.fleet_load import Switches
from netmon.base.text import to_text
from netmon.collector.page.map.layout import Layouts
from netmon.collector.page.map.path import path_panel
from netmon.engine.engine import Engine
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Finding
from netmon.model.report import SwitchSetup
from netmon.model.thresholds import Thresholds
from netmon.sim import Cluster
from netmon.topology.graph import End
from tests.collector.served import Served, port
from tests.collector.test_page import TAG, refresh
from tests.lab.browser import fits_its_window, watched_tab
from tests.needs import sample

pytestmark = pytest.mark.usefixtures("inline_workers")


def drawn(served, **query):
    return served.http.get("/page/map", params=query).raise_for_status().json()


def boxes(document):
    return [box for panel in document["panels"] for row in panel["rows"] for box in row["boxes"]]


def looks(document, look):
    return sorted(box["title"] for box in boxes(document) if box["look"] == look)


def rows(panel):
    return {row["title"]: [box["title"] for box in row["boxes"]] for row in panel["rows"]}


def hops(panel):
    titles = {box["key"]: box["title"] for row in panel["rows"] for box in row["boxes"]}
    return {(titles[line["start"]], line["role"], titles[line["end"]]) for line in panel["lines"]}


def walk(served, **query):
    """Opens every group. Returns the devices that were reached, and the most boxes that one row had."""
    devices, widest, waiting, seen = set(), 0, [query], []
    for query in waiting:
        document = drawn(served, **query)
        assert not document["remarks"]
        widest = max(widest, *(len(row["boxes"]) for panel in document["panels"] for row in panel["rows"]))
        for box in boxes(document):
            if "shares" not in box:
                devices.add(box["title"])
            elif box["key"] not in seen:
                seen.append(box["key"])
                waiting.append(box["to"]["query"])
    return devices, widest


def run(served, cluster, seconds):
    for _ in range(seconds // 2):
        served.skipped_seconds += 2
        served.post("reports", cluster.advance(2, served.clock()))
    return served.http.get("/health/fabric").json()["findings"]


def congest(served, kind):
    cluster = Cluster()
    served.http.put("/api/v1/topology", content=cluster.topology_text()).raise_for_status()
    cluster.plant(kind)
    cluster.start_job(cluster.nodes[:4])
    [finding] = run(served, cluster, 12)
    assert finding["kind"] == kind
    return cluster, finding


def sweep(served, topology, second, gone=None, down=None, skipped=None):
    def state(end):
        return "DOWN" if topology.peer(end).guid == gone or end == down else "ACTIVE"

    ends = [End(guid, n) for guid in topology.switches.keys() - {gone} for n in topology.cabled_ports(guid)]
    usual = {"rate_gbps": 400, "counters": port()["counters"]}
    ports = [{"guid": end.guid, "port": end.port, "state": state(end), **usual} for end in ends if end != skipped]
    served.skipped_seconds = second
    served.report("sweeper", second, switch_ports=ports)


def test_an_incast_marks_its_link_and_no_device_and_its_path_outlasts_it(tmp_path):
    with Served(tmp_path) as served:
        cluster, finding = congest(served, "incast")
        whole = drawn(served)
        assert [len(row) for row in rows(whole["panels"][0]).values()] == [4, 8, 16]
        assert looks(whole, "fault") == looks(whole, "unseen") == [] and "gpu03" in looks(whole, "affected")
        assert [hop for hop in hops(whole["panels"][0]) if hop[1] == "fault"] == [("leaf1", "fault", "gpu03")]
        leaf, receiver = drawn(served, switch="leaf1"), drawn(served, node="gpu03")
        assert looks(leaf, "fault") == ["3"] and "11" in looks(leaf, "affected")  # gpu04 waits at port 11.
        assert (looks(receiver, "fault"), looks(receiver, "affected")) == ([], ["gpu03", "mlx5_2/1"])
        for name, standing in (("leaf1/3", "congested"), ("gpu03/mlx5_2/1", "affected")):
            assert served.http.get("/page/port", params={"name": name}).json()["standing"] == standing

        path = drawn(served, finding=finding["id"])
        [spine] = [box["title"] for box in boxes(path) if box["title"].startswith("spine")]
        waits = [("gpu01", "leaf0"), ("gpu02", "leaf0"), ("leaf0", spine), (spine, "leaf1"), ("gpu04", "leaf1")]
        assert hops(path["panels"][0]) == {("leaf1", "fault", "gpu03"), *((a, "waits", b) for a, b in waits)}
        assert looks(path, "fault") == [] and "look" not in boxes(path)[-1]["notes"][-1]

        served.post("silences", {"links": ["leaf1/3"], "seconds": 600, "reason": "known"})
        assert looks(drawn(served, switch="leaf1"), "fault") == ["3"]
        cluster.stop_job()
        assert run(served, cluster, 26) == [] and looks(drawn(served), "affected") == []
        ended = drawn(served, finding=finding["id"])
        assert "has ended" in ended["remarks"][0] and ("leaf1", "fault", "gpu03") in hops(ended["panels"][0])


@pytest.mark.parametrize(
    ("has_tables", "is_adaptive", "is_open", "is_known"),
    [
        (True, False, True, True),
        (False, False, True, False),
        (True, True, True, False),
        (True, None, True, False),
        (True, False, False, False),
    ],
)
def test_a_gap_in_a_path_is_filled_only_by_a_route_that_is_known(has_tables, is_adaptive, is_open, is_known):
    cluster, engine = Cluster(), Engine(Thresholds())
    engine.set_topology(topology := parse_topology(cluster.topology_text()))
    if has_tables:
        engine.add_routes(parse_routes(cluster.routes_text()))
    engine.state.switches.note_setups(
        SwitchSetup(guid=guid, adaptive_routing=is_adaptive) for guid in topology.switches
    )
    root = topology.link(End(topology.switches_by_name["leaf1"].guid, 3))
    about = {"links": [root], "evidence": {"stall_ratio_by_port": {"gpu01/mlx5_0/1": 0.6, "gone/1": 0.5}}}
    finding = Finding(id="x", kind="incast", severity="warning", summary="", next_step="", **about)
    layout = asyncio.run(Layouts().of(engine.state))["default"]
    found = hops(msgspec.to_builtins(path_panel(layout, finding, is_open)))
    gap = found - {("gpu01", "waits", "leaf0"), ("leaf1", "fault", "gpu03")}
    assert len(found) == len(gap) + 2
    if is_known:
        sent = engine.state.routes.trace(topology, topology.adapters_of("gpu01")[0].guid, root.to_end.guid)
        spine = topology.switches[sent[2].guid].name
        assert gap == {("leaf0", "routed", spine), (spine, "routed", "leaf1")}
    else:
        assert gap == {("leaf0", "unknown", "leaf1")}


def _without(text, guid):
    """Returns ibnetdiscover's text as it is when this switch, and so its adapters, are gone."""
    name = f'"S-{guid[2:]}"'
    blocks = (b for b in text.split("\n\n") if not re.search(rf"^Switch\s+\d+ {name}|^Ca.*\n.*{name}", b, re.MULTILINE))
    return "\n".join(line for block in blocks for line in [*block.splitlines(), ""] if name not in line)


@pytest.mark.parametrize("dead", ["spine1", "leaf2"])
def test_a_dead_switch_keeps_its_place_and_its_neighbours_stay_sound(tmp_path, dead):
    topology = parse_topology(text := Cluster().topology_text())
    guid = topology.switches_by_name[dead].guid
    with Served(tmp_path) as served:
        served.http.put("/api/v1/topology", content=text).raise_for_status()
        sweep(served, topology, 1)
        before = rows(drawn(served)["panels"][0])
        assert served.http.put("/api/v1/topology", content=_without(text, guid)).json()["switches"] == 11
        for second in range(2, 8):
            sweep(served, topology, second, gone=guid)
        after = drawn(served)
        assert rows(after["panels"][0]) == before and looks(after, "fault") == [dead]
        assert len(looks(after, "sound")) == 11
        assert {role for _, role, _ in hops(after["panels"][0])} == {"plain", "lost"}
        ports = [box for box in boxes(drawn(served, switch=dead)) if box["title"] != dead]
        assert len(ports) == len(topology.cabled_ports(guid))
        assert all({"text": "not read"} in box["notes"] for box in ports if "gpu" not in box["notes"][0]["text"])
        path = drawn(served, **after["findings"][0]["to"]["query"])
        assert looks(path, "fault") == [dead]
        assert [role for _, role, _ in hops(path["panels"][0])] == ["lost" if dead == "leaf2" else "unknown"]


def test_only_what_is_freshly_and_wholly_read_is_sound(tmp_path):
    topology = parse_topology(text := Cluster().topology_text())
    with Served(tmp_path) as served:
        assert "nothing to draw" in drawn(served)["remarks"][0]
        served.http.put("/api/v1/topology", content=text).raise_for_status()
        assert looks(drawn(served), "sound") == []
        sweep(served, topology, 1, skipped=End(topology.switches_by_name["leaf3"].guid, 2))
        served.report("renamed", 1, ports=[port(guid=topology.adapters_of("gpu01")[0].guid)])
        served.report("gpu02", 1, ports=[port(counters={})])
        served.report("login", 1, ports=[port()])
        served.report("gpu03", 1, gpus=[{"index": 0}])  # Its agent cannot see the adapters that the topology has.
        served.report("bare", 1)
        served.report("alone", 1, gpus=[{"index": 0}])
        whole = drawn(served)
        assert set(looks(whole, "sound")) == topology.switches_by_name.keys() - {"leaf3"} | {
            "renamed",
            "login",
            "alone",
        }
        assert "gpu01" not in looks(whole, "unseen")
        assert rows(whole["panels"][0])["Nodes in no topology"] == ["alone", "bare", "login"]
        assert looks(drawn(served, switch="leaf3"), "unseen") == ["2", "leaf3"]
        assert len(looks(drawn(served, node="renamed"), "unseen")) == 7
        served.skipped_seconds = 600
        assert looks(drawn(served), "sound") == looks(drawn(served), "fault") == []


def test_every_device_of_several_fabrics_is_reached_through_rows_that_fit(tmp_path):
    tree = "SwitchName=s0 Nodes=a[1-70]\nSwitchName=s1 Nodes=b[1-3]\nSwitchName=top Switches=s[0-1]\n"
    texts = {"compute": Switches(256).topology_text(), "old": tree}
    with Served(tmp_path) as served:
        expected = {f"cpu{number}" for number in range(70)}
        head = {"schema": 1, "boot_id": "b", "time": served.clock(), "monotonic_seconds": 1, "ports": [port()]}
        served.post("reports", [{**head, "node": name} for name in expected])
        for name, text in texts.items():
            served.http.put(f"/api/v1/topology?fabric={name}", content=text).raise_for_status()
            expected |= {*(topology := parse_topology(text)).nodes, *topology.switches_by_name}
        compute, _, loose = (whole := drawn(served))["panels"]
        assert rows(compute) == {"Cores": ["core[0-31]"], "Pods": ["gpu[00000-00127]", "gpu[00128-00255]"]}
        assert loose["title"]["text"] == "Nodes in no topology" and not whole["remarks"]
        assert walk(served) == (expected, 64)
        trail = drawn(served, node="gpu00140")["trail"]
        assert [step["text"] for step in trail[2:]] == ["gpu[00128-00255]", "gpu[00128-00159]", "gpu00140"]
        rails = drawn(served, **trail[3]["to"]["query"])["panels"][0]["rows"][1]["boxes"]
        assert [box["notes"][0]["text"] for box in rails] == [f"rail mlx5_{rail}" for rail in range(8)]
        for key in ("fabric", "group", "switch", "node", "finding"):
            assert f"knows no {key} {TAG}" in drawn(served, **{key: TAG})["remarks"][0]


def named(page, look):
    return sorted(text[1:] for text in page.locator(f"#map .map-box.is-{look} .map-name").all_text_contents())


@pytest.mark.lab
def test_by_keyboard_from_the_fabric_to_a_port_and_a_path_and_a_refresh_disturbs_nothing(page, tmp_path):
    with Served(tmp_path) as served:
        cluster, _ = congest(served, "slow_receiver")
        page.goto(f"{served.url}/#/map")
        expect(page.locator("#map .map-box")).to_have_count(4 + 8 + 16)
        expect(page.locator("map-wires .map-wire.is-fault")).to_have_count(1)
        assert named(page, "fault") == ["gpu03"]
        marks = (
            "keys => keys.map(key => (s => s.outlineStyle + s.borderStyle)(getComputedStyle(key)) + key.innerText[0])"
        )
        shapes = page.locator(".map-key").evaluate_all(marks)
        assert len({shape[:-1] for shape in shapes}) == len({shape[-1] for shape in shapes}) == 4

        page.focus(".map-name:has-text('leaf0')")
        page.keyboard.press("ArrowRight")
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.map-row h4'))")
        run(served, cluster, 2)
        served.report("late", 1, ports=[port()])
        refresh(page)
        expect(page.locator("#map")).to_contain_text("late")
        assert page.evaluate("[document.activeElement.textContent.slice(1), String(getSelection())]") == [
            "leaf1",
            "Spines",
        ]
        page.keyboard.press("Enter")
        expect(page.locator("#map [aria-current]")).to_have_text("leaf1")
        expect(page.locator("#map [aria-current]")).to_be_focused()
        assert page.get_attribute(".map-box.is-fault .map-name", "href") == "#/port/leaf1%2F6?fabric=default"

        page.click("text=Show its path")
        expect(page.locator(".map-path .map-wire.is-fault")).to_have_count(1)
        for width, along in ((1240, "x"), (360, "y")):
            page.set_viewport_size({"width": width, "height": 800})
            victim, root = (page.locator(f".map-box:has-text('{n}')").last.bounding_box() for n in ("gpu01", "gpu03"))
            assert victim[along] < root[along] and fits_its_window(page)


@pytest.mark.lab
def test_on_selene_a_phone_follows_the_fault_down_to_its_port(browser, tmp_path):
    packed = sample("ibnetdiscover/hdr-selene-compute.txt.gz").read_bytes()
    topology = parse_topology(to_text(packed))
    end = topology.uplinks(topology.leaves[40].guid)[0]
    phone = {"viewport": {"width": 360, "height": 800}, "color_scheme": "dark"}
    with Served(tmp_path) as served, watched_tab(browser, **phone) as page:
        served.http.put("/api/v1/topology", content=packed)
        served.report(TAG, 1, ports=[port(TAG)])
        for second in range(1, 6):
            state = {"state": "DOWN" if second > 1 else "ACTIVE", "rate_gbps": 200}
            served.report("sweeper", second, switch_ports=[{"guid": end.guid, "port": end.port, **state}])
        page.goto(f"{served.url}/#/map")
        for depth, box in enumerate((".is-fault", ".is-fault", f":has-text('{topology.leaves[40].name}')"), 2):
            page.click(f".map-box{box} .map-name")
            expect(page.locator(".map-trail li")).to_have_count(depth)
            sizes = page.locator(".map-box").evaluate_all(
                "all => all.map(b => Math.min(b.clientWidth, b.clientHeight))"
            )
            assert min(sizes) >= 24 and fits_its_window(page)
        page.reload()
        expect(page.locator(".map-box.is-fault .map-name")).to_have_text(f"✕{end.port}")
        page.click(".map-trail >> text=Map")
        page.click(f".map-name:has-text('{TAG}')")
        expect(page.locator("#map [aria-current]")).to_have_text(TAG)
        assert named(page, "sound") == [TAG, f"{TAG}/1"] and page.locator("#map img").count() == 0
