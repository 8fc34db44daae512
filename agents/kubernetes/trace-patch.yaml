# Lets the agents read traced jobs. It gives them root, so it is not part of agent-daemonset.yaml.
# kubectl -n netmon patch daemonset netmon-agent --patch-file trace-patch.yaml
spec:
  template:
    spec:
      # Without it, a stopped rank is only `silent` and a checkpoint is not recognised.
      hostPID: true
      initContainers:
        - name: open-traces
          image: netmon:0.2.0
          command: [chmod, "1777", /traces]
          securityContext:
            runAsUser: 0
          volumeMounts:
            - name: traces
              mountPath: /traces
      containers:
        - name: agent
          env:
            - name: NETMON_TRACE_DIR
              value: /traces
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            capabilities:
              # The first opens a rank's folder, and the second its /proc/PID/io.
              add: [DAC_OVERRIDE, SYS_PTRACE]
          volumeMounts:
            - name: traces
              mountPath: /traces
      volumes:
        - name: traces
          hostPath:
            path: /run/netmon-trace
            type: DirectoryOrCreate
