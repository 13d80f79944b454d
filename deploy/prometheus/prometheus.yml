global: {scrape_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: weir
    authorization: {credentials_file: /run/secrets/weir_token}
    static_configs:
      - targets: ["weir:9470"]
