"""Runs the watched command so that it cannot tell: its output, signals and exit status all pass through."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
import shutil
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Sequence
from typing import NoReturn

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_SHELL = "/bin/sh"
_SENT_BY_KERNEL = 0x80  # si_code
# A daemon that the command left behind may hold its output open for good.
_DRAIN_BYTES, _DRAIN_SECONDS = 1 << 20, 0.2

Listener = Callable[[bytes], None]  # gets b"" at the end


def _channel(target_fd: int) -> tuple[int, int]:
    """A terminal where ours is one: into a pipe the command would hold its lines back."""
    if not os.isatty(target_fd):
        return os.pipe()
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    if sys.version_info >= (3, 11):
        termios.tcsetwinsize(theirs, termios.tcgetwinsize(target_fd))
    return ours, theirs


def _spawn(command: Sequence[str], stdout_fd: int, stderr_fd: int) -> int:
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, stdout_fd, 1), (os.POSIX_SPAWN_DUP2, stderr_fd, 2)],
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or command[0] == _SHELL:
            raise
    # A script with no #! line, which a shell or env would run too.
    return _spawn([_SHELL, shutil.which(command[0]) or command[0], *command[1:]], stdout_fd, stderr_fd)


def open_closed_streams() -> None:
    """Call before any file is opened, or it would take the place of a closed stream and get the command's output."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r"))


def hold_signals() -> None:
    """Call before any thread starts, so that all of them leave these signals to `Child`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)


class Child:
    def __init__(self, command: Sequence[str], stdout_fd: int, listeners: tuple[Listener, Listener]) -> None:
        """Raises OSError if the command cannot be started. It keeps our other descriptors, such as MPI's."""
        # On one terminal or in one file, the two streams keep their order only if they stay one.
        targets = (stdout_fd,) if os.path.sameopenfile(stdout_fd, 2) else (stdout_fd, 2)
        channels = [_channel(fd) for fd in targets]
        self._pid = _spawn(command, channels[0][1], channels[-1][1])
        self.ended = threading.Event()
        self._pumps = []
        for (ours, theirs), target, listener in zip(channels, targets, listeners, strict=False):
            os.close(theirs)
            self._pumps.append(threading.Thread(target=self._pump, args=(ours, target, listener), daemon=True))
        for thread in (*self._pumps, *(threading.Thread(target=job, daemon=True) for job in (self._wait, self._relay))):
            thread.start()

    def _wait(self) -> None:
        os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)  # not reaped, so that nobody else gets its id
        self.ended.set()

    def _relay(self) -> None:
        while True:
            received = signal.sigwaitinfo(_FORWARDED)
            # What the terminal sends has reached the command already. A hang-up goes to a session's leader alone.
            hung_up = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            if not self.ended.is_set() and (received.si_code != _SENT_BY_KERNEL or hung_up):
                with contextlib.suppress(OSError):
                    os.kill(self._pid, received.si_signo)

    def _pump(self, source_fd: int, target_fd: int, listener: Listener) -> None:
        late_bytes, idle_seconds = 0, 0.0
        # Reading a terminal fails at its end. If writing fails, the command gets its SIGPIPE as it would have.
        with contextlib.suppress(OSError):
            while late_bytes < _DRAIN_BYTES and idle_seconds < _DRAIN_SECONDS:
                late, asked_at = self.ended.is_set(), time.monotonic()
                ready = select.select([source_fd], [], [], _DRAIN_SECONDS)[0]
                idle_seconds += late * (time.monotonic() - asked_at)
                if ready:
                    if not (data := os.read(source_fd, 1 << 16)):
                        break
                    late_bytes += late * len(data)
                    _write_all(target_fd, data)
                    listener(data)
        os.close(source_fd)
        listener(b"")

    def finish(self) -> int:
        """Waits for the command and its output. The status is negative for a signal."""
        self.ended.wait()
        for pump in self._pumps:
            pump.join()
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def _write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # a launcher left it non-blocking
            select.select([], [fd], [])


def exit_like(status: int) -> NoReturn:
    """A shell stops a loop only if its command died of the signal, so die of it too."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)  # a normal exit would give 120 for a closed pipe
