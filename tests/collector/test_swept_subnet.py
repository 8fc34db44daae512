"""A sweep's adapters and subnet managers, through the routes and the store."""

from tests.collector.stepped import Stepped
from tests.collector.two_switches import LEAF, TOPOLOGY, Sweeper
from tests.fleet import Node

ADAPTER = "0x0000000000000011"


class WholeSweeper(Sweeper):
    def __init__(self):
        super().__init__()
        self.adapter, self.master = Node(ports=1, guid=ADAPTER), ADAPTER

    def report(self, time):
        subnet = {
            "managers": [{"guid": self.master, "state": "master"}],
            "switches": [{"guid": LEAF, "adaptive_routing": False}],
        }
        return super().report(time) | {"adapter_ports": self.adapter.report(time)["ports"], "subnet": subnet}


def test_a_restart_changes_no_answer_and_an_agent_takes_its_adapter_over(tmp_path, inline_workers):
    sweeper = WholeSweeper()
    with Stepped(tmp_path) as served:
        served.request("PUT", "/api/v1/topology", content=TOPOLOGY).raise_for_status()
        sweeper.adapter.set_load(events={"symbol_error": 20})
        served.run([sweeper], 10)
        sweeper.master = LEAF
        before = served.run([sweeper], 5)["findings"]
    assert [own["kind"] for own in before] == ["link_errors", "subnet_manager", "subnet_manager", "routing"]
    sweeper.adapter.set_load()
    with Stepped(tmp_path, now=served.now + 1) as served:
        after = served.run([sweeper], 10)["findings"]
        assert [(own["summary"], own["since"]) for own in after] == [(own["summary"], own["since"]) for own in before]
        assert "adapters_with_agents" not in served.post(sweeper.report(served.now + 1)).json()
        served.run([Node(ports=1, guid=ADAPTER)], 5)
        for body in (sweeper.report(served.now), [sweeper.report(served.now + 1), sweeper.report(served.now + 2)]):
            assert set(served.post(body).json()["adapters_with_agents"]) == {ADAPTER}


def test_an_agent_s_token_cannot_send_a_sweep_s_fields(tmp_path):
    tokens = {"NETMON_AGENT_TOKEN": "agent-0123456789", "NETMON_SWEEPER_TOKEN": "sweeper-0123456789"}
    with Stepped(tmp_path, tokens) as served:
        for more in ({"subnet": {"managers": []}}, {"adapter_ports": [{"guid": ADAPTER, "port": 1}]}):
            assert served.post(Node().report(served.now) | more, token=tokens["NETMON_AGENT_TOKEN"]).status_code == 403
