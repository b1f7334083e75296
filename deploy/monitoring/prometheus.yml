global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  # Each replica has counts of its own, so each is asked, and not the proxy.
  - job_name: polylogit
    dns_sd_configs:
      - {names: [replica], type: A, port: 8080, refresh_interval: 5s}
    authorization:
      credentials_file: /tmp/api-key
