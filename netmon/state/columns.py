"""A base for classes that keep a NumPy array for each fact, with a row for each port."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Index = Array | slice
C = TypeVar("C", bound="Columns")


class Columns:
    """The last axis of every array attribute is the row, and a row that is all zeros is one that was never read.

    The kernel gives memory only to the pages that are written, so unused rows and unused counters cost nothing.
    """

    def _arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def grow(self, rows: int) -> None:
        for name, old in self._arrays().items():
            setattr(self, name, grown(old, rows))

    def clear(self, rows: Array) -> None:
        for array in self._arrays().values():
            for line in np.atleast_2d(array):
                if line[rows].any():
                    line[rows] = 0

    def take(self: C, rows: Array) -> C:
        """Returns a copy that has only these rows, numbered from 0 in the order given."""
        taken = copy.copy(self)
        for name, array in self._arrays().items():
            setattr(taken, name, array.take(rows, axis=-1))
        return taken

    def first(self: C, count: int) -> C:
        view = copy.copy(self)
        vars(view).update({name: array[..., :count] for name, array in self._arrays().items()})
        return view


def index_of(rows: Array) -> Index:
    """Returns a slice for neighbouring rows, such as a sweep's, since it is many times quicker to read and write.

    What is read through a slice is a view, so a value that is needed after the next write must be copied.
    """
    is_a_run = len(rows) and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if is_a_run else rows


def grown(old: Array, rows: int) -> Array:
    new = np.zeros((*old.shape[:-1], rows), old.dtype)
    for old_line, new_line in zip(np.atleast_2d(old), np.atleast_2d(new), strict=True):
        if old_line.dtype == object or old_line.any():
            new_line[: len(old_line)] = old_line
    return new
