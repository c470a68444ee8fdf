{{/* Also takes `scaling` and the executor's `service`. */}}
{{- define "toolbus.scaler" -}}
{{- $kafka := .root.Values.kafka -}}
{{- $topics := list -}}
{{- range .c.tools }}{{ $topics = append $topics (include "toolbus.portableName" .) }}{{ end -}}
{{- $kits := concat (.c.toolkits | default list) (keys (.c.mcpServers | default dict) | sortAlpha) -}}
{{- if .c.sidecar }}{{ $kits = append $kits .service }}{{ end -}}
{{- range $kits }}{{ $topics = append $topics (printf "kit--%s" (include "toolbus.portableName" .)) }}{{ end -}}
{{- if not $topics -}}
{{- fail (printf "Executor %s scales by its topics. List its `tools` or `toolkits`, or turn its autoscaling off." .service) -}}
{{- end -}}
{{- $secure := or $kafka.saslMechanism $kafka.caSecret $kafka.mutualTls -}}
{{- $mechanisms := dict "" "none" "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer" -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ .c.fullname }}}
  minReplicaCount: {{ .scaling.minReplicas }}
  maxReplicaCount: {{ .scaling.maxReplicas }}
  pollingInterval: {{ .scaling.pollingInterval }}
  cooldownPeriod: {{ .scaling.cooldownPeriod }}
  # A new executor must run once, to announce its tools and create their topics.
  initialCooldownPeriod: 300
  triggers:
    {{- range $topics }}
    - type: kafka
      metadata:
        bootstrapServers: {{ $kafka.bootstrapServers | quote }}
        consumerGroup: {{ printf "%s.executor.%s" $kafka.namespace $.service | quote }}
        topic: {{ printf "%s.tool.%s" $kafka.namespace . | quote }}
        lagThreshold: {{ $.scaling.lagThreshold | quote }}
        offsetResetPolicy: earliest
        sasl: {{ get $mechanisms $kafka.saslMechanism }}
        tls: {{ hasSuffix "SSL" $kafka.securityProtocol | ternary "enable" "disable" }}
      {{- if $secure }}
      authenticationRef: {name: {{ $.c.fullname }}}
      {{- end }}
    {{- end }}
{{- if $secure }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "toolbus.metadata" . | nindent 2 }}
spec:
  {{- if $kafka.saslMechanism }}
  env:
    - {parameter: username, name: TOOLBUS_KAFKA_USERNAME}
    {{- if $kafka.oauthTokenUrl }}
    - {parameter: oauthTokenEndpointUri, name: TOOLBUS_KAFKA_OAUTH_TOKEN_URL}
    {{- end }}
  {{- end }}
  secretTargetRef:
    {{- if $kafka.saslMechanism }}
    - {parameter: password, name: {{ .c.kafkaSecret | quote }}, key: password}
    {{- end }}
    {{- with $kafka.caSecret }}
    - {parameter: ca, name: {{ . | quote }}, key: ca.crt}
    {{- end }}
    {{- if $kafka.mutualTls }}
    - {parameter: cert, name: {{ .c.kafkaSecret | quote }}, key: user.crt}
    - {parameter: key, name: {{ .c.kafkaSecret | quote }}, key: user.key}
    {{- end }}
{{- end }}
{{- end -}}
