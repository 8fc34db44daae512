import errno
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

from netmon.model.report import PcieLink
from netmon.state.rates import PortMeter
from netmon_agent.sources import ethtool, pause, sysfs, wait
from tests.agent.clock import shiftable_clock
from tests.agent.fake_sysfs import (
    add_adapter,
    add_device,
    as_received,
    eventually,
    hang,
    read_once,
    sampler_of,
    status,
    write,
)
from tests.needs import sample

ROCE = {"link_layer": "Ethernet"}


def keys(report):
    return [port.key for port in report.ports]


def reasons(report):
    return [(unread.subject, unread.reason) for unread in report.unread if unread.source == "rdma"]


def test_the_h100_capture():
    report = read_once(sample("sysfs/gpud-h100"))
    assert [port.role for port in report.ports] == ["compute"] * 8 + ["storage"]
    port = report.ports[0]
    assert (port.state, port.phys_state, port.rate_gbps, port.lanes, port.speed) == ("ACTIVE", "LinkUp", 400, 4, "NDR")
    assert (port.board_id, port.firmware, port.role_inferred) == ("MT_0000000838", "28.41.1000", True)
    files = sample("sysfs/gpud-h100/class/infiniband/mlx5_0/ports/1").glob("*counters/*")
    expected = {path.name: int(path.read_text()) for path in files if path.name != "lifespan"}
    assert port.counters == expected | {"port_xmit_wait_unwrapped": expected["port_xmit_wait"]}
    assert not reasons(report)


def test_a_wait_counter_that_nothing_fills_in_is_not_reported():
    omni_path = read_once(sample("sysfs/procfs")).ports[0]
    roce = read_once(sample("sysfs/gpud-h100")).ports[-1]
    assert (omni_path.device, roce.link_layer) == ("hfi1_0", "Ethernet")
    assert not [name for port in (omni_path, roce) for name in port.counters if "wait" in name]


def test_a_stuck_wait_counter_has_no_running_sum():
    report = read_once(sample("sysfs/node_exporter"))
    assert report.ports[0].counters == {}
    assert [subject for subject, _ in reasons(report)] == ["i40iw0/1"]
    assert report.ports[1].counters["port_xmit_wait"] == 2**32 - 1
    assert "port_xmit_wait_unwrapped" not in report.ports[1].counters


@pytest.mark.parametrize(
    ("device", "files", "sent_bytes"),
    [
        ("mlx5_0", ["counters/port_xmit_data"], 4000),
        ("mlx4_0", ["counters_ext/port_xmit_data_64"], 4000),
        ("hfi1_0", ["counters/port_xmit_data"], 8000),
        ("rdmap16s27", ["hw_counters/tx_bytes"], 1000),
        ("efa_0", ["../../hw_counters/tx_bytes"], 1000),
        ("irdma0", ["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"], 2000),
    ],
)
def test_each_vendor_in_its_true_unit(tmp_path, device, files, sent_bytes):
    folder = add_device(tmp_path, device, dict.fromkeys(files, 5), counters=())
    meter = PortMeter()
    with sampler_of(tmp_path) as sampler:
        meter.advance(sampler.read().ports[0], 0)
        write(folder, dict.fromkeys(files, 1005))
        assert meter.advance(sampler.read().ports[0], 5).tx_bytes == sent_bytes


def test_a_drivers_own_counter_under_a_standard_name(tmp_path):
    files = ROCE | {"hw_counters/link_downed": 255, "hw_counters/duplicate_request": 2**33}
    add_device(tmp_path, "rxe0", files, counters=())
    report = read_once(tmp_path)
    assert report.ports[0].counter_bits == {"link_downed": 64, "duplicate_request": 64}
    assert not reasons(report)


def test_identity(tmp_path):
    add_device(tmp_path, "mlx5_0", function="0000:1a:00.0")
    link = {"current_link_width": 8, "max_link_width": 16, "current_link_speed": "8 GT/s"}
    nets = {"net/ib0/dev_port": 0, "net/ib0.8001/dev_port": 0, "net/ib/dev_port": 1}
    speeds = {"max_link_speed": "32.0 GT/s PCIe", "../max_link_speed": "16.0 GT/s PCIe"}
    write(tmp_path / "devices/bridge/0000:1a:00.0", link | nets | speeds)
    add_device(tmp_path, "mlx5_1", {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "2.5 Gb/sec (1X)"})
    add_device(tmp_path, "mlx5_2", ROCE | {"gid_attrs/ndevs/0": "nosuch7"})
    up, down, roce = read_once(tmp_path, wait_tick_bytes=1).ports
    assert (up.guid, up.subnet, up.wait_tick_bytes) == ("0x0002c90300001001", "0xfe80000000000000", 1)
    assert (up.netdev, up.pci_address) == ("ib0", "0000:1a:00.0")
    assert up.pcie == PcieLink(width=8, max_width=16, generation=3, max_generation=4)
    assert (down.state, down.rate_gbps, down.speed, down.subnet, down.pcie) == ("DOWN", 2.5, "SDR", None, None)
    assert (roce.subnet, roce.netdev) == (None, "nosuch7")


def test_roles(tmp_path):
    for number in range(5):
        prefix = "fe80:0000:0000:0000" if number < 4 else "fec0:0000:0000:0002"
        add_device(tmp_path, f"mlx5_{number}", {"gids/0": f"{prefix}:0002:c903:0000:100{number}"})
    assert [port.role for port in read_once(tmp_path).ports] == ["compute"] * 4 + ["storage"]
    ports = read_once(tmp_path, roles={"compute": ["*"], "management": ["mlx5_0/1"], "storage": ["mlx5_[12]"]}).ports
    assert [port.role for port in ports] == ["management", "storage", "storage", "compute", "compute"]
    assert not any(port.role_inferred for port in ports)


def test_ports_that_slow_down_keep_their_role(tmp_path):
    folders = [add_device(tmp_path, f"mlx5_{number}") for number in range(4)]
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        for folder in folders[:2]:
            write(folder, {"rate": "200 Gb/sec (2X NDR)"})
        assert {port.role for port in sampler.read().ports} == {"compute"}


@pytest.fixture
def opened(monkeypatch):
    """Each path given to os.open. Those in `opened.refused` fail as a firmware command does."""

    class Opened(list):
        refused = ()

    paths, real = Opened(), os.open

    def spy(path, *arguments, **options):
        paths.append(path)
        if path in paths.refused:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", spy)
    return paths


def test_devices_are_filtered_before_they_are_read(tmp_path, opened):
    bridge = tmp_path / "devices/bridge"
    add_device(tmp_path, "mlx5_10", function="0000:1a:00.0")
    add_device(tmp_path, "smi0", function="0000:1a:00.0")
    write(bridge / "0000:1a:00.0", {"infiniband_verbs/uverbs0/ibdev": "mlx5_10", "infiniband/mlx5_10/x": ""})
    add_device(tmp_path, "mlx5_11", function="0000:1a:00.2")
    (bridge / "0000:1a:00.2/physfn").symlink_to("../0000:1a:00.0")
    add_device(tmp_path, "mlx5_0", function="0000:05:00.0")
    add_device(tmp_path, "mlx5_1", function="0000:05:00.1")
    write(bridge / "0000:05:00.0", {"vpd": b"\x82\xffVA\x20MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z"})
    for name in ("mlx5_2", "mlx5_3", "mlx5_4", "other0"):
        add_device(tmp_path, name)
    report = read_once(tmp_path, devices=["mlx5_*", "smi*"], exclude_devices=["mlx5_3", "mlx5_4/1"])
    assert keys(report) == ["mlx5_2/1", "mlx5_10/1"]
    folder = tmp_path / "class/infiniband"
    read = [Path(p).relative_to(folder).parts for p in opened if folder in Path(p).parents]
    assert {parts[0] for parts in read if parts[-1] not in ("vpd", "port_xmit_data", "port_rcv_data")} == {
        "mlx5_2",
        "mlx5_10",
    }
    assert status(report, "rdma").detail.count("left out") == 4


@pytest.mark.parametrize(
    ("functions", "chips", "files", "kept"),
    [
        (4, 1, {}, 0),
        (2, 1, {}, 2),  # a card with two ports
        (4, 4, {}, 4),  # four adapters in one slot of a virtual machine
        (4, 1, {"class": "0x020000"}, 4),  # a card with four Ethernet ports
        (4, 1, {"device": "0x101e"}, 4),  # virtual functions, as a virtual machine sees them
        (4, 1, {"vpd": b"MLX:MN=MLNX:MODL=CX7"}, 4),  # What root can read counts first.
    ],
)
def test_the_nvswitches_adapter_is_known_without_root(tmp_path, functions, chips, files, kept):
    for number in range(functions):
        add_adapter(tmp_path, f"mlx5_{number}", f"0000:05:00.{number}")
        own = {"device": "0x1021", f"infiniband/mlx5_{number}/sys_image_guid": f"cc40:f303:0027:f62{number % chips}"}
        write(tmp_path / f"devices/bridge/0000:05:00.{number}", own | files)
    assert len(read_once(tmp_path).ports) == kept


def test_no_rdma_is_a_fact(tmp_path):
    report = read_once(tmp_path)
    assert (status(report, "rdma").state, reasons(report)) == ("absent", [])


def test_a_container_without_counters_gets_its_remedy(tmp_path):
    folder = add_device(tmp_path, "mlx5_0", counters=())
    with sampler_of(tmp_path) as sampler:
        report = sampler.read()
        assert (status(report, "rdma").state, report.ports[0].state) == ("ok", "ACTIVE")
        assert "host networking" in report.unread[0].remedy
        write(folder, {"counters/port_xmit_data": 3})
        assert sampler.read().ports[0].counters == {"port_xmit_data": 3}


@pytest.mark.parametrize("junk", [b"", b"-1\n", b"1.5\n", b"\xff\xfe\x00", b"9" * 30, b"7" * 9000, "\u0663".encode()])
def test_junk_costs_only_its_file(tmp_path, junk):
    add_device(tmp_path, "mlx5_0", dict.fromkeys(("counters/symbol_error", "rate", "state", "gids/0"), junk))
    (tmp_path / "class/infiniband/stray").write_text("")
    report = read_once(tmp_path)
    (port,) = report.ports
    assert (port.state, port.rate_gbps, port.guid, port.phys_state) == (None, None, None, "LinkUp")
    assert "symbol_error" not in port.counters
    assert port.counters["link_downed"] == 0
    named = {reason.partition(":")[0] for _, reason in reasons(report)}
    assert named == {"state", "rate", "symbol_error", "it lists no ports"}


def test_a_refused_file_is_named_and_left_alone(tmp_path, opened, monkeypatch):
    skip = shiftable_clock(monkeypatch)
    folder = add_device(tmp_path, "mlx5_0")
    opened.refused = [path := folder / "counters/port_xmit_data"]
    with sampler_of(tmp_path) as sampler:
        for _ in range(100):
            assert reasons(sampler.read(everything=True)) == [("mlx5_0/1", "port_xmit_data: Invalid argument")]
            skip(5)
        assert opened.count(path) == 1
        assert opened.count(folder / "counters/port_rcv_data") == 1  # kept open
        opened.refused = ()
        write(folder, {"state": "2: INIT"})
        assert not reasons(sampler.read())


def test_a_file_that_fails_once_is_tried_again_at_once(tmp_path):
    folder = add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path) as sampler:
        for value in (1, "N/A (no PMA)", 2):
            write(folder, {"counters/port_xmit_data": value})
            counters = sampler.read().ports[0].counters
            assert counters.get("port_xmit_data", "N/A (no PMA)") == value


@pytest.mark.parametrize("name", ["port_xmit_data", "port_xmit_wait", "symbol_error"])
def test_a_file_is_named_as_unread_for_as_long_as_it_fails(tmp_path, monkeypatch, name):
    skip = shiftable_clock(monkeypatch)
    folder = add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path) as sampler:
        for value in (1, "x", 2, "x"):
            write(folder, {f"counters/{name}": value})
            skip(600)
            for report in (sampler.read(), sampler.read()):  # The second leaves out the error counters.
                assert [own.reason for own in report.unread] == [f"{name}: it reads 'x'"] * (value == "x")


def test_slow_counters_are_read_less_often(tmp_path, monkeypatch):
    skip = shiftable_clock(monkeypatch)
    folder = add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path) as sampler:
        seen = []
        for _ in range(14):
            assert "port_xmit_packets" in sampler.read(everything=True).ports[0].counters
            seen.append(sampler.read().ports[0].counters)
            skip(5)
        assert all("port_xmit_data" in counters for counters in seen)
        errors = [number for number, counters in enumerate(seen) if "symbol_error" in counters]
        assert {0, 3, 6, 9, 12} <= set(errors)
        assert len(errors) <= 6
        assert sum("port_xmit_packets" in counters for counters in seen) == 2
        write(folder, {"phys_state": "6: LinkErrorRecovery"})
        sampler.read(everything=True)
        assert "link_downed" in sampler.read().ports[0].counters


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_a_device_that_vanishes_and_returns(tmp_path):
    before = descriptors()
    device = add_device(tmp_path, "mlx5_0").parent.parent
    add_device(tmp_path, "mlx5_1")
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        shutil.rmtree(device)
        assert keys(sampler.read()) == ["mlx5_1/1"]
        add_device(tmp_path, "mlx5_0", {"counters/port_xmit_data": 7})
        assert sampler.read().ports[0].counters["port_xmit_data"] == 7
        device.rename(tmp_path / "gone")  # and between two readings
        add_device(tmp_path, "mlx5_0", {"counters/port_xmit_data": 8})
        assert sampler.read().ports[0].counters["port_xmit_data"] == 8
    eventually(lambda: descriptors() <= before)


def test_many_adapters_do_not_use_up_the_descriptors(monkeypatch):
    before = descriptors()
    monkeypatch.setattr(sysfs, "_KEEP_BELOW", before + 20)
    with sampler_of(sample("sysfs/gpud-h100")) as sampler:
        assert not reasons(sampler.read())
        assert descriptors() < before + 30


def test_a_kept_descriptor_follows_real_sysfs():
    sent = sysfs.Attribute(Path("/sys/class/net/lo/statistics/tx_packets"))
    before = sent.count()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.sendto(b"x", own.getsockname())
    assert sent.count() > before


def test_a_hung_adapter_costs_only_itself(tmp_path):
    folder = add_device(tmp_path, "mlx5_0")
    add_device(tmp_path, "mlx5_1")
    with sampler_of(tmp_path, patience_seconds=0.5) as sampler:
        sampler.read()
        release = hang(folder / "counters/port_xmit_data")
        try:
            reports = [as_received(sampler.read()) for _ in range(2)]
        finally:
            release()
        for report in reports:
            assert [(port.state, bool(port.counters)) for port in report.ports] == [(None, False), ("ACTIVE", True)]
            assert reasons(report) == [("mlx5_0", "a call into the driver has not returned")]
            assert (status(report, "rdma").state, status(report, "rdma").detail[:7]) == ("hung", "mlx5_0:")
        eventually(lambda: not reasons(sampler.read()))


def test_wraps_between_two_reports_are_counted(tmp_path, opened):
    folder = add_device(tmp_path, "mlx5_0", {"counters/port_xmit_wait": 5})
    path = folder / "counters/port_xmit_wait"
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        for step in range(1, 11):
            reads = opened.count(path)
            write(folder, {"counters/port_xmit_wait": (5 + step * 10**9) % 2**32})
            eventually(lambda reads=reads: opened.count(path) > reads)  # the poller has seen the new file
            time.sleep(0.03)
        counters = sampler.read().ports[0].counters
    assert (counters["port_xmit_wait_unwrapped"], counters["port_xmit_wait"]) == (5 + 10**10, (5 + 10**10) % 2**32)


def test_pause_durations_are_summed_over_priorities_and_a_bonds_members(tmp_path, monkeypatch):
    mlx5 = {"rx_prio3_pause": 9, "rx_prio3_pause_duration": 10, "rx_prio4_pause_duration": 20}
    drivers = {
        "p0": mlx5 | {"tx_global_pause_duration": 1},
        "p1": {"pfc_pri3_rx_duration_us": 300, "pfc_pri3_tx_duration_us": 4, "pfc_pri3_tx_transitions": 9},
    }
    monkeypatch.setattr(ethtool, "driver", lambda name: ethtool.Driver("", "", len(drivers.get(name, ()))))
    monkeypatch.setattr(ethtool, "statistic_names", lambda name, _: list(drivers[name]))
    monkeypatch.setattr(ethtool, "statistics", lambda name, _, at: [list(drivers[name].values())[i] for i in at])
    add_device(tmp_path, "mlx5_bond_0", ROCE | {"gid_attrs/ndevs/0": "bond0"})
    write(tmp_path / "class/net/bond0", {"bonding/slaves": "p0 p1"})
    with sampler_of(tmp_path) as sampler:
        for _ in range(2):
            counters = sampler.read().ports[0].counters
            assert (counters["rx_pause_duration_us"], counters["tx_pause_duration_us"]) == (330, 5)
            drivers["p0"] = {"rx9_packets": 77} | drivers["p0"]  # a new queue moves them all


def test_a_wrap_that_may_have_been_missed_is_declared(tmp_path, monkeypatch):
    skip = shiftable_clock(monkeypatch)
    monkeypatch.setattr(wait, "IDLE_POLL_SECONDS", 3600)
    folder = add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path) as sampler:
        assert sampler.read().ports[0].wait_gaps == 0
        write(folder, {"counters/port_xmit_wait": 10**9})
        skip(5)
        port = sampler.read().ports[0]
    assert (port.counters["port_xmit_wait_unwrapped"], port.wait_gaps) == (10**9, 1)


def test_a_64_bit_wait_counter_takes_the_running_sums_place(tmp_path, monkeypatch):
    monkeypatch.setattr(pause.PauseDurations, "read", lambda *_: ({"port_xmit_wait_64": 2**40}, None))
    add_device(tmp_path, "mlx5_0")
    counters = read_once(tmp_path).ports[0].counters
    assert {name for name in counters if "wait" in name} == {"port_xmit_wait", "port_xmit_wait_64"}


def test_only_the_state_of_a_steady_link_is_read_every_time(tmp_path, monkeypatch):
    folder, reads, text = add_device(tmp_path, "mlx5_0"), [], sysfs.Attribute.text
    monkeypatch.setattr(sysfs.Attribute, "text", lambda file: reads.append(file.path.name) or text(file))
    skip = shiftable_clock(monkeypatch)

    def read():
        skip(5)
        port = sampler.read().ports[0]
        return port.state, port.phys_state, port.rate_gbps

    with sampler_of(tmp_path, interval_seconds=5) as sampler:
        assert {read() for _ in range(11)} == {("ACTIVE", "LinkUp", 400)}
        assert [reads.count(name) for name in ("state", "rate", "phys_state")] == [11, 4, 1]
        write(folder, {"rate": "200 Gb/sec (2X NDR)"})  # It trained again between two readings.
        assert [read() for _ in range(3)][-1] == ("ACTIVE", "LinkUp", 200)
        write(folder, {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"})
        assert read() == ("DOWN", "Polling", 10)
        write(folder, {"phys_state": "3: Disabled"})
        assert [read() for _ in range(3)][-1] == ("DOWN", "Disabled", 10)


def test_counters_that_rise_are_read_every_time_until_they_stop(tmp_path):
    folder = add_device(tmp_path, "mlx5_0", {"hw_counters/local_ack_timeout_err": 0})
    seen = []
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        write(folder, {"state": "3: ARMED"})  # This makes all its counters due.
        for count in (10, 20, 20, 20):
            write(folder, {"hw_counters/local_ack_timeout_err": count})
            seen.append(sampler.read().ports[0].counters.get("local_ack_timeout_err"))
    assert seen == [10, 20, 20, None]


def test_a_copied_tree_does_not_share_this_machines_boot(tmp_path):
    assert read_once(tmp_path).monotonic_seconds > time.monotonic() + 180
    (tmp_path / "host").symlink_to("/sys")
    assert read_once(tmp_path / "host").monotonic_seconds < time.monotonic()
