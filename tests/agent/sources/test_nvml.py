import threading

import pynvml
import pytest

from netmon.model.counters import NVLINK_ERRORS
from netmon.model.report import PcieLink
from netmon_agent import tables
from tests.agent import fake_nvml as nvml
from tests.agent.clock import shiftable_clock
from tests.agent.fake_sysfs import add_device, as_received, eventually, read_once, sampler_of, status


@pytest.fixture
def read(monkeypatch, tmp_path):
    def read(*gpus):
        library = nvml.install(monkeypatch, *gpus)
        report = read_once(tmp_path)
        assert library.users == 0
        return report

    return read


def on_link(links, link):
    assert set(links.errors) <= set(NVLINK_ERRORS)
    return links.tx_bytes[link], links.rx_bytes[link], {name: values[link] for name, values in links.errors.items()}


def test_a100(read):
    report = read(nvml.a100(), nvml.a100())
    gpu = report.gpus[1]
    assert (gpu.index, gpu.uuid, gpu.pci_address, gpu.busy) == (1, "GPU-1", "0000:1b:00.0", False)
    assert (gpu.pcie, gpu.pcie_replays) == (PcieLink(width=8, max_width=16, generation=5, max_generation=5), 1)
    assert gpu.clock_event_reasons == ["power_cap"]
    assert gpu.nvlinks.states == [1] * 12
    assert on_link(gpu.nvlinks, 2) == (12 * 1024, 22 * 1024, {"replay": 3, "recovery": 4, "crc": 5 + 6, "ecc": 7})
    assert report.versions["nvidia_driver"] == "580.178.04"
    assert not report.unread
    assert "gen5 x8 of gen5 x16  1        12 of 12" in tables.render(report)


@pytest.mark.parametrize("failing", [{}, {"GetNvLinkErrorCounter": nvml.UNSUPPORTED}])
def test_hopper_errors_are_not_the_false_zeros(read, failing):
    errors = on_link(read(nvml.hopper(failing=failing)).gpus[0].nvlinks, 17)[2]
    assert (errors["replay"], errors["recovery"], errors["crc"]) == (24, 25, 26)


def test_blackwell_and_its_sleeping_links(read):
    gpu = nvml.blackwell()
    gpu.states[3:5] = 2, 0
    links = read(gpu).gpus[0].nvlinks
    assert links.states[2:6] == [1, 2, 0, 1]
    errors = {"receive": 10, "integrity": 5, "discard": 6, "recovery": 7, "recovery_failed": 8, "symbol": 9}
    assert on_link(links, 0) == (1000, 2000, errors)


@pytest.mark.parametrize("has_count_field", [True, False])
def test_fewer_links_are_not_dead_links(read, has_count_field):
    fewer, dead = nvml.a100(has_count_field=has_count_field), nvml.a100(has_count_field=has_count_field)
    fewer.states, dead.states = [1] * 8, [1] * 8 + [0] * 4
    assert [gpu.nvlinks.states for gpu in read(fewer, dead).gpus] == [fewer.states, dead.states]


def test_no_nvlink_is_a_fact_and_no_error(read):
    report = read(nvml.without_nvlink())
    assert (report.gpus[0].nvlinks, report.gpus[0].pcie_replays, report.unread) == (None, 1, [])
    assert (status(report, "nvml").state, status(report, "nvml").detail) == ("ok", "NVLink is not supported")


def test_links_that_are_off_by_design_are_not_dead_links(read):
    gpus = nvml.a100("NVIDIA A100 80GB PCIe"), nvml.a100(mig=1), nvml.a100()
    for gpu in gpus:
        gpu.states = [0] * 12
    report = read(*gpus)
    assert [gpu.nvlinks and gpu.nvlinks.states for gpu in report.gpus] == [None, None, [0] * 12]
    assert status(report, "nvml").detail == "no NVLink bridge is in use; NVLink is off in MIG mode"


def test_a_bridge_that_dies_is_seen(monkeypatch, tmp_path):
    nvml.install(monkeypatch, gpu := nvml.a100("NVIDIA A100 80GB PCIe"))
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        gpu.states = [0] * 12
        assert sampler.read().gpus[0].nvlinks.states == [0] * 12


@pytest.mark.parametrize(
    ("use", "busy"),
    [
        ({"processes": 2}, True),
        ({"used_bytes": 500 * nvml.MIB}, True),
        ({"utilization": 40}, False),  # what a probe that has just ended leaves behind
        ({"used_bytes": None, "utilization": 40}, True),
        ({"used_bytes": None}, None),
    ],
)
def test_busy(read, use, busy):
    assert read(nvml.hopper(**use)).gpus[0].busy is busy


@pytest.mark.parametrize(
    ("use", "ratios"),
    [
        ({"utilization": 100, "memory_utilization": 7}, (1.0, 0.07)),
        ({}, (0.0, 0.0)),
        ({"utilization": 2**32 - 1}, (None, 0.0)),
        ({"failing": {"GetUtilizationRates": nvml.UNSUPPORTED}}, (None, None)),  # as in MIG mode
    ],
)
def test_the_shares_of_time_in_kernels_and_in_memory(read, use, ratios):
    (gpu,) = read(nvml.hopper(**use)).gpus
    assert (gpu.kernel_ratio, gpu.memory_ratio) == ratios


def test_a_failing_call_costs_only_itself(read):
    report = read(nvml.a100(failing={"GetPcieReplayCounter": nvml.UNKNOWN, "GetNvLinkErrorCounter": nvml.UNKNOWN}))
    (gpu,) = report.gpus
    assert (gpu.pcie_replays, gpu.nvlinks.errors, gpu.pcie.width, gpu.nvlinks.states) == (None, {}, 8, [1] * 12)
    assert [(unread.subject, unread.reason) for unread in report.unread] == [("gpu0", "NVLink, PCIe: Unknown Error")]


def test_clock_events_on_an_old_driver(read):
    gpu = nvml.a100(failing={"GetCurrentClocksEventReasons": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND})
    assert read(gpu).gpus[0].clock_event_reasons == ["power_cap"]


def test_a_lost_gpu_is_named_left_alone_and_found_again(monkeypatch, tmp_path):
    skip = shiftable_clock(monkeypatch)
    nvml.install(monkeypatch, gpu := nvml.hopper(), nvml.hopper())
    with sampler_of(tmp_path) as sampler:
        sampler.read()
        gpu.lost = True
        sampler.read()
        calls = gpu.calls
        report = as_received(sampler.read())
        assert gpu.calls == calls
        assert [(each.uuid, each.busy) for each in report.gpus] == [("GPU-0", None), ("GPU-1", False)]
        assert [(unread.subject, unread.reason) for unread in report.unread] == [("gpu0", "GPU is lost")]
        assert (status(report, "nvml").state, status(report, "nvml").detail) == ("failed", "gpu0: GPU is lost")
        gpu.lost = False
        skip(61)
        assert sampler.read().gpus[0].busy is False


def test_a_hung_gpu_stops_nothing_else(monkeypatch, tmp_path):
    nvml.install(monkeypatch, gpu := nvml.hopper(), nvml.hopper())
    add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path, patience_seconds=0.5) as sampler:
        sampler.read()
        gpu.gate = threading.Event()
        try:
            sampler.read()
            calls = gpu.calls
            report = sampler.read()
            assert gpu.calls == calls
        finally:
            gpu.gate.set()
        assert [(each.uuid, each.busy) for each in report.gpus] == [("GPU-0", None), ("GPU-1", False)]
        assert [unread.subject for unread in report.unread] == ["gpu0"]
        assert report.ports[0].state == "ACTIVE"
        eventually(lambda: not sampler.read().unread)


def test_a_start_that_hangs_stops_nothing_else(monkeypatch, tmp_path):
    library, gate, starts = nvml.install(monkeypatch, nvml.hopper()), threading.Event(), []
    library.nvmlInitWithFlags = lambda _: (starts.append(1), gate.wait(), nvml.OK)[-1]
    add_device(tmp_path, "mlx5_0")
    with sampler_of(tmp_path, patience_seconds=0.3) as sampler:
        try:
            eventually(lambda: [source.state for source in sampler.read().sources[:3]] == ["ok", "ok", "hung"])
            assert status(sampler.read(), "nvml").state == "hung"
        finally:
            gate.set()
        eventually(lambda: sampler.read().gpus)
    assert len(starts) == 1


@pytest.mark.parametrize(
    ("code", "state"),
    [(pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "absent"), (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "failed")],
)
def test_a_driver_that_comes_later(monkeypatch, tmp_path, code, state):
    skip = shiftable_clock(monkeypatch)
    library = nvml.install(monkeypatch, nvml.hopper())
    library.init_code = code
    with sampler_of(tmp_path) as sampler:
        assert status(sampler.read(), "nvml").state == state
        library.init_code = nvml.OK
        assert not sampler.read().gpus
        skip(61)
        assert len(sampler.read().gpus) == 1
