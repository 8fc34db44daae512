"""mlxlink's output, and the agent that runs it. The program is a script that prints a real capture."""

import json

import pytest

from netmon.base.errors import InputError
from netmon.formats.mlxlink import parse_down_reasons, parse_mlxlink
from netmon_agent.cables import CableReader
from tests.agent.fake_sysfs import add_adapter, as_received, read_once
from tests.fleet import Fleet
from tests.needs import sample

READ_ONLY = "--show_module --show_counters --json"


def capture(name="400g-dr4.json"):
    return sample(f"mlxlink/{name}").read_text()


def test_json_of_a_real_module():
    reading = parse_mlxlink(capture())
    assert (reading.vendor, reading.part_number, reading.serial_number) == ("EXAMPLE", "OSFP-400G-DR4", "S00XXX000000")
    assert reading.gauges == {
        "raw_bit_error_ratio": 5e-10,
        "effective_bit_error_ratio": 0,
        "receive_power_dbm": 2.658,
        "transmit_power_dbm": 1.202,
        "module_temperature_celsius": 61,
    }
    assert (reading.receive_limits_dbm, reading.temperature_limits_celsius) == ((-9.914, 6.999), (-10, 80))
    assert (reading.is_up, reading.rate_gbps, reading.counted_seconds, reading.advice) == (True, 400, 163086, None)


def test_text_with_and_without_a_module():
    reading, bare = parse_mlxlink(capture("module-cx8.txt")), parse_mlxlink(capture("plain-mft4.37.txt"))
    assert (reading.serial_number, reading.receive_lanes_dbm) == ("CWKGA5026050337", [2.151, 2.543])
    assert (reading.transmit_limits_dbm, bare.rate_gbps, bare.gauges) == ((-3.904, 5), 200, {})


def test_what_is_no_reading_is_left_out():
    text = "State : Active\nSpeed : IB-NDR\nWidth : 2x\nTemperature [C] : 0 [0..0]\nSymbol BER : N/A\n"
    reading = parse_mlxlink(text + "Tx Power Current [dBm] : 0,0 [0..0]\nRx Power Current [dBm] : 1,2,-40,-40 [-6..4]")
    assert (reading.rate_gbps, reading.gauges, reading.transmit_limits_dbm) == (200, {"receive_power_dbm": 1}, None)


def test_errors_name_their_cause():
    failed = json.dumps({"result": None, "status": {"code": 1, "message": "Failed to open device"}})
    for text, cause in (
        (failed, "Failed to open device"),
        ("-E- No such device", "No such device"),
        (capture("pcie-eye.json"), "network port"),
        (capture()[:900], "damaged"),
        (capture("module-cx8.txt") * 2, "2 ports"),
    ):
        with pytest.raises(InputError, match=cause):
            parse_mlxlink(text)


def test_down_reasons_come_as_names_or_codes():
    heading = "Port,local_reason_opcode,remote_reason_opcode\n"
    assert parse_down_reasons(heading + "1,Hi_BER,No_link_down_indication\n") == ("Hi BER", None)
    assert parse_down_reasons(heading + "1,23,37\n") == ("cable unplugged", "the far end was reset")


class Host:
    def __init__(self, folder, monkeypatch, script, program="mstlink"):
        self.now, self.log, self.root = 0.0, folder / "calls", folder / "sys"
        for number in range(2):
            add_adapter(self.root, f"mlx5_{number}", f"0000:{number}a:00.0")
        self.log.touch()
        (folder / program).write_text(f'#!/bin/sh\necho "$*" >> {self.log}\n{script}\n')
        (folder / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=":")
        self.reader, self.report = CableReader(300, lambda: self.now), read_once(self.root)

    def run(self, seconds, waits=True):
        """Returns the reports, 5 s apart, that have a reading."""
        found = []
        for _ in range(seconds // 5):
            self.now += 5
            self.reader.add_readings(report := as_received(self.report))
            if waits and self.reader.running:
                self.reader.running.child.wait()
            found += [as_received(report)] * bool(report.cables)
        return found

    @property
    def calls(self):
        return self.log.read_text().splitlines()


def test_each_port_is_read_slowly_and_a_healthy_module_raises_nothing(tmp_path, monkeypatch):
    host = Host(tmp_path, monkeypatch, f"cat {sample('mlxlink/400g-dr4.json')}")
    reports = host.run(590)
    assert host.calls == [f"-d 0000:{n}a:00.0 {READ_ONLY}" for n in (0, 1, 0, 1)]
    assert [report.cables[0].device for report in reports] == ["mlx5_0", "mlx5_1"] * 2
    fleet = Fleet()
    fleet.ingest(reports[0])
    assert [finding for finding in fleet.health().findings if finding.links] == []
    assert fleet.engine.state.nodes["n1"].ports["mlx5_0/1"].gauge("module_temperature_celsius") == 61


def test_the_reasons_are_read_after_a_link_went_down(tmp_path, monkeypatch):
    amber = 'printf "local_reason_opcode,remote_reason_opcode\\nCable_was_unplugged,N/A\\n" > "$4"'
    script = f'if [ "$3" = --amber_collect ]; then {amber}; else cat {sample("mlxlink/400g-dr4.json")}; fi'
    host = Host(tmp_path, monkeypatch, script)
    host.run(100)
    host.report.ports[1].counters["link_downed"] += 1
    assert [report.cables[0].down_reason for report in host.run(300)] == [None, "Cable was unplugged"]


def test_a_tool_that_fails_says_why_and_is_then_tried_hourly(tmp_path, monkeypatch):
    host = Host(tmp_path, monkeypatch, "echo '-E- Permission denied' >&2; exit 1", "mlxlink")
    assert [report.cables[0].problem for report in host.run(1000)] == ["mlxlink failed: Permission denied"] * 4


def test_a_tool_that_hangs_is_ended_and_holds_up_no_report(tmp_path, monkeypatch):
    host = Host(tmp_path, monkeypatch, "exec sleep 600")
    with host.reader:
        assert host.run(130, waits=False) == []
        host.reader.running.child.wait()
        assert "did not finish" in host.run(5, waits=False)[0].cables[0].problem


def test_nothing_runs_for_a_virtual_function_or_with_the_setting_at_0(tmp_path, monkeypatch):
    host = Host(tmp_path, monkeypatch, "true")
    host.reader = CableReader(0)
    host.run(10)
    host.reader = CableReader(300)
    for port in host.report.ports:
        port.virtual = True
    assert (host.run(10), host.calls) == ([], [])
