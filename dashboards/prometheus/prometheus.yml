# For docker-compose.yml. For a Prometheus of your own, copy the first job and the rule files, and name your collector.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: netmon  # alerts.yml knows a collector by this name
    # Past 1,000 nodes:
    # scrape_interval: 30s
    # scrape_timeout: 25s
    # Where NETMON_READER_TOKEN is set:
    # authorization:
    #   credentials_file: /etc/prometheus/netmon-reader-token
    static_configs:
      - targets: [collector:8493]

  # Found by DNS, so that there is no target, and no alert for a missing one, while the demo is not running.
  - job_name: netmon-demo
    scrape_interval: 5s
    dns_sd_configs:
      - names: [demo.]
        type: A
        port: 8493
        refresh_interval: 10s
    relabel_configs:
      - target_label: instance
        replacement: demo
