"""Turns the switch counters and the cables' readings of UFM's telemetry endpoints into reports."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from netmon.base.errors import InputError
from netmon.base.units import count_text
from netmon.formats.ufm import Key, Sample, Telemetry, bytes_per_count, data_to_words
from netmon.importers.sweeps import PORTS_PER_REPORT, Outcome, cable_reports, sweep_report
from netmon.importers.ufm_endpoint import Endpoint, endpoints_of
from netmon.model.report import CableReading, Report, Unread

PRIMARY_SECONDS, SECONDARY_SECONDS = 30.0, 300.0  # By default UFM's two endpoints take samples this often.
_STALE_SECONDS = 600.0
_CABLES_SECONDS = 0.9 * SECONDARY_SECONDS
Send = Callable[[Report], None]


class UfmImporter:
    """Polls some endpoints. Its reports carry `node` and `boot_id` as their sender."""

    def __init__(self, urls: Sequence[str], node: str, boot_id: str, clock: Callable[[], float] = time.time) -> None:
        self._endpoints, self._node, self._boot_id, self._clock = endpoints_of(urls), node, boot_id, clock
        self.pace_seconds = PRIMARY_SECONDS  # New counters come this often.
        self._owners: dict[Key, Endpoint] = {}  # Two endpoints' counters cannot be compared, so a port keeps to one.
        self._units: dict[Endpoint, int] = {}  # This has the bytes in a count of data, once they are known.
        self._secondary: set[Endpoint] = set()  # These describe the modules.
        self._newest: dict[Endpoint, tuple[float, float]] = {}  # Each has its newest sample's time, and its pace.
        self._resting_until: dict[Endpoint, float] = {}
        self._sent: dict[Key, float] = {}
        self._sent_cables: dict[tuple[str | None, int], float] = {}
        self._report_time = 0.0

    def poll(self, send: Send) -> Outcome:
        """Calls `send` with reports of the new samples. If `send` raises, the next poll offers those samples again.

        UFM serves its last sample until it has a new one, and a sample that was sent twice would look like an idle
        port.
        """
        answers, unread = self._read()
        self._secondary |= {endpoint for endpoint, answer in answers.items() if _has_modules(answer)}
        taken = {own: self._take(own, answers[own]) for own in sorted(answers, key=self._secondary.__contains__)}
        samples = [sample for own in taken.values() for sample in own]
        # The primary endpoint may have error rates too, which must not displace the fuller readings.
        cables = [cable for own in answers if own in (self._secondary or answers) for cable in answers[own].cables]
        if not (samples or cables):
            names = " and ".join(endpoint.name for endpoint in answers)
            raise InputError(f"{names} lists only adapter ports, and no switch")
        self.pace_seconds = max((self._pace(*item) for item in taken.items() if item[1]), default=PRIMARY_SECONDS)
        oldest = max((at for at, _ in samples), default=0.0) - _STALE_SECONDS
        stale = [port for at, port in samples if at < oldest]
        unread += [Unread(source="ufm", subject=f"{p.guid}/{p.port}", reason="UFM's sample is old") for p in stale]
        self._send_counters([sample for sample in samples if sample.time >= oldest], unread, send)
        self._send_cables(cables, send)
        for endpoint in [own for own in answers if own in self._secondary and not taken[own] and samples]:
            sampled_at = max((at for at, _ in answers[endpoint].cables), default=0.0)
            self._resting_until[endpoint] = min(sampled_at, self._clock()) + _CABLES_SECONDS
        guids = {port.guid for _, port in samples} or {reading.guid or "" for _, reading in cables}
        return Outcome(len(guids), len(samples) - len(stale) or len(cables), unread)

    def _read(self) -> tuple[dict[Endpoint, Telemetry], list[Unread]]:
        """Raises InputError if no endpoint can be read."""
        answers, unread = {}, []
        for endpoint in [own for own in self._endpoints if self._resting_until.get(own, 0.0) <= self._clock()]:
            try:
                answers[endpoint] = answer = endpoint.read()
                problem = answer.skipped and f"{count_text(len(answer.skipped), 'row')} left out; {answer.skipped[0]}"
            except InputError as error:
                problem = str(error)
            if problem:
                unread.append(Unread(source="ufm", subject=endpoint.name[:2000], reason=problem))
        if not answers:
            raise InputError(f"{unread[0].subject}: {unread[0].reason}")
        return answers, unread

    def _take(self, endpoint: Endpoint, answer: Telemetry) -> list[Sample]:
        """Returns the samples of the ports that are this endpoint's, with their data in words."""
        if endpoint not in self._units and (unit := bytes_per_count(port for _, port in answer.samples)):
            self._units[endpoint] = unit
        own = []
        for sample in answer.samples:
            owner = self._owners.setdefault(key := (sample.port.guid, sample.port.port), endpoint)
            if owner is endpoint or (owner in self._secondary and endpoint not in self._secondary):
                self._owners[key] = endpoint
                own.append(sample)
                if self._units.get(endpoint) == 1:
                    data_to_words(sample.port)
        return own

    def _pace(self, endpoint: Endpoint, samples: list[Sample]) -> float:
        """Returns the time between an endpoint's last two samples, or until there are two, what is usual for it."""
        newest, usual = max(at for at, _ in samples), SECONDARY_SECONDS if endpoint in self._secondary else 0.0
        before, seconds = self._newest.get(endpoint, (newest, usual))
        seconds = newest - before if newest > before else seconds
        self._newest[endpoint] = newest, seconds
        return min(max(round(seconds), PRIMARY_SECONDS), SECONDARY_SECONDS)

    def _send_counters(self, samples: list[Sample], unread: list[Unread], send: Send) -> None:
        new = [(at, port) for at, port in samples if at != self._sent.get((port.guid, port.port))]
        new.sort(key=lambda sample: sample[0])
        if new and new[0][0] < self._report_time - _STALE_SECONDS:  # UFM's clock was set back.
            self._report_time = 0.0
        for start in range(0, len(new), PORTS_PER_REPORT):
            batch = new[start : start + PORTS_PER_REPORT]
            report_time = max(batch[-1][0], self._report_time + 0.001)  # each report needs a time of its own
            for at, port in batch:
                port.read_offset_seconds = round(at - report_time, 6)
            ports = [port for _, port in batch]
            send(sweep_report(self._node, self._boot_id, report_time, ports, [] if start else unread))
            self._report_time = report_time
            self._sent.update(((port.guid, port.port), at) for at, port in batch)

    def _send_cables(self, cables: list[tuple[float, CableReading]], send: Send) -> None:
        """An endpoint that samples faster than the default still has its cables sent only at that pace."""
        now, sent = self._clock(), self._sent_cables
        new = [(at, own) for at, own in cables if abs(at - sent.get((own.guid, own.port), math.inf)) >= _CABLES_SECONDS]
        for at, reading in new:
            reading.age_seconds = max(now - at, 0.0)
        for report in cable_reports(self._node, self._boot_id, now, [reading for _, reading in new]):
            send(report)
        sent.update(((reading.guid, reading.port), at) for at, reading in new)


def _has_modules(answer: Telemetry) -> bool:
    return any(reading.serial_number or reading.module_temperature_celsius for _, reading in answer.cables)
