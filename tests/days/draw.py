"""Draws a day's script from a seed. Every third day has no planted fault, and the others take the faults in turn."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from netmon.sim import faults, traffic
from netmon.sim.fabric import LEAF_UP, NO_SWITCH, Fabric, Shape, Width
from netmon.sim.observer import Optics
from netmon.sim.physics import Physics
from netmon.sim.routing import Setup
from netmon.sim.world import Event, Rhythm
from tests.days.script import NEVER, AgentStart, Happening, Script, Span

SHAPES = (
    Shape(nodes=6, rails=1, leaf_hosts=2, spines=2),
    Shape(nodes=6, rails=2, leaf_hosts=4, spines=2, cables=2, gbps=200),
    Shape(nodes=4, rails=4, leaf_hosts=8, spines=2, cables=2),
    Shape(nodes=6, rails=2, leaf_hosts=3, spines=3, rail_optimised=True),
    Shape(nodes=4, rails=4, leaf_hosts=4, spines=2, rail_optimised=True),
)
CABLE_FAULTS = ("down", "narrow", "errors", "errors_that_stick", "slow_errors", "flapping", "discards")
FAULTS = (
    *(f"{place} {kind}" for kind in CABLE_FAULTS for place in ("host", "uplink")),
    *("dead_leaf", "dead_spine", "vanished_adapter", "slow_receiver", "incast", "throttled_gpu"),
)
_FAULT_SECONDS = {"slow_errors": (200, 280), "errors_that_stick": (200, 280), "flapping": (70, 150)}
_CALM_SECONDS = 45  # Nothing but jobs happens before this, so that every port has been read twice.
_LAST_START_SECONDS = 240
_JUST_AFTER = 0.1


@cache
def _physics(shape: Shape, adaptive: bool) -> Physics:
    return Physics(Fabric(shape), adaptive)


def fault_of(seed: int) -> str | None:
    third, rest = divmod(seed, 3)
    return FAULTS[(2 * third + rest - 1) % len(FAULTS)] if rest else None


def draw(seed: int) -> Script:
    rng, fault = random.Random(seed), fault_of(seed)
    author = _Author(rng, _layout(rng, seed, fault or ""))
    if fault:
        author.plant(fault)
    for event in rng.sample(_ORDINARY, rng.randint(2, 6)):
        event(author)
    return author.finish()


def _layout(rng: random.Random, seed: int, fault: str) -> Script:
    is_congestion = fault in ("slow_receiver", "incast")
    shape = rng.choice(SHAPES)
    # No host can see a fault between switches, and no wait counter that is stuck can show congestion.
    is_swept = fault.startswith("uplink") or fault == "dead_spine" or rng.random() < 0.6
    waits = ("64", "unwrapped") if is_congestion else ("64", "unwrapped", "32_sticks")
    agent_seconds, sweep_seconds = rng.choice((5, 10, 10, 15)), rng.choice((10, 15, 30, 30))
    phases = rng.sample(range(agent_seconds), rng.choice((1, 2, 2, 3)))
    optics = Optics(
        host_wait=rng.choice(waits), roles=rng.random() < 0.6, sweep_parts=rng.choice((1, 1, 2)), sweep_seconds=0.2
    )
    return Script(
        seed=seed,
        physics=_physics(shape, rng.random() < 0.4),
        optics=optics,
        agent_seconds=agent_seconds,
        agent_phases=[rng.choice(phases) for _ in range(shape.nodes)],
        sweep_seconds=sweep_seconds if is_swept else None,
        sweep_phase=rng.randrange(10),
        topology=rng.choice(("swept",) * 6 + ("pushed", "none") if is_swept else ("pushed", "none")),
        has_named_adapters=rng.random() < 0.7,
    )


class _Author:
    def __init__(self, rng: random.Random, script: Script) -> None:
        self.rng, self.script, self.fabric = rng, script, script.fabric
        self.nodes = list(range(self.fabric.shape.nodes))
        self.uplinks: list[int] = np.flatnonzero(self.fabric.stage == LEAF_UP).tolist()
        # A cable has one story a day, apart from its node's reboot: two bounces and a repair would truly be flapping.
        self.taken_cables: set[int] = set()
        self.restarted: set[int] = set()  # Each node's agent starts again at most once.
        self.congested: set[int] = set()  # Nothing may stop these nodes' job, or the congestion would end with it.

    def _span(self, least_seconds: int, most_seconds: int) -> tuple[float, float]:
        start = self.rng.randint(_CALM_SECONDS, _LAST_START_SECONDS) + _JUST_AFTER
        return start, start + self.rng.randint(least_seconds, most_seconds)

    def _note(self, kind: str, start: float, end: float, **details) -> None:
        self.script.happenings.append(Happening(kind, start, end, **details))

    def _cables_of(self, switch: int) -> list[int]:
        return [link & ~1 for link in np.flatnonzero(self.fabric.tail == switch).tolist()]

    def _nodes_on(self, links: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({node for node in map(self.script.node_of, links) if node is not None}))

    def _bounce(self, link: int, time: float) -> float:
        seconds = self.rng.randint(1, 3)
        self.script.down.append(Span(time, time + seconds, [link & ~1]))
        return time + seconds

    def _add_job(self, start: float, end: float, nodes: list[int], share: float, is_steady: bool = False):
        """Adds a job that, with those beside it, asks no link of the sound fabric for more than it carries."""
        script, rng, gbps = self.script, self.rng, self.fabric.shape.gbps
        pattern = traffic.all_to_all if is_steady else rng.choice((traffic.all_to_all, traffic.ring))
        job = pattern(self.fabric, str(4100 + len(script.jobs)), nodes, share * gbps)
        offered = partial(script.physics.offered_gbps, Setup())
        room = 0.9 * gbps - sum(offered(span.what) for span in script.jobs if span.start < end and start < span.end)
        job = job.scaled(float(np.clip((room / np.maximum(offered(job), 1e-9))[offered(job) > 0].min(), 0.01, 1)))
        script.jobs.append(Span(start, end, job))
        if not is_steady and rng.random() < 0.3:
            script.rhythms[job.name] = Rhythm(rng.uniform(2, 6), rng.uniform(2, 6))
        self._note("job", start, end, nodes=tuple(nodes), remark=job.name)
        return job

    def _jobs(self) -> None:
        for _ in range(self.rng.randint(1, 4)):
            start = max(self.rng.randint(-150, 300), 0) + _JUST_AFTER
            end = start + self.rng.randint(60, 400)
            busy = {n for span in self.script.jobs if span.start < end and start < span.end for n in span.what.nodes}
            if len(free := [node for node in self.nodes if node not in busy]) >= 2:
                nodes = sorted(self.rng.sample(free, self.rng.randint(2, len(free))))
                self._add_job(start, end, nodes, self.rng.uniform(0.3, 0.9))

    def reboot(self) -> None:
        script, rng = self.script, self.rng
        if not (free := sorted(set(self.nodes) - self.restarted - self.congested)):
            return
        node, (start, silent_at) = rng.choice(free), self._span(0, 20)
        self.restarted.add(node)
        booted_at = silent_at + rng.randint(15, 90)
        agent_at = end = booted_at + rng.randint(15, 40)
        links = [2 * adapter for adapter in self.fabric.adapters_of(node)]
        for link in links:
            up_at = agent_at + rng.randint(-10, 40)
            script.down.append(Span(start, up_at, [link]))
            if rng.random() < 0.5:
                script.counts += [Event(up_at, link ^ side, "symbol_error", rng.randint(1, 400)) for side in (0, 1)]
            end = max(end, self._bounce(link, up_at + rng.randint(2, 8)) if rng.random() < 0.4 else up_at)
        change = rng.choice(("", "", "renamed", "renumbered", "replaced"))
        script.stopped.append(Span(silent_at, agent_at, node))
        script.clears.append((booted_at, links))
        name = f"new{node + 1:02d}" if change == "renamed" else None
        replaced = rng.choice(links) // 2 if change == "replaced" else None
        script.agent_starts.append(AgentStart(agent_at, node, booted_at, name, change == "renumbered", replaced))
        self._note("reboot", start, end, nodes=(node,), links=tuple(links), remark=change)

    def agent_restart(self, is_renamed: bool = False) -> None:
        if not (free := sorted(set(self.nodes) - self.restarted)):
            return
        node, (start, end) = self.rng.choice(free), self._span(1, 9)
        self.restarted.add(node)
        self.script.stopped.append(Span(start, end, node))
        self.script.agent_starts.append(AgentStart(end, node, name=f"new{node + 1:02d}" if is_renamed else None))
        self._note("rename" if is_renamed else "agent_restart", start, end, nodes=(node,))

    def rename(self) -> None:
        self.agent_restart(is_renamed=True)

    def collector_restart(self) -> None:
        start, end = self._span(2, 70)
        if not self.script.outages:
            is_killed = self.rng.random() < 0.5
            self.script.outages.append(Span(start, end, is_killed))
            self._note("collector_restart", start, end, remark="killed" * is_killed)

    def partition(self) -> None:
        senders, (start, end) = self.script.senders, self._span(20, 150)
        for sender in self.rng.sample(senders, self.rng.choice((1, 2, len(senders) // 2, len(senders)))):
            own_end = end + self.rng.randint(0, 20)  # Each agent tries again after a random wait.
            self.script.cut_off.append(Span(start, own_end, sender))
            self._note("partition", start, own_end, nodes=(sender,))

    def cleared_counters(self) -> None:
        time, _ = self._span(0, 0)
        is_switch = self.fabric.tail != NO_SWITCH
        self.script.clears.append((time, np.flatnonzero(is_switch | (self.rng.random() < 0.5)).tolist()))
        self._note("cleared_counters", time, time)

    def stuck_counter(self) -> None:
        """A counter has been full since before the day. It is never the fault's own, which it would hide."""
        link = self.rng.choice([link for link in range(self.fabric.links) if link & ~1 not in self.taken_cables])
        self.taken_cables.add(link & ~1)
        counter = self.rng.choice(("symbol_error", "link_downed", "port_xmit_discards", "port_rcv_errors"))
        self.script.counts.append(Event(0.0, link, counter, 65535))
        self._note("stuck_counter", 0.0, 0.0, links=(link,), remark=counter)

    def single_bounce(self) -> None:
        links = self.fabric.host_links.tolist()
        # Two uplinks that are down together could cut a leaf off, which the simulator cannot route.
        links += self.uplinks if self.taken_cables.isdisjoint(self.uplinks) else []
        link = self.rng.choice([link for link in links if link not in self.taken_cables])
        if self.script.node_of(link) not in self.congested:
            self.taken_cables.add(link)
            start, _ = self._span(0, 0)
            self._note("single_bounce", start, self._bounce(link, start), nodes=self._nodes_on([link]), links=(link,))

    def virtual_functions(self) -> None:
        node, (start, end) = self.rng.choice(self.nodes), self._span(20, 150)
        self.script.virtual.append(Span(start, end, node))
        self._note("virtual_functions", start, end, nodes=(node,))

    def _kill(self, kind: str, switch: int, start: float, end: float, is_planted: bool = False) -> None:
        script, cables = self.script, self._cables_of(switch)
        self.taken_cables.update(cables)
        script.dead.append(Span(start, end, switch))
        script.down.append(Span(start, end, cables))
        script.clears.append((end, np.flatnonzero(self.fabric.tail == switch).tolist()))
        details = {"nodes": self._nodes_on(cables), "links": tuple(cables), "switch": switch}
        self._note(kind, start, end, is_planted=is_planted, **details)

    def _switches(self, is_leaf: bool) -> range:
        """The sweeper is on the first leaf, so that one never dies."""
        return range(1, self.fabric.leaves) if is_leaf else range(self.fabric.leaves, len(self.fabric.switches))

    def switch_work(self) -> None:
        """A spine dies and is repaired, or a switch is taken down under a silence."""
        script, rng = self.script, self.rng
        is_silenced = script.topology != "none" and rng.random() < 0.6
        switch = rng.choice(self._switches(is_leaf=is_silenced and rng.random() < 0.5))
        cables, (start, end) = self._cables_of(switch), self._span(40, 150)
        # The leaves must stay joined, also while an uplink is at fault. Congestion must keep its one root.
        has_two_uplinks = self.fabric.shape.spines * self.fabric.shape.cables == 2
        if (has_two_uplinks and not self.taken_cables.isdisjoint(self.uplinks)) or self.congested:
            return
        if script.dead or not self.taken_cables.isdisjoint(cables):
            return
        self._kill("silenced_switch" if is_silenced else "spine_repair", switch, start, end)
        if is_silenced:
            script.silences.append(Span(start - rng.randint(1, 10), end + 600, switch))

    def plant(self, name: str) -> None:
        script, rng = self.script, self.rng
        place, _, kind = name.rpartition(" ")
        start, end = self._span(*_FAULT_SECONDS.get(kind, (20, 200)))
        end = NEVER if rng.random() < 0.1 else end
        adapter = rng.randrange(self.fabric.adapters)
        node = self.fabric.place(adapter)[0]
        if place:
            link = 2 * adapter if place == "host" else rng.choice(self.uplinks)
            self.taken_cables.add(link)
            link ^= bool(script.sweep_seconds) and rng.random() < 0.4
            end = self._cable_fault(kind, link, start, end)
            self._note(kind, start, end, is_planted=True, nodes=self._nodes_on([link]), links=(link,))
        elif kind in ("dead_leaf", "dead_spine"):
            self._kill(kind, rng.choice(self._switches(kind == "dead_leaf")), start, end, is_planted=True)
        elif kind == "vanished_adapter":
            self.taken_cables.add(2 * adapter)
            script.vanished.append(Span(start, end, adapter))
            script.down.append(Span(start, end, [2 * adapter]))
            script.clears.append((end, [2 * adapter]))
            self._note(kind, start, end, is_planted=True, nodes=(node,), links=(2 * adapter,))
        elif kind == "throttled_gpu":
            script.throttled.append(Span(start, end, node))
            self._note(kind, start, end, is_planted=True, nodes=(node,))
        else:
            self._congest(kind, adapter, start, max(end, start + 80))

    def _cable_fault(self, kind: str, link: int, start: float, end: float) -> float:
        """Returns when the fault truly ends, which for one that is counted is its last event."""
        script, rng, last = self.script, self.rng, min(end, 900.0)
        if kind == "down":
            script.down.append(Span(start, end, [link & ~1]))
        elif kind == "narrow":
            width = Width(rng.choice((1, 2)), self.fabric.shape.gbps // 4)
            script.changes.append(Span(start, end, faults.link_degraded(link, width).apply))
            for time in {start, end} - {NEVER}:  # A link trains again to change its width.
                self._bounce(link, time)
        elif kind == "flapping":
            time = start
            while time < last:
                up_at = self._bounce(link, time)
                time = up_at + rng.randint(6, 20)
            return end if end == NEVER else up_at
        else:
            counter, step_seconds, amount = {
                "errors": ("symbol_error", 1, rng.randint(5, 60)),
                "errors_that_stick": ("symbol_error", 1, rng.choice((600, 800, 3000))),
                "slow_errors": ("symbol_error", rng.randint(60, 66), 1),
                "discards": ("port_xmit_discards", 1, rng.randint(20, 70)),
            }[kind]
            times = [start + seconds for seconds in range(0, round(last - start) + 1, step_seconds)]
            script.counts += [Event(time, link, counter, amount) for time in times]
            if kind == "errors_that_stick":  # Whoever repairs it clears its counters.
                script.clears.append((end + 1, [link]))
            return end if end == NEVER else times[-1]
        return end

    def _congest(self, kind: str, adapter: int, start: float, end: float) -> None:
        script, node = self.script, self.fabric.place(adapter)[0]
        nodes = sorted([node, *self.rng.sample([other for other in self.nodes if other != node], 3)])
        job = self._add_job(start - self.rng.randint(0, 40), end + self.rng.randint(0, 60), nodes, 0.9, is_steady=True)
        offered_gbps = float(job.gbps[job.receivers == adapter].sum())
        if kind == "incast":
            job = job.scaled(0.9 * self.fabric.shape.gbps / offered_gbps)
            fault = faults.incast([adapter], traffic.with_hot_receiver(job, adapter, 0.9))
        else:
            fault = faults.slow_receiver([adapter], offered_gbps * self.rng.uniform(0.15, 0.4))
        pace = script.physics.load(fault.apply(Setup((script.jobs[-1].what,)))).pace(job.name)
        assert pace < 0.6, f"seed {script.seed}: the {kind} leaves its job {pace:.0%} of its pace"
        script.changes.append(Span(start, end, fault.apply))
        self.congested.update(nodes)
        self._note(kind, start, end, is_planted=True, nodes=tuple(nodes), links=fault.links)

    def finish(self) -> Script:
        script, rng = self.script, self.rng
        ends = [h.start + 150 if h.end == NEVER else h.end for h in script.happenings if h.kind != "job"]
        slowest_seconds = max(script.agent_seconds, script.sweep_seconds or 0)
        script.seconds = int(max(ends, default=_LAST_START_SECONDS)) + 2 * slowest_seconds + 5
        self._jobs()
        if not (script.fault and script.fault.end == NEVER):
            script.jobs = [span._replace(end=min(span.end, script.seconds)) for span in script.jobs]
        # The check runs on nodes that something happens to, the fault's first.
        eventful = [h for h in script.happenings if h.nodes and h.kind not in ("job", "partition")]
        for happening in eventful[:1] + rng.sample(eventful[1:], min(len(eventful[1:]), 1)):
            script.checked_nodes[rng.choice(happening.nodes)] = rng.randrange(_CALM_SECONDS - 15)
        script.happenings.sort(key=lambda happening: happening.start)
        return script


_ORDINARY = (
    *(_Author.reboot, _Author.reboot, _Author.agent_restart, _Author.rename),
    *(_Author.collector_restart, _Author.collector_restart, _Author.partition, _Author.cleared_counters),
    *(_Author.stuck_counter, _Author.single_bounce, _Author.virtual_functions),
    *(_Author.switch_work, _Author.switch_work),
)
