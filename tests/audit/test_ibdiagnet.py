"""Audits of a real run of ibdiagnet, as it is and with one of its tables changed."""

import re
from functools import cache

from netmon.base.text import read_text
from netmon.formats.ibdiagnet.database import Database
from tests.audit.auditing import audit_of, audited, kinds, said, serious
from tests.needs import sample

RUN = "ibdiagnet/ndr-9sw-full"
SPINE = "0xb0cf0e0300d33fc0"


@cache
def text():
    return read_text(sample(f"{RUN}/ibdiagnet2.db_csv.gz"))


def changed(whole, table, **cells):
    """Sets cells in the row of the spine's port 1."""
    row = next(row for row in Database(whole).rows(table) if (row.guid(), row.port()) == (SPINE, 1))
    for column, value in cells.items():
        row.cells[row.columns[column.lower()]] = str(value)
    lines = whole.split("\n")
    lines[row.line - 1] = ",".join(row.cells)
    return "\n".join(lines)


def test_the_audit_agrees_with_the_runs_own_log():
    health = audited(sample(RUN))
    by_kind = {finding["kind"]: finding for finding in health["findings"]}
    assert (health["exit"], kinds(health)) == (1, ["firmware_mixed"])
    assert set(by_kind) == {"firmware_mixed", "subnet_manager", "routing", "link_errors", "packet_loss"}
    warned = sorted(row.guid() for row in Database(text()).rows("WARNINGS_FW_CHECK"))
    assert sorted(by_kind["firmware_mixed"]["switches"]) == warned
    assert by_kind["firmware_mixed"]["evidence"]["versions"] == {"31.2012.1024": 7, "31.2012.1068": 1}
    assert by_kind["subnet_manager"]["summary"] == "The subnet manager on ib-switch-sequoia has no standby"
    assert by_kind["routing"]["summary"] == "Adaptive routing is off on 9 of 9 switches"
    assert len(by_kind["link_errors"]["links"]) == 14
    assert max(max(own.values()) for own in by_kind["link_errors"]["evidence"]["counts"].values()) < 2**32


def test_the_earlier_run_had_a_swap_and_a_missing_cable():
    """The adapters' PCI addresses in that file, which the rule does not read, show the same swap."""
    swap, missing = serious(audited(sample(f"{RUN}/ibdiagnet2.net_dump_ext.gz")))
    assert swap["evidence"]["swap"] == ["h4-9-gpu/HCA-1/1", "h4-9-gpu/HCA-5/1"]
    assert (missing["kind"], missing["nodes"]) == ("link_missing", ["h4-26-gpu"])


def test_faults_in_the_tables_come_out_once_each(tmp_path):
    whole = changed(text(), "PORTS", LinkWidthActv=1)
    whole = changed(whole, "PM_INFO", SymbolErrorCounter=500, PortXmitDiscards=20)
    whole = changed(whole, "PM_DELTA", PortXmitDiscards=3)
    whole = re.sub(r"(START_SM_INFO\n.*\n).*\n", r"\1", whole)
    whole = whole.replace("START_AR_INFO", "START_OTHER").replace("END_AR_INFO", "END_OTHER")
    health = audit_of(tmp_path, whole + "START_ERRORS_LINKS_CHECK\nScope\nPORT\nEND_ERRORS_LINKS_CHECK\n")
    assert kinds(health) == ["firmware_mixed", "link_degraded", "link_errors", "packet_loss", "subnet_manager"]
    assert "Adaptive routing is not checked" in said(health) and "1 row in ERRORS_LINKS_CHECK" in said(health)


def test_a_plan_goes_by_the_labels_on_the_front(tmp_path):
    plan = "From,From Port,To,To Port\n" + "".join(
        f"0xb0cf0e0300e5b940,{label},is-north-7-compute-{node},mlx5_10\n"
        for label, node in (("1/1/1", 1), ("1/2", 3), ("IB1/2/1", 2), ("2/2", 4))
    )
    swap = audit_of(tmp_path, read_text(sample(f"{RUN}/ibdiagnet2.lst.gz")), plan)["findings"][0]
    assert set(re.findall(r"/(\d) \(front panel ([\d/]+)\)", swap["next_step"])) == {("2", "1/1/2"), ("3", "1/2/1")}
