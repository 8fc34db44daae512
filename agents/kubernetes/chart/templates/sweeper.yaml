{{- $values := .Values.sweeper }}
{{- range ternary $values.fabrics list $values.enabled }}
{{- $component := ternary "sweeper" (printf "sweeper-%s" .name) (eq .name "default") }}
{{- $own := list $ $component }}
{{- $isOnFabric := empty .ufm }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "netmon.selector" $own | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "netmon.labels" $own | nindent 8 }}
    spec:
      {{- include "netmon.pod" $ | nindent 6 }}
      automountServiceAccountToken: false
      {{- if $isOnFabric }}
      # The adapters may be in sight only from the host's network.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      nodeSelector: {{ .nodeSelector | default (ternary $values.nodeSelector dict $isOnFabric) | toJson }}
      tolerations: {{ toJson $values.tolerations }}
      containers:
        - name: sweeper
          {{- include "netmon.image" $ | nindent 10 }}
          command: [netmon-agent, sweep]
          args:
            # Under its node's name, it would be missed each time that the pod moves.
            - --node={{ include "netmon.name" $ }}-{{ $component }}
            - --interval={{ $values.intervalSeconds }}
            {{- if ne .name "default" }}
            - --fabric={{ .name }}
            {{- end }}
            {{- with .device }}
            - {{ printf "--device=%s" . | quote }}
            {{- end }}
            {{- with .port }}
            - --port={{ . }}
            {{- end }}
            {{- range .ufm }}
            - {{ printf "--ufm=%s" . | quote }}
            {{- end }}
          env:
            {{- include "netmon.collectorVariable" $ | nindent 12 }}
            {{- include "netmon.token" (list $ "SWEEPER") | nindent 12 }}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- /* Root owns the umad devices, and a privileged container has all of the host's. */}}
            {{- include "netmon.security" (dict "privileged" (and $isOnFabric $values.privileged) "root" $isOnFabric) | nindent 12 }}
{{- end }}
