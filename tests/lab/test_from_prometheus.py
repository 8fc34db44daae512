"""netmon with no agent: a real Prometheus that scrapes real node_exporters, or that holds a simulated incident."""

import httpx
import msgspec
import pytest

from benchmarks.diagnosis_score import with_stuck_wait
from netmon.sim import scenario
from netmon.storage.recording import RecordingWriter
from tests.agent.fake_sysfs import add_device, write
from tests.importers.exported import Stored
from tests.lab.processes import Processes, run, run_json, wait_for
from tests.lab.prometheus import free_address, serve_series
from tests.needs import NETMON, need_programs


def serious(document):
    return [
        (own["kind"], [(link["from"], link["to"]) for link in own["links"]])
        for own in document["findings"]
        if own["severity"] != "info"
    ]


def node_exporter(processes, name):
    """Returns its target, and the folders of its four ports."""
    need_programs("prometheus-node-exporter")
    root, address = processes.folder / name, free_address()
    ports = [add_device(root, f"mlx5_{number}") for number in range(4)]
    for port in ports:
        write(port.parent.parent, {"board_id": "MT_0000000838", "fw_ver": "28.39.1002", "hca_type": "MT4129"})
    collectors = [f"--collector.{own}" for own in ("disable-defaults", "infiniband", "uname", "stat")]
    processes.start(
        name, ["prometheus-node-exporter", f"--path.sysfs={root}", f"--web.listen-address={address}", *collectors]
    )
    return {"targets": [address], "labels": {"instance": f"{name}.cluster.example:9100"}}, ports


def test_a_fault_is_found_live_and_afterwards_with_no_agent(tmp_path):
    with Processes(tmp_path) as processes:
        (first, _), (second, ports) = (node_exporter(processes, name) for name in ("gpu01", "gpu02"))
        # Two jobs scrape the same nodes, as the two servers of a pair do.
        jobs = [{"job_name": name, "static_configs": [first, second]} for name in ("a", "b")]
        prometheus = serve_series(processes, scrape_configs=jobs)
        collector = processes.collector("--from-prometheus", prometheus.url)

        def health(is_wanted):
            document = httpx.get(f"{collector.url}/health/fabric", trust_env=False, verify=False).json()
            return is_wanted(document) and document

        calm = wait_for(lambda: health(lambda own: own["coverage"]["nodes"] == 2), "both nodes", pause_seconds=0.3)
        assert (calm["status"], calm["coverage"]["host_ports"]) == ("healthy", 8)
        assert any("infiniband_exporter or UFM" in text for text in calm["blind_spots"])

        write(ports[2], {"rate": "100 Gb/sec (1X NDR)"})
        fault = [("link_degraded", [("gpu02/mlx5_2/1", None)])]
        found = wait_for(lambda: health(serious), "the finding", pause_seconds=0.3)
        assert (found["status"], serious(found)) == ("critical", fault)

        done = run(NETMON, "record", tmp_path / "saved", "--prometheus", prometheus.url, "--since", "5m")
        assert "node_exporter has 8 ports of gpu[01-02], read every 1 s" in done.stderr
        assert serious(run_json(NETMON, "replay", tmp_path / "saved")) == fault
        why = run_json(NETMON, "why", "--nodes", "gpu[01-02]", "--prometheus", prometheus.url)
        assert serious(why) == fault
        assert why["verdict"] != "healthy"

        processes.stop(prometheus)
        wait_for(lambda: health(lambda own: "cannot reach Prometheus" in own["summary"]), "a word", pause_seconds=0.3)


@pytest.fixture(scope="module")
def backfilled(tmp_path_factory):
    """One server has a simulated incident and a healthy cluster. It refuses a query of over 20,000 samples."""
    made, stored = {"faulty": scenario(2), "healthy": scenario(21)}, Stored()
    for name, own in made.items():
        stored.add_reports(own.reports, own.topology_text, cluster=name)
    with Processes(tmp_path_factory.mktemp("backfill")) as processes:
        url = serve_series(processes, "--query.max-samples=20000", series=stored.open_metrics()).url
        yield made, url


def _options(backfilled, name):
    reports = backfilled[0][name].reports
    return "--prometheus", backfilled[1], "--prometheus-match", f"cluster={name}", "--until", reports[-1].time + 0.01


@pytest.mark.parametrize("name", ["faulty", "healthy"])
def test_a_backfilled_incident_gives_what_its_own_recording_gives(backfilled, tmp_path, name):
    made = backfilled[0][name]
    with RecordingWriter(tmp_path / "own") as writer:
        for report in made.reports:
            writer.add(with_stuck_wait(report))
        writer.put_text("topology.txt", made.topology_text)
    done = run(NETMON, "record", tmp_path / "imported", *_options(backfilled, name))
    assert done.returncode == 0, done.stderr
    own, imported = (run_json(NETMON, "replay", tmp_path / folder) for folder in ("own", "imported"))
    assert [(kind, links[0]) for kind, links in serious(imported)] == [(kind, links[0]) for kind, links in serious(own)]
    assert [kind for kind, _ in serious(imported)] == [cause.kind for cause in made.truth.causes]
    assert imported["coverage"]["host_ports_wait_known"] == 0

    nodes = ",".join({report.node for report in made.reports if report.ports})
    why = run_json(NETMON, "why", "--nodes", nodes, "--since", made.reports[0].time + 45, *_options(backfilled, name))
    assert (why["verdict"], why["cause"]) == (("slow", "network") if made.truth.causes else ("healthy", None))
    assert [kind for kind, _ in serious(why)] == [cause.kind for cause in made.truth.causes]
    assert "None" not in msgspec.json.encode(why).decode()
