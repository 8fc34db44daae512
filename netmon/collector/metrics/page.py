"""Prometheus's text format. prometheus_client's own writer takes seconds at the size of a large cluster."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from netmon.collector.metrics.table import METRICS

Row = tuple[Any, ...]  # labels from `label_bytes`, then a value or None for each metric
_encode = msgspec.json.Encoder().encode


def label_bytes(names: Iterable[str], values: Iterable[object]) -> bytes:
    """All that stands between a series' name and its value."""
    pairs = ",".join(f'{name}="{_escape(str(value))}"' for name, value in zip(names, values, strict=True))
    return f"{{{pairs}}} ".encode() if pairs else b" "


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _numbers(values: Sequence[float]) -> bytes:
    """Joined by commas. A JSON number is a Prometheus number, and msgspec writes them far faster than Python."""
    text = _encode(values)[1:-1]
    if b"e" in text or b"n" in text:
        return text.replace(b"true", b"1").replace(b"false", b"0").replace(b"null", b"NaN")
    return text


def _lines(name: bytes, labels: Sequence[bytes], numbers: bytes) -> bytes:
    if b"," not in numbers:  # one value for all
        return name + (numbers + b"\n" + name).join(labels) + numbers + b"\n"
    parts = [name] * (2 * len(labels) + 1)
    parts[1::2] = labels
    parts[2::2] = (numbers.replace(b",", b"\n" + name + b",") + b"\n").split(b",")
    return b"".join(parts)


class Page:
    """Takes values a column at a time, and makes the lines, ten times their size, only as they are sent."""

    def __init__(self) -> None:
        self._columns: dict[str, list[tuple[Sequence[bytes], bytes]]] = {name: [] for name in METRICS}

    def add(self, name: str, value: float | None, *label_values: object) -> None:
        self.add_column(name, [label_bytes(METRICS[name].labels, label_values)], [value])

    def add_rows(self, names: Sequence[str], rows: Sequence[Row]) -> None:
        if rows:
            labels, *columns = zip(*rows, strict=True)
            for name, values in zip(names, columns, strict=True):
                self.add_column(name, labels, values)

    def add_column(self, name: str, labels: Sequence[bytes], values: Sequence[Any]) -> None:
        """An unknown value is left out, never written as zero."""
        if not values:
            return
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            if values[0] is not None:
                self._columns[name].append((labels, _numbers(values[:1])))
            return
        if None in values:
            labels = [own for own, value in zip(labels, values, strict=True) if value is not None]
            values = [value for value in values if value is not None]
        self._columns[name].append((labels, _numbers(values)))

    def chunks(self) -> Iterator[bytes]:
        for name, columns in self._columns.items():
            if columns:
                kind = "counter" if name.endswith("_total") else "gauge"
                yield f"# HELP {name} {METRICS[name].help}\n# TYPE {name} {kind}\n".encode()
                for labels, numbers in columns:
                    yield _lines(name.encode(), labels, numbers)
