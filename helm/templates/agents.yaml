{{- $c := include "toolbus.component" (dict "root" . "role" "operator" "name" "operator" "values" .Values.applyAgents) | fromYaml -}}
{{- $sources := dict -}}
{{- with $c.app }}{{ $_ := set $sources "app" (dict "args" (list "agents" "apply" .)) }}{{ end -}}
{{- with .Values.agents -}}
{{- $config := dict "agents" . -}}
{{- $_ := set $sources "values" (dict "args" (list "agents" "apply" "/etc/toolbus/config/config.json") "config" $config) -}}
{{ include "toolbus.config" (dict "root" $ "c" $c "config" $config) }}
{{- end }}
{{- range $source, $given := $sources }}
{{- $_ := set (set $given "root" $) "c" $c }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name | trunc 49 }}-agents-{{ $source }}
  labels: {{- include "toolbus.labels" $given | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {{- include "toolbus.labels" $given | nindent 8 }}
      annotations: {{ toJson $c.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "toolbus.pod" $given | nindent 6 }}
{{- end }}
