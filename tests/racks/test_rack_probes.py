"""Probes on modelled NVL72 rates, from the workers' environment to the verdict and the advice."""

from types import SimpleNamespace

import pytest

from netmon.base.errors import CollectorError, InputError
from netmon.cli.remote_probe import run_remote
from netmon.collector.planning import plan_work
from netmon.engine.probe_results import ProbeResults, retest_of
from netmon.model.probe import Plan, ProbeRequest, ProbeStatus
from netmon.model.scaling import Scaling
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.context import in_context
from netmon.rules.probes.qualification import qualification
from netmon.state.snapshot import snapshot_of
from netmon.terminal.probe_options import make_plan, make_request
from netmon.terminal.render import print_scaling
from netmon_agent.probes.session import worker_environment
from netmon_agent.probes.settings import ProbeSettings
from tests.agent.probes.test_conductor import Ranks
from tests.fleet import Fleet
from tests.racks.nvl72 import ADAPTER_GBYTES_PER_S, Trays, name_of, trays

NODES = [name_of(node) for node in range(4)]
PLANS = [{}, {"collective": "alltoall"}, {"kind": "pairs"}, {"kind": "qualify"}, {"kind": "ep"}]
each_plan = pytest.mark.parametrize("plan", PLANS, ids=str)


def blamed(result):
    return [name for finding in result.findings for name in finding.nodes]


def state_of(racks):
    fleet = Fleet(*trays(racks))
    fleet.run(5)
    return fleet.engine.state


def advised(result, racks):
    state = state_of(racks)
    return in_context(result, snapshot_of(state, [state.default]).open().default, [], 0.7)


@each_plan
@pytest.mark.parametrize("racks", ["aaaa", "aaab", "abbb", "aabb"])
def test_sound_racks_pass_on_the_network_however_the_nodes_are_split(racks, plan):
    result = Trays(racks).probe(**plan)
    assert (result.verdict, result.findings, result.measured) == ("healthy", [], "network")
    rates = [run.wire_gbytes_per_s for run in result.runs] + [pair.gbytes_per_s for pair in result.pairs]
    assert rates == pytest.approx([ADAPTER_GBYTES_PER_S] * len(rates))
    assert [len(rack.nodes) for rack in result.racks] == [racks.count(rack) for rack in sorted(set(racks))]


@each_plan
@pytest.mark.parametrize("racks", ["aaaa", "aabb"])
def test_nvlink_does_not_hide_adapters_at_40_percent(racks, plan):
    result = Trays(racks, adapters=dict.fromkeys(range(4), 0.4)).probe(**plan)
    assert (result.verdict, blamed(result)) == ("slow", [])
    assert "38% of the link's 50" in result.summary


@pytest.mark.parametrize("racks", ["aaaa", "aaab", "aabb"])
def test_one_slow_adapter_is_found_inside_a_rack(racks):
    assert blamed(Trays(racks, adapters={2: 0.4}).probe()) == ["gpu03"]


def test_a_whole_rack_is_qualified_on_either_path():
    rack, nodes = Trays("a" * 18, adapters={4: 0.4}, nvlinks={11: 0.5}), list(map(name_of, range(18)))
    for nvlink, bad, words in ((False, "gpu05", "the network, with NVLink"), (True, "gpu12", "NVLink between the")):
        health = qualification(rack.probe(kind="qualify", nvlink=nvlink), nodes, 1.0, 0.7, None, [])
        assert (health.status, health.exclude) == ("critical", bad)
        assert health.blind_spots[0].startswith(f"The probe measured {words}")


def test_nvlink_is_measured_when_asked_for_and_is_not_judged_as_a_network(capsys):
    result = advised(Trays("aaaa", adapters={1: 0.1}).probe(nvlink=True), "aaaa")
    assert (result.verdict, result.measured, result.findings) == ("healthy", "nvlink", [])
    print_scaling(result)
    assert "675 GB/s over NVLink\n  measured: NVLink between the nodes, not the network\n" in capsys.readouterr().out
    assert Trays("aaaa").probe(kind="alltoall", nvlink=True).verdict == "undetermined"


def test_a_slow_nvlink_is_laid_on_a_node_only_if_it_stands_out():
    rack = Trays("aaaa", nvlinks={3: 0.5})
    result = advised(rack.probe(nvlink=True, hold_seconds=0.01), "aaaabaa")
    assert (blamed(result), result.better_nodes) == (["gpu04"], [*NODES[:3], "gpu06"])
    assert rack.tasks[-1]["phases"][0]["traffic"] == "pairs"  # No load is kept up for the switches' counters.
    result = Trays("aaaa", nvlinks={2: 0.5, 3: 0.5}).probe(nvlink=True)
    assert (result.verdict, blamed(result)) == ("slow", [])


@pytest.mark.parametrize(
    ("racks", "nvlink", "overruled", "words"),
    [
        ("aaab", True, {}, "NVLink does not join 2 NVLink domains (gpu[01-03]; gpu04)"),
        ("aaaa", True, {"NCCL_MNNVL_ENABLE": "0"}, "its log shows NET/IB/GDRDMA"),
        (["a", "a", "a", None], True, {}, "did not keep to NVLink"),
        ("aaab", False, {"NCCL_MNNVL_ENABLE": "1"}, "used multi-node NVLink although"),
    ],
)
def test_traffic_on_the_wrong_path_is_no_verdict(racks, nvlink, overruled, words):
    result = Trays(racks, overruled=overruled).probe(nvlink=nvlink)
    assert (result.failed, result.failed_nodes, result.findings) == (True, [], [])
    assert words in result.summary


def test_nvlink_is_refused_early_where_it_cannot_work():
    assert "run on Gloo" in Ranks(2, lambda *_: 48).lead(Plan(kind="pairs", nvlink=True)).summary
    with pytest.raises(InputError, match="NVLink does not join"):
        plan_work(state_of("aaab"), ProbeRequest(nodes=NODES, plan=Plan(nvlink=True)), 0)
    with pytest.raises(InputError, match="does not go with --nvlink"):
        make_plan({"size": None, "nvlink": True, "cross_rail": True}, "scale")


def test_an_older_release_is_not_taken_to_have_measured_nvlink(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    done = ProbeStatus(id="1", state="done", started_at=1, result=Scaling(verdict="healthy", summary=""))
    with pytest.raises(CollectorError, match="too old for --nvlink"):
        run_remote(SimpleNamespace(call=lambda *_: done), ProbeRequest(nodes=NODES, plan=Plan(nvlink=True)))


def test_a_probe_of_one_path_does_not_clear_the_others_finding():
    standing = ProbeResults(Thresholds())

    def after(rack, nvlink):
        request, result = ProbeRequest(nodes=NODES), rack.probe(kind="pairs", nvlink=nvlink)
        status = ProbeStatus(id="1", state="done", started_at=1, request=request, result=result)
        standing.add(retest_of(status, Thresholds()))
        return sorted(finding.id for finding in standing.findings([], 2))

    faulty = Trays("aaaa", adapters={0: 0.4}, nvlinks={0: 0.4})
    after(faulty, nvlink=False)
    assert after(faulty, nvlink=True) == ["probe:nvlink_node:gpu01", "probe:slow_node:gpu01"]
    assert after(Trays("aaaa"), nvlink=False) == ["probe:nvlink_node:gpu01"]
    assert after(Trays("aaaa"), nvlink=True) == []


def test_nodes_are_placed_by_rack_without_a_topology():
    state, nodes = state_of("ababb"), list(map(name_of, range(5)))
    packed, spread = (plan_work(state, ProbeRequest(nodes=nodes, placement=how), 0).nodes for how in ("pack", "spread"))
    assert (packed, spread) == (["gpu02", "gpu04", "gpu05", "gpu01"], ["gpu02", "gpu01", "gpu04", "gpu03"])


@pytest.mark.parametrize(
    ("racks", "adapters", "better"),
    [
        ("aaabbbbba", {}, [1, 2, 3, 9]),  # It keeps most of the nodes, though the other rack has more to spare.
        ("aaab", {}, []),
        ("aaaabbbbb", {}, []),
        ("abcd", {}, []),
        ("aaaabbbbb", dict.fromkeys(range(4), 0.4), []),  # A job in one rack does not need its adapters.
        ("aaaabbbbba", {3: 0.4}, [1, 2, 3, 10]),
        ("aaaabb", {3: 0.4}, []),  # To leave the rack would cost more than the slow adapter does.
    ],
)
def test_advice_never_spreads_a_job_over_more_racks(racks, adapters, better):
    result = advised(Trays(racks[:4], adapters=adapters).probe(kind="scale", collective="alltoall"), racks)
    assert result.better_nodes == [f"gpu{number:02}" for number in better]


def test_neither_nccl_conf_nor_the_jobs_environment_hides_or_moves_the_path(monkeypatch):
    hiding = {"NCCL_DEBUG_FILE": "/var/log/nccl.%h", "NCCL_MNNVL_ENABLE": "1"}
    for name, value in hiding.items():
        monkeypatch.setenv(name, value)
    result = Trays("aaab", nccl_conf=dict.fromkeys(range(4), hiding)).probe(kind="alltoall")
    assert (result.verdict, result.runs[0].transport) == ("healthy", "NET/IB/GDRDMA, P2P")


def test_the_result_says_which_queue_the_traffic_took(monkeypatch):
    monkeypatch.delenv("NCCL_IB_SL", raising=False)
    monkeypatch.delenv("NCCL_IB_TC", raising=False)
    assert "Neither NCCL_IB_SL nor NCCL_IB_TC" in Trays("aa").probe(kind="alltoall").notes[0]
    result = Trays("aa", nccl_conf={1: {"NCCL_IB_TC": "96"}}).probe(kind="alltoall", service_level=1)
    assert result.settings == {"NCCL_IB_SL": "1", "NCCL_IB_TC": "96 or unset", "NCCL_MNNVL_ENABLE": "0"}
    assert result.notes == ["NCCL_IB_TC differs between the nodes: it is 96 on gpu02, and unset on gpu01."]


@pytest.mark.parametrize(("text", "value"), [("96", "96"), ("0x60", "96"), ("0140", "96"), ("-1", None), ("", None)])
def test_the_callers_queue_goes_to_the_workers_unless_the_node_sets_its_own(monkeypatch, text, value):
    with monkeypatch.context() as caller:
        caller.setenv("NCCL_IB_SL", "0")
        caller.setenv("NCCL_IB_TC", text)
        plan = make_request("gpu01", Plan()).plan
    monkeypatch.delenv("NCCL_IB_TC", raising=False)
    environment = worker_environment(ProbeSettings(environment={"NCCL_IB_SL": "3"}), plan, None, one_node=False)
    assert (plan.service_level, environment["NCCL_IB_SL"], environment.get("NCCL_IB_TC")) == (0, "3", value)


@pytest.mark.parametrize("text", ["16", "high", "09"])
def test_a_bad_service_level_is_named(monkeypatch, text):
    monkeypatch.setenv("NCCL_IB_SL", text)
    with pytest.raises(InputError, match=f"NCCL_IB_SL='{text}' is not a service level"):
        make_request("gpu01", Plan())
