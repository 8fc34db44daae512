"""The base class of the log formats, and the facts about a benchmark that `explain` needs in order to judge it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

from netmon.formats.failures.marks import Digest
from netmon.formats.logs.sections import Sections
from netmon.formats.pastes import Wrappable
from netmon.formats.registry import LOG_FORMATS
from netmon.model.logs import CounterReading, Section
from netmon.model.tools import ToolOutput

# The function is called with each line that contains one of the strings. Runs of white space become one space.
Handler = tuple[Sequence[str], Callable[[str], None]]


_resolved = cache(resolve_name)


class EpStack(NamedTuple):
    """Why an expert-parallel library can be slow on a fabric on which NCCL's collectives are fast."""

    transport_risk: str
    debug_variable: str  # makes the transport print warnings
    version_risk: str


class Limits(NamedTuple):
    """The conditions under which a library's authors say that it works."""

    id: str  # ends the id of the finding
    stated_by: str  # completes "the limits that ..."
    broken: Callable[[Section, int, int], Iterable[str]]  # is given a run, its nodes and its GPUs per node


class Tool(NamedTuple):
    """What is known about the benchmark behind one value of `Rate.tool`."""

    name: str  # as messages show it
    # The rates of dispatch and combine in GB/s, by node count, as the tool's README prints them.
    published: Mapping[int, tuple[float, float]] = {}
    published_gbps: int = 400  # the link rate that they were measured at
    gpus_per_node: int | None = None  # if the tool runs with only one number
    # The name of a test that needs two nodes or more, and that uses RDMA even between nodes that NVLink joins.
    internode_test: str | None = None
    untuned: bool = False  # a low rate is then no evidence against the fabric
    figure_note: str | None = None  # a sentence that helps to read the printed figures
    ep_stack: EpStack | None = None
    limits: Limits | None = None


class LogFormat:
    """Reads one tool's lines into `sections.current`. Each log gets a new instance."""

    names: ClassVar[Sequence[str]] = ()  # the programs that it reads, as messages show them
    tools: ClassVar[Mapping[str, Tool]] = {}  # by `Rate.tool`; an entry is optional
    long_lines: ClassVar[Sequence[Wrappable]] = ()  # the lines that are joined again if a paste wrapped them
    json_start: ClassVar[str | None] = None  # a pattern for what follows the first `{` of the tool's JSON output

    def __init__(self, sections: Sections) -> None:
        self._sections = sections

    def handlers(self) -> list[Handler]:
        """Returns the handlers that see the whole log."""
        return []

    def setup_handlers(self) -> list[Handler]:
        """Returns the handlers that see only the start of the log, because too many lines would match them."""
        return []

    def raw_piece(self, text: str, digest: Digest) -> None:
        """Sees each piece of the log as it was written, with its prefixes, rank tags and times."""

    def end(self) -> None:
        """Adds what was held back until the end of the log to the last section."""

    def close(self) -> None:
        """Adds the figures that were held back to the current section, which is about to end."""

    def readings(self) -> Iterable[CounterReading]:
        """Returns the port counters that the log held."""
        return ()

    def tool_output(self) -> ToolOutput | None:
        """Returns what diagnostic tools printed in the log."""
        return None

    @staticmethod
    def parse_json(document: dict[str, Any]) -> Section:
        """Returns the run in a document that matched `json_start`."""
        raise NotImplementedError

    @staticmethod
    def why_no_result(start: str) -> str | None:
        """Returns the reason that a log has no result, if its start shows that this tool wrote it."""
        return None


def log_formats() -> list[type[LogFormat]]:
    return [_resolved(name) for name in LOG_FORMATS]


def find_tool(name: str) -> Tool:
    """Returns the facts about a `Rate.tool`, or the defaults if no format states any."""
    return next((known.tools[name] for known in log_formats() if name in known.tools), Tool(name))
