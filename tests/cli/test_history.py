"""`netmon history` against a real collector, whose store has rows of known times and places."""

import asyncio
import contextlib
import csv
import io
import json

import pytest
from click.testing import CliRunner

from netmon.base.errors import CollectorError
from netmon.cli.history import history
from netmon.client import Client
from netmon.collector.saver import Saver
from netmon.engine.engine import Engine
from netmon.model.health import Episode, Finding, Link, LinkEnd
from netmon.model.thresholds import Thresholds
from netmon.storage import store
from netmon.terminal.csv_output import print_csv
from tests.collector.stepped import Stepped
from tests.collector.two_switches import LEAF, SPINE, TOPOLOGY
from tests.fleet import START, Node

T = START - 10_000
UP, DOWN = LinkEnd(switch="leaf1", port=3, guid=LEAF), LinkEnd(switch="spine1", port=1, guid=SPINE)
HOST = Link.between(LinkEnd(node="old07", device="mlx5_0", port=1), None)


def row(name, since, until, severity="warning", **fields):
    words = {"kind": "link_errors", "summary": "=1+1", "next_step": ""}
    return Episode(finding=Finding(id=name, severity=severity, since=T + since, **words, **fields), until=T + until)


ROWS = [
    row("up", 0, 100, links=[Link.between(UP, DOWN)], affected=["gpu01", "gpu02"], jobs=["41", "42"]),
    row("down", 50, 150, links=[Link.between(DOWN, UP)], affected=["gpu02"], jobs=["43"]),
    row("note", 60, 900, "info", links=[Link.between(UP, DOWN)], jobs=["44"]),
    row("host", 300, 330, links=[HOST], nodes=["old07"], jobs=["410"]),
    *(row(f"later{n}", 1000 + n // 7, 2000, nodes=["gpu09"]) for n in range(30)),  # Ties lie across pages.
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with contextlib.closing(store.Store(folder)) as opened:
        opened.write(store.by_key(ROWS), [], {})
    with pytest.MonkeyPatch.context() as patch, Stepped(folder) as started:
        patch.setattr(store, "_PAGE_ROWS", 4)
        started.request("PUT", "/api/v1/topology", content=TOPOLOGY).raise_for_status()
        (calm := Node("gpu01", ports=1)).extra = {"jobs": ["calm"]}
        started.run([calm, Node("gpu03", ports=1, state="DOWN", role="compute")], 20)
        yield started


def ask(served, arguments):
    return CliRunner().invoke(history, f"{arguments} --collector {served.url}", catch_exceptions=False)


def listed(served, arguments):
    return json.loads(ask(served, f"{arguments} --json").stdout)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("--job 41 --limit 1", ["up"]),
        ("--job 41 --hours 1", []),
        ("--since 0 --nodes gpu[01-02]", ["down", "up"]),
        ("--since 0 --nodes gpu01 --job 43", []),
        ("--since 0 --nodes gpu03", ["link:gpu03/mlx5_0/1"]),
        ("--since 0 --link spine1/1 --limit 2", ["note", "down"]),
        ("--since 0 --link 0xA1/3", ["note", "down", "up"]),
        ("--since 0 --link 'old07/mlx5_0/1 <-> leaf9/1'", ["host"]),
        (f"--since {T + 101} --until {T + 300}", ["host", "note", "down"]),
        (f"--until {T + 50}", ["down", "up"]),
    ],
)
def test_filters_apply_before_the_limit(served, arguments, names):
    assert [episode["finding"]["id"] for episode in listed(served, arguments)] == names


def test_groups_count_every_row_and_no_second_twice(served):
    def sums(arguments):
        keys = ("name", "episodes", "at_fault", "lost_seconds", "jobs")
        return [tuple(group[key] for key in keys) for group in listed(served, arguments)]

    cable = "leaf1/3 <-> spine1/1"
    assert sums("--since 0 --by link --limit 1") == [(cable, 3, 3, 150, ["41", "42", "43"])]
    assert sums(f"--since {T + 110} --until {T + 120} --by link") == [(cable, 2, 2, 10, ["43"])]
    assert sums("--since 0 --by node --limit 1") == [("gpu09", 30, 30, 1000, [])]
    assert sums("--since 0 --by node --nodes gpu02") == [("gpu02", 2, 0, 150, ["41", "42", "43"])]
    assert "2 min 30 s  [41-43]" in ask(served, "--since 0 --by link").stdout


def test_the_rows_of_a_job_or_its_nodes(tmp_path):
    async def touching(opened):
        saver = Saver(opened, Engine(Thresholds()), history_seconds=1e9)
        rows = await saver.touching("410", ["gpu01"], T, T + 500)
        await saver.stop(START)
        return rows

    with contextlib.closing(store.Store(tmp_path)) as opened:
        opened.write(store.by_key(ROWS), [], {})
        assert [episode.finding.id for episode in asyncio.run(touching(opened))] == ["host", "up"]


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ("--nodes gpu01,gpx03", "warning: The collector knows no node called gpx03. Did you mean gpu03"),
        ("--nodes 节[1-9] --by node", "Nor does it know 节[4-9]."),
        ("--link laef1/3", "no link called laef1/3. Did you mean leaf1/3"),
        ("--job 45", "knows no job called 45"),
        ("--job 44 --by node", ""),
        ("--job calm", ""),
        ("--limit 2", "stops at --limit 2"),
        ("--link leaf1/1", ""),
        ("--nodes old07", ""),  # It is forgotten, but it has rows.
    ],
)
def test_what_is_doubtful_is_said(served, arguments, note):
    said = ask(served, f"--since 0 {arguments}").stderr
    assert (note in said, bool(said)) == (True, bool(note)), said


@pytest.mark.parametrize(
    "query", ["?since=9&until=8", "?link=leaf1", "?nodes=a[", "?job=", "?until=nan", "/groups?by=x"]
)
def test_a_bad_query_is_refused(served, query):
    assert served.get(f"/api/v1/history{query}").status_code == 422


def test_an_older_collector_gives_no_wrong_answer(served, monkeypatch):
    def call(client, method, path, reply, params, **options):
        return real(client, method, path.replace("groups", "none"), reply, params={"since": params["since"]}, **options)

    real = Client.call
    monkeypatch.setattr(Client, "call", call)
    assert len(listed(served, "--since 0")) > len(ROWS)
    for arguments in ("--job 41", "--by link", f"--until {T}"):
        with pytest.raises(CollectorError, match="too old"):
            ask(served, arguments)


def test_csv_has_a_row_for_each_episode_or_group(served):
    [up] = csv.DictReader(io.StringIO(ask(served, "--job 41 --csv").stdout))
    assert (up["seconds"], up["affected"], up["jobs"], up["summary"]) == ("100.0", "gpu[01-02]", "41 42", "'=1+1")
    groups = csv.DictReader(io.StringIO(ask(served, "--job 41 --by node --csv").stdout))
    assert [(group["name"], group["lost_seconds"]) for group in groups] == [("gpu01", "100.0"), ("gpu02", "100.0")]


def test_csv_cells_stay_text(capsys):
    marked = [
        "=A1",
        " @x",
        "+1",
        "-1",
        "007",
        "1e5",
        "1/33",
        "3-4",
        "1.10",
        "mar01",
        "4-Dec",
        "TRUE",
        "1" * 16,
    ]
    plain = ["4100", "4100_7", "41 42", "gpu01", "leaf1/33", 'a,"b"', "2026-03-01T02:00:00+01:00", "0x00a1/3", ""]
    print_csv(["cell"], [[cell] for cell in [*marked, *plain, "\t=A1\n"]])
    cells = [cell for [cell] in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert cells[1:] == [*(f"'{cell}" for cell in marked), *plain, "?=A1?"]
