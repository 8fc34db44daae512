"""Jobs on modelled NVL72 racks."""

import pytest

from netmon.terminal.render import print_job
from tests.racks.nvl72 import clique, trays
from tests.why.site import send


def start(site, racks, share):
    nodes = trays(racks, job="4100")
    send(nodes, share)
    for node in nodes:
        node.nvlink_bytes_per_s = 200e9
    site.run(nodes, 40)
    return nodes


@pytest.mark.parametrize(
    ("racks", "share", "answer"),
    [("aaaa", 0.0001, ("healthy", None)), ("aaaa", 0.5, ("slow", "network")), ("aaab", 0.0001, ("slow", "network"))],
)
def test_a_dead_adapter_slows_only_a_job_that_needs_the_network(site, racks, share, answer):
    nodes = start(site, racks, share)
    nodes[0].ports[0]["state"], nodes[0].load[0] = "DOWN", {}
    site.run(nodes, 40)
    result = site.why()
    assert ((result.verdict, result.cause), result.findings[0].kind) == (answer, "link_down")
    assert ("It spans 2 NVLink domains (gpu[01-03]; gpu04)" in result.summary) == (racks == "aaab")


def test_a_job_in_one_rack_is_at_work_on_nvlink_and_hangs_when_that_stops(site):
    nodes = start(site, "aa", 0)
    site.run(nodes, 70)
    result = site.why()
    assert (result.verdict, result.summary) == ("healthy", "No fault harms it, and it sends its traffic over NVLink")
    assert any("over NVLink is not judged" in text for text in result.blind_spots)
    for node in nodes:
        node.nvlink_bytes_per_s = 0
    site.run(nodes, 310)
    assert site.why().summary.startswith("It has sent nothing for 5 min")
    assert site.answer() == ("hung", None)


def test_a_fault_of_the_nvlink_fabric_slows_a_job_in_one_rack(site):
    nodes = start(site, "aa", 0)
    nodes[1].register(state="completed", health="limited", problems=["degraded bandwidth"], clique=clique("a"))
    site.run(nodes, 40)
    assert (site.answer(), site.why().nodes) == (("slow", "gpu"), ["gpu02"])


def test_a_job_keeps_the_racks_that_it_ran_in(site, capsys):
    nodes = start(site, "abbb", 0.5)
    for node in nodes[1:3]:  # A prolog made a partition for the job.
        node.register(state="completed", clique=clique("a"))
    site.run(nodes, 10)
    assert site.why(nodes=["gpu03", "gpu09"]).racks[0].nodes == ["gpu03"]
    site.end(nodes)
    nodes[3].register(state="completed", clique=clique("a"))
    site.run(nodes, 5)
    site.restart(after_seconds=86400)
    print_job(result := site.why())
    assert result.verdict == "healthy"
    assert "between them it goes at the network's pace" in result.summary
    assert "  racks: 2 NVLink domains (gpu[01-03]; gpu04)\n" in capsys.readouterr().out
