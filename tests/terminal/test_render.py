"""What a person reads of a finding's time and place."""

import re

from msgspec import UNSET
from msgspec.structs import replace

from netmon.model.health import Coverage, Episode, Finding, Health
from netmon.terminal import render
from tests.fleet import START

DEAD = Finding(
    id="f",
    kind="switch_down",
    severity="warning",
    since=START,
    last_seen=START + 60,
    switches=["spine0", "spine1"],
    jobs=["4100"],
    summary="what",
    next_step="do",
)


def test_the_status_says_what_cannot_be_seen_and_how_old_a_finding_is(capsys):
    findings = [DEAD, replace(DEAD, last_seen=UNSET, switches=UNSET)]  # The second is an older collector's.
    fields = {"status": "degraded", "summary": "", "as_of": START + 660, "blind_spots": ["No sweeper reports."]}
    render.print_health(Health(coverage=Coverage(), findings=findings, **fields))
    out = capsys.readouterr().out
    assert "  blind spot: No sweeper reports.\n" in out
    assert re.findall("switches: (.*)", out) == ["spine[0-1]"]
    assert re.findall(r"last seen [-\d :]+\((.*)\)", out) == ["10 min ago"]


def test_the_history_says_when_an_open_finding_was_last_seen(capsys):
    render.print_history([Episode(finding=DEAD), Episode(finding=DEAD, until=START + 60)])
    _, still_open, ended = (re.split(r"  +", line) for line in capsys.readouterr().out.splitlines())
    assert still_open == [ended[0], "open", *ended[1:]]
    assert ended[2:] == ["warning", "switch_down", "spine[0-1]", "4100", "what"]
