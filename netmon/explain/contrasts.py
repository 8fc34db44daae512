"""Finds what is plain from comparing figures with each other: between sizes, between phases and between like runs.

None of these needs the link rate, because the higher figure shows what the hardware can do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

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


class Peers:
    """Finds the run to hold each run against. It has an index, because tests of every pair make thousands of runs."""

    def __init__(self, groups: Sequence[Sequence[Point]], ratio: float) -> None:
        self.points = [point for group in groups for point in group]
        self.phases = {point.run.phase for point in self.points}
        self._best_of_phase: defaultdict[Hashable, dict[str, Point]] = defaultdict(dict)  # by job
        for point in sorted(self.points, key=lambda point: point.low):
            # In-network reduction can make allreduce print more than the links carry.
            if point.run.phase not in ("allreduce", *UNEVEN_PHASES):
                self._best_of_phase[_job(point)][point.run.phase] = point
        self._faster_runs: dict[int, Point] = {}
        for group in groups:
            ordered = sorted(group, key=lambda point: point.rate.gbytes_per_s)
            fastest = {_nodes(point): point for point in ordered}
            for point in group:
                best = fastest[_nodes(point)]
                if point.rate.large and point.rate.gbytes_per_s < ratio * best.rate.gbytes_per_s:
                    self._faster_runs[id(point)] = best

    def faster_phase(self, point: Point) -> Point | None:
        """Returns another phase of the same tool that puts far more on the wire on the same nodes, if there is one."""
        if point.run.wire_gbytes_per_s is None or not point.rate.large:
            return None
        others = (other for phase, other in self._best_of_phase[_job(point)].items() if phase != point.run.phase)
        best = max(others, key=lambda other: other.low, default=None)
        return best if best and point.high < FAR_BELOW_RATIO * best.low else None

    def faster_run(self, point: Point) -> Point | None:
        """Returns a like run on as many nodes that printed a much higher figure, if there is one."""
        return self._faster_runs.get(id(point))


def _job(point: Point) -> Hashable:
    run = point.run  # One run of an EP test measures all its phases.
    return run.tool, id(point.section) if point.tool.ep_stack else (run.nodes, tuple(run.hosts), run.ranks)


def _nodes(point: Point) -> Hashable:
    # Different pairs of nodes have a rule of their own, which can name the node.
    return frozenset(point.run.hosts) if len(point.run.hosts) == 2 else point.run.nodes


def phase_text(point: Point, faster: Point) -> str:
    return (
        f"{point.run.phase} gets only {point.high / faster.low:.0%} of the {gbytes_text(faster.low)} GB/s that "
        f"{faster.run.phase} puts on the wire on the same nodes"
    )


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
