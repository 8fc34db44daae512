"""Finds the Slurm jobs on this node from slurmstepd's sockets and cgroups, without querying the controller."""

from __future__ import annotations

import re
from pathlib import Path

from netmon_agent.sources.sysfs import names_in, read_text

# These are the values of SlurmdSpoolDir that SchedMD, Debian and the RPMs use.
_SPOOL_DIRS = ("/var/spool/slurmd", "/var/lib/slurm/slurmd", "/var/spool/slurm/d")
_STEP_SOCKET = re.compile(r".+_([0-9]{1,10})\.[0-9]+(?:\.[0-9]+)?")  # NODE_JOB.STEP
_JOB_CGROUP = re.compile(r"job_([0-9]{1,10})")
_SLUID = re.compile(r"s[0-9A-Z]{13}")  # From Slurm 26.05 this names a job's cgroup, and does not hold its number.
_STEP_TITLE = re.compile(r"slurmstepd: \[([0-9]{1,10})\.")
_MAX_JOBS = 1024


def _entries(folders: list[Path]) -> list[tuple[Path, str]]:
    return [(folder, name) for folder in folders for name in names_in(folder)]


class SlurmJobs:
    def __init__(self, sysfs_root: Path, spool_dir: str | None, node: str, proc_root: Path = Path("/proc")) -> None:
        self._proc_root = proc_root
        self._by_sluid: dict[Path, str | None] = {}
        self._spools = [Path(name.replace("%n", node)) for name in ((spool_dir,) if spool_dir else _SPOOL_DIRS)]
        # A build for several slurmd on one host, as Debian's is, puts the node's name first.
        self._scopes = [sysfs_root / f"fs/cgroup/system.slice/{own}slurmstepd.scope" for own in ("", f"{node}_")]
        self._freezer = sysfs_root / "fs/cgroup/freezer/slurm"  # cgroup v1, with a folder for each user

    def read(self) -> list[str]:
        users = [self._freezer / name for name in names_in(self._freezer) if name.startswith("uid_")]
        scopes = _entries(self._scopes)
        jobs = {
            match[1]
            for pattern, entries in ((_STEP_SOCKET, _entries(self._spools)), (_JOB_CGROUP, scopes + _entries(users)))
            for _, name in entries
            if (match := pattern.fullmatch(name))
        }
        sluids = [scope / name for scope, name in scopes if _SLUID.fullmatch(name)]
        self._by_sluid = {folder: self._by_sluid.get(folder) or self._number_of(folder) for folder in sluids}
        return sorted(jobs.union(filter(None, self._by_sluid.values())), key=int)[:_MAX_JOBS]

    def _number_of(self, folder: Path) -> str | None:
        """Reads a job's number from the title of one of the slurmstepd in its cgroup."""
        for step in names_in(folder):
            for pid in (read_text(folder / step / "slurm/cgroup.procs") or "").split():
                if match := _STEP_TITLE.match(read_text(self._proc_root / pid / "cmdline") or ""):
                    return match[1]
        return None
