"""Prometheus's text format. prometheus_client's own writer takes seconds at the size of a large cluster."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from netmon.collector.metrics.table import METRICS

Row = tuple[Any, ...]  # labels from `label_bytes`, then a value or None for each metric


def label_bytes(names: Iterable[str], values: Iterable[object]) -> bytes:
    """With their braces, and with % doubled, since they become part of a format string."""
    pairs = ",".join(f'{name}="{_escape(str(value))}"' for name, value in zip(names, values, strict=True))
    return f"{{{pairs}}}".replace("%", "%%").encode() if pairs else b""


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _value_format(name: str) -> bytes:
    if name.endswith("_ratio"):
        return b" %.4f\n"
    return b" %.6f\n" if name.endswith(("_seconds", "_seconds_total")) else b" %d\n"


class Page:
    """An unknown value is left out, never written as zero."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[bytes]] = {name: [] for name in METRICS}

    def add(self, name: str, value: float | None, *label_values: object) -> None:
        self.add_rows((name,), [(label_bytes(METRICS[name].labels, label_values), value)])

    def add_rows(self, names: Sequence[str], rows: Sequence[Row]) -> None:
        """A whole column is formatted in one step, which is what makes this fast."""
        if not rows:
            return
        all_labels, *columns = zip(*rows, strict=True)
        for name, values in zip(names, columns, strict=True):
            labels: Sequence[bytes] = all_labels
            if None in values:
                labels = [own for own, value in zip(all_labels, values, strict=True) if value is not None]
                values = tuple(value for value in values if value is not None)
            if labels:
                start, end = name.encode(), _value_format(name)
                self._chunks[name].append((start + (end + start).join(labels) + end) % values)

    def chunks(self) -> Iterator[bytes]:
        for name, chunks in self._chunks.items():
            if chunks:
                kind = "counter" if name.endswith("_total") else "gauge"
                yield f"# HELP {name} {METRICS[name].help}\n# TYPE {name} {kind}\n".encode()
                yield from chunks
