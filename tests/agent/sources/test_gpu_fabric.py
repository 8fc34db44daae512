"""A GPU's clique and fabric health, through the real pynvml over a fake library."""

import ctypes
import uuid

import pynvml
import pytest

from netmon.model.report import GpuFabric
from tests.agent import fake_nvml as nvml
from tests.agent.fake_sysfs import read_once

CLUSTER = "9c6f00f3-53bf-49b5-a436-b66766c413c3"  # A zero byte would end it if it were read as text.
IN_A_RACK = {"state": 3, "cliqueId": 32766, "clusterUuid": (ctypes.c_ubyte * 16)(*uuid.UUID(CLUSTER).bytes)}
ALL_WELL = 0xAA  # A real GB200 gives this. Each field's 2 means "false".


@pytest.fixture
def read(monkeypatch, tmp_path):
    def read(fields, **changes):
        nvml.install(monkeypatch, nvml.blackwell(fabric=fields, **changes))
        report = read_once(tmp_path)
        assert not report.unread
        return report.gpus[0].fabric

    return read


@pytest.mark.parametrize(("version", "health"), [(1, None), (2, "healthy"), (3, "healthy")])
def test_every_version_of_the_call_gives_the_clique(read, version, health):
    fabric = read(IN_A_RACK | {"healthMask": ALL_WELL, "healthSummary": 1}, fabric_version=version)
    assert fabric == GpuFabric(state="completed", health=health, clique=f"{CLUSTER}.32766")


@pytest.mark.parametrize(
    ("field", "value", "health", "problem"),
    [
        ("DEGRADED_BW", "TRUE", "limited", "degraded bandwidth"),
        ("ROUTE_RECOVERY", "TRUE", "limited", "route recovery"),
        ("ROUTE_UNHEALTHY", "TRUE", "unhealthy", "an unhealthy route"),
        ("ACCESS_TIMEOUT_RECOVERY", "TRUE", "unhealthy", "access timeout recovery"),
        ("INCORRECT_CONFIGURATION", "INSUFFICIENT_NVLINKS", "unhealthy", "too few NVLinks"),
        ("INCORRECT_CONFIGURATION", "NONE", "healthy", None),
        ("PARTITION_ASSIGNED", "FALSE", "unhealthy", "no partition"),
        ("PARTITION_ASSIGNED", "TRUE", "healthy", None),
        ("GFM_STATE", "DISCONNECTED", "limited", "no connection to the fabric manager"),
        ("GFM_STATE", "CONNECTED", "healthy", None),
    ],
)
def test_a_driver_without_a_summary_is_judged_by_its_mask(read, field, value, health, problem):
    shift, width, bits = (
        getattr(pynvml, f"NVML_GPU_FABRIC_HEALTH_MASK_{name}")
        for name in (f"SHIFT_{field}", f"WIDTH_{field}", f"{field}_{value}")
    )
    fabric = read(IN_A_RACK | {"healthMask": ALL_WELL & ~(width << shift) | bits << shift}, fabric_version=2)
    assert (fabric.health, fabric.problems) == (health, [problem] if problem else [])


def test_a_board_a_card_and_an_old_driver_are_in_no_domain(read, monkeypatch):
    assert read({"state": 3, "cliqueId": 7}) == GpuFabric(state="completed")
    assert read({"state": 0}) is read({"state": 3, "status": nvml.UNSUPPORTED}) is None
    assert read(IN_A_RACK, failing=dict.fromkeys(("GetGpuFabricInfo", "GetGpuFabricInfoV"), nvml.UNSUPPORTED)) is None
    assert read(IN_A_RACK | {"status": nvml.UNKNOWN}).clique is read(IN_A_RACK | {"state": 2}).clique is None
    monkeypatch.delattr(pynvml, "nvmlDeviceGetGpuFabricInfoV")  # as in nvidia-ml-py 12.535
    assert read(IN_A_RACK).clique == f"{CLUSTER}.32766"
