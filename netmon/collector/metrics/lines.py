"""Writes a whole column of series at once. prometheus_client's own writer takes seconds for a large cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder

from netmon.collector.metrics.table import METRICS
from netmon.model.report import DEFAULT_FABRIC
from netmon.state.columns import Array

_END = b"# EOF\n"  # OpenMetrics has this once, after all series.
_SERIES_AT_ONCE = 2048


class Families(NamedTuple):
    """What prometheus_client's encoders take: anything that can be collected."""

    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def family(name: str) -> Metric:
    """Returns a metric of the table, with no samples yet."""
    return (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, METRICS[name].help)


class Encoder:
    """Writes in the format that a scraper's Accept header asks for."""

    def __init__(self, accept: str) -> None:
        self._encode: Callable[[Any], bytes]
        # That scheme alone would change our names, and the columns below do not go through the library.
        self._encode, self.content_type = choose_encoder(accept.replace("escaping=dots", "escaping=underscores"))
        self.end = self._encode(Families([]))

    def families(self, families: Iterable[Metric]) -> bytes:
        return self._encode(Families(families)).removesuffix(_END)

    def column(self, name: str, labels: Sequence[bytes] | Array, values: Sequence[Any] | Array) -> Iterator[bytes]:
        """`labels` come from `label_bytes`. A value of None or NaN is unknown, and is left out."""
        numbers = np.array(values, float)
        is_known = np.isfinite(numbers)
        if not is_known.all():
            labels, numbers = np.asarray(labels, object)[is_known], numbers[is_known]
        if len(numbers):
            yield self.families([family(name)])
        texts = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        for start in range(0, len(numbers), _SERIES_AT_ONCE):
            part = slice(start, start + _SERIES_AT_ONCE)
            yield _lines(name.encode(), texts[part], numbers[part])


def _lines(name: bytes, labels: list[bytes], numbers: Array) -> bytes:
    is_alike = numbers.min() == numbers.max()
    numbers = numbers[:1] if is_alike else numbers
    if (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all():
        numbers = numbers.astype(np.int64)
    text = msgspec.json.encode(numbers.tolist())[1:-1]  # A JSON number is a Prometheus number, and is quick to write.
    if is_alike:
        labels[0] = name + labels[0]  # The ends are added first, so that all the lines are not copied again.
        labels[-1] += text + b"\n"
        return (text + b"\n" + name).join(labels)
    parts = [name] * (2 * len(labels) + 1)
    parts[1::2] = labels
    parts[2::2] = (text.replace(b",", b"\n" + name + b",") + b"\n").split(b",")
    return b"".join(parts)


def escape(value: object) -> str:
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def fabric_label(fabric: str | None) -> str:
    """Returns the label that tells a named fabric's series apart, since two fabrics may each have a leaf1."""
    return f',fabric="{escape(fabric)}"' if fabric and fabric != DEFAULT_FABRIC else ""


def label_bytes(names: Iterable[str], values: Iterable[object], fabric: str | None = None) -> bytes:
    """Returns all that stands between a series' name and its value."""
    pairs = ",".join([f'{name}="{escape(value)}"' for name, value in zip(names, values, strict=True)])
    return f"{{{pairs}{fabric_label(fabric)}}} ".encode()


class Rows:
    """Gathers series one at a time, for metrics that have too few to be worth an array."""

    def __init__(self) -> None:
        self._series: dict[str, dict[bytes, float | None]] = {}

    def add(self, name: str, value: float | None, *label_values: object, fabric: str | None = None) -> None:
        self.add_all(label_bytes(METRICS[name].labels, label_values, fabric), {name: value})

    def add_all(self, labels: bytes, values: Mapping[str, float | None]) -> None:
        """A series that is added twice is written once, or Prometheus would refuse the whole scrape."""
        for name, value in values.items():
            self._series.setdefault(name, {})[labels] = value

    def lines(self, encoder: Encoder) -> Iterator[bytes]:
        for name, series in self._series.items():
            yield from encoder.column(name, list(series), list(series.values()))
