global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: cacheserver
    authorization:
      credentials_file: /secrets/metrics-token
    static_configs:
      - targets: ["cacheserver:8080"]
