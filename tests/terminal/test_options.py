"""Usage errors are one line, and keep the bounds, wording and exit statuses of the first release."""

import sys

import pytest

from netmon.cli.main import main as netmon
from netmon.terminal.options import INT
from netmon_agent.cli.main import main as agent


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("netmon statu", 2, "No such command 'statu'. Did you mean 'status'?"),
        ("netmon main", 2, "No such command 'main'."),
        ("netmon status --jsn", 3, "No such option: --jsn (Possible options: --job, --json)"),
        ("netmon status x y", 3, "Got unexpected extra argument(s) (x y)"),
        ("netmon replay", 2, "Missing argument 'DIR'."),
        ("netmon history --hours nan", 2, "'--hours': Input should be greater than or equal to 0"),
        ("netmon history --limit 1.5", 2, "'--limit': Input should be a valid integer"),
        ("netmon explain --collapse-ratio nan", 2, "'--collapse-ratio': Input should be less than or equal to 1"),
        ("netmon explain --link-gbps nan", 2, "'--link-gbps': it must be a number above 0"),
        ("netmon-agent check --format x", 3, "'--format': Value error, 'x' is not one of 'table', 'json'"),
        ("netmon-agent slurm-hook slurm", 2, "'HOOK': Value error, 'slurm' is not one of 'prolog'"),
        ("netmon-agent snapshot --sysfs-root /no/x", 2, "'--sysfs-root': dir '/no/x' does not exist."),
    ],
)
def test_bad_usage(command, status, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit) as exit_:
        {"netmon": netmon, "netmon-agent": agent}[sys.argv[0]]()
    [line] = capsys.readouterr().err.splitlines()
    assert exit_.value.code == status
    assert message in line


def test_an_integer_may_be_written_with_a_zero_fraction():
    assert [INT.convert(text, None, None) for text in ("8", "80.0", "1_000")] == [8, 80, 1000]
