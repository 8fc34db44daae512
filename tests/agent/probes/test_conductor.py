"""Rank 0's plan, with a table of rates in the ranks' place."""

import itertools
import math

import pytest

from netmon.model.probe import Plan
from netmon_agent.probes import conductor

SIZE_BYTES = 1 << 20


class Ranks:
    """Answers as a session does. `rate(a, b)` is in GB/s between two ranks."""

    seconds_left, versions = 600.0, {}

    def __init__(self, nodes, rate, rails=1):
        self._nodes, self._rails, self._rate, self.tasks = nodes, rails, rate, []

    def members(self):
        nodes = (rank // self._rails for rank in range(self._nodes * self._rails))
        return [{"node": f"n{node:02}", "node_index": node, "backend": "gloo"} for node in nodes]

    def stop(self):
        pass

    def measure(self, task):
        self.tasks.append(task)
        return [[self._phase(task["ranks"], me, phase) for phase in task["phases"]] for me in range(len(task["ranks"]))]

    def _phase(self, ranks, me, phase):
        peers = [phase["peers"][me]] if "peers" in phase else [peer for peer in range(len(ranks)) if peer != me]
        splits = [SIZE_BYTES * (peer in peers) for peer in range(len(ranks))]
        seconds = sum(splits) / 1e9 / min(self._rate(ranks[me], ranks[peer]) for peer in peers)
        rest = {"passes": 1, "cpu_wait_ratio": 0, "wrong_sources": [], "ports": [], "transports": []}
        return {"send_bytes": splits, "receive_bytes": splits, "seconds": [seconds], **rest}

    def lead(self, plan, hold_seconds=0.0):
        return conductor.lead(self, conductor.Brief(plan, 0.7, hold_seconds), [], lambda _: None)

    def rounds(self):
        return sum("peers" in phase for task in self.tasks for phase in task["phases"])


@pytest.mark.parametrize(("nodes", "slow"), [(3, [2]), (5, [4]), (8, [0]), (13, [4, 5]), (64, [7, 8, 40])])
def test_qualify_isolates_slow_nodes_in_a_logarithmic_number_of_rounds(nodes, slow):
    ranks = Ranks(nodes, lambda a, b: 20 if a in slow or b in slow else 48)
    result = ranks.lead(Plan(kind="qualify"))
    assert [finding.nodes for finding in result.findings] == [[f"n{node:02}"] for node in slow]
    assert ranks.rounds() <= 3 * math.ceil(math.log2(nodes)) + 4


def test_qualify_blames_no_node_for_an_uplink_wherever_the_nodes_are():
    for others in itertools.combinations(range(1, 8), 3):
        leaf = {0, *others}
        result = Ranks(8, lambda a, b, leaf=leaf: 48 if (a in leaf) == (b in leaf) else 12).lead(Plan(kind="qualify"))
        assert (result.verdict, [finding.nodes for finding in result.findings]) == ("slow", [[]]), leaf


@pytest.mark.parametrize(("rate", "bad_runs"), [(12, 1), (32, 4)])
def test_a_fall_that_does_not_last_is_no_collapse(rate, bad_runs):
    ranks = Ranks(4, lambda *_: rate if 1 < len(ranks.tasks) <= 1 + bad_runs else 48)
    assert ranks.lead(Plan(collective="alltoall")).verdict == "healthy"


def test_the_load_is_kept_up_for_the_switch_counters_only_after_a_loss():
    for across, held in ((48, False), (12, True)):
        ranks = Ranks(4, lambda a, b, across=across: 48 if a // 2 == b // 2 else across)
        ranks.lead(Plan(collective="alltoall"), hold_seconds=0.05)
        assert (ranks.tasks[-1]["phases"][0] == {"traffic": "alltoall"}) == held


def test_only_a_cross_rail_round_finds_slow_spines():
    ranks = Ranks(4, lambda a, b: 48 if a % 2 == b % 2 else 12, rails=2)
    assert [ranks.lead(Plan(kind="pairs", cross_rail=cross)).verdict for cross in (False, True)] == ["healthy", "slow"]
