"""Runs the node and cable rules on what screening picks, and keeps their findings until the next reading."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.registry import rules
from netmon.state.columns import Array
from netmon.state.hosts import Round
from netmon.state.nodes import Node
from netmon.state.state import State
from netmon.topology.graph import End

_JUDGE_EVERY_SECONDS = 60.0
_ROUNDING_SECONDS = 1e-6
Owner = str | End  # This is a node's name, or the end from which a cable was last judged.


def _period(node: Node, observed_seconds: float) -> float:
    """Each node's periods begin at a time of its own, or a whole cluster would be due at once."""
    return (observed_seconds + node.number) // _JUDGE_EVERY_SECONDS


class Verdicts:
    def __init__(self, state: State) -> None:
        self._state, self._rules = state, rules()
        self._settled: dict[Owner, list[Finding]] = {}
        self.unsettled: dict[Owner, list[Finding]] = {}  # These have not yet lasted for `state_seconds`.
        # For each node, this has the observed time at which each finding that must last was first seen.
        self._first_seen: dict[str, dict[tuple[str, str], float]] = {}
        self._watched: set[Owner] = set()  # These nodes are judged at every report.
        self.outdated_nodes: set[str] = set()
        self.outdated_rows: list[int] = []

    @property
    def findings(self) -> Iterator[Finding]:
        return chain.from_iterable(self._settled.values())

    def of_node(self, name: str) -> list[Finding]:
        """Returns what a node's own last reading shows, before any merge."""
        return self._settled.get(name, [])

    def judge_round(self, done: Round) -> None:
        state, rows, is_picked = self._state, done.ports.rows, done.ports.has_news
        for screen in self._rules.host_screens:
            is_picked = is_picked | screen(state, rows)
        picked = set(state.hosts.columns.owner[rows[is_picked]].tolist())
        for node in done.restarted:
            self._first_seen.pop(node.name, None)
        for node in done.nodes:
            if (
                node in done.changed
                or node.number in picked
                or node.failing
                or node.portless_since
                or node.name in self._watched
                or _period(node, node.observed_seconds) != _period(node, node.judged_observed_seconds)
            ):
                self.judge_node(node)
        # While its agent was silent, the switches judged its cables.
        for node in done.returned if self._settled or self.unsettled else ():
            ends = (end for fabric in state.fabrics.values() for end in fabric.switch_ends_of(node.name))
            ports = [state.switches.port(end) for end in ends if end in self._settled or end in self.unsettled]
            self.judge_cables(port.row for port in ports if port)

    def judge_node(self, node: Node) -> None:
        node.judged_observed_seconds = now = node.observed_seconds
        findings = [finding for rule in self._rules.node for finding in rule(self._state, node)]
        before, first_seen = self._first_seen.pop(node.name, {}), {}
        for place, finding in enumerate(findings):
            if KINDS[finding.kind].must_last:
                first_seen[finding.id, finding.kind] = began = before.get((finding.id, finding.kind), now)
                findings[place] = replace(finding, since=min(finding.since, finding.seen_until - (now - began)))
        if first_seen:
            self._first_seen[node.name] = first_seen
        self._keep(node.name, findings)
        # A counter that is stuck changes only with news from the columns, and on some clusters every node has one.
        if any(finding.is_serious or KINDS[finding.kind].scope != "coverage" for finding in findings):
            self._watched.add(node.name)
        else:
            self._watched.discard(node.name)

    def screen_cables(self, rows: Array) -> list[int]:
        """Returns those of the switch ports that the cable rules should look at."""
        is_picked = self._state.switches.columns.has_finding[rows]
        for screen in self._rules.switch_screens:
            is_picked |= screen(self._state, rows)
        picked: list[int] = rows[is_picked].tolist()
        return picked

    def judge_cables(self, rows: Iterable[int]) -> None:
        state, switches, judged = self._state, self._state.switches, set()
        for row in rows:
            if not switches.columns.stale_at[row]:  # It was forgotten while it waited for its turn.
                continue
            end, fabric = switches.end_of(row), state.fabric_numbered(switches.columns.fabric[row])
            ends = sorted(filter(None, (end, fabric.peer(end))))
            if ends[0] in judged:
                continue
            judged.add(ends[0])
            findings = [replace(f, fabric=fabric.name) for rule in self._rules.cable for f in rule(state, fabric, end)]
            for side in ends:
                self._keep(side, findings if side == end else [])
                if port := switches.port(side):
                    switches.columns.has_finding[port.row] = bool(findings)

    def note_new_cabling(self) -> None:
        """Queues all that a new topology may change: the names in findings, and which ports should be up."""
        self.outdated_nodes.update(name for name in self._watched if isinstance(name, str))
        self.outdated_rows = self.screen_cables(np.flatnonzero(self._state.switches.columns.stale_at))

    def drop_stale_cables(self, now: float) -> None:
        """Leaves it to the ledger to hold the finding of a cable that is no longer read, or to close it."""
        for end in [owner for owner in self._settled if isinstance(owner, End)]:
            if (port := self._state.switches.port(end)) is None or port.stale_at <= now:
                self._keep(end, [])

    def drop(self, node: str, is_about: Callable[[Finding], bool]) -> None:
        """Drops a node's findings, and those of the cables that lead to what was forgotten."""
        for owner, findings in [*self._settled.items(), *self.unsettled.items()]:
            if owner == node or (isinstance(owner, End) and any(map(is_about, findings))):
                self._keep(owner, [])
        self._first_seen.pop(node, None)
        self._watched.discard(node)

    def _keep(self, owner: Owner, findings: Sequence[Finding]) -> None:
        least_seconds = self._state.limits.state_seconds - _ROUNDING_SECONDS
        self._settled.pop(owner, None)
        self.unsettled.pop(owner, None)
        for finding in findings:
            has_lasted = not KINDS[finding.kind].must_last or finding.seen_until - finding.since >= least_seconds
            (self._settled if has_lasted else self.unsettled).setdefault(owner, []).append(finding)
