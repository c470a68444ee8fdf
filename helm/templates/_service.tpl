{{/* All that a role or an executor has. Takes what a pod does, and `scaled` if KEDA sets the replicas. */}}
{{- define "toolbus.service" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
spec:
  {{- if not .scaled }}
  replicas: {{ .c.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "toolbus.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "toolbus.labels" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (toJson .config | sha256sum)) .c.podAnnotations | toJson }}
    spec: {{- include "toolbus.pod" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
spec:
  selector: {{- include "toolbus.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "toolbus.labels" . | nindent 6 }}
{{- if .config }}
---
{{ include "toolbus.config" . }}
{{- end }}
{{- end -}}

{{- define "toolbus.config" -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
data:
  config.json: {{ toJson .config | toJson }}
{{- end -}}
