"""Reads a GPU's registration in the NVSwitch fabric. Different drivers support different versions of the call."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any

import pynvml

from netmon.model.report import GpuFabric
from netmon_agent.sources.nvlink import UNSUPPORTED

_VERSION_MISMATCH = 25
_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
_HEALTH = {1: "healthy", 2: "unhealthy", 3: "limited"}
# For each field of the health mask: its shift, its bits, and what the driver's own summary makes of its bad values.
_MASK_FIELDS = (
    (0, 0x3, "limited", {1: "degraded bandwidth"}),
    (2, 0x3, "limited", {1: "route recovery"}),
    (4, 0x3, "unhealthy", {1: "an unhealthy route"}),
    (6, 0x3, "unhealthy", {1: "access timeout recovery"}),
    (
        8,
        0xF,
        "unhealthy",
        {
            2: "a wrong system GUID",
            3: "a wrong chassis serial number",
            4: "no partition",
            5: "too few NVLinks",
            6: "incompatible GPU firmware",
            7: "an invalid location",
            8: "an invalid GPU state",
        },
    ),
    (12, 0x3, "unhealthy", {2: "no partition"}),
    (14, 0x3, "limited", {2: "no connection to the fabric manager"}),
)
# These follow nvml.h. Older releases of nvidia-ml-py give the UUID 80 bytes or cut it at a zero, and lack version 3.
_COMMON = (
    ("clusterUuid", ctypes.c_ubyte * 16),
    ("status", ctypes.c_uint),
    ("cliqueId", ctypes.c_uint),
    ("state", ctypes.c_ubyte),
)


class InfoV1(ctypes.Structure):
    _fields_ = _COMMON


class InfoV2(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint), *_COMMON, ("healthMask", ctypes.c_uint))


class InfoV3(ctypes.Structure):
    _fields_ = (*InfoV2._fields_, ("healthSummary", ctypes.c_ubyte))


def read_fabric(handle: Any) -> GpuFabric | None:
    """Returns the GPU's fabric state, or None if it has no fabric to join."""
    for version, structure in ((3, InfoV3), (2, InfoV2), (1, InfoV1)):
        info = structure(version=version << 24 | ctypes.sizeof(structure)) if version > 1 else structure()
        if call := getattr(pynvml, "nvmlDeviceGetGpuFabricInfo" + "V" * (version > 1), None):
            try:
                call(handle, ctypes.byref(info))
            except pynvml.NVMLError as error:
                if error.value in (*UNSUPPORTED, _VERSION_MISMATCH):
                    continue
                raise
            return _described(info)
    return None


def _described(info: Any) -> GpuFabric | None:
    state = _STATES.get(info.state)
    if state != "completed":  # until then, the other fields mean nothing
        return GpuFabric(state=state) if state else None
    # With no NVSwitch, a registration completes as "not supported".
    if info.status == pynvml.NVML_ERROR_NOT_SUPPORTED:
        return None
    if info.status:
        return GpuFabric(state=state, error=str(pynvml.NVMLError(info.status)))
    mask, cluster = getattr(info, "healthMask", 0), bytes(info.clusterUuid)
    problems = {name: level for shift, bits, level, names in _MASK_FIELDS if (name := names.get(mask >> shift & bits))}
    by_mask = next((level for level in ("unhealthy", "limited") if level in problems.values()), "healthy")
    return GpuFabric(
        state=state,
        health=_HEALTH.get(getattr(info, "healthSummary", 0), by_mask if mask else None),
        problems=list(problems),
        # Boards whose NVLinks end inside the node all give a UUID of zeros.
        clique=f"{uuid.UUID(bytes=cluster)}.{info.cliqueId}" if any(cluster) else None,
    )
