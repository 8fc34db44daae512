"""Puts the reports of any number of files into one order of time, which one wrong `time` cannot upset."""

from __future__ import annotations

import heapq
import logging
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter

import msgspec

from netmon.base.errors import InputError
from netmon.model.report import Report
from netmon.state.recorded import Placed
from netmon.storage.spool import Entry, pack_blocks, read_spool

log = logging.getLogger(__name__)
_MAX_OPEN_FILES = 8
_BATCH_BYTES = 16 << 20
_DISORDER_SECONDS = 30.0
_LONGEST_END_GAP_SECONDS = 1800.0  # Between the ends, a gap of any length is believed.
_MAX_WARNINGS = 10


def in_order(files: Sequence[Iterator[Placed]]) -> Iterator[Placed]:
    """Each file must be opened only when its first report is asked for."""
    mender = _Mender()
    mended = [mender.mend(reports) for reports in files]
    if len(mended) == 1:
        return mended[0]
    merged = heapq.merge(*mended, key=attrgetter("at")) if len(mended) <= _MAX_OPEN_FILES else sorted_on_disk(mended)
    return mender.mend(merged)  # A file may be too short to show that its time is wrong.


def sorted_on_disk(files: Iterable[Iterator[Placed]]) -> Iterator[Placed]:
    try:
        with tempfile.TemporaryFile() as spool:
            batch: list[Entry] = []
            batch_bytes = 0
            for placed in chain.from_iterable(files):
                batch.append((placed.at, msgspec.json.encode(placed[1:])))
                if (batch_bytes := batch_bytes + len(batch[-1][1])) > _BATCH_BYTES:
                    spool.write(pack_blocks(batch))
                    batch, batch_bytes = [], 0
            spool.write(pack_blocks(batch))
            for at, body in read_spool(spool, spool.tell()):
                yield Placed(at, *msgspec.json.decode(body, type=tuple[Report, str]))
    except OSError as error:
        raise InputError(f"cannot sort the reports in a temporary file: {error}. TMPDIR names its folder") from None


class _Mender:
    def __init__(self) -> None:
        self._warnings = 0

    def mend(self, reports: Iterator[Placed]) -> Iterator[Placed]:
        """Moves each report whose time is far from that of its neighbours to theirs."""
        ahead, before = deque(islice(reports, 3)), deque[float](maxlen=2)
        while ahead:
            placed = ahead.popleft()
            at = _likely_time(before, placed.at, [later.at for later in ahead])
            if at != placed.at:
                self._warn(placed, placed.at - at)
            before.append(at)
            yield placed._replace(at=at)
            ahead.extend(islice(reports, 1))

    def _warn(self, placed: Placed, off_seconds: float) -> None:
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            text = "%s: the time of %s's report is %+.0f s from that of the reports around it, so theirs is used%s"
            more = ". Further such reports are not listed" if self._warnings == _MAX_WARNINGS else ""
            log.warning(text, placed.origin, placed.report.node, off_seconds, more)


def _likely_time(before: Sequence[float], at: float, after: Sequence[float]) -> float:
    """Believes a time unless two neighbours, which agree with each other, contradict it."""
    if before and after:
        earliest, latest = before[-1], after[0]
        is_wrong = earliest <= latest + _DISORDER_SECONDS and not (
            earliest - _DISORDER_SECONDS <= at <= latest + _DISORDER_SECONDS
        )
        return (earliest + latest) / 2 if is_wrong else at
    if len(near := before or after) < 2 or not -_DISORDER_SECONDS <= near[1] - near[0] <= _LONGEST_END_GAP_SECONDS:
        return at
    nearest = near[1] if before else near[0]
    gap_seconds = at - nearest if before else nearest - at
    return at if -_DISORDER_SECONDS <= gap_seconds <= _LONGEST_END_GAP_SECONDS else nearest
