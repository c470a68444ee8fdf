{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "toolbus.releaseLabels" . | fromYaml) $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "toolbus.releaseLabels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: 15s}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "[1h])) > 50" (printf "[1h])) > %v" $monitoring.costAlertDollarsPerHour) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  toolbus.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
