# Prometheus alert rules for Towline's hub, agents and operator. docs/monitoring.md explains them.
groups:
  - name: towline
    rules:
      - alert: TowlineMostClustersUnreachable
        expr: >-
          max without (state) (towline_clusters{state="unreachable"}) > 1
          and max without (state) (towline_clusters{state="unreachable"})
          > sum without (state) (towline_clusters{state=~"available|unavailable"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Most of the fleet is unreachable: {{ $value }} clusters."
          description: They may share a proxy. Run `towline status` on the hub.
      - alert: TowlineClustersDown
        expr: towline_clusters{state=~"unreachable|unavailable"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clusters that are {{ $labels.state }}: {{ $value }}."
          description: Run `towline status` on the hub, then `towline doctor` on one of them.
      - alert: TowlineJoinsWaiting
        expr: towline_clusters{state=~"pending|joining"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Clusters that have been {{ $labels.state }} for an hour: {{ $value }}."
          description: Run `towline doctor` on the hub.
      - alert: TowlineNoLeader
        # Also for a day after all of a job's processes have gone, and their metrics with them.
        expr: >-
          max by (job, namespace) (last_over_time(towline_leader[1d]))
          unless max by (job, namespace) (towline_leader) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process of {{ $labels.job }} runs its controllers."
          description: Look at its pods. A running one logs why it cannot hold its lease.
      - alert: TowlineRouteFailing
        expr: rate(towline_route_failures_total{hop!="authorization"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests fail at this hop: {{ $labels.hop }}."
          description: Run `towline doctor` on that cluster.
      - alert: TowlineReconcilesFailing
        expr: >-
          sum without (outcome) (rate(towline_reconciles_total{outcome="failure"}[5m]))
          / sum without (outcome) (rate(towline_reconciles_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most passes of the {{ $labels.controller }} controller fail."
          description: Its log names the object and the step.
      - alert: TowlineInternalError
        expr: increase(towline_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.controller }} controller has hit a bug in Towline."
          description: Other objects are not affected. Its log and an InternalError Event name the object.
      - alert: TowlineQueueBacklog
        expr: towline_queue_depth > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.controller }} controller is behind."
          description: Its API server may be slow, or throttling it.
      - alert: TowlineDeliverySlow
        expr: histogram_quantile(0.9, rate(towline_delivery_duration_seconds_bucket[10m])) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Works take over 30 s to be applied.
          description: Look for a slow admission webhook or a missing CRD on that cluster.
      - alert: TowlineWorksUnapplied
        expr: towline_unapplied_works > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Works that are not applied: {{ $value }}."
          description: Run `towline status` on the hub.
      - alert: TowlineConstantDrift
        expr: sum without (cause) (increase(towline_drift_repairs_total[30m])) > 5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing what the agent delivers.
          description: The DriftRepaired Events in the cluster's namespace on the hub name the objects.
      - alert: TowlineCertificateExpiring
        # A short-lived one is always within a week, so it must also be past the point of renewal.
        expr: >-
          min by (job, namespace, certificate) (towline_certificate_expiry_timestamp_seconds - time())
          < clamp_max(0.15 * max_over_time(
          min by (job, namespace, certificate) (towline_certificate_expiry_timestamp_seconds - time())[45d:15m]
          ), 7 * 86400)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A certificate is not being renewed, and runs out soon: {{ $labels.certificate }}."
          description: Run `towline doctor` on that cluster.
