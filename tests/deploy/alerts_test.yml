# For `promtool test rules`. Each case lists every alert that fires, so it also shows that no other does.
rule_files: [../../deploy/monitoring/alerts.yml]

tests:
  - name: a healthy stack
    interval: 1m
    input_series:
      - &first {series: 'up{job="polylogit", instance="a"}', values: 1x30}
      - &second {series: 'up{job="polylogit", instance="b"}', values: 1x30}
      - &good {series: 'polylogit_requests_total{status="200"}', values: 0+1000x30}
      - {series: 'polylogit_requests_total{status="503"}', values: 0+5x30}
      - {series: 'polylogit_requests_total{status="422"}', values: 0+50x30}
      - {series: 'polylogit_request_duration_seconds_bucket{model="m", le="0.1"}', values: 0+1000x30}
      - {series: 'polylogit_request_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+1000x30}
      - {series: 'polylogit_reloads_total{model="m", outcome="failed"}', values: 0x30}
      - {series: 'polylogit_reloads_total{model="long ago", outcome="failed"}', values: 1x30}
      - {series: 'polylogit_model_info{model="m", version="1", digest="x", instance="a"}', values: 1x30}
      - {series: 'polylogit_model_info{model="m", version="1", digest="x", instance="b"}', values: 1x30}
      - {series: 'polylogit_drift_drifted{model="m", feature="f"}', values: 0x30}
      - {series: 'polylogit_routing_in_force{model="m", instance="a"}', values: 1x30}
      - {series: 'polylogit_routing_share{model="m", version="1", role="live", instance="a"}', values: 1x30}
      - {series: 'polylogit_routing_share{model="m", version="1", role="live", instance="b"}', values: 1x30}
      - {series: 'polylogit_routing_share{model="m", version="2", role="shadow", instance="b"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: no replica
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{alertname="PolylogitDown"}', value: 1}]

  - name: one replica
    interval: 1m
    input_series: [*first]
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="PolylogitOneReplicaLeft"}', value: 1}]

  - name: bad traffic
    interval: 1m
    input_series:
      - *first
      - *second
      - *good
      - {series: 'polylogit_requests_total{status="503"}', values: 0+30x30}
      - {series: 'polylogit_requests_total{status="422"}', values: 0+200x30}
      - {series: 'polylogit_request_duration_seconds_bucket{model="m", le="0.25"}', values: 0+900x30}
      - {series: 'polylogit_request_duration_seconds_bucket{model="m", le="1"}', values: 0+1000x30}
      - {series: 'polylogit_request_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+1000x30}
      - {series: 'polylogit_drift_drifted{model="m", feature="f"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PolylogitServerErrors"}', value: 1}
          - {labels: '{alertname="PolylogitRejectedRequests"}', value: 1}
          - {labels: '{alertname="PolylogitSlow", model="m"}', value: 1}
          - {labels: '{alertname="PolylogitDrift", model="m"}', value: 1}

  - name: bad files
    interval: 1m
    input_series:
      - *first
      - *second
      - {series: 'polylogit_reloads_total{model="old", outcome="failed"}', values: 0x20 1x10}
      - {series: 'polylogit_reloads_total{model="new", outcome="failed"}', values: _x20 1x10}
      - {series: 'polylogit_model_info{model="m", version="1", digest="x", instance="a"}', values: 1x30}
      - {series: 'polylogit_model_info{model="m", version="1", digest="y", instance="b"}', values: 1x30}
      - {series: 'polylogit_unreadable_paths{instance="a"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PolylogitModelNotLoaded", model="old"}', value: 1}
          - {labels: '{alertname="PolylogitModelNotLoaded", model="new"}', value: 1}
          - {labels: '{alertname="PolylogitReplicasDisagree", model="m"}', value: 1}
          - {labels: '{alertname="PolylogitStoreUnreadable"}', value: 1}

  - name: a routing that has been out of force for hours
    interval: 1m
    input_series:
      - {series: 'up{job="polylogit", instance="a"}', values: 1x180}
      - {series: 'up{job="polylogit", instance="b"}', values: 1x180}
      - {series: 'polylogit_routing_in_force{model="m", instance="a"}', values: 1x180}
      - {series: 'polylogit_routing_in_force{model="m", instance="b"}', values: 0x180}
      - {series: 'polylogit_routing_share{model="m", version="1", role="live", instance="a"}', values: 1x180}
      - {series: 'polylogit_routing_share{model="m", version="2", role="live", instance="b"}', values: 1x180}
    promql_expr_test:
      - expr: *firing
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="PolylogitRoutingNotInForce", model="m"}', value: 1}
          - {labels: '{alertname="PolylogitLiveVersionsDiffer", model="m"}', value: 1}

  - name: a prediction log that fails for a moment, and later for good
    interval: 1m
    input_series:
      - *first
      - *second
      - {series: 'polylogit_prediction_log_failures_total{instance="a"}', values: 0x5 10x13 70+60x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="PolylogitLogNotWritten"}', value: 1}]

  - name: quality adds up replicas, one of which restarts
    interval: 1m
    input_series:
      - {series: 'polylogit_feedback_rows_total{model="m", version="1", instance="a"}', values: 0+30x90}
      - {series: 'polylogit_feedback_correct_total{model="m", version="1", instance="a"}', values: 0+27x90}
      - {series: 'polylogit_feedback_log_loss_total{model="m", version="1", instance="a"}', values: 0+6x90}
      - {series: 'polylogit_feedback_unknown_labels_total{model="m", version="1", instance="a"}', values: 0x90}
      - {series: 'polylogit_feedback_rows_total{model="m", version="1", instance="b"}', values: 0+10x60 10+10x29}
      - {series: 'polylogit_feedback_correct_total{model="m", version="1", instance="b"}', values: 0+5x60 5+5x29}
      - {series: 'polylogit_feedback_log_loss_total{model="m", version="1", instance="b"}', values: 0+10x60 10+10x29}
      - {series: 'polylogit_feedback_unknown_labels_total{model="m", version="1", instance="b"}', values: 0+8x60 8+8x29}
    promql_expr_test:
      - expr: round(version:polylogit_feedback_rows:increase1h)
        eval_time: 90m
        exp_samples: [{labels: '{model="m", version="1"}', value: 2400}]
      - expr: round(100 * version:polylogit_feedback_accuracy:ratio1h)
        eval_time: 90m
        exp_samples: [{labels: '{model="m", version="1"}', value: 80}]
      - expr: round(100 * version:polylogit_feedback_log_loss:mean1h)
        eval_time: 90m
        exp_samples: [{labels: '{model="m", version="1"}', value: 50}]

  - name: quality falls
    interval: 1m
    input_series:
      - {series: 'up{job="polylogit", instance="a"}', values: 1x300}
      - {series: 'up{job="polylogit", instance="b"}', values: 1x300}
      # From 90% to 70%, after four hours.
      - {series: 'polylogit_feedback_rows_total{model="worn", version="1"}', values: 0+10x300}
      - {series: 'polylogit_feedback_correct_total{model="worn", version="1"}', values: 0+9x240 2167+7x59}
      - {series: 'polylogit_routing_share{model="worn", version="1", role="live"}', values: 1x300}
      # A version of 70% goes live in place of one of 90%.
      - {series: 'polylogit_feedback_rows_total{model="swapped", version="1"}', values: 0+10x300}
      - {series: 'polylogit_feedback_correct_total{model="swapped", version="1"}', values: 0+9x300}
      - {series: 'polylogit_feedback_rows_total{model="swapped", version="2"}', values: _x240 0+10x60}
      - {series: 'polylogit_feedback_correct_total{model="swapped", version="2"}', values: _x240 0+7x60}
      - {series: 'polylogit_routing_share{model="swapped", version="1", role="live"}', values: 1x240 stale}
      - {series: 'polylogit_routing_share{model="swapped", version="2", role="live"}', values: _x241 1x59}
      # The version of 70% is not live.
      - {series: 'polylogit_feedback_rows_total{model="shadowed", version="1"}', values: 0+10x300}
      - {series: 'polylogit_feedback_correct_total{model="shadowed", version="1"}', values: 0+9x300}
      - {series: 'polylogit_feedback_rows_total{model="shadowed", version="2"}', values: _x240 0+10x60}
      - {series: 'polylogit_feedback_correct_total{model="shadowed", version="2"}', values: _x240 0+7x60}
      - {series: 'polylogit_routing_share{model="shadowed", version="1", role="live"}', values: 1x300}
      # From 90% to 80% on 120 rows, which may be chance.
      - {series: 'polylogit_feedback_rows_total{model="small", version="1"}', values: 0+2x300}
      - {series: 'polylogit_feedback_correct_total{model="small", version="1"}', values: 0+1.8x240 433.6+1.6x59}
      - {series: 'polylogit_routing_share{model="small", version="1", role="live"}', values: 1x300}
      # No more feedback comes.
      - {series: 'polylogit_feedback_rows_total{model="quiet", version="1"}', values: 0+10x200 2000x99}
      - {series: 'polylogit_feedback_correct_total{model="quiet", version="1"}', values: 0+9x200 1800x99}
      - {series: 'polylogit_routing_share{model="quiet", version="1", role="live"}', values: 1x300}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4h, exp_samples: []}
      - expr: *firing
        eval_time: 5h
        exp_samples:
          - {labels: '{alertname="PolylogitQualityFell", model="worn"}', value: 1}
          - {labels: '{alertname="PolylogitQualityFell", model="swapped"}', value: 1}
