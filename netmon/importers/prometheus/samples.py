"""Fetches raw samples with their own times, in queries as small as the server needs them."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from netmon.importers.prometheus.server import Server, ServerError, TooMuchError, TooSlowError

_ENDINGS = "0123456789x"  # A label ends in one of these digits, or in something else.
_SHORTEST_MS = 2000
_MAX_SLOW_ANSWERS, _REMEMBERED_READS = 4, 200
_NEAR_SECONDS = 2.0  # UFM's samples of one switch are this close, though each has a time of its own.
Times = tuple[float, ...]


class Series(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str]
    times: Times
    values: Sequence[int]


class _RawSeries(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _Part(NamedTuple):
    names: Sequence[str]
    endings: str = _ENDINGS


class Query:
    """Reads some metrics, in the order given. It remembers how it had to be split."""

    def __init__(self, names: Sequence[str], split_label: str, match: str) -> None:
        self._parts, self._split_label, self._match = [_Part(names)], split_label, match
        self._names, self._longest_ms, self._reads = names, math.inf, 0

    def read(self, server: Server, since: float, until: float) -> list[Series]:
        self._reads += 1
        if self._reads % _REMEMBERED_READS == 0:  # The server may have had only a bad moment.
            self._parts, self._longest_ms = [_Part(self._names)], math.inf
        found: list[Series] = []
        first_ms, last_ms = math.floor(since * 1000), math.ceil(until * 1000)
        place = slow_answers = 0
        start_ms, decoder = first_ms, _Decoder()
        while place < len(self._parts):
            length_ms = int(min(last_ms - start_ms, self._longest_ms))
            # Prometheus 3 leaves out the start of a range, and 2 does not.
            expression = f"{self._selector(self._parts[place])}[{length_ms + 1}ms]"
            try:
                raw = server.query(expression, (start_ms + length_ms) / 1000, list[_RawSeries] | None)
            except TooMuchError as error:
                slow_answers += isinstance(error, TooSlowError)
                if slow_answers >= _MAX_SLOW_ANSWERS or not self._split(place, length_ms):
                    raise ServerError(
                        f"{error}. Smaller queries did not help; --prometheus-match asks for less"
                    ) from None
                continue
            found += decoder.decode(raw or [])
            start_ms, slow_answers = start_ms + length_ms, 0
            if start_ms >= last_ms:
                place, start_ms = place + 1, first_ms
        return _joined(found) if self._longest_ms < last_ms - first_ms else found

    def _split(self, place: int, length_ms: int) -> bool:
        """Splits by name, then by time down to a minute, then by a label, since a limit may be on the series."""
        names, endings = self._parts[place]
        if half := len(names) // 2:
            self._parts[place : place + 1] = _Part(names[:half]), _Part(names[half:])
        elif length_ms < 120_000 and (half := len(endings) // 2):
            self._parts[place : place + 1] = _Part(names, endings[:half]), _Part(names, endings[half:])
        elif length_ms > _SHORTEST_MS:
            self._longest_ms = -(-length_ms // 2)
        else:
            return False
        return True

    def _selector(self, part: _Part) -> str:
        matchers = [f'__name__=~"{"|".join(part.names)}"', self._match]
        if "x" not in part.endings:
            matchers.append(f'{self._split_label}=~".*[{part.endings}]"')
        elif others := _ENDINGS.removesuffix(part.endings):
            matchers.append(f'{self._split_label}!~".*[{others}]"')
        return "{" + ",".join(filter(None, matchers)) + "}"


class _Decoder:
    """Most series of a target stand at one value and have the same times. Those are decoded and kept only once."""

    _pairs = msgspec.json.Decoder(list[tuple[float, float]], strict=False)
    _odd_pairs = msgspec.json.Decoder(list[tuple[float, str]])

    def __init__(self) -> None:
        self._times: dict[Times, Times] = {}

    def decode(self, answer: list[_RawSeries]) -> Iterable[Series]:
        known: dict[bytes, tuple[Times, list[int]]] = {}
        for raw in answer:
            if (columns := known.get(text := bytes(raw.values))) is None:
                columns = known[text] = self._columns(text)
            if inner := raw.metric.get("exported_instance"):  # It came through another server or a Pushgateway.
                raw.metric["instance"] = inner
            if columns[0]:
                yield Series(raw.metric.get("__name__", ""), raw.metric, *columns)

    def _columns(self, text: bytes) -> tuple[Times, list[int]]:
        try:
            times, values = zip(*self._pairs.decode(text), strict=True)
            counts = list(map(int, values))
            if min(counts) >= 0 and max(counts) < 1 << 64:
                return self._times.setdefault(times, times), counts
        except (ValueError, OverflowError, msgspec.DecodeError):
            pass
        try:  # NaN, an infinity, -1 and all ones stand for a value that was not read.
            pairs = [(at, int(n)) for at, word in self._odd_pairs.decode(text) if 0 <= (n := float(word)) < 1 << 64]
        except (ValueError, msgspec.DecodeError) as error:
            raise ServerError(f"a series does not hold samples as Prometheus gives them: {error}") from None
        return tuple(at for at, _ in pairs), [count for _, count in pairs]


def _joined(parts: list[Series]) -> list[Series]:
    """Puts together the parts of each series, which come in order of time and may share a sample."""
    whole: dict[object, Series] = {}
    for part in parts:
        if (own := whole.setdefault(frozenset(part.labels.items()), part)) is not part:
            start = bisect_right(part.times, own.times[-1])
            own.times, own.values = own.times + part.times[start:], [*own.values, *part.values[start:]]
    return list(whole.values())


def column(copies: Sequence[Series], times: Times) -> Sequence[int | None]:
    """Returns a value for each time, from the copies of one series that replicas or new labels make."""
    for series in copies:
        if series.times == times:
            return series.values
    exact = {at: value for series in copies for at, value in zip(series.times, series.values, strict=True)}
    known = sorted(exact)
    return [exact[at] if at in exact else exact.get(nearest(known, at, _NEAR_SECONDS)) for at in times]


def nearest(times: Sequence[float], at: float, most_seconds: float) -> float:
    """Returns the closest of some sorted times, or NaN if none is that close."""
    place = bisect_left(times, at)
    best = min(times[max(place - 1, 0) : place + 1], key=lambda own: abs(own - at), default=math.nan)
    return best if abs(best - at) <= most_seconds else math.nan
