"""Finds the cable ends that stand out from their like, for the figures on which NVIDIA publishes no limit."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from netmon.rules.links.signal import Usual
from netmon.state.columns import Array

_LEAST_LIKE = 6
_FAR_OUT = 3.0  # This is Tukey's fence for a value that is far out, in interquartile ranges.
_HELD_SHARE = 0.8  # One that stood out last time goes on doing so down to this share of the distance.


def outliers(values: Array, like: Array, least_distance: float, held: Collection[int]) -> dict[int, Usual]:
    """Returns the rows whose values are far above those with the same `like`, and `least_distance` above their median.

    NaN is no value. Healthy links differ widely, so the distance alone would not do, nor would the spread of a few.
    """
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.argsort(like[rows])]
    edges = np.r_[0, np.flatnonzero(like[rows][1:] != like[rows][:-1]) + 1, len(rows)]
    shares = np.ones(len(values))
    shares[list(held)] = _HELD_SHARE
    found: dict[int, Usual] = {}
    for number in np.flatnonzero(np.diff(edges) >= _LEAST_LIKE).tolist():
        group = rows[edges[number] : edges[number + 1]]
        low, median, high = np.quantile(values[group], (0.25, 0.5, 0.75)).tolist()
        distance = max(least_distance, high + _FAR_OUT * (high - low) - median)
        far = group[values[group] - median >= distance * shares[group]]
        found |= dict.fromkeys(far.tolist(), Usual(median, len(group)))
    return found
