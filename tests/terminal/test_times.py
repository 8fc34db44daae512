"""The times that `--since` and `--until` take."""

import time
from datetime import datetime

import click
import pytest
from click.testing import CliRunner

from netmon.base.errors import InputError
from netmon.base.times import parse_time
from netmon.terminal import options


def at(text):
    return datetime.fromisoformat(f"2026-{text}+00:00").timestamp()


NOW = at("03-29T07:00")  # The clocks of central Europe went forward six hours ago.


@pytest.fixture(autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1766630000.5", 1766630000.5),
        ("0", 0),
        ("90m", NOW - 5400),
        ("1d 1H", NOW - 90000),
        ("99999d", 0),
        ("09:00", NOW),
        ("8:30:15", at("03-29T06:30:15")),
        ("09:01", at("03-28T08:01")),
        ("06:00Z", at("03-29T06:00")),
        ("2026-03-01", at("02-28T23:00")),
        ("2026-03-01 02:00", at("03-01T01:00")),
        ("2026-03-01T02:00:00Z", at("03-01T02:00")),
        ("20260301T020000z", at("03-01T02:00")),
        ("2026-03-01T02:00:00.5-0530", at("03-01T07:30") + 0.5),
        ("2026-03-01T02:00:00,250000000+02", at("03-01T00:00") + 0.25),
    ],
)
def test_a_time(text, seconds):
    assert parse_time(text, NOW) == seconds


@pytest.mark.parametrize("text", ["", "nan", "-5", "yesterday", "25:00", "2:", "2026-02-30", "5y", "0001-01-01"])
def test_what_is_no_time(text):
    with pytest.raises(InputError, match=r"is not a time|before 1970"):
        parse_time(text, NOW)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("", 0, "None None"),
        ("--until 20 --since 0", 0, "0.0 20.0"),
        ("--until 1h --since 1h", 0, " "),
        ("--since 1h --until 2h", 2, "is before --since"),
        ("--until 0 --since 60", 2, "--until (1970-01-01T01:00:00+01:00) is before --since ("),
        ("--since 1766630000000", 2, "not milliseconds"),
        ("--until soon", 2, "'--until': 'soon' is not a time"),
    ],
)
def test_the_options(arguments, status, said):
    @click.command()
    @options.since
    @options.until
    def command(since, until):
        print(since, until)

    result = CliRunner().invoke(command, arguments)
    assert (result.exit_code, said in result.output) == (status, True), result.output
