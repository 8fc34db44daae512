"""Sets and ends the operators' silences."""

from __future__ import annotations

import secrets
from collections.abc import Callable

from netmon.base.errors import InputError
from netmon.collector.saver import Saver
from netmon.engine.engine import Engine
from netmon.model.silence import Silence, SilenceRequest

_MAX_SILENCES = 1000


class Silences:
    def __init__(self, engine: Engine, saver: Saver, clock: Callable[[], float], on_change: Callable[[], None]) -> None:
        self._engine, self._saver, self._clock, self._on_change = engine, saver, clock, on_change

    async def add(self, request: SilenceRequest) -> Silence:
        if not (request.nodes or request.links):
            raise InputError("a silence needs a node or a link")
        links = [end.strip() for link in request.links for end in link.split("->")]
        if request.fabric is None:
            for switch in {end.rpartition("/")[0] for end in links}:
                self._engine.state.check_unique_switch(switch, "say which fabric you mean")
        elif request.fabric not in self._engine.state.fabrics:
            raise InputError(f"there is no fabric called {request.fabric}")
        silence = Silence(
            id=secrets.token_hex(4),
            nodes=request.nodes,
            links=links,
            until=self._clock() + request.seconds,
            reason=request.reason,
            fabric=request.fabric,
        )
        await self._set([*self._engine.silences_at(self._clock()), silence])
        return silence

    async def end(self, silence_id: str) -> bool:
        silences = self._engine.silences_at(self._clock())
        await self._set([silence for silence in silences if silence.id != silence_id])
        return any(silence.id == silence_id for silence in silences)

    async def _set(self, silences: list[Silence]) -> None:
        if len(silences) > _MAX_SILENCES:
            raise InputError(f"there are {_MAX_SILENCES} silences already")
        self._engine.silences = silences
        self._on_change()
        self._saver.note_silences()
        await self._saver.save()
