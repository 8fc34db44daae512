"""Stands in for libnvidia-ml.so, under the real pynvml. Only the GPU without NVLinks follows a capture."""

import threading
from dataclasses import dataclass, field

import pynvml

OK, INVALID, UNSUPPORTED, NO_PERMISSION, TOO_SMALL, LOST, UNKNOWN = 0, 2, 3, 4, 7, 15, 999
WRONG_VERSION = 25
MIB = 1 << 20


@dataclass
class FakeGpu:
    name: str
    states: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)  # link 0's value; each later link has one more
    error_counters: dict = field(default_factory=dict)
    has_state_field: bool = True
    has_count_field: bool = True
    processes: int = 0
    used_bytes: int | None = MIB
    utilization: int = 0
    memory_utilization: int = 0
    mig: int = 0
    failing: dict = field(default_factory=dict)  # return codes, by function
    numbers: dict = field(default_factory=dict)  # in place of _CONSTANTS
    fabric: dict | None = None  # the fields of nvmlGpuFabricInfo_t
    fabric_version: int = 3  # the newest that its driver knows
    lost: bool = False
    gate: threading.Event | None = None
    calls: int = 0


def a100(name="NVIDIA A100-SXM4-80GB", **changes):
    counters = {0: 1, 1: 2, 2: 3, 3: 4, 4: 5}
    return FakeGpu(name, [1] * 12, {138: 10, 139: 20}, counters, has_state_field=False, **changes)


def hopper(**changes):
    false_zeros = dict.fromkeys(range(32, 60), 0)
    fields = {138: 10, 139: 20, 161: 7, 162: 8, 163: 9} | false_zeros
    return FakeGpu("NVIDIA H100 80GB HBM3", [1] * 18, fields, {0: 7, 1: 8, 2: 9, 4: 0}, **changes)


def blackwell(**changes):
    fields = {202: 1000, 204: 2000, 206: 1, 207: 2, 208: 3, 209: 900, 210: 4, 211: 5, 212: 6, 213: 7, 214: 8, 221: 9}
    return FakeGpu("NVIDIA B200", [1] * 18, fields, **changes)


def without_nvlink(**changes):
    return FakeGpu("NVIDIA H200", **changes)


def install(monkeypatch, *gpus):
    library = Library(gpus)
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return library


def _put(reference, value):
    reference._obj.value = value
    return OK


def _number(argument):
    return getattr(argument, "value", argument)


_CONSTANTS = {
    "GetCurrPcieLinkGeneration": 5,
    "GetMaxPcieLinkGeneration": 5,
    "GetCurrPcieLinkWidth": 8,
    "GetMaxPcieLinkWidth": 16,
    "GetPcieReplayCounter": 1,
    "GetCurrentClocksEventReasons": 0x4,
    "GetCurrentClocksThrottleReasons": 0x4,
}


class Library:
    def __init__(self, gpus):
        self.gpus = gpus
        self.init_code = OK
        self.users = 0

    def nvmlInitWithFlags(self, _):
        self.users += self.init_code == OK
        return self.init_code

    def nvmlShutdown(self):
        self.users -= 1
        return OK

    def nvmlSystemGetDriverVersion(self, buffer, _):
        buffer.value = b"580.178.04"
        return OK

    def nvmlDeviceGetCount_v2(self, count):
        return _put(count, len(self.gpus))

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        handle._obj.index = index.value
        self.gpus[index.value].calls += 1
        return LOST if self.gpus[index.value].lost else OK

    def __getattr__(self, function):
        name = function.removeprefix("nvmlDevice")
        if name not in _CONSTANTS and not hasattr(Device, name):
            raise AttributeError(function)

        def call(handle, *arguments):
            gpu = self.gpus[handle.index]
            gpu.calls += 1
            if gpu.gate:
                gpu.gate.wait()
            if gpu.lost or name in gpu.failing:
                return gpu.failing.get(name, LOST)
            if name in _CONSTANTS:
                return _put(arguments[0], gpu.numbers.get(name, _CONSTANTS[name]))
            return getattr(Device(gpu, handle.index), name)(*arguments) or OK

        return call


@dataclass
class Device:
    gpu: FakeGpu
    index: int

    def GetName(self, buffer, _):
        buffer.value = self.gpu.name.encode()

    def GetUUID(self, buffer, _):
        buffer.value = b"GPU-%d" % self.index

    def GetPciInfo_v3(self, info):
        info._obj.bus = 0x1A + self.index

    def GetGpuFabricInfo(self, info, layout=pynvml.c_nvmlGpuFabricInfo_t):
        answer = layout.from_buffer(info._obj)  # It writes by NVIDIA's layout, whatever the caller's is.
        for name, value in (self.gpu.fabric or {}).items():
            if hasattr(answer, name):
                setattr(answer, name, value)

    def GetGpuFabricInfoV(self, info):
        layouts = {
            pynvml.nvmlGpuFabricInfo_v2: pynvml.c_nvmlGpuFabricInfo_v2_t,
            pynvml.nvmlGpuFabricInfo_v3: pynvml.c_nvmlGpuFabricInfo_v3_t,
        }
        if info._obj.version not in list(layouts)[: self.gpu.fabric_version - 1]:
            return WRONG_VERSION
        return self.GetGpuFabricInfo(info, layouts[info._obj.version])

    def GetMigMode(self, current, _):
        _put(current, self.gpu.mig)

    def GetComputeRunningProcesses_v3(self, count, processes):
        _put(count, self.gpu.processes)
        return TOO_SMALL if self.gpu.processes and processes is None else OK

    def GetMemoryInfo_v2(self, memory):
        memory._obj.used = self.gpu.used_bytes or 0
        return NO_PERMISSION if self.gpu.used_bytes is None else OK

    def GetUtilizationRates(self, rates):
        rates._obj.gpu, rates._obj.memory = self.gpu.utilization, self.gpu.memory_utilization

    def _lacks(self, link):
        if not self.gpu.states:
            return UNSUPPORTED
        return INVALID if link >= len(self.gpu.states) else OK

    def GetNvLinkState(self, link, active):
        return self._lacks(_number(link)) or _put(active, int(self.gpu.states[_number(link)] == 1))

    def GetNvLinkErrorCounter(self, link, which, value):
        if _number(which) not in self.gpu.error_counters:
            return UNSUPPORTED
        return self._lacks(_number(link)) or _put(value, self.gpu.error_counters[_number(which)] + _number(link))

    def GetFieldValues(self, _, answers):
        for answer in answers._obj:
            answer.value.ullVal = 0xDEAD << 32  # what a reader of the wrong member, or of a failure, would get
            answer.nvmlReturn = self._lacks(answer.scopeId) or self._field(answer) or OK

    def _field(self, answer):
        gpu = self.gpu
        if answer.fieldId == 91 and gpu.has_count_field:
            answer.valueType, answer.value.uiVal = 1, len(gpu.states)
        elif answer.fieldId == 165 and gpu.has_state_field:
            answer.valueType, answer.value.uiVal = 1, gpu.states[answer.scopeId]
        elif answer.fieldId in gpu.fields:
            answer.valueType, answer.value.ullVal = 3, gpu.fields[answer.fieldId] + answer.scopeId
        else:
            return UNSUPPORTED
        return OK
