# Prometheus rules for a scrape job named nereus. docs/operations.md shows that job.
# What all coordinators report is taken without its instance, so that one matter raises one alert.
groups:
  - name: nereus
    rules:
      - alert: NereusDown
        expr: up{job="nereus"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The coordinator at {{ $labels.instance }} does not answer. Runners live on, and clients reach them through any other.

      - alert: NereusNoLeader
        expr: max(nereus_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so pools get no new slots. Run `nereus doctor`.

      - alert: NereusRefusesClaims
        expr: sum without (instance) (increase(nereus_claims_total{result="refused"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Claims on environment {{ $labels.environment }} found no runner in time. Raise its pool or its maximum.

      - alert: NereusCallerOverQuota
        expr: sum without (instance) (increase(nereus_caller_claims_total{result="over_quota"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Token {{ $labels.caller }} stays at its max_runners. See `nereus runner list --caller {{ $labels.caller }}`.

      - alert: NereusPoolStuck
        expr: max without (instance) (nereus_pool_problem) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool of environment {{ $labels.environment }} cannot fill. `nereus env list` says why.

      - alert: NereusPoolLow
        expr: max without (instance, state) (nereus_pool_runners{state="idle"}) < max without (instance) (nereus_pool_size) / 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The pool of environment {{ $labels.environment }} is under half its size.

      - alert: NereusClaimsSlow
        expr: histogram_quantile(0.95, sum by (environment, le) (rate(nereus_claim_wait_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Claims on environment {{ $labels.environment }} wait for containers to start.

      - alert: NereusNodeUnlinked
        # Sooner than node_grace, after which the node's runners are lost.
        expr: nereus_node_linked == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The driver of {{ $labels.node }} is not linked to {{ $labels.instance }}. Run `nereus doctor`.

      - alert: NereusNodeUnhealthy
        expr: max without (instance) (nereus_node_problem) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The driver of {{ $labels.node }} cannot start runners or grant claims. Run `nereus doctor`.

      - alert: NereusNomadStale
        expr: nereus_nomad_lag_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: The coordinator cannot read Nomad. Pools still refill their slots without a network, but get no new ones.

      - alert: NereusRunnersDie
        expr: sum without (instance) (increase(nereus_verdicts_total{kind="runner", expected="false"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runners ended as {{ $labels.reason }}. See `nereus events --all --unexpected`.

      - alert: NereusRequestsFail
        # /ready and /health answer 503 by design.
        expr: >
          sum without (route, status) (rate(nereus_http_requests_total{status=~"5..", route!~".*/(ready|health)"}[5m]))
          / sum without (route, status) (rate(nereus_http_requests_total{route!~".*/(ready|health|live|metrics)"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The coordinator at {{ $labels.instance }} fails over 5 % of its requests. The dashboard and its log say which.

      - alert: NereusCertificateExpires
        # Lower the 14 days for certificates that live less than a month.
        expr: nereus_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: A certificate in {{ $labels.file }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}. Replace the file.

      - alert: NereusStoreFull
        expr: max without (instance) (nereus_store_used_bytes / nereus_store_size_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store is over 90 % full, and will refuse blobs and snapshots. Delete some, or raise store_size_mb.

      - alert: NereusSnapshotsWait
        expr: max without (instance) (nereus_node_pending_snapshots) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Snapshots stay on {{ $labels.node }}, and would be lost with it. The coordinator's log says why the store does not take them.
