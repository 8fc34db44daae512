# For docker-compose.yml. For an Alertmanager of your own, copy the route for netmon, the inhibitions and netmon.tmpl.
templates: [netmon.tmpl]

receivers:
  # It sends nothing until you give it an address. For Slack:
  #   slack_configs:
  #     - api_url_file: /etc/alertmanager/slack-url
  #       send_resolved: true
  #       title: '{{ template "netmon.title" . }}'
  #       text: '{{ template "netmon.text" . }}'
  - name: netmon
  - name: nobody

route:
  receiver: netmon
  routes:
    - matchers: ['alertname=~"Netmon.+"']
      receiver: netmon
      # Each finding is a page of its own, so that a second fault never joins an incident that someone has acknowledged.
      group_by: [alertname, instance, id]
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h
      routes:
        - matchers: ['job="netmon-demo"']
          receiver: nobody
        # These warnings come in crowds, as when a rack loses power. One that comes later is sent with its group.
        - matchers: ['severity="warning"', 'alertname=~"NetmonLinkFault|NetmonNodesStale|NetmonCoverageLost|NetmonGpuThrottled"']
          group_by: [alertname, instance, fabric, kind]
          group_wait: 30s
          repeat_interval: 12h

# An alert is held back only by one about the same thing, and a critical one never is.
# A label such as "40 nodes" is a count and names nothing, so the sources must have no such label.
inhibit_rules:
  # These would rest on readings from before the collector went away.
  - source_matchers: ['alertname="NetmonCollectorDown"']
    target_matchers: ['severity="warning"', 'alertname=~"NetmonNodesStale|NetmonCoverageLost|NetmonReportsRefused"']
    equal: [job, instance]
  - source_matchers: ['alertname="NetmonSwitchDown"', 'switches!~"|[0-9]+ switches"']
    target_matchers: ['severity="warning"', 'alertname=~"NetmonLinkFault|NetmonCoverageLost"']
    equal: [job, instance, fabric, switches]
  # A node's findings stay open while it is switched off for repair.
  - source_matchers: ['alertname="NetmonNodesStale"', 'nodes!~"|[0-9]+ nodes"']
    target_matchers: ['severity="warning"', 'alertname=~"NetmonNodeFault|NetmonGpuThrottled|NetmonCoverageLost"']
    equal: [job, instance, nodes]
