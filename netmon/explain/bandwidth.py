"""Judges each phase of a benchmark against runs on fewer nodes, the link rate and the tool's published figures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.units import count_text, gbytes_text
from netmon.explain import contrasts
from netmon.explain.wire import Point
from netmon.model.scaling import Verdict
from netmon.rules.probes import phases
from netmon.rules.probes.verdict import SLOW_LINK_RATIO, change_text

# No log shows the link rate. Without it, a steady rate under half of 100 Gb/s must not be called healthy.
DOUBTFUL_GBYTES_PER_S = 6.25
# This is the share of line rate that a tool can reach on a link slower than the one in its published figures.
_USABLE_LINK_RATIO = 0.8
_LINKS_GBPS = (10, 25, 100, 200, 400)
ASK_LINK = "give --link-gbps, the rate of a GPU's link"


class Judged(NamedTuple):
    verdict: Verdict
    summary: str
    point: Point  # the run that the verdict is based on
    good_gbytes_per_s: float = 0.0  # the rate that a slow run should have reached
    before: Point | None = None
    doubt: bool = False  # The verdict is undetermined, but the figure looks wrong.

    @property
    def kept_ratio(self) -> float:
        """Returns the share of the expected rate that the run reached, or 1 if none is expected."""
        return self.point.high / self.good_gbytes_per_s if self.good_gbytes_per_s else 1.0


def like_groups(points: Sequence[Point]) -> list[list[Point]]:
    """Groups the runs that have the same tool, phase, GPUs per node and number of tokens.

    A run whose log does not state one of these values joins the first group that does.
    """
    by_phase = defaultdict(list)
    for point in points:
        by_phase[point.run.tool, point.run.phase].append(point)
    groups: list[list[Point]] = []
    for members in by_phase.values():
        tokens = next((point.rate.tokens for point in members if point.rate.tokens), None)
        gpus = next((point.gpus_per_node for point in members if point.gpus_per_node), None)
        alike = defaultdict(list)
        for point in members:
            alike[point.gpus_per_node or gpus, point.rate.tokens or tokens].append(point)
        groups += [sorted(group, key=lambda point: point.run.nodes) for group in alike.values()]
    return groups


def without_repeats(group: Sequence[Point], ratio: float) -> list[Point]:
    """Returns the runs with results that agree reduced to their median, because every node may print its own result."""
    same = defaultdict(list)
    for point in group:
        same[point.run.nodes, frozenset(point.run.hosts), point.rate.large].append(point)
    kept = []
    for points in same.values():
        points.sort(key=lambda point: point.rate.gbytes_per_s)
        slowest, fastest = points[0], points[-1]
        agree = slowest.rate.gbytes_per_s >= ratio * fastest.rate.gbytes_per_s
        kept += [points[(len(points) - 1) // 2]] if agree else [fastest, slowest]
    return kept


def judge_group(group: Sequence[Point], peers: contrasts.Peers, ratio: float) -> Judged:
    """Judges one phase."""
    crossing = [point for point in group if point.run.wire_gbytes_per_s is not None]
    if not crossing:
        return _without_wire(group, peers)
    change = _worst_change(crossing)
    if change and change[1].high < ratio * change[0].low:
        before, after = change
        text = change_text("falls", phases.Fall(before.run, after.run))
        text += f". Its {contrasts.cliff_text(after.rate)}" * contrasts.stays_down(after.rate)
        return Judged("collapse", text, after, before.low, before)
    for point in crossing:
        if overfull := overfull_text(point):
            return Judged("undetermined", overfull, point)
    advice = _advice(crossing, peers)
    levels = [_contrasted(_level(point, ratio, advice), peers, ratio) for point in crossing]
    levels.sort(key=lambda judged: (judged.verdict != "slow", not judged.doubt, judged.kept_ratio, judged.point.high))
    open_ = [judged for judged in levels if judged.verdict != "healthy"]
    if not change:
        return (open_ or levels)[0]
    before, after = change
    text = change_text("goes", phases.Fall(before.run, after.run))
    if low := next((one for one in open_ if one.verdict == "slow" or one.doubt or _needs_link_rate(one.point)), None):
        held = f"{text}, so it holds as nodes are added"
        summary = f"{low.summary}. {held}" if low.verdict == "slow" else f"{held}. But {low.summary}"
        return low._replace(summary=summary, doubt=low.verdict != "slow")
    return Judged("healthy", text, after, before=before)


def _without_wire(group: Sequence[Point], peers: contrasts.Peers) -> Judged:
    """Describes a phase whose runs stayed off the network, or whose rate on it is unknown."""
    odd = [(point, contrasts.run_text(point, faster)) for point in group if (faster := peers.faster_run(point))]
    odd += [(point, f"its {contrasts.cliff_text(point.rate)}") for point in group if contrasts.stays_down(point.rate)]
    point, more = odd[0] if odd else (group[-1], "")
    why = point.missing or "none of it crossed the network, so the fabric is not involved"
    if not point.missing and point.run.nodes == 1 and "NET/" in (point.run.transport or ""):
        why = f"NCCL used {point.run.transport} inside the node, which says little about the fabric"
    return Judged("undetermined", f"{_printed(point)}: {why}" + f". But {more}" * bool(more), point)


def _advice(crossing: Sequence[Point], peers: contrasts.Peers) -> str:
    """Returns the way to judge a rate without the link rate, unless the user has already tried it."""
    run = crossing[0].run
    if len({point.run.nodes for point in crossing}) > 1:
        return "" if all(point.rate.large for point in crossing) else ", or repeat the runs with larger messages"
    counts = {point.run.nodes for point in peers.points if (point.run.tool, point.run.phase) == (run.tool, run.phase)}
    if counts - {run.nodes, 1}:
        return ". The runs on other node counts differ in GPUs a node or in tokens, so they are not compared"
    return f", or add a log on more than {run.nodes} nodes" if 1 in counts else ", or add a log on another node count"


def _contrasted(level: Judged, peers: contrasts.Peers, ratio: float) -> Judged:
    """Judges a run against its own smaller sizes, like runs and other phases. These show what the hardware can do."""
    point, rate = level.point, level.point.rate
    if rate.cliff and contrasts.stays_down(rate):
        text, proven = f"its {contrasts.cliff_text(rate)}", True
        good = point.high * rate.cliff.before_gbytes_per_s / max(rate.gbytes_per_s, 1e-9)
    elif faster := peers.faster_run(point):
        text, good = contrasts.run_text(point, faster), faster.low
        # Runs that were pasted together may have had different node counts.
        counted = point.section.nodes or point.run.source != faster.run.source
        text += "" if counted else ". If their node counts differ, put a heading such as `# 2 nodes` above each"
        proven = bool(counted) and point.high < ratio * good
    elif (faster := peers.faster_phase(point)) and rate.phase in contrasts.UNEVEN_PHASES:
        cleared = level.verdict == "slow" and _level(faster, ratio, "").verdict == "healthy"
        return Judged("undetermined", level.summary, point) if cleared else level
    elif faster:
        text, good = contrasts.phase_text(point, faster), faster.low
        proven = level.verdict != "healthy" and not point.tool.untuned
    else:
        if level.doubt and "alltoall" not in peers.phases and _may_be_trees(point):
            return level._replace(summary=f"{level.summary}, or run alltoall")
        return level
    slow = proven or level.verdict == "slow"
    summary = f"{level_text(point)}, and {text.removeprefix(f'{rate.phase} ')}"
    good = max(good, level.good_gbytes_per_s)
    return Judged("slow" if slow else "undetermined", summary, point, good, doubt=not slow)


def overfull_text(point: Point) -> str | None:
    """Returns a message if a run would exceed line rate, which means that a value given by the user is wrong."""
    # In-network reduction (SHARP) halves the traffic of allreduce.
    slack = 2.2 if point.run.phase == "allreduce" else 1.1
    if not point.link_gbytes_per_s or point.low <= slack * point.link_gbytes_per_s:
        return None
    return (
        f"{point.run.phase} on {point.run.nodes} nodes would put {gbytes_text(point.low)} GB/s on a link of "
        f"{gbytes_text(point.link_gbytes_per_s)}: check the node count, --link-gbps (in bits) and --nvlink-domain"
    )


def _printed(point: Point) -> str:
    run = point.run
    name = "A collective" if run.phase == "unknown" else run.phase
    size = f" with {size_bytes} bytes" if (size_bytes := point.rate.size_bytes) and size_bytes < 1 << 20 else ""
    return f"{name} ran at {gbytes_text(point.rate.gbytes_per_s)} GB/s{size} on {count_text(run.nodes, 'node')}"


def _worst_change(points: Sequence[Point]) -> tuple[Point, Point] | None:
    """Returns the two runs between which the rate on the wire changes most for the worse.

    A run with small messages can prove that a rate is reached, but not that it is out of reach.
    """
    point_of = {}
    runs = []
    for point in points:
        runs.append(replace(point.run, wire_gbytes_per_s=max(point.low, 1e-9)))
        point_of[id(runs[-1])] = point
    changes = [(point_of[id(before)], point_of[id(after)]) for before, after in phases.changes(runs)]
    fair = [(a, b) for a, b in changes if a.low and (b.rate.large or (a.rate.large and b.high >= a.low))]
    return min(fair, key=lambda change: change[1].high / change[0].low, default=None)


def _needs_link_rate(point: Point) -> bool:
    return point.rate.large and bool(point.published_gbytes_per_s or point.high < DOUBTFUL_GBYTES_PER_S)


def level_text(point: Point) -> str:
    run, link, published = point.run, point.link_gbytes_per_s, point.published_gbytes_per_s
    wire = run.wire_gbytes_per_s or 0
    text = f"{run.phase} reaches {gbytes_text(wire)} GB/s on the wire on {run.nodes} nodes"
    if link:
        text += f", {wire / link:.0%} of the link's {gbytes_text(link)}"
    if published:
        text += f", where {point.tool.name}'s published figures come to {gbytes_text(published)}"
        text += f" at {point.tool.published_gbps} Gb/s"
    return text


def _level(point: Point, ratio: float, advice: str) -> Judged:
    """Judges one run on its own, against the published figures or the link rate."""
    text, link, published = level_text(point), point.link_gbytes_per_s, point.published_gbytes_per_s
    if published:
        good = min(published, _USABLE_LINK_RATIO * link) if link and link < point.tool.published_gbps / 8 else published
        bar = ratio * good
    elif link:
        good, bar = link, SLOW_LINK_RATIO * link
    else:
        text += _slow_from_text(point, ratio)
        return Judged("undetermined", f"{text}. To judge this rate, {ASK_LINK}{advice}", point)
    if link and point.rate.large and _may_be_trees(point) and bar <= point.high < ratio * link:
        return Judged("undetermined", _low_allreduce_text(point, link), point, link, doubt=True)
    if point.high >= bar:
        return Judged("healthy", text, point)
    if not point.rate.large:
        return Judged("undetermined", f"{text}, but its messages are too small to fill a link: run larger ones", point)
    if not link:
        text += f". That is slow for links of that rate. If yours are slower, {ASK_LINK}"
        return Judged("undetermined", text, point, good, doubt=True)
    if point.tool.untuned:
        return Judged("undetermined", f"{text}, but this mode is untuned and has no published figure", point)
    return Judged("slow", text, point, good)


def _may_be_trees(point: Point) -> bool:
    return point.run.phase == "allreduce" and point.run.nodes == 2 and point.low < point.high


def _slow_from_text(point: Point, ratio: float) -> str:
    share = ratio if _may_be_trees(point) else SLOW_LINK_RATIO
    gbps = next((gbps for gbps in _LINKS_GBPS if point.high < share * gbps / 8), None)
    if not gbps or not point.rate.large or point.run.phase in contrasts.UNEVEN_PHASES:
        return ""
    return f". That is slow if each GPU has its own link of {gbps} Gb/s or more"


def _low_allreduce_text(point: Point, link_gbytes_per_s: float) -> str:
    gpus = point.gpus_per_node or 1
    figure, ring = point.rate.gbytes_per_s, gpus * link_gbytes_per_s
    return (
        f"allreduce prints {gbytes_text(figure)} GB/s on 2 nodes, {figure / ring:.0%} of the {gbytes_text(ring)} that "
        f"a node's {gpus} links carry, and healthy pairs of nodes print about that much or more. That is slow if each "
        "GPU has its own adapter and NVLink is not the limit. To tell, repeat with NCCL_ALGO=Ring"
    )


def geometry_note(judged: Judged) -> str | None:
    """Returns a note on why the printed figures differ from the rates on the wire, if they do."""
    after, before = judged.point, judged.before
    wire = after.run.wire_gbytes_per_s
    if wire is None or after.run.phase == "sendrecv" or after.rate.counts == "remote":
        return None
    if after.rate.counts == "bus" and after.run.phase not in ("alltoall", "gather", "scatter"):
        if after.low == after.rate.gbytes_per_s:
            return None
        return "A ring's bus bandwidth is shared by a node's adapters, so the wire rate is one GPU's part of it" + (
            ". On 2 nodes allreduce uses trees, which print up to twice what crosses; NCCL_ALGO=Ring avoids that"
            if any(point and _may_be_trees(point) for point in (before, after))
            else ""
        )
    if after.rate.counts == "bus" and after.gpus_per_node == 1:
        return None
    shown = " and ".join(
        f"{gbytes_text(point.rate.gbytes_per_s)} on {point.run.nodes} nodes is "
        f"{gbytes_text(point.run.wire_gbytes_per_s or 0)}"
        for point in (before, after)
        if point
    )
    note = f"The printed figure counts data that never leaves its node, so for {after.run.phase} {shown}"
    note += " on the wire"
    if before and judged.verdict == "healthy" and after.rate.gbytes_per_s < 0.9 * before.rate.gbytes_per_s:
        note += ". A healthy fabric prints a lower figure on more nodes"
    if after.tool.figure_note:
        note += f". {after.tool.figure_note}"
    return note
