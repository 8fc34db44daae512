"""Process groups, sends and receives, on simulated dumps and on a real job."""

import subprocess
import sys

import pytest

from netmon.formats.traces.folder import read_traces
from netmon.rules.jobs.verdict import judge_traces
from tests.needs import ROOT
from tests.why.dumps import Job, grid
from tests.why.test_captures import answer


@pytest.mark.parametrize("late", [[], [5], [0, 14]])
def test_a_rank_that_is_late_only_because_it_waited_in_another_group_is_not_blamed(tmp_path, late):
    expected = ("slow", "late_rank", late) if late else ("healthy", None, [])
    assert answer(grid(16, 4, 10, late).write(tmp_path)) == expected


def test_a_hot_rank_is_found_in_its_own_group_though_it_is_late_too(tmp_path):
    assert answer(grid(16, 4, 10, late=[9], hot=[9]).write(tmp_path)) == ("slow", "hot_rank", [9])


def test_a_stage_that_waits_for_a_late_stage_is_not_blamed(tmp_path):
    job = Job(4)
    job.groups |= {"first": [0, 1], "second": [2, 3]}
    for _ in range(20):
        job.compute(0.1, [0, 1])
        job.compute(0.1, [1])
        job.transfer(0, 2)
        job.transfer(1, 3)
        job.compute(0.05, [2, 3])
        job.collective("all_reduce", "first")
        job.collective("all_reduce", "second")
    assert answer(job.write(tmp_path)) == ("slow", "late_rank", [1])


def test_a_hang_is_followed_through_a_receive(tmp_path):
    job = grid(4, 2, 3)
    job.transfer(3, 1, is_sent=False)
    job.collective("all_reduce", "row0", absent=[1])
    assert answer(job.write(tmp_path)) == ("hung", "stuck_rank", [3])


def test_a_dump_that_was_taken_before_the_others_is_no_stuck_rank(tmp_path):
    job = grid(4, 2, 10)
    job.collective("all_reduce", absent=[1])
    del job.entries[1][-6:]
    assert answer(job.write(tmp_path))[0] != "hung"


def test_ranks_that_give_an_all_reduce_different_sizes_disagree(tmp_path):
    job = grid(8, 4, 3)
    job.entries[6][-3]["input_sizes"] = [[7]]
    assert answer(job.write(tmp_path)) == ("hung", "mismatch", [6])


def timed_out(job, folder):
    (folder / "job.log").write_text("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)\n")
    return answer(job.write(folder))


def test_groups_that_are_used_in_different_orders_are_a_mismatch(tmp_path):
    job = Job(2)
    job.groups["1"] = [0, 1]
    job.collective("all_reduce", "0", absent=[1])
    job.collective("all_reduce", "1", absent=[0])
    assert timed_out(job, tmp_path) == ("hung", "mismatch", [])


def test_a_timeout_with_every_rank_inside_points_to_the_network(tmp_path):
    job = grid(4, 2, 10)
    job.collective("all_reduce", absent=[None])
    assert answer(job.write(tmp_path)) == ("undetermined", None, [])
    assert timed_out(job, tmp_path) == ("hung", "network", [])


@pytest.mark.lab
@pytest.mark.parametrize(("fault", "expected"), [("stuck", ("hung", "stuck_rank")), ("hot", ("slow", "hot_rank"))])
def test_the_dumps_of_a_real_job_on_gloo(tmp_path, fault, expected):
    command = [sys.executable, ROOT / "tests/lab/traced_job.py", "gloo", tmp_path, fault, "3"]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(4)]
    try:
        assert [process.wait(200) for process in ranks] == [0] * 4
    finally:
        for process in ranks:
            process.kill()
    assert answer(tmp_path) == (*expected, [3])


def test_a_rank_is_not_blamed_for_the_time_in_which_the_dump_of_the_rank_that_it_waited_for_is_lacking(tmp_path):
    job = grid(4, 2, 60, late=[1])
    del job.entries[1][60:]
    assert judge_traces(read_traces(job.write(tmp_path)), 400).ranks == [1]


def test_the_rate_of_a_healthy_job_is_that_of_its_large_collectives(tmp_path):
    job = Job(4)
    job.groups |= {"pair": [0, 1]}
    for _ in range(20):
        job.compute(0.2)
        job.collective("all_reduce", "pair")
        job.collective("all_to_all", floats=2_500_000)  # Three quarters of 10 MB leave each rank, in 5 ms.
    assert judge_traces(read_traces(job.write(tmp_path))).summary.endswith("at 12 Gb/s a rank")


@pytest.mark.parametrize("name", ["gloo:all_reduce", "gloo:broadcast"])
def test_the_calls_of_two_backends_in_one_group_are_no_mismatch(tmp_path, name):
    job = grid(4, 2, 3)
    job.collective("all_reduce")
    job.entries[3][-1]["profiling_name"] = name
    assert judge_traces(read_traces(job.write(tmp_path))).cause is None


@pytest.mark.parametrize("group", ["0", "1"])
@pytest.mark.parametrize(("absent", "cause"), [([], None), ([1], "stuck_rank")])
def test_a_later_dump_of_gloo_does_not_hide_a_ranks_calls_on_nccl(tmp_path, group, absent, cause):
    nccl, gloo = Job(4), Job(4)
    gloo.groups["1"] = [0, 1, 2, 3]
    for _ in range(5):
        nccl.collective("all_reduce")
        gloo.collective("broadcast", group)
    nccl.collective("all_reduce", absent=absent or [None])
    for rank, entries in gloo.entries.items():
        for entry in entries:
            entry["profiling_name"] = "gloo:broadcast"
            entry["time_created_ns"] += 10**10 * (rank == 3)
    for dump in list(gloo.write(tmp_path).iterdir()):
        dump.rename(tmp_path / f"gloo_{dump.name}")
    result = judge_traces(read_traces(nccl.write(tmp_path)))
    assert (result.cause, result.ranks) == (cause, absent)
