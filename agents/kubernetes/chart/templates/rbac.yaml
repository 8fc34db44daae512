{{- if and .Values.taint.enabled (not .Values.jobs.enabled) }}
{{- fail "taint.enabled needs jobs.enabled, which gives the collector its access to the API server" }}
{{- end }}
{{- $own := list . "collector" }}
{{- $account := printf "%s-collector" (include "netmon.name" .) }}
{{- $name := include "netmon.clusterName" . }}
{{- $writes := and .Values.taint.enabled (not .Values.taint.dryRun) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "netmon.metadata" $own | nindent 2 }}
automountServiceAccountToken: false
{{- if .Values.jobs.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "netmon.labels" $own | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if .Values.taint.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list{{ if $writes }}, patch{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "netmon.labels" $own | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if and $writes (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
---
# RBAC can only grant a patch of the whole node. This narrows it to netmon's own taint and its annotation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "netmon.labels" $own | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-collector
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  validations:
    - message: netmon may change only its own taint
      expression: >-
        object.spec.?taints.orValue([]).filter(t, t.key != 'netmon/fault' || t.effect != 'NoSchedule') ==
        oldObject.spec.?taints.orValue([]).filter(t, t.key != 'netmon/fault' || t.effect != 'NoSchedule')
    - message: netmon may change only its own annotation
      expression: >-
        [object, oldObject].all(node, node.metadata.?annotations.orValue({}).all(key, key == 'netmon/fault' ||
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
    {{- range list "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences" "spec.?unschedulable" "spec.?podCIDR" "spec.?podCIDRs" "spec.?providerID" }}
    - message: netmon may not change {{ replace "?" "" . }}
      expression: object.{{ . }} == oldObject.{{ . }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "netmon.labels" $own | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
