"""Switches tracing on for a job, by the variables that make its Python load the hook."""

from __future__ import annotations

import errno
import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from netmon.base.errors import InputError
from netmon_agent.trace.hook.netmon_rank import FOLDER_VARIABLE, JOB_VARIABLE, trace_folder

HOOK_FOLDER = Path(__file__).resolve().parent / "hook"


def install_hook(folder: Path) -> None:
    """Copies the hook to where a job can read it. Each file appears whole, since a job may be starting."""
    target = folder / "sitecustomize.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if target.exists() and b"NetmonFinder" not in target.read_bytes():
            raise InputError(f"--install {folder}: it has another sitecustomize.py, so choose another folder")
        for name in ("netmon_rank.py", target.name):
            new = folder / f".{name}.{os.urandom(4).hex()}"
            shutil.copyfile(HOOK_FOLDER / name, new)
            new.chmod(0o644)
            new.replace(folder / name)
    except OSError as error:
        raise InputError(f"--install {folder}: {error.strerror or error}") from None


def trace_variables(hook_folder: Path, job: str | None) -> dict[str, str]:
    hook = str(hook_folder.absolute())
    if os.pathsep in hook:
        raise InputError(f"{hook} cannot go on PYTHONPATH, because it holds a colon: use --install with another folder")
    earlier = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    variables = {
        "PYTHONPATH": os.pathsep.join([hook, *(folder for folder in earlier if folder != hook)]),
        FOLDER_VARIABLE: str(Path(trace_folder()).absolute()),
    }
    return variables | ({JOB_VARIABLE: job} if job else {})


def become(command: Sequence[str], variables: dict[str, str]) -> NoReturn:
    """Replaces this process with the command, which so gets its signals and gives its exit status."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command must not inherit that.
        signal.signal(number, signal.SIG_DFL)
    environment = os.environ | variables
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # It is a script with no #! line, which a shell would run.
    os.execve("/bin/sh", ["sh", shutil.which(command[0]) or command[0], *command[1:]], environment)
