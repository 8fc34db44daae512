"""Follows a fabric's subnet managers and its routes from one sweep to the next."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.model.links import guid_or_text
from netmon.model.report import Subnet, SubnetManager
from netmon.model.roster import Failover, KnownSubnet, RouteWave
from netmon.state.clock import Stamp

_SAME_WAVE_SECONDS = 120.0  # A subnet manager rewrites the tables one by one, and the sweeps read them in turn.


def note_subnet(known: KnownSubnet, reading: Subnet, stamp: Stamp) -> None:
    at = stamp.seen_at
    if at < known.seen_at:
        return
    follows_a_gap = known.stale_at < at
    known.seen_at, known.stale_at = at, stamp.stale_at
    if reading.managers is None:
        known.managers = None
    else:
        _note_managers(known, [replace(m, guid=guid_or_text(m.guid)) for m in reading.managers], follows_a_gap)
    if ratio := reading.rerouted_ratio:
        wave = known.wave if known.wave and at - known.wave.until < _SAME_WAVE_SECONDS else RouteWave(at, at, ratio)
        known.wave = RouteWave(wave.since, at, max(ratio, wave.ratio))


def _note_managers(known: KnownSubnet, managers: list[SubnetManager], follows_a_gap: bool) -> None:
    at, known.managers = known.seen_at, managers
    masters = known.in_state("master")
    if len(masters) != 1:
        known.odd_since = at if follows_a_gap or not known.odd_since else known.odd_since
        return
    if known.master and known.master.guid != masters[0].guid:
        known.failover = Failover(at, known.master, masters[0])
    known.master, known.odd_since = masters[0], 0.0
