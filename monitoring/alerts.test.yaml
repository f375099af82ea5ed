# promtool test rules monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy fleet raises nothing
    interval: 1m
    input_series:
      - {series: 'towline_clusters{state="available"}', values: 40x120}
      - {series: 'towline_clusters{state="unreachable"}', values: 0x120}
      - {series: 'towline_leader{job="hub", instance="a"}', values: 1x120}
      - {series: 'towline_leader{job="hub", instance="b"}', values: 0x120}
      - {series: 'towline_route_failures_total{hop="proxy"}', values: 0x60 3x60}
      - {series: 'towline_reconciles_total{controller="work", outcome="success"}', values: 0+10x120}
      - {series: 'towline_reconciles_total{controller="work", outcome="failure"}', values: 0+1x120}
      - {series: 'towline_drift_repairs_total{cause="edited"}', values: 0x60 2x60}
      - {series: 'towline_certificate_expiry_timestamp_seconds{certificate="agent"}', values: 3600+60x120}
      - {series: 'towline_certificate_expiry_timestamp_seconds{certificate="fleet"}', values: 86400x120}
      - {series: towline_unapplied_works, values: 0x60 3x5 0x54}
      - {series: 'towline_panics_total{controller="work"}', values: 0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'towline_clusters{state="available"}', values: 3x1600}
      - {series: 'towline_clusters{state="unreachable"}', values: 40x1600}
      - {series: 'towline_clusters{state="pending"}', values: 1x1600}
      - {series: 'towline_leader{job="hub"}', values: 0x1600}
      - {series: 'towline_route_failures_total{hop="proxy"}', values: 0+6x1600}
      - {series: 'towline_reconciles_total{controller="work", outcome="failure"}', values: 0+6x1600}
      - {series: 'towline_queue_depth{controller="work"}', values: 500x1600}
      - {series: 'towline_delivery_duration_seconds_bucket{le="32.805"}', values: 0x1600}
      - {series: 'towline_delivery_duration_seconds_bucket{le="+Inf"}', values: 0+1x1600}
      - {series: 'towline_drift_repairs_total{cause="edited"}', values: 0+1x1600}
      - {series: 'towline_certificate_expiry_timestamp_seconds{certificate="agent"}', values: 100000x1600}
      - {series: towline_unapplied_works, values: 1x1600}
      - {series: 'towline_panics_total{controller="work"}', values: 0+1x1600}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 26h
        exp_samples: [{labels: '{}', value: 12}]
    alert_rule_test:
      - alertname: TowlineMostClustersUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Most of the fleet is unreachable: 40 clusters."
              description: They may share a proxy. Run `towline status` on the hub.
  - name: a hub whose pods have all gone has no leader
    interval: 1m
    input_series:
      - {series: 'towline_leader{job="hub"}', values: 1x10 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="TowlineNoLeader"}', value: 1}]
