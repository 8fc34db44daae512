{{- $own := list . "collector" }}
{{- $name := printf "%s-collector" (include "netmon.name" .) }}
{{- $values := .Values.collector }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
data:
  collector.toml: {{ include "netmon.collectorSettings" . | toJson }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
spec:
  type: {{ $values.serviceType }}
  selector:
    {{- include "netmon.selector" $own | nindent 4 }}
  ports:
    - {name: http, port: {{ $values.port }}, targetPort: http}
{{- if not $values.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
  annotations:
    # The history outlasts an uninstall, and the next install takes it over.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.storage.className }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $values.storage.size }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
spec:
  # Two collectors can share neither the database nor the limit on taints.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "netmon.selector" $own | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "netmon.labels" $own | nindent 8 }}
      annotations:
        checksum/settings: {{ include "netmon.collectorSettings" . | sha256sum }}
    spec:
      {{- include "netmon.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.jobs.enabled }}
      securityContext: {fsGroup: 65534, fsGroupChangePolicy: OnRootMismatch}
      nodeSelector: {{ toJson $values.nodeSelector }}
      # Its own taint must not keep away the only one that can clear it.
      tolerations: {{ append $values.tolerations (dict "key" "netmon/fault" "operator" "Exists") | toJson }}
      containers:
        - name: collector
          {{- include "netmon.image" . | nindent 10 }}
          command: [netmon, serve]
          args:
            - {{ printf "--host=%s" $values.host | quote }}
            - --port={{ $values.port }}
            - --data-dir=/var/lib/netmon
            - --config=/etc/netmon/collector.toml
            {{- if .Values.jobs.enabled }}
            - --kubernetes
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            # This is for `kubectl exec`.
            - {name: NETMON_COLLECTOR, value: "http://localhost:{{ $values.port }}"}
            {{- range list "AGENT" "SWEEPER" "OPERATOR" }}
            {{- include "netmon.token" (list $ .) | nindent 12 }}
            {{- end }}
            {{- if .Values.tokens.protectReading }}
            {{- include "netmon.token" (list . "READER") | nindent 12 }}
            {{- end }}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $values.port }}}
          # A large database takes a while to open.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "netmon.security" dict | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/netmon}
            - {name: settings, mountPath: /etc/netmon, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ $values.storage.existingClaim | default $name | quote }}
        - name: settings
          configMap: {name: {{ $name }}}
        - name: tmp
          emptyDir: {}
