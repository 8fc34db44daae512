"""Real netmon processes for tests. Each is ended by its own id."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

import psutil

from tests.needs import AGENT, NETMON


def wait_for(condition, what, seconds=60, pause_seconds=0.05):
    """Returns the condition's first true value."""
    until = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < until, f"gave up waiting for {what}"
        time.sleep(pause_seconds)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Processes:
    def __init__(self, folder):
        self.folder, self._started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            self.stop(process)

    def start(self, name, command, env=None, **options):
        """Its standard output goes to `process.out`, and its standard error to `process.log`."""
        out, log = (self.folder / f"{name}-{len(self._started)}.{kind}" for kind in ("out", "log"))
        with out.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **options,
            )
        process.out, process.log = out, log
        self._started.append(process)
        return process

    @staticmethod
    def stop(process, number=signal.SIGTERM):
        if process.poll() is None:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()

    def collector(self, *options, prefix=(), env=None, program=NETMON, port=0):
        """Sets `process.url` once it listens."""
        command = [*prefix, program, "serve", "--port", port, "--data-dir", self.folder / "data", *options]
        process = self.start("collector", command, env)

        def listening():
            assert process.poll() is None, process.log.read_text()
            return re.search(r"listening on (\S+),", process.log.read_text())

        process.url = wait_for(listening, "the collector")[1]
        return process

    def agent(self, name, url, *options, prefix=(), env=None, program=AGENT):
        command = [*prefix, program, "run", "--node", name, "--collector", url, "--interval", "1", *options]
        return self.start(name, command, env)


def run(*command, env=None, seconds=280, **options):
    command = list(map(str, command))
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, timeout=seconds, env=environment, **options)


def run_json(*command, **options):
    done = run(*command, "--json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
