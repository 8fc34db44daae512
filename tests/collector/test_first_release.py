"""The first release's client refuses a reply with a finding kind that it does not know."""

from netmon.model.kinds import KINDS
from tests.fleet import Node

FIRST_RELEASE = {"User-Agent": "netmon/0.1.0"}


def test_only_the_first_releases_client_is_given_the_nearest_kind_that_it_knows(served, monkeypatch, inline_workers):
    monkeypatch.setitem(KINDS, "switch_down", KINDS["link_down"]._replace(released_as="link_down"))
    monkeypatch.setitem(KINDS, "node_stale", KINDS["node_stale"]._replace(released_as="misconfigured"))
    summary = 'It says "kind":"switch_down"'
    finding = {"id": "f", "kind": "switch_down", "severity": "warning", "summary": summary, "next_step": ""}
    served.post({"verdict": "slow", "summary": "", "findings": [finding]}, "/api/v1/runs").raise_for_status()
    served.run([Node()], 5)
    served.now += 60

    def kinds(headers):
        routes = ("/health/fabric", "/api/v1/history", "/api/v1/recording", "/api/v1/probes")
        health, [episode], recording, [probe] = (served.request("GET", r, headers=headers).json() for r in routes)
        found = [
            *health["findings"],
            episode["finding"],
            *recording["context"]["findings"],
            *probe["result"]["findings"],
        ]
        assert found[-1]["summary"] == summary
        return [own["kind"] for own in found]

    assert kinds(FIRST_RELEASE) == ["misconfigured"] * 3 + ["link_down"]
    assert kinds({"User-Agent": "netmon/0.2.0"}) == ["node_stale"] * 3 + ["switch_down"]
    assert served.request("GET", "/health/fabric", headers=FIRST_RELEASE).status_code == 503


def test_the_first_releases_client_reads_a_failed_run_as_undetermined(served, inline_workers):
    served.post({"verdict": "failed", "failed": True, "summary": ""}, "/api/v1/runs").raise_for_status()
    replies = (served.request("GET", "/api/v1/probes", headers=headers).json() for headers in (FIRST_RELEASE, {}))
    assert [probe["result"]["verdict"] for [probe] in replies] == ["undetermined", "failed"]
