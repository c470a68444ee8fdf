global:
  scrape_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: toolbus
    # By name, so that each replica of a scaled service is found.
    dns_sd_configs:
      - names: [aggregator, model-worker, stock, pricing, quotes, gateway]
        type: A
        port: 8080
