# The alerts need the first two. The others are small enough to keep for years or to federate.
# The totals of nodes and switches exist only in compact mode, where they alone are complete.
groups:
  - name: netmon-recording
    rules:
      - record: instance_kind:netmon_findings:count
        expr: count by (job, instance, kind) (netmon_finding_info{severity!="info"})
      - record: instance:netmon_reports_refused:increase10m
        expr: sum by (job, instance) (increase(netmon_reports_total{outcome="refused"}[10m]))
      - record: node:netmon_port_transmit_bytes:rate1m
        expr: >-
          sum by (job, instance, node) (rate(netmon_node_transmit_bytes_total[1m]))
          or sum by (job, instance, node) (rate(netmon_port_transmit_bytes_total[1m]))
      - record: node:netmon_port_stall_ratio:max
        expr: max by (job, instance, node) (netmon_node_max_stall_ratio or netmon_port_stall_ratio)
      - record: switch:netmon_switch_port_stall_ratio:max
        expr: max by (job, instance, switch) (netmon_switch_max_stall_ratio or netmon_switch_port_stall_ratio)
