"""Converts a tool's printed figure into one GPU's rate on the wire, and finds the rate to compare it with."""

from __future__ import annotations

from dataclasses import dataclass

from netmon.explain.placing import Placed, ports_of
from netmon.formats.logs.base import Tool, find_tool
from netmon.model.collectives import bus_factor
from netmon.model.logs import Given, Rate, Section
from netmon.model.scaling import Run
from netmon.rules.probes.findings import rdma_ports

_RINGS = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce")


@dataclass
class Point:
    """One run. `low` and `high` bound its rate on the wire in GB/s, and differ if the log does not determine it."""

    run: Run
    section: Section
    rate: Rate
    tool: Tool
    gpus_per_node: int | None
    low: float = 0.0
    high: float = 0.0
    link_gbytes_per_s: float | None = None
    published_gbytes_per_s: float | None = None  # on the wire
    missing: str | None = None  # why the rate on the wire is unknown


def to_point(placed: Placed, nodes: int, rate: Rate, given: Given) -> Point:
    section = placed.section
    run = Run(
        tool=rate.tool,
        nodes=nodes,
        phase=rate.phase,
        reported_gbytes_per_s=rate.gbytes_per_s,
        hosts=placed.hosts,
        ranks=section.ranks,
        size_bytes=rate.size_bytes,
        transport=", ".join(sorted(section.transports)) or None,
        ports=ports_of(placed.log),
        source=placed.log.name,
        average_gbytes_per_s=rate.average_gbytes_per_s and round(rate.average_gbytes_per_s, 4),
        peak_gbytes_per_s=rate.peak_gbytes_per_s,
    )
    tool = find_tool(rate.tool)
    point = Point(run, section, rate, tool, placed.gpus_per_node or tool.gpus_per_node)
    point.missing = _missing(placed, point, given)
    if point.missing:
        return point
    domains = nodes
    if given.nvlink_domain_gpus and point.gpus_per_node and not tool.internode_test:
        domains = min(-(-nodes * point.gpus_per_node // given.nvlink_domain_gpus), nodes)
    if domains > 1 and rate.counts != "nvlink":
        point.low, point.high = _bounds(placed, rate, domains)
        # By default NCCL reduces with trees on two nodes, and with rings on more.
        run.wire_gbytes_per_s = round(point.low if domains == 2 else point.high, 6)
        point.link_gbytes_per_s = given.link_gbps / 8 if given.link_gbps else _watched_link(placed, point)
        point.published_gbytes_per_s = _published(tool, rate, domains)
    return point


def _missing(placed: Placed, point: Point, given: Given) -> str | None:
    rate = point.rate
    if point.run.nodes == 1:
        test = point.tool.internode_test
        return f"{test} needs 2 nodes or more: check the node count" if test and rate.counts != "nvlink" else None
    if (sign := placed.section.signs.get("multi_node_nvlink")) and not given.nvlink_domain_gpus:
        return f"NVLink may join these nodes ({sign}): give --nvlink-domain, the number of GPUs that it joins"
    if rate.counts == "nvlink" and not given.nvlink_domain_gpus:
        return "the log has no figure for traffic between nodes"
    if given.nvlink_domain_gpus and not point.gpus_per_node:
        return "--nvlink-domain needs --gpus-per-node"
    if rate.counts != "bus":
        return None
    if rate.phase == "unknown":
        return "the log does not name its collective: put the command line, such as `alltoall_perf`, above the table"
    if rate.phase not in (*_RINGS, "alltoall", "sendrecv", "gather", "scatter"):
        return f"what {rate.phase} sends between nodes cannot be told from its log"
    return (
        None
        if placed.gpus or rate.phase == "sendrecv"
        else "the log's `Rank` lines are missing or cut: give --gpus-per-node"
    )


def _bounds(placed: Placed, rate: Rate, domains: int) -> tuple[float, float]:
    figure, leaving = rate.gbytes_per_s, (domains - 1) / domains
    if rate.counts == "all":
        return figure * leaving, figure * leaving
    if rate.counted_tokens:
        # A token is sent to each other node at most once. Some releases count it once for each rank, or also for its
        # own node.
        high = figure * min((rate.tokens or rate.counted_tokens) * (domains - 1) / rate.counted_tokens, 1)
        return high * (leaving if domains > 2 else 1), high
    if rate.counts == "remote" or rate.phase == "sendrecv":  # in sendrecv one GPU of a node sends across
        return figure, figure
    ranks = placed.section.ranks or placed.gpus or domains
    if rate.phase not in _RINGS:
        wire = figure / bus_factor("alltoall", ranks) * leaving
        return wire, wire
    ring = figure / (ranks / domains)
    if rate.phase == "allreduce" and _algorithm(placed) != "ring":
        return ring / bus_factor("allreduce", ranks) * 2 * leaving, ring
    return ring, ring


def _algorithm(placed: Placed) -> str:
    settings = placed.log.watched[0].settings if placed.log.watched else {}
    return (settings | placed.section.settings).get("NCCL_ALGO", "").lower()


def _watched_link(placed: Placed, point: Point) -> float | None:
    """Returns one GPU's share of the line rate of the watched adapters, in GB/s."""
    ports = [port for port in rdma_ports(point.run) if port.capacity_bytes_per_s]
    capacities = [port.capacity_bytes_per_s or 0 for port in ports]
    gpus_per_node = point.gpus_per_node or max((watched.gpus for watched in placed.log.watched), default=0)
    if not ports or not gpus_per_node:
        return None
    return min(sum(capacities) / len({port.node for port in ports}) / gpus_per_node, max(capacities)) / 1e9


def _published(tool: Tool, rate: Rate, domains: int) -> float | None:
    """Returns the published rate on the wire. For a node count with no figure, it is the lower of the two nearest."""
    table = tool.published
    fewer, more = [n for n in table if n <= domains], [n for n in table if n >= domains]
    return min((table[n][rate.phase == "combine"] * (n - 1) / n for n in fewer[-1:] + more[:1]), default=None)
