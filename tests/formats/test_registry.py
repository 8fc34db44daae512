"""Follows the recipes for new formats in docs/development.md."""

import re

import pytest

from netmon.base.errors import InputError
from netmon.formats import slurm_topology
from netmon.formats.logs.files import read_logs
from netmon.formats.registry import LOG_FORMATS, TOPOLOGY_FORMATS
from netmon.formats.topology import TopologyFormat, parse_topology
from tests.logs import explained, saved
from tests.recipes import example_module

RACKS = TopologyFormat(
    "a list of racks",
    re.compile("^rack "),
    lambda text: slurm_topology.parse(re.sub(r"rack (\S+) ", r"SwitchName=\1 Nodes=", text)),
)


def test_a_new_log_format_is_read_and_judged(tmp_path, monkeypatch):
    module = example_module("MoeBench", monkeypatch)
    monkeypatch.setattr("netmon.formats.logs.base.LOG_FORMATS", [*LOG_FORMATS, f"{module.__name__}:MoeBench"])
    logs = saved(tmp_path, "moebench: 2 nodes, dispatch 60.0 GB/s\n", "moebench: 4 nodes, dispatch 12.0 GB/s\n")
    result = explained(*logs)
    runs = [(run["tool"], run["nodes"], run["wire_gbytes_per_s"]) for run in result["runs"]]
    assert (result["verdict"], runs) == ("collapse", [("moebench", 2, 30), ("moebench", 4, 9)])
    assert any("MoeBench's published figures" in note for note in result["notes"])
    with pytest.raises(InputError, match=r"no results of .*moebench"):
        read_logs(saved(tmp_path, "something else"))


def test_a_new_topology_format_is_read(monkeypatch):
    monkeypatch.setattr("netmon.formats.topology.TOPOLOGY_FORMATS", [*TOPOLOGY_FORMATS, f"{__name__}:RACKS"])
    assert parse_topology("rack r1 gpu[1-2]\n").switches["r1"].nodes == ["gpu1", "gpu2"]
    with pytest.raises(InputError, match="or a list of racks"):
        parse_topology("something else")
