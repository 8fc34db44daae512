import contextlib
import threading
import time

import pytest

from netmon.client import Client
from netmon.model.report import Report
from netmon_agent.pusher import Pusher
from tests.agent.fake_collector import accept, collector
from tests.agent.fake_sysfs import eventually


@contextlib.contextmanager
def pushing(answer, on_work=lambda _: None, first_backoff_seconds=0.01, **options):
    with (
        collector(answer) as server,
        Client(server.url, "agent") as client,
        Pusher(client, on_work, first_backoff_seconds, **options) as pusher,
    ):

        def offer(*numbers):
            for n in numbers:
                pusher.offer(
                    Report(schema=1, node="n1", boot_id="b", time=n, sequence=n, monotonic_seconds=time.monotonic())
                )

        yield server, offer


def numbers(reports):
    return [report.sequence for report in reports]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500, 503])
def test_reports_are_kept_until_they_are_taken(status, caplog):
    with pushing(lambda _: (status, {"detail": "not now"})) as (server, offer):
        offer(*range(100))
        eventually(lambda: len(server.attempts) >= 3)
        server.answer = accept
        eventually(lambda: len(server.taken) >= 100)
    assert numbers(server.taken) == list(range(100))
    assert server.taken[0].age_seconds > server.attempts[0][0].age_seconds
    assert caplog.text.count("not now") == 1


def test_retries_back_off_with_jitter(monkeypatch):
    pauses = []
    pusher = Pusher(None, None, first_backoff_seconds=1)

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 30:
            pusher._stop.set()

    monkeypatch.setattr(pusher._stop, "wait", pause)
    with collector(lambda _: (503, {})) as server, Client(server.url, "agent") as pusher._client:
        pusher.offer(Report(schema=1, node="n1", boot_id="b", time=1))
        pusher._run()
    assert pauses[0] <= 1
    assert all(7.5 <= seconds <= 30 for seconds in pauses[5:])
    assert len(set(pauses)) == 30


def test_refused_reports_are_dropped_with_their_reason(caplog):
    with pushing(lambda _: (422, {"refused": [{"index": 0, "reason": "bad\x1bname"}]})) as (server, offer):
        offer(1)
        eventually(lambda: "bad?name" in caplog.text)
        server.answer = accept
        offer(2)
    assert [numbers(attempt) for attempt in server.attempts] == [[1], [2]]


def test_batches_shrink_to_fit_and_a_report_that_never_fits_is_dropped():
    def answer(reports):
        return (413, {}) if len(reports) > 3 or 7 in numbers(reports) else accept(reports)

    with pushing(answer) as (server, offer):
        offer(*range(20))
        eventually(lambda: 19 in numbers(server.taken))
    assert numbers(server.taken) == [n for n in range(20) if n != 7]


def test_a_full_buffer_keeps_the_newest_even_during_a_push():
    gate = threading.Event()
    with pushing(lambda reports: gate.wait(20) and accept(reports), buffer_bytes=1000) as (server, offer):
        offer(0)
        eventually(lambda: server.attempts)
        offer(*range(1, 100))
        gate.set()
        eventually(lambda: 99 in numbers(server.taken))
    first, *rest = numbers(server.taken)
    assert (first, rest) == (0, list(range(100 - len(rest), 100)))
    assert 8 <= len(rest) <= 13


def test_a_backlog_is_packed_and_comes_out_whole_in_bounded_batches():
    def large(n):
        return Report(schema=1, node="n1", boot_id="b", time=n, sequence=n, jobs=[str(n) * 50] * 500)

    with (
        collector(lambda _: (503, {})) as server,
        Client(server.url, "agent") as client,
        Pusher(client, lambda _: None, 0.01, buffer_bytes=100_000) as pusher,
    ):
        for n in range(10, 40):  # 50 kB each
            pusher.offer(large(n))
        server.answer = accept
        eventually(lambda: 39 in numbers(server.taken))
    assert [report.jobs for report in server.taken] == [large(n).jobs for n in range(10, 40)]
    assert max(map(len, server.attempts)) <= 5


def test_a_fault_in_taking_work_does_not_end_the_pushing(caplog):
    with pushing(accept, on_work=lambda _: 1 / 0) as (server, offer):
        offer(1)
        eventually(lambda: "ZeroDivisionError" in caplog.text)
        offer(2)
        eventually(lambda: numbers(server.taken) == [1, 2])


WORK = {"id": "p1", "expires_in_seconds": 60, "nodes": ["n1"], "plan": {"kind": "pairs"}}


@pytest.mark.parametrize(
    "strange", [WORK | {"plan": {"kind": "teleport"}}, WORK | {"hold_seconds": 1e6}, {"id": "p1"}, "p1", None]
)
def test_work_from_a_newer_collector_is_skipped_with_one_log_line(strange, caplog):
    offered, reply = [], {"work": [strange, WORK | {"id": "p2", "new_field": 1}], "new_field": 1}
    with pushing(lambda _: (200, reply), on_work=offered.append) as (server, offer):
        for number in (1, 2, 3):
            offer(number)
            eventually(lambda number=number: len(offered) == number)
    assert [numbers(attempt) for attempt in server.attempts] == [[1], [2], [3]]
    assert [[work.id for work in works] for works in offered] == [["p2"]] * 3
    [line] = caplog.messages
    assert "skipping probe work" in line


def test_work_that_is_not_a_list_does_not_hold_up_the_reports(caplog):
    offered = []
    with pushing(lambda _: (200, {"work": {"probes": []}}), on_work=offered.append) as (server, offer):
        offer(1)
        eventually(lambda: offered)
    assert (numbers(server.taken), offered, len(caplog.messages)) == ([1], [[]], 1)


def test_stopping_makes_one_last_try():
    with pushing(lambda _: (503, {}), first_backoff_seconds=30) as (server, offer):
        offer(1)
        eventually(lambda: server.attempts)
        time.sleep(0.1)
        server.answer = accept
    assert numbers(server.taken) == [1]
