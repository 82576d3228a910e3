# Prometheus rules for a scrape job named nereus. docs/operations.md shows that job.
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
        expr: increase(nereus_claims_total{result="refused"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Claims on environment {{ $labels.environment }} found no runner in time. Raise its pool or its maximum.

      - alert: NereusPoolStuck
        expr: nereus_pool_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool of environment {{ $labels.environment }} cannot fill. `nereus env list` says why.

      - alert: NereusPoolLow
        expr: nereus_pool_runners{state="idle"} < ignoring(state) nereus_pool_size / 2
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
          summary: The driver of {{ $labels.node }} is not linked. Run `nereus doctor`.

      - alert: NereusNodeUnhealthy
        expr: nereus_node_problem == 1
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
        expr: increase(nereus_verdicts_total{kind="runner", expected="false"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Runners ended as {{ $labels.reason }}. See `nereus events --all --unexpected`.
