# The collector, Prometheus, Alertmanager and Grafana. docs/watching.md has the steps.
#   --profile demo    adds a simulated cluster, behind a collector of its own
#   --profile agent   monitors this host
name: netmon

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-netmon: &netmon
  <<: *confined
  image: netmon:0.2.0
  pull_policy: never  # the collector's service builds it
  user: "65534:65534"
  init: true
  read_only: true
  tmpfs: [/tmp]

x-token: &token
  NETMON_TOKEN: ${NETMON_TOKEN:?set it in .env, for example to the output of openssl rand -hex 24}

x-grafana-url: &grafana-url
  NETMON_GRAFANA_URL: ${NETMON_GRAFANA_URL:-http://127.0.0.1:3000}

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 30s

x-collector-check: &collector-check
  <<: *checked
  test:
    - CMD
    - python
    - -c
    - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open("http://127.0.0.1:8493/healthz")

services:
  collector:
    <<: *netmon
    build: .
    pull_policy: build
    command: [netmon, serve, --host, 0.0.0.0]
    environment:
      <<: [*token, *grafana-url]
      NETMON_CONSOLE_URL: ${NETMON_CONSOLE_URL:-http://${NETMON_BIND:-127.0.0.1}:8493}
    # env NETMON_BIND: Compose publishes the collector on this IPv4 address. The default is `127.0.0.1`, which agents on
    #   other machines cannot reach.
    ports: ["${NETMON_BIND:-127.0.0.1}:8493:8493"]
    volumes: ["collector:/var/lib/netmon"]
    healthcheck: *collector-check

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=15d
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./dashboards/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    user: "65534:65534"
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./dashboards/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:11.6.1
    user: "472"
    environment:
      # env GRAFANA_PASSWORD: Compose needs it as the password of Grafana's `admin`. Only Grafana's first start reads
      #   it.
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, as the password of Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/netmon/dashboards/netmon-fabric.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/grafana/dashboards:/etc/netmon/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  # Its own collector keeps simulated findings out of the real one's history.
  demo:
    <<: *netmon
    profiles: [demo]
    command: [netmon, demo, --host, 0.0.0.0, --stage-seconds, "60", --stay]
    environment:
      <<: [*token, *grafana-url]
      NETMON_CONSOLE_URL: http://127.0.0.1:8494
    ports: ["127.0.0.1:8494:8493"]
    depends_on: [collector]
    healthcheck: *collector-check

  # It listens on nothing, so its health check is the collector's node_stale finding.
  agent:
    <<: *netmon
    profiles: [agent]
    command: [netmon-agent, run, --sysfs-root, /host/sys]
    network_mode: host  # without it, a port may show no counters
    # env NETMON_AGENT_RUNTIME: With `nvidia`, the agent in Compose can read the GPUs. The default is `runc`.
    runtime: ${NETMON_AGENT_RUNTIME:-runc}
    environment:
      <<: *token
      NETMON_COLLECTOR: http://${NETMON_BIND:-127.0.0.1}:8493
      NVIDIA_VISIBLE_DEVICES: all
      NVIDIA_DRIVER_CAPABILITIES: utility
    volumes: ["/sys:/host/sys:ro"]
    depends_on:
      collector: {condition: service_healthy}

volumes:
  collector:
  prometheus:
  alertmanager:
  grafana:
