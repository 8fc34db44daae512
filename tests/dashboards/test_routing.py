"""The shipped Alertmanager configuration, in amtool and in the real Alertmanager."""

import httpx
import pytest

from tests.lab.processes import Processes, run, wait_for
from tests.lab.prometheus import ROUTING, Alertmanager
from tests.needs import need_programs

pytestmark = pytest.mark.lab
WORDS = {"summary": "What", "description": "Do. Jobs: 7.", "console": "http://c", "runbook": "http://r"}


def alert(name, own_id, severity="warning", **labels):
    usual = {"alertname": f"Netmon{name}", "job": "netmon", "instance": "c", "id": own_id, "severity": severity}
    return {"labels": usual | labels, "annotations": WORDS}


def test_amtool_accepts_it_and_the_demo_pages_nobody():
    need_programs("amtool")
    assert run("amtool", "check-config", ROUTING).returncode == 0
    for job, receiver in (("netmon", "netmon"), ("netmon-demo", "nobody")):
        labels = ("alertname=NetmonLinkFault", "severity=warning", f"job={job}")
        done = run("amtool", "config", "routes", "test", f"--config.file={ROUTING}", *labels)
        assert done.stdout.split() == [receiver], done.stderr


def test_a_crowd_is_one_page_and_an_alert_is_held_back_only_by_one_about_the_same_thing(tmp_path):
    causes = [
        alert("SwitchDown", "switch", switches="leaf1"),
        alert("SwitchDown", "counted", switches="20 switches"),
        alert("CollectorDown", "away", "critical", instance="away"),
        alert("NodesStale", "sweeper", fabric="a"),
        *(alert("NodesStale", f"stale{number}", nodes=f"n{number}") for number in range(12)),
    ]
    held_back = [
        alert("CoverageLost", "dead switch", switches="leaf1"),
        alert("GpuThrottled", "node is off", nodes="n1"),
        alert("NodesStale", "old news", instance="away"),
    ]
    heard = [
        alert("CoverageLost", "other fabric", switches="leaf1", fabric="b"),
        alert("CoverageLost", "as many", switches="20 switches"),
        alert("NodeFault", "no node"),
        alert("NodeFault", "critical", "critical", nodes="n1"),
        alert("NodeFault", "other collector", nodes="n1", instance="d"),
        *(alert("LinkFault", f"link{number}", "critical", kind="link_down") for number in range(2)),
    ]
    with Processes(tmp_path) as processes, Alertmanager(processes) as pager:
        wait_for(lambda: "Listening on" in pager.process.log.read_text(), "Alertmanager")
        url = f"http://{pager.address}/api/v2/alerts"

        def send(alerts):
            httpx.post(url, json=alerts, trust_env=False, verify=False).raise_for_status()

        def paged(alerts):
            return {one["labels"]["id"] for one in alerts} <= {one["labels"]["id"] for one in pager.sent("firing")}

        send(causes)
        wait_for(lambda: paged(causes), "the causes' pages")
        send(held_back + heard)
        wait_for(lambda: paged(heard) and len(pager.messages) == len(pager.pages), "the other pages")
        muted = httpx.get(url, params={"active": False}, trust_env=False, verify=False).json()
    assert {one["labels"]["id"] for one in muted} == {one["labels"]["id"] for one in held_back}
    assert len({page["groupKey"] for page in pager.pages}) == 5 + len(heard)
    texts = {part["title"]: part["text"] for message in pager.messages for part in message["attachments"]}
    assert texts["Critical: What"] == "What\nNext: Do. Jobs: 7.\nConsole: http://c\nRunbook: http://r\n\n"
    assert "the first 10 of 12" in texts["Warning: NetmonNodesStale, 12 firing"]
