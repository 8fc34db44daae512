"""Random days on the simulator. `python -m benchmarks.random_days` plays many more, and replays one."""

import pytest
from msgspec.structs import replace

from netmon.collector import service
from netmon.engine.engine import Engine
from netmon.state.nodes import Node
from netmon.storage.store import Store
from netmon_agent.check.judgement import Judgement
from tests.days.checker import violations
from tests.days.draw import FAULTS, draw, fault_of
from tests.days.play import play
from tests.days.timeline import timeline

QUICK_SEEDS = (0, 22)
# On these days a dead leaf, a reboot, a rename or a flapping link meets a restart of the collector or a partition.
HARD_SEEDS = (339, 781, 10031, 10060, 10240, 10282, 10297, 10301, 10324, 10342, 10520, 10598, 10647, 10677, 10725)
HARD_SEEDS += (10773, 10937, 10949, 10975, 30171, 30318, 40197, 40369, 40615, 40919, 41491, 41773, 42712, 50104)
BUSY_BEFORE_BLOCKED = 20788  # An incast's link is seen to be busy before any port is seen to wait for it.
HUNG_BY_A_REBOOT = 40127  # The node that has rebooted is the first to leave the job.
SEEDS = (*range(30), 190, BUSY_BEFORE_BLOCKED, HUNG_BY_A_REBOOT, *HARD_SEEDS)
# These days have a reboot, a dead leaf, a host link that is down, an incast across a restart, and errors that stick.
REBOOT, DEAD_LEAF, LINK_DOWN, RESTART, STUCK = 6, 22, 1, 28, 190


@pytest.mark.parametrize("seed", [s if s in QUICK_SEEDS else pytest.param(s, marks=pytest.mark.lab) for s in SEEDS])
def test_netmon_is_right_all_day(seed):
    log = play(script := draw(seed))
    # Congestion is traced to innocent links on some sound fabrics, which docs/evidence.md counts.
    found = [own for own in violations(script, log) if not own.rule.startswith("false congestion")]
    assert not found, timeline(script, log, found)


def test_the_seeds_plant_every_fault():
    assert set(map(fault_of, SEEDS)) == {None, *FAULTS}


def _after(patch, owner, name, change):
    """Passes what a function returns through `change`."""
    function = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: change(function(*arguments, **options), *arguments))


def call_everything_healthy(patch):
    _after(patch, service, "health_of", lambda health, *_: replace(health, status="healthy"))


def judge_boots_as_faults(patch):
    patch.setattr(Node, "is_starting", False)


def forget_open_findings(patch):
    patch.setattr(Store, "open_findings", lambda _: [])


def say_everything_twice(patch):
    _after(patch, Engine, "conclude", lambda _, e, now: e.findings.extend([replace(f, id="twin") for f in e.findings]))


def count_the_hold_as_fault(patch):
    def later(page, *_):
        return [replace(row, until=row.until and row.until + 60) for row in page[0]], page[1]

    _after(patch, Store, "history_page", later)


def resume_when_a_counter_fills(patch):
    def drop(_, seen, *arguments):
        if any(port.counters.get("symbol_error") == 65535 for port in seen.report.ports) and looks:
            seen.findings = []
        looks.extend(finding for finding in seen.findings if finding.severity == "critical")

    looks = []
    _after(patch, Judgement, "__init__", drop)


@pytest.mark.parametrize(
    ("break_it", "seed", "rule"),
    [
        (call_everything_healthy, DEAD_LEAF, "false healthy"),
        *(
            pytest.param(*case, marks=pytest.mark.lab)
            for case in [
                (judge_boots_as_faults, REBOOT, "false critical"),
                (judge_boots_as_faults, REBOOT, "false drain"),
                (forget_open_findings, RESTART, "changed by a restart"),
                (say_everything_twice, LINK_DOWN, "several findings"),
                (count_the_hold_as_fault, LINK_DOWN, "wrong end"),
                (resume_when_a_counter_fills, STUCK, "false resume"),
            ]
        ),
    ],
)
def test_the_checker_catches_a_broken_netmon(monkeypatch, break_it, seed, rule):
    assert seed in SEEDS, "the day must be right with nothing broken"
    break_it(monkeypatch)
    script = draw(seed)
    assert rule in {violation.rule for violation in violations(script, play(script))}
