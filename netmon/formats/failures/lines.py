"""Takes one line of a job's log apart: who wrote it, when, and what it says."""

from __future__ import annotations

import re
from typing import NamedTuple

from netmon.base.text import printable
from netmon.model.report import MAX_RANKS

MAX_TEXT_CHARS = 300
HOST = r"[A-Za-z\d][\w.-]{0,99}"
# gpu01:811:840 [0] transport/net_ib.cc:93 NCCL WARN. People often replace the numbers.
_NCCL = re.compile(rf"(?<![\w.-])(?!\d+:)({HOST}):(\w{{1,9}})(?::\w{{1,9}})? \[\d+\] ")
# These are pdsh's and nccl-tests' `gpu01: `, Open MPI's `[gpu01:811]`, and Ray's `ip=10.0.0.1)`.
_HOST = re.compile(
    rf"^\s*(?=[\w.-]*\d)(?!\d+:|mlx\d|[\d.T-]+:\d)({HOST})(?:: | pid \d)"
    rf"|\[(?=[a-z])(?![\w.-]*\.(?:py|c[cu]?|cpp|h|go):)({HOST}):\d+(?: *:[\da][ \w:]*)?\] |ip=([\d.]+)\)"
)
# Launchers and loggers put these before a line: tags in brackets, times, and names or numbers with a colon.
PREFIX = (
    r"(?:[\s>|│]|\[[^\]]{0,80}\]:?|<std\w+>:|\([^)]{0,80}\)|\d[\d:.,TZ+-]{4,35}(?=\s)|(?:stdout|stderr) [FP] "
    r"|(?![\w.-]{0,80}(?:Error|Exception):)(?=[\w.-]{0,63}\d)[\w.-]{1,64}:\s|\$ |(?:ERROR|CRITICAL)(?= \d))"
    r"{0,30}"
)
_PREFIX = re.compile(PREFIX)
_RANK = re.compile(r"\[rank ?(\d{1,6})\]|\[\d+,(\d{1,6})\] ?<std")
_TIME = re.compile(r"(?:\d{4}-(\d\d)-(\d\d)[ T]|(?<![\w-])[EWFI](\d\d?)(\d\d) )(\d\d:\d\d:\d\d)")
_BEFORE_MESSAGE = re.compile(r".*?(?:NCCL WARN |\.[ch]pp:\d+\] |\.py:\d+\] )")
_LINE_PREFIX = re.compile(
    r"^(?:> ?| {0,6}\d{1,6}: |\[[\w,]{1,20}\](?:<std\w+>)?: ?|[a-z][\w.-]{0,60}\d: |\([^)\n]{0,60}pid=[^)\n]{0,40}\) "
    r"|\[?\d{4}-\d\d-\d\d[T ][\d:.,Z+-]{8,25}\]? ){1,3}",
    re.MULTILINE,
)
_PEER = re.compile(
    r"(?:peer|onnect to|recv from|send to) \[?([\w.:%-]{3,100}?)(?:<\d+>|\]:\d)|remote GID (?:::ffff:)?([\w.:]{3,50})"
)
_SECRET = re.compile(
    r"(?i)(://)[^/\s]+(?=@)|((?:token|secret|passw|api_?key|signature|credential)\w{0,20}=|Bearer )[^\s&]+"
)


class Origin(NamedTuple):
    host: str | None = None
    rank: int | None = None
    process: str | None = None  # NCCL's `host:pid`, which its other lines tie to a rank


def rank_number(digits: str | None) -> int | None:
    return int(digits) if digits and len(digits) < 8 and int(digits) < MAX_RANKS else None


def rank_numbers(text: str) -> list[int]:
    return sorted({rank for digits in re.findall(r"\d+", text) if (rank := rank_number(digits)) is not None})


def origin_of(line: str) -> Origin:
    tag = _RANK.search(line)
    rank = rank_number(tag and (tag[1] or tag[2]))
    # Where lines ran into each other, the last NCCL prefix before the warning is the warning's.
    if nccl := _NCCL.findall(line.partition("NCCL WARN")[0]):
        return Origin(nccl[-1][0], rank, ":".join(nccl[-1]))
    host = _HOST.search(line[:160])
    return Origin(host and (host[1] or host[2] or host[3]), rank)


def time_of(line: str) -> str | None:
    """Returns `MM-DD hh:mm:ss`. Fractions are left out, since PyTorch's do not belong to its seconds."""
    found = _TIME.search(line)
    return found and f"{int(found[1] or found[3]):02}-{found[2] or found[4]} {found[5]}"


def peer_of(line: str) -> str | None:
    found = _PEER.search(line)
    return found and (found[1] or found[2])


def link_layers(line: str) -> list[str]:
    """Returns IB or RoCE for each port that NCCL or UCX names, as in `mlx5_0:1/IB`."""
    return re.findall(r":\d+/(IB|RoCE)", line)


def without_prefixes(text: str) -> str:
    """Returns a report of several lines without the tags of a launcher or the quote marks of Markdown."""
    return _LINE_PREFIX.sub("", text)


def message_of(line: str) -> str:
    """Returns the line without its prefixes and secrets, short enough and safe to show."""
    before = _BEFORE_MESSAGE.match(line) or _PREFIX.match(line)
    words = (line[before.end() :] if before else line).split() or line.split()
    text = _SECRET.sub(r"\1\2(hidden)", printable(" ".join(words)))
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[: MAX_TEXT_CHARS - 3]}..."
