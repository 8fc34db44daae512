"""The demo, a recording of it, and the replay of that."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest

from netmon.cli import record
from tests.collector.served import Served, port
from tests.fleet import START, Node
from tests.lab.processes import Processes, run, run_json, wait_for
from tests.needs import NETMON


def gist(health):
    return health["status"], health["simulated"], [(f["id"], f["kind"], f["links"]) for f in health["findings"]]


@pytest.mark.lab
def test_the_demo_names_the_link_and_its_recording_gives_the_same_answer(tmp_path):
    with Processes(tmp_path) as processes:
        demo = processes.start("demo", [NETMON, "demo", "--port", 0, "--stage-seconds", 6, "--stay"])
        wait_for(lambda: "The job goes on" in demo.log.read_text(), "the story", 120)
        url = demo.log.read_text().split("listening on ")[1].split(",")[0]
        assert run(NETMON, "record", tmp_path / "incident", "--collector", url).returncode == 0
        again = run(NETMON, "record", tmp_path / "incident", "--follow", 3600, "--collector", url, seconds=60)
        assert (again.returncode, "holds a recording already" in again.stderr) == (2, True)
        live = run_json(NETMON, "status", "--collector", url)
    verdicts = [line for line in demo.out.read_text().splitlines() if "[simulated]" in line]
    assert [line.split()[0] for line in verdicts] == ["HEALTHY", "DEGRADED", "COLLAPSE"]
    assert all("leaf0/33 -> spine0/1" in line for line in verdicts[1:])
    assert gist(run_json(NETMON, "replay", tmp_path / "incident")) == gist(live)


def test_ctrl_c_ends_a_follow_and_keeps_the_reports(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with Served(tmp_path) as served:
        served.report("gpu01", 0, ports=[port()])
        monkeypatch.setattr(record, "time", SimpleNamespace(monotonic=time.monotonic, sleep=interrupt))
        arguments = [str(tmp_path / "incident"), "--follow", "3600", "--collector", served.url]
        record.record.main(arguments, standalone_mode=False)
    assert run_json(NETMON, "replay", tmp_path / "incident")["coverage"]["nodes"] == 1


@pytest.fixture
def folder(tmp_path):
    """The least that a recording can be: reports, with no manifest."""
    node = Node()
    node.ports[1]["rate_gbps"] = 200
    (tmp_path / "reports.jsonl").write_text("".join(json.dumps(node.report(START + 5 * n)) + "\n" for n in range(4)))
    return tmp_path


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: (text + text[:90]).encode(),  # its writer was killed
    ],
)
def test_a_recording_replays_as_of_its_last_report_however_it_was_saved(folder, save):
    path = folder / "reports.jsonl"
    path.write_bytes(save(path.read_text()))
    health = run_json(NETMON, "replay", folder)
    assert (health["status"], health["as_of"], health["findings"][0]["kind"]) == (
        "critical",
        START + 15,
        "link_degraded",
    )


def test_recordings_of_several_nodes_are_taken_together(folder):
    (folder / "b").mkdir()
    (folder / "b/reports.jsonl").write_text((folder / "reports.jsonl").read_text().replace("gpu01", "gpu02"))
    (folder / "a").mkdir()
    shutil.move(folder / "reports.jsonl", folder / "a")
    for folders in ([folder], [folder / "a", folder / "b"]):
        assert run_json(NETMON, "replay", *folders)["coverage"]["nodes"] == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("reports.jsonl", "", "holds no report"),
        ("reports.jsonl", '\n{"schema": 1}\n', "line 2: Object missing required field `node`"),
        ("manifest.json", '{"version": 3}', "needs a newer netmon"),
        ("topology.txt", "nonsense", "topology.txt: line 1"),
    ],
)
def test_a_bad_recording_is_refused_with_the_cause(folder, name, text, cause):
    (folder / name).write_text(text)
    done = run(NETMON, "replay", folder)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
