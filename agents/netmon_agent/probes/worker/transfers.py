"""The two kinds of transfer, with data that the receiver can check."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.distributed as dist

from .traffic import WORD_BYTES


def _pattern(words: int, source: int, target: int, device: torch.device) -> torch.Tensor:
    """Returns test data that depends on the sender, the receiver and the offset, so misplaced data is caught too."""
    start = (source * 1_000_003 + target * 7_919 + 1) % (1 << 30)
    return torch.arange(words, dtype=torch.int32, device=device).mul_(40_503).add_(start)


class Exchange:
    """An all-to-all with any split sizes. Every probe except allreduce uses it."""

    def __init__(self, send_bytes: list[int], receive_bytes: list[int], device: torch.device, even: bool) -> None:
        self._me, self._device, self._even = dist.get_rank(), device, even
        self._send_words = [size // WORD_BYTES for size in send_bytes]
        self._receive_words = [size // WORD_BYTES for size in receive_bytes]
        self._send = torch.empty(sum(self._send_words), dtype=torch.int32, device=device)
        self._receive = torch.empty(sum(self._receive_words), dtype=torch.int32, device=device)
        self._outgoing = self._send.split(self._send_words)  # type: ignore[no-untyped-call]
        self._incoming = self._receive.split(self._receive_words)  # type: ignore[no-untyped-call]
        for peer, part in enumerate(self._outgoing):
            part.copy_(_pattern(len(part), self._me, peer, device))

    def clear(self) -> None:
        self._receive.zero_()

    def arm(self) -> Callable[[], None]:
        """Prepares a pass, and returns the function that runs it."""
        if self._device.type == "cuda":
            return self._on_nccl
        # Gloo's own all-to-all runs at half speed on some passes. Posting the receives first gives a steady rate.
        ranks = len(self._incoming)
        peers = [(self._me + shift) % ranks for shift in range(1, ranks)]
        receives = [dist.irecv(self._incoming[peer], peer) for peer in peers if self._receive_words[peer]]

        def on_gloo() -> None:
            sends = [dist.isend(self._outgoing[peer], peer) for peer in peers if self._send_words[peer]]
            self._incoming[self._me].copy_(self._outgoing[self._me])
            for work in receives + sends:
                if work is not None:
                    work.wait()

        return on_gloo

    def _on_nccl(self) -> None:
        # Given no splits, torch calls NCCL's own all-to-all, as nccl-tests does.
        splits = (None, None) if self._even else (self._receive_words, self._send_words)
        dist.all_to_all_single(self._receive, self._send, *splits)

    def wrong_sources(self) -> list[int]:
        return [
            peer
            for peer, part in enumerate(self._incoming)
            if not torch.equal(part, _pattern(len(part), peer, self._me, self._device))
        ]


class AllReduce:
    def __init__(self, size_bytes: int, device: torch.device) -> None:
        self._values = torch.zeros(size_bytes // WORD_BYTES, dtype=torch.float32, device=device)

    def clear(self) -> None:
        self._values.zero_()

    def arm(self) -> Callable[[], None]:
        return self._reduce

    def _reduce(self) -> None:
        dist.all_reduce(self._values)

    def wrong_sources(self) -> list[int]:
        """Returns all ranks if the sum is wrong.

        It runs its own pass, because repeated in-place sums would overflow.
        """
        me, ranks = dist.get_rank(), dist.get_world_size()
        ramp = torch.arange(len(self._values), dtype=torch.int32, device=self._values.device).remainder_(251).float()
        self._values.copy_(ramp).add_(me % 127 + 1)  # The values are small enough for float32 to sum exactly.
        self._reduce()
        expected = ramp.mul_(ranks).add_(sum(rank % 127 + 1 for rank in range(ranks)))
        return [] if torch.equal(self._values, expected) else list(range(ranks))
