"""Audits of a real collector."""

import pytest

from tests.audit.auditing import Wired, audited, kinds, said, serious
from tests.collector.served import Served, port
from tests.topology.fabrics import guid, railed


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path) as served:
        yield served


def push(served, fabric):
    assert served.http.put("/api/v1/topology", content=fabric.text()).is_success


def report(served, node, second=0, firmware="28.40.1000", symbol_error=0, down=None):
    ports = [
        port(f"mlx5_{n}", second, guid=guid(f"{node} mlx5_{n}"), board_id="MT_1", firmware=firmware) for n in (0, 1)
    ]
    ports[0]["counters"]["symbol_error"] = symbol_error
    if down is not None:
        ports[down]["state"] = "DOWN"
    served.report(node, second, ports=ports)


def test_a_collector_passes_only_with_readings_and_cables(served):
    assert audited("--collector", served.url)["exit"] == 3
    report(served, "gpu0")
    assert "No cables are known" in audited("--collector", served.url)["summary"]
    push(served, Wired(railed(rails=2)))
    health = audited("--collector", served.url)
    [finding] = health["findings"]
    assert (health["exit"], finding["kind"], finding["affected"]) == (
        0,
        "coverage_lost",
        [f"gpu{n}" for n in range(1, 8)],
    )
    assert "The subnet manager is not checked" in said(health)
    served.report("sweeper", 0, subnet={"managers": []})
    health = audited("--collector", served.url)
    assert kinds(health) == ["subnet_manager"] and "The subnet manager is not checked" not in said(health)


def test_an_audit_fails_what_the_status_only_notes_or_cannot_see(served):
    push(served, Wired(railed(rails=2)).swap("gpu1 mlx5_0", "gpu1 mlx5_1"))
    report(served, "gpu0", firmware="28.9.1000")
    report(served, "gpu1")
    report(served, "gpu2", symbol_error=5000)
    status = served.http.get("/health/fabric").json()
    assert [(own["kind"], own["severity"]) for own in status["findings"]] == [
        ("miscabled", "info"),
        ("firmware_mixed", "info"),
    ]
    health = audited("--collector", served.url)
    errors, _, firmware = serious(health)
    assert [own["kind"] for own in health["findings"]] == [
        "link_errors",
        "miscabled",
        "firmware_mixed",
        "coverage_lost",
    ]
    assert (errors["nodes"], firmware["affected"]) == (["gpu2"], ["gpu0"])

    push(served, Wired(railed(rails=2)))
    report(served, "gpu0", second=1)
    assert served.http.get("/health/fabric").json()["findings"] == []


def test_a_link_that_went_down_is_one_finding_with_and_without_a_plan(served, tmp_path):
    (tmp_path / "plan").write_text(Wired(railed(rails=2)).ndt())
    push(served, Wired(railed(rails=2)))
    for second in range(0, 20, 5):
        served.skipped_seconds = second
        report(served, "gpu1", 9000 + second, down=1 if second else None)
    push(served, Wired(railed(rails=2)).pull("gpu1 mlx5_1"))
    down = audited("--collector", served.url)
    missing = audited("--collector", served.url, "--plan", tmp_path / "plan")
    assert (kinds(down), kinds(missing), missing["status"]) == (["link_down"], ["link_missing"], down["status"])
