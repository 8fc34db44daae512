"""The status page in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from netmon.formats.topology import parse_topology
from netmon.sim import Cluster
from tests.collector.served import Served, port

TAG = "<img src=x onerror=alert(1)>"


def status(page):
    return page.locator("#verdict strong")


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.lab
def test_it_follows_the_demo_from_no_data_to_congested_and_notices_the_collector_go_and_return(page, tmp_path):
    with Served(tmp_path) as served:
        page.goto(served.url)
        expect(status(page)).to_have_text("? unknown")
        story = served.story()
        story.run_on_two_nodes()
        expect(status(page)).to_have_text("✓ healthy")
        assert page.is_visible("#simulated")

        story.grow_to_four_nodes()
        story.scale_test()
        expect(page.locator("#scaling .badge")).to_have_text("✕ collapse")
        expect(status(page)).to_have_text("▲ degraded")
        for part in ("#verdict", "#findings", "#scaling", "#history"):
            assert "leaf0/33 -> spine0/1" in page.inner_text(part), part
        two, four = (bar.bounding_box()["width"] for bar in page.locator("#scaling .bar").all())
        assert four < 0.7 * two
        assert [page.locator(f"#matrix td.{pace}").count() for pace in ("fine", "slow")] == [4, 8]

    expect(status(page)).to_have_text("? stale")
    assert re.search(r"does not answer.* \d+ s old; the fabric was degraded then", page.inner_text("#verdict"))
    assert "stale" in page.title()
    with Served(tmp_path, port=served.port):
        expect(page.locator("body")).not_to_have_class("stale")
        assert "stale" not in page.title()


@pytest.mark.lab
def test_a_collector_that_hangs_is_stale_too(page, tmp_path):
    with Served(tmp_path) as served:
        served.report("n1", 1, ports=[port()])
        page.goto(served.url)
        expect(status(page)).to_have_text("✓ healthy")
        held = []
        page.route("**/state", lambda route: held.append(route))
        page.evaluate("() => { AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 100) }")  # to save 5 s
        expect(status(page)).to_have_text("? stale")
        assert held


@pytest.mark.lab
def test_names_like_html_tags_stay_text(page, tmp_path):
    with Served(tmp_path) as served:
        served.http.put("/api/v1/topology", content=Cluster().topology_text().replace("spine1", "<b>x</b>"))
        for second in range(1, 6):
            served.report(TAG, second, ports=[port(TAG, state="DOWN" if second > 1 else "ACTIVE")], jobs=[TAG])
        pairs = [{"a": TAG, "b": "__proto__", "rail": 0, "round": 0, "gbytes_per_s": 1}]
        runs = [{"tool": TAG, "phase": TAG, "nodes": 2, "wire_gbytes_per_s": 1}]
        served.post("runs", {"verdict": "slow", "summary": TAG, "pairs": pairs, "runs": runs})
        page.goto(served.url)
        for part in ("#verdict", "#findings", "#scaling", "#matrix", "#history"):
            expect(page.locator(part)).to_contain_text(TAG)
        assert "__proto__" in page.inner_text("#matrix")
        page.click("nav >> text=Map")
        expect(page.locator("#map")).to_contain_text("<b>x</b>")
        assert page.locator("img, #map b").count() == 0


@pytest.mark.lab
def test_where_reading_needs_a_token_the_page_asks_for_it(page, tmp_path):
    with Served(tmp_path, {"NETMON_READER_TOKEN": "sesame", "NETMON_AGENT_TOKEN": "node"}) as served:
        served.http.headers["Authorization"] = "Bearer node"
        served.report("secret-node", 1, ports=[port()])
        del served.http.headers["Authorization"]
        assert served.http.get("/page/state").status_code == 401
        assert served.http.get("/", headers={"Authorization": "Bearer sesame"}).status_code == 200
        assert page.goto(served.url).status == 401
        page.fill("#token", "barley")
        page.keyboard.press("Enter")
        expect(page.locator("#refused")).to_be_visible()
        assert "secret-node" not in page.content()
        page.fill("#token", "sesame")
        page.keyboard.press("Enter")
        expect(status(page)).to_have_text("✓ healthy")
        page.reload()
        expect(status(page)).to_have_text("✓ healthy")
        assert page.is_hidden("#sign-in") and "sesame" not in page.url


@pytest.mark.lab
@pytest.mark.parametrize("dead", ["leaf2"])
def test_a_dead_switch_is_named(page, tmp_path, dead):
    topology = parse_topology(text := Cluster().topology_text())
    [guid] = [guid for guid, switch in topology.switches.items() if switch.name == dead]
    lines = (line for block in text.split("\n\n") for line in [*block.splitlines(), ""] if _is_left(block, line, guid))

    def sweep(served, second, gone=None):
        ports = [
            {"guid": own, "port": number, "state": "DOWN" if far.guid == gone else "ACTIVE", "rate_gbps": 400}
            for own in topology.switches.keys() - {gone}
            for number, far in topology.peers(own).items()
        ]
        served.skipped_seconds = second
        served.report("sweeper", second, switch_ports=ports)

    with Served(tmp_path) as served:
        served.http.put("/api/v1/topology", content=text).raise_for_status()
        sweep(served, 1)
        after = served.http.put("/api/v1/topology", content="\n".join(lines)).json()
        assert after["switches"] == len(topology.switches) - 1
        for second in range(2, 8):
            sweep(served, second, gone=guid)
        page.goto(f"{served.url}/#/map")
        expect(page.locator("#verdict")).to_contain_text(f"switch down at {dead}")
        assert "Blind spot: " in page.inner_text("#verdict")
        page.click("nav >> text=Overview")
        expect(page.locator("#findings")).to_contain_text("seen in the last minute")
        served.skipped_seconds = 300
        expect(page.locator("#findings")).to_contain_text("last seen")


def _is_left(block, line, guid):
    """True for the lines of ibnetdiscover's text that remain when this switch, and so its adapters, are gone."""
    name = f'"S-{guid[2:]}"'
    is_its_own = re.search(rf"^Switch\s+\d+ {name}", block, re.MULTILINE) or (name in block and "\nCa" in block)
    return not is_its_own and name not in line


def test_the_page_serves_only_its_own_files(tmp_path):
    with Served(tmp_path) as served:
        for name in ("state.py", "..%2Fstate.py", "nothing.js"):
            assert served.http.get(f"/page/static/{name}").status_code == 404
        assert "default-src 'self'" in served.http.get("/").headers["content-security-policy"]
