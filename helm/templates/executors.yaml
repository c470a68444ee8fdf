{{- range $service, $values := .Values.executors }}
{{- $c := include "toolbus.component" (dict "root" $ "role" "executor" "name" (printf "executor-%s" $service) "values" $values) | fromYaml }}
{{- $scaling := mergeOverwrite (deepCopy $.Values.autoscaling) ($c.autoscaling | default dict) }}
{{- $given := dict "root" $ "c" $c "service" $service "scaling" $scaling "scaled" $scaling.enabled }}
{{- $args := list "executor" $c.app (printf "--service=%s" $service) | compact }}
{{- with $c.mcpServers }}
{{- $args = append $args "--mcp=/etc/toolbus/config/config.json" }}
{{- $_ := set $given "config" (dict "mcpServers" .) }}
{{- end }}
{{- with $c.sidecar }}{{ $args = append $args (printf "--sidecar=%s" .url) }}{{ end }}
---
{{ include "toolbus.service" (set $given "args" $args) }}
{{- if $scaling.enabled }}
---
{{ include "toolbus.scaler" $given }}
{{- end }}
{{- end }}
