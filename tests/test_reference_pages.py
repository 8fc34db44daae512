import re

import pytest

from docs.generator import settings
from docs.generator.__main__ import fill, pages
from docs.generator.common import comments
from netmon.base.settings import Section
from netmon.collector.metrics.table import METRICS
from netmon.model import report
from tests.needs import ROOT


class Example(Section):
    # It takes
    # two lines.
    above: int = 0
    after: str = "é # é"  # It follows.
    bare: int = 0


def test_the_pages_are_current():
    stale = [name for name, text in pages().items() if text != (ROOT / name).read_text(encoding="utf-8")]
    assert not stale, "run make docs"


def test_every_metric_can_be_found_by_its_whole_name():
    assert set(METRICS) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/metrics.md").read_text()))


def test_every_field_of_a_report_is_named_and_every_link_to_a_document_leads_to_it():
    page = (ROOT / "docs/api.md").read_text()
    parts = [part for part in vars(report).values() if isinstance(part, type) and issubclass(part, report.Wire)]
    fields = {field for part in parts for field in part.__struct_fields__}
    assert fields <= set(re.findall(r"`(\w+)[`=]", page))
    headings = {name.lower() for name in re.findall(r"^#+ (\w+)$", page, re.MULTILINE)}
    assert set(re.findall(r"\]\(#(\w+)\)", page)) <= headings


def test_a_description_is_the_comment_above_or_after_a_field():
    assert comments(Example) == {"above": "It takes two lines.", "after": "It follows.", "bare": ""}


def test_a_key_or_a_variable_without_a_description_is_refused(monkeypatch):
    monkeypatch.setattr(settings, "CollectorSettings", Example)
    with pytest.raises(ValueError, match=r"Example\.bare needs a comment"):
        settings.blocks()
    with pytest.raises(ValueError, match="`NETMON_B` needs a comment"):
        settings.variables("# env NETMON_A: It is known.\nread(NETMON_A, NETMON_B)")


def test_prose_is_kept_and_a_missing_block_is_refused():
    page = "Before\n<!-- make docs: a -->\nold\n<!-- end -->\nAfter"
    assert fill(page, {"a": "new"}) == page.replace("old", "\nnew\n")
    with pytest.raises(ValueError, match="one block for each"):
        fill(page, {"a": "", "b": ""})
