# For a Prometheus in the namespace of ../kubernetes/deployment.yaml. Each pod is a target of its own.
# Mount the key WEIR_TOKEN of the Secret weir at /run/secrets/weir_token, and change `default` to your namespace.
global: {scrape_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: weir
    authorization: {credentials_file: /run/secrets/weir_token}
    dns_sd_configs:
      - {names: [_http._tcp.weir.default.svc.cluster.local]}
