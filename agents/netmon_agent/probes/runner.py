"""Takes probe work from the collector, and runs one probe at a time in a thread while the agent goes on sampling."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netmon.model.probe import Work
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings

if TYPE_CHECKING:
    from netmon_agent.probes.task import ProbeTask


class ProbeRunner:
    def __init__(self, settings: AgentSettings, sampler: Sampler, collector_url: str) -> None:
        self._settings, self._sampler, self._url = settings, sampler, collector_url
        self._taken: deque[str] = deque(maxlen=64)
        self._task: ProbeTask | None = None

    def __enter__(self) -> ProbeRunner:
        return self

    def __exit__(self, *_: object) -> None:
        if self._task:
            self._task.abandon()

    def offer(self, offers: Sequence[Work]) -> None:
        """Starts new work and returns at once. While a probe runs, other work is left for the collector to repeat."""
        for work in offers:
            if work.id not in self._taken and not (self._task and self._task.is_alive()):
                self._taken.append(work.id)
                # The probe code is loaded only now, because it takes memory and many agents never run a probe.
                from netmon_agent.probes.task import ProbeTask

                self._task = ProbeTask(work, self._settings, self._sampler, self._url)
                self._task.start()
