"""Finds what is plain from comparing figures with each other: between sizes, between phases and between like runs.

None of these needs the link rate, because the higher figure shows what the hardware can do.
"""

from __future__ import annotations

from collections.abc import Sequence

from netmon.base.units import count_text, gbytes_text
from netmon.explain.wire import Point
from netmon.model.logs import FAR_BELOW_RATIO, Rate

# NCCL gives these only a few channels, or one node does most of their work, so they are low on a healthy fabric too.
UNEVEN_PHASES = ("sendrecv", "gather", "scatter")


def _size_text(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:.3g} GiB" if size_bytes >= 1000 << 20 else f"{size_bytes / 2**20:.3g} MiB"


def stays_down(rate: Rate) -> bool:
    """Returns True if the rate falls between two sizes and is still low at the largest."""
    return bool(rate.cliff and rate.large and rate.gbytes_per_s < FAR_BELOW_RATIO * rate.cliff.before_gbytes_per_s)


def cliff_text(rate: Rate) -> str | None:
    if not (cliff := rate.cliff):
        return None
    text = (
        f"bus bandwidth falls from {gbytes_text(cliff.before_gbytes_per_s)} GB/s at {_size_text(cliff.before_bytes)} "
        f"to {gbytes_text(cliff.after_gbytes_per_s)} at {_size_text(cliff.after_bytes)}"
    )
    if cliff.after_bytes == rate.size_bytes:
        return text
    return f"{text}, and is {gbytes_text(rate.gbytes_per_s)} at the largest sizes"


def faster_phase(point: Point, points: Sequence[Point]) -> Point | None:
    """Returns another phase of the same tool that puts far more on the wire on the same nodes, if there is one."""
    if point.run.wire_gbytes_per_s is None or not point.rate.large:
        return None
    # In-network reduction can make allreduce print more than the links carry.
    others = [
        other
        for other in points
        if other.run.phase not in (point.run.phase, "allreduce", *UNEVEN_PHASES) and _same_job(point, other)
    ]
    best = max(others, key=lambda other: other.low, default=None)
    return best if best and point.high < FAR_BELOW_RATIO * best.low else None


def _same_job(a: Point, b: Point) -> bool:
    if a.tool.ep_stack:  # One run of an EP test measures all its phases.
        return a.section is b.section and a.run.tool == b.run.tool
    return (a.run.tool, a.run.nodes, a.run.hosts, a.run.ranks) == (b.run.tool, b.run.nodes, b.run.hosts, b.run.ranks)


def phase_text(point: Point, faster: Point) -> str:
    return (
        f"{point.run.phase} gets only {point.high / faster.low:.0%} of the {gbytes_text(faster.low)} GB/s that "
        f"{faster.run.phase} puts on the wire on the same nodes"
    )


def faster_run(point: Point, group: Sequence[Point], ratio: float) -> Point | None:
    """Returns a like run on as many nodes that printed a much higher figure, if there is one."""
    hosts = set(point.run.hosts)
    like = [other for other in group if other.run.nodes == point.run.nodes]
    if len(hosts) == 2:  # Different pairs of nodes have a rule of their own, which can name the node.
        like = [other for other in like if set(other.run.hosts) == hosts]
    best = max(like, key=lambda other: other.rate.gbytes_per_s)
    return best if point.rate.large and point.rate.gbytes_per_s < ratio * best.rate.gbytes_per_s else None


def run_text(point: Point, faster: Point) -> str:
    low, high = point.rate.gbytes_per_s, faster.rate.gbytes_per_s
    apart = point.run.source != faster.run.source
    slow, fast = (f" in {one.run.source}" * apart for one in (point, faster))
    return (
        f"like runs on {count_text(point.run.nodes, 'node')} differ: one prints {gbytes_text(low)} GB/s{slow} "
        f"and another {gbytes_text(high)}{fast} ({low / high:.0%})"
    )


def printed_texts(rates: Sequence[Rate]) -> list[tuple[str, str]]:
    """Returns the phases of one run that stand out whatever its node count is, each with a sentence."""
    found = [(rate.phase, f"{rate.phase}'s {cliff_text(rate)}") for rate in rates if stays_down(rate)]
    for rate in sorted(rates, key=lambda rate: rate.gbytes_per_s):
        like = (other for other in rates if (other.tool, other.counts) == (rate.tool, rate.counts))
        best = max(like, key=lambda other: other.gbytes_per_s)
        if rate.large and rate.gbytes_per_s < FAR_BELOW_RATIO * best.gbytes_per_s:
            text = f"{rate.phase} prints {gbytes_text(rate.gbytes_per_s)} GB/s, only "
            text += f"{rate.gbytes_per_s / best.gbytes_per_s:.0%} of {best.phase}'s {gbytes_text(best.gbytes_per_s)}"
            found.append((rate.phase, text))
    return found
