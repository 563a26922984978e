global:
  scrape_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # On one machine or a VM cluster's head. Give the runs monitor.targets=/var/lib/tagc/targets.
  - job_name: tagc
    file_sd_configs:
      - files: [/var/lib/tagc/targets/targets-*.json]
