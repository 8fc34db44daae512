"""Computes how many bytes each rank sends to each peer."""

from __future__ import annotations

import math

import torch

from .channel import Message

WORD_BYTES = 4


def even_splits(size_bytes: int, ranks: int) -> list[int]:
    """Returns an equal size for each peer, rounded down to a multiple of 16 bytes as in nccl-tests."""
    return [max(size_bytes // ranks // 16, 1) * 16] * ranks


def pair_splits(size_bytes: int, ranks: int, me: int, peer: int) -> list[int]:
    splits = [0] * ranks
    splits[peer] = 16 if peer == me else size_bytes // 16 * 16  # A rank that is its own peer is idle in this round.
    return splits


def token_bytes(hidden: int, fp8: bool) -> int:
    """Returns the size of one token. An FP8 token also carries a 4-byte scale for each 128 values."""
    size = hidden + math.ceil(hidden / 128) * 4 if fp8 else hidden * 2
    return math.ceil(size / WORD_BYTES) * WORD_BYTES


def routing_bytes(shape: Message) -> int:
    return int(shape["tokens"] * shape["experts"] * 4 * 3)


def tokens_for_groups(shape: Message, groups: int, seed: int) -> list[int]:
    """Returns the number of tokens for each group, under group-limited top-k routing.

    A token counts once for a group, however many of its experts are in that group.
    """
    generator = torch.Generator().manual_seed(seed)
    tokens, group_experts = shape["tokens"], max(shape["experts"] // groups, 1)
    scores = torch.rand((tokens, groups, group_experts), generator=generator)
    hot = torch.rand(tokens, generator=generator) < shape["hot_expert_ratio"]
    scores[:, 0, 0] += hot
    best_groups = scores.amax(dim=2).topk(min(shape["top_groups"], groups), dim=1).indices
    allowed = torch.zeros((tokens, groups), dtype=torch.bool).scatter_(1, best_groups, True)
    scores.masked_fill_(~allowed.unsqueeze(2), -1.0)
    top_k = min(shape["top_k"], best_groups.shape[1] * group_experts)
    chosen = scores.flatten(1).topk(top_k, dim=1).indices // group_experts
    sent = torch.zeros((tokens, groups), dtype=torch.bool).scatter_(1, chosen, True)
    return [int(count) for count in sent.sum(dim=0)]


def expert_tokens(shape: Message, me: int, nodes: list[int], rails: list[int]) -> list[int]:
    """Returns the number of tokens for each rank. Between nodes they stay on this rank's rail, as in DeepEP."""
    ranks = len(nodes)
    one_node = len(set(nodes)) == 1
    targets = [rank for rank in range(ranks) if one_node or rails[rank] == rails[me]]
    counts = dict(zip(targets, tokens_for_groups(shape, len(targets), seed=me), strict=True))
    return [counts.get(rank, 0) for rank in range(ranks)]
