"""The collector's NVLink domains, and the blocks that it gives Slurm."""

import json

import pytest

from netmon.base.errors import InputError
from netmon.cli.main import app
from netmon.engine.racks import racks_in
from netmon.formats.slurm_writer import format_racks
from netmon.formats.topology import parse_topology
from netmon.model.racks import Rack
from tests.collector.conftest import inline_workers  # noqa: F401
from tests.collector.stepped import Stepped
from tests.fleet import Fleet
from tests.racks.nvl72 import clique, trays


@pytest.mark.usefixtures("inline_workers")
def test_each_rack_is_a_block_even_after_a_restart_with_no_report(tmp_path, capsys):
    def racks(*options):
        app(["racks", "--collector", served.url, *options], standalone_mode=False)
        return capsys.readouterr()

    with Stepped(tmp_path) as served:
        with pytest.raises(InputError, match="no node has reported an NVLink domain"):
            racks("--format", "slurm-block")
        served.run(trays([*"aaabbc", None]), 5)
    with Stepped(tmp_path) as served:
        conf, warnings = racks("--format", "slurm-block")
        assert json.loads(racks("--json").out)["other_nodes"] == ["gpu07"]
        assert racks().out.splitlines()[1].split() == [clique("a"), "3", "gpu[01-03]"]
    blocks = [switch.nodes for switch in parse_topology(conf).switches.values()]
    assert (blocks, conf.splitlines()[-1]) == ([["gpu01", "gpu02", "gpu03"], ["gpu04", "gpu05"]], "BlockSizes=2,4")
    assert "left out gpu[06-07]" in warnings
    assert "BlockSizes starts at 2" in warnings


def test_a_node_stays_in_its_rack_until_it_registers_elsewhere():
    fleet = Fleet(*trays("aaa"))
    fleet.run(5)
    fleet.nodes[0].register(state="completed", error="Insufficient Resources")
    fleet.nodes[1].register(state="completed", clique=clique("b"))
    fleet.nodes[2].register(state="completed")
    [finding] = fleet.run(60).findings
    assert (finding.kind, finding.nodes) == ("nvlink_fabric", ["gpu01"])
    assert "switch trays" in finding.next_step
    assert racks_in(fleet.engine.state).racks == [Rack(clique("a"), ["gpu01"]), Rack(clique("b"), ["gpu02"])]


def test_racks_under_the_same_leaves_are_neighbours():
    fleet = Fleet(*trays("aabbcc"))
    fleet.engine.set_topology(parse_topology("SwitchName=x Nodes=gpu[01-02,05-06]\nSwitchName=y Nodes=gpu[03-04]\n"))
    fleet.run(5)
    assert [rack.nvlink_domain for rack in racks_in(fleet.engine.state).racks] == list(map(clique, "acb"))


def test_a_reported_name_adds_no_line_to_slurms_file():
    assert len(format_racks([Rack("x\nInclude y", ["a1", "a2"])]).splitlines()) == 3
    with pytest.raises(InputError, match="cannot be a node's name"):
        format_racks([Rack("x", ["a1", "a2 Nodes=b"])])
