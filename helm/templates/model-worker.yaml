{{- $c := include "toolbus.component" (dict "root" . "role" "model-worker" "name" "model-worker" "values" .Values.modelWorker) | fromYaml -}}
{{- $args := list "model-worker" $c.app (printf "--concurrency=%d" (int $c.concurrency)) | compact -}}
{{ include "toolbus.service" (dict "root" . "c" $c "args" $args) }}
