"""Finds the errors in a log of any length, in bounded memory."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field

from netmon.base.errors import DamagedError
from netmon.base.text import plain
from netmon.formats.failures import lines, progress, reports
from netmon.formats.failures.lines import HOST, Origin, rank_number
from netmon.formats.failures.marks import Digest, marked_lines, skeleton_of
from netmon.formats.failures.progress import Progress
from netmon.formats.failures.signatures import BY_ID, GLOG_LAYOUT, GLOG_MARKS, SIGNATURES, Role, Signature, match
from netmon.formats.traces import ras
from netmon.model.failures import DEFAULT_GROUP, Errors, Event, Timeout
from netmon.model.report import MAX_RANKS

_LINE_CHARS = 2000
_MAX_NAMES = 16_384  # of hosts, addresses or processes
_MAX_NAMES_AN_EVENT = 1024
_MAX_VARIANTS = 12  # of a row that takes any words
_MAX_ABSENCES = 20
_REPORT_CHARS = 1 << 19
_REPORT_GAP_LINES = 200
_TRACEBACK_LINES = 60
_ENDING_LINES = 300  # So many lines after a run has said that it is done still belong to it.
_MAX_LINES_A_KIND = 20_000
_MAX_WORDINGS = 32  # of the floods in one piece

_SETUP_MARKS = (" nranks ", " nRanks ", "NET/IB : Using", "Bootstrap", " minBytes ", "Init COMPLETE")
_CONTEXT_MARKS = ("Last error:", "Exception ignored", "Root Cause (first", "host  ", "rank  ", *progress.FINISHED)
_REPORT_MARKS = (*reports.MARKS, *ras.MARKS)
_ROW_MARKS = [mark for row in SIGNATURES for mark in row.marks if mark not in GLOG_MARKS]
_MARKS = (*_ROW_MARKS, *_SETUP_MARKS, *_CONTEXT_MARKS, *_REPORT_MARKS)

_WRAPPED = (("collective operation timeout", "Timeout(ms)"), ("Got completion", "vendor"))
_KEPT = (Role.WARNING, Role.TIMEOUT, Role.EXIT)
_UNCAUGHT = re.compile(r"\[rank\d+\]: [\w.]{1,80}Error\b")
_COMM = re.compile(r" rank (\d{1,6}) n[rR]anks (\d{1,6}) ")
_TEST_RANK = re.compile(rf"Rank +(\d{{1,6}}) (?:Group +\d+ )?Pid +(\d{{1,9}}) on +({HOST})")
_ADDRESS = re.compile(r"(?:Bootstrap ?: Using|OOB) (?:\[\d\])?[\w.-]+:([\w.:%]{3,80})<")
_ROOT_CAUSE = re.compile(rf"\b(?:host +: ({HOST})|rank +: (\d{{1,6}}) \()")
_WORK = re.compile(r"SeqNum=(\d{1,15}), OpType=(\w{1,40})(?:, NumelIn=(\d{1,15})\b)?(?:.*?Timeout\(ms\)=(\d{1,12})\b)?")
_WORK_NUMBER = re.compile(r"(?:SeqNum=|sequence id: |at NCCL work: |watchdog at work: )(\d{1,15})\b")
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID (\w{1,64})(?:\((\w{0,80})\))?|(\d+)(?: \(\w*\))?) Rank ")
_GROUP_RANK = re.compile(r"[\[ ]Rank (\d{1,6})\]")
_IDLE = re.compile(r"enqueued NCCL work: (-?\d{1,15}), last completed NCCL work: \1\b")


@dataclass
class _Seen:
    event: Event
    last_line: int = 0
    first_process: str | None = None
    processes: set[str] = field(default_factory=set)


class Scanner:
    def __init__(self) -> None:
        self._errors, self._progress = Errors(), Progress()
        self._number = 0  # This is the last line that was read.
        self._seen: dict[tuple[str, str], _Seen] = {}
        self._rank_of: dict[str, int] = {}
        self._started = 0  # This is the last line on which a communicator was set up.
        self._newest = 0  # This is the last line with an error.
        self._lines_of_kind = Counter[frozenset[str]]()
        self._in_root_cause = False  # torchrun names the host and the rank on the lines before the exit code.
        self._ignored_until = self._ending_until = 0
        self._reason_line = 0  # PyTorch repeats NCCL's last warning on the line after `Last error:`.
        self._origin = Origin()  # A message of several lines has its prefix only on the first.
        self._report: list[str] = []
        self._report_chars = self._report_until = 0

    def feed(self, text: str, digest: Digest | None = None) -> None:
        """Reads whole lines. Their digest, if it is at hand, saves time."""
        if not text:
            return
        if "\x1b" in text or "\xa0" in text or "\ufeff" in text:
            text = plain(text)
        text = text.replace("\t", " ") + ("" if text.endswith("\n") else "\n")
        digest = digest or Digest(text)
        marked = marked_lines(text, [*digest.possible(_MARKS), *(GLOG_MARKS if digest.possible([GLOG_LAYOUT]) else ())])
        for rank, process, host in _TEST_RANK.findall(text) if digest.possible([" Pid "]) else ():
            self._place(host, f"{host}:{process}", int(rank))
        done = 0
        for start in self._thinned(text, marked):
            self._pass_over(text[done:start])
            done = text.index("\n", start) + 1
            line, held = _unwrapped(text[start : done - 1], text[done : done + _LINE_CHARS]), marked[start]
            self._number += 1
            self._keep_for_report(text[start:done], held)
            if held.issubset(_SETUP_MARKS) and self._number != self._reason_line:
                self._setup(line)
            elif not self._read(line, held):
                self._note_progress(f"{line}\n", self._number)
        self._pass_over(text[done:])

    def _thinned(self, text: str, marked: dict[int, set[str]]) -> list[int]:
        """Returns where the lines to read start. Of a kind that floods the log, that is the last in each wording."""
        starts: list[int] = []
        floods: dict[object, int] = {}
        for start in sorted(marked):
            kind = frozenset(marked[start] if len(self._lines_of_kind) < _MAX_NAMES else ())
            self._lines_of_kind[kind] += 1
            if self._lines_of_kind[kind] > _MAX_LINES_A_KIND:
                wording = skeleton_of(text[start : text.index("\n", start)]) if len(floods) < _MAX_WORDINGS else b""
                floods[kind, wording] = start
            else:
                starts.append(start)
        return sorted([*starts, *floods.values()])

    def _pass_over(self, text: str) -> None:
        """Reads lines that hold no mark."""
        if not text:
            return
        last = self._number + text.count("\n")
        self._number += 1
        if self._number == self._reason_line:
            self._read(text[:_LINE_CHARS].partition("\n")[0], set())
        if (wanted := self._report_until - self._number + 1) > 0:
            self._keep_for_report("\n".join(text.split("\n", wanted)[:-1]) + "\n", set())
        self._note_progress(text, self._number)
        self._number = last

    def _note_progress(self, text: str, line_number: int) -> None:
        if self._newest >= self._progress.line_number:
            self._progress.read(text, line_number)

    def _keep_for_report(self, text: str, held: set[str]) -> None:
        if not held.isdisjoint(_REPORT_MARKS):
            self._report_until = self._number + _REPORT_GAP_LINES
        if self._number <= self._report_until and self._report_chars < _REPORT_CHARS:
            self._report.append(text[:_REPORT_CHARS])
            self._report_chars += len(text)

    def _read(self, line: str, held: set[str]) -> bool:
        """Returns True if the line is an error."""
        if not held.isdisjoint(_SETUP_MARKS):
            self._setup(line)
        self._context(line, held)
        row, found = match(line, held)
        is_reason = self._number == self._reason_line
        if is_reason and not row and re.search(r"[a-z]{3} \w", lines.message_of(line)):
            row, found = match(line, ["NCCL WARN"])
        if line.rstrip().endswith("Last error:"):
            self._reason_line = self._number + 1
        if not row or "Exception ignored" in held:
            return False
        if row.id in ("traceback", "exception") and self._number < self._ignored_until:
            if row.id == "exception":
                self._ignored_until = 0
            return True
        self._seen.pop(("traceback", ""), None)  # It matters only where no known error follows it.
        if row.role is Role.NOISE:
            return True
        origin = _origin_of(line, found)
        if self._in_root_cause or (is_reason and origin == Origin()):
            origin = self._origin
        if origin != Origin() or "nccl" not in line:
            self._origin = origin
        self._in_root_cause = False
        self._watchdog(line, row, origin.rank)
        self._add(row, line, origin)
        return True

    def _context(self, line: str, held: set[str]) -> None:
        """Notes what a line says about the lines that follow it."""
        if not held.isdisjoint(progress.FINISHED):
            self._progress.finish(self._number)
            self._ending_until = self._number + _ENDING_LINES
        elif "Exception ignored" in held:
            self._ignored_until = self._number + _TRACEBACK_LINES
        elif "Root Cause (first" in held:
            self._in_root_cause, self._origin = True, Origin()
        elif self._in_root_cause and (part := _ROOT_CAUSE.search(line)):
            self._origin = Origin(part[1] or self._origin.host, rank_number(part[2]))

    def _setup(self, line: str) -> None:
        errors = self._errors
        if "Destroy" not in line and "Abort" not in line:
            self._ending_until = 0
        if "Init COMPLETE" in line:
            self._started = self._number
        if "NET/IB : Using" in line:
            errors.link_layers.update(lines.link_layers(line))
        host, _, process = lines.origin_of(line)
        if not (host and process):
            return
        if (found := _ADDRESS.search(line)) and len(errors.host_of_address) < _MAX_NAMES:
            errors.host_of_address[found[1]] = host
        # Only the largest communicator numbers its ranks as the job does.
        if (found := _COMM.search(line)) and errors.world_size <= int(found[2]) <= MAX_RANKS:
            if int(found[2]) > errors.world_size > 0:
                self._rank_of, errors.host_of_rank = {}, {}
            errors.world_size = int(found[2])
            self._place(host, process, int(found[1]))

    def _place(self, host: str, process: str, rank: int) -> None:
        if rank < MAX_RANKS and len(self._rank_of) < _MAX_NAMES and process not in self._rank_of:
            self._rank_of[process] = rank
            self._errors.host_of_rank.setdefault(rank, host)

    def _watchdog(self, line: str, row: Signature, rank: int | None) -> None:
        timeouts = self._errors.timeouts
        if rank is None:
            return
        if (
            row.id == "watchdog"
            and rank not in timeouts
            and len(timeouts) < _MAX_NAMES
            and (work := _WORK.search(line))
        ):
            elements, seconds = int(work[3]) if work[3] else None, int(work[4]) / 1000 if work[4] else None
            timeouts[rank] = Timeout(number=int(work[1]), operation=work[2], elements=elements, seconds=seconds)
        # The group is named on a later line, with the collective's number.
        timeout = timeouts.get(rank)
        if timeout and not timeout.group and (named := _WORK_NUMBER.search(line)) and int(named[1]) == timeout.number:
            timeout.group = _group_of(line, None)
        if row.id == "dump_signal" and len(self._errors.idle) < _MAX_NAMES and (idle := _IDLE.search(line)):
            self._errors.idle[rank] = max(int(idle[1]), 0)

    def _add(self, row: Signature, line: str, origin: Origin) -> None:
        text, time = lines.message_of(line), lines.time_of(line)
        key = row.key(text)
        if key not in self._seen and len(own := [old for old in self._seen if old[0] == row.id]) >= _MAX_VARIANTS:
            del self._seen[own[_MAX_VARIANTS // 2]]  # The first and the latest matter most.
        seen, went_on = self._seen.get(key), self._progress.line_number
        # What the run survived is not the first cause of what came later.
        if not seen or (seen.last_line < went_on and not (row.role in _KEPT or seen.event.is_uncaught)):
            count = seen.event.count if seen else 0
            event = Event(signature=row.id, text="", line_number=self._number, count=count, has_run=went_on > 0)
            seen = self._seen[key] = _Seen(event)
        event = seen.event
        is_earlier = bool(time and event.time and time < event.time)
        says_more = (event.host, event.rank) == (None, None) != (origin.host, origin.rank)
        if not event.text or is_earlier or says_more:
            event.text, event.time, event.quoted_line = text, time or event.time, self._number
            event.host, event.rank, seen.first_process = origin
        event.count += 1
        event.is_uncaught |= bool(_UNCAUGHT.search(line))
        event.is_after_end = self._number < self._ending_until
        seen.last_line = self._newest = self._number
        peer = lines.peer_of(line)
        for names, name in ((event.hosts, origin.host), (event.peers, peer), (seen.processes, origin.process)):
            if name and len(names) < _MAX_NAMES_AN_EVENT:
                names.add(name)
        if origin.rank is not None and len(event.ranks) < _MAX_NAMES:
            event.ranks.add(origin.rank)

    def finish(self) -> Errors:
        errors = self._errors
        for seen in self._seen.values():
            event = seen.event
            if event.rank is None:
                event.rank = self._rank_of.get(seen.first_process or "")
            event.ranks.update(self._rank_of[process] for process in seen.processes if process in self._rank_of)
            started = self._started if BY_ID[event.signature].role in (Role.UNKNOWN, Role.MENTION) else 0
            event.is_outlived = seen.last_line < max(self._progress.line_number, started)
        errors.events = sorted((seen.event for seen in self._seen.values()), key=lambda event: event.line_number)
        report = lines.without_prefixes("".join(self._report))
        answer = report[max(report.rfind("Job summary"), 0) :]  # The latest answer of RAS is the one that counts.
        with contextlib.suppress(DamagedError):  # People paste only a part of an answer.
            errors.roll_calls = [roll_call] if (roll_call := ras.parse_text(answer)) else []
        errors.absences = [*reports.absences(report), *ras.absences(answer)][:_MAX_ABSENCES]
        errors.counts = ras.uneven_counts(answer)
        return errors


def _origin_of(line: str, found: re.Match[str] | None) -> Origin:
    host, rank, process = lines.origin_of(line)
    named = found.groupdict() if found else {}
    # PyTorch numbers a rank within its group, which is the job's own number only in the default group.
    if rank is None and _group_of(line, DEFAULT_GROUP) == DEFAULT_GROUP and (in_group := _GROUP_RANK.search(line)):
        rank = rank_number(in_group[1])
    return Origin(named.get("host") or host, rank_number(named["rank"]) if named.get("rank") else rank, process)


def _group_of(line: str, default: tuple[str, str] | None) -> tuple[str, str] | None:
    """Older versions print a process's own count of its groups, which is the same everywhere only for the first."""
    if not (found := _GROUP.search(line)):
        return default
    name = found[1] or found[3]
    return DEFAULT_GROUP if name == "0" else (name, found[2] or "") if found[1] else ("", "")


def _unwrapped(line: str, following: str) -> str:
    """Returns a line of bounded length, with the rest of its message if a terminal or an editor has broken it."""
    if len(line) > _LINE_CHARS:  # An error may follow a long progress bar.
        line = f"{line[: _LINE_CHARS // 2]} {line[-_LINE_CHARS // 2 :]}"
    for start, end in _WRAPPED:
        if start in line and end not in line:
            rest = following.partition("\n")[0]
            return f"{line} {rest}" if end in rest and start not in rest else line
    return line
