"""Puts the errors of all ranks' logs in order, so that the first cause comes before what follows from it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from netmon.formats.failures.lines import rank_number
from netmon.formats.failures.signatures import BY_ID, Role, Signature
from netmon.model.failures import Errors, Event

_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_.=]?(\d{1,6})(?:\.[a-z.]+)?$")
_CRASH_LINES = 2000  # An error that stands so close before a crash belongs to it.


@dataclass
class Logged:
    """One kind of error, over all the logs."""

    event: Event
    row: Signature
    source: str
    role: Role  # It is ECHO or above where the order shows that the error only follows from another.
    was_survived: bool


def in_order(logs: Mapping[str, Errors]) -> list[Logged]:
    """Returns each kind of error once. Those that the run survived come last."""
    hosts = hosts_of_ranks(logs)
    found = []
    for name, errors in logs.items():
        own = [_placed(event, name, hosts) for event in errors.events]
        crashes = [one.event.line_number for one in own if one.event.is_outlived and not one.was_survived]
        for index, one in enumerate(own):
            if one.role < Role.MENTION and any(0 <= line - one.event.line_number < _CRASH_LINES for line in crashes):
                one.was_survived = False
            if earlier := next((other for other in own[:index] if _follows(one, other)), None):
                one.role = max(Role.ECHO, earlier.role)
        found += own
    live = [one for one in found if not one.was_survived]
    echoes = {name for one in live for name in one.row.leads_to}
    # A rank that times out ends, and its peers then lose their connections to it.
    gave_up = min((one.event.time for one in live if one.role is Role.TIMEOUT and one.event.time), default=None)
    for one in live:
        is_later = bool(gave_up and one.event.time and one.event.time > gave_up)
        if one.row.id in echoes or (is_later and one.role < Role.TIMEOUT):
            one.role = Role.ECHO
    # A rank that left without a word shows only in the launcher's report, and in the connections that others lost.
    has_lost = any(one.row.id == "peer_closed" and one.event.ranks for one in live)
    if has_lost and all(one.role >= Role.ECHO for one in live):
        spoke = {rank for one in live if one.role is Role.ECHO for rank in one.event.ranks}
        for one in live:
            if one.row.id == "exit" and one.event.rank not in (None, *spoke):
                one.role = Role.UNKNOWN
    # The sort is stable, so errors with no time keep the order of their lines.
    found.sort(key=lambda one: (one.was_survived, one.role, one.role != one.row.role))
    return _merged(_by_time(found))


def hosts_of_ranks(logs: Mapping[str, Errors]) -> dict[int, str]:
    size = max((errors.world_size for errors in logs.values()), default=0)
    hosts = {rank: host for own in logs.values() for call in own.roll_calls for rank, host in call.hosts.items()}
    return hosts | {
        rank: host for own in logs.values() if own.world_size in (0, size) for rank, host in own.host_of_rank.items()
    }


def _placed(event: Event, name: str, hosts: Mapping[int, str]) -> Logged:
    rank = event.rank
    if rank is None and (named := _RANK_IN_NAME.search(name.lower())):
        rank = rank_number(named[1])
    ranks = event.ranks if rank is None else event.ranks | {rank}
    event = replace(
        event,
        rank=rank,
        ranks=set(ranks),
        host=event.host or (None if rank is None else hosts.get(rank)),
        hosts=event.hosts or {hosts[one] for one in ranks if one in hosts},
    )
    row = BY_ID.get(event.signature, BY_ID["error_line"])
    is_excused = event.is_after_end and (row.role is Role.UNKNOWN or row.role >= Role.EXIT)
    # After these, a log that goes on holds a restart or another rank's output.
    is_fatal = event.is_uncaught or (row.role in (Role.TIMEOUT, Role.EXIT) and not row.may_be_caught)
    was_survived = row.role is Role.HARMLESS or is_excused or (event.is_outlived and not is_fatal)
    return Logged(event, row, name, row.role, was_survived)


def _follows(one: Logged, earlier: Logged) -> bool:
    """True if an error is only how a rank goes down after an earlier one in the same log."""
    if earlier.was_survived:
        return False
    if earlier.role is Role.STOP and one.role in (Role.ECHO, Role.EXIT):
        return True
    is_other_rank = one.event.ranks and earlier.event.ranks and one.event.rank not in earlier.event.ranks
    if is_other_rank or not one.row.may_follow:
        return False
    if earlier.role is Role.ECHO:  # A launcher reports a killed rank only after its peers have missed it.
        return one.row.is_varied and one.row.role is Role.CAUSE
    if earlier.role is Role.EXIT:  # torchrun kills the ranks that outlive the first to fail.
        return one.row.id == "killed" and "exitcode" in earlier.event.text
    if earlier.role is Role.STOP:
        return not one.event.is_uncaught and "exitcode" not in earlier.event.text
    return earlier.role in (Role.CAUSE, Role.NO_ANSWER, Role.TIMEOUT)


def _by_time(found: list[Logged]) -> list[Logged]:
    """Sorts the errors of each role that have a time, and leaves the others in their places."""
    ordered = list(found)
    for group in {(one.was_survived, one.role) for one in found}:
        places = [i for i, one in enumerate(found) if (one.was_survived, one.role) == group and one.event.time]
        for place, one in zip(
            places, sorted((found[i] for i in places), key=lambda o: o.event.time or ""), strict=True
        ):
            ordered[place] = one
    return ordered


def _merged(found: list[Logged]) -> list[Logged]:
    merged: dict[tuple[object, ...], Logged] = {}
    for one in found:
        first = merged.setdefault((one.row.key(one.event.text), one.role, one.was_survived), one).event
        if first is not one.event:
            first.count += one.event.count
            first.ranks |= one.event.ranks
            first.hosts, first.peers = first.hosts | one.event.hosts, first.peers | one.event.peers
    return list(merged.values())
