# A finding is one cause with all its victims, and has already had to persist, so most alerts here have no `for`.
# Its wording is looked up for the annotations, to keep it out of the labels that Alertmanager groups by.
groups:
  - name: netmon-findings
    rules:
      - alert: NetmonCongestion
        expr: |
          max by (job, instance, id, kind, severity, link, nodes) (netmon_finding_info{severity!="info",
            kind=~"route_imbalance|oversubscription|incast|slow_receiver|congestion"})
        annotations:
          summary: &summary >-
            {{ with printf "netmon_finding_info{instance=%q,id=%q}" $labels.instance $labels.id | query -}}
            {{ . | first | label "summary" }}{{ end }}
          description: &next_step >-
            {{ with printf "netmon_finding_info{instance=%q,id=%q}" $labels.instance $labels.id | query -}}
            {{ . | first | label "next_step" }}{{ end }}
          runbook: docs/runbook.md#netmoncongestion

      - alert: NetmonLinkFault
        # Counted here and not read from the recording rule, which may be a round behind as a switch fails.
        expr: |
          max by (job, instance, id, kind, severity, link, nodes) (netmon_finding_info{severity!="info", kind=~"link_.*|switch_down|packet_loss"})
          unless on (job, instance, kind)
          count by (job, instance, kind) (netmon_finding_info{severity!="info", kind="link_down"}) >= 8
        annotations:
          summary: *summary
          description: *next_step
          runbook: docs/runbook.md#netmonlinkfault

      - alert: NetmonManyLinksDown
        expr: instance_kind:netmon_findings:count{kind="link_down"} >= 8
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} links are down"
          description: Look for a switch, a rack or a power feed that they share.
          runbook: docs/runbook.md#netmonmanylinksdown

      - alert: NetmonNodesStale
        expr: instance_kind:netmon_findings:count{kind="node_stale"}
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Agents or sweepers that have stopped reporting: {{ $value }}"
          description: netmon status names them. Their state is unknown.
          runbook: docs/runbook.md#netmonnodesstale

      # Whatever the alerts above leave, so that no kind of finding goes unheard.
      - alert: NetmonNodeFault
        expr: |
          max by (job, instance, id, kind, severity, link, nodes) (netmon_finding_info{severity!="info",
            kind!~"route_imbalance|oversubscription|incast|slow_receiver|congestion|link_.*|switch_down|packet_loss|node_stale"})
        annotations:
          summary: *summary
          description: *next_step
          runbook: docs/runbook.md#netmonnodefault

  - name: netmon-itself
    rules:
      - alert: NetmonCollectorDown
        expr: up{job="netmon"} == 0 or absent(up{job="netmon"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape the collector
          description: The fabric is not being watched, and the other alerts cannot fire.
          runbook: docs/runbook.md#netmoncollectordown

      - alert: NetmonFabricUnknown
        expr: |
          netmon_fabric_status{status="unknown"} == 1
          unless on (job, instance) instance_kind:netmon_findings:count{kind="node_stale"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: netmon cannot tell whether the fabric is healthy
          description: netmon status says what is missing.
          runbook: docs/runbook.md#netmonfabricunknown

      - alert: NetmonReportsRefused
        expr: instance:netmon_reports_refused:increase10m > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The collector keeps refusing reports
          description: The sender's log gives the reason.
          runbook: docs/runbook.md#netmonreportsrefused

      - alert: NetmonStoreFailing
        expr: netmon_store_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The collector cannot write to its database
          description: Monitoring goes on from memory, but a restart would lose what is unsaved.
          runbook: docs/runbook.md#netmonstorefailing
