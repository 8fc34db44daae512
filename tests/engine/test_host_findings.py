import pytest

from netmon.model.kinds import KINDS
from tests.fleet import Fleet, Node, gpu, kinds

DOWN = {"state": "DOWN", "phys_state": "Polling", "rate_gbps": 10}


@pytest.fixture
def node():
    return Node()


@pytest.fixture
def fleet(node):
    started = Fleet(node)
    assert started.run(10).status == "healthy"
    return started


def test_a_port_that_goes_down_opens_after_two_readings_and_clears_after_a_stable_period(fleet, node):
    node.ports[1].update(DOWN)
    assert fleet.run(5).status == "healthy"
    health = fleet.run(5)
    [finding] = health.findings
    assert (health.status, finding.kind, finding.nodes) == ("critical", "link_down", ["gpu01"])
    assert (finding.links[0].from_, finding.links[0].to, finding.since) == ("gpu01/mlx5_1/1", None, fleet.now - 5)

    node.ports[1].update(state="ACTIVE", rate_gbps=400)
    [held] = fleet.run(50).findings
    assert (held.id, held.since) == (finding.id, finding.since)
    assert fleet.run(15).status == "healthy"
    assert [episode.until for episode in fleet.engine.ledger.changes] == [None, finding.last_seen]


def test_a_finding_does_not_clear_while_its_node_is_silent(fleet, node):
    node.ports[1].update(DOWN)
    fleet.run(10)
    fleet.nodes.clear()
    assert kinds(fleet.run(600)) == [("link_down", "critical"), ("node_stale", "warning")]


def test_a_node_met_with_a_port_down_is_never_healthy(node):
    node.ports[1].update(DOWN)
    fleet = Fleet(node)
    assert [fleet.run(5).status for _ in range(2)] == ["unknown", "critical"]


def test_an_adapter_that_vanishes_is_down_until_it_returns(fleet, node):
    gone = node.ports.pop()
    [finding] = fleet.run(10).findings
    assert "vanished" in finding.summary and "netmon forget gpu01" in finding.next_step
    node.ports.append(gone)
    assert fleet.run(70).status == "healthy"


def test_an_adapter_that_hangs_is_unknown_and_not_down(fleet, node):
    node.ports[0] = {"device": "mlx5_0", "port": 1, "counters": {}}
    node.extra["unread"] = [{"source": "rdma", "subject": "mlx5_0", "reason": "a call has not returned"}]
    assert kinds(fleet.run(25)) == [("source_failed", "warning")]


@pytest.mark.parametrize(
    "spare",
    [
        {"device": "mlx5_0", "port": 2},
        {"device": "mlx5_9", "link_layer": "Ethernet"},
        {"device": "mlx5_9", "board_id": "another"},
        {"device": "mlx5_9", "role": "storage"},
    ],
)
def test_a_port_that_nobody_cabled_is_no_fault(node, spare):
    node.ports.append({**node.ports[0], **DOWN, **spare})
    assert kinds(Fleet(node).run(30)) == []


def test_a_port_that_is_down_on_every_node_is_no_fault():
    nodes = [Node(f"gpu{n}") for n in range(3)]
    for node in nodes:
        node.ports[3].update(DOWN)
    assert kinds(Fleet(*nodes).run(30)) == []


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_port_at_half_rate(node, from_the_start):
    fleet = Fleet(node)
    fleet.run(0 if from_the_start else 10)
    node.ports[2]["rate_gbps"] = 200
    [finding] = fleet.run(10).findings
    assert (finding.kind, finding.evidence["expected_gbps"]) == ("link_degraded", 400)


def test_a_nodes_only_port_is_judged_by_its_peers():
    nodes = [Node(f"gpu{n}", ports=1) for n in range(4)]
    nodes[0].ports[0]["rate_gbps"] = 200
    assert [(f.kind, f.nodes) for f in Fleet(*nodes).run(10).findings] == [("link_degraded", ["gpu0"])]


@pytest.mark.parametrize("storage", [{"board_id": "B"}, {"subnet": "other"}, {"role": "storage"}, {}])
def test_storage_ports_are_no_siblings_of_compute_ports(storage):
    node = Node(ports=10, subnet="main")
    node.set_load(send=0.9)
    for index in (8, 9):
        node.ports[index].update(rate_gbps=200, **storage)
        node.load[index] = {}
    assert kinds(Fleet(node).run(60)) == []


def test_old_errors_are_no_finding_and_new_ones_are(node):
    node.ports[0]["counters"].update(symbol_error=5000, link_downed=40)
    fleet = Fleet(node)
    assert kinds(fleet.run(60)) == []
    node.load[0] = {"events": {"symbol_error": 8}}
    assert kinds(fleet.run(5)) == []
    assert kinds(fleet.run(5)) == [("link_errors", "warning")]
    node.load[0] = {}
    assert kinds(fleet.run(365)) == []


def test_a_reseated_cable_is_only_an_event_and_a_bouncing_one_is_a_fault(fleet, node):
    for expected in ([("link_flapping", severity)] for severity in ("info", "info", "critical")):
        node.load[0] = {"events": {"link_downed": 1, "symbol_error": 900}}
        fleet.run(5)
        node.load[0] = {}
        assert kinds(fleet.run(20)) == expected


@pytest.mark.parametrize(
    ("send", "wait", "congested"),
    [
        (0.97, 0.02, False),
        (0.97, 0.16, False),  # the same, counted in a tick 8 times too short
        (0.29, 0.05, False),  # likewise, in bursts
        (0.0001, 0.001, False),
        (0.25, 0.7, True),
        (0.08, 0.22, True),
        (0.25, 5.6, True),
    ],
)
def test_wait_is_judged_against_a_ports_own_active_time(fleet, node, send, wait, congested):
    node.set_load(send=send, wait=wait)
    assert kinds(fleet.run(10)) == []
    health = fleet.run(20)
    assert kinds(health) == ([("congestion", "warning")] if congested else [])
    assert all((f.nodes, f.links, f.affected) == ([], [], ["gpu01"]) for f in health.findings)


def test_two_severe_bursts_with_a_long_pause_are_congestion(fleet, node):
    for expected in ([], [("congestion", "warning")]):
        node.set_load(send=0.25, wait=0.75)
        fleet.run(5)
        node.set_load()
        assert kinds(fleet.run(15)) == expected


def test_a_stuck_counter_is_said_to_be_unknown():
    node = Node(wait_counter="port_xmit_wait")
    node.ports[0]["counters"].update(port_xmit_wait=2**32 - 1, symbol_error=65535)
    health = Fleet(node).run(30)
    assert health.findings[0].evidence["counters"] == ["mlx5_0/1 port_xmit_wait", "mlx5_0/1 symbol_error"]
    assert (health.status, health.coverage.host_ports_wait_known) == ("healthy", 3)
    assert "cannot be read" in health.summary
    assert "umad" in health.findings[0].next_step


def test_a_stuck_error_counter_gets_no_advice_on_wait():
    node = Node()
    node.ports[0]["counters"].update(symbol_error=65535)
    [finding] = Fleet(node).run(30).findings
    assert (finding.kind, "umad" in finding.next_step) == ("counter_saturated", False)


def test_ports_with_no_counters_at_all_are_unknown():
    health = Fleet(Node(counters={})).run(30)
    assert (health.status, kinds(health)) == ("unknown", [("counters_missing", "info")])


@pytest.mark.parametrize(("busy_gpus", "expected"), [(4, [("rail_imbalance", "warning")]), (1, [])])
def test_one_busy_rail_is_a_fault_only_if_more_gpus_are_at_work(fleet, node, busy_gpus, expected):
    node.load[0] = {"send": 0.9}
    node.extra["gpus"] = [gpu(index, busy=index < busy_gpus) for index in range(4)]
    assert kinds(fleet.run(30)) == expected


def test_roce_notifications_and_a_receiver_that_pauses():
    sender, receiver = (Node(name, ports=1, link_layer="Ethernet") for name in ("gpu01", "gpu02"))
    fleet = Fleet(sender, receiver)
    sender.set_load(send=0.4, events={"rp_cnp_handled": 200})
    assert kinds(fleet.run(30)) == []
    sender.set_load(send=0.4, events={"rp_cnp_handled": 200_000})
    assert kinds(fleet.run(30)) == [("congestion", "warning")]
    receiver.set_load(receive=0.4, events={"tx_pause_duration_us": 2_500_000})
    finding = fleet.run(45).findings[0]
    assert (finding.kind, finding.nodes, finding.affected) == ("slow_receiver", ["gpu02"], ["gpu01", "gpu02"])


def test_roce_incast_is_the_full_receiver_that_sees_the_marks():
    nodes = [Node(f"gpu{n}", ports=1, link_layer="Ethernet") for n in range(4)]
    nodes[0].set_load(receive=0.95, events={"np_ecn_marked_roce_packets": 900_000})
    for sender in nodes[1:]:
        sender.set_load(send=0.32, receive=0, events={"rp_cnp_handled": 200_000})
    [finding] = Fleet(*nodes).run(40).findings
    assert (finding.kind, finding.nodes, finding.links[0].to) == ("incast", [], "gpu0/mlx5_0/1")


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [
        ([1] * 17 + [0], [1] * 18, [("nvlink_down", "critical")]),
        ([1] * 12 + [0] * 6, [1] * 12 + [0] * 6, []),  # built that way
        ([2] * 18, [1] * 18, []),  # asleep
    ],
)
def test_nvlinks_are_judged_by_the_sibling_gpus(fleet, node, first, others, expected):
    node.extra["gpus"] = [gpu(0, first), gpu(1, others)]
    assert kinds(fleet.run(15)) == expected


def test_nvlink_errors_count_across_readings_that_leave_them_out(fleet, node):
    for count in (9000, 9070, 9140):
        assert kinds(fleet.health()) == []
        node.extra["gpus"] = [gpu(0, nvlinks={"states": [1, 1], "errors": {"crc": [0, count]}})]
        fleet.run(5)
        node.extra["gpus"] = [gpu(0, [1, 1])]
        fleet.run(10)
    assert "140 crc on link 1" in fleet.health().summary


@pytest.mark.parametrize(
    ("link", "fields", "expected"),
    [
        ({"width": 8}, {}, [("pcie_degraded", "critical")]),
        ({"generation": 1}, {}, [("pcie_degraded", "warning")]),
        ({"generation": 1}, {"busy": False}, []),
        ({"generation": 1}, {"clock_event_reasons": ["idle"]}, []),
    ],
)
def test_a_lowered_pcie_link_is_a_fault_unless_the_gpu_is_idle(fleet, node, link, fields, expected):
    node.extra["gpus"] = [gpu(0, pcie=gpu(0)["pcie"] | link, **fields), gpu(1)]
    assert kinds(fleet.run(15)) == expected


def test_an_adapter_whose_pcie_link_carries_less_than_its_port(fleet, node):
    for port in node.ports:
        port["pcie"] = gpu(0)["pcie"]
    node.ports[2]["pcie"] = gpu(0)["pcie"] | {"width": 8}
    assert "mlx5_2 of gpu01 runs its PCIe link at Gen5 x8" in fleet.run(10).summary


@pytest.mark.parametrize(
    ("state", "phys_state", "advice"),
    [
        ("DOWN", "Polling", KINDS["link_down"].action),
        ("DOWN", "LinkUp", "look at the set-up"),
        ("DOWN", "Disabled", "someone turned it off"),
        ("INIT", "LinkUp", "no subnet manager"),
    ],
)
def test_the_cable_is_suspected_only_where_it_has_no_link(state, phys_state, advice):
    fleet = Fleet(node := Node())
    fleet.run(15)
    node.ports[0] |= {"state": state, "phys_state": phys_state}
    [finding] = fleet.run(15).findings
    assert finding.kind == "link_down"
    assert advice in finding.next_step
