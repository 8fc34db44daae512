"""The arithmetic of collectives, as nccl-tests defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def bus_factor(collective: str, ranks: int) -> float:
    """Returns the ratio of bus bandwidth to algorithm bandwidth."""
    share = (ranks - 1) / ranks
    return {"alltoall": share, "allgather": share, "reducescatter": share, "allreduce": 2 * share}.get(collective, 1.0)


def round_robin(players: Sequence[T]) -> list[list[tuple[T, T]]]:
    """Returns n-1 rounds (n if n is odd) in which every pair meets once, and nobody plays twice in a round."""
    seats: list[int | None] = [*range(len(players)), *[None] * (len(players) % 2)]
    rounds = []
    for _ in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        pairs = sorted((min(a, b), max(a, b)) for a, b in facing if a is not None and b is not None)
        rounds.append([(players[a], players[b]) for a, b in pairs])
        seats = [seats[0], seats[-1], *seats[1:-1]]
    return [pairs for pairs in rounds if pairs]


def hypercube(players: Sequence[T]) -> list[list[tuple[T, T]]]:
    """Returns about log2(n) rounds, in which partners are 1, 2, 4... places apart. Everyone plays at least once."""
    count = len(players)
    strides = [1 << power for power in range((count - 1).bit_length())]
    # A cube's corners split into two sides that every edge crosses. If each side were under one leaf, all pairs would
    # look alike. A stride of 3 adds pairs within a side.
    strides += [3] * (count > 2)
    return [[(players[a], players[a ^ stride]) for a in range(count) if a < a ^ stride < count] for stride in strides]
