# values-example.yaml shows a whole deployment, and docs/kubernetes.md explains it.

kafka:
  bootstrapServers: kafka:9092
  # Prefixes every topic and group.
  namespace: toolbus
  # Of new topics. That of a namespace cannot change later.
  partitions: 8
  createTopics: true
  # PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
  securityProtocol: PLAINTEXT
  # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER. Each user's Secret then has `password`.
  saslMechanism: ""
  oauthTokenUrl: ""
  # A Secret with `ca.crt`, if the brokers' certificates are not publicly trusted.
  caSecret: ""
  # Each user's Secret has `user.crt` and `user.key`.
  mutualTls: false

# A Secret with `key`. All get it but the executors.
signingKeySecret: ""
# An s3://, gs:// or az:// URL for large results. Without one they go to Kafka.
blobs: ""

# Each role and executor starts from these, and may set any of them itself.
defaults:
  # Build it from the repository's Dockerfile. No image is published.
  image: toolbus:0.1.0
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  replicas: 2
  # Seconds that running work may take after SIGTERM. Keep it above the longest timeout.
  drain: 60
  logLevel: info
  # `<kafka.namespace>-<role>`, as `toolbus topics plan` names it, if empty.
  kafkaUser: ""
  # The user's name, if empty.
  kafkaSecret: ""
  env: {}
  # Variables from Secrets, as VARIABLE: {name: SECRET, key: KEY}.
  secretEnv: {}
  # A Secret whose keys `context.secret` reads as files.
  secretFiles: ""
  serviceAccountName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

aggregator:
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}

modelWorker:
  # Needed only for guards, approval rules and scripted models.
  app: ""
  concurrency: 128
  drain: 120

gateway:
  enabled: false
  # A Secret with `tokens.json`. The gateway does not start without one.
  tokensSecret: ""
  # A Secret with `url` and `secret`.
  webhookSecret: ""

# By name. Each has `app`, `mcpServers` or `sidecar`, and for autoscaling `tools` or `toolkits`.
executors: {}

autoscaling:
  # Needs KEDA. An executor may set its own `autoscaling`.
  enabled: false
  minReplicas: 0
  maxReplicas: 8
  # Waiting calls for each replica.
  lagThreshold: 16
  pollingInterval: 10
  cooldownPeriod: 300

# By name, with the arguments of `Agent`. They are applied after each install and upgrade.
agents: {}

applyAgents:
  # An APP in the image, for agents that need code.
  app: ""

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For your Prometheus to select them by.
  labels: {}
  costAlertDollarsPerHour: 50
