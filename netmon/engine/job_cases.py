"""Decides when a traced job's calls are judged, and how far to believe each judgement."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.model.job import JobDocument
from netmon.model.traces import STILL_SECONDS
from netmon.rules.jobs.hangs import Wait
from netmon.rules.jobs.live import Case, CaseRank, Judgement
from netmon.state.job_nodes import SeenRank
from netmon.state.jobs import Job
from netmon.state.state import State

_STRAGGLER_SECONDS = 12.0  # The calls of one round have come in by then.
_LEAST_LIFE_SECONDS, _LIFE_SECONDS_PER_RANK = 120.0, 0.1  # A judgement stands for about three rounds of a large job.
_MAX_KINDS = 32
_WANDERING_ROUNDS = 4


class Cases:
    """The judgements of one job."""

    def __init__(self) -> None:
        self.pace: JobDocument | None = None
        self.waits: Sequence[Wait] = ()
        self._stop: JobDocument | None = None
        self._still_since = 0.0  # The stop was judged for the stillness that began at this time.
        self._paces: list[JobDocument] = []  # These are the last few.
        self._judged_at = 0.0  # The calls that were sent up to this time have been judged.
        self._judged_states: object = None
        self._bytes_per_s: dict[str, float] = {}

    def stop_since(self, moved_at: float) -> JobDocument | None:
        return self._stop if moved_at <= self._still_since + STILL_SECONDS else None

    def is_outdated(self, at: float, rank_count: int) -> bool:
        return 0 < self._judged_at < at - max(_LEAST_LIFE_SECONDS, _LIFE_SECONDS_PER_RANK * rank_count)

    def due(self, state: State, job: Job, ranks: Sequence[SeenRank], silent: list[str], seconds: float) -> Case | None:
        """A case is due once a round of calls is whole, and in a job that stands still whenever there is news."""
        last_seen, is_still = job.record.last_seen, seconds >= STILL_SECONDS
        new = [own.calls_at for own in ranks if own.calls_at > self._judged_at]
        answering = [own for own in ranks if own.rank.state == "running" and own.node not in silent]
        answers = [answer for at, answer in job.roll_calls.values() if at > last_seen - seconds]
        states = is_still and (Counter(own.rank.state for own in ranks), silent, answers)
        is_one_round = len(new) >= len(answering) and len({own.calls_period for own in answering}) < 2
        is_whole = new and (is_one_round or last_seen - min(new) >= _STRAGGLER_SECONDS)
        if not is_whole and not (states and states != self._judged_states):
            return None
        self._judged_at, self._judged_states = max(new) if is_whole else self._judged_at, states
        counts = Counter(own.node for own in ranks)
        rates = [job.members[name].link_gbps / count for name, count in counts.items()]
        return Case(
            [
                CaseRank(
                    replace(own.rank, calls=own.calls, state="unheard" if own.node in silent else own.rank.state),
                    own.node,
                    state.nodes[own.node].boot_id,
                    own.has_current_calls,
                )
                for own in ranks
            ],
            answers,
            statistics.median(rates) if len(counts) > 1 else 0.0,
            last_seen - seconds if is_still else None,
            dict(job.record.best_bytes_per_s),
        )

    def take(self, job: Job, case: Case, judgement: Judgement) -> None:
        self._stop, self._still_since = judgement.stop, case.still_since or 0.0
        self.waits = judgement.waits
        record, self._paces = job.record, [*self._paces[1 - _WANDERING_ROUNDS :], judgement.pace]
        if pace := self._believed():
            self.pace = pace
            record.traced = pace if pace.verdict == "healthy" or not record.traced else record.traced
        best, before, self._bytes_per_s = record.best_bytes_per_s, self._bytes_per_s, judgement.bytes_per_s
        for kind in before.keys() & judgement.bytes_per_s.keys():
            if kind in best or len(best) < _MAX_KINDS:
                best[kind] = max(best.get(kind, 0.0), min(before[kind], judgement.bytes_per_s[kind]))

    def _believed(self) -> JobDocument | None:
        """One window of calls may hold a chance delay, so a change needs two judgements that agree."""
        pace = self._paces[-1]
        is_first = (self.pace is None or self.pace.verdict == "undetermined") and pace.verdict != "slow"
        if is_first or any(own and own.agrees_with(pace) for own in (self.pace, *self._paces[-2:-1])):
            return pace
        if pace.cause and [own.cause for own in self._paces] == [pace.cause] * _WANDERING_ROUNDS:
            return replace(pace, ranks=[], nodes=[], summary=f"It is another rank each time. At last: {pace.summary}")
        return None
