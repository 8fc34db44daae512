import gzip
from functools import cache

import pytest

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats.ibdiagnet.folder import cabling_file, find_file
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.topology import parse_topology
from tests.needs import sample


@cache
def text_of(extension):
    return read_text(find_file(sample("ibdiagnet/ndr-9sw-full"), extension))


def cables(topology):
    return {(frozenset((cable.a, cable.b)), cable.lanes, cable.speed) for cable in topology.cables}


def test_the_counts_are_those_of_the_runs_log():
    topology = parse_topology(text_of("db_csv"))
    sharp_nodes = len(topology.adapters) - len(topology.hosts)
    assert (len(topology.switches), len(topology.hosts), sharp_nodes) == (9, 256, 7)
    assert (topology.cable_count + sharp_nodes, topology.gaps) == (271, [])
    assert {cable.rate_gbps for cable in topology.cables} == {400}
    assert cables(parse_topology(format_records(topology))) == cables(topology)


@pytest.mark.parametrize("extension", ["ibnetdiscover", "lst", "net_dump"])
def test_each_file_of_a_run_gives_the_same_fabric(extension):
    def devices(topology):
        switches = {(s.guid, s.name, s.lid, s.port_count) for s in topology.switches.values()}
        return switches | {(a.end, a.node, a.device, a.kind, a.lid) for a in topology.adapters.values()}

    own, best = parse_topology(text_of(extension)), parse_topology(text_of("db_csv"))
    assert (cables(own), devices(own), own.gaps) == (cables(best), devices(best), [])


def test_net_dump_ext_gives_a_link_for_each_two_active_ports():
    text = text_of("net_dump_ext")  # It is of an earlier run, and the fabric was recabled in between.
    topology = parse_topology(text)
    assert (len(topology.switches), len(topology.adapters), topology.gaps) == (9, text.count("\nCA :"), [])
    assert 2 * (topology.cable_count + len(topology.adapters) - len(topology.hosts)) == text.count(": ACT ")
    [adapter] = [own for own in topology.adapters_of("h4-1-gpu") if own.device == "HCA-3"]
    assert topology.peer(adapter.end) == ("0xb0cf0e0300e5b940", 1)


@pytest.mark.parametrize("extension", ["db_csv", "ibnetdiscover", "lst", "net_dump", "net_dump_ext"])
def test_a_file_that_is_cut_short_is_refused(extension):
    lines = text_of(extension).splitlines(keepends=True)
    with pytest.raises(InputError, match=r"cut short|no line of its own"):
        parse_topology("".join(lines[: len(lines) // 2]))


def test_a_database_without_links_is_refused():
    with pytest.raises(InputError, match="no table LINKS"):
        parse_topology(read_text(sample("ibdiagnet/anonymised-4sw.db_csv")))


def test_a_folder_gives_its_best_file(tmp_path):
    with pytest.raises(InputError, match="none of ibdiagnet's files"):
        cabling_file(tmp_path)
    for name in ("ibdiagnet2.net_dump", "ibdiagnet2.db_csv.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b""))
        assert cabling_file(tmp_path) == tmp_path / name
