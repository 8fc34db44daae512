apiVersion: 1
datasources:
  # Grafana does not start with two default data sources, and a site may have its own. The dashboards need no default.
  - name: Prometheus
    uid: netmon-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 15s  # the scrape interval, from which $__rate_interval is worked out
