{{- $name := include "netmon.name" . }}
{{- if include "netmon.wants" (list . .Values.serviceMonitor.enabled "ServiceMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge dict .Values.serviceMonitor.labels (include "netmon.labels" (list . "monitoring") | fromYaml) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "netmon.selector" (list . "collector") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.intervalSeconds }}s
      scrapeTimeout: {{ sub .Values.serviceMonitor.intervalSeconds 1 }}s
      {{- if .Values.tokens.protectReading }}
      authorization:
        credentials: {name: {{ include "netmon.secret" . | quote }}, key: NETMON_READER_TOKEN}
      {{- end }}
      # The alerts know a collector by this job name. A new pod must not give every series and alert new labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: netmon}
        - {action: replace, targetLabel: instance, replacement: {{ $name }}-collector.{{ .Release.Namespace }}}
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if include "netmon.wants" (list . .Values.prometheusRule.enabled "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge dict .Values.prometheusRule.labels (include "netmon.labels" (list . "monitoring") | fromYaml) | toJson }}
spec:
  groups:
    {{- range list "recording" "alerts" }}
    {{- ($.Files.Get (printf "files/%s.yml" .) | fromYaml).groups | required "files/ must link to dashboards/: use the chart in a clone, or its package" | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimPrefix "netmon-" | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{ merge dict $.Values.dashboards.labels (include "netmon.labels" (list $ "monitoring") | fromYaml) | toJson }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  {{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
