"""`netmon link`, on a real run of ibdiagnet and on a collector."""

import gzip
import json
import re

import msgspec
import pytest

from netmon.audit.files import from_file, read_run
from netmon.audit.verdict import audit
from netmon.base.errors import CollectorError, InputError
from netmon.cli.main import app
from netmon.engine.engine import Engine
from netmon.engine.link_document import link_document
from netmon.formats.ibdiagnet.modules import parse_cables, parse_error_rates, read_cable_ends
from netmon.formats.mlxlink import parse_mlxlink
from netmon.model.roster import Context
from netmon.model.thresholds import Thresholds
from tests.collector.stepped import Stepped
from tests.fleet import START, Node
from tests.needs import sample

RUN, SWITCH = "ibdiagnet/ndr-9sw-full", "0xb0cf0e0300e5b940"


@pytest.fixture
def link(capsys):
    def call(*arguments):
        app(["link", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    return call


@pytest.fixture(scope="module")
def real():
    run = read_run(sample(RUN))
    return run.engine, run.cables


def test_a_real_modules_serial_number_and_label(link):
    near, far = json.loads(link(f"{SWITCH}/1", "--from", sample(RUN), "--json"))["ends"]
    assert (near["front_label"], near["cable"]["serial_number"]) == ("1/1/1", "G2430283435")
    assert "receive_power_dbm" not in near["cable"]  # It is given as -999.999 mW.
    assert (far["name"], bool(far["cable"]["serial_number"])) == ("is-north-7-compute-1/mlx5_10/1", True)
    assert near["cable_read_at"] == 1742021684  # The modules are from a run 16 days before the db_csv.


def test_a_ticket_has_the_errors_that_a_run_counted(link):
    assert "1436771 port_rcv_errors" in link("is-north-7-compute-27/mlx5_11/1", "--from", sample(RUN))


def test_510_real_healthy_modules_raise_nothing(real):
    engine, readings = real
    assert len(readings) == len(engine.state.cables) == 510
    assert [finding for finding in engine.findings if finding.kind == "link_marginal"] == []
    copper = [own for own in readings if "Copper" in own.cable_type]
    assert (len(copper), [own.gauges for own in copper if own.gauges]) == (198, [])
    assert {own.receive_limits_dbm for own in readings} == {None, (-6, 4)}


@pytest.mark.parametrize(
    "name", ["ib-switch-sequoia/3", "ib-switch-sequoia/1/2/1", "B0CF0E0300D33FC0/3", " ib-switch-sequoia/3 -> x/1"]
)
def test_the_names_of_one_port(real, name):
    assert link_document(real[0], name, 0).ends[0].name == "ib-switch-sequoia/3"


@pytest.mark.parametrize("name", ["is-north-7-compute-1/mlx5_10", "0x5c25730300c06f60/1"])
def test_an_adapter_without_an_agent(real, name):
    assert link_document(real[0], name, 0).ends[1].name == f"{SWITCH}/1"


@pytest.mark.parametrize("name", ["leaf", "ib-switch-sequoia/99", "ib-switch-sequoia/", "/", f"{SWITCH}/1/40/1"])
def test_a_name_of_no_port_is_refused(real, name):
    with pytest.raises(InputError, match="GUID/PORT"):
        link_document(real[0], name, 0)


def test_a_hot_module_and_error_rates_in_ibdiagnets_files(link, tmp_path):
    edits = {
        "cables": ("Temperature: 58C", "Temperature: 76C"),
        "net_dump_ext": ("(SW : 1/1/1 .*NO-RTR :)( +:){5}", r"\1 2e-08 : 15e-255 : 1.5e-254 : 0 : 0 :"),
    }
    for extension, edit in edits.items():
        text = gzip.decompress(sample(f"{RUN}/ibdiagnet2.{extension}.gz").read_bytes()).decode()
        (tmp_path / f"ibdiagnet2.{extension}").write_text(re.sub(*edit, text, count=1))
    printed = " ".join(link(f"{SWITCH}/1", "--from", tmp_path).split())
    for words in ("serial number G2430283435", "76 C (limits -5 to 80)", "raw BER 2e-08", "WARNING link_marginal"):
        assert words in printed
    health = audit(from_file(tmp_path))  # An audit goes by the same engine.
    assert [f.evidence["serial_number"] for f in health.findings if f.kind == "link_marginal"] == ["G2430283435"]
    assert any(own.startswith("Bit error rates are not checked at ") for own in health.blind_spots)


def test_modules_in_the_database(tmp_path):
    text = 'START_CABLE_INFO\nNodeGuid,PortGuid,PortNum,Vendor,PN,SN,Temperature\n0x1,0x2,1,"V ","P","007","51C"\n'
    [reading] = read_cable_ends(tmp_path / "a.db_csv", text + "END_CABLE_INFO\n")
    assert (reading.guid[-2:], reading.vendor, reading.serial_number) == ("02", "V", "007")
    assert reading.module_temperature_celsius == 51


def test_damaged_files_name_their_line():
    for parse, text in (
        (parse_cables, "#\nhello"),
        (parse_cables, "#\nPort=1 Lid=0x1 GUID=zz"),
        (parse_error_rates, "Ty : #IB : GUID : Node Desc\nSW : 1 : 0x1"),
        (parse_error_rates, "Ty : #IB : GUID\nSW : 1 : zz"),
    ):
        with pytest.raises(InputError, match=r"^line 2: "):
            list(parse(text))


def test_a_collector_still_knows_the_module_and_its_finding_after_a_restart(link, tmp_path):
    reading = parse_mlxlink(sample("mlxlink/400g-dr4.json").read_text().replace("3.583,", "-12.5,"))
    node = Node()
    with Stepped(tmp_path) as served:
        node.extra = {"cables": [msgspec.to_builtins(reading) | {"device": "mlx5_1"}]}
        served.run([node], 5)
        node.extra = {}
        assert served.run([node], 10)["status"] == "degraded"
    with Stepped(tmp_path, now=START + 20) as served:
        served.run([node], 5)
        snapshot = served.get("/api/v1/recording").json()
        document = json.loads(link("gpu01/mlx5_1", "--collector", served.url, "--json"))
        with pytest.raises(CollectorError, match="no port is known as 'gpu01/mlx5_9'"):
            link("gpu01/mlx5_9", "--collector", served.url)
    assert document["ends"][0]["cable"]["serial_number"] == "S00XXX000000"
    assert [own["kind"] for own in document["findings"]] == ["link_marginal"]
    engine = Engine(Thresholds(), START + 25)  # A recording has no report with the reading, and still shows it.
    engine.restore(msgspec.convert(snapshot["context"] | {"findings": []}, Context, str_keys=True))
    engine.assess(START + 25)
    assert ([finding.kind for finding in engine.findings], snapshot["cable_ends_read"]) == (["link_marginal"], 1)
    assert [(row["finding"]["since"], row["until"]) for row in document["history"]] == [(START + 5, None)]
