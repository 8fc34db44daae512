{{/* A Service's name begins with a letter and has no dot. This leaves room for the longest suffix, which is a sweeper's. */}}
{{- define "netmon.name" -}}
{{ ternary .Release.Name (printf "netmon-%s" .Release.Name) (hasPrefix "netmon" .Release.Name) | replace "." "-" | trunc 38 | trimSuffix "-" }}
{{- end }}

{{/* Cluster-wide objects of two namespaces must not clash. */}}
{{- define "netmon.clusterName" -}}
{{ include "netmon.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "netmon.secret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "netmon.name" .)) }}
{{- end }}

{{- define "netmon.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* This and the next three take a list: the root, and a component or a role. */}}
{{- define "netmon.selector" -}}
app.kubernetes.io/name: netmon
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "netmon.labels" -}}
{{ include "netmon.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "netmon.metadata" -}}
name: {{ include "netmon.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "netmon.labels" . | nindent 2 }}
{{- end }}

{{- define "netmon.token" -}}
- name: NETMON_{{ last . }}_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ include "netmon.secret" (first .) | quote }}
      key: NETMON_{{ last . }}_TOKEN
{{- end }}

{{- define "netmon.collectorVariable" -}}
- name: NETMON_COLLECTOR
  value: http://{{ include "netmon.name" . }}-collector.{{ .Release.Namespace }}.svc:{{ .Values.collector.port }}
{{- end }}

{{- define "netmon.pod" -}}
# A Service's variables would begin with NETMON_ too.
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* It takes a dict, which may have `privileged`, `root` and a list of `capabilities`. */}}
{{- define "netmon.security" -}}
{{- $user := ternary 0 65534 (or .privileged .root false) -}}
runAsUser: {{ $user }}
runAsGroup: {{ $user }}
runAsNonRoot: {{ ne $user 0 }}
readOnlyRootFilesystem: true
{{- if .privileged }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
seccompProfile: {type: RuntimeDefault}
capabilities:
  drop: [ALL]
  {{- with .capabilities }}
  add: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "netmon.runtimeClass" -}}
{{- if ne .Values.agent.runtimeClassName "auto" }}{{ .Values.agent.runtimeClassName }}
{{- else if lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia" }}nvidia
{{- end }}
{{- end }}

{{/* It takes a list: the root, an `enabled` value, and a kind of the Prometheus Operator. */}}
{{- define "netmon.wants" -}}
{{- $enabled := toString (index . 1) }}
{{- $isThere := (first .).Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" (last .)) }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $isThere) }}true{{ end }}
{{- end }}

{{- define "netmon.collectorSettings" -}}
{{ .Values.collector.settings }}

[kubernetes]
taint = {{ .Values.taint.enabled }}
dry_run = {{ .Values.taint.dryRun }}
{{- if not (has (toString .Values.taint.maxRatio) (list "" "<nil>")) }}
max_tainted_ratio = {{ .Values.taint.maxRatio }}
{{- end }}
resume_seconds = {{ .Values.taint.resumeSeconds }}
{{ end }}
