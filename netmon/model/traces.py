"""What the ranks of a job recorded of their collectives, and what else is known of each rank."""

from __future__ import annotations

import math
import zlib
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from netmon.base.errors import DamagedError
from netmon.model.failures import Errors
from netmon.model.report import MAX_PACKED_CALLS_BYTES, RankNumber, RollCall

_Count = Annotated[int, Meta(ge=0, lt=2**62)]
# The garbage collector soon stops walking tuples, of which a large job has millions.
_Shapes = Annotated[tuple[Annotated[tuple[_Count, ...], Meta(max_length=16)], ...], Meta(max_length=16384)]
_Name = Annotated[str, Meta(max_length=200)]
STILL_SECONDS = 5.0  # An agent sends the calls of a rank that has stood still for this long.
SENT_CALLS, _MAX_UNPACKED_BYTES = 128, 1 << 20
_ITEM_BYTES = {"Double": 8, "Long": 8, "ComplexFloat": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}


class Call(Struct, gc=False):
    """One collective, send or receive, with the field names of PyTorch's Flight Recorder."""

    process_group: tuple[_Name, _Name]  # These are its name, which is the same on all ranks, and its description.
    collective_seq_id: _Count
    profiling_name: _Name
    time_created_ns: _Count
    p2p_seq_id: _Count = 0
    is_p2p: bool = False
    input_sizes: _Shapes = ()
    output_sizes: _Shapes = ()
    input_dtypes: Annotated[tuple[_Name, ...], Meta(max_length=16384)] = ()
    state: _Name = "scheduled"
    retired: bool = False
    duration_ms: Annotated[float, Meta(ge=0, lt=1e12)] | None = None  # It includes the wait for the other ranks.

    def set_apart(self) -> str:
        """Moves a call on Gloo to a group of its own, and returns that group's name.

        In a group with both backends, each counts its own collectives.
        """
        name, description = self.process_group
        self.process_group = f"{name}/gloo", description
        return self.process_group[0]

    @property
    def backend(self) -> str:
        return self.profiling_name.partition(":")[0]

    @property
    def operation(self) -> str:
        return self.profiling_name.partition(":")[2]

    @property
    def is_collective(self) -> bool:
        """The entry that ends a batch repeats the number of the last collective."""
        return not self.is_p2p and not self.profiling_name.endswith(":coalesced")

    @property
    def is_done(self) -> bool:
        """Gloo never changes the state."""
        return self.state == "completed" or (self.retired and self.profiling_name.startswith("gloo:"))

    @property
    def input_bytes(self) -> int:
        return _bytes(self.input_sizes, self.input_dtypes)

    @property
    def output_bytes(self) -> int:
        return _bytes(self.output_sizes, self.input_dtypes)


@lru_cache(maxsize=256)
def _bytes(shapes: _Shapes, dtypes: tuple[str, ...]) -> int:
    """The types that are not listed, such as FP8, have one byte."""
    return min(sum(map(math.prod, shapes)) * (_ITEM_BYTES.get(dtypes[0], 1) if dtypes else 1), 2**62)


class RankTrace(Struct):
    calls: list[Call]  # These are the latest, in the order of the calls.
    # These are the ranks of each of its process groups. The default group, which has them all, may be left out.
    members: dict[str, tuple[RankNumber, ...]]


def pack_calls(trace: RankTrace) -> bytes:
    """Returns a trace as a report holds it, with as many of its latest calls as fit. It is empty if none does."""
    calls = trace.calls[-SENT_CALLS:]
    while True:
        plain = msgspec.msgpack.encode(RankTrace(calls, trace.members))
        if len(plain) <= _MAX_UNPACKED_BYTES and len(packed := zlib.compress(plain)) <= MAX_PACKED_CALLS_BYTES:
            return packed
        if len(calls) <= 1:
            return b""
        calls = calls[len(calls) // 2 :]


def unpack_calls(packed: bytes) -> RankTrace:
    try:
        return msgspec.msgpack.decode(zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES), type=RankTrace)
    except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(str(error)) from None


class Traces(Struct):
    """The keys and the members of the sets are ranks of the whole job."""

    ranks: dict[int, RankTrace] = {}
    unreadable: set[int] = set()  # These began to write a dump, so they were alive.
    roll_calls: list[RollCall] = []
    idle: set[int] = set()  # By their logs, these were in no collective when another rank timed out.
    places: dict[int, str] = {}  # This is where each was in its Python code.
    timed_out: bool = False
    has_errors: bool = False  # NCCL lost a connection.
    logs: dict[str, Errors] = {}  # The key is the file.
    notes: list[str] = []
    world_size: int = 0  # It is 0 where only the dumps can tell.
