"""Finds the Slurm jobs on this node from slurmstepd's sockets and cgroups, without querying the controller."""

from __future__ import annotations

import re
from pathlib import Path

from netmon_agent.sources.sysfs import names_in

# These are the values of SlurmdSpoolDir that SchedMD, Debian and the RPMs use.
_SPOOL_DIRS = ("/var/spool/slurmd", "/var/lib/slurm/slurmd", "/var/spool/slurm/d")
_STEP_SOCKET = re.compile(r".+_([0-9]{1,10})\.[0-9]+(?:\.[0-9]+)?")  # NODE_JOB.STEP
_JOB_CGROUP = re.compile(r"job_([0-9]{1,10})")
_MAX_JOBS = 1024


class SlurmJobs:
    def __init__(self, sysfs_root: Path, spool_dir: str | None, node: str) -> None:
        self._spools = [Path(name.replace("%n", node)) for name in ((spool_dir,) if spool_dir else _SPOOL_DIRS)]
        self._scope = sysfs_root / "fs/cgroup/system.slice/slurmstepd.scope"
        self._freezer = sysfs_root / "fs/cgroup/freezer/slurm"  # cgroup v1, with a folder for each user

    def read(self) -> list[str]:
        cgroups = [self._scope, *(self._freezer / name for name in names_in(self._freezer) if name.startswith("uid_"))]
        jobs = {
            match[1]
            for pattern, folders in ((_STEP_SOCKET, self._spools), (_JOB_CGROUP, cgroups))
            for folder in folders
            for name in names_in(folder)
            if (match := pattern.fullmatch(name))
        }
        return sorted(jobs, key=int)[:_MAX_JOBS]
