"""Setting silences: switches, unknown names, an older collector, and a store that cannot be written."""

import json
import sqlite3

import pytest
from msgspec.structs import replace

from netmon.base.errors import CollectorError, InputError
from netmon.cli.main import app
from tests.collector.stepped import Stepped
from tests.collector.two_switches import LEAF, SPINE, TOPOLOGY, Sweeper
from tests.fleet import Node

PATH = "/api/v1/silences"


@pytest.fixture
def site(served, inline_workers):
    served.request("PUT", "/api/v1/topology", content=TOPOLOGY).raise_for_status()
    served.run([Sweeper(), Node("gpu02")], 5)
    return served


def command(served, *options):
    app(["silence", "--collector", served.url, *options], standalone_mode=False)


def test_a_switch_is_silenced_by_its_name_or_its_guid_however_that_is_written(site):
    assert site.run([Sweeper(uplink="DOWN"), Node("gpu02")], 15)["status"] != "healthy"
    for name in ("spine1", SPINE, "0xB1", "0000:0000:0000:00b1"):
        made = site.post({"switches": [name], "seconds": 60}, PATH).json()
        assert (made["unknown"], made["found_switches"]) == (
            [],
            [{"fabric": "default", "name": "spine1", "guid": SPINE}],
        )
        assert site.get("/health/fabric").json()["status"] == "healthy"
        site.request("DELETE", f"{PATH}/{made['id']}").raise_for_status()
        assert site.get("/health/fabric").json()["status"] != "healthy"


def test_unknown_names_are_taken_and_questioned(site, capsys):
    links = ["leaf1/3", f"{LEAF}/3", "gpu01/mlx5_0/1", "gpu02/mlx5_3/1", "leaf1/33", "lef1/1", "gpu02/mlx5_3/2"]
    request = {"nodes": ["gpu01", "gpu02", "GPU2"], "switches": ["leaf1", "spine-1", "x"], "links": links}
    reply = site.post(request | {"seconds": 60}, PATH)
    assert reply.status_code == 201
    assert [(own["what"], own["name"], own["near"][:1]) for own in reply.json()["unknown"]] == [
        ("node", "GPU2", ["gpu02"]),
        ("switch", "spine-1", ["spine1"]),
        ("switch", "x", []),
        ("link", "leaf1/33", ["leaf1/3"]),
        ("link", "lef1/1", ["leaf1/1"]),
        ("link", "gpu02/mlx5_3/2", ["gpu02/mlx5_3/1"]),
    ]

    command(site, "--switch", "leaf1", "--nodes", "gpu[01-02]")
    out, err = capsys.readouterr()
    assert ("gpu[01-02], switch leaf1" in out, err) == (True, "")
    command(site, "--switch", "spine-1", "--json")
    out, err = capsys.readouterr()
    assert json.loads(out)[-1]["switches"] == ["spine-1"]
    assert err.startswith("warning: the collector knows no switch called spine-1. Did you mean spine1?\n")
    command(site, "--nodes", "gpu[01-99]")
    assert "nor does it know gpu[13-99]" in capsys.readouterr().err


@pytest.mark.parametrize("more", [(), ("--nodes", "gpu01")])
def test_a_collector_that_ignores_switches_does_not_pass_for_having_taken_them(served, monkeypatch, more):
    add = served.collector.silences.add

    async def add_as_released(request):
        if not (request.nodes or request.links):
            raise InputError("a silence needs a node or a link")
        return await add(replace(request, switches=[]))

    monkeypatch.setattr(served.collector.silences, "add", add_as_released)
    with pytest.raises(CollectorError, match="too old to silence a switch"):
        command(served, "--switch", "leaf1", *more)
    assert served.get(PATH).json() == []


def test_a_change_that_cannot_be_stored_is_refused_and_is_not_stored_later(tmp_path, monkeypatch):
    def write(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with Stepped(tmp_path) as served:
        kept = served.post({"switches": ["leaf1"], "seconds": 60}, PATH).json()["id"]
        before = served.get(PATH).json()
        with monkeypatch.context() as full:
            full.setattr(served.collector.saver.store, "write", write)
            replies = served.post({"nodes": ["n"], "seconds": 60}, PATH), served.request("DELETE", f"{PATH}/{kept}")
            assert [(r.status_code, "disk is full" in r.json()["detail"]) for r in replies] == [(503, True)] * 2
            assert served.request("DELETE", f"{PATH}/other").status_code == 404
            assert served.get(PATH).json() == before
    with Stepped(tmp_path) as served:
        assert served.get(PATH).json() == before
