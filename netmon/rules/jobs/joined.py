"""Joins the calls that the ranks made to the same collective."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from netmon.model.traces import Call, Traces

_NAMED_RANKS = 8


class Joined:
    def __init__(self, traces: Traces) -> None:
        self.traces = traces
        # The key is a group's name and the collective's number in it. The value has each rank's call.
        self.collectives: dict[tuple[str, int], dict[int, Call]] = defaultdict(dict)
        self.members: dict[str, tuple[int, ...]] = {}
        for rank, trace in traces.ranks.items():
            self.members |= {name: ranks for name, ranks in trace.members.items() if ranks}
            for call in trace.calls:
                if call.is_collective:
                    self.collectives[call.process_group[0], call.collective_seq_id].setdefault(rank, call)
        size = max([traces.world_size, *(own.size for own in traces.roll_calls)])
        self.world = set(traces.ranks).union(*self.members.values(), range(size))

        # Gloo lists no group's ranks under its name.
        callers = defaultdict[str, set[int]](set)
        for (group, _), calls in self.collectives.items():
            if group not in self.members:
                is_default = next(iter(calls.values())).process_group[1] == "default_pg"
                callers[group].update(self.world if is_default else calls)
        self.members |= {group: tuple(sorted(ranks)) for group, ranks in callers.items()}
        self.dump_counts = {group: len(traces.ranks.keys() & ranks) for group, ranks in self.members.items()}

    def finished(self) -> dict[tuple[str, int], dict[int, Call]]:
        """Returns the collectives that all ranks with a dump have finished, if those are two or more."""
        return {
            key: calls
            for key, calls in self.collectives.items()
            if len(calls) >= max(self.dump_counts[key[0]], 2) and all(call.is_done for call in calls.values())
        }


def ranks_text(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    more = f" and {len(ordered) - _NAMED_RANKS} more" if len(ordered) > _NAMED_RANKS else ""
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(map(str, ordered[:_NAMED_RANKS]))}{more}"


def subject(ranks: Iterable[int], one: str, several: str) -> str:
    """Returns the start of a sentence about ranks, with the form of the verb that fits."""
    ranks = list(ranks)
    return f"{ranks_text(ranks).capitalize()} {several if len(ranks) > 1 else one}"


def group_text(call: Call) -> str:
    return group_name(*call.process_group)


def group_name(name: str, description: str) -> str:
    if description == "default_pg":
        return "the default group"
    return f"group {name}" + ("" if description in ("", "undefined") else f" ({description})")


def call_text(call: Call) -> str:
    number = f" number {call.collective_seq_id}" if call.is_collective else ""
    return f"{call.operation.strip('_')}{number} of {group_text(call)}"
