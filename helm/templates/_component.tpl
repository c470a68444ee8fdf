{{/* A component's settings over the defaults, as YAML. Takes root, role, name and values. */}}
{{- define "toolbus.component" -}}
{{- $c := mergeOverwrite (deepCopy .root.Values.defaults) (deepCopy .values) -}}
{{- $user := $c.kafkaUser | default (printf "%s-%s" .root.Values.kafka.namespace .name) -}}
{{- $fullname := printf "%s-%s" .root.Release.Name .name -}}
{{- if gt (len $fullname) 63 -}}
{{- fail (printf "%s is over 63 characters. Shorten the release's or the executor's name." $fullname) -}}
{{- end -}}
{{- $derived := dict "role" .role "name" .name "fullname" $fullname "kafkaUser" $user "kafkaSecret" ($c.kafkaSecret | default $user) -}}
{{- mergeOverwrite $c $derived | toYaml -}}
{{- end -}}

{{- define "toolbus.releaseLabels" -}}
app.kubernetes.io/name: toolbus
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Here and below, the argument has root and the component c. */}}
{{- define "toolbus.labels" -}}
{{ include "toolbus.releaseLabels" .root }}
app.kubernetes.io/component: {{ .c.name }}
{{- end -}}

{{- define "toolbus.metadata" -}}
name: {{ .c.fullname }}
labels: {{- include "toolbus.labels" . | nindent 2 }}
{{- end -}}

{{/* A tool's name as its topic has it: the same as wire/ids.py does. */}}
{{- define "toolbus.portableName" -}}
{{- if regexMatch "^[A-Za-z_][A-Za-z0-9_-]{0,63}$" . -}}
{{ . }}
{{- else -}}
{{- $stem := regexReplaceAll "[^A-Za-z0-9_-]" (regexReplaceAll "^([0-9-])" . "_${1}") "_" -}}
{{ trunc 55 $stem }}_{{ sha256sum . | trunc 8 }}
{{- end -}}
{{- end -}}
