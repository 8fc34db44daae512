# A finding is one cause with all its victims, and has one alert. No alert here holds back another.
# Its wording and its jobs are looked up for the annotations, since a change of labels would end the alert and page again.
# The links start with the collector's console_url and grafana_url, so nothing here needs editing.
groups:
  - name: netmon-findings
    rules:
      # The findings that page. New labels would page again, so a finding keeps those that it first had here.
      # The rule is in the alerts' own group so that they are never a round behind it.
      - record: id:netmon_finding_info:held
        expr: |
          # It has grown milder, its links or nodes have changed, or the collector is restarting.
          id:netmon_finding_info:held{severity="critical"} and on (job, instance, id, kind) netmon_finding_info{severity="warning"}
          or id:netmon_finding_info:held and on (job, instance, id, kind, severity) netmon_finding_info
          or id:netmon_finding_info:held and on (job, instance) up == 0
          # It is new. A node that shuts down loses all its ports and interfaces first, so that warning must last.
          or on (job, instance, id) (
            netmon_finding_info{severity="critical"}
            or netmon_finding_info{severity="warning", id!~"link_down:.*"}
            or netmon_finding_info{severity="warning"} and on (job, instance, id) netmon_finding_info offset 2m
          )

      - record: id:netmon_finding_jobs_info:held
        expr: netmon_finding_jobs_info or id:netmon_finding_jobs_info:held and on (job, instance) up == 0
      - record: instance:netmon_site_info:held
        expr: netmon_site_info or instance:netmon_site_info:held and on (job, instance) up == 0

      - alert: NetmonCongestion
        expr: |
          max by (job, instance, fabric, id, kind, severity, link, nodes) (id:netmon_finding_info:held{
            kind=~"route_imbalance|oversubscription|incast|slow_receiver|congestion"})
        annotations: &finding
          summary: >-
            {{ $own := printf "{instance=%q,id=%q}" $labels.instance $labels.id -}}
            {{ with printf "netmon_finding_info%s or on (id) id:netmon_finding_info:held%s" $own $own | query -}}
            {{ . | first | label "summary" }}{{ end }}
          description: >-
            {{ $own := printf "{instance=%q,id=%q}" $labels.instance $labels.id -}}
            {{ with printf "netmon_finding_info%s or on (id) id:netmon_finding_info:held%s" $own $own | query -}}
            {{ . | first | label "next_step" }}{{ end -}}
            {{ with printf "id:netmon_finding_jobs_info:held%s" $own | query }}
            Jobs: {{ . | first | label "jobs" }}.{{ end }}
          # urlquery writes a space as +, which is not one outside a query.
          console: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/#/finding/{{ $labels.id | urlquery | reReplaceAll "[+]" "%20" }}{{ end }}
          dashboard: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ with . | first | label "grafana_url" }}{{ . }}/d/netmon-
            {{- if eq $labels.kind "job_hung" -}}
            jobs?var-job_id={{ $labels.id | reReplaceAll "^job_hung:" "" | urlquery }}&
            {{- else if and $labels.link (not (match "[[,]|^[0-9]+ nodes$" $labels.nodes)) -}}
            link?var-port_name={{ $labels.link | reReplaceAll " -> .*" "" | urlquery -}}
            &var-fabric={{ or $labels.fabric "default" | urlquery }}&
            {{- else if match "^[^[, ]+$" $labels.nodes -}}
            node?var-node={{ $labels.nodes | urlquery }}&
            {{- else }}fabric?{{ end -}}
            var-collector={{ $labels.instance | urlquery }}{{ end }}{{ end }}
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#{{ $labels.kind }}

      - alert: NetmonSwitchDown
        expr: max by (job, instance, fabric, id, kind, severity, switches) (id:netmon_finding_info:held{kind="switch_down"})
        annotations: *finding

      - alert: NetmonLinkFault
        expr: |
          max by (job, instance, fabric, id, kind, severity, link, nodes, switches) (id:netmon_finding_info:held{
            kind=~"link_.*"})
        for: 15s  # Agents report in turn, so the first cable of a dead switch is seen before the switch is.
        annotations: *finding

      - alert: NetmonManyLinksDown
        expr: count by (job, instance, kind) (id:netmon_finding_info:held{kind="link_down"}) >= 8
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} links are down"
          description: Look for a switch, a rack or a power feed that they share.
          console: &console >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/{{ if not $labels.kind }}#/coverage{{ end }}{{ end }}
          dashboard: &dashboard >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ with . | first | label "grafana_url" -}}
            {{ . }}/d/netmon-fabric?var-collector={{ $labels.instance | urlquery }}{{ end }}{{ end }}
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#netmonmanylinksdown

      - alert: NetmonPacketLoss
        expr: max by (job, instance, fabric, id, kind, severity, link, nodes) (id:netmon_finding_info:held{kind="packet_loss"})
        for: 15s
        annotations: *finding

      - alert: NetmonGpuThrottled
        expr: max by (job, instance, id, kind, severity, nodes) (id:netmon_finding_info:held{kind="gpu_throttled"})
        for: 2m
        annotations: *finding

      - alert: NetmonJobHung
        expr: max by (job, instance, id, kind, severity) (id:netmon_finding_info:held{kind="job_hung"})
        for: 30s  # A job whose rank died is often ended by its launcher within this time.
        annotations: *finding

      - alert: NetmonNodesStale
        expr: max by (job, instance, fabric, id, kind, severity, nodes) (id:netmon_finding_info:held{kind="node_stale"})
        for: 15m  # This must be longer than a reboot.
        annotations: *finding

      - alert: NetmonCoverageLost
        expr: |
          max by (job, instance, fabric, id, kind, severity, link, nodes, switches) (id:netmon_finding_info:held{
            kind="coverage_lost"})
        for: 5m
        annotations: *finding

      - alert: NetmonSubnetManager
        expr: max by (job, instance, fabric, id, kind, severity) (id:netmon_finding_info:held{kind=~"subnet_manager|routing"})
        for: 1m  # A standby takes nearly this long to take over.
        annotations: *finding

      # Whatever the alerts above leave, so that no kind of finding goes unheard.
      - alert: NetmonNodeFault
        expr: |
          max by (job, instance, fabric, id, kind, severity, link, nodes, switches) (id:netmon_finding_info:held{
            kind!~"route_imbalance|oversubscription|incast|slow_receiver|congestion|switch_down|link_.*|packet_loss|gpu_throttled|job_hung|node_stale|subnet_manager|routing|coverage_lost"})
        annotations: *finding

  - name: netmon-itself
    rules:
      - alert: NetmonCollectorDown
        expr: up{job="netmon"} == 0 or absent(up{job="netmon"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape the collector{{ with $labels.instance }} {{ . }}{{ end }}
          # The collector serves the runbook, so the steps are here too.
          description: >-
            The fabric is not being watched, and no new fault can raise an alert.
            Read the collector's log, and Prometheus's Targets page.
          console: *console
          dashboard: *dashboard
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#netmoncollectordown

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
          console: *console
          dashboard: *dashboard
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#netmonfabricunknown

      - alert: NetmonReportsRefused
        expr: instance:netmon_reports_refused:increase10m > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The collector keeps refusing reports
          description: The sender's log gives the reason.
          console: *console
          dashboard: *dashboard
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#netmonreportsrefused

      - alert: NetmonStoreFailing
        expr: netmon_store_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The collector cannot write to its database
          description: Monitoring goes on from memory, but a restart would lose what is unsaved.
          console: *console
          dashboard: *dashboard
          runbook: >-
            {{ with printf "instance:netmon_site_info:held{instance=%q}" $labels.instance | query -}}
            {{ . | first | label "console_url" }}/runbook{{ else }}docs/runbook.md{{ end }}#netmonstorefailing
