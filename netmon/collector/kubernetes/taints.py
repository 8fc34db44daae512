"""Taints the nodes that are at fault, and clears the taint once they have been sound for a while."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from netmon.base.hostlists import brief
from netmon.base.text import printable
from netmon.base.units import count_text
from netmon.collector.kubernetes.api import Api, ApiError, Node
from netmon.collector.settings import KubernetesSettings
from netmon.engine.engine import Engine
from netmon.engine.fitness import sound_nodes, unfit_nodes

log = logging.getLogger(__name__)
KEY = "netmon/fault"  # This names the taint, and the annotation that holds its reason.
_MAX_REASON_CHARS = 1000
_RELIST_SECONDS = 60.0  # Someone else may have removed a taint, or added nodes.


class Fault(NamedTuple):
    kind: str
    reason: str


class Wishes(NamedTuple):
    """What the engine says, in a form that another thread may read."""

    unfit: dict[str, Fault]  # The worst come first.
    repaired: set[str]
    watched: set[str]  # The limit is a share of these, since a cluster may have any number of nodes without GPUs.


class Tainter:
    """`wishes` must run on the engine's thread, and `grant` blocks. The two never run at once."""

    def __init__(self, api: Api, engine: Engine, settings: KubernetesSettings, clock: Callable[[], float]) -> None:
        self._api, self._engine, self._settings, self._clock = api, engine, settings, clock
        self._reasons: dict[str, str] = {}  # This has the nodes that were tainted when they were last listed.
        self._sound_from: dict[str, float] = {}  # This is in each node's observed time, which leaves out gaps.
        self._granted: tuple[set[str], set[str]] | None = None
        self._listed_at = -math.inf
        self.remark: str | None = None  # This says why some node that is at fault has no taint.

    def wishes(self) -> Wishes | None:
        """Returns None while there is nothing new to do."""
        engine, now = self._engine, self._clock()
        nodes = engine.state.nodes
        sound = sound_nodes(engine, self._reasons, now)
        self._sound_from = {name: self._sound_from.get(name, nodes[name].observed_seconds) for name in sound}
        least_seconds = self._settings.resume_seconds
        repaired = {name for name, at in self._sound_from.items() if nodes[name].observed_seconds - at >= least_seconds}
        unfit = {
            name: Fault(faults[0].kind, "; ".join(own.summary.removeprefix(f"{name}/") for own in faults))
            for name, faults in unfit_nodes(engine, now).items()
        }
        if (set(unfit), repaired) == self._granted and now - self._listed_at < _RELIST_SECONDS:
            return None
        self._listed_at = now
        return Wishes(unfit, repaired, {name for name, node in nodes.items() if not node.is_imported})

    def grant(self, wishes: Wishes) -> None:
        """Goes by a fresh list of the nodes, so that the limit holds across restarts."""
        self._granted = None
        nodes = {node.metadata.name: node for node in self._api.nodes()}
        self._reasons = {name: own.metadata.annotations.get(KEY, "") for name, own in nodes.items() if _has_ours(own)}
        results = [self._set(nodes[name], None) for name in sorted(wishes.repaired & self._reasons.keys())]
        count = len(wishes.watched & nodes.keys())
        limit = _limit(self._settings.max_tainted_ratio, count)
        due = [name for name in wishes.unfit if name in nodes and name not in self._reasons]
        room = max(limit - len(self._reasons), 0)
        results += [self._set(nodes[name], wishes.unfit[name]) for name in due[:room]]
        remarks = []
        if due[room:]:
            remarks.append(f"{brief(due[room:])}: max_tainted_ratio allows {limit} of {count_text(count, 'node')}")
        if strangers := wishes.unfit.keys() - nodes.keys():
            remarks.append(f"{brief(strangers)}: Kubernetes has no node of that name")
        self.remark = f"At fault and not tainted: {'; '.join(remarks)}." if remarks else None
        self._granted = (set(wishes.unfit), wishes.repaired) if all(results) else None

    def _set(self, node: Node, fault: Fault | None) -> bool:
        """Returns False if someone else has just changed or deleted the node, so that it must be listed again."""
        name, taints = node.metadata.name, [taint for taint in node.spec.taints if not _is_ours(taint)]
        reason = printable(fault.reason)[:_MAX_REASON_CHARS] if fault else None
        if self._settings.dry_run:
            log.info("dry run: would %s", f"taint {name} ({reason})" if fault else f"clear the taint of {name}")
            return True
        taints += [{"key": KEY, "value": fault.kind, "effect": "NoSchedule"}] if fault else []
        try:
            self._api.set_taints(node, taints, {KEY: reason})
        except ApiError as error:
            if error.status_code in (404, 409):
                return False
            raise
        if reason is None:
            del self._reasons[name]
            log.info("cleared the taint of %s", name)
        else:
            self._reasons[name] = reason
            log.warning("tainted %s (%s)", name, reason)
        return True


def _limit(ratio: float | None, count: int) -> int:
    """A share that was set is never exceeded. The default is a tenth, but one node of any cluster that has another."""
    return max(count // 10, int(count > 1)) if ratio is None else math.floor(ratio * count + 1e-9)


def _is_ours(taint: dict[str, object]) -> bool:
    return (taint.get("key"), taint.get("effect")) == (KEY, "NoSchedule")


def _has_ours(node: Node) -> bool:
    return any(map(_is_ours, node.spec.taints))
