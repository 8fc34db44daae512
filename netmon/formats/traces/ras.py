"""Reads an answer of NCCL's RAS subsystem, as JSON or as the text that `ncclras -v` prints."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from netmon.base.errors import DamagedError
from netmon.model.failures import Absence, Launched
from netmon.model.report import MAX_RANKS, RollCall

# NCCL 2.28.7 to 2.29.1 leave out this comma in the entry of a missing rank.
_LACKS_COMMA = re.compile(r'("nvml_dev":\s*\d+)(?=\s*")')
_IN_PROGRESS = 7  # This result of NCCL is no error.
_TOTALS = re.compile(r"\(total\)[^\S\n]*\n\s*\d+ +\S+ +\S+ +\d+ +(\d{1,6})\b")
_GROUP = re.compile(r"^ *(\d+) +\d+ +\S+ +\S+ +(\d{1,6}) +\d+ +[A-Z]", re.MULTILINE)
_PROBLEM = re.compile(r"^#(\d+)-\d+ \(\w+\) (INCOMPLETE|ERROR) *\n((?: +\S.*\n?)*)", re.MULTILINE)
_RANK = re.compile(r"Rank (\d{1,6}) -- GPU .{1,40} on node (\S+)")
_SILENT = re.compile(r"(?:Missing communicator data from|considered dead) .{0,80}\n((?: *(?:Rank|Process) .*\n)*)")
_PROCESS = re.compile(r"Process \d+ on node (\S{1,100})")
_COUNTS = re.compile(r"have different (\w{1,40}) operation counts *\n((?: *(?:Rank \d|\d+ ranks).*\n)+)")
_LAUNCHED = re.compile(r"(?:(\d{1,6}) ranks have|Rank \d+ has) (?:launched up to operation (\d{1,15})\b|not launched)")
_NAMED = re.compile(r"Rank (\d{1,6}) (?:.* on node (\S{1,100}))?")
# A log holds an answer, or a part of one, where it has one of these.
MARKS = (
    "Job summary",
    "Communicator ranks have different",
    "Missing communicator data",
    "considered dead",
    "managed by",
)


class _Status(Struct):
    async_error: int = 0


class _Rank(Struct):
    rank: int
    host: str
    pid: int
    cuda_dev: int = 0
    status: _Status = msgspec.field(default_factory=_Status)


class _Communicator(Struct):
    size: Annotated[int, Meta(gt=0, le=MAX_RANKS)]
    ranks: list[_Rank] = []
    missing_ranks: list[_Rank] = []


class _Answer(Struct):
    communicators: list[_Communicator] = []


def parse_json(text: str) -> RollCall | None:
    """Returns None if no communicator holds all the GPUs, since the ranks of the others are not the job's."""
    try:
        communicators = msgspec.json.decode(_LACKS_COMMA.sub(r"\1,", text), type=_Answer).communicators
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(str(error)) from None
    gpus = {(one.host, one.pid, one.cuda_dev) for own in communicators for one in own.ranks + own.missing_ranks}
    world = next((own for own in communicators if own.size >= len(gpus)), None)
    if world is None:
        return None
    return RollCall(
        size=world.size,
        missing={one.rank for one in world.missing_ranks},
        hosts={one.rank: one.host for one in world.ranks + world.missing_ranks},
        has_errors=any(one.status.async_error not in (0, _IN_PROGRESS) for own in communicators for one in own.ranks),
    )


def parse_text(text: str) -> RollCall | None:
    """Returns None as `parse_json` does."""
    if not (totals := _TOTALS.search(text)):
        raise DamagedError("it has no job summary")
    size = int(totals[1])
    worlds = {group for group, ranks in _GROUP.findall(text) if int(ranks) == size}
    problems = _PROBLEM.findall(text)
    blocks = [(kind, _RANK.findall(lines)) for group, kind, lines in problems if group in worlds]
    missing = {int(rank) for kind, named in blocks if kind == "INCOMPLETE" for rank, _ in named}
    # With many missing, the text gives only their number.
    if not worlds or (not missing and any(kind == "INCOMPLETE" for kind, _ in blocks)):
        return None
    hosts = {int(rank): host for _, named in blocks for rank, host in named}
    return RollCall(size=size, missing=missing, hosts=hosts, has_errors=any(kind == "ERROR" for _, kind, _ in problems))


def absences(text: str) -> Iterator[Absence]:
    """Yields who gives no answer. Ranks are left out, since each communicator numbers its own."""
    named = "".join(_SILENT.findall(text))
    if hosts := {host for _, host in _RANK.findall(named)}.union(_PROCESS.findall(named)):
        yield Absence(tool="NCCL RAS", kind="silent", about="", hosts=sorted(hosts))


def uneven_counts(text: str) -> dict[str, list[Launched]]:
    """Returns how far the ranks are in each operation, for the first communicator in which they differ in it."""
    counts: dict[str, list[Launched]] = {}
    for operation, block in _COUNTS.findall(text)[:100]:
        groups: list[Launched] = []
        for line in block.splitlines():
            if found := _LAUNCHED.search(line):
                groups.append(Launched(operations=int(found[2] or 0), size=int(found[1] or 1)))
            if groups and (found := _NAMED.search(line)) and int(found[1]) < MAX_RANKS:
                groups[-1].hosts[int(found[1])] = found[2] or ""
        if len(groups) > 1:
            counts.setdefault(operation, groups)
    return counts
