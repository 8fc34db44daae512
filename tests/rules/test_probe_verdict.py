import itertools

import msgspec
import pytest
from msgspec.structs import replace

from netmon.engine.probe_results import ProbeResults, Retest, retest_of
from netmon.formats.topology import parse_topology
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.probe import ProbeRequest, ProbeStatus
from netmon.model.scaling import Crossing, PairRate, PortWindow, Run, failed_probe
from netmon.model.thresholds import Thresholds
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes import placement
from netmon.rules.probes.context import in_context
from netmon.rules.probes.qualification import qualification
from netmon.rules.probes.verdict import judge_probe
from netmon.sim import Cluster
from netmon.state.state import State

NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]
HALVES = [NODES[:2], NODES[2:]]


def run(nodes, wire, **fields):
    hosts = [f"gpu{n:02}" for n in range(1, nodes + 1)]
    return Run(tool="netmon", nodes=nodes, phase="alltoall", wire_gbytes_per_s=wire, hosts=hosts, **fields)


def on_rdma(nodes, wire, transport="NET/IB/GDRDMA"):
    ports = [PortWindow(node=n, device="mlx5_0", port=1, seconds=1, capacity_bytes_per_s=50e9) for n in NODES[:nodes]]
    return run(nodes, wire, backend="nccl", transport=transport, ranks=nodes, wire_bytes=1 << 27, ports=ports)


def matrix(rate, nodes=NODES, rails=1):
    return [
        PairRate(a=a, b=b, rail=rail, round=0, gbytes_per_s=rate(a, b, rail))
        for a, b in itertools.combinations(nodes, 2)
        for rail in range(rails)
    ]


def two_groups():
    pairs = matrix(lambda a, b, _: 48 if [a, b] in HALVES else 12)
    crossing = Crossing(groups=HALVES, rail=0, pairs=2, alone_gbytes_per_s=24, together_gbytes_per_s=12)
    return judge_probe([run(2, 43), run(4, 17)], pairs, [crossing], 0.7)


def one_slow(name):
    return judge_probe([run(2, 43), run(4, 20)], matrix(lambda a, b, _: 20 if name in (a, b) else 48), [], 0.7)


def fabric_of(text):
    state = State(Thresholds())
    state.set_topology(state.default, parse_topology(text), [])
    return state.default


def test_the_printed_figure_may_fall_by_a_third_while_the_wire_is_full():
    runs = [run(2, 47, reported_gbytes_per_s=88), run(4, 46, reported_gbytes_per_s=59)]
    assert judge_probe(runs, [], [], 0.7).verdict == "healthy"


def test_a_fall_in_small_steps_is_a_collapse_and_the_ratio_is_a_setting():
    runs = [run(2, 48), run(4, 39), run(8, 31)]
    assert [judge_probe(runs, [], [], ratio).verdict for ratio in (0.7, 0.6)] == ["collapse", "healthy"]


def test_leaving_an_nvlink_domain_is_no_collapse():
    assert judge_probe([on_rdma(2, 600, "P2P"), on_rdma(4, 46)], [], [], 0.7).verdict == "healthy"


def test_slow_at_every_size_is_not_healthy():
    result = judge_probe([on_rdma(2, 3, "NET/Socket"), on_rdma(4, 3, "NET/Socket")], [], [], 0.7)
    assert (result.verdict, [f.kind for f in result.findings]) == ("slow", ["socket_fallback"])


def test_a_collapse_that_the_pairs_do_not_show_blames_nobody():
    [finding] = judge_probe([run(2, 43), run(4, 17)], matrix(lambda *_: 48), [], 0.7).findings
    assert (finding.kind, finding.nodes, finding.affected) == ("congestion", [], NODES)


def test_one_slow_rail_of_one_node():
    pairs = matrix(lambda a, b, rail: 20 if rail == 1 and "gpu03" in (a, b) else 48, rails=2)
    [finding] = judge_probe([], pairs, [], 0.7).findings
    assert (finding.kind, finding.nodes, finding.evidence["rails"]) == ("slow_node", ["gpu03"], [1])


def test_half_the_nodes_slow_could_be_their_uplinks_so_none_is_blamed():
    [finding] = judge_probe([], matrix(lambda a, b, _: 48 if [a, b] == HALVES[0] else 20), [], 0.7).findings
    assert (finding.kind, finding.nodes) == ("congestion", [])


def test_groups_are_found_however_the_nodes_were_ordered():
    order = ["gpu01", "gpu03", "gpu02", "gpu04"]
    pairs = matrix(lambda a, b, _: 48 if [a, b] in HALVES else 12, order)
    assert pair_analysis.splits_to_try(pairs, order, order[:2], 0.7)[0] == tuple(HALVES)


def test_pairs_that_never_met_are_not_groups():
    pairs = [PairRate(a=a, b=b, rail=0, round=0, gbytes_per_s=48) for a, b in HALVES]
    assert judge_probe([], pairs, [], 0.7).verdict == "healthy"


def test_a_rail_that_is_slow_everywhere_is_one_finding():
    [finding] = judge_probe([], matrix(lambda a, b, rail: 20 if rail == 1 else 48, rails=3), [], 0.7).findings
    assert (finding.nodes, finding.evidence["rails"]) == ([], [1])


def test_pairs_that_are_all_slow_alike_are_not_healthy():
    assert judge_probe([on_rdma(2, 5)], matrix(lambda *_: 5), [], 0.7).verdict == "slow"


def test_a_fall_on_ranks_that_lacked_a_cpu_is_no_verdict_on_the_fabric():
    runs = [run(2, 43, backend="gloo"), run(4, 17, backend="gloo", cpu_wait_ratio=0.5)]
    result = judge_probe(runs, matrix(lambda *_: 48), [], 0.7)
    assert (result.verdict, result.findings) == ("undetermined", [])


def test_a_healthy_phase_does_not_hide_one_that_fell_for_lack_of_a_cpu():
    fell = [run(2, 43, backend="gloo"), run(4, 17, backend="gloo", cpu_wait_ratio=0.5)]
    held = [replace(run(nodes, 43), phase="combine") for nodes in (2, 4)]
    result = judge_probe(held + fell, matrix(lambda *_: 48), [], 0.7)
    assert (result.verdict, result.phases) == ("undetermined", {"combine": "healthy", "alltoall": "undetermined"})


@pytest.mark.parametrize(("cpu_wait_ratio", "doubted"), [(0.5, True), (0.0, False)])
def test_a_located_loss_says_if_the_ranks_lacked_a_cpu(cpu_wait_ratio, doubted):
    runs = [run(2, 43, backend="gloo"), run(4, 17, backend="gloo", cpu_wait_ratio=cpu_wait_ratio)]
    result = judge_probe(runs, matrix(lambda a, b, *_: 20 if "gpu04" in (a, b) else 48), [], 0.7)
    assert (result.verdict, result.findings[0].nodes, "CPU" in result.summary) == ("collapse", ["gpu04"], doubted)


@pytest.mark.parametrize(("backend", "verdict", "findings"), [("gloo", "undetermined", 0), ("nccl", "collapse", 1)])
def test_pairs_prove_nothing_when_the_cpu_is_the_limit(backend, verdict, findings):
    runs = [run(2, 43, backend=backend), run(4, 17, backend=backend, cpu_wait_ratio=1.1)]
    result = judge_probe(runs, matrix(lambda a, b, *_: 20 if "gpu04" in (a, b) else 48), [], 0.7)
    assert (result.verdict, len(result.findings)) == (verdict, findings)


def test_a_probe_that_the_cpu_limits_clears_no_finding():
    results, request = ProbeResults(Thresholds()), msgspec.convert({"nodes": NODES, "plan": {}}, ProbeRequest)
    crossed = [PairRate(a="gpu01", b="gpu02", rail=0, round=0, gbytes_per_s=12)]
    for cpu_wait_ratio, across in ((0.0, []), (0.9, crossed)):
        runs = [run(2, 43, backend="gloo"), run(4, 17, backend="gloo", cpu_wait_ratio=cpu_wait_ratio)]
        result = judge_probe(runs, matrix(lambda a, b, *_: 20 if "gpu04" in (a, b) else 48), [], 0.7, across)
        status = ProbeStatus(id="p", state="done", started_at=1, ended_at=2, result=result, request=request)
        results.add(retest_of(status, Thresholds()))
        assert [finding.nodes for finding in results.findings([], 3)] == [["gpu04"]]


def test_slow_between_rails_only():
    crossed = [PairRate(a="gpu01", b="gpu02", rail=0, round=0, gbytes_per_s=12)]
    result = judge_probe([run(2, 47), run(4, 46)], matrix(lambda *_: 48), [], 0.7, crossed)
    assert (result.verdict, result.phases["cross_rail"]) == ("slow", "slow")


def test_a_topology_says_whose_uplinks_and_what_it_cannot_tell_apart():
    two = fabric_of("SwitchName=a Nodes=gpu[01-02]\nSwitchName=b Nodes=gpu[03-04]\nSwitchName=top Switches=a,b")
    result = in_context(two_groups(), two, [], 0.7)
    assert "uplinks of a and b, which these nodes cannot tell apart" in result.findings[0].summary
    assert [run.tiers for run in result.runs] == [["leaf"], ["leaf", "spine"]]
    assert in_context(one_slow("gpu04"), two, [], 0.7).findings[0].nodes == ["gpu04"]

    alone = fabric_of("SwitchName=a Nodes=gpu[01-03]\nSwitchName=b Nodes=gpu04\nSwitchName=top Switches=a,b")
    [finding] = in_context(one_slow("gpu04"), alone, [], 0.7).findings
    assert (finding.kind, finding.nodes, finding.evidence["leaves"]) == ("congestion", [], ["b"])


def test_a_loss_that_the_cabling_predicts_is_oversubscription():
    result = in_context(two_groups(), fabric_of(Cluster(oversubscribed=True).topology_text()), [], 0.7)
    assert [run.expected_wire_gbytes_per_s for run in result.runs] == [50, pytest.approx(4 * 50 / (16 * 2 / 3))]
    assert (result.findings[0].kind, len(result.findings[0].links)) == ("oversubscription", 4)


@pytest.mark.parametrize("kind", ["link_marginal", "miscabled"])
def test_a_cable_that_still_carries_its_load_neither_explains_nor_hides_a_probes_loss(kind):
    links = [Link.between(LinkEnd(node="gpu01", device="mlx5_0", port=1), LinkEnd(switch="a", port=1))]
    cable = Finding(id=kind, kind=kind, severity="warning", summary=kind, next_step="", links=links, affected=["gpu01"])
    fabric = fabric_of(Cluster(oversubscribed=True).topology_text())
    assert in_context(two_groups(), fabric, [cable], 0.7) == in_context(two_groups(), fabric, [], 0.7)
    results, loss = ProbeResults(Thresholds()), replace(cable, id="probe:loss", kind="congestion")
    results.add(Retest({"gpu01"}, [loss]))
    assert list(results.findings([cable], 1)) == [loss]


def test_placement_and_a_better_set():
    fabric = fabric_of("SwitchName=a Nodes=gpu[01-02]\nSwitchName=b Nodes=gpu[03-06]\nSwitchName=top Switches=a,b")
    names = [f"gpu{n:02}" for n in range(1, 7)]
    for name in names:
        fabric.hosts.add(name)
    assert placement.order_nodes(fabric, names, "pack")[:4] == names[2:]
    assert placement.order_nodes(fabric, names, "spread")[:4] == ["gpu03", "gpu01", "gpu04", "gpu02"]
    assert placement.better_nodes(fabric, NODES, names, []) == names[2:]
    assert placement.better_nodes(fabric, names[2:], names, []) is None


@pytest.mark.parametrize(
    ("result", "status", "exclude"),
    [
        (one_slow("gpu02"), "critical", "gpu02"),
        (two_groups(), "degraded", ""),
        (failed_probe("x", NODES), "unknown", ""),
    ],
)
def test_qualification_excludes_a_bad_node_and_nothing_else(result, status, exclude):
    health = qualification(result, NODES, 0.0, 0.7, None, [])
    assert (health.status, health.exclude) == (status, exclude)


def test_qualification_notices_that_every_pair_is_slower_than_it_was():
    before, now = (judge_probe([run(4, rate)], matrix(lambda *_, r=rate: r), [], 0.7) for rate in (48, 24))
    assert [qualification(now, NODES, 0.0, 0.7, None, past).status for past in ([], [before])] == [
        "healthy",
        "degraded",
    ]
