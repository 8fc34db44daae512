"""The demo, played into a real Prometheus and read back through every panel."""

import json
import re
import time
from types import SimpleNamespace

import pytest

from netmon.collector.metrics import scrape
from netmon.model.counters import GAUGES
from tests.collector.served import Served, port, roce_node
from tests.dashboards.boards import BOARDS, Viewer, panel
from tests.lab.processes import Processes, wait_for
from tests.lab.prometheus import Prometheus

pytestmark = pytest.mark.lab

ROOT_LINK, ROOT_PORT = "leaf0/33 -> spine0/1", "leaf0/33"  # where the demo plants its fault
GREY = "#808080"
STORAGE = """Switch 40 "S-00000000000000a1" # "leaf0" enhanced port 0 lid 1 lmc 0
[33] "S-00000000000000a2"[1] # "core" lid 2 4xNDR

Switch 40 "S-00000000000000a2" # "core" enhanced port 0 lid 2 lmc 0
[1] "S-00000000000000a1"[33] # "leaf0" lid 1 4xNDR
"""


def report_odd_node(served, second):
    blind = port("mlx5_0", second, role="compute")
    del blind["counters"]["port_xmit_wait_64"]
    served.report(
        "odd1",
        second,
        ports=[blind, port("mlx5_1", state="DOWN", role="compute"), port("mlx5_2", second, role="compute")],
    )


def report_storage_fabric(served, second):
    """It has a switch with the name of one in the demo's fabric, and a cable that is read and counts errors."""
    served.http.put("/api/v1/topology?fabric=storage", content=STORAGE).raise_for_status()
    readings = dict(zip(GAUGES, (1e-12, 1e-18, 1e-18, -3.5, 1.0, 61.0), strict=True))
    worn = port(second=second, guid="0xa1", port=33, gauges=readings)
    worn["counters"] |= {"symbol_error": second - 1000, "link_downed": int(second > 1002)}
    served.report("sm2", second, fabric="storage", switch_ports=[worn])


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The moments of the story, as Prometheus keeps them."""
    folder = tmp_path_factory.mktemp("played")
    with Processes(folder) as processes, pytest.MonkeyPatch.context() as patch:
        with Served(folder) as served:
            prometheus, story = Prometheus(processes, served.url), served.story()
            at = {"empty": prometheus.wait_for_scrape()}
            story.run_on_two_nodes()
            served.report("roce1", 1, **roce_node(1))
            at["two_nodes"] = prometheus.wait_for_scrape()
            story.grow_to_four_nodes()
            story.scale_test()
            served.report("roce1", 2, **roce_node(2))
            for second in (1001, 1002):  # With less uptime it would be a node that is starting.
                report_odd_node(served, second)
                report_storage_fabric(served, second)
            at["four_nodes"] = prometheus.wait_for_scrape()
            wait_for(lambda: prometheus.query('ALERTS{alertstate="firing"}'), "an alert")
            alerts = prometheus.get("alerts")["alerts"]
            report_storage_fabric(served, 1003)
            at["worn"] = prometheus.wait_for_scrape()
            patch.setattr(scrape, "FULL_NODES", 0)
            prometheus.wait_for_scrape()
            report_storage_fabric(served, 1004)
            at["compact"] = prometheus.wait_for_scrape()
        wait_for(lambda: prometheus.query("up == 0"), "a failed scrape")
        yield SimpleNamespace(prometheus=prometheus, alerts=alerts, url=served.url, gone=time.time(), **at)


def viewer_at(played, moment, **chosen):
    usual = {"phase": "dispatch_bf16", "node": "gpu01", "port_name": ROOT_PORT, "peer": "spine0/1", "job_id": "4100"}
    usual |= {"fabric": "default", "console": played.url}
    return Viewer(played.prometheus, getattr(played, moment), **{**usual, **chosen})


def at_four_nodes(played, **chosen):
    return viewer_at(played, "four_nodes", **chosen)


def texts(column):
    return [text for text, _ in column]


@pytest.mark.parametrize("name", BOARDS)
def test_every_variable_offers_its_value(played, name):
    viewer = at_four_nodes(played)
    for variable in BOARDS[name]["templating"]["list"][1:]:
        assert viewer.variables[variable["name"]] in viewer.options(variable)


@pytest.mark.parametrize("name", BOARDS)
def test_every_query_returns_data(played, name):
    """The simulated cluster has no RoCE or Ethernet and no worn cable, so panels are tried on other things too."""
    viewers = [at_four_nodes(played), at_four_nodes(played, node="roce1"), viewer_at(played, "worn", fabric="storage")]
    viewers.append(viewer_at(played, "compact", node="gpu08"))
    for one in BOARDS[name]["panels"]:
        for target in one["targets"]:
            assert any(viewer.run(target) for viewer in viewers), f"{one['title']}: {target['expr']}"
    [(labels, milliseconds)] = viewers[0].run(BOARDS[name]["annotations"]["list"][0])
    assert labels["verdict"] == "collapse" and played.two_nodes < milliseconds / 1000 < played.four_nodes


def test_the_link_dashboard_takes_a_host_port_too(played):
    viewer = at_four_nodes(played, port_name="gpu01/mlx5_0/1", peer="leaf0/1")
    assert viewer.options(BOARDS["link"]["templating"]["list"][-1]) == ["leaf0/1"]
    empty = {one["title"] for one in BOARDS["link"]["panels"] if not all(map(viewer.run, one["targets"]))}
    assert empty == {"Bit errors at both ends", "Light received", "Temperature"}  # Its cable is not read.
    both = viewer.run(panel("link", "Stall at both ends")["targets"][0])
    assert {labels["port_name"] for labels, _ in both} == {"gpu01/mlx5_0/1", "leaf0/1"}


def test_congested_links_is_empty_at_two_nodes_and_names_the_planted_link_at_four(played):
    panels = panel("fabric", "Verdict"), panel("fabric", "Congested links")
    early = Viewer(played.prometheus, played.two_nodes)
    assert early.run(panels[1]["targets"][0]) == []
    assert early.draw(panels[0])[0]["Value"] == [["HEALTHY", "green"]]
    verdict, links = at_four_nodes(played).draw(*panels)
    assert verdict["Value"] == [["DEGRADED", "orange"]]
    assert [texts(links[name]) for name in ("Link", "Cause", "port_name")] == [
        [ROOT_LINK],
        ["route_imbalance"],
        [ROOT_PORT],
    ]


def test_an_open_finding_comes_with_its_next_step(played):
    [columns] = at_four_nodes(played).draw(panel("fabric", "Open findings"))
    columns = {name: column[:1] for name, column in columns.items()}
    assert columns["Severity"] == [["warning", "orange"]]
    assert texts(columns["Jobs"]) == ["4100"]
    assert ". Next: Check that adaptive routing" in texts(columns["What, and the next step"])[0]


def test_every_column_that_a_panel_styles_or_links_by_comes_out_of_its_transformations(played):
    tables = [one for board in BOARDS.values() for one in board["panels"] if "transformations" in one]
    for one, columns in zip(tables, viewer_at(played, "worn").draw(*tables), strict=True):
        styled = {override["matcher"]["options"] for override in one["fieldConfig"]["overrides"]}
        linked = set(re.findall(r'fields\[\\"(.+?)\\"\]', json.dumps(one)))
        absent = {"Node at fault"}  # congestion is no node's fault, and Prometheus drops an empty label
        absent |= {"Node"} if "by node and switch" in one["title"] else {"Jobs"} if "cables" in one["title"] else set()
        assert (styled | linked) - absent <= set(columns), one["title"]
        assert not any(name.startswith(("Time", "Value")) for name in columns), one["title"]


def test_the_rail_view_tells_calm_stalled_unknown_and_down_apart(played):
    [columns] = at_four_nodes(played).draw(panel("fabric", "Stall by node and rail"))
    assert list(columns) == [*"01234567", "Node"]
    row = {node: [columns[rail][n] for rail in "012"] for n, node in enumerate(texts(columns["Node"]))}
    assert row["odd1"] == [["unknown", GREY], ["down", "purple"], ["0%", "green"]]
    assert row["roce1"] == [["0%", "green"], ["unknown", GREY], ["unknown", GREY]]
    assert row["gpu01"][0][1] == "red"


def test_the_scaling_dashboard_shows_the_fall_and_the_step_at_which_the_link_is_flagged(played):
    titles = ("Verdict", "Wire rate by node count", "Links flagged at each step", "Pair matrix")
    verdict, bars, flagged, pairs = at_four_nodes(played).draw(*(panel("scaling", title) for title in titles))
    assert verdict["Value"] == [["COLLAPSE", "red"]]
    assert texts(bars["Nodes"]) == ["2 nodes", "4 nodes"] and texts(bars["Healthy"]) == ["50 GB/s"] * 2
    two, four = (float(text.removesuffix(" GB/s")) for text in texts(bars["Measured"]))
    assert four < 0.7 * two
    assert (texts(flagged["Nodes"]), texts(flagged["Link"])) == (["4"], [ROOT_LINK])
    assert [colour for _, colour in pairs["gpu01"]] == [GREY, "green", "red", "red"]


def test_the_jobs_dashboard_has_one_row_for_the_job_and_lists_only_its_nodes(played):
    titles = ("Running jobs", "Verdict", "Its nodes")
    jobs, verdict, nodes = at_four_nodes(played).draw(*(panel("jobs", title) for title in titles))
    assert [texts(jobs[name]) for name in ("Job", "Cause", "Verdict", "Nodes")] == [
        ["4100"],
        ["network"],
        ["SLOW"],
        ["4"],
    ]
    assert verdict["Value"] == [["SLOW", "orange"]]
    assert sorted(texts(nodes["Node"])) == ["gpu01", "gpu02", "gpu03", "gpu04"]


def test_one_alert_fires_for_the_link_and_none_for_its_victims(played):
    [alert] = [alert for alert in played.alerts if alert["state"] == "firing"]
    assert (alert["labels"]["alertname"], alert["labels"]["link"]) == ("NetmonCongestion", ROOT_LINK)
    assert ROOT_LINK in alert["annotations"]["summary"] and "adaptive routing" in alert["annotations"]["description"]
    assert alert["annotations"]["description"].endswith(" Jobs: 4100.") and not alert["annotations"].get("dashboard")


def test_two_switches_of_one_name_are_told_apart(played):
    *_, fabric, peer = BOARDS["link"]["templating"]["list"]
    assert sorted(at_four_nodes(played).options(fabric)) == ["default", "storage"]
    for name, far_end in (("default", "spine0/1"), ("storage", "core/1")):
        viewer = at_four_nodes(played, fabric=name)
        assert viewer.options(peer) == [far_end]
        assert [labels["fabric"] for labels, _ in viewer.run(panel("link", "Busy")["targets"][0])] == [name]


def test_the_cables_dashboard_names_the_worn_cable_in_both_modes(played):
    titles = ("Errors by port", "Errors by node and switch", "Weakest light", "Bit errors before correction")
    panels = [panel("cables", title) for title in titles]
    ports, boxes, light, raw = viewer_at(played, "compact").draw(*panels)
    assert (texts(ports["Port"]), texts(ports["Fabric"])) == ([ROOT_PORT], ["storage"])
    assert (texts(boxes["Switch"]), boxes["Errors"][0][1]) == (["leaf0"], "red")
    assert (texts(light["Reading"]), float(raw["Reading"][0][0])) == (["-3.50 dBm"], 1e-12)
    for one in panels:
        [(labels, _)] = viewer_at(played, "worn").run(one["targets"][0])
        assert labels in ({"fabric": "storage", "port_name": ROOT_PORT}, {"fabric": "storage", "switch": "leaf0"})


def test_compact_mode_gives_the_same_fabrics_and_jobs_and_a_calm_node_its_totals(played):
    full, compact = (viewer_at(played, moment, node="gpu08") for moment in ("worn", "compact"))
    totals = (("Throughput", 2), ("Stall", 1), ("Link errors", 2))  # They follow the queries for single ports.
    assert compact.run(panel("node", "Ports")["targets"][0]) == []
    assert all(any(map(compact.run, panel("node", title)["targets"][half:])) for title, half in totals)
    assert not any(any(map(full.run, panel("node", title)["targets"][half:])) for title, half in totals)

    def rows(viewer, one):
        return [sorted(sorted(labels.items()) for labels, _ in viewer.run(target)) for target in one["targets"]]

    same = [panel("fabric", title) for title in ("Fabrics", "Switches", "Congested links")]
    for one in [*same, *BOARDS["jobs"]["panels"]]:
        assert rows(compact, one) == rows(full, one), one["title"]
    ports_up = panel("fabric", "Fabrics")["targets"][2]
    assert sorted(value for _, value in compact.run(ports_up)) == sorted(value for _, value in full.run(ports_up))


def test_nothing_is_green_before_the_first_report_and_no_present_state_outlives_the_collector(played):
    panels = [one for board in BOARDS.values() for one in board["panels"] if one["type"] in ("stat", "table")]
    empty, gone = viewer_at(played, "empty"), viewer_at(played, "gone")
    answered = [one for one in panels if any(map(empty.run, one["targets"]))]
    assert {"Cable findings", "Stale nodes"}.isdisjoint(one["title"] for one in answered)
    assert "green" not in {colour for drawn in empty.draw(*answered) for cells in drawn.values() for _, colour in cells}
    # A rate or a count over a time range rightly lasts.
    present = [target for one in panels for target in one["targets"] if "[$__ra" not in target["expr"]]
    assert [target["expr"] for target in present if gone.run(target)] == []
