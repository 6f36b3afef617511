global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: paraserve
    # With API keys, add: authorization: {credentials_file: /path/to/one-key}
    static_configs: [{targets: ["paraserve:8080"]}]
