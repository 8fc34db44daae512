"""Reads one rank's dump of PyTorch's Flight Recorder, as JSON or as a pickle."""

from __future__ import annotations

import io
import pickle
from functools import lru_cache
from typing import NoReturn

import msgspec
from msgspec import Struct

from netmon.base.errors import DamagedError, InputError
from netmon.base.text import printable
from netmon.model.report import RankNumber
from netmon.model.traces import Call, RankTrace

KEPT_CALLS = 512  # These are several steps of most jobs, and keep thousands of ranks in memory.


class NotADump(InputError):
    """The file is sound, but is something else."""


class _Group(Struct):
    ranks: str = "[]"


class _Dump(Struct):
    pg_config: dict[str, _Group] | None = None
    entries: list[Call] = []


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        what = printable(f"{module}.{name}")[:80]
        raise InputError(f"the pickle holds more than plain data ({what}), so it is no Flight Recorder dump")


def parse_json(text: str) -> RankTrace:
    try:
        return _trace(msgspec.json.decode(text, type=_Dump))
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(str(error)) from None


def parse_pickle(data: bytes) -> RankTrace:
    """No code in the pickle is ever run."""
    try:
        document = _PlainUnpickler(io.BytesIO(data)).load()
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001  Damage can make pickle raise nearly anything.
        raise DamagedError(str(error) or type(error).__name__) from None
    if not isinstance(document, dict):
        raise NotADump
    if isinstance(entries := document.get("entries"), list):
        del entries[:-KEPT_CALLS]
    try:
        return _trace(msgspec.convert(document, _Dump))
    except msgspec.ValidationError as error:
        raise DamagedError(str(error)) from None


def _trace(dump: _Dump) -> RankTrace:
    if dump.pg_config is None and not dump.entries:
        raise NotADump
    members = {name: _ranks(group.ranks) for name, group in (dump.pg_config or {}).items()}
    return RankTrace(_without_finished_batches(dump.entries[-KEPT_CALLS:]), members)


@lru_cache(maxsize=256)
def _ranks(text: str) -> tuple[int, ...]:
    """All ranks list the same large groups, so they share one tuple."""
    return tuple(msgspec.json.decode(text, type=list[RankNumber]))


def _without_finished_batches(calls: list[Call]) -> list[Call]:
    """The calls in a batch stay `scheduled` for ever. The entry that ends the batch has their state and duration."""

    def key(call: Call) -> tuple[str, int, int]:
        return call.process_group[0], call.collective_seq_id, call.p2p_seq_id

    finished = {key(call) for call in calls if call.profiling_name.endswith(":coalesced") and call.is_done}
    return [call for call in calls if call.is_done or key(call) not in finished] if finished else calls
