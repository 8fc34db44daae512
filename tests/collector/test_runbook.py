import re

from netmon.collector.runbook import page, render
from netmon.model.kinds import KINDS
from tests.dashboards.test_rules import ALERTS


def test_every_kind_alert_and_link_has_one_anchor(shared):
    reply = shared.get("/runbook")
    assert reply.headers["content-type"] == "text/html; charset=utf-8"
    ids = re.findall(r' id="([^"]+)"', reply.text)
    assert len(ids) == len(set(ids))
    assert {*KINDS, *(rule["alert"].lower() for rule in ALERTS)} <= set(ids)
    assert set(re.findall(r'<a href="([^"]+)"', reply.text)) <= {"./", *(f"#{name}" for name in ids)}


def test_each_kind_has_its_entry_under_the_alert_that_it_fires():
    sections = re.findall(r'<h2 id="(\S+)">(.*?)(?=<h2|\Z)', page(), re.DOTALL)
    found = {kind: alert for alert, body in sections for kind in re.findall(r'<h3 id="(\S+)">', body)}
    assert found == {kind: row.runbook.lower() for kind, row in KINDS.items()}


def test_markup_stays_text_and_a_link_to_another_page_names_its_file():
    html = render("<b>NAME</b> is [marginal](fabric.md#link_marginal), see [below](#x).")
    assert html == (
        '<p>&lt;b&gt;NAME&lt;/b&gt; is marginal <small>(docs/fabric.md)</small>, see <a href="#x">below</a>.</p>\n'
    )
