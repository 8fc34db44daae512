"""`netmon audit` on real ibsim and OpenSM, and the topology.conf that netmon writes on a real slurmctld."""

import re

from netmon.formats.slurm_writer import format_tree
from netmon.formats.topology import parse_topology
from tests.audit.auditing import Wired, audit_of, audited, kinds, serious
from tests.collector.served import Served
from tests.lab.ibsim import Lab, need_ibsim
from tests.lab.slurm import Slurm
from tests.needs import AGENT
from tests.topology.fabrics import build, railed


def net(fabric):
    """Returns ibsim's net file. Its first adapter is the one that the lab's programs run on."""
    names = sorted({name for cable in fabric.cables for name, _ in cable[:2]})
    ids = {name: f"node{number}" if " " in name else name for number, name in enumerate(names)}
    blocks = {name: f'Hca 1 "{ids[name]}" # "{name}"\n' if " " in name else f'Switch 12 "{name}"\n' for name in names}
    for a, b, _ in fabric.cables:
        for (near, port), (far, far_port) in ((a, b), (b, a)):
            blocks[near] += f'[{port}] "{ids[far]}"[{far_port}] # lid 0 4xHDR\n'
    return "\n".join(blocks.values())


def test_a_correct_fabric_passes_and_each_fault_has_its_name(tmp_path):
    need_ibsim()
    plan = Wired(railed(rails=2))
    (tmp_path / "plan.csv").write_text(plan.ndt())

    def live(lab):
        with Served(lab.directory) as served:
            lab.output(AGENT, "sweep", "--collector", served.url)
            return [audited("--collector", served.url, *own) for own in ([], ["--plan", tmp_path / "plan.csv"])]

    with Lab(tmp_path / "good", net(plan)) as lab:
        known_good = lab.output("ibnetdiscover")
        assert [health["exit"] for health in (*live(lab), audit_of(tmp_path, known_good))] == [0, 0, 0]

    wrong = Wired(railed(rails=2)).swap("gpu2 mlx5_0", "gpu2 mlx5_1").pull(("leaf1-1", 6))
    with Lab(tmp_path / "bad", net(wrong)) as lab:
        lab.set_counters("leaf1-0", 5, {"PortCounters.SymbolErrorCounter": 4000})
        for health in live(lab):
            assert kinds(health) == ["link_errors", "link_missing", "miscabled"]
        swap, missing = serious(audit_of(tmp_path, lab.output("ibnetdiscover"), known_good))
    assert swap["evidence"]["swap"] == ["gpu2/mlx5_0/1", "gpu2/mlx5_1/1"]
    assert (missing["links"][0]["from"], missing["links"][0]["to"]) == ("leaf1-1/6", "spine1/4")


def test_slurmctld_takes_the_tree_that_netmon_writes():
    rails = [(f"MF0;rail#{rail}:MQM9700/U1", f"n{n} mlx5_{rail}") for rail in (0, 1) for n in (1, 2)]
    lone = [("leaf-a", "n3 mlx5_0")]
    uplinks = [(leaf, f"spine{n}") for leaf in dict(rails + lone) for n in (0, 1)]
    conf = format_tree(build(rails + lone + uplinks))
    with Slurm(topology=conf) as slurm:
        shown = parse_topology(slurm.do("scontrol", "show", "topology"))
        [log] = slurm.folder.glob("slurmctld-*.log")
        assert not re.search(r"(error|fatal).*(topolog|switch)", log.read_text(), re.IGNORECASE)
    below = {switch.name: switch.nodes or switch.children for switch in shown.switches.values()}
    assert below == {"group1": ["n1", "n2"], "leaf-a": ["n3"], "group2": ["group1", "leaf-a"]}
