import itertools

import msgspec
import pytest

from netmon.base.errors import InputError
from netmon.explain import job
from netmon.model.logs import WATCH_FILE, Rate, Section, Watched
from netmon.model.scaling import Run
from netmon.rules.probes.verdict import judge_probe
from tests.logs import deepep_log, explained, kinds, megatron_log, nccl_log, run_explain, saved, wire

GPT = "layers=24,hidden=4096,ffn=16384,heads=32,sequence=2048,vocabulary=50304"
A100 = ("--model", GPT, "--gpus-per-node", 8, "--peak-tflops", 312)


def test_an_unknown_node_count_or_link_rate_is_asked_for(tmp_path):
    paths = saved(tmp_path, deepep_log(12))
    for options, verdict, words in [
        ((), "undetermined", "--node-counts"),
        (("--node-counts", 4), "undetermined", "--link-gbps"),
        (("--node-counts", 4, "--link-gbps", 400), "slow", "18% of the link"),
        (("--node-counts", 4, "--link-gbps", 100), "healthy", "72% of the link"),
    ]:
        result = explained(*paths, *options)
        assert (result["verdict"], words in result["summary"]) == (verdict, True)


def test_a_run_that_is_left_out_or_slow_throughout_is_not_healthy(tmp_path):
    assert explained(*saved(tmp_path, deepep_log(43, 2), deepep_log(12)))["verdict"] == "undetermined"
    assert explained(*saved(tmp_path, deepep_log(12, 2), deepep_log(12, 4)))["verdict"] == "undetermined"
    assert explained(*saved(tmp_path, *(nccl_log("alltoall", n, 1, 1) for n in (2, 4))))["verdict"] == "undetermined"


def test_node_counts_go_with_files_or_with_pasted_runs(tmp_path):
    for texts in ([deepep_log(41), deepep_log(12)], [deepep_log(41) + deepep_log(12)]):
        assert wire(explained(*saved(tmp_path, *texts), "--node-counts", "2,4"), "dispatch_bf16") == [20.5, 9]
    with pytest.raises(InputError, match="3 counts for 1 file with 2 runs"):
        run_explain(tmp_path / "a0.log", "--node-counts", "2,4,8")


def test_trees_on_two_nodes_are_no_collapse_and_a_real_fall_is(tmp_path):
    two = nccl_log("all_reduce", 2, 480)
    assert explained(*saved(tmp_path, two, nccl_log("all_reduce", 8, 320)))["verdict"] == "healthy"
    assert explained(*saved(tmp_path, two, nccl_log("all_reduce", 8, 120)))["verdict"] == "collapse"


def test_only_like_runs_are_compared(tmp_path):
    small = nccl_log("alltoall", 4, 5, sizes=[1 << 20])
    assert explained(*saved(tmp_path, nccl_log("alltoall", 2, 92), small), "--link-gbps", 400)["findings"] == []
    fewer_gpus = nccl_log("alltoall", 2, 48, 1), nccl_log("alltoall", 4, 15, 8)
    assert explained(*saved(tmp_path, *fewer_gpus))["verdict"] == "undetermined"


def test_an_nvlink_rack_is_not_taken_for_the_fabric(tmp_path):
    paths = saved(tmp_path, *(nccl_log("alltoall", n, rate, 4, gpu="NVIDIA GB200") for n, rate in ((2, 600), (32, 90))))
    assert "--nvlink-domain" in explained(*paths)["summary"]
    result = explained(*paths, "--nvlink-domain", 64, "--link-gbps", 400)
    assert (result["verdict"], wire(result, "alltoall")) == ("healthy", [None, pytest.approx(45.35, abs=0.01)])


def probe_json(rates, backend="nccl", transport="NET/IB/GDRDMA"):
    alike = {"tool": "netmon", "phase": "dispatch_bf16", "backend": backend, "transport": transport}
    runs = [Run(nodes=n, ranks=8 * n, wire_gbytes_per_s=rate, **alike) for n, rate in rates.items()]
    return msgspec.json.encode(judge_probe(runs, [], [], 0.7)).decode()


@pytest.mark.parametrize(
    ("probe", "cleared"),
    [
        (probe_json({2: 44, 4: 43}), True),
        (probe_json({2: 44, 4: 10}), False),
        (probe_json({2: 44}), False),
        (probe_json({2: 44, 4: 43}, "gloo", "TCP"), False),
    ],
)
def test_a_sound_nccl_probe_points_at_the_ep_stack(tmp_path, probe, cleared):
    result = explained(*saved(tmp_path, deepep_log(41, 2) + deepep_log(12, 4), f"measuring\n{probe}"))
    assert result["verdict"] == "collapse"
    assert ("suspect the EP stack, not the fabric" in result["summary"]) == cleared
    assert ("congestion" in kinds(result)) != cleared


def pair_logs(pairs, slow):
    return [nccl_log("alltoall", pair, 20 if slow(pair) else 45, 1) for pair in pairs]


def test_pairs_name_a_node_only_when_its_partners_are_sound(tmp_path):
    every = list(itertools.combinations("abcde", 2))
    result = explained(*saved(tmp_path, *pair_logs(every, lambda pair: "c" in pair)))
    assert (result["verdict"], kinds(result), result["findings"][0]["nodes"]) == ("slow", ["slow_node"], ["c"])
    apart = [tuple(pair) for pair in ("ab", "cd", "ef")]
    result = explained(*saved(tmp_path, *pair_logs(apart, lambda pair: "c" in pair)))
    assert [(f["nodes"], f["affected"]) for f in result["findings"]] == [([], ["c", "d"])]
    assert explained(*saved(tmp_path, *pair_logs(apart, lambda _: False)))["verdict"] == "healthy"
    assert explained(*saved(tmp_path, *pair_logs(every, lambda _: True)), "--link-gbps", 400)["verdict"] == "slow"


def test_mfu():
    result = explained(*A100, "--node-counts", 32, "--sequences-per-second", 465.45)
    assert (result["verdict"], round(result["runs"][0]["mfu_ratio"], 4)) == ("healthy", 0.3896)


def test_low_mfu_on_one_node_is_not_the_fabric():
    result = explained(*A100, "--node-counts", 1, "--sequences-per-second", 5)
    assert (result["verdict"], "the fabric is not involved" in result["summary"]) == ("slow", True)
    assert [suspect["cause"] for suspect in result["suspects"]] == ["Time that is not communication"]


def test_a_growing_batch_is_no_plateau(tmp_path):
    result = explained(*saved(tmp_path, megatron_log(10, 512), megatron_log(10.2, 1024)), "--node-counts", "2,4")
    assert (result["verdict"], result["step_fit"]) == ("healthy", None)


def test_overlap_that_is_off_comes_before_the_fabric(tmp_path):
    script = "python pretrain_gpt.py --num-layers 24 --use-distributed-optimizer --overlap-grad-reduce\n"
    paths = saved(tmp_path, megatron_log(1.0, 64), megatron_log(0.75, 64), script)
    result = explained(*paths, *A100, "--peak-tflops", 989, "--node-counts", "2,4", "--link-gbps", 100)
    assert result["step_fit"] == pytest.approx({"fixed_seconds": 0.5, "scaling_seconds": 1.0})
    weights = 24 * 12 * 4096**2 + 4096 * 50304
    assert result["runs"][1]["parameter_seconds"] == pytest.approx(weights * 2 * (3 / 4) / 8 / 12.5e9)
    assert result["suspects"][0]["confirm"] == "run with --overlap-param-gather"


@pytest.mark.parametrize(
    ("layout", "domain_gpus", "expected"),
    [
        ({"ep": 8, "tp": 2}, 8, {"tp": "nvlink", "ep": "fabric", "dp": "fabric"}),
        ({"ep": 8, "tp": 2, "etp": 1}, 8, {"tp": "nvlink", "ep": "nvlink", "dp": "fabric"}),
        ({"ep": 64, "pp": 2}, 64, {"ep": "nvlink", "dp": "nvlink", "pp": "fabric"}),
        ({"ep": 16}, 72, {"ep": "fabric", "dp": "fabric"}),
    ],
)
def test_which_traffic_crosses(layout, domain_gpus, expected):
    assert job.traffic(layout, 128, domain_gpus) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--model", "depth=3"), "not one of"),
        (("--layout", "ep=0"), "whole number"),
        (("--layout", "tp=3", "--gpus-per-node", 8), "cannot be laid out"),
        (("--node-counts", "0"), "at least 1"),
        ((*A100, "--peak-tflops", 1), "check --peak-tflops"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(InputError, match=words):
        run_explain("--sequences-per-second", 5, "--node-counts", 2, *options)


def perfquery(words=0, wait=0, errors=0):
    counters = {"PortXmitData": words, "PortRcvPkts": 1, "SymbolErrorCounter": errors, "PortXmitWait": wait}
    return "# Port extended counters: Lid 7 port 1\n" + "".join(f"{name}:....{n}\n" for name, n in counters.items())


def test_two_perfquery_readings(tmp_path):
    before = perfquery(10**9, 10**12, 500)
    assert explained(*saved(tmp_path, before, perfquery(10**10, 10**12, 500)))["findings"] == []
    after = perfquery(3 * 10**9, 10**12 + 10**9, 600)
    for texts in ([before, after], [before + deepep_log(43, 2) + after]):
        errors, stall = explained(*saved(tmp_path, *texts))["findings"]
        assert (errors["links"][0]["from"], errors["evidence"]["counts"]) == ("LID 7/1", {"symbol_error": 100})
        assert (stall["kind"], stall["links"], stall["evidence"]["stall_ratio"]) == ("congestion", [], 0.5)
    assert "earlier one first" in explained(*saved(tmp_path, after, before))["summary"]


def test_two_ibqueryerrors_readings(tmp_path):
    stuck = "   GUID 0x1 port 1: [PortXmitWait == 4294967295] [LinkDownedCounter == 8]\n"
    end = "## Summary: 4 nodes checked, 1 bad nodes found\n##   43 ports checked, 1 ports have errors\n"
    result = explained(*saved(tmp_path, stuck + end, stuck + "   GUID 0x1 port 2: [LinkDownedCounter == 3]\n" + end))
    assert kinds(result) == ["link_flapping", "counter_saturated"]
    assert result["findings"][0]["links"][0]["from_end"]["port"] == 2


def test_training_logs_pasted_together_are_told_apart(tmp_path):
    result = explained(*saved(tmp_path, megatron_log(10) + megatron_log(5)), "--node-counts", "2,4")
    assert [run["step_seconds"] for run in result["runs"]] == [10, 5]


def test_a_run_that_cannot_have_been_as_given_is_not_judged(tmp_path):
    paths = saved(tmp_path, nccl_log("alltoall", 2, 92), nccl_log("alltoall", 4, 62))
    result = explained(*paths, "--link-gbps", 50)
    assert (result["verdict"], "in bits" in result["summary"]) == ("undetermined", True)
    assert "needs 2 nodes" in explained(*saved(tmp_path, deepep_log(40, 1)))["summary"]


def test_a_folder_may_hold_other_files_but_no_run_that_hung(tmp_path):
    saved(tmp_path, "", "Loading modules")
    with pytest.raises(InputError, match="is empty"):
        run_explain(tmp_path)
    saved(tmp_path, "", "Loading modules", deepep_log(41), deepep_log(12))
    result = explained(tmp_path, "--node-counts", "2,4")
    assert result["verdict"] == "collapse"
    assert any(note.endswith("were left out: a0.log, b1.log") for note in result["notes"])
    saved(tmp_path, "[testing] Running with BF16 ...")
    with pytest.raises(InputError, match="stops before"):
        run_explain(tmp_path)


@pytest.mark.parametrize(("words", "silent"), [("error 12,", True), ("status=12 ", True), ("status=5 ", False)])
def test_only_spent_retries_are_laid_on_a_silent_peer(tmp_path, words, silent):
    line = f"gpu01:1:2 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<1> with {words}opcode=0"
    [finding] = explained(*saved(tmp_path, line))["findings"]
    assert ("stopped answering" in finding["next_step"]) == silent


def test_recordings_of_jobs_that_ran_side_by_side_stay_apart(tmp_path):
    for name, hosts, rate in (("a", "ab", 41), ("b", "cd", 42), ("c", "efgh", 12)):
        for host in hosts:
            section = Section(nodes=len(hosts), rates=[Rate(tool="deepep", phase="combine", gbytes_per_s=rate)])
            watched = Watched(node=host, program="x", started_at=0, ended_at=9, exit_status=0, sections=[section])
            (tmp_path / name / host).mkdir(parents=True)
            (tmp_path / name / host / WATCH_FILE).write_bytes(msgspec.json.encode(watched))
    for paths in (sorted(tmp_path.iterdir()), [tmp_path]):
        assert sorted("".join(run["hosts"]) for run in explained(*paths)["runs"]) == ["ab", "cd", "efgh"]


def test_a_probes_json_may_stand_among_other_lines(tmp_path):
    runs = [Run(tool="netmon", nodes=2, phase="alltoall", wire_gbytes_per_s=40)]
    document = msgspec.json.encode(judge_probe(runs, [], [], 0.7)).decode()
    assert wire(explained(*saved(tmp_path, f"starting\n{document}\nwarning: {{done}}\n")), "alltoall") == [40]


def test_a_larger_run_that_hung_is_not_healthy(tmp_path):
    hung = Watched(node="gpu01", program="x", started_at=0, ended_at=9, exit_status=-15)
    folders = {
        "table": {"a": nccl_log("alltoall", 2, 92), "b": nccl_log("alltoall", 4, 63).split("  1073741824")[0]},
        "heading": {"a": deepep_log(43, 2) + "# 4 nodes\nAllocating buffers\n"},
        "name": {"2nodes.out": deepep_log(43), "4nodes.out": ""},
        "recording": {"a": deepep_log(43, 2), WATCH_FILE: msgspec.json.encode(hung).decode()},
        "sound": {"2nodes.out": deepep_log(43), "2nodes.err": ""},
    }
    for name, files in folders.items():
        (folder := tmp_path / name).mkdir()
        for file, text in files.items():
            (folder / file).write_text(text)
        result = explained(folder, *[folder / "a"] * (name == "recording"), "--link-gbps", 400)
        expected = ("healthy", False) if name == "sound" else ("undetermined", True)
        assert (result["verdict"], "may have hung" in result["summary"]) == expected, name


def test_training_that_slows_down_is_told_so(tmp_path):
    result = explained(*saved(tmp_path, *map(megatron_log, (10, 12, 2.8))), "--node-counts", "2,4,8")
    assert (result["verdict"], "2 to 4 nodes" in result["summary"]) == ("slow", True)
    result = explained(*saved(tmp_path, *map(megatron_log, (10, 30))), "--node-counts", "2,4")
    assert result["summary"].startswith("Training gets slower from 2 nodes on")
