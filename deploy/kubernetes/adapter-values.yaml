# Values for the prometheus-adapter Helm chart. Prometheus must label series with namespace and pod.
rules:
  custom:
    - seriesQuery: paraserve_saturation_ratio{namespace!="",pod!=""}
      resources: {template: <<.Resource>>}
      name: {as: paraserve_live_saturation}
      metricsQuery: max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>,limit="streams"}[1m]))
    - seriesQuery: paraserve_saturation_ratio{namespace!="",pod!=""}
      resources: {template: <<.Resource>>}
      name: {as: paraserve_queue_saturation}
      metricsQuery: max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>,limit="queue"}[1m]))
