import datetime
import gzip
import io
import json
import random

import openpyxl
import pytest

from netmon.base.errors import InputError
from netmon.formats.plans.files import parse_plan, read_plan
from tests.audit.auditing import Wired, audit_of, kinds, said, serious
from tests.needs import sample
from tests.topology.fabrics import railed

PLAN = Wired(railed(nodes=2, rails=2))
ROWS = PLAN.rows()
CVT = ["Rack", "U", "Name", "HCA/Port", "Rack", "U", "Name", "Port"]


def built():
    return Wired(railed(nodes=2, rails=2))


def table(heading, form, delimiter=","):
    return "\n".join([heading, *(form.format(*row) for row in ROWS)]).replace(",", delimiter)


def workbook(*sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on the racks"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def numbered(row):
    """NVIDIA's sheet has the host first, and 1 for mlx5_0."""
    near_port = int(row[3][5:]) + 1 if "mlx" in row[3] else float(row[3])
    return ["R1", 22, row[2], near_port, "R2", 40, row[0], int(row[1])]


def netbox(rows):
    def side(device, port):
        return [{"object_type": "dcim.interface", "object": {"name": port, "device": {"name": device}}}]

    return [{"id": 1, "a_terminations": side(*row[:2]), "b_terminations": side(*row[2:])} for row in rows]


def topo_port(port):
    return f"{port}/P1" if "mlx" in port else f"P{port}"


FORMATS = {
    "topology": PLAN.text,
    "ndt": lambda: table("#StartDevice,StartPort,EndDevice,EndPort,LinkType", "{},Port {},{},{}, Data"),
    "sheet": lambda: "Cabling\n\n" + table(",Source Device,Source Port,Dest Device,Dest Port", ",{},{},{},{},ok", ";"),
    "a and z": lambda: table("A-Node Name,A-Type,A-Port,Z-Node Name,Z-Type,Z-Port", "{},Switch,{},{}.example.org,,{}"),
    "netbox import": lambda: table("side_a_device,side_a_type,side_a_name,side_b_device,side_b_name", "{},x,{},{},{}"),
    "netbox table": lambda: table("ID,Termination A,Termination B,Device A,Device B", "7,{1},{3},{0},{2}").upper(),
    "netbox api": lambda: json.dumps({"count": len(ROWS), "results": netbox(ROWS)}),
    "xlsx": lambda: workbook([CVT, *map(numbered, ROWS[:5])], [["Spines"], CVT, [], *map(numbered, ROWS[5:])]),
    "topo": lambda: "".join(f"MQM9700 {a}\n  P{p} -4x-100G-> X {b} {topo_port(q)}\n\n" for a, p, b, q in ROWS),
    "dot": lambda: table('graph "G" { // a note\n"leaf0-0" [role=leaf]', '"{}":"{}" -- "{}":"{}"') + "\n}",
    "gzip of utf-16": lambda: gzip.compress(PLAN.ndt().encode("utf-16")),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_passes_the_fabric_and_finds_a_swap_and_a_missing_cable(tmp_path, name):
    plan = FORMATS[name]()
    health = audit_of(tmp_path, built(), plan)
    assert (health["exit"], health["findings"]) == (0, [])
    assert "16 of the plan's 16 cables are confirmed" in health["summary"] and "only the device" not in said(health)

    swap, missing = serious(audit_of(tmp_path, built().swap(("leaf0-0", 1), ("leaf0-0", 2)).pull(("spine1", 4)), plan))
    assert (swap["kind"], set(swap["evidence"]["swap"])) == ("miscabled", {"leaf0-0/1", "leaf0-0/2"})
    [link] = missing["links"]
    assert (missing["kind"], link["from"], link["to"]) == ("link_missing", "leaf1-1/4", "spine1/4")


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        (lambda own: own.swap("gpu0 mlx5_0", "gpu0 mlx5_1"), ["miscabled"], "at gpu0/mlx5_0/1 and gpu0/mlx5_1/1"),
        (lambda own: own.swap(("spine0", 1), ("spine1", 2)), ["miscabled"], "Swap the cable ends at spine"),
        (lambda own: own.move(("leaf0-0", 1), ("leaf0-0", 9)), ["miscabled"], "end at leaf0-0/9 to leaf0-0/1"),
        (lambda own: own.move(("leaf0-0", 3), ("leaf0-0", 9)), ["miscabled"], "end at leaf0-0/9 to leaf0-0/3"),
        (lambda own: own.pull("gpu1 mlx5_1"), ["link_missing"], "between gpu1/mlx5_1 and leaf0-1/2"),
        (lambda own: own.pull("gpu1 mlx5_0", "gpu1 mlx5_1"), ["link_missing"], "lacks gpu1, and so 2 links"),
        (lambda own: own.pull(*(("spine1", n) for n in (1, 2, 3, 4))), ["link_missing"], "lacks spine1, and so 4"),
        (
            lambda own: own.pull("gpu1 mlx5_0").move(("leaf0-0", 1), ("leaf0-0", 2)),
            ["link_missing", "miscabled"],
            "end at leaf0-0/2 to leaf0-0/1",
        ),
    ],
)
def test_a_fault_is_told_once_with_what_to_do(tmp_path, change, expected, words):
    health = audit_of(tmp_path, change(built()), PLAN.ndt())
    assert kinds(health) == expected
    assert words in health["findings"][0]["summary"] + health["findings"][0]["next_step"]


def test_any_swap_fails_and_doing_as_told_restores_the_plan(tmp_path):
    draw, ends = random.Random(1), [end for cable in PLAN.cables for end in cable[:2]]
    named = {f"{name.replace(' ', '/')}/{port}": (name, port) for name, port in ends}
    for _ in range(20):
        one, other = (draw.choice(cable[:2]) for cable in draw.sample(PLAN.cables, 2))
        fabric = built().swap(one, other)
        [finding] = serious(audit_of(tmp_path, fabric, PLAN.ndt()))
        fabric.swap(*(named[name] for name in finding["evidence"]["swap"]))
        assert {frozenset(own[:2]) for own in fabric.cables} == {frozenset(own[:2]) for own in PLAN.cables}


def test_a_plan_overrules_the_fabrics_own_pattern(tmp_path):
    odd = Wired(railed()).swap("gpu1 mlx5_0", "gpu1 mlx5_3").pull(("leaf1-0", 6), "gpu5 mlx5_2")
    assert kinds(audit_of(tmp_path, odd)) == ["link_missing", "link_missing", "miscabled"]
    assert audit_of(tmp_path, odd, odd.ndt())["findings"] == []


def test_switches_with_no_names_are_told_by_their_cables(tmp_path):
    text = built().pull(("spine1", 4)).text(lambda name: name if " " in name else "Quantum-2 Mellanox Technologies")
    health = audit_of(tmp_path, text, PLAN.ndt())
    assert kinds(health) == ["link_missing"] and "were told by their cables: leaf0-0 as 0x" in said(health)


def test_a_known_good_topology_follows_new_names_and_holds_the_rates(tmp_path):
    text = built().slow("gpu0 mlx5_0", "4x HDR").slow("gpu1 mlx5_0", "4x HDR").text(lambda name: "new" + name)
    health = audit_of(tmp_path, text, PLAN.text())
    assert kinds(health) == ["link_degraded"] * 2 and "where the plan says 400" in health["summary"]


def test_other_names_for_adapters_are_checked_as_far_as_the_node(tmp_path):
    plan = PLAN.ndt().replace("mlx5_", "ibp")
    health = audit_of(tmp_path, built(), plan)
    assert health["status"] == "healthy" and "For 8 planned cables only the device is checked" in said(health)
    assert kinds(audit_of(tmp_path, built().swap("gpu0 mlx5_0", "gpu1 mlx5_0"), plan)) == ["miscabled"]


def test_a_swap_of_rails_is_found_where_the_plan_cannot_tell_the_adapters_apart(tmp_path):
    plan = Wired(railed()).ndt().replace("mlx5_", "ibp")
    assert kinds(audit_of(tmp_path, Wired(railed()).swap("gpu0 mlx5_0", "gpu0 mlx5_1"), plan)) == ["miscabled"]


def test_a_map_says_which_adapter_a_number_stands_for(tmp_path):
    plan = PLAN.ndt().replace("mlx5_0", "1").replace("mlx5_1", "2")
    text = built().text(lambda name: name.replace("mlx5_1", "mlx5_3"))
    assert "--hca-map" in said(audit_of(tmp_path, text, plan))
    (tmp_path / "map").write_text("port,hca-name\n1, mlx5_0\n2, mlx5_3\n")
    health = audit_of(tmp_path, text, plan, "--hca-map", tmp_path / "map")
    assert health["status"] == "healthy" and "only the device" not in said(health)


def test_a_plan_that_can_hardly_be_checked_does_not_pass(tmp_path):
    health = audit_of(tmp_path, built(), "\n".join(PLAN.ndt().splitlines()[:3] + [f"x,{n},y,{n}" for n in range(20)]))
    assert (health["exit"], health["summary"]) == (3, "Only 2 of the plan's 22 cables could be checked")


def test_a_plan_with_other_port_numbers_is_one_finding(tmp_path):
    fabric = Wired(railed())
    plan = "\n".join(f"{a},{int(port) + 30},{b},{far}" for a, port, b, far in fabric.rows())
    [finding] = serious(audit_of(tmp_path, fabric, f"From,From Port,To,To Port\n{plan}"))
    assert finding["summary"].startswith("48 of 48 planned cables lead elsewhere")


@pytest.mark.parametrize(
    ("name", "count"),
    [("switch-to-host.ndt.gz", 2223), ("switch-to-switch.ndt.gz", 3195), ("spreadsheet-s2s.csv", 400)],
)
def test_a_real_plan_of_another_fabric_gets_one_message(tmp_path, name, count):
    with pytest.raises(InputError, match=f"names match nothing in this fabric: none of its {count} cables"):
        audit_of(tmp_path, built(), sample(f"cabling/{name}").read_bytes())


def test_a_real_plan_finds_a_swap_between_a_directors_blades(tmp_path):
    def end(planned):
        blade, _, port = planned.port.rpartition("Port ")
        chip, _, number = port.rpartition("/")
        model = f"MCS8500/L{int(blade[6:-1]):02}/U{chip}" if blade else "MQM8700/U1"
        return f"MF0;{planned.device.lower()}:{model}", int(number)

    fabric, path = Wired([]), sample("cabling/spreadsheet-s2s.csv")
    by_far_end = {own.b: own for own in read_plan(path).cables}  # The sheet gives 40 ports to two cables each.
    fabric.cables = [[end(own.a), end(own.b), "4x HDR"] for own in by_far_end.values()]
    health = audit_of(tmp_path, fabric, path.read_bytes())
    assert "360 of the plan's 400" in health["summary"] and "40 planned cables share their ports" in said(health)
    fabric.swap(fabric.cables[0][1], fabric.cables[1][1])
    [finding] = serious(audit_of(tmp_path, fabric, path.read_bytes()))
    assert "the plan (line 2, line 3)" in finding["summary"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda: "a,b,c\n1,2,3\n", "expected a topology, a .topo or DOT file"),
        (lambda: PLAN.ndt() + ",7,gpu9,mlx5_0\n", "line 18: a cable needs two devices and two ports"),
        (lambda: "SwitchName=a Nodes=b\n", "shows no cables"),
        (lambda: "X a\n P1 -> X b P1\n P2 -> X\n", "line 3: expected TYPE NAME"),
        (lambda: 'graph G {\n"a":"1" -- \n', "this is not valid DOT"),
        (lambda: "graph G { a -- b }", "an edge gives no port of a"),
        (lambda: "graph G " + "{" * 40, "braces 4 deep"),
        (lambda: json.dumps({"count": 99, "results": netbox(ROWS)}), "one page, with 16 of 99 cables"),
        (lambda: b"PK\x03\x04 cut", "not an XLSX workbook, or it is damaged"),
        (lambda: workbook([["a", "b"]]), "no sheet has headings"),
        (lambda: workbook([CVT, [1, 1, "a", 1, 1, 1, "b", datetime.date(2025, 1, 2)]]), "row 2: .* saved as a date"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(plan, message):
    data = plan()
    with pytest.raises(InputError, match=message):
        parse_plan(data if isinstance(data, bytes) else data.encode())


def test_a_stranger_in_a_nodes_place_is_miscabled_unless_all_names_differ(tmp_path):
    assert (
        kinds(audit_of(tmp_path, built().text(lambda name: name.replace("gpu1", "gpu9")), PLAN.ndt()))
        == ["miscabled"] * 2
    )
    health = audit_of(tmp_path, built().text(lambda name: name.replace("gpu", "node")), PLAN.ndt())
    assert not serious(health) and "8 of the plan's 16 cables are not checked" in said(health)
