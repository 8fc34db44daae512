"""A file that takes reports in any order, and gives them back in order of time.

Reports are compressed in blocks, each within one slot of time, so reading holds only one slot in memory.
"""

from __future__ import annotations

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import BinaryIO

import msgspec

Entry = tuple[float, bytes]  # These are a time and a report's JSON.
_SLOT_SECONDS = 5.0
_HEAD = struct.Struct("qq")  # These are a block's slot and its length.


def pack_blocks(entries: Iterable[Entry]) -> bytes:
    """Returns the bytes to append to a spool."""
    slots = defaultdict(list)
    for entry in entries:
        slots[int(entry[0] // _SLOT_SECONDS)].append(entry)
    blocks = {slot: zlib.compress(msgspec.msgpack.encode(own), 1) for slot, own in slots.items()}
    return b"".join(_HEAD.pack(slot, len(block)) + block for slot, block in blocks.items())


def read_spool(file: BinaryIO, size_bytes: int) -> Iterator[Entry]:
    """Yields what the file's first bytes hold. Entries with the same time keep their order."""
    slots, place = defaultdict(list), 0
    while place < size_bytes:
        file.seek(place)
        slot, length = _HEAD.unpack(file.read(_HEAD.size))
        slots[slot].append((place + _HEAD.size, length))
        place += _HEAD.size + length
    for slot in sorted(slots):
        entries: list[Entry] = []
        for place, length in slots.pop(slot):
            file.seek(place)
            entries += msgspec.msgpack.decode(zlib.decompress(file.read(length)), type=list[Entry])
        yield from sorted(entries, key=itemgetter(0))
