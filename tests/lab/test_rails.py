"""Nodes of several ranks, on loopback. Rates there say nothing, so only the geometry is checked."""

import json
import socket

from tests.lab.processes import Processes
from tests.needs import AGENT


def test_two_nodes_of_two_ranks_measure_along_and_across_their_rails(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        meeting = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(spare.getsockname()[1])}
    command = [AGENT, "probe", "pairs", "--cross-rail", "--size", "64K", "--measure-seconds", 0.05, "--json"]
    with Processes(tmp_path) as processes:
        ranks = [
            processes.start(
                "rank",
                [*command, "--node", f"rails{rank // 2}"],
                {**meeting, "RANK": str(rank), "LOCAL_RANK": str(rank % 2), "GROUP_RANK": str(rank // 2)},
            )
            for rank in range(4)
        ]
        assert [rank.wait(120) for rank in ranks] == [0] * 4
    result = json.loads(ranks[0].out.read_text())
    for name in ("pairs", "cross_rail_pairs"):
        assert [(pair["a"], pair["b"], pair["rail"]) for pair in result[name]] == [
            ("rails0", "rails1", r) for r in (0, 1)
        ]
