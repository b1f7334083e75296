groups:
  - name: polylogit
    rules:
      - alert: PolylogitDown
        expr: absent(up{job="polylogit"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.

      # A stopped container leaves DNS, so it has no `up` of 0 to alert on.
      - alert: PolylogitOneReplicaLeft
        expr: sum(up{job="polylogit"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Only one replica answers.

      - alert: PolylogitServerErrors
        expr: >-
          sum(rate(polylogit_requests_total{status=~"5.."}[5m]))
          / sum(rate(polylogit_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of predictions fail or are refused for overload.

      - alert: PolylogitRejectedRequests
        expr: >-
          sum(rate(polylogit_requests_total{status=~"4.."}[5m]))
          / sum(rate(polylogit_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of requests are rejected. A client's columns may have changed.

      - alert: PolylogitSlow
        expr: >-
          histogram_quantile(0.99, sum by (model, le) (rate(polylogit_request_duration_seconds_bucket[5m])))
          > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile latency of {{ $labels.model }} is over 250 ms."

      # The second half catches the first file of a new model, whose counter appears at 1.
      - alert: PolylogitModelNotLoaded
        expr: >-
          sum by (model) (
            increase(polylogit_reloads_total{outcome="failed"}[15m]) > 0
            or polylogit_reloads_total{outcome="failed"} unless polylogit_reloads_total offset 15m
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A file of {{ $labels.model }} could not be loaded. GET /models says why."

      - alert: PolylogitRoutingNotInForce
        expr: min by (model) (polylogit_routing_in_force) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A replica does not follow the routing.json of {{ $labels.model }}. GET /models says why."

      - alert: PolylogitLiveVersionsDiffer
        expr: count by (model) (count by (model, version) (polylogit_routing_share{role="live"})) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The replicas have different versions of {{ $labels.model }} live. `polylogit route` names one."

      - alert: PolylogitStoreUnreadable
        expr: max(polylogit_unreadable_paths) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot read its models' folder or bucket, so it would miss a rollback. Its log says why.

      - alert: PolylogitReplicasDisagree
        expr: count by (model, version) (count by (model, version, digest) (polylogit_model_info)) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replicas serve different files as version {{ $labels.version }} of {{ $labels.model }}."

      - alert: PolylogitDrift
        expr: count by (model) (max by (model, feature) (polylogit_drift_drifted) == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Columns of {{ $labels.model }} that have drifted from training: {{ $value }}."

      - alert: PolylogitLogNotWritten
        expr: sum(increase(polylogit_prediction_log_failures_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The prediction log cannot be written. Once its lines fill --max-queue, predictions are refused.

  # Quality on feedback, over all replicas and their restarts.
  - name: polylogit-quality
    interval: 1m
    rules:
      - record: version:polylogit_feedback_rows:increase1h
        expr: sum by (model, version) (increase(polylogit_feedback_rows_total[1h]))

      - record: version:polylogit_feedback_accuracy:ratio1h
        expr: >-
          sum by (model, version) (increase(polylogit_feedback_correct_total[1h]))
          / (version:polylogit_feedback_rows:increase1h > 0)

      - record: version:polylogit_feedback_log_loss:mean1h
        expr: >-
          sum by (model, version) (increase(polylogit_feedback_log_loss_total[1h]))
          / (
            version:polylogit_feedback_rows:increase1h
            - sum by (model, version) (increase(polylogit_feedback_unknown_labels_total[1h]))
            > 0
          )

      # Of whichever version is live, so that a new one is compared with those before it.
      - record: model:polylogit_feedback_rows:increase1h
        expr: >-
          sum by (model) (
            version:polylogit_feedback_rows:increase1h
            and on (model, version) polylogit_routing_share{role="live"}
          )

      - record: model:polylogit_feedback_correct:increase1h
        expr: >-
          sum by (model) (
            increase(polylogit_feedback_correct_total[1h])
            and on (model, version) polylogit_routing_share{role="live"}
          )

      # The week before this hour, if that has 100 rows. Each row is in 60 of the samples that are summed.
      - record: model:polylogit_feedback_accuracy:ratio7d
        expr: >-
          sum_over_time(model:polylogit_feedback_correct:increase1h[7d] offset 1h)
          / (sum_over_time(model:polylogit_feedback_rows:increase1h[7d] offset 1h) >= 100 * 60)

      # By five points, and by three standard errors more, so that chance does not set it off.
      - alert: PolylogitQualityFell
        expr: >-
          model:polylogit_feedback_correct:increase1h / (model:polylogit_feedback_rows:increase1h >= 100)
          < model:polylogit_feedback_accuracy:ratio7d - 0.05 - 3 * sqrt(
            model:polylogit_feedback_accuracy:ratio7d * clamp_min(1 - model:polylogit_feedback_accuracy:ratio7d, 0)
            / model:polylogit_feedback_rows:increase1h
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The accuracy of {{ $labels.model }} on the last hour's feedback is {{ $value | humanizePercentage }},
            well below that of the week before.
