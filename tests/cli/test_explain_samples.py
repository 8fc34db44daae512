"""`netmon explain` on real logs."""

import csv
import gzip
import json
import re

import httpx
import pytest

from netmon.base.errors import InputError
from netmon.base.hostlists import expand
from tests.lab.processes import Processes, run
from tests.logs import explained, kinds, nccl_log, run_explain, saved, wire
from tests.needs import NETMON, sample

H100 = "nccl-tests/h100-scaling"


def test_the_deepep_collapse_has_suspects_and_no_culprit():
    result = explained(sample("deepep/issue-493-pasted.txt"))
    assert result["verdict"] == result["phases"]["dispatch_bf16"] == "collapse"
    assert wire(result, "dispatch_bf16") == pytest.approx([20.4, 9.2], abs=0.05)
    assert "Congestion" in result["suspects"][0]["cause"]
    [finding] = result["findings"]
    assert "suspect" in finding["summary"]
    assert (finding["nodes"], finding["links"], finding["evidence"]["confirmed"]) == ([], [], False)
    assert "nvlink" not in json.dumps(result).lower()


def test_a_printed_fall_that_is_only_geometry_is_healthy():
    result = explained(sample("deepep/v2-efa-2node.log"), sample("deepep/v2-efa-4node.log"))
    assert (result["verdict"], result["findings"]) == ("healthy", [])
    assert wire(result, "dispatch_fp8") == [40.5, 42]
    assert any("81 on 2 nodes is 40.5 and 56 on 4 nodes is 42" in note for note in result["notes"])


@pytest.mark.parametrize("more", [(), ("n1-g8.log", "n2-g1.log", "n10-g1.log")])
@pytest.mark.parametrize("link", [(), ("--link-gbps", 400)])
def test_alltoall_clears_the_fabric_of_sendrecvs_fall(more, link):
    result = explained(*(sample(f"{H100}/{name}") for name in ("n2-g8.log", "n10-g8.log", *more)), *link)
    assert (result["phases"]["alltoall"], result["phases"]["sendrecv"]) == ("healthy", "collapse")
    assert kinds(result) == ["software"]
    if not more:
        assert wire(result, "alltoall") == pytest.approx([49.0, 45.9], abs=0.1)
        assert "45.9 to 15.2" in result["summary"]


def test_the_moe_job_stops_scaling_and_its_experts_stay_on_nvlink():
    result = explained(sample("megatron/moe-scaling"), "--layout", "ep=8", "--gpus-per-node", 8)
    assert (result["verdict"], result["plateau_from_nodes"], result["findings"]) == ("plateau", 8, [])
    assert [run["step_seconds"] for run in result["runs"]] == pytest.approx([33.0, 23.4, 18.6, 18.5, 18.7], abs=0.25)
    assert all(run["traffic"] == {"ep": "nvlink", "dp": "fabric"} for run in result["runs"])
    assert any("expert traffic (EP) stays on NVLink" in note for note in result["notes"])


def test_flops_from_an_argument_dump_agree_with_what_the_job_printed():
    [run] = explained(sample("megatron/megatron-deepspeed-16gpu.log"), "--peak-tflops", 312)["runs"]
    assert (run["nodes"], run["ranks"]) == (2, 16)
    assert run["tflops_per_gpu"] == pytest.approx(149.2, rel=0.01)


def test_figures_agree_with_another_parser():
    expected = list(csv.DictReader(sample(f"{H100}/n10-expected-summary.csv").read_text().splitlines()))
    for gpus in ("1", "8"):
        runs = {run["phase"]: run for run in explained(sample(f"{H100}/n10-g{gpus}.log"))["runs"]}
        rows = [row for row in expected if row["G"] == gpus]
        assert len(rows) == len(runs) == 5
        for row in rows:
            run = runs[row["test"].removesuffix("_perf").replace("_", "")]
            assert run["hosts"] == expand(row["nodes"])
            assert run["peak_gbytes_per_s"] == float(row["peak_busbw_GBs"])
            assert run["average_gbytes_per_s"] == pytest.approx(float(row["avg_bus_bw_GBs"]), abs=0.005)


def text_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def test_every_table_adds_up_to_its_own_average_line():
    paths = sorted(sample("nccl-tests").rglob("*.log*"))
    assert len(paths) >= 16
    for path in paths:
        printed = [float(figure) for figure in re.findall(r"Avg bus bandwidth +: ([\d.]+)", text_of(path))]
        runs = explained(path)["runs"]
        assert [run["average_gbytes_per_s"] for run in runs] == pytest.approx(printed, abs=0.006), path
        assert path.parent.name != "old-layout" or runs[0]["phase"] == path.stem


def test_collectives_are_recognised_without_their_names(tmp_path):
    for path in sample(H100).glob("*.log"):
        [bare] = saved(tmp_path, re.sub(r".*_perf.*\n", "", path.read_text()))
        assert list(explained(bare)["phases"]) == list(explained(path)["phases"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("socket-fallback-2ranks.log", ["socket_fallback"]),
        ("socket-fallback-line.txt", ["socket_fallback"]),
        ("fastsocket-line.txt", ["socket_fallback"]),
        ("completion-error-12.txt", ["transport_error"]),
        ("ib-sharp-2node.log.gz", []),
    ],
)
def test_nccl_debug_logs(name, expected):
    result = explained(sample(f"nccl-debug/{name}"))
    assert (result["verdict"], kinds(result)) == ("failed" if "error" in name else "undetermined", expected)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ibnetdiscover/mixed-small-lab.txt", "read it with netmon topology"),
        ("nvidia-smi/nvlink-status-a10.txt", "is empty"),
    ],
)
def test_other_files_are_refused(name, reason):
    with pytest.raises(InputError, match=reason):
        run_explain(sample(name))


def test_scattered_slow_pairs_in_real_results_blame_no_node(tmp_path):
    rows = csv.DictReader(text_of(sample("nccl-tests/h100-pairs/summary.csv.gz")).splitlines())
    rows = [row for row in rows if (row["test"], row["G"]) == ("alltoall_perf", "1") and row["peak_busbw_GBs"]]
    saved(tmp_path, *(nccl_log("alltoall", expand(row["nodes"]), float(row["peak_busbw_GBs"]), 1) for row in rows))
    result = explained(tmp_path)
    [finding] = result["findings"]
    assert (result["verdict"], finding["nodes"]) == ("slow", [])
    assert ["cnode2-013", "cnode2-016"] in finding["evidence"]["slow_pairs"]


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True)).encode()


SAVED_AS = {
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be gzip": lambda text: gzip.compress(text.encode("utf-16-be")),
    "tabs": lambda text: re.sub("  +", "\t", text).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "prompt": lambda text: f"user@login:~$ cat log\n{text.rstrip()}".encode(),
    "colour": lambda text: re.sub(r"(\d+\.\d+)", "\x1b[1;32m\\1\x1b[0m", text).encode(),
    "srun": prefixed(" 12: "),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "torchrun": prefixed("[default0]:"),
    "timestamps": prefixed("2026-01-05T10:11:12.123Z "),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_however_a_log_was_saved(way, tmp_path):
    names = ["deepep/v2-efa-4node.log", "deepep/issue-493-4node.log", f"{H100}/n2-g8.log"]
    names += ["megatron/megatron-deepspeed-16gpu.log", "nccl-debug/socket-fallback-2ranks.log"]
    names += ["deepep/issue-493-pasted.txt"]
    for name in names:
        path = tmp_path / sample(name).name
        path.write_bytes(sample(name).read_bytes())
        clean = explained(path)
        path.write_bytes(SAVED_AS[way](text_of(sample(name))))
        assert explained(path) == clean, name


def test_standard_input_markdown_and_exit_statuses():
    text = sample("deepep/issue-493-pasted.txt").read_text()
    done = run(NETMON, "explain", "-", "--markdown", "--strict", input=text)
    assert done.returncode == 1
    assert "| deepep | dispatch_bf16 | 4 | 12.3 | 9.2 | ######## |" in done.stdout
    refused = run(NETMON, "explain", "-", "--json", input="hello\n")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "standard input: it holds no results" in refused.stderr
    assert run_explain(sample("deepep/issue-493-pasted.txt")).stdout.startswith("COLLAPSE  dispatch_bf16 falls")


def test_push_stores_the_runs(tmp_path):
    with Processes(tmp_path) as processes:
        url = processes.collector().url
        for name in ("megatron/moe-scaling", "deepep/issue-493-pasted.txt"):
            done = run(NETMON, "explain", sample(name), "--push", "--collector", url, "--json")
            assert (done.returncode, "pushed" in done.stderr) == (0, True), done.stderr
        stored = httpx.get(f"{url}/api/v1/probes/{done.stderr.split()[-1]}", trust_env=False).json()
    assert stored["result"] == json.loads(done.stdout)


def test_node_counts_that_a_benchmark_contradicts_are_refused():
    with pytest.raises(InputError, match="shows 2 nodes, not 4"):
        run_explain(sample("deepep/v2-efa-2node.log"), sample("deepep/v2-efa-4node.log"), "--node-counts", "4,2")
    swapped = explained(sample("deepep/issue-493-pasted.txt"), "--node-counts", "4,2")
    assert any("shows 2 nodes; 4 is used" in note for note in swapped["notes"])
