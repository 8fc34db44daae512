"""The OpenAPI document, and schemathesis against it."""

import os

import pytest

from netmon.collector.openapi import BODIES
from tests.collector.two_switches import TOPOLOGY, Sweeper
from tests.fleet import Node
from tests.lab.processes import run
from tests.needs import BIN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Here 503 is the verdict "critical" or "unknown".
CONFIG = """
[[operations]]
include-path = "/health/fabric"
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]
"""


def test_every_route_has_its_bodies_described(shared):
    document = shared.get("/openapi.json").json()
    assert {operation["operationId"] for path in document["paths"].values() for operation in path.values()} == {*BODIES}
    assert document["components"]["schemas"]["Report"]["required"] == ["schema", "node", "boot_id", "time"]


@pytest.mark.lab
def test_schemathesis_finds_no_crash_and_no_reply_outside_the_document(served, tmp_path):
    served.request("PUT", "/api/v1/topology", content=TOPOLOGY)
    served.run([Node(state="DOWN"), Sweeper("DOWN")], 15)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    examples = os.environ.get("FUZZ_EXAMPLES", "5")
    options = ["--phases", "fuzzing", "--max-examples", examples, "--seed", "7", "--checks", CHECKS]
    options += ["--suppress-health-check", "all", "--generation-database", "none", "--request-timeout", "60"]
    done = run(BIN / "schemathesis", "run", f"{served.url}/openapi.json", *options, cwd=tmp_path, env={"NO_PROXY": "*"})
    assert (done.returncode, f"Tested: {len(BODIES)}" in done.stdout) == (0, True), done.stdout
    assert served.collector.report_counts["refused"]
