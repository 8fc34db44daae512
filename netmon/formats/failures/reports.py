"""Reads what PyTorch's own tools conclude about a hang: fr_trace, TORCH_NCCL_DESYNC_DEBUG and monitored_barrier."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netmon.formats.failures.lines import message_of, rank_numbers
from netmon.model.failures import Absence

MARKS = (
    *("Not all ranks joining", "Collective sequence number", "mismatch in the collective", " at entry "),
    *("but didn't finish collective", "but didn't join collective", "failed to pass monitoredBarrier"),
)
# Up to PyTorch 2.6 the heading of a mismatch was `Collective 39 at entry 38 errors`.
_FLIGHT_RECORDER = re.compile(
    r"(Not all ranks joining|Collective seq|Collective(?= \d+ at entry)|mismatch in the collective)"
)
_NUMBER = re.compile(r"(?:number:?|record|^(?: collective)?) (\d{1,15})\b")
_OPERATION = re.compile(r"collective:? +\w+:(\w{1,60})")
_GROUP = re.compile(r"group(?: info)?:? +(\w{1,60}):(\w{0,60})")
_MISSING = re.compile(r"[mM]issing ranks: *[{\[]([\d, \n]+)")
_CULPRIT = re.compile(r"Culprit rank:? (\d+)|Found rank (\d+)")
_ERROR_TYPE = re.compile(r"Error type: (.{1,200}?)(?:, Culprit|\n|$)")
_DESYNC = re.compile(
    r"\[([\d, ]+)\] (?:finished collective #\d+, but didn't (join)|joined but didn't finish) collective #(\d{1,18})\b"
)
_BARRIER = re.compile(r"Ranks? ([\d, ]+) failed to pass monitoredBarrier")


def absences(text: str) -> Iterator[Absence]:
    parts = _FLIGHT_RECORDER.split(text)
    for start, block in zip(parts[1::2], parts[2::2], strict=True):
        number, operation, group = (pattern.search(block) for pattern in (_NUMBER, _OPERATION, _GROUP))
        about = (operation[1].strip("_") if operation else "collective") + (f" number {number[1]}" if number else "")
        if group:
            about += " of the default group" if group[2] == "default_pg" else f" of group {group[1]}"
        if start.startswith("Not all"):
            ranks = rank_numbers(found[1]) if (found := _MISSING.search(block)) else []
            yield Absence(tool="Flight Recorder", kind="absent", about=about, ranks=ranks)
        else:
            ranks = rank_numbers(" ".join(map("".join, _CULPRIT.findall(block))))
            detail = message_of(found[1]) if (found := _ERROR_TYPE.search(block)) else "the sizes do not add up"
            yield Absence(tool="Flight Recorder", kind="odd", about=about, ranks=ranks, detail=detail)
    for named, is_absent, count in _DESYNC.findall(text):
        about = f"collective number {count}"
        yield Absence(
            tool="PyTorch's desync report",
            kind="absent" if is_absent else "inside",
            about=about,
            ranks=rank_numbers(named),
        )
    for named in _BARRIER.findall(text):
        yield Absence(tool="PyTorch", kind="absent", about="a monitored barrier", ranks=rank_numbers(named))
