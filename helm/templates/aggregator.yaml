{{- $c := include "toolbus.component" (dict "root" . "role" "aggregator" "name" "aggregator" "values" .Values.aggregator) | fromYaml -}}
{{ include "toolbus.service" (dict "root" . "c" $c "args" (list "aggregator")) }}
