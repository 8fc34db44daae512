# promtool test rules tests/dashboards/rules.yml
rule_files:
  - ../../dashboards/prometheus/recording.yml
  - ../../dashboards/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [netmon-recording, netmon-findings, netmon-itself]

# A case without netmon_site_info has no links, like a collector that was never scraped.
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
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#route_imbalance"}
      - alertname: NetmonLinkFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: b, kind: link_down, severity: critical, link: n1/mlx5_0/1, nodes: n1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - alertname: NetmonNodeFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: c, kind: nvlink_down, severity: critical, nodes: n2}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#nvlink_down"}
      - {alertname: NetmonManyLinksDown, eval_time: 1m, exp_alerts: []}
      - {alertname: NetmonCongestion, eval_time: 7m, exp_alerts: []}
      - {alertname: NetmonLinkFault, eval_time: 7m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 7m, exp_alerts: []}

  - name: a page has its jobs and its links, and neither new jobs nor a lost collector end it
    interval: 1m
    input_series:
      - series: up{job="netmon", instance="c:1"}
        values: 1x5 0x20
      - series: netmon_site_info{job="netmon", instance="c:1", console_url="https://n/x", grafana_url="https://g"}
        values: 1x5 stale
      - series: netmon_site_info{job="netmon", instance="another", console_url="https://another"}
        values: 1x25
      - series: netmon_finding_jobs_info{job="netmon", instance="c:1", id="link_down:a b+é/1", jobs="7"}
        values: 1x2 stale
      - series: netmon_finding_jobs_info{job="netmon", instance="c:1", id="link_down:a b+é/1", jobs="8, 7"}
        values: _x3 1x2 stale
      - series: netmon_finding_info{job="netmon", instance="c:1", id="link_down:a b+é/1", kind="link_down", severity="critical", link="a&b c/1 -> s/2", fabric="f", summary="what", next_step="Do."}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c:1", id="job_hung:ns/x", kind="job_hung", severity="critical", summary="what", next_step="Do."}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c:1", id="n", kind="nvlink_down", severity="critical", nodes="n1", summary="what", next_step="Do."}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c:1", id="p", kind="packet_loss", severity="critical", link="n1/d/1", nodes="n[1-9]", summary="what", next_step="Do."}
        values: 1x5 stale
    alert_rule_test:
      - alertname: NetmonLinkFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "link_down:a b+é/1", kind: link_down, severity: critical, link: "a&b c/1 -> s/2", fabric: f}
            exp_annotations:
              summary: what
              description: "Do. Jobs: 7."
              console: https://n/x/#/finding/link_down%3Aa%20b%2B%C3%A9%2F1
              dashboard: https://g/d/netmon-link?var-port_name=a%26b+c%2F1&var-fabric=f&var-collector=c%3A1
              runbook: https://n/x/runbook#link_down
      - alertname: NetmonLinkFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "link_down:a b+é/1", kind: link_down, severity: critical, link: "a&b c/1 -> s/2", fabric: f}
            exp_annotations:
              summary: what
              description: "Do. Jobs: 8, 7."
              console: https://n/x/#/finding/link_down%3Aa%20b%2B%C3%A9%2F1
              dashboard: https://g/d/netmon-link?var-port_name=a%26b+c%2F1&var-fabric=f&var-collector=c%3A1
              runbook: https://n/x/runbook#link_down
      - alertname: NetmonLinkFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "link_down:a b+é/1", kind: link_down, severity: critical, link: "a&b c/1 -> s/2", fabric: f}
            exp_annotations:
              summary: what
              description: "Do. Jobs: 8, 7."
              console: https://n/x/#/finding/link_down%3Aa%20b%2B%C3%A9%2F1
              dashboard: https://g/d/netmon-link?var-port_name=a%26b+c%2F1&var-fabric=f&var-collector=c%3A1
              runbook: https://n/x/runbook#link_down
      - alertname: NetmonJobHung
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "job_hung:ns/x", kind: job_hung, severity: critical}
            exp_annotations:
              summary: what
              description: "Do."
              console: https://n/x/#/finding/job_hung%3Ans%2Fx
              dashboard: https://g/d/netmon-jobs?var-job_id=ns%2Fx&var-collector=c%3A1
              runbook: https://n/x/runbook#job_hung
      - alertname: NetmonNodeFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "n", kind: nvlink_down, severity: critical, nodes: n1}
            exp_annotations:
              summary: what
              description: "Do."
              console: https://n/x/#/finding/n
              dashboard: https://g/d/netmon-node?var-node=n1&var-collector=c%3A1
              runbook: https://n/x/runbook#nvlink_down
      - alertname: NetmonPacketLoss
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", id: "p", kind: packet_loss, severity: critical, link: n1/d/1, nodes: "n[1-9]"}
            exp_annotations:
              summary: what
              description: "Do."
              console: https://n/x/#/finding/p
              dashboard: https://g/d/netmon-fabric?var-collector=c%3A1
              runbook: https://n/x/runbook#packet_loss
      - alertname: NetmonCollectorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: netmon, instance: "c:1", severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape the collector c:1
              description: The fabric is not being watched, and no new fault can raise an alert. Read the collector's log, and Prometheus's Targets page.
              console: https://n/x/#/coverage
              dashboard: https://g/d/netmon-fabric?var-collector=c%3A1
              runbook: https://n/x/runbook#netmoncollectordown
    promql_expr_test:
      - expr: count(count_over_time(ALERTS{alertname="NetmonLinkFault", alertstate="firing"}[30m]) == 20)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]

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
        values: 1x20
    alert_rule_test:
      - {alertname: NetmonCongestion, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonLinkFault, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 4m, exp_alerts: []}
      - {alertname: NetmonNodesStale, eval_time: 19m, exp_alerts: []}

  - name: a dead switch is one alert, and links that are down hide no other
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="s", kind="switch_down", severity="warning", switches="spine0", fabric="a", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="0", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="1", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="2", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="3", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="4", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="5", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="6", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="7", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="new", kind="link_down", severity="critical", summary="what", next_step="do"}
        values: _x2 1x3 stale
    alert_rule_test:
      - alertname: NetmonSwitchDown
        eval_time: 0m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, fabric: a, id: s, kind: switch_down, severity: warning, switches: spine0}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#switch_down"}
      - alertname: NetmonManyLinksDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, kind: link_down, severity: critical}
            exp_annotations:
              summary: 8 links are down
              description: Look for a switch, a rack or a power feed that they share.
              console: ""
              dashboard: ""
              runbook: docs/runbook.md#netmonmanylinksdown
      - {alertname: NetmonNodeFault, eval_time: 3m, exp_alerts: []}
      - {alertname: NetmonSwitchDown, eval_time: 7m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (severity) (ALERTS{alertname="NetmonLinkFault", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{severity="warning"}', value: 8}, {labels: '{severity="critical"}', value: 1}]

  - name: a finding pages again only when it grows worse, and ends when it is silenced
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="warning", link="a", nodes="n1", summary="what", next_step="do"}
        values: 1x1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="warning", link="b", nodes="n[1-2]", summary="later", next_step="do"}
        values: _x2 1x1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="critical", link="a", nodes="n3", summary="what", next_step="do"}
        values: _x4 1x1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="warning", link="c", nodes="n4", summary="what", next_step="do"}
        values: _x6 1x1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="info", link="c", nodes="n4", summary="what", next_step="do"}
        values: _x8 1x1 stale
    alert_rule_test:
      - alertname: NetmonLinkFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: g, kind: link_down, severity: warning, link: a, nodes: n1}
            exp_annotations: {summary: later, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - alertname: NetmonLinkFault
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: g, kind: link_down, severity: critical, link: a, nodes: n3}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - alertname: NetmonLinkFault
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: g, kind: link_down, severity: critical, link: a, nodes: n3}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - {alertname: NetmonLinkFault, eval_time: 8m, exp_alerts: []}

  - name: a warning that may be a shutdown must last
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="link_down:n1/links", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="link_down:n2/eth1", kind="link_down", severity="warning", summary="what", next_step="do"}
        values: 1x5
    alert_rule_test:
      - {alertname: NetmonLinkFault, eval_time: 1m, exp_alerts: []}
      - alertname: NetmonLinkFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: "link_down:n2/eth1", kind: link_down, severity: warning}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}

  - name: a restart of the collector neither ends an alert nor brings back one that had ended
    interval: 1m
    input_series:
      - series: up{job="netmon", instance="c"}
        values: 1 1 1 0 1 1 1
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="warning", link="a", nodes="n1", summary="what", next_step="do"}
        values: 1x2 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="g", kind="link_down", severity="warning", link="b", nodes="n2", summary="what", next_step="do"}
        values: _x4 1 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="over", kind="nvlink_down", severity="critical", summary="what", next_step="do"}
        values: 1x1 stale
    alert_rule_test:
      - alertname: NetmonLinkFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: g, kind: link_down, severity: warning, link: a, nodes: n1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - alertname: NetmonLinkFault
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: g, kind: link_down, severity: warning, link: a, nodes: n1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#link_down"}
      - {alertname: NetmonLinkFault, eval_time: 5m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 3m, exp_alerts: []}

  - name: lost packets, a throttled GPU and lost coverage have alerts of their own, once they last
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="p", kind="packet_loss", severity="warning", link="a", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="t", kind="gpu_throttled", severity="warning", nodes="n1", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="m", kind="subnet_manager", severity="warning", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="r", kind="routing", severity="info", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="j", kind="job_hung", severity="warning", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="k", kind="job_hung", severity="info", summary="what", next_step="do"}
        values: 1x9
      - series: netmon_finding_info{job="netmon", instance="c", id="v", kind="coverage_lost", severity="warning", switches="leaf1", summary="what", next_step="do"}
        values: 1x9
    alert_rule_test:
      - {alertname: NetmonPacketLoss, eval_time: 0m, exp_alerts: []}
      - alertname: NetmonPacketLoss
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: p, kind: packet_loss, severity: warning, link: a}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#packet_loss"}
      - {alertname: NetmonJobHung, eval_time: 0m, exp_alerts: []}
      - alertname: NetmonJobHung
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: j, kind: job_hung, severity: warning}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#job_hung"}
      - {alertname: NetmonSubnetManager, eval_time: 0m, exp_alerts: []}
      - alertname: NetmonSubnetManager
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: m, kind: subnet_manager, severity: warning}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#subnet_manager"}
      - {alertname: NetmonGpuThrottled, eval_time: 1m, exp_alerts: []}
      - alertname: NetmonGpuThrottled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: t, kind: gpu_throttled, severity: warning, nodes: n1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#gpu_throttled"}
      - {alertname: NetmonCoverageLost, eval_time: 4m, exp_alerts: []}
      - alertname: NetmonCoverageLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: v, kind: coverage_lost, severity: warning, switches: leaf1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#coverage_lost"}
      - {alertname: NetmonLinkFault, eval_time: 5m, exp_alerts: []}
      - {alertname: NetmonNodeFault, eval_time: 5m, exp_alerts: []}

  - name: a device that logged a failure pages as a fault of its node
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="d", kind="device_error", severity="critical", nodes="n1", summary="what", next_step="do"}
        values: 1x9
    alert_rule_test:
      - alertname: NetmonNodeFault
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: d, kind: device_error, severity: critical, nodes: n1}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#device_error"}

  - name: reboots that overlap raise no alert, and a node that stays away raises one, though the status is unknown
    interval: 1m
    input_series:
      - series: netmon_finding_info{job="netmon", instance="c", id="a", kind="node_stale", severity="warning", nodes="n1", summary="what", next_step="do"}
        values: 1x11 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="b", kind="node_stale", severity="warning", nodes="n2", summary="what", next_step="do"}
        values: _x10 1x11 stale
      - series: netmon_finding_info{job="netmon", instance="c", id="c", kind="node_stale", severity="warning", nodes="n3", summary="what", next_step="do"}
        values: _x5 1x20
      - series: netmon_fabric_status{job="netmon", instance="c", status="unknown"}
        values: 1x25
    alert_rule_test:
      - {alertname: NetmonNodesStale, eval_time: 19m, exp_alerts: []}
      - alertname: NetmonNodesStale
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, id: c, kind: node_stale, severity: warning, nodes: n3}
            exp_annotations: {summary: what, description: do, console: "", dashboard: "", runbook: "docs/runbook.md#node_stale"}
      - {alertname: NetmonNodeFault, eval_time: 21m, exp_alerts: []}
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
              summary: Prometheus cannot scrape the collector c
              description: The fabric is not being watched, and no new fault can raise an alert. Read the collector's log, and Prometheus's Targets page.
              console: ""
              dashboard: ""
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
              description: The fabric is not being watched, and no new fault can raise an alert. Read the collector's log, and Prometheus's Targets page.
              console: ""
              dashboard: ""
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
              console: ""
              dashboard: ""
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
              console: ""
              dashboard: ""
              runbook: docs/runbook.md#netmonstorefailing
      - {alertname: NetmonStoreFailing, eval_time: 12m, exp_alerts: []}
      - alertname: NetmonReportsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: netmon, instance: c, severity: warning}
            exp_annotations:
              summary: The collector keeps refusing reports
              description: The sender's log gives the reason.
              console: ""
              dashboard: ""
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
