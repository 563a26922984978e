# For promtool: each alert fires for the run that has its fault, and for no other.
rule_files: [../cluster/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'tagc_restarts_total{run="well",rank="driver"}', values: 0x60}
      - {series: 'tagc_steps_total{run="well",rank="0"}', values: 0+9x60}
      - {series: 'tagc_loss{run="well",rank="0",term="kl"}', values: 1x60}
      - {series: 'tagc_checkpoint_age_seconds{run="well",rank="0"}', values: 4x60}
      - {series: 'tagc_restarts_total{run="stuck",rank="driver"}', values: 0x60}
      - {series: 'tagc_steps_total{run="stuck",rank="0"}', values: 7x60}
      - {series: 'tagc_checkpoint_age_seconds{run="stuck",rank="0"}', values: 0+60x60}
      - {series: 'tagc_restarts_total{run="no workers",rank="driver"}', values: 0x60}
      - {series: 'tagc_loss{run="nan",rank="0",term="kl"}', values: 1 NaN}
      - {series: 'tagc_loss{run="inf",rank="0",term="kl"}', values: 1 Inf}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TagcStalled",run="stuck"}', value: 1}
          - {labels: '{alertname="TagcStalled",run="no workers"}', value: 1}
          - {labels: '{alertname="TagcCheckpointStale",run="stuck"}', value: 1}
          - {labels: '{alertname="TagcLossNotFinite",run="nan"}', value: 1}
          - {labels: '{alertname="TagcLossNotFinite",run="inf"}', value: 1}
  - interval: 1h
    input_series:
      - {series: 'tagc_restarts_total{run="monday",rank="0"}', values: "0"}
      - {series: 'tagc_last_success_timestamp_seconds{run="tuesday",rank="0"}', values: _x23 86400}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="TagcNoRecentSuccess"})', eval_time: 30h, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="TagcNoRecentSuccess"})', eval_time: 52h, exp_samples: [{value: 1}]}
