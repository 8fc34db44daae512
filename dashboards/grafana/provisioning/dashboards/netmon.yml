apiVersion: 1
providers:
  - name: netmon
    folder: netmon
    type: file
    options:
      path: /etc/netmon/dashboards
