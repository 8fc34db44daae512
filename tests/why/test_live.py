"""Traced jobs, whose simulated ranks are reported as an agent would. The lab has the real ones."""

import msgspec
import pytest

from netmon.model.report import Rank
from netmon.model.traces import Call, RankTrace, pack_calls
from tests.fleet import Node
from tests.why.dumps import Job, grid
from tests.why.site import job_nodes, send

HEALTHY, UNDETERMINED = ("healthy", None), ("undetermined", None)


def on_gloo(job):
    for entry in (entry for entries in job.entries.values() for entry in entries):
        entry |= {"profiling_name": entry["profiling_name"].replace("nccl", "gloo"), "state": "scheduled"}
        entry.pop("duration_ms", None)
    return job


def stopped(absent):
    job = grid(8, 4, 9)
    job.collective("all_reduce", absent=absent)
    return job


class Traced:
    """Two ranks run on each node."""

    def __init__(self, site, nodes=None):
        self.site, self.fields = site, {}
        self.nodes = nodes or [Node(f"gpu{number:02}", ports=1) for number in range(1, 5)]

    def run(self, job, seconds, is_still=False, nodes=None):
        began_at = self.site.now

        def describe():
            still_seconds = (self.site.now - began_at) * is_still
            for place, node in enumerate(self.nodes):
                node.extra["ranks"] = [self.rank(job, rank, still_seconds) for rank in (2 * place, 2 * place + 1)]

        self.site.run(nodes or self.nodes, seconds, describe)
        result = self.site.why()
        return result.verdict, result.cause, result.ranks, result.nodes

    def rank(self, job, number, still_seconds):
        fields = {"job": "4100", "rank": number, "world_size": 8, "pid": 100 + number, "still_seconds": still_seconds}
        fields |= self.fields.get(number, {})
        if "state" not in fields and "calls" not in fields and (self.site.now % 10 == 0 or still_seconds == 5):
            members = {name: tuple(ranks) for name, ranks in job.groups.items() if number in ranks and name != "0"}
            fields["calls"] = pack_calls(RankTrace(msgspec.convert(job.entries[number], list[Call]), members))
        return msgspec.to_builtins(Rank(**fields))


@pytest.fixture
def traced(site):
    started = Traced(site)
    assert started.run(grid(8, 4, 9), 20)[0] == "healthy"
    return started


@pytest.mark.parametrize("backend", [lambda job: job, on_gloo], ids=["nccl", "gloo"])
@pytest.mark.parametrize(("fault", "rank"), [("late", 5), ("late", 0), ("hot", 2)])
def test_a_slow_rank_needs_two_judgements_and_is_remembered(site, traced, backend, fault, rank):
    slow = backend(grid(8, 4, 9, **{fault: [rank]}))
    assert traced.run(slow, 10)[0] == "healthy"
    assert traced.run(slow, 10) == ("slow", f"{fault}_rank", [rank], [f"gpu0{rank // 2 + 1}"])
    site.restart()
    assert traced.run(slow, 10)[0] == "slow"
    assert traced.run(backend(grid(8, 4, 9)), 20)[0] == "healthy"
    site.end(traced.nodes)
    assert site.answer() == ("slow", f"{fault}_rank")
    assert len(site.engine.state.jobs.by_id["4100"].record.spells) == 1


def test_a_stuck_rank_is_named_early_and_pages_late(site, traced):
    traced.fields[6] = {"place": "train.py:7"}
    assert traced.run(stopped([6]), 35, is_still=True) == ("hung", "stuck_rank", [6], ["gpu04"])
    assert ("train.py:7" in site.why().summary, site.hangs()) == (True, [("info", ["4100"])])
    assert traced.run(grid(8, 4, 9), 10)[0] == "healthy"
    assert traced.run(stopped([6]), 60, is_still=True)[0] != "hung"  # It has paused like this before.
    site.end(traced.nodes)
    assert (site.answer(), "Rank 6" in site.why().summary) == (UNDETERMINED, True)


def test_a_hang_keeps_its_cause_through_a_restart_and_the_end_of_the_job(site, traced):
    traced.run(stopped([3]), 305, is_still=True)
    assert site.hangs() == [("warning", ["4100"])]
    site.restart()
    traced.fields = {rank: {"still_seconds": 315, "calls": b""} for rank in range(8)}
    assert traced.run(stopped([3]), 5) == ("hung", "stuck_rank", [3], ["gpu02"])
    traced.fields = {rank: {"state": "gone"} for rank in range(8)}
    traced.run(stopped([3]), 10, is_still=True)
    assert site.hangs() == []
    site.end(traced.nodes)
    assert site.answer() == ("hung", "stuck_rank")


@pytest.mark.parametrize("state", ["stopped", "gone", "silent"])
def test_a_rank_that_does_not_answer_is_dead(site, traced, state):
    traced.fields[1] = {"state": state}
    assert traced.run(stopped([1]), 15, is_still=True) == ("hung", "dead_rank", [1], ["gpu01"])
    assert site.hangs() == [("warning", ["4100"])]


def test_the_ranks_of_a_node_that_fell_silent_are_dead(traced):
    answer = traced.run(stopped([4, 5]), 50, is_still=True, nodes=[traced.nodes[n] for n in (0, 1, 3)])
    assert answer == ("hung", "dead_rank", [4, 5], ["gpu03"])


def test_the_first_rank_to_die_is_the_cause_of_a_crash(site, traced):
    for ranks in ([7], range(8)):
        traced.fields |= {rank: {"state": "gone"} for rank in ranks}
        answer = traced.run(grid(8, 4, 9), 5, is_still=True)
    assert answer == ("failed", "dead_rank", [7], ["gpu04"])
    site.restart()
    assert traced.run(grid(8, 4, 9), 10, is_still=True) == answer


def test_ranks_that_die_between_two_readings_have_no_order(site, traced):
    for node in traced.nodes:
        site.now += 1
        site.take([node.report(site.now) | {"ranks": [own | {"state": "gone"} for own in node.extra["ranks"]]}])
    site.end(traced.nodes)
    assert site.answer() == ("failed", None)


def test_an_agent_that_starts_again_does_not_end_a_hang(site, traced):
    traced.run(stopped([3]), 60, is_still=True)
    traced.fields = {rank: {"still_seconds": 0} for rank in range(8)}
    traced.run(stopped([3]), 5)
    traced.fields = {}
    assert traced.run(stopped([3]), 20, is_still=True)[:3] == ("hung", "stuck_rank", [3])


def test_a_job_in_which_another_rank_is_hot_each_time_is_slow(traced):
    for rank in range(4):
        answer = traced.run(grid(8, 4, 9, hot=[rank]), 10)
    assert answer == ("slow", "hot_rank", [], [])


def test_a_judgement_without_new_calls_does_not_stand(traced):
    traced.fields = {rank: {"calls": b""} for rank in range(8)}
    assert traced.run(grid(8, 4, 9), 130)[0] == "undetermined"


def test_healthy_traces_do_not_hide_a_fall(site):
    traced = Traced(site, job_nodes())
    traced.run(on_gloo(grid(8, 4, 9)), 70)
    send(traced.nodes, 0.1)
    assert traced.run(on_gloo(grid(8, 4, 9)), 70)[0] == "undetermined"


def test_a_mismatch(traced):
    job = stopped([0])
    job.entries[4][-1]["profiling_name"] = "nccl:broadcast"
    assert traced.run(job, 15, is_still=True) == ("hung", "mismatch", [4], ["gpu03"])


def test_a_rank_that_writes_a_checkpoint_is_not_stuck(site, traced):
    traced.fields[0] = {"is_writing": True}
    assert (traced.run(stopped([0]), 320, is_still=True)[0], site.hangs()) == ("undetermined", [])
    assert "checkpoint" in site.why().summary


def test_collectives_that_are_not_recorded_are_neither_idle_nor_healthy_and_their_hang_is_seen(site):
    traced = Traced(site, job_nodes())
    assert traced.run(grid(8, 4, 9), 60, is_still=True)[0] == "undetermined"
    assert "CUDA graphs" in site.why().blind_spots[0]
    send(traced.nodes, 0)
    assert traced.run(grid(8, 4, 9), 320, is_still=True)[0] == "hung"


def test_a_suspended_job_and_two_programs_under_one_id_are_not_judged(site, traced):
    traced.fields = {rank: {"state": "stopped"} for rank in range(8)}
    assert traced.run(stopped([2]), 60, is_still=True)[0] == "undetermined"
    traced.fields = {rank: {"rank": rank % 4, "world_size": 4} for rank in range(8)}
    assert traced.run(stopped([2]), 60, is_still=True)[0] == "undetermined"
    assert ("Several programs" in site.why().summary, site.hangs()) == (True, [])


def test_a_rank_without_an_agent_or_with_damaged_calls_is_not_blamed(site):
    traced = Traced(site)
    traced.fields[0] = {"calls": b"not zlib"}
    assert traced.run(grid(8, 4, 9), 40, nodes=traced.nodes[:3])[0] == "undetermined"
    assert traced.run(stopped([7]), 40, is_still=True, nodes=traced.nodes[:3]) == ("hung", None, [], [])


def test_a_late_rank_on_a_throttled_gpu_is_the_gpu(site):
    traced = Traced(site, job_nodes())
    traced.nodes[2].extra["gpus"][1]["clock_event_reasons"] = ["hw_thermal"]
    assert traced.run(grid(8, 4, 9, late=[5]), 90) == ("slow", "gpu", [5], ["gpu03"])


def exchanging(seconds):
    job = Job(8)
    for _ in range(20):
        job.compute(0.1)
        job.collective("all_to_all", seconds=seconds, floats=3 * 10**8)
    return job


@pytest.mark.parametrize(("seconds", "answer"), [(0.05, HEALTHY), (0.2, ("slow", "network"))])
def test_collectives_far_below_the_links_rate_are_the_network(site, seconds, answer):
    assert Traced(site).run(exchanging(seconds), 30)[:2] == answer


def test_without_a_links_rate_the_job_is_compared_with_its_own_past(site):
    traced = Traced(site, [Node(name, ports=0) for name in "abcd"])
    assert traced.run(exchanging(0.2), 20)[:2] == UNDETERMINED
    assert traced.run(exchanging(0.05), 20)[:2] == HEALTHY
    site.restart()
    assert traced.run(exchanging(0.2), 20)[:2] == ("slow", "network")
