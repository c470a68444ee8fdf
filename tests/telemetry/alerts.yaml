# For `promtool test rules`. Each alert is quiet at first, and fires later.
rule_files: [../../helm/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'toolbus_tool_calls_queued{tool="a"}', values: 3x30}
      - {series: 'toolbus_tool_replicas{tool="a"}', values: 1x5 0x24}
    alert_rule_test:
      - {alertname: ToolbusToolHasNoReplica, eval_time: 5m}
      - alertname: ToolbusToolHasNoReplica
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, tool: a}
            exp_annotations: {summary: "Calls wait for a, which has no replica."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_tool_calls_total{tool="a", status="unknown"}', values: 0x5 1x24}
    alert_rule_test:
      - {alertname: ToolbusUnknownOutcome, eval_time: 5m}
      - alertname: ToolbusUnknownOutcome
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, tool: a}
            exp_annotations: {summary: "Nobody knows whether a call to a took effect."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_checkpoint_age_seconds', values: 1x5 60+60x24}
    alert_rule_test:
      - {alertname: ToolbusAggregatorStalled, eval_time: 5m}
      - alertname: ToolbusAggregatorStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "An aggregator is paused, or cannot store its state."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_consumer_lag{group="aggregator"}', values: 0x5 stale}
    alert_rule_test:
      - {alertname: ToolbusAggregatorAbsent, eval_time: 5m}
      - alertname: ToolbusAggregatorAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, group: aggregator}
            exp_annotations: {summary: "No aggregator is up and able to reach Kafka."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_consumer_lag{group="model-worker"}', values: 20x10 500x20}
      - {series: 'toolbus_consumer_lag{group="aggregator"}', values: 5000x30}
    alert_rule_test:
      - {alertname: ToolbusRoleBehind, eval_time: 10m}
      - alertname: ToolbusRoleBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, group: model-worker}
            exp_annotations: {summary: "Work is piling up for the model-worker."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_tool_calls_total{tool="a", status="ok"}', values: 0+10x40}
      - {series: 'toolbus_tool_calls_total{tool="a", status="error"}', values: 0+1x20 30+10x19}
    alert_rule_test:
      - {alertname: ToolbusToolErrors, eval_time: 20m}
      - alertname: ToolbusToolErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, tool: a}
            exp_annotations: {summary: "Over a quarter of the calls to a fail."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_model_errors_total{model="m"}', values: 0+1x20 30+10x19}
    alert_rule_test:
      - {alertname: ToolbusModelErrors, eval_time: 20m}
      - alertname: ToolbusModelErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: "Calls to m keep failing."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_runs_total{agent="a", status="completed"}', values: 0+20x40}
      - {series: 'toolbus_runs_total{agent="a", status="failed"}', values: 0+1x20 30+10x19}
    alert_rule_test:
      - {alertname: ToolbusRunsFailing, eval_time: 20m}
      - alertname: ToolbusRunsFailing
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: critical, agent: a}
            exp_annotations: {summary: "Over a tenth of the runs of a fail."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_model_cost_dollars_total', values: 0+0.5x70 40+5x19}
    alert_rule_test:
      - {alertname: ToolbusCostHigh, eval_time: 70m}
      - alertname: ToolbusCostHigh
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Models cost more than expected in the last hour."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_approval_oldest_age_seconds', values: 86000+60x30}
    alert_rule_test:
      - {alertname: ToolbusApprovalWaiting, eval_time: 5m}
      - alertname: ToolbusApprovalWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A call has waited over a day for approval."}
  - interval: 1m
    input_series:
      - {series: 'toolbus_dead_letters_total', values: 0x5 1x24}
    alert_rule_test:
      - {alertname: ToolbusDeadLetters, eval_time: 5m}
      - alertname: ToolbusDeadLetters
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Records were unreadable or not signed."}
