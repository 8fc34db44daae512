"""Finds what `netmon-agent watch` recorded on each node, and puts the parts of each run together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.base.ranges import check_ranges
from netmon.base.text import natural_key, to_text
from netmon.model.logs import WATCH_FILE, Log, Watched


def add_recordings(logs: list[Log], folder: Path) -> bool:
    """Adds a folder's recordings to `logs`, and returns False if it has none.

    The folder may hold the recording of one node, of one run or of several runs.
    """
    files = [*folder.glob(WATCH_FILE), *folder.glob(f"*/{WATCH_FILE}")]
    if not any(path.is_file() for path in folder.iterdir()):  # a folder that has files is a folder of logs
        files += folder.glob(f"*/*/{WATCH_FILE}")
    for watched in _in_order(files):
        _join(logs, watched)
    return bool(files)


def _in_order(files: list[Path]) -> Iterator[Watched]:
    """Yields the recordings folder by folder, and by start time within a folder.

    When several jobs overlap in time, each folder holds one of them.
    """
    for folder in sorted({file.parent.parent for file in files}, key=natural_key):
        yield from sorted((_read_watched(f) for f in files if f.parent.parent == folder), key=lambda w: w.started_at)


def _read_watched(path: Path) -> Watched:
    try:
        watched = msgspec.json.decode(to_text(path.read_bytes()), type=Watched)
        check_ranges(msgspec.to_builtins(watched), WATCH_FILE)
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        raise InputError(f"{path} is damaged, or from a newer netmon: {error}") from None
    return watched


def watched_log(parts: list[Watched]) -> Log:
    return Log(
        name=f"{parts[0].program} on {brief(part.node for part in parts)}",
        sections=[section for part in parts for section in part.sections],
        probe=next((part.probe for part in parts if part.probe), None),
        watched=parts,
    )


def _stated_nodes(parts: Iterable[Watched]) -> set[int]:
    """Returns the node counts that benchmarks state. A training job may state the count of only one of its groups."""
    return {section.nodes for part in parts for section in part.sections if section.nodes and section.rates}


def _is_part_of(new: Watched, parts: list[Watched]) -> bool:
    """Returns True if `new` belongs to the same run as `parts`.

    Commands that ran mostly at the same time are one run, unless their node counts show two separate jobs.
    """
    nodes, stated, own = {part.node for part in parts}, _stated_nodes(parts), _stated_nodes([new])
    if stated and ((own and stated.isdisjoint(own)) or 1 < max(stated) < len(nodes | {new.node})):
        return False
    return any(
        min(old.ended_at, new.ended_at) - max(old.started_at, new.started_at)
        >= min(old.ended_at - old.started_at, new.ended_at - new.started_at) / 2
        for old in parts
    )


def _join(logs: list[Log], new: Watched) -> None:
    for index, log in enumerate(logs):
        if _is_part_of(new, log.watched):
            logs[index] = log if new in log.watched else watched_log([*log.watched, new])
            return
    logs.append(watched_log([new]))
