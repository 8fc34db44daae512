"""Runs the watched command transparently: its output, signals and exit status all pass through."""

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
_SENT_BY_KERNEL = 0x80  # This is a value of si_code.
# Reading stops at these limits after the command ends, because a daemon that it started may hold its output open for
# ever.
_DRAIN_BYTES, _DRAIN_SECONDS = 1 << 20, 0.2

Listener = Callable[[bytes], None]  # It is called with b"" at the end.


def _channel(target_fd: int) -> tuple[int, int]:
    """Returns our end and the command's end of a channel for its output.

    It is a pseudo-terminal if the target is a terminal, because the command would buffer its lines in a pipe.
    """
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
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and the command must not inherit that.
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or command[0] == _SHELL:
            raise
    # It is a script with no #! line. A shell or env would run it, so netmon does too.
    return _spawn([_SHELL, shutil.which(command[0]) or command[0], *command[1:]], stdout_fd, stderr_fd)


def open_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream.

    Call this before opening any file, or that file would take the stream's descriptor and receive the command's output.
    """
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r"))


def hold_signals() -> None:
    """Blocks the signals that `Child` forwards. Call this before any thread starts, so that all threads block them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)


class Child:
    def __init__(self, command: Sequence[str], stdout_fd: int, listeners: tuple[Listener, Listener]) -> None:
        """Starts the command, or raises OSError. The command inherits our other descriptors, such as MPI's."""
        # If both streams go to one terminal or file, they share a channel, which keeps their order.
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
        os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)  # It is not reaped yet, so its PID cannot be reused.
        self.ended.set()

    def _relay(self) -> None:
        while True:
            received = signal.sigwaitinfo(_FORWARDED)
            # Signals from the terminal have already reached the command, except a hang-up, which goes only to the
            # session leader.
            hung_up = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            if not self.ended.is_set() and (received.si_code != _SENT_BY_KERNEL or hung_up):
                with contextlib.suppress(OSError):
                    os.kill(self._pid, received.si_signo)

    def _pump(self, source_fd: int, target_fd: int, listener: Listener) -> None:
        late_bytes, idle_seconds = 0, 0.0
        # Reading a pseudo-terminal fails at the end of its output. If writing fails, the command gets SIGPIPE as it
        # would without netmon.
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
        """Waits for the command and its output, and returns its exit status, which is negative for a signal."""
        self.ended.wait()
        for pump in self._pumps:
            pump.join()
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def _write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # A launcher left the descriptor non-blocking.
            select.select([], [fd], [])


def exit_like(status: int) -> NoReturn:
    """Exits with the command's status, or dies of the same signal.

    A shell stops a loop only if its command died of the signal.
    """
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)  # sys.exit would give 120 if a pipe is closed.
