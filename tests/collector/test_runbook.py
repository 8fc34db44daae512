import re

from netmon.collector.runbook import render
from netmon.model.kinds import KINDS
from tests.dashboards.test_rules import ALERTS


def test_every_kind_alert_and_link_has_one_anchor(shared):
    reply = shared.get("/runbook")
    assert reply.headers["content-type"] == "text/html; charset=utf-8"
    ids = re.findall(r' id="([^"]+)"', reply.text)
    assert len(ids) == len(set(ids))
    assert {*KINDS, *(rule["alert"].lower() for rule in ALERTS)} <= set(ids)
    assert set(re.findall(r'<a href="([^"]+)"', reply.text)) <= {"./", *(f"#{name}" for name in ids)}


def test_a_kind_leads_to_its_row_or_else_to_its_alert():
    html = render("## NetmonLinkFault\n\n| Kind | Do |\n|---|---|\n| `link_errors` | Clean it |\n")
    assert '<tr id="link_errors">' in html and html.count('id="link_errors"') == 1
    assert html.index('<span id="link_down">') < html.index('<h2 id="netmonlinkfault">')


def test_markup_stays_text_and_a_link_to_another_page_names_its_file():
    html = render("<b>NAME</b> is [marginal](cables.md#link_marginal), see [below](#x).")
    assert html == (
        '<p>&lt;b&gt;NAME&lt;/b&gt; is marginal <small>(docs/cables.md)</small>, see <a href="#x">below</a>.</p>\n'
    )
