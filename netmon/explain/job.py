"""Computes a transformer job's FLOPs, which of its traffic crosses the fabric, and how much of it there is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

Job = Mapping[str, int]
Path = Literal["nvlink", "fabric"]
SHAPE = ("layers", "hidden", "sequence", "vocabulary")


def is_moe(job: Job) -> bool:
    return job.get("experts", 1) > 1 or job.get("ep", 1) > 1


def missing_shape(job: Job) -> list[str]:
    needed = [*SHAPE, *["ffn"] * (job.get("gated", 0) and "expert_ffn" not in job)]
    needed += ["experts", "top_k"] * is_moe(job) + ["heads"] * ("kv_heads" in job or "head_size" in job)
    return [key for key in needed if key not in job]


def _query_width(job: Job) -> int:
    return job["head_size"] * job["heads"] if "head_size" in job else job["hidden"]


def _layer_weights(job: Job) -> tuple[float, float]:
    """Returns the number of weights in a layer's attention, and in its MLP or one of its experts."""
    hidden, width = job["hidden"], _query_width(job)
    kv_share = job["kv_heads"] / job["heads"] if "kv_heads" in job else 1
    ffn = (job.get("expert_ffn") if is_moe(job) else None) or job.get("ffn", 4 * hidden)
    return 2 * hidden * width * (1 + kv_share), (3 if job.get("gated") else 2) * hidden * ffn


def flops_per_sequence(job: Job) -> float:
    """Returns the FLOPs of the forward and backward passes, with the whole attention matrix and no recomputation."""
    attention, mlp = _layer_weights(job)
    layer = attention + mlp * (job["top_k"] if is_moe(job) else 1) + 2 * job["sequence"] * _query_width(job)
    return 6 * job["sequence"] * (job["layers"] * layer + job["hidden"] * job["vocabulary"])


def _expert_span(job: Job) -> int:
    return job.get("etp", job.get("tp", 1)) * job.get("ep", 1)


def traffic(job: Job, gpus: int, domain_gpus: int) -> dict[str, Path]:
    """Returns whether each kind of parallel traffic stays on NVLink or crosses the fabric.

    It assumes Megatron's order of ranks: tensor, context, expert, data, pipeline. A size that is not stated is 1.
    """
    tp, cp, pp = (job.get(key, 1) for key in ("tp", "cp", "pp"))
    groups = {  # each group's size, and the number of consecutive ranks that it spans
        "tp": (tp, tp),
        "cp": (cp, tp * cp),
        "ep": (job.get("ep", 1), _expert_span(job)),
        "dp": (gpus // (tp * cp * pp), gpus // pp),
        "pp": (pp, gpus),
    }
    return {
        name: "nvlink" if gpus <= domain_gpus or domain_gpus % span == 0 else "fabric"
        for name, (size, span) in groups.items()
        if size > 1
    }


def fits(job: Job, gpus: int) -> bool:
    stages = job.get("pp", 1)
    return gpus % (job.get("tp", 1) * job.get("cp", 1) * stages) == 0 and gpus % (_expert_span(job) * stages) == 0


def _values_crossing(weights: float, span: int, stage_gpus: int, domain_gpus: int) -> float:
    """Returns how many values a GPU sends over the fabric to scatter or gather its `weights`.

    It assumes that the replicas in one NVLink domain share the work.
    """
    copies = max(stage_gpus // span, 1)
    near = min(max(domain_gpus // span, 1), copies)
    return weights / near * (1 - near / copies)


def synchronised_bytes(job: Job, gpus: int, domain_gpus: int) -> tuple[float, float]:
    """Returns the fewest bytes that one GPU sends over the fabric in a step, for gradients and for parameters."""
    attention, mlp = _layer_weights(job)
    tp, pp, span = job.get("tp", 1), job.get("pp", 1), _expert_span(job)
    dense = job["layers"] * (attention + (0 if is_moe(job) else mlp)) / pp + job["hidden"] * job["vocabulary"]
    values = _values_crossing(dense / tp, tp, gpus // pp, domain_gpus)
    if is_moe(job):
        values += _values_crossing(job["layers"] * mlp * job["experts"] / pp / span, span, gpus // pp, domain_gpus)
    gradient_bytes = values * (4 if job.get("fp32_gradients") else 2)
    # The distributed optimizer scatters gradients and gathers parameters. Without it gradients are all-reduced.
    return (gradient_bytes, values * 2) if job.get("distributed_optimizer", 1) else (2 * gradient_bytes, 0.0)
