"""Works out how many nodes and GPUs each run had. A count that neither a log nor the user states stays unknown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from netmon.base.errors import InputError
from netmon.base.units import count_text
from netmon.model.logs import Given, Log, Section
from netmon.model.scaling import PortWindow


@dataclass
class Placed:
    log: Log
    section: Section
    job: dict[str, int]
    nodes: int | None = None
    gpus_per_node: int | None = None
    hosts: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> int | None:
        return self.nodes * self.gpus_per_node if self.nodes and self.gpus_per_node else None


def ports_of(log: Log) -> list[PortWindow]:
    """Returns each watched port once, even if several ranks on its node watched it."""
    return list({port.label: port for watched in log.watched for port in watched.ports}.values())


def place(logs: Sequence[Log], given: Given, notes: list[str]) -> list[Placed]:
    runs = [Placed(log, section, {}) for log in logs for section in log.sections if section.is_run]
    _share_scripts(logs, [run for run in runs if run.section.steps], given)
    for run, count in zip(runs, _given_counts(logs, runs, given), strict=True):
        section, job = run.section, run.job
        # Prefer the job's own count to NCCL's, because NCCL's lines may describe only a part of the job.
        gpus = job.get("gpus") or section.ranks
        gpus_per_node = given.gpus_per_node or job.get("gpus_per_node")
        if any(rate.counts == "bus" for rate in section.rates):  # Other benchmarks start their own ranks on a node.
            gpus_per_node = gpus_per_node or section.job.get("gpus_per_node")
        divided = gpus // gpus_per_node if gpus and gpus_per_node and not gpus % gpus_per_node else None
        own = job.get("nodes") or (section.nodes if section.ranks in (None, gpus) else None)
        run.nodes = count or own or section.heading_nodes or divided or run.log.name_nodes
        # Containers may share one host name or split a node. A benchmark's own count can therefore be 1, or a multiple
        # of the true count, but it cannot be wrong in any other way.
        if count and own and section.rates and section.ranks and own > 1 and own % count:
            raise InputError(f"{run.log.name} shows {own} nodes, not {count}: correct --node-counts or leave it out")
        if count and (shown := own or section.heading_nodes or count) != count:
            notes.append(f"{run.log.name} shows {count_text(shown, 'node')}; {count} is used, as given")
        elif run.nodes and not (count or own or section.heading_nodes or divided):
            notes.append(f"Node counts are taken from the files' names; {given.node_counts_flag} overrides them")
        if gpus and run.nodes and run.nodes > gpus:
            raise InputError(f"{run.log.name} has {count_text(gpus, 'rank')}, so it cannot be {run.nodes} nodes")
        run.gpus_per_node = gpus // run.nodes if gpus and run.nodes else gpus_per_node
        recorded = sorted({watched.node for watched in run.log.watched})
        run.hosts = next((hosts for hosts in (section.hosts, recorded) if len(hosts) == run.nodes), [])
    return runs


def _given_counts(logs: Sequence[Log], runs: Sequence[Placed], given: Given) -> list[int | None]:
    counts = given.node_counts
    if not counts:
        return [None] * len(runs)
    with_runs = [log for log in logs if any(section.is_run for section in log.sections)]
    for files in (with_runs, logs):
        if len(files) == len(counts):
            count_of = {id(log): count for log, count in zip(files, counts, strict=True)}
            for log in with_runs:
                if len({s.heading_nodes for s in log.sections if s.is_run and s.heading_nodes}) > 1:
                    raise InputError(f"{log.name} has runs under headings of its own: leave out --node-counts")
            return [count_of[id(run.log)] for run in runs]
    if len(runs) == len(counts):
        return list(counts)
    raise InputError(
        f"--node-counts has {count_text(len(counts), 'count')} for {count_text(len(with_runs), 'file')} "
        f"with {count_text(len(runs), 'run')}: give one for each file, or one for each run"
    )


def _share_scripts(logs: Sequence[Log], training: Sequence[Placed], given: Given) -> None:
    """Gives each training run the settings from the launch scripts.

    If there are as many scripts as runs, they are paired in order. Otherwise every run gets the settings on which the
    scripts agree.
    """
    scripts = [job for log in logs if (job := _script_of(log))]
    shared = {key: value for job in scripts for key, value in job.items()}
    shared = {key: value for key, value in shared.items() if all(job.get(key, value) == value for job in scripts)}
    if len(training) > 1:
        shared = {key: value for key, value in shared.items() if key not in ("nodes", "gpus")}
    for index, run in enumerate(training):
        script = scripts[index] if len(scripts) == len(training) else shared
        run.job = script | run.section.job | given.job


def _script_of(log: Log) -> dict[str, int]:
    return {key: value for section in log.sections if not section.is_run for key, value in section.job.items()}
