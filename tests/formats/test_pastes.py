"""A pasted output gives the same result as the clean file, or a message that names the cause."""

import html
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base.errors import InputError
from netmon.formats import pastes
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.logs.files import read_log
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from tests.damage import damaged_text, quick
from tests.logs import bridge_log, deepep_log, deepspeed_log, explained, nccl_log, saved, titan_log

SWITCH, ADAPTER, NAME = "0002c90300000100", "0002c90300000201", "MF0;leaf1:MQM9700/U1"
RECORDS = f"""Switch  64 "S-{SWITCH}"      # "{NAME}" enhanced port 0 lid 1 lmc 0
[1]     "H-{ADAPTER}"[1]({ADAPTER})        # "gpu01 mlx5_0" lid 2 4xNDR

Ca      1 "H-{ADAPTER}"          # "gpu01 mlx5_0"
[1]({ADAPTER})   "S-{SWITCH}"[1]     # lid 2 lmc 0 "{NAME}" lid 1 4xNDR
"""
PORTS = f"""SW     1  1 0x{SWITCH} 4x NDR - CA     2  1 0x{ADAPTER} ( '{NAME}' - 'gpu01 mlx5_0' )
CA     2  1 0x{ADAPTER} 4x NDR - SW     1  1 0x{SWITCH} ( 'gpu01 mlx5_0' - '{NAME}' )
"""
LINK = "1[  ] ==( 4X        106.25 Gbps Active/  LinkUp)==>"
LINKS = f"""CA: gpu01 mlx5_0:
      0x{ADAPTER}      2    {LINK}       1    1[  ] "{NAME}" ( )
Switch: 0x{SWITCH} {NAME}:
           1    {LINK}       2    1[  ] "gpu01 mlx5_0" ( )
"""
SLURM = "SwitchName=leaf1 Nodes=gpu[01-08]\nSwitchName=spine1 Switches=leaf1\n"
ROUTES = f"""Unicast lids [0x0-0x3] of switch DR path slid 0; dlid 0; 0,1,19 guid 0x{SWITCH} ({NAME}):
0x0001 000 : (Switch portguid 0x{SWITCH}: '{NAME}')
0x0003 001 : (Channel Adapter portguid 0x{ADAPTER}: 'gpu01 mlx5_0')
2 valid lids dumped
"""
IBERROR = "/usr/sbin/ibroute: iberror: failed: dump tables: linear forwarding table get failed\n"
NCCL = nccl_log("alltoall", 2, 91.9, gpus=2).replace("  float  ", " " * 14 + "float" + " " * 14)
LOGS = [NCCL, deepep_log(62.15, 2), titan_log([1786] * 3), deepspeed_log([3.25] * 3), bridge_log([14.17] * 3)]


def each_line(change):
    return lambda text: "\n".join(change(line) for line in text.split("\n"))


def cut_at(width, trim=str):
    return each_line(lambda line: "\n".join(trim(line[at : at + width]) for at in range(0, len(line), width)))


PREFIXES = ["gpu01: ", " 3: ", "> ", "2026-01-02T10:11:12.1Z ", "Apr 16 10:11:12 gpu01 sh[7]: ", "[pod/a-b/c] "]
PASTES = [each_line(lambda line, prefix=prefix: prefix + line) for prefix in PREFIXES] + [
    lambda text: "\n".join(f"{number:6}\t{line}" for number, line in enumerate(text.split("\n"), 1)),
    lambda text: f"Here is mine:\n```text\n{text}```\nThanks",
    lambda text: f"`{text.strip()}`",
    lambda text: f"<pre><code>{html.escape(text)}</code></pre>",
    lambda text: text.replace("\n", "<br>"),
    lambda text: re.sub(r"([][_#])", r"\\\1", text),
    lambda text: re.sub(r"(?<= )(\d+\.\d\d)(?= )", r"**\1**", text),
    lambda text: re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text),
    each_line(lambda line: line and f"**{line.strip()}**"),
    each_line(lambda line: textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)),
    cut_at(64),
    cut_at(80),
    cut_at(80, str.rstrip),
]


def fabric(text):
    topology = parse_topology(text)
    return format_records(topology), [(one.nodes, one.children) for one in topology.switches.values()], topology.gaps


def runs(folder, text):
    sections = read_log(*saved(folder, text)).sections
    return [(one.nodes or one.heading_nodes, one.hosts, one.rates, one.steps) for one in sections if one.is_run]


@pytest.mark.parametrize("text", [RECORDS, PORTS, LINKS, SLURM], ids=["records", "ports", "links", "slurm"])
def test_a_pasted_topology_is_the_same_fabric(text):
    assert [number for number, paste in enumerate(PASTES) if fabric(paste(text)) != fabric(text)] == []


def test_pasted_routes_are_the_same_tables():
    assert all(parse_routes(paste(ROUTES)).tables == parse_routes(ROUTES).tables for paste in PASTES)


@pytest.mark.parametrize("text", LOGS, ids=["nccl-tests", "deepep", "torchtitan", "deepspeed", "bridge"])
def test_a_pasted_log_has_the_same_runs(tmp_path, text):
    clean = runs(tmp_path, text)
    assert clean
    assert [number for number, paste in enumerate(PASTES) if runs(tmp_path, paste(text)) != clean] == []


def test_the_lines_of_several_hosts_are_sorted_apart():
    assert fabric("".join(f"a1: {line}\na2: {line}\n" for line in LINKS.splitlines())) == fabric(LINKS)


def test_a_name_that_looks_like_markup_is_kept():
    assert "<br>&amp;" in fabric(RECORDS.replace("gpu01", "<br>&amp;"))[0]


def test_a_warning_in_the_middle_of_a_line_is_left_out():
    warning = "ibwarn: [71] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1)\n"
    assert fabric(RECORDS[:100] + warning + RECORDS[100:]) == fabric(RECORDS)


@pytest.mark.parametrize("text", [RECORDS.replace('mlx5_0" lid 2 4xNDR', ""), "SwitchName=a Nodes=gpu01,gp\nu02\n"])
def test_a_line_that_cannot_be_mended_is_named(text):
    with pytest.raises(InputError, match=r"line 2: .*wrapped"):
        parse_topology(text)


def test_an_error_names_the_line_of_the_wrapped_file():
    text = cut_at(64)(RECORDS) + "[2] nonsense"
    with pytest.raises(InputError, match=f"line {len(text.splitlines())}: "):
        parse_topology(text)


def test_ibroutes_error_is_harmless_only_after_the_last_lid():
    *lines, last, _ = ROUTES.splitlines(keepends=True)
    assert parse_routes("".join([*lines, last, IBERROR])).tables == parse_routes(ROUTES).tables
    with pytest.raises(InputError, match=r"cut short.*table get failed"):
        parse_routes("".join([*lines, IBERROR]))


@pytest.mark.parametrize("tag", ["[0] ", "[1,0]:", "0: ", "[1,0]<stdout>:"])
def test_a_rank_tag_before_each_part_of_a_row(tmp_path, tag):
    tagged = re.sub(r"(?m)^|(?<= -1)|(?<=91.90  0)", lambda _: tag, NCCL)
    assert runs(tmp_path, tagged) == runs(tmp_path, NCCL)


def test_a_markdown_table(tmp_path):
    head, table = NCCL.split("#       size")
    rows = [f"| {' | '.join(line.split())} |" for line in f"size{table}".splitlines()[:3]]
    assert runs(tmp_path, head + "\n".join([rows[0], "|---|:--:|", *rows[1:]])) == runs(tmp_path, NCCL)


def test_rows_that_cannot_be_read_are_not_called_a_hang(tmp_path):
    notes = explained(*saved(tmp_path, NCCL.replace("91.90", "9l.9O")))["notes"]
    assert "wrapped or damaged" in notes[0]


def test_a_number_that_was_broken_in_two_gives_no_figure(tmp_path):
    assert runs(tmp_path, re.sub(r"(-1  \d\d)", r"\1 ", NCCL)) == []


@pytest.mark.parametrize(
    "names", [("NODE A", "NODE B"), ("<host-1>", "<host-2>"), ("xx", "xx"), ("", ""), ("***", "***")]
)
def test_odd_and_redacted_hosts_are_still_two_nodes(tmp_path, names):
    text = NCCL.replace("gpu01", names[0]).replace("gpu02", names[1]).replace("#  Rank", "Rank")
    [run] = explained(*saved(tmp_path, text))["runs"]
    assert (run["nodes"], run["ranks"]) == (2, 4)


def test_one_gpu_that_is_listed_for_every_rank_gives_no_node_count(tmp_path):
    assert "--node-counts" in explained(*saved(tmp_path, nccl_log("alltoall", ["xx", "xx"], 20, gpus=1)))["summary"]


def test_the_rows_alone_give_the_number_of_ranks(tmp_path):
    for program, rate, ranks in (("all_reduce", 360, 32), ("alltoall", 60, 32), ("all_reduce", 0.5, None)):
        rows = "\n".join(line for line in nccl_log(program, 4, rate).split("\n") if "float" in line)
        assert explained(*saved(tmp_path, rows), "--node-counts", 4)["runs"][0].get("ranks") == ranks


def test_a_list_of_ranks_that_is_cut_after_the_first_node_is_not_one_node(tmp_path):
    text = re.sub(r".*gpu02.*\n", "", nccl_log("all_reduce", 2, 360))
    assert "--node-counts" in explained(*saved(tmp_path, text))["summary"]
    assert explained(*saved(tmp_path, text), "--gpus-per-node", 8)["runs"][0]["nodes"] == 2


def test_a_large_text_is_left_as_it_is():
    text = "**1.00**\n" * pastes.MAX_PASTE_CHARS
    assert pastes.without_markup(text) is text


def damaged_pastes(texts):
    return st.sampled_from([paste(text) for text in texts for paste in PASTES]).flatmap(damaged_text)


@quick
@given(damaged_pastes([RECORDS, PORTS, LINKS, SLURM, ROUTES]))
def test_a_damaged_paste_of_a_fabric_is_read_or_refused(text):
    for parse in (parse_topology, parse_routes):
        try:
            assert parse(text) is not None
        except InputError as error:
            assert len(str(error)) < 600


@quick
@given(texts=st.lists(damaged_pastes(LOGS), min_size=1, max_size=2))
def test_a_damaged_paste_of_a_log_is_explained_or_refused(tmp_path_factory, texts):
    paths = saved(tmp_path_factory.mktemp("paste"), *texts)
    try:
        assert explained(*paths, "--node-counts", ",".join("24"[: len(texts)]), "--link-gbps", 400)["summary"]
    except InputError as error:
        assert len(str(error)) < 600
