"""The readings are made up: no capture of a bad cable was at hand."""

import random

import pytest

from netmon.base.errors import InputError
from netmon.engine.link_document import link_document
from netmon.topology.graph import Topology
from tests.engine.site import Site, history
from tests.fleet import Fleet, Node, kinds

GOOD = {
    "source": "test",
    "is_up": True,
    "rate_gbps": 400,
    "part_number": "P",
    "serial_number": "S",
    "counted_seconds": 86400,
    "raw_bit_error_ratio": 1e-9,
    "symbol_bit_error_ratio": 0,
    "symbol_errors": 0,
    "module_temperature_celsius": 60,
    "receive_power_dbm": 1,
    "receive_limits_dbm": [-6, 4],
    "transmit_power_dbm": 1,
    "transmit_limits_dbm": [-4, 4],
}
UPLINK, HOST_LINK = ("leaf0", 33), ("leaf0", 1)


class Optics(Site):
    """`fields` has what differs from a good module, by end."""

    def __init__(self, **options):
        self.fields, self.is_due = {}, False
        super().__init__(**options)

    def send_topology(self):
        super().send_topology()
        plain = self.engine.state.default.topology
        for switch in plain.switches.values():
            switch.device_id, switch.port_count = 0xD2F2, 65
        self.engine.set_topology(Topology(plain.source, plain.switches.values(), plain.adapters.values(), plain.cables))

    def reports(self, seconds):
        for report in super().reports(seconds):
            if self.is_due:
                places = [{"device": p["device"], "port": 1} for p in report["ports"] if "switch_ports" not in report]
                ends = [(report["node"], int(place["device"][-1])) for place in places]
                if not ends:
                    ends = [end for end in self.peers if end[0] in self.switches]
                    places = [{"guid": self.guids[name], "port": port} for name, port in ends]
                report["cables"] = [GOOD | p | self.fields.get(end, {}) for end, p in zip(ends, places, strict=True)]
            yield report
        self.is_due = False

    def read(self, end=UPLINK, after_seconds=0, **fields):
        self.fields[end] = fields
        self.run(after_seconds, pace_seconds=100)
        self.is_due = True
        return self.run(5)


@pytest.mark.parametrize(
    ("fields", "severity", "words"),
    [
        ({"module_temperature_celsius": 71}, "warning", "is at 71 C, above NVIDIA's limit of 70"),
        ({"temperature_limits_celsius": [0, 55]}, "warning", "above its module's limit of 55"),
        ({"receive_power_dbm": -7}, "warning", "receives -7 dBm, below its module's limit of -6"),
        ({"receive_lanes_dbm": [1, 5]}, "warning", "receives 5 dBm, above"),
        ({"transmit_power_dbm": -5}, "warning", "sends -5 dBm"),
        ({"raw_bit_error_ratio": 2e-5}, "warning", "raw bit error rate of 2e-05, where the median of 40 like ports"),
        ({"symbol_bit_error_ratio": 3e-12, "symbol_errors": 99999}, "warning", "the specification's 1e-12"),
        ({"symbol_bit_error_ratio": 3e-15, "symbol_errors": 99}, "info", "above NVIDIA's 1e-15"),
    ],
)
def test_one_sign_gives_one_finding_with_its_labels(fields, severity, words):
    [finding] = Optics().read(**fields).findings
    assert (finding.kind, finding.severity, finding.nodes) == ("link_marginal", severity, [])
    assert words in finding.summary
    assert finding.summary.endswith("(front panel: leaf0 port 1/17/1, spine0 port 1/1/1)")
    assert (finding.links[0].from_, finding.links[0].from_end.front_label) == ("leaf0/33", "1/17/1")


@pytest.mark.parametrize(
    "fields",
    [
        {"module_temperature_celsius": 70},
        {"raw_bit_error_ratio": 1e-7},
        {"raw_bit_error_ratio": 2e-5, "part_number": "copper"},
        {"raw_bit_error_ratio": 2e-5, "symbol_bit_error_ratio": 1e-9, "symbol_errors": 999, "counted_seconds": 30},
        {"symbol_bit_error_ratio": 1e-11, "symbol_errors": 2},
        {"effective_bit_error_ratio": 1e-9, "effective_errors": 999},  # The link resent those.
        {"receive_power_dbm": -40, "is_up": False},
        {"receive_limits_dbm": [0, 0]},
    ],
)
def test_what_is_no_fault(fields):
    assert Optics().read(**fields).findings == []


def test_healthy_links_that_differ_by_orders_of_magnitude_raise_nothing():
    site, draw = Optics(groups=4, size=8), random.Random(1)
    site.fields = {end: {"raw_bit_error_ratio": 10 ** draw.uniform(-12, -5.5)} for end in site.peers}
    assert site.read().findings == []


def test_light_with_no_limits_is_compared_with_like_links():
    site = Optics()
    site.fields = {end: {"receive_limits_dbm": None} for end in site.peers}
    assert site.read(receive_limits_dbm=None, receive_power_dbm=-3).findings == []
    assert "like ports is 1" in site.read(receive_limits_dbm=None, receive_power_dbm=-8).summary


def test_both_ends_of_a_hosts_cable_give_one_finding():
    site = Optics()
    site.fields[HOST_LINK] = {"receive_power_dbm": -9}
    [finding] = site.read(("gpu0", 0), transmit_power_dbm=-8).findings
    assert (finding.id, finding.nodes) == ("marginal:gpu0/mlx5_0/1", ["gpu0"])


def test_a_value_that_hovers_at_the_limit_is_one_row():
    site = Optics(size=1)
    statuses = [site.read(module_temperature_celsius=own).status for own in (69, 71, 70, 71, 69, 67, 69)]
    assert statuses == ["healthy", *["degraded"] * 4, "healthy", "healthy"]
    assert len(history(site)) == 1


def test_a_module_that_warms_fast_is_noted():
    site = Optics(size=1)
    site.read(module_temperature_celsius=50)
    assert kinds(site.read(module_temperature_celsius=62)) == [("link_marginal", "info")]


def test_errors_count_while_they_go_on_and_an_old_burst_is_let_go():
    site = Optics(size=1, adapters=1)

    def status(errors):
        return site.read(after_seconds=300, symbol_bit_error_ratio=5e-12, symbol_errors=errors).status

    assert [status(1000) for _ in range(4)] == ["degraded"] * 3 + ["healthy"]
    assert [status(errors) for errors in (1500, 1500, 1500, 1502, 1504)] == ["healthy"] * 4 + ["degraded"]


def test_a_cable_that_fails_has_one_finding_and_its_replacement_starts_afresh():
    site = Optics(size=1)
    site.read(receive_power_dbm=-9)
    site.events[UPLINK] = {"symbol_error": 20}
    [finding] = site.run(15).findings
    assert (finding.kind, "receives -9 dBm" in finding.summary) == ("link_errors", True)
    site.events, site.down = {}, {UPLINK}
    assert kinds(site.run(20)) == [("link_down", "warning")]
    site.down = set()
    assert site.run(100, pace_seconds=20).findings == []
    site.read(serial_number="NEW")
    side = link_document(site.engine, "leaf0/1/17/1", site.now).ends[0]
    assert (side.cable.serial_number, [own.serial_number for own in side.former_modules]) == ("NEW", ["S"])


def test_hot_modules_of_one_switch_or_of_a_whole_room_are_one_finding():
    site, hot = Optics(size=8), {"module_temperature_celsius": 75}
    site.fields = dict.fromkeys(site.ends_of("leaf0"), hot)
    [finding] = site.read(**hot).findings
    assert (finding.summary.startswith("18 ports of leaf0 have hot modules"), finding.nodes) == (True, [])
    site.fields = dict.fromkeys(site.peers, hot)
    [finding] = site.read(**hot).findings
    assert finding.summary.startswith("36 cables are marginal")


def test_a_failed_reading_clears_nothing_and_forget_drops_all():
    site = Optics(size=1)
    site.read(module_temperature_celsius=75)
    assert site.read(problem="no answer").status == "degraded"
    assert any("failed: no answer" in own for own in link_document(site.engine, "leaf0/33", site.now).blind_spots)
    site.engine.forget("leaf0")
    assert site.engine.state.cables.get((site.guids["leaf0"], "33")) is None


def test_gauges_that_a_script_sends_are_judged_too():
    node = Node()
    node.ports[2]["gauges"] = {"module_temperature_celsius": 78, "raw_bit_error_ratio": -5}
    assert Fleet(node).run(10).summary == "gpu01/mlx5_2/1 is marginal: it is at 78 C, above NVIDIA's limit of 70"


def test_an_agent_speaks_only_of_its_own_ports():
    fleet, node = Fleet(), Node()
    with pytest.raises(InputError, match="needs a `device`"):
        fleet.ingest(node.report(fleet.now) | {"cables": [GOOD | {"guid": "0x1", "port": 3}]})
    fleet.ingest(node.report(fleet.now) | {"cables": [GOOD | {"device": "mlx5_77", "port": 1}]})
    fleet.health()
    assert len(fleet.engine.state.cables) == 0


def test_a_link_that_is_down_keeps_its_label_after_it_has_left_the_topology():
    site = Optics(size=1)
    site.run(10)
    site.down.add(HOST_LINK)
    site.send_topology()
    [finding] = site.run(20).findings
    assert (finding.id, finding.links[0].to) == ("link:gpu0/mlx5_0/1", "leaf0/1")
    assert finding.summary.endswith("(front panel: leaf0 port 1/1/1)")
