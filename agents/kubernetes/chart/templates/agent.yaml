{{- if .Values.agent.enabled }}
{{- $own := list . "agent" }}
{{- $values := .Values.agent }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
data:
  # Kubernetes would not know of a probe, and could start a pod on top of it.
  agent.toml: {{ printf "%s\n\n[probe]\nenabled = false\n" $values.settings | toJson }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "netmon.selector" $own | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "netmon.labels" $own | nindent 8 }}
      annotations:
        checksum/settings: {{ $values.settings | sha256sum }}
    spec:
      {{- include "netmon.pod" . | nindent 6 }}
      # Without the host's network, a port may show no counters.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      {{- with include "netmon.runtimeClass" . }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      # The agent holds the GPUs open, so it leaves while the GPU Operator changes the driver or the MIG layout.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: nvidia.com/gpu.deploy.client
                    operator: NotIn
                    values: ["false", paused-for-driver-upgrade, paused-for-mig-change]
                  # These two are for a GPU Operator before 26.7, which lacks that label.
                  - key: nvidia.com/gpu.deploy.operator-validator
                    operator: NotIn
                    values: [paused-for-driver-upgrade]
                  - key: nvidia.com/gpu.deploy.device-plugin
                    operator: NotIn
                    values: [paused-for-mig-change]
      {{- if $values.tracing }}
      hostPID: true
      initContainers:
        - name: open-traces
          {{- include "netmon.image" . | nindent 10 }}
          command: [chmod, "1777", /traces]
          securityContext:
            {{- include "netmon.security" (dict "root" true) | nindent 12 }}
          volumeMounts:
            - {name: traces, mountPath: /traces}
      {{- end }}
      containers:
        - name: agent
          {{- include "netmon.image" . | nindent 10 }}
          command: [netmon-agent, run]
          args: [--node=$(NODE_NAME), --sysfs-root=/host/sys, --config=/etc/netmon/agent.toml]
          env:
            {{- include "netmon.collectorVariable" . | nindent 12 }}
            {{- include "netmon.token" (list . "AGENT") | nindent 12 }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # It sees every GPU, and takes none from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $values.tracing }}
            - {name: NETMON_TRACE_DIR, value: /traces}
            {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- /* The first opens a rank's folder, and the second its /proc/PID/io. */}}
            {{- $capabilities := ternary (list "DAC_OVERRIDE" "SYS_PTRACE") list $values.tracing }}
            {{- include "netmon.security" (dict "privileged" $values.privileged "root" $values.tracing "capabilities" $capabilities) | nindent 12 }}
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: settings, mountPath: /etc/netmon, readOnly: true}
            {{- if $values.tracing }}
            - {name: traces, mountPath: /traces}
            {{- end }}
      volumes:
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: settings
          configMap: {name: {{ include "netmon.name" . }}-agent}
        {{- if $values.tracing }}
        - name: traces
          hostPath: {path: /run/netmon-trace, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
