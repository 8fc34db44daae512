"""Converts between the units that tools print and the units that netmon computes with."""

from __future__ import annotations

from functools import lru_cache

# Up to FDR the printed rate includes the line coding.
_DATA_SHARE = {"SDR": 0.8, "DDR": 0.8, "QDR": 0.8, "FDR": 13.64 / 14}


@lru_cache(maxsize=256)  # the intervals of all ports then share a few float objects
def data_bytes_per_s(rate_gbps: float, speed: str | None = None, link_layer: str | None = None) -> float:
    """Returns the data rate of a link in one direction. RoCE uses InfiniBand's speed names but not its line coding."""
    share = 1.0 if link_layer == "Ethernet" else _DATA_SHARE.get(speed or "", 1.0)
    return rate_gbps * share * 1e9 / 8


def gbytes_text(gbytes_per_s: float) -> str:
    """Formats a rate with three significant digits, never in exponent form."""
    if gbytes_per_s >= 100 or gbytes_per_s == 0:
        return f"{gbytes_per_s:.0f}"
    return f"{float(f'{gbytes_per_s:.3g}'):.8f}".rstrip("0").rstrip(".")


def count_text(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
