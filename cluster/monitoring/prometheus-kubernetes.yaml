global:
  scrape_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # On Kubernetes, with one worker in a pod and monitor.port=9464.
  - job_name: tagc
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: tagc-metrics
        action: keep
