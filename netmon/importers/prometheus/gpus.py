"""Turns dcgm-exporter's series of one node into its GPUs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from netmon.importers.prometheus.names import GPU_FIELDS
from netmon.importers.prometheus.samples import Series, Times, column
from netmon.model.counters import CLOCK_EVENTS
from netmon.model.report import Gpu, NvLinks, PcieLink

_MAX_GPUS, _MAX_LANES, _MAX_JOBS = 128, 64, 1024
_BLANKS = range(0x7FFFFFF0, 0x80000000)  # DCGM gives these, and the like in 64 bits, for a field that it cannot read.


def gpus_at(series: Sequence[Series], times: Times) -> list[list[Gpu]]:
    """Returns the GPUs at each of these scrapes."""
    by_gpu: dict[int, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for own in series:
        if (index := own.labels.get("gpu", "")).isdecimal() and int(index) < _MAX_GPUS:
            by_gpu[int(index)][GPU_FIELDS[own.name]].append(own)
    found: list[list[Gpu]] = [[] for _ in times]
    for number, fields in sorted(by_gpu.items()):
        labels, made = next(iter(fields.values()))[0].labels, dict[object, Gpu]()
        columns = (column(copies, times) for copies in fields.values())
        for gpus, row in zip(found, zip(*columns, strict=True), strict=True):
            if row not in made:
                pairs = zip(fields, row, strict=True)
                if not (values := {name: n for name, n in pairs if n is not None and n not in _BLANKS and n < 1 << 62}):
                    continue
                made[row] = _gpu(number, labels, values)
            gpus.append(made[row])
    return found


def jobs_at(series: Sequence[Series], times: Times) -> list[list[str]]:
    """Returns the jobs at each of these scrapes. The exporter names them if its HPC job mapping is on."""
    by_job = defaultdict(list)
    for own in series:
        if job := own.labels.get("hpc_job"):
            by_job[job[:255]].append(own)
    columns = {job: column(by_job[job], times) for job in sorted(by_job)}
    return [[job for job, own in columns.items() if own[place] is not None][:_MAX_JOBS] for place in range(len(times))]


def _gpu(index: int, labels: Mapping[str, str], values: dict[str, int]) -> Gpu:
    gpu = Gpu(index=index, uuid=labels.get("UUID", "")[:255] or None, name=labels.get("modelName", "")[:255] or None)
    gpu.pcie_replays = values.get("pcie_replays")
    if "kernel_percent" in values:
        gpu.kernel_ratio, gpu.busy = min(values["kernel_percent"] / 100, 1.0), values["kernel_percent"] > 0
    if "memory_percent" in values:
        gpu.memory_ratio = min(values["memory_percent"] / 100, 1.0)
    if "reasons" in values:
        gpu.clock_event_reasons = [name for bit, name in CLOCK_EVENTS.items() if values["reasons"] & bit]
    if all(0 < values.get(name, 0) <= _MAX_LANES for name in ("width", "max_width")):
        gpu.pcie = PcieLink(width=values["width"], max_width=values["max_width"])
    if "crc_flit" in values or "crc_data" in values:
        values["crc"] = values.get("crc_flit", 0) + values.get("crc_data", 0)
    if kinds := [kind for kind in ("replay", "recovery", "crc") if kind in values]:
        gpu.nvlinks = NvLinks(errors={kind: [values[kind]] for kind in kinds})  # Each is the sum over its links.
    return gpu
