"""One wild report is refused or does no lasting harm, live and in a replay."""

import contextlib
import json

import pytest

from netmon.base.errors import InputError
from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.storage import timeline
from netmon.storage.recording import read_recordings
from tests.collector.two_switches import Sweeper
from tests.fleet import START, Fleet, Node, kinds
from tests.lab.processes import run
from tests.needs import NETMON

YEAR, UPTIME = 365 * 86400, 2 * 365 * 86400
STEPS, DOWN_FROM = 14, 9


def shift(seconds, *fields):
    return lambda report: report.update({field: report[field] + seconds for field in fields if field in report})


def on_ports(**fields):
    return lambda report: [port.update(fields) for port in report.get("ports") or report["switch_ports"]]


WILD = {
    f"{' and '.join(fields)} {seconds:+}": shift(seconds, *fields)
    for fields in (["time"], ["monotonic_seconds"], ["time", "monotonic_seconds"])
    for seconds in (YEAR, -YEAR, 3600, -3600)
} | {
    "age": lambda report: report.update(age_seconds=YEAR),
    "interval": lambda report: report.update(interval_seconds=86400),
    "boot id": lambda report: report.update(boot_id="stray"),
    "rate": on_ports(rate_gbps=900_000),
    "offset ahead": on_ports(read_offset_seconds=3600),
    "offset behind": on_ports(read_offset_seconds=-3600),
}


def story(sender, has_clocks, spoil, wild_step):
    """Yields each step's time and reports. One of the sender's links goes down, and a bystander reports too."""
    node, sweeper, bystander = Node(ports=2, role="compute"), Sweeper(), Node("gpu02", ports=1)
    for step in range(STEPS):
        now = START + 5 * step
        node.ports[0]["state"] = sweeper.uplink = "DOWN" if step >= DOWN_FROM else "ACTIVE"
        report = (node if sender == "agent" else sweeper).report(now)
        report |= {"monotonic_seconds": UPTIME + 5 * step, "age_seconds": 0} if has_clocks else {}
        if step == wild_step:
            spoil(report)
        yield now, [report, bystander.report(now)]


def assert_unharmed(engine, now):
    health = health_of(engine, now)
    assert ({finding.kind for finding in health.findings}, health.coverage.nodes_stale) == ({"link_down"}, 0)
    assert {finding.last_seen for finding in health.findings} == {now}
    rows = [episode.finding for episode in engine.ledger.changes]
    assert {(finding.kind, finding.since) for finding in rows} == {("link_down", START + 5 * DOWN_FROM)}


@pytest.mark.parametrize("wild", WILD)
@pytest.mark.parametrize(
    ("sender", "has_clocks"),
    [("agent", True), *(pytest.param(*own, marks=pytest.mark.lab) for own in (("agent", False), ("sweeper", True)))],
)
def test_live(wild, sender, has_clocks):
    fleet = Fleet()
    for step, (fleet.now, reports) in enumerate(story(sender, has_clocks, WILD[wild], wild_step=5)):
        for report in reports:
            with contextlib.suppress(*[InputError] * (step == 5)):
                fleet.ingest(report)
        fleet.health()
    assert_unharmed(fleet.engine, fleet.now)


@pytest.mark.lab
@pytest.mark.parametrize("wild", WILD)
@pytest.mark.parametrize(("sender", "has_clocks"), [("agent", False), ("sweeper", True)])
@pytest.mark.parametrize("wild_step", [0, 1, 5])
def test_in_a_replay(tmp_path, wild, sender, has_clocks, wild_step):
    lines = [json.dumps(report) for _, own in story(sender, has_clocks, WILD[wild], wild_step) for report in own]
    (tmp_path / "reports.jsonl").write_text("\n".join(lines))
    assert_unharmed(*replay(read_recordings([tmp_path])))


@pytest.mark.parametrize("extra", [{"interval_seconds": 86400}, {"age_seconds": YEAR}])
def test_a_wild_last_word_neither_keeps_a_node_fresh_nor_has_it_forgotten(extra):
    node = Node(ports=1)
    node.extra = {"interval_seconds": 5}
    fleet = Fleet(node, Node("gpu02", ports=1))
    fleet.run(40)
    node.extra |= extra
    assert kinds(fleet.run(5)) == []
    fleet.nodes.remove(node)
    assert [(f.kind, f.since) for f in fleet.run(35).findings] == [("node_stale", START + 45)]


def test_a_stray_boot_id_is_no_reboot_and_a_second_machine_is_told():
    node, fleet = Node(ports=1), Fleet()
    for step, node.boot_id in enumerate("aabaa"):
        fleet.now, node.extra = START + 5 * step, {"monotonic_seconds": UPTIME + 5 * step}
        fleet.ingest(node.report(fleet.now))
    assert (fleet.health().status, fleet.engine.state.nodes["gpu01"].is_starting) == ("healthy", False)
    with pytest.raises(InputError, match="two machines"):
        fleet.ingest(node.report(fleet.now + 1) | {"boot_id": "b"}, fleet.now + 1)


@pytest.mark.parametrize("usual", [0, 200])
@pytest.mark.parametrize(
    ("name", "wild", "is_possible"),
    [
        ("symbol_error", 2**40, False),
        ("link_downed", 10**6, False),
        ("symbol_error", 50_000, True),
        ("symbol_error", 65_535, True),
    ],
)
def test_an_error_counter_that_leaps_and_comes_back(name, usual, wild, is_possible):
    fleet, counters = Fleet(node := Node(ports=1)), node.ports[0]["counters"]
    counters[name] = usual
    fleet.run(10)
    counters[name] = wild
    assert fleet.run(5).status == ("degraded" if is_possible else "healthy")
    counters[name] = usual
    assert fleet.run(70).findings == []


def test_a_burst_that_is_cleared_later_stays_a_finding():
    fleet, counters = Fleet(node := Node(ports=1)), node.ports[0]["counters"]
    for counters["symbol_error"], seconds in ((0, 10), (50_000, 10), (0, 70)):
        fleet.run(seconds)
    assert kinds(fleet.health()) == [("link_errors", "warning")]


def test_a_slow_pace_that_is_stated_twice_is_believed():
    node, fleet = Node(ports=1), Fleet()
    node.extra = {"interval_seconds": 3600}
    for fleet.now in (START, START + 600):
        fleet.ingest(node.report(fleet.now))
    fleet.now += 7200
    assert fleet.health().coverage.nodes_stale == 0


def test_reports_that_waited_in_a_socket_are_as_old_as_their_clock_says():
    node, fleet = Node(ports=1), Fleet()
    node.extra = {"age_seconds": 0}
    fleet.ingest(node.report(START))
    fleet.engine.intake.held_up_until = START + 305
    assert [fleet.ingest(node.report(START + n), START + 300).seen_at - START for n in (5, 10)] == [5, 10]


def write_nodes(folder, count, steps):
    for number in range(count):
        node = Node(f"gpu{number:03}", ports=1, role="compute", state="DOWN" if number == 1 else "ACTIVE")
        (folder / node.name).mkdir()
        reports = [node.report(START + 5 * step) for step in range(steps)]
        reports[-1]["time"] += YEAR * (number == 0)
        (folder / node.name / "reports.jsonl").write_text("\n".join(map(json.dumps, reports)))


@pytest.mark.parametrize(("count", "steps"), [(3, 2), (3, 9), (12, 2), (12, 9)])
def test_a_wild_time_among_several_files_is_named_and_the_fault_is_still_found(
    tmp_path, caplog, monkeypatch, count, steps
):
    monkeypatch.setattr(timeline, "_BATCH_BYTES", 2000)
    write_nodes(tmp_path, count, steps)
    health = health_of(*replay(read_recordings([tmp_path])))
    assert (health.as_of, health.coverage.nodes) == (START + 5 * (steps - 1), count)
    assert [(finding.kind, finding.nodes) for finding in health.findings] == [("link_down", ["gpu001"])]
    assert f"gpu000/reports.jsonl: line {steps}: the time of gpu000's report is +3153" in caplog.text


@pytest.mark.lab
def test_more_files_than_may_be_open(tmp_path):
    write_nodes(tmp_path, 100, 4)
    limit = f"ulimit -n 24 && exec {NETMON} replay {tmp_path} --json"
    assert json.loads(run("sh", "-c", limit).stdout)["coverage"]["nodes"] == 100


@pytest.mark.parametrize(
    ("name", "counts", "found"),
    [
        ("link_downed", (7, 0, 7), []),
        ("link_downed", (7, 3, 7), []),
        ("symbol_error", (5000, 0, 5001), []),
        ("link_downed", (7, 0, 0, 7), ["link_flapping"]),
        ("link_downed", (7, 0, 4), ["link_flapping"]),
        ("symbol_error", (65_535, 0, 65_535), ["link_errors"]),
    ],
)
def test_a_counter_that_dips_for_one_reading_has_counted_nothing_and_one_that_was_cleared_has(name, counts, found):
    fleet, counters = Fleet(node := Node(ports=1)), node.ports[0]["counters"]
    for counters[name] in counts:
        fleet.run(5)
    assert [finding.kind for finding in fleet.run(70).findings if finding.is_serious] == found
