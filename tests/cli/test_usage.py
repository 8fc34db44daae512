"""Help, and the mistakes that a first user makes."""

import json
import time

import pytest

from netmon.base.errors import InputError
from netmon.cli.main import app
from tests.collector.served import Served
from tests.lab.processes import run
from tests.needs import AGENT, NETMON


@pytest.mark.parametrize("program", [NETMON, AGENT])
def test_the_commands_are_grouped_by_task_and_no_sentence_is_cut_short(program):
    done = run(program, "-h", env={"COLUMNS": "80"})
    listed = done.stdout.partition("Commands to ")[2].splitlines()
    groups = [group.splitlines()[1:] for group in done.stdout.split("\n\nCommands to ")[1:]]
    assert len(groups) > 3 and all(2 <= len(group) <= 5 for group in groups)
    assert [line for line in listed if line.endswith("...")] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Choose from: ep, alltoall"),
        (["ep", "--steps", "2,4"], "go with `probe scale`"),
        (["alltoall", "--cross-rail"], "--cross-rail goes with"),
        (["scale", "--collapse-ratio", "nan"], "--collapse-ratio"),
    ],
)
def test_a_probe_refuses_what_it_would_ignore(arguments, cause):
    done = run(AGENT, "probe", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.fixture
def silence(tmp_path, capsys):
    with Served(tmp_path) as served:

        def call(*options):
            app(["silence", "--collector", served.url, *options], standalone_mode=False)
            return capsys.readouterr().out

        yield call


def test_a_silence_takes_a_link_as_a_finding_prints_it(silence):
    before = time.time()
    [made] = json.loads(silence("--link", "leaf0/33 -> spine0/1", "--for", "1h30m", "--json"))
    assert made["links"] == ["leaf0/33"]
    assert before + 5399 <= made["until"] <= time.time() + 5401
    heading, row = silence().splitlines()
    assert (heading.split()[0], row.endswith("leaf0/33")) == ("id", True)
    assert silence("--end", made["id"]) == "No silences.\n"


def test_a_silence_that_could_cover_nothing_is_refused(silence):
    for options, cause in [
        (("--link", "leaf0"), "not a port"),
        (("--for", "4h", "--reason", "new cables"), "what to silence"),
        (("--nodes", "gpu01", "--for", "0m"), "more than 0"),
        (("--nodes", "gpu01", "--for", "4"), "not a time"),
    ]:
        with pytest.raises(InputError, match=cause):
            silence(*options)
    assert silence() == "No silences.\n"
