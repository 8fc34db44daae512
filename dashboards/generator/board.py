"""What every dashboard has: the data source and collector variables, the menu, and probes as annotations."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

DATA_SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
CONSOLE = "${console:raw}"
_OWN = 'instance="$collector"'


def scoped(expression: str) -> str:
    """Confines each of netmon's metrics to the chosen collector, so that no query can forget to."""
    one_line = " ".join(expression.split())
    return re.sub(r'(?<!")\b(netmon_\w+)(\{)?', lambda m: f"{m[1]}{{{_OWN}{', ' if m[2] else '}'}", one_line)


def variable(name: str, label: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(DATA_SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def label_variable(name: str, label: str, selector: str) -> dashboard.QueryVariable:
    return variable(name, label, f"label_values({selector}, {name})").sort(model.VariableSort.NATURAL_ASC)


def result_variable(name: str, label: str, expression: str) -> dashboard.QueryVariable:
    """Offers the values that a query's result has for the label `name`."""
    grouped = f"query_result(count by ({name}) ({scoped(expression)}))"
    return variable(name, label, grouped).regex(f'/{name}="([^"]+)"/').sort(model.VariableSort.NATURAL_ASC)


def board(
    name: str,
    title: str,
    description: str,
    variables: Sequence[dashboard.QueryVariable],
    panels: Sequence[Builder[model.Panel]],
    view: str = "",
) -> dashboard.Dashboard:
    """`view` is the console's view of the same thing."""
    # The largest first, so that the dashboard opens on a collector that has something to show.
    collectors = 'query_result(sort_desc(max_over_time(netmon_coverage{what="nodes"}[$__range])))'
    probes = "netmon_probe_timestamp_seconds * 1000 * on (instance) group_left (verdict) (netmon_probe_verdict == 1)"
    menu = dashboard.DashboardLink("netmon").type(model.DashboardLinkType.DASHBOARDS).tags(["netmon"])
    to_console = dashboard.DashboardLink("Open in the console").type(model.DashboardLinkType.LINK)
    console = variable("console", "Console", f"query_result({scoped('netmon_site_info')})")
    built = (
        dashboard.Dashboard(f"netmon: {title}")
        .uid(f"netmon-{name}")
        .description(description)
        .tags(["netmon"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(menu.keep_time(True).include_vars(True))
        .link(to_console.url(f"{CONSOLE}/#/{view}").icon("external link").target_blank(True))
        .annotation(
            dashboard.AnnotationQuery().name("Probes").datasource(DATA_SOURCE).icon_color("purple").expr(scoped(probes))
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("collector", "Collector", collectors).regex('/instance="([^"]+)"/'))
        .with_variable(console.regex('/console_url="([^"]+)"/').hide(model.VariableHide.HIDE_VARIABLE))
    )
    for extra in variables:
        built.with_variable(extra)
    for panel in panels:
        built.with_panel(panel)
    return built


def to_json(built: dashboard.Dashboard) -> str:
    document = json.loads(JSONEncoder().encode(built.build()))
    for number, panel in enumerate(document["panels"], 1):
        panel["id"] = number
    for entry in document["templating"]["list"]:  # the SDK gives every variable the options of an interval variable
        for key in ("auto", "auto_count", "auto_min"):
            del entry[key]
        entry["skipUrlSync"] = entry["name"] == "console"  # It must follow the collector, and not a shared address.
    # The SDK has no place for the options that Grafana's Prometheus data source adds to an annotation.
    document["annotations"]["list"][0].update(useValueForTime=True, titleFormat="Probe: {{verdict}}", step="15s")
    return json.dumps(document, indent=2, sort_keys=True) + "\n"
