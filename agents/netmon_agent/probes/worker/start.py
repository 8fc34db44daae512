"""Starts a worker: imports torch, drops root, and reports its versions and GPUs."""

from __future__ import annotations

import contextlib
import math
import os
import pwd
import resource
import signal
import sys

from .channel import Channel, describe


def main(user: str, deadline_seconds: float) -> None:
    signal.alarm(math.ceil(deadline_seconds) + 5)  # This ends the worker even if the parent and every thread hang.
    channel = Channel()
    try:
        from . import rank
    except (ImportError, OSError) as error:
        channel.finish("no_torch", reason=f"{sys.executable}: {describe(error)}")
    try:
        hello = rank.hello()
        _drop_root(user)
    except Exception as error:  # noqa: BLE001
        channel.finish("failed", message=describe(error), ranks=[])
    rank.serve(channel, channel.ask("hello", **hello))


def _drop_root(user: str) -> None:
    """Switches from root to `user`.

    It runs after the imports, because the interpreter may be readable only by root, and before any network socket is
    used.
    """
    if os.geteuid() != 0:
        return
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise ValueError(f"there is no user {user!r} to run the probe as: set probe.user") from None
    with contextlib.suppress(ValueError, OSError):
        # RDMA pins its buffers, which only root may do without limit.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
