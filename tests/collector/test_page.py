"""The console in a real browser, against a real collector. test_map.py has the map."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from netmon.base.text import to_text
from netmon.formats.topology import parse_topology
from netmon.model.health import Episode, Finding
from netmon.sim import Cluster
from netmon.storage.store import by_key
from tests.collector.served import Served, port
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.fleet import START, Node
from tests.lab.browser import fits_its_window, watched_tab
from tests.lab.ibsim import Lab, fat_tree, need_ibsim
from tests.needs import AGENT, sample
from tests.why.site import job_nodes
from tests.why.test_live import Traced, stopped

pytestmark = pytest.mark.lab
TAG = "<img src=x onerror=alert(1)>"
ROOT_LINK = "leaf0/33 -> spine0/1"
PHONE = {"width": 360, "height": 700}


def status(page):
    return page.locator("#verdict strong")


def standing(page):
    return page.locator("#heading .badge")


def refresh(page):
    """Saves the wait for the next one."""
    page.evaluate("dispatchEvent(new Event('netmon-refresh'))")


def go(page, view, name=""):
    page.evaluate("hash => { location.hash = hash }", f"/{view}/{quote(name, safe='')}" if name else f"/{view}")
    if name and view != "finding":
        expect(page.locator("h1")).to_contain_text(name)


def without_plots(page):
    """The library takes a second to load, in each tab anew. A view must also work if it fails to."""
    page.route("**/plotly.js", lambda route: route.abort())


def find(page, text):
    page.keyboard.press("/")
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_from_the_first_start_through_the_demo_to_every_view_and_the_collector_going_away(page, tmp_path):
    with Served(tmp_path) as served:
        page.goto(served.url)
        expect(status(page)).to_have_text("? unknown")
        expect(page.locator("#start")).to_contain_text("netmon demo")
        story = served.story()
        story.run_on_two_nodes()
        story.grow_to_four_nodes()
        story.scale_test()
        refresh(page)
        expect(page.locator("#probe .badge")).to_have_text("✕ collapse")
        expect(status(page)).to_have_text("▲ degraded")
        for part in ("#verdict", "#findings", "#scaling", "#history"):
            expect(page.locator(part)).to_contain_text(ROOT_LINK)
        two, four = (bar.bounding_box()["width"] for bar in page.locator("#scaling .bar").all())
        assert four < 0.7 * two and page.is_visible("#simulated")
        assert [page.locator(f"#matrix td.{pace}").count() for pace in ("fine", "slow")] == [4, 8]

        page.click("#findings >> text=route imbalance")
        expect(page.locator("h1")).to_have_text(f"route imbalance at {ROOT_LINK}")
        runbook = page.get_attribute("#heading >> text=Runbook", "href")
        assert runbook == "runbook#route_imbalance" and 'id="route_imbalance"' in served.http.get("/runbook").text
        page.click("h1 a")
        expect(standing(page)).to_have_text("✕ congested")
        assert page.url.endswith(f"/#/cable/{quote(ROOT_LINK, safe='')}")
        expect(page.locator("netmon-plot:has(.js-line)")).to_have_count(2)
        expect(page.locator("netmon-plot .legend").first).to_contain_text(re.compile(r"leaf0/33 sent\s*[34]\d\.\d"))
        for text, view, word in (
            ("gpu01", "node/gpu01", "▲ affected"),
            ("gpu16", "node/gpu16", "✓ sound"),
            ("leaf0", "switch/leaf0", "▲ affected"),
            ("leaf7/1", "port/leaf7%2F1", "✓ sound"),
            ("4100", "job/4100", "▲ slow"),
        ):
            find(page, text)
            expect(page.locator("h1")).to_have_text(text)
            assert (page.url.partition("#/")[2], standing(page).text_content()) == (view, word)
        expect(page.locator("#timeline")).to_contain_text(ROOT_LINK)
        go(page, "node", "gpu0")
        expect(page.locator(".hits a")).to_have_count(9)
        go(page, "nothing")
        expect(page.locator("main")).to_contain_text("This address names no view")
        page.goto(f"{served.url}/docs")
        page.click("li:has-text('/api/v1/why') >> text=JobDocument")
        expect(page.locator("#type-JobDocument td >> text=timeline")).to_be_visible()
        go(page, "")
        expect(page.locator("#findings")).to_be_visible()

    refresh(page)
    expect(status(page)).to_have_text("? stale")
    assert re.search(r"does not answer.* \d+ s old; the fabric was degraded then", page.inner_text("#verdict"))
    assert "stale" in page.title()
    with Served(tmp_path, port=served.port):
        refresh(page)
        expect(page.locator("body")).not_to_have_class("stale")
        assert "stale" not in page.title()


def test_nothing_to_judge_a_stale_node_a_failing_view_and_a_collector_that_hangs(page, served):
    served.post({"schema": 1, "node": "bare", "boot_id": "b", "time": START})
    page.goto(served.url)
    expect(page.locator("main")).to_contain_text("no RDMA adapter and no GPU")
    go(page, "node", "bare")
    assert [status(page).text_content(), standing(page).text_content()] == ["? unknown", "? not seen"]
    served.run([Node()], 40)
    go(page, "coverage")
    expect(page.locator(".stacked")).to_have_text("1 node with no fresh reportbare")
    page.route("**/page/coverage", lambda route: route.fulfill(status=503, json={"detail": "the disk is gone"}))
    refresh(page)
    expect(page.locator("#view-error")).to_have_text("This view is not up to date: the disk is gone")
    page.route("**/state", lambda route: None)
    page.evaluate("() => { AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 100) }")  # to save 10 s
    refresh(page)
    expect(status(page)).to_have_text("? stale")


def test_a_plot_keeps_its_gaps_and_follows_the_pointer_the_window_and_the_theme_and_a_refresh_disturbs_nothing(
    page, served
):
    nodes = [Node("gpu01"), Node("gpu02")]
    nodes[0].set_load(send=0.25)
    served.run(nodes, 40)
    served.run(nodes[1:], 60)
    nodes[0].set_load(send=0.5)
    served.run(nodes, 90)
    nodes[0].ports[3]["state"] = "DOWN"
    page.goto(f"{served.url}/#/node/gpu01")
    plot, traffic = page.wait_for_selector("netmon-plot .main-svg"), page.locator("netmon-plot").first
    sent, legend = traffic.locator(".trace").first.locator(".js-line"), traffic.locator(".legend b").first
    expect(sent).to_have_count(2)
    expect(legend).to_have_text("100")
    traffic.hover(position={"x": 110, "y": 60})
    expect(legend).to_have_text("50.0")
    page.mouse.move(0, 0)
    expect(legend).to_have_text("100")
    page.emulate_media(color_scheme="dark")
    expect(sent.first).to_have_css("stroke", "rgb(107, 159, 240)")
    page.set_viewport_size(PHONE)
    expect(traffic.locator(".main-svg").first).to_have_attribute("width", re.compile(r"^[23]\d\d$"))
    assert fits_its_window(page)

    page.focus("td >> text=mlx5_2/1")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody tr:nth-child(2) .badge'))")
    served.run(nodes, 20)
    refresh(page)
    expect(standing(page)).to_have_text("✕ at fault")
    held = page.evaluate("[document.activeElement.textContent, getSelection().getRangeAt(0).toString()]")
    assert held == ["mlx5_2/1", "✓ sound"] and plot.evaluate("plot => plot.isConnected")

    [finding] = served.get("/health/fabric").json()["findings"]
    nodes[0].ports[3]["state"] = "ACTIVE"
    served.run(nodes, 90)
    page.evaluate("""async () => {  // A view may be left while its plot is being redrawn.
        const plot = document.querySelector("netmon-plot");
        plot.content = plot.content;
        await null;
        plot.remove();
    }""")
    go(page, "finding", finding["id"])
    expect(standing(page)).to_have_text("○ ended")
    expect(page.locator("#heading")).to_contain_text(finding["summary"])


def test_with_two_fabrics_an_alerts_link_opens_its_finding_and_a_shared_name_is_asked_about(page, served):
    subnets = [Subnet("gpu", "east"), Subnet("cpu", "west", "incast")]
    for subnet in subnets:
        subnet.push(served)
    [finding] = run(served, subnets, 5)["findings"]
    without_plots(page)
    page.goto(f"{served.url}/#/finding/{quote(finding['id'], safe='')}")
    expect(page.locator("h1")).to_have_text("incast at leaf1/3 -> cpu03/mlx5_2/1 in west")
    page.click("text=Show on the map")
    expect(page.locator(".map-trail li")).to_have_text(["Map", "Fabric west", "incast"])
    go(page, "switch", "leaf1")
    expect(page.locator("#history")).to_contain_text("in west")
    page.click(".hits a:has-text('east')")
    expect(standing(page)).to_have_text("✓ sound")
    expect(page.locator("#history")).to_contain_text("There is none")
    go(page, "history?by=link")
    expect(page.locator("#history td[data-key=Fabric]")).to_have_text("west")


def test_a_view_that_is_slow_to_answer_is_refreshed_less_often(page, served):
    """The page's clock is a fake one, on which this view takes a second and all else takes no time."""
    page.add_init_script("""
        const realFetch = fetch;
        Object.assign(window, { now: 0, asked: 0 });
        performance.now = () => now;
        fetch = (path, options) => {
            if (path === "page/coverage") [now, asked] = [now + 1000, asked + 1];
            return realFetch(path, options);
        };
    """)

    def times_asked_after(script):
        """Has the page poll, and waits until it has drawn all that it is going to."""
        page.evaluate("document.querySelector('#verdict').replaceChildren()")
        page.evaluate(f"{script}; document.dispatchEvent(new Event('visibilitychange'))")
        expect(status(page)).to_be_visible()
        expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
        return page.evaluate("asked")

    page.goto(f"{served.url}/#/coverage")
    expect(page.locator("main")).to_contain_text("What is read")
    scripts = ["", "now += 20000", "now += 20000", "dispatchEvent(new Event('netmon-refresh'))"]
    assert list(map(times_asked_after, scripts)) == [2, 2, 3, 4]


def test_names_like_markup_or_addresses_stay_text_in_every_view(page, tmp_path):
    name = f"{TAG}?#%"
    with Served(tmp_path) as served:
        served.http.put("/api/v1/topology", content=Cluster().topology_text().replace("spine1", "<b>x</b>"))
        for second in range(1001, 1006):
            served.report(name, second, ports=[port(TAG, state="DOWN" if second > 1001 else "ACTIVE")], jobs=[name])
        pairs = [{"a": TAG, "b": b, "rail": 0, "round": 0, "gbytes_per_s": n} for b, n in (("__proto__", 1), ("c", 9))]
        runs = [{"tool": TAG, "phase": TAG, "nodes": 2, "wire_gbytes_per_s": 1}]
        served.post("runs", {"verdict": "healthy", "summary": TAG, "pairs": pairs, "runs": runs})
        served.post("silences", {"nodes": ["other"], "seconds": 60, "reason": TAG})
        page.goto(served.url)
        for part in ("#verdict", "#findings", "#scaling", "#matrix", "#history"):
            expect(page.locator(part)).to_contain_text(TAG)
        assert "__proto__" in page.inner_text("#matrix")
        assert page.text_content("#probe .badge") == "▲ uneven"  # A green badge must not stand beside slow pairs.
        page.fill("#search", "<")
        expect(page.locator("#hits .name")).to_have_text(["<b>x</b>", name, name])
        page.click("#hits >> text=<b>x</b>")
        expect(page.locator("h1")).to_have_text("<b>x</b>")
        for view, own in (
            ("node", name),
            ("port", f"{name}/{TAG}/1"),
            ("job", name),
            ("history", ""),
            ("silences", ""),
        ):
            go(page, view, own)
            expect(page.locator("#history" if view != "silences" else "#silences")).to_contain_text(TAG)
            assert page.locator("main img").count() == 0 and "? unknown" not in page.text_content("main")


def test_signing_in_and_out_and_an_operator_who_sets_and_ends_a_silence(page, tmp_path):
    tokens = {f"NETMON_{role.upper()}_TOKEN": role for role in ("reader", "agent", "operator")}

    def give(token):
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type(token)
        page.keyboard.press("Enter")

    without_plots(page)
    with Served(tmp_path, tokens) as served:
        served.http.headers["Authorization"] = "Bearer agent"
        for second in range(1001, 1006):
            served.report("secret1", second, ports=[port(state="DOWN" if second > 1001 else "ACTIVE")])
        assert page.goto(f"{served.url}/#/node/secret1").status == 401
        expect(status(page)).to_have_text("? signed out")
        give("barley")
        expect(page.locator("#refused")).to_be_visible()
        give("reader")
        expect(standing(page)).to_have_text("✕ at fault")
        page.reload()
        page.click("#heading >> text=Silence")
        page.click("text=Sign in as an operator")
        give("reader")
        expect(page.locator("#refused")).to_be_visible()
        give("operator")
        expect(page.locator("[name=nodes]")).to_have_value("secret1")
        page.fill("[name=nodes]", "secret[1-2]")
        page.keyboard.press("Enter")
        expect(page.locator("#outcome")).to_contain_text("knows no node called secret2. Did you mean secret1?")
        expect(page.locator("#verdict")).not_to_contain_text("link down")
        page.click("#silences button")
        expect(page.locator("#verdict")).to_contain_text("link down")
        page.click("#sign-out")
        expect(status(page)).to_have_text("? signed out")
        assert "secret" not in page.text_content("body")
        give("barley")
        expect(page.locator("#refused")).to_be_visible()
    refresh(page)
    expect(status(page)).to_have_text("? stale")
    assert page.is_hidden("#refused")


def test_the_history_is_filtered_grouped_and_paged_with_dates_and_a_zone(browser, served):
    def row(number, kind):
        about = {"since": START - 86400 * (kind == "link_down") - number, "nodes": [f"gpu{number % 2}"]}
        finding = Finding(id=f"{kind}:{number}", kind=kind, severity="warning", summary="", next_step="", **about)
        return Episode(finding=finding, until=finding.since + 5)

    served.collector.saver.note_episodes(
        by_key(row(n, kind) for n in range(60) for kind in ("link_down", "node_stale"))
    )
    with watched_tab(browser, timezone_id="Asia/Tokyo") as page:
        page.goto(f"{served.url}/#/history")
        rows = page.locator(".episode")
        expect(rows).to_have_count(50)
        expect(rows.first).to_contain_text("2025-12-24 11:33:20 GMT+9")
        expect(page.locator("#history")).to_contain_text("60 gaps")
        page.click("text=Next page")
        expect(rows).to_have_count(10)
        page.fill("[name=name]", "gpu1")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(30)
        page.select_option("[name=show]", "all")
        page.select_option("[name=by]", "kind")
        page.reload()
        expect(page.locator("#history td.figure a")).to_have_text(["30", "30"])
        page.fill("[name=since]", "2025-12-25T00:00")
        page.click("button >> text=Filter")
        expect(page.locator("#history td:first-child")).to_have_text(["node stale"])
        page.fill("[name=name]", "gpu[1")
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("brackets are unbalanced")


def test_a_hung_job_shows_which_ranks_wait_for_which(page, served):
    traced, job = Traced(served, job_nodes()), stopped([6])
    for second in range(0, 65, 5):
        for place, node in enumerate(traced.nodes):
            node.set_load(send=0)
            node.extra["ranks"] = [traced.rank(job, rank, second) for rank in (2 * place, 2 * place + 1)]
        served.run(traced.nodes, 5)
    without_plots(page)
    page.goto(f"{served.url}/#/job/4100")
    expect(standing(page)).to_have_text("✕ hung")
    expect(page.locator("#waits b")).to_have_text(["ranks 0-5, 7", "rank 6"])
    expect(page.locator("#waits .arrow")).to_contain_text("in all_reduce number")
    page.click(".ranks.bad a")
    expect(page.locator("h1")).to_have_text("gpu04")


def test_on_selene_in_a_dark_phone_a_dead_switch_and_all_its_nodes_can_be_opened(browser, tmp_path):
    packed = sample("ibnetdiscover/hdr-selene-compute.txt.gz").read_bytes()
    topology = parse_topology(to_text(packed))
    dead = topology.leaves[3]
    neighbours = {dead.guid, *(up.guid for up in topology.parents(dead.guid))}
    with Stepped(tmp_path) as served, watched_tab(browser, viewport=PHONE, color_scheme="dark") as page:
        served.request("PUT", "/api/v1/topology", content=packed).raise_for_status()
        for gone in (None, None, *[dead.guid] * 5):
            served.now += 10
            ports = [
                {"guid": own, "port": number, "state": "DOWN" if far.guid == gone else "ACTIVE", "rate_gbps": 200}
                for own in neighbours - {gone}
                for number, far in topology.peers(own).items()
            ]
            served.post({"schema": 1, "node": "sm", "boot_id": "b", "time": served.now, "switch_ports": ports})
            served.request("POST", "/tick")
        page.goto(served.url)
        expect(page.locator("#verdict")).to_contain_text(f"switch down at {dead.name}")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"
        assert page.locator("header").bounding_box()["height"] < PHONE["height"] / 4 and fits_its_window(page)
        page.click("#findings li:has-text('switch down') [data-key=Affects] >> text=more")
        nodes = {topology.adapters[topology.peer(end).guid].node for end in topology.host_links(dead.guid)}
        page.click("#heading [data-key=Affects] summary")
        expect(page.locator("#heading [data-key=Affects] a")).to_have_count(len(nodes))
        assert fits_its_window(page)
        for view, name, word in (("switch", dead.name, "✕ at fault"), ("node", min(nodes), "▲ affected")):
            go(page, view, name)
            assert standing(page).text_content() == word and fits_its_window(page)
        go(page, "coverage")
        page.locator(".stacked summary").first.click()
        expect(page.locator(".stacked [data-key*='no agent'] a")).to_have_count(len(topology.nodes))
        assert fits_its_window(page)


def test_a_cable_pulled_in_ibsim_is_found_audited_and_silenced(page, tmp_path):
    need_ibsim()
    without_plots(page)
    with Lab(tmp_path / "lab", fat_tree()) as lab, Served(tmp_path) as served:
        lab.start("sweep.log", AGENT, "sweep", "--collector", served.url, "--interval", "0.5")
        page.goto(f"{served.url}/#/switch/leaf2")
        expect(standing(page)).to_have_text("✓ sound")
        lab.unlink("leaf2", 5)
        expect(page.locator("#verdict")).to_contain_text("link down at leaf2/5 -> spine0/3")
        page.click("nav >> text=Audit")
        expect(page.locator("h1")).to_have_text("Cabling and set-up")
        expect(page.locator("#findings")).to_contain_text("leaf2/5")
        find(page, "spine0/3")
        expect(page.locator("h1")).to_have_text("spine0/3")
        expect(standing(page)).to_have_text("✕ at fault")
        page.click("#heading >> text=Silence")
        page.click("text=Set the silence")
        expect(page.locator("#silences")).to_contain_text("spine0/3")
        page.go_back()
        expect(standing(page)).to_have_text("○ silenced")
