import json
import subprocess

from netmon.cli.main import app
from tests.agent.switches.recorder import recording
from tests.needs import NETMON, sample
from tests.topology.fabrics import ports_text


def run(*arguments, **options):
    return subprocess.run([NETMON, "topology", *arguments], capture_output=True, text=True, timeout=60, **options)


def test_counts_and_summary():
    path = sample("ibnetdiscover/ndr-dgx-40sw.txt")
    document = json.loads(run(path, "--json").stdout)
    assert [document[key] for key in ("switches", "adapters", "cables", "rails")] == [40, 582 - 40, 1074, 4]
    assert "12 of 31 leaves have fewer uplinks" in run("-", input=path.read_text()).stdout


def test_errors_are_named_by_their_link():
    counters = sample("perfquery/extended/0x506b4b03005c2740.out")
    done = run(sample("ibnetdiscover/ports-edr.txt"), "--counters", counters)
    assert "ib-i4l1s01/1: link_downed 1" in done.stdout
    assert "cut short or filtered" in done.stderr


def test_bad_files(tmp_path):
    for path, cause in ((sample("ibnetdiscover/topograph-bad.txt"), "line 10"), (tmp_path / "no", "No such file")):
        done = run(path, "--json")
        assert (done.returncode, done.stdout) == (2, "")
        assert f"{path}: {cause}" in done.stderr


def test_only_a_whole_fabric_is_pushed():
    with recording() as collector:
        push = ("--push", "--collector", collector.url)
        assert run(sample("iblinkinfo/edr-truncated.txt"), *push).returncode == 2
        assert not collector.bodies["topology"]
        routes = sample("ibroute/plafrim/lid-2.txt")
        assert run(sample("ibnetdiscover/ports-plafrim.txt"), "--routes", routes, *push).returncode == 0
        assert (len(collector.topology.switches), len(collector.routes)) == (9, 1)


def test_an_ibdiagnet_folder_is_pushed_without_its_keys_and_written_for_slurm(capsys):
    with recording() as collector:
        options = ["--format", "slurm-block", "--push", "--collector", collector.url]
        app(["topology", str(sample("ibdiagnet/ndr-9sw-full")), *options], standalone_mode=False)
        assert (collector.topology.source, collector.topology.cable_count) == ("ibnetdiscover", 264)
    assert "Nodes=is-north-7-compute-[1-32]\nBlockSizes=32\n" in capsys.readouterr().out


def test_a_cable_on_one_lane_is_named(tmp_path, capsys):
    (tmp_path / "fabric").write_text(ports_text([("leaf", "gpu mlx5_0", "1x NDR")]))
    app(["topology", str(tmp_path / "fabric")], standalone_mode=False)
    assert "gpu/mlx5_0/1 -> leaf/1 runs at 100 Gb/s (1X NDR)" in capsys.readouterr().out
