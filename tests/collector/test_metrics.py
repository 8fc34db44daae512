import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from netmon.base.errors import InputError
from netmon.collector.metrics import scrape, verdicts
from netmon.collector.metrics.lines import Encoder, Rows, label_bytes
from netmon.collector.metrics.table import METRICS
from netmon.collector.settings import CollectorSettings
from netmon.model.collectives import round_robin
from netmon.model.counters import GAUGES
from netmon.model.health import Finding, Link
from tests.collector.served import Served, port, roce_node
from tests.lab.processes import Processes, wait_for
from tests.lab.prometheus import Prometheus
from tests.needs import ROOT, need_programs

AWKWARD_NAME = 'a"b\\c\n<é>'
DOCS = ROOT / "docs" / "metrics.md"


def samples(text, name=None):
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return [sample for sample in found if name in (None, sample.name)]


def values(served, name, *labels):
    found = samples(served.http.get("/metrics").text, name)
    return {"|".join(sample.labels[label] for label in labels): sample.value for sample in found}


@pytest.fixture
def served(tmp_path, inline_workers):
    with Served(tmp_path) as collector:
        yield collector


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """A collector with something to say under every metric."""
    with Served(tmp_path_factory.mktemp("everything"), per_nvlink_metrics=True) as collector:
        collector.story().play()
        for second in (1, 2):
            collector.report(AWKWARD_NAME, second, **roce_node(second))
        gauges = dict.fromkeys(GAUGES, 0.5)
        collector.report("optical", 1, ports=[port(gauges=gauges)])
        collector.report("sm2", 1, fabric="storage", switch_ports=[port(guid="0xa1", gauges=gauges)])
        yield collector


def test_every_metric_is_exported_with_the_labels_of_the_table(everything, monkeypatch):
    found = samples(everything.http.get("/metrics").text)
    monkeypatch.setattr(scrape, "FULL_NODES", 0)  # Only a large cluster has totals.
    found += samples(everything.http.get("/metrics").text)
    exported = set()
    for sample in (sample for sample in found if not sample.name.startswith("process_")):
        # A series from a named fabric has one more label, which the table leaves out.
        is_extra = sample.labels.get("fabric") == "storage" and "fabric" not in METRICS[sample.name].labels
        exported.add((sample.name, frozenset(sample.labels) - ({"fabric"} if is_extra else set())))
    assert exported == {(name, frozenset(metric.labels)) for name, metric in METRICS.items()}
    assert "process_resident_memory_bytes" in {sample.name for sample in found}


@pytest.mark.lab
def test_promtool_finds_nothing_to_object_to(everything):
    need_programs("promtool")
    text = everything.http.get("/metrics").content
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.lab
def test_a_real_prometheus_stores_every_series(everything, tmp_path):
    with Processes(tmp_path) as processes:
        prometheus = Prometheus(processes, everything.url)
        prometheus.wait_for_scrape()
        [(_, offered)] = prometheus.query("scrape_samples_scraped")
        [(_, stored)] = prometheus.query('count({__name__=~"(netmon|process)_.*"})')
        assert stored == offered > 5000  # a series written twice would be stored once
        assert AWKWARD_NAME in {labels["node"] for labels, _ in prometheus.query("netmon_node_up == 1")}


def test_a_scrape_with_kept_labels_has_the_same_series(everything):
    first, second = ([(s.name, s.labels) for s in samples(everything.http.get("/metrics").text)] for _ in range(2))
    assert first == second


def test_the_docs_give_the_series_of_a_node_and_of_a_switch_port(everything):
    found = [s for s in samples(everything.http.get("/metrics").text) if not s.name.startswith("netmon_nvlink_")]
    of_node = sum(sample.labels.get("node") == "gpu01" for sample in found)
    of_port = sum(sample.labels.get("port_name") == "leaf0/1" for sample in found)
    assert of_node <= 200
    assert f"| A node of the demo: 8 InfiniBand adapters, 8 GPUs, one job | {of_node} |" in DOCS.read_text()
    assert f"| A switch port | {of_port} |" in DOCS.read_text()


def test_a_findings_jobs_change_without_a_change_to_the_series_that_alerts_go_by():
    opened = Finding(id="a", kind="link_down", severity="critical", jobs=["ended"], summary="s", next_step="n")

    def exported(jobs):
        verdicts._add_finding(rows := Rows(), replace(opened, jobs=jobs), opened)
        return {sample.name: sample.labels for sample in samples(b"".join(rows.lines(Encoder(""))).decode())}

    none, many = exported([]), exported([str(number) for number in range(12)])
    assert none["netmon_finding_info"] == many["netmon_finding_info"]
    assert none["netmon_finding_jobs_info"]["jobs"] == "ended"
    assert many["netmon_finding_jobs_info"]["jobs"] == "0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 3 more"


def test_links_go_to_the_address_that_is_set_or_else_to_the_one_that_was_scraped(served, monkeypatch):
    assert values(served, "netmon_site_info", "console_url", "grafana_url") == {f"{served.url}|": 1}
    monkeypatch.setenv("NETMON_CONSOLE_URL", "https://[::1]:8/netmon/")
    assert CollectorSettings().console_url == "https://[::1]:8/netmon/"
    assert CollectorSettings(console_url="http://file").console_url == "http://file"


@pytest.mark.parametrize(
    "url", ["grafana:3000", "ftp://g", "https://a:b@g", "https://g/?orgId=1", "http://g/#/", "http://"]
)
def test_an_address_that_would_make_broken_links_is_refused(url, monkeypatch):
    monkeypatch.setenv("NETMON_GRAFANA_URL", url)
    with pytest.raises(InputError, match="NETMON_GRAFANA_URL must be an address"):
        CollectorSettings()


def test_the_series_of_finished_jobs_and_departed_nodes_go_away(served):
    served.report("n1", 1, ports=[port()], jobs=["7"])
    assert values(served, "netmon_node_job_info", "job_id") == {"7": 1}
    served.report("n1", 2, ports=[port(second=1)])
    assert values(served, "netmon_node_job_info", "job_id") == {}
    served.skipped_seconds = 600
    left = {s.name for s in samples(served.http.get("/metrics").text) if "node" in s.labels}
    assert left == {"netmon_node_up", "netmon_node_last_report_timestamp_seconds"}
    assert values(served, "netmon_node_up", "node") == {"n1": 0}
    served.skipped_seconds = 8 * 86400
    assert "n1" not in served.http.get("/metrics").text


def test_an_unknown_stall_is_left_out_and_a_calm_port_is_zero(served):
    for second in (1, 2, 3):
        ports = [port(f"mlx5_{n}", second, wait_ratio=0.1 * (n == 1)) for n in range(4)]
        for blind in ports[2:]:
            del blind["counters"]["port_xmit_wait_64"]
        ports[3]["counters"]["port_xmit_wait"] = 2**32 - 1
        served.report("n1", second, ports=ports)
    assert values(served, "netmon_port_stall_ratio", "device") == {"mlx5_0": 0, "mlx5_1": 0.5}


def test_rails_count_the_compute_ports_in_natural_order(served):
    ports = [port("mlx5_10", role="compute"), port("mlx5_1", role="storage"), port("mlx5_2", role="compute")]
    served.report("n1", 1, ports=ports)
    assert set(values(served, "netmon_port_info", "device", "rail")) == {"mlx5_2|0", "mlx5_10|1", "mlx5_1|"}


def test_a_finding_keeps_its_series_while_its_figures_move(served):
    story = served.story()
    story.run_on_two_nodes()
    story.grow_to_four_nodes()
    before = values(served, "netmon_finding_info", *METRICS["netmon_finding_info"].labels)
    [labels] = before

    def reworded():
        story.run_for(0.01)
        return served.http.get("/health/fabric").json()["summary"] not in labels

    wait_for(reworded, "the figures to move")
    assert values(served, "netmon_finding_info", *METRICS["netmon_finding_info"].labels) == before


def test_without_a_topology_the_fewest_nodes_set_the_healthy_rate_and_stalled_ports_are_flagged(served):
    def run(nodes, rate, stall_ratio):
        ports = [{"node": "n1", "device": "mlx5_0", "port": 1, "seconds": 1, "stall_ratio": stall_ratio}]
        return {"tool": "netmon", "phase": "combine", "nodes": nodes, "wire_gbytes_per_s": rate, "ports": ports}

    served.post("runs", {"verdict": "collapse", "summary": "", "runs": [run(4, 9, 0.7), run(2, 20, 0.01)]})
    healthy = values(served, "netmon_probe_healthy_wire_bytes_per_second", "nodes", "basis")
    assert healthy == {"2|fewest_nodes": 20e9, "4|fewest_nodes": 20e9}
    assert set(values(served, "netmon_probe_flagged_link_info", "nodes", "kind", "link")) == {"4|stalled|n1/mlx5_0/1"}


def test_a_large_pair_matrix_is_cut_down_to_the_nodes_of_the_slowest_pairs(served):
    pairs = [
        {"a": a, "b": b, "rail": rail, "round": 0, "gbytes_per_s": 5 if rail and {a, b} == {"n70", "n99"} else 48}
        for pairs_at_once in round_robin([f"n{number}" for number in range(100)])
        for a, b in pairs_at_once
        for rail in (0, 1)
    ]
    served.post("runs", {"verdict": "slow", "summary": "", "pairs": pairs})
    rates = values(served, "netmon_probe_pair_bytes_per_second", "a", "b")
    assert len(rates) <= 32 * 31
    assert {pair for pair, rate in rates.items() if rate < 48e9} == {"n70|n99", "n99|n70"}


@given(st.lists(st.none() | st.booleans() | st.integers(0, 2**70) | st.floats(0, 1e30) | st.just(7), max_size=5))
def test_any_column_of_values_is_read_back_by_prometheus_client(column):
    nodes = [f"a,%s{index}" for index in range(len(column))]
    lines = Encoder("").column("netmon_node_up", [label_bytes(["node"], [node]) for node in nodes], column)
    read = {sample.labels["node"]: float(sample.value) for sample in samples(b"".join(lines).decode())}
    assert read == {node: float(value) for node, value in zip(nodes, column, strict=True) if value is not None}


@pytest.mark.parametrize("per_link", [False, True])
def test_a_gpus_nvlink_bytes_are_the_sum_of_the_links_that_answered(tmp_path, per_link, inline_workers):
    with Served(tmp_path, per_nvlink_metrics=per_link) as served:
        served.report("n1", 1, gpus=[{"index": 0, "nvlinks": {"tx_bytes": [5, None, 7], "rx_bytes": [None]}}])
        assert values(served, "netmon_gpu_nvlink_transmit_bytes_total", "gpu") == {"0": 12}
        assert values(served, "netmon_gpu_nvlink_receive_bytes_total", "gpu") == {}
        assert values(served, "netmon_nvlink_transmit_bytes_total", "link") == ({"0": 5, "2": 7} if per_link else {})


def test_a_findings_labels_are_bounded_and_a_switch_is_named_in_place_of_its_cables():
    rows, link = Rows(), Link(from_="leaf0/1", to="spine0/1")
    many = [f"{n:x}-name" for n in range(4096)]
    for fields in (
        {"id": "s", "links": [link], "switches": ["spine0"], "summary": ""},
        {"id": "x" * 9999 + "a", "links": [link], "nodes": many, "summary": "y" * 9999},
        {"id": "x" * 9999 + "b", "switches": many, "summary": ""},
    ):
        finding = Finding(kind="switch_down", severity="warning", since=1, last_seen=7, next_step="", **fields)
        verdicts._add_finding(rows, finding, finding)
    written = list(samples(b"".join(rows.lines(Encoder(""))).decode()))
    infos = [sample.labels for sample in written if sample.name == "netmon_finding_info"]
    assert [(own["link"], own["nodes"], own.get("switches")) for own in infos] == [
        ("", "", "spine0"),
        (link.label, "4096 nodes", None),
        ("", "", "4096 switches"),
    ]
    assert [max(len(own[name]) for own in infos) for name in ("id", "summary")] == [256, 1024]
    assert [own.value for own in written if own.name == "netmon_finding_last_seen_timestamp_seconds"] == [7] * 3
