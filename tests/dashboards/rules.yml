# promtool test rules tests/dashboards/rules.yml
rule_files:
  - ../../dashboards/prometheus/recording.yml
  - ../../dashboards/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [netmon-recording, netmon-findings, netmon-itself]

tests:
  - name: each finding raises one alert, which ends with it
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="a", kind="route_imbalance", severity="warning", link="leaf1/33 -> spine0/2", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="b", kind="link_down", severity="critical", link="n1/mlx5_0/1", nodes="n1", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="c", kind="nvlink_down", severity="critical", nodes="n2", summary="what", next_step="do"}
        values: 1x5 stale
    alert_rule_test:
      - alertname: NetmonCongestion
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: a, kind: route_imbalance, severity: warning, link: leaf1/33 -> spine0/2}
            exp_annotations:
              summary: what
              description: do
              runbook: docs/runbook.md#netmoncongestion
      - alertname: NetmonLinkFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: b, kind: link_down, severity: critical, link: n1/mlx5_0/1, nodes: n1}
            exp_annotations:
              summary: what
              description: do
              runbook: docs/runbook.md#netmonlinkfault
      - alertname: NetmonNodeFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: c, kind: nvlink_down, severity: critical, nodes: n2}
            exp_annotations:
              summary: what
              description: do
              runbook: docs/runbook.md#netmonnodefault
      - {alertname: NetmonManyLinksDown, eval_time: 1m, exp_alerts: []}
      - {alertname: NetmonCongestion, eval_time: 7m, exp_alerts: []}
      - {alertname: NetmonLinkFault, eval_time: 7m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 7m, exp_alerts: []}

  - name: an info or silenced finding raises none
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="a", kind="incast", severity="info", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="b", kind="link_down", severity="info", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="c", kind="counter_saturated", severity="info", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="d", kind="node_stale", severity="info", summary="what", next_step="do"}
        values: 1x5 stale
    alert_rule_test:
      - {alertname: NetmonCongestion, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonLinkFault, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonNodesStale, eval_time: 4m, exp_alerts: []}

  - name: a dead switch is one alert, and hides no other kind of link fault
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="0", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="1", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="2", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="3", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="4", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="5", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="6", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="7", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="e", kind="link_errors", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
    alert_rule_test:
      - alertname: NetmonManyLinksDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, kind: link_down, severity: critical}
            exp_annotations:
              summary: 8 links are down
              description: Look for a switch, a rack or a power feed that they share.
              runbook: docs/runbook.md#netmonmanylinksdown
      - alertname: NetmonLinkFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: e, kind: link_errors, severity: warning}
            exp_annotations:
              summary: what
              description: do
              runbook: docs/runbook.md#netmonlinkfault

  - name: stale nodes are one alert, even when they leave the status unknown
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="a", kind="node_stale", severity="warning", summary="what", next_step="do"}
        values: 1x20
      - series: netmon_finding_info{job="netmon", instance="c", id="b", kind="node_stale", severity="warning", summary="what", next_step="do"}
        values: 1x20
      - series: netmon_fabric_status{job="netmon", instance="c", status="unknown"}
        values: 1x20
    alert_rule_test:
      - {alertname: NetmonNodesStale, eval_time: 1m, exp_alerts: []}
      - alertname: NetmonNodesStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, kind: node_stale, severity: warning}
            exp_annotations:
              summary: "Agents or sweepers that have stopped reporting: 2"
              description: netmon status names them. Their state is unknown.
              runbook: docs/runbook.md#netmonnodesstale
      - {alertname: NetmonNodeFault, eval_time: 3m, exp_alerts: []}
      - {alertname: NetmonFabricUnknown, eval_time: 15m, exp_alerts: []}

  - name: the collector goes away for long
    interval: 1m
    input_series:
      - series: up{job="netmon", instance="c"}
        values: 1 0 1 1 0x10
    alert_rule_test:
      - {alertname: NetmonCollectorDown, eval_time: 1m, exp_alerts: []}
      - {alertname: NetmonCollectorDown, eval_time: 3m, exp_alerts: []}
      - alertname: NetmonCollectorDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape the collector
              description: The fabric is not being watched, and the other alerts cannot fire.
              runbook: docs/runbook.md#netmoncollectordown

  - name: no collector is scraped at all
    interval: 1m
    input_series:
      - series: up{job="other"}
        values: 1x10
    alert_rule_test:
      - alertname: NetmonCollectorDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: netmon, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape the collector
              description: The fabric is not being watched, and the other alerts cannot fire.
              runbook: docs/runbook.md#netmoncollectordown

  - name: the collector has troubles of its own
    interval: 1m
    input_series:
      - series: netmon_fabric_status{job="netmon", instance="c", status="unknown"}
        values: 1x15 0x20
      - series: netmon_store_up{job="netmon", instance="c"}
        values: 0x10 1x20
      - series: netmon_reports_total{job="netmon", instance="c", outcome="refused"}
        values: 0+1x30
    alert_rule_test:
      - {alertname: NetmonFabricUnknown, eval_time: 9m, exp_alerts: []}
      - alertname: NetmonFabricUnknown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, status: unknown, severity: warning}
            exp_annotations:
              summary: netmon cannot tell whether the fabric is healthy
              description: netmon status says what is missing.
              runbook: docs/runbook.md#netmonfabricunknown
      - {alertname: NetmonFabricUnknown, eval_time: 17m, exp_alerts: []}
      - {alertname: NetmonStoreFailing, eval_time: 4m, exp_alerts: []}
      - alertname: NetmonStoreFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, severity: warning}
            exp_annotations:
              summary: The collector cannot write to its database
              description: Monitoring goes on from memory, but a restart would lose what is unsaved.
              runbook: docs/runbook.md#netmonstorefailing
      - {alertname: NetmonStoreFailing, eval_time: 12m, exp_alerts: []}
      - alertname: NetmonReportsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, severity: warning}
            exp_annotations:
              summary: The collector keeps refusing reports
              description: The sender's log gives the reason.
              runbook: docs/runbook.md#netmonreportsrefused

  - name: one refused report is no alert
    interval: 1m
    input_series:
      - series: netmon_reports_total{job="netmon", instance="c", outcome="refused"}
        values: 0 0 1x30
      - series: netmon_reports_total{job="netmon", instance="c", outcome="accepted"}
        values: 0+9x30
    alert_rule_test:
      - {alertname: NetmonReportsRefused, eval_time: 10m, exp_alerts: []}
      - {alertname: NetmonReportsRefused, eval_time: 20m, exp_alerts: []}

  - name: sums and maxima by node and switch
    interval: 15s
    input_series:
      - series: netmon_port_transmit_bytes_total{job="netmon", instance="c", node="n", device="a"}
        values: 0+150x20
      - series: netmon_port_transmit_bytes_total{job="netmon", instance="c", node="n", device="b"}
        values: 0+150x20
      - series: netmon_port_stall_ratio{job="netmon", instance="c", node="n", device="a"}
        values: 0.1x20
      - series: netmon_port_stall_ratio{job="netmon", instance="c", node="n", device="b"}
        values: 0.5x20
      - series: netmon_switch_port_stall_ratio{job="netmon", instance="c", switch="s", port="1"}
        values: 0.2x20
      - series: netmon_switch_port_stall_ratio{job="netmon", instance="c", switch="s", port="2"}
        values: 0x20
    promql_expr_test:
      - expr: node:netmon_port_transmit_bytes:rate1m
        eval_time: 3m
        exp_samples: [{labels: 'node:netmon_port_transmit_bytes:rate1m{job="netmon", instance="c", node="n"}', value: 20}]
      - expr: node:netmon_port_stall_ratio:max
        eval_time: 3m
        exp_samples: [{labels: 'node:netmon_port_stall_ratio:max{job="netmon", instance="c", node="n"}', value: 0.5}]
      - expr: switch:netmon_switch_port_stall_ratio:max
        eval_time: 3m
        exp_samples: [{labels: 'switch:netmon_switch_port_stall_ratio:max{job="netmon", instance="c", switch="s"}', value: 0.2}]
