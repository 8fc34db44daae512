import gzip
import re

import pytest

from netmon.base.errors import InputError
from netmon.base.text import read_text, to_text
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.routes import format_routes, parse_routes
from netmon.formats.topology import parse_topology
from tests.needs import sample
from tests.topology.fabrics import build, two_tiers

RECORDS = format_records(build([*two_tiers(2, 2, 2), ("spine0", "router"), ("leaf0", "Mellanox Aggregation Node")]))


def table(first, ports):
    rows = "".join(f"0x{lid:04x} {port:03d} : (x)\n" for lid, port in enumerate(ports, first))
    heading = f"Unicast lids [0x{first:x}-0x{first + len(ports) - 1:x}] of switch Lid 2 guid 0x00000000000000aa (a):\n"
    return f"{heading}{rows}{len(ports)} valid lids dumped \n"


@pytest.mark.parametrize("name", ["hdr-selene-compute.txt.gz", "ndr-dgx-40sw.txt", "mixed-small-lab.txt"])
def test_captures_have_the_counts_that_grep_finds(name):
    text = read_text(sample(f"ibnetdiscover/{name}"))
    fabric = parse_topology(text)

    def grep(pattern):
        return len(re.findall(pattern, text, re.MULTILINE))

    sharp = grep(r"^Ca.*Aggregation Node")
    assert len(fabric.switches) == grep("^Switch")
    assert len({adapter.node_guid for adapter in fabric.hosts}) == grep("^Ca") - sharp
    assert fabric.cable_count == grep(r"^\[") / 2 - sharp
    assert not fabric.gaps
    if name.startswith("hdr"):
        tiers = {(re.match("[A-Z]+", switch.name)[0], switch.tier) for switch in fabric.switches.values()}
        assert tiers == {("LG", 0), ("MLG", 0), ("CSPINE", 1), ("MSPINE", 1), ("CCORE", 2)}
        assert len(fabric.rails) == 200
        assert all(rail + 1 == int(fabric.switches[guid].name[-2:]) for guid, rail in fabric.rails.items())


@pytest.mark.parametrize(
    ("name", "switches", "hosts", "cables", "whole"),
    [
        ("ibnetdiscover/ports-plafrim.txt", 9, 125, 201, True),
        ("ibnetdiscover/ports-edr.txt", 4, 3, 4, False),
        ("ibnetdiscover/ports-hdr-split.txt", 5, 1, 1, False),
        ("iblinkinfo/ndr-one-switch.txt", 1, 65 - 28 - 1, 36, True),
        ("iblinkinfo/edr-truncated.txt", 1, 3, 3, False),
        ("slurm/tree-generated.conf", 19, 0, 0, True),
        ("slurm/block-generated.conf", 12, 0, 0, True),
    ],
)
def test_other_samples(name, switches, hosts, cables, whole):
    fabric = parse_topology(read_text(sample(name)))
    assert (len(fabric.switches), len(fabric.hosts), fabric.cable_count) == (switches, hosts, cables)
    assert [gap.startswith("line ") for gap in fabric.gaps[:1]] == ([] if whole else [True])


@pytest.mark.parametrize(("name", "line"), [("ports-unquoted.txt", 1), ("topograph-bad.txt", 10)])
def test_malformed_samples(name, line):
    with pytest.raises(InputError, match=f"^line {line}: "):
        parse_topology(read_text(sample(f"ibnetdiscover/{name}")))


def test_no_cut_passes_for_a_smaller_fabric():
    whole = parse_topology(RECORDS)
    assert format_records(whole) == RECORDS
    for length in range(RECORDS.rindex("\t\t#")):  # the last comment repeats what the switch's line said
        with pytest.raises(InputError, match=r"^line \d+: "):
            parse_topology(RECORDS[: min(length, RECORDS.rindex("]"))])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: f"[root@ufm ~]# ibnetdiscover\nibwarn: [12] mad_rpc: failed\n{text}[root@ufm ~]# ".encode(),
        lambda text: text.expandtabs().replace("\n", " \n    ").encode(),
    ],
)
def test_however_a_file_is_saved(save):
    assert format_records(parse_topology(to_text(save(RECORDS)))) == RECORDS
    assert parse_routes(to_text(save(table(1, [3, 4])))).tables == parse_routes(table(1, [3, 4])).tables


def test_gzip_is_bounded_and_checked():
    with pytest.raises(InputError, match="larger than 1 MiB"):
        to_text(gzip.compress(bytes(2 << 20)), max_bytes=1 << 20)
    with pytest.raises(InputError, match="cut short"):
        to_text(gzip.compress(RECORDS.encode())[:-20])


def test_slurm_tree():
    fabric = parse_topology(
        "switchname=a nodes=n[1-2],\\\n  n9 # x\nSwitchName=b Nodes=n[2-3] LinkSpeed=4\n"
        "SwitchName=top Level=1 Nodes=n[1-3],n9 Switches=a,b\n"
    )
    assert [[leaf.name for leaf in fabric.leaves_of(node)] for node in ("n9", "n2", "x")] == [["a"], ["a", "b"], []]
    assert [(switch.name, switch.tier) for switch in fabric.parents("b")] == [("top", 1)]
    assert not fabric.has_ports


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("SwitchName=t Switches=a,gone", "gone is not defined"),
        ("SwitchName=t Switches=t", "below itself"),
        ("SwitchName=a Nodes=n2", "already defined"),
        ("SwitchName=b Nodes=n[1-", "hostlist"),
        ("SwitchName=b Nodes=n[1-999999999]", "more than"),
        ("SwitchName=b Node=n2", "unknown key"),
        ("SwitchName=b", "needs Nodes"),
        ("SwichName=b Nodes=n2", "expected SwitchName"),
        ("BlockName=b Nodes=n2", "either"),
        ("Include other.conf", "not followed"),
    ],
)
def test_slurm_faults(line, message):
    with pytest.raises(InputError, match=f"^line 2: .*{message}"):
        parse_topology(f"SwitchName=a Nodes=n1\n{line}\n")


def test_captured_routes_lead_from_every_host_to_every_other():
    fabric = parse_topology(read_text(sample("ibnetdiscover/ports-plafrim.txt")))
    routes = parse_routes("".join(map(read_text, sample("ibroute/plafrim").iterdir())))
    assert routes.tables.keys() == fabric.switches.keys()
    assert {sum(routes.egress(guid, lid) is not None for lid in range(200)) for guid in routes.tables} == {134}
    assert all(routes.trace(fabric, a.guid, b.guid) for a in fabric.hosts for b in fabric.hosts if a is not b)
    batches = list(routes.batches(lids=500))
    assert len(batches) == 3
    assert parse_routes("".join(map(format_routes, batches))).tables == routes.tables


def test_a_dump_of_some_lids_changes_only_those():
    routes = parse_routes(table(1, [1, 2, 3, 4]))
    routes.update(parse_routes(table(2, [9, 255])))
    assert [routes.egress("0x00000000000000aa", lid) for lid in range(6)] == [None, 1, 9, None, 4, None]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3 valid lids dumped \n", "", "line 9: .*cut short"),
        ("0x0002 006 : (x)\n", "", "line 9: .*should have 3 lines"),
        ("0x0002 006", "0x0002 x", "line 8: "),
        ("0x0002 006", "0x0002 300", "line 8: "),
        ("0x0002 006", "0x0fff 006", "line 8: "),
        ("guid", "", "line 6: "),
    ],
)
def test_damaged_routes(old, new, message):
    with pytest.raises(InputError, match=f"^{message}"):
        parse_routes(table(1, [1, 2, 3]) + table(1, [5, 6, 7]).replace(old, new))


def test_ibdiagnets_port_labels_are_read_for_an_adapter_and_named_for_a_switch():
    text = 'CA: gpu01 mlx5_0:\n 0x01 2 B27D0F0/1/1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 3 {}[  ] "leaf" ( )\n'
    plain = text.replace("B27D0F0/1/", "")
    assert format_records(parse_topology(text.format(17))) == format_records(parse_topology(plain.format(17)))
    with pytest.raises(InputError, match="a label and no number"):
        parse_topology(text.format("1/9/1"))
