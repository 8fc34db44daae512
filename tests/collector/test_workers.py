"""The worker processes themselves: what they return, and what happens when one dies."""

import asyncio
import os
import signal

import numpy as np
import pytest

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.collector import service, worker
from netmon.collector.worker import Worker, WorkerError
from tests.agent.fake_sysfs import eventually
from tests.collector.test_metrics import samples
from tests.collector.two_switches import TOPOLOGY
from tests.fleet import Node


def with_worker(story):
    async def main():
        own = Worker("a test", lambda: None)
        try:
            await story(own)
        finally:
            await own.stop()

    asyncio.run(main())


def test_one_process_goes_on_after_bad_input_a_crash_and_a_caller_that_gives_up():
    async def story(own):
        process_id = await own.run(os.getpid)
        with pytest.raises(InputError, match="gpu"):
            await own.run(hostlists.expand, "gpu[")
        with pytest.raises(WorkerError, match="divmod crashed with ZeroDivisionError"):
            await own.run(divmod, 1, 0)
        abandoned = asyncio.create_task(own.run(abs, -1))
        await asyncio.sleep(0)
        abandoned.cancel()
        large = np.arange(1 << 19).reshape(2, -1).T  # It is sent in several pieces, and is not in C's order.
        assert (await own.run(np.negative, large) == -large).all()
        assert await own.run(os.getpid) == process_id != os.getpid()

    with_worker(story)


@pytest.mark.lab
def test_a_job_that_ends_its_worker_fails_and_the_next_gets_a_new_one(monkeypatch):
    monkeypatch.setattr(worker, "RESTART_SECONDS", 0.01)
    monkeypatch.setenv("NETMON_TOKEN", "not for the workers")

    async def story(own):
        with pytest.raises(WorkerError, match="has stopped"):
            await own.run(os._exit, 1)
        assert await own.run(os.getenv, "NETMON_TOKEN", "unset") == "unset"
        assert not own.is_down

    with_worker(story)


@pytest.mark.lab
@pytest.mark.parametrize("number", [0, 1], ids=["tracing", "chores"])
def test_the_status_is_unknown_until_a_killed_worker_is_back(served, monkeypatch, number):
    monkeypatch.setattr(service, "_SMALL_NODES", -1)  # A large collector answers from its cache.
    nodes, own, may_restart = [Node("gpu01"), Node("gpu02")], served.collector.workers[number], []
    nodes[0].set_load(send=0.8, wait=0.15)  # This is enough to be traced, and too little for a warning.
    served.request("PUT", "/api/v1/topology", content=TOPOLOGY).raise_for_status()
    assert served.run(nodes, 30)["status"] == "healthy"
    live = own._live

    async def live_when_allowed():
        while not may_restart:
            await asyncio.sleep(0.01)
        return await live()

    monkeypatch.setattr(own, "_live", live_when_allowed)
    os.kill(killed := own._process.pid, signal.SIGKILL)
    eventually(lambda: served.get("/health/fabric").status_code == 503, seconds=60)
    health = served.run(nodes, 5)
    assert (health["status"], f"for {own.purpose} has stopped" in health["summary"]) == ("unknown", True)
    up = {s.labels["purpose"]: s.value for s in samples(served.get("/metrics").text, "netmon_worker_up")}
    assert (up.pop(own.purpose), list(up.values())) == (0, [1, 1])

    may_restart.append(True)
    eventually(lambda: served.get("/health/fabric").json()["status"] == "healthy", seconds=60)
    assert own._process.pid != killed
    nodes[0].set_load(send=0.3, wait=0.7)
    assert [finding["kind"] for finding in served.run(nodes, 60)["findings"]] == ["congestion"]
    assert samples(served.get("/metrics").text, "netmon_port_up")
