"""Every capture gets an answer or the name of the command that reads it, and no healthy one gets a warning."""

import re

import pytest

from netmon.base.errors import InputError
from netmon.explain.verdict import explain
from netmon.formats.logs.files import read_logs
from netmon.model.logs import Given
from tests.needs import sample

# These captures show a fault, which the summary must name. All the others are of sound systems.
FAULTS = {
    r"deepep/issue-493-pasted": "falls",
    r"dmesg/xid-119": "Xid 119",
    r"ibstat/.*ibpanic": "mlx5_8",
    r"ibstat/.*some.down.(with.polling.)?1": "mlx5_11/1 is down",
    r"nccl-debug/completion-error": "12",
    r"nccl-debug/.*socket": "TCP",
    r"opensm/already": "could not bind",
    r"opensm/sm-port": "cannot use its own port",
    r"watchdog/": "timed out",
}
# One file of a job that failed need not show the failure.
FAILED = r"traces/(?:stop|stall|kill|linkdown|mismatch)/|nccl-tests/h100-pairs/n2"


def answer(path):
    try:
        return explain(read_logs([path]), Given(collapse_ratio=0.7))
    except InputError as error:
        return str(error).removeprefix(str(path))


@pytest.mark.lab
@pytest.mark.parametrize(
    "folders",
    ["[a-h]*", "ib[d-n]*", "ib[o-z]*", "m*", "n*", "[o-r]*", "sl*", "traces", "[u-z]*"],
)
def test_each_file_gets_an_answer_or_a_pointer(folders):
    paths = [path for path in sorted(sample("").glob(f"{folders}/**/*")) if path.is_file() and path.stat().st_size]
    assert paths
    for path in paths:
        name, doc = str(path.relative_to(sample(""))), answer(path)
        if isinstance(doc, str):
            assert re.search(r"netmon (topology|audit|why)|netmon-agent check|give the logs", doc), (name, doc)
        elif words := next((words for pattern, words in FAULTS.items() if re.match(pattern, name)), None):
            assert words in doc.summary, name
            assert any(finding.is_serious for finding in doc.findings), name
        elif re.match(FAILED, name):
            assert doc.verdict != "healthy", name
        else:
            assert doc.verdict in ("healthy", "undetermined"), name
            assert not any(finding.is_serious for finding in doc.findings), name


def test_a_folder_that_another_command_reads_gets_its_name():
    assert "netmon audit" in answer(sample("ibdiagnet/ndr-9sw-full"))
    assert "--sysfs-root" in answer(sample("sysfs/gpud-h100"))
