"""Sets and ends the operators' silences. A change takes effect only once it is stored."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Iterator

from msgspec.structs import asdict

from netmon.base.errors import InputError
from netmon.collector.known_names import unknown_names
from netmon.collector.saver import Saver
from netmon.engine.engine import Engine
from netmon.model.links import name_or_guid, normal_port
from netmon.model.silence import FoundSwitch, Silence, SilenceReply, SilenceRequest
from netmon.storage.store import StoreError

_MAX_SILENCES = 1000


class Silences:
    def __init__(self, engine: Engine, saver: Saver, clock: Callable[[], float], on_change: Callable[[], None]) -> None:
        self._engine, self._saver, self._clock, self._on_change = engine, saver, clock, on_change
        self._changing = asyncio.Lock()

    async def add(self, request: SilenceRequest) -> SilenceReply:
        state, switches = self._engine.state, [name_or_guid(name) for name in request.switches]
        links = [normal_port(end) for link in request.links for end in link.split("->")]
        if not (request.nodes or links or switches):
            raise InputError("a silence needs a node, a link or a switch")
        if request.fabric is None:
            for switch in {*switches, *(end.rpartition("/")[0] for end in links)}:
                state.check_unique_switch(switch, "say which fabric you mean")
        elif request.fabric not in state.fabrics:
            raise InputError(f"there is no fabric called {request.fabric}")
        silence = Silence(
            id=secrets.token_hex(4),
            nodes=request.nodes,
            links=links,
            switches=switches,
            until=self._clock() + request.seconds,
            reason=request.reason,
            fabric=request.fabric,
            found_switches=list(self._find(set(switches), request.fabric)),
        )
        unknown = unknown_names(state, self._engine.findings, silence)
        async with self._changing:
            silences = self._engine.silences_at(self._clock())
            if len(silences) >= _MAX_SILENCES:
                raise InputError(f"there are {_MAX_SILENCES} silences already")
            await self._set([*silences, silence], "the silence was not set")
        return SilenceReply(**asdict(silence), unknown=unknown)

    def _find(self, names: set[str], fabric_name: str | None) -> Iterator[FoundSwitch]:
        state = self._engine.state
        for switch in state.switches.by_guid.values():
            fabric = state.fabric_numbered(switch.fabric)
            name = fabric.switch_name(switch.guid)
            if fabric_name in (None, fabric.name) and (name in names or switch.guid in names):
                yield FoundSwitch(fabric.name, name, switch.guid)

    async def end(self, silence_id: str) -> bool:
        async with self._changing:
            silences = self._engine.silences_at(self._clock())
            others = [silence for silence in silences if silence.id != silence_id]
            if len(others) < len(silences):
                await self._set(others, "the silence was not ended")
        return len(others) < len(silences)

    async def _set(self, silences: list[Silence], refusal: str) -> None:
        self._saver.note_silences(silences)
        await self._saver.save()
        if self._saver.error:
            self._saver.note_silences(self._engine.silences)  # A later write must not store what was refused.
            raise StoreError(f"{refusal}, because the collector cannot write to its database: {self._saver.error}")
        self._engine.silences = silences
        self._on_change()
