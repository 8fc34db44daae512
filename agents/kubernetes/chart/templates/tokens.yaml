{{- if not .Values.tokens.existingSecret }}
{{- $before := (lookup "v1" "Secret" .Release.Namespace (include "netmon.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "netmon.metadata" (list . "tokens") | nindent 2 }}
data:
  {{- range list "AGENT" "SWEEPER" "OPERATOR" "READER" }}
  {{- $key := printf "NETMON_%s_TOKEN" . }}
  {{ $key }}: {{ get $before $key | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
