# docs/schedulers.md explains the install. To drop a default label from a nodeSelector, set it to null.

image:
  repository: netmon  # Build it from the Dockerfile, and push it to your registry.
  tag: ""  # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # These are names.

tokens:
  # A Secret with NETMON_AGENT_TOKEN, NETMON_SWEEPER_TOKEN, NETMON_OPERATOR_TOKEN and NETMON_READER_TOKEN.
  # Without one the chart makes them, and keeps them across upgrades. `helm template` would make new ones each time.
  existingSecret: ""
  protectReading: true  # Without it, any pod can read the findings, with the job names of every namespace.

collector:
  host: 0.0.0.0  # For IPv6, use "::".
  port: 8493
  serviceType: ClusterIP
  # This is the text of collector.toml, without [kubernetes]. Set console_url, or alerts link to the pod's address.
  settings: ""
  storage:  # SQLite needs a block or local volume, not NFS.
    size: 10Gi
    className: ""  # The default is the cluster's.
    existingClaim: ""
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true
  settings: ""  # This is the text of agent.toml, without [probe].
  runtimeClassName: auto  # For NVML. `auto` is nvidia if the cluster has that RuntimeClass, and "" is none.
  privileged: false  # It lets the agent read the 64-bit wait counter, through /dev/infiniband/umad*.
  tracing: false  # It lets the agent read traced jobs, for which it gets root and the host's pids.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - operator: Exists

sweeper:
  enabled: false
  intervalSeconds: 10
  # One sweeper runs for each entry. An entry may have `device`, `port`, a `nodeSelector` of its own, or `ufm` with URLs.
  fabrics:
    - name: default
  privileged: true  # It is needed for /dev/infiniband/umad*, unless `resources` has a device plugin give those.
  extraEnv: []  # NETMON_M_KEY goes here.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}

jobs:
  enabled: true  # The collector may list and watch the pods of every namespace.

taint:
  enabled: false  # The collector may list nodes, and set its own taint. It needs jobs.enabled.
  dryRun: false
  maxRatio: ""  # This share of the nodes with agents is rounded down. The default is 0.1, but one node of 2 to 9.
  resumeSeconds: 600

# `auto` makes each of these two if the cluster has its CRD. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: auto
  labels: {}
  intervalSeconds: 15
prometheusRule:
  enabled: auto
  labels: {}

dashboards:
  enabled: true
  namespace: ""  # The default is the release's.
  labels:
    grafana_dashboard: "1"  # Grafana's sidecar looks for this.
  annotations: {}
