"""Guards against regressions on busy clusters. The benchmarks give the figures."""

from collections import Counter

import pytest

from benchmarks import busy_score, large_fabric, recorded_score
from tests.needs import sample

pytestmark = pytest.mark.lab


@pytest.mark.timeout(600)
def test_the_recordings_of_a_separate_simulator():
    archives = sorted(sample("../cases/congestion").glob("*.tar.xz"))
    total = sum((row for archive in archives for row in recorded_score.score(archive)[1].values()), Counter())
    assert (total["faults"], total["healthy"]) == (112, 32)
    assert total["root"] >= 105
    assert total["wrong"] <= 10
    assert total["alarms"] <= 1


def test_a_sample_of_the_busy_scenarios():
    total = sum((row for seed in range(300, 316) for row in busy_score.score(seed)[1].values()), Counter())
    assert total["root"] >= 0.7 * total["faults"] > 0
    assert total["alarms"] <= 1


@pytest.mark.parametrize("roots", [0, 6])
def test_a_large_fabric_has_a_warning_for_each_fault_and_no_other(roots):
    read = large_fabric.readings(8192, roots)
    engine, now = large_fabric.watch(read)
    engine.assess(now)
    links = [finding.links[0] for finding in engine.findings if finding.severity != "info"]
    assert [sum(cause.names(link.from_, link.to) for link in links) for cause in read.causes] == [1] * roots
    assert len(links) == roots
