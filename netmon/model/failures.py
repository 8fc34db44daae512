"""Holds what a log says about errors, before it is judged. `watch` stores these types in its recordings."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from netmon.model.report import RankNumber, RollCall

DEFAULT_GROUP = ("0", "default_pg")


class Event(Struct, kw_only=True, omit_defaults=True):
    """One kind of error in one log: its earliest line, and who else logged it."""

    signature: str  # It is an id in the table of signatures, though a newer netmon may have stored another.
    text: str
    line_number: int = 0
    quoted_line: int = 0  # This is the line of `text`, which may be further down but earlier in time.
    time: str | None = None  # It is `MM-DD hh:mm:ss` by the writer's clock, since PyTorch prints no year.
    host: str | None = None
    rank: RankNumber | None = None
    count: int = 1
    hosts: set[str] = set()
    ranks: set[RankNumber] = set()
    peers: set[str] = set()  # Its lines name these addresses as the other end.
    has_run: bool = False  # The run made progress before its first line.
    is_uncaught: bool = False  # PyTorch printed it as the exception that ended a rank.
    is_after_end: bool = False  # The run had said that it was done.
    is_outlived: bool = False  # The run went on after its last line.


class Timeout(Struct, kw_only=True, omit_defaults=True):
    """The collective in which a rank's watchdog gave up."""

    number: int
    operation: str
    elements: int | None = None
    seconds: float | None = None
    group: tuple[str, str] | None = None  # These are its name, which is the same on all ranks, and its description.


class Absence(Struct, kw_only=True, omit_defaults=True):
    """What another tool concluded about the ranks of one collective or communicator."""

    tool: str
    # absent: the ranks did not join it. silent: they do not answer. odd: they called something else. inside: they
    # joined it and did not finish it.
    kind: Literal["absent", "silent", "odd", "inside"]
    about: str
    ranks: list[RankNumber] = []
    hosts: list[str] = []
    detail: str = ""


class Launched(Struct, kw_only=True):
    """A number of ranks that have launched one operation equally often. RAS names only those of a minority."""

    operations: int
    size: int
    hosts: dict[RankNumber, str] = {}


class Errors(Struct, kw_only=True, omit_defaults=True):
    events: list[Event] = []
    timeouts: dict[RankNumber, Timeout] = {}
    idle: dict[RankNumber, int] = {}  # These had finished so many collectives, and all, when a rank timed out.
    absences: list[Absence] = []
    counts: dict[str, list[Launched]] = {}  # By operation, for a communicator whose ranks differ.
    roll_calls: list[RollCall] = []
    # The rest places the errors, and may come from a log that has none.
    world_size: int = 0
    host_of_rank: dict[RankNumber, str] = {}
    host_of_address: dict[str, str] = {}
    link_layers: set[str] = set()

    @property
    def says_something(self) -> bool:
        return bool(self.events or self.absences or self.counts or self.roll_calls)
