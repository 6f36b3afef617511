groups:
  - name: paraserve
    rules:
      - alert: ParaserveDown
        expr: up{job="paraserve"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: ParaserveFailing
        expr: >
          sum by (instance) (rate(paraserve_requests_total{status=~"INTERNAL|UNAVAILABLE"}[5m]))
          / sum by (instance) (rate(paraserve_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Over 1% of calls fail on {{ $labels.instance }}; its log has the causes."}

      - alert: ParaserveRefusing
        expr: sum by (instance) (rate(paraserve_requests_total{status="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} is full and refuses calls; add replicas."}

      - alert: ParaserveNearLimit
        expr: avg_over_time(paraserve_saturation_ratio[5m]) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its {{ $labels.limit }} limit."}

      - alert: ParaserveStreamsLagging
        expr: >
          histogram_quantile(0.99, sum by (instance, le)
            (rate(paraserve_stream_lag_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Live results on {{ $labels.instance }} come over a second late."}

      - alert: ParaserveWorkersLate
        expr: >
          histogram_quantile(0.9, sum by (instance, le)
            (rate(paraserve_loop_lag_seconds_bucket[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} reads its calls late; add workers or replicas."}

      - alert: ParaserveModelNotRebuilt
        expr: paraserve_model_info{rebuilt="false"}
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} runs unmodified, slowly and on the CPU."}
