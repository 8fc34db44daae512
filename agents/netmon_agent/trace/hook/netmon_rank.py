"""Opens a rank's Flight Recorder to the node's agent. It adds no code to the path of a collective.

Each rank has an entry in the trace folder: a private folder with a lock that the rank holds while it lives, the socket
of PyTorch's worker server, and a record of who it is. A rank that ends cleanly removes its entry.
"""

from __future__ import annotations

import atexit
import fcntl
import functools
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# env NETMON_TRACE_DIR: A traced job and the agent meet in this folder, which must be local to the node. The default is
#   `/dev/shm/netmon-trace`.
# env NETMON_TRACE_JOB: This is a traced job's id. The default is `SLURM_JOB_ID`, `PBS_JOBID`, `LSB_JOBID`, torchrun's
#   `--rdzv-id`, or else `torch-` and a hash of the address where the ranks meet.
FOLDER_VARIABLE, JOB_VARIABLE = "NETMON_TRACE_DIR", "NETMON_TRACE_JOB"
# Any user may make it, and unlike /tmp it is not hidden from a service with PrivateTmp.
DEFAULT_FOLDER = "/dev/shm/netmon-trace"
ENTRY_NAME = re.compile(r"rank-[0-9a-f]{16}")
RECORD, LOCK, SOCKET, _NEW_RECORD = "record.json", "lock", "socket", "record.new"
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# These keep a record within the size that the agent reads.
MAX_GROUPS, _MAX_GROUP_RANKS, _MAX_LISTED_RANKS = 256, 4096, 12_000
# With no agent to remove them, a user's dead entries are removed once there are this many.
_MAX_ENTRIES = 256
_JOB_VARIABLES = (JOB_VARIABLE, "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID")
_TRANSFERS = ("send", "recv", "recv_anysource")
_GROUP_CHANGES = ("new_group", "_new_group_with_tag", "split_group", "shrink_group", "destroy_process_group")


def trace_folder() -> str:
    return os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER


def job_id(init_method: str) -> str:
    """Returns a name that is the same on all ranks. Without a scheduler, it is made from where the ranks meet."""
    for name in _JOB_VARIABLES:
        if os.environ.get(name, "") not in ("", "none"):  # torchrun's default id is "none".
            return os.environ[name][:255]
    meeting = init_method.partition("?")[0]  # The query may hold the rank.
    if meeting in ("", "env://"):
        meeting = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
    return f"torch-{zlib.crc32(os.fsencode(meeting)):08x}"


def remove_entry(path: str, folder_fd: int) -> None:
    """Removes only the files that a rank makes, and follows no link. The record goes first."""
    for name in (RECORD, _NEW_RECORD, SOCKET, LOCK):
        with suppress(OSError):
            os.unlink(name, dir_fd=folder_fd)
    with suppress(OSError):
        os.rmdir(path)


def _open_own(path: str) -> int:
    """Whoever owns the trace folder can swap an entry for one of their own."""
    fd = os.open(path, FOLDER_FLAGS)
    status = os.fstat(fd)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(fd)
        raise PermissionError(f"{path} is open to another user")
    return fd


def _remove_dead_entries(folder: str) -> None:
    names = [name for name in os.listdir(folder) if ENTRY_NAME.fullmatch(name)]
    for name in names[: 4 * _MAX_ENTRIES] if len(names) >= _MAX_ENTRIES else ():
        fds = []
        with suppress(OSError):
            fds.append(_open_own(os.path.join(folder, name)))
            os.stat(RECORD, dir_fd=fds[0])  # A rank that is starting has none, and may not hold its lock yet.
            fds.append(os.open(LOCK, os.O_RDWR, dir_fd=fds[0]))
            fcntl.lockf(fds[1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_entry(os.path.join(folder, name), fds[0])
        for fd in fds:
            os.close(fd)


class _Entry:
    def __init__(self, server_class: Callable[[str], object]) -> None:
        import ctypes

        folder = os.path.abspath(trace_folder())
        with suppress(FileExistsError):
            os.mkdir(folder)
            os.chmod(folder, 0o1777)  # The jobs of other users need it too.
        _remove_dead_entries(folder)
        self.pid, self.has_failed = os.getpid(), False
        self._path = os.path.join(folder, f"rank-{os.urandom(8).hex()}")
        os.mkdir(self._path, 0o700)
        self._fd = _open_own(self._path)
        try:
            # Unlike the socket, this kind of lock is not inherited by forked workers, so it ends with the rank.
            fcntl.lockf(self._create(LOCK), fcntl.LOCK_EX | fcntl.LOCK_NB)
            # This path is short however long the folder's is. A socket's path has only 107 bytes.
            server = server_class(f"/proc/self/fd/{self._fd}/{SOCKET}")
        except Exception:
            remove_entry(self._path, self._fd)
            raise
        # The server is never freed. Its shutdown waits for threads that a forked child lacks or that need the GIL,
        # and in a child it would also close the parent's socket.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))
        atexit.register(self._leave)
        if util := sys.modules.get("multiprocessing.util"):  # A rank that multiprocessing forked skips atexit.
            util.Finalize(None, self._leave, exitpriority=0)

    def _create(self, name: str) -> int:
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._fd)

    def publish(self, record: dict[str, Any]) -> None:
        with os.fdopen(self._create(_NEW_RECORD), "w") as file:
            json.dump(record, file, separators=(",", ":"))
        os.rename(_NEW_RECORD, RECORD, src_dir_fd=self._fd, dst_dir_fd=self._fd)

    def withdraw(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(RECORD, dir_fd=self._fd)

    def _leave(self) -> None:
        if os.getpid() != self.pid:
            return
        self.has_failed |= _is_failing()
        if self.has_failed:
            with suppress(OSError):
                os.unlink(SOCKET, dir_fd=self._fd)  # No request may arrive while PyTorch is torn down.
        else:
            remove_entry(self._path, self._fd)


def _is_failing() -> bool:
    """True while an exception ends the process. Python sets `last_value` when it has printed one."""
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    return bool(error.code) if isinstance(error, SystemExit) else error is not None


def _shield_graph_captures(graph_class: Any) -> None:
    """A dump queries CUDA events. In CUDA's global mode, that would spoil a capture on any other thread."""
    begin = graph_class.capture_begin

    @functools.wraps(begin)
    def capture_begin(
        graph: Any, pool: Any = None, capture_error_mode: str = "global", *more: Any, **named: Any
    ) -> Any:
        return begin(
            graph, pool, "thread_local" if capture_error_mode == "global" else capture_error_mode, *more, **named
        )

    graph_class.capture_begin = capture_begin


class _Hook:
    def __init__(self, c10d: Any) -> None:
        self._c10d = c10d
        self._entry: _Entry | None = None
        self._since_ns, self._has_unrecorded_calls = 0, False
        self._published: list[tuple[int, str]] = []

    def after_init(self, began_ns: int) -> None:
        if any(os.environ.get(f"{prefix}NCCL_BLOCKING_WAIT", "0") not in ("", "0") for prefix in ("TORCH_", "")):
            # No watchdog retires the calls then, so a dump would query CUDA events that were freed or used again.
            raise RuntimeError("the Flight Recorder is not safe to read with TORCH_NCCL_BLOCKING_WAIT")
        if self._entry and self._entry.pid == os.getpid():
            # The recorder still holds the calls of the old groups, whose names and numbers are used again.
            self._since_ns, self._published, self._entry.has_failed = began_ns, [], False
        elif re.search("nccl|gloo", self._c10d.get_backend_config()):
            torch = sys.modules["torch"]
            self._entry, self._published = _Entry(torch._C._distributed_c10d._WorkerServer), []
            _shield_graph_captures(torch.cuda.CUDAGraph)
            if "nccl" not in self._c10d.get_backend_config():
                self._notice_transfers(self._c10d.ProcessGroup)
        self.after_change(began_ns)

    def _notice_transfers(self, group_class: Any) -> None:
        """Gloo records no send or receive, so a rank that waits in one would look late. The first call undoes this."""
        originals = {name: vars(group_class)[name] for name in _TRANSFERS if name in vars(group_class)}

        def after_first(began_ns: int) -> None:
            for name, original in originals.items():
                setattr(group_class, name, original)
            self._has_unrecorded_calls, self._published = True, []
            self.after_change(began_ns)

        for name in originals:
            setattr(group_class, name, _followed_by(getattr(group_class, name), after_first))

    def after_change(self, _began_ns: int) -> None:
        if not self._entry or self._entry.pid != os.getpid():
            return
        if not self._c10d.is_initialized():
            self._entry.has_failed = _is_failing()  # A job often destroys its group in a `finally`.
            if not self._entry.has_failed:
                self._entry.withdraw()
        # A large job makes thousands of groups that this rank is not in.
        elif (groups := [(id(group), name) for group, name in self._c10d._world.pg_names.items()]) != self._published:
            self._entry.publish(self._record())
            self._published = groups

    def _record(self) -> dict[str, Any]:
        c10d, world = self._c10d, self._c10d._world
        groups, room = {}, _MAX_LISTED_RANKS
        for group, name in list(world.pg_names.items())[:MAX_GROUPS]:
            ranks = () if group is world.default_pg else world.pg_group_ranks.get(group, ())
            listed = sorted(ranks, key=lambda rank: ranks[rank]) if len(ranks) <= min(room, _MAX_GROUP_RANKS) else []
            room -= len(listed)
            backends = world.pg_backend_config.get(group, "")
            groups[name] = {"ranks": listed, "nccl": "nccl" in backends, "gloo": "gloo" in backends}
        return {
            "job": job_id(c10d._default_pg_init_method or ""),
            "rank": c10d.get_rank(),
            "world_size": c10d.get_world_size(),
            "pid": os.getpid(),
            "since_ns": self._since_ns,
            "has_unrecorded_calls": self._has_unrecorded_calls,
            "groups": groups,
        }


def _followed_by(function: Callable[..., Any], after: Callable[[int], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        began_ns = time.time_ns()
        result = function(*arguments, **keywords)
        try:
            after(began_ns)
        except Exception as error:  # noqa: BLE001  The job must run all the same.
            with suppress(Exception):
                sys.stderr.write(f"netmon: this rank is not traced: {error}\n")
        return result

    return wrapper


def attach(c10d: Any) -> None:
    """Takes `torch.distributed.distributed_c10d`, before any other module has imported names from it."""
    os.environ.setdefault("TORCH_NCCL_ENABLE_TIMING", "1")
    new_name, old_name = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
    if new_name not in os.environ and old_name not in os.environ:  # Up to PyTorch 2.9 the recorder is off by default.
        build = sys.modules["torch.version"]
        version = tuple(map(int, re.findall(r"\d+", build.__version__)[:2]))
        # Gloo is dumped whole at each reading, on the cores that also compute, so its recorder is kept short.
        os.environ[new_name if version >= (2, 8) else old_name] = "2000" if build.cuda or build.hip else "256"
    hook = _Hook(c10d)
    c10d.init_process_group = _followed_by(c10d.init_process_group, hook.after_init)
    for name in _GROUP_CHANGES:
        if hasattr(c10d, name):
            setattr(c10d, name, _followed_by(getattr(c10d, name), hook.after_change))
