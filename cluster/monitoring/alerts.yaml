groups:
  - name: tagc
    rules:
      # The driver reports restarts while it lives, so this also fires for a run that has no workers.
      - alert: TagcStalled
        expr: max by (run) (tagc_restarts_total) unless sum by (run) (increase(tagc_steps_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has stopped taking steps."

      # The run ends at once, so this looks back.
      - alert: TagcLossNotFinite
        expr: count by (run) (last_over_time(tagc_loss[1h]) * 0 != 0)
        labels: {severity: critical}
        annotations:
          summary: "A loss of {{ $labels.run }} is not finite. The run has stopped, and kept its last good checkpoint."

      - alert: TagcCheckpointStale
        expr: max by (run) (tagc_checkpoint_age_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has no checkpoint from the last half hour. Is its storage down?"

      # For nightly training, once there have been runs for more than a day.
      - alert: TagcNoRecentSuccess
        expr: >-
          count(last_over_time(tagc_restarts_total[2w] offset 26h))
          unless count(last_over_time(tagc_last_success_timestamp_seconds[26h]))
        labels: {severity: critical}
        annotations:
          summary: No run has saved a model in the last 26 hours.
