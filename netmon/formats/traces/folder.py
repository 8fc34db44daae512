"""Reads a folder of what one run of a job left behind. Each file is known by its contents."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from netmon.base.errors import DamagedError, InputError, TooLargeError
from netmon.base.text import natural_key, open_text, read_bytes, read_text
from netmon.formats.traces import dumps, ras
from netmon.formats.traces.logs import read_log
from netmon.model.report import MAX_RANKS
from netmon.model.traces import RankTrace, Traces

MAX_FILES, MAX_DUMP_BYTES = 300_000, 64 << 20
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_PICKLE_START = re.compile("\ufffd[\x02-\x05]")  # Its first byte is no valid text.
_DUMP_KEY = re.compile(r'"(?:pg_config|pg_status|entries|comm_lib_version|nccl_comm_state)"')


class _File(NamedTuple):
    path: Path
    rank: int | None
    series: str  # The files of all ranks have this name, with * for the rank.


def read_traces(folder: Path) -> Traces:
    traces, found, damaged = Traces(), defaultdict[str, dict[int, RankTrace]](dict), []
    paths: dict[tuple[str, int], Path] = {}
    for file in _files(folder):
        try:
            trace = _read(file, traces)
        except dumps.NotADump:
            continue
        except DamagedError as error:
            damaged.append((file, str(error)))
            continue
        if trace:
            if file.rank is None or file.rank >= MAX_RANKS:
                raise InputError(
                    f"{file.path}: a dump does not hold its rank, so end its name with it, as in fr_3.json"
                )
            if (other := paths.setdefault((file.series, file.rank), file.path)) != file.path:
                raise InputError(f"{other} and {file.path} are both of rank {file.rank}: give the folder of one run")
            found[file.series][file.rank] = trace
    _choose(found, traces)
    traces.unreadable = {f.rank for f, _ in damaged if f.rank is not None and f.series in found} - traces.ranks.keys()
    problems = [
        f"{file.path.name} is damaged or cut short: {why}" for file, why in damaged if why or file.series in found
    ]
    if not (traces.ranks or traces.roll_calls or any(own.says_something for own in traces.logs.values())):
        nothing = "it holds no Flight Recorder dump, no answer of NCCL RAS, and no log with an error"
        raise InputError(f"{folder}: {next(iter(problems + traces.notes), nothing)}")
    traces.notes += [f"{problem.rstrip(': ')}." for problem in problems]
    return traces


def _files(folder: Path) -> list[_File]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder" if folder.exists() else f"{folder}: no such folder")
    paths = list(islice(folder.rglob("[!.]*"), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise TooLargeError(f"{folder} holds more than {MAX_FILES} files")
    return [
        _File(
            path,
            int(number[0]) if (number := _LAST_NUMBER.search(path.name)) else None,
            _LAST_NUMBER.sub("*", path.name),
        )
        for path in sorted(filter(Path.is_file, paths), key=natural_key)
    ]


def _read(file: _File, traces: Traces) -> RankTrace | None:
    """Returns a dump, and adds anything else to `traces`."""
    with open_text(file.path) as lines:
        head = lines.read(1024).lstrip()
    if not head:
        raise DamagedError("")  # That matters only if its name is a dump's.
    is_json = head.startswith("{")
    if is_json and '"nccl_version"' in head and '"communicators' in head:
        roll_call = ras.parse_json(read_text(file.path))
    elif is_json and _DUMP_KEY.search(head):
        return dumps.parse_json(read_text(file.path, MAX_DUMP_BYTES))
    elif _PICKLE_START.match(head) or file.path.suffix in (".pickle", ".pkl"):
        data = read_bytes(file.path, MAX_DUMP_BYTES)
        try:
            return dumps.parse_pickle(data)
        except (DamagedError, dumps.NotADump):
            raise
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from None
    elif "Job summary" in head and "NCCL version" in head:
        roll_call = ras.parse_text(read_text(file.path))
    else:
        if "\0" not in head:  # A checkpoint or a core file would take long to read.
            with open_text(file.path) as lines:
                read_log(lines, str(file.path), file.rank, traces)
        return None
    if roll_call:
        traces.roll_calls.append(roll_call)
    else:
        traces.notes.append(f"{file.path.name} does not list the ranks of the whole job, and was left out.")
    return None


def _choose(found: dict[str, dict[int, RankTrace]], traces: Traces) -> None:
    """Takes each rank's latest dump of each backend. The series with the most ranks decides which run is meant."""
    latest: dict[tuple[int, str], RankTrace] = {}
    for series, own in sorted(found.items(), key=lambda item: -len(item[1])):
        keyed = {(rank, _backend(trace)): trace for rank, trace in own.items()}
        if any(_are_of_two_runs(trace, latest[key]) for key, trace in keyed.items() if key in latest):
            traces.notes.append(f"The dumps {series} are of another run, and were left out.")
            continue
        traces.timed_out |= "timeout" in series
        for key, trace in keyed.items():
            latest[key] = max(latest[key], trace, key=_progress) if key in latest else trace
    if gloo := [trace for (_, backend), trace in latest.items() if backend == "gloo"]:
        _set_apart(gloo, [trace for (_, backend), trace in latest.items() if backend != "gloo"])
    for (rank, _), trace in latest.items():
        if other := traces.ranks.get(rank):
            calls = sorted(other.calls + trace.calls, key=lambda call: call.time_created_ns)
            trace = RankTrace(calls, other.members | {name: own for name, own in trace.members.items() if own})
        traces.ranks[rank] = trace


def _backend(trace: RankTrace) -> str:
    return trace.calls[0].backend if trace.calls else ""


def _set_apart(gloo: list[RankTrace], others: list[RankTrace]) -> None:
    """Sets Gloo's calls apart in each group that another backend uses too."""
    shared = {call.process_group[0] for trace in others for call in trace.calls}
    members = {name: ranks for trace in others for name, ranks in trace.members.items()}
    for trace in gloo:
        for call in trace.calls:
            if (name := call.process_group[0]) in shared:
                trace.members[call.set_apart()] = members.get(name, ())


def _progress(trace: RankTrace) -> tuple[int, int]:
    return trace.calls[-1].time_created_ns if trace.calls else 0, -sum(not call.is_done for call in trace.calls)


def _are_of_two_runs(one: RankTrace, other: RankTrace) -> bool:
    """True if a rank made the same collective at two times."""
    times, others = (
        {(c.process_group, c.collective_seq_id): c.time_created_ns for c in own.calls if c.is_collective}
        for own in (one, other)
    )
    return any(others.get(key, time_ns) != time_ns for key, time_ns in times.items())
