"""What is plain from the figures themselves is said, the worst first, and what is usual raises nothing."""

import random

import pytest

from netmon.formats.logs.sections import Sample
from tests.logs import bridge_log, deepep_log, deepspeed_log, explained, megatron_log, nccl_log, saved, titan_log


@pytest.fixture
def explain(tmp_path):
    return lambda *texts, options="": explained(*saved(tmp_path, *texts), *options.split())


def says(result, verdict, *words):
    assert (result["verdict"], [word for word in words if word not in result["summary"]]) == (verdict, []), result


def sweep(*rates, nodes=2):
    """An alltoall from 8 MiB up, with a rate for each size."""
    logs = [nccl_log("alltoall", nodes, rate, sizes=[8 << 20 + n]).split("\n") for n, rate in enumerate(rates)]
    return "\n".join([*logs[0][:-4], *(log[-4] for log in logs), *logs[0][-3:]])


def with_combine(dispatch, combine):
    return deepep_log(dispatch) + deepep_log(combine).replace("dispatch (BF16)", "combine")


def test_a_low_rate_that_holds_is_said_to_and_no_more_logs_are_asked_for(explain):
    result = explain(nccl_log("alltoall", 2, 9), nccl_log("alltoall", 8, 5))
    says(result, "undetermined", "holds as nodes are added", "--link-gbps")
    assert "another node count" not in result["summary"]


@pytest.mark.parametrize("options", ["", "--node-counts 4", "--node-counts 4 --link-gbps 400"])
def test_a_phase_at_half_of_another_leads(explain, options):
    result = explain(with_combine(30, 13), options=options)
    says(result, "slow", "43%")
    assert result["summary"].startswith("combine")


def test_phases_that_differ_as_usual_are_healthy(explain):
    says(explain(with_combine(58, 45), options="--node-counts 4 --link-gbps 400"), "healthy")
    logs = nccl_log("alltoall", 4, 59), nccl_log("sendrecv", 4, 16)
    result = explain(*logs, options="--link-gbps 400")
    assert (result["verdict"], result["findings"]) == ("healthy", [])


def test_like_runs_that_differ(explain):
    says(explain(nccl_log("alltoall", 4, 60), nccl_log("alltoall", 4, 30)), "slow", "like runs", "50%")
    says(explain(nccl_log("alltoall", 4, 60), nccl_log("alltoall", 4, 55), options="--link-gbps 400"), "healthy")
    says(explain(megatron_log(2), megatron_log(4), options="--node-counts 2,2"), "slow", "Like runs", "50%")
    unlike = megatron_log(2, tensor_model_parallel_size=1), megatron_log(4, tensor_model_parallel_size=8)
    says(explain(*unlike, options="--node-counts 2,2"), "undetermined")


def test_a_cliff_between_sizes(explain):
    says(explain(sweep(40, 80, 90, 20, 21)), "slow", "from 90 GB/s at 32 MiB to 20 at 64 MiB")
    says(explain(sweep(40, 88, 90, 90, 30)), "slow", "to 30 at 128 MiB")
    says(explain(sweep(200, 300, 100, nodes=1)), "undetermined", "not involved", "falls from 300")


def test_a_dip_that_recovers_is_only_a_note(explain):
    result = explain(sweep(40, 80, 30, 88, 90, 90), options="--link-gbps 400")
    assert (result["verdict"], any("falls from 80" in note for note in result["notes"])) == ("healthy", True)


@pytest.mark.parametrize(("rate", "verdict"), [(470, "healthy"), (360, "healthy"), (231, "undetermined"), (90, "slow")])
def test_allreduce_on_two_nodes(explain, rate, verdict):
    says(explain(nccl_log("all_reduce", 2, rate), options="--link-gbps 400"), verdict, "allreduce")


def test_a_healthy_phase_does_not_hide_a_doubtful_one(explain):
    logs = nccl_log("all_gather", 2, 240), nccl_log("all_reduce", 2, 231)
    says(explain(*logs, options="--link-gbps 400"), "undetermined", "NCCL_ALGO=Ring")


def test_one_gpu_a_node_shares_no_adapter(explain):
    result = explain(nccl_log("all_gather", 2, 3, gpus=1), options="--link-gbps 200")
    assert (result["verdict"], [one for one in result["suspects"] if "share an" in one["cause"]]) == ("slow", [])


def test_steps_that_grow(explain):
    says(explain(bridge_log([30, 10, 10, 14, 20, 21]), options="--node-counts 1"), "slow", "grows", "not involved")
    says(explain(titan_log([6000, 5900, 4000, 3000])), "slow", "grows")
    says(explain(bridge_log([30, 10, 10, 10, 10, 25]), options="--node-counts 2"), "undetermined", "10 s")


def test_uneven_steps_are_not_taken_for_growth():
    for seed in range(200):
        sample, draw = Sample(), random.Random(seed)
        for _ in range(30):
            sample.add(draw.uniform(0.7, 1.3))
        assert sample.growth_ratios() is None


def test_torchtitan_is_judged_by_its_own_mfu_and_its_tokens(explain):
    says(explain(titan_log([1786] * 2, "10.46%"), options="--node-counts 2"), "slow", "10.46%")
    says(explain(titan_log([6000] * 2)), "undetermined", "6000 tokens/s", "40.00%", "--node-counts")
    says(explain(titan_log([6000] * 2), options="--gpus-per-node 8"), "healthy", "on 2 nodes")
    logs = titan_log([6000] * 2, "N/A"), titan_log([3000] * 2, "N/A", gpus=64)
    says(explain(*logs, options="--gpus-per-node 8"), "slow", "50%")


def test_an_mfu_that_means_nothing_is_not_judged(explain):
    says(explain(titan_log([200], "1.00%", first=1), options="--node-counts 2"), "undetermined", "first step")
    unknown_gpu = "Peak flops undefined for: L4, fallback to A100\n" + titan_log([900] * 2, "9.00%")
    says(explain(unknown_gpu, options="--node-counts 2"), "undetermined")


def test_a_start_that_was_given_up_is_not_compared(explain):
    says(explain(titan_log([200], "1.00%", first=1), titan_log([6000] * 2), options="--node-counts 2,2"), "healthy")


def test_deepspeed_on_two_nodes_is_slower_than_on_one(explain):
    result = explain(deepspeed_log([3.2, 99, 3.1]), deepspeed_log([1.6] * 3), options="--node-counts 1,2")
    says(result, "plateau", "slower", "0.50 times")


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("steps: {}0 loss: 7.1234 iter time (s): 1.250 samples/sec: 51.200", 1.25),
        ("[Rank 0] time (ms) | fwd: 300.00 | bwd: 680.00 | bwd_inner: 600.00 | bwd_allreduce: 73.00 | step: 20.00", 1),
        ("Step Time : 2.50s GPU utilization: 400.0TFLOP/s/GPU", 2.5),
    ],
)
def test_other_lines_with_a_step_time(explain, line, seconds):
    result = explain("\n".join(line.format(step) for step in (1, 2, 3)), options="--node-counts 2")
    assert result["runs"][0]["step_seconds"] == seconds


def test_a_rank_whose_lines_come_late_is_the_same_run(explain):
    lines = titan_log([6000, 3000, 6000, 6000]).splitlines(keepends=True)
    assert len(explain("".join(lines + lines[1:3] + lines[3:]), options="--node-counts 2")["runs"]) == 1


@pytest.mark.parametrize(
    ("dispatch", "phases"), [(None, ["dispatch_combine"]), (2, ["dispatch_combine"]), (60, ["dispatch_fp8", "combine"])]
)
def test_deepeps_round_trip_is_judged_where_its_halves_are_missing_or_distorted(explain, dispatch, phases):
    log = "[rank 1] Dispatch + combine bandwidth: 63.00 GB/s, avg_t=350.00 us, min_t=340.00 us, max_t=360.00 us\n"
    if dispatch:
        log += f"[rank 1] Dispatch bandwidth: {dispatch:.2f} GB/s, avg_t={7500 / dispatch:.2f} us | "
        log += "Combine bandwidth: 66.00 GB/s, avg_t=220.00 us\n"
    result = explain(log, options="--node-counts 2")
    assert (result["verdict"], [run["phase"] for run in result["runs"]]) == ("healthy", phases)


def test_an_internode_run_below_an_intranode_one_is_not_on_one_node(explain):
    intranode = "[tuning] Best combine: SMs 24, NVL chunk 3: 332.57 GB/s (NVL)\n"
    says(explain(intranode + deepep_log(21)), "undetermined", "21 GB/s", "give --node-counts")


def test_a_run_that_was_given_is_not_asked_for(explain):
    low, link = nccl_log("all_reduce", 2, 250), "--link-gbps 400"
    says(explain(low, options=link), "undetermined", "NCCL_ALGO=Ring", "run alltoall")
    assert "run alltoall" not in explain(low, nccl_log("alltoall", 2, 80), options=link)["summary"]
    assert "NCCL_ALGO" not in explain(f"$ mpirun -x NCCL_ALGO=Ring ./test\n{low}", options=link)["summary"]


def test_one_node_that_sends_through_its_adapters_is_not_said_to_stay_off_the_network(explain):
    through = "gpu01:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0/GDRDMA\n"
    says(explain(through + nccl_log("alltoall", 1, 20)), "undetermined", "NET/IB/GDRDMA inside the node")


def test_the_first_steps_throughput_does_not_stand_in_for_later_ones_that_are_cut(explain):
    log = bridge_log([60]) + "Step Time : 10.00s GPU utilization: \n" * 2
    assert "tflops_per_gpu" not in explain(log, options="--node-counts 2")["runs"][0]


def test_processes_that_each_ran_alone_are_not_taken_for_one_job(explain):
    start, end = "# nThread 1 nGpus 1 minBytes 8 maxBytes 8\n", "# Avg bus bandwidth : 0\n"
    one, other = (f"#  Rank 0 Group 0 Pid 7 on gpu0{n} device 0 [0x1b] NVIDIA H100\n" for n in (1, 2))
    row = "8 2 float sum -1 4.0 0.00 0.00 0 4.0 0.00 0.00 0\n"

    def is_told(text):
        return "each ran alone" in explain(text)["summary"]

    assert is_told(start + start + one + other)
    assert is_told(start + one + start + other + row + row + end + end)
    assert not is_told(start + one + start + other + row + end)  # The first run hung.
    assert not is_told(start + one + row + end + start + other + row + end)


@pytest.mark.parametrize(("program", "nodes"), [("python3", [4]), ("torchrun", [])])
def test_the_command_of_a_deepep_test_gives_its_node_count(explain, program, nodes):
    figure = "[rank 3] Dispatch + combine bandwidth: 40.00 GB/s, avg_t=550.00 us\n"
    result = explain(f"$ WORLD_SIZE=4 RANK=0 {program} tests/test_low_latency.py\n{figure}")
    assert [run["nodes"] for run in result["runs"]] == nodes


def only_ranks(text, kept):
    return "".join(line for line in text.splitlines(True) if " Pid " not in line or int(line.split()[2]) in kept)


@pytest.mark.parametrize(
    ("command", "kept", "nodes"),
    [
        ("", (0, 1, 30, 31), [4]),
        ("", (0, 1, 14, 15), []),  # The figures show that there are more ranks.
        ("", (0, 1), []),
        ("srun -N 4 --gpus-per-node 8 alltoall_perf\n", (), [4]),
        ("srun --mpi=pmix --nodes=4 \\\n  alltoall_perf\n", (), [4]),
        ("srun -N 1 hostname\nalltoall_perf\n", (), []),
    ],
)
def test_a_table_without_all_its_ranks_may_still_show_its_nodes(explain, command, kept, nodes):
    result = explain(command + only_ranks(nccl_log("alltoall", 4, 60), kept))
    assert [run["nodes"] for run in result["runs"]] == nodes


@pytest.mark.parametrize(("rate", "is_told"), [(0.2, True), (3, False)])
def test_among_small_sizes_only_a_very_deep_fall_is_told(explain, rate, is_told):
    small, large = (nccl_log("alltoall", 2, own, sizes=[size]) for own, size in ((10, 1 << 20), (rate, 4 << 20)))
    row = next(line for line in large.splitlines(True) if "float" in line)
    assert ("falls from" in str(explain(small.replace("# Out of bounds", f"{row}# Out of bounds")))) == is_told
