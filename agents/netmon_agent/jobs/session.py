"""Runs and watches one command. Once the command has started, no failure in this module may end it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from netmon.base.errors import InputError, NetmonError
from netmon.model.logs import WATCH_FILE, Watched
from netmon.model.report import Report
from netmon.storage.recording import RecordingWriter
from netmon_agent.jobs.child import Child
from netmon_agent.jobs.observer import Observer, interval_seconds
from netmon_agent.jobs.output import Output, launched_nodes, settings_of
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings

_PACKAGES = ("torch", "deep_ep", "megatron_core", "nccl4py")


class NotStarted(NetmonError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126  # A shell uses the same codes.


def _new_folder(parent: Path, node: str) -> Path:
    """Creates and returns a new subfolder named after the node.

    Nodes, ranks and later runs may all be given the same parent, and must not overwrite each other.
    """
    name = re.sub(r"[^\w.-]|^\.", "_", node)[:200]
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}.{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _installed_versions() -> dict[str, str]:
    """Returns the versions of packages in netmon's own Python, which may differ from the command's Python."""
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[f"{package} (beside netmon)"] = metadata.version(package)
    return versions


class Session:
    def __init__(self, settings: AgentSettings, sysfs_root: Path, record_in: Path | None) -> None:
        self._settings, self._sysfs_root, self._record_in = settings, sysfs_root, record_in
        self._writer: RecordingWriter | None = None
        self._troubles: dict[str, str] = {}
        self.folder: Path | None = None
        self.exit_status: int | None = None

    @contextlib.contextmanager
    def _harmless(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - a full disk or a bug must not cost the user their job
            self._troubles.setdefault(what, f"{what}: {error}")

    def _record(self, report: Report) -> None:
        with self._harmless("The recording is incomplete"):
            if self._writer:
                self._writer.add(report)

    def run(self, command: Sequence[str], stdout_fd: int, nodes: int | None) -> Watched:
        with contextlib.ExitStack() as stack:
            sampler = stack.enter_context(Sampler(self._settings, self._sysfs_root))
            if self._record_in:
                try:
                    self.folder = _new_folder(self._record_in, self._settings.node_name())
                    self._writer = stack.enter_context(RecordingWriter(self.folder))
                except OSError as error:
                    raise InputError(f"--record {self._record_in}: {error.strerror or error}") from None
            watched = self._watch(command, stdout_fd, Observer(sampler, self._record))
            for section in watched.sections:
                section.nodes = nodes or section.nodes or launched_nodes(os.environ, section)
            with self._harmless("The recording is incomplete"):
                if self._writer:
                    self._writer.put_json(WATCH_FILE, watched)
                stack.close()
        watched.notes = list(dict.fromkeys([*watched.notes, *self._troubles.values()]))
        return watched

    def _watch(self, command: Sequence[str], stdout_fd: int, observer: Observer) -> Watched:
        output = Output(command)
        try:
            child = Child(command, stdout_fd, (output.listener(True), output.listener(False)))
        except OSError as error:
            raise NotStarted(command[0], error) from None
        started, ended = time.monotonic(), False
        while not ended:
            ended = child.ended.wait(interval_seconds(time.monotonic() - started))
            with self._harmless("Some readings failed"):
                observer.read(everything=ended)
        self.exit_status = child.finish()
        sections, probe = output.finish()
        return Watched(
            node=observer.first.node,
            program=os.fsencode(Path(command[0]).name).decode(errors="replace"),
            started_at=observer.first.time,
            ended_at=observer.last.time,
            exit_status=self.exit_status,
            gpus=len(observer.first.gpus),
            ports=observer.ports(),
            findings=observer.findings(),
            sections=sections,
            probe=probe,
            settings=settings_of(os.environ),
            versions=observer.first.versions | _installed_versions(),
            notes=[*observer.notes(), *self._troubles.values(), *filter(None, [output.failure])],
        )
