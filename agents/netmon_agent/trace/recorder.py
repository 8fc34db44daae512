"""Asks the worker server of one rank for its Flight Recorder and its Python stack."""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Raw, Struct

from netmon.base.errors import DamagedError, TooLargeError
from netmon.base.text import printable
from netmon.formats.traces.dumps import parse_json
from netmon.model.traces import SENT_CALLS, Call, RankTrace, pack_calls
from netmon_agent.trace.entries import Entry, Record
from netmon_agent.trace.streams import Stream

ANSWER_SECONDS = 2.0
# A dump of 2,000 calls has about 1 MB. Only two ranks at a time may send a much larger one.
_USUAL_BYTES, _MAX_BYTES, _MAX_VALUES = 2 << 20, 16 << 20, 1_000_000
_LARGE_ANSWERS = threading.Semaphore(2)
_HEAD = re.compile(rb"HTTP/1\.[01] (\d{3}) .*?\ncontent-length: *(\d{1,12})\b", re.IGNORECASE | re.DOTALL)
_FRAME = re.compile(r'^  File "(.{1,600})", line (\d{1,9}) in (.{1,600})$', re.MULTILINE)
# The innermost frames are mostly those of PyTorch or the standard library, which say little.
_LIBRARY = re.compile(
    r"/torch/|/lib(?:64)?/python[\d.t]+/(?!site-packages/|dist-packages/)|^<frozen |/netmon_rank\.py$"
)


class _Dump(Struct):
    pg_status: Raw = Raw()
    entries: list[Raw] = []


class Recorder:
    """Its methods raise OSError if the rank does not answer, and InputError if the answer is of no use."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    def nccl_progress(self) -> int:
        """Returns a number that changes when an NCCL call begins or ends. It costs the rank far less than a dump."""
        return hash(bytes(self._dump("dump_nccl_trace_json?includecollectives=false").pg_status))

    def nccl_calls(self) -> list[Call]:
        return self._calls("dump_nccl_trace_json")

    def gloo_calls(self) -> list[Call]:
        """This handler takes no options, so there is no cheaper way to see whether Gloo has moved."""
        return self._calls("fr_trace_json")

    def place(self) -> str:
        """Returns the main thread's innermost line of the job's own code. The handler needs the GIL."""
        with self._answer("dump_traceback") as data:
            main_thread = data[-(128 << 10) :].decode(errors="replace").rpartition("(most recent call first)")[2]
        frames = _FRAME.findall(main_thread)
        own = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
        return printable("{}:{}, in {}".format(*own[0])) if own else ""

    def _calls(self, handler: str) -> list[Call]:
        latest = self._dump(handler).entries
        return parse_json((b'{"entries":[%b]}' % b",".join(latest)).decode(errors="replace")).calls if latest else []

    def _dump(self, handler: str) -> _Dump:
        """Returns copies of the parts that are used, and so lets go of a large answer."""
        with self._answer(handler) as data:
            if data.count(b",") > _MAX_VALUES:  # Decoded, each would take many times its size.
                raise TooLargeError(f"its dump has more than {_MAX_VALUES} values")
            try:
                dump = msgspec.json.decode(data or b"{}", type=_Dump)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise DamagedError("its dump is damaged") from None
            latest = dump.entries[-SENT_CALLS:]
            while sum(map(len, latest)) > _USUAL_BYTES // 2:
                latest = latest[(len(latest) + 1) // 2 :]
            return _Dump(dump.pg_status.copy(), [entry.copy() for entry in latest])

    @contextmanager
    def _answer(self, handler: str) -> Iterator[bytes]:
        """Yields no bytes if this build of PyTorch lacks the handler."""
        with socket.socket(socket.AF_UNIX) as connection:
            stream = Stream(connection, ANSWER_SECONDS)
            self._entry.connect(connection)
            request = (
                f"POST /handler/{handler} HTTP/1.1\r\nHost: rank\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            )
            connection.sendall(request.encode())
            # A forked worker may hold the connection open, so the answer's end is known only by its length.
            head = _HEAD.match(stream.until(b"\r\n\r\n"))
            if not head or head[1] not in (b"200", b"404"):
                raise DamagedError("it answers with an error")
            size_bytes = int(head[2]) if head[1] == b"200" else 0
            if size_bytes <= _USUAL_BYTES:
                yield stream.exactly(size_bytes)
                return
            if size_bytes > _MAX_BYTES or not _LARGE_ANSWERS.acquire(timeout=ANSWER_SECONDS):
                raise TooLargeError("its dump is too large: lower TORCH_FR_BUFFER_SIZE")
            try:
                yield stream.exactly(size_bytes)
            finally:
                _LARGE_ANSWERS.release()


def pack(record: Record, nccl_calls: list[Call], gloo_calls: list[Call]) -> bytes:
    """Returns the calls of both backends as a report holds them, with the ranks of the groups that they name."""
    groups = record.groups.copy()
    for call in gloo_calls:
        if (group := record.groups.get(call.process_group[0])) and group.nccl:
            groups[call.set_apart()] = group
    calls = [call for call in nccl_calls + gloo_calls if call.time_created_ns >= record.since_ns]
    if nccl_calls and gloo_calls:
        calls.sort(key=lambda call: call.time_created_ns)
    used = {call.process_group[0] for call in calls}
    members = {name: ranks for name, group in groups.items() if name in used and (ranks := group.members())}
    return pack_calls(RankTrace(calls, members)) or pack_calls(RankTrace(calls, {}))
