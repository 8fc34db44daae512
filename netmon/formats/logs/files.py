"""Reads a log file or a folder of logs, and detects whether each is text or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import msgspec

from netmon.base.errors import InputError, TooLargeError
from netmon.base.ranges import check_ranges
from netmon.base.text import file_name, natural_key, open_text, plain
from netmon.formats.logs import recordings
from netmon.formats.logs.base import LogFormat, log_formats
from netmon.formats.logs.pointers import pointer_for, pointer_for_folder
from netmon.formats.logs.reader import MAX_LINE_CHARS, LogReader
from netmon.formats.pastes import unwrapped, without_markup
from netmon.model.logs import Log, Section
from netmon.model.scaling import Scaling

_PIECE_CHARS = 1 << 20
MAX_DOCUMENT_CHARS = 64 << 20
# This matches "4nodes.log", "run-2-node.txt" and "nodes-08.log". It does not match "node1.log" or "rack2-node3.log",
# which name one node.
_NAME_NODES = re.compile(r"(?<![a-z\d.])(\d{1,5})[-_]?nodes?(?![a-z\d])(?![-_]\d+\b)|(?<![a-z])nodes[-_=]?(\d{1,5})\.")
_PROBE_JSON_START = '"verdict"'


class NotALog(InputError):
    """The file has no output of any tool that netmon knows."""


def read_logs(paths: Iterable[Path]) -> list[Log]:
    """Returns the logs in the order given. The recordings of one command on several nodes become one log."""
    logs: list[Log] = []
    refusals = []
    for path in paths:
        try:
            is_folder = str(path) != "-" and path.is_dir()
            if not (is_folder and recordings.add_recordings(logs, path)):
                logs += _read_folder(path) if is_folder else [read_log(path)]
        except NotALog as error:
            refusals.append(error)
            logs.append(Log(name=file_name(path), sections=[Section(notes=["it has no result and no error"])]))
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
    # Among the logs of a job that failed, a rank that was killed leaves one that says nothing.
    if refusals and not any(own.errors and own.errors.says_something for log in logs for own in log.sections):
        raise refusals[0]
    return logs


def _read_folder(folder: Path) -> list[Log]:
    if (folder / "reports.jsonl").exists():
        raise InputError(f"{folder} is a recording with no finished command in it: read it with netmon replay")
    if pointer := pointer_for_folder(folder):
        raise InputError(f"{folder} {pointer}")
    files = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
    if not files:
        raise InputError(f"{folder} holds no logs and no recording of netmon-agent watch")
    files.sort(key=natural_key)
    logs, others = [], {}
    for path in files:
        try:
            logs.append(read_log(path))
        except NotALog as error:  # such as Slurm's empty .err files
            others[path.name] = error
    if not logs:
        raise next(iter(others.values()))
    if others:
        names = ", ".join(list(others)[:6]) + (f" and {len(others) - 6} more" if len(others) > 6 else "")
        notes = [f"these files have no results and were left out: {names}"]
        # A file's name may give a node count, which shows that a run is missing.
        sections = [Section(heading_nodes=nodes, notes=notes) for nodes in dict.fromkeys(map(_named_nodes, others))]
        logs.append(Log(name=str(folder), sections=sections))
    return logs


def _named_nodes(file_name: str) -> int | None:
    found = _NAME_NODES.search(file_name.lower())
    return int(found[1] or found[2]) or None if found else None


def read_log(path: Path) -> Log:
    """Reads one log. The path `-` is standard input."""
    with open_text(path) as file:
        log = _parse(file)
    log.name, log.name_nodes = file_name(path), _named_nodes(path.name)
    return log


def _parse(file: TextIO) -> Log:
    head = file.read(_PIECE_CHARS)
    start = plain(head[:8192])
    if _find_json(start):
        document = head + file.read(MAX_DOCUMENT_CHARS)
        if len(document) > MAX_DOCUMENT_CHARS:
            raise TooLargeError(f"the JSON is larger than {MAX_DOCUMENT_CHARS >> 20} MiB")
        return parse_document(plain(document))
    head = unwrapped(without_markup(head), [kind for known in log_formats() for kind in known.long_lines])
    reader = LogReader()
    for piece in chain([head], iter(lambda: file.read(_PIECE_CHARS), "")):
        reader.feed(piece + file.readline(MAX_LINE_CHARS))
    sections, readings, tools = reader.finish(), reader.readings(), reader.tool_output()
    if not readings and not tools and not any(map(_says_something, sections)):
        if notes := [note for section in sections for note in section.notes]:
            raise InputError(notes[0])
        if pointer := pointer_for(plain(head)):
            raise NotALog(pointer)
        if reason := next(filter(None, (known.why_no_result(start) for known in log_formats())), None):
            raise InputError(reason)
        names = ", ".join(name for known in log_formats() for name in known.names)
        raise NotALog(f"it holds no results of {names} or a netmon probe" if start.strip() else "it is empty")
    return Log(name="", sections=sections, readings=readings, tools=tools)


def _says_something(section: Section) -> bool:
    about_job = section.job.keys() - {"nodes", "gpus", "gpus_per_node"}
    started = section.hosts and section.notes  # One run that hung must not stop the other logs from being read.
    if section.errors and section.errors.says_something:
        return True
    return bool(section.is_run or about_job or section.signs or section.transports or section.adapters or started)


def _find_json(text: str) -> tuple[int, type[LogFormat] | None] | None:
    """Returns where the first known JSON document starts, and its format. The format of a netmon probe is None."""
    patterns = {_PROBE_JSON_START: None, **{known.json_start: known for known in log_formats() if known.json_start}}
    starts = [
        (found.start(), known)
        for pattern, known in patterns.items()
        if (found := re.search(rf"^\{{\s*(?:{pattern})", text, re.MULTILINE))
    ]
    return min(starts, key=lambda start: start[0], default=None)


def parse_document(text: str) -> Log:
    """Returns the log in the JSON of a benchmark or of a netmon probe. Other lines may surround the JSON."""
    found = _find_json(text)
    if not found:
        raise InputError("it holds no JSON of a benchmark or of a netmon probe")
    start, known = found
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)  # msgspec is stricter, but cannot find the end
        document = msgspec.json.decode(text[start:end])
        if known:
            return Log(name="", sections=[known.parse_json(document)])
        check_ranges(document, "result")
        probe = msgspec.convert(document, Scaling)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the JSON is damaged or cut short: {error}") from None
    if any(run.tool != "netmon" for run in probe.runs):
        raise InputError("this is the output of netmon explain: give the logs that it was made from")
    return Log(name="", probe=probe)
