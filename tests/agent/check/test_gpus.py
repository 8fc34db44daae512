import time

import pytest

from netmon_agent.sources import kernel_log, platform
from tests.agent import fake_nvml
from tests.agent.check.bench import COMPUTE, FULL_WIDTH
from tests.agent.fake_sysfs import write


def test_gpus_without_nvlinks_or_with_fewer_pass(node, monkeypatch):
    fake_nvml.install(monkeypatch, fake_nvml.without_nvlink(numbers=FULL_WIDTH))
    health = node.check()
    assert (health["status"], health["by_name"]["nvlinks"]["observed"]) == ("healthy", "none")
    cards = [fake_nvml.FakeGpu("NVIDIA H100 PCIe", [1] * 12 + [0] * 6, numbers=FULL_WIDTH) for _ in range(2)]
    fake_nvml.install(monkeypatch, *cards)
    assert node.check()["status"] == "healthy"


def test_a_dead_nvlink_fails(node, gpus):
    assert node.check()["status"] == "healthy"
    gpus[1].states[3] = 0
    assert node.check()["summary"] == "GPU 1 of n1 has 17 of its 18 NVLinks up"


def test_nvlink_errors_count_from_the_last_check(node, gpus):
    node.check()
    gpus[0].error_counters[1] += 5
    assert node.check()["faults"] == [("nvlink_errors", "warning")]


def test_another_jobs_gpus_are_not_compared(node, gpus):
    node.check()
    node.edit_state(lambda memory: memory["readings"][0]["gpus"][0].update(uuid="GPU-other"))
    gpus[0].error_counters[1] += 5
    assert node.check()["status"] == "healthy"


def test_an_idle_gpu_may_lower_its_generation_but_not_its_width(node, gpus):
    gpus[0].numbers |= {"GetCurrPcieLinkGeneration": 1, "GetCurrentClocksEventReasons": 1}
    assert node.check()["status"] == "healthy"
    gpus[0].numbers["GetCurrPcieLinkWidth"] = 4
    assert node.check()["faults"] == [("pcie_degraded", "critical")]


@pytest.mark.parametrize(
    ("fabric", "old_driver", "severity", "words"),
    [
        ({"state": 2}, False, "critical", "in progress"),
        ({"state": 2}, True, "critical", "in progress"),
        ({"state": 3, "status": 999}, False, "critical", "failed (Unknown Error)"),
        ({"state": 3, "healthSummary": 2}, False, "critical", "unhealthy"),
        ({"state": 3, "healthSummary": 3}, False, "warning", "limited"),
        ({"state": 3, "healthMask": 0xA9}, False, "warning", "limited (degraded bandwidth)"),
    ],
)
def test_fabric_state(node, gpus, fabric, old_driver, severity, words):
    gpus[1].fabric = fabric
    gpus[1].failing = {"GetGpuFabricInfoV": 25} if old_driver else {}
    health = node.check()
    assert health["faults"] == [("nvlink_fabric", severity)]
    assert f"GPU 1 of n1 is {words}" in health["summary"]


def test_a_lost_gpu_fails_and_a_broken_driver_does_not(node, gpus, monkeypatch):
    fake_nvml.install(monkeypatch).init_code = 18  # the library and the driver differ
    assert node.check()["status"] == "unknown"
    fake_nvml.install(monkeypatch, *gpus)
    gpus[1].lost = True
    assert node.check()["summary"] == "GPU 1 of n1 has fallen off the PCIe bus"


@pytest.mark.parametrize(
    ("priority", "age_seconds", "text", "severity"),
    [
        (4, 0, "149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 09 (0x025525c6)", "critical"),
        (4, 0, "74, pid=7, name=train, NVLink: fatal error detected on link 4", "critical"),
        (4, 0, "145, pid=7, name=a Fatal XC0 i0, RLW_SRC_TRACK Nonfatal XC1 i0 Link 12", "warning"),
        (4, 8, "149, NETIR_LINK_EVT Fatal XC0 i0 Link 09", None),
        (4, 0, "13, pid=7, name=train, Graphics Exception", None),
        (12, 0, "149, NETIR_LINK_EVT Fatal XC0 i0 Link 09", None),  # a process wrote it
    ],
)
def test_xids(node, gpus, priority, age_seconds, text, severity):
    node.configure(check="xid_window_seconds = 7")
    assert node.check()["by_name"]["xids"]["result"] == "unknown"
    at_us = int((time.monotonic() - age_seconds) * 1e6)
    kernel_log.KMSG.write_text(
        f"6,1,5,-;hello\n KEY=value\n{priority},2,{at_us},-;NVRM: Xid (PCI:0000:1b:00): {text}\n"
    )
    health = node.check()
    assert health["by_name"]["xids"]["result"] == (severity or "ok")
    assert health["summary"].startswith("GPU 1 of n1 logged" if severity else "No fault")


def place(node, path, numa, files=None):
    """Adds a PCI function under its bridges, each given by its bus number."""
    folder = node.root / "devices/pci0000:00"
    (node.root / "bus/pci/devices").mkdir(parents=True, exist_ok=True)
    for bus in path:
        folder /= f"0000:{bus:02x}:00.0"
        if not folder.exists():
            write(folder, {"numa_node": numa, "config": bytes(4096)})
            (node.root / "bus/pci/devices" / folder.name).symlink_to(folder)
    write(folder, files or {})
    return folder


def lay_out(node, second_numa=0):
    """GPU 0 shares a switch with every adapter, and GPU 1 is under another root port."""
    place(node, (1, 2, 3, 0x1A), 0)
    place(node, (5, 0x1B), second_numa)
    link = {"current_link_width": 16, "max_link_width": 16}
    link |= {"current_link_speed": "32.0 GT/s PCIe", "max_link_speed": "32.0 GT/s PCIe"}
    for number, name in enumerate(COMPUTE):
        (node.device(name) / "device").symlink_to(place(node, (1, 2, 4, 0x40 + number), 0, link))


def with_acs(control):
    """A capability of another kind comes first, and points to ACS at 0x140."""
    config = bytearray(4096)
    config[0x100:0x104] = (0x140 << 20 | 0x10001).to_bytes(4, "little")
    config[0x140:0x148] = bytes([0x0D, 0, 1, 0, 0x5F, 0, control, 0])
    return {"config": bytes(config)}


def test_acs_counts_only_between_a_gpu_and_its_adapter(node, gpus, monkeypatch):
    lay_out(node)
    place(node, (1,), 0, with_acs(0x1D))
    place(node, (1, 2, 3), 0, with_acs(0))
    assert node.check()["by_name"]["acs"]["result"] == "ok"
    place(node, (1, 2, 3), 0, {"config": bytes(64)})
    assert node.check()["by_name"]["acs"]["result"] == "unknown"
    place(node, (1, 2, 3), 0, with_acs(0x1D))
    health = node.check()
    assert health["status"] == "degraded"
    assert "1 of 2 PCIe bridges (0000:03:00.0)" in health["summary"]
    node.configure(check='skip = ["acs"]')
    assert "acs" not in node.check()["by_name"]
    node.configure()
    monkeypatch.setattr(platform, "is_virtual", lambda: True)
    assert node.check()["by_name"]["acs"]["result"] == "info"


@pytest.mark.parametrize(("numa", "result"), [(0, "ok"), (1, "warning"), (-1, "unknown")])
def test_each_gpu_needs_a_nearby_adapter(node, gpus, numa, result):
    lay_out(node, numa)
    assert node.check()["by_name"]["affinity"]["result"] == result


def test_a_narrow_adapter_fails(node, gpus):
    lay_out(node)
    write((node.device("mlx5_4") / "device").resolve(), {"current_link_width": 8})
    assert node.check()["summary"] == "mlx5_4 of n1 runs its PCIe link at Gen5 x8, and can do Gen5 x16"


@pytest.mark.parametrize(
    ("files", "result"),
    [
        ({"nvidia/taint": "POE", "nvidia_peermem/version": "580"}, "ok"),
        ({"nvidia/taint": "OE"}, "unknown"),
        ({"nvidia/taint": "POE"}, "warning"),
    ],
)
def test_gpudirect(node, gpus, files, result):
    write(node.root / "module", files)
    assert node.check()["by_name"]["gpudirect"]["result"] == result


@pytest.mark.parametrize(
    ("limit", "job", "result"), [(None, True, "ok"), (65536, False, "info"), (65536, True, "warning")]
)
def test_memlock_is_a_warning_only_inside_a_job(node, monkeypatch, limit, job, result):
    monkeypatch.setattr(platform, "memlock_bytes", lambda: limit)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    if job:
        monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert node.check()["by_name"]["memlock"]["result"] == result
