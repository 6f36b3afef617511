# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: only the sick server alerts, and only after a while
    interval: 1m
    input_series:
      - {series: 'up{job="paraserve",instance="sick"}', values: "1 0x20"}
      - {series: 'up{job="paraserve",instance="well"}', values: "1 0 1x19"}
      - {series: 'paraserve_requests_total{instance="sick",status="OK"}', values: "0+100x20"}
      - {series: 'paraserve_requests_total{instance="sick",status="INTERNAL"}', values: "0+2x20"}
      - {series: 'paraserve_requests_total{instance="sick",status="RESOURCE_EXHAUSTED"}', values: "0+1x20"}
      - {series: 'paraserve_requests_total{instance="well",status="OK"}', values: "0+1000x20"}
      - {series: 'paraserve_requests_total{instance="well",status="INTERNAL"}', values: "0+2x20"}
      - {series: 'paraserve_requests_total{instance="well",status="INVALID_ARGUMENT"}', values: "0+500x20"}
      - {series: 'paraserve_requests_total{instance="well",status="RESOURCE_EXHAUSTED"}', values: "0x8 50x12"}
      - {series: 'paraserve_saturation_ratio{instance="sick",limit="streams"}', values: "0.9x20"}
      - {series: 'paraserve_saturation_ratio{instance="well",limit="streams"}', values: "0.7x20"}
      - {series: 'paraserve_stream_lag_seconds_bucket{instance="sick",result="interim",le="1"}', values: "0+90x20"}
      - {series: 'paraserve_stream_lag_seconds_bucket{instance="sick",result="interim",le="2.5"}', values: "0+100x20"}
      - {series: 'paraserve_stream_lag_seconds_bucket{instance="sick",result="interim",le="+Inf"}', values: "0+100x20"}
      - {series: 'paraserve_stream_lag_seconds_bucket{instance="well",result="interim",le="1"}', values: "0+100x20"}
      - {series: 'paraserve_stream_lag_seconds_bucket{instance="well",result="interim",le="+Inf"}', values: "0+100x20"}
      - {series: 'paraserve_loop_lag_seconds_bucket{instance="sick",le="0.1"}', values: "0+50x20"}
      - {series: 'paraserve_loop_lag_seconds_bucket{instance="sick",le="1"}', values: "0+100x20"}
      - {series: 'paraserve_loop_lag_seconds_bucket{instance="sick",le="+Inf"}', values: "0+100x20"}
      - {series: 'paraserve_loop_lag_seconds_bucket{instance="well",le="0.1"}', values: "0+100x20"}
      - {series: 'paraserve_loop_lag_seconds_bucket{instance="well",le="+Inf"}', values: "0+100x20"}
      - {series: 'paraserve_model_info{instance="sick",model="odd",rebuilt="false"}', values: "1x20"}
      - {series: 'paraserve_model_info{instance="well",model="usual",rebuilt="true"}', values: "1x20"}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="sick",alertname="ParaserveModelNotRebuilt"}', value: 1}
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="sick",alertname="ParaserveDown"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveFailing"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveRefusing"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveNearLimit"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveStreamsLagging"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveWorkersLate"}', value: 1}
          - {labels: '{instance="sick",alertname="ParaserveModelNotRebuilt"}', value: 1}
    alert_rule_test:
      - alertname: ParaserveNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, limit: streams}
            exp_annotations: {summary: sick is near its streams limit.}
