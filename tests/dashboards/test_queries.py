"""The demo, played into a real Prometheus and read back through every panel."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.collector.served import Served, port, roce_node
from tests.dashboards.boards import BOARDS, Viewer, panel
from tests.lab.processes import Processes, wait_for
from tests.lab.prometheus import Prometheus

pytestmark = pytest.mark.lab

ROOT_LINK, ROOT_PORT = "leaf0/33 -> spine0/1", "leaf0/33"  # where the demo plants its fault
GREY = "#808080"


def report_odd_node(served, second):
    blind = port("mlx5_0", second, role="compute")
    del blind["counters"]["port_xmit_wait_64"]
    served.report(
        "odd1",
        second,
        ports=[blind, port("mlx5_1", state="DOWN", role="compute"), port("mlx5_2", second, role="compute")],
    )


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The moments of the story, as Prometheus keeps them."""
    folder = tmp_path_factory.mktemp("played")
    with Processes(folder) as processes:
        with Served(folder) as served:
            prometheus, story = Prometheus(processes, served.url), served.story()
            story.run_on_two_nodes()
            served.report("roce1", 1, **roce_node(1))
            two_nodes = prometheus.wait_for_scrape()
            story.grow_to_four_nodes()
            story.scale_test()
            served.report("roce1", 2, **roce_node(2))
            for second in (1001, 1002):  # With less uptime it would be a node that is starting.
                report_odd_node(served, second)
            four_nodes = prometheus.wait_for_scrape()
            wait_for(lambda: prometheus.query('ALERTS{alertstate="firing"}'), "an alert")
            alerts = prometheus.get("alerts")["alerts"]
        wait_for(lambda: prometheus.query("up == 0"), "a failed scrape")
        yield SimpleNamespace(prometheus=prometheus, two_nodes=two_nodes, four_nodes=four_nodes, alerts=alerts)


def at_four_nodes(played, **chosen):
    usual = {"phase": "dispatch_bf16", "node": "gpu01", "port_name": ROOT_PORT, "peer": "spine0/1", "job_id": "4100"}
    return Viewer(played.prometheus, played.four_nodes, **{**usual, **chosen})


def texts(column):
    return [text for text, _ in column]


@pytest.mark.parametrize("name", BOARDS)
def test_every_variable_offers_its_value(played, name):
    viewer = at_four_nodes(played)
    for variable in BOARDS[name]["templating"]["list"][1:]:
        assert viewer.variables[variable["name"]] in viewer.options(variable)


@pytest.mark.parametrize("name", BOARDS)
def test_every_query_returns_data(played, name):
    """The simulated cluster has no RoCE or Ethernet, so the node's panels are tried on a second node too."""
    viewers = [at_four_nodes(played), at_four_nodes(played, node="roce1")]
    for one in BOARDS[name]["panels"]:
        for target in one["targets"]:
            assert any(viewer.run(target) for viewer in viewers), f"{one['title']}: {target['expr']}"
    [(labels, milliseconds)] = viewers[0].run(BOARDS[name]["annotations"]["list"][0])
    assert labels["verdict"] == "collapse" and played.two_nodes < milliseconds / 1000 < played.four_nodes


def test_the_link_dashboard_takes_a_host_port_too(played):
    viewer = at_four_nodes(played, port_name="gpu01/mlx5_0/1", peer="leaf0/1")
    assert viewer.options(BOARDS["link"]["templating"]["list"][-1]) == ["leaf0/1"]
    assert all(viewer.run(target) for one in BOARDS["link"]["panels"] for target in one["targets"])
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
    assert columns["Severity"] == [["warning", "orange"]]
    assert ". Next: Check that adaptive routing" in texts(columns["What, and the next step"])[0]


def test_every_column_that_a_panel_styles_or_links_by_comes_out_of_its_transformations(played):
    tables = [one for board in BOARDS.values() for one in board["panels"] if "transformations" in one]
    for one, columns in zip(tables, at_four_nodes(played).draw(*tables), strict=True):
        styled = {override["matcher"]["options"] for override in one["fieldConfig"]["overrides"]}
        linked = set(re.findall(r'fields\[\\"(.+?)\\"\]', json.dumps(one)))
        absent = {"Node at fault"}  # congestion is no node's fault, and Prometheus drops an empty label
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


def test_the_verdict_does_not_outlive_the_collector(played):
    assert Viewer(played.prometheus, None).run(panel("fabric", "Verdict")["targets"][0]) == []
