"""Reads a GPU's registration in the NVSwitch fabric. Different drivers support different versions of the call."""

from __future__ import annotations

import ctypes
from typing import Any

import pynvml

from netmon.model.report import GpuFabric
from netmon_agent.sources.nvlink import UNSUPPORTED

_VERSION_MISMATCH = 25
_CALLS = (
    ("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t"),  # the first with a health summary
    ("nvmlDeviceGetGpuFabricInfo", "c_nvmlGpuFabricInfo_t"),
)
_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
_HEALTH = {1: "healthy", 2: "unhealthy", 3: "limited"}


def read_fabric(handle: Any) -> GpuFabric | None:
    """Returns the GPU's fabric state, or None if it has no fabric to join."""
    for call, structure in _CALLS:
        if not (hasattr(pynvml, call) and hasattr(pynvml, structure)):
            continue
        info = getattr(pynvml, structure)()
        try:
            getattr(pynvml, call)(handle, ctypes.byref(info))
        except pynvml.NVMLError as error:
            if error.value in (*UNSUPPORTED, _VERSION_MISMATCH):
                continue
            raise
        state = _STATES.get(info.state)
        if state != "completed":  # until then, the other fields mean nothing
            return GpuFabric(state=state) if state else None
        # With no NVSwitch, a registration completes as "not supported".
        if info.status == pynvml.NVML_ERROR_NOT_SUPPORTED:
            return None
        failure = str(pynvml.NVMLError(info.status)) if info.status else None
        return GpuFabric(state=state, error=failure, health=_HEALTH.get(getattr(info, "healthSummary", 0)))
    return None
