"""Reads NVIDIA GPUs through NVML."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml
from msgspec.structs import replace

from netmon.model.counters import CLOCK_EVENTS
from netmon.model.links import BRIDGE_CARD
from netmon.model.report import Gpu, GpuFabric, NvLinks, PcieLink, Unread
from netmon_agent.settings import AgentSettings
from netmon_agent.sources.base import Job, Reading, Round, Source, Unavailable, error_pace
from netmon_agent.sources.gpu_fabric import read_fabric
from netmon_agent.sources.nvlink import UNSUPPORTED, LinkReader

SOURCE = "nvml"
_RETRY_SECONDS = 60.0
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
# An idle GPU uses a few MiB of memory, and the smallest CUDA context uses several hundred.
_BUSY_MEMORY_BYTES = 128 << 20


class NvmlSource(Source):
    name = SOURCE

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        super().__init__(settings, sysfs_root)
        self._started = self._start_now = False
        self._failure = "absent", ""
        self._retry_at = 0.0
        self._gpus: dict[str, GpuReader] = {}

    def must_start(self) -> bool:
        """Returns True if NVML is due to be started. A failed start is retried, because the driver may load later."""
        self._start_now = not self._gpus and time.monotonic() >= self._retry_at
        return self._start_now

    def jobs(self) -> dict[str, Job]:
        if self._start_now:
            self._start()
        if not self._gpus:
            raise Unavailable(*self._failure)
        return {name: gpu.read for name, gpu in self._gpus.items()}

    def stand_in(self, subject: str) -> Reading:
        return Reading(gpus=[replace(self._gpus[subject].identity)])

    def close(self) -> None:
        if self._started:
            self._started, self._gpus = False, {}
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _start(self) -> None:
        state, detail = "absent", "the NVIDIA driver sees no GPU"
        try:
            pynvml.nvmlInit()
            self._started = True
            versions = {"nvidia_driver": pynvml.nvmlSystemGetDriverVersion()}
            count, interval_seconds = pynvml.nvmlDeviceGetCount(), self.settings.interval_seconds
            self._gpus = {f"gpu{index}": GpuReader(index, interval_seconds, versions) for index in range(count)}
        except pynvml.NVMLError as error:
            absent = error.value in _NO_DRIVER
            state, detail = ("absent", f"no NVIDIA driver ({error})") if absent else ("failed", f"NVML: {error}")
        if not self._gpus:
            self.close()
            self._failure, self._retry_at = (state, detail), time.monotonic() + _RETRY_SECONDS


class GpuReader:
    def __init__(self, index: int, interval_seconds: float, versions: dict[str, str]) -> None:
        self.identity = Gpu(index=index)
        self._versions = versions
        self._handle: Any = None
        self._link_count = 0
        self._links_were_up = False
        self._fabric: GpuFabric | None = None
        self._errors = error_pace(interval_seconds)
        self._lost: tuple[str, float] | None = None  # why, and when to try again
        self._problems: dict[str, list[str]] = {}

    def read(self, turn: Round) -> Reading:
        reading = Reading(versions=self._versions)
        self._problems = {}
        if self._lost is None or turn.started >= self._lost[1]:
            try:
                reading.gpus.append(self._read(turn, reading))
                self._lost = None
            except pynvml.NVMLError as error:
                self._handle, self._lost = None, (str(error), turn.started + _RETRY_SECONDS)
        subject = f"gpu{self.identity.index}"
        if self._lost:
            reading.gpus.append(replace(self.identity))
            reading.failed, reading.note = True, f"{subject}: {self._lost[0]}"
            remedy = "look for an Xid in the kernel's log"
            reading.unread.append(Unread(source=SOURCE, subject=subject, reason=self._lost[0], remedy=remedy))
            return reading
        for problem, subjects in self._problems.items():
            reason = f"{', '.join(dict.fromkeys(subjects))}: {problem}"
            reading.unread.append(Unread(source=SOURCE, subject=subject, reason=reason))
        return reading

    def _read(self, turn: Round, reading: Reading) -> Gpu:
        if self._handle is None:
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(self.identity.index)
            self._errors.hasten()
        if self.identity.uuid is None or self.identity.name is None:
            self._identify()
        gpu = replace(self.identity)
        if use := self._ask("utilization", pynvml.nvmlDeviceGetUtilizationRates):
            gpu.kernel_ratio, gpu.memory_ratio = _ratio(use.gpu), _ratio(use.memory)
        gpu.busy = self._busy(gpu.kernel_ratio)
        is_due = self._errors.due(turn)
        gpu.nvlinks, reading.note = self._nvlinks(is_due)
        pcie = PcieLink(
            width=self._ask("PCIe", pynvml.nvmlDeviceGetCurrPcieLinkWidth) or None,
            max_width=self._ask("PCIe", pynvml.nvmlDeviceGetMaxPcieLinkWidth) or None,
            generation=self._ask("PCIe", pynvml.nvmlDeviceGetCurrPcieLinkGeneration) or None,
            max_generation=self._ask("PCIe", pynvml.nvmlDeviceGetMaxPcieLinkGeneration) or None,
        )
        gpu.pcie = None if pcie == PcieLink() else pcie
        gpu.pcie_replays = self._ask("PCIe", pynvml.nvmlDeviceGetPcieReplayCounter)
        reasons = self._ask("clock events", pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # its name before driver 535
            reasons = self._ask("clock events", pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if reasons is not None:
            gpu.clock_event_reasons = [name for bit, name in CLOCK_EVENTS.items() if reasons & bit]
        # A registration ends within seconds of a boot, and an old "in progress" would be a false alarm.
        if is_due or (self._fabric and self._fabric.state != "completed"):
            self._fabric = self._ask("fabric state", read_fabric)
        gpu.fabric = self._fabric
        return gpu

    def _identify(self) -> None:
        self.identity.uuid = self._ask("UUID", pynvml.nvmlDeviceGetUUID) or None
        self.identity.name = self._ask("name", pynvml.nvmlDeviceGetName) or None
        if pci := self._ask("PCI address", pynvml.nvmlDeviceGetPciInfo):
            self.identity.pci_address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"  # as sysfs spells it

    def _busy(self, kernel_ratio: float | None) -> bool | None:
        if self._ask("processes", pynvml.nvmlDeviceGetComputeRunningProcesses):
            return True
        # A container does not see the processes of other containers, but it sees their memory.
        # The first version of this call counts what the driver reserves as used.
        memory = self._ask("memory", pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        if memory is not None:
            return bool(memory.used > _BUSY_MEMORY_BYTES)
        # Utilization is only a last resort. It lags, so a finished probe looks like a job, and a job that is between
        # steps looks idle.
        return True if kernel_ratio else None

    def _nvlinks(self, with_errors: bool) -> tuple[NvLinks | None, str]:
        """Returns the GPU's links, or None and the reason that it has none to report."""
        reader = LinkReader(self._handle)
        if with_errors:  # the count never falls, so that a link that disappears is still queried
            self._link_count = max(self._link_count, reader.link_count())
        links = reader.read(self._link_count, with_errors) if self._link_count else None
        for code in reader.failures:
            self._problems.setdefault(str(pynvml.NVMLError(code)), []).append("NVLink")
        if links is None:
            return None, "" if reader.failures else "NVLink is not supported"
        self._links_were_up |= any(links.states)
        if not self._links_were_up and BRIDGE_CARD.search(self.identity.name or ""):
            return None, "no NVLink bridge is in use"
        if not any(links.states) and (self._ask("MIG mode", pynvml.nvmlDeviceGetMigMode) or [0])[0]:
            return None, "NVLink is off in MIG mode"
        return links, ""

    def _ask(self, subject: str, call: Callable[..., Any], *arguments: object) -> Any:
        """Returns the result of an NVML call, or None if it is unsupported or fails."""
        try:
            return call(self._handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                raise
            if error.value not in UNSUPPORTED:
                self._problems.setdefault(str(error), []).append(subject)
            return None


def _ratio(percent: int) -> float | None:
    """Any other value would make the collector refuse the whole report."""
    return percent / 100 if 0 <= percent <= 100 else None
