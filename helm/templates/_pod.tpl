{{- define "toolbus.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* Also takes args, and `config` if the component has a ConfigMap of its name. */}}
{{- define "toolbus.pod" -}}
{{- $kafka := .root.Values.kafka -}}
{{- $secrets := dict "kafka-ca" $kafka.caSecret "kafka-user" (ternary .c.kafkaSecret "" $kafka.mutualTls) "secrets" .c.secretFiles "tokens" .c.tokensSecret -}}
{{- $volumes := dict -}}
{{- range $name, $secret := $secrets }}
{{- if $secret }}{{ $_ := set $volumes $name (dict "secret" (dict "secretName" $secret)) }}{{ end }}
{{- end }}
{{- if .config }}{{ $_ := set $volumes "config" (dict "configMap" (dict "name" .c.fullname)) }}{{ end -}}
# A Service's variables, such as TOOLBUS_GATEWAY_PORT, would look like settings.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ add .c.drain 20 }}
{{- with .c.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with .c.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson .c.nodeSelector }}
tolerations: {{ toJson .c.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "toolbus.labels" . | nindent 8 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .c.sidecar }}
# As a native sidecar it stops last, and so outlasts the drain.
initContainers:
  - {{ mergeOverwrite (dict "name" "tools" "restartPolicy" "Always" "securityContext" (include "toolbus.confinement" . | fromYaml)) .container | toJson }}
{{- end }}
containers:
  - name: toolbus
    image: {{ .c.image | quote }}
    imagePullPolicy: {{ .c.imagePullPolicy }}
    command: [toolbus]
    args: {{ toJson .args }}
    env: {{- include "toolbus.environment" . | indent 6 }}
    resources: {{ toJson .c.resources }}
    securityContext: {{- include "toolbus.confinement" . | nindent 6 }}
    {{- if ne .c.role "operator" }}
    ports:
      - {name: http, containerPort: 8080}
    startupProbe:
      httpGet: {path: /healthz, port: http}
      periodSeconds: 2
      timeoutSeconds: 5
      failureThreshold: 90
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 5
      timeoutSeconds: 5
    {{- end }}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      {{- range $name, $_ := $volumes }}
      - {name: {{ $name }}, mountPath: /etc/toolbus/{{ $name }}, readOnly: true}
      {{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- range $name, $source := $volumes }}
  - {{ set $source "name" $name | toJson }}
  {{- end }}
{{- end -}}
