"""Reads `nvidia-smi nvlink` (the status and the error counters) and `nvidia-smi topo -m`."""

from __future__ import annotations

import re

from netmon.formats.logs.tools.base import Parser
from netmon.model.tools import MAX_ITEMS, GpuPaths, ListedGpu, ToolOutput

_GPU = re.compile(r"\bGPU (\d{1,2}): ([^(]{1,80}?) ?(?:\(UUID: ?([^)]{0,60})\)?|$)")
_STATUS = re.compile(r"\bLink (\d{1,2}): (?:[\d.]{1,12} GB/s|\S{0,5}(inactive)\S{0,5})$")
_COUNTER = re.compile(r"\bLink (\d{1,2}): ([A-Za-z ]{1,40}): (\d{1,20})$")
# The values are those of NVLINK_ERRORS. The other counters are of traffic, or of errors that FEC has corrected.
_ERRORS = {
    "replay errors": "replay",
    "recovery errors": "recovery",
    "crc errors": "crc",
    "ecc errors": "ecc",
    "crc flit errors": "crc",
    "crc data errors": "crc",
    "rx errors": "receive",
    "malformed packet errors": "receive",
    "buffer overrun errors": "receive",
    "symbol errors": "symbol",
    "local link integrity errors": "integrity",
    "tx discards": "discard",
    "link recovery successful events": "recovery",
    "link recovery failed events": "recovery_failed",
}
_PATH = re.compile(r"X|NV\d{1,2}|SYS|SOC|NODE|PHB|PXB|PIX|C2C")
_ROW = re.compile(r"\bGPU(\d{1,2}) (.*)")


class NvLinks(Parser):
    marks = ("(UUID: ", "Link 0: ", "all links are inActive", "all links are inactive")

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._named: dict[str | None, ListedGpu] = {}  # `nvidia-smi -L` names GPUs too, so these wait for a link.

    def line(self, host: str | None, line: str) -> None:
        if "GPU " in line and (found := _GPU.search(line[:300])) and len(self._named) < MAX_ITEMS:
            self._named[host] = ListedGpu(int(found[1]), found[2], found[3] or "")
        elif "all links are inactive" in line.lower():
            self._gpu(host).has_no_links = True
        elif found := _STATUS.search(line):
            last = self._output.gpus.last(host)
            self._gpu(host, bool(last and int(found[1]) in last.is_up)).is_up[int(found[1])] = not found[2]
        elif (found := _COUNTER.search(line)) and (kind := _ERRORS.get(found[2].lower())):
            errors, key = self._gpu(host).errors, (kind, int(found[1]))
            errors[key] = max(errors.get(key, 0), int(found[3]))

    def _gpu(self, host: str | None, is_next: bool = False) -> ListedGpu:
        gpus = self._output.gpus
        if named := self._named.pop(host, None):
            return gpus.add(host, str(named.index), named)
        return (not is_next and gpus.last(host)) or gpus.add(host, "", ListedGpu(None))


class Matrix(Parser):
    marks = ("CPU Affinity", "GPU0 X", "GPU0  X", "GPU0   X", "GPU0     X")

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._gpus = 0

    def line(self, host: str | None, line: str) -> None:
        if not (found := _ROW.search(line)):
            return
        cells = found[2].split()
        if not _PATH.fullmatch(cells[0]):
            self._gpus = len(re.findall(r"GPU\d", line)) if found[1] == "0" else self._gpus
            return
        paths = [cell for cell in cells if _PATH.fullmatch(cell)]
        # Without its heading, or with a cell missing, a row does not show which columns are adapters.
        if self._gpus <= len(paths) and "X" in paths[: self._gpus] and paths.index("X") == int(found[1]):
            self._output.paths.add(host, found[1], GpuPaths(paths[: self._gpus], paths[self._gpus :]))
