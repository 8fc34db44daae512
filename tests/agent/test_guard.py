import threading

from netmon_agent.guard import Guard
from tests.agent.fake_sysfs import eventually


def thread_of(guard):
    return guard.run({"which": threading.current_thread}, 20)["which"][0]


def test_one_thread_serves_a_guard_and_ends_with_it():
    guard = Guard()
    thread = thread_of(guard)
    assert thread is not threading.current_thread()
    assert eventually(lambda: thread_of(guard) is thread_of(guard))
    thread = thread_of(guard)
    guard = None
    eventually(lambda: not thread.is_alive())


def test_a_thread_that_hangs_is_replaced_and_ends_when_it_returns():
    guard, gate, hung = Guard(), threading.Event(), []
    calls = {"hangs": lambda: (hung.append(threading.current_thread()), gate.wait(60))}
    assert guard.run(calls, 0.1) == guard.run(calls, 0.1) == {}
    (thread,) = eventually(lambda: hung)
    assert thread_of(guard) is not thread
    gate.set()
    eventually(lambda: not thread.is_alive())
    assert "hangs" in guard.run(calls, 20)
