"""Prints the history and its groups as CSV, and the groups as a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from netmon.base.hostlists import brief, compress
from netmon.base.times import iso_text
from netmon.model.health import Episode
from netmon.model.history import HistoryGroup
from netmon.terminal.csv_output import Cell, print_csv
from netmon.terminal.render import console, print_table, without_empty_columns

_EPISODE_HEADINGS = (
    "since,until,seconds,severity,kind,id,fabric,links,nodes,switches,affected,jobs,summary,next_step,recording"
)
_GROUP_HEADINGS = "name,fabric,episodes,at_fault,lost_seconds,kinds,jobs"


def print_episodes_csv(episodes: Iterable[Episode]) -> None:
    print_csv(_EPISODE_HEADINGS.split(","), map(_episode_cells, episodes))


def _episode_cells(episode: Episode) -> list[Cell]:
    finding = episode.finding
    return [
        iso_text(finding.since),
        "" if episode.until is None else iso_text(episode.until),
        round((episode.until or finding.seen_until) - finding.since, 1),
        finding.severity,
        finding.kind,
        finding.id,
        finding.fabric or "",
        ", ".join(link.label for link in finding.links),
        compress(finding.nodes),
        compress(finding.switches or ()),
        compress(finding.affected),
        " ".join(finding.jobs),
        finding.summary,
        finding.next_step,
        episode.recording or "",
    ]


def print_groups_csv(groups: Iterable[HistoryGroup]) -> None:
    rows: Iterable[list[Cell]] = (
        [g.name, g.fabric or "", g.episodes, g.at_fault, round(g.lost_seconds, 1), " ".join(g.kinds), " ".join(g.jobs)]
        for g in groups
    )
    print_csv(_GROUP_HEADINGS.split(","), rows)


def print_groups(groups: Sequence[HistoryGroup], by: str) -> None:
    has_fabrics = len({group.fabric for group in groups}) > 1
    rows = [
        [
            group.name,
            (group.fabric or "") if has_fabrics else "",
            str(group.episodes),
            str(group.at_fault) if by == "node" else "",
            _length_text(group.lost_seconds),
            brief(group.jobs, 40, "jobs"),
            ", ".join(group.kinds),
        ]
        for group in groups
    ]
    headings = [by, "fabric", "episodes", "at fault", "time lost", "jobs hit", "kinds"]
    print_table(console(), *without_empty_columns(headings, rows), gap=False)


def _length_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
