"""Prometheus's text format. prometheus_client's own writer takes seconds at the size of a large cluster."""

from __future__ import annotations

from collections.abc import Iterable

from netmon.collector.metrics.table import METRICS


def label_text(names: Iterable[str], values: Iterable[object]) -> str:
    pairs = (f'{name}="{_escape(str(value))}"' for name, value in zip(names, values, strict=True))
    return ",".join(pairs)


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


class Page:
    def __init__(self) -> None:
        self.lines: dict[str, list[str]] = {name: [] for name in METRICS}

    def add(self, name: str, value: float | None, *label_values: object) -> None:
        """An unknown value is left out, never written as zero."""
        self.put(name, label_text(METRICS[name].labels, label_values), value)

    def put(self, name: str, labels: str, value: float | None) -> None:
        """For many series that share their labels."""
        if value is not None:
            self.lines[name].append(f"{name}{{{labels}}} {value + 0}\n" if labels else f"{name} {value + 0}\n")

    def family(self, name: str) -> bytes:
        if not self.lines[name]:
            return b""
        kind = "counter" if name.endswith("_total") else "gauge"
        return f"# HELP {name} {METRICS[name].help}\n# TYPE {name} {kind}\n{''.join(self.lines[name])}".encode()
