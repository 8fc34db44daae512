"""The readings that the collector keeps around a serious finding, fetched and replayed as a user would."""

import errno
import gzip
import io
import json
import tarfile
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from netmon.base.errors import CollectorError, InputError
from netmon.cli.history import history
from netmon.cli.record import record
from netmon.cli.replay import replay
from netmon.collector import recorder_choice
from netmon.storage import kept, kept_archive
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet, run
from tests.fleet import START, Node
from tests.why.site import job_nodes, send

pytestmark = pytest.mark.usefixtures("inline_workers")


def call(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def recorded(served):
    """Returns the name under which each finding is kept."""
    rows = json.loads(call(history, "--recorded", "--json", "--collector", served.url).stdout)
    return {row["finding"]["id"]: row["recording"] for row in rows}


def replayed(*folders):
    health = json.loads(call(replay, *folders, "--json").stdout)
    return [(f["id"], f["kind"]) for f in health["findings"] if f["severity"] != "info"]


def fetch(served, finding, folder):
    call(record, folder, "--finding", finding, "--collector", served.url)
    return [json.loads(line) for line in (folder / "reports.jsonl").read_text().splitlines()]


def nodes(count):
    return [Node(f"gpu{number:02}", ports=2, role="compute") for number in range(1, count + 1)]


def down(node, rail=0):
    node.ports[rail]["state"] = "DOWN"
    return f"link:{node.name}/mlx5_{rail}/1"


def test_congestion_that_is_over_replays_after_a_restart(tmp_path):
    subnet, folder = Subnet(fabric="compute"), tmp_path / "incident"
    with Stepped(tmp_path / "data") as served:
        subnet.push(served)
        run(served, [subnet], 2)
        subnet.cluster.plant("route_imbalance")
        [live] = run(served, [subnet], 5)["findings"]
        subnet.cluster.lift("route_imbalance")
        assert run(served, [subnet], 6, seconds=20)["status"] == "healthy"
    with Stepped(tmp_path / "data", now=served.now + 600) as served:
        [name] = recorded(served).values()
        assert name in call(history, "--since", 0, "--collector", served.url).stdout
        assert fetch(served, name, folder)[0]["time"] == START + 10
    assert (replayed(folder), live["kind"]) == ([(live["id"], live["kind"])], "route_imbalance")
    assert replayed(folder, folder / "after") == replayed(*(tmp_path / "data/recordings").iterdir()) == []
    assert (folder / "fabrics/compute/topology.txt").read_text() == subnet.topology
    assert "lids dumped" in (folder / "routes.txt").read_text()


def test_a_storm_on_a_large_cluster_shares_one_recording_of_the_nodes_concerned(served, tmp_path, monkeypatch):
    for name, value in (("_ALL_NODES_UP_TO", 2), ("_PEERS", 1), ("_MAX_NODES", 3)):
        monkeypatch.setattr(recorder_choice, name, value)
    fleet, ids = nodes(5), []
    served.run(fleet, 10)
    for node in fleet[2:]:
        ids.append(down(node, rail=len(ids) % 2))
        served.run(fleet, 15)
    names = recorded(served)
    assert (sorted(names), len({name.partition("-")[0] for name in names.values()})) == (ids[:2], 1)
    reports = fetch(served, ids[1], tmp_path / "second")
    assert {report["node"] for report in reports if report["time"] == START + 5} == {"gpu01", "gpu03", "gpu04"}
    assert replayed(tmp_path / "second") == [(ids[0], "link_down"), (ids[1], "link_down")]


@pytest.mark.parametrize("recent_megabytes", [256, 0.01], ids=["with its start", "without its start"])
def test_a_hang_replays_with_the_node_that_stopped_first(tmp_path, recent_megabytes):
    fleet = job_nodes(3)
    with Stepped(tmp_path / "data", recent_megabytes=recent_megabytes) as served:
        for count, stopped in ((3, fleet[1:2]), (1, fleet), (17, [])):
            for _ in range(count):
                served.now += 20
                served.post([node.report(served.now, 20) for node in fleet]).raise_for_status()
            send(stopped, 0)
        reports = fetch(served, "job_hung:4100", tmp_path / "hang")
    [finding] = json.loads(call(replay, tmp_path / "hang", "--json").stdout)["findings"]
    assert (finding["kind"], finding["severity"]) == ("job_hung", "warning")
    assert (finding["evidence"]["suspected_nodes"], reports[0]["time"] < START + 60) == (
        ["gpu02"],
        recent_megabytes > 1,
    )


def test_a_report_over_many_lines_from_a_wrong_clock_is_kept_in_its_place(served, tmp_path):
    fleet = nodes(2)
    finding = down(fleet[0])
    for served.now in (START + 5, START + 10, START + 15):
        reports = [fleet[0].report(served.now - 9000) | {"age_seconds": 0}, fleet[1].report(served.now)]
        served.request("POST", "/api/v1/reports", content=json.dumps(reports, indent=1)).raise_for_status()
    times = [report["time"] - START for report in fetch(served, finding, tmp_path / "kept")]
    assert (times, replayed(tmp_path / "kept")) == ([5, 5, 10, 10, 15, 15], [(finding, "link_down")])


@pytest.mark.parametrize(("why", "count"), [("job", 1), ("no job", 0), ("silenced", 0), ("off", 0), ("full", 0)])
def test_what_gets_a_recording(tmp_path, monkeypatch, why, count):
    [node] = nodes(1)
    node.extra = {} if why == "no job" else {"jobs": ["41"]}
    node.load[0] = {"events": {"symbol_error": 6}}
    if why == "full":
        monkeypatch.setattr(kept.shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with Stepped(tmp_path, recordings_megabytes=0 if why == "off" else 1) as served:
        if why == "silenced":
            served.post({"links": ["gpu01/mlx5_0/1"], "seconds": 600}, "/api/v1/silences").raise_for_status()
        served.run([node], 20)
        [row] = served.get("/api/v1/history").json()
        assert (row["finding"]["severity"], "recording" in row) == ("warning", bool(count))
        assert len(list(tmp_path.glob("recordings/*"))) == count
        with pytest.raises(CollectorError, match="no recording is kept for x/y"):
            fetch(served, "x/y", tmp_path / "none")


def test_a_finding_that_is_open_across_a_restart_is_not_recorded_again(tmp_path):
    fleet = nodes(1)
    down(fleet[0])
    for now in (START, START + 20):
        with Stepped(tmp_path, now=now) as served:
            assert served.run(fleet, 15)["status"] == "critical"
    assert len(list(tmp_path.glob("recordings/*"))) == 1


def write(shelf, name, size_bytes, **files):
    finding = kept.KeptFinding(name=f"{name}-1", id="a", seen_at=0, replay_until=0)
    shelf.write(name, files, bytes(size_bytes), [finding])


def test_the_oldest_recordings_make_room(tmp_path):
    shelf, names = kept.KeptRecordings(tmp_path, 40_000), []
    for _ in range(6):
        names.append(shelf.new_name(START))
        write(shelf, names[-1], 9000)
    with pytest.raises(OSError, match="a quarter"):
        write(shelf, names[-1], 1000)
    assert sorted(path.name for path in tmp_path.iterdir()) == list(shelf.indexes) == names[2:]
    assert (shelf.find(f"{names[0]}-1"), shelf.find("a").recording) == (None, names[-1])
    assert list(kept.KeptRecordings(tmp_path, 20_000).indexes) == names[4:]


def test_a_write_that_fails_or_is_killed_leaves_a_whole_recording(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shelf = kept.KeptRecordings(tmp_path, 1e6)
    write(shelf, name := shelf.new_name(START), 10)
    reports = tmp_path / name / "reports.jsonl.gz"
    monkeypatch.setattr(kept.Path, "write_bytes", no_room)
    for own in (name, shelf.new_name(START)):
        with pytest.raises(OSError, match="No space"):
            write(shelf, own, 5)
    assert (reports.stat().st_size, list(tmp_path.iterdir())) == (10, [reports.parent])
    reports.write_text("x" * 15)
    for other in ("20200101T000000Z", "notes"):
        (tmp_path / other).mkdir()
    assert list(kept.KeptRecordings(tmp_path, 1e6).indexes) == [name]
    assert (reports.stat().st_size, sorted(path.name for path in tmp_path.iterdir())) == (10, [name, "notes"])


def test_an_archive_gives_only_the_files_of_a_recording(tmp_path):
    members = {
        "finding.json": b'{"name": "n-1", "id": "a", "seen_at": 0, "replay_until": 0}',
        "reports.jsonl.gz": gzip.compress(json.dumps(Node().report(START)).encode()),
        "fabrics/../topology.txt": b"x",
        "notes.txt": b"x",
    }
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            (head := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(head, io.BytesIO(content))
    kept_archive.unpack(archive.getvalue(), tmp_path / "whole")
    assert sorted(path.name for path in (tmp_path / "whole").iterdir()) == ["manifest.json", "reports.jsonl"]
    with pytest.raises(InputError, match="archive is damaged"):
        kept_archive.unpack(archive.getvalue()[:1600], tmp_path / "cut")
