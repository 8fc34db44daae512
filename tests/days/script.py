"""A day's script: the cluster, how it is watched, and what happens to it. It is the truth that the checker goes by.

Times are seconds from the start of the day. Everything happens just after a whole second, so never during a reading.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from netmon.sim.fabric import Fabric
from netmon.sim.observer import Optics
from netmon.sim.physics import Physics
from netmon.sim.world import Event, Rhythm

SWEEPER = -1  # A sender is a node's index, or this.
NEVER = float("inf")


class Span(NamedTuple):
    start: float
    end: float
    what: Any = None


def during(spans: list[Span], time: float) -> list[Any]:
    return [span.what for span in spans if span.start <= time < span.end]


class AgentStart(NamedTuple):
    """An agent starts again, which loses its backlog. The other fields say what has changed by then."""

    time: float
    node: int
    booted_at: float | None = None
    name: str | None = None
    is_renumbered: bool = False
    replaced: int | None = None  # This adapter has a new GUID.


@dataclass(frozen=True)
class Happening:
    """An ordinary event or a planted fault."""

    kind: str
    start: float
    end: float  # For a fault that is never repaired it is NEVER.
    is_planted: bool = False
    nodes: tuple[int, ...] = ()  # It happens to these senders, or to their cables.
    links: tuple[int, ...] = ()  # The port that sends on the first of these counts its errors, if it has any.
    switch: int | None = None
    remark: str = ""


@dataclass
class Script:
    seed: int
    physics: Physics
    optics: Optics
    agent_seconds: int
    agent_phases: list[int]
    sweep_seconds: int | None
    sweep_phase: int
    # An operator pushes the topology as it was built, and a sweeper sends the one that it finds whenever that changes.
    topology: Literal["none", "pushed", "swept"]
    has_named_adapters: bool
    happenings: list[Happening] = field(default_factory=list)
    checked_nodes: dict[int, int] = field(default_factory=dict)  # This has the time of each one's first check.
    seconds: float = 0.0  # The night begins here.

    # These are the happenings' effects.
    jobs: list[Span] = field(default_factory=list)
    rhythms: dict[str, Rhythm] = field(default_factory=dict)
    down: list[Span] = field(default_factory=list)  # `what` is a list of links.
    changes: list[Span] = field(default_factory=list)  # `what` changes the simulator's setup.
    counts: list[Event] = field(default_factory=list)
    clears: list[tuple[float, list[int]]] = field(default_factory=list)
    stopped: list[Span] = field(default_factory=list)  # `what` is a node whose agent does not run.
    agent_starts: list[AgentStart] = field(default_factory=list)
    cut_off: list[Span] = field(default_factory=list)  # `what` is a sender that cannot reach the collector.
    outages: list[Span] = field(default_factory=list)  # `what` is True if the collector is killed.
    dead: list[Span] = field(default_factory=list)  # `what` is a switch.
    silences: list[Span] = field(default_factory=list)  # `what` is a switch.
    vanished: list[Span] = field(default_factory=list)  # `what` is an adapter.
    throttled: list[Span] = field(default_factory=list)  # `what` is a node.
    virtual: list[Span] = field(default_factory=list)  # `what` is a node that has virtual functions.

    @property
    def fabric(self) -> Fabric:
        return self.physics.fabric

    @property
    def fault(self) -> Happening | None:
        return next((happening for happening in self.happenings if happening.is_planted), None)

    @property
    def senders(self) -> list[int]:
        return [*range(self.fabric.shape.nodes), *([SWEEPER] if self.sweep_seconds else [])]

    def pace_seconds(self, sender: int) -> int:
        return (self.sweep_seconds or 0) if sender == SWEEPER else self.agent_seconds

    def node_of(self, link: int) -> int | None:
        """Returns the node at one end of the link, if there is one."""
        return self.fabric.place(link // 2)[0] if link < 2 * self.fabric.adapters else None

    def describe(self, happening: Happening) -> str:
        fabric = self.fabric
        if happening.switch is not None:
            subject = fabric.switches[happening.switch]
        elif len(happening.links) == 1:
            subject = " to ".join(fabric.link_label(happening.links[0]))
        else:
            subject = " ".join("sweeper" if node == SWEEPER else fabric.nodes[node] for node in happening.nodes)
        words = ["FAULT" * happening.is_planted, happening.kind, subject, happening.remark]
        return f"{' '.join(filter(None, words))} ({happening.start:.0f} to {happening.end:.0f} s)"
